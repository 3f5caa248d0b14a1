//! Term buffers: a log's recent bytes, in shared memory that outlives the process.
//!
//! ```text
//! start         released           end              limit = released + capacity
//!   |  archived    |  may be lent    |  may be written  |
//! ```
//!
//! A lease reads `[released, end)` from another thread while the owner writes `[end, limit)`.
//! Together they span at most one capacity, so they never share a byte as long as `released` stays
//! put and `end` does not fall while the lease is out.
#![allow(unsafe_code)]

mod file;
#[cfg(all(test, loom))]
mod models;
mod origin;
mod region;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU8;

use rustix::fs::MemfdFlags;

pub use self::file::TermFile;
use self::origin::Origin;
pub use self::origin::{TermLoss, TermWatch};
use self::region::{Header, Region, Word};
use crate::shm::{self, ShmError};
use crate::sync::{AtomicBool, Ordering};

struct Shared {
    region: Region,
    lent: AtomicBool,
    /// A [`TermLoss`], or 0.
    loss: AtomicU8,
}

/// Three rotating terms with one owner.
///
/// A byte's address and its position are equal modulo the page size, so the archive can hand
/// these pages to the disk without a copy.
pub struct TermBuffers {
    shared: Arc<Shared>,
    max_frame: usize,
    boot: u128,
    owner: Option<u64>,
    path: PathBuf,
    origin: Origin,
    is_copy: bool,
    home: u64,
    disposable: bool,
    start: u64,
    released: u64,
    /// Where `released` goes once no lease holds it back.
    archived: u64,
    end: u64,
}

impl TermBuffers {
    /// Maps the file at `path`, keeping what an earlier process of this boot left in it.
    ///
    /// `term_length` is a power of two, of at least a page and at least `max_frame`. A surviving
    /// file with shorter terms is enlarged; one with longer terms keeps its size.
    pub fn open(path: &Path, term_length: usize, max_frame: usize) -> Result<Self, ShmError> {
        Region::file_length(path, term_length, max_frame)?;
        let boot = region::boot_id()?;
        let file = shm::create_file(path)?;
        region::lock(&file, path)?;
        match Header::read(&file, path, boot)? {
            None => Self::create(&file, path, term_length, max_frame, boot),
            Some(found) if found.term_length() >= term_length => {
                Self::resume(&file, path, &found, max_frame, boot)
            }
            Some(found) => {
                Self::resume(&file, path, &found, 0, boot)?.enlarge(path, term_length, max_frame)
            }
        }
    }

    /// Buffers in no file system, whose pages cost nothing until they are touched.
    pub fn anonymous(term_length: usize, max_frame: usize) -> Result<Self, ShmError> {
        let path = Path::new("anonymous term buffers");
        let length = Region::file_length(path, term_length, max_frame)?;
        let file = rustix::fs::memfd_create("viesti-terms", MemfdFlags::CLOEXEC)
            .map(File::from)
            .map_err(|errno| ShmError::io("create", path, errno))?;
        file.set_len(length as u64).map_err(|error| ShmError::io("size", path, error))?;
        Ok(Self::new(Region::map(&file, path, term_length, max_frame)?, max_frame, 0))
    }

    fn new(region: Region, max_frame: usize, boot: u128) -> Self {
        let shared =
            Arc::new(Shared { region, lent: AtomicBool::new(false), loss: AtomicU8::new(0) });
        Self {
            shared,
            max_frame,
            boot,
            owner: None,
            path: PathBuf::new(),
            origin: Origin::default(),
            is_copy: false,
            home: 0,
            disposable: false,
            start: 0,
            released: 0,
            archived: 0,
            end: 0,
        }
    }

    fn create(
        file: &File,
        path: &Path,
        term_length: usize,
        max_frame: usize,
        boot: u128,
    ) -> Result<Self, ShmError> {
        file.set_len(0).map_err(|error| ShmError::io("empty", path, error))?;
        Self::allocate(file, path, term_length, max_frame, boot)
    }

