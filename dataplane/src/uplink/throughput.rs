//! Adapts the size of replies and the timeouts to the connection to the control plane, so that a slow connection delays
//! an edge but never stops it.

use std::time::Duration;

use crate::limits::{Bounds, REPLY_BYTES, REPLY_TIME, START_REPLY_BYTES};

/// How many bytes to ask for, so that a reply takes about [`REPLY_TIME`]. The edge then confirms and reports that often,
/// and loses little when a connection breaks.
#[derive(Clone, Copy)]
pub struct ReplyBudget(usize);

impl Default for ReplyBudget {
    fn default() -> Self {
        Self(START_REPLY_BYTES)
    }
}

impl ReplyBudget {
    pub fn bytes(self) -> u32 {
        self.0 as u32
    }

    pub fn note_reply(&mut self, size_bytes: usize, took: Duration) {
        // A short reply that came quickly says nothing about the connection.
        if size_bytes >= self.0 / 2 || took > REPLY_TIME {
            let fitting = size_bytes as f64 * REPLY_TIME.div_duration_f64(took);
            self.0 = (fitting as usize).min(4 * self.0).clamp(REPLY_BYTES.min, REPLY_BYTES.max);
        }
    }

    pub fn note_failure(&mut self) {
        self.0 = self.0.min(START_REPLY_BYTES);
    }
}

/// A timeout that doubles each time it runs out, and shrinks again as answers come quickly.
#[derive(Clone, Copy)]
pub struct AdaptiveTimeout {
    pub timeout: Duration,
    bounds: Bounds<Duration>,
}

impl AdaptiveTimeout {
    pub fn new(bounds: Bounds<Duration>) -> Self {
        Self { timeout: bounds.min, bounds }
    }

    pub fn note_answer(&mut self, took: Duration) {
        self.timeout = (took * 3).max(self.timeout * 3 / 4).clamp(self.bounds.min, self.bounds.max);
    }

    pub fn note_timeout(&mut self) {
        self.timeout = (self.timeout * 2).min(self.bounds.max);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_budget_settles_on_what_the_connection_carries_in_a_second() {
        let mut budget = ReplyBudget::default();
        for (bytes_per_second, expected) in [(1e9, REPLY_BYTES.max), (125_000.0, 125_000), (100.0, REPLY_BYTES.min)] {
            for _ in 0..4 {
                budget.note_reply(budget.0, Duration::from_secs_f64(budget.0 as f64 / bytes_per_second));
                budget.note_reply(50, Duration::ZERO);
            }
            assert!(budget.0.abs_diff(expected) <= 1, "{} at {bytes_per_second}", budget.0);
        }
    }
}
