//! Statements over ClickHouse's HTTP interface. Rows travel in its RowBinary format.

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use carom_engines::random::random_u64;
use carom_engines::{Address, Cause, EngineError, Health, Result, http};
use carom_link::varint;
use carom_model::limits::{
    CLICKHOUSE_QUERIES, CLICKHOUSE_REPLY_BYTES, ENGINE_CONNECT_TIMEOUT, QUEUE_TIMEOUT, STATEMENT_TIMEOUT,
};
use tokio::sync::{OnceCell, Semaphore};
use tokio::time::timeout;
use ureq::http::request::Builder;
use ureq::http::{Request, Response, header};

use crate::rollup::damaged;

/// Each takes the schema one version on, and does no harm when it is repeated. One that has been released never changes.
const MIGRATIONS: [&str; 1] = [include_str!("1-initial.sql")];

/// An insert is atomic if it makes one block, so the first two settings keep it from being cut into several. The last one
/// holds a reply back until its statement has ended, so that an error comes with its own status.
const SETTINGS: [(&str, &str); 6] = [
    ("min_insert_block_size_rows", "1000000000"),
    ("min_insert_block_size_bytes", "100000000000"),
    ("max_query_size", "16000000"),
    ("max_ast_elements", "2000000"),
    ("max_expanded_ast_elements", "2000000"),
    ("wait_end_of_query", "1"),
];

/// Versions before [`NEWER_FROM`] do not know these settings, and always behave in this way.
const NEWER_SETTINGS: [(&str, &str); 2] = [("max_insert_threads", "1"), ("async_insert", "0")];
const NEWER_FROM: u64 = 22;

/// As errors name it.
const CLICKHOUSE: &str = "ClickHouse";

/// How a reply begins if a statement with the same `query_id` is running.
const ALREADY_RUNNING: &[u8] = b"Code: 216";

pub struct Client {
    agent: ureq::Agent,
    address: Address,
    /// The server's major version. The first statement sets it, and makes the tables, so that Carom can start while the
    /// server is down.
    version: OnceCell<u64>,
    permits: Semaphore,
    health: Health,
}

pub struct Statement<'a> {
    pub sql: &'a str,
    /// Goes with the statement, which can read it under the name `sent`.
    pub sent: Option<&'a Writer>,
    pub timeout: Duration,
}

impl<'a> Statement<'a> {
    pub fn new(sql: &'a str) -> Self {
        Self { sql, sent: None, timeout: STATEMENT_TIMEOUT }
    }
}

/// The server runs only one statement with a given `query_id` at a time, and refuses the others. That serves as a lock.
#[derive(Clone, Copy)]
pub enum Lock {
    Commit,
    RollUp,
}

impl Lock {
    /// Control planes of different versions must agree on these names, so they never change.
    fn name(self) -> &'static str {
        match self {
            Self::Commit => "turn",
            Self::RollUp => "roll",
        }
    }
}

#[derive(PartialEq)]
pub enum Locked {
    Ran,
    /// Another statement holds the lock, so this one has not run.
    Busy,
}