    fn allocate(
        file: &File,
        path: &Path,
        term_length: usize,
        max_frame: usize,
        boot: u128,
    ) -> Result<Self, ShmError> {
        let length = Region::file_length(path, term_length, max_frame)?;
        shm::allocate(file, path, length)?;
        // The archive writes directly from here, and a device takes a few long runs of memory much
        // faster than a list of scattered pages.
        shm::prefer_huge_pages(file, length);
        let region = Region::map(file, path, term_length, max_frame)?;
        region.populate(path)?;
        let (path, origin) = (path.to_owned(), Origin::mark(file));
        Ok(Self { path, origin, ..Self::new(region, max_frame, boot) })
    }

    fn resume(
        file: &File,
        path: &Path,
        header: &Header,
        max_frame: usize,
        boot: u128,
    ) -> Result<Self, ShmError> {
        let is_copy = header.is_copy;
        if is_copy {
            // The new marker must not make it pass for the original at the next start.
            file::put_origin(file, Origin::COPY)
                .map_err(|error| ShmError::io("write", path, error))?;
        }
        let mut terms = Self::allocate(file, path, header.term_length(), max_frame, boot)?;
        let region = &terms.shared.region;
        terms.owner = Some(region.load(Word::Owner));
        (terms.is_copy, terms.home) = (is_copy, region.load(Word::Home));
        terms.start = region.load(Word::Start);
        terms.archived = region.load(Word::Released).max(terms.start);
        terms.released = terms.archived;
        terms.end = region.load(Word::End);
        // Finishes a rewind that a kill interrupted.
        terms.rewind(terms.end);
        Ok(terms)
    }

    /// Copies into a larger file, which takes this one's name only when it is complete.
    fn enlarge(self, path: &Path, term_length: usize, max_frame: usize) -> Result<Self, ShmError> {
        let draft = path.with_added_extension("new");
        let file = shm::create_file(&draft)?;
        region::lock(&file, &draft)?;
        let mut larger = Self::create(&file, &draft, term_length, max_frame, self.boot)?;
        larger.home = self.home;
        larger.reset(self.owner.unwrap_or_default(), self.start);
        (larger.path, larger.is_copy) = (self.path.clone(), self.is_copy);
        if self.is_copy {
            larger.shared.region.store(Word::Inode, Origin::COPY.inode);
        }
        while larger.end < self.end {
            let bytes = self.slice(larger.end, self.end);
            let (pointer, room) = larger.shared.region.run(larger.end);
            let length = bytes.len().min(room);
            // SAFETY: `room` bytes are mapped at `pointer`, in a file that nothing else uses yet.
            unsafe { pointer.copy_from_nonoverlapping(bytes.as_ptr(), length) };
            larger.publish(larger.end + length as u64);
        }
        larger.release(self.released);
        std::fs::rename(&draft, path).map_err(|error| ShmError::io("replace", path, error))?;
        Ok(larger)
    }

    /// The value given to the last [`reset`](Self::reset), unless the file is new, damaged or
    /// from another boot.
    pub fn owner(&self) -> Option<u64> {
        self.owner
    }

    /// What the owner has last given to [`set_note`](Self::set_note), or 0.
    pub fn note(&self) -> u64 {
        self.shared.region.load(Word::Note)
    }

    /// Keeps a number that outlives the process, as the frames do.
    pub fn set_note(&mut self, note: u64) {
        self.shared.region.store(Word::Note, note);
    }

    /// Whether the file was put back from a copy, so that bytes may be missing after its end.
    pub fn is_copy(&self) -> bool {
        self.is_copy
    }

    /// Sets what the next [`reset`](Self::reset) or [`carry_on`](Self::carry_on) records for
    /// [`TermFile`]: where the buffers are archived, and whether nothing will rest on them.
    pub fn set_home(&mut self, home: u64, disposable: bool) {
        (self.home, self.disposable) = (home, disposable);
    }

