//! Pulls a snapshot's file from a member, for another member or for a backup.
//!
//! The fetcher asks for a window of bytes, and the member sends them at its `catch_up_rate`. After
//! a loss it asks again from the gap, so neither side keeps more than an offset.

use std::sync::Arc;

use viesti_archive::{BadSnapshot, SnapshotCursor};

use super::{ClientProtocol, Incoming};
use crate::types::{Alarm, Instant, LogSettings, NodeId};
use crate::wire::{Address, Outbox, Request, Response, SnapshotInfo};

const LEAST_WINDOW: u64 = 16 * 1024;
const FIRST_WINDOW: u64 = 64 * 1024;
const MOST_WINDOW: u64 = 1024 * 1024;
/// No more is asked for while this much waits to be taken.
const MOST_WAITING: usize = 2 * 1024 * 1024;

/// Why a fetch cannot go on.
#[derive(Copy, Clone, Debug, Eq, PartialEq)]
pub enum FetchFailure {
    /// The member no longer holds the snapshot. Another member may, and what was taken is good.
    Gone,
    /// The member's file does not continue the bytes that it was resumed after.
    Mismatch,
    /// A later release wrote the snapshot.
    NewerFormat,
}

/// One transfer of a snapshot.
pub struct SnapshotFetch {
    /// What the member holds, once it has answered.
    pub found: Option<Option<SnapshotInfo>>,
    /// Why the fetch has ended early.
    pub failure: Option<FetchFailure>,
    /// When the fetch last made progress, or last had nothing to ask for.
    pub heard_at: Instant,
    log: Arc<LogSettings>,
    member: NodeId,
    at_most: u64,
    /// How far the bytes are verified, once the transfer has been started.
    cursor: Option<SnapshotCursor>,
    /// The bytes that have not been taken, and where in the file they start.
    bytes: Vec<u8>,
    offset: u64,
    window: u64,
    until: u64,
    /// The gap that has been asked for again.
    gap: Option<u64>,
    ask_at: Instant,
    unanswered_since: Option<Instant>,
    least_round_trip: Option<u64>,
}

impl SnapshotFetch {
    /// Asks `member` for its newest snapshot at or below the position `at_most`.
    pub fn new(log: Arc<LogSettings>, member: NodeId, at_most: u64, now: Instant) -> Self {
        Self {
            found: None,
            failure: None,
            heard_at: now,
            log,
            member,
            at_most,
            cursor: None,
            bytes: Vec::new(),
            offset: 0,
            window: FIRST_WINDOW,
            until: 0,
            gap: None,
            ask_at: Instant::ZERO,
            unanswered_since: None,
            least_round_trip: None,
        }
    }

    /// Transfers the snapshot that was [`found`](Self::found), from where `cursor` stands.
    pub fn start(&mut self, cursor: SnapshotCursor) {
        (self.cursor, self.offset, self.ask_at) = (Some(cursor), cursor.offset(), Instant::ZERO);
        self.bytes.clear();
        self.failure = None;
        self.verify();
    }

    /// Whether the whole file has arrived. Some of it may still wait to be taken.
    pub fn is_complete(&self) -> bool {
        self.cursor.is_some_and(|cursor| cursor.is_ended())
    }

    /// How many verified bytes wait to be taken.
    pub fn waiting(&self) -> usize {
        self.cursor.map_or(0, |cursor| (cursor.offset() - self.offset) as usize)
    }

    /// Hands over the verified bytes that have arrived, with their offset in the file.
    pub fn take(&mut self) -> (u64, Vec<u8>) {
        let (offset, length) = (self.offset, self.waiting());
        if length == 0 {
            return (offset, Vec::new());
        }
        self.offset += length as u64;
        let rest = self.bytes.split_off(length);
        (offset, std::mem::replace(&mut self.bytes, rest))
    }

    fn received(&self) -> u64 {
        self.offset + self.bytes.len() as u64
    }

