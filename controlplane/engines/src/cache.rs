//! Redis or Valkey, through which control planes share what each can also do alone.
//!
//! So no call fails. One that gets no answer in time says so, and none waits again until a new connection works.

use std::error::Error;
use std::hash::Hash;
use std::sync::{Arc, LazyLock, Weak};
use std::time::Duration;

use bytes::Bytes;
use carom_model::limits::{CACHE_TIMEOUT, ENGINE_CONNECT_TIMEOUT, RELAYED_MESSAGES};
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, ProtocolVersion, PushInfo, PushKind, RedisConnectionInfo, RedisResult, Script, Value,
};
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::sync::broadcast;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use xxhash_rust::xxh3::Xxh3;

use crate::{Address, EngineError, Health, Result};

/// As errors name it.
const CACHE: &str = "the cache";
/// How often a connection is checked, and a lost one is tried again.
const CHECK_EVERY: Duration = Duration::from_millis(500);

/// A key holds the microsecond at which its debt will be paid off, by the server's clock.
static CHARGE: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local time = redis.call('TIME')
        local now, cost, most = time[1] * 1e6 + time[2], tonumber(ARGV[1]), tonumber(ARGV[2])
        local owed = math.max(0, (tonumber(redis.call('GET', KEYS[1])) or 0) - now)
        if owed > most then return math.ceil(owed - most) end
        if cost ~= 0 then
            owed = math.max(0, owed + cost)
            redis.call('SET', KEYS[1], string.format('%.0f', now + owed), 'PX', string.format('%.0f', owed / 1000 + 1))
        end
        return 0",
    )
});

pub struct Cache {
    address: Address,
    /// Every key begins with it, so that installations can share a server. It is also the name of the one channel.
    prefix: String,
    /// Keeps the addresses and codes that keys are made from out of the server.
    seed: u64,
    connection: Mutex<Option<Connection>>,
    messages: broadcast::Sender<Bytes>,
    runtime: Handle,
}

#[derive(Clone)]
struct Connection {
    commands: MultiplexedConnection,
    _driver: Arc<AbortOnDropHandle<()>>,
}

impl Cache {
    /// Only a wrong address fails. A server that does not answer is tried again for as long as this lives.
    pub async fn open(address: &Address, origin: u64, seed: u64) -> Result<Arc<Self>> {
        let cache = Arc::new(Self::new(address, origin, seed)?);
        if let Err(error) = cache.reconnect().await {
            tracing::warn!("--cache {address}: {error}; each control plane does without it for now");
        }
        tokio::spawn(keep_connected(Arc::downgrade(&cache)));
        Ok(cache)
    }

    /// Connects once, and changes nothing.
    pub async fn reach(address: &Address) -> Result<()> {
        Self::new(address, 0, 0)?.connect().await.map(drop)
    }

    fn new(address: &Address, origin: u64, seed: u64) -> Result<Self> {
        if address.hosts.len() > 1 || address.path_or("0").parse::<u16>().is_err() {
            return Err(EngineError::other("name one server, and after it at most the number of a database"));
        }
        Ok(Self {
            address: address.clone(),
            prefix: format!("carom:{origin:x}:1"),
            seed,
            connection: Mutex::default(),
            messages: broadcast::Sender::new(RELAYED_MESSAGES),
            runtime: Handle::current(),
        })
    }

    pub fn health(self: &Arc<Self>) -> Health {
        Health::new(CACHE, self.clone(), async |cache| cache.ping().await.ok_or_else(|| EngineError::silent(CACHE)))
    }

    /// The key under which `kind` of thing is kept for this subject.
    pub fn key(&self, kind: &str, subject: &impl Hash) -> String {
        let mut hasher = Xxh3::with_seed(self.seed);
        subject.hash(&mut hasher);
        format!("{}:{kind}:{:032x}", self.prefix, hasher.digest128())
    }

    /// Returns a value for each key. All are `None` if the server does not answer.
    pub async fn get(&self, keys: &[String]) -> Vec<Option<Vec<u8>>> {
        let found = self.run(async |server| redis::cmd("MGET").arg(keys).query_async::<Vec<_>>(server).await).await;
        found.filter(|found| found.len() == keys.len()).unwrap_or_else(|| vec![None; keys.len()])
    }

    /// It does not wait.
    pub fn set(self: &Arc<Self>, values: Vec<(String, Vec<u8>)>, kept_for: Duration) {
        let (cache, mut all) = (self.clone(), redis::pipe());
        values.into_iter().for_each(|(key, value)| _ = all.set_ex(key, value, kept_for.as_secs()));
        if !all.is_empty() {
            self.runtime.spawn(async move { cache.run(async |server| all.exec_async(server).await).await });
        }
    }

