//! A database that many control planes share: PostgreSQL, or CockroachDB through the same SQL.
//!
//! Nothing that must hold rests on a session: statements are not prepared under a name, and each write carries its own
//! settings. So a pooler in transaction mode may stand in between.

mod commit;
mod connection;
mod connector;
mod lanes;
mod standby;
mod transaction;
mod turns;

use std::sync::Arc;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use carom_model::limits::{QUEUE_TIMEOUT, SHARED_CONNECTIONS, SHARED_WRITERS, STATEMENT_TIMEOUT};
use parking_lot::Mutex;

use self::commit::Writer;
pub use self::connection::{Column, Db, Value, Values};
pub use self::connector::Product;
use self::lanes::{Lane, Server};
pub use self::standby::Standby;
use self::standby::health_of_writes;
pub use self::transaction::{Outcome, Transaction};
use crate::random::random_id;
use crate::{Address, EngineError, Health, Result};

/// The database's own clock, in Unix milliseconds.
const NOW_MS: &str = "(extract(epoch FROM now()) * 1000)::INT8";
/// The same in microseconds. CockroachDB 19 gives the epoch in whole seconds, so the fraction is asked for separately.
pub const NOW_MICROS: &str =
    "(floor(extract(epoch FROM now())::DECIMAL)::INT8 * 1000000 + extract(microseconds FROM now())::INT8 % 1000000)";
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

/// A set of tables with a version of its own.
pub struct Part {
    pub name: &'static str,
    /// Each takes the schema one version on, and one that has been released never changes. CockroachDB cannot change a
    /// schema in a transaction, so each statement must do no harm when it is repeated.
    pub migrations: &'static [&'static str],
}

pub struct Postgres {
    pub product: Product,
    part: &'static str,
    /// Reads and writes each have their own health, since reads go on while a synchronous standby is absent.
    reads: Health,
    writes: Health,
    quick: Lane,
    slow: Lane,
    writers: Lane,
    idle_writers: Mutex<Vec<Writer>>,
    /// The row in `commits` of this process's turns.
    turn_writer: i64,
    /// The number of its last turn. It is locked for as long as one runs.
    last_turn: tokio::sync::Mutex<i64>,
}

impl Postgres {
    /// Brings the part's tables up to date. Any number of processes may do so at once.
    pub async fn open(address: &Address, part: &Part) -> Result<Self> {
        let server = Server::open(address).await?;
        let quick = server.lane(SHARED_CONNECTIONS / 2);
        quick.run_once(STATEMENT_TIMEOUT, async |db: Db| migrate(&db, part).await).await?;
        let ping = async |server: Arc<Server>| server.probe("SELECT 0::INT8").await.map(drop);
        Ok(Self {
            product: server.product,
            part: part.name,
            reads: Health::new(server.product.engine(), server.clone(), ping),
            writes: health_of_writes(&server),
            quick,
            slow: server.lane(SHARED_CONNECTIONS / 2),
            writers: server.lane(SHARED_WRITERS),
            idle_writers: Mutex::default(),
            turn_writer: random_id().cast_signed(),
            last_turn: tokio::sync::Mutex::new(0),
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
}

/// Runs `work` on one consistent view.
pub async fn in_one_view<T>(db: &Db, work: impl Future<Output = Result<T>>) -> Result<T> {
    // Without the priority, a reader of CockroachDB waits for a writer that has frozen in its turn.
    let priority = if db.product() == Product::CockroachDb { ", PRIORITY HIGH" } else { "" };
    db.script(&format!("BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY{priority}")).await?;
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
