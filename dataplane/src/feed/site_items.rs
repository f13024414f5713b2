//! The edge's copy of the site (domains, certificates and challenges), which it keeps current one item at a time.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;
use carom_wire::{ItemizedSite, Sequence, Site, SiteIndex, item_digest};

#[derive(Default)]
pub struct SiteItems {
    pub held: Arc<ItemizedSite>,
    /// False while `held` may be from before changes that a snapshot has let the edge skip.
    pub is_current: bool,
    /// `fetched` holds the next site's items that have arrived, and `wanted` the digests of those that have not.
    fetched: HashMap<u64, Bytes>,
    wanted: Vec<u64>,
}

impl SiteItems {
    pub fn sequence(&self) -> Option<Sequence> {
        self.is_current.then_some(Sequence(self.held.index.sequence))
    }

    pub fn wanted(&self) -> &[u64] {
        &self.wanted
    }

    /// Collects items of the site that `index` describes. Returns true once all have arrived, and that site is the one
    /// held.
    pub fn take(&mut self, index: &SiteIndex, items: impl IntoIterator<Item = Bytes>) -> bool {
        let listed: HashSet<_> = index.digests.iter().collect();
        // Copied, since an item would otherwise keep the whole reply that it came in alive.
        self.fetched.extend(items.into_iter().map(|item| (item_digest(&item), Bytes::copy_from_slice(&item))));
        self.fetched.retain(|digest, _| listed.contains(digest));
        let find = |digest: &u64| self.held.items.get(digest).or(self.fetched.get(digest));
        self.wanted = index.digests.iter().copied().filter(|digest| find(digest).is_none()).collect();
        if !self.wanted.is_empty() {
            return false;
        }
        let items = index.digests.iter().filter_map(|digest| Some((*digest, find(digest)?.clone()))).collect();
        *self =
            Self { held: Arc::new(ItemizedSite { index: index.clone(), items }), is_current: true, ..Self::default() };
        true
    }

    /// Takes a site that came whole, from a control plane or a journal of version 0.1.
    pub fn take_whole(&mut self, site: &Site) {
        *self = Self { held: Arc::new(ItemizedSite::of(site)), is_current: true, ..Self::default() };
    }
}
