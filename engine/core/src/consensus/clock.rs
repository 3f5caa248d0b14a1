//! A leader's source of log time. One wrong wall clock, its own included, cannot move it.

use arrayvec::ArrayVec;

use crate::step::Turn;
use crate::types::{EventKind, MAX_MEMBERS, Membership, NodeId, SECOND};

/// A clock that is no further than this from the majority's is believed.
pub const CLOCK_MARGIN: u64 = SECOND / 2;

pub(super) struct LogClock {
    /// A log time, and the monotonic time at which it held.
    anchor: (u64, u64),
    /// The latest time that a majority of the voters' clocks had passed, likewise.
    majority: Option<(u64, u64)>,
    review_at: u64,
    /// The voters whose clocks have been reported.
    odd: ArrayVec<NodeId, MAX_MEMBERS>,
}

impl LogClock {
    pub fn new(timestamp_ns: u64, now: u64) -> Self {
        Self { anchor: (timestamp_ns, now), majority: None, review_at: 0, odd: ArrayVec::new() }
    }

    /// The wall clock, or the majority's if that is far from it. If this is behind the log, the
    /// log's time runs on a little slow, so that timers still fire and the clocks catch up.
    #[inline]
    pub fn read(&mut self, turn: &Turn<'_>) -> u64 {
        let (anchor_ns, at) = self.anchor;
        let elapsed = turn.now() - at;
        let carried = anchor_ns.saturating_add(elapsed - elapsed / 16);
        let wall_ns = match self.majority_ns(turn) {
            _ if planted!("trust-own-clock") => turn.wall_ns,
            Some(majority_ns) if majority_ns.abs_diff(turn.wall_ns) <= CLOCK_MARGIN => turn.wall_ns,
            majority_ns => majority_ns.unwrap_or(0),
        };
        if wall_ns >= carried {
            self.anchor = (wall_ns, turn.now());
        }
        carried.max(wall_ns)
    }

    /// Keeps later readings at or above a timestamp that the log already holds.
    pub fn follow(&mut self, timestamp_ns: u64, turn: &Turn<'_>) {
        self.anchor = (self.read(turn).max(timestamp_ns), turn.now());
    }

    #[inline]
    fn majority_ns(&self, turn: &Turn<'_>) -> Option<u64> {
        self.majority.map(|(wall_ns, at)| wall_ns.saturating_add(turn.now() - at))
    }

    /// Compares the voters' clocks each heartbeat, and at once if the leader's own has jumped.
    #[inline]
    pub fn review(&mut self, membership: &Membership, turn: &mut Turn<'_>) {
        let jumped =
            self.majority_ns(turn).is_none_or(|it| it.abs_diff(turn.wall_ns) > CLOCK_MARGIN);
        if turn.now() >= self.review_at || (jumped && !self.odd.contains(&turn.me.node)) {
            self.compare(membership, turn);
        }
    }

    fn compare(&mut self, membership: &Membership, turn: &mut Turn<'_>) {
        self.review_at = turn.now() + turn.settings.timing.heartbeat();
        let clock = |id| {
            if id == turn.me.node {
                Some(turn.wall_ns)
            } else {
                turn.neighbours.wall_ns(id, turn.wall_ns)
            }
        };
        let clocks = membership.voters().filter_map(|member| Some((clock(member.id)?, member.id)));
        let mut clocks: ArrayVec<_, MAX_MEMBERS> = clocks.take(MAX_MEMBERS).collect();
        clocks.sort_unstable_by(|a, b| b.cmp(a));
        self.majority =
            clocks.get(membership.majority() - 1).map(|(wall_ns, _)| (*wall_ns, turn.now()));
        let Some((majority_ns, _)) = self.majority else { return };

        // A reading is late by its way here, so only a clock that is well off is named.
        let is_odd = |wall_ns: u64| wall_ns.abs_diff(majority_ns) > 2 * CLOCK_MARGIN;
        self.odd.retain(|id| clocks.iter().any(|(wall_ns, other)| other == id && is_odd(*wall_ns)));
        if clocks.iter().filter(|(wall_ns, _)| !is_odd(*wall_ns)).count() < membership.majority() {
            return;
        }
        for (wall_ns, id) in clocks {
            if is_odd(wall_ns) && !self.odd.contains(&id) {
                self.odd.push(id);
                let seconds = (i128::from(wall_ns) - i128::from(majority_ns)) / i128::from(SECOND);
                turn.record(EventKind::OddClock(id, seconds as i64), None);
            }
        }
    }
}
