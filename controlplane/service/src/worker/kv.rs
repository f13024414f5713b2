//! Writes and deletes keys of a KV namespace, through the bulk routes of Cloudflare's API.

use std::collections::BTreeMap;
use std::time::Duration;

use carom_engines::{EngineError, Result, http};
use carom_model::limits::WORKER_KV_TIMEOUT;
use serde_json::{Value, json};
use ureq::Agent;
use ureq::http::{Method, Request};

/// As errors name it.
const KV: &str = "the Worker's KV";
/// KV refuses a shorter time to live.
const SHORTEST_TTL_SECONDS: u64 = 60;
const REPLY_BYTES: u64 = 1 << 20;

pub struct Kv {
    agent: Agent,
    url: String,
    token: String,
}

impl Kv {
    pub fn new(url: &str, token: &str) -> Self {
        let agent = http::client().timeout_global(Some(WORKER_KV_TIMEOUT)).build().into();
        Self { agent, url: url.into(), token: token.into() }
    }

    /// Reads what the namespace is called, which shows that the address and the token are right.
    pub async fn reach(&self) -> Result<()> {
        self.call(Method::GET, "", Value::Null).await
    }

    pub async fn put(&self, values: &BTreeMap<String, String>, kept_for: Duration) -> Result<()> {
        let seconds = kept_for.as_secs().max(SHORTEST_TTL_SECONDS);
        let pairs = values.iter().map(|(key, value)| json!({ "key": key, "value": value, "expiration_ttl": seconds }));
        self.call(Method::PUT, "/bulk", pairs.collect()).await
    }

    pub async fn delete(&self, keys: &[String]) -> Result<()> {
        self.call(Method::POST, "/bulk/delete", json!(keys)).await
    }

    /// Fails also if the call has succeeded for only some of its keys.
    async fn call(&self, method: Method, path: &str, body: Value) -> Result<()> {
        let request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        let request = request
            .header("authorization", format!("Bearer {}", self.token))
            .header("content-type", "application/json");
        let request = request.body(body.to_string().into()).map_err(|error| EngineError::at(KV, error))?;
        let reply =
            http::send(&self.agent, request, REPLY_BYTES).await.map_err(|error| EngineError::down(KV, error))?;
        let answer: Value = serde_json::from_slice(reply.body()).unwrap_or_default();
        let left = answer["result"]["unsuccessful_keys"].as_array().map_or(0, Vec::len);
        if !reply.status().is_success() || answer["success"] != true {
            let cause = answer["errors"][0]["message"].as_str().unwrap_or("that is no reply of Cloudflare's API");
            return Err(EngineError::at(KV, format!("it answered {}: {cause}", reply.status())));
        }
        if left > 0 { Err(EngineError::at(KV, format!("it has left {left} keys undone"))) } else { Ok(()) }
    }
}
