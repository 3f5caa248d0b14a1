//! No minority of the clocks can move the log's time.

use viesti_core::member::Member;
use viesti_core::types::{MAX_MEMBERS, Membership, SECOND};

use super::{Checks, demand};

/// How far the log's time may pass the majority's clocks.
const MARGIN_NS: u64 = SECOND;

/// Each field but `true_ns` is a lead over the true time, so it stays constant as time passes.
#[derive(Default)]
pub(super) struct Clocks {
    true_ns: u64,
    /// The greatest lead that each node's clock has had.
    leads_ns: [u64; MAX_MEMBERS],
    /// The greatest lead that a frame's timestamp has had.
    log_ns: u64,
}

impl Clocks {
    fn lead_of(&self, set: &Membership) -> u64 {
        let mut leads: Vec<_> =
            set.voters().map(|it| self.leads_ns[usize::from(it.id.0)]).collect();
        leads.sort_unstable();
        leads.into_iter().nth_back(set.majority() - 1).unwrap_or(0)
    }
}

impl Checks {
    /// A node's clock is set to this far from the true time.
    pub fn clock_set(&mut self, node: u16, offset_ns: i64) {
        let lead_ns = &mut self.clocks.leads_ns[usize::from(node)];
        *lead_ns = offset_ns.try_into().unwrap_or(0).max(*lead_ns);
    }

    /// No leader's time can be later than this.
    pub(super) fn latest_log_time_ns(&self) -> u64 {
        let sets = self.frames.sets.values().map(|set| self.clocks.lead_of(set));
        self.clocks.true_ns + sets.fold(self.clocks.log_ns, u64::max)
    }

    /// A process has run a duty cycle at the true time `true_ns`.
    pub fn check_time(&mut self, node: u16, member: &Member, true_ns: u64) {
        self.clocks.true_ns = true_ns;
        let (end, set) = (self.seen(node).end, member.journal.membership());
        let Some(frame) = self.frames[end].frame() else { return };
        let lead_ns = frame.timestamp_ns().saturating_sub(true_ns);
        if lead_ns <= self.clocks.log_ns {
            return;
        }
        // The time may have advanced under any replica set that the log has had.
        let sets = self.frames.sets.values().chain([set]).map(|set| self.clocks.lead_of(set));
        let majority_ns = sets.max().unwrap_or(0);
        self.clocks.log_ns = lead_ns;
        demand!(
            lead_ns <= majority_ns + MARGIN_NS,
            "a majority bounds time",
            "node {node} stamps the frame at {} with a time {} ms past the majority's clocks",
            frame.position(),
            (lead_ns - majority_ns) / 1_000_000
        );
    }
}
