//! Decides when the archive writes what the term buffers hold.

use viesti_transport::frame::Mark;
use viesti_transport::term::TermBuffers;

use crate::step::StepContext;
use crate::storage::{Flushed, Task};
use crate::types::{Durability, Instant, MILLISECOND};

const RETRY_FULL_DISK_AFTER: u64 = 100 * MILLISECOND;
/// A quiet archive records exactly how far it is synced after this long.
const CHECKPOINT_AFTER: u64 = 250 * MILLISECOND;
/// A busy archive does so this long after a sync. Until then, bit rot looks like a torn write.
const SAVE_MARK_AFTER: u64 = 200 * MILLISECOND;
/// A stream is synced after this many terms, since each sync idles the disk for a while.
const TERMS_PER_SYNC: u64 = 4;

/// One write is under way at a time, and what arrives meanwhile forms the next group.
///
/// A fast stream is written in pieces, each of which frees its room in the term buffers at once.
pub(super) struct Flusher {
    /// How far the archive is synced.
    pub archived: Mark,
    pub disk_full: bool,
    written: u64,
    /// When the latest write began.
    pub began_at: Instant,
    busy: bool,
    /// When bytes were first seen waiting since the last sync began.
    waiting_since: Option<Instant>,
    retry_at: Instant,
    checkpoint_at: Option<Instant>,
    save_mark_at: Option<Instant>,
    /// Nothing has been written since the last checkpoint.
    pub has_checkpoint: bool,
}

impl Flusher {
    pub fn at(archived: Mark) -> Self {
        Self {
            archived,
            disk_full: false,
            began_at: Instant::ZERO,
            written: archived.position,
            busy: false,
            waiting_since: None,
            retry_at: Instant::ZERO,
            checkpoint_at: None,
            save_mark_at: None,
            has_checkpoint: false,
        }
    }

    pub fn is_busy(&self) -> bool {
        self.busy
    }

    /// Starts a write if one is due. It is due at once while the archive is below `wanted`.
    pub fn poll(
        &mut self,
        terms: &mut TermBuffers,
        wanted: u64,
        commit: u64,
        leads: bool,
        cx: &mut StepContext<'_>,
    ) {
        if self.busy {
            return;
        }
        if self.save_mark_at.take_if(|at| cx.step.alarm.due(*at)).is_some() {
            cx.effects.submit(Task::SaveMark(commit));
        }
        if terms.end() == self.archived.position {
            if self.checkpoint_at.take_if(|at| cx.step.alarm.due(*at)).is_some() {
                cx.effects.submit(Task::Checkpoint(commit));
                self.has_checkpoint = true;
                cx.step.alarm.wake_now();
            }
            return;
        }
        let since = *self.waiting_since.get_or_insert(cx.step.now());
        let term = cx.node.settings.term_length as u64;
        let (unwritten, unsynced) =
            (terms.end() - self.written, self.written - self.archived.position);
        let awaited =
            cx.node.settings.durability == Durability::Disk || self.archived.position < wanted;
        let streaming = !awaited && unwritten >= term / 4;
        let sync_due = awaited
            || unsynced >= TERMS_PER_SYNC * term
            || cx.step.alarm.due(since + cx.node.settings.sync_interval);
        if !(streaming || sync_due) || !cx.step.alarm.due(self.retry_at) {
            return;
        }
        let task = if unwritten == 0 || (streaming && sync_due && unsynced > 0) {
            Task::Sync(commit)
        } else {
            let Some(lease) = terms.lend() else { return };
            // Where members share a disk, smaller pieces make the leader the slowest writer, so no
            // follower falls out of its term buffers. Catch-up reads also wait less behind them.
            let piece = cx.node.settings.term_length / if leads { 2 } else { 1 };
            let piece = piece.max(cx.node.settings.max_frame());
            if streaming { Task::Write(lease, piece) } else { Task::Flush(lease, commit) }
        };
        if !matches!(task, Task::Write(..)) {
            self.waiting_since = None;
        }
        (self.busy, self.began_at, self.has_checkpoint) = (true, cx.step.now(), false);
        cx.effects.submit(task);
    }

    pub fn flushed(&mut self, Flushed { written, archived, disk_full }: Flushed, now: Instant) {
        self.busy = false;
        if archived != self.archived {
            self.save_mark_at.get_or_insert(now + SAVE_MARK_AFTER);
        }
        (self.written, self.archived, self.disk_full) = (written, archived, disk_full);
        self.retry_at = if disk_full { now + RETRY_FULL_DISK_AFTER } else { Instant::ZERO };
        self.checkpoint_at = Some(now + CHECKPOINT_AFTER);
    }
}
