//! What each connection is waiting for, and since when.
//!
//! A request sets no timer. A sweep shuts down the sockets that have waited too long, which ends their pending I/O.

use std::os::fd::{BorrowedFd, RawFd};
use std::time::Duration;

use rustix::net::Shutdown;

use crate::clock::Uptime;
use crate::limits::LINGER;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// For the first request, or for the rest of one.
    Reading,
    Idle,
    Writing,
    /// For the control plane, which has a time limit of its own.
    Waiting,
    Lingering,
    /// For the connection to end. A TLS session may be stuck in a write of its own.
    TimedOut,
}

#[derive(Clone, Copy)]
struct Watch {
    socket: RawFd,
    phase: Phase,
    since: Uptime,
}

#[derive(Default)]
pub struct Timeouts {
    watches: Vec<Option<Watch>>,
    free: Vec<usize>,
}

impl Timeouts {
    /// The caller must [`remove`](Self::remove) the slot before it closes `socket`.
    pub fn add(&mut self, socket: RawFd, now: Uptime) -> usize {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.watches.push(None);
            self.watches.len() - 1
        });
        self.watches[slot] = Some(Watch { socket, phase: Phase::Reading, since: now });
        slot
    }

    pub fn remove(&mut self, slot: usize) {
        self.watches[slot] = None;
        self.free.push(slot);
    }

    pub fn len(&self) -> usize {
        self.watches.len() - self.free.len()
    }

    #[inline]
    pub fn enter(&mut self, slot: usize, phase: Phase, now: Uptime) {
        if let Some(watch) = &mut self.watches[slot] {
            (watch.phase, watch.since) = (phase, now);
        }
    }

    #[inline]
    pub fn prefetch(&self, slot: usize) {
        carom_snapshot::prefetch(&self.watches, slot);
    }

    /// Part of a request has come. If the connection was idle, the request's time starts now; otherwise it runs on.
    pub fn begin_request(&mut self, slot: usize, now: Uptime) {
        if self.watches[slot].is_some_and(|watch| watch.phase == Phase::Idle) {
            self.enter(slot, Phase::Reading, now);
        }
    }

    pub fn has_timed_out(&self, slot: usize) -> bool {
        self.watches[slot].is_some_and(|watch| watch.phase == Phase::TimedOut)
    }

    /// Ends the waits that have passed their limit, and counts them. `short_idle` applies while room is needed.
    pub fn sweep(&mut self, now: Uptime, short_idle: Option<Duration>, idle: Duration, request: Duration) -> u64 {
        let mut ended = 0;
        for watch in self.watches.iter_mut().flatten() {
            let (limit, direction) = match watch.phase {
                Phase::Reading => (request, Shutdown::Read),
                Phase::Idle => (short_idle.map_or(idle, |short| short.min(idle)), Shutdown::Read),
                Phase::Writing => (request, Shutdown::Both),
                Phase::Lingering => (LINGER, Shutdown::Both),
                Phase::TimedOut => (request, Shutdown::Both),
                Phase::Waiting => continue,
            };
            if now.since(watch.since) >= limit {
                #[allow(unsafe_code)]
                // SAFETY: a connection removes its slot before it closes its socket, on this same thread.
                let _ = rustix::net::shutdown(unsafe { BorrowedFd::borrow_raw(watch.socket) }, direction);
                ended += u64::from(!matches!(watch.phase, Phase::Lingering | Phase::TimedOut));
                (watch.phase, watch.since) = (Phase::TimedOut, now);
            }
        }
        ended
    }
}
