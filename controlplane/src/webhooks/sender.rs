//! Empties the queues. Each webhook gets one call at a time, and each owner a few, so slow receivers hold up their own.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use ureq::Agent;
use ureq::http::StatusCode;
use ureq::unversioned::transport::DefaultConnector;

use super::access::{own_part, warn_of_a_new_admin_key};
use super::purge::Purger;
use super::{Message, Outcome, PURGE, PurgeZone, Scope, Webhook, delivery};
use crate::background::{Lease, repeat};
use crate::control::App;
use crate::limits::{WEBHOOK_CALLS, WEBHOOK_CALLS_PER_OWNER};
use crate::links::{Event, timestamp};
use crate::secrets::random_u64;
use crate::store::Result;

const CHECK_EVERY: Duration = Duration::from_millis(200);

/// After a failure, a webhook's other messages wait this long, too.
const REST: Duration = Duration::from_secs(2);

/// Messages that are read at a time. A purge takes them together, with two addresses each: Cloudflare allows 100.
const STEP: u32 = 50;

/// How long a message waits for a webhook whose owner has no key. That is time enough to delete a key and then make its
/// successor, and it keeps the queue of someone who has left short.
const PAUSED_MESSAGE_AGE: Duration = Duration::from_secs(3600);

struct Sender {
    app: App,
    agent: Agent,
    purger: Purger,
    lease: Lease,
    calls: Semaphore,
    /// The webhooks that are being served, with their owners.
    busy: Mutex<HashMap<String, String>>,
}

/// What a webhook does after a step.
#[derive(PartialEq)]
enum Next {
    GoOn,
    Rest,
}

pub async fn start(app: &App, zones: Vec<PurgeZone>) -> Result<()> {
    // Asked first, so that a server on a full disk still starts.
    let hooks = app.store.webhooks().await?;
    match (hooks.iter().any(|hook| hook.id == PURGE), !zones.is_empty()) {
        (false, true) => {
            app.store
                .save_webhook(Webhook {
                    id: PURGE.into(),
                    for_everyone: true,
                    events: Event::CHANGES.into(),
                    ..Webhook::default()
                })
                .await?
        }
        (true, false) => app.store.remove_webhook(PURGE.into()).await?,
        _ => {}
    }
    // It is only advice, which a full disk may prevent.
    let _ = warn_of_a_new_admin_key(app, &hooks).await;
    let sender = Arc::new(Sender {
        app: app.clone(),
        // A proxy would do the connecting, where the guard cannot see it.
        agent: Agent::with_parts(delivery::config(None), DefaultConnector::new(), app.webhook_guard.clone()),
        purger: Purger::new(app, zones),
        lease: Lease::seek(&app.store, "sending webhooks", &app.stop),
        calls: Semaphore::new(WEBHOOK_CALLS),
        busy: Mutex::default(),
    });
    repeat(app, "sending webhooks", CHECK_EVERY, move |app| {
        let sender = sender.clone();
        async move {
            sender.lease.until_held().await;
            let mut due = app.store.due_webhooks(Timestamp::now().as_millisecond()).await?;
            // In no fixed order, so that the same few cannot keep their owner's turns.
            due.sort_by_cached_key(|_| random_u64());
            for hook in due {
                if sender.has_its_turn(&hook) {
                    tokio::spawn(app.stop.clone().run_until_cancelled_owned(sender.clone().serve(hook)));
                }
            }
            Ok(false)
        }
    });
    Ok(())
}

impl Sender {
    fn has_its_turn(&self, hook: &Webhook) -> bool {
        let mut busy = self.busy.lock();
        busy.values().filter(|owner| **owner == hook.owner).count() < WEBHOOK_CALLS_PER_OWNER
            && busy.insert(hook.id.clone(), hook.owner.clone()).is_none()
    }

    async fn serve(self: Arc<Self>, hook: Webhook) {
        if !matches!(self.send_due(&hook).await, Ok(Next::GoOn)) {
            tokio::time::sleep(REST).await;
        }
        self.busy.lock().remove(&hook.id);
    }

