//! One connection to PostgreSQL or CockroachDB, and the statements that run on it.

use std::future::poll_fn;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::AbortHandle;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{FromSqlOwned, ToSql, Type};
use tokio_postgres::{AsyncMessage, Client, Connection, Row, Socket};

use super::connector::Product;
use crate::{Cause, EngineError, Result};

/// The function of PostgreSQL that waits for the synchronous standby. If the wait is cancelled, it sends a warning and the
/// commit reports success. That warning has no code of its own, and its text is translated, but it names its source.
const STANDBY_WAIT: &str = "SyncRepWaitForLSN";

/// A parameter that knows its type. The database then need not be asked for it, which would take a round trip.
pub trait Value: ToSql + Sync {
    fn sql_type(&self) -> Type;
}

impl<T: ToSql + Sync> Value for T {
    fn sql_type(&self) -> Type {
        let in_use = [Type::INT8, Type::TEXT, Type::BYTEA, Type::INT8_ARRAY, Type::TEXT_ARRAY, Type::BYTEA_ARRAY];
        in_use.into_iter().find(T::accepts).unwrap_or(Type::UNKNOWN)
    }
}

pub type Values<'a> = [&'a dyn Value];

struct Session {
    client: Client,
    product: OnceLock<Product>,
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
        Self(Arc::new(Session { client, product: OnceLock::new(), has_unconfirmed_commit, task }))
    }

    /// Asks the server what it is, once the connection has been made.
    pub(super) async fn identify(&self) -> Result<Product> {
        let version = self.one::<String>("SELECT version()", &[]).await?.unwrap_or_default();
        let product = if version.starts_with("PostgreSQL") { Product::PostgreSql } else { Product::CockroachDb };
        Ok(*self.0.product.get_or_init(|| product))
    }

    pub fn product(&self) -> Product {
        self.0.product.get().copied().unwrap_or(Product::PostgreSql)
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

    pub(super) async fn query(&self, sql: &str, values: &Values<'_>) -> Result<Vec<Row>, tokio_postgres::Error> {
        self.0.client.query_typed(sql, &typed(values)).await
    }

    pub async fn rows(&self, sql: &str, values: &Values<'_>) -> Result<Vec<Row>> {
        match self.query(sql, values).await {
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
        Ok(self.0.client.execute_typed(sql, &typed(values)).await?)
    }

    /// Inserts many rows. `place` is a table with its columns, and `rest` is the end of the statement, such as `ON CONFLICT`.
    pub async fn insert(&self, place: &str, columns: &[Column], rest: &str) -> Result<()> {
        let Some(rows) = unnested(columns) else { return Ok(()) };
        let values: Vec<_> = columns.iter().map(Column::as_value).collect();
        self.run(&format!("INSERT INTO {place} SELECT {rows} {rest}"), &values).await.map(drop)
    }
}

fn typed<'a>(values: &Values<'a>) -> Vec<(&'a (dyn ToSql + Sync), Type)> {
    values.iter().map(|&value| (value as &(dyn ToSql + Sync), value.sql_type())).collect()
}

/// What follows `SELECT` to make rows of the columns, which are the parameters from `$1` on. `None` if they are empty.
pub(super) fn unnested(columns: &[Column]) -> Option<String> {
    let is_empty = match columns.first()? {
        Column::Numbers(all) => all.is_empty(),
        Column::Texts(all) => all.is_empty(),
        Column::Bytes(all) => all.is_empty(),
    };
    (!is_empty).then(|| (1..=columns.len()).map(|number| format!("unnest(${number})")).collect::<Vec<_>>().join(", "))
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

    fn as_value(&self) -> &dyn Value {
        match self {
            Self::Numbers(all) => all,
            Self::Texts(all) => all,
            Self::Bytes(all) => all,
        }
    }

    pub fn into_values(columns: Vec<Self>) -> Vec<Box<dyn Value + Send>> {
        let boxed = |column| -> Box<dyn Value + Send> {
            match column {
                Self::Numbers(all) => Box::new(all),
                Self::Texts(all) => Box::new(all),
                Self::Bytes(all) => Box::new(all),
            }
        };
        columns.into_iter().map(boxed).collect()
    }

    /// As CockroachDB reads them in a statement. Texts and bytes are hexadecimal, so that none can pass for SQL.
    pub(super) fn into_literals(self) -> Vec<String> {
        let hex = |bytes: &[u8]| format!("x'{}'", bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>());
        match self {
            Self::Numbers(all) => all.iter().map(i64::to_string).collect(),
            Self::Texts(all) => all.iter().map(|text| hex(text.as_bytes())).collect(),
            Self::Bytes(all) => all.iter().map(|bytes| hex(bytes)).collect(),
        }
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
