//! Empties the queues. Each webhook gets one call at a time, and each owner a few, so a slow receiver delays only itself.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use carom_engines::Progress;
use carom_engines::random::random_u64;
use carom_link::{Code, KeyBuf};
use carom_model::history::Event;
use carom_model::limits::{WEBHOOK_CALLS, WEBHOOK_CALLS_PER_OWNER};
use carom_model::outbox::{Message, Settlement};
use carom_model::time::timestamp;
use carom_model::webhooks::{Delivery, Scope, Webhook};
use carom_store::{LinkReads, Outbox};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use ureq::http::StatusCode;

use super::Deliveries;
use super::call::Dialer;
use super::purge::{PURGE, Purger};
use crate::Result;
use crate::auth::Auth;
use crate::jobs::{Jobs, Lease};
use crate::site::Site;

const JOB: &str = "sending webhooks";
const CHECK_EVERY: Duration = Duration::from_millis(200);
/// After a failure, a webhook's other messages wait this long, too.
const REST: Duration = Duration::from_secs(2);
/// Messages that are read at a time. A purge takes them together, with two addresses each, and Cloudflare allows 100.
const STEP: u32 = 50;
/// How long a message waits for a webhook whose owner has no key. That is time enough to delete a key and then make its
/// successor, and it keeps the queue of someone who has left short.
const PAUSED_MESSAGE_AGE: Duration = Duration::from_secs(3600);

pub struct Sender {
    pub outbox: Arc<dyn Outbox>,
    pub links: Arc<dyn LinkReads>,
    pub site: Arc<Site>,
    pub auth: Arc<Auth>,
    pub dialer: Arc<Dialer>,
    pub deliveries: Arc<Deliveries>,
    pub purger: Purger,
}

/// A sender at work.
struct Running {
    sender: Sender,
    jobs: Jobs,
    lease: Lease,
    calls: Semaphore,
    /// The ids of the webhooks that are being served, with their owners.
    busy: Mutex<HashMap<String, String>>,
}

/// What a webhook does after some of its messages.
#[derive(PartialEq)]
enum Next {
    GoOn,
    Rest,
}

impl Running {
    async fn serve_due_webhooks(self: Arc<Self>) -> Result<Progress> {
        self.lease.until_held().await;
        let mut due = self.sender.outbox.due_webhooks(self.jobs.clock.millisecond()).await?;
        // The order is random, so that the same few webhooks cannot keep all of their owner's calls.
        due.sort_by_cached_key(|_| random_u64());
        for hook in due {
            let mut busy = self.busy.lock();
            let has_room = busy.values().filter(|owner| **owner == hook.owner).count() < WEBHOOK_CALLS_PER_OWNER;
            if has_room && busy.insert(hook.id.clone(), hook.owner.clone()).is_none() {
                self.jobs.spawn(self.clone().serve(hook));
            }
        }
        Ok(Progress::Done)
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
                self.sender.outbox.due_messages(hook.id.clone(), self.jobs.clock.millisecond(), STEP).await?;
            if messages.is_empty() {
                break;
            } else if hook.id == PURGE {
                self.sender.purger.purge(messages).await?;
            } else if self.send_each(hook, messages).await? == Next::Rest {
                return Ok(Next::Rest);
            }
        }
        Ok(Next::GoOn)
    }

    async fn send_each(&self, hook: &Webhook, messages: Vec<Message>) -> Result<Next> {
        let (sender, mut withheld, mut next) = (&self.sender, Vec::new(), Next::GoOn);
        let mut deliveries = Vec::new();
        for message in messages {
            let (id, permit) = (message.id, self.calls.acquire().await);
            // The calls before this one may have taken minutes, so all that allows it is looked up now.
            if !self.lease.is_held() || !sender.outbox.is_queued(id).await? {
                break;
            }
            let heard = match sender.auth.scope_of(hook).await? {
                Scope::OwnLinks if hook.for_everyone => sender.own_part(&hook.owner, message).await?,
                Scope::OwnLinks | Scope::AllLinks => Some(message),
                Scope::Nothing => return sender.drop_old_messages(hook).await,
            };
            let Some(message) = heard else {
                withheld.push(id);
                continue;
            };
            let settlement = sender.call(hook, &message).await;
            drop(permit);
            let (at, event) = (timestamp(self.jobs.clock.second()), message.event.to_json().replace('"', ""));
            deliveries.push(Delivery { at, event, error: settlement.last_error.clone().flatten() });
            next = if settlement == Settlement::DELIVERED { Next::GoOn } else { Next::Rest };
            sender.outbox.settle(hook.id.clone(), vec![id], settlement).await?;
            if next == Next::Rest {
                break;
            }
        }
        sender.deliveries.note(&hook.id, deliveries).await;
        if !withheld.is_empty() {
            sender.outbox.settle(hook.id.clone(), withheld, Settlement::WITHHELD).await?;
        }
        Ok(next)
    }
}

