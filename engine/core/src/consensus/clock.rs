//! A leader's source of log time. One wrong wall clock, its own included, cannot move it.

use arrayvec::ArrayVec;

use crate::step::{Step, StepContext};
use crate::types::{EventKind, Instant, MAX_MEMBERS, Membership, NodeId, SECOND};

/// The leader uses its own wall clock while that is within this margin of the majority's.
pub const CLOCK_MARGIN: u64 = SECOND / 2;

pub(super) struct LogClock {
    /// A log time, and the monotonic time at which it was read.
    anchor: (u64, Instant),
    /// The latest time that a majority of voters' clocks had passed, and when it was worked out.
    majority: Option<(u64, Instant)>,
    review_at: Instant,
    /// The voters whose clocks an event has already reported as wrong.
    odd: ArrayVec<NodeId, MAX_MEMBERS>,
}

impl LogClock {
    pub fn new(timestamp_ns: u64, now: Instant) -> Self {
        Self {
            anchor: (timestamp_ns, now),
            majority: None,
            review_at: Instant::ZERO,
            odd: ArrayVec::new(),
        }
    }

    /// The own wall clock, or the majority's if the two are far apart. If that is behind the log,
    /// log time advances at 15/16 speed, so that timers still fire and the clocks catch up.
    #[inline]
    pub fn read(&mut self, step: &Step<'_>) -> u64 {
        let (anchor_ns, at) = self.anchor;
        let elapsed = step.now() - at;
        let carried = anchor_ns.saturating_add(elapsed - elapsed / 16);
        let wall_ns = match self.majority_ns(step) {
            _ if planted!("trust-own-clock") => step.wall_ns,
            Some(majority_ns) if majority_ns.abs_diff(step.wall_ns) <= CLOCK_MARGIN => step.wall_ns,
            majority_ns => majority_ns.unwrap_or(0),
        };
        if wall_ns >= carried {
            self.anchor = (wall_ns, step.now());
        }
        carried.max(wall_ns)
    }

    /// Keeps later readings at or above a timestamp that the log already holds.
    pub fn follow(&mut self, timestamp_ns: u64, step: &Step<'_>) {
        self.anchor = (self.read(step).max(timestamp_ns), step.now());
    }

    #[inline]
    fn majority_ns(&self, step: &Step<'_>) -> Option<u64> {
        self.majority.map(|(wall_ns, at)| wall_ns.saturating_add(step.now() - at))
    }

    /// Compares the voters' clocks each heartbeat, and at once if the leader's own has jumped.
    #[inline]
    pub fn review(&mut self, membership: &Membership, cx: &mut StepContext<'_>) {
        let jumped =
            self.majority_ns(&cx.step).is_none_or(|it| it.abs_diff(cx.step.wall_ns) > CLOCK_MARGIN);
        if cx.step.now() >= self.review_at || (jumped && !self.odd.contains(&cx.node.me.node)) {
            self.compare(membership, cx);
        }
    }

    fn compare(&mut self, membership: &Membership, cx: &mut StepContext<'_>) {
        self.review_at = cx.step.now() + cx.node.settings.timing.heartbeat();
        let clock = |id| {
            if id == cx.node.me.node {
                Some(cx.step.wall_ns)
            } else {
                cx.node.neighbours.wall_ns(id, cx.step.wall_ns)
            }
        };
        let clocks = membership.voters().filter_map(|member| Some((clock(member.id)?, member.id)));
        let mut clocks: ArrayVec<_, MAX_MEMBERS> = clocks.take(MAX_MEMBERS).collect();
        clocks.sort_unstable_by(|a, b| b.cmp(a));
        self.majority =
            clocks.get(membership.majority() - 1).map(|(wall_ns, _)| (*wall_ns, cx.step.now()));
        let Some((majority_ns, _)) = self.majority else { return };

        // A peer's reading is late by the network delay, so allow twice the margin.
        let is_odd = |wall_ns: u64| wall_ns.abs_diff(majority_ns) > 2 * CLOCK_MARGIN;
        self.odd.retain(|id| clocks.iter().any(|(wall_ns, other)| other == id && is_odd(*wall_ns)));
        if clocks.iter().filter(|(wall_ns, _)| !is_odd(*wall_ns)).count() < membership.majority() {
            return;
        }
        for (wall_ns, id) in clocks {
            if is_odd(wall_ns) && !self.odd.contains(&id) {
                self.odd.push(id);
                let seconds = (i128::from(wall_ns) - i128::from(majority_ns)) / i128::from(SECOND);
                cx.effects.record(EventKind::OddClock(id, seconds as i64), None);
            }
        }
    }
}
