//! Remembers the filings of the links that have been clicked, and follows the change log to forget those that change.

use std::sync::Arc;

use carom_wire::ClickBatch;
use hashbrown::{HashMap, HashSet};
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::describe::{Described, Filing, KnownAgents};
use crate::limits::{FILED_LINKS, SCAN_LINKS};
use crate::secrets::random_u64;
use crate::store::{Position, Result, Store, StoreError};

pub struct Directory {
    store: Arc<dyn Store>,
    /// By a hash of the key, which is smaller and needs no allocation.
    links: HashMap<u128, Option<Arc<Filing>>>,
    filings: HashSet<Arc<Filing>>,
    agents: KnownAgents,
    seed: u64,
    followed: Position,
}

impl Directory {
    pub fn new(store: Arc<dyn Store>) -> Self {
        let followed = Position { sequence: u64::MAX, ..Position::default() };
        Self {
            store,
            links: HashMap::new(),
            filings: HashSet::new(),
            agents: KnownAgents::default(),
            seed: random_u64(),
            followed,
        }
    }

    /// Describes the batches as of the store's present state.
    pub async fn describe(&mut self, batches: Vec<ClickBatch>) -> Result<Vec<Described>> {
        self.follow().await?;
        let mut described = Vec::new();
        for batch in batches {
            let filings = self.file(&batch).await?;
            let now_ms = jiff::Timestamp::now().as_millisecond();
            let batch = tokio::task::block_in_place(|| Described::new(batch, filings, &mut self.agents, now_ms));
            described.push(batch.map_err(|error| StoreError::Failed(error.to_string()))?);
        }
        Ok(described)
    }

    async fn follow(&mut self) -> Result<()> {
        loop {
            let changes = self.store.changes(self.followed.sequence, Vec::new()).await?;
            let follows_on = (changes.log.trimmed..=changes.log.head.sequence).contains(&self.followed.sequence);
            let is_crowded = self.links.len() >= FILED_LINKS || self.filings.len() >= FILED_LINKS / 8;
            if changes.log.head.epoch != self.followed.epoch || !follows_on || is_crowded {
                self.links.clear();
                self.filings.clear();
                self.followed = changes.log.head;
                return Ok(());
            }
            for entry in changes.entries {
                self.links.remove(&self.hash(&entry.key));
                self.followed.sequence = entry.sequence;
            }
            if self.followed.sequence == changes.log.head.sequence {
                return Ok(());
            }
        }
    }

    async fn file(&mut self, batch: &ClickBatch) -> Result<Vec<Option<Arc<Filing>>>> {
        let keys: Vec<&[u8]> = batch.clicks().flatten().map(|click| click.key.as_bytes()).collect();
        let known: Vec<_> = keys.iter().map(|key| self.links.get(&self.hash(key)).cloned()).collect();
        let mut unknown: Vec<&[u8]> =
            keys.iter().zip(&known).filter(|(_, known)| known.is_none()).map(|(key, _)| *key).collect();
        unknown.sort_unstable();
        unknown.dedup();
        for page in unknown.chunks(SCAN_LINKS) {
            let links = self.store.links_by_key(page.iter().map(|key| key.to_vec()).collect()).await?;
            for (key, link) in page.iter().zip(links) {
                let filing = link.as_ref().and_then(Filing::of);
                let filing = filing.map(|filing| self.filings.get_or_insert(Arc::new(filing)).clone());
                self.links.insert(self.hash(key), filing);
            }
        }
        let filing =
            |(key, known): (&[u8], Option<_>)| known.or_else(|| self.links.get(&self.hash(key)).cloned()).flatten();
        Ok(keys.into_iter().zip(known).map(filing).collect())
    }

    fn hash(&self, key: &[u8]) -> u128 {
        xxh3_128_with_seed(key, self.seed)
    }
}
