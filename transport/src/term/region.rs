//! The term file: its header, and a mapping in which no frame wraps.

use std::fs::{File, TryLockError};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering, compiler_fence};
use std::time::{Duration, Instant};

use rustix::mm::{MapFlags, ProtFlags};

use super::origin::Origin;
use crate::shm::{Mapping, ShmError};

const MAGIC: u64 = u64::from_le_bytes(*b"VSTITERM");
const VERSION: u64 = 1;
const TERMS: usize = 3;
const MAX_TERM_LENGTH: usize = 1 << 30;

/// The header's words, in the order in which they lie.
#[derive(Copy, Clone)]
pub(super) enum Word {
    Magic,
    Version,
    TermLength,
    BootLow,
    BootHigh,
    Owner,
    Start,
    Released,
    End,
    /// This and the rest are 0 where unknown.
    Inode,
    Marked,
    Home,
    /// Equal to the owner if nothing rests on the file.
    Disposable,
    /// A number that its owner keeps here.
    Note,
}

pub(super) struct Region {
    mapping: Mapping,
    header_length: usize,
    term_length: usize,
    mirror_length: usize,
}

impl Region {
    /// The size of a file with such terms, if they are allowed.
    pub(super) fn file_length(
        path: &Path,
        term_length: usize,
        max_frame: usize,
    ) -> Result<usize, ShmError> {
        let page = rustix::param::page_size();
        let least = page.max(max_frame);
        if !term_length.is_power_of_two() || !(least..=MAX_TERM_LENGTH).contains(&term_length) {
            return Err(ShmError::invalid(
                path,
                format!(
                    "`term_length` is {term_length}, not a power of two from {least} to {MAX_TERM_LENGTH}"
                ),
            ));
        }
        Ok(page + TERMS * term_length)
    }

    /// Maps a file that already has the size that `file_length` gives.
    pub(super) fn map(
        file: &File,
        path: &Path,
        term_length: usize,
        max_frame: usize,
    ) -> Result<Self, ShmError> {
        let file_length = Self::file_length(path, term_length, max_frame)?;
        let header_length = rustix::param::page_size();
        let mirror_length = max_frame.max(1).next_multiple_of(header_length);
        let mapping = Mapping::map(file, path, file_length + mirror_length)?;
        // SAFETY: this replaces the last pages of a mapping that we own and have not yet used.
        // Dropping `mapping` unmaps them with the rest.
        unsafe {
            rustix::mm::mmap(
                mapping.as_ptr().add(file_length).cast(),
                mirror_length,
                ProtFlags::READ | ProtFlags::WRITE,
                MapFlags::SHARED | MapFlags::FIXED,
                file,
                header_length as u64,
            )
        }
        .map_err(|errno| ShmError::io("map", path, errno))?;
        Ok(Self { mapping, header_length, term_length, mirror_length })
    }

    pub(super) fn populate(&self, path: &Path) -> Result<(), ShmError> {
        self.mapping.populate(path, 0, self.mapping.len())
    }

    #[inline]
    pub(super) fn capacity(&self) -> usize {
        TERMS * self.term_length
    }

    /// Where `position` lies, and how many bytes follow it without a break.
    #[inline]
    pub(super) fn run(&self, position: u64) -> (*mut u8, usize) {
        // Mirrored bytes have two addresses, which the compiler may take for two places.
        compiler_fence(Ordering::SeqCst);
        let term = (position >> self.term_length.trailing_zeros()) % TERMS as u64;
        let offset =
            term as usize * self.term_length + (position as usize & (self.term_length - 1));
        let pointer = self.mapping.as_ptr().wrapping_add(self.header_length + offset);
        (pointer, self.capacity() + self.mirror_length - offset)
    }

    pub(super) fn load(&self, word: Word) -> u64 {
        // Pairs with the release in `store`, made by an earlier process.
        u64::from_le(self.word(word).load(Ordering::Acquire))
    }

