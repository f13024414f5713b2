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
use carom_wire::VisitorKey;
use parking_lot::Mutex;

pub use cache::{CacheWriter, MissCache};
pub use overlay::Overlay;
pub use site::{Site, SiteFile, is_challenge};
pub use unanswered::{UnansweredVisits, VisitorOfLink};

use crate::client::Geography;
use crate::clock::Uptime;
use crate::tls::{Certificates, TicketKeys};

/// A snapshot and the changes since. They are published together, so no reader pairs an old snapshot with an overlay
/// that was emptied for a new one.
pub struct Generation {
    pub snapshot: Arc<Snapshot>,
    pub overlay: Overlay,
    /// Present only if the snapshot is a hot set.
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

    /// Looks in the overlay, the snapshot and the miss cache. The record is only lent to `then`, since a change may
    /// free it afterwards.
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

/// What all serving cores read: the current links, how up to date they are, and the domains and certificates.
#[derive(Default)]
pub struct Links {
    /// `None` until the edge has links that it may serve.
    pub current: ArcSwapOption<Generation>,
    pub site: Arc<ArcSwap<Site>>,
    pub geography: Arc<Geography>,
    pub certificates: Arc<Certificates>,
    pub ticket_keys: Arc<TicketKeys>,
    /// `None` until a control plane has sent it.
    pub visitor_key: Arc<ArcSwapOption<VisitorKey>>,
    pub unanswered: UnansweredVisits,
    /// When the edge sent the last request whose reply it has fully applied. It had every change committed before then.
    /// Zero if there has been none.
    fresh_at_ns: AtomicU64,
    retired: Mutex<Vec<Arc<Generation>>>,
}

impl Links {
    pub fn publish(&self, generation: Option<Arc<Generation>>) {
        let old = self.current.swap(generation);
        let mut retired = self.retired.lock();
        // A generation that is published twice is retired twice, and with two references here it would never be freed.
        let old = old.filter(|old| !retired.iter().any(|known| Arc::ptr_eq(known, old)));
        retired.extend(old);
    }

    pub fn publish_site(&self, site: Arc<carom_wire::Site>) {
        self.certificates.set_issued(&site.certificates);
        self.site.store(Arc::new(Site::new(site)));
    }

    /// Frees the generations that no core uses any more. Unmapping is slow, so a core must never hold the last
    /// reference.
    pub fn free_retired(&self) {
        let unused: Vec<_> = self.retired.lock().extract_if(.., |old| Arc::strong_count(old) == 1).collect();
        drop(unused);
    }

    pub fn mark_fresh(&self, asked_at: Uptime) {
        self.fresh_at_ns.fetch_max(asked_at.0, Ordering::Release);
    }

    /// Returns the age of the oldest change that the edge could be missing, or `None` if it has never caught up.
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
