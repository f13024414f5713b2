//! One SQLite file: its migrations, a writer that commits many writes at once, and pools of readers.

mod connection;
mod readers;
mod writer;

use std::path::{Path, PathBuf};

use carom_model::limits::{QUEUE_TIMEOUT, QUICK_READERS, SLOW_READERS, WRITE_QUEUE};
use rusqlite::Connection;
use tokio::sync::{mpsc, oneshot, watch};

use self::connection::tune;
pub use self::readers::{Readers, open_reader};
use self::writer::{Pending, Write, write_in_groups};
use crate::{EngineError, Result};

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
        Ok(Self {
            writes,
            commits,
            quick: Readers::new(&path, QUICK_READERS),
            slow: Readers::new(&path, SLOW_READERS),
            path,
        })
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
        tokio::task::spawn_blocking(empty).await.map_err(EngineError::failed)?
    }

    /// Wakes after every commit of this process.
    pub fn commits(&self) -> watch::Receiver<()> {
        let mut commits = self.commits.clone();
        commits.mark_unchanged();
        commits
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
