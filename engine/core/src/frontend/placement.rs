//! When a leader leaves of its own accord: as a caretaker, with a failing disk, or to be reclaimed.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::consensus::handoff::{unable, unfit};
use crate::consensus::{Leader, Progress};
use crate::log::Journal;
use crate::step::{NodeView, Step};
use crate::types::{
    Cause, Epoch, Instant, NodeId, Obstacle, Placement, Reason, Refusal, Run, first_line,
};
use crate::wire::Target;

/// Each reclaim that fails or does not last doubles the wait, this many times at most.
const MAX_DOUBLINGS: u32 = 5;
/// The back-off is forgotten after this many of its longest waits with no reclaim.
const FORGIVE_AFTER_WAITS: u64 = 2;

/// Decides when a leader hands off by itself. Its back-off outlasts epochs.
#[derive(Default)]
pub struct Placer {
    /// The better-ranked processes that are caught up, each with the time since which it has been.
    steady: Vec<(NodeId, Run, Instant)>,
    epoch: Epoch,
    doublings: u32,
    reclaimed_at: Instant,
}

impl Placer {
    /// The handoff that the leader should begin now, if any.
    pub fn poll(
        &mut self,
        leader: &Leader,
        is_quarantined: bool,
        journal: &Journal,
        step: &mut Step<'_>,
        node: &NodeView<'_>,
    ) -> Option<(Target, Cause)> {
        let membership = journal.membership();
        let me = node.me.node;
        let mut ready = leader.followers().iter().filter(|follower| {
            unable(follower, leader, membership, step, node).is_none()
                && follower.is_live(step, node)
                && follower.is_caught_up(journal.commit(), node)
        });
        let failing = journal.is_disk_failing(step, node);
        let is_caretaker = !membership.serves(me) || !membership.votes(me, node.incarnation);
        if is_caretaker || failing || is_quarantined {
            let cause = match (failing, is_quarantined) {
                (true, _) => Cause::DiskFull,
                (_, true) => Cause::Quarantine,
                _ => Cause::Caretaker,
            };
            return ready.next().map(|_| (Target::Best, cause));
        }
        if node.settings.placement == Placement::Manual {
            return None;
        }

        if std::mem::replace(&mut self.epoch, leader.epoch) != leader.epoch {
            self.steady.clear();
        }
        for follower in ready.filter(|follower| {
            !node.is_offline(follower.id)
                && membership.rank(follower.id, node) > membership.rank(me, node)
        }) {
            if let Some(process) = follower.process
                && self.steady.iter().all(|(id, ..)| *id != follower.id)
            {
                self.steady.push((follower.id, process.run, step.now()));
            }
        }
        // Hysteresis: a burst may leave a healthy member a little behind, so it joins `steady`
        // within an eighth of a term of the commit position, and leaves only a whole term behind.
        self.steady.retain(|(id, run, _)| {
            leader.follower(*id).is_some_and(|follower| {
                let heard =
                    step.now() < follower.last_heard(node) + node.settings.timing.leader_timeout;
                let near = is_near(follower, journal, node);
                let same = follower.process.is_some_and(|process| process.run == *run);
                let better = membership.rank(*id, node) > membership.rank(me, node);
                heard
                    && near
                    && same
                    && better
                    && !follower.unreachable
                    && unfit(follower, leader, membership, step, node).is_none()
            })
        });

        if step.now()
            > self.reclaimed_at
                + FORGIVE_AFTER_WAITS * (node.settings.reclaim_after << MAX_DOUBLINGS)
        {
            self.doublings = 0;
        }
        let paused_until = Self::paused_until(leader, node);
        let wait = self.wait(node);
        step.alarm
            .due(paused_until.max(self.steady.iter().map(|(.., since)| *since + wait).min()?));
        let due =
            self.steady.iter().filter(|(.., since)| step.now() >= paused_until.max(*since + wait));
        let target = due.map(|(id, ..)| *id).max_by_key(|id| membership.rank(*id, node))?;
        self.steady.clear();
        self.doublings = (self.doublings + 1).min(MAX_DOUBLINGS);
        self.reclaimed_at = step.now();
        Some((Target::Node(target), Cause::Reclaim))
    }

