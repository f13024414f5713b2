//! Adding, listing and deleting webhooks.

use std::collections::HashMap;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use carom_engines::Clock;
use carom_engines::random::random_u64;
use carom_model::access::{ADMIN_OWNER, Caller};
use carom_model::history::Event;
use carom_model::limits::WEBHOOKS_PER_OWNER;
use carom_model::refusal::Refusal;
use carom_model::webhooks::{NO_STORED_KEY, Scope, Webhook};
use carom_store::{Notes, Outbox};
use url::{Host, Url};

use super::call::{Guard, REFUSAL};
use super::purge::PURGE;
use crate::Result;
use crate::auth::{Auth, note_secret};

const URL_BYTES: usize = 2048;

pub struct WebhookAdmin {
    pub outbox: Arc<dyn Outbox>,
    pub auth: Arc<Auth>,
    pub guard: Guard,
    pub clock: Clock,
}

pub struct ScopedWebhook {
    pub webhook: Webhook,
    pub scope: Scope,
}

impl WebhookAdmin {
    /// Oldest first. A member does not see a webhook that hears of all links, even if it has the same owner.
    pub async fn list(&self, caller: &Caller) -> Result<Vec<ScopedWebhook>> {
        caller.require_writer()?;
        let (mut visible, mut roles) = (Vec::new(), HashMap::new());
        for webhook in self.outbox.webhooks().await? {
            if webhook.id == PURGE || !caller.sees(&webhook.owner) {
                continue;
            } else if !roles.contains_key(&webhook.owner) {
                roles.insert(webhook.owner.clone(), self.auth.roles_of(&webhook.owner).await?);
            }
            let scope = webhook.scope(&roles[&webhook.owner]);
            visible.extend((caller.is_admin() || scope != Scope::AllLinks).then_some(ScopedWebhook { webhook, scope }));
        }
        Ok(visible)
    }

    /// Without `events`, it hears of everything but clicks.
    pub async fn add(&self, caller: &Caller, url: &str, events: Option<Vec<Event>>) -> Result<ScopedWebhook> {
        if self.list(caller).await?.iter().filter(|one| one.webhook.owner == caller.owner).count() >= WEBHOOKS_PER_OWNER
        {
            return Err(Refusal::conflict(format!("this owner has {WEBHOOKS_PER_OWNER} webhooks already")).into());
        }
        let (url, mut events) =
            (self.check_url(url)?, events.unwrap_or_else(|| [&[Event::Created][..], &Event::CHANGES].concat()));
        events.sort_by_key(|&event| event as u8);
        events.dedup();
        if events.is_empty() {
            return Err(Refusal::invalid("events", "is empty").into());
        }
        let webhook = Webhook {
            id: format!("{:016x}", random_u64()),
            owner: caller.owner.clone(),
            for_everyone: caller.is_admin(),
            // A session counts as the key that began it.
            made_with: self.auth.stored_key(caller.key).await?.map_or_else(|| NO_STORED_KEY.into(), |key| key.id),
            url,
            secret: format!("whsec_{}", STANDARD.encode([(); 4].map(|()| random_u64().to_le_bytes()).concat())),
            events,
            created_at: self.clock.second(),
            ..Webhook::default()
        };
        self.outbox.add_webhook(webhook.clone()).await?;
        Ok(ScopedWebhook { scope: webhook.scope(&[caller.role]), webhook })
    }

    pub async fn delete(&self, caller: &Caller, id: String) -> Result<()> {
        if !self.list(caller).await?.iter().any(|one| one.webhook.id == id) {
            return Err(Refusal::NotFound("id: there is no such webhook").into());
        }
        Ok(self.outbox.remove_webhook(id).await?)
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
