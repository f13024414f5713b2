//! The store whose links are in a table with DynamoDB's API. All else stays in a SQL store.
//!
//! The table is asked only for consistent reads, queries and writes of single items, which ScyllaDB's Alternator offers
//! too. `../intents/mod.rs` says how a write of several items is made whole.

mod delegated;
mod index;
mod intents;
mod items;
mod moving;
mod plan;
mod reads;
mod setup;
mod table;
mod writes;

use std::collections::HashSet;
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use carom_engines::{Address, EngineError, Health, Progress, Result};
use carom_link::DomainId;
use carom_model::change::Change;
use carom_model::claims::{Draft, Holders};
use carom_model::history::Revision;
use carom_model::limits::TABLE_WRITERS;
use carom_model::link::{Link, LinkId};
use carom_model::list::{Filter, Index, Scan};
use parking_lot::Mutex;
use prometheus::core::Collector;
use tokio::time::Instant;

use self::intents::Intents;
pub use self::moving::move_to_table;
use self::setup::IfNew;
pub use self::setup::reach_table;
use self::table::Table;
use self::writes::Writer;
use crate::groups::InsertionQueue;
use crate::intents::{Home, SqlStore};
use crate::sql::holders_among;
use crate::traits::{Expiry, Inserted, Insertion, LinkReads, LinkWrites, Store, TagCount, Updated};

const CHECK_AGAIN_AFTER: Duration = Duration::from_secs(1);
/// The index of expiries has a growing past of emptied partitions, which is read only this often. A link that is given an
/// expiry in that past may therefore keep its target for this much longer.
const REREAD_EXPIRIES_EVERY: Duration = Duration::from_secs(3600);

pub struct DynamoStore {
    pub(crate) intents: Arc<Intents>,
    pub(crate) writer: Arc<Writer>,
    insertions: InsertionQueue,
    /// No link that expired before this second had its target, as of that instant.
    unforgotten_from: Mutex<Option<(i64, Instant)>>,
}

impl Store for DynamoStore {}

impl DynamoStore {
    /// Makes the table, if `sql` has neither links nor a table yet. A table that is in use and out of reach stops no start,
    /// since edges can be fed without it.
    pub async fn open(sql: Arc<dyn SqlStore>, address: &Address) -> Result<Self> {
        let origin = sql.installation().await?.origin;
        let intents = Arc::new(Intents::new(sql.clone(), Table::new(address).await?));
        let table = &intents.table;
        match Home::of(&*sql).await? {
            None if !sql.scan(Scan::oldest(Index::All, LinkId::NONE, 1)).await?.is_empty() => {
                return Err(EngineError::other("the store holds links: move them with `carom migrate --links`"));
            }
            None => {
                let mut header = table.check(origin, IfNew::Take).await?;
                table.change_header(&mut header, |header| header.is_in_use = true).await?;
                table.home.save(&*sql).await?;
                Home::of(&*sql).await?.map_or(Ok(()), |home| home.admits(&table.home))?;
            }
            Some(home) => match home.admits(&table.home).map(|()| table.check(origin, IfNew::Refuse))?.await {
                Err(error @ (EngineError::Down { .. } | EngineError::Busy)) => {
                    tracing::error!("{error}; links can be neither read nor changed until it answers");
                    tokio::spawn(check_until_it_passes(Arc::downgrade(&intents), origin));
                }
                outcome => _ = outcome?,
            },
        }
        tokio::spawn(intents::watch(Arc::downgrade(&intents)));
        let writer = Arc::new(Writer { intents: intents.clone(), next_micros: 0.into() });
        let ((insertions, groups), inserter) = (InsertionQueue::new(), writer.clone());
        tokio::spawn(groups.answer_side_by_side(TABLE_WRITERS, move |all| inserter.clone().insert_all(all)));
        Ok(Self { intents, writer, insertions, unforgotten_from: Mutex::default() })
    }

    pub fn health(&self) -> Arc<Health> {
        self.table().health.clone()
    }

