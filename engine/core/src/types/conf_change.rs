//! A change to a replica set, as an operator asks for it.

use serde::{Deserialize, Serialize};

use super::NodeId;

/// The outcome once the goal is reached and committed. Most others mean "ask again".
pub const CONF_CHANGED: u64 = u64::MAX;
/// The outcome while the member that is to join does not answer.
pub const UNHEARD: u64 = u64::MAX - 1;
/// The outcome while its disk is full or hangs.
pub const STALLED: u64 = u64::MAX - 2;

/// The goal of a change to a replica set.
#[derive(Copy, Clone, Debug, Eq, PartialEq, Serialize, Deserialize)]
pub struct ConfChange {
    /// This node is to have a seat, with a vote or without.
    pub join: Option<(NodeId, bool)>,
    /// After that, this one is to have none.
    pub leave: Option<NodeId>,
    /// The campaign that asks, or 0 before the first. A leader acts only for the one in its roster.
    pub reassignment: u64,
}
