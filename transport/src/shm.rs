//! Creating and mapping shared-memory files.
#![allow(unsafe_code)]

use std::fs::{DirBuilder, File, OpenOptions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;

use memmap2::{Advice, MmapOptions, MmapRaw};
use rustix::fs::FallocateFlags;
use rustix::io::Errno;
use rustix::mm::{MapFlags, ProtFlags};

const MIB: u64 = 1 << 20;
/// A huge page, where pages have 4 KiB.
const HUGE_PAGE: usize = 2 << 20;
/// From the kernel's `mman-common.h`. `libc` has it for glibc alone.
const MADV_COLLAPSE: libc::c_int = 25;

/// Why a shared-memory file could not be made or used.
#[derive(Debug, thiserror::Error)]
pub enum ShmError {
    /// The file system is too small or too full.
    #[error(
        "the node needs {} MiB in {}, and {} MiB is free\n  help: lower `term_length` in the \
         cluster file, run `viesti clean` for stopped clusters, or enlarge it (docker run --shm-size)",
        needed_bytes.div_ceil(MIB), directory.display(), free_bytes / MIB
    )]
    NoSpace {
        /// Where the file was to lie.
        directory: PathBuf,
        /// The size of the file.
        needed_bytes: u64,
        /// What the file system has left.
        free_bytes: u64,
    },
    /// A running process holds the file's lock.
    #[error("{} belongs to a running node\n  help: stop that node, or give this one another id", path.display())]
    InUse {
        /// The locked file.
        path: PathBuf,
    },
    /// The file's size, owner or content is not what this version expects.
    #[error(
        "{} cannot be used: {what}\n  help: use the version and the user that run the node, or \
         stop it and run `viesti clean`",
        path.display()
    )]
    Invalid {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        what: String,
    },
    /// A system call failed.
    #[error(
        "cannot {action} {}: {error}\n  help: check that the shared-memory directory exists and \
         that this user may write to it",
        path.display()
    )]
    Io {
        /// What was being done, as a verb.
        action: &'static str,
        /// The file or directory.
        path: PathBuf,
        /// The kernel's answer.
        error: io::Error,
    },
}

impl ShmError {
    pub(crate) fn io(action: &'static str, path: &Path, error: impl Into<io::Error>) -> Self {
        Self::Io { action, path: path.to_owned(), error: error.into() }
    }

    pub(crate) fn invalid(path: &Path, what: impl Into<String>) -> Self {
        Self::Invalid { path: path.to_owned(), what: what.into() }
    }
}

/// Makes a directory and its parents, open to their owner alone.
pub(crate) fn create_directory(path: &Path) -> Result<(), ShmError> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
        .map_err(|error| ShmError::io("create", path, error))
}

/// Opens a file to read and write it, first making it and its directory if they are missing.
pub(crate) fn create_file(path: &Path) -> Result<File, ShmError> {
    create_directory(directory_of(path))?;
    let file = options()
        .create(true)
        .mode(0o600)
        .open(path)
        .map_err(|error| ShmError::io("create", path, error))?;
    check_owner(&file, path).map(|()| file)
}

/// Anyone may write to /dev/shm, so a file that is there may have been planted.
pub(crate) fn check_owner(file: &File, path: &Path) -> Result<(), ShmError> {
    let metadata = file.metadata().map_err(|error| ShmError::io("inspect", path, error))?;
    if metadata.uid() != rustix::process::geteuid().as_raw() {
        return Err(ShmError::invalid(path, "it belongs to another user"));
    }
    Ok(())
}

/// Opens an existing file to read and write it.
pub(crate) fn open_file(path: &Path) -> Result<File, ShmError> {
    options().open(path).map_err(|error| ShmError::io("open", path, error))
}

/// The file's size in bytes.
pub(crate) fn length_of(file: &File, path: &Path) -> Result<usize, ShmError> {
    let metadata = file.metadata().map_err(|error| ShmError::io("inspect", path, error))?;
    Ok(usize::try_from(metadata.len()).unwrap_or(usize::MAX))
}

