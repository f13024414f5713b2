//! Turns an address into connections to whichever of its hosts takes writes.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use carom_model::limits::{ENGINE_CONNECT_TIMEOUT, QUEUE_TIMEOUT, STATEMENT_TIMEOUT};
use futures_util::future::join_all;
use tokio::time::timeout;
use tokio_postgres::Config;
use tokio_postgres::config::{ChannelBinding, SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::connection::Db;
use crate::{Address, EngineError, Result};

/// The settings of each connection to PostgreSQL. They only steer the planner, so it does no harm if a pooler drops them.
///
/// Every statement of Carom has an index to use, which the planner may pass over until a table has been analysed. A bitmap
/// scan and a sort would then read all of a label's rows to find its first few.
const POSTGRESQL_SESSION: &str = "SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off";

/// CockroachDB 19 knows neither setting. Without the second, later versions refuse a statement that changes one table
/// twice, which is safe as long as no row is changed twice.
const COCKROACHDB_SESSION: [&str; 2] =
    ["SET idle_in_transaction_session_timeout = '5s'", "SET enable_multiple_modifications_of_table = true"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Product {
    PostgreSql,
    CockroachDb,
}

impl Product {
    /// As errors name it.
    pub fn engine(self) -> &'static str {
        match self {
            Self::PostgreSql => "the database (PostgreSQL)",
            Self::CockroachDb => "the database (CockroachDB)",
        }
    }
}

pub struct Connector {
    /// One for each host.
    configs: Vec<Config>,
    tls: MakeRustlsConnect,
    /// For each host.
    connect_timeout: Duration,
    /// The host that answered last.
    preferred: AtomicUsize,
}

impl Connector {
    pub fn new(address: &Address) -> Result<Self> {
        if matches!(address.option("target_session_attrs"), Some("read-only" | "standby")) {
            return Err(EngineError::other("target_session_attrs must allow the primary, since Carom writes"));
        } else if address.option("schema").is_some_and(|schema| schema != "public") {
            return Err(EngineError::other("choose a schema with options=-csearch_path%3DNAME"));
        }
        let connect_timeout = match address.option("connect_timeout").map(str::parse) {
            None | Some(Ok(0)) => ENGINE_CONNECT_TIMEOUT,
            Some(Ok(seconds)) => Duration::from_secs(seconds).min(STATEMENT_TIMEOUT),
            Some(Err(_)) => return Err(EngineError::other("connect_timeout must be a number of seconds")),
        };
        Ok(Self {
            configs: address.hosts.iter().map(|host| config(address, host)).collect::<Result<_>>()?,
            tls: MakeRustlsConnect::new((*address.tls()?).clone()),
            connect_timeout,
            preferred: AtomicUsize::new(0),
        })
    }

    /// Connects to the first host that answers and is no standby.
    pub async fn connect(&self) -> Result<(Db, Product)> {
        let (first, mut failure) = (self.preferred.load(Relaxed), EngineError::Busy);
        for index in (first..self.configs.len()).chain(0..first) {
            let attempt = timeout(self.connect_timeout, self.connect_to(&self.configs[index])).await;
            match attempt.unwrap_or_else(|_| Err(EngineError::Interrupted("it does not answer".into()))) {
                Ok(connected) => {
                    self.preferred.store(index, Relaxed);
                    return Ok(connected);
                }
                // What is wrong with the host that was in use says more than that the others are standbys.
                Err(error) if index == first => failure = error,
                Err(EngineError::Interrupted(_)) => {}
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    async fn connect_to(&self, config: &Config) -> Result<(Db, Product)> {
        let (client, connection) = config.connect(self.tls.clone()).await?;
        let db = Db::new(client, connection);
        if db.identify().await? == Product::CockroachDb {
            join_all(COCKROACHDB_SESSION.map(|setting| db.script(setting))).await;
            return Ok((db, Product::CockroachDb));
        }
        let (session, _, is_standby) = tokio::join!(
            db.script(POSTGRESQL_SESSION),
            // Otherwise a statement that waits for a lock outlives its socket. It needs version 14, and not Windows.
            db.script("SET client_connection_check_interval = 1000"),
            db.one("SELECT pg_is_in_recovery()", &[])
        );
        if session.and(is_standby)? == Some(true) {
            return Err(EngineError::Interrupted("it is a standby".into()));
        }
        Ok((db, Product::PostgreSql))
    }
}

/// As in libpq, an option overrides the same part of the address.
fn config(address: &Address, host: &str) -> Result<Config> {
    let (name, port) = host.rsplit_once(':').unwrap_or((host, ""));
    let (name, mut config) = (name.trim_matches(['[', ']']), Config::new());
    let channel_binding = match address.option("channel_binding") {
        None | Some("prefer") => ChannelBinding::Prefer,
        Some("require") => ChannelBinding::Require,
        Some("disable") => ChannelBinding::Disable,
        Some(_) => return Err(EngineError::other("channel_binding must be require, prefer or disable")),
    };
    let is_local = name == "localhost" || name.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback());
    let needs_tls = channel_binding == ChannelBinding::Require;
    let asks_for_tls = needs_tls
        || address.option("ssl").is_some_and(|value| value != "false")
        || ["sslrootcert", "sslcert"].iter().any(|option| address.option(option).is_some());
    config.channel_binding(channel_binding).ssl_mode(match address.option("sslmode") {
        Some("disable") if needs_tls => {
            return Err(EngineError::other("channel_binding=require needs TLS, which sslmode turns off"));
        }
        Some("disable") => SslMode::Disable,
        None | Some("allow" | "prefer") if is_local && !asks_for_tls => SslMode::Disable,
        None | Some("allow" | "prefer" | "require" | "verify-ca" | "verify-full") => SslMode::Require,
        Some(_) => return Err(EngineError::other("sslmode must be verify-full or disable")),
    });
    config.host(name).port(port.parse().unwrap_or_default());
    config.dbname(address.option("dbname").unwrap_or(address.path_or("carom")));
    config.user(address.option("user").or(address.user.as_deref()).unwrap_or("carom"));
    config.application_name(address.option("application_name").unwrap_or("carom"));
    config.keepalives_idle(QUEUE_TIMEOUT).tcp_user_timeout(QUEUE_TIMEOUT);
    let from_environment = std::env::var("PGPASSWORD").ok();
    if let Some(password) = address.option("password").or(address.password.as_deref()).or(from_environment.as_deref()) {
        config.password(password);
    }
    if let Some(options) = address.option("options") {
        config.options(options);
    }
    Ok(config)
}
