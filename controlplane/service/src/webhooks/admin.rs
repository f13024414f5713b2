//! Adding, listing and deleting webhooks.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use carom_engines::Clock;
use carom_engines::random::random_u64;
use carom_model::access::{ADMIN_OWNER, Caller};
use carom_model::history::Event;
use carom_model::limits::WEBHOOKS_PER_OWNER;
use carom_model::refusal::Refusal;
use carom_model::time::timestamp;
use carom_model::webhooks::{Delivery, NO_STORED_KEY, Scope, Webhook};
use carom_store::{Notes, Outbox};
use serde_json::json;
use url::{Host, Url};

use super::Deliveries;
use super::call::{Dialer, Guard, REFUSAL};
use super::purge::PURGE;
use crate::Result;
use crate::auth::{Auth, note_secret};
use crate::rate::Rate;

const URL_BYTES: usize = 2048;

pub struct WebhookAdmin {
    pub outbox: Arc<dyn Outbox>,
    pub auth: Arc<Auth>,
    pub guard: Guard,
    pub dialer: Arc<Dialer>,
    pub deliveries: Arc<Deliveries>,
    /// By owner.
    pub tests: Rate<String>,
    pub clock: Clock,
}

pub struct ScopedWebhook {
    pub webhook: Webhook,
    pub scope: Scope,
}

impl WebhookAdmin {
    /// Oldest first. A member does not see a webhook that hears of all links, even if it has the same owner.
    pub async fn list(&self, caller: &Caller) -> Result<Vec<ScopedWebhook>> {
        caller.require_writer().and(caller.require_whole_team())?;
        let (mut visible, mut scopes) = (Vec::new(), HashMap::new());
        for webhook in self.outbox.webhooks().await? {
            if webhook.id == PURGE || !caller.sees(&webhook.owner) {
                continue;
            }
            let scope =
                match scopes.entry((webhook.owner.clone(), webhook.for_everyone, webhook.maker().map(String::from))) {
                    Entry::Occupied(known) => *known.get(),
                    Entry::Vacant(unknown) => *unknown.insert(self.auth.scope_of(&webhook).await?),
                };
            visible.extend((caller.is_admin() || scope != Scope::AllLinks).then_some(ScopedWebhook { webhook, scope }));
        }
        Ok(visible)
    }

    /// Without `events`, it hears of everything but clicks. If there is one with that id, it is returned in place of a new one.
    pub async fn add(
        &self,
        caller: &Caller,
        id: String,
        url: &str,
        events: Option<Vec<Event>>,
    ) -> Result<ScopedWebhook> {
        let mut own = self.list(caller).await?;
        own.retain(|one| one.webhook.owner == caller.owner);
        if let Some(place) = own.iter().position(|one| one.webhook.id == id) {
            return Ok(own.swap_remove(place));
        } else if own.len() >= WEBHOOKS_PER_OWNER {
            return Err(Refusal::conflict(format!("this owner has {WEBHOOKS_PER_OWNER} webhooks already")).into());
        }
        let (url, mut events) = (self.check_url(url)?, events.unwrap_or_else(|| Event::of_links().collect()));
        events.sort_by_key(|&event| event as u8);
        events.dedup();
        if events.is_empty() {
            return Err(Refusal::invalid("events", "is empty").into());
        }
        // A session counts as the key that began it, if one did.
        let key_id = self.auth.stored_key(caller.key).await?.map(|key| key.id);
        let person = caller.member.as_ref().map(|member| member.email.clone());
        let webhook = Webhook {
            id,
            owner: caller.owner.clone(),
            for_everyone: caller.is_admin(),
            made_with: key_id
                .into_iter()
                .chain(person)
                .reduce(|id, email| format!("{id} {email}"))
                .unwrap_or_else(|| NO_STORED_KEY.into()),
            url,
            secret: format!("whsec_{}", STANDARD.encode([(); 4].map(|()| random_u64().to_le_bytes()).concat())),
            events,
            created_at: self.clock.second(),
            ..Webhook::default()
        };
        self.outbox.add_webhook(webhook.clone()).await?;
        self.auth.audit.note(caller, &webhook.owner, "webhook_added", described(&webhook)).await;
        Ok(ScopedWebhook { scope: webhook.scope(&[caller.role]), webhook })
    }

