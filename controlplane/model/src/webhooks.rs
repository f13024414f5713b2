//! Webhooks, and whose links each may hear of.
//!
//! A webhook belongs to an owner and not to a key, so that it outlasts the replacement of a key. What the owner may see
//! is looked up for every message.

use std::collections::HashMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::access::{ApiKey, Role};
use crate::history::Event;

/// [`Webhook::made_with`] for the admin key, which is not among the stored keys.
pub const NO_STORED_KEY: &str = "no stored key";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Webhook {
    pub id: String,
    pub owner: String,
    /// An admin made it, so messages about every owner's links are queued for it. Its [`Scope`] says which are sent.
    pub for_everyone: bool,
    /// The id of the key that made it, the email address of the person, or both with a space between. Empty if that is not
    /// known.
    pub made_with: String,
    pub url: String,
    pub secret: String,
    pub events: Vec<Event>,
    pub created_at: i64,
    pub is_disabled: bool,
    /// The sum of the weights of the messages that wait, and of those that were given up or found the queue full.
    pub queued: u64,
    pub dropped: u64,
    pub last_error: Option<String>,
}

/// One call to a webhook.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Delivery {
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    /// The message's `type`.
    pub event: String,
    /// Why it has failed, if it has.
    pub error: Option<String>,
}

/// Whose links a webhook hears of at present.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = WebhookScope)]
pub enum Scope {
    AllLinks,
    OwnLinks,
    /// Its owner has no key and no account, so it is paused.
    Nothing,
}

impl Webhook {
    pub fn listens_to(&self, event: Event) -> bool {
        !self.is_disabled && self.events.contains(&event)
    }

    /// The person who has made it, or whose key has.
    pub fn maker(&self) -> Option<&str> {
        self.made_with.split(' ').find(|word| word.contains('@'))
    }

    /// `None` if a person has made it in a session.
    fn key_id(&self) -> Option<&str> {
        self.made_with.split(' ').find(|word| !word.contains('@'))
    }

    /// `roles` are all those in which its owner can still sign in.
    pub fn scope(&self, roles: &[Role]) -> Scope {
        if roles.is_empty() {
            Scope::Nothing
        } else if self.for_everyone && roles.contains(&Role::Admin) {
            Scope::AllLinks
        } else {
            Scope::OwnLinks
        }
    }
}

/// For each key's id, the ids of the webhooks that it made. A webhook whose key is deleted, or not known, passes to the
/// keys of its owner that have the highest role.
pub fn webhooks_of_keys(keys: &[ApiKey], hooks: &[Webhook]) -> HashMap<String, Vec<String>> {
    let mut keys_by_owner: HashMap<&str, Vec<&ApiKey>> = HashMap::new();
    keys.iter().for_each(|key| keys_by_owner.entry(&key.owner).or_default().push(key));
    let mut found: HashMap<String, Vec<String>> = HashMap::new();
    for hook in hooks.iter().filter(|hook| hook.key_id().is_some_and(|id| id != NO_STORED_KEY)) {
        let Some(keys) = keys_by_owner.get(hook.owner.as_str()) else { continue };
        let has_made_it = |key: &ApiKey| Some(&key.id[..]) == hook.key_id();
        let has_its_key = keys.iter().any(|key| has_made_it(key));
        let highest = Role::ALL.into_iter().find(|&role| keys.iter().any(|key| key.role == role));
        let holds_it = |key: &ApiKey| if has_its_key { has_made_it(key) } else { Some(key.role) == highest };
        for key in keys.iter().filter(|key| holds_it(key)) {
            found.entry(key.id.clone()).or_default().push(hook.id.clone());
        }
    }
    found
}