    /// Stores in program order, so a kill at any instruction leaves a header that is true.
    #[inline]
    pub(super) fn store(&self, word: Word, value: u64) {
        // Pairs with the acquire in `load`, made by the next process.
        self.word(word).store(value.to_le(), Ordering::Release);
        compiler_fence(Ordering::SeqCst);
    }

    /// Describes buffers that are empty at `position`. The magic goes first and returns last.
    pub(super) fn write_header(&self, boot: u128, owner: u64, position: u64) {
        self.store(Word::Magic, 0);
        self.store(Word::Version, VERSION);
        self.store(Word::TermLength, self.term_length as u64);
        self.store(Word::BootLow, boot as u64);
        self.store(Word::BootHigh, (boot >> 64) as u64);
        self.store(Word::Owner, owner);
        self.store(Word::Start, position);
        self.store(Word::Released, position);
        self.store(Word::End, position);
        self.store(Word::Magic, MAGIC);
    }

    #[inline]
    fn word(&self, word: Word) -> &AtomicU64 {
        self.mapping.atomic_u64(word as usize * 8)
    }
}

/// The header of a file that is not mapped.
pub(super) struct Header {
    words: [[u8; 8]; Word::Disposable as usize + 1],
    /// The file is not the one that the header was written in.
    pub is_copy: bool,
}

impl Header {
    /// `None` unless the header is whole and was written during this boot.
    pub(super) fn read(file: &File, path: &Path, boot: u128) -> Result<Option<Self>, ShmError> {
        let found = file.metadata().map_err(|error| ShmError::io("inspect", path, error))?;
        let mut header = Self { words: Default::default(), is_copy: false };
        if found.len() < size_of_val(&header.words) as u64 {
            return Ok(None);
        }
        file.read_exact_at(header.words.as_flattened_mut(), 0)
            .map_err(|error| ShmError::io("read", path, error))?;
        header.is_copy = header.origin().loss(&found).is_some();
        let get = |word| header.get(word);
        if get(Word::Magic) != MAGIC {
            return Ok(None);
        }
        if get(Word::Version) != VERSION {
            let what = format!("its format is version {}, not {VERSION}", get(Word::Version));
            return Err(ShmError::invalid(path, what));
        }
        let whole = (get(Word::BootLow), get(Word::BootHigh)) == (boot as u64, (boot >> 64) as u64)
            && Region::file_length(path, header.term_length(), 0)
                .is_ok_and(|expected| expected as u64 == found.len())
            && get(Word::End).saturating_sub(get(Word::Start)) <= header.capacity();
        Ok(whole.then_some(header))
    }

    pub(super) fn get(&self, word: Word) -> u64 {
        u64::from_le_bytes(self.words[word as usize])
    }

    pub(super) fn term_length(&self) -> usize {
        self.get(Word::TermLength) as usize
    }

    pub(super) fn capacity(&self) -> u64 {
        (TERMS * self.term_length()) as u64
    }

    pub(super) fn origin(&self) -> Origin {
        Origin { inode: self.get(Word::Inode), marked: self.get(Word::Marked) != 0 }
    }
}

/// The kernel's name for this boot. A file outside tmpfs outlives a boot, but not intact.
pub(super) fn boot_id() -> Result<u128, ShmError> {
    let path = Path::new("/proc/sys/kernel/random/boot_id");
    let text = std::fs::read_to_string(path).map_err(|error| ShmError::io("read", path, error))?;
    let digits = text.chars().filter_map(|digit| digit.to_digit(16));
    Ok(digits.fold(0, |id, digit| id << 4 | u128::from(digit)))
}

/// Keeps other writers out. A mapping holds the lock on, so it costs no descriptor.
pub(super) fn lock(file: &File, path: &Path) -> Result<(), ShmError> {
    // A killed predecessor may still be exiting.
    let deadline = Instant::now() + Duration::from_secs(1);
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(()),
            Err(TryLockError::Error(error)) => return Err(ShmError::io("lock", path, error)),
            Err(TryLockError::WouldBlock) if Instant::now() >= deadline => {
                return Err(ShmError::InUse { path: path.to_owned() });
            }
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(2)),
        }
    }
}
