//! Sends snapshots to clients and peers at a paced rate, and scrubs them with the same reads.

use super::Held;
use crate::step::{NodeCounter, NodeView, Step, StepContext};
use crate::storage::{SnapshotJob, Task};
use crate::types::{Instant, SECOND};
use crate::wire::{Address, Response, SnapshotInfo, burst};

/// Any more fetchers are not answered, and ask again.
const MAX_TRANSFERS: usize = 8;
/// A snapshot is kept for this many leader timeouts after it was last asked for.
const IN_USE_TIMEOUTS: u64 = 50;
/// Once all is sent, it is kept only this many heartbeats, in case the last bytes were lost.
const SENT_HEARTBEATS: u64 = 10;
/// A fetcher that is silent for this many leader timeouts gives up its place to a new one.
const IDLE_TIMEOUTS: u64 = 2;
/// Sending this much holds up a duty cycle for some tens of microseconds.
const MOST_BURST: u64 = 32 * 1024;

struct Transfer {
    client: Address,
    position: u64,
    /// The bytes that are asked for and not sent.
    next: u64,
    until: u64,
    asked_at: Instant,
    send_at: Instant,
    /// A piece of the file, and where it starts.
    piece: (u64, Vec<u8>),
}

impl Transfer {
    fn ready(&self) -> &[u8] {
        let known = self.next.checked_sub(self.piece.0);
        let bytes = known.and_then(|known| self.piece.1.get(known as usize..)).unwrap_or_default();
        &bytes[..bytes.len().min(self.until.saturating_sub(self.next) as usize)]
    }

    fn send(&mut self, cx: &mut StepContext<'_>) {
        if self.ready().is_empty() || !cx.step.alarm.due(self.send_at) || !cx.effects.has_room() {
            return;
        }
        let rate = cx.node.settings.catch_up_rate;
        let most = MOST_BURST.min(rate / 64).max(rate / 4096).min(4 * MOST_BURST);
        let bytes = &self.ready()[..self.ready().len().min(most as usize)];
        let sent = burst(self.next, bytes, |offset, bytes| {
            let header = Response::SnapshotChunk { position: self.position, offset };
            cx.effects.outbox.send_piece(self.client, cx.node.settings.key, &header, bytes)
        });
        self.next += sent;
        // A late step may catch up by two bursts at most, so a long pause causes no flood.
        let earliest = cx.step.now().saturating_sub(2 * most * SECOND / rate);
        self.send_at = self.send_at.max(earliest) + sent * SECOND / rate;
        cx.step.alarm.wake_by(self.send_at.max(cx.step.now()));
    }
}

enum Loading {
    Transfer(Address, u64),
    Scrub,
}

#[derive(Default)]
pub(super) struct Sender {
    transfers: Vec<Transfer>,
    loading: Option<Loading>,
    load_at: Instant,
    /// The snapshot that the scrub is in or has passed, and how far it has come there.
    scrubbed: (u64, u64),
    scrub_at: Option<Instant>,
}

impl Sender {
    pub fn is_in_use(&self, position: u64) -> bool {
        self.transfers.iter().any(|transfer| transfer.position == position)
    }

    /// Drops the transfers of the snapshot at `position`, whose file has been rewritten.
    pub fn forget(&mut self, position: u64) {
        self.transfers.retain(|transfer| transfer.position != position);
    }

    /// Takes a fetcher's request, in place of its last.
    pub fn on_read(
        &mut self,
        client: Address,
        info: &SnapshotInfo,
        (next, until): (u64, u64),
        cx: &StepContext<'_>,
    ) {
        let (position, until, now) = (info.mark.position, until.min(info.length), cx.step.now());
        self.transfers.retain(|old| old.client != client || old.position == position);
        if let Some(known) = self.transfers.iter_mut().find(|known| known.client == client) {
            return (known.next, known.until, known.asked_at) = (next, until, now);
        }
        if self.transfers.len() == MAX_TRANSFERS {
            let idle = IDLE_TIMEOUTS * cx.node.settings.timing.leader_timeout;
            match self.transfers.iter().position(|old| now > old.asked_at + idle) {
                Some(place) => drop(self.transfers.remove(place)),
                None => return cx.effects.count(NodeCounter::RefusedRequests),
            }
        }
        let piece = (0, Vec::new());
        self.transfers.push(Transfer {
            client,
            position,
            next,
            until,
            asked_at: now,
            send_at: now,
            piece,
        });
    }

