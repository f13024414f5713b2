//! What has happened to a link: who changed what, and when.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use utoipa::ToSchema;

use crate::card::CardView;
use crate::link::{Link, Provenance, Status};
use crate::routing::{ArmView, RuleView};
use crate::time::timestamp;

/// What a history and a webhook tell of. The names are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub enum Event {
    #[serde(rename = "link.created")]
    Created,
    #[serde(rename = "link.updated")]
    Updated,
    #[serde(rename = "link.revoked")]
    Revoked,
    #[serde(rename = "link.restored")]
    Restored,
    #[serde(rename = "link.blocked")]
    Blocked,
    #[serde(rename = "link.unblocked")]
    Unblocked,
    #[serde(rename = "link.exhausted")]
    Exhausted,
    #[serde(rename = "link.expired")]
    Expired,
    #[serde(rename = "clicks")]
    Clicks,
}

impl Event {
    /// The events that a new version of an existing link can have.
    pub const CHANGES: [Self; 6] =
        [Self::Updated, Self::Revoked, Self::Restored, Self::Blocked, Self::Unblocked, Self::Exhausted];

    /// All but [`Clicks`](Self::Clicks).
    pub fn of_links() -> impl Iterator<Item = Self> {
        [Self::Created].into_iter().chain(Self::CHANGES).chain([Self::Expired])
    }

    /// Its name in quotation marks, which is how the stores keep it.
    pub fn to_json(self) -> String {
        json!(self).to_string()
    }
}

/// One version of a link. The store keeps this as JSON.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Revision {
    pub version: u64,
    #[schema(value_type = String, format = DateTime)]
    at: Timestamp,
    /// The person, or the key's label, or else its owner. It is `carom` for what the server did by itself.
    by: String,
    pub event: Event,
    /// For each field that changed, its `from` and `to`. Of a password, only whether there is one.
    #[schema(value_type = Object)]
    pub(crate) changes: Map<String, Value>,
}

impl Revision {
    /// The author of the changes that Carom makes by itself.
    pub const SERVER: &str = "carom";

    /// The first version. It is not stored, since the link itself says this much.
    pub fn of_creation(link: &Link) -> Self {
        let Provenance { made_by, former_owners } = &link.provenance;
        let (at, by) =
            (timestamp(link.created_at), made_by.as_ref().or(former_owners.first()).unwrap_or(&link.owner).clone());
        Self { version: 1, at, by, event: Event::Created, changes: Map::new() }
    }

    pub fn is_before(&self, time: Timestamp) -> bool {
        self.at < time
    }

    /// The link's own target before this revision, if that has changed it.
    pub fn replaced_url(&self) -> Option<&str> {
        self.changes.get("url")?["from"].as_str()
    }

    /// Every address that this revision has replaced: the link's own, and those of its rules and its split.
    pub fn replaced_urls(&self) -> impl Iterator<Item = &str> {
        let routes = ["rules", "split"].into_iter().filter_map(|name| self.changes.get(name)?["from"].as_array());
        self.replaced_url().into_iter().chain(routes.flatten().filter_map(|route| route["url"].as_str()))
    }

    pub(crate) fn between(old: &Link, new: &Link, by: &str, now: i64) -> Self {
        let (before, after) = (old.settings(), new.settings());
        let differs = |name: &str, value: &Value| {
            before[name] != *value || name == "has_password" && old.password_hash != new.password_hash
        };
        let changed = after.into_iter().filter(|(name, value)| differs(name, value));
        let mut changes: Map<_, _> =
            changed.map(|(name, to)| (name.clone(), json!({ "from": before[&name], "to": to }))).collect();
        changes
            .extend((old.owner != new.owner).then(|| ("owner".into(), json!({ "from": old.owner, "to": new.owner }))));
        let event = match (old.block_reason.is_some(), new.block_reason.is_some(), old.revoked, new.revoked) {
            (false, true, ..) => Event::Blocked,
            (true, false, ..) => Event::Unblocked,
            (.., false, true) => Event::Revoked,
            (.., true, false) => Event::Restored,
            _ if changes.is_empty() && new.status(now) == Status::Exhausted => Event::Exhausted,
            _ => Event::Updated,
        };
        Self { version: new.version, at: timestamp(now), by: by.into(), event, changes }
    }
}

impl Link {
    /// What can be set, under the API's names.
    pub fn settings(&self) -> Map<String, Value> {
        let (behaviour, routing) = (&self.behaviour, &self.routing);
        let settings = json!({
            "url": Some(&self.url).filter(|_| !self.is_archived()),
            "title": self.title,
            "tags": self.tags,
            "starts_at": behaviour.starts_at.map(timestamp),
            "expires_at": behaviour.expires_at.map(timestamp),
            "redirect_status": behaviour.redirect_status.get(),
            "cache_seconds": behaviour.cache_seconds,
            "forward_query": behaviour.forward_query,
            "forward_path": behaviour.forward_path,
            "strict": behaviour.strict,
            "rules": routing.rules.iter().map(RuleView::from).collect::<Vec<_>>(),
            "split": routing.split.iter().map(ArmView::from).collect::<Vec<_>>(),
            "has_password": self.password_hash.is_some(),
            "max_visits": self.max_visits,
            "pinned": self.pinned,
            "block_reason": self.block_reason,
            "metadata": self.metadata,
            "card": self.extras.card.as_deref().map(CardView::from),
            "expired_url": self.extras.expired_url,
            "replace_query": self.extras.replace_query,
            "confirm_visit": self.extras.confirm_visit,
        });
        if let Value::Object(settings) = settings { settings } else { Map::new() }
    }
}
