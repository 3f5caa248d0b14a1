//! The handle through which a leader appends frames.

use crate::format::{BatchHeader, Entry, LinkHeader};
use crate::log::Journal;

/// The right to append. Only [`Leader::appender`](super::Leader::appender) gives it out, between an
/// epoch's first frame and its last.
pub struct Appender<'a> {
    pub(super) journal: &'a mut Journal,
    pub(super) timestamp_ns: u64,
}

impl Appender<'_> {
    /// The log's end.
    #[inline]
    pub fn end(&self) -> u64 {
        self.journal.end()
    }

    /// The log time that its frames get.
    #[inline]
    pub fn timestamp_ns(&self) -> u64 {
        self.timestamp_ns
    }

    /// How many bytes of messages one more batch could hold.
    #[inline]
    pub fn room(&self) -> usize {
        self.journal.batch_room()
    }

    /// Appends messages. False if there is no room.
    #[inline]
    pub fn batch(&mut self, header: &BatchHeader, records: &[u8]) -> bool {
        self.journal.append_batch(header, records, self.timestamp_ns)
    }

    /// Appends a piece of a link's reply stream. False if there is no room.
    pub fn link(&mut self, header: &LinkHeader, piece: &[u8]) -> bool {
        self.journal.append_link(header, piece, self.timestamp_ns)
    }

    /// Appends an entry, and returns the position after it. `None` if there is no room.
    pub fn entry(&mut self, entry: Entry<'_>) -> Option<u64> {
        self.journal.append_entry(entry, self.timestamp_ns)
    }
}
