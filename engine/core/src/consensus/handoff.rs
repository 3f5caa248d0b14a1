//! The first step of a handoff: choosing a successor, and serving on until it is ready.
//!
//! Giving up here costs nothing. The second step is [`Leader::end_stream`], and the third is the
//! successor's, when it admits that frame.

use super::{Leader, Progress};
use crate::log::Journal;
use crate::step::{NodeView, Step};
use crate::types::{Cause, Instant, MILLISECOND, Membership, NodeId, Refusal, Run};
use crate::wire::Target;

const PROBE_INTERVAL: u64 = MILLISECOND;
/// Ingress is not held back for a target that has made no progress for this long.
const STALLED_AFTER: u64 = 20 * MILLISECOND;

/// Where a handoff stands.
pub enum Choice {
    /// Nobody is ready yet.
    Waiting,
    /// This process is alive and nearly caught up.
    Ready(NodeId, Run),
    /// Nobody will be.
    Refused(Refusal),
}

/// Tracks how fast a trailing target catches up, to throttle ingress.
#[derive(Copy, Clone)]
struct Chase {
    id: NodeId,
    applied: u64,
    advanced_at: Instant,
    ingress_until: u64,
}

/// A leader's search for its successor.
pub struct Handoff {
    target: Target,
    /// Why the leader leaves.
    pub cause: Cause,
    began: Instant,
    deadline: Instant,
    /// A member that echoes this probe has been alive since the handoff began.
    first_probe: u64,
    probe_at: Instant,
    /// The log's end when the search began. A target must show that frames reach it, too.
    first_end: Option<u64>,
    chase: Option<Chase>,
}

impl Handoff {
    /// Begins a search that gives up after `timeout`.
    pub fn new(
        target: Target,
        cause: Cause,
        timeout: u64,
        leader: &mut Leader,
        now: Instant,
    ) -> Self {
        let deadline = now.saturating_add(timeout);
        Self {
            target,
            cause,
            began: now,
            deadline,
            first_probe: leader.probe(),
            probe_at: now + PROBE_INTERVAL,
            first_end: None,
            chase: None,
        }
    }

    /// Whether `id` is among the members that `target` names.
    pub fn names(target: &Target, id: NodeId, membership: &Membership) -> bool {
        match target {
            Target::Best => true,
            Target::Node(node) => *node == id,
            Target::Zone(zone) => membership.member(id).is_some_and(|member| member.zone == *zone),
        }
    }

    /// How far the log may grow. While a target trails, the log grows by 1 byte for every 2 that
    /// the target applies, so that the target catches up under any load.
    pub fn ingress_until(&self) -> u64 {
        self.chase.map_or(u64::MAX, |chase| chase.ingress_until)
    }

