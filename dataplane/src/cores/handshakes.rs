//! Limits the time that a core spends on TLS handshakes, so that a burst of them delays no open connection.
//!
//! A handshake costs a hundred times what a request does. A round is the time between two of the core's polls for I/O.
//! Handshakes that do not fit into their share of a round are queued, while the core polls and serves what has arrived.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::task::{Poll, Waker};
use std::time::Duration;

use crate::clock::Uptime;
use crate::limits::HANDSHAKE_SHARE;
use crate::notifier::Notifier;

#[derive(Default)]
pub struct HandshakeShare {
    /// `spent` is the time that handshakes have taken in this round. `extra` is what they may take beyond the minimum
    /// share.
    spent: Cell<Duration>,
    extra: Cell<Duration>,
    /// When the last handshake ended.
    last_ended: Cell<Uptime>,
    waiting: RefCell<VecDeque<Waker>>,
}

impl HandshakeShare {
    pub fn has_room(&self) -> bool {
        self.spent.get() < HANDSHAKE_SHARE.min + self.extra.get()
    }

    /// Runs the costly part of a handshake, and counts it against this round.
    pub fn charge<T>(&self, work: impl FnOnce() -> T) -> T {
        let began = Uptime::read();
        let (result, ended) = (work(), Uptime::read());
        // After a pause this long, either the core has been idle or other work has had its share, so the count starts
        // again.
        let is_new_round = began.since(self.last_ended.replace(ended)) >= HANDSHAKE_SHARE.min;
        self.spent.set(ended.since(began) + if is_new_round { Duration::ZERO } else { self.spent.get() });
        result
    }

    /// Calls [`charge`](Self::charge) once the round has room and all earlier handshakes have run.
    pub async fn run_when_admitted<T>(&self, notifier: &Notifier, work: impl FnOnce() -> T) -> T {
        let mut must_wait = !self.has_room() || !self.waiting.borrow().is_empty();
        poll_fn(|context| {
            if !std::mem::take(&mut must_wait) {
                return Poll::Ready(());
            }
            self.waiting.borrow_mut().push_back(context.waker().clone());
            notifier.notify();
            Poll::Pending
        })
        .await;
        let result = self.charge(work);
        if self.has_room() {
            self.wake_next();
        } else if !self.waiting.borrow().is_empty() {
            notifier.notify();
        }
        result
    }

    /// Starts a round, after the core has polled for I/O. If handshakes had to wait, they get as much time as the other
    /// work took, so that a busy core does not starve them.
    pub fn begin_round(&self, now: Uptime) {
        let rest = if self.has_room() { Duration::ZERO } else { now.since(self.last_ended.get()) };
        let is_backlogged = rest < 4 * HANDSHAKE_SHARE.max || !self.waiting.borrow().is_empty();
        self.extra.set(if is_backlogged {
            rest.min(HANDSHAKE_SHARE.max).saturating_sub(HANDSHAKE_SHARE.min)
        } else {
            Duration::ZERO
        });
        self.spent.set(Duration::ZERO);
        self.wake_next();
    }

    fn wake_next(&self) {
        self.waiting.borrow_mut().pop_front().into_iter().for_each(Waker::wake);
    }
}
