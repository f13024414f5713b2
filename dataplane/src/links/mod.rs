//! The links that an edge holds, as the serving cores see them. Reading takes no lock and writes nothing shared.

mod cache;
mod overlay;
mod site;
mod unanswered;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use arc_swap::{ArcSwap, ArcSwapOption};
use carom_link::{Key, Record};
use carom_snapshot::Snapshot;
use parking_lot::Mutex;

pub use cache::{CacheWriter, MissCache};
pub use overlay::Overlay;
pub use site::{Site, SiteFile, is_challenge};
pub use unanswered::{UnansweredVisits, VisitorOfLink};

use crate::client::Geography;
use crate::clock::Uptime;
use crate::tls::{Certificates, TicketKeys};

/// A snapshot and the changes since. They are published together, so no reader pairs an old one with a pruned overlay.
pub struct Generation {
    pub snapshot: Arc<Snapshot>,
    pub overlay: Overlay,
    /// Only beside a hot set.
    pub cache: Option<Arc<MissCache>>,
}

/// What a generation knows about a key.
pub enum Found<'a> {
    Held(Record<'a>),
    /// There is no such link, as of the last change applied.
    Absent,
    /// The snapshot is a hot set, and the store may have the link.
    Unknown,
}

impl Generation {
    pub fn new(snapshot: Arc<Snapshot>, cache: Option<Arc<MissCache>>) -> Self {
        Self { snapshot, overlay: Overlay::default(), cache }
    }

    /// Looks in the overlay, the snapshot and the miss cache. The record is lent, since a change may free it afterwards.
    #[inline]
    pub fn look_up<T>(&self, key: Key<'_>, mut then: impl FnMut(Found<'_>) -> T) -> T {
        if let Some(result) = self.overlay.with(key, |record| then(Found::Held(record))) {
            return result;
        }
        match self.snapshot.get(key) {
            Some(record) => then(Found::Held(record)),
            None if self.snapshot.summary().complete => then(Found::Absent),
            None => {
                let cached =
                    |cache: &Arc<MissCache>| cache.with(key, |bytes| Some(then(Found::Held(Record::parse(bytes)?))));
                self.cache.as_ref().and_then(cached).flatten().unwrap_or_else(|| then(Found::Unknown))
            }
        }
    }
}

/// The current generation, and how current it is.
#[derive(Default)]
pub struct Links {
    /// Empty until the edge has something that it may serve.
    pub current: ArcSwapOption<Generation>,
    pub site: Arc<ArcSwap<Site>>,
    pub geography: Arc<Geography>,
    pub certificates: Arc<Certificates>,
    pub ticket_keys: Arc<TicketKeys>,
    pub unanswered: UnansweredVisits,
    /// When the edge asked for the last head that it has applied. Zero if it never has.
    fresh_at_ns: AtomicU64,
    retired: Mutex<Vec<Arc<Generation>>>,
}

impl Links {
    pub fn publish(&self, generation: Option<Arc<Generation>>) {
        let old = self.current.swap(generation);
        let mut retired = self.retired.lock();
        // One that is served again is retired again, and two references here would keep it for ever.
        let old = old.filter(|old| !retired.iter().any(|known| Arc::ptr_eq(known, old)));
        retired.extend(old);
    }

    pub fn publish_site(&self, site: Arc<carom_wire::Site>) {
        self.certificates.set_issued(&site.certificates);
        self.site.store(Arc::new(Site::new(site)));
    }

    /// Frees the generations that the cores have let go of. Unmapping is slow, so no core may be the last holder.
    pub fn free_retired(&self) {
        let unused: Vec<_> = self.retired.lock().extract_if(.., |old| Arc::strong_count(old) == 1).collect();
        drop(unused);
    }

    pub fn mark_fresh(&self, asked_at: Uptime) {
        self.fresh_at_ns.fetch_max(asked_at.0, Ordering::Release);
    }

    /// No change that is older than this can be missing. `None` if the edge has never been fresh.
    #[inline]
    pub fn staleness(&self, now: Uptime) -> Option<Duration> {
        let fresh_at = self.fresh_at_ns.load(Ordering::Acquire);
        (fresh_at != 0).then(|| now.since(Uptime(fresh_at)))
    }

    #[inline]
    pub fn is_staler_than(&self, limit: Duration, now: Uptime) -> bool {
        self.staleness(now).is_none_or(|staleness| staleness > limit)
    }
}
