//! One SQLite file: its migrations, a writer that commits many writes at once, and pools of readers.

use std::path::{Path, PathBuf};

use carom_model::limits::{QUEUE_TIMEOUT, QUICK_READERS, SLOW_READERS, WRITE_QUEUE, WRITES_PER_COMMIT};
use deadpool::managed::{Manager, Metrics, Pool, RecycleError, RecycleResult};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::spawn_blocking;

use crate::{EngineError, Result, pool};

/// What a kind of database holds.
pub struct Schema {
    pub file_name: &'static str,
    pub application_id: i32,
    /// Pragmas for the writer.
    pub tuning: &'static str,
    /// Added to the `nice` value of the thread that writes.
    pub niceness: i32,
    /// Each takes the schema one version on. One that has been released never changes.
    pub migrations: &'static [&'static str],
}

impl Schema {
    /// Opens the file for writing, and brings it up to date.
    pub fn open(&self, path: &Path) -> Result<Connection> {
        let mut connection = Connection::open(path)?;
        tune(&connection)?;
        self.version(&connection)?;
        connection.execute_batch(self.tuning)?;
        // In WAL mode only FULL syncs every commit.
        connection.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 67108864;",
        )?;
        let transaction = connection.transaction_with_behavior(rusqlite::TransactionBehavior::Immediate)?;
        for (index, migration) in self.migrations.iter().enumerate().skip(self.version(&transaction)?) {
            transaction.execute_batch(migration)?;
            transaction.pragma_update(None, "application_id", self.application_id)?;
            transaction.pragma_update(None, "user_version", index as i64 + 1)?;
        }
        transaction.commit()?;
        Ok(connection)
    }

    fn version(&self, connection: &Connection) -> Result<usize> {
        let pragma = |name| connection.pragma_query_value(None, name, |row| row.get::<_, i32>(0));
        let (found, known) = (pragma("user_version")? as usize, self.migrations.len());
        if found > 0 && pragma("application_id")? != self.application_id {
            Err(EngineError::failed(format!("it is not Carom's {}", self.file_name)))
        } else if found > known {
            Err(EngineError::Newer { found, known })
        } else {
            Ok(found)
        }
    }
}

pub struct Database {
    path: PathBuf,
    writes: mpsc::Sender<Box<dyn Write>>,
    commits: watch::Receiver<()>,
    /// Two pools, so that searches and scans never hold up the feed.
    pub quick: Readers,
    pub slow: Readers,
}

impl Database {
    pub fn open(schema: &Schema, directory: &Path) -> Result<Self> {
        let path = directory.join(schema.file_name);
        let connection = schema.open(&path)?;
        let (writes, queue) = mpsc::channel(WRITE_QUEUE);
        let ((committed, commits), niceness) = (watch::channel(()), schema.niceness);
        std::thread::Builder::new()
            .name(format!("carom-{}", schema.file_name))
            .spawn(move || {
                let _ = rustix::process::nice(niceness);
                write_in_groups(&connection, queue, &committed)
            })
            .map_err(EngineError::failed)?;
        let readers = |count| Readers(pool::new(Opener(path.clone()), count));
        Ok(Self { writes, commits, quick: readers(QUICK_READERS), slow: readers(SLOW_READERS), path })
    }

    /// Runs `work` atomically, and returns once it is durable. It may be rolled back and run again first.
    pub async fn write<T, F>(&self, work: F) -> Result<T>
    where
        T: Send + 'static,
        F: Fn(&Connection) -> Result<T> + Send + 'static,
    {
        let (reply, outcome) = oneshot::channel();
        let write = Box::new(Pending { work, value: None, reply });
        self.writes.send_timeout(write, QUEUE_TIMEOUT).await.map_err(|_| EngineError::Busy)?;
        outcome.await.map_err(|_| EngineError::failed("its writer has stopped"))?
    }

    /// Moves the write-ahead log into the file and empties it, as it holds the old content of pages. If readers keep
    /// that from happening for a moment, the log is left to be overwritten in its own time.
    pub async fn empty_log(&self) -> Result<()> {
        let path = self.path.clone();
        let empty = move || {
            let connection = Connection::open(path)?;
            connection.busy_timeout(std::time::Duration::from_millis(100))?;
            Ok(connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?)
        };
        spawn_blocking(empty).await.map_err(EngineError::failed)?
    }

    /// Wakes after every commit of this process.
    pub fn commits(&self) -> watch::Receiver<()> {
        let mut commits = self.commits.clone();
        commits.mark_unchanged();
        commits
    }
}

/// A write of any type, as it waits for the writer.
trait Write: Send {
    fn run(&mut self, connection: &Connection) -> Result<()>;
    fn answer(self: Box<Self>, committed: Result<()>);
}

struct Pending<F, T> {
    work: F,
    value: Option<T>,
    reply: oneshot::Sender<Result<T>>,
}

impl<F: Fn(&Connection) -> Result<T> + Send, T: Send> Write for Pending<F, T> {
    fn run(&mut self, connection: &Connection) -> Result<()> {
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| (self.work)(connection)));
        self.value = Some(outcome.unwrap_or_else(|_| Err(EngineError::failed("a write panicked")))?);
        Ok(())
    }

    fn answer(self: Box<Self>, committed: Result<()>) {
        let Self { value, reply, .. } = *self;
        if let Some(result) = committed.map(|()| value).transpose() {
            let _ = reply.send(result);
        }
    }
}

