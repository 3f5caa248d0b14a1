//! What only a serving leader has.

use super::gateway::Gateway;
use super::hash_publisher::HashPublisher;
use super::linker::Linker;
use super::queries::Queries;

/// What a leader has once its service has applied the epoch start. Only then does it know each
/// session's offset, so that no message enters the log twice. The end of stream drops this state.
pub(super) struct LeaderState {
    /// The epoch that it belongs to.
    pub epoch: crate::types::Epoch,
    /// The sessions' traffic.
    pub gateway: Gateway,
    /// The linearizable queries under way.
    pub queries: Queries,
    /// The hashes of the service's output.
    pub hash_publisher: HashPublisher,
    /// The upgrade of the log, and the record of its service.
    pub registrar: crate::apply::Registrar,
    /// The leader has been quarantined in this epoch, so it serves no client in it.
    pub is_tainted: bool,
    /// The traffic of the service's links.
    pub linker: Linker,
    /// The controller, in the metadata log only.
    pub controller: Option<Box<crate::metadata::Controller>>,
    /// Whether the log is suspended, as of its last frame rather than the last one applied.
    pub suspended: bool,
    /// A stop has been appended.
    pub stopping: bool,
    /// The runs that the stop names, if this leader appended it.
    pub stopping_runs: Vec<crate::types::Run>,
}
