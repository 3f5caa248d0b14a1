//! The disk's side of a member: tasks that block, done away from the agent.

mod backfill;
mod discard;
mod force;
mod formats;
mod founding_file;
mod jobs;
mod recovery;
mod retention;
mod roster_file;
mod starts;
mod vote_file;

use viesti_archive::{Error as DiskError, Fs, Segments, Snapshots, StartsFile, Watched};
use viesti_transport::frame::{Frame, Mark};
use viesti_transport::term::Lease;

pub use backfill::{Backfill, Backfilled};
pub use discard::{discard, discard_released};
pub use force::{ForcedRecovery, reassert};
pub use formats::{check_service, exposed_run};
pub use founding_file::remember_founding;
pub use jobs::{Copied, SnapshotJob, Unread};
pub use recovery::{Recovered, format, open_directory, recover, recover_beside};
pub use retention::{Purge, Replace};
pub use roster_file::{amended, save as save_roster};
pub use starts::{Recall, Starts};
use vote_file::VoteFile;

use crate::consensus::Record;
use crate::journal::Chunk;
use crate::service::State;
use crate::wire::SnapshotInfo;
use crate::{Error, Service};

/// About how much one read fetches.
const MAX_READ: usize = 512 * 1024;
/// A disk takes as long for less than a page, so a log with short terms would replay slowly.
const MIN_READ: usize = 4096;

/// About how much one step of the scrub checks. A sync may have to wait behind it.
const MAX_SCRUB: usize = 128 * 1024;

/// How many segments one check of the files looks for. A sync may have to wait behind that too.
const SEGMENTS_PER_CHECK: usize = 16;

/// Work for the disk. A bare number beside a sync or a cut is the commit position.
pub enum Task {
    /// Append these bytes of the term buffers, and sync.
    Flush(Lease, u64),
    /// Append about this many of these bytes, and leave the sync for later.
    Write(Lease, usize),
    /// Sync what has been appended.
    Sync(u64),
    /// Record exactly how far the archive is synced.
    SaveMark(u64),
    /// The same, and close the files.
    Checkpoint(u64),
    /// Fail if the member's records are no longer on their paths, and look for the segments
    /// from here on, and for this snapshot.
    CheckFiles(u64, Option<SnapshotInfo>),
    /// Replace the node's record of starts.
    SaveStarts(Box<Starts>),
    /// Take a step in getting back the frames before the log's first.
    Backfill(Backfill),
    /// Find the mark at the first position, for a cut, and the room to set aside what follows.
    Locate(u64, u64),
    /// Set aside everything from this mark on.
    Cut(Mark),
    /// Replace the vote record.
    Save(Record),
    /// Fetch frames, the first of which holds this position.
    Read(u64),
    /// Write, read or remove snapshots. This alone may run beside the log's other tasks.
    Snapshot(SnapshotJob),
    /// Check some frames, from the one that holds this position.
    Scrub(u64),
    /// Rewrite the damaged frames at this position with the whole ones at the front of the bytes.
    Repair(u64, Vec<u8>),
    /// Give up the oldest segments.
    Purge(Purge),
    /// Make the complete copy of a snapshot one of the log's.
    Adopt {
        /// The snapshot's mark.
        at: Mark,
        /// How the log is emptied, if it begins anew there.
        replace: Option<Replace>,
    },
    /// Let reads begin at this mark, though the frames before it are damaged.
    Anchor(Mark),
    /// Give up the whole log, which parts from the leader's at this position before its start.
    Forsake(u64),
}

impl Task {
    /// No log has more tasks under way than this.
    pub const MAX_PER_LOG: usize = 24;
}

