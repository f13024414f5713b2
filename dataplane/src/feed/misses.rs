//! Handles misses: requests for codes that the edge does not hold.
//!
//! Such a code may be a link that was made a moment ago, so the edge catches up with the feed before it answers. The
//! request for that is called a barrier. It asks for every change committed so far, and for any missing keys. Waiting
//! misses are batched, and each batch shares one barrier that is sent after all of them arrived.
//!
//! A link in the archive can take a second to fetch. So the first barrier only finds out that it is there, and its visitors
//! then join a second queue, which holds up no other miss.

use std::collections::{HashSet, VecDeque};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use carom_wire::MAX_LOOKUP_KEYS;
use parking_lot::{Condvar, Mutex};

use super::replica::{Applied, Replica};
use crate::clock::Uptime;
use crate::decide::{CatchUp, Lookups};
use crate::limits::{CONTROL_TIMEOUT, WAITING_KEYS};
use crate::metrics::Metrics;
use crate::notifier::Notifier;
use crate::uplink::Uplink;
use crate::worker::Signal;

/// The outcome of a batch. It is unset while the batch waits, and holds `None` if the barrier failed.
type Outcome = Arc<OnceLock<Option<Lookups>>>;

/// A request's handle on the batch that it has joined.
pub struct PendingCatchUp(Option<Outcome>);

impl PendingCatchUp {
    pub const REFUSED: Self = Self(None);

    pub fn is_pending(&self) -> bool {
        self.0.as_ref().is_some_and(|outcome| outcome.get().is_none())
    }

    /// Whether the barrier has found the link with this key to be in the archive.
    pub fn is_archived(&self, key: &[u8]) -> bool {
        matches!(self.outcome(), CatchUp::Done(lookups) if lookups.archived.contains(key))
    }

    pub fn outcome(&self) -> CatchUp<'_> {
        let lookups = self.0.as_ref().and_then(|outcome| outcome.get()?.as_ref());
        lookups.map_or(CatchUp::Unreachable, CatchUp::Done)
    }
}

struct Batch {
    /// However many visitors wait for a key, it is here once.
    keys: HashSet<Bytes>,
    opened: Uptime,
    outcome: Outcome,
}

/// The batches that have not been sent.
pub struct Misses {
    batches: Mutex<VecDeque<Batch>>,
    joined: Condvar,
    metrics: Arc<Metrics>,
}

impl Misses {
    pub fn new(metrics: Arc<Metrics>) -> Self {
        Self { batches: Mutex::default(), joined: Condvar::new(), metrics }
    }

    /// Adds a miss to a batch, or refuses it if the queue is full. A serving core calls this, so the lock is never held
    /// across I/O.
    pub fn join<'a>(&self, keys: impl Iterator<Item = &'a [u8]>) -> PendingCatchUp {
        let keys: Vec<&[u8]> = keys.collect();
        let mut batches = self.batches.lock();
        let fits = |batch: &Batch| {
            batch.keys.len() + keys.iter().filter(|&&key| !batch.keys.contains(key)).count() <= MAX_LOOKUP_KEYS
        };
        let index = match batches.iter().position(fits) {
            Some(index) => index,
            None if batches.len() >= WAITING_KEYS / MAX_LOOKUP_KEYS => {
                self.metrics.misses_shed.fetch_add(1, Relaxed);
                return PendingCatchUp::REFUSED;
            }
            None => {
                batches.push_back(Batch { keys: HashSet::new(), opened: Uptime::read(), outcome: Outcome::default() });
                self.joined.notify_one();
                batches.len() - 1
            }
        };
        let batch = &mut batches[index];
        for key in keys {
            if !batch.keys.contains(key) {
                batch.keys.insert(Bytes::copy_from_slice(key));
            }
        }
        PendingCatchUp(Some(batch.outcome.clone()))
    }

    fn next_batch(&self, timeout: Duration) -> Option<Batch> {
        let mut batches = self.batches.lock();
        self.joined.wait_while_for(&mut batches, |batches| batches.is_empty(), timeout);
        batches.pop_front()
    }
}

/// The thread that sends the batches. It sends one at a time, so that a later batch finds what an earlier one fetched.
pub struct Resolver {
    pub misses: Arc<Misses>,
    /// See [`carom_wire::FeedRequest::skips_archive`].
    pub skips_archive: bool,
    pub replica: Arc<Mutex<Replica>>,
    pub uplink: Arc<Uplink>,
    pub metrics: Arc<Metrics>,
    pub notifiers: Vec<Arc<Notifier>>,
}

impl Resolver {
    pub fn run(self, stop: &Signal) {
        let mut failing = false;
        while !stop.is_raised() {
            let Some(batch) = self.misses.next_batch(Duration::from_secs(1)) else { continue };
            // A batch that has already waited through another's failure fails at once, and does not wait for a timeout
            // of its own.
            let timeout = if failing { CONTROL_TIMEOUT / 4 } else { CONTROL_TIMEOUT };
            let lookups = if Uptime::read().since(batch.opened) < timeout { self.resolve(&batch.keys) } else { None };
            failing = lookups.is_none();
            if failing {
                self.metrics.barrier_errors.fetch_add(1, Relaxed);
            }
            let _ = batch.outcome.set(lookups);
            self.notifiers.iter().for_each(|notifier| notifier.notify());
        }
    }

    fn resolve(&self, keys: &HashSet<Bytes>) -> Option<Lookups> {
        let asked_at = Uptime::read();
        // An edge that is this far behind would not catch up in time, and the attempt would slow down the thread that
        // follows the feed.
        if self.replica.lock().lag(asked_at) > CONTROL_TIMEOUT {
            return None;
        }
        let mut request = self.replica.lock().request(keys, asked_at);
        request.skips_archive = self.skips_archive;
        self.metrics.barriers.fetch_add(1, Relaxed);
        let reply = self.uplink.barrier(&mut request).ok()?;
        self.metrics.origin_lookups.fetch_add(request.lookups.len() as u64, Relaxed);
        let mut applied = self.replica.lock().apply(&request, &reply, asked_at).ok()?;
        // A long run of changes comes in parts.
        while applied == Applied::Behind {
            let mut more = self.replica.lock().request([], asked_at);
            if more.applied >= reply.head && more.site.is_some() {
                break;
            } else if Uptime::read().since(asked_at) > CONTROL_TIMEOUT {
                return None;
            }
            let part = self.uplink.barrier(&mut more).ok()?;
            applied = self.replica.lock().apply(&more, &part, asked_at).ok()?;
        }
        Some(self.replica.lock().answer(keys, &request, &reply, Uptime::read()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_queue_holds_each_key_once_and_refuses_beyond_its_limit() {
        let misses = Misses::new(Arc::default());
        let join = |n: usize| misses.join([&n.to_le_bytes()[..]].into_iter()).is_pending();
        assert!((0..WAITING_KEYS).all(join));
        assert!(!join(WAITING_KEYS));
        assert!(join(5) && misses.join([].into_iter()).is_pending(), "a known key and a bare barrier need no room");
        assert_eq!(misses.metrics.misses_shed.load(Relaxed), 1);
    }
}
