//! The store that many control planes share, in PostgreSQL or CockroachDB.
//!
//! Every write is one statement, so no lock is ever held while the database waits for a control plane.

mod access;
mod claims;
mod complaints;
mod coordination;
pub(crate) mod counters;
mod feed;
mod files;
mod intents;
pub(crate) mod links;
mod log;
mod outbox;
pub(crate) mod reads;
mod records;
mod spans;
mod words;
mod writes;

use std::sync::atomic::AtomicI64;
use std::sync::{Arc, Weak};

use carom_engines::postgres::{Db, Outcome, Part, Postgres, Product, Transaction, Value, Values};
use carom_engines::random::{random_id, random_u64};
use carom_engines::{Address, Result, values};
use carom_model::codes::{Ledger, REGIONS};
use carom_model::limits::poll_pause;
use jiff::Timestamp;
use tokio::time::Instant;
use tokio_postgres::Row;

use crate::shared::{Ids, Numberer, SHARDS, Shards, Writer};
use crate::sql::rows::{Columns, Decode};
use crate::sql::{damaged, new_installation};
use crate::traits::{Installation, Put, Store};

pub(crate) const PART: Part = Part {
    name: "store",
    migrations: &[
        include_str!("1-initial.sql"),
        include_str!("2-stamps-visits-webhooks.sql"),
        include_str!("3-writes-without-turns.sql"),
        include_str!("4-records.sql"),
        include_str!("5-teams.sql"),
        include_str!("6-campaigns.sql"),
        include_str!("7-intents.sql"),
    ],
};

pub struct PostgresStore {
    pub(crate) database: Arc<Postgres>,
    pub(crate) shards: Shards,
    writer: Writer<PostgresTables>,
}

/// What the writer's tasks need of the store.
struct PostgresTables {
    database: Arc<Postgres>,
    shards: Shards,
    message_ids: Ids,
    /// The second before which this process last dropped the granted visits.
    grants_dropped_before: AtomicI64,
}

impl Store for PostgresStore {}

impl PostgresStore {
    /// Opens the store at `address`, or makes one there. A new store leases ids from `now` on.
    pub async fn open(address: &Address, now: Timestamp) -> Result<Self> {
        let database = Arc::new(Postgres::open(address, &PART).await?);
        let sql = "SELECT (SELECT coalesce(max(id), 0) FROM links) FROM store_state";
        let highest_id = database.quick(async |db: Db| db.one::<i64>(sql, &[]).await).await?;
        if highest_id.is_none() {
            initialise(&database, now).await?;
        }
        // PostgreSQL has no ranges to spread over, but its rows may have come from CockroachDB.
        let is_spread =
            database.product == Product::CockroachDb || highest_id.is_some_and(|id| id != Shards::value_of(id));
        let shards = Shards(if is_spread { SHARDS } else { 1 });
        let (message_ids, grants_dropped_before) = (Ids::new(shards), AtomicI64::new(0));
        let tables = PostgresTables { database: database.clone(), shards, message_ids, grants_dropped_before };
        let writer = Writer::start(Arc::new(tables), Arc::new(Ids::new(shards)), random_u64());
        tokio::spawn(watch_the_head(Arc::downgrade(&writer.numberer)));
        Ok(Self { database, shards, writer })
    }

    fn tables(&self) -> &PostgresTables {
        &self.writer.numberer.tables
    }

    pub(crate) async fn commit(&self, build: impl FnOnce(&mut Transaction) -> &mut Transaction) -> Result<Put> {
        commit(&self.database, build).await
    }

    /// Commits one statement of the kind that [`Transaction::run`] takes.
    async fn run(&self, sql: &str, values: Vec<Box<dyn Value + Send>>) -> Result<()> {
        self.commit(|transaction| transaction.run(sql, values)).await.map(drop)
    }

    /// The same for a statement that changes one row, unless its condition fails.
    async fn put(&self, sql: &str, values: Vec<Box<dyn Value + Send>>) -> Result<Put> {
        self.commit(|transaction| transaction.run(sql, values).expect(1)).await
    }

    /// Runs one query on a connection for look-ups.
    async fn all<T>(&self, sql: &str, values: &Values<'_>, decode: Decode<T>) -> Result<Vec<T>> {
        self.database.quick(|db| async move { select(&db, sql, values, decode).await }).await
    }

    /// The same for a query that finds at most one row.
    async fn one<T>(&self, sql: &str, values: &Values<'_>, decode: Decode<T>) -> Result<Option<T>> {
        Ok(self.all(sql, values, decode).await?.pop())
    }

    /// Runs one query on a connection for scans.
    async fn all_slowly<T>(&self, sql: &str, values: &Values<'_>, decode: Decode<T>) -> Result<Vec<T>> {
        self.database.slow(|db| async move { select(&db, sql, values, decode).await }).await
    }
}

/// Turns other processes' changes into hints. CockroachDB has no `LISTEN`, nor does that work through a pooler. One small
/// read serves all of this process's edges.
async fn watch_the_head(numberer: Weak<Numberer<PostgresTables>>) {
    let (mut seen, mut moved_at) = (None, Instant::now());
    while let Some(numberer) = numberer.upgrade() {
        if numberer.hints.receiver_count() > 0
            && let Ok(log) = numberer.tables.database.quick(async |db: Db| log::state(&db).await).await
            && seen.replace(log.head) != Some(log.head)
        {
            numberer.hints.send_replace(());
            moved_at = Instant::now();
        }
        tokio::time::sleep(poll_pause(moved_at.elapsed())).await;
    }
}

/// It does nothing if another process has been quicker.
async fn initialise(database: &Postgres, now: Timestamp) -> Result<()> {
    let Installation { origin, code_key } = new_installation();
    let sql = "INSERT INTO store_state (id, origin, code_key, epoch) SELECT 1, $1, $2, $3 WHERE {gate} ON CONFLICT DO NOTHING";
    let values = values![origin.cast_signed(), code_key.to_vec(), random_id().cast_signed()];
    let ledgers = [Ledger::new(now.as_millisecond()); REGIONS as usize];
    commit(database, |all| coordination::save_ledgers(all.run(sql, values).expect(1), &ledgers)).await.map(drop)
}

async fn commit(database: &Postgres, build: impl FnOnce(&mut Transaction) -> &mut Transaction) -> Result<Put> {
    let mut transaction = database.transaction();
    build(&mut transaction);
    Ok(Put::stored_if(database.commit(&transaction).await? == Outcome::Committed))
}

async fn select<T>(db: &Db, sql: &str, values: &Values<'_>, decode: Decode<T>) -> Result<Vec<T>> {
    db.rows(sql, values).await?.iter().map(|row| decode(row)).collect()
}

/// Returns a row that must be there.
async fn only<T>(db: &Db, sql: &str, values: &Values<'_>, decode: Decode<T>) -> Result<T> {
    select(db, sql, values, decode).await?.pop().ok_or_else(damaged)
}

impl Columns for Row {
    fn number(&self, column: usize) -> Result<i64> {
        Ok(self.try_get(column)?)
    }

    fn text(&self, column: usize) -> Result<&str> {
        Ok(self.try_get(column)?)
    }

    fn bytes(&self, column: usize) -> Result<&[u8]> {
        Ok(self.try_get(column)?)
    }
}
