//! How the background threads wait.

use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::limits::BACKOFF;

/// A flag that threads can sleep on.
#[derive(Default)]
pub struct Signal {
    raised: Mutex<bool>,
    changed: Condvar,
}

impl Signal {
    pub fn raise(&self) {
        *self.raised.lock() = true;
        self.changed.notify_all();
    }

    pub fn lower(&self) {
        *self.raised.lock() = false;
    }

    pub fn is_raised(&self) -> bool {
        *self.raised.lock()
    }

    /// Sleeps until the flag is raised or `timeout` has passed, and gives the flag.
    pub fn wait(&self, timeout: Duration) -> bool {
        let mut raised = self.raised.lock();
        self.changed.wait_while_for(&mut raised, |raised| !*raised, timeout);
        *raised
    }
}

/// Pauses that double, with jitter, so that a fleet does not return to a restarted control plane all at once.
#[derive(Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    pub fn next_pause(&mut self) -> Duration {
        let ceiling = (BACKOFF.0 * (1 << self.failures.min(16))).min(BACKOFF.1);
        self.failures = self.failures.saturating_add(1);
        ceiling.mul_f64(0.5 + fastrand::f64() / 2.0)
    }

    pub fn is_first_failure(&self) -> bool {
        self.failures == 0
    }

    pub fn reset(&mut self) {
        self.failures = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_grow_to_their_bound_and_differ() {
        let mut backoff = Backoff::default();
        let pauses: Vec<_> = (0..40).map(|_| backoff.next_pause()).collect();
        assert!(pauses[0] <= BACKOFF.0 && pauses[10..].iter().all(|pause| (BACKOFF.1 / 2..=BACKOFF.1).contains(pause)));
        assert!(pauses[10..].iter().any(|pause| *pause != pauses[10]));
    }
}