impl Sender {
    pub fn start(self, jobs: &Jobs) {
        let (lease, calls) = (jobs.lease(JOB), Semaphore::new(WEBHOOK_CALLS));
        let running = Running { sender: self, jobs: jobs.clone(), lease, calls, busy: Mutex::default() };
        jobs.repeat(JOB, CHECK_EVERY, Arc::new(running), Running::serve_due_webhooks);
    }

    /// The part of a message that is about the links of `owner`, if there is any.
    async fn own_part(&self, owner: &str, message: Message) -> Result<Option<Message>> {
        if message.event != Event::Clicks {
            return Ok(Some(message).filter(|message| message.owner == owner));
        }
        // A click names its link, but not the link's owner.
        let domains = self.site.domains();
        let with_key = |click: Value| {
            let (domain, code) =
                (domains.id_of(click["domain"].as_str()).ok()?, Code::parse(click["code"].as_str()?).ok()?);
            Some((KeyBuf::new(domain, &code, false).into_bytes(), click))
        };
        let (keys, clicks): (Vec<_>, Vec<_>) = message.clicks().into_iter().filter_map(with_key).unzip();
        let with_links = clicks.into_iter().zip(self.links.by_keys(keys).await?);
        let own: Vec<_> =
            with_links.filter_map(|(click, link)| (link?.owner == owner).then(|| click.to_string())).collect();
        Ok((!own.is_empty()).then(|| Message { data: own.join(","), ..message }))
    }

    async fn drop_old_messages(&self, hook: &Webhook) -> Result<Next> {
        let due_by_ms = self.dialer.clock.millisecond() - PAUSED_MESSAGE_AGE.as_millis() as i64;
        let messages = self.outbox.due_messages(hook.id.clone(), due_by_ms, STEP).await?;
        let old: Vec<_> = messages.iter().map(|message| message.id).collect();
        if old.is_empty() {
            return Ok(Next::Rest);
        }
        self.outbox.settle(hook.id.clone(), old, Settlement::given_up("its owner had no key")).await?;
        Ok(Next::GoOn)
    }

    async fn call(&self, hook: &Webhook, message: &Message) -> Settlement {
        let at = timestamp(message.at_ms / 1000);
        let body = json!({ "type": message.event, "timestamp": at, "data": self.data_of(message) });
        match self.dialer.post_signed(hook, &message.name, &body).await {
            Ok(()) => Settlement::DELIVERED,
            Err(failure) if failure.status == Some(StatusCode::GONE) => Settlement::gone(),
            Err(failure) => self.dialer.settlement(&failure, message),
        }
    }

    fn data_of(&self, message: &Message) -> Value {
        if message.event == Event::Clicks {
            return json!({ "clicks": message.clicks() });
        }
        let (mut link, domains) = (message.link(), self.site.domains());
        link["short_url"] = domains.short_url(message.domain, link["code"].as_str().unwrap_or_default()).into();
        link["domain"] = domains.host_of(message.domain).into();
        link
    }
}
