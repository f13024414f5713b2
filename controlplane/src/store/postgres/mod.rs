//! The store that many control planes share, in PostgreSQL or CockroachDB.

mod claims;
mod complaints;
mod counters;
mod create;
mod import;
mod installation;
mod labels;
mod links;
mod list;
mod log;
mod moving;
mod outbox;
mod registry;
mod revise;
mod row;
mod sessions;

use std::sync::Arc;

use async_trait::async_trait;
use carom_link::{Code, DomainId, KeyBuf};
use carom_wire::Site;
use tokio::sync::{mpsc, oneshot, watch};
use tokio_postgres::Row;
use tokio_postgres::types::ToSql;

use self::list::Way;
use super::{
    Changes, ChangesQuery, Created, Creation, Filter, Grants, Installation, KnownEdge, Log, Position, Result,
    Selection, SiteChange, Store, StoreError, Stored, VisitRequest,
};
use crate::engines::{Address, Db, Part, Postgres};
use crate::keys::ApiKey;
use crate::limits::{HEAD_POLL, QUEUE_TIMEOUT, SCAN_LINKS, WRITE_QUEUE};
use crate::links::{Link, Revision};
use crate::secrets::TokenHash;

const PART: Part =
    Part { name: "store", migrations: &[include_str!("1-initial.sql"), include_str!("2-stamps-visits-webhooks.sql")] };

pub struct PostgresStore {
    database: Arc<Postgres>,
    creations: mpsc::Sender<create::Waiting>,
    hints: watch::Sender<()>,
}

impl PostgresStore {
    pub async fn open(address: &Address) -> Result<Self> {
        let database = Arc::new(Postgres::open(address, &PART).await?);
        if database.quick(async |db: Db| installation::read(&db).await).await?.is_none() {
            database.write(installation::initialise).await?;
        }
        let ((creations, queue), hints) = (mpsc::channel(WRITE_QUEUE), watch::Sender::new(()));
        tokio::spawn(create::run(database.clone(), queue, hints.clone()));
        tokio::spawn(watch_the_head(Arc::downgrade(&database), hints.clone()));
        Ok(Self { database, creations, hints })
    }

    /// For a database that has been put back to an earlier time.
    pub async fn prepare_restored(&self, now_ms: i64) -> Result<()> {
        self.leave_epoch(self.log().await?.head.epoch, Some(now_ms)).await
    }

    async fn write<T, F: Future<Output = Result<T>>>(&self, work: impl Fn(Db) -> F) -> Result<T> {
        self.database.write(work).await.inspect(|_| self.hints.send_replace(()))
    }

    /// One statement that writes, takes no turn and may be repeated. Gives the number of rows that it changed.
    async fn write_row(&self, sql: &str, values: &[&(dyn ToSql + Sync)]) -> Result<u64> {
        self.database.write_row(|db| async move { db.run(sql, values).await }).await
    }

    /// One statement that only reads.
    async fn rows(&self, sql: &str, values: &[&(dyn ToSql + Sync)]) -> Result<Vec<Row>> {
        self.database.quick(|db| async move { db.rows(sql, values).await }).await
    }
}

/// Tells of other processes' changes. CockroachDB has no `LISTEN`, and one small read serves all of this one's edges.
async fn watch_the_head(database: std::sync::Weak<Postgres>, hints: watch::Sender<()>) {
    let mut seen = None;
    while let Some(database) = database.upgrade() {
        if hints.receiver_count() > 0
            && let Ok(log) = database.quick(async |db: Db| log::state(&db).await).await
            && seen.replace(log.head) != Some(log.head)
        {
            hints.send_replace(());
        }
        tokio::time::sleep(HEAD_POLL).await;
    }
}

#[async_trait]
impl Store for PostgresStore {
    async fn installation(&self) -> Result<Installation> {
        self.database.quick(async |db: Db| installation::read(&db).await).await?.ok_or_else(damaged)
    }

    async fn create(&self, creation: Creation) -> Result<Created> {
        let (reply, outcome) = oneshot::channel();
        self.creations.send_timeout((creation, reply), QUEUE_TIMEOUT).await.map_err(|_| StoreError::Busy)?;
        outcome.await.map_err(|_| StoreError::Failed("its writer has stopped".into()))?
    }

    async fn link(&self, domain: DomainId, code: Code) -> Result<Option<Link>> {
        Ok(self.links_by_key(vec![KeyBuf::new(domain, &code, false).into_bytes()]).await?.pop().flatten())
    }

