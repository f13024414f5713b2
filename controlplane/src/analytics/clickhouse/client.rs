//! Statements over ClickHouse's HTTP interface. Rows travel in its RowBinary format.

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use carom_link::varint;
use tokio::sync::{OnceCell, Semaphore};
use tokio::time::timeout;

use crate::analytics::rollup::damaged;
use crate::engines::{Address, Health};
use crate::error::{Result, StoreError};
use crate::limits::{
    CLICKHOUSE_QUERIES, CLICKHOUSE_REPLY_BYTES, ENGINE_CONNECT_TIMEOUT, QUEUE_TIMEOUT, STATEMENT_TIMEOUT,
};
use crate::secrets::random_u64;

/// Each takes the schema one version on, and does no harm when it is repeated. One that has been released never changes.
const MIGRATIONS: [&str; 1] = [include_str!("1-initial.sql")];

/// An insert is atomic if it makes one block, so it is never cut into several. Errors then come with their own status.
const SETTINGS: [(&str, &str); 6] = [
    ("min_insert_block_size_rows", "1000000000"),
    ("min_insert_block_size_bytes", "100000000000"),
    ("max_query_size", "16000000"),
    ("max_ast_elements", "2000000"),
    ("max_expanded_ast_elements", "2000000"),
    ("wait_end_of_query", "1"),
];

/// Old versions refuse these, and behave so without them.
const NEWER_SETTINGS: [(&str, &str); 2] = [("max_insert_threads", "1"), ("async_insert", "0")];
const NEWER_FROM: u64 = 22;

/// As errors name it.
const CLICKHOUSE: &str = "ClickHouse";

pub struct Client {
    agent: ureq::Agent,
    address: Address,
    /// Whether the server is a newer one. It is set once the tables are there, so a server that is away stops no start.
    prepared: OnceCell<bool>,
    places: Semaphore,
    health: Health,
}

#[derive(Default)]
pub struct Statement<'a> {
    pub sql: &'a str,
    /// The server runs only one statement of a name at a time, and refuses the others.
    pub lock: Option<&'a str>,
    /// The columns and rows of a table `sent`.
    pub sent: Option<(&'a str, &'a [u8])>,
    pub patience: Option<Duration>,
}