impl Client {
    pub fn new(address: &Address) -> Result<Self> {
        if address.hosts.len() > 1 {
            return Err(EngineError::other("give one server, as the tables are not replicated"));
        } else if !address.path.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
            return Err(EngineError::other("the database's name may hold letters, digits and '_'"));
        }
        let (agent, url) = (address.agent()?, format!("{}://{}/ping", address.scheme, address.hosts[0]));
        let health = Health::new(CLICKHOUSE, Arc::new(agent.clone()), move |agent| {
            let ping = Request::get(&url);
            async move {
                let reply = exchange(&agent, ping, Vec::new(), ENGINE_CONNECT_TIMEOUT).await;
                reply.map(drop).map_err(|error| EngineError::down(CLICKHOUSE, error))
            }
        });
        let permits = Semaphore::new(CLICKHOUSE_QUERIES);
        Ok(Self { agent, health, address: address.clone(), version: OnceCell::new(), permits })
    }

    fn database(&self) -> &str {
        self.address.path_or("carom")
    }

    pub async fn select(&self, sql: &str) -> Result<Reader> {
        self.select_within(sql, STATEMENT_TIMEOUT).await
    }

    pub async fn select_within(&self, sql: &str, timeout: Duration) -> Result<Reader> {
        let sql = &format!("{sql} FORMAT RowBinary");
        read(self.send(Statement { sql, sent: None, timeout }, None).await?)
    }

    pub async fn run(&self, sql: &str) -> Result<()> {
        read(self.send(Statement::new(sql), None).await?).map(drop)
    }

    pub async fn insert(&self, table: &str, rows: &Writer) -> Result<()> {
        if rows.bytes.is_empty() {
            return Ok(());
        }
        let sql = &format!("INSERT INTO {table} SELECT * FROM sent");
        read(self.send(Statement { sent: Some(rows), ..Statement::new(sql) }, None).await?).map(drop)
    }

    pub async fn run_locked(&self, lock: Lock, statement: Statement<'_>) -> Result<Locked> {
        let reply = self.send(statement, Some(lock)).await?;
        let is_busy = !reply.status().is_success() && reply.body().starts_with(ALREADY_RUNNING);
        if is_busy { Ok(Locked::Busy) } else { read(reply).map(|_| Locked::Ran) }
    }

    async fn send(&self, statement: Statement<'_>, lock: Option<Lock>) -> Result<Response<Bytes>> {
        let send = async {
            let _permit = timeout(QUEUE_TIMEOUT, self.permits.acquire()).await.map_err(|_| overloaded())?;
            let version = timeout(statement.timeout, self.version.get_or_try_init(|| self.prepare())).await;
            let is_newer = *version.map_err(|_| failed("it does not answer"))?? >= NEWER_FROM;
            let query_id = lock.map(|lock| format!("carom-{}-{}", self.database(), lock.name()));
            let mut parameters = vec![("database", self.database())];
            parameters.extend(query_id.as_deref().map(|id| ("query_id", id)));
            parameters.extend(NEWER_SETTINGS.into_iter().filter(|_| is_newer));
            self.post(statement, &parameters).await
        };
        self.health.guard(send).await
    }

    /// Makes the database, brings its tables up to date, and returns the server's major version.
    async fn prepare(&self) -> Result<u64> {
        let run = async |sql: String, database: Option<&str>| {
            let parameter = database.map(|name| ("database", name));
            read(self.post(Statement::new(&sql), parameter.as_slice()).await?)
        };
        let (name, here) = (self.database(), Some(self.database()));
        let sql = format!(
            "SELECT toUInt64(splitByChar('.', version())[1]), count() FROM system.databases WHERE name = '{name}' FORMAT RowBinary"
        );
        let mut reply = run(sql, None).await?;
        let server_version = reply.number::<8>()?;
        if reply.number::<8>()? == 0 {
            run(format!("CREATE DATABASE IF NOT EXISTS `{name}`"), None).await?;
        }
        run("CREATE TABLE IF NOT EXISTS versions (version UInt64) ENGINE = MergeTree ORDER BY version".into(), here)
            .await?;
        let found =
            run("SELECT max(version) FROM versions FORMAT RowBinary".into(), here).await?.number::<8>()? as usize;
        if found > MIGRATIONS.len() {
            return Err(EngineError::Newer { found, known: MIGRATIONS.len() });
        }
        let is_newer = server_version >= NEWER_FROM;
        let synced = if is_newer { " SETTINGS fsync_after_insert = 1, fsync_part_directory = 1" } else { "" };
        for (version, migration) in (1..).zip(MIGRATIONS).skip(found) {
            for statement in migration.split_terminator(";\n") {
                run(format!("{statement}{synced}"), here).await?;
            }
            run(format!("INSERT INTO versions SELECT toUInt64({version})"), here).await?;
        }
        Ok(server_version)
    }

    async fn post(&self, statement: Statement<'_>, parameters: &[(&str, &str)]) -> Result<Response<Bytes>> {
        let (mut request, mut parameters) = (Request::builder().method("POST"), [&SETTINGS, parameters].concat());
        for (name, value) in [("x-clickhouse-user", &self.address.user), ("x-clickhouse-key", &self.address.password)] {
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
        let request = request.uri(format!("{}://{}/?{query}", self.address.scheme, self.address.hosts[0]));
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

/// Writes rows as RowBinary.
pub struct Writer {
    /// The name and the type of each column.
    columns: &'static str,
    pub bytes: Vec<u8>,
}

impl Writer {
    pub fn new(columns: &'static str) -> Self {
        Self { columns, bytes: Vec::new() }
    }

    pub fn number<const BYTES: usize>(&mut self, number: u64) -> &mut Self {
        self.bytes.extend_from_slice(&number.to_le_bytes()[..BYTES]);
        self
    }

    pub fn text(&mut self, text: impl AsRef<[u8]>) -> &mut Self {
        varint::write_bytes(&mut self.bytes, text.as_ref());
        self
    }

    pub fn texts(&mut self, texts: &[String]) -> &mut Self {
        varint::write(&mut self.bytes, texts.len() as u64);
        texts.iter().fold(self, |writer, text| writer.text(text))
    }
}

/// Reads rows of RowBinary.
pub struct Reader(Bytes);

impl Reader {
    pub fn has_more(&self) -> bool {
        !self.0.is_empty()
    }

    pub fn number<const BYTES: usize>(&mut self) -> Result<u64> {
        bytes::Buf::try_get_uint_le(&mut self.0, BYTES).map_err(|_| damaged())
    }

    pub fn bytes(&mut self) -> Result<Vec<u8>> {
        let mut rest = &self.0[..];
        let bytes = varint::read_bytes(&mut rest).ok_or_else(damaged)?.to_vec();
        self.0 = self.0.slice(self.0.len() - rest.len()..);
        Ok(bytes)
    }

    pub fn text(&mut self) -> Result<String> {
        String::from_utf8(self.bytes()?).map_err(|_| damaged())
    }
}