    pub fn poll(&mut self, held: &[Held], cx: &mut StepContext<'_>) {
        let timing = cx.node.settings.timing;
        self.transfers.retain_mut(|transfer| {
            transfer.send(cx);
            // At a low rate one window can outlast `IN_USE_TIMEOUTS`, so sending counts as use.
            if !transfer.ready().is_empty() {
                transfer.asked_at = cx.step.now();
            }
            let info = held
                .iter()
                .map(|held| held.info)
                .find(|info| info.mark.position == transfer.position);
            let in_use = info.map_or(0, |info| match transfer.next >= info.length {
                true => SENT_HEARTBEATS * timing.heartbeat(),
                false => IN_USE_TIMEOUTS * timing.leader_timeout,
            });
            info.is_some() && cx.step.now() < transfer.asked_at + in_use
        });
        if self.loading.is_some() || held.is_empty() || !cx.step.alarm.due(self.load_at) {
            return;
        }
        let starved =
            |transfer: &Transfer| transfer.next < transfer.until && transfer.ready().is_empty();
        let (position, offset) = if let Some(place) = self.transfers.iter().position(starved) {
            let Transfer { client, position, next, .. } = self.transfers[place];
            // The others go first next time.
            self.transfers[place..].rotate_left(1);
            self.loading = Some(Loading::Transfer(client, position));
            (position, next)
        } else if let Some(place) = self.next_to_scrub(held, &mut cx.step, &cx.node) {
            self.loading = Some(Loading::Scrub);
            place
        } else {
            return;
        };
        cx.effects.submit(Task::Snapshot(SnapshotJob::Load { position, offset }));
    }

    fn next_to_scrub(
        &mut self,
        held: &[Held],
        step: &mut Step<'_>,
        node: &NodeView<'_>,
    ) -> Option<(u64, u64)> {
        let pause_until = step.now() + node.settings.scrub_interval;
        if !step.alarm.due(*self.scrub_at.get_or_insert(pause_until)) {
            return None;
        }
        let next = held
            .iter()
            .map(|held| held.info)
            .find(|info| (info.mark.position, info.length) > self.scrubbed);
        match next.map(|info| info.mark.position) {
            None => (self.scrubbed, self.scrub_at) = ((0, 0), Some(pause_until)),
            Some(position) if position > self.scrubbed.0 => self.scrubbed = (position, 0),
            Some(_) => {}
        }
        next.map(|_| self.scrubbed)
    }

    /// A read is over, with a piece and where it starts unless it failed.
    pub fn loaded(&mut self, piece: Option<(u64, Vec<u8>)>, step: &Step<'_>, node: &NodeView<'_>) {
        let loading = self.loading.take();
        let Some((start, bytes)) = piece else {
            if let Some(Loading::Scrub) = loading {
                self.scrubbed.1 = u64::MAX;
            }
            return self.load_at = step.now() + node.settings.timing.leader_timeout;
        };
        let end = start + bytes.len() as u64;
        match loading {
            Some(Loading::Transfer(client, position)) => {
                let mut transfers = self.transfers.iter_mut();
                if let Some(known) =
                    transfers.find(|known| (known.client, known.position) == (client, position))
                {
                    known.piece = (start, bytes);
                }
            }
            _ => {
                self.scrubbed.1 = if end > self.scrubbed.1 { end } else { u64::MAX };
                let paced = bytes.len() as u64 * SECOND / node.settings.scrub_rate;
                self.scrub_at = Some(step.now() + paced);
            }
        }
    }
}