/// Backs the first `length` bytes with memory, growing the file if need be.
///
/// A store into a hole on a full file system raises SIGBUS, whereas this fails cleanly.
pub(crate) fn allocate(file: &File, path: &Path, length: usize) -> Result<(), ShmError> {
    let length = length as u64;
    rustix::io::retry_on_intr(|| rustix::fs::fallocate(file, FallocateFlags::empty(), 0, length))
        .map_err(|errno| match (errno, rustix::fs::fstatvfs(file)) {
            (Errno::NOSPC | Errno::DQUOT, Ok(space)) => ShmError::NoSpace {
                directory: directory_of(path).to_owned(),
                needed_bytes: length,
                free_bytes: space.f_bavail.saturating_mul(space.f_frsize),
            },
            _ => ShmError::io("allocate", path, errno),
        })
}

/// Asks the kernel to move the first `length` bytes of `file`, which are allocated, into huge pages.
///
/// It is only advice, which Linux takes from 6.1 on if it has such pages to spare. It needs no
/// setting of the system or of the mount. Mappings of the file must be faulted in again afterwards.
pub(crate) fn prefer_huge_pages(file: &File, length: usize) {
    let length = length / HUGE_PAGE * HUGE_PAGE;
    if length == 0 {
        return;
    }
    // The advice counts only in a mapping that starts at a huge page's boundary.
    let Ok(room) = Mapping::anonymous(length + HUGE_PAGE) else { return };
    let start = room.as_ptr().map_addr(|address| address.next_multiple_of(HUGE_PAGE)).cast();
    let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED | MapFlags::FIXED);
    // SAFETY: the range lies inside `room`, which nothing else uses and whose drop unmaps it. The
    // advice changes none of the file's bytes.
    unsafe {
        if rustix::mm::mmap(start, length, access, flags, file, 0).is_ok() {
            libc::madvise(start, length, MADV_COLLAPSE);
        }
    }
}

fn options() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true).custom_flags(libc::O_NOFOLLOW);
    options
}

fn directory_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// Page-aligned memory that other threads and processes may change at any time.
#[derive(Debug)]
pub(crate) struct Mapping(MmapRaw);

impl Mapping {
    /// Allocates the first `length` bytes of `file`, maps them and faults them in.
    pub(crate) fn allocate(file: &File, path: &Path, length: usize) -> Result<Self, ShmError> {
        allocate(file, path, length)?;
        let mapping = Self::map(file, path, length)?;
        mapping.populate(path, 0, length)?;
        Ok(mapping)
    }

    /// Maps the first `length` bytes of `file`. Touching a page past its end raises SIGBUS.
    pub(crate) fn map(file: &File, path: &Path, length: usize) -> Result<Self, ShmError> {
        let raw = MmapOptions::new().len(length).map_raw(file);
        raw.map(Self).map_err(|error| ShmError::io("map", path, error))
    }

    /// Zeroed memory that no other process can reach.
    pub(crate) fn anonymous(length: usize) -> Result<Self, ShmError> {
        let memory = MmapOptions::new().len(length).map_anon();
        memory
            .map(|memory| Self(memory.into()))
            .map_err(|error| ShmError::io("map", Path::new("anonymous memory"), error))
    }

    /// Faults a range in, so that a later store does not stall.
    pub(crate) fn populate(
        &self,
        path: &Path,
        offset: usize,
        length: usize,
    ) -> Result<(), ShmError> {
        match self.0.advise_range(Advice::PopulateWrite, offset, length) {
            // Linux before 5.14 does not know the advice. The file has its blocks, so a store cannot fail.
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {
                for page in (offset..offset + length).step_by(rustix::param::page_size()) {
                    // Relaxed: it changes nothing.
                    self.atomic_u64(page & !7).fetch_add(0, std::sync::atomic::Ordering::Relaxed);
                }
                Ok(())
            }
            outcome => outcome.map_err(|error| ShmError::io("fault in", path, error)),
        }
    }

    /// The size in bytes.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// The first byte.
    #[inline]
    pub(crate) fn as_ptr(&self) -> *mut u8 {
        self.0.as_mut_ptr()
    }

    /// The word at `offset`. Panics unless it is aligned and inside the mapping.
    #[inline]
    pub(crate) fn atomic_u64(&self, offset: usize) -> &AtomicU64 {
        assert!(offset.is_multiple_of(8) && offset / 8 < self.len() / 8);
        // SAFETY: the word is aligned, lies inside the mapping and lives as long as `self`. Every
        // bit pattern is valid, and whoever uses `as_ptr` keeps clear of words reached this way.
        unsafe { AtomicU64::from_ptr(self.as_ptr().add(offset).cast()) }
    }
}
