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
pub struct Counter(AtomicU64);

impl Counter {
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
    pub clicks_served: Counter,
    pub clicks_dropped: Counter,
    latency_count: Counter,
    latency_sum_ns: Counter,
    replies: [Counter; STATUSES.len()],
    pub connections_open: Counter,
    pub connections_accepted: Counter,
    pub connections_timed_out: Counter,
    pub connections_cut_off: Counter,
    pub connections_http2: Counter,
    pub handshakes_failed: Counter,
    pub handshakes_resumed: Counter,
    pub quic_early_requests: Counter,
    pub quic_open: Counter,
    pub quic_accepted: Counter,
    pub quic_retries: Counter,
    pub quic_resets: Counter,
    pub quic_forwarded: Counter,
    pub accept_pauses: Counter,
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

/// All of the edge's metrics. Each [`Counter`] here has a single writing thread.
#[derive(Default)]
pub struct Metrics {
    pub cores: Vec<Arc<CoreMetrics>>,
    pub feed_connected: Counter,
    pub feed_errors: Counter,
    pub feed_applied: Counter,
    pub feed_confirmed: Counter,
    pub journal_errors: Counter,
    pub snapshot_swaps: Counter,
    pub snapshot_errors: AtomicU64,
    pub barriers: AtomicU64,
    pub barrier_errors: AtomicU64,
    pub origin_lookups: AtomicU64,
    pub misses_shed: AtomicU64,
    pub cache_hits: Counter,
    pub clicks_unspooled: Counter,
    pub clicks_delivered: Counter,
    pub spool_bytes: AtomicU64,
    pub spool_errors: AtomicU64,
    windows: Mutex<VecDeque<(Uptime, Window)>>,
}

impl Metrics {
    pub fn new(cores: usize) -> Self {
        Self { cores: (0..cores).map(|_| Arc::default()).collect(), ..Self::default() }
    }

    pub fn sum(&self, counter: impl Fn(&CoreMetrics) -> &Counter) -> u64 {
        self.cores.iter().map(|core| counter(core).get()).sum()
    }

    pub fn clicks_dropped(&self) -> u64 {
        self.sum(|core| &core.clicks_dropped) + self.clicks_unspooled.get()
    }
}
