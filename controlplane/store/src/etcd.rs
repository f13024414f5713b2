//! Ledgers in etcd, through its JSON gateway.
//!
//! The store's ledger is kept as a floor. So no id comes twice when etcd is turned on or off, loses its data, or the store is restored.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use async_trait::async_trait;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use carom_engines::{Address, Cause, EngineError, Health, Result, http};
use carom_model::codes::Ledger;
use carom_model::limits::ENGINE_CONNECT_TIMEOUT;
use serde_json::{Value, json};
use ureq::http::Request;

use crate::traits::{Ledgers, Put};

/// A reply holds one ledger or one token, so this is ample.
const REPLY_BYTES: u64 = 1 << 20;
/// The version of a stored ledger's JSON.
const FORMAT: u64 = 1;

/// As errors name it.
const ETCD: &str = "etcd";

pub struct EtcdLedgers {
    gateway: Arc<Gateway>,
    pub health: Arc<Health>,
    prefix: String,
    floor: Arc<dyn Ledgers>,
}

struct Gateway {
    agent: ureq::Agent,
    address: Address,
    /// The member that answered last.
    preferred: AtomicUsize,
}

impl EtcdLedgers {
    /// `floor` is the store, and `origin` is that of its installation.
    pub fn new(address: &Address, origin: u64, floor: Arc<dyn Ledgers>) -> Result<Self> {
        let (gateway, health, prefix) = Self::connect(address, origin)?;
        Ok(Self { gateway, health: Arc::new(health), prefix, floor })
    }

    /// Reads a key, to see that the address and its credentials work.
    pub async fn reach(address: &Address) -> Result<()> {
        Self::connect(address, 0)?.1.check().await
    }

    fn connect(address: &Address, origin: u64) -> Result<(Arc<Gateway>, Health, String)> {
        let gateway =
            Arc::new(Gateway { agent: address.agent()?, address: address.clone(), preferred: AtomicUsize::new(0) });
        let prefix = format!("/{}/{origin:016x}/ledgers", address.path_or("carom"));
        let read = json!({ "key": STANDARD.encode(&prefix) });
        let health = Health::new(ETCD, gateway.clone(), move |gateway| {
            let read = read.clone();
            async move { gateway.call("kv/range", &read).await.map(drop) }
        });
        Ok((gateway, health, prefix))
    }

    fn key(&self, region: u8) -> String {
        STANDARD.encode(format!("{}/{region}", self.prefix))
    }

    /// Returns the ledger and its key's revision, which is zero if there is no key.
    async fn read(&self, region: u8) -> Result<(Ledger, Value)> {
        let reply = self.call("kv/range", json!({ "key": self.key(region) })).await?;
        let (floor, found) = (self.floor.ledger(region).await?, &reply["kvs"][0]);
        let Some(value) = found["value"].as_str() else { return Ok((floor, json!("0"))) };
        let parsed = STANDARD.decode(value).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let Some((FORMAT, next, allowance, at_ms)) = parsed else {
            return Err(failed("a ledger is damaged, or from a newer Carom"));
        };
        Ok((if next > floor.next { Ledger { next, allowance, at_ms } } else { floor }, found["mod_revision"].clone()))
    }

    async fn call(&self, method: &str, request: Value) -> Result<Value> {
        self.health.guard(self.gateway.call(method, &request)).await
    }
}

impl Gateway {
    /// Tries each member in turn. A swap that is repeated at another member finds its own change and fails, which only
    /// wastes a block.
    async fn call(&self, method: &str, request: &Value) -> Result<Value> {
        let (hosts, first, mut failure) = (&self.address.hosts, self.preferred.load(Relaxed), EngineError::Busy);
        for index in (first..hosts.len()).chain(0..first) {
            match self.call_at(&hosts[index], method, request).await {
                Ok(reply) => {
                    self.preferred.store(index, Relaxed);
                    return Ok(reply);
                }
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    async fn call_at(&self, host: &str, method: &str, request: &Value) -> Result<Value> {
        let Some(name) = &self.address.user else { return self.post(host, method, request, None).await };
        let credentials = json!({ "name": name, "password": self.address.password });
        let signed_in = self.post(host, "auth/authenticate", &credentials, None).await?;
        self.post(host, method, request, signed_in["token"].as_str()).await
    }

    async fn post(&self, host: &str, method: &str, body: &Value, token: Option<&str>) -> Result<Value> {
        let scheme = if self.address.scheme == "etcds" { "https" } else { "http" };
        let mut head = Request::post(format!("{scheme}://{host}/v3/{method}"));
        if let Some(token) = token {
            head = head.header("authorization", token);
        }
        let settings = self.agent.configure_request(head.body(()).map_err(failed)?);
        let request = settings.timeout_global(Some(ENGINE_CONNECT_TIMEOUT)).build().map(|()| body.to_string().into());
        let response =
            http::send(&self.agent, request, REPLY_BYTES).await.map_err(|error| EngineError::down(ETCD, error))?;
        let reply: Value = serde_json::from_slice(response.body()).unwrap_or_default();
        if reply["header"].is_object() {
            Ok(reply)
        } else {
            Err(failed(format!("{} {}", response.status(), reply["message"])))
        }
    }
}

#[async_trait]
impl Ledgers for EtcdLedgers {
    async fn ledger(&self, region: u8) -> Result<Ledger> {
        Ok(self.read(region).await?.0)
    }

    async fn swap_ledger(&self, region: u8, old: Ledger, new: Ledger) -> Result<Put> {
        let ((current, revision), key) = (self.read(region).await?, self.key(region));
        let value = STANDARD.encode(json!([FORMAT, new.next, new.allowance, new.at_ms]).to_string());
        let swap = json!({
            "compare": [{ "key": key, "target": "MOD", "result": "EQUAL", "mod_revision": revision }],
            "success": [{ "request_put": { "key": key, "value": value } }],
        });
        if current != old || self.call("kv/txn", swap).await?["succeeded"] != true {
            return Ok(Put::Rejected);
        }
        loop {
            let floor = self.floor.ledger(region).await?;
            // A floor that has passed these ids may have given them to a control plane that does without etcd. If it was
            // only a later lease that got there first, a block is wasted.
            if floor.next > old.next {
                return Ok(Put::Rejected);
            } else if self.floor.swap_ledger(region, floor, new).await? == Put::Stored {
                return Ok(Put::Stored);
            }
        }
    }
}

fn failed(cause: impl Into<Cause>) -> EngineError {
    EngineError::at("etcd failed", cause)
}
