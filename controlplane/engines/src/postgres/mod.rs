//! A database that many control planes share: PostgreSQL, or CockroachDB through the same SQL.
//!
//! Every transaction first takes the *write lock*, by updating one row of the table `turns`. A change log without gaps
//! needs that, and it gives a transaction the same meaning at every level of isolation.
//!
//! Each transaction also notes its own number in `commits`. A writer that has lost the answer to a commit takes the lock
//! again, and reads there whether the commit happened. If it did, the writer commits once more, for the reason that
//! `standby.rs` gives.

mod connection;
mod connector;
mod lanes;
mod standby;

use std::sync::Arc;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use carom_model::limits::{QUEUE_TIMEOUT, SHARED_CONNECTIONS, STATEMENT_TIMEOUT};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

pub use self::connection::{Column, Db, Values};
use self::lanes::{Lane, RETRY_FOR, Server};
pub use self::standby::Standby;
use self::standby::{STANDBY, health_of_writes};
use crate::random::random_id;
use crate::{Address, EngineError, Health, Result};

/// Connections for the statements that write without the write lock. They are heartbeats, for the most part.
const ROW_WRITERS: usize = 2;
/// The database's own clock, in Unix milliseconds.
const NOW_MS: &str = "(extract(epoch FROM now()) * 1000)::INT8";
/// For a statement of a migration that clashes with the same statement of another process.
const MIGRATION_RETRIES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(30))
    .with_factor(1.5)
    .with_jitter()
    .with_max_times(7);

const FOUNDATION: &str = "CREATE TABLE IF NOT EXISTS versions (part TEXT PRIMARY KEY, version INT8 NOT NULL);
    CREATE TABLE IF NOT EXISTS turns (part TEXT PRIMARY KEY, taken INT8 NOT NULL);
    CREATE TABLE IF NOT EXISTS commits (writer INT8 PRIMARY KEY, attempt INT8 NOT NULL, at_ms INT8 NOT NULL);";

/// How long a writer's row in `commits` outlives its last commit.
const COMMITS_KEPT_MS: i64 = 7 * 86_400_000;

/// A set of tables with a version and a write lock of its own.
pub struct Part {
    pub name: &'static str,
    /// Each takes the schema one version on, and one that has been released never changes. CockroachDB cannot change a
    /// schema in a transaction, so each statement must do no harm when it is repeated.
    pub migrations: &'static [&'static str],
}

pub struct Postgres {
    part: &'static str,
    /// Reads and writes each have their own health, since reads go on while a synchronous standby is absent.
    reads: Health,
    writes: Health,
    quick: Lane,
    slow: Lane,
    row_writers: Lane,
    transactions: Lane,
    /// This process's row in `commits`.
    writer: i64,
    /// The number of this writer's last transaction. It is locked for as long as one runs.
    attempt: tokio::sync::Mutex<i64>,
}

impl Postgres {
    /// Brings the part's tables up to date. Any number of processes may do so at once.
    pub async fn open(address: &Address, part: &Part) -> Result<Self> {
        let server = Server::open(address).await?;
        let quick = server.lane(SHARED_CONNECTIONS / 2);
        quick.run_once(STATEMENT_TIMEOUT, async |db: Db| migrate(&db, part).await).await?;
        let ping = async |server: Arc<Server>| server.probe("SELECT 0::INT8").await.map(drop);
        Ok(Self {
            part: part.name,
            reads: Health::new(server.product.engine(), server.clone(), ping),
            writes: health_of_writes(&server),
            quick,
            slow: server.lane(SHARED_CONNECTIONS / 2),
            row_writers: server.lane(ROW_WRITERS),
            transactions: server.lane(1),
            writer: random_id().cast_signed(),
            attempt: tokio::sync::Mutex::new(0),
        })
    }

    /// For look-ups. Each statement stands by itself, and may be repeated.
    pub async fn quick<T, F: Future<Output = Result<T>>>(&self, work: impl Fn(Db) -> F) -> Result<T> {
        self.reads.guard(self.quick.run(QUEUE_TIMEOUT, work)).await
    }

