//! Statements over ClickHouse's HTTP interface, on whichever of its servers answers.

use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use carom_engines::random::random_u64;
use carom_engines::{Address, Cause, EngineError, Health, Result, http};
use carom_model::limits::{
    CLICKHOUSE_QUERIES, CLICKHOUSE_REPLY_BYTES, COPY_WAIT, ENGINE_CONNECT_TIMEOUT, QUEUE_TIMEOUT, STATEMENT_TIMEOUT,
};
use futures_util::stream::{FuturesUnordered, StreamExt};
use parking_lot::Mutex;
use tokio::sync::{OnceCell, Semaphore};
use tokio::time::{Instant, sleep, timeout};
use ureq::http::request::Builder;
use ureq::http::{Request, Response, header};

use super::rowbinary::{Reader, Writer};
use super::schema;

type Settings<'a> = &'a [(&'a str, &'a str)];

/// An insert is atomic if it makes one block, so the first two settings keep it from being cut into several. The last one
/// holds a reply back until its statement has ended, so that an error comes with its own status.
const SETTINGS: Settings<'_> = &[
    ("min_insert_block_size_rows", "1000000000"),
    ("min_insert_block_size_bytes", "100000000000"),
    ("max_query_size", "16000000"),
    ("max_ast_elements", "2000000"),
    ("max_expanded_ast_elements", "2000000"),
    ("wait_end_of_query", "1"),
];

/// Versions before [`NEWER_FROM`] do not know these settings, and always behave in this way. ClickHouse Cloud has other
/// defaults.
const NEWER_SETTINGS: Settings<'_> = &[("max_insert_threads", "1"), ("async_insert", "0")];
const NEWER_FROM: u64 = 22;

/// Statements that follow each other on one server read the same replicas, and pass over those that lag.
const CLUSTER_SETTINGS: Settings<'_> =
    &[("load_balancing", "in_order"), ("max_replica_delay_for_distributed_queries", "5")];

/// How long a server that has failed is passed over, and how long a replica that was absent is not looked for.
const AVOIDED_FOR: Duration = Duration::from_secs(10);

/// The pause between two looks for a second copy of an insert.
const COPY_POLL: Duration = Duration::from_millis(20);

/// As errors name it.
const CLICKHOUSE: &str = "ClickHouse";

pub struct Client {
    address: Address,
    pub cluster: Option<String>,
    servers: Vec<Server>,
    /// Inserts take the servers in turn, which spreads them over the shards.
    next_server: AtomicUsize,
    /// Whether the server has version [`NEWER_FROM`] or later. The first statement sets it, and makes the tables, so that
    /// Carom can start while the server is down.
    is_newer: OnceCell<bool>,
    permits: Semaphore,
}

pub struct Server {
    agent: ureq::Agent,
    url: String,
    credentials: [Option<String>; 2],
    health: Health,
    avoided_until: Mutex<Instant>,
    /// The query for its last insert that no other server had in time, and when that was.
    uncopied: Mutex<Option<(Instant, String)>>,
}

/// Statements that go to one server.
#[derive(Clone, Copy)]
pub struct Session<'a> {
    pub client: &'a Client,
    pub server: &'a Server,
}

#[derive(Clone, Copy)]
pub struct Statement<'a> {
    pub sql: &'a str,
    /// Goes with the statement, which can read it under the name `sent`.
    pub sent: Option<&'a Writer>,
    pub timeout: Duration,
    pub settings: Settings<'a>,
}

impl<'a> Statement<'a> {
    pub fn new(sql: &'a str) -> Self {
        Self { sql, sent: None, timeout: STATEMENT_TIMEOUT, settings: &[] }
    }
}

impl Client {
    pub fn new(address: &Address) -> Result<Self> {
        let is_plain = |name: &str, more: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || more.contains(c));
        let cluster = address.option("cluster").map(String::from);
        if address.hosts.len() > 1 && cluster.is_none() {
            return Err(EngineError::other("several servers need ?cluster=NAME, so that their tables are replicated"));
        } else if !is_plain(&address.path, "_") {
            return Err(EngineError::other("the database's name may hold letters, digits and '_'"));
        } else if cluster.as_ref().is_some_and(|name| name.is_empty() || !is_plain(name, "_-.")) {
            return Err(EngineError::other("the cluster's name may hold letters, digits, '_', '-' and '.'"));
        }
        let agent = address.agent()?;
        Ok(Self {
            servers: address.hosts.iter().map(|host| Server::new(agent.clone(), address, host)).collect(),
            address: address.clone(),
            cluster,
            next_server: AtomicUsize::new(random_u64() as u16 as usize),
            is_newer: OnceCell::new(),
            permits: Semaphore::new(CLICKHOUSE_QUERIES),
        })
    }

    pub fn database(&self) -> &str {
        self.address.path_or("carom")
    }

    /// The table that takes the inserts and deletions for this one.
    pub fn local(&self, table: &str) -> String {
        if self.cluster.is_some() { format!("{table}_shard") } else { table.into() }
    }

    pub fn on_cluster(&self) -> String {
        self.cluster.as_ref().map(|name| format!(" ON CLUSTER '{name}'")).unwrap_or_default()
    }

    /// On a cluster, work that has failed may succeed on another server, or once a replica is known to be gone.
    pub fn attempts(&self) -> usize {
        if self.cluster.is_some() { self.servers.len() + 1 } else { 1 }
    }

    /// With the next server that has not failed lately.
    pub fn session(&self) -> Session<'_> {
        let (first, now) = (self.next_server.fetch_add(1, Relaxed), Instant::now());
        let in_turn = (0..self.servers.len()).map(|step| &self.servers[(first + step) % self.servers.len()]);
        let server = in_turn.min_by_key(|server| now.max(*server.avoided_until.lock())).unwrap_or(&self.servers[0]);
        Session { client: self, server }
    }

    /// Runs work that may be repeated.
    pub async fn retried<'a, T, F: Future<Output = Result<T>>>(&'a self, work: impl Fn(Session<'a>) -> F) -> Result<T> {
        for _ in 1..self.attempts() {
            if let Ok(value) = work(self.session()).await {
                return Ok(value);
            }
        }
        work(self.session()).await
    }
}

