//! What the edge counts. Each core counts by itself, and a scrape adds them up.

mod latency;
mod text;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

pub use self::latency::Latencies;
use self::latency::Window;
use crate::clock::Uptime;

/// Every status that the edge sends, the most frequent first.
const STATUSES: [u16; 19] =
    [302, 301, 307, 308, 404, 410, 200, 303, 400, 403, 405, 408, 414, 421, 429, 431, 501, 503, 505];

/// A number that one thread writes and any may read, so it needs no atomic read-modify-write.
#[derive(Default)]
pub struct Tally(AtomicU64);

impl Tally {
    #[inline]
    pub fn increment(&self) {
        self.add(1);
    }

    #[inline]
    pub fn add(&self, amount: u64) {
        self.set(self.get() + amount);
    }

    #[inline]
    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// Aligned so that no two cores write to one cache line, or to one pair that the processor fetches together.
#[derive(Default)]
#[repr(align(128))]
pub struct CoreMetrics {
    pub clicks_served: Tally,
    pub clicks_dropped: Tally,
    latency_count: Tally,
    latency_sum_ns: Tally,
    replies: [Tally; STATUSES.len()],
    pub connections_open: Tally,
    pub connections_accepted: Tally,
    pub connections_timed_out: Tally,
    pub connections_cut_off: Tally,
    pub connections_http2: Tally,
    pub handshakes_failed: Tally,
    pub handshakes_resumed: Tally,
    pub quic_early_requests: Tally,
    pub quic_open: Tally,
    pub quic_accepted: Tally,
    pub quic_retries: Tally,
    pub quic_resets: Tally,
    pub quic_forwarded: Tally,
    pub accept_pauses: Tally,
    /// An empty sketch for the core to take, or a used one that it has left.
    latency_exchange: Mutex<Latencies>,
}

impl CoreMetrics {
    #[inline]
    pub fn count_reply(&self, status: u16) {
        if let Some(index) = STATUSES.iter().position(|&known| known == status) {
            self.replies[index].increment();
        }
    }
}

/// Each field that is not per core has one writing thread.
#[derive(Default)]
pub struct Metrics {
    pub cores: Vec<Arc<CoreMetrics>>,
    pub feed_connected: Tally,
    pub feed_errors: Tally,
    pub feed_applied: Tally,
    pub feed_confirmed: Tally,
    pub journal_errors: Tally,
    pub snapshot_swaps: Tally,
    pub snapshot_errors: AtomicU64,
    pub barriers: Tally,
    pub barrier_errors: Tally,
    pub origin_lookups: Tally,
    pub misses_shed: AtomicU64,
    pub cache_hits: Tally,
    pub clicks_unspooled: Tally,
    pub clicks_delivered: Tally,
    pub spool_bytes: AtomicU64,
    pub spool_errors: AtomicU64,
    windows: Mutex<VecDeque<(Uptime, Window)>>,
}

impl Metrics {
    pub fn new(cores: usize) -> Self {
        Self { cores: (0..cores).map(|_| Arc::default()).collect(), ..Self::default() }
    }

    pub fn sum(&self, tally: impl Fn(&CoreMetrics) -> &Tally) -> u64 {
        self.cores.iter().map(|core| tally(core).get()).sum()
    }

    pub fn clicks_dropped(&self) -> u64 {
        self.sum(|core| &core.clicks_dropped) + self.clicks_unspooled.get()
    }
}