    async fn links_by_key(&self, keys: Vec<Vec<u8>>) -> Result<Vec<Option<Link>>> {
        self.database.quick(async |db: Db| links::by_keys(&db, &keys).await).await
    }

    async fn replace(&self, link: Link, by: String) -> Result<Option<Position>> {
        let links = [link];
        let (stored, head) = self.write(async |db: Db| revise::replace(&db, &links, &by).await).await?;
        Ok(stored[0].then_some(head))
    }

    async fn replace_all(&self, links: Vec<Link>, by: String) -> Result<Vec<bool>> {
        Ok(self.write(async |db: Db| revise::replace(&db, &links, &by).await).await?.0)
    }

    async fn swap_contents(&self, changes: Vec<(Link, Link)>) -> Result<u64> {
        self.write(|db| revise::swap_contents(db, &changes)).await
    }

    async fn import(&self, links: Arc<Vec<Link>>, dry_run: bool) -> Result<Vec<Option<Box<Link>>>> {
        let import = |db| import::import(db, &links, dry_run);
        if dry_run { self.database.slow(import).await } else { self.write(import).await }
    }

    async fn imported_clicks(&self, owner: Option<String>, domains: Vec<DomainId>, tag: Option<String>) -> Result<u64> {
        self.database.slow(|db| import::clicks(db, owner.as_deref(), &domains, tag.as_deref())).await
    }

    async fn index_words(&self) -> Result<bool> {
        let Some(indexed) = self.database.slow(list::read_words).await? else { return Ok(false) };
        self.write(|db| list::write_words(db, &indexed)).await
    }

    async fn history(&self, id: i64, before_version: i64, limit: u32) -> Result<Vec<Revision>> {
        self.database.slow(|db| revise::history(db, id, before_version, limit)).await
    }

    async fn spend_visits(&self, requests: Vec<VisitRequest>, now: i64) -> Result<Vec<Option<Grants>>> {
        self.write(|db| revise::spend_visits(db, &requests, now)).await
    }

    async fn destinations(&self, owner: Option<String>, mut before_id: i64) -> Result<Vec<(i64, String)>> {
        loop {
            let page = self.newest(&owner.as_deref().map_or(Way::All, Way::Owner), before_id).await?;
            let open = page.iter().filter(|link| link.block_reason.is_none() && !link.url.is_empty());
            let found: Vec<_> = open.flat_map(|link| link.urls().map(|url| (link.id, url.to_owned()))).collect();
            match page.last() {
                Some(last) if found.is_empty() => before_id = last.id,
                _ => return Ok(found),
            }
        }
    }

    async fn block(&self, found: Vec<(i64, String)>, by: String) -> Result<u64> {
        self.write(|db| revise::block(db, &found, &by)).await
    }

    async fn list(&self, filter: Filter) -> Result<Vec<Link>> {
        self.database.slow(|db| list::list(db, &filter)).await
    }

    async fn records(&self, selection: Selection) -> Result<Vec<Stored>> {
        let links = match selection {
            Selection::Before { id, pinned_only: true } => self.newest(&Way::Label(labels::PINNED.into()), id).await?,
            Selection::Before { id, pinned_only: false } => self.newest(&Way::All, id).await?,
            Selection::Keys(keys) => self.links_by_key(keys).await?.into_iter().flatten().collect(),
        };
        Ok(links.into_iter().map(Stored::from).collect())
    }

    async fn read_feed(&self, query: ChangesQuery) -> Result<Changes> {
        self.database.quick(|db| log::changes(db, &query)).await
    }

    async fn log(&self) -> Result<Log> {
        self.database.quick(async |db: Db| log::state(&db).await).await
    }

    fn hints(&self) -> watch::Receiver<()> {
        self.hints.subscribe()
    }

    async fn trim(&self, through: u64, expired_before: i64) -> Result<bool> {
        self.write(async |db: Db| Ok(log::trim(&db, through).await? | create::forget_keys(&db, expired_before).await?))
            .await
    }

    async fn leave_epoch(&self, epoch: u64, rewound_at_ms: Option<i64>) -> Result<()> {
        self.write(|db| installation::leave_epoch(db, epoch, rewound_at_ms)).await
    }

