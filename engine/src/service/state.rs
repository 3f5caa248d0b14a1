//! The engine's replicated state, and what each frame does to it and to the service.

use serde::{Deserialize, Serialize};
use viesti_transport::frame::{Frame, Mark};

use super::sessions::Sessions;
use super::timers::Timers;
use super::trail::Trail;
use super::{Context, Service};

use crate::ids::Run;
use crate::journal::{Batch, Entry, Limits};
use crate::{CloseReason, SessionId};

/// What a frame asks of the member, beyond changing replicated state.
#[derive(Copy, Clone, Debug, Eq, PartialEq)]
pub enum Effect {
    /// A session was opened or resumed.
    Opened(SessionId),
    /// A session ended.
    Closed(SessionId),
    /// The log was suspended or resumed.
    Suspended(bool),
    /// A snapshot is due.
    Snapshot,
    /// This process is to stop.
    Stop {
        /// It takes a snapshot first.
        snapshot: bool,
    },
    /// The frame is of a kind that this version does not know.
    Unknown,
    /// The service's output first differs from a leader's at the frame at this position.
    Diverged(u64),
}

/// The same on every member that has applied the same frames.
#[derive(Default, Serialize, Deserialize)]
pub struct State {
    /// The end of the last frame applied.
    pub applied: Mark,
    /// The log's time.
    pub timestamp_ns: u64,
    /// Ingress, timers and expiry are held.
    pub suspended: bool,
    /// A running hash of all that the service has emitted.
    pub output_hash: u64,
    /// The limits that the latest leader brought.
    pub limits: Limits,
    /// The open sessions.
    pub sessions: Sessions,
    /// The pending timers.
    pub timers: Timers,
    /// The position of what is being applied.
    #[serde(skip)]
    pub position: u64,
    /// This member's hashes that have not been compared with a leader's yet.
    #[serde(skip)]
    pub trail: Trail,
    #[serde(skip)]
    due: Vec<(u64, u64)>,
}

impl State {
    /// Applies the next committed frame, in the process `run`.
    pub(super) fn apply(
        &mut self,
        frame: &Frame<'_>,
        service: &mut dyn Service,
        run: Run,
    ) -> Option<Effect> {
        self.position = frame.position();
        let hash = self.output_hash;
        self.timestamp_ns = self.timestamp_ns.max(frame.timestamp_ns());
        let effect = if let Some(batch) = Batch::of(frame) {
            self.apply_batch(batch, service);
            None
        } else if let Some(entry) = Entry::of(frame) {
            self.apply_entry(entry, frame.end().position, service, run)
        } else {
            return Some(Effect::Unknown);
        };
        self.applied = frame.end();
        if self.output_hash != hash {
            self.trail.note(frame.position(), self.output_hash);
        }
        effect
    }

    fn apply_batch(&mut self, mut batch: Batch<'_>, service: &mut dyn Service) {
        if !self.sessions.begin_batch(&batch, self.limits.reply_limit) {
            return;
        }
        for message in &mut batch {
            self.position = message.position;
            service.on_message(&mut Context { state: self }, message);
        }
        self.sessions.end_batch(batch.session, batch.number.wrapping_sub(1));
    }

    fn apply_entry(
        &mut self,
        entry: Entry<'_>,
        end: u64,
        service: &mut dyn Service,
        run: Run,
    ) -> Option<Effect> {
        match entry {
            Entry::EpochStart(start) => {
                self.limits = start.limits;
                // Clients may have seen commits and replies that are gone.
                while start.reason.may_lose_tail()
                    && let Some(&id) = self.sessions.open.keys().next()
                {
                    self.close(id, CloseReason::LostTail, service);
                }
                None
            }
            Entry::EndOfStream(_) | Entry::Membership(_) => None,
            Entry::Open { token, name } => {
                let (id, is_new) = self.sessions.claim(token, name, end);
                if is_new {
                    service.on_session_open(&mut Context { state: self }, id);
                }
                Some(Effect::Opened(id))
            }
            Entry::Close(id, reason) => {
                self.close(id, reason, service);
                Some(Effect::Closed(id))
            }
            Entry::Tick => {
                self.fire_timers(service);
                None
            }
            Entry::Suspend | Entry::Resume => {
                self.suspended = matches!(entry, Entry::Suspend);
                Some(Effect::Suspended(self.suspended))
            }
            Entry::Snapshot => Some(Effect::Snapshot),
            Entry::Hashes { from, until, notes } => {
                self.trail.compare(from, until, notes).map(Effect::Diverged)
            }
            Entry::Stop { snapshot, runs } => {
                runs.contains(&run).then_some(Effect::Stop { snapshot })
            }
        }
    }

    fn close(&mut self, id: SessionId, reason: CloseReason, service: &mut dyn Service) {
        if self.sessions.close(id, reason) {
            service.on_session_close(&mut Context { state: self }, id, reason);
        }
    }

    fn fire_timers(&mut self, service: &mut dyn Service) {
        let mut due = std::mem::take(&mut self.due);
        self.timers.list_due(self.timestamp_ns, &mut due);
        for entry @ (_, timer) in due.drain(..) {
            if self.timers.take(entry) {
                service.on_timer(&mut Context { state: self }, timer);
            }
        }
        self.due = due;
    }
}
