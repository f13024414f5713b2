//! The embedded store.

mod codes;
mod complaints;
mod create;
mod import;
mod installation;
mod links;
mod list;
mod log;
mod outbox;
mod registry;
mod reuse;
mod revise;
mod rows;
mod sessions;
mod site;
mod tombstones;

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use carom_link::{Code, DomainId};
use carom_wire::Site;
use tokio::sync::watch;

use self::codes::Codes;
pub use self::installation::prepare_restored;
use super::{
    Changes, ChangesQuery, Created, Creation, Filter, Grants, Installation, KnownEdge, Log, Position, Result,
    Selection, SiteChange, Store, Stored, VisitRequest,
};
use crate::background::Board;
use crate::codes::{Leases, Ledger};
use crate::database::{Database, Schema};
use crate::keys::ApiKey;
use crate::links::{Link, Revision};
use crate::secrets::TokenHash;

pub const SCHEMA: Schema = Schema {
    file_name: "store.db",
    application_id: i32::from_be_bytes(*b"CRMs"),
    // The cache is small, since a commit that splits a page walks all of it. The long WAL spreads a checkpoint's cost.
    // What is deleted is overwritten, or an erased target would stay in the file. The tables are those of `reuse`.
    tuning: "PRAGMA page_size = 4096; PRAGMA cache_size = -8192; PRAGMA wal_autocheckpoint = 8192;
        PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY;
        CREATE TEMP TABLE waiting (hash INTEGER, link_id INTEGER, PRIMARY KEY (hash, link_id)) WITHOUT ROWID;
        CREATE TEMP TABLE sweep AS SELECT 0 AS seen, 0 AS seen_at_lap, 0 AS size, -9223372036854775808 AS hash;",
    niceness: 0,
    migrations: &[include_str!("1-initial.sql"), include_str!("2-stamps-visits-webhooks.sql")],
};

pub struct SqliteStore(Database);

impl SqliteStore {
    pub async fn open(directory: &Path) -> Result<Self> {
        let database = Database::open(&SCHEMA, directory)?;
        // Asked first, so that a server on a full disk still starts and feeds its edges.
        if database.quick.read(installation::read).await.is_err() {
            database.write(installation::initialise).await?;
        }
        Ok(Self(database))
    }

    /// One page, oldest first, with the tombstones.
    pub async fn every_link(&self, after_id: i64) -> Result<Vec<Link>> {
        self.0.slow.read(move |db| links::after(db, after_id)).await
    }
}

#[async_trait]
impl Store for SqliteStore {
    async fn installation(&self) -> Result<Installation> {
        self.0.quick.read(installation::read).await
    }

    async fn create(&self, creation: Creation) -> Result<Created> {
        self.0.write(move |db| create::create(db, &creation)).await
    }

    async fn link(&self, domain: DomainId, code: Code) -> Result<Option<Link>> {
        self.0.quick.read(move |db| Codes::of(db)?.find(domain, code.as_str())).await
    }

    async fn links_by_key(&self, keys: Vec<Vec<u8>>) -> Result<Vec<Option<Link>>> {
        self.0
            .quick
            .read(move |db| Codes::of(db).and_then(|codes| keys.iter().map(|key| codes.find_by_key(key)).collect()))
            .await
    }

    async fn replace(&self, link: Link, by: String) -> Result<Option<Position>> {
        self.0.write(move |db| revise::replace(db, &link, &by)).await
    }

    async fn replace_all(&self, links: Vec<Link>, by: String) -> Result<Vec<bool>> {
        self.0.write(move |db| links.iter().map(|link| Ok(revise::replace(db, link, &by)?.is_some())).collect()).await
    }

    async fn swap_contents(&self, changes: Vec<(Link, Link)>) -> Result<u64> {
        self.0.write(move |db| links::swap_contents(db, &changes)).await
    }

    async fn import(&self, links: Arc<Vec<Link>>, dry_run: bool) -> Result<Vec<Option<Box<Link>>>> {
        self.0.write(move |db| import::import(db, &links, dry_run)).await
    }

    async fn imported_clicks(&self, owner: Option<String>, domains: Vec<DomainId>, tag: Option<String>) -> Result<u64> {
        self.0.slow.read(move |db| import::clicks(db, owner.as_deref(), &domains, tag.as_deref())).await
    }

    async fn index_words(&self) -> Result<bool> {
        let Some(indexed) = self.0.slow.read(list::read_words).await? else { return Ok(false) };
        self.0.write(move |db| list::write_words(db, &indexed)).await
    }

    async fn history(&self, id: i64, before_version: i64, limit: u32) -> Result<Vec<Revision>> {
        self.0.slow.read(move |db| revise::history(db, id, before_version, limit)).await
    }

    async fn spend_visits(&self, requests: Vec<VisitRequest>, now: i64) -> Result<Vec<Option<Grants>>> {
        self.0.write(move |db| revise::spend_visits(db, &requests, now)).await
    }

    async fn destinations(&self, owner: Option<String>, before_id: i64) -> Result<Vec<(i64, String)>> {
        self.0.slow.read(move |db| links::destinations(db, owner.as_deref(), before_id)).await
    }

    async fn block(&self, found: Vec<(i64, String)>, by: String) -> Result<u64> {
        self.0.write(move |db| revise::block(db, &found, &by)).await
    }

    async fn list(&self, filter: Filter) -> Result<Vec<Link>> {
        self.0.slow.read(move |db| list::list(db, &filter)).await
    }

    async fn records(&self, selection: Selection) -> Result<Vec<Stored>> {
        self.0.slow.read(move |db| links::records(db, &selection)).await
    }

    async fn read_feed(&self, query: ChangesQuery) -> Result<Changes> {
        self.0.quick.read(move |db| log::changes(db, &query)).await
    }

