//! The queues of messages for webhooks: what goes into them, and what a call's outcome does to a message.
//!
//! A message about a link is written in the commit that changes the link, so none is lost and none is invented.

use std::ops::Range;

use carom_link::DomainId;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::history::Event;
use crate::limits::{CLICK_MESSAGE_AGE, CLICK_MESSAGE_CLICKS, WEBHOOK_QUEUE, WEBHOOK_RETRY_SECONDS};
use crate::link::Link;
use crate::time::{DAY_SECONDS, timestamp};
use crate::webhooks::Webhook;

/// A message that is due sooner than this may be being read by the sender, so it takes no more clicks.
const SEALED_MS: i64 = 1000;

#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    /// Zero until it is stored.
    pub id: i64,
    /// The `webhook-id` of every attempt. The store chooses it.
    pub name: String,
    pub event: Event,
    /// Of the link that it is about. Empty for clicks.
    pub owner: String,
    pub domain: DomainId,
    /// A link as a JSON object, or clicks as such objects with commas between them.
    pub data: String,
    /// What it takes of its queue: the number of its clicks, or else its size in KiB.
    pub weight: u64,
    pub at_ms: i64,
    pub due_ms: i64,
    pub attempts: usize,
}

/// Describes the stored messages to which more clicks may be appended: they have clicks, and have had no attempt.
pub struct OpenMessage {
    pub due_ms: Range<i64>,
    pub most_weight: u64,
}

impl Message {
    pub fn new(event: Event, data: String, weight: usize, now: Timestamp) -> Self {
        let (name, owner, at_ms, weight) = (String::new(), String::new(), now.as_millisecond(), weight as u64);
        Self { id: 0, name, event, owner, domain: DomainId::DEFAULT, data, weight, at_ms, due_ms: at_ms, attempts: 0 }
    }

    pub fn about(&Notice { event, link, at }: &Notice<'_>) -> Self {
        let mut data = json!({
            "code": link.code.as_str(), "owner": link.owner, "status": link.status(at.as_second()),
            "ignore_case": link.ignore_case, "version": link.version, "created_at": timestamp(link.created_at),
        });
        data.as_object_mut().into_iter().for_each(|data| data.extend(link.settings()));
        let data = data.to_string();
        let weight = data.len().div_ceil(1024);
        Self { owner: link.owner.clone(), domain: link.domain, ..Self::new(event, data, weight, at) }
    }

    /// If a stored message matches this, the store appends to that one, and does not add this one.
    pub fn may_join(&self) -> Option<OpenMessage> {
        (self.event == Event::Clicks).then(|| OpenMessage {
            due_ms: self.at_ms + SEALED_MS + 1..self.due_ms + 1,
            most_weight: CLICK_MESSAGE_CLICKS as u64 - self.weight,
        })
    }

    pub fn clicks(&self) -> Vec<Value> {
        serde_json::from_str(&format!("[{}]", self.data)).unwrap_or_default()
    }

    pub fn link(&self) -> Value {
        serde_json::from_str(&self.data).unwrap_or_default()
    }
}

/// Something that has happened to a link.
pub struct Notice<'a> {
    pub event: Event,
    pub link: &'a Link,
    pub at: Timestamp,
}

impl<'a> Notice<'a> {
    pub fn about_each(event: Event, links: &'a [Link], at: Timestamp) -> Vec<Self> {
        links.iter().map(|link| Self { event, link, at }).collect()
    }
}

/// Counted clicks, on their way to one webhook.
#[derive(Clone)]
pub enum Clicks {
    /// Each as a JSON object.
    Listed(Vec<String>),
    /// This many were not even looked up, since the queue had no room for them.
    Dropped(u64),
}

/// What to add to one webhook's queue.
#[derive(Debug, Default)]
pub struct Addition {
    pub webhook: String,
    pub messages: Vec<Message>,
    /// To add to the webhook's counts.
    pub queued: u64,
    pub dropped: u64,
}

impl Addition {
    fn of(hook: &Webhook, messages: impl Iterator<Item = Message>) -> Self {
        let mut addition = Self { webhook: hook.id.clone(), ..Self::default() };
        for message in messages {
            if has_room(hook, addition.queued + message.weight) {
                addition.queued += message.weight;
                addition.messages.push(message);
            } else {
                addition.dropped += message.weight;
            }
        }
        addition
    }

