//! Connections to PostgreSQL or CockroachDB, and the statements that run on one.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::task::AbortHandle;
use tokio::time::timeout;
use tokio_postgres::config::SslMode;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{FromSqlOwned, ToSql};
use tokio_postgres::{Client, Config, Row, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::engines::Address;
use crate::error::{Result, StoreError};
use crate::limits::{ENGINE_CONNECT_TIMEOUT, QUEUE_TIMEOUT};

/// Every statement here has an index to go by, and a plan that was made while a table was empty is kept as it fills.
/// A control plane that freezes in a transaction must not hold up the others for long. A commit must be durable.
const POSTGRESQL_SESSION: &str =
    "SET enable_seqscan = off; SET jit = off; SET idle_in_transaction_session_timeout = 5000;
    SET client_min_messages = error;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

pub type Values<'a> = [&'a (dyn ToSql + Sync)];

pub struct Connector {
    /// One for each host.
    configs: Vec<Config>,
    tls: MakeRustlsConnect,
    /// The host that answered last.
    preferred: AtomicUsize,
}

impl Connector {
    pub fn new(address: &Address) -> std::result::Result<Self, String> {
        let config = |host: &String| {
            let (name, port) = host.rsplit_once(':').unwrap_or((host, ""));
            let (name, mut config) = (name.trim_matches(['[', ']']), Config::new());
            let is_local = name == "localhost" || name.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback());
            config.ssl_mode(match address.option("sslmode") {
                None if is_local && address.option("sslrootcert").is_none() => SslMode::Disable,
                Some("disable") => SslMode::Disable,
                None | Some("require" | "verify-ca" | "verify-full") => SslMode::Require,
                Some(_) => return Err("sslmode must be verify-full or disable".to_owned()),
            });
            config.host(name).port(port.parse().unwrap_or_default()).dbname(address.path_or("carom"));
            config.user(address.user.as_deref().unwrap_or("carom")).application_name("carom");
            config.keepalives_idle(QUEUE_TIMEOUT).tcp_user_timeout(QUEUE_TIMEOUT);
            address
                .password
                .clone()
                .or(std::env::var("PGPASSWORD").ok())
                .into_iter()
                .for_each(|text| _ = config.password(text));
            address.option("options").into_iter().for_each(|text| _ = config.options(text));
            Ok(config)
        };
        let configs = address.hosts.iter().map(config).collect::<std::result::Result<_, _>>()?;
        Ok(Self { configs, tls: MakeRustlsConnect::new((*address.tls()?).clone()), preferred: AtomicUsize::new(0) })
    }

    /// To the first host that answers and is no standby.
    pub async fn connect(&self) -> Result<Db> {
        let (first, mut failure) = (self.preferred.load(Relaxed), StoreError::Busy);
        for index in (first..first + self.configs.len()).map(|index| index % self.configs.len()) {
            let attempt = timeout(ENGINE_CONNECT_TIMEOUT, self.connect_to(&self.configs[index])).await;
            match attempt.unwrap_or_else(|_| Err(StoreError::Interrupted("it does not answer".into()))) {
                Ok(db) => {
                    self.preferred.store(index, Relaxed);
                    return Ok(db);
                }
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    async fn connect_to(&self, config: &Config) -> Result<Db> {
        let (client, connection) = config.connect(self.tls.clone()).await?;
        let task = tokio::spawn(connection).abort_handle();
        let db = Db(Arc::new(Session { client, statements: Mutex::default(), task }));
        if db.one::<String>("SELECT version()", &[]).await?.is_some_and(|version| version.starts_with("PostgreSQL")) {
            db.script(POSTGRESQL_SESSION).await?;
            // Otherwise a statement that waits for a lock outlives its socket. It needs version 14, and not Windows.
            let _ = db.script("SET client_connection_check_interval = 1000").await;
            if db.one("SELECT pg_is_in_recovery()", &[]).await? == Some(true) {
                return Err(StoreError::Interrupted("it is a standby".into()));
            }
        } else {
            // CockroachDB 19 lacks it.
            let _ = db.script("SET idle_in_transaction_session_timeout = '5s'").await;
        }
        Ok(db)
    }
}

struct Session {
    client: Client,
    statements: Mutex<HashMap<String, Statement>>,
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

/// What one column gets from many rows.
pub enum Column {
    Numbers(Vec<i64>),
    Texts(Vec<String>),
    Bytes(Vec<Vec<u8>>),
}

impl Db {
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

    /// Gives the number of rows that it changed.
    pub async fn run(&self, sql: &str, values: &Values<'_>) -> Result<u64> {
        Ok(self.0.client.execute(&self.prepare(sql).await?, values).await?)
    }

    /// `place` is a table and its columns, and `rest` ends the statement.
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

impl From<tokio_postgres::Error> for StoreError {
    fn from(error: tokio_postgres::Error) -> Self {
        let source = std::error::Error::source(&error);
        let Some(said) = error.as_db_error() else {
            let cause = source.map_or_else(|| error.to_string(), |source| format!("{error}: {source}"));
            let io = source.and_then(|source| source.downcast_ref::<std::io::Error>());
            // A certificate that is refused comes as invalid data.
            let is_network = error.is_closed() || io.is_some_and(|io| io.kind() != std::io::ErrorKind::InvalidData);
            return if is_network { Self::Interrupted(cause) } else { Self::Failed(cause) };
        };
        let (code, cause) = (said.code().code(), said.message().to_owned());
        // The classes: connection, transaction state, rollback, shutdown, and two that CockroachDB gives for a lost node.
        match &code[..2] {
            _ if *said.code() == SqlState::DISK_FULL => Self::DiskFull,
            "08" | "25" | "40" | "57" | "58" | "XX" => Self::Interrupted(cause),
            _ => Self::Failed(cause),
        }
    }
}
