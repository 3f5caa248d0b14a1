//! Deletes old snapshots, and purges the log that no restart can need.

use super::Held;
use super::send::Sender;
use crate::log::Journal;
use crate::step::{Step, StepContext};
use crate::storage::{Purge, SnapshotJob, Task};
use crate::types::Instant;

/// If the newer snapshot is found damaged, the older one and the log after it take its place.
const KEPT_SNAPSHOTS: usize = 2;

/// What holds a purge back, beside the snapshots.
pub(super) struct Bounds {
    /// The lowest position that the service or a follower still needs.
    pub needed: u64,
    /// The log's start, once the frame that set it is synced.
    pub start: u64,
    /// The newest snapshot that two members have written alike. A voter that is away may need it.
    pub agreed: Option<u64>,
    /// The log's time.
    pub now_ns: u64,
    /// This member leads, and so raises the start.
    pub leads: bool,
}

#[derive(Default)]
pub(super) struct Retainer {
    /// Where the segment files start.
    start: u64,
    look_at: Instant,
    /// There are files to remove.
    untidy: bool,
    sweeping: bool,
    purging: bool,
}

impl Retainer {
    pub fn new(start: u64) -> Self {
        Self { start, ..Self::default() }
    }

    /// The snapshots or the log's start have changed.
    pub fn hurry(&mut self) {
        (self.look_at, self.untidy) = (Instant::ZERO, true);
    }

    pub fn is_due(&self, step: &Step<'_>) -> bool {
        step.now() >= self.look_at && !self.is_busy()
    }

    /// Whether files are being removed.
    pub fn is_busy(&self) -> bool {
        self.sweeping || self.purging
    }

    pub fn poll(
        &mut self,
        held: &mut Vec<Held>,
        sender: &Sender,
        Bounds { needed, start, agreed, now_ns, leads }: Bounds,
        journal: &mut Journal,
        cx: &mut StepContext<'_>,
    ) {
        self.look_at = cx.step.now() + cx.node.settings.timing.leader_timeout;
        let count = held.len();
        let oldest = held.get(count.saturating_sub(KEPT_SNAPSHOTS)).map_or(0, Held::position);
        held.retain(|held| {
            let position = held.position();
            position >= journal.first()
                && (position >= oldest || Some(position) == agreed || sender.is_in_use(position))
        });
        if std::mem::take(&mut self.untidy) || held.len() < count {
            self.sweeping = true;
            let kept = held.iter().map(Held::position).collect();
            cx.effects.submit(Task::Snapshot(SnapshotJob::Sweep { kept, first: self.start }));
            journal.trim_epoch_index(oldest.min(needed));
        }

        let settings = cx.node.settings;
        let limit = match held[..] {
            [.., newest] if planted!("purge-past-snapshot") => newest.position().max(needed),
            [first, _, _, ..]
                if Some(first.position()) == agreed && !sender.is_in_use(first.position()) =>
            {
                held[1].position().min(needed)
            }
            [oldest, _, ..] => oldest.position().min(needed),
            _ => return,
        };
        let before = settings.retain_bytes.map_or(0, |bytes| journal.end().saturating_sub(bytes));
        let before_ns = settings.retain_age.map(|age| now_ns.saturating_sub(age));
        let reach = if before_ns.is_some() { limit } else { limit.min(before) };
        let is_due = match leads {
            // The leader may have purged beyond `start` on its own, just before the upgrade.
            true => {
                reach.saturating_sub(self.start) >= settings.segment_length
                    || (start < self.start && reach >= self.start)
            }
            false => reach.min(start).saturating_sub(self.start) >= settings.segment_length,
        };
        if is_due {
            self.purging = true;
            cx.effects.submit(Task::Purge(Purge { limit, before, before_ns, start }));
        }
    }

    /// The segments now start at `start`. Returns whether the start has moved.
    pub fn purged(&mut self, start: u64) -> bool {
        self.purging = false;
        let news = start > self.start;
        if news {
            self.replaced(start);
        }
        news
    }

    /// The segments before `start` are no part of the log any more.
    pub fn replaced(&mut self, start: u64) {
        self.start = start;
        self.hurry();
    }

    pub fn swept(&mut self, succeeded: bool) {
        self.sweeping = false;
        self.untidy |= !succeeded;
    }
}
