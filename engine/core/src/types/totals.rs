//! What a member has counted since it started.

use serde::{Deserialize, Serialize};

/// Counts since a member's node started. Two readings give a rate.
#[derive(Copy, Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Totals {
    /// Messages that the member gave to its service, also in replay.
    pub messages: u64,
    /// Appends whose commit latency it sampled as leader, one at a time.
    pub commits_timed: u64,
    /// The sum of those latencies.
    pub commit_time_ns: u64,
    /// Datagrams that its node received, for all logs.
    pub datagrams_received: u64,
    /// Times that its node asked for lost bytes again.
    pub naks_sent: u64,
    /// Datagrams and packets that its node refused or could not send.
    pub dropped: u64,
    /// Events that its node recorded.
    pub events: u64,
}
