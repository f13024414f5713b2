//! What has happened to a link: who changed what, and when.

use axum::extract::State;
use axum::response::Response;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::routing::{ArmView, RuleView};
use super::{DomainQuery, Link, Status, timestamp, visible_link};
use crate::control::App;
use crate::http::{JsonList, PathText, Problem, Query, WhenFull};
use crate::keys::Caller;
use crate::limits::HISTORY_VERSIONS;

/// Revisions that are read from the store at a time. Each may hold two targets with their rules, of 64 KiB each.
const STEP_REVISIONS: u32 = 32;

pub fn router() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(link_history))
}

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
    #[serde(rename = "clicks")]
    Clicks,
}

impl Event {
    /// All that a link's own change can be.
    pub const CHANGES: [Self; 6] =
        [Self::Updated, Self::Revoked, Self::Restored, Self::Blocked, Self::Unblocked, Self::Exhausted];

    /// In quotation marks, as JSON has it.
    pub fn to_json(self) -> String {
        json!(self).to_string()
    }
}

/// One version of a link. The store keeps this as JSON.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Revision {
    version: u64,
    #[schema(value_type = String, format = DateTime)]
    at: Timestamp,
    /// The owner of the key that was used, or `carom` for what the server did by itself.
    by: String,
    pub event: Event,
    /// For each field that changed, its `from` and `to`. Of a password, only whether there is one.
    #[schema(value_type = Object)]
    changes: Map<String, Value>,
}

impl Revision {
    pub const SERVER: &str = "carom";

    pub fn between(old: &Link, new: &Link, by: &str, now: i64) -> Self {
        let (before, after) = (old.settings(), new.settings());
        let differs = |name: &str, value: &Value| {
            before[name] != *value || name == "has_password" && old.password_hash != new.password_hash
        };
        let changed = after.into_iter().filter(|(name, value)| differs(name, value));
        let changes: Map<_, _> =
            changed.map(|(name, to)| (name.clone(), json!({ "from": before[&name], "to": to }))).collect();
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
        });
        if let Value::Object(settings) = settings { settings } else { Map::new() }
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct HistoryQuery {
    /// A domain other than the default one.
    domain: Option<String>,
    /// How many changes to give. All unless given.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<u32>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
}

#[derive(ToSchema)]
#[expect(dead_code, reason = "it describes a reply that is written an item at a time")]
struct History {
    /// Newest first: the latest thousand changes. The last page ends with the making of the link.
    history: Vec<Revision>,
    /// Left out on the last page.
    next_cursor: Option<String>,
}

/// A link's history
#[utoipa::path(get, path = "/v1/links/{code}/history", tag = "links", params(("code" = String, Path), HistoryQuery),
    responses((status = 200, description = "Who changed what, and when.", body = History)))]
async fn link_history(
    State(app): State<App>,
    caller: Caller,
    PathText(code): PathText,
    Query(query): Query<HistoryQuery>,
) -> Result<Response, Problem> {
    if query.limit.is_some_and(|limit| !(1..=HISTORY_VERSIONS).contains(&limit.into())) {
        return Err(Problem::invalid("limit", format_args!("must be from 1 to {HISTORY_VERSIONS}")));
    }
    let cursor = query.cursor.filter(|cursor| !cursor.is_empty()).map(|cursor| cursor.parse::<i64>()).transpose();
    let cursor = cursor.map_err(|_| Problem::invalid("cursor", "is not the next_cursor of an earlier page"))?;
    let link = visible_link(&app, &caller, &code, &DomainQuery { domain: query.domain }).await?;

    let mut reply = JsonList::begin(app.replies.room.buffer(&caller.owner, WhenFull::Refuse), "history").await?;
    let (mut before_version, mut left) = (cursor.unwrap_or(i64::MAX), query.limit.unwrap_or(u32::MAX));
    loop {
        let revisions = app.store.history(link.id, before_version, STEP_REVISIONS).await?;
        let is_last_step = revisions.len() < STEP_REVISIONS as usize;
        for revision in revisions {
            if left == 0 {
                return reply.end(Some(("next_cursor", before_version.to_string().into()))).await;
            }
            (before_version, left) = (revision.version.cast_signed(), left - 1);
            reply.push(revision).await?;
        }
        if is_last_step {
            break;
        }
    }
    // The link itself says this much, which spares each create a row.
    let at = timestamp(link.created_at);
    reply.push(Revision { version: 1, at, by: link.owner, event: Event::Created, changes: Map::new() }).await?;
    reply.end(None).await
}
