//! Tells a term file from a copy of it, which may be older and so lack bytes that were counted.
//!
//! A copy that was moved into place has another inode. One that was written over the file, as `cp`
//! does, has the same, but the truncation has freed a page that is kept beyond the file's end.

use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Weak;
use std::sync::atomic::Ordering;

use rustix::fs::FallocateFlags;

use super::Shared;

/// Past any huge page that holds the file's last byte, which the kernel may split and free.
const MARKER_GAP_BYTES: u64 = 4 << 20;
/// From the kernel's `magic.h`.
const TMPFS_MAGIC: rustix::fs::FsWord = 0x0102_1994;

/// Which file the buffers lay in when their header was written.
#[derive(Copy, Clone, Default)]
pub(super) struct Origin {
    /// 0 if unknown.
    pub inode: u64,
    /// The file has the page beyond its end.
    pub marked: bool,
}

impl Origin {
    /// That of no file. It keeps a copy known as one.
    pub const COPY: Self = Self { inode: u64::MAX, marked: false };

    /// Marks a file that is fully allocated. Only tmpfs counts blocks exactly enough for that.
    pub fn mark(file: &File) -> Self {
        let Ok(before) = file.metadata() else { return Self::default() };
        let is_tmpfs = rustix::fs::fstatfs(file).is_ok_and(|it| it.f_type == TMPFS_MAGIC);
        let marked = is_tmpfs
            && rustix::fs::fallocate(
                file,
                FallocateFlags::KEEP_SIZE,
                before.len() + MARKER_GAP_BYTES,
                1,
            )
            .is_ok()
            && file.metadata().is_ok_and(|after| has_marker(&after));
        Self { inode: before.ino(), marked }
    }

    /// What has become of the file, if `found` is not the original.
    pub fn loss(self, found: &Metadata) -> Option<TermLoss> {
        if self.inode != 0 && self.inode != found.ino() {
            return Some(TermLoss::Unlinked);
        }
        (self.marked && !has_marker(found)).then_some(TermLoss::Overwritten)
    }
}

fn has_marker(file: &Metadata) -> bool {
    file.blocks() * 512 > file.len()
}

/// What has happened to the file of term buffers that are in use.
#[derive(Copy, Clone, Debug, Eq, PartialEq)]
#[repr(u8)]
pub enum TermLoss {
    /// It was deleted or replaced. The bytes are intact, but end with the process.
    Unlinked = 1,
    /// Something else has written over it.
    Overwritten = 2,
}

/// Looks after the file of one [`TermBuffers`](super::TermBuffers), from another thread.
pub struct TermWatch {
    pub(super) path: PathBuf,
    pub(super) origin: Origin,
    pub(super) shared: Weak<Shared>,
}

impl TermWatch {
    /// Whether the buffers still exist.
    pub fn is_in_use(&self) -> bool {
        self.shared.strong_count() > 0
    }

    /// Looks at the path, and returns whether the buffers have a new loss to tell.
    pub fn check(&self) -> bool {
        let found = std::fs::symlink_metadata(&self.path);
        let loss = found.map_or(Some(TermLoss::Unlinked), |found| self.origin.loss(&found));
        // Relaxed: the value guards no other data.
        loss.zip(self.shared.upgrade()).is_some_and(|(loss, shared)| {
            shared.loss.fetch_max(loss as u8, Ordering::Relaxed) < loss as u8
        })
    }
}
