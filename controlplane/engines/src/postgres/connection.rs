//! One connection to PostgreSQL or CockroachDB, and the statements that run on it.

use std::collections::HashMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::AbortHandle;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{FromSqlOwned, ToSql};
use tokio_postgres::{AsyncMessage, Client, Connection, Row, Socket, Statement};

use crate::{Cause, EngineError, Result};

/// The function of PostgreSQL that waits for the synchronous standby. If the wait is cancelled, it sends a warning and the
/// commit reports success. That warning has no code of its own, and its text is translated, but it names its source.
const STANDBY_WAIT: &str = "SyncRepWaitForLSN";

pub type Values<'a> = [&'a (dyn ToSql + Sync)];

struct Session {
    client: Client,
    statements: Mutex<HashMap<String, Statement>>,
    has_unconfirmed_commit: Arc<AtomicBool>,
    task: AbortHandle,
}

impl Drop for Session {
    /// Closing the socket ends a transaction that was given up, even one that waits for a lock.
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// One connection. Statements that are awaited together travel together.
#[derive(Clone)]
pub struct Db(Arc<Session>);

/// The values of one column, for inserting many rows with one statement.
pub enum Column {
    Numbers(Vec<i64>),
    Texts(Vec<String>),
    Bytes(Vec<Vec<u8>>),
}

impl Db {
    pub(super) fn new<T>(client: Client, mut connection: Connection<Socket, T>) -> Self
    where
        T: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let has_unconfirmed_commit = Arc::new(AtomicBool::new(false));
        let noted = has_unconfirmed_commit.clone();
        // A warning comes before the end of its statement, so it has been noted by the time that the statement returns.
        let note_warnings = async move {
            while let Some(Ok(message)) = poll_fn(|context| connection.poll_message(context)).await {
                if matches!(message, AsyncMessage::Notice(notice) if notice.routine() == Some(STANDBY_WAIT)) {
                    noted.store(true, SeqCst);
                }
            }
        };
        let task = tokio::spawn(note_warnings).abort_handle();
        Self(Arc::new(Session { client, statements: Mutex::default(), has_unconfirmed_commit, task }))
    }

    /// Whether a commit on this connection has reported success without the synchronous standby.
    pub(super) fn has_unconfirmed_commit(&self) -> bool {
        self.0.has_unconfirmed_commit.load(SeqCst)
    }

    pub fn is_closed(&self) -> bool {
        self.0.client.is_closed()
    }

    pub async fn script(&self, sql: &str) -> Result<()> {
        Ok(self.0.client.batch_execute(sql).await?)
    }

    pub async fn rows(&self, sql: &str, values: &Values<'_>) -> Result<Vec<Row>> {
        match self.0.client.query(&self.prepare(sql).await?, values).await {
            // No stored text holds a NUL, so one that does matches nothing.
            Err(error) if error.code() == Some(&SqlState::CHARACTER_NOT_IN_REPERTOIRE) => Ok(Vec::new()),
            rows => Ok(rows?),
        }
    }

    /// The first column of each row.
    pub async fn all<T: FromSqlOwned>(&self, sql: &str, values: &Values<'_>) -> Result<Vec<T>> {
        self.rows(sql, values).await?.iter().map(|row| Ok(row.try_get(0)?)).collect()
    }

    pub async fn one<T: FromSqlOwned>(&self, sql: &str, values: &Values<'_>) -> Result<Option<T>> {
        Ok(self.all(sql, values).await?.pop())
    }

    /// Returns the number of rows that it changed.
    pub async fn run(&self, sql: &str, values: &Values<'_>) -> Result<u64> {
        Ok(self.0.client.execute(&self.prepare(sql).await?, values).await?)
    }

    /// Inserts many rows. `place` is a table with its columns, and `rest` is the end of the statement, such as `ON CONFLICT`.
    pub async fn insert(&self, place: &str, columns: &[Column], rest: &str) -> Result<()> {
        let (mut lists, mut values) = (Vec::new(), Vec::<&(dyn ToSql + Sync)>::new());
        for column in columns {
            let (kind, is_empty, value): (_, _, &(dyn ToSql + Sync)) = match column {
                Column::Numbers(all) => ("INT8", all.is_empty(), all),
                Column::Texts(all) => ("TEXT", all.is_empty(), all),
                Column::Bytes(all) => ("BYTEA", all.is_empty(), all),
            };
            if is_empty {
                return Ok(());
            }
            values.push(value);
            lists.push(format!("unnest(${}::{kind}[])", values.len()));
        }
        self.run(&format!("INSERT INTO {place} SELECT {} {rest}", lists.join(", ")), &values).await.map(drop)
    }

    async fn prepare(&self, sql: &str) -> Result<Statement> {
        if let Some(statement) = self.0.statements.lock().get(sql) {
            return Ok(statement.clone());
        }
        let statement = self.0.client.prepare(sql).await?;
        self.0.statements.lock().insert(sql.to_owned(), statement.clone());
        Ok(statement)
    }
}

impl Column {
    pub fn numbers<T>(rows: &[T], value: impl Fn(&T) -> i64) -> Self {
        Self::Numbers(rows.iter().map(value).collect())
    }

    pub fn texts<T>(rows: &[T], value: impl Fn(&T) -> String) -> Self {
        Self::Texts(rows.iter().map(value).collect())
    }

    pub fn bytes<T>(rows: &[T], value: impl Fn(&T) -> Vec<u8>) -> Self {
        Self::Bytes(rows.iter().map(value).collect())
    }
}

impl From<tokio_postgres::Error> for EngineError {
    fn from(error: tokio_postgres::Error) -> Self {
        let source = std::error::Error::source(&error);
        let Some(said) = error.as_db_error() else {
            let mut text = source.map_or_else(|| error.to_string(), |source| format!("{error}: {source}"));
            let io = source.and_then(|source| source.downcast_ref::<std::io::Error>());
            // A certificate that is refused comes as invalid data.
            let is_network = error.is_closed() || io.is_some_and(|io| io.kind() != std::io::ErrorKind::InvalidData);
            if text.contains("UnknownIssuer") {
                text += "; give its authority's certificate as sslrootcert=FILE";
            }
            let cause = Cause::from(error).reworded(|_| text);
            return if is_network { Self::Interrupted(cause) } else { Self::Failed(cause) };
        };
        let (code, cause) = (said.code().code(), Cause::from(said.clone()).reworded(|_| said.message().into()));
        // The classes: connection, transaction state, rollback, shutdown, and two that CockroachDB gives for a lost node.
        match &code[..2] {
            _ if *said.code() == SqlState::DISK_FULL => Self::DiskFull,
            "08" | "25" | "40" | "57" | "58" | "XX" => Self::Interrupted(cause),
            _ => Self::Failed(cause),
        }
    }
}