    /// A handle with which another thread sets [`loss`](Self::loss).
    pub fn watch(&self) -> TermWatch {
        let shared = Arc::downgrade(&self.shared);
        TermWatch { path: self.path.clone(), origin: self.origin, shared }
    }

    /// What has been found to have happened to the file since it was opened.
    pub fn loss(&self) -> Option<TermLoss> {
        // Relaxed: the value guards no other data.
        let loss = self.shared.loss.load(std::sync::atomic::Ordering::Relaxed);
        [TermLoss::Unlinked, TermLoss::Overwritten].into_iter().find(|it| *it as u8 == loss)
    }

    /// In place of a reset: goes on under the same owner, with `[archived, end)` still to be archived.
    ///
    /// # Panics
    ///
    /// Unless the buffers hold those bytes and no lease is out.
    pub fn carry_on(&mut self, archived: u64, end: u64) {
        assert!(self.start <= archived && archived <= end && end <= self.end);
        self.archived = archived;
        assert!(self.rewind(end));
        self.stamp();
    }

    fn stamp(&mut self) {
        let region = &self.shared.region;
        region.store(Word::Marked, self.origin.marked.into());
        region.store(Word::Inode, self.origin.inode);
        region.store(Word::Home, self.home);
        let owner = self.owner.unwrap_or_default();
        region.store(Word::Disposable, if self.disposable { owner } else { 0 });
        self.is_copy = false;
    }

    /// Empties the buffers at `position`. Returns false, and does nothing, while a lease is out.
    pub fn reset(&mut self, owner: u64, position: u64) -> bool {
        if self.is_lent() {
            return false;
        }
        if self.owner != Some(owner) {
            self.set_note(0);
        }
        self.shared.region.write_header(self.boot, owner, position);
        self.owner = Some(owner);
        self.stamp();
        (self.start, self.released, self.archived, self.end) =
            (position, position, position, position);
        true
    }

    /// How many bytes the three terms hold.
    #[inline]
    pub fn capacity(&self) -> u64 {
        self.shared.region.capacity() as u64
    }

    /// The lowest position that can still be read. It need not be a frame boundary.
    #[inline]
    pub fn start(&self) -> u64 {
        self.start
    }

    /// The position below which bytes may be overwritten.
    #[inline]
    pub fn released(&self) -> u64 {
        self.released
    }

    /// The published end, which survives the death of the process.
    #[inline]
    pub fn end(&self) -> u64 {
        self.end
    }

    /// The position at or below which every write must end.
    #[inline]
    pub fn limit(&self) -> u64 {
        self.released.saturating_add(self.capacity())
    }

    /// The longest unbroken prefix of `[from, to)`: all of it, or at least `max_frame` bytes.
    ///
    /// It may reach past the end, and stops at the limit. It is empty if `from` is below the start.
    #[inline]
    pub fn slice(&self, from: u64, to: u64) -> &[u8] {
        if from < self.start {
            return &[];
        }
        let wanted = to.min(self.limit()).saturating_sub(from);
        let (pointer, room) = self.shared.region.run(from);
        // SAFETY: `room` bytes are mapped at `pointer`. Only `slice_mut` writes them, which the
        // borrow of `self` rules out, and the file's lock keeps other owners away.
        unsafe { std::slice::from_raw_parts(pointer, wanted.min(room as u64) as usize) }
    }

    /// Room for up to `max_frame` bytes anywhere between the end and the limit.
    #[inline]
    pub fn slice_mut(&mut self, position: u64, length: usize) -> Option<&mut [u8]> {
        let to = position.checked_add(length as u64)?;
        if position < self.end || to > self.limit() || length > self.max_frame {
            return None;
        }
        self.give_up_previous_lap(to);
        let (pointer, _) = self.shared.region.run(position);
        // SAFETY: the mirror makes `max_frame` bytes contiguous at any position. No slice of ours
        // is alive, and a lease shares no byte with `[end, limit)`: see the module's comment.
        Some(unsafe { std::slice::from_raw_parts_mut(pointer, length) })
    }

