//! What a member does for the outside: sessions, queries, readers and operators.

mod conf_change;
mod connection;
mod control;
mod follow;
mod gateway;
mod hash_publisher;
mod hellos;
mod job;
mod leader_state;
mod linker;
mod placement;
mod queries;
mod readers;
mod toggle;
mod waiting;

pub use control::{Control, Origin};
pub use follow::Follow;
pub use gateway::{Caller, Gateway};
pub use hash_publisher::HashPublisher;
pub use hellos::PendingHellos;
pub use leader_state::LeaderState;
pub use linker::Linker;
pub use placement::Placer;
pub use queries::{Queries, answer};
pub use readers::{Readers, Want};
pub use toggle::ToggleWatch;
