//! What a member has promised, and whether the promise is on disk yet.

use serde::{Deserialize, Serialize};

use crate::NodeId;
use crate::agent::Turn;
use crate::ids::{Incarnation, Run};
use crate::storage::Task;

/// The vote record.
#[derive(Copy, Clone, Debug, Eq, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// The life of this member's data.
    pub incarnation: Incarnation,
    /// The highest election that the member has taken part in.
    pub election: u32,
    /// Whom it voted for in that election.
    pub voted_for: Option<NodeId>,
    /// It may have lost bytes that it reported.
    pub recovering: bool,
    /// The run whose term buffers may hold reported bytes that the archive lacks.
    pub exposed: Option<Run>,
}

impl Record {
    /// The record of a member that has promised nothing.
    pub fn new(incarnation: Incarnation) -> Self {
        Self { incarnation, election: 0, voted_for: None, recovering: false, exposed: None }
    }
}

/// The record in memory, which binds at once, and its way to the disk. Nothing that rests on it
/// may be sent until [`is_synced`](Self::is_synced).
pub struct Ballot {
    /// The record as it will be on disk.
    pub record: Record,
    synced: Record,
    saving: Option<Record>,
}

impl Ballot {
    /// A ballot whose `record` is on disk.
    pub fn new(record: Record) -> Self {
        Self { record, synced: record, saving: None }
    }

    /// Moves on to `election`, if it is newer.
    pub fn enter(&mut self, election: u32) {
        if election > self.record.election {
            self.record.election = election;
            self.record.voted_for = None;
        }
    }

    /// Gives the one vote of `election` to `candidate`, unless another has it.
    pub fn vote(&mut self, election: u32, candidate: NodeId) -> bool {
        self.enter(election);
        election == self.record.election
            && *self.record.voted_for.get_or_insert(candidate) == candidate
    }

    /// Whether the disk holds the record.
    pub fn is_synced(&self) -> bool {
        self.saving.is_none() && self.synced == self.record
    }

    /// Saves the record if it has changed.
    pub fn poll(&mut self, turn: &mut Turn<'_>) {
        if self.saving.is_none() && self.synced != self.record {
            self.saving = Some(self.record);
            turn.submit(Task::Save(self.record));
        }
    }

    /// The archive has ended a save.
    pub fn saved(&mut self) {
        self.synced = self.saving.take().unwrap_or(self.synced);
    }
}
