//! A term file that no process has mapped: whose it is, and how to keep it for that owner.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::FallocateFlags;

use super::origin::Origin;
use super::region::{self, Header, Word};
use crate::shm::{self, ShmError};

/// A term file from this boot whose header is whole. It is locked until this is dropped.
pub struct TermFile {
    file: File,
    path: PathBuf,
    header: Header,
}

impl TermFile {
    /// `None` if the file is missing or counts as empty.
    pub fn open(path: &Path) -> Result<Option<Self>, ShmError> {
        let file = match shm::open_file(path) {
            Err(ShmError::Io { error, .. }) if error.kind() == io::ErrorKind::NotFound => {
                return Ok(None);
            }
            opened => opened?,
        };
        shm::check_owner(&file, path)?;
        region::lock(&file, path)?;
        let header = Header::read(&file, path, region::boot_id()?)?;
        Ok(header.map(|header| Self { file, path: path.to_owned(), header }))
    }

    /// Where it was opened.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The value given to the last [`reset`](super::TermBuffers::reset).
    pub fn owner(&self) -> u64 {
        self.header.get(Word::Owner)
    }

    /// The value given to [`set_home`](super::TermBuffers::set_home), if the file has one.
    pub fn home(&self) -> Option<u64> {
        Some(self.header.get(Word::Home)).filter(|home| *home != 0)
    }

    /// Whether its owner has said that nothing rests on it.
    pub fn is_disposable(&self) -> bool {
        self.header.get(Word::Disposable) == self.owner()
    }

    /// The position after its last byte.
    pub fn end(&self) -> u64 {
        self.header.get(Word::End)
    }

    /// Whether an archive was given all its bytes.
    pub fn is_archived(&self) -> bool {
        self.header.get(Word::Released).max(self.header.get(Word::Start)) >= self.end()
    }

    /// Frees all but the header and the bytes that the archive was never given.
    pub fn trim(&self) -> Result<(), ShmError> {
        let (page, capacity) = (rustix::param::page_size() as u64, self.header.capacity());
        let (start, end) = (self.header.get(Word::Start), self.end());
        let released = self.header.get(Word::Released).max(start).min(end);
        let trim = || {
            // The marker cannot be told from the other pages once some are missing.
            put_origin(&self.file, self.verdict(self.header.origin().inode))?;
            put(&self.file, Word::Start, released)?;
            let (from, length) = (end % capacity, capacity - (end - released));
            let before_wrap = length.min(capacity - from);
            let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            for (offset, length) in [(from, before_wrap), (0, length - before_wrap)] {
                if length > 0 {
                    rustix::fs::fallocate(&self.file, flags, page + offset, length)?;
                }
            }
            Ok(())
        };
        trim().map_err(|error: io::Error| ShmError::io("trim", &self.path, error))
    }

    /// Makes a file at `path` that stands for this one in another `home`, all or nothing.
    pub fn copy_to(&self, path: &Path, home: u64) -> Result<(), ShmError> {
        let draft = path.with_added_extension("new");
        let mut copy = shm::create_file(&draft)?;
        let length = shm::length_of(&self.file, &self.path)?;
        let copied = shm::allocate(&copy, &draft, length).and_then(|()| {
            let mut write = || {
                io::copy(&mut &self.file, &mut copy)?;
                copy.set_len(length as u64)?;
                put_origin(&copy, self.verdict(0))?;
                put(&copy, Word::Home, home)?;
                std::fs::rename(&draft, path)
            };
            write().map_err(|error| ShmError::io("copy to", path, error))
        });
        copied.inspect_err(|_| _ = std::fs::remove_file(&draft))
    }

    /// An origin with no marker, for a file with that inode that is as good as this one.
    fn verdict(&self, inode: u64) -> Origin {
        if self.header.is_copy { Origin::COPY } else { Origin { inode, marked: false } }
    }
}

pub(super) fn put_origin(file: &File, origin: Origin) -> io::Result<()> {
    put(file, Word::Inode, origin.inode)?;
    put(file, Word::Marked, origin.marked.into())
}

fn put(file: &File, word: Word, value: u64) -> io::Result<()> {
    file.write_all_at(&value.to_le_bytes(), word as u64 * 8)
}
