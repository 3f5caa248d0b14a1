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

/// A moment on a process's monotonic clock. Adding nanoseconds gives a later one, and two differ by
/// nanoseconds. It means nothing to another process, so it is never sent or stored.
#[derive(Copy, Clone, Debug, Default, Eq, PartialEq, Ord, PartialOrd)]
pub struct Instant(u64);

impl Instant {
    /// The clock's start. A deadline here is always due.
    pub const ZERO: Self = Self(0);
    /// A deadline that never comes.
    pub const NEVER: Self = Self(u64::MAX);

    /// So many nanoseconds after the clock's start.
    #[inline]
    pub const fn from_nanos(nanoseconds: u64) -> Self {
        Self(nanoseconds)
    }

    /// The nanoseconds since the clock's start.
    #[inline]
    pub const fn as_nanos(self) -> u64 {
        self.0
    }

    /// The nanoseconds since `earlier`, or 0 if that is later.
    #[inline]
    pub fn since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }

    /// So many nanoseconds later, or [`NEVER`](Self::NEVER).
    #[inline]
    pub fn saturating_add(self, nanoseconds: u64) -> Self {
        Self(self.0.saturating_add(nanoseconds))
    }

    /// So many nanoseconds earlier, or [`ZERO`](Self::ZERO).
    #[inline]
    pub fn saturating_sub(self, nanoseconds: u64) -> Self {
        Self(self.0.saturating_sub(nanoseconds))
    }
}

impl std::ops::Add<u64> for Instant {
    type Output = Self;

    #[inline]
    fn add(self, nanoseconds: u64) -> Self {
        Self(self.0 + nanoseconds)
    }
}

impl std::ops::Sub for Instant {
    type Output = u64;

    #[inline]
    fn sub(self, earlier: Self) -> u64 {
        self.0 - earlier.0
    }
}

/// A duration in nanoseconds.
pub fn nanoseconds(duration: Duration) -> u64 {
    // Capped so that sums of a few times cannot overflow.
    duration.as_nanos().min(1 << 60) as u64
}

/// The current time, and the earliest time at which the caller must poll again.
#[derive(Copy, Clone, Debug)]
pub struct Alarm {
    /// Monotonic time.
    pub now: Instant,
    /// When to poll again if nothing arrives.
    pub wake_at: Instant,
}

impl Alarm {
    /// An alarm that is not yet set.
    pub fn at(now: Instant) -> Self {
        let wake_at = Instant::NEVER;
        Self { now, wake_at }
    }

    /// Whether `deadline` has passed. If not, sets the alarm for `deadline` at the latest.
    pub fn due(&mut self, deadline: Instant) -> bool {
        if self.now < deadline {
            self.wake_by(deadline);
        }
        self.now >= deadline
    }

    /// Makes the alarm ring at `deadline` or earlier.
    pub fn wake_by(&mut self, deadline: Instant) {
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
