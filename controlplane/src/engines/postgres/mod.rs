//! A database that many control planes share: PostgreSQL, or CockroachDB through the same SQL.
//!
//! Writers take turns by updating a row of `turns` first. A change log without gaps needs that anyway, and it gives a
//! transaction the same meaning at every level of isolation. Each transaction also notes its own number in `commits`. So
//! a writer that has lost the answer to a commit takes the turn again, and reads there whether the commit happened.

mod connection;

use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};

use self::connection::Connector;
pub use self::connection::{Column, Db};
use super::Address;
use crate::error::{Result, StoreError};
use crate::limits::{QUEUE_TIMEOUT, SHARED_CONNECTIONS, STATEMENT_TIMEOUT};
use crate::secrets::{random_id, random_u64};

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
    connector: Connector,
    idle: Mutex<Vec<Db>>,
    /// Apart, so that searches and scans never hold up the feed.
    quick: Semaphore,
    slow: Semaphore,
    writer: i64,
    /// The number of this writer's last transaction. Held through one, so that only one connection waits for the turn.
    attempt: tokio::sync::Mutex<i64>,
}

impl Postgres {
    /// Brings the part's tables up to date. Any number of processes may do so at once.
    pub async fn open(address: &Address, part: &Part) -> Result<Self> {
        let database = Self {
            part: part.name,
            connector: Connector::new(address).map_err(StoreError::Failed)?,
            idle: Mutex::default(),
            quick: Semaphore::new(SHARED_CONNECTIONS / 2),
            slow: Semaphore::new(SHARED_CONNECTIONS / 2),
            writer: random_id().cast_signed(),
            attempt: tokio::sync::Mutex::new(0),
        };
        let db = database.connector.connect().await?;
        timeout(STATEMENT_TIMEOUT, migrate(&db, part)).await.map_err(|_| silent())??;
        Ok(database)
    }

    /// Statements that each stand by themselves, and may be repeated.
    pub async fn quick<T, F: Future<Output = Result<T>>>(&self, work: impl Fn(Db) -> F) -> Result<T> {
        let _place = timeout(QUEUE_TIMEOUT, self.quick.acquire()).await.map_err(|_| StoreError::Busy)?;
        self.persist(QUEUE_TIMEOUT, work).await
    }

    pub async fn slow<T, F: Future<Output = Result<T>>>(&self, work: impl Fn(Db) -> F) -> Result<T> {
        let _place = timeout(QUEUE_TIMEOUT, self.slow.acquire()).await.map_err(|_| StoreError::Busy)?;
        self.persist(STATEMENT_TIMEOUT, work).await
    }

    /// Runs `work` atomically and alone, and returns once it is durable. It may be rolled back and run again first.
    pub async fn write<T, F: Future<Output = Result<T>>>(&self, work: impl Fn(Db) -> F) -> Result<T> {
        let mut attempt = timeout(QUEUE_TIMEOUT, self.attempt.lock()).await.map_err(|_| StoreError::Busy)?;
        *attempt += 1;
        let (writer, attempt, part) = (self.writer, *attempt, self.part);
        // What the last run gave, from when its commit is sent until the outcome is known.
        let (unsure, work) = (&Mutex::new(None), &work);
        let transact = |db: Db| async move {
            db.script(&format!("BEGIN; UPDATE turns SET taken = taken + 1 WHERE part = '{part}'")).await?;
            let is_unsure = unsure.lock().is_some();
            if is_unsure && db.one("SELECT attempt FROM commits WHERE writer = $1", &[&writer]).await? == Some(attempt)
            {
                return db.script("ROLLBACK").await;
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
        match (self.persist(STATEMENT_TIMEOUT, transact).await, unsure.lock().take()) {
            (Err(error), Some(_)) => Err(StoreError::Engine(format!("{error}; the change may have been stored"))),
            (outcome, value) => outcome.and(value.ok_or_else(silent)),
        }
    }

    /// Tries again after an interruption. A connection is kept only after a success, so none is left in a transaction.
    async fn persist<T, F: Future<Output = Result<T>>>(&self, patience: Duration, work: impl Fn(Db) -> F) -> Result<T> {
        let (mut interrupted_at, mut pause_ms) = (None, 2);
        loop {
            let once = async {
                let kept = std::iter::from_fn(|| self.idle.lock().pop()).find(|db| !db.is_closed());
                let db = match kept {
                    Some(db) => db,
                    None => self.connector.connect().await?,
                };
                work(db.clone()).await.inspect(|_| self.idle.lock().push(db))
            };
            match timeout(patience, once).await {
                Ok(Err(StoreError::Interrupted(_)))
                    if interrupted_at.get_or_insert_with(Instant::now).elapsed() < QUEUE_TIMEOUT / 2 => {}
                Ok(outcome) => return outcome,
                Err(_) => {
                    // The others lead to the same silent host.
                    self.idle.lock().clear();
                    return Err(silent());
                }
            }
            sleep(Duration::from_millis(random_u64() % pause_ms)).await;
            pause_ms = (pause_ms * 3).min(500);
        }
    }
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