/// The one thread that writes to a file. It commits all the writes that are waiting together.
///
/// Whatever queues up during one commit's sync shares the next, so the cost of a sync is spread as the load grows.
fn write_in_groups(connection: &Connection, mut queue: mpsc::Receiver<Box<dyn Write>>, committed: &watch::Sender<()>) {
    let mut group = Vec::new();
    while queue.blocking_recv_many(&mut group, WRITES_PER_COMMIT) > 0 {
        match commit(connection, &mut group) {
            // A savepoint around each write would copy every page that it touches. Failures are rare, so they pay.
            Err(Failure::Write(_)) if group.len() > 1 => {
                for mut write in group.drain(..) {
                    let outcome = commit(connection, std::slice::from_mut(&mut write));
                    write.answer(outcome.map_err(Failure::into_cause));
                }
            }
            outcome => {
                let outcome = outcome.map_err(Failure::into_cause);
                group.drain(..).for_each(|write| write.answer(outcome.clone()));
            }
        }
        committed.send_replace(());
    }
}

enum Failure {
    /// The other writes of the group may be fine.
    Write(EngineError),
    Transaction(EngineError),
}

impl Failure {
    fn into_cause(self) -> EngineError {
        let (Self::Write(cause) | Self::Transaction(cause)) = self;
        cause
    }
}

fn commit(connection: &Connection, writes: &mut [Box<dyn Write>]) -> Result<(), Failure> {
    run(connection, "BEGIN IMMEDIATE").map_err(Failure::Transaction)?;
    let written = writes.iter_mut().try_for_each(|write| write.run(connection)).map_err(Failure::Write);
    let outcome = written.and_then(|()| run(connection, "COMMIT").map_err(Failure::Transaction));
    if !connection.is_autocommit() {
        let _ = run(connection, "ROLLBACK");
    }
    outcome
}

/// A pool of connections that only read.
pub struct Readers(Pool<Opener>);

impl Readers {
    /// Runs `work` on one consistent view, which holds every commit that had returned when this was called.
    pub async fn read<T, F>(&self, work: F) -> Result<T>
    where
        T: Send + 'static,
        F: FnOnce(&Connection) -> Result<T> + Send + 'static,
    {
        let connection = self.0.get().await?;
        let read = spawn_blocking(move || {
            run(&connection, "BEGIN")?;
            let result = work(&connection);
            // If this fails, the pool finds the connection in a transaction, and closes it.
            let _ = run(&connection, "ROLLBACK");
            result
        });
        read.await.map_err(EngineError::failed)?
    }
}

pub fn open_reader(path: &Path) -> Result<Connection> {
    let connection =
        Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    tune(&connection)?;
    Ok(connection)
}

struct Opener(PathBuf);

impl Manager for Opener {
    type Type = Connection;
    type Error = EngineError;

    async fn create(&self) -> Result<Connection> {
        let path = self.0.clone();
        spawn_blocking(move || open_reader(&path)).await.map_err(EngineError::failed)?
    }

    async fn recycle(&self, connection: &mut Connection, _: &Metrics) -> RecycleResult<EngineError> {
        connection.is_autocommit().then_some(()).ok_or(RecycleError::message("it is still in a transaction"))
    }
}

/// The settings that the writer and the readers share.
fn tune(connection: &Connection) -> Result<()> {
    connection.busy_timeout(QUEUE_TIMEOUT)?;
    connection.set_prepared_statement_cache_capacity(128);
    // Otherwise a statement whose plan might depend on a parameter is compiled again each time that it runs.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    Ok(())
}

fn run(connection: &Connection, statement: &str) -> Result<()> {
    connection.prepare_cached(statement)?.execute([])?;
    Ok(())
}

impl From<rusqlite::Error> for EngineError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) => Self::DiskFull,
            Some(ErrorCode::DatabaseBusy) => Self::Busy,
            _ => Self::failed(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STEPS: [&str; 2] = ["CREATE TABLE t (n INTEGER UNIQUE)", "ALTER TABLE t ADD COLUMN m INTEGER DEFAULT 7"];
    const OLD: Schema =
        Schema { file_name: "t.db", application_id: 1, tuning: "", niceness: 0, migrations: &[STEPS[0]] };
    const NEW: Schema = Schema { migrations: &STEPS, ..OLD };

    #[test]
    fn an_old_file_is_migrated_whole_and_a_newer_one_is_refused() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("t.db");
        OLD.open(&path).unwrap().execute("INSERT INTO t VALUES (1)", []).unwrap();
        assert_eq!(NEW.open(&path).unwrap().query_row("SELECT n + m FROM t", [], |row| row.get(0)), Ok(8));
        assert!(matches!(OLD.open(&path), Err(EngineError::Newer { found: 2, known: 1 })));
    }

    #[tokio::test]
    async fn a_failed_write_is_undone_and_leaves_the_rest_of_its_group() {
        let directory = tempfile::tempdir().unwrap();
        let database = Database::open(&OLD, directory.path()).unwrap();
        let write = |sql: &'static str| database.write(move |connection| Ok(connection.execute_batch(sql)?));
        let (first, second, third) = tokio::join!(
            write("INSERT INTO t VALUES (1)"),
            write("INSERT INTO t VALUES (10); INSERT INTO t VALUES (1)"),
            write("INSERT INTO t VALUES (100)"),
        );
        assert!(first.is_ok() && second.is_err() && third.is_ok());
        let sum =
            database.quick.read(|connection| Ok(connection.query_row("SELECT sum(n) FROM t", [], |row| row.get(0))?));
        assert!(matches!(sum.await, Ok(101)));
    }
}
