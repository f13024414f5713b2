//! The miss cache: links that the snapshot lacks and that visitors have asked for, admitted by frequency (W-TinyLFU).
//! An edge has one only if its snapshot is a hot set, which holds just the most popular links.
//!
//! Every new link enters a small window, so a burst of requests for it costs one look-up. When it leaves the window, it
//! displaces a cached link only if it is asked for more often, so a crawler evicts nothing popular. The frequencies are
//! counted from the stream of clicks, so the serving cores write nothing.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed};

use carom_link::Key;

use crate::hasher::KeyHasher;

/// What an entry takes beyond its key and record: the map's slot, the queue's slot and three allocations.
const ENTRY_OVERHEAD_BYTES: usize = 128;

/// The sketch has this many counters for each link that fits, and halves them after half as many events.
const COUNTERS_PER_LINK: u64 = 16;
const FINGERPRINTS_PER_LINK: u64 = 4;
const TYPICAL_LINK_BYTES: u64 = 256;
const COUNTER_MAX: u8 = 15;

/// The part of the cache that the serving cores read.
pub struct MissCache {
    map: papaya::HashMap<Box<[u8]>, Box<[u8]>, KeyHasher>,
    /// A count-min sketch. A lost update between its two writers only blurs an estimate.
    counters: Box<[AtomicU8]>,
    events: AtomicUsize,
    hasher: KeyHasher,
}

impl MissCache {
    #[inline]
    pub fn with<T>(&self, key: Key<'_>, then: impl FnOnce(&[u8]) -> T) -> Option<T> {
        self.map.pin().get(key.as_bytes()).map(|record| then(record))
    }

    pub fn len(&self) -> usize {
        self.map.len()
    }

    /// Counts a click towards its link's frequency, and returns whether the cache holds that link.
    pub fn note_click(&self, key: Key<'_>) -> bool {
        let held = self.with(key, |_| ()).is_some();
        if held {
            self.count(key.as_bytes());
        }
        held
    }

    fn count(&self, key: &[u8]) {
        let lowest = self.frequency(key);
        for counter in self.counters_of(key).filter(|counter| lowest < COUNTER_MAX && counter.load(Relaxed) == lowest) {
            counter.store(lowest + 1, Relaxed);
        }
        if (self.events.fetch_add(1, Relaxed) + 1).is_multiple_of(self.counters.len() / 2) {
            self.counters.iter().for_each(|counter| counter.store(counter.load(Relaxed) / 2, Relaxed));
        }
    }

    fn frequency(&self, key: &[u8]) -> u8 {
        self.counters_of(key).map(|counter| counter.load(Relaxed)).min().unwrap_or(0)
    }

    fn counters_of(&self, key: &[u8]) -> impl Iterator<Item = &AtomicU8> {
        let hash = self.hasher.hash(key);
        (0..4).map(move |row| &self.counters[hash.wrapping_add(row * (hash >> 32 | 1)) as usize % self.counters.len()])
    }
}

/// The part of the cache that decides which links stay. Only the replica uses it.
pub struct CacheWriter {
    pub cache: Arc<MissCache>,
    window: Queue,
    main: Queue,
    /// Fingerprints of recent look-ups. Unlike the sketch, this does not mistake a crawler's single visit for several.
    doorkeeper: Box<[u32]>,
}

struct CacheEntry {
    key: Box<[u8]>,
    size_bytes: i64,
    /// The link had been looked up before. Only such a link may displace another.
    has_returned: bool,
}

/// Entries in order of arrival. One whose link a change has removed stays queued, and is evicted without a contest when
/// it reaches the front.
struct Queue {
    entries: VecDeque<CacheEntry>,
    free_bytes: i64,
}

impl Queue {
    fn new(size_bytes: u64) -> Self {
        Self { entries: VecDeque::new(), free_bytes: size_bytes as i64 }
    }

    fn push(&mut self, entry: CacheEntry) {
        self.free_bytes -= entry.size_bytes;
        self.entries.push_back(entry);
    }

    fn pop(&mut self) -> Option<CacheEntry> {
        self.entries.pop_front().inspect(|entry| self.free_bytes += entry.size_bytes)
    }
}

