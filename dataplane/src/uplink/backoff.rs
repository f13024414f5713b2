//! The pauses between attempts to reach the control plane.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

use crate::limits::BACKOFF;

/// Returns an endless series of pauses that double up to a bound. Each is shortened at random by up to half, so that a
/// fleet does not return to a restarted control plane all at once.
pub fn retry_pauses() -> impl Iterator<Item = Duration> {
    // backon's jitter lengthens a pause by up to its own length, so the bounds are halved.
    let halved = ExponentialBuilder::new().with_min_delay(BACKOFF.min / 2).with_max_delay(BACKOFF.max / 2);
    halved.with_jitter().without_max_times().build()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_grow_to_their_bound_and_differ() {
        let pauses: Vec<_> = retry_pauses().take(40).collect();
        assert!(pauses.len() == 40 && pauses[0] >= BACKOFF.min / 2);
        assert!(
            pauses[0] <= BACKOFF.min
                && pauses[10..].iter().all(|pause| (BACKOFF.max / 2..=BACKOFF.max).contains(pause))
        );
        assert!(pauses[10..].iter().any(|pause| *pause != pauses[10]));
    }
}
