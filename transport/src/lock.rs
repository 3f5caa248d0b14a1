//! Locks that say a process is alive: the kernel drops them when it dies.
//!
//! They are open-file-description locks on single bytes. Unlike POSIX record
//! locks they also keep apart two users within one process.
#![allow(unsafe_code)]

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use crate::ShmError;

const PATIENCE: Duration = Duration::from_secs(1);
const INTERVAL: Duration = Duration::from_millis(5);

/// An open file, whose locks end when it is dropped.
#[derive(Debug)]
pub(crate) struct LockFile(pub(crate) File);

impl LockFile {
    /// Locks one byte. False if somebody else holds it.
    pub(crate) fn try_lock(&self, byte: usize) -> io::Result<bool> {
        match self.request(libc::F_OFD_SETLK, libc::F_WRLCK, byte, 1) {
            Ok(_) => Ok(true),
            Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => {
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }

    /// Whether somebody else holds the byte. Asking takes no lock.
    pub(crate) fn held_by_another(&self, byte: usize) -> bool {
        self.request(libc::F_OFD_GETLK, libc::F_WRLCK, byte, 1)
            .is_ok_and(|lock| i32::from(lock.l_type) != libc::F_UNLCK)
    }

    fn request(
        &self,
        command: i32,
        kind: i32,
        start: usize,
        length: usize,
    ) -> io::Result<libc::flock> {
        // SAFETY: `flock` holds only integers, for which zero is valid.
        let mut lock: libc::flock = unsafe { mem::zeroed() };
        lock.l_type = kind as _;
        lock.l_whence = libc::SEEK_SET as _;
        lock.l_start = start as _;
        lock.l_len = length as _;
        // SAFETY: both commands take a pointer to a `flock`, which outlives the call.
        match unsafe { libc::fcntl(self.0.as_raw_fd(), command, &raw mut lock) } {
            0 => Ok(lock),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

impl Drop for LockFile {
    fn drop(&mut self) {
        // Closing is not enough: a mapping, or a child between fork and exec,
        // keeps the open file and its locks alive. Length 0 means every byte.
        let _ = self.request(libc::F_OFD_SETLK, libc::F_UNLCK, 0, 0);
    }
}

/// Repeats `attempt` for a second until it yields something, because a killed
/// predecessor holds its locks until it has finished exiting.
pub(crate) fn patiently<T>(
    path: &Path,
    mut attempt: impl FnMut() -> Result<Option<T>, ShmError>,
) -> Result<T, ShmError> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let last_chance = Instant::now() >= deadline;
        match attempt()? {
            Some(value) => return Ok(value),
            None if last_chance => {
                return Err(ShmError::InUse { path: path.to_owned() });
            }
            None => thread::sleep(INTERVAL),
        }
    }
}
