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
    /// Waiting for the first request, or for the rest of one.
    Reading,
    Idle,
    Writing,
    /// Waiting for the control plane, which has a time limit of its own, or in the queue of handshakes.
    Waiting,
    Lingering,
    /// The socket has been shut down, and its task has yet to end. A TLS session may still be stuck in a write.
    TimedOut,
}

#[derive(Clone, Copy)]
struct Entry {
    socket: RawFd,
    phase: Phase,
    since: Uptime,
    /// The client's IPv4 address, or a hash of its IPv6 /64. It is zero for a trusted proxy, which carries many
    /// clients.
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

    /// Notes that part of a request has arrived. If the connection was idle, the request's timeout starts now;
    /// otherwise it keeps running.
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

    /// Shuts down the connections that have waited too long, and returns their number. `short_idle` shortens the idle
    /// timeout while the core is full or draining.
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

    /// Makes room for a new connection by shutting down those whose clients have stalled, and returns their number.
    ///
    /// An address with many stalled connections loses them all. Of the others only the oldest eighth are ended, since
    /// they may just be slow visitors.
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
