//! The real clocks.

use rustix::time::{ClockId, clock_gettime};
use viesti_core::types::{Instant, SECOND};

/// The real clocks. Only the drivers hold one.
pub(crate) struct Clock {
    started_at: u64,
}

impl Clock {
    pub(crate) fn start() -> Self {
        Self { started_at: read(ClockId::Monotonic) }
    }

    #[inline]
    pub(crate) fn now(&self) -> Instant {
        Instant::from_nanos(read(ClockId::Monotonic).saturating_sub(self.started_at))
    }

    #[inline]
    pub(crate) fn wall_ns() -> u64 {
        // Read through the C library, so that libfaketime can simulate a wrong wall clock.
        let since = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
        since
            .as_secs()
            .saturating_mul(SECOND)
            .saturating_add(since.subsec_nanos().into())
            .min(1 << 63)
    }
}

/// Calls the vDSO directly: every duty cycle reads the clock, and `std` would add two calls.
#[inline]
fn read(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    let seconds = u64::try_from(time.tv_sec).unwrap_or(0);
    seconds.saturating_mul(SECOND).saturating_add(time.tv_nsec as u64).min(1 << 63)
}