    /// Probes the members, and picks the best target if it is ready.
    pub fn poll(
        &mut self,
        leader: &mut Leader,
        journal: &Journal,
        step: &mut Step<'_>,
        node: &NodeView<'_>,
    ) -> Choice {
        if step.alarm.due(self.probe_at) {
            self.probe_at = step.now() + PROBE_INTERVAL;
            step.alarm.wake_by(self.probe_at);
            leader.probe();
        }
        let first_end = *self.first_end.get_or_insert(journal.end());
        let membership = journal.membership();
        // A diverged member may be the correct one, but takes over only if this leader must go.
        let may_stay = matches!(self.cause, Cause::Operator | Cause::Reclaim | Cause::Rebalance);
        let has_diverged =
            |follower: &Progress| follower.health.is_some_and(|health| health.diverged);
        // An offline tag is only a preference: a leader that cannot serve ignores it.
        let must_leave =
            matches!(self.cause, Cause::Caretaker | Cause::DiskFull | Cause::Quarantine);
        let unfit = |follower: &Progress| match must_leave {
            true => unable(follower, leader, membership, step, node),
            false => unfit(follower, leader, membership, step, node),
        };
        let caught_up = |follower: &Progress| follower.is_caught_up(journal.commit(), node);
        let named = leader
            .followers()
            .iter()
            .filter(|follower| Self::names(&self.target, follower.id, membership));
        // A member that has not yet reported to a new leader counts as caught up, briefly.
        let is_new = step.now() < leader.since + node.settings.timing.leader_timeout;
        // After `patience`, a member that echoes probes but receives no frames ranks lower.
        let patience = node.settings.timing.leader_timeout.min((self.deadline - self.began) / 2);
        let due_end = if step.now() < self.began + patience { 0 } else { first_end };
        let best = named.max_by_key(|follower| {
            let fit = unfit(follower).is_none();
            let live = follower.is_live(step, node);
            (
                fit,
                live,
                !has_diverged(follower),
                live && if follower.reported { caught_up(follower) } else { is_new },
                follower.report.received >= due_end,
                membership.rank(follower.id, node),
            )
        });
        let for_any =
            |refusal| if self.target == Target::Best { Refusal::NoSuccessor } else { refusal };
        let nobody =
            if let Target::Zone(_) = self.target { Refusal::EmptyZone } else { Refusal::NotMember };
        let Some(best) = best else { return Choice::Refused(for_any(nobody)) };
        let refusal =
            unfit(best).or((may_stay && has_diverged(best)).then_some(Refusal::TargetQuarantined));
        // A silent member's last word on its quarantine or its disk may be out of date.
        let is_current = |refusal: &Refusal| {
            best.is_live(step, node)
                || !matches!(refusal, Refusal::TargetQuarantined | Refusal::TargetDiskFull)
        };
        if let Some(refusal) = refusal.filter(is_current) {
            return Choice::Refused(for_any(refusal));
        }

        if !best.is_live(step, node) {
            self.chase = None;
            // An operator may name a node that is just starting; a closing leader cannot wait.
            let grace =
                if self.cause == Cause::Close { 0 } else { node.settings.timing.leader_timeout };
            let over =
                step.alarm.due(self.deadline.min(best.last_heard(node).max(self.began) + grace));
            return if over {
                Choice::Refused(for_any(Refusal::TargetDead))
            } else {
                Choice::Waiting
            };
        }
        let ready = caught_up(best)
            && best.report.probe >= self.first_probe
            && best.report.received >= first_end;
        if let Some(process) = best.process.filter(|_| ready) {
            return Choice::Ready(best.id, process.run);
        }
        let trailing = best.reported && !caught_up(best);
        self.chase = trailing.then(|| self.chase(best, journal.end(), step.now()));
        match (step.alarm.due(self.deadline), best.report.recovering) {
            (false, _) => Choice::Waiting,
            (true, false) => Choice::Refused(Refusal::TargetBehind),
            (true, true) => Choice::Refused(Refusal::TargetRecovering),
        }
    }

    fn chase(&self, target: &Progress, end: u64, now: Instant) -> Chase {
        let applied = target.report.applied;
        match self.chase.filter(|chase| chase.id == target.id) {
            None => Chase { id: target.id, applied, advanced_at: now, ingress_until: u64::MAX },
            Some(old) if applied > old.applied => {
                let from = if old.ingress_until == u64::MAX { end } else { old.ingress_until };
                Chase {
                    applied,
                    advanced_at: now,
                    ingress_until: from + (applied - old.applied) / 2,
                    ..old
                }
            }
            Some(old) if now > old.advanced_at + STALLED_AFTER => {
                Chase { ingress_until: u64::MAX, ..old }
            }
            Some(old) => old,
        }
    }
}

/// Why a member should not take over even if it is caught up: [`unable`], or tagged offline.
pub fn unfit(
    follower: &Progress,
    leader: &Leader,
    membership: &Membership,
    step: &Step<'_>,
    node: &NodeView<'_>,
) -> Option<Refusal> {
    unable(follower, leader, membership, step, node)
        .or(node.is_offline(follower.id).then_some(Refusal::TargetOffline))
}

/// Why a member could not serve as leader.
pub fn unable(
    follower: &Progress,
    leader: &Leader,
    membership: &Membership,
    step: &Step<'_>,
    node: &NodeView<'_>,
) -> Option<Refusal> {
    if !follower.votes(membership) {
        Some(Refusal::TargetObserver)
    } else if !membership.serves(follower.id) {
        Some(Refusal::TargetPriorityZero)
    } else if follower.is_quarantined() {
        Some(Refusal::TargetQuarantined)
    } else if follower.report.disk_full {
        Some(Refusal::TargetDiskFull)
    } else {
        (!leader.reaches_majority(follower, membership, step, node))
            .then_some(Refusal::TargetCutOff)
    }
}
