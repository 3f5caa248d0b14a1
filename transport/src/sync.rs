//! The one place where `loom` stands in for the real thing (`--cfg loom`), so
//! that its models run the shipped code.
#![allow(unsafe_code)]

#[cfg(loom)]
pub(crate) use loom::sync::atomic::{AtomicBool, AtomicU64, Ordering, fence};
#[cfg(not(loom))]
pub(crate) use std::sync::atomic::{AtomicBool, AtomicU64, Ordering, fence};

use std::ops::Deref;

use crate::shm::Mapping;

// Shared words are documented as little-endian, and are used without swapping.
const _: () = assert!(cfg!(target_endian = "little"));

/// Bytes in a shared word.
pub(crate) const WORD: usize = size_of::<u64>();
/// Words that keep two writers apart: processors fetch cache lines in pairs.
pub(crate) const LINE_WORDS: usize = 128 / WORD;

/// A mapping seen only as atomic words, so that whatever another process does
/// to it is never a data race in this one.
#[derive(Debug)]
pub(crate) struct Words {
    mapping: Mapping,
    #[cfg(loom)]
    modelled: Vec<AtomicU64>,
}

impl Words {
    pub(crate) fn new(mapping: Mapping) -> Self {
        Self {
            #[cfg(loom)]
            modelled: (0..mapping.len() / WORD).map(|_| AtomicU64::new(0)).collect(),
            mapping,
        }
    }

    pub(crate) fn mapping(&self) -> &Mapping {
        &self.mapping
    }
}

impl Deref for Words {
    type Target = [AtomicU64];

    #[cfg(not(loom))]
    #[inline]
    fn deref(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is page-aligned and lives as long as `self`, every
        // bit pattern is a valid word, and atomics may change under a reference.
        unsafe {
            std::slice::from_raw_parts(self.mapping.as_ptr().cast(), self.mapping.len() / WORD)
        }
    }

    #[cfg(loom)]
    fn deref(&self) -> &[AtomicU64] {
        &self.modelled
    }
}
