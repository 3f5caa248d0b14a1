//! The disk tasks of backfill: fetching the history that lies before a member's first frame.

use viesti_archive::{Error as DiskError, Fs};
use viesti_transport::frame::Mark;

use super::{Store, append_all};

/// One step of a backfill.
pub enum Backfill {
    /// Find how far the frames from this mark, the log's start, have been fetched.
    Resume(Mark),
    /// Append verified frames to those fetched.
    Append(Vec<u8>),
    /// Delete the frames fetched so far.
    Discard,
}

/// The result of a [`Backfill`] step.
pub enum Backfilled {
    /// The frames between these marks are still missing.
    Missing(Mark, Mark),
    /// The archive now starts here.
    Joined(Mark),
    /// No backfill is open. `Resume` begins it again.
    Closed,
}

impl<F: Fs> Store<F> {
    pub(super) fn backfill(&mut self, step: Backfill) -> Result<Backfilled, DiskError> {
        match self.try_backfill(step) {
            Err(DiskError::NoSpace { .. }) => Ok(Backfilled::Closed),
            Err(error @ (DiskError::Mismatch { .. } | DiskError::Damaged { .. })) => {
                log!(ERROR, "{error}");
                self.segments.discard_history().map(|()| Backfilled::Closed)
            }
            // Nothing relies on the backfill's files yet, so losing them does not stop the node.
            Err(DiskError::Vanished { .. }) => self.check_files().map(|()| Backfilled::Closed),
            outcome => outcome,
        }
    }

    fn try_backfill(&mut self, step: Backfill) -> Result<Backfilled, DiskError> {
        let first = self.segments.start();
        let history = match (step, self.history.take()) {
            (Backfill::Resume(start), _) if first.position <= start.position => {
                return Ok(Backfilled::Joined(first));
            }
            (Backfill::Resume(start), _) => self.segments.open_history(start)?,
            (Backfill::Append(frames), Some(mut history)) => {
                append_all(&mut history, &frames)?;
                history.sync()?;
                history
            }
            (Backfill::Append(_), None) => return Ok(Backfilled::Closed),
            (Backfill::Discard, _) => {
                return self.segments.discard_history().map(|()| Backfilled::Closed);
            }
        };
        if history.end().position < first.position {
            return Ok(Backfilled::Missing(self.history.insert(history).end(), first));
        }
        self.segments.prepend(history)?;
        Ok(Backfilled::Joined(self.segments.start()))
    }
}
