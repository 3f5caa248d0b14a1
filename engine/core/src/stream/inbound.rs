//! The receiving end: which bytes have arrived, and which to ask for.

use arrayvec::ArrayVec;

use super::Span;

/// How many separate spans of out-of-order bytes are kept. More are dropped and sent again.
const MAX_ISLANDS: usize = 32;

/// Tracks what has arrived of a stream. The caller stores the bytes.
#[derive(Clone, Debug)]
pub struct Inbound {
    received: u64,
    /// How far the sender is known to have sent.
    high: u64,
    /// Gaps below this have been NAKed.
    nakked: u64,
    /// The spans received beyond a gap: sorted, and never touching.
    islands: ArrayVec<Span, MAX_ISLANDS>,
}

impl Inbound {
    /// A stream of which everything below `position` has arrived.
    pub fn at(position: u64) -> Self {
        Self { received: position, high: position, nakked: position, islands: ArrayVec::new() }
    }

    /// How far bytes have arrived without a gap.
    pub fn received(&self) -> u64 {
        self.received
    }

    /// Takes a piece, and returns the part of it that the caller must store, with its position.
    /// Nothing is taken at or beyond `limit`.
    pub fn accept<'a>(
        &mut self,
        position: u64,
        bytes: &'a [u8],
        limit: u64,
    ) -> Option<(u64, &'a [u8])> {
        let to = position.saturating_add(bytes.len() as u64).min(limit);
        let from = position.max(self.received);
        self.high = self.high.max(to);
        if from >= to || !self.note(Span { from, to }) {
            return None;
        }
        Some((from, &bytes[(from - position) as usize..(to - position) as usize]))
    }

    fn note(&mut self, mut new: Span) -> bool {
        self.islands.retain(|old| {
            let apart = old.to < new.from || new.to < old.from;
            if !apart {
                new = Span { from: new.from.min(old.from), to: new.to.max(old.to) };
            }
            apart
        });
        if new.from == self.received {
            self.received = new.to;
            return true;
        }
        let index = self.islands.partition_point(|old| old.from < new.from);
        self.islands.try_insert(index, new).is_ok()
    }

    /// Handles an ask: the sender has sent up to `sent`, and every gap is to be NAKed again.
    pub fn asked(&mut self, sent: u64) {
        self.high = sent.max(self.received);
        self.nakked = self.received;
    }

    /// Gives each gap that has not been NAKed yet.
    pub fn take_gaps(&mut self, mut nak: impl FnMut(Span)) {
        let mut from = self.nakked.max(self.received);
        self.nakked = self.high;
        if from >= self.high {
            return;
        }
        let end = Span { from: self.high, to: self.high };
        for island in self.islands.iter().chain([&end]) {
            let to = island.from.min(self.high);
            if from < to {
                nak(Span { from, to });
            }
            from = from.max(island.to);
        }
    }
}
