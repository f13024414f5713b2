//! What each connection is waiting for, and since when.
//!
//! A request sets no timer. A sweep shuts down the sockets that have waited too long, which ends their pending I/O.

use std::collections::HashMap;
use std::net::IpAddr;
use std::os::fd::{BorrowedFd, RawFd};
use std::time::Duration;

use rustix::net::Shutdown;

use crate::clock::Uptime;
use crate::limits::{ADDRESS_STALLED_AFTER, LINGER, STALLED_AFTER, STALLED_PER_ADDRESS};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// For the first request, or for the rest of one.
    Reading,
    Idle,
    Writing,
    /// For the control plane, which has a time limit of its own, or for a turn at a handshake.
    Waiting,
    Lingering,
    /// For the connection to end. A TLS session may be stuck in a write of its own.
    TimedOut,
}

#[derive(Clone, Copy)]
struct Entry {
    socket: RawFd,
    phase: Phase,
    since: Uptime,
    /// Stands for the client's address, or its IPv6 /64. Zero for a trusted proxy, which speaks for many.
    client: u32,
}

impl Entry {
    fn shut_down(&mut self, direction: Shutdown, now: Uptime) {
        #[allow(unsafe_code)]
        // SAFETY: a connection removes its slot before it closes its socket, on this same thread.
        let _ = rustix::net::shutdown(unsafe { BorrowedFd::borrow_raw(self.socket) }, direction);
        (self.phase, self.since) = (Phase::TimedOut, now);
    }

    fn has_ended(&self) -> bool {
        matches!(self.phase, Phase::Lingering | Phase::TimedOut)
    }
}

#[derive(Default)]
pub struct Timeouts {
    entries: Vec<Option<Entry>>,
    free: Vec<usize>,
}

impl Timeouts {
    /// The caller must [`remove`](Self::remove) the slot before it closes `socket`.
    pub fn add(&mut self, socket: RawFd, client: Option<IpAddr>, now: Uptime) -> usize {
        let client = match client.map(|address| address.to_canonical()) {
            Some(IpAddr::V4(address)) => address.to_bits(),
            Some(IpAddr::V6(address)) => xxhash_rust::xxh3::xxh3_64(&address.octets()[..8]) as u32,
            None => 0,
        };
        let slot = self.free.pop().unwrap_or_else(|| {
            self.entries.push(None);
            self.entries.len() - 1
        });
        self.entries[slot] = Some(Entry { socket, phase: Phase::Reading, since: now, client });
        slot
    }

    pub fn remove(&mut self, slot: usize) {
        self.entries[slot] = None;
        self.free.push(slot);
    }

    pub fn len(&self) -> usize {
        self.entries.len() - self.free.len()
    }

    #[inline]
    pub fn enter(&mut self, slot: usize, phase: Phase, now: Uptime) {
        if let Some(entry) = &mut self.entries[slot] {
            (entry.phase, entry.since) = (phase, now);
        }
    }

    #[inline]
    pub fn prefetch(&self, slot: usize) {
        carom_snapshot::prefetch(&self.entries, slot);
    }

    /// Part of a request has come. If the connection was idle, the request's time starts now; otherwise it runs on.
    pub fn begin_request(&mut self, slot: usize, now: Uptime) {
        if self.entries[slot].is_some_and(|entry| entry.phase == Phase::Idle) {
            self.enter(slot, Phase::Reading, now);
        }
    }

    pub fn since(&self, slot: usize) -> Uptime {
        self.entries[slot].map(|entry| entry.since).unwrap_or_default()
    }

    pub fn has_timed_out(&self, slot: usize) -> bool {
        self.entries[slot].is_some_and(|entry| entry.phase == Phase::TimedOut)
    }

    /// Ends the waits that have passed their limit, and counts them. `short_idle` applies while room is needed.
    pub fn sweep(&mut self, now: Uptime, short_idle: Option<Duration>, idle: Duration, request: Duration) -> u64 {
        let mut ended = 0;
        for entry in self.entries.iter_mut().flatten() {
            let (limit, direction) = match entry.phase {
                Phase::Reading => (request, Shutdown::Read),
                Phase::Idle => (short_idle.map_or(idle, |short| short.min(idle)), Shutdown::Read),
                Phase::Writing => (request, Shutdown::Both),
                Phase::Lingering => (LINGER, Shutdown::Both),
                Phase::TimedOut => (request, Shutdown::Both),
                Phase::Waiting => continue,
            };
            if now.since(entry.since) >= limit {
                ended += u64::from(!entry.has_ended());
                entry.shut_down(direction, now);
            }
        }
        ended
    }

    /// For a newcomer who finds no room: ends connections whose clients have stalled, and counts them.
    ///
    /// All go of an address that has many such. Of the others the oldest eighth go, as they may be mere slow visitors.
    pub fn evict_stalled(&mut self, now: Uptime) -> u64 {
        let (many, mut by_client) = (STALLED_PER_ADDRESS.max(self.len() / 8), HashMap::<u32, usize>::new());
        let is_stalled = |entry: &&mut Entry| {
            !matches!(entry.phase, Phase::Idle | Phase::Waiting) && now.since(entry.since) >= ADDRESS_STALLED_AFTER
        };
        let mut stalled: Vec<_> = self.entries.iter_mut().flatten().filter(is_stalled).collect();
        stalled
            .iter()
            .filter(|entry| entry.client != 0)
            .for_each(|entry| *by_client.entry(entry.client).or_default() += 1);
        stalled.sort_unstable_by_key(|entry| entry.since);
        let (most, mut ended) = (stalled.len().div_ceil(8), 0);
        for (place, entry) in stalled.into_iter().enumerate() {
            let is_one_of_many = by_client.get(&entry.client).is_some_and(|&count| count >= many);
            if is_one_of_many || place < most && now.since(entry.since) >= STALLED_AFTER {
                ended += u64::from(!entry.has_ended());
                entry.shut_down(Shutdown::Both, now);
            }
        }
        ended
    }
}
