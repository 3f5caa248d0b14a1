//! The disk's steps in getting back the frames before a log's first.

use viesti_archive::{Error as DiskError, Fs};
use viesti_transport::frame::Mark;

use super::{Store, append_all};

/// One step.
pub enum Backfill {
    /// Find how far the frames from the log's start, which is this mark, have been gathered.
    Resume(Mark),
    /// Add verified frames to those.
    Append(Vec<u8>),
    /// Delete what has been gathered.
    Discard,
}

/// What came of it.
pub enum Backfilled {
    /// The frames between these marks are still missing.
    Missing(Mark, Mark),
    /// The archive now starts here.
    Joined(Mark),
    /// Nothing is being gathered. It may be begun again.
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
            // These files count for nothing yet, so their loss is no reason to stop.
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