    async fn forget_expired(&self, before: i64) -> Result<bool> {
        if self.database.quick(async |db: Db| revise::some_expired(&db, before).await).await?.is_empty() {
            return Ok(false);
        }
        let forget =
            async |db: Db| revise::strip(&db, &revise::some_expired(&db, before).await?, Link::without_target).await;
        self.write(forget).await.map(|_| true)
    }

    async fn begin_erasure(&self, owner: String) -> Result<bool> {
        self.write(|db| revise::begin_erasure(db, &owner)).await
    }

    async fn erasures(&self) -> Result<Vec<String>> {
        self.database.quick(async |db: Db| db.all("SELECT owner FROM erasures", &[]).await).await
    }

    async fn erase_links(&self, owner: String) -> Result<bool> {
        self.write(|db| revise::erase_links(db, &owner)).await
    }

    async fn end_erasure(&self, owner: String) -> Result<()> {
        self.write(|db| revise::end_erasure(db, &owner)).await
    }

    async fn add_key(&self, key: ApiKey, hash: TokenHash) -> Result<()> {
        self.write(|db| registry::add_key(db, &key, &hash)).await
    }

    async fn key(&self, hash: TokenHash) -> Result<Option<ApiKey>> {
        self.rows(&format!("{} WHERE hash = $1", registry::KEYS), &[&&hash[..]])
            .await?
            .first()
            .map(registry::key)
            .transpose()
    }

    async fn keys(&self) -> Result<Vec<ApiKey>> {
        self.rows(&format!("{} ORDER BY position", registry::KEYS), &[]).await?.iter().map(registry::key).collect()
    }

    async fn remove_key(&self, id: String) -> Result<bool> {
        Ok(self.write(async |db: Db| db.run("DELETE FROM api_keys WHERE id = $1", &[&id]).await).await? > 0)
    }

    async fn site(&self) -> Result<Site> {
        self.database.quick(registry::site).await
    }

    async fn change_site(&self, change: SiteChange) -> Result<Position> {
        self.write(|db| registry::change_site(db, &change)).await
    }

    async fn next_domain_id(&self) -> Result<u32> {
        self.write(async |db: Db| counters::add(&db, counters::DOMAINS, 1).await).await.map(|id| id as u32)
    }

    async fn has_links(&self, domain: DomainId) -> Result<bool> {
        let label = labels::domain(domain).unwrap_or_default();
        Ok(!self.rows("SELECT link_id FROM labels WHERE label = $1 LIMIT 1", &[&label]).await?.is_empty())
    }

    async fn acme_account(&self, directory: String) -> Result<Option<String>> {
        let sql = "SELECT credentials FROM acme_accounts WHERE directory = $1";
        self.database.quick(async |db: Db| db.one(sql, &[&directory]).await).await
    }

    async fn save_acme_account(&self, directory: String, credentials: String) -> Result<()> {
        let sql = "INSERT INTO acme_accounts VALUES ($1, $2) ON CONFLICT (directory) DO UPDATE SET credentials = $2";
        self.write_row(sql, &[&directory, &credentials]).await.map(drop)
    }

    async fn save_edge(&self, edge: KnownEdge, is_new: bool) -> Result<bool> {
        self.database.write_row(|db| registry::save_edge(db, &edge, is_new)).await
    }

    async fn edges(&self) -> Result<Vec<KnownEdge>> {
        let mut edges: Vec<_> =
            self.rows(registry::EDGES, &[]).await?.iter().map(registry::edge).collect::<Result<_>>()?;
        // The database's order would follow its locale.
        edges.sort_by(|a, b| a.report.name.cmp(&b.report.name));
        Ok(edges)
    }

    async fn remove_edge(&self, name: String) -> Result<bool> {
        Ok(self.write(async |db: Db| db.run("DELETE FROM edges WHERE name = $1", &[&name]).await).await? > 0)
    }
}

impl PostgresStore {
    async fn newest(&self, way: &Way<'_>, before_id: i64) -> Result<Vec<Link>> {
        self.database.slow(|db| async move { list::page(&db, way, [0, before_id], false, SCAN_LINKS).await }).await
    }
}

/// The database's integers are signed. What is stored here as unsigned is below 2^63.
fn unsigned(row: &Row, column: usize) -> Result<u64> {
    Ok(row.try_get::<_, i64>(column)?.cast_unsigned())
}

fn damaged() -> StoreError {
    StoreError::Failed("a row of the store is missing or damaged".into())
}