/// What came of a task.
pub enum Done {
    /// A write or a sync is over.
    Flushed(Flushed),
    /// The mark that was sought, or the position of damage that hides it.
    Located(Result<Mark, u64>),
    /// The disk has no room to set aside what a cut would remove.
    NoRoomToCut,
    /// The log now ends here.
    Cut(Mark),
    /// The vote record is on disk, for the time of this number.
    Saved(u64),
    /// So is the record of starts.
    StartsSaved,
    /// The disk has no room to rewrite the vote record, as a full one that copies on write has not.
    NoRoomToSave,
    /// The same for the record of starts.
    NoRoomForStarts,
    /// The same for a cut or an install that is past calling off. It must be given again.
    NoRoomToFinish(Box<Task>),
    /// The records are where they were.
    FilesChecked {
        /// Where frames are missing.
        hole: Option<u64>,
        /// The position of the snapshot, if it is gone or cut short.
        lost_snapshot: Option<u64>,
        /// Where to go on, or 0 after the last segment.
        next: u64,
    },
    /// A step in getting back earlier frames is over.
    Backfilled(Backfilled),
    /// The frames around a position, unless they could not be read.
    Read(u64, Option<Chunk>),
    /// The service comes back.
    Snapshot {
        /// The service, unchanged.
        service: Box<dyn Service>,
        /// The size of the snapshot's file and the checksum of its content, if it is on disk.
        written: Option<(u64, u32)>,
    },
    /// The service comes back from a restore.
    Restored {
        /// The service, which is unchanged if the snapshot was damaged.
        service: Box<dyn Service>,
        /// The snapshot's position.
        position: u64,
        /// The engine's state there.
        outcome: Result<Box<State>, Unread>,
    },
    /// A piece of the file of the snapshot at this position, and where the piece starts.
    Loaded(u64, Result<(u64, Vec<u8>), Unread>),
    /// How far that file is intact, after a step of the scrub.
    Scrubbed(u64, Result<u64, Unread>),
    /// A step of copying a snapshot is over.
    Copied(Copied),
    /// Whether the old files are gone.
    Swept(bool),
    /// A purge is over.
    Purged {
        /// Where the archive now starts.
        first: Mark,
        /// Where it would, had the log's start not held it back.
        expired: Option<Mark>,
    },
    /// The log is given up, for it parts from the leader's at this position.
    Forsaken(u64),
    /// The disk failed in a way that leaves its contents unknown.
    Failed(Error),
    /// After a scrub or a repair: the archive is intact up to `Ok`, or damaged at `Err`.
    Checked(Result<u64, u64>),
}

/// Where the archive stands.
#[derive(Copy, Clone)]
pub struct Flushed {
    /// Its end. What lies below outlives the process, just as the term buffers do.
    pub written: u64,
    /// How far it is synced.
    pub archived: Mark,
    /// The rest of the lease must be written again later.
    pub disk_full: bool,
}

/// One log's files.
pub struct Store<F: Fs> {
    record: VoteFile<F>,
    identity: Watched<F>,
    starts: StartsFile<F>,
    segments: Segments<F>,
    /// The earlier frames that are being gathered.
    history: Option<Segments<F>>,
    snapshots: Snapshots<F>,
    read_length: usize,
    /// Where a read last failed. Peers and readers keep asking for the same frames.
    unread: Option<u64>,
    /// The snapshot that is in place for an install which has yet to empty the log.
    installing: Option<Mark>,
}

impl<F: Fs> Store<F> {
    /// The log's snapshots, for the thread that writes them.
    pub fn snapshots(&self) -> &Snapshots<F> {
        &self.snapshots
    }

