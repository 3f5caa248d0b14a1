//! A list of moves that the cluster carries out by itself: a rebalance, or a change of members.
//!
//! Variants are numbered by their order, so new ones go last.

use serde::{Deserialize, Serialize};

use crate::types::{ConfChange, NodeId, Refusal};
use crate::wire::Command;

/// The most moves of replicas in one campaign, which must fit one answer.
pub const MAX_REPLICA_STEPS: usize = 2048;

/// What became of a move.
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

/// What a step moves.
#[derive(Copy, Clone, Debug, Eq, PartialEq, Serialize, Deserialize)]
pub enum MoveKind {
    /// The leader.
    Lead,
    /// A replica. The new member has a vote, or has none.
    Replace(bool),
    /// Nothing: `to` gets a seat if it has none, with a vote or without.
    Join(bool),
    /// Nothing: `from` loses its seat.
    Leave,
}

/// One move.
#[derive(Copy, Clone, Debug, Eq, PartialEq, Serialize, Deserialize)]
pub struct PlannedMove {
    /// The log's key.
    pub log: u32,
    /// What moves.
    pub kind: MoveKind,
    /// Where it was when the plan was made.
    pub from: NodeId,
    /// Where it goes.
    pub to: NodeId,
    /// `None` until it is over.
    pub fate: Option<MoveOutcome>,
}

impl PlannedMove {
    /// What it does to the replica set, if anything.
    pub fn conf_change(&self) -> Option<ConfChange> {
        let (join, leave) = match self.kind {
            MoveKind::Lead => return None,
            MoveKind::Replace(voter) => (Some((self.to, voter)), Some(self.from)),
            MoveKind::Join(voter) => (Some((self.to, voter)), None),
            MoveKind::Leave => (None, Some(self.from)),
        };
        Some(ConfChange { join, leave, reassignment: 0 })
    }

    /// What the campaign with this id asks of the log's leader.
    pub fn command(&self, reassignment: u64) -> Command {
        self.conf_change().map_or(Command::Rebalance(self.to), |goal| {
            Command::ConfChange(ConfChange { reassignment, ..goal })
        })
    }
}

/// A campaign, running or over.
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
    /// Whether a move has no fate yet.
    pub fn is_running(&self) -> bool {
        self.steps.iter().any(|step| step.fate.is_none())
    }

    /// A step of the campaign `id` that has no fate yet.
    pub(crate) fn open_step(&mut self, id: u64, index: u32) -> Option<&mut PlannedMove> {
        self.steps.get_mut(index as usize).filter(|step| self.id == id && step.fate.is_none())
    }
}
