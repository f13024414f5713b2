//! Has a CDN drop the links that have changed. A purge is good for one zone only, so each domain gets calls of its own.

use std::collections::{BTreeSet, HashMap};

use carom_link::DomainId;
use futures_util::future::join_all;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::json;
use ureq::{Agent, Proxy};

use super::{Message, Outcome, PURGE, PurgeZone, delivery};
use crate::control::App;
use crate::store::Result;

/// After a failure, the other purges of that domain wait this long. Those of other domains do not.
const REST_MS: i64 = 2000;

pub struct Purger {
    /// It has no guard, since the addresses are the operator's own.
    agent: Agent,
    zones: Vec<PurgeZone>,
    resting_until_ms: Mutex<HashMap<u32, i64>>,
}

impl Purger {
    pub fn new(app: &App, zones: Vec<PurgeZone>) -> Self {
        for host in zones.iter().filter_map(|zone| zone.host.as_deref()) {
            if app.site.domain(Some(host)).is_err() {
                tracing::warn!("--purge-zone names {host}, which is not a domain of this server");
            }
        }
        Self { agent: delivery::config(Proxy::try_from_env()).into(), zones, resting_until_ms: Mutex::default() }
    }

    /// Makes one call for each domain among the messages, all at once, and settles them.
    pub async fn purge(&self, app: &App, mut messages: Vec<Message>) -> Result<()> {
        messages.sort_by_key(|message| message.domain.0);
        let mut calls = Vec::new();
        for together in messages.chunk_by(|one, other| one.domain == other.domain) {
            calls.push(async move {
                let outcome = self.call(app, together[0].domain, together).await;
                app.store.settle(PURGE.into(), together.iter().map(|message| message.id).collect(), outcome).await
            });
        }
        join_all(calls).await.into_iter().collect()
    }

    async fn call(&self, app: &App, domain: DomainId, messages: &[Message]) -> Outcome {
        let host = app.site.host_of(domain);
        let zone_of = |host: Option<&str>| self.zones.iter().find(|zone| zone.host.as_deref() == host);
        let Some(zone) = zone_of(Some(&host)).or_else(|| zone_of(None)) else { return Outcome::Withheld };
        let until_ms = self.resting_until_ms.lock().get(&domain.0).copied().unwrap_or(0);
        if Timestamp::now().as_millisecond() < until_ms {
            return Outcome::Postponed { until_ms };
        }
        let request = self.agent.post(&zone.url).header("authorization", format!("Bearer {}", zone.token));
        let body = json!({ "files": addresses(app, messages) }).to_string();
        let Err(failure) = delivery::post(app, request, body).await else { return Outcome::Delivered };
        tracing::warn!("the CDN has not purged {} links of {host}: {}", messages.len(), failure.cause);
        self.resting_until_ms.lock().insert(domain.0, Timestamp::now().as_millisecond() + REST_MS);
        failure.into_outcome(&messages[0])
    }
}

/// Each link as it is shown, and an alias also in lower case, as people type it.
fn addresses(app: &App, messages: &[Message]) -> BTreeSet<String> {
    let mut addresses = BTreeSet::new();
    for message in messages {
        let link = message.link();
        let code = link["code"].as_str().unwrap_or_default();
        addresses.insert(app.site.short_url(message.domain, code));
        if link["ignore_case"] == true {
            addresses.insert(app.site.short_url(message.domain, &code.to_lowercase()));
        }
    }
    addresses
}
