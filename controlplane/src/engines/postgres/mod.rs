//! A database that many control planes share: PostgreSQL, or CockroachDB through the same SQL.
//!
//! Writers take turns by updating a row of `turns` first. A change log without gaps needs that anyway, and it gives a
//! transaction the same meaning at every level of isolation. Each transaction also notes its own number in `commits`. So
//! a writer that has lost the answer to a commit takes the turn again, and reads there whether the commit happened.
//! If it did, the writer commits once more, for the reason that `standby` gives.

mod connection;
mod connector;
mod pool;
mod replies;
mod standby;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

pub use self::connection::{Column, Db};
use self::pool::{Pool, RETRY_FOR};
pub use self::replies::answer_when_replicated;
pub use self::standby::Standby;
use self::standby::{STANDBY, health_of_writes};
use super::{Address, Health};
use crate::error::{Result, StoreError};
use crate::limits::{QUEUE_TIMEOUT, SHARED_CONNECTIONS, STATEMENT_TIMEOUT};
use crate::secrets::{random_id, random_u64};

/// Connections for the statements that write without the turn. They are heartbeats, for the most part.
const ROW_WRITERS: usize = 2;

const FOUNDATION: &str = "CREATE TABLE IF NOT EXISTS versions (part TEXT PRIMARY KEY, version INT8 NOT NULL);
    CREATE TABLE IF NOT EXISTS turns (part TEXT PRIMARY KEY, taken INT8 NOT NULL);
    CREATE TABLE IF NOT EXISTS commits (writer INT8 PRIMARY KEY, attempt INT8 NOT NULL, at_ms INT8 NOT NULL);";

/// How long a writer's note outlives its last commit.
const COMMITS_KEPT_MS: i64 = 7 * 86_400_000;

/// A set of tables with a version and a turn of its own.
pub struct Part {
    pub name: &'static str,
    /// Each takes the schema one version on, and one that has been released never changes. CockroachDB cannot change a
    /// schema in a transaction, so each statement must do no harm when it is repeated.
    pub migrations: &'static [&'static str],
}

pub struct Postgres {
    part: &'static str,
    pool: Arc<Pool>,
    /// Apart, since reads go on while a synchronous standby is absent.
    reads: Health,
    writes: Health,
    /// Apart, so that searches, scans and commits that wait never hold up the feed.
    quick: Semaphore,
    slow: Semaphore,
    row_writers: Semaphore,
    writer: i64,
    /// The number of this writer's last transaction. Held through one, so that only one connection waits for the turn.
    attempt: tokio::sync::Mutex<i64>,
}

impl Postgres {
    /// Brings the part's tables up to date. Any number of processes may do so at once.
    pub async fn open(address: &Address, part: &Part) -> Result<Self> {
        let pool = Pool::open(address).await?;
        let migration = pool.once(async |db: Db| migrate(&db, part).await);
        timeout(STATEMENT_TIMEOUT, migration).await.map_err(|_| silent())??;
        let ping = async |pool: Arc<Pool>| pool.probe("SELECT 0::INT8").await.map(drop);
        Ok(Self {
            part: part.name,
            reads: Health::new(pool.product.engine(), pool.clone(), ping),
            writes: health_of_writes(&pool),
            pool,
            quick: Semaphore::new(SHARED_CONNECTIONS / 2),
            slow: Semaphore::new(SHARED_CONNECTIONS / 2),
            row_writers: Semaphore::new(ROW_WRITERS),
            writer: random_id().cast_signed(),
            attempt: tokio::sync::Mutex::new(0),
        })
    }

    /// Statements that each stand by themselves, and may be repeated.
    pub async fn quick<T, F: Future<Output = Result<T>>>(&self, work: impl Fn(Db) -> F) -> Result<T> {
        in_lane(&self.reads, &self.quick, self.pool.persist(QUEUE_TIMEOUT, work)).await
    }

    pub async fn slow<T, F: Future<Output = Result<T>>>(&self, work: impl Fn(Db) -> F) -> Result<T> {
        in_lane(&self.reads, &self.slow, self.pool.persist(STATEMENT_TIMEOUT, work)).await
    }

    /// One statement that writes, needs no turn, and may be repeated.
    pub async fn write_row<T, F: Future<Output = Result<T>>>(&self, work: impl Fn(Db) -> F) -> Result<T> {
        in_lane(&self.writes, &self.row_writers, self.pool.persist(QUEUE_TIMEOUT, work)).await
    }

