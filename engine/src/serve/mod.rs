//! What a member does for the outside: sessions, queries, readers and operators.

mod auditor;
mod connection;
mod control;
mod follow;
mod gateway;
mod job;
mod linker;
mod lobby;
mod placement;
mod queries;
mod readers;
mod reseat;
mod toggle;
mod waiting;

pub use auditor::Auditor;
pub use control::{Control, Origin};
pub use follow::Follow;
pub use gateway::{Caller, Gateway};
pub use linker::Linker;
pub use lobby::Lobby;
pub use placement::Placer;
pub use queries::{Queries, answer};
pub use readers::{Readers, Want};
pub use reseat::{RESEATED, Reseat, STALLED, UNHEARD};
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
    /// The upgrade of the log, and the record of its service.
    pub registrar: crate::audit::Registrar,
    /// The leader has been quarantined in this epoch, so it serves no client in it.
    pub is_tainted: bool,
    /// The traffic of the service's links.
    pub linker: Linker,
    /// In the built-in log: its leader's errands.
    pub steward: Option<Box<crate::catalog::Steward>>,
    /// Whether the log is suspended, as of its last frame rather than the last one applied.
    pub suspended: bool,
    /// A stop has been appended.
    pub stopping: bool,
    /// The runs that it names, if this leader appended it.
    pub stopping_runs: Vec<crate::ids::Run>,
}