impl Client {
    pub fn new(address: &Address) -> std::result::Result<Self, String> {
        if address.hosts.len() > 1 {
            return Err("give one server, as the tables are not replicated".into());
        } else if !address.path.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
            return Err("the database's name may hold letters, digits and '_'".into());
        }
        let (agent, url) = (address.agent()?, format!("{}://{}/ping", address.scheme, address.hosts[0]));
        let health = Health::new(CLICKHOUSE, Arc::new(agent.clone()), move |agent| {
            let ping = agent.get(&url).config().timeout_global(Some(ENGINE_CONNECT_TIMEOUT)).build();
            async move {
                let reply = tokio::task::spawn_blocking(move || ping.call()).await.map_err(failed)?;
                reply.map(drop).map_err(|error| StoreError::down(CLICKHOUSE, error))
            }
        });
        Ok(Self {
            agent,
            health,
            address: address.clone(),
            prepared: OnceCell::new(),
            places: Semaphore::new(CLICKHOUSE_QUERIES),
        })
    }

    pub fn database(&self) -> &str {
        self.address.path_or("carom")
    }

    pub async fn select(&self, sql: &str) -> Result<Reader> {
        self.select_within(sql, STATEMENT_TIMEOUT).await
    }

    pub async fn select_within(&self, sql: &str, patience: Duration) -> Result<Reader> {
        let sql = &format!("{sql} FORMAT RowBinary");
        Ok(Reader(
            self.send(Statement { sql, patience: Some(patience), ..Statement::default() })
                .await?
                .unwrap_or_default()
                .into(),
        ))
    }

    pub async fn run(&self, sql: &str) -> Result<()> {
        self.send(Statement { sql, ..Statement::default() }).await.map(drop)
    }

    pub async fn insert(&self, table: &str, columns: &str, rows: &Writer) -> Result<()> {
        let sql = &format!("INSERT INTO {table} SELECT * FROM sent");
        if rows.0.is_empty() {
            Ok(())
        } else {
            self.send(Statement { sql, sent: Some((columns, &rows.0)), ..Statement::default() }).await.map(drop)
        }
    }

    /// `None` if another statement has its lock.
    pub async fn send(&self, statement: Statement<'_>) -> Result<Option<Vec<u8>>> {
        self.health.guard(self.send_in_turn(statement)).await
    }

    async fn send_in_turn(&self, statement: Statement<'_>) -> Result<Option<Vec<u8>>> {
        let _place = timeout(QUEUE_TIMEOUT, self.places.acquire()).await.map_err(|_| overloaded())?;
        let prepared =
            timeout(statement.patience.unwrap_or(STATEMENT_TIMEOUT), self.prepared.get_or_try_init(|| self.prepare()))
                .await;
        let is_newer = *prepared.map_err(|_| failed("it does not answer"))??;
        self.post(statement, Some(self.database()), is_newer).await
    }

    async fn prepare(&self) -> Result<bool> {
        let run = async |sql: String, database| {
            self.post(Statement { sql: &sql, ..Statement::default() }, database, false)
                .await
                .map(|reply| Reader(reply.unwrap_or_default().into()))
        };
        let (name, here) = (self.database(), Some(self.database()));
        let sql = format!(
            "SELECT toUInt64(splitByChar('.', version())[1]), count() FROM system.databases WHERE name = '{name}' FORMAT RowBinary"
        );
        let mut reply = run(sql, None).await?;
        let is_newer = reply.number::<8>()? >= NEWER_FROM;
        if reply.number::<8>()? == 0 {
            run(format!("CREATE DATABASE IF NOT EXISTS `{name}`"), None).await?;
        }
        run("CREATE TABLE IF NOT EXISTS versions (version UInt64) ENGINE = MergeTree ORDER BY version".into(), here)
            .await?;
        let found =
            run("SELECT max(version) FROM versions FORMAT RowBinary".into(), here).await?.number::<8>()? as usize;
        if found > MIGRATIONS.len() {
            return Err(StoreError::Newer { found, known: MIGRATIONS.len() });
        }
        for (version, migration) in (1..).zip(MIGRATIONS).skip(found) {
            let synced = if is_newer { " SETTINGS fsync_after_insert = 1, fsync_part_directory = 1" } else { "" };
            for statement in migration.split_terminator(";\n") {
                run(format!("{statement}{synced}"), here).await?;
            }
            run(format!("INSERT INTO versions SELECT toUInt64({version})"), here).await?;
        }
        Ok(is_newer)
    }

    async fn post(&self, statement: Statement<'_>, database: Option<&str>, is_newer: bool) -> Result<Option<Vec<u8>>> {
        let mut request = self.agent.post(format!("{}://{}/", self.address.scheme, self.address.hosts[0]));
        request = request.query_pairs(SETTINGS.into_iter().chain(NEWER_SETTINGS.into_iter().filter(|_| is_newer)));
        request = request.query_pairs(database.map(|name| ("database", name)));
        request =
            request.query_pairs(statement.lock.map(|lock| ("query_id", format!("carom-{}-{lock}", self.database()))));
        for (name, value) in [("x-clickhouse-user", &self.address.user), ("x-clickhouse-key", &self.address.password)] {
            request = value.iter().fold(request, |request, value| request.header(name, value));
        }
        let mut body = statement.sql.as_bytes().to_vec();
        if let Some((columns, rows)) = statement.sent {
            let boundary = format!("{:016x}{:016x}", random_u64(), random_u64());
            request = request.query_pairs([
                ("query", statement.sql),
                ("sent_structure", columns),
                ("sent_format", "RowBinary"),
            ]);
            request = request.content_type(format!("multipart/form-data; boundary={boundary}"));
            let head =
                format!("--{boundary}\r\nContent-Disposition: form-data; name=\"sent\"; filename=\"sent\"\r\n\r\n");
            body = [head.as_bytes(), rows, format!("\r\n--{boundary}--\r\n").as_bytes()].concat();
        }
        let request = request.config().timeout_global(Some(statement.patience.unwrap_or(STATEMENT_TIMEOUT))).build();
        let exchange = move || {
            let mut response = request.send(&body[..])?;
            Ok::<_, ureq::Error>((
                response.status(),
                response.body_mut().with_config().limit(CLICKHOUSE_REPLY_BYTES).read_to_vec()?,
            ))
        };
        let broken = |error| match error {
            ureq::Error::Io(_) | ureq::Error::HostNotFound | ureq::Error::ConnectionFailed => {
                StoreError::down(CLICKHOUSE, error)
            }
            _ => failed(error),
        };
        match tokio::task::spawn_blocking(exchange).await.map_err(failed)?.map_err(broken)? {
            (status, reply) if status.is_success() => Ok(Some(reply)),
            (_, reply) if reply.starts_with(b"Code: 216") => Ok(None),
            (status, reply) => Err(failed(format_args!("{status}: {:.400}", String::from_utf8_lossy(&reply).trim()))),
        }
    }
}

pub fn overloaded() -> StoreError {
    failed("it is overloaded, so nothing was done")
}

fn failed(cause: impl std::fmt::Display) -> StoreError {
    StoreError::Engine(format!("{CLICKHOUSE} failed: {cause}"))
}

/// Any bytes as a string in a statement.
pub fn quoted(bytes: &[u8]) -> String {
    let mut text = String::from("'");
    for &byte in bytes {
        let _ = if byte.is_ascii_alphanumeric() { text.write_char(byte.into()) } else { write!(text, "\\x{byte:02x}") };
    }
    text + "'"
}

#[derive(Default)]
pub struct Writer(pub Vec<u8>);

impl Writer {
    pub fn number<const BYTES: usize>(&mut self, number: u64) -> &mut Self {
        self.0.extend_from_slice(&number.to_le_bytes()[..BYTES]);
        self
    }

    pub fn text(&mut self, text: impl AsRef<[u8]>) -> &mut Self {
        varint::write_bytes(&mut self.0, text.as_ref());
        self
    }

    pub fn texts(&mut self, texts: &[String]) -> &mut Self {
        varint::write(&mut self.0, texts.len() as u64);
        texts.iter().fold(self, |writer, text| writer.text(text))
    }
}

pub struct Reader(bytes::Bytes);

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
