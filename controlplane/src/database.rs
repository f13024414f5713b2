//! One SQLite file: its migrations, a writer that commits many writes at once, and pools of readers.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode, OpenFlags};
use tokio::sync::{Semaphore, mpsc, oneshot, watch};
use tokio::time::timeout;

use crate::limits::{QUEUE_TIMEOUT, WRITE_QUEUE, WRITES_PER_COMMIT};

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the disk is full, so nothing was stored")]
    DiskFull,
    #[error("the database is overloaded, so nothing was done")]
    Busy,
    #[error("it has schema version {found}, and this Carom reads up to {known}: upgrade Carom")]
    Newer { found: usize, known: usize },
    #[error("the database failed: {0}")]
    Failed(String),
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) => Self::DiskFull,
            Some(ErrorCode::DatabaseBusy) => Self::Busy,
            _ => Self::Failed(error.to_string()),
        }
    }
}

pub type Result<T> = std::result::Result<T, StoreError>;

/// What a kind of database holds.
pub struct Schema {
    pub file_name: &'static str,
    pub application_id: i32,
    /// Each takes the schema one version on. One that has been released never changes.
    pub migrations: &'static [&'static str],
}

impl Schema {
    /// Opens the file for writing, and brings it up to date.
    pub fn open(&self, path: &Path) -> Result<Connection> {
        let mut connection = Connection::open(path)?;
        connection.busy_timeout(QUEUE_TIMEOUT)?;
        connection.set_prepared_statement_cache_capacity(64);
        self.version(&connection)?;
        // In WAL mode only FULL syncs every commit. The long WAL lets one checkpoint cover many writes to a page.
        connection.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA temp_store = MEMORY;
             PRAGMA cache_size = -65536; PRAGMA wal_autocheckpoint = 8192; PRAGMA journal_size_limit = 67108864;",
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
            Err(StoreError::Failed(format!("it is not Carom's {}", self.file_name)))
        } else if found > known {
            Err(StoreError::Newer { found, known })
        } else {
            Ok(found)
        }
    }
}

/// Runs inside a transaction, or learns that there is none, and gives what is to be done once the commit is known.
type Write = Box<dyn FnOnce(Result<&Connection>) -> Answer + Send>;
type Answer = Box<dyn FnOnce(Result<()>)>;

pub struct Database {
    writes: mpsc::Sender<Write>,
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
        let (committed, commits) = watch::channel(());
        std::thread::Builder::new()
            .name(format!("carom-{}", schema.file_name))
            .spawn(move || write_in_groups(&connection, queue, &committed))
            .map_err(|error| StoreError::Failed(error.to_string()))?;
        Ok(Self { writes, commits, quick: Readers::new(&path, 4), slow: Readers::new(&path, 3) })
    }

    /// Runs `work` atomically, and returns once it is durable. An error undoes it, and no other write.
    pub async fn write<T, F>(&self, work: F) -> Result<T>
    where
        T: Send + 'static,
        F: FnOnce(&Connection) -> Result<T> + Send + 'static,
    {
        let (reply, outcome) = oneshot::channel();
        let write: Write = Box::new(move |connection| {
            let result = connection.and_then(|connection| in_savepoint(connection, work));
            Box::new(move |committed| _ = reply.send(result.and_then(|value| committed.map(|()| value))))
        });
        self.writes.send_timeout(write, QUEUE_TIMEOUT).await.map_err(|_| StoreError::Busy)?;
        outcome.await.map_err(|_| StoreError::Failed("its writer has stopped".into()))?
    }

    /// Changes after every commit of this process.
    pub fn commits(&self) -> watch::Receiver<()> {
        let mut commits = self.commits.clone();
        commits.mark_unchanged();
        commits
    }
}

