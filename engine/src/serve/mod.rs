//! What a member does for the outside: sessions, queries, readers and operators.

mod auditor;
mod connection;
mod control;
mod gateway;
mod lobby;
mod placement;
mod queries;
mod readers;
mod toggle;

pub use auditor::Auditor;
pub use control::{Control, Origin};
pub use gateway::Gateway;
pub use lobby::Lobby;
pub use placement::Placer;
pub use queries::{Queries, answer};
pub use readers::{Readers, Want};
pub use toggle::ToggleWatch;

/// What a leader has once its service has applied the epoch start. Only then does it know where
/// each session stands, so that no message enters the log twice. It is dropped at the end of stream.
pub struct Office {
    /// The epoch that it belongs to.
    pub epoch: crate::Epoch,
    /// The sessions' traffic.
    pub gateway: Gateway,
    /// The linearizable queries under way.
    pub queries: Queries,
    /// The hashes of the service's output.
    pub auditor: Auditor,
    /// Whether the log is suspended, as of its last frame rather than the last one applied.
    pub suspended: bool,
    /// A stop has been appended.
    pub stopping: bool,
}
