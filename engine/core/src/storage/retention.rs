//! The archive's changes at the old end of a log: purging it, and putting a snapshot in its place.

use viesti_archive::{Error as DiskError, Fs};
use viesti_transport::frame::Mark;

use super::{Copied, Done, Store};

/// The bounds of a purge.
#[derive(Copy, Clone)]
pub struct Purge {
    /// Everything from this position on is still needed.
    pub limit: u64,
    /// All before this position is beyond `retain_bytes`.
    pub before: u64,
    /// All before this time of the log is beyond `retain_age`.
    pub before_ns: Option<u64>,
    /// The log's start. All from here on stays, whatever the settings say.
    pub start: u64,
}

/// What becomes of a log when a snapshot takes its place.
#[derive(Copy, Clone, Debug, Eq, PartialEq)]
pub enum Replace {
    /// Retention has released all of it.
    Delete,
    /// It is moved to `damaged/`.
    SetAside,
}

impl<F: Fs> Store<F> {
    pub(super) fn purge(&mut self, purge: Purge) -> Result<Done, DiskError> {
        let aged = purge.before_ns.map(|time_ns| self.segments.older_than(time_ns, purge.limit));
        let aged = aged.transpose().inspect_err(|error| log!(ERROR, "{error}"));
        let before = purge.before.max(aged.unwrap_or_default().unwrap_or(0));
        let before = before.min(purge.limit);
        let mut expire = || {
            self.segments.expire(before.min(purge.start))?;
            self.segments.boundary_before(before)
        };
        let expired = match expire() {
            // Damage hides the segment boundary. It gets repaired, or a later purge passes it.
            Err(DiskError::Damaged { .. } | DiskError::NoSpace { .. }) => None,
            outcome => outcome?,
        };
        Ok(Done::Purged { first: self.segments.start(), expired })
    }

    /// Turns a fully copied snapshot into one of the log's. With `replace`, the log restarts there.
    pub(super) fn adopt(&mut self, at: Mark, replace: Option<Replace>) -> Result<Done, DiskError> {
        if self.installing != Some(at) && !self.put_in_place(at, replace)? {
            return Ok(Done::Copied(Copied::Failed));
        }
        self.installing = Some(at);
        match replace {
            Some(Replace::Delete) => self.segments.reset(at)?,
            Some(Replace::SetAside) => self.segments.supersede(at)?,
            None => {}
        }
        self.installing = None;
        Ok(Done::Copied(Copied::Adopted))
    }

    /// Renames the copy into place. False if that is not possible now; no frame is removed then.
    fn put_in_place(&mut self, at: Mark, replace: Option<Replace>) -> Result<bool, DiskError> {
        let fits = replace.is_some()
            || match self.segments.mark_at(at.position) {
                Ok(own) => own == at,
                Err(error) => matches!(error, DiskError::Damaged { .. }),
            };
        let has_room = replace != Some(Replace::SetAside)
            || super::tolerate_full_disk(self.segments.prepare_cut(0))?.is_some();
        if !fits || !has_room {
            return Ok(false);
        }
        if replace.is_some()
            && super::tolerate_full_disk(
                self.record.expect_cut(at.position, self.segments.end().position),
            )?
            .is_none()
        {
            return Ok(false);
        }
        if replace.is_some() && planted!("empty-log-before-install") {
            self.segments.reset(at)?;
        }
        // The rename commits the install: recovery empties a log that does not reach its snapshot.
        Ok(super::tolerate_full_disk(self.snapshots.finish_incoming(at.position))?.is_some())
    }

    /// Sets aside every snapshot, because the log diverges from the leader's before its first
    /// frame. The next start then has no state to begin from, sets the frames aside and recovers.
    pub(crate) fn forsake(&mut self, position: u64) -> Result<Done, DiskError> {
        for snapshot in self.snapshots.list()?.into_iter().rev() {
            self.snapshots.set_aside(snapshot)?;
        }
        Ok(Done::Forsaken(position))
    }
}