    /// The same for scans and searches, which must not hold the look-ups up.
    pub async fn slow<T, F: Future<Output = Result<T>>>(&self, work: impl Fn(Db) -> F) -> Result<T> {
        self.reads.guard(self.slow.run(STATEMENT_TIMEOUT, work)).await
    }

    /// For one statement that writes without the write lock, and may be repeated.
    pub async fn write_row<T, F: Future<Output = Result<T>>>(&self, work: impl Fn(Db) -> F) -> Result<T> {
        self.writes.guard(self.row_writers.run(QUEUE_TIMEOUT, work)).await
    }

    /// Runs `work` atomically and alone, and returns once it is durable. It may be rolled back and run again first.
    pub async fn write<T, F: Future<Output = Result<T>>>(&self, work: impl Fn(Db) -> F) -> Result<T> {
        self.writes.fail_if_still_down().await?;
        // What the last run of `work` returned, from when its commit is sent until the outcome is known.
        let unsure = Mutex::new(None);
        let outage = async {
            let error = self.writes.outage().await;
            if unsure.lock().is_none() || matches!(error, EngineError::Down { engine: STANDBY, .. }) {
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
            (outcome, value) => outcome.and(value.ok_or(EngineError::Busy)),
        }
    }

    /// Leaves what `work` returned in `unsure`. That has been committed if this succeeds, and may have been if it fails.
    async fn transact<T, F>(&self, work: &impl Fn(Db) -> F, unsure: &Mutex<Option<T>>) -> Result<()>
    where
        F: Future<Output = Result<T>>,
    {
        let mut last_attempt = timeout(QUEUE_TIMEOUT, self.attempt.lock()).await.map_err(|_| EngineError::Busy)?;
        *last_attempt += 1;
        let (writer, attempt, part) = (self.writer, *last_attempt, self.part);
        let transaction = |db: Db| async move {
            db.script(&format!("BEGIN; UPDATE turns SET taken = taken + 1 WHERE part = '{part}'")).await?;
            let is_unsure = unsure.lock().is_some();
            if is_unsure && db.one("SELECT attempt FROM commits WHERE writer = $1", &[&writer]).await? == Some(attempt)
            {
                // Taking the lock was a write, so this waits until the standby has the earlier commit, too.
                return db.script("COMMIT").await;
            }
            *unsure.lock() = None;
            let value = work(db.clone()).await?;
            *unsure.lock() = Some(value);
            db.script(&format!(
                "INSERT INTO commits VALUES ({writer}, {attempt}, {NOW_MS})
                ON CONFLICT (writer) DO UPDATE SET attempt = excluded.attempt, at_ms = excluded.at_ms; COMMIT"
            ))
            .await
        };
        self.transactions.run(STATEMENT_TIMEOUT, transaction).await
    }
}

/// Runs `work` on one consistent view.
pub async fn in_one_view<T>(db: &Db, work: impl Future<Output = Result<T>>) -> Result<T> {
    db.script("BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY").await?;
    let value = work.await?;
    db.script("COMMIT").await.map(|()| value)
}

async fn migrate(db: &Db, part: &Part) -> Result<()> {
    if db.script("SELECT 1 FROM versions, turns, commits LIMIT 0").await.is_err() {
        run_each(db, FOUNDATION).await?;
    }
    let version = db.one::<i64>("SELECT version FROM versions WHERE part = $1", &[&part.name]).await?;
    let (found, known) = (version.unwrap_or(0) as usize, part.migrations.len());
    if found > known {
        return Err(EngineError::Newer { found, known });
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
    run_each(db, &format!("DELETE FROM commits WHERE at_ms < {NOW_MS} - {COMMITS_KEPT_MS}")).await
}

/// `IF NOT EXISTS` fails when another process creates the same thing at that moment, and succeeds a moment later.
async fn run_each(db: &Db, script: &str) -> Result<()> {
    for statement in script.split(";\n").filter(|statement| !statement.trim().is_empty()) {
        (|| db.script(statement)).retry(MIGRATION_RETRIES).await?;
    }
    Ok(())
}
