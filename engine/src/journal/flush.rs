//! Decides when the archive writes what the term buffers hold.

use viesti_transport::term::TermBuffers;

use crate::Durability;
use crate::agent::Turn;
use crate::storage::Task;
use crate::time::MILLISECOND;

const RETRY_FULL_DISK_AFTER: u64 = 100 * MILLISECOND;
/// A quiet archive records exactly how far it is synced after this long.
const CHECKPOINT_AFTER: u64 = 250 * MILLISECOND;

/// One write is under way at a time, and what arrives meanwhile forms the next group.
pub(super) struct Flusher {
    /// How far the archive is synced.
    pub archived: u64,
    pub disk_full: bool,
    /// When the latest write began.
    pub began_at: u64,
    busy: bool,
    /// When the oldest byte that no write covers was first seen.
    waiting_since: Option<u64>,
    retry_at: u64,
    checkpoint_at: Option<u64>,
}

impl Flusher {
    pub fn at(archived: u64) -> Self {
        Self {
            archived,
            disk_full: false,
            began_at: 0,
            busy: false,
            waiting_since: None,
            retry_at: 0,
            checkpoint_at: None,
        }
    }

    pub fn is_busy(&self) -> bool {
        self.busy
    }

    /// Starts a write if one is due. It is due at once while the archive is below `wanted`.
    pub fn poll(&mut self, terms: &mut TermBuffers, wanted: u64, turn: &mut Turn<'_>) {
        if self.busy {
            return;
        }
        let backlog = terms.end() - self.archived;
        if backlog == 0 {
            if self.checkpoint_at.take_if(|at| turn.alarm.due(*at)).is_some() {
                turn.submit(Task::Checkpoint);
            }
            return;
        }
        let since = *self.waiting_since.get_or_insert(turn.now());
        let due = turn.settings.durability == Durability::Disk
            || self.archived < wanted
            || backlog >= turn.settings.term_length as u64 / 4
            || turn.alarm.due(since + turn.settings.sync_interval);
        if due
            && turn.alarm.due(self.retry_at)
            && let Some(lease) = terms.lend()
        {
            self.busy = true;
            self.waiting_since = None;
            self.began_at = turn.now();
            turn.submit(Task::Flush(lease));
        }
    }

    pub fn flushed(&mut self, archived: u64, disk_full: bool, now: u64) {
        self.busy = false;
        self.archived = archived;
        self.disk_full = disk_full;
        self.retry_at = if disk_full { now + RETRY_FULL_DISK_AFTER } else { 0 };
        self.checkpoint_at = Some(now + CHECKPOINT_AFTER);
    }
}