    /// Adds `cost_micros` to a debt that time pays off, unless more than `most_micros` are owed already. Returns how long
    /// it is until no more than that are, or `None` if the server does not answer.
    pub async fn charge(&self, key: String, cost_micros: f64, most_micros: f64) -> Option<Duration> {
        let mut call = CHARGE.key(key);
        call.arg(cost_micros).arg(most_micros);
        self.run(async |server| call.invoke_async(server).await).await.map(Duration::from_micros)
    }

    /// The same whatever is owed. It does not wait.
    pub fn charge_anyway(self: &Arc<Self>, key: String, cost_micros: f64) {
        let cache = self.clone();
        self.runtime.spawn(async move { cache.charge(key, cost_micros, f64::MAX).await });
    }

    /// Sends a message to every control plane that is listening now, this one included.
    pub async fn publish(&self, message: Vec<u8>) {
        self.run(async |server| redis::cmd("PUBLISH").arg(&self.prefix).arg(message).exec_async(server).await).await;
    }

    pub fn messages(&self) -> broadcast::Receiver<Bytes> {
        self.messages.subscribe()
    }

    async fn ping(&self) -> Option<()> {
        self.run(async |server| redis::cmd("PING").exec_async(server).await).await
    }

    async fn run<T>(&self, call: impl AsyncFnOnce(&mut MultiplexedConnection) -> RedisResult<T>) -> Option<T> {
        let mut connection = self.connection.lock().clone()?;
        let cause = match timeout(CACHE_TIMEOUT, call(&mut connection.commands)).await {
            Ok(Ok(reply)) => return Some(reply),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "it does not answer".into(),
        };
        if self.connection.lock().take().is_some() {
            tracing::warn!("{}; each control plane does without it for now", EngineError::down(CACHE, cause));
        }
        None
    }

    async fn reconnect(&self) -> Result<()> {
        self.connect().await.map(|connection| *self.connection.lock() = Some(connection))
    }

    async fn connect(&self) -> Result<Connection> {
        match timeout(ENGINE_CONNECT_TIMEOUT, self.try_connecting()).await {
            Ok(outcome) => outcome.map_err(|cause| EngineError::down(CACHE, cause)),
            Err(_) => Err(EngineError::silent(CACHE)),
        }
    }

    async fn try_connecting(&self) -> Result<Connection, Box<dyn Error + Send + Sync>> {
        let (Address { scheme, user, password, hosts, .. }, messages) = (&self.address, self.messages.clone());
        // With RESP3, one connection carries both commands and messages.
        let info = RedisConnectionInfo::default().set_protocol(ProtocolVersion::RESP3);
        let info = user.iter().fold(info.set_db(self.address.path_or("0").parse()?), RedisConnectionInfo::set_username);
        let info = password.iter().fold(info, RedisConnectionInfo::set_password);
        let config = AsyncConnectionConfig::new().set_push_sender(move |mut push: PushInfo| {
            if let (PushKind::Message, Some(Value::BulkString(message))) = (push.kind, push.data.pop()) {
                let _ = messages.send(message.into());
            }
            Ok::<_, ()>(())
        });
        let stream = TcpStream::connect(&hosts[0]).await?;
        stream.set_nodelay(true)?;
        let (mut commands, driver) = if matches!(scheme.as_str(), "rediss" | "valkeys") {
            let host = hosts[0].rsplit_once(':').map_or("", |(host, _)| host).trim_matches(['[', ']']).to_owned();
            let stream =
                tokio_rustls::TlsConnector::from(self.address.tls()?).connect(host.try_into()?, stream).await?;
            let (commands, driver) = MultiplexedConnection::new_with_config(&info, stream, config).await?;
            (commands, tokio::spawn(driver))
        } else {
            let (commands, driver) = MultiplexedConnection::new_with_config(&info, stream, config).await?;
            (commands, tokio::spawn(driver))
        };
        let driver = Arc::new(AbortOnDropHandle::new(driver));
        commands.subscribe(&self.prefix).await?;
        Ok(Connection { commands, _driver: driver })
    }
}

async fn keep_connected(cache: Weak<Cache>) {
    loop {
        sleep(CHECK_EVERY).await;
        let Some(cache) = cache.upgrade() else { return };
        if cache.ping().await.is_none() && cache.reconnect().await.is_ok() {
            tracing::info!("the cache answers again");
        }
    }
}
