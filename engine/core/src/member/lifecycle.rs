//! How a member stops: it hands off or lingers, drains its archive, and records a clean stop.

use super::Member;
use crate::frontend::Origin;
use crate::step::Turn;
use crate::types::{Cause, MILLISECOND, Trigger};
use crate::wire::{Command, Peer, Target};

/// A stopping leader stays this long, so that an operator who missed the outcome can ask again.
const LEAST_LINGER: u64 = 50 * MILLISECOND;

/// The stages, in order. The middle ones hold the time at which they began.
#[derive(Copy, Clone, Debug, Eq, PartialEq)]
pub enum Lifecycle {
    /// Nothing has asked the member to stop.
    Running,
    /// A graceful close: a leader looks for a successor, once.
    Closing {
        /// When the close began.
        since: u64,
        /// The search has begun.
        searched: bool,
    },
    /// A committed stop: a leader stays until the others know of it.
    Lingering(u64),
    /// The member says nothing more, and the archive catches up.
    Draining,
    /// The archive holds everything, or as much as a full disk allows.
    Stopped,
}

impl Member {
    /// Whether the member still takes part in its log.
    pub(crate) fn is_active(&self) -> bool {
        !matches!(self.life, Lifecycle::Draining | Lifecycle::Stopped)
    }

    pub(crate) fn close(&mut self, now: u64) {
        if self.life == Lifecycle::Running {
            self.life = Lifecycle::Closing { since: now, searched: false };
        }
    }

    /// Stops at once, keeping what the term buffers hold.
    pub(crate) fn halt(&mut self, turn: &mut Turn<'_>) {
        if self.is_active() {
            self.life = Lifecycle::Draining;
            self.host.cancel_snapshot();
            if let Some(leader_state) = self.leader_state.take() {
                leader_state.gateway.dismiss(None, turn);
            }
            self.control.advance(&mut self.replica, None, &self.host, &mut self.journal, turn);
            self.control.conclude(None, turn);
            self.control.toggle.rest_at(crate::frontend::ToggleWatch::resting_value(None));
            turn.alarm.wake_now();
        }
    }

    pub(super) fn wind_down(&mut self, turn: &mut Turn<'_>) {
        let over = match self.life {
            Lifecycle::Running | Lifecycle::Stopped => false,
            Lifecycle::Closing { since, searched } => self.has_closed(since, searched, turn),
            Lifecycle::Lingering(since) => self.has_lingered(since, turn),
            Lifecycle::Draining => return self.drain(turn),
        };
        if over {
            self.replica.report_now(self.host.standing(), &self.journal, turn);
            self.halt(turn);
        }
    }

    fn has_closed(&mut self, since: u64, searched: bool, turn: &mut Turn<'_>) -> bool {
        let patience = turn.settings.timing.leader_timeout;
        let overdue = turn.alarm.due(since + turn.settings.handoff_timeout + 2 * patience);
        let Some(leader) = self.replica.leader_mut() else {
            return overdue || self.control.is_idle();
        };
        if overdue {
            return true;
        }
        if let Some(ending) = leader.ending() {
            let end = self.journal.end();
            let mut live = leader.followers().iter().filter(|follower| follower.is_live(turn));
            return ending.successor.is_none()
                && live.all(|follower| follower.report.received >= end);
        }
        if self.leader_state.is_none() && !turn.alarm.due(since + patience) {
            return false;
        }
        self.control.abandon_choice();
        if self.control.is_idle() {
            if searched || self.leader_state.is_none() {
                leader.end_stream(None, Cause::Close, &mut self.journal, turn);
            } else {
                self.life = Lifecycle::Closing { since, searched: true };
                let resign = Command::Resign(Target::Best);
                self.control.begin(
                    Origin::Own(Cause::Close),
                    resign,
                    turn.settings.handoff_timeout,
                    leader.epoch,
                    turn,
                );
            }
        }
        false
    }

    fn has_lingered(&mut self, since: u64, turn: &mut Turn<'_>) -> bool {
        let (applied, grace) = (self.host.applied(), turn.settings.timing.grace());
        let settled = !self.host.is_snapshotting() && self.control.is_idle();
        let Some(leader) = self.replica.leader_mut() else { return settled };
        leader.linger();
        if turn.alarm.due(since + grace / 2) && turn.alarm.due(self.halts_at) {
            self.halts_at = turn.now() + turn.settings.timing.heartbeat();
            let named = self
                .leader_state
                .as_ref()
                .map_or(&[][..], |leader_state| &leader_state.stopping_runs);
            for follower in
                leader.followers().iter().filter(|follower| follower.report.applied < applied)
            {
                if let Some(process) =
                    follower.process.filter(|process| named.contains(&process.run))
                {
                    turn.tell(follower.id, Peer::Halt(process.run));
                }
            }
        }
        // Members that have been started again must not wait for this one's snapshot, which may hang.
        let named =
            self.leader_state.as_ref().map_or(&[][..], |leader_state| &leader_state.stopping_runs);
        let mut runs = leader.followers().iter().filter_map(|follower| follower.process);
        if !settled
            && runs.any(|process| !named.contains(&process.run))
            && turn.alarm.due(since + grace)
        {
            let theirs = leader.followers().iter().map(|follower| follower.report.snapshot);
            self.control.settle_snapshot(theirs.max().unwrap_or(0));
            self.replica.look(Trigger::LostMajority, turn);
            return false;
        }
        let all_know = leader.followers().iter().all(|follower| {
            follower.report.applied >= applied || follower.unreachable || follower.process.is_none()
        });
        settled && turn.alarm.due(since + if all_know { LEAST_LINGER } else { grace })
    }

    fn drain(&mut self, turn: &mut Turn<'_>) {
        self.journal.hurry(self.journal.end());
        if self.journal.is_drained() {
            let record = &mut self.replica.vote_store.record;
            record.exposed = None;
            if !record.recovering {
                record.at_rest = Some(self.journal.end());
            }
        }
        self.replica.vote_store.poll(turn);
        let archived = self.journal.is_drained()
            || self.journal.disk_full()
            || self.maintenance.unfinished.is_some();
        let vote_store = &self.replica.vote_store;
        if archived && (vote_store.is_saved() || vote_store.lacks_room()) && !self.host.is_lent() {
            turn.submit(crate::storage::Task::Checkpoint(self.journal.commit()));
            self.life = Lifecycle::Stopped;
        }
    }
}
