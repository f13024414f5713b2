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
use tokio::task::spawn_blocking;
use ureq::Agent;
use ureq::unversioned::transport::DefaultConnector;

use super::{Message, Outcome, PURGE, Webhook};
use crate::background::{Lease, repeat};
use crate::control::App;
use crate::limits::{WEBHOOK_CALLS, WEBHOOK_CALLS_PER_OWNER, WEBHOOK_RETRY_SECONDS, WEBHOOK_TIMEOUT};
use crate::links::{Event, timestamp};
use crate::secrets::random_u64;
use crate::store::Result;

const CHECK_EVERY: Duration = Duration::from_millis(200);

/// After a failure, a webhook's other messages wait this long, too.
const REST: Duration = Duration::from_secs(2);

/// Messages that are read at a time. A purge takes them together, with two addresses each: Cloudflare allows 100.
const STEP: u32 = 50;

struct Sender {
    app: App,
    guarded: Agent,
    /// For the operator's own address.
    trusting: Agent,
    purge: Option<(String, String)>,
    lease: Lease,
    calls: Semaphore,
    /// The webhooks that are being served, with their owners.
    busy: Mutex<HashMap<String, String>>,
}

pub async fn start(app: &App, purge: Option<(String, String)>) -> Result<()> {
    // Asked first, so that a server on a full disk still starts.
    match (app.store.webhooks().await?.iter().any(|hook| hook.id == PURGE), purge.is_some()) {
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
    let config = || {
        let config =
            Agent::config_builder().http_status_as_error(false).max_redirects(0).timeout_global(Some(WEBHOOK_TIMEOUT));
        config.user_agent(carom_wire::USER_AGENT)
    };
    // A proxy would do the connecting, where the guard cannot see it.
    let guarded = Agent::with_parts(config().proxy(None).build(), DefaultConnector::new(), app.webhook_guard.clone());
    let sender = Arc::new(Sender {
        app: app.clone(),
        guarded,
        trusting: config().build().into(),
        purge,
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
        if !matches!(self.send_due(&hook).await, Ok(true)) {
            tokio::time::sleep(REST).await;
        }
        self.busy.lock().remove(&hook.id);
    }

    /// False at the first failure.
    async fn send_due(&self, hook: &Webhook) -> Result<bool> {
        loop {
            let messages =
                self.app.store.due_messages(hook.id.clone(), Timestamp::now().as_millisecond(), STEP).await?;
            if messages.is_empty() {
                return Ok(true);
            }
            for together in messages.chunks(if hook.id == PURGE { messages.len() } else { 1 }) {
                if !self.lease.is_held() {
                    return Ok(true);
                }
                let outcome = self.call(hook, together).await;
                let is_delivered = matches!(outcome, Outcome::Delivered);
                self.app
                    .metrics
                    .webhook_calls
                    .with_label_values(&[if is_delivered { "delivered" } else { "failed" }])
                    .inc();
                self.app
                    .store
                    .settle(hook.id.clone(), together.iter().map(|message| message.id).collect(), outcome)
                    .await?;
                if !is_delivered {
                    return Ok(false);
                }
            }
        }
    }

    async fn call(&self, hook: &Webhook, messages: &[Message]) -> Outcome {
        let _turn = if hook.id == PURGE { None } else { Some(self.calls.acquire().await) };
        let (first, now) = (&messages[0], Timestamp::now());
        let (request, body) = match self.purge.as_ref().filter(|_| hook.id == PURGE) {
            Some((url, token)) => {
                (self.trusting.post(url).header("authorization", format!("Bearer {token}")), self.purge_of(messages))
            }
            None => {
                let body = json!({ "type": first.event, "timestamp": timestamp(first.at_ms / 1000), "data": self.data_of(first) }).to_string();
                let request = self
                    .guarded
                    .post(&hook.url)
                    .header("webhook-id", &first.name)
                    .header("webhook-timestamp", now.as_second());
                (request.header("webhook-signature", sign(&hook.secret, &first.name, now.as_second(), &body)), body)
            }
        };
        let send = move || {
            let mut reply = request.content_type("application/json").send(body).map_err(|error| error.to_string())?;
            // Reading it lets the connection be used again.
            let _ = reply.body_mut().with_config().limit(64 << 10).read_to_vec();
            Ok((
                reply.status(),
                reply.headers().get("retry-after").and_then(|seconds| seconds.to_str().ok()?.parse::<u32>().ok()),
            ))
        };
        let (cause, asked_seconds): (String, _) =
            match spawn_blocking(send).await.unwrap_or_else(|error| Err(error.to_string())) {
                Ok((status, _)) if status.is_success() => return Outcome::Delivered,
                Ok((status, _)) if status == 410 && hook.id != PURGE => return Outcome::Gone,
                Ok((status, seconds)) => (format!("it answered {status}"), seconds),
                Err(cause) => (cause, None),
            };
        if hook.id == PURGE {
            tracing::warn!("the CDN has not purged {} links: {cause}", messages.len());
        }
        let pause_ms = |&seconds: &i64| {
            seconds.max(asked_seconds.unwrap_or(0).min(86_400).into()) * (1000 + (random_u64() % 100) as i64)
        };
        Outcome::Failed {
            cause,
            retry_at_ms: WEBHOOK_RETRY_SECONDS
                .get(first.attempts)
                .map(|seconds| Timestamp::now().as_millisecond() + pause_ms(seconds)),
        }
    }

    fn data_of(&self, message: &Message) -> Value {
        if message.event == Event::Clicks {
            return json!({ "clicks": serde_json::from_str::<Value>(&format!("[{}]", message.data)).unwrap_or_default() });
        }
        let mut link: Value = serde_json::from_str(&message.data).unwrap_or_default();
        link["short_url"] = self.app.site.short_url(message.domain, link["code"].as_str().unwrap_or_default()).into();
        link["domain"] = self.app.site.host_of(message.domain).into();
        link
    }

    /// Each link as it is shown, and an alias also in lower case, as people type it.
    fn purge_of(&self, messages: &[Message]) -> String {
        let mut files = Vec::new();
        for (message, link) in messages.iter().map(|message| (message, self.data_of(message))) {
            let code = link["code"].as_str().unwrap_or_default();
            let spellings =
                [code.to_owned()].into_iter().chain((link["ignore_case"] == true).then(|| code.to_lowercase()));
            files.extend(spellings.map(|code| self.app.site.short_url(message.domain, &code)));
        }
        files.sort();
        files.dedup();
        json!({ "files": files }).to_string()
    }
}

fn sign(secret: &str, name: &str, second: i64, body: &str) -> String {
    let key = STANDARD.decode(secret.trim_start_matches("whsec_")).unwrap_or_default();
    let signature = Hmac::<sha2::Sha256>::new_from_slice(&key)
        .map(|mac| mac.chain_update(format!("{name}.{second}.{body}")).finalize().into_bytes());
    format!("v1,{}", STANDARD.encode(signature.unwrap_or_default()))
}