    /// Does a task. Some have nothing to report when they succeed.
    pub fn execute(&mut self, task: Task) -> Option<Done> {
        if let Task::Flush(_, commit)
        | Task::Sync(commit)
        | Task::SaveMark(commit)
        | Task::Checkpoint(commit)
        | Task::Locate(_, commit) = task
        {
            self.segments.note_committed(commit);
        }
        let outcome = match task {
            Task::Flush(lease, _) => self.flush(&lease).map(Some),
            Task::Write(lease, length) => self.write(&lease, length).map(Some),
            Task::Sync(_) => self.sync(false).map(Some),
            Task::SaveMark(_) => tolerate_full_disk(self.segments.save_synced_mark()).map(|_| None),
            Task::Checkpoint(_) => tolerate_full_disk(self.segments.checkpoint()).map(|_| None),
            Task::CheckFiles(from, snapshot) => self
                .check_files()
                .and_then(|()| self.segments.find_hole(from, SEGMENTS_PER_CHECK))
                .map(|(hole, next)| {
                    Some(Done::FilesChecked {
                        hole,
                        lost_snapshot: snapshot.and_then(|it| self.lost(it)),
                        next,
                    })
                }),
            Task::SaveStarts(starts) => {
                tolerate_full_disk(self.identity.check().and_then(|()| starts.save(&self.starts)))
                    .map(|saved| Some(saved.map_or(Done::NoRoomForStarts, |()| Done::StartsSaved)))
            }
            Task::Backfill(step) => self.backfill(step).map(|step| Some(Done::Backfilled(step))),
            Task::Locate(position, _) => self.locate(position).map(Some),
            Task::Cut(at) => finish(self.cut(at).map(Done::Cut), Task::Cut(at)),
            Task::Save(record) => tolerate_full_disk(self.save(&record)).map(|saved| {
                Some(saved.map_or(Done::NoRoomToSave, |()| Done::Saved(self.record.saves())))
            }),
            Task::Read(position) => Ok(Some(Done::Read(position, self.read(position)))),
            Task::Snapshot(job) => Ok(Some(job.run(&self.snapshots))),
            Task::Purge(purge) => self.purge(purge).map(Some),
            Task::Adopt { at, replace } => {
                finish(self.adopt(at, replace), Task::Adopt { at, replace })
            }
            Task::Anchor(at) => {
                self.segments.anchor(at);
                Ok(None)
            }
            Task::Forsake(position) => self.forsake(position).map(Some),
            Task::Scrub(position) => Ok(Some(Done::Checked(self.scrub(position)))),
            Task::Repair(position, frames) => {
                self.repair(position, &frames).map(|outcome| Some(Done::Checked(outcome)))
            }
        };
        outcome.unwrap_or_else(|error| Some(Done::Failed(Error::storage(error))))
    }

    /// Leaves the files as small as they can be, at a stop.
    pub fn close(&mut self) -> Result<(), Error> {
        tolerate_full_disk(self.segments.trim()).map(drop).map_err(Error::storage)
    }

    fn check_files(&self) -> Result<(), DiskError> {
        self.identity.check()?;
        self.record.check()?;
        self.segments.extent_file().check()
    }

    fn lost(&self, SnapshotInfo { mark, length }: SnapshotInfo) -> Option<u64> {
        match self.snapshots.read(mark.position).and_then(|file| file.file_length()) {
            Ok(found) => (found != length).then_some(mark.position),
            Err(error) => matches!(error, DiskError::Damaged { .. }).then_some(mark.position),
        }
    }

    fn flush(&mut self, lease: &Lease) -> Result<Done, DiskError> {
        let mut disk_full = false;
        while !disk_full && self.segments.end().position < lease.end() {
            disk_full = !self.append(lease, usize::MAX)?;
        }
        self.sync(disk_full)
    }

    fn write(&mut self, lease: &Lease, length: usize) -> Result<Done, DiskError> {
        if self.append(lease, length)? { Ok(self.flushed(false)) } else { self.sync(true) }
    }

    /// Appends the whole frames among the lease's next `length` bytes. False if the disk is full.
    fn append(&mut self, lease: &Lease, length: usize) -> Result<bool, DiskError> {
        let bytes = lease.slice(self.segments.end().position);
        let taken = tolerate_full_disk(self.segments.append(&bytes[..bytes.len().min(length)]))?;
        Ok(taken.is_some_and(|taken| taken > 0))
    }

    fn sync(&mut self, disk_full: bool) -> Result<Done, DiskError> {
        self.segments.sync()?;
        Ok(self.flushed(disk_full))
    }

