//! A link as a row of `links`.

use carom_engines::Result;
use carom_link::{Behaviour, Code, Key, KeyBuf, RedirectStatus, Routing};
use carom_model::link::{Link, LinkId, Source};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::sql::damaged;
use crate::sql::rows::Columns;

pub const COLUMNS: &str = "id, folded, code, owner, url, visits, details";

/// The column `details`, as JSON. What most links do not have is left out.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Details {
    version: u64,
    created_at: i64,
    ignore_case: bool,
    source: usize,
    title: Option<String>,
    tags: Vec<String>,
    starts_at: Option<i64>,
    expires_at: Option<i64>,
    redirect_status: u16,
    cache_seconds: u32,
    forward_query: bool,
    forward_path: bool,
    strict: bool,
    routing: Option<Routing>,
    password_hash: Option<String>,
    max_visits: Option<u64>,
    pinned: bool,
    revoked: bool,
    block_reason: Option<String>,
    imported_clicks: u64,
}

/// Returns the key that the link would have if it ignored case.
pub fn folded(link: &Link) -> Vec<u8> {
    KeyBuf::new(link.domain, &link.code, true).into_bytes()
}

pub fn details(link: &Link) -> String {
    let behaviour = &link.behaviour;
    let mut details = json!(Details {
        version: link.version,
        created_at: link.created_at,
        ignore_case: link.ignore_case,
        source: link.source as usize,
        title: link.title.clone(),
        tags: link.tags.clone(),
        starts_at: behaviour.starts_at,
        expires_at: behaviour.expires_at,
        redirect_status: behaviour.redirect_status.get(),
        cache_seconds: behaviour.cache_seconds,
        forward_query: behaviour.forward_query,
        forward_path: behaviour.forward_path,
        strict: behaviour.strict,
        routing: (!link.routing.is_empty()).then(|| link.routing.clone()),
        password_hash: link.password_hash.clone(),
        max_visits: link.max_visits,
        pinned: link.pinned,
        revoked: link.revoked,
        block_reason: link.block_reason.clone(),
        imported_clicks: link.imported_clicks,
    });
    if let Some(fields) = details.as_object_mut() {
        fields.retain(|name, value| match value {
            Value::Null | Value::Bool(false) => false,
            Value::Array(items) => !items.is_empty(),
            _ => *value != 0 || !matches!(name.as_str(), "source" | "imported_clicks"),
        });
    }
    details.to_string()
}

/// Reads a row of [`COLUMNS`].
pub fn link(row: &dyn Columns) -> Result<Link> {
    let details: Details = serde_json::from_str(row.text(6)?).map_err(|_| damaged())?;
    Ok(Link {
        id: LinkId(row.number(0)?),
        domain: Key::from_bytes(row.bytes(1)?).parts().ok_or_else(damaged)?.0,
        code: Code::parse(row.text(2)?).map_err(|_| damaged())?,
        owner: row.string(3)?,
        url: row.string(4)?,
        visits: row.unsigned(5)?,
        version: details.version,
        created_at: details.created_at,
        ignore_case: details.ignore_case,
        source: *Source::ALL.get(details.source).ok_or_else(damaged)?,
        title: details.title,
        tags: details.tags,
        behaviour: Behaviour {
            starts_at: details.starts_at,
            expires_at: details.expires_at,
            redirect_status: RedirectStatus::new(details.redirect_status).ok_or_else(damaged)?,
            cache_seconds: details.cache_seconds,
            forward_query: details.forward_query,
            forward_path: details.forward_path,
            strict: details.strict,
        },
        routing: details.routing.unwrap_or_default(),
        password_hash: details.password_hash,
        max_visits: details.max_visits,
        pinned: details.pinned,
        revoked: details.revoked,
        block_reason: details.block_reason,
        imported_clicks: details.imported_clicks,
    })
}
