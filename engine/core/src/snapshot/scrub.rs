//! Scrubs a member's snapshots: once the log is purged, it can start from nothing else.

use super::Held;
use crate::step::{NodeView, Step, StepContext};
use crate::storage::{SnapshotJob, Task};
use crate::types::{Instant, SECOND};

#[derive(Default)]
pub(super) struct SnapshotScrubber {
    /// The snapshot that the pass has come to, and the offset in it.
    next: (u64, u64),
    /// When to check the next piece. Never, while a piece is being read.
    step_at: Instant,
}

impl SnapshotScrubber {
    /// Has the next piece read, if that is due.
    #[inline]
    pub fn poll(&mut self, held: &[Held], cx: &mut StepContext<'_>) {
        if held.is_empty() || !cx.step.alarm.due(self.step_at) {
            return;
        }
        let (position, offset) = self.next;
        let is_left = |it: &&Held| (it.position(), it.info.length) > (position, offset);
        if let Some(found) = held.iter().find(is_left).map(Held::position) {
            let offset = if found == position { offset } else { 0 };
            (self.next, self.step_at) = ((found, offset), Instant::NEVER);
            cx.effects.submit(Task::Snapshot(SnapshotJob::Scrub { position: found, offset }));
        } else {
            (self.next, self.step_at) = ((0, 0), cx.step.now() + cx.node.settings.scrub_interval);
        }
    }

    /// The piece is intact up to `end`, or could not be read.
    pub fn checked(&mut self, end: Option<u64>, step: &Step<'_>, node: &NodeView<'_>) {
        let offset = self.next.1;
        let end = end.filter(|end| *end > offset);
        let paced = end.map_or(0, |end| (end - offset).saturating_mul(SECOND));
        self.next.1 = end.unwrap_or(u64::MAX);
        self.step_at = step.now() + paced / node.settings.scrub_rate;
    }
}
