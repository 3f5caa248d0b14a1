//! Disk space that a node reserves, so that it can still free space when the disk is full.
//!
//! Client writes would fill whatever is freed, so the reserve is released only for a start, for the
//! snapshots that retention waits for, and for the commands on a stopped node.

use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{fs, io};

use rustix::fs::FallocateFlags;
use viesti_archive::RESERVE_FILE;
use viesti_core::agent::Agent;
use viesti_core::member::Member;
use viesti_core::types::LogSettings;

use super::ticker::Ticker;
use crate::{Cluster, NodeId, Result};

/// For snapshots and small files, on top of what the term buffers can hold.
const SPARE_BYTES: u64 = 4 << 20;
/// What a start may need for its records.
const START_BYTES: u64 = 256 << 10;
/// The reserve takes at most 1/`MAX_SHARE` of its file system.
const MAX_SHARE: u64 = 4;
const LOOK_EVERY: Duration = Duration::from_secs(1);

/// The reserve of a running node, which a thread releases and refills.
pub(super) struct Reserve {
    needed: Arc<AtomicBool>,
    thread: Ticker,
}

impl Reserve {
    pub fn spawn(cluster: &Cluster, id: NodeId, core: Option<usize>) -> Result<Self> {
        let (directory, wanted) =
            (cluster.config.node(id)?.directory.clone(), wanted_bytes(cluster, id));
        let needed = Arc::new(AtomicBool::new(false));
        let (asked, mut is_whole) = (Arc::clone(&needed), false);
        let look = move || {
            // Relaxed: the flag guards no other data.
            if asked.swap(false, Ordering::Relaxed) {
                is_whole &= !give_up(&directory, wanted, u64::MAX);
            } else if !is_whole {
                is_whole = make(&directory, wanted).unwrap_or_else(|error| {
                    log!(WARN, "cannot keep a reserve in {}: {error}", directory.display());
                    true
                });
            }
        };
        Ok(Self { needed, thread: Ticker::spawn("viesti-reserve", core, LOOK_EVERY, look)? })
    }

    /// Call after a failed write. Releases the reserve if the disk is full and a purge can follow.
    #[cold]
    pub fn review(&self, agent: &Agent) {
        if agent.held().any(|(_, log, member)| exceeds_retention(log, member)) {
            self.needed.store(true, Ordering::Relaxed);
            self.thread.hurry();
        }
    }
}

fn exceeds_retention(log: &LogSettings, member: &Member) -> bool {
    let held = member.journal.end().saturating_sub(member.journal.first());
    let retained = log.retain_age.map(|_| 0).or(log.retain_bytes);
    retained.is_some_and(|retained| held > retained.saturating_add(log.segment_length))
}

/// Frees what a start needs, if the disk lacks it.
pub(super) fn make_room_to_start(directory: &Path) {
    give_up(directory, START_BYTES, START_BYTES);
}

/// Frees what it takes to archive the term buffers of a stopped node, if the disk lacks it.
pub(super) fn make_room_to_archive(cluster: &Cluster, id: NodeId) -> Result<()> {
    let bytes = wanted_bytes(cluster, id) - SPARE_BYTES + START_BYTES;
    give_up(&cluster.config.node(id)?.directory, bytes, bytes);
    Ok(())
}

fn wanted_bytes(cluster: &Cluster, id: NodeId) -> u64 {
    cluster.config.held_by(id).map(|log| 3 * log.term_length as u64).sum::<u64>() + SPARE_BYTES
}

/// Frees up to `most` bytes if fewer than `low` are free, and returns whether it did.
fn give_up(directory: &Path, low: u64, most: u64) -> bool {
    let shrink = || -> io::Result<bool> {
        let file = OpenOptions::new().write(true).open(path(directory))?;
        let length = file.metadata()?.len();
        if length == 0 || space(directory)?.0 >= low {
            return Ok(false);
        }
        file.set_len(length.saturating_sub(most))?;
        // Some file systems hand out freed blocks only after their journal has committed.
        file.sync_all()?;
        let (bytes, directory) = (length.min(most), directory.display());
        log!(WARN, "the disk of {directory} is full, so {bytes} bytes of its reserve are freed");
        Ok(true)
    };
    shrink().unwrap_or(false)
}

/// Refills the reserve if at least its own size stays free. Returns whether it is complete.
fn make(directory: &Path, wanted: u64) -> io::Result<bool> {
    let (free, total) = space(directory)?;
    let (path, wanted) = (path(directory), wanted.min(total / MAX_SHARE));
    let length = fs::metadata(&path).map_or(0, |found| found.len());
    if length >= wanted || free < 2 * wanted - length {
        return Ok(length >= wanted);
    }
    let file = OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(path);
    let allocate = |file| Ok(rustix::fs::fallocate(file, FallocateFlags::empty(), 0, wanted)?);
    match file.and_then(allocate) {
        Err(error) if is_full(&error) => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

/// The free and the total bytes of the directory's file system.
pub(super) fn space(directory: &Path) -> io::Result<(u64, u64)> {
    let found = rustix::fs::statvfs(directory)?;
    let bytes = |blocks: u64| blocks.saturating_mul(found.f_frsize);
    Ok((bytes(found.f_bavail), bytes(found.f_blocks)))
}

pub(super) fn path(directory: &Path) -> PathBuf {
    directory.join(RESERVE_FILE)
}