    /// Runs `work` atomically and alone, and returns once it is durable. It may be rolled back and run again first.
    pub async fn write<T, F: Future<Output = Result<T>>>(&self, work: impl Fn(Db) -> F) -> Result<T> {
        self.writes.fail_if_still_down().await?;
        // What the last run gave, from when its commit is sent until the outcome is known.
        let unsure = Mutex::new(None);
        let outage = async {
            let error = self.writes.outage().await;
            if unsure.lock().is_none() || matches!(error, StoreError::Down { engine: STANDBY, .. }) {
                return error;
            }
            // After a short restart or failover, the caller can still be told what became of the commit.
            sleep(RETRY_FOR).await;
            self.writes.outage().await
        };
        let outcome = tokio::select! {
            biased;
            outcome = self.transact(&work, &unsure) => outcome,
            error = outage => Err(error),
        };
        match (outcome, unsure.into_inner()) {
            (Err(error), Some(_)) => Err(error.of_unsure_commit()),
            (outcome, value) => outcome.and(value.ok_or_else(silent)),
        }
    }

    /// Leaves what `work` gave in `unsure`. That has been committed if this succeeds, and may have been if it fails.
    async fn transact<T, F>(&self, work: &impl Fn(Db) -> F, unsure: &Mutex<Option<T>>) -> Result<()>
    where
        F: Future<Output = Result<T>>,
    {
        let mut last_attempt = timeout(QUEUE_TIMEOUT, self.attempt.lock()).await.map_err(|_| StoreError::Busy)?;
        *last_attempt += 1;
        let (writer, attempt, part) = (self.writer, *last_attempt, self.part);
        let transaction = |db: Db| async move {
            db.script(&format!("BEGIN; UPDATE turns SET taken = taken + 1 WHERE part = '{part}'")).await?;
            let is_unsure = unsure.lock().is_some();
            if is_unsure && db.one("SELECT attempt FROM commits WHERE writer = $1", &[&writer]).await? == Some(attempt)
            {
                // Taking the turn was a write, so this waits until the standby has the earlier commit, too.
                return db.script("COMMIT").await;
            }
            *unsure.lock() = None;
            let value = work(db.clone()).await?;
            *unsure.lock() = Some(value);
            let now_ms = Timestamp::now().as_millisecond();
            db.script(&format!(
                "INSERT INTO commits VALUES ({writer}, {attempt}, {now_ms})
                ON CONFLICT (writer) DO UPDATE SET attempt = excluded.attempt, at_ms = excluded.at_ms; COMMIT"
            ))
            .await
        };
        self.pool.persist(STATEMENT_TIMEOUT, transaction).await
    }
}

/// Runs `work` once `lane` has a place for it, unless the database is down.
async fn in_lane<T>(health: &Health, lane: &Semaphore, work: impl Future<Output = Result<T>>) -> Result<T> {
    let in_turn = async {
        let _place = timeout(QUEUE_TIMEOUT, lane.acquire()).await.map_err(|_| StoreError::Busy)?;
        work.await
    };
    health.guard(in_turn).await
}

/// Runs `work` on one consistent view.
pub async fn in_one_view<T>(db: &Db, work: impl Future<Output = Result<T>>) -> Result<T> {
    db.script("BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY").await?;
    let value = work.await?;
    db.script("COMMIT").await.map(|()| value)
}

fn silent() -> StoreError {
    StoreError::Interrupted("it does not answer".into())
}

async fn migrate(db: &Db, part: &Part) -> Result<()> {
    if db.script("SELECT 1 FROM versions, turns, commits LIMIT 0").await.is_err() {
        run_each(db, FOUNDATION).await?;
    }
    let version = db.one::<i64>("SELECT version FROM versions WHERE part = $1", &[&part.name]).await?;
    let (found, known) = (version.unwrap_or(0) as usize, part.migrations.len());
    if found > known {
        return Err(StoreError::Newer { found, known });
    }
    for (version, migration) in (1..).zip(part.migrations).skip(found) {
        let (name, older) = (part.name, "WHERE versions.version < excluded.version");
        run_each(db, migration).await?;
        run_each(db, &format!("INSERT INTO turns VALUES ('{name}', 0) ON CONFLICT DO NOTHING")).await?;
        let sql = format!(
            "INSERT INTO versions VALUES ('{name}', {version}) ON CONFLICT (part) DO UPDATE SET version = {version} {older}"
        );
        run_each(db, &sql).await?;
    }
    let before_ms = Timestamp::now().as_millisecond() - COMMITS_KEPT_MS;
    run_each(db, &format!("DELETE FROM commits WHERE at_ms < {before_ms}")).await
}

/// `IF NOT EXISTS` fails when another process creates the same thing at that moment, and succeeds a moment later.
async fn run_each(db: &Db, script: &str) -> Result<()> {
    for statement in script.split(";\n").filter(|statement| !statement.trim().is_empty()) {
        let mut tries = 0;
        while let Err(error) = db.script(statement).await {
            tries += 1;
            if tries == 8 {
                return Err(error);
            }
            sleep(Duration::from_millis(tries * (20 + random_u64() % 50))).await;
        }
    }
    Ok(())
}
