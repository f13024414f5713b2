//! How the background threads wait.

use std::time::Duration;

use crate::limits::BACKOFF;

/// Pauses that double, with jitter, so that a fleet does not return to a restarted control plane all at once.
#[derive(Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    pub fn next_pause(&mut self) -> Duration {
        let ceiling = (BACKOFF.min * (1 << self.failures.min(16))).min(BACKOFF.max);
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
        assert!(
            pauses[0] <= BACKOFF.min
                && pauses[10..].iter().all(|pause| (BACKOFF.max / 2..=BACKOFF.max).contains(pause))
        );
        assert!(pauses[10..].iter().any(|pause| *pause != pauses[10]));
    }
}
