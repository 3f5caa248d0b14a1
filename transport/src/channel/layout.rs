//! Where things lie in a node's `clients` file. `docs/control-file.md` has the tables.

use std::ops::Range;
use std::path::{Path, PathBuf};

use super::ring::Ring;
use super::{MAX_RING_LENGTH, MAX_SLOTS, MIN_RING_LENGTH};
use crate::ShmError;
use crate::shm::{self, Mapping};
use crate::sync::{AtomicU64, LINE_WORDS, Ordering, WORD, Words};

const MAGIC: u64 = u64::from_le_bytes(*b"VIESTICL");
const VERSION: u64 = 1;
const SLOTS_USED_WORD: usize = 4;
const NODE_TICKET_WORD: usize = LINE_WORDS;
const HEADER_WORDS: usize = 2 * LINE_WORDS;

/// The byte that the node keeps locked.
pub(super) const NODE_LOCK: usize = 0;

/// The byte that a slot's client keeps locked.
pub(super) fn slot_lock(slot: usize) -> usize {
    1 + slot
}

pub(super) fn file_path(directory: &Path) -> PathBuf {
    directory.join("clients")
}

pub(super) fn bells_path(directory: &Path) -> PathBuf {
    directory.join("bells")
}

pub(super) fn node_bell_path(directory: &Path) -> PathBuf {
    bells_path(directory).join("node")
}

pub(super) fn slot_bell_path(directory: &Path, slot: usize) -> PathBuf {
    bells_path(directory).join(slot.to_string())
}

/// The two numbers that fix the layout, known to be within their limits.
#[derive(Copy, Clone, Debug)]
pub(super) struct Shape {
    pub(super) slots: usize,
    ring_length: usize,
}

impl Shape {
    pub(super) fn new(path: &Path, slots: usize, ring_length: usize) -> Result<Self, ShmError> {
        if slots > MAX_SLOTS {
            let what = format!("{slots} client slots are more than the limit of {MAX_SLOTS}");
            return Err(ShmError::invalid(path, what));
        }
        if !ring_length.is_power_of_two()
            || !(MIN_RING_LENGTH..=MAX_RING_LENGTH).contains(&ring_length)
        {
            let what = format!(
                "a ring of {ring_length} bytes is not a power of two from {MIN_RING_LENGTH} to {MAX_RING_LENGTH}"
            );
            return Err(ShmError::invalid(path, what));
        }
        Ok(Self { slots, ring_length })
    }

    fn ring_words(self) -> usize {
        Ring::HEADER_WORDS + self.ring_length / WORD
    }

    /// A line for the client's ticket, then the ring to the node and the one from it.
    #[inline]
    fn slot_words(self, slot: usize) -> Range<usize> {
        let length = LINE_WORDS + 2 * self.ring_words();
        let start = HEADER_WORDS + slot * length;
        start..start + length
    }

    fn file_length(self) -> usize {
        self.slot_words(self.slots).start * WORD
    }
}

/// One client's part of the file.
pub(super) struct Slot<'a> {
    pub(super) ticket: &'a AtomicU64,
    pub(super) to_node: Ring<'a>,
    pub(super) to_client: Ring<'a>,
}

/// The mapped file. Its shape is read once, so later scribbles cannot move anything.
#[derive(Debug)]
pub(super) struct ClientsFile {
    words: Words,
    pub(super) shape: Shape,
}

impl ClientsFile {
    /// Lays out an empty file. Clients keep off until the node takes its lock.
    pub(super) fn create(
        file: &std::fs::File,
        path: &Path,
        shape: Shape,
    ) -> Result<Self, ShmError> {
        shm::allocate(file, path, shape.file_length())?;
        let words = Words::new(Mapping::map(file, path, shape.file_length())?);
        let header = [MAGIC, VERSION, shape.slots as u64, shape.ring_length as u64];
        for (word, value) in words.iter().zip(header) {
            word.store(value, Ordering::Relaxed);
        }
        Ok(Self { words, shape })
    }

    pub(super) fn open(file: &std::fs::File, path: &Path) -> Result<Self, ShmError> {
        let length = shm::length_of(file, path)?;
        if length < HEADER_WORDS * WORD {
            return Err(ShmError::invalid(path, "it is shorter than its header"));
        }
        let words = Words::new(Mapping::map(file, path, length)?);
        let [magic, version, slots, ring_length] =
            [0, 1, 2, 3].map(|word| words[word].load(Ordering::Relaxed));
        if magic != MAGIC {
            return Err(ShmError::invalid(path, "it is not a file of client rings"));
        }
        if version != VERSION {
            let what =
                format!("its layout has version {version}, and this program knows {VERSION}");
            return Err(ShmError::invalid(path, what));
        }
        let shape = Shape::new(path, slots as usize, ring_length as usize)?;
        if shape.file_length() != length {
            return Err(ShmError::invalid(path, "its size disagrees with its header"));
        }
        Ok(Self { words, shape })
    }

    /// One more than the highest slot ever claimed. The node polls no further.
    #[inline]
    pub(super) fn slots_used(&self) -> &AtomicU64 {
        &self.words[SLOTS_USED_WORD]
    }

    #[inline]
    pub(super) fn node_ticket(&self) -> &AtomicU64 {
        &self.words[NODE_TICKET_WORD]
    }

    #[inline]
    pub(super) fn slot(&self, slot: usize) -> Slot<'_> {
        let words = &self.words[self.shape.slot_words(slot)];
        let (to_node, to_client) = words[LINE_WORDS..].split_at(self.shape.ring_words());
        Slot { ticket: &words[0], to_node: Ring::new(to_node), to_client: Ring::new(to_client) }
    }

    /// Faults a slot in. Slots that nobody uses stay out of the resident set.
    pub(super) fn populate(&self, path: &Path, slot: usize) -> Result<(), ShmError> {
        let words = self.shape.slot_words(slot);
        self.words.mapping().populate(path, words.start * WORD, words.len() * WORD)
    }
}