    fn wait(&self, node: &NodeView<'_>) -> u64 {
        node.settings.reclaim_after << self.doublings
    }

    fn paused_until(leader: &Leader, node: &NodeView<'_>) -> Instant {
        match leader.reason {
            Reason::HandedOver(_, Cause::Operator) => leader.since + node.settings.reclaim_pause,
            _ => Instant::ZERO,
        }
    }

    /// Why a rebalance should not move the leader to each other member.
    pub fn obstacles(
        leader: &Leader,
        journal: &Journal,
        step: &Step<'_>,
        node: &NodeView<'_>,
    ) -> BTreeMap<NodeId, Obstacle> {
        let membership = journal.membership();
        let magnet =
            membership.preferred(node).filter(|_| node.settings.placement != Placement::Manual);
        let obstacle = |follower: &Progress| {
            let refusal = (!follower.is_live(step, node))
                .then_some(Refusal::TargetDead)
                // The last release's command line reads this too, and knows no refusal for a
                // quarantined or cut-off target.
                .or(follower.is_quarantined().then_some(Refusal::TargetRecovering))
                .or((!leader.reaches_majority(follower, membership, step, node))
                    .then_some(Refusal::TargetDead))
                .or(unfit(follower, leader, membership, step, node))
                .or(follower.report.recovering.then_some(Refusal::TargetRecovering))
                .or((!is_near(follower, journal, node)).then_some(Refusal::TargetBehind));
            refusal
                .map(Obstacle::Refused)
                .or(magnet.filter(|id| *id != follower.id).map(Obstacle::Outranked))
        };
        leader
            .followers()
            .iter()
            .filter_map(|follower| Some((follower.id, obstacle(follower)?)))
            .collect()
    }

    /// Why the preferred member does not lead. `None` if it does.
    pub fn explain(
        &self,
        leader: &Leader,
        journal: &Journal,
        step: &Step<'_>,
        node: &NodeView<'_>,
    ) -> Option<String> {
        let membership = journal.membership();
        let preferred = leader.follower(membership.preferred(node)?)?;
        let left = |until: Instant| {
            Duration::from_secs(until.since(step.now()).div_ceil(crate::types::SECOND))
        };
        let paused_until = Self::paused_until(leader, node);
        Some(if !preferred.is_live(step, node) {
            "it is down or unreachable".into()
        } else if let Some(refusal) = unfit(preferred, leader, membership, step, node) {
            first_line(refusal)
        } else if preferred.report.recovering {
            "it is recovering lost data".into()
        } else if !preferred.is_caught_up(journal.commit(), node) {
            format!(
                "it is {} bytes behind",
                journal.commit().saturating_sub(preferred.report.applied)
            )
        } else if node.settings.placement == Placement::Manual {
            format!(
                "placement is manual; `viesti resign --to {}` moves the leader there",
                preferred.id
            )
        } else if step.now() < paused_until {
            format!(
                "an operator moved the leader, which pauses reclaim for {:?} more",
                left(paused_until)
            )
        } else {
            let since = self
                .steady
                .iter()
                .find(|(id, ..)| *id == preferred.id)
                .map_or(step.now(), |(.., since)| *since);
            format!("it must stay caught up for {:?} more", left(since + self.wait(node,)))
        })
    }
}

/// Whether a member is within a term of the commit position, so a handoff would soon be ready.
fn is_near(follower: &Progress, journal: &Journal, node: &NodeView<'_>) -> bool {
    follower.reported
        && follower.report.applied.saturating_add(node.settings.term_length as u64)
            >= journal.commit()
}