impl Session<'_> {
    pub async fn select(self, sql: &str) -> Result<Reader> {
        self.select_within(sql, STATEMENT_TIMEOUT).await
    }

    pub async fn select_within(self, sql: &str, timeout: Duration) -> Result<Reader> {
        let sql = &format!("{sql} FORMAT RowBinary");
        read(self.send(Statement { timeout, ..Statement::new(sql) }).await?)
    }

    pub async fn has_any(self, table: &str, condition: &str) -> Result<bool> {
        // On a cluster, version 18 fails a query that selects only a constant, whenever its shards plan it differently.
        let column = schema::any_column(table);
        Ok(self.select(&format!("SELECT {column} FROM {table} WHERE {condition} LIMIT 1")).await?.has_more())
    }

    /// Starts a change of the table, which each server makes in its own time. `verb` is `ALTER` or `TRUNCATE`.
    pub async fn change(self, verb: &str, table: &str, rest: &str) -> Result<()> {
        let client = self.client;
        let sql =
            &format!("{verb} TABLE `{}`.{}{} {rest}", client.database(), client.local(table), client.on_cluster());
        let waits = verb == "TRUNCATE" || client.cluster.is_none();
        let settings: Settings<'_> = if waits { &[] } else { &[("distributed_ddl_task_timeout", "0")] };
        read(self.send(Statement { settings, ..Statement::new(sql) }).await?).map(drop)
    }

    pub async fn insert(self, table: &str, rows: &Writer) -> Result<()> {
        // One thread keeps the rows in their order.
        let source = Statement { sent: Some(rows), ..Statement::new("SELECT * FROM sent SETTINGS max_threads = 1") };
        if rows.bytes.is_empty() { Ok(()) } else { self.insert_from(table, source).await }
    }

    /// Inserts into this server's shard.
    pub async fn insert_from(self, table: &str, source: Statement<'_>) -> Result<()> {
        let sql = &format!("INSERT INTO {} {}", self.client.local(table), source.sql);
        read(self.send(Statement { sql, ..source }).await?).map(drop)
    }

    /// Waits until another server has a row that this one has just got, unless its shard has no other replica at present.
    ///
    /// `insert_quorum` would do this too, but older versions never delete from the last part that was inserted with it.
    pub async fn await_copy(self, table: &str, row: &str) {
        let (sql, began) = (format!("SELECT 1 FROM {} WHERE {row} LIMIT 1", self.client.local(table)), Instant::now());
        let uncopied = self.server.uncopied.lock().clone();
        let has_replica = match uncopied {
            _ if self.client.servers.len() == 1 => return,
            Some((since, _)) if since.elapsed() < AVOIDED_FOR => return,
            Some((_, earlier)) => self.is_found_elsewhere(&earlier).await,
            None => true,
        };
        while has_replica && began.elapsed() < COPY_WAIT {
            sleep(COPY_POLL).await;
            if self.is_found_elsewhere(&sql).await {
                *self.server.uncopied.lock() = None;
                return;
            }
        }
        *self.server.uncopied.lock() = Some((Instant::now(), sql));
    }

    async fn is_found_elsewhere(self, sql: &str) -> bool {
        let others = self.client.servers.iter().filter(|server| !std::ptr::eq(*server, self.server));
        let mut answers: FuturesUnordered<_> =
            others.map(|server| Self { server, ..self }.select_within(sql, COPY_WAIT)).collect();
        while let Some(answer) = answers.next().await {
            if answer.is_ok_and(|rows| rows.has_more()) {
                return true;
            }
        }
        false
    }

    async fn send(self, statement: Statement<'_>) -> Result<Response<Bytes>> {
        let Self { client, server } = self;
        let prepare = async || {
            let sql = "SELECT toUInt64(splitByChar('.', version())[1]) FORMAT RowBinary";
            let is_newer = server.ask(sql).await?.number::<8>()? >= NEWER_FROM;
            schema::prepare(self, is_newer).await.map(|()| is_newer)
        };
        let send = async {
            let _permit = timeout(QUEUE_TIMEOUT, client.permits.acquire()).await.map_err(|_| overloaded())?;
            let is_newer = timeout(statement.timeout, client.is_newer.get_or_try_init(prepare)).await;
            let newer = if *is_newer.map_err(|_| failed("it does not answer"))?? { NEWER_SETTINGS } else { &[] };
            let cluster = if client.cluster.is_some() { CLUSTER_SETTINGS } else { &[] };
            let settings = &[&[("database", client.database())], newer, cluster, statement.settings].concat();
            server.post(Statement { settings, ..statement }).await
        };
        let outcome = server.health.guard(send).await;
        if let Err(EngineError::Down { .. }) = outcome {
            *server.avoided_until.lock() = Instant::now() + AVOIDED_FOR;
        }
        outcome
    }
}

