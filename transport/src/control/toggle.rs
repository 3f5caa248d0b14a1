//! A log's control toggle, and the values of its low 32 bits.

use std::sync::Arc;

use crate::sync::{AtomicU64, Ordering, WORD, Words};

/// This member does not lead, and takes no requests.
pub const INACTIVE: u64 = 0;
/// This member leads, and waits for a request.
pub const NEUTRAL: u64 = 1;
/// Hold ingress, timers and expiry. The toggle rests here while they are held.
pub const SUSPEND: u64 = 2;
/// End a suspension.
pub const RESUME: u64 = 3;
/// Take a snapshot on every member.
pub const SNAPSHOT: u64 = 4;
/// Take a snapshot, then stop.
pub const SHUTDOWN: u64 = 5;
/// Stop without a snapshot.
pub const ABORT: u64 = 6;
/// Hand the lead over. The high 32 bits hold the target's id plus one, or 0 for
/// the best-ranked other member.
pub const RESIGN: u64 = 8;

/// A word by which any process asks a log's leader to act, and beside it the
/// outcome of the last request.
#[derive(Clone, Debug)]
pub struct Toggle {
    pub(super) words: Arc<Words>,
    pub(super) index: usize,
}

impl Toggle {
    /// Where the toggle lies in its file, in bytes.
    pub fn offset(&self) -> u64 {
        (self.index * WORD) as u64
    }

    /// The present value. Whoever sees the toggle put back also sees the outcome.
    #[inline]
    pub fn load(&self) -> u64 {
        // Pairs with the releases in `store` and `compare_and_swap`.
        self.word().load(Ordering::Acquire)
    }

    /// Sets the toggle to `to` if it holds `from`, and says whether it did.
    pub fn compare_and_swap(&self, from: u64, to: u64) -> bool {
        // Pairs with `load`, `store` and itself, in both directions.
        self.word().compare_exchange(from, to, Ordering::AcqRel, Ordering::Acquire).is_ok()
    }

    /// Sets the toggle, whatever it holds.
    pub fn store(&self, value: u64) {
        // Pairs with the acquires in `load` and `compare_and_swap`.
        self.word().store(value, Ordering::Release);
    }

    /// Records how a request ended, under the next sequence number. Only the
    /// node calls this, and before it puts the toggle back.
    pub fn write_outcome(&self, code: u32) {
        let sequence = self.outcome().0.wrapping_add(1);
        // Pairs with the acquire in `outcome`.
        self.outcome_word().store(u64::from(sequence) << 32 | u64::from(code), Ordering::Release);
    }

    /// The last outcome's sequence number and code. Whoever sees it also sees
    /// the counters as the action left them.
    pub fn outcome(&self) -> (u32, u32) {
        // Pairs with the release in `write_outcome`.
        let outcome = self.outcome_word().load(Ordering::Acquire);
        ((outcome >> 32) as u32, outcome as u32)
    }

    #[inline]
    fn word(&self) -> &AtomicU64 {
        &self.words[self.index]
    }

    fn outcome_word(&self) -> &AtomicU64 {
        &self.words[self.index + 1]
    }
}

#[cfg(all(test, loom))]
mod models {
    use loom::thread;

    use super::*;
    use crate::control::{ControlFile, Counters};

    const DONE: u32 = 7;

    fn toggle_at(value: u64) -> (Toggle, Counters) {
        let file = ControlFile::anonymous(&["log"], &[], &["snapshots"]).unwrap();
        let toggle = file.toggle(0).unwrap();
        toggle.store(value);
        (toggle, file.log_counters(0).unwrap())
    }

    #[test]
    fn whoever_finds_the_toggle_put_back_finds_the_outcome() {
        let put_backs: [fn(&Toggle); 2] = [
            |toggle| toggle.store(NEUTRAL),
            |toggle| assert!(toggle.compare_and_swap(SNAPSHOT, NEUTRAL)),
        ];
        let looks: [fn(&Toggle) -> bool; 3] = [
            |toggle| !toggle.compare_and_swap(SNAPSHOT, SNAPSHOT),
            |toggle| toggle.load() == NEUTRAL,
            |toggle| toggle.compare_and_swap(NEUTRAL, SUSPEND),
        ];
        for (put_back, look) in put_backs.into_iter().flat_map(|put| looks.map(|look| (put, look)))
        {
            loom::model(move || {
                let (toggle, _) = toggle_at(SNAPSHOT);
                let caller = toggle.clone();
                thread::spawn(move || assert!(!look(&caller) || caller.outcome() == (1, DONE)));
                toggle.write_outcome(DONE);
                put_back(&toggle);
            });
        }
    }

    #[test]
    fn whoever_finds_the_outcome_finds_its_effect() {
        loom::model(|| {
            let (toggle, counters) = toggle_at(SNAPSHOT);
            let (caller, seen) = (toggle.clone(), counters.clone());
            thread::spawn(move || assert!(caller.outcome().0 == 0 || seen.get(0) == 1));
            counters.add(0, 1);
            toggle.write_outcome(DONE);
        });
    }

    #[test]
    fn one_of_two_callers_gets_the_toggle() {
        loom::model(|| {
            let (toggle, _) = toggle_at(NEUTRAL);
            let other = toggle.clone();
            let rival = thread::spawn(move || other.compare_and_swap(NEUTRAL, RESIGN));
            let won = toggle.compare_and_swap(NEUTRAL, SNAPSHOT);
            assert_ne!(won, rival.join().unwrap());
            assert_eq!(toggle.load(), if won { SNAPSHOT } else { RESIGN });
        });
    }
}