    /// Goes on until nothing is due, or the webhook has to rest.
    async fn send_due(&self, hook: &Webhook) -> Result<Next> {
        while self.lease.is_held() {
            let messages =
                self.app.store.due_messages(hook.id.clone(), Timestamp::now().as_millisecond(), STEP).await?;
            if messages.is_empty() {
                break;
            } else if hook.id == PURGE {
                self.purger.purge(&self.app, messages).await?;
            } else if self.send_each(hook, messages).await? == Next::Rest {
                return Ok(Next::Rest);
            }
        }
        Ok(Next::GoOn)
    }

    async fn send_each(&self, hook: &Webhook, messages: Vec<Message>) -> Result<Next> {
        let (app, mut withheld, mut next) = (&self.app, Vec::new(), Next::GoOn);
        for message in messages {
            let (id, turn) = (message.id, self.calls.acquire().await);
            // The calls before this one may have taken minutes, so all that allows it is looked up now.
            if !self.lease.is_held() || !app.store.is_queued(id).await? {
                break;
            }
            let heard = match Scope::of(app, hook).await? {
                Scope::OwnLinks if hook.for_everyone => own_part(app, &hook.owner, message).await?,
                Scope::OwnLinks | Scope::AllLinks => Some(message),
                Scope::Nothing => return self.drop_old_messages(hook).await,
            };
            let Some(message) = heard else {
                withheld.push(id);
                continue;
            };
            let outcome = self.call(hook, &message).await;
            drop(turn);
            next = if matches!(outcome, Outcome::Delivered) { Next::GoOn } else { Next::Rest };
            app.store.settle(hook.id.clone(), vec![id], outcome).await?;
            if next == Next::Rest {
                break;
            }
        }
        if !withheld.is_empty() {
            app.store.settle(hook.id.clone(), withheld, Outcome::Withheld).await?;
        }
        Ok(next)
    }

    async fn drop_old_messages(&self, hook: &Webhook) -> Result<Next> {
        let due_by_ms = Timestamp::now().as_millisecond() - PAUSED_MESSAGE_AGE.as_millis() as i64;
        let old = self.app.store.due_messages(hook.id.clone(), due_by_ms, STEP).await?;
        if old.is_empty() {
            return Ok(Next::Rest);
        }
        let outcome = Outcome::Failed { cause: "its owner had no key".into(), retry_at_ms: None };
        self.app.store.settle(hook.id.clone(), old.iter().map(|message| message.id).collect(), outcome).await?;
        Ok(Next::GoOn)
    }

    async fn call(&self, hook: &Webhook, message: &Message) -> Outcome {
        let (at, now) = (timestamp(message.at_ms / 1000), Timestamp::now().as_second());
        let body = json!({ "type": message.event, "timestamp": at, "data": self.data_of(message) }).to_string();
        let request = self
            .agent
            .post(&hook.url)
            .header("webhook-id", &message.name)
            .header("webhook-timestamp", now)
            .header("webhook-signature", sign(&hook.secret, &message.name, now, &body));
        match delivery::post(&self.app, request, body).await {
            Ok(()) => Outcome::Delivered,
            Err(failure) if failure.status == Some(StatusCode::GONE) => Outcome::Gone,
            Err(failure) => failure.into_outcome(message),
        }
    }

    fn data_of(&self, message: &Message) -> Value {
        if message.event == Event::Clicks {
            return json!({ "clicks": message.clicks() });
        }
        let mut link = message.link();
        link["short_url"] = self.app.site.short_url(message.domain, link["code"].as_str().unwrap_or_default()).into();
        link["domain"] = self.app.site.host_of(message.domain).into();
        link
    }
}

fn sign(secret: &str, name: &str, second: i64, body: &str) -> String {
    let key = STANDARD.decode(secret.trim_start_matches("whsec_")).unwrap_or_default();
    let signature = Hmac::<sha2::Sha256>::new_from_slice(&key)
        .map(|mac| mac.chain_update(format!("{name}.{second}.{body}")).finalize().into_bytes());
    format!("v1,{}", STANDARD.encode(signature.unwrap_or_default()))
}
