//! The time, as a value that is passed to the code that needs it.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub uptime: Uptime,
    pub unix_ms: i64,
}

impl Now {
    #[inline]
    pub fn unix_seconds(self) -> i64 {
        self.unix_ms / 1000
    }
}

/// Nanoseconds since the machine started. Unlike `Instant`, it keeps counting while the machine is suspended, so an
/// edge that has slept knows that its links are stale.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Uptime(pub u64);

impl Uptime {
    #[inline]
    pub fn read() -> Self {
        let time = clock_gettime(ClockId::Boottime);
        Self(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
    }

    #[inline]
    pub fn after(self, span: Duration) -> Self {
        Self(self.0.saturating_add(u64::try_from(span.as_nanos()).unwrap_or(u64::MAX)))
    }

    #[inline]
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

/// Derives the uptime and the Unix time from a single read of the clock. Make a new one now and then, to follow changes
/// to the wall clock.
#[derive(Clone, Copy)]
pub struct Clock {
    boot_unix_ns: i64,
}

impl Clock {
    pub fn synchronised() -> Self {
        let wall = clock_gettime(ClockId::Realtime);
        Self { boot_unix_ns: wall.tv_sec * 1_000_000_000 + wall.tv_nsec - Uptime::read().0 as i64 }
    }

    #[inline]
    pub fn now(self) -> Now {
        let uptime = Uptime::read();
        Now { uptime, unix_ms: (self.boot_unix_ns + uptime.0 as i64) / 1_000_000 }
    }
}
