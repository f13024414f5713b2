//! What the routes of links share: a link as the API shows it, and the choice of its domain.

pub mod change;
pub mod create;
pub mod list;
pub mod qr;
mod qr_picture;
pub mod read;

use carom_model::card::CardView;
use carom_model::domains::Domains;
use carom_model::link::{Link, Status};
use carom_model::metadata::Metadata;
use carom_model::routing::{ArmView, RuleView};
use carom_model::time::timestamp;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::extract::given;
use crate::problem::{Problem, Result};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct DomainQuery {
    /// A domain other than the default one.
    domain: Option<String>,
}

// Replies are kept for idempotent retries and read back, so a field that is added later needs `serde(default)`.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Link)]
pub struct LinkView {
    code: String,
    domain: String,
    short_url: String,
    /// Empty once an expired link is past `--keep-expired`, and in the reply to a block while the archive cannot be read.
    url: String,
    owner: String,
    status: Status,
    ignore_case: bool,
    /// Rises by one with each change. It is also the `ETag`.
    version: u64,
    #[schema(value_type = String, format = DateTime)]
    created_at: Timestamp,
    /// Clicks by people since the link was made, including those from before an import.
    clicks: u64,
    title: Option<String>,
    tags: Vec<String>,
    #[schema(value_type = Option<String>, format = DateTime)]
    starts_at: Option<Timestamp>,
    #[schema(value_type = Option<String>, format = DateTime)]
    expires_at: Option<Timestamp>,
    redirect_status: u16,
    cache_seconds: u32,
    forward_query: bool,
    forward_path: bool,
    strict: bool,
    rules: Vec<RuleView>,
    split: Vec<ArmView>,
    has_password: bool,
    max_visits: Option<u64>,
    /// How many of those have been spent.
    visits: Option<u64>,
    pinned: bool,
    block_reason: Option<String>,
    #[serde(default)]
    #[schema(value_type = std::collections::BTreeMap<String, String>)]
    metadata: Metadata,
    card: Option<CardView>,
    expired_url: Option<String>,
    #[serde(default)]
    replace_query: bool,
    #[serde(default)]
    confirm_visit: bool,
    /// Only in a list that asks for it: the clicks on each of the last seven days of UTC, today's last.
    #[serde(skip_serializing_if = "Option::is_none")]
    recent_clicks: Option<Vec<u64>>,
}

impl LinkView {
    /// `clicks` are those that the stats have counted.
    pub fn new(link: &Link, clicks: u64, domains: &Domains, now: i64) -> Self {
        let behaviour = &link.behaviour;
        Self {
            code: link.code.to_string(),
            domain: domains.host_of(link.domain),
            short_url: domains.short_url(link.domain, link.code.as_str()),
            url: if link.is_archived() { String::new() } else { link.url.clone() },
            owner: link.owner.clone(),
            status: link.status(now),
            ignore_case: link.ignore_case,
            version: link.version,
            created_at: timestamp(link.created_at),
            clicks: clicks + link.imported_clicks,
            title: link.title.clone(),
            tags: link.tags.clone(),
            starts_at: behaviour.starts_at.map(timestamp),
            expires_at: behaviour.expires_at.map(timestamp),
            redirect_status: behaviour.redirect_status.get(),
            cache_seconds: behaviour.cache_seconds,
            forward_query: behaviour.forward_query,
            forward_path: behaviour.forward_path,
            strict: behaviour.strict,
            rules: link.routing.rules.iter().map(Into::into).collect(),
            split: link.routing.split.iter().map(Into::into).collect(),
            has_password: link.password_hash.is_some(),
            max_visits: link.max_visits,
            visits: link.max_visits.map(|_| link.visits),
            pinned: link.pinned,
            block_reason: link.block_reason.clone(),
            metadata: link.metadata.clone(),
            card: link.extras.card.as_deref().map(CardView::from),
            expired_url: link.extras.expired_url.clone(),
            replace_query: link.extras.replace_query,
            confirm_visit: link.extras.confirm_visit,
            recent_clicks: None,
        }
    }

    fn etag(&self) -> [(&'static str, String); 1] {
        [("etag", format!("\"{}\"", self.version))]
    }
}

fn parse_cursor(cursor: &Option<String>, radix: u32) -> Result<Option<i64>> {
    given(cursor).map(|cursor| i64::from_str_radix(cursor, radix)).transpose().map_err(|_| unknown_cursor())
}

fn unknown_cursor() -> Problem {
    Problem::invalid("cursor", "is not the next_cursor of an earlier page")
}
