//! Remembers what each clicked link's clicks count towards, and follows the change log to forget the links that change.

use std::sync::Arc;

use carom_engines::random::random_u64;
use carom_engines::{EngineError, Result};
use carom_model::click::Destinations;
use carom_model::feed::{Changes, ChangesQuery, Position};
use carom_model::limits::{ATTRIBUTED_LINKS, PRIMED_LINKS, SCAN_LINKS};
use carom_model::link::Link;
use carom_stats::{AgentCache, Attribution, EnrichedBatch};
use carom_store::{ChangeLog, LinkReads};
use carom_wire::{ClickBatch, Sequence};
use hashbrown::{HashMap, HashSet};
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::presenter::destinations;
use crate::primed_links::{Primed, PrimedLinks};
use crate::tag_names::TagNames;

/// A click's version and destination, which say where it went.
type Served = (u32, u16);

/// `None` stands for an unknown or erased link.
type Attributed = Option<Arc<Attribution>>;

pub struct LinkCache {
    incoming: Arc<PrimedLinks>,
    /// Those of the incoming links that the log has shown no later change to.
    primed: Primed,
    log: Arc<dyn ChangeLog>,
    store: Arc<dyn LinkReads>,
    tag_names: Arc<TagNames>,
    /// By a hash of the key, which is smaller and needs no allocation.
    links: HashMap<u128, SmallVec<[(Served, Attributed); 1]>>,
    /// Lets links with the same attribution share one allocation.
    attributions: HashSet<Arc<Attribution>>,
    agents: AgentCache,
    seed: u64,
    /// How far the change log has been read.
    followed: Position,
}

impl LinkCache {
    pub fn new(
        log: Arc<dyn ChangeLog>,
        store: Arc<dyn LinkReads>,
        tag_names: Arc<TagNames>,
        incoming: Arc<PrimedLinks>,
    ) -> Self {
        Self {
            incoming,
            primed: HashMap::new(),
            log,
            store,
            tag_names,
            links: HashMap::new(),
            attributions: HashSet::new(),
            agents: AgentCache::default(),
            seed: random_u64(),
            followed: Position { sequence: Sequence::MAX, ..Position::default() },
        }
    }

    /// Enriches the batches with what the store holds now.
    pub async fn enrich(&mut self, batches: Vec<ClickBatch>, now_ms: i64) -> Result<Vec<EnrichedBatch>> {
        self.forget_changed_links().await?;
        let mut enriched = Vec::new();
        for batch in batches {
            let attributions = self.attribute(&batch).await?;
            let batch =
                tokio::task::block_in_place(|| EnrichedBatch::new(batch, attributions, &mut self.agents, now_ms));
            enriched.push(batch.map_err(EngineError::failed)?);
        }
        Ok(enriched)
    }

    /// Forgets everything if the cache is full, or if the log no longer tells what has changed.
    async fn forget_changed_links(&mut self) -> Result<()> {
        let incoming = self.incoming.take();
        if self.primed.len() + incoming.len() > PRIMED_LINKS {
            self.primed.clear();
        }
        // A change to a link that was read before this may have been passed over already.
        let is_new = |read_after: Position| {
            read_after.epoch != self.followed.epoch || read_after.sequence >= self.followed.sequence
        };
        self.primed.extend(incoming.into_iter().filter(|(_, (_, read_after))| is_new(*read_after)));
        loop {
            let query = ChangesQuery { after: self.followed.sequence, ..ChangesQuery::default() };
            let Changes { log, entries, .. } = self.log.changes(query).await?;
            let has_no_gap = (log.trimmed..=log.head.sequence).contains(&self.followed.sequence);
            let is_full = self.links.len() >= ATTRIBUTED_LINKS || self.attributions.len() >= ATTRIBUTED_LINKS / 8;
            if log.head.epoch != self.followed.epoch || !has_no_gap || is_full {
                self.links.clear();
                self.attributions.clear();
                self.primed.retain(|_, (_, read_after)| *read_after == log.head);
                self.followed = log.head;
                return Ok(());
            }
            for entry in entries {
                self.links.remove(&self.hash(&entry.key));
                if self.primed.get(&entry.key[..]).is_some_and(|(_, read_after)| read_after.sequence.0 < entry.sequence)
                {
                    self.primed.remove(&entry.key[..]);
                }
                self.followed.sequence = Sequence(entry.sequence);
            }
            if self.followed.sequence == log.head.sequence {
                return Ok(());
            }
        }
    }

    /// Returns each click's attribution, and reads the links that are not cached.
    async fn attribute(&mut self, batch: &ClickBatch) -> Result<Vec<Attributed>> {
        let clicks: Vec<_> =
            batch.clicks().flatten().map(|click| (click.key.as_bytes(), (click.version, click.destination))).collect();
        let cached: Vec<_> = clicks.iter().map(|&click| self.cached(click)).collect();
        let mut missing: Vec<_> =
            clicks.iter().zip(&cached).filter(|(_, cached)| cached.is_none()).map(|(click, _)| *click).collect();
        missing.sort_unstable();
        missing.dedup();
        for page in missing.chunks(SCAN_LINKS) {
            let links = self.read(page.iter().map(|&(key, _)| key)).await?;
            let has_tags = links.iter().flatten().any(|link| !link.tags.is_empty());
            let renamed = if has_tags { self.tag_names.all().await? } else { Default::default() };
            for (&(key, served @ (version, destination)), mut link) in page.iter().zip(links) {
                if let Some(link) = &mut link {
                    renamed.get(&link.owner).into_iter().for_each(|names| names.translate(&mut link.tags));
                }
                let known = match link {
                    // It has been edited since the click.
                    Some(link) if (1..link.version).contains(&version.into()) => {
                        Some(destinations(&*self.store, link).await?)
                    }
                    link => link.map(|link| Destinations { link, revisions: Vec::new() }),
                };
                let attribution = known.and_then(|known| Attribution::of(&known, version, destination));
                let shared =
                    attribution.map(|attribution| self.attributions.get_or_insert(Arc::new(attribution)).clone());
                self.links.entry(self.hash(key)).or_default().push((served, shared));
            }
        }
        Ok(clicks
            .into_iter()
            .zip(cached)
            .map(|(click, cached)| cached.or_else(|| self.cached(click)).flatten())
            .collect())
    }

    async fn read(&mut self, keys: impl Iterator<Item = &[u8]> + Clone) -> Result<Vec<Option<Link>>> {
        let epoch = self.followed.epoch;
        let primed =
            keys.clone().map(|key| self.primed.remove(key).filter(|(_, read_after)| read_after.epoch == epoch));
        let primed: Vec<_> = primed.map(|primed| primed.map(|(link, _)| link)).collect();
        let others: Vec<_> =
            keys.zip(&primed).filter(|(_, link)| link.is_none()).map(|(key, _)| key.to_vec()).collect();
        let mut others = if others.is_empty() { Vec::new() } else { self.store.by_keys(others).await? }.into_iter();
        Ok(primed.into_iter().map(|link| link.or_else(|| others.next().flatten())).collect())
    }

    #[inline]
    fn cached(&self, (key, served): (&[u8], Served)) -> Option<Attributed> {
        self.links.get(&self.hash(key))?.iter().find(|known| known.0 == served).map(|known| known.1.clone())
    }

    fn hash(&self, key: &[u8]) -> u128 {
        xxh3_128_with_seed(key, self.seed)
    }
}
