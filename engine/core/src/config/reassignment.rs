//! A list of moves that the cluster carries out by itself: a rebalance, or a change of members.
//!
//! Variants are numbered by their order, so new ones go last.

use serde::{Deserialize, Serialize};

use crate::types::{ConfChange, NodeId, Refusal};
use crate::wire::Command;

/// The most replica moves in one reassignment, which must fit one answer to a query.
pub const MAX_REPLICA_STEPS: usize = 2048;

/// The outcome of a move.
#[derive(Copy, Clone, Debug, Eq, PartialEq, Serialize, Deserialize)]
pub enum MoveOutcome {
    /// The target has committed as leader, or the new replica set has committed.
    Moved,
    /// The leader refused.
    Refused(Refusal),
    /// No leader acted in time.
    TimedOut,
    /// It was never begun, or was left half done.
    Cancelled,
}

/// The kind of a move.
#[derive(Copy, Clone, Debug, Eq, PartialEq, Serialize, Deserialize)]
pub enum MoveKind {
    /// Moves the leadership to `to`.
    Lead,
    /// Replaces the member `from` with `to`, which votes if the flag is set.
    Replace(bool),
    /// Adds `to` unless it is a member already. It votes if the flag is set.
    Join(bool),
    /// Removes the member `from`.
    Leave,
}

/// One move.
#[derive(Copy, Clone, Debug, Eq, PartialEq, Serialize, Deserialize)]
pub struct PlannedMove {
    /// The log's key.
    pub log: u32,
    /// The kind of move.
    pub kind: MoveKind,
    /// The source node, as of when the plan was made.
    pub from: NodeId,
    /// The target node.
    pub to: NodeId,
    /// The outcome, or `None` until the move is over.
    pub outcome: Option<MoveOutcome>,
}

impl PlannedMove {
    /// The configuration change that the move needs. `None` for a move of the leadership.
    pub fn conf_change(&self) -> Option<ConfChange> {
        let (join, leave) = match self.kind {
            MoveKind::Lead => return None,
            MoveKind::Replace(voter) => (Some((self.to, voter)), Some(self.from)),
            MoveKind::Join(voter) => (Some((self.to, voter)), None),
            MoveKind::Leave => (None, Some(self.from)),
        };
        Some(ConfChange { join, leave, reassignment: 0 })
    }

    /// The command for the log's leader, on behalf of the reassignment with this id.
    pub fn command(&self, reassignment: u64) -> Command {
        self.conf_change().map_or(Command::Rebalance(self.to), |goal| {
            Command::ConfChange(ConfChange { reassignment, ..goal })
        })
    }
}

/// A reassignment, running or finished.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reassignment {
    /// A number that its operator chose.
    pub id: u64,
    /// How many moves may be under way at once.
    pub max_moves: u16,
    /// No more moves are to be begun.
    pub cancelled: bool,
    /// The moves, in order.
    pub steps: Vec<PlannedMove>,
}

impl Reassignment {
    /// Whether any move has no outcome yet.
    pub fn is_running(&self) -> bool {
        self.steps.iter().any(|step| step.outcome.is_none())
    }

    /// The move at `index`, if this is the reassignment `id` and the move has no outcome yet.
    pub(crate) fn open_step(&mut self, id: u64, index: u32) -> Option<&mut PlannedMove> {
        self.steps.get_mut(index as usize).filter(|step| self.id == id && step.outcome.is_none())
    }
}
