//! Which logs are stepped in this duty cycle, so that quiet logs cost nothing beside a busy one.

use crate::types::Instant;
/// The logs that have had input, and the times at which the others want a step.
#[derive(Default)]
pub(super) struct Schedule {
    wake_at: Vec<Instant>,
    /// No later than the earliest of `wake_at`.
    earliest: Instant,
    due: Vec<usize>,
    is_due: Vec<bool>,
}

impl Schedule {
    /// Makes room for this many logs. The new ones are due at once.
    pub fn grow(&mut self, logs: usize) {
        self.wake_at.resize(logs, Instant::ZERO);
        self.is_due.resize(logs, false);
        self.due.reserve(logs);
        self.earliest = Instant::ZERO;
    }

    pub fn mark(&mut self, index: usize) {
        if !std::mem::replace(&mut self.is_due[index], true) {
            self.due.push(index);
        }
    }

    /// Marks the logs whose time has come.
    pub fn ring(&mut self, now: Instant) {
        if now < self.earliest {
            return;
        }
        self.earliest = Instant::NEVER;
        for index in 0..self.wake_at.len() {
            match self.wake_at[index] {
                wake_at if wake_at <= now => self.mark(index),
                wake_at => self.earliest = self.earliest.min(wake_at),
            }
        }
    }

    /// The log at `place` in this cycle's order.
    pub fn due(&self, place: usize) -> Option<usize> {
        self.due.get(place).copied()
    }

    /// Clears a log's wake time, as its step begins.
    pub fn reset(&mut self, index: usize) {
        self.wake_at[index] = Instant::NEVER;
    }

    pub fn wake_by(&mut self, index: usize, deadline: Instant) {
        self.wake_at[index] = self.wake_at[index].min(deadline);
    }

    /// Ends a cycle in which the first `served` logs were stepped.
    pub fn end_cycle(&mut self, served: usize) {
        for index in self.due.drain(..served) {
            self.is_due[index] = false;
            self.earliest = self.earliest.min(self.wake_at[index]);
        }
    }

    /// When the next step is wanted.
    pub fn next(&self) -> Instant {
        if self.due.is_empty() { self.earliest } else { Instant::ZERO }
    }
}