    async fn log(&self) -> Result<Log> {
        self.0.quick.read(log::state).await
    }

    fn hints(&self) -> watch::Receiver<()> {
        self.0.commits()
    }

    async fn trim(&self, through: u64, expired_before: i64) -> Result<bool> {
        let has_more =
            self.0.write(move |db| Ok(log::trim(db, through)? | create::forget_keys(db, expired_before)?)).await?;
        // What has been dropped may be the last copy of an erased target.
        if has_more { Ok(true) } else { self.0.empty_log().await.map(|()| false) }
    }

    async fn leave_epoch(&self, epoch: u64, rewound_at_ms: Option<i64>) -> Result<()> {
        self.0.write(move |db| installation::leave_epoch(db, epoch, rewound_at_ms)).await
    }

    async fn forget_expired(&self, before: i64) -> Result<bool> {
        self.0.write(move |db| tombstones::forget_expired(db, before)).await
    }

    async fn begin_erasure(&self, owner: String) -> Result<bool> {
        self.0.write(move |db| tombstones::begin_erasure(db, &owner)).await
    }

    async fn erasures(&self) -> Result<Vec<String>> {
        self.0.quick.read(tombstones::erasures).await
    }

    async fn erase_links(&self, owner: String) -> Result<bool> {
        self.0.write(move |db| tombstones::erase_links(db, &owner)).await
    }

    async fn end_erasure(&self, owner: String) -> Result<()> {
        self.0.write(move |db| tombstones::end_erasure(db, &owner)).await?;
        self.0.empty_log().await
    }

    async fn add_key(&self, key: ApiKey, hash: TokenHash) -> Result<()> {
        self.0.write(move |db| registry::add_key(db, &key, &hash)).await
    }

    async fn key(&self, hash: TokenHash) -> Result<Option<ApiKey>> {
        self.0.quick.read(move |db| registry::key(db, &hash)).await
    }

    async fn keys(&self) -> Result<Vec<ApiKey>> {
        self.0.slow.read(registry::keys).await
    }

    async fn remove_key(&self, id: String) -> Result<bool> {
        self.0.write(move |db| Ok(db.execute("DELETE FROM api_keys WHERE id = ?", [&id])? > 0)).await
    }

    async fn site(&self) -> Result<Site> {
        self.0.quick.read(site::read).await
    }

    async fn change_site(&self, change: SiteChange) -> Result<Position> {
        self.0.write(move |db| site::change(db, &change)).await
    }

    async fn next_domain_id(&self) -> Result<u32> {
        let sql = "UPDATE installation SET last_domain = last_domain + 1 RETURNING last_domain";
        self.0.write(move |db| Ok(db.query_row(sql, [], |row| row.get(0))?)).await
    }

    async fn has_links(&self, domain: DomainId) -> Result<bool> {
        self.0
            .quick
            .read(move |db| {
                Ok(db.prepare("SELECT 1 FROM links WHERE domain = ? AND domain <> 0")?.exists([domain.0])?)
            })
            .await
    }

    async fn acme_account(&self, directory: String) -> Result<Option<String>> {
        self.0.quick.read(move |db| site::acme_account(db, &directory)).await
    }

    async fn save_acme_account(&self, directory: String, credentials: String) -> Result<()> {
        self.0.write(move |db| site::save_acme_account(db, &directory, &credentials)).await
    }

    async fn save_edge(&self, edge: KnownEdge, is_new: bool) -> Result<bool> {
        let save = move |db: &rusqlite::Connection| {
            let may_save = is_new || registry::instance(db, &edge.report.name)? == Some(edge.report.instance);
            if may_save { registry::save_edge(db, &edge).map(|()| true) } else { Ok(false) }
        };
        self.0.write(save).await
    }

    async fn edges(&self) -> Result<Vec<KnownEdge>> {
        self.0.quick.read(registry::edges).await
    }

    async fn remove_edge(&self, name: String) -> Result<bool> {
        self.0.write(move |db| Ok(db.execute("DELETE FROM edges WHERE name = ?", [&name])? > 0)).await
    }
}

#[async_trait]
impl Leases for SqliteStore {
    async fn ledger(&self, region: u8) -> Result<Ledger> {
        self.0.quick.read(move |db| installation::ledger(db, region)).await
    }

    async fn swap_ledger(&self, region: u8, old: Ledger, new: Ledger) -> Result<bool> {
        let swap = move |db: &rusqlite::Connection| {
            let unchanged = installation::ledger(db, region)? == old;
            if unchanged { installation::save_ledger(db, region, new).map(|()| true) } else { Ok(false) }
        };
        self.0.write(swap).await
    }
}

#[async_trait]
impl Board for SqliteStore {
    fn is_shared(&self) -> bool {
        false
    }

    async fn take_job(&self, _: &str, _: u64, _: i64, _: i64) -> Result<bool> {
        Ok(true)
    }

    async fn note(&self, name: &str) -> Result<Option<String>> {
        let (name, sql) = (name.to_owned(), "SELECT (SELECT value FROM notes WHERE name = ?)");
        self.0.quick.read(move |db| Ok(db.prepare_cached(sql)?.query_row([name], |row| row.get(0))?)).await
    }

    async fn save_note(&self, name: &str, value: &str) -> Result<()> {
        let note = [name, value].map(str::to_owned);
        self.0
            .write(move |db| Ok(db.execute("REPLACE INTO notes VALUES (?, ?)", [&note[0], &note[1]]).map(drop)?))
            .await
    }
}

/// SQLite's integers are signed. What is stored here as unsigned is below 2^63.
fn unsigned(row: &rusqlite::Row<'_>, column: usize) -> rusqlite::Result<u64> {
    row.get(column).map(i64::cast_unsigned)
}
