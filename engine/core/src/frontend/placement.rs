//! When a leader leaves of its own accord: as a caretaker, with a failing disk, or to be reclaimed.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::consensus::handoff::{unable, unfit};
use crate::consensus::{Leader, Progress};
use crate::log::Journal;
use crate::step::Turn;
use crate::types::{Cause, Epoch, NodeId, Obstacle, Placement, Reason, Refusal, Run, first_line};
use crate::wire::Target;

/// Each reclaim that fails or does not last doubles the wait, this many times at most.
const MAX_DOUBLINGS: u32 = 5;
/// The back-off is forgotten after this many of its longest waits with no reclaim.
const FORGIVE_AFTER_WAITS: u64 = 2;

/// One member's memory of its moves. It outlasts the member's epochs.
#[derive(Default)]
pub struct Placer {
    /// The better-ranked processes that are caught up, each with the time since which it has been.
    steady: Vec<(NodeId, Run, u64)>,
    epoch: Epoch,
    doublings: u32,
    reclaimed_at: u64,
}

impl Placer {
    /// The handoff that the leader should begin now, if any.
    pub fn poll(
        &mut self,
        leader: &Leader,
        is_quarantined: bool,
        journal: &Journal,
        turn: &mut Turn<'_>,
    ) -> Option<(Target, Cause)> {
        let membership = journal.membership();
        let me = turn.me.node;
        let mut ready = leader.followers().iter().filter(|follower| {
            unable(follower, leader, membership, turn).is_none()
                && follower.is_live(turn)
                && follower.is_caught_up(journal.commit(), turn)
        });
        let failing = journal.is_disk_failing(turn);
        let is_caretaker = !membership.serves(me) || !membership.votes(me, turn.incarnation);
        if is_caretaker || failing || is_quarantined {
            let cause = match (failing, is_quarantined) {
                (true, _) => Cause::DiskFull,
                (_, true) => Cause::Quarantine,
                _ => Cause::Caretaker,
            };
            return ready.next().map(|_| (Target::Best, cause));
        }
        if turn.settings.placement == Placement::Manual {
            return None;
        }

        if std::mem::replace(&mut self.epoch, leader.epoch) != leader.epoch {
            self.steady.clear();
        }
        for follower in ready.filter(|follower| {
            !turn.is_offline(follower.id)
                && membership.rank(follower.id, turn) > membership.rank(me, turn)
        }) {
            if let Some(process) = follower.process
                && self.steady.iter().all(|(id, ..)| *id != follower.id)
            {
                self.steady.push((follower.id, process.run, turn.now()));
            }
        }
        // A burst may leave a healthy member a little behind, so it takes more to lose steadiness
        // than to gain it.
        self.steady.retain(|(id, run, _)| {
            leader.follower(*id).is_some_and(|follower| {
                let heard =
                    turn.now() < follower.last_heard(turn) + turn.settings.timing.leader_timeout;
                let near = is_near(follower, journal, turn);
                let same = follower.process.is_some_and(|process| process.run == *run);
                let better = membership.rank(*id, turn) > membership.rank(me, turn);
                heard
                    && near
                    && same
                    && better
                    && !follower.unreachable
                    && unfit(follower, leader, membership, turn).is_none()
            })
        });

        if turn.now()
            > self.reclaimed_at
                + FORGIVE_AFTER_WAITS * (turn.settings.reclaim_after << MAX_DOUBLINGS)
        {
            self.doublings = 0;
        }
        let paused_until = Self::paused_until(leader, turn);
        let wait = self.wait(turn);
        turn.alarm.due(paused_until.max(self.steady.iter().map(|(.., since)| since + wait).min()?));
        let due =
            self.steady.iter().filter(|(.., since)| turn.now() >= paused_until.max(since + wait));
        let target = due.map(|(id, ..)| *id).max_by_key(|id| membership.rank(*id, turn))?;
        self.steady.clear();
        self.doublings = (self.doublings + 1).min(MAX_DOUBLINGS);
        self.reclaimed_at = turn.now();
        Some((Target::Node(target), Cause::Reclaim))
    }

    fn wait(&self, turn: &Turn<'_>) -> u64 {
        turn.settings.reclaim_after << self.doublings
    }

    fn paused_until(leader: &Leader, turn: &Turn<'_>) -> u64 {
        match leader.reason {
            Reason::HandedOver(_, Cause::Operator) => leader.since + turn.settings.reclaim_pause,
            _ => 0,
        }
    }

    /// Why a rebalance should not move the leader to each other member.
    pub fn obstacles(
        leader: &Leader,
        journal: &Journal,
        turn: &Turn<'_>,
    ) -> BTreeMap<NodeId, Obstacle> {
        let membership = journal.membership();
        let magnet =
            membership.preferred(turn).filter(|_| turn.settings.placement != Placement::Manual);
        let obstacle = |follower: &Progress| {
            let refusal = (!follower.is_live(turn))
                .then_some(Refusal::TargetDead)
                // Operators of the last release read this too, and know neither quarantine nor a target
                // that is cut off.
                .or(follower.is_quarantined().then_some(Refusal::TargetRecovering))
                .or((!leader.reaches_majority(follower, membership, turn))
                    .then_some(Refusal::TargetDead))
                .or(unfit(follower, leader, membership, turn))
                .or(follower.report.recovering.then_some(Refusal::TargetRecovering))
                .or((!is_near(follower, journal, turn)).then_some(Refusal::TargetBehind));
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
    pub fn explain(&self, leader: &Leader, journal: &Journal, turn: &Turn<'_>) -> Option<String> {
        let membership = journal.membership();
        let preferred = leader.follower(membership.preferred(turn)?)?;
        let left = |until: u64| {
            Duration::from_secs(until.saturating_sub(turn.now()).div_ceil(crate::types::SECOND))
        };
        let paused_until = Self::paused_until(leader, turn);
        Some(if !preferred.is_live(turn) {
            "it is down or unreachable".into()
        } else if let Some(refusal) = unfit(preferred, leader, membership, turn) {
            first_line(refusal)
        } else if preferred.report.recovering {
            "it is recovering lost data".into()
        } else if !preferred.is_caught_up(journal.commit(), turn) {
            format!(
                "it is {} bytes behind",
                journal.commit().saturating_sub(preferred.report.applied)
            )
        } else if turn.settings.placement == Placement::Manual {
            format!(
                "placement is manual; `viesti resign --to {}` moves the leader there",
                preferred.id
            )
        } else if turn.now() < paused_until {
            format!(
                "an operator moved the leader, which pauses reclaim for {:?} more",
                left(paused_until)
            )
        } else {
            let since = self
                .steady
                .iter()
                .find(|(id, ..)| *id == preferred.id)
                .map_or(turn.now(), |(.., since)| *since);
            format!("it must stay caught up for {:?} more", left(since + self.wait(turn)))
        })
    }
}

/// Whether a member is within a burst of the commit position, so that a handoff would soon be ready.
fn is_near(follower: &Progress, journal: &Journal, turn: &Turn<'_>) -> bool {
    follower.reported
        && follower.report.applied.saturating_add(turn.settings.term_length as u64)
            >= journal.commit()
}
