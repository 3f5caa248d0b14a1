//! What a member must remember through a crash.

use serde::{Deserialize, Serialize};

use crate::types::{Incarnation, NodeId, Run};

/// The vote record.
#[derive(Copy, Clone, Debug, Eq, PartialEq, Serialize, Deserialize)]
pub struct HardState {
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
    /// Where the newest change of voters that the archive has held begins, or 0.
    pub voters_at: u64,
    /// Its files are a copy or went back in time, so it may have lost votes as well as bytes.
    pub forgot: bool,
    /// It had forgotten, and has not recovered since. So `voters_at` may be too low.
    pub rolled_back: bool,
    /// It was formatted, so it may found the log.
    pub founder: bool,
    /// It has applied the frame that upgraded the log.
    pub upgraded: bool,
    /// Its service's state is not the majority's, until it restores a snapshot from here on.
    pub quarantined_at: Option<u64>,
    /// The log had stood still at this end, all of it synced. Nothing waits for this to be saved.
    pub at_rest: Option<u64>,
    /// The number of the node's start that saved it.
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

    /// Takes note that the member may have promised more than this says.
    pub fn forget(&mut self) {
        (self.forgot, self.rolled_back, self.recovering) = (true, true, true);
    }

    /// Takes note that the member holds all that it ever reported.
    pub fn recover(&mut self) {
        (self.forgot, self.rolled_back, self.recovering) = (false, false, false);
    }
}