    fn flushed(&self, disk_full: bool) -> Done {
        let (written, archived) = (self.segments.end().position, self.segments.synced());
        Done::Flushed(Flushed { written, archived, disk_full })
    }

    fn locate(&mut self, position: u64) -> Result<Done, DiskError> {
        let at = match self.segments.mark_at(position) {
            Err(DiskError::Damaged { position, .. }) => return Ok(Done::Located(Err(position))),
            Err(DiskError::NotHeld { .. }) => return self.forsake(position),
            found => found?,
        };
        if tolerate_full_disk(self.segments.prepare_cut(position))?.is_none() {
            return Ok(Done::NoRoomToCut);
        }
        self.record.cut_at = Some(position);
        if tolerate_full_disk(self.record.expect_cut(position, position))?.is_none() {
            self.record.cut_at = None;
            return Ok(Done::NoRoomToCut);
        }
        Ok(Done::Located(Ok(at)))
    }

    fn cut(&mut self, at: Mark) -> Result<Mark, DiskError> {
        // Only a log that lost committed frames is cut below a snapshot.
        for snapshot in
            self.snapshots.list()?.into_iter().filter(|snapshot| *snapshot > at.position)
        {
            self.snapshots.set_aside(snapshot)?;
        }

        let end = self.segments.cut_at(at)?;
        self.record.end_cut().map(|()| end)
    }

    fn read(&mut self, position: u64) -> Option<Chunk> {
        if position < self.segments.start().position {
            return None;
        }
        let read = self.segments.read(position, self.read_length);
        if let Err(error) = &read
            && self.unread.replace(position) != Some(position)
        {
            log!(ERROR, "{error}");
        }
        let (start, bytes) = read.ok()?;
        Some(Chunk { start: start.position, chain: start.chain, bytes })
    }

    fn scrub(&mut self, position: u64) -> Result<u64, u64> {
        match self.segments.scrub(position, self.read_length.min(MAX_SCRUB)) {
            Ok(end) | Err(DiskError::NotHeld { first: end }) => Ok(end),
            Err(DiskError::Damaged { position, .. }) => Err(position),
            Err(error) => {
                log!(ERROR, "the scrub ends early: {error}");
                Ok(position)
            }
        }
    }

    fn repair(&mut self, position: u64, frames: &[u8]) -> Result<Result<u64, u64>, DiskError> {
        let mut end = position;
        while let Ok(frame) = Frame::trusted(&frames[(end - position) as usize..], end) {
            end = frame.end().position;
        }
        match self.segments.mark_at(position).and_then(|at| self.segments.repair(at, frames)) {
            Ok(()) => Ok(Ok(end)),
            Err(DiskError::NotHeld { first }) => Ok(Ok(first)),
            Err(DiskError::Damaged { position, .. }) => Ok(Err(position)),
            Err(DiskError::NoSpace { .. } | DiskError::Mismatch { .. }) => Ok(Err(position)),
            Err(error) => Err(error),
        }
    }

    fn save(&mut self, record: &Record) -> Result<(), DiskError> {
        self.record.save(record, &mut self.segments)
    }
}

fn append_all<F: Fs>(segments: &mut Segments<F>, mut frames: &[u8]) -> Result<(), DiskError> {
    while !frames.is_empty() {
        frames = &frames[segments.append(frames)?..];
    }
    Ok(())
}

fn finish(outcome: Result<Done, DiskError>, again: Task) -> Result<Option<Done>, DiskError> {
    Ok(tolerate_full_disk(outcome)?.or_else(|| Some(Done::NoRoomToFinish(Box::new(again)))))
}

fn tolerate_full_disk<T>(outcome: Result<T, DiskError>) -> Result<Option<T>, DiskError> {
    match outcome {
        Err(DiskError::NoSpace { .. }) => Ok(None),
        other => other.map(Some),
    }
}
