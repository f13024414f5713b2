//! The store that many control planes share, in PostgreSQL or CockroachDB.

mod access;
mod claims;
mod complaints;
mod coordination;
pub(crate) mod counters;
mod feed;
mod labels;
pub(crate) mod links;
mod outbox;
pub(crate) mod reads;
mod writes;

use std::sync::{Arc, Weak};

use carom_engines::postgres::{Db, Part, Postgres, Values};
use carom_engines::random::random_id;
use carom_engines::{Address, Result};
use carom_model::codes::{Ledger, REGIONS};
use carom_model::limits::{HEAD_POLL, WRITE_QUEUE};
use jiff::Timestamp;
use tokio::sync::{mpsc, watch};
use tokio_postgres::Row;

use crate::sql::rows::{self, Columns, Decode};
use crate::sql::{damaged, new_installation};
use crate::traits::{Installation, Store};

const PART: Part =
    Part { name: "store", migrations: &[include_str!("1-initial.sql"), include_str!("2-stamps-visits-webhooks.sql")] };

pub struct PostgresStore {
    pub(crate) database: Arc<Postgres>,
    insertions: mpsc::Sender<writes::Waiting>,
    hints: watch::Sender<()>,
}

impl Store for PostgresStore {}

impl PostgresStore {
    /// Opens the store at `address`, or makes one there. A new store leases ids from `now` on.
    pub async fn open(address: &Address, now: Timestamp) -> Result<Self> {
        let database = Arc::new(Postgres::open(address, &PART).await?);
        let ((insertions, queue), hints) = (mpsc::channel(WRITE_QUEUE), watch::Sender::new(()));
        tokio::spawn(writes::insert_in_groups(database.clone(), queue, hints.clone()));
        tokio::spawn(watch_the_head(Arc::downgrade(&database), hints.clone()));
        let store = Self { database, insertions, hints };
        if store.one(rows::INSTALLATION, &[], rows::installation).await?.is_none() {
            store.write(|db| initialise(db, now)).await?;
        }
        Ok(store)
    }

    /// Runs a transaction under the write lock.
    async fn write<T, F: Future<Output = Result<T>>>(&self, work: impl Fn(Db) -> F) -> Result<T> {
        self.database.write(work).await.inspect(|_| self.hints.send_replace(()))
    }

    /// Commits one statement under the write lock, and returns the number of rows that it changed.
    async fn run(&self, sql: &str, values: &Values<'_>) -> Result<u64> {
        self.write(|db| async move { db.run(sql, values).await }).await
    }

    /// The same without the write lock, for a statement that does no harm when it is repeated.
    async fn run_unlocked(&self, sql: &str, values: &Values<'_>) -> Result<u64> {
        self.database.write_row(|db| async move { db.run(sql, values).await }).await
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

/// Turns other processes' changes into hints. CockroachDB has no `LISTEN`, and one small read serves all of this
/// process's edges.
async fn watch_the_head(database: Weak<Postgres>, hints: watch::Sender<()>) {
    let mut seen = None;
    while let Some(database) = database.upgrade() {
        if hints.receiver_count() > 0
            && let Ok(log) = database.quick(async |db: Db| feed::state(&db).await).await
            && seen.replace(log.head) != Some(log.head)
        {
            hints.send_replace(());
        }
        tokio::time::sleep(HEAD_POLL).await;
    }
}

async fn initialise(db: Db, now: Timestamp) -> Result<()> {
    let Installation { origin, code_key } = new_installation();
    let sql = "INSERT INTO installation (id, origin, code_key, epoch) VALUES (1, $1, $2, $3) ON CONFLICT DO NOTHING";
    if db.run(sql, &[&origin.cast_signed(), &&code_key[..], &random_id().cast_signed()]).await? == 1 {
        for region in 0..REGIONS {
            coordination::save_ledger(&db, region, Ledger::new(now.as_millisecond())).await?;
        }
    }
    Ok(())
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
