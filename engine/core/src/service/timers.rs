//! The service's pending timers.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashMap};

use serde::{Deserialize, Serialize};

/// Due timers beyond this many wait for the next tick, so that one frame's work is bounded.
const MAX_FIRED_AT_ONCE: usize = 1024;

/// The pending timers. Allocates only when more are pending than ever before.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "BTreeMap<u64, u64>", into = "BTreeMap<u64, u64>")]
pub struct Timers {
    deadlines: HashMap<u64, u64>,
    /// (deadline, timer). An entry that does not match `deadlines` was moved or cancelled.
    order: BinaryHeap<Reverse<(u64, u64)>>,
}

impl Timers {
    pub fn schedule(&mut self, timer: u64, deadline_ns: u64, limit: usize) -> bool {
        if self.deadlines.len() >= limit && !self.deadlines.contains_key(&timer) {
            return false;
        }
        self.deadlines.insert(timer, deadline_ns);
        self.order.push(Reverse((deadline_ns, timer)));
        if self.order.len() > 2 * self.deadlines.len() + 16 {
            self.reorder();
        }
        true
    }

    fn reorder(&mut self) {
        self.order.clear();
        self.order
            .extend(self.deadlines.iter().map(|(timer, deadline)| Reverse((*deadline, *timer))));
    }

    pub fn cancel(&mut self, timer: u64) -> bool {
        self.deadlines.remove(&timer).is_some()
    }

    /// The earliest (deadline, timer).
    pub fn next(&mut self) -> Option<(u64, u64)> {
        while let Some(&Reverse((deadline, timer))) = self.order.peek() {
            if self.deadlines.get(&timer) == Some(&deadline) {
                return Some((deadline, timer));
            }
            self.order.pop();
        }
        None
    }

    /// Lists the timers due by `now_ns`, earliest first. The list is fixed before any fires, so
    /// that a timer which sets itself again waits for the next tick.
    pub fn list_due(&mut self, now_ns: u64, due: &mut Vec<(u64, u64)>) {
        while due.len() < MAX_FIRED_AT_ONCE
            && let Some(next) = self.next().filter(|(deadline, _)| *deadline <= now_ns)
        {
            self.order.pop();
            if due.last() != Some(&next) {
                due.push(next);
            }
        }
    }

    /// Removes a listed timer, unless an earlier one's callback has moved or cancelled it.
    pub fn take(&mut self, (deadline, timer): (u64, u64)) -> bool {
        self.deadlines.get(&timer) == Some(&deadline) && self.cancel(timer)
    }
}

impl From<BTreeMap<u64, u64>> for Timers {
    fn from(deadlines: BTreeMap<u64, u64>) -> Self {
        let mut timers =
            Self { deadlines: deadlines.into_iter().collect(), order: BinaryHeap::new() };
        timers.reorder();
        timers
    }
}

impl From<Timers> for BTreeMap<u64, u64> {
    fn from(timers: Timers) -> Self {
        timers.deadlines.into_iter().collect()
    }
}
