//! What a member must remember through a crash.

use serde::{Deserialize, Serialize};

use crate::types::{Incarnation, NodeId, Run};

/// The vote record: Raft's persistent state, and what the member knows of its own data loss.
#[derive(Copy, Clone, Debug, Eq, PartialEq, Serialize, Deserialize)]
pub struct HardState {
    /// The incarnation of this member's data.
    pub incarnation: Incarnation,
    /// The highest election that the member has taken part in.
    pub election: u32,
    /// Whom it voted for in that election.
    pub voted_for: Option<NodeId>,
    /// It may have lost bytes that it reported as held.
    pub recovering: bool,
    /// The run whose term buffers may hold reported bytes that the archive lacks.
    pub exposed: Option<Run>,
    /// The position of the newest change of voters that the archive has held, or 0.
    pub voters_at: u64,
    /// Its files are a copy or were rolled back, so it may have lost votes as well as bytes.
    pub forgot: bool,
    /// Set with `forgot`, but cleared only on recovery. Meanwhile `voters_at` may be too low.
    pub rolled_back: bool,
    /// It was formatted, so it may found the log.
    pub founder: bool,
    /// It has applied the frame that upgraded the log.
    pub upgraded: bool,
    /// Its service's state is not the majority's. A snapshot at or after this position clears that.
    pub quarantined_at: Option<u64>,
    /// The log was idle and fully synced at this end position. Nothing waits for this to be saved.
    pub at_rest: Option<u64>,
    /// The number of the node start during which the record was saved.
    pub start: u64,
    /// How many nodes the cluster file had when it was formatted.
    pub formatted_among: u8,
}

impl HardState {
    /// The record of a member that has promised nothing.
    pub fn new(incarnation: Incarnation) -> Self {
        Self {
            incarnation,
            election: 0,
            voted_for: None,
            recovering: false,
            exposed: None,
            voters_at: 0,
            forgot: false,
            rolled_back: false,
            founder: false,
            upgraded: false,
            quarantined_at: None,
            at_rest: None,
            start: 0,
            formatted_among: 0,
        }
    }

    /// Notes that the member may have cast votes and reported bytes that its files do not show.
    pub fn forget(&mut self) {
        (self.forgot, self.rolled_back, self.recovering) = (true, true, true);
    }

    /// Takes note that the member holds all that it ever reported.
    pub fn recover(&mut self) {
        (self.forgot, self.rolled_back, self.recovering) = (false, false, false);
    }
}
