//! Keeps what a log gives up in `damaged/`, since it may be the last copy of something.

use crate::Error;
use crate::folder::Folder;
use crate::fs::{Access, Fs};
use crate::segments::file::{self, SegmentFile};

const DAMAGED: &str = "damaged";
const UNCOMMITTED: &str = "uncommitted";
/// Any failover or crash can leave an uncommitted tail, so only this many are kept.
const KEPT_TAILS: u64 = 16;

/// What is known of frames that are cut, which decides how long they are kept.
#[derive(Copy, Clone, Debug, Eq, PartialEq)]
pub enum Worth {
    /// They may have been committed. They stay until an operator deletes them.
    Committed,
    /// Nothing says that they were. The newest 16 such tails stay.
    Uncommitted,
}

/// Moves all from `position` on out of the segments in `log`, as far as the disk has room: a full
/// disk must not keep the node down. The caller truncates the segment that holds `position`.
pub(crate) fn keep_frames<F: Fs>(
    log: &Folder<F>,
    position: u64,
    worth: Worth,
) -> Result<(), Error> {
    let starts = log.positions(file::EXTENSION)?;
    let (before, after) = starts.split_at(starts.partition_point(|&start| start < position));
    let last = before.last().map(|&start| SegmentFile::open(log, start, Access::Read));
    let last = last.transpose()?.flatten();
    let mut has_tail = false;
    if let Some(file) = &last {
        // A segment may end in the zeros that were laid ahead of it.
        file.handle.for_each_piece(file.offset(position), |_, piece| {
            has_tail |= piece.iter().any(|byte| *byte != 0);
            Ok(())
        })?;
    }
    if !has_tail && after.is_empty() {
        return Ok(());
    }
    with_round(log, worth, |aside, round| {
        // The last goes first, so that a crash leaves a log with no hole.
        for name in after.iter().rev().map(|&start| file::name(start)) {
            log.rename(&name, &aside.join(&format!("{round}-{name}")))?;
        }
        aside.sync()?;
        if let Some(file) = last.as_ref().filter(|_| has_tail) {
            let copy = aside.open(&format!("{round}-{position:020}.tail"), Access::Create)?;
            let from = file.offset(position);
            file.handle
                .for_each_piece(from, |offset, piece| copy.write_at(offset - from, piece))?;
            copy.sync()?;
        }
        Ok(())
    })
}

/// Moves the file `name` out of `log`, if the disk has room for its new name.
pub(crate) fn keep_file<F: Fs>(log: &Folder<F>, name: &str) -> Result<(), Error> {
    with_round(log, Worth::Committed, |aside, round| {
        log.rename(name, &aside.join(&format!("{round}-{name}")))
    })
}

/// Gives `keep` the directory to fill, and a number that no name in it starts with.
fn with_round<F: Fs>(
    log: &Folder<F>,
    worth: Worth,
    keep: impl FnOnce(&Folder<F>, u64) -> Result<(), Error>,
) -> Result<(), Error> {
    let round_of = |name: &str| name.split_once('-')?.0.parse::<u64>().ok();
    let fill = || {
        let aside = match worth {
            Worth::Committed => log.child(DAMAGED),
            Worth::Uncommitted => log.child(DAMAGED).child(UNCOMMITTED),
        };
        let aside = aside.create()?;
        let names = aside.names()?;
        let round = names.iter().filter_map(|name| round_of(name)).max().unwrap_or(0);
        let round = round.saturating_add(1);
        for name in names.iter().filter(|_| worth == Worth::Uncommitted) {
            if round_of(name).is_some_and(|old| round - old >= KEPT_TAILS) {
                aside.remove(name)?;
            }
        }
        keep(&aside, round)?;
        aside.sync()
    };
    match fill() {
        Err(Error::NoSpace { .. }) => Ok(()),
        outcome => outcome,
    }
}
