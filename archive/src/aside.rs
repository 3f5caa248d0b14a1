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
pub(crate) enum Worth {
    /// They may have been committed. They stay until an operator deletes them.
    Committed,
    /// Nothing says that they were. They stay for the next 16 such moves.
    Uncommitted,
}

/// Copies all from `position` on out of the segment that holds it, and makes sure that the later
/// segments can follow with no further room. The caller truncates that segment.
pub(crate) fn keep_tail<F: Fs>(log: &Folder<F>, position: u64, worth: Worth) -> Result<(), Error> {
    let starts = log.positions(file::EXTENSION)?;
    let last = starts.iter().rfind(|start| **start < position);
    let last =
        last.map(|&start| SegmentFile::open(log, start, Access::Read)).transpose()?.flatten();
    let mut has_tail = false;
    if let Some(file) = &last {
        // A segment may end in the zeros that were laid ahead of it.
        file.handle.for_each_piece(file.offset(position), |_, piece| {
            has_tail |= piece.iter().any(|byte| *byte != 0);
            Ok(())
        })?;
    }
    if !has_tail && starts.last().is_none_or(|start| *start < position) {
        return Ok(());
    }
    with_round(log, worth, |aside, round| {
        let Some(file) = last.as_ref().filter(|_| has_tail) else { return Ok(()) };
        let (name, from) = (format!("{round}-{position:020}.tail"), file.offset(position));
        let copy = aside.open(&name, Access::Create)?;
        let copied =
            file.handle.for_each_piece(from, |offset, piece| copy.write_at(offset - from, piece));
        copied.inspect_err(|_| _ = aside.remove(&name))?;
        copy.sync()
    })
}

/// Moves the segments that start at `position` or later, if the disk has room for their names.
pub(crate) fn keep_segments<F: Fs>(
    log: &Folder<F>,
    position: u64,
    worth: Worth,
) -> Result<(), Error> {
    let mut starts = log.positions(file::EXTENSION)?;
    starts.retain(|start| *start >= position);
    if starts.is_empty() {
        return Ok(());
    }
    // The last goes first, so that a crash leaves a log with no hole.
    let names = starts.into_iter().rev().map(file::name);
    if_room(with_round(log, worth, |aside, round| {
        names
            .into_iter()
            .try_for_each(|name| log.rename(&name, &aside.join(&format!("{round}-{name}"))))
    }))
}

/// Goes on without what a full disk refuses.
pub(crate) fn if_room(outcome: Result<(), Error>) -> Result<(), Error> {
    match outcome {
        Err(Error::NoSpace { .. }) => Ok(()),
        outcome => outcome,
    }
}

/// Moves the file `name` out of `log`, if the disk has room for its new name.
pub(crate) fn keep_file<F: Fs>(log: &Folder<F>, name: &str) -> Result<(), Error> {
    if_room(with_round(log, Worth::Committed, |aside, round| {
        log.rename(name, &aside.join(&format!("{round}-{name}")))
    }))
}

/// Gives `keep` the directory to fill, and a number that no name in it starts with.
fn with_round<F: Fs>(
    log: &Folder<F>,
    worth: Worth,
    keep: impl FnOnce(&Folder<F>, u64) -> Result<(), Error>,
) -> Result<(), Error> {
    let round_of = |name: &str| name.split_once('-')?.0.parse::<u64>().ok();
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
}