    fn patience(&self) -> u64 {
        self.log.timing.heartbeat().max(2 * self.least_round_trip.unwrap_or(0))
    }

    fn progressed(&mut self, now: Instant) {
        if let Some(since) = self.unanswered_since.take() {
            let round_trip = now.since(since).min(self.log.timing.leader_timeout);
            self.least_round_trip = Some(self.least_round_trip.unwrap_or(u64::MAX).min(round_trip));
        }
        (self.heard_at, self.ask_at) = (now, now + self.patience());
    }

    fn verify(&mut self) {
        let (verified, received) = (self.waiting(), self.received());
        let (Some(cursor), Some(Some(info))) = (&mut self.cursor, self.found) else { return };
        self.failure = match cursor.advance(&self.bytes[verified..]) {
            Err(BadSnapshot::NewerFormat) => Some(FetchFailure::NewerFormat),
            Err(BadSnapshot::Mismatch) => Some(FetchFailure::Mismatch),
            Ok(()) if cursor.mark() != info.mark => Some(FetchFailure::Mismatch),
            Ok(()) if received >= info.length && !cursor.is_ended() => Some(FetchFailure::Mismatch),
            Ok(()) => None,
        };
    }

    fn on_chunk(&mut self, offset: u64, bytes: &[u8], now: Instant) {
        let received = self.received();
        if offset > received && self.gap.replace(received) != Some(received) {
            (self.window, self.ask_at) = ((self.window / 2).max(LEAST_WINDOW), Instant::ZERO);
        }
        let new = received.checked_sub(offset).and_then(|known| bytes.get(known as usize..));
        let Some(new) = new.filter(|new| !new.is_empty() && received < self.until) else { return };
        self.bytes.extend_from_slice(new);
        self.progressed(now);
        self.verify();
        if self.received() >= self.until {
            (self.window, self.ask_at) = ((self.window * 2).min(MOST_WINDOW), Instant::ZERO);
        }
    }
}

impl ClientProtocol for SnapshotFetch {
    fn handle_response(&mut self, incoming: Incoming<'_>, now: Instant) {
        let over = self.failure.is_some() || self.is_complete();
        if (incoming.log, incoming.from) != (self.log.key, self.member) || over {
            return;
        }
        let wanted = self.cursor.map(|cursor| cursor.mark().position);
        match incoming.response {
            Response::SnapshotFound { at_most, found }
                if at_most == self.at_most && self.found.is_none() =>
            {
                self.found = Some(found);
                self.progressed(now);
            }
            Response::SnapshotChunk { position, offset } if Some(position) == wanted => {
                self.on_chunk(offset, incoming.bytes, now)
            }
            Response::SnapshotGone { position } if Some(position) == wanted => {
                self.failure = Some(FetchFailure::Gone)
            }
            _ => {}
        }
    }

    // A member that restarts still has its snapshots, so the fetch goes on asking.
    fn unreachable(&mut self, _: NodeId) {}

    fn poll_transmit(&mut self, alarm: &mut Alarm, outbox: &mut Outbox) {
        let wants_more =
            self.failure.is_none() && !self.is_complete() && self.bytes.len() < MOST_WAITING;
        let request = match (self.found, self.cursor) {
            (None, _) => Request::FindSnapshot { at_most: self.at_most },
            (Some(Some(info)), Some(_)) if wants_more => {
                let offset = self.received();
                let until = info.length.min(offset + self.window);
                Request::ReadSnapshot { position: info.mark.position, offset, until }
            }
            _ => return self.heard_at = alarm.now,
        };
        if alarm.due(self.ask_at) {
            if let Request::ReadSnapshot { until, .. } = request {
                self.until = until;
            }
            self.unanswered_since.get_or_insert(alarm.now);
            self.ask_at = alarm.now + self.patience();
            alarm.wake_by(self.ask_at);
            outbox.send(Address::Node(self.member), self.log.key, &request);
        }
    }
}
