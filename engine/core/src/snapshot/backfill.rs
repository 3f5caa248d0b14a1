//! Fetches the history between the log's start and this member's first frame, as a reader would.

use viesti_transport::frame::{Frame, FrameError, MAX_LENGTH, Mark};

use crate::client_proto::Incoming;
use crate::log::Journal;
use crate::step::{Effects, StepContext};
use crate::storage::{Backfill, Backfilled, Task};
use crate::types::{EventKind, Instant, NodeId, SECOND};
use crate::wire::{Address, Request, Response};

/// Each write is synced, so fewer bytes than this wait for more.
const LEAST_WRITE: usize = 512 * 1024;

struct Fetch {
    /// The position at which `bytes` begin. Frames are checked up to `verified`, wanted to `until`.
    from: u64,
    verified: Mark,
    until: Mark,
    bytes: Vec<u8>,
    source: Option<NodeId>,
    heard_at: Instant,
    /// When the source was last asked, and from where.
    asked: (Instant, u64),
    burst_over: bool,
    refused: bool,
}

impl Fetch {
    fn received(&self) -> u64 {
        self.from + self.bytes.len() as u64
    }

    fn verified_length(&self) -> usize {
        (self.verified.position - self.from) as usize
    }

    fn verify(&mut self) {
        while self.verified.position < self.until.position {
            match Frame::check(&self.bytes[self.verified_length()..], self.verified) {
                Ok(frame) => self.verified = frame.end(),
                Err(FrameError::Incomplete) => return,
                Err(FrameError::Corrupt) => return self.refused = true,
            }
        }
    }
}

#[derive(Default)]
pub(super) struct Backfiller {
    fetch: Option<Fetch>,
    /// A disk task is under way.
    busy: bool,
    /// Which of the other members to ask, modulo their number.
    source: usize,
    begin_at: Instant,
    /// When the history was found to be missing.
    since: Option<Instant>,
    /// How far the missing history has been written to disk.
    gathered: u64,
    /// No partial backfill is left on disk.
    tidy: bool,
}

impl Backfiller {
    pub fn is_busy(&self) -> bool {
        self.busy
    }

    /// How many bytes of the history from `start` are still to be fetched.
    pub fn missing(&self, start: u64, journal: &Journal) -> u64 {
        let missing = journal.first().saturating_sub(start.max(self.gathered));
        missing.max((start < journal.first()).into())
    }

    pub fn handle_response(&mut self, incoming: &Incoming<'_>, now: Instant) {
        let Some(fetch) = self.fetch.as_mut().filter(|fetch| fetch.source == Some(incoming.from))
        else {
            return;
        };
        match incoming.response {
            Response::Chunk { position, until } => {
                let known = fetch.received().checked_sub(position);
                let new = known
                    .and_then(|known| incoming.bytes.get(known as usize..))
                    .unwrap_or_default();
                if !new.is_empty() && fetch.bytes.len() < LEAST_WRITE + 2 * MAX_LENGTH {
                    fetch.bytes.extend_from_slice(new);
                    (fetch.heard_at, fetch.burst_over) = (now, fetch.received() >= until);
                }
            }
            Response::NotHeld { first } => fetch.refused |= first > fetch.received(),
            Response::Incomplete { .. } => fetch.refused = true,
            _ => {}
        }
    }

    /// Does the work that is due. The log's `start` is up to date only if `is_caught_up`.
    pub fn poll(
        &mut self,
        start: Mark,
        is_caught_up: bool,
        journal: &Journal,
        cx: &mut StepContext<'_>,
    ) {
        if self.busy || planted!("skip-backfill") {
            return;
        }
        let first = journal.first();
        if first <= start.position {
            (self.fetch, self.since) = (None, None);
            if first > 0 && !std::mem::replace(&mut self.tidy, true) {
                self.submit(Backfill::Discard, &mut cx.effects);
            }
            return;
        }
        self.fetch.take_if(|fetch| fetch.verified.position < start.position);
        if self.fetch.is_some() {
            self.advance(journal, cx);
        } else if is_caught_up && !journal.disk_full() && cx.step.alarm.due(self.begin_at) {
            if self.since.is_none() {
                cx.effects.record(EventKind::Incomplete { start: start.position, first }, None);
                cx.effects.listen(cx.node.settings.key);
            }
            (self.since, self.tidy) = (self.since.or(Some(cx.step.now())), false);
            self.submit(Backfill::Resume(start), &mut cx.effects);
        }
    }

    fn advance(&mut self, journal: &Journal, cx: &mut StepContext<'_>) {
        let Some(fetch) = &mut self.fetch else { return };
        let (now, timing) = (cx.step.now(), cx.node.settings.timing);
        fetch.verify();
        let failed = fetch.refused || cx.step.alarm.due(fetch.heard_at + timing.leader_timeout);
        let length = fetch.verified_length();
        if length >= LEAST_WRITE
            || fetch.verified.position >= fetch.until.position
            || (failed && length > 0)
        {
            let mut frames = std::mem::take(&mut fetch.bytes);
            frames.truncate(length);
            self.fetch = None;
            return self.submit(Backfill::Append(frames), &mut cx.effects);
        }
        if failed {
            fetch.bytes.clear();
            self.source += 1;
            (fetch.heard_at, fetch.refused, fetch.burst_over) = (now, false, false);
        }
        let (asked_at, asked_from) = fetch.asked;
        let paced =
            fetch.received().saturating_sub(asked_from) * SECOND / cx.node.settings.catch_up_rate;
        let pause = if fetch.burst_over { paced } else { paced + 2 * timing.heartbeat() };
        if fetch.burst_over {
            fetch.heard_at = now;
        }
        if fetch.source.is_none() || cx.step.alarm.due(asked_at + pause) {
            let others = || {
                journal
                    .membership()
                    .members
                    .iter()
                    .map(|member| member.id)
                    .filter(|id| *id != cx.node.me.node)
            };
            fetch.source =
                self.source.checked_rem(others().count()).and_then(|place| others().nth(place));
            (fetch.asked, fetch.burst_over) = ((now, fetch.received()), false);
            if let Some(source) = fetch.source {
                let request = Request::Read { position: fetch.received() };
                cx.effects.outbox.send(Address::Node(source), cx.node.settings.key, &request);
                cx.step.alarm.wake_by(now + 2 * timing.heartbeat());
            }
        }
    }

    fn submit(&mut self, progress: Backfill, effects: &mut Effects<'_>) {
        self.busy = true;
        effects.submit(Task::Backfill(progress));
    }

    /// Handles a finished disk task, and returns the archive's first mark if that has moved.
    pub fn completed(&mut self, progress: Backfilled, cx: &mut StepContext<'_>) -> Option<Mark> {
        let now = cx.step.now();
        (self.busy, self.gathered) = (false, 0);
        match progress {
            Backfilled::Missing(verified, until) => {
                self.gathered = verified.position;
                self.fetch = Some(Fetch {
                    from: verified.position,
                    verified,
                    until,
                    bytes: Vec::new(),
                    source: None,
                    heard_at: now,
                    asked: (now, verified.position),
                    burst_over: false,
                    refused: false,
                });
            }
            Backfilled::Closed => self.begin_at = now + cx.node.settings.timing.leader_timeout,
            Backfilled::Joined(first) => {
                cx.effects.record(
                    EventKind::Backfilled(first.position),
                    self.since.take().map(|since| now - since),
                );
                return Some(first);
            }
        }
        None
    }
}