    /// Moves the end forward over bytes that have been written.
    ///
    /// # Panics
    ///
    /// If `end` is below the present end or above the limit.
    #[inline]
    pub fn publish(&mut self, end: u64) {
        assert!(self.end <= end && end <= self.limit(), "published outside the writable range");
        self.give_up_previous_lap(end);
        self.end = end;
        self.shared.region.store(Word::End, end);
    }

    /// Lets bytes below `position` be overwritten.
    ///
    /// While a lease is out this is only noted. It takes effect at the first `release` or `lend`
    /// after the lease is back.
    #[inline]
    pub fn release(&mut self, position: u64) {
        self.archived = self.archived.max(position.min(self.end));
        if self.archived > self.released && !self.is_lent() {
            self.released = self.archived;
            self.shared.region.store(Word::Released, self.released);
        }
    }

    /// Cuts off all from `position` on. Returns false, and does nothing, while a lease is out.
    pub fn rewind(&mut self, position: u64) -> bool {
        if self.is_lent() {
            return false;
        }
        self.end = self.end.min(position);
        self.archived = self.archived.min(position);
        self.released = self.archived;
        self.start = self.start.min(position);
        // The end goes first: `resume` lowers the other two to it.
        self.shared.region.store(Word::End, self.end);
        self.shared.region.store(Word::Released, self.released);
        self.shared.region.store(Word::Start, self.start);
        true
    }

    /// Lends all that is published and not released, unless that is nothing or a lease is out.
    #[inline]
    pub fn lend(&mut self) -> Option<Lease> {
        if self.is_lent() {
            return None;
        }
        self.release(self.archived);
        if self.released == self.end {
            return None;
        }
        // Only this thread sets the flag, and whatever carries the lease away orders the rest.
        self.shared.lent.store(true, Ordering::Relaxed);
        Some(Lease { shared: Arc::clone(&self.shared), start: self.released, end: self.end })
    }

    /// Whether a lease is out.
    #[inline]
    pub fn is_lent(&self) -> bool {
        // Pairs with the release in `Lease::drop`: its reads are over before we write again.
        self.shared.lent.load(Ordering::Acquire)
    }

    #[inline]
    fn give_up_previous_lap(&mut self, to: u64) {
        let start = to.saturating_sub(self.capacity());
        if start > self.start {
            self.start = start;
            self.shared.region.store(Word::Start, start);
        }
    }
}

/// A range of published bytes that another thread may read. Dropping it gives it back.
pub struct Lease {
    shared: Arc<Shared>,
    start: u64,
    end: u64,
}

impl Lease {
    /// The first position lent.
    pub fn start(&self) -> u64 {
        self.start
    }

    /// The position after the last byte lent.
    pub fn end(&self) -> u64 {
        self.end
    }

    /// The longest unbroken run from `from`: all the rest, or at least `max_frame` bytes.
    /// It is empty outside the lease.
    pub fn slice(&self, from: u64) -> &[u8] {
        if !(self.start..self.end).contains(&from) {
            return &[];
        }
        let (pointer, room) = self.shared.region.run(from);
        // SAFETY: `room` bytes are mapped at `pointer` while `shared` lives, and the owner writes
        // none of the lent ones until this lease is dropped: see the module's comment.
        unsafe { std::slice::from_raw_parts(pointer, (self.end - from).min(room as u64) as usize) }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        // Pairs with the acquire in `TermBuffers::is_lent`.
        self.shared.lent.store(false, Ordering::Release);
    }
}

impl std::fmt::Debug for Lease {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Lease({}..{})", self.start, self.end)
    }
}

impl std::fmt::Debug for TermBuffers {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "TermBuffers({}..{}, released {})", self.start, self.end, self.released)
    }
}
