//! Ledgers in etcd, through its JSON gateway.
//!
//! The store's ledger is kept as a floor. So no id comes twice when etcd is turned on or off, loses its data, or the store is restored.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use async_trait::async_trait;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::{Leases, Ledger};
use crate::engines::{Address, Health};
use crate::limits::ENGINE_CONNECT_TIMEOUT;
use crate::store::{Result, StoreError};

const FORMAT: u64 = 1;

/// As errors name it.
const ETCD: &str = "etcd";

pub struct EtcdLeases {
    gateway: Arc<Gateway>,
    pub health: Arc<Health>,
    prefix: String,
    floor: Arc<dyn Leases>,
}

struct Gateway {
    agent: ureq::Agent,
    address: Address,
    /// The member that answered last.
    preferred: AtomicUsize,
}

impl EtcdLeases {
    pub fn new(address: &Address, origin: u64, floor: Arc<dyn Leases>) -> std::result::Result<Self, String> {
        let gateway =
            Arc::new(Gateway { agent: address.agent()?, address: address.clone(), preferred: AtomicUsize::new(0) });
        let prefix = format!("/{}/{origin:016x}/ledgers", address.path_or("carom"));
        let read = json!({ "key": STANDARD.encode(&prefix) });
        let health = Health::new(ETCD, gateway.clone(), move |gateway| {
            let reply = gateway.ask("kv/range", read.clone());
            async { reply.await.map(drop) }
        });
        Ok(Self { gateway, health: Arc::new(health), prefix, floor })
    }

    fn key(&self, region: u8) -> String {
        STANDARD.encode(format!("{}/{region}", self.prefix))
    }

    /// With its key's revision, which is zero if there is no key.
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

    async fn call(&self, method: &'static str, request: Value) -> Result<Value> {
        self.health.guard(self.gateway.clone().ask(method, request)).await
    }
}

impl Gateway {
    async fn ask(self: Arc<Self>, method: &'static str, request: Value) -> Result<Value> {
        tokio::task::spawn_blocking(move || self.call(method, &request)).await.map_err(failed)?
    }

    /// A swap that is repeated at another member finds its own change and fails, which only wastes a block.
    fn call(&self, method: &str, request: &Value) -> Result<Value> {
        let (hosts, first, mut failure) = (&self.address.hosts, self.preferred.load(Relaxed), StoreError::Busy);
        for index in (first..first + hosts.len()).map(|index| index % hosts.len()) {
            let signed_in = self.address.user.as_ref().map(|name| {
                self.post(
                    &hosts[index],
                    "auth/authenticate",
                    &json!({ "name": name, "password": self.address.password }),
                    &Value::Null,
                )
            });
            match signed_in
                .transpose()
                .and_then(|reply| self.post(&hosts[index], method, request, &reply.unwrap_or_default()["token"]))
            {
                Ok(reply) => {
                    self.preferred.store(index, Relaxed);
                    return Ok(reply);
                }
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    fn post(&self, host: &str, method: &str, body: &Value, token: &Value) -> Result<Value> {
        let scheme = if self.address.scheme == "etcds" { "https" } else { "http" };
        let request = self
            .agent
            .post(format!("{scheme}://{host}/v3/{method}"))
            .config()
            .timeout_global(Some(ENGINE_CONNECT_TIMEOUT))
            .build();
        let request = token.as_str().into_iter().fold(request, |request, token| request.header("authorization", token));
        let mut response = request.send(body.to_string()).map_err(|error| StoreError::down(ETCD, error))?;
        let reply: Value =
            serde_json::from_slice(&response.body_mut().read_to_vec().map_err(failed)?).unwrap_or_default();
        if reply["header"].is_object() {
            Ok(reply)
        } else {
            Err(failed(format_args!("{} {}", response.status(), reply["message"])))
        }
    }
}

#[async_trait]
impl Leases for EtcdLeases {
    async fn ledger(&self, region: u8) -> Result<Ledger> {
        Ok(self.read(region).await?.0)
    }

    async fn swap_ledger(&self, region: u8, old: Ledger, new: Ledger) -> Result<bool> {
        let ((current, revision), key) = (self.read(region).await?, self.key(region));
        let value = STANDARD.encode(json!([FORMAT, new.next, new.allowance, new.at_ms]).to_string());
        let swap = json!({
            "compare": [{ "key": key, "target": "MOD", "result": "EQUAL", "mod_revision": revision }],
            "success": [{ "request_put": { "key": key, "value": value } }],
        });
        if current != old || self.call("kv/txn", swap).await?["succeeded"] != true {
            return Ok(false);
        }
        loop {
            let floor = self.floor.ledger(region).await?;
            // A floor that has passed these ids may have given them to a control plane that does without etcd. If it was
            // only a later lease that got there first, a block is wasted.
            if floor.next > old.next {
                return Ok(false);
            } else if self.floor.swap_ledger(region, floor, new).await? {
                return Ok(true);
            }
        }
    }
}

fn failed(cause: impl std::fmt::Display) -> StoreError {
    StoreError::Engine(format!("etcd failed: {cause}"))
}