/// Whatever queues up during one commit's sync shares the next, so the cost of a sync is spread as the load grows.
fn write_in_groups(connection: &Connection, mut queue: mpsc::Receiver<Write>, committed: &watch::Sender<()>) {
    while let Some(first) = queue.blocking_recv() {
        let mut state = run(connection, "BEGIN IMMEDIATE");
        let mut answers = Vec::new();
        for write in [first].into_iter().chain(std::iter::from_fn(|| queue.try_recv().ok())).take(WRITES_PER_COMMIT) {
            answers.push(write(state.clone().map(|()| connection)));
            // SQLite rolls the whole transaction back by itself after some errors, a full disk among them.
            if state.is_ok() && connection.is_autocommit() {
                state =
                    Err(StoreError::Failed("another write in the same commit failed, so nothing was stored".into()));
                break;
            }
        }
        let state = state.and_then(|()| run(connection, "COMMIT"));
        if !connection.is_autocommit() {
            let _ = run(connection, "ROLLBACK");
        }
        committed.send_replace(());
        answers.into_iter().for_each(|answer| answer(state.clone()));
    }
}

fn in_savepoint<T>(connection: &Connection, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
    run(connection, "SAVEPOINT write")?;
    let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| work(connection)))
        .unwrap_or_else(|_| Err(StoreError::Failed("a write panicked".into())));
    let undone = if result.is_ok() { Ok(()) } else { run(connection, "ROLLBACK TO write") };
    let ended = undone.and_then(|()| run(connection, "RELEASE write"));
    if ended.is_err() && !connection.is_autocommit() {
        let _ = run(connection, "ROLLBACK");
    }
    result.and_then(|value| ended.map(|()| value))
}

fn run(connection: &Connection, statement: &str) -> Result<()> {
    connection.prepare_cached(statement)?.execute([])?;
    Ok(())
}

pub struct Readers {
    path: PathBuf,
    idle: Arc<Mutex<Vec<Connection>>>,
    places: Arc<Semaphore>,
}

impl Readers {
    fn new(path: &Path, count: usize) -> Self {
        Self { path: path.to_owned(), idle: Arc::default(), places: Arc::new(Semaphore::new(count)) }
    }

    /// Runs `work` on one consistent view, which holds every commit that had returned when this was called.
    pub async fn read<T, F>(&self, work: F) -> Result<T>
    where
        T: Send + 'static,
        F: FnOnce(&Connection) -> Result<T> + Send + 'static,
    {
        let place = timeout(QUEUE_TIMEOUT, self.places.clone().acquire_owned()).await.map_err(|_| StoreError::Busy)?;
        let (path, idle) = (self.path.clone(), self.idle.clone());
        let read = tokio::task::spawn_blocking(move || {
            let _place = place;
            let kept = idle.lock().pop();
            let connection = kept.map_or_else(|| open_reader(&path), Ok)?;
            run(&connection, "BEGIN")?;
            let result = work(&connection);
            if run(&connection, "ROLLBACK").is_ok() {
                idle.lock().push(connection);
            }
            result
        });
        read.await.map_err(|error| StoreError::Failed(error.to_string()))?
    }
}

pub fn open_reader(path: &Path) -> Result<Connection> {
    let connection =
        Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.busy_timeout(QUEUE_TIMEOUT)?;
    connection.set_prepared_statement_cache_capacity(64);
    Ok(connection)
}

#[cfg(test)]
mod tests {
    use super::*;

    const STEPS: [&str; 2] = ["CREATE TABLE t (n INTEGER UNIQUE)", "ALTER TABLE t ADD COLUMN m INTEGER DEFAULT 7"];
    const OLD: Schema = Schema { file_name: "t.db", application_id: 1, migrations: &[STEPS[0]] };
    const NEW: Schema = Schema { migrations: &STEPS, ..OLD };

    #[test]
    fn an_old_file_is_migrated_whole_and_a_newer_one_is_refused() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("t.db");
        OLD.open(&path).unwrap().execute("INSERT INTO t VALUES (1)", []).unwrap();
        assert_eq!(NEW.open(&path).unwrap().query_row("SELECT n + m FROM t", [], |row| row.get(0)), Ok(8));
        assert!(matches!(OLD.open(&path), Err(StoreError::Newer { found: 2, known: 1 })));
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
