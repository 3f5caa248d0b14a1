//! A change to a replica set, as an operator asks for it.

use serde::{Deserialize, Serialize};

use super::NodeId;

/// The leader's answer once the requested replica set has committed. Most others mean "ask again".
pub const CONF_CHANGED: u64 = u64::MAX;
/// The answer while the joining member is silent, or the request does not match the metadata.
pub const UNHEARD: u64 = u64::MAX - 1;
/// The answer while the joining member's disk is full or hangs.
pub const STALLED: u64 = u64::MAX - 2;

/// A configuration change: add a member to a replica set, remove one, or both.
#[derive(Copy, Clone, Debug, Eq, PartialEq, Serialize, Deserialize)]
pub struct ConfChange {
    /// The node to add, and whether it votes.
    pub join: Option<(NodeId, bool)>,
    /// The node to remove, once `join` is done.
    pub leave: Option<NodeId>,
    /// The requesting reassignment, or 0. A leader obeys only the one in its cluster metadata.
    pub reassignment: u64,
}
