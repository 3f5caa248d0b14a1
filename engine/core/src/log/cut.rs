//! How the log loses frames: its tail is cut, or a snapshot takes the place of all of it.

use viesti_transport::frame::Mark;

use super::Journal;
use super::flush::Flusher;
use crate::format::EpochIndex;
use crate::step::Effects;
use crate::storage::{Replace, Task};
use crate::types::{EventKind, Run};

#[derive(Copy, Clone)]
pub(super) enum Cut {
    /// The archive must first hold everything, so that it can find the checksum at this position.
    Draining(u64),
    /// The archive has found the mark to cut at, and nothing is removed yet.
    Located(Mark),
    /// The archive must first finish its writes, and then restarts at a snapshot.
    Replacing(Mark, Replace),
    /// The archive is working towards this end.
    Submitted(u64),
}

impl Journal {
    /// Starts to remove everything from `position` on, durably.
    pub fn cut(&mut self, position: u64) {
        self.hurry(self.end());
        self.cut = Some(Cut::Draining(position));
    }

    /// Starts to put the snapshot of `at`, whose copy is complete, in the place of the whole log.
    /// It counts as a cut.
    pub fn replace(&mut self, at: Mark, how: Replace) {
        self.hurry(self.end());
        self.cut = Some(Cut::Replacing(at, how));
    }

    /// The archive now starts and ends at a snapshot.
    pub fn was_replaced(&mut self, at: Mark, epoch_index: EpochIndex, run: Run) {
        // The term buffers are emptied after the archive, or a crash between would look like loss.
        // Their owner stays: after a start on a full disk, the vote record names an earlier run.
        let emptied = self.terms.reset(self.terms.owner().unwrap_or(run.0), at.position);
        assert!(emptied, "no write begins while the log is replaced");
        (self.first, self.commit, self.epoch_index) = (at, at.position, epoch_index);
        self.end_at(at);
    }

    /// Whether a cut is under way. Until it ends, the log has no end to vote or report by.
    pub fn is_cutting(&self) -> bool {
        self.cut.is_some()
    }

    /// How much of the archive is synced, and is not about to be cut.
    pub fn kept(&self) -> u64 {
        match self.cut {
            Some(Cut::Draining(at) | Cut::Submitted(at)) => at.min(self.archived()),
            Some(Cut::Located(at)) => at.position,
            Some(Cut::Replacing(..)) | None => self.archived(),
        }
    }

    /// Takes a cut one step further. Returns false if the flusher may write meanwhile.
    pub(super) fn advance_cut(&mut self, effects: &mut Effects<'_>) -> bool {
        let at_rest = self.archived() == self.end() && !self.flusher.is_busy();
        match self.cut {
            Some(Cut::Submitted(_)) => {}
            Some(Cut::Draining(position)) if at_rest => {
                self.cut = Some(Cut::Submitted(position));
                effects.submit(if position < self.first() {
                    Task::Forsake(position)
                } else {
                    Task::Locate(position, self.committed())
                });
            }
            Some(Cut::Replacing(at, how)) if at_rest => {
                self.cut = Some(Cut::Submitted(at.position));
                effects.submit(Task::Adopt { at, replace: Some(how) });
            }
            // The term buffers go first: after a crash between the two, the archive alone still
            // holds the uncut log, whereas uncut term buffers could not continue a cut archive.
            Some(Cut::Located(at)) if self.terms.rewind(at.position) => {
                self.cut = Some(Cut::Submitted(at.position));
                effects.submit(Task::Cut(at));
            }
            _ => return false,
        }
        true
    }

    /// The archive has found where to cut. If damage hides the place, the cut is called off.
    pub fn located(&mut self, at: Option<Mark>) {
        self.cut = at.map(Cut::Located);
    }

    /// Calls off the cut, because the disk has no room to set aside the frames that it removes.
    pub fn found_no_room(&mut self, effects: &mut Effects<'_>) {
        self.cut = None;
        if !std::mem::replace(&mut self.lacks_room_to_cut, true) {
            effects.record(EventKind::DiskFull, None);
        }
    }

    /// The archive has ended a cut.
    pub fn was_cut(&mut self, end: Mark, effects: &mut Effects<'_>) {
        let (from, to) = (self.end(), end.position);
        let overruled = to < self.committed();
        effects.record(
            if overruled {
                EventKind::Overruled { from, to }
            } else {
                EventKind::TailCut { from, to }
            },
            None,
        );
        (self.commit, self.stored_commit) = (self.commit.min(to), self.stored_commit.min(to));
        self.epoch_index.cut(end.position);
        self.end_at(end);
    }

    fn end_at(&mut self, end: Mark) {
        self.end = end;
        self.ending = None;
        self.flusher = Flusher::at(end);
        self.wanted = 0;
        self.cut = None;
        self.history.clear();
        self.lacks_room_to_cut = false;
    }
}
