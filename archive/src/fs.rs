//! The narrow view of a file system through which all of the archive's I/O goes.

use std::io;
use std::path::Path;

/// How to open a file.
#[derive(Copy, Clone, Debug, Eq, PartialEq)]
pub enum Access {
    /// It must exist, and is only read.
    Read,
    /// It must exist, and is read and written.
    Write,
    /// It is made, or emptied if it exists.
    Create,
}

/// A file system. A change to a directory is durable only once that directory is synced.
pub trait Fs: Clone + Send + 'static {
    /// An open file.
    type File: File;
    /// Holds a lock until it is dropped.
    type Lock: Send + 'static;

    /// Opens a file.
    fn open(&self, path: &Path, access: Access) -> io::Result<Self::File>;
    /// Whether a file or a directory is there.
    fn exists(&self, path: &Path) -> io::Result<bool>;
    /// A file's size in bytes.
    fn length(&self, path: &Path) -> io::Result<u64> {
        self.open(path, Access::Read)?.length()
    }
    /// An id that tells the file or directory at `path` from any other, its copies included. It
    /// survives writes, renames and reboots.
    fn file_id(&self, path: &Path) -> io::Result<u64>;
    /// The names in a directory, in any order.
    fn list(&self, directory: &Path) -> io::Result<Vec<String>>;
    /// Makes a directory whose parent exists.
    fn create_directory(&self, directory: &Path) -> io::Result<()>;
    /// Makes a directory's entries durable.
    fn sync_directory(&self, directory: &Path) -> io::Result<()>;
    /// Moves a file, atomically replacing any at `to`.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Removes a file.
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// Removes a directory that is empty.
    fn remove_directory(&self, directory: &Path) -> io::Result<()>;
    /// Locks a directory, or gives `None` if another holder keeps it.
    fn lock(&self, directory: &Path) -> io::Result<Option<Self::Lock>>;
}

/// An open file. A change survives a process crash at once, and a power cut only after a sync.
pub trait File: Send + 'static {
    /// The size in bytes.
    fn length(&self) -> io::Result<u64>;
    /// Fills `buffer`, short only at the end of the file, and returns how much was read.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize>;
    /// Writes all of `bytes`. A failure may leave some of them written.
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    /// Cuts the file, or extends it with zeros.
    fn set_length(&self, length: u64) -> io::Result<()>;
    /// Makes the content and the size durable.
    fn sync(&self) -> io::Result<()>;
    /// Drops clean cached pages, so that the next read comes from the device.
    fn evict(&self, _offset: u64, _length: u64) {}
}
