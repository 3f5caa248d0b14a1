//! Finds damage in a running member's archive, and repairs it in place with a peer's frames.
//!
//! The member still knows where its log ends and what it has reported, so it keeps its vote.

use super::repair::Repair;
use crate::log::Journal;
use crate::step::{Effects, NodeView, Step, StepContext};
use crate::storage::Task;
use crate::types::{Error, EventKind, Instant, Result, SECOND};
use crate::wire::Fetched;

/// How long a leader waits for a peer to supply damaged frames that are not committed.
const UNCOMMITTED_PATIENCE_TIMEOUTS: u64 = 10;
/// How long the other peers have to supply frames that one has purged.
const PURGED_PATIENCE_TIMEOUTS: u64 = 10;

#[derive(Copy, Clone)]
enum Checking {
    Pass,
    Suspect,
    /// A suspect position before the repair under way.
    Earlier,
    Repair,
}

/// One member's scrub and repair.
#[derive(Default)]
pub struct Scrubber {
    /// How far the present pass has come, and where it ends.
    pass: Option<(u64, u64)>,
    step_at: Instant,
    /// A place to check ahead of the pass.
    suspect: Option<u64>,
    /// The check under way, and where it begins.
    checking: Option<(Checking, u64)>,
    repair: Option<Repair>,
    /// Damage whose repair waits for that of an earlier position.
    postponed: Option<u64>,
    /// Where the damage under repair begins, and when it was found.
    found: Option<(u64, Instant)>,
    /// The damage has prevented a cut.
    hides_cut: bool,
}

impl Scrubber {
    /// Where the archive is known to be damaged.
    pub fn damage(&self) -> Option<u64> {
        self.found.map(|(position, _)| position)
    }

    /// A read at `position` failed.
    pub fn suspect(&mut self, position: u64) {
        self.suspect = Some(self.suspect.map_or(position, |other| other.min(position)));
    }

    /// The log was cut, perhaps with the damage. What remains is found again.
    pub fn was_cut(&mut self) {
        let suspect = self.damage();
        *self = Self { suspect, found: self.found, step_at: self.step_at, ..Self::default() };
    }

    /// Damage at `position` has prevented a cut.
    pub fn hid_cut(&mut self, position: u64) {
        self.hides_cut = true;
        self.suspect(position);
    }

    /// Whether a cut waits for the repair.
    pub fn hides_cut(&self) -> bool {
        self.hides_cut
    }

    /// A peer's log starts beyond `position`.
    pub fn on_lacks(&mut self, position: u64) {
        if let Some(repair) = self.repair.as_mut().filter(|repair| repair.position == position) {
            repair.lacked = true;
        }
    }

    /// Where the archive is damaged, if the peers no longer hold those frames.
    pub fn beyond_repair(&self, step: &Step<'_>, node: &NodeView<'_>) -> Option<u64> {
        self.unmended(step, node)
            .filter(|_| self.repair.as_ref().is_some_and(|repair| repair.lacked))
    }

    /// Where the archive is damaged, if no peer has sent the frames in time. All may be damaged.
    pub fn unmended(&self, step: &Step<'_>, node: &NodeView<'_>) -> Option<u64> {
        let patience = PURGED_PATIENCE_TIMEOUTS * node.settings.timing.leader_timeout;
        let repair = self.repair.as_ref()?;
        (step.now() > repair.since + patience).then_some(repair.position)
    }

    /// The log before `first` is no longer held, and neither is its damage.
    pub fn forget_before(&mut self, first: u64) {
        self.repair.take_if(|repair| repair.position < first);
        self.suspect.take_if(|position| *position < first);
        self.postponed.take_if(|position| *position < first);
        if self.found.is_some_and(|(position, _)| position < first) {
            self.found = self.repair.as_ref().map(|repair| (repair.position, repair.since));
            self.hides_cut = false;
        }
        if self.repair.is_none() {
            let positions = self.postponed.take().into_iter().chain(self.damage());
            positions.for_each(|position| self.suspect(position));
        }
    }

    /// A peer sends frames.
    pub fn on_fetched(&mut self, header: Fetched, bytes: &[u8], now: Instant) {
        if let Some(repair) = &mut self.repair {
            repair.on_fetched(header, bytes, now);
        }
    }

