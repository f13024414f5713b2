//! Has a CDN drop the links that have changed. A purge is good for one zone only, so each domain gets calls of its own.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use carom_engines::Result;
use carom_link::DomainId;
use carom_model::domains::Domains;
use carom_model::history::Event;
use carom_model::outbox::{Message, Settlement};
use carom_model::webhooks::Webhook;
use carom_store::Outbox;
use futures_util::future::join_all;
use parking_lot::Mutex;
use serde_json::json;

use super::call::Dialer;
use crate::site::Site;

/// Purges are queued as the messages of a webhook with this id, which belongs to nobody.
pub const PURGE: &str = "purge";
/// After a failure, the other purges of that domain wait this long. Those of other domains do not.
const REST_MS: i64 = 2000;

/// Where a CDN takes the purges of one domain.
pub struct PurgeZone {
    /// `None` stands for every domain that has no zone of its own.
    pub host: Option<String>,
    pub url: String,
    /// Sent as a bearer token.
    pub token: String,
}

pub struct Purger {
    outbox: Arc<dyn Outbox>,
    site: Arc<Site>,
    dialer: Dialer,
    zones: Vec<PurgeZone>,
    resting_until_ms: Mutex<HashMap<u32, i64>>,
}

impl Purger {
    /// Makes the queue of purges if there are zones, and otherwise deletes it. `dialer` needs no guard, since the
    /// addresses are the operator's own.
    pub async fn open(outbox: Arc<dyn Outbox>, site: Arc<Site>, dialer: Dialer, zones: Vec<PurgeZone>) -> Result<Self> {
        let hosts = zones.iter().filter_map(|zone| zone.host.as_deref());
        for host in hosts.filter(|host| site.domains().find(host).is_none()) {
            tracing::warn!("--purge-zone names {host}, which is not a domain of this server");
        }
        // Nothing is written unless it must be, so that a server on a full disk still starts.
        let queue =
            Webhook { id: PURGE.into(), for_everyone: true, events: Event::CHANGES.into(), ..Webhook::default() };
        match (outbox.webhooks().await?.iter().any(|hook| hook.id == PURGE), zones.is_empty()) {
            (false, false) => outbox.add_webhook(queue).await?,
            (true, true) => outbox.remove_webhook(queue.id).await?,
            _ => {}
        }
        Ok(Self { outbox, site, dialer, zones, resting_until_ms: Mutex::default() })
    }

    /// Makes one call for each domain among the messages, all at once, and settles them.
    pub(super) async fn purge(&self, mut messages: Vec<Message>) -> Result<()> {
        messages.sort_by_key(|message| message.domain.0);
        let mut calls = Vec::new();
        for together in messages.chunk_by(|one, other| one.domain == other.domain) {
            calls.push(async move {
                let settlement = self.call(together[0].domain, together).await;
                self.outbox.settle(PURGE.into(), together.iter().map(|message| message.id).collect(), settlement).await
            });
        }
        join_all(calls).await.into_iter().collect()
    }

    async fn call(&self, domain: DomainId, messages: &[Message]) -> Settlement {
        let (domains, Dialer { agent, clock, .. }) = (self.site.domains(), &self.dialer);
        let (host, zone_of) =
            (domains.host_of(domain), |host: Option<&str>| self.zones.iter().find(|zone| zone.host.as_deref() == host));
        let Some(zone) = zone_of(Some(&host)).or_else(|| zone_of(None)) else { return Settlement::WITHHELD };
        let until_ms = self.resting_until_ms.lock().get(&domain.0).copied().unwrap_or(0);
        if clock.millisecond() < until_ms {
            return Settlement::postponed(until_ms);
        }
        let request = agent.post(&zone.url).header("authorization", format!("Bearer {}", zone.token));
        let body = json!({ "files": addresses(&domains, messages) }).to_string();
        let Err(failure) = self.dialer.post(request, body).await else { return Settlement::DELIVERED };
        tracing::warn!("the CDN has not purged {} links of {host}: {}", messages.len(), failure.cause);
        self.resting_until_ms.lock().insert(domain.0, clock.millisecond() + REST_MS);
        self.dialer.settlement(&failure, &messages[0])
    }
}

/// Each link's short address, and that of an alias also in lower case, as people type it.
fn addresses(domains: &Domains, messages: &[Message]) -> BTreeSet<String> {
    let mut addresses = BTreeSet::new();
    for message in messages {
        let link = message.link();
        let code = link["code"].as_str().unwrap_or_default();
        addresses.insert(domains.short_url(message.domain, code));
        if link["ignore_case"] == true {
            addresses.insert(domains.short_url(message.domain, &code.to_lowercase()));
        }
    }
    addresses
}