    pub async fn delete(&self, caller: &Caller, id: String) -> Result<()> {
        let webhook = self.visible(caller, &id).await?;
        self.outbox.remove_webhook(id).await?;
        self.auth.audit.note(caller, &webhook.owner, "webhook_deleted", described(&webhook)).await;
        Ok(())
    }

    /// Its latest calls, newest first.
    pub async fn deliveries(&self, caller: &Caller, id: &str) -> Result<Vec<Delivery>> {
        self.deliveries.of(&self.visible(caller, id).await?.id).await
    }

    /// Calls it once, at once, with a message of the type `test`.
    pub async fn test(&self, caller: &Caller, id: &str) -> Result<Delivery> {
        let (webhook, at) = (self.visible(caller, id).await?, timestamp(self.clock.second()));
        self.tests
            .take(webhook.owner.clone(), 1.0)
            .await
            .map_err(|wait| wait.because("too many tests have been sent"))?;
        let body = json!({ "type": "test", "timestamp": at, "data": {} });
        let sent = self.dialer.post_signed(&webhook, &format!("msg_test_{:016x}", random_u64()), &body).await;
        let delivery = Delivery { at, event: "test".into(), error: sent.err().map(|failure| failure.cause) };
        self.deliveries.note(id, vec![delivery.clone()]).await;
        Ok(delivery)
    }

    async fn visible(&self, caller: &Caller, id: &str) -> Result<Webhook> {
        let found = self.list(caller).await?.into_iter().map(|one| one.webhook).find(|webhook| webhook.id == id);
        Ok(found.ok_or(Refusal::NotFound("id: there is no such webhook"))?)
    }

    /// The admin's webhooks outlast a replacement of the admin key. Whoever replaces a leaked one has to know that.
    pub async fn warn_of_a_new_admin_key(&self, notes: &dyn Notes) -> Result<()> {
        let hooks = self.outbox.webhooks().await?;
        let ids: Vec<_> = hooks.into_iter().filter(|hook| hook.owner == ADMIN_OWNER).map(|hook| hook.id).collect();
        let warn = || {
            if !ids.is_empty() {
                tracing::warn!(
                    "the admin key has changed, and its webhooks go on sending: {}. If the old key has leaked, look through `carom webhooks`",
                    ids.join(", ")
                );
            }
        };
        note_secret(notes, "admin key", self.auth.sessions.admin_key, warn).await
    }

    fn check_url(&self, text: &str) -> Result<String, Refusal> {
        let is_usable = |url: &Url| matches!(url.scheme(), "http" | "https") && url.as_str().len() <= URL_BYTES;
        let unusable = || Refusal::invalid("url", "must begin with https:// or http://, and have at most 2,048 bytes");
        let url = Url::parse(text).ok().filter(is_usable).ok_or_else(unusable)?;
        // A name is judged when it is connected to, since it may lead elsewhere by then.
        let is_allowed = match url.host() {
            Some(Host::Ipv4(address)) => self.guard.allows(address.into()),
            Some(Host::Ipv6(address)) => self.guard.allows(address.into()),
            _ => true,
        };
        if is_allowed { Ok(url.into()) } else { Err(Refusal::invalid("url", REFUSAL)) }
    }
}

/// The rest of its address may be a secret.
fn described(webhook: &Webhook) -> String {
    let url = Url::parse(&webhook.url).ok();
    format!("{} to {}", webhook.id, url.as_ref().and_then(Url::host_str).unwrap_or_default())
}
