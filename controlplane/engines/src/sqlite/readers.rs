//! Pools of connections that only read.

use std::path::{Path, PathBuf};

use deadpool::managed::{Manager, Metrics, Pool, RecycleError, RecycleResult};
use rusqlite::{Connection, OpenFlags};
use tokio::task::spawn_blocking;

use super::connection::{run, tune};
use crate::{EngineError, Result, pool};

pub struct Readers(Pool<Opener>);

impl Readers {
    pub(super) fn new(path: &Path, count: usize) -> Self {
        Self(pool::new(Opener(path.to_owned()), count))
    }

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
