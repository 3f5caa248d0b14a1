//! How much harm a run may do while every promise must still hold.

use super::plan::Ruin;
use super::storm::Storm;
use crate::{Deployed, Durability};

/// The nodes that the operator's changes of members concern, as bit sets. A command that was given
/// up may still take effect, so none is ever taken out.
#[derive(Copy, Clone, Default)]
pub(super) struct Changes {
    /// Those that may gain a vote.
    pub promoted: u16,
    /// Those that may lose their vote or their seat.
    pub demoted: u16,
}

impl Storm<'_> {
    /// The nodes that count as harmed now.
    pub fn harmed(&self) -> u16 {
        if let Ruin::Decay(victims) = self.plan.ruin {
            return victims;
        }
        let nodes = (0..).zip(&self.charts);
        nodes.map(|(node, chart)| u16::from(chart.harmed_in.is_some()) << node).sum()
    }

    /// Whether the `harmed` are a minority of every set of voters that the `changes` can lead to.
    /// Decay may take half, since a member that decays keeps its seat and joins a salvage.
    pub fn bears(&self, harmed: u16, changes: Changes) -> bool {
        let founders: u16 = self.sim.log.founders.voters().map(|seat| 1 << seat.id.0).sum();
        let sound = (founders & !harmed & !changes.demoted).count_ones();
        let harmed = ((founders | changes.promoted) & harmed).count_ones();
        match self.plan.ruin {
            Ruin::Blackouts => true,
            Ruin::Decay(_) => sound >= harmed.max(1),
            Ruin::Mishaps => sound > harmed,
            Ruin::Catastrophe => false,
        }
    }

    /// Counts the node as harmed until it has started again and is whole.
    pub fn harm(&mut self, node: u16) {
        self.charts[usize::from(node)].harmed_in = Some(self.sim.sightings.starts(node));
    }

    /// Whether the node has not started since it had started so many times.
    pub fn is_still(&self, node: u16, starts: Option<u32>) -> bool {
        starts == Some(self.sim.sightings.starts(node))
    }

    pub fn may_lose_power(&self, node: u16) -> bool {
        let harmed = self.harmed();
        if self.is_still(node, self.charts[usize::from(node)].needs_power_in) {
            return false;
        }
        self.sim.log.durability == Durability::Disk
            || self.plan.ruin == Ruin::Blackouts
            || (harmed >> node & 1 == 1 && self.bears(harmed, self.changes))
    }

    /// Stops counting as harmed the nodes that are whole again.
    pub fn discharge(&mut self) {
        for node in self.sim.nodes() {
            let chart = self.charts[usize::from(node)];
            if chart.harmed_in.is_some()
                && !self.is_still(node, chart.harmed_in)
                && !chart.has_odd_file
                && self.sim.hosts[usize::from(node)].deployed == Deployed::Right
                && !self.sim.is_odd(node)
                && self.sim.running(node).is_some_and(|member| member.applier.is_sound())
                && self.sim.is_reinstated(node)
                && self.sim.stores_history(node)
                && !self.sim.flawed_snapshots(node).contains(&true)
            {
                self.sim.note(format_args!("    node {node} is whole again"));
                self.sim.coverage.hit(crate::Reached::Whole);
                let chart = &mut self.charts[usize::from(node)];
                (chart.harmed_in, chart.overwritten) = (None, false);
            }
        }
    }
}
