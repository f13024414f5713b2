//! The overlay: the links that have changed since the snapshot. It has one writer, and its readers never wait.

use std::sync::atomic::{AtomicBool, Ordering};

use carom_link::{Key, Record};
use carom_wire::Sequence;

use crate::hasher::KeyHasher;

/// Shards keep each resize short. They are few, because each map has a collector that every reader registers with.
const SHARDS: usize = 4;

#[derive(Default)]
pub struct Overlay {
    shards: [papaya::HashMap<Box<[u8]>, Change, KeyHasher>; SHARDS],
    /// Lets a look-up skip the maps while there is nothing in them.
    used: AtomicBool,
}

struct Change {
    sequence: Sequence,
    record: Box<[u8]>,
}

impl Overlay {
    #[inline]
    pub fn with<T>(&self, key: Key<'_>, then: impl FnOnce(Record<'_>) -> T) -> Option<T> {
        if !self.used.load(Ordering::Acquire) {
            return None;
        }
        let shard = self.shard(key).pin();
        Record::parse(&shard.get(key.as_bytes())?.record).map(then)
    }

    pub fn contains(&self, key: Key<'_>) -> bool {
        self.with(key, |_| ()).is_some()
    }

    /// Stores a change. Every core sees it from the moment that this returns.
    pub fn insert(&self, key: Key<'_>, sequence: Sequence, record: &[u8]) {
        if !self.used.load(Ordering::Relaxed) {
            self.used.store(true, Ordering::SeqCst);
        }
        self.shard(key).pin().insert(key.as_bytes().into(), Change { sequence, record: record.into() });
    }

    /// Visits the key, sequence number and record of every change, in no order.
    pub fn for_each(&self, mut visit: impl FnMut(Key<'_>, Sequence, &[u8])) {
        for shard in &self.shards {
            for (key, change) in &shard.pin() {
                visit(Key::from_bytes(key), change.sequence, &change.record);
            }
        }
    }

    pub fn len(&self) -> usize {
        self.shards.iter().map(papaya::HashMap::len).sum()
    }

    /// Picks a shard by a cheap sum. Even if that fills the shards unevenly, they are no slower than a single map.
    #[inline]
    fn shard(&self, key: Key<'_>) -> &papaya::HashMap<Box<[u8]>, Change, KeyHasher> {
        let sum: usize = key.as_bytes().iter().rev().take(2).map(|&byte| usize::from(byte)).sum();
        &self.shards[sum % SHARDS]
    }
}