    /// The counts of its requests and of their capacity units.
    pub fn metrics(&self) -> Vec<Box<dyn Collector>> {
        vec![Box::new(self.table().requests.clone()), Box::new(self.table().capacity_units.clone())]
    }

    fn table(&self) -> &Table {
        &self.intents.table
    }

    fn sql(&self) -> &dyn SqlStore {
        &*self.intents.sql
    }
}

async fn check_until_it_passes(intents: Weak<Intents>, origin: u64) {
    let mut last_failure = String::new();
    while let Some(intents) = intents.upgrade()
        && let Err(error) = intents.table.check(origin, IfNew::Refuse).await
    {
        if std::mem::replace(&mut last_failure, error.to_string()) != last_failure {
            tracing::error!("--links: {error}");
        }
        tokio::time::sleep(CHECK_AGAIN_AFTER).await;
    }
}

#[async_trait]
impl LinkReads for DynamoStore {
    async fn by_keys(&self, keys: Vec<Vec<u8>>) -> Result<Vec<Option<Link>>> {
        reads::by_keys(self.table(), &keys).await
    }

    async fn by_ids(&self, ids: Vec<LinkId>) -> Result<Vec<Link>> {
        reads::by_ids(self.table(), &ids).await
    }

    async fn scan(&self, scan: Scan) -> Result<Vec<Link>> {
        reads::scan(self.table(), &scan).await
    }

    async fn list(&self, filter: Filter) -> Result<Vec<Link>> {
        reads::list(self.table(), &filter).await
    }

    async fn expired(&self, before: i64, limit: usize) -> Result<Vec<Link>> {
        let (from, since) = self
            .unforgotten_from
            .lock()
            .filter(|(_, since)| since.elapsed() < REREAD_EXPIRIES_EVERY)
            .unwrap_or((i64::MIN, Instant::now()));
        let links = reads::expiring(self.table(), (from, LinkId::NONE), before, limit).await?;
        *self.unforgotten_from.lock() =
            Some((links.first().and_then(|link| link.behaviour.expires_at).unwrap_or(before), since));
        Ok(links)
    }

    async fn expiries(&self, after: Expiry, before: i64, limit: usize) -> Result<Vec<Expiry>> {
        let links = reads::expiring(self.table(), after, before, limit).await?;
        Ok(links.iter().filter_map(|link| Some((link.behaviour.expires_at?, link.id))).collect())
    }

    async fn tag_counts(&self, owner: Option<String>, tag: Option<String>) -> Result<Vec<TagCount>> {
        self.sql().tag_sums(owner, tag).await
    }

    async fn holders(&self, drafts: Arc<Vec<Draft>>) -> Result<Vec<Link>> {
        let candidates = reads::links_of(reads::candidates(self.table(), &drafts.iter().collect::<Vec<_>>()).await?);
        Ok(holders_among(&Holders::new(drafts.iter(), &candidates), &drafts, Link::clone))
    }

    async fn history(&self, link: LinkId, before_version: u64, limit: u32) -> Result<Vec<Revision>> {
        reads::history(self.table(), link, before_version, limit).await
    }

    async fn granted_visits(&self, link: LinkId, checks: Vec<u64>, since: i64) -> Result<HashSet<u64>> {
        self.sql().granted_visits(link, checks, since).await
    }

    async fn imported_clicks(&self, owner: Option<String>, domains: Vec<DomainId>, tag: Option<String>) -> Result<u64> {
        self.sql().imported_clicks(owner, domains, tag).await
    }
}

#[async_trait]
impl LinkWrites for DynamoStore {
    async fn insert(&self, insertion: Insertion) -> Result<Inserted> {
        self.insertions.insert(insertion).await
    }

    async fn update(&self, changes: Vec<Change>) -> Result<Updated> {
        // As a task of its own, it lets go of its locks even if its caller gives up.
        tokio::spawn(self.writer.clone().update(changes)).await.map_err(EngineError::other)?
    }

    async fn forget_replies(&self, before: i64) -> Result<Progress> {
        self.sql().forget_replies(before).await
    }
}
