//! A member's vote record on disk, with what ties it to the member's other files.

use serde::{Deserialize, Serialize};
use viesti_archive::{Error as DiskError, Fs, NodeDirectory, RecordFile, Segments, Stamp};
use viesti_transport::term::TermBuffers;

use super::Starts;
use crate::format::HardState;
use crate::types::{Error, Result, Run};

/// The previous release reads this version, and ignores the fields that it does not know.
const FIRST_VERSION: u8 = 1;
/// Written by a founder or once the log is upgraded, so that the previous release refuses it.
const VERSION: u8 = 2;

/// The state of the member's other files at the save, to detect copies and rollbacks. 0 is unknown.
#[derive(Copy, Clone, Default, Serialize, Deserialize)]
pub(super) struct Ties {
    vote_file: u64,
    extent_file: u64,
    synced: u64,
    run: Run,
    /// A cut or an install may leave the term buffers ending here, below the archive.
    terms_end: Option<u64>,
    /// A cut is under way: the term buffers may be cut while the archive is not yet.
    is_cutting: bool,
    /// The incarnation of the node's directory.
    directory: u64,
}

pub(crate) struct VoteFile<F: Fs> {
    file: RecordFile<F>,
    saved: Option<(HardState, Ties)>,
    run: Run,
    directory: u64,
    /// Where the cut under way will leave the archive.
    pub cut_at: Option<u64>,
    terms_end: Option<u64>,
}

impl<F: Fs> VoteFile<F> {
    /// Opens or makes the file, for `run`. A record that was saved in another directory counts as
    /// none: the peers judge a member's age by the directory that they last saw it in.
    pub fn open(fs: &F, directory: &NodeDirectory<F>, log: &str, run: Run) -> Result<Self> {
        let (file, bytes) =
            RecordFile::open(fs.clone(), &directory.log_path(log)).map_err(Error::storage)?;
        let (saved, directory) =
            (bytes.map(|bytes| decode(&bytes, log)).transpose()?, directory.identity().incarnation);
        Ok(Self {
            file,
            saved: saved.filter(|(_, ties)| [0, directory].contains(&ties.directory)),
            run,
            directory,
            cut_at: None,
            terms_end: None,
        })
    }

    pub fn record(&self) -> Option<HardState> {
        self.saved.map(|(record, _)| record)
    }

    /// Whether any of the member's files is a copy, or is older than another of them says it is.
    pub fn shows_loss(
        &self,
        segments: &Segments<F>,
        is_damaged: bool,
        terms: &TermBuffers,
        starts: &Starts,
    ) -> bool {
        let Some((record, ties)) = self.saved else { return false };
        let stamp = segments.stamp();
        let copied =
            [(ties.vote_file, self.file.file()), (ties.extent_file, segments.extent_file())]
                .iter()
                .any(|(id, file)| ![0, file.id()].contains(id));
        let (written, noted) = if terms.owner() == Some(ties.run.0) {
            (terms.released(), terms.note())
        } else {
            (0, 0)
        };
        let record_is_old = record.start < starts.stamped.max(starts.doubted)
            || self.file.saves() < stamp.vote_saves.max(noted);

        let frames_are_old = stamp.start < starts.stamped
            || (!is_damaged && segments.end().position < ties.synced.max(written));
        copied || record_is_old || frames_are_old
    }

    /// Saves the record of a member that has no frames yet.
    pub fn found(&mut self, record: &HardState) -> Result<(), DiskError> {
        self.write(
            record,
            Ties { vote_file: self.file.file().id(), directory: self.directory, ..Ties::default() },
        )
    }

    pub fn save(
        &mut self,
        record: &HardState,
        segments: &mut Segments<F>,
    ) -> Result<(), DiskError> {
        let (vote_file, extent_file) = (self.file.file().id(), segments.extent_file().id());
        let synced = segments.synced().position.min(self.cut_at.unwrap_or(u64::MAX));
        // Stamp first: after a crash, a first record beside unstamped segments looks like a loss.
        if self.saved.is_none() {
            segments.set_stamp(Stamp { start: record.start, vote_saves: self.file.saves() })?;
        }
        self.write(
            record,
            Ties {
                vote_file,
                extent_file,
                synced,
                run: self.run,
                terms_end: self.terms_end,
                is_cutting: self.cut_at.is_some(),
                directory: self.directory,
            },
        )?;
        segments.set_stamp(Stamp { start: record.start, vote_saves: self.file.saves() })
    }

    /// Records that the archive is about to end at `position`, and the term buffers at `terms_end`,
    /// so that recovery after a crash does not take either for data loss.
    pub fn expect_cut(&mut self, position: u64, terms_end: u64) -> Result<(), DiskError> {
        self.terms_end = Some(terms_end);
        let Some((record, ties)) = self.saved else { return Ok(()) };
        self.write(
            &record,
            Ties {
                synced: ties.synced.min(position),
                terms_end: self.terms_end,
                is_cutting: self.cut_at.is_some(),
                ..ties
            },
        )
    }

    /// Records that the cut is done, so term buffers that end before the archive are stale again.
    pub fn end_cut(&mut self) -> Result<(), DiskError> {
        self.cut_at = None;
        let Some((record, ties)) = self.saved else { return Ok(()) };
        self.write(&record, Ties { is_cutting: false, ..ties })
    }

    /// Whether `terms` are a stale copy of the term buffers that the archive was written from.
    pub fn are_terms_old(&self, terms: &TermBuffers, segments: &Segments<F>) -> bool {
        // An install moves the archive's end first, and leaves it empty.
        let is_expected = self.saved.is_some_and(|(_, ties)| {
            ties.terms_end == Some(terms.end())
                && (ties.is_cutting || segments.start() == segments.end())
        });
        terms.end() < segments.end().position && !is_expected
    }

    /// How often the record has been saved.
    pub fn saves(&self) -> u64 {
        self.file.saves()
    }

    /// Fails if the file is no longer on its path.
    pub fn check(&self) -> Result<(), DiskError> {
        self.file.file().check()
    }

    fn write(&mut self, record: &HardState, ties: Ties) -> Result<(), DiskError> {
        let version = if record.upgraded || record.founder { VERSION } else { FIRST_VERSION };
        let mut bytes = [0; viesti_archive::MAX_RECORD_LENGTH];
        let bytes = postcard::to_slice(&(version, record, ties), &mut bytes);
        self.file.save(bytes.expect("a record is a few integers, far below the limit"))?;
        self.saved = Some((*record, ties));
        Ok(())
    }
}

pub(super) fn decode(bytes: &[u8], log: &str) -> Result<(HardState, Ties)> {
    // Each field that the first format lacks reads as false, `None` or 0 from a zero byte.
    match postcard::from_bytes(&[bytes, &[0; 32]].concat()) {
        Ok((FIRST_VERSION | VERSION, record, ties)) => Ok((record, ties)),
        _ => Err(Error::halted(
            log,
            0,
            "its vote record has a format that this release cannot read",
            "run the release that wrote it, or a later one",
        )),
    }
}
