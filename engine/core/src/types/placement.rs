//! Why a leader does not move to a node.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{NodeId, Refusal};

/// An operator's mark on a node. A tagged node is never handed a leadership, and wins an election
/// only when no other member can.
#[derive(Copy, Clone, Debug, Eq, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Tag {
    /// It is about to go down for a while.
    TemporaryOffline,
    /// It is about to go down for good.
    PermanentOffline,
}

impl fmt::Display for Tag {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::TemporaryOffline => "temporary-offline",
            Self::PermanentOffline => "permanent-offline",
        })
    }
}

/// Why a leader would not hand off to a member.
#[derive(Copy, Clone, Debug, Eq, PartialEq, Serialize, Deserialize)]
pub enum Obstacle {
    /// The leader would refuse the handoff.
    Refused(Refusal),
    /// The log's `reclaim` or `follow` placement would move the leadership on to this other member.
    Outranked(NodeId),
}
