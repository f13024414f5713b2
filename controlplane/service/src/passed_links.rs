//! Remembers the links that each team has passed on, so that they keep their totals when that team is erased.

use std::sync::Arc;

use carom_engines::{Clock, Records};
use carom_model::change::Change;
use carom_model::limits::TOMBSTONE_STEP;
use carom_model::link::{Link, LinkId};
use carom_stats::{OwnerId, Stats, StatsKey};
use carom_store::LinkWrites;

use crate::Result;
use crate::stored_list::StoredList;

pub struct PassedLinks {
    pub records: Arc<dyn Records>,
    pub links: Arc<dyn LinkWrites>,
    pub stats: Arc<dyn Stats>,
    pub clock: Clock,
}

impl PassedLinks {
    /// Comes before the change, so a list may have a link that has stayed after all.
    pub(crate) async fn note(&self, link: &Link) -> Result<()> {
        self.of(&link.owner).put(&link.id.0.to_string(), &link.id).await
    }

    pub(crate) async fn has_any(&self, owner: &str) -> Result<bool> {
        Ok(!self.of(owner).all().await?.is_empty())
    }

    /// Has each link take over the number of the clicks that the stats keep under this former owner.
    pub(crate) async fn keep_totals(&self, owner: &str) -> Result<()> {
        let (names, ids): (Vec<String>, Vec<LinkId>) = self.of(owner).all().await?.into_iter().unzip();
        for ids in ids.chunks(TOMBSTONE_STEP) {
            // A link that has changed since it was read is left for the next round.
            loop {
                let mut links = self.links.by_ids(ids.to_vec()).await?;
                links.retain(|link| link.owner != owner && link.owners().any(|one| one == owner));
                if links.is_empty() {
                    break;
                }
                let key = |link: &Link| StatsKey { owner: OwnerId::of(owner), key: link.key() };
                let (totals, now) = (self.stats.totals(links.iter().map(key).collect()).await?, self.clock.now());
                let change = |(link, clicks)| Change::forget_owner(link, owner, clicks, now);
                self.links.update(links.into_iter().zip(totals).map(change).collect()).await?;
            }
        }
        self.of(owner).remove(names).await
    }

    fn of(&self, owner: &str) -> StoredList<LinkId> {
        StoredList::new(self.records.clone(), format!("links passed on by {owner}"))
    }
}
