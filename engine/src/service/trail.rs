//! Catches a service that is not deterministic.
//!
//! Each member notes its running hash after every frame at which the service emitted something.
//! The leader puts its notes in the log, and each member compares them with its own. A replay is
//! thus checked against the first run too.

use std::collections::VecDeque;

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// How many notes one frame carries.
pub const NOTES_PER_FRAME: usize = 64;
/// Older notes are dropped, and their frames go unchecked. The running hash still differs later.
const MAX_NOTES: usize = 1 << 16;

/// A frame's position, and the low half of the running hash after it.
#[derive(Copy, Clone, Eq, PartialEq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Note {
    position: U64,
    hash: U32,
}

/// One member's notes that have not been compared yet.
#[derive(Default)]
pub struct Trail {
    /// The frame at which this member first differed from a leader.
    pub diverged_at: Option<u64>,
    /// The notes are complete from this position on.
    since: u64,
    notes: VecDeque<Note>,
}

impl Trail {
    /// The trail of a service that stands at `position`.
    pub fn at(position: u64) -> Self {
        Self {
            diverged_at: None,
            since: position,
            notes: VecDeque::with_capacity(16 * NOTES_PER_FRAME),
        }
    }

    pub(super) fn note(&mut self, position: u64, hash: u64) {
        if self.notes.len() == MAX_NOTES
            && let Some(oldest) = self.notes.pop_front()
        {
            self.since = oldest.position.get() + 1;
        }
        self.notes.push_back(Note { position: position.into(), hash: (hash as u32).into() });
    }

    fn from(&self, position: u64) -> impl ExactSizeIterator<Item = &Note> {
        self.notes.range(self.notes.partition_point(|note| note.position.get() < position)..)
    }

    /// How many notes there are from `position` on.
    pub fn count_from(&self, position: u64) -> usize {
        self.from(position).len()
    }

    /// The next notes from `position` on, and the stretch of the log that they cover completely.
    pub fn excerpt(
        &self,
        position: u64,
        applied: u64,
    ) -> (u64, u64, arrayvec::ArrayVec<Note, NOTES_PER_FRAME>) {
        let from = position.max(self.since);
        let until =
            self.from(from).nth(NOTES_PER_FRAME).map_or(applied, |note| note.position.get());
        (from, until, self.from(from).take(NOTES_PER_FRAME).copied().collect())
    }

    /// Compares a leader's notes, and returns the first frame that differs if that is news.
    pub(super) fn compare(&mut self, from: u64, until: u64, theirs: &[u8]) -> Option<u64> {
        let stretch = from.max(self.since)..until;
        let within = |note: &&Note| stretch.contains(&note.position.get());
        let mut theirs = <[Note]>::ref_from_bytes(theirs).ok()?.iter().filter(within);
        let mut own = self.from(stretch.start).take_while(within);
        let differs = loop {
            match (own.next(), theirs.next()) {
                (Some(own), Some(theirs)) if own == theirs => {}
                (own, theirs) => {
                    break own.into_iter().chain(theirs).map(|note| note.position.get()).min();
                }
            }
        };
        drop(own);
        self.notes.drain(..self.notes.len() - self.count_from(until));
        self.since = self.since.max(until);
        let news = differs.filter(|_| self.diverged_at.is_none());
        self.diverged_at = self.diverged_at.or(news);
        news
    }
}