    /// The additions for those of `hooks` that want to hear of any of the notices.
    pub fn of_notices(hooks: &[Webhook], notices: &[Notice<'_>]) -> Vec<Self> {
        let for_hook = |hook: &Webhook| {
            let heard = notices.iter().filter(|notice| hears(hook, notice.event, &notice.link.owner));
            Self::of(hook, heard.map(Message::about))
        };
        hooks.iter().map(for_hook).filter(Self::is_any).collect()
    }

    /// The same for messages [about](Message::about) notices.
    pub fn of_messages(hooks: &[Webhook], messages: &[Message]) -> Vec<Self> {
        let for_hook = |hook: &Webhook| {
            Self::of(hook, messages.iter().filter(|message| hears(hook, message.event, &message.owner)).cloned())
        };
        hooks.iter().map(for_hook).filter(Self::is_any).collect()
    }

    fn is_any(&self) -> bool {
        self.queued + self.dropped > 0
    }

    /// Clicks wait a moment before they are due, so that more can join them.
    pub fn of_clicks(hook: &Webhook, clicks: &Clicks, now: Timestamp) -> Self {
        let message = |part: &[String]| Message {
            due_ms: now.as_millisecond() + CLICK_MESSAGE_AGE.as_millis() as i64,
            ..Message::new(Event::Clicks, part.join(","), part.len(), now)
        };
        match clicks {
            Clicks::Listed(clicks) => Self::of(hook, clicks.chunks(CLICK_MESSAGE_CLICKS).map(message)),
            &Clicks::Dropped(dropped) => Self { webhook: hook.id.clone(), dropped, ..Self::default() },
        }
    }
}

fn hears(hook: &Webhook, event: Event, owner: &str) -> bool {
    hook.listens_to(event) && (hook.for_everyone || hook.owner == owner)
}

pub fn has_room(hook: &Webhook, weight: u64) -> bool {
    hook.queued + weight <= WEBHOOK_QUEUE
}

/// What the outcome of a call does to its messages and to their webhook.
#[derive(Clone, Debug, PartialEq)]
pub struct Settlement {
    pub step: Step,
    /// The new [`Webhook::last_error`]. `None` leaves it as it is.
    pub last_error: Option<Option<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    /// The messages leave the queue. If they are given up, their weight counts as dropped.
    Remove {
        is_given_up: bool,
    },
    Delay {
        due_ms: i64,
        more_attempts: i64,
    },
    /// The webhook gets no more messages, and all that it has count as dropped.
    Disable,
}

impl Settlement {
    pub const DELIVERED: Self = Self { step: Step::Remove { is_given_up: false }, last_error: Some(None) };

    /// The messages are not for this receiver.
    pub const WITHHELD: Self = Self { step: Step::Remove { is_given_up: false }, last_error: None };

    /// No attempt was made, so none is used up.
    pub fn postponed(due_ms: i64) -> Self {
        Self { step: Step::Delay { due_ms, more_attempts: 0 }, last_error: None }
    }

    /// The receiver wants no more.
    pub fn gone() -> Self {
        Self::with_error(Step::Disable, "it answered 410 Gone")
    }

    pub fn given_up(cause: &str) -> Self {
        Self::with_error(Step::Remove { is_given_up: true }, cause)
    }

    /// The next attempt follows the schedule, or the receiver's `Retry-After` if that is later. `random` adds up to a
    /// tenth, so that messages which failed together are not tried again together.
    pub fn failed(message: &Message, cause: &str, retry_after_seconds: u32, random: u64, now: Timestamp) -> Self {
        let Some(&seconds) = WEBHOOK_RETRY_SECONDS.get(message.attempts) else { return Self::given_up(cause) };
        let pause_ms = seconds.max(DAY_SECONDS.min(retry_after_seconds.into())) * (1000 + (random % 100) as i64);
        Self::with_error(Step::Delay { due_ms: now.as_millisecond() + pause_ms, more_attempts: 1 }, cause)
    }

    /// PostgreSQL cannot store a NUL.
    fn with_error(step: Step, cause: &str) -> Self {
        Self { step, last_error: Some(Some(cause.replace('\0', ""))) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{NOW, alias};

    fn hook(id: &str) -> Webhook {
        Webhook { id: id.into(), owner: id.into(), events: vec![Event::Created], ..Webhook::default() }
    }

    #[test]
    fn a_notice_reaches_the_webhooks_that_see_its_link_and_is_dropped_where_the_queue_is_full() {
        let hooks = [
            Webhook { queued: WEBHOOK_QUEUE - 1, ..hook("ann") },
            hook("bob"),
            Webhook { for_everyone: true, ..hook("admin") },
            Webhook { for_everyone: true, is_disabled: true, ..hook("gone") },
        ];
        let link = alias("a", "ann");
        let notices =
            [Event::Created, Event::Revoked, Event::Created].map(|event| Notice { event, link: &link, at: NOW });
        let added = Addition::of_notices(&hooks, &notices);
        let counts: Vec<_> = added.iter().map(|one| (one.webhook.as_str(), one.messages.len(), one.dropped)).collect();
        assert_eq!(counts, [("ann", 1, 1), ("admin", 2, 0)]);
    }

    #[test]
    fn clicks_are_cut_into_messages_and_join_only_one_that_has_room_and_is_not_nearly_due() {
        let added = Addition::of_clicks(&hook("ann"), &Clicks::Listed(vec!["{}".into(); 520]), NOW);
        let open = added.messages[1].may_join().unwrap();
        assert_eq!((added.queued, added.messages[0].clicks().len(), open.most_weight), (520, 500, 480));
        assert_eq!(
            [1000, 1001, 2000].map(|ms| open.due_ms.contains(&(NOW.as_millisecond() + ms))),
            [false, true, true]
        );
    }

    #[test]
    fn a_failed_message_follows_the_schedule_or_a_later_retry_after_and_is_given_up_at_its_end() {
        let message = |attempts| Message { attempts, ..Message::new(Event::Created, String::new(), 1, NOW) };
        let step = |attempts, retry_after| Settlement::failed(&message(attempts), "down", retry_after, 0, NOW).step;
        let delay = |seconds: i64| Step::Delay { due_ms: NOW.as_millisecond() + seconds * 1000, more_attempts: 1 };
        assert_eq!([step(0, 0), step(1, 60), step(0, u32::MAX)], [delay(5), delay(300), delay(DAY_SECONDS)]);
        assert_eq!(step(9, 0), Step::Remove { is_given_up: true });
    }
}