impl Server {
    fn new(agent: ureq::Agent, address: &Address, host: &str) -> Self {
        let url = format!("{}://{host}", address.scheme);
        let ping_url = format!("{url}/ping");
        let health = Health::new(CLICKHOUSE, Arc::new(agent.clone()), move |agent| {
            let ping = Request::get(&ping_url);
            async move {
                let reply = exchange(&agent, ping, Vec::new(), ENGINE_CONNECT_TIMEOUT).await;
                reply.map(drop).map_err(|error| EngineError::down(CLICKHOUSE, error))
            }
        });
        let (credentials, now) = ([address.user.clone(), address.password.clone()], Instant::now());
        Self { agent, url, credentials, health, avoided_until: now.into(), uncopied: None.into() }
    }

    /// For a statement that needs no table to be ready.
    pub async fn ask(&self, sql: &str) -> Result<Reader> {
        read(self.post(Statement::new(sql)).await?)
    }

    async fn post(&self, statement: Statement<'_>) -> Result<Response<Bytes>> {
        let is_overridden = |name: &str| statement.settings.iter().any(|own| own.0 == name);
        let usual = SETTINGS.iter().filter(|(name, _)| !is_overridden(name));
        let (mut request, mut parameters) =
            (Request::builder().method("POST"), Vec::from_iter(usual.chain(statement.settings).copied()));
        for (name, value) in ["x-clickhouse-user", "x-clickhouse-key"].into_iter().zip(&self.credentials) {
            request = value.iter().fold(request, |request, value| request.header(name, value));
        }
        let mut body = statement.sql.as_bytes().to_vec();
        if let Some(Writer { columns, bytes }) = statement.sent {
            let boundary = format!("{:016x}{:016x}", random_u64(), random_u64());
            parameters.extend([("query", statement.sql), ("sent_structure", *columns), ("sent_format", "RowBinary")]);
            request = request.header(header::CONTENT_TYPE, format!("multipart/form-data; boundary={boundary}"));
            let head =
                format!("--{boundary}\r\nContent-Disposition: form-data; name=\"sent\"; filename=\"sent\"\r\n\r\n");
            body = [head.as_bytes(), bytes, format!("\r\n--{boundary}--\r\n").as_bytes()].concat();
        }
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(parameters).finish();
        let request = request.uri(format!("{}/?{query}", self.url));
        exchange(&self.agent, request, body, statement.timeout).await.map_err(|error| match error {
            ureq::Error::Io(_) | ureq::Error::HostNotFound | ureq::Error::ConnectionFailed => {
                EngineError::down(CLICKHOUSE, error)
            }
            _ => failed(error),
        })
    }
}

async fn exchange(
    agent: &ureq::Agent,
    head: Builder,
    body: Vec<u8>,
    timeout: Duration,
) -> Result<Response<Bytes>, ureq::Error> {
    let request = agent.configure_request(head.body(body)?).timeout_global(Some(timeout)).build();
    http::send(agent, request.map(Bytes::from), CLICKHOUSE_REPLY_BYTES).await
}

/// Returns the rows of a reply, or the error that the server has put in it.
fn read(reply: Response<Bytes>) -> Result<Reader> {
    match reply.status() {
        status if status.is_success() => Ok(Reader(reply.into_body())),
        status => Err(failed(format!("{status}: {:.400}", String::from_utf8_lossy(reply.body()).trim()))),
    }
}

pub fn overloaded() -> EngineError {
    failed("it is overloaded, so nothing was done")
}

fn failed(cause: impl Into<Cause>) -> EngineError {
    EngineError::at(format_args!("{CLICKHOUSE} failed"), cause)
}

/// Writes any bytes as a string literal.
pub fn quoted(bytes: &[u8]) -> String {
    let mut text = String::from("'");
    for &byte in bytes {
        let _ = if byte.is_ascii_alphanumeric() { text.write_char(byte.into()) } else { write!(text, "\\x{byte:02x}") };
    }
    text + "'"
}

/// Writes numbers as a list for `IN`. It is never empty, since it also has zero.
pub fn listed(numbers: impl IntoIterator<Item = u64>) -> String {
    format!("(0{})", numbers.into_iter().map(|number| format!(", {number}")).collect::<String>())
}
