//! Time as the state machines see it: nanoseconds, supplied by the caller.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

/// One microsecond, in nanoseconds.
pub const MICROSECOND: u64 = 1_000;
/// One millisecond, in nanoseconds.
pub const MILLISECOND: u64 = 1_000_000;
/// One second, in nanoseconds.
pub const SECOND: u64 = 1_000_000_000;

/// A duration in nanoseconds.
pub fn nanoseconds(duration: Duration) -> u64 {
    // Capped so that sums of a few times cannot overflow.
    duration.as_nanos().min(1 << 60) as u64
}

/// The current time, and the earliest time at which the caller must poll again.
#[derive(Copy, Clone, Debug)]
pub struct Alarm {
    /// Monotonic time.
    pub now: u64,
    /// When to poll again if nothing arrives.
    pub wake_at: u64,
}

impl Alarm {
    /// An alarm that is not yet set.
    pub fn at(now: u64) -> Self {
        let wake_at = u64::MAX;
        Self { now, wake_at }
    }

    /// Whether `deadline` has passed. If not, sets the alarm for `deadline` at the latest.
    pub fn due(&mut self, deadline: u64) -> bool {
        if self.now < deadline {
            self.wake_by(deadline);
        }
        self.now >= deadline
    }

    /// Makes the alarm ring at `deadline` or earlier.
    pub fn wake_by(&mut self, deadline: u64) {
        self.wake_at = self.wake_at.min(deadline);
    }

    /// Asks for another poll at once.
    pub fn wake_now(&mut self) {
        self.wake_at = self.now;
    }
}

/// Tells a duty cycle that its time is up, so that it can end between two service callbacks.
///
/// The agent's driver spends it once per heartbeat, from another thread. Checking it costs one
/// load, whereas reading the clock would cost a tenth of the time that a message takes.
#[derive(Clone, Debug, Default)]
pub struct Budget(Arc<AtomicBool>);

// Relaxed throughout: the flag guards no other data.
impl Budget {
    /// Tells the current duty cycle to end.
    pub fn spend(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Whether the cycle should end as soon as it can.
    #[inline]
    pub fn is_spent(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    #[inline]
    pub(crate) fn renew(&self) {
        self.0.store(false, Ordering::Relaxed);
    }
}