impl CacheWriter {
    pub fn new(size_bytes: u64) -> Self {
        let links = (size_bytes / TYPICAL_LINK_BYTES).max(64);
        let cache = MissCache {
            map: papaya::HashMap::default(),
            counters: (0..links * COUNTERS_PER_LINK).map(|_| AtomicU8::new(0)).collect(),
            events: AtomicUsize::new(0),
            hasher: KeyHasher::default(),
        };
        let window_bytes = size_bytes / 20;
        Self {
            cache: Arc::new(cache),
            window: Queue::new(window_bytes),
            main: Queue::new(size_bytes - window_bytes),
            doorkeeper: vec![0; (links * FINGERPRINTS_PER_LINK) as usize].into(),
        }
    }

    pub fn insert(&mut self, key: Key<'_>, record: &[u8]) {
        let key = key.as_bytes();
        if self.cache.map.pin().insert(key.into(), record.into()).is_some() {
            return;
        }
        let hash = self.cache.hasher.hash(key);
        let (slot, fingerprint) = (hash as usize % self.doorkeeper.len(), (hash >> 32) as u32);
        let has_returned = std::mem::replace(&mut self.doorkeeper[slot], fingerprint) == fingerprint;
        if has_returned {
            // A link that leaves the window before its clicks are seen would otherwise never build up a frequency.
            self.cache.count(key);
        }
        let size_bytes = (2 * key.len() + record.len() + ENTRY_OVERHEAD_BYTES) as i64;
        self.window.push(CacheEntry { key: key.into(), size_bytes, has_returned });
        while self.window.free_bytes < 0
            && self.window.entries.len() > 1
            && let Some(candidate) = self.window.pop()
        {
            self.promote(candidate);
        }
    }

    pub fn remove(&mut self, key: Key<'_>) {
        self.cache.map.pin().remove(key.as_bytes());
    }

    fn promote(&mut self, candidate: CacheEntry) {
        let map = self.cache.map.pin();
        let claim = if candidate.has_returned { self.cache.frequency(&candidate.key) } else { 0 };
        while self.main.free_bytes < candidate.size_bytes {
            match self.main.pop() {
                Some(victim) if !map.contains_key(&victim.key) || self.cache.frequency(&victim.key) < claim => {
                    map.remove(&victim.key);
                }
                winner => {
                    winner.into_iter().for_each(|winner| self.main.push(winner));
                    map.remove(&candidate.key);
                    return;
                }
            }
        }
        self.main.push(candidate);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Asks for a link as a visitor would, and says whether the cache had it.
    fn visit(cache_writer: &mut CacheWriter, code: &str) -> bool {
        let key = Key::from_bytes(code.as_bytes());
        let hit = cache_writer.cache.with(key, |_| ()).is_some();
        if !hit {
            cache_writer.insert(key, &[0; 100]);
        }
        cache_writer.cache.note_click(key);
        hit
    }

    fn hit_rate(cache_writer: &mut CacheWriter, rng: &mut fastrand::Rng, set: &str, crawl: bool) -> f64 {
        let hits = (0..100_000).filter(|n| {
            if crawl {
                visit(cache_writer, &format!("cold{n}"));
            }
            visit(cache_writer, &format!("{set}{}", rng.usize(..1500)))
        });
        hits.count() as f64 / 1000.0
    }

    #[test]
    fn a_sweep_of_cold_links_costs_the_hot_ones_less_than_a_point_and_stays_within_the_size() {
        let (mut cache_writer, mut rng) = (CacheWriter::new(2000 * 256), fastrand::Rng::with_seed(4));
        hit_rate(&mut cache_writer, &mut rng, "hot", false);
        let before = hit_rate(&mut cache_writer, &mut rng, "hot", false);
        let during = hit_rate(&mut cache_writer, &mut rng, "hot", true);
        assert!(before > 99.0 && before - during < 1.0, "{before} and then {during}");
        assert!(cache_writer.cache.len() <= 2000 * 256 / 228);
    }

    #[test]
    fn links_that_become_popular_displace_those_that_were() {
        let (mut cache_writer, mut rng) = (CacheWriter::new(2000 * 256), fastrand::Rng::with_seed(5));
        hit_rate(&mut cache_writer, &mut rng, "old", false);
        hit_rate(&mut cache_writer, &mut rng, "new", false);
        assert!(hit_rate(&mut cache_writer, &mut rng, "new", false) > 99.0);
    }
}