    /// The archive is intact up to `Ok`, or damaged at `Err`.
    pub fn checked(
        &mut self,
        outcome: Result<u64, u64>,
        journal: &Journal,
        cx: &mut StepContext<'_>,
    ) {
        let first = journal.first();
        let Some((checking, from)) = self.checking.take() else { return };
        let outcome = match outcome {
            Err(position) if position.max(from) < first => Ok(first),
            // A missing segment is reported by its start, and may extend beyond `first`.
            outcome => outcome.map_err(|position| position.max(first)),
        };
        match (checking, outcome) {
            (Checking::Earlier, Ok(_)) => {}
            (Checking::Earlier, Err(position)) => {
                if let Some(later) = self.repair.take_if(|repair| position < repair.position) {
                    self.postponed.get_or_insert(later.position);
                    self.repair = Some(Repair::new(position, journal, cx.step.now()));
                }
            }
            (checking, Err(position)) => {
                if self.found.is_none() {
                    self.found = Some((position, cx.step.now()));
                    cx.effects.record(EventKind::Damaged(position), None);
                }
                // A repair that the disk refused is not repeated at once.
                let pause = if let Checking::Repair = checking {
                    cx.node.settings.timing.leader_timeout
                } else {
                    0
                };
                self.repair = Some(Repair::new(position, journal, cx.step.now() + pause));
            }
            (Checking::Pass, Ok(end)) => {
                let Some((from, until)) = self.pass else { return };
                self.pass = (from < end && end < until).then_some((end, until));
                let paced = end.min(until).saturating_sub(from).saturating_mul(SECOND)
                    / cx.node.settings.scrub_rate;
                self.step_at = cx.step.now()
                    + if self.pass.is_some() { paced } else { cx.node.settings.scrub_interval };
            }
            // A hole may be longer than one repair.
            (Checking::Repair, Ok(end)) => self.suspect = Some(end),
            (Checking::Suspect, Ok(_)) => {
                if let Some(position) = self.postponed.take() {
                    self.suspect(position);
                } else if let Some((position, since)) = self.found.take() {
                    self.hides_cut = false;
                    cx.effects.record(EventKind::Repaired(position), Some(cx.step.now() - since));
                }
            }
        }
    }

    /// Takes the next step, if one is due.
    pub fn poll(
        &mut self,
        is_leader: bool,
        journal: &Journal,
        cx: &mut StepContext<'_>,
    ) -> Result<()> {
        if self.checking.is_some() || journal.is_cutting() {
            return Ok(());
        }
        if let Some(repair) = &mut self.repair {
            let position = repair.position;
            // Earlier damage goes first: it may block the cut that would remove these frames.
            if let Some(earlier) = self.suspect.take_if(|suspect| *suspect < position) {
                self.submit(Checking::Earlier, Task::Scrub(earlier), &mut cx.effects);
            } else if let Some(frames) = repair.poll(journal, cx) {
                self.repair = None;
                self.submit(Checking::Repair, Task::Repair(position, frames), &mut cx.effects);
            } else if is_leader
                && position >= journal.commit()
                && cx.step.now()
                    > repair.since
                        + UNCOMMITTED_PATIENCE_TIMEOUTS * cx.node.settings.timing.leader_timeout
            {
                // Nothing can commit past frames that the leader alone had and cannot read.
                let problem = "its archive is damaged there, and no other member has those frames";
                return Err(Error::halted(
                    &cx.node.settings.name,
                    position,
                    problem,
                    "start the node again; it cuts the damage and recovers from the others",
                ));
            }
        } else if let Some(position) = self.suspect.take() {
            self.submit(Checking::Suspect, Task::Scrub(position), &mut cx.effects);
        } else if cx.step.alarm.due(self.step_at) {
            let (position, _) = *self.pass.get_or_insert((journal.first(), journal.archived()));
            self.submit(
                Checking::Pass,
                Task::Scrub(position.max(journal.first())),
                &mut cx.effects,
            );
        }
        Ok(())
    }

    fn submit(&mut self, checking: Checking, task: Task, effects: &mut Effects<'_>) {
        let (Task::Scrub(from) | Task::Repair(from, _)) = task else { return };
        self.checking = Some((checking, from));
        effects.submit(task);
    }
}
