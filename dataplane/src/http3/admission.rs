//! Decides when a new QUIC client gets its handshake: at once, after a wait, or after a Retry has validated its
//! address.
//!
//! A first packet can come from a forged address, and makes the edge hold memory until the handshake times out. A Retry
//! rules that out, but costs a real visitor a round trip. So it is sent only while handshakes are being abandoned.

use std::time::Duration;

use crate::clock::Uptime;
use crate::limits::{QUIC_HANDSHAKES, STALLED_AFTER};

/// If the limit on unfinished handshakes is reached and none finishes for this long, they are taken to be abandoned.
const NO_PROGRESS_LIMIT: Duration = Duration::from_millis(500);

/// How long Retries are sent after that, so that a continuing flood need not be detected again.
const RETRY_PERIOD: Duration = Duration::from_secs(10);

#[derive(Debug, PartialEq, Eq)]
pub enum Action {
    Accept,
    Wait,
    Retry,
}

/// Tracks the handshakes of clients that have had no Retry. The others have validated addresses, so they say nothing
/// about forged ones.
pub struct Admission {
    /// The most unfinished handshakes ever allowed: half of the core's connections.
    most: usize,
    unfinished: usize,
    /// A decaying count of recently finished handshakes. It halves every [`STALLED_AFTER`].
    finished: f64,
    reviewed_at: Uptime,
    /// Since when clients have been waiting, with no handshake finished.
    blocked_since: Option<Uptime>,
    retries_until: Uptime,
}

impl Admission {
    pub fn new(connections: usize) -> Self {
        let never = Uptime::default();
        Self {
            most: connections.div_ceil(2),
            unfinished: 0,
            finished: 0.0,
            reviewed_at: never,
            blocked_since: None,
            retries_until: never,
        }
    }

    /// Decides what to do with a client whose address is not validated.
    pub fn decide(&mut self, now: Uptime) -> Action {
        // Each finished handshake raises the limit by one, so a surge of real clients doubles it with every round trip.
        if self.unfinished < self.most.min(QUIC_HANDSHAKES + self.finished as usize) {
            self.blocked_since = None;
            return Action::Accept;
        } else if now.since(*self.blocked_since.get_or_insert(now)) >= NO_PROGRESS_LIMIT {
            self.retries_until = now.after(RETRY_PERIOD);
        }
        if now < self.retries_until { Action::Retry } else { Action::Wait }
    }

    pub fn note_begun(&mut self) {
        self.unfinished += 1;
    }

    pub fn note_finished(&mut self) {
        self.unfinished -= 1;
        (self.finished, self.blocked_since) = (self.finished + 1.0, None);
    }

    pub fn note_failed(&mut self) {
        self.unfinished -= 1;
    }

    /// Decays the count, and starts sending Retries if clients are waiting while at least half of the unfinished
    /// handshakes are `stalled`, that is, older than [`STALLED_AFTER`].
    pub fn review(&mut self, stalled: usize, now: Uptime) {
        self.finished *= 0.5_f64.powf(now.since(self.reviewed_at).div_duration_f64(STALLED_AFTER));
        self.reviewed_at = now;
        if stalled > 0 && 2 * stalled >= self.unfinished && self.blocked_since.is_some() {
            self.retries_until = now.after(RETRY_PERIOD);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    /// Simulates clients that come at a steady rate for five seconds. Returns the number of Retries, and the greatest
    /// length of the queue.
    fn crowd(per_ms: usize, round_trip_ms: u64, finishes: impl Fn(usize) -> bool) -> (usize, usize) {
        let (mut admission, mut begun, mut abandoned) = (Admission::new(16_384), VecDeque::new(), Vec::new());
        let (mut waiting, mut accepted, mut retries, mut longest) = (0, 0, 0, 0);
        for ms in 0..5000 {
            let now = Uptime(0).after(Duration::from_millis(100_000 + ms));
            while begun.pop_front_if(|at| *at + round_trip_ms <= ms).is_some() {
                admission.note_finished();
            }
            admission.review(abandoned.iter().filter(|&&at| at + 1000 <= ms).count(), now);
            waiting += per_ms;
            while waiting > 0 {
                match admission.decide(now) {
                    Action::Wait => break,
                    Action::Retry => retries += 1,
                    Action::Accept => {
                        admission.note_begun();
                        accepted += 1;
                        if finishes(accepted) { begun.push_back(ms) } else { abandoned.push(ms) }
                    }
                }
                waiting -= 1;
            }
            longest = longest.max(waiting);
        }
        (retries, longest)
    }

    #[test]
    fn only_abandoned_handshakes_bring_retries() {
        assert!(matches!(crowd(2, 100, |_| true), (0, ..20)));
        assert_eq!(crowd(5, 300, |client| client % 20 != 0).0, 0);
        assert_eq!(crowd(2, 100, |_| false).0, 10_000 - QUIC_HANDSHAKES);
        assert!(crowd(2, 100, |client| client % 20 == 0).0 > 5000);
    }
}
