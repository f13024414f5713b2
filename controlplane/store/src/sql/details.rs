//! The fields of a link that nothing looks it up by, as PostgreSQL and DynamoDB keep them.

use carom_engines::Result;
use carom_link::{Behaviour, Code, DomainId, Extras, RedirectStatus, Routing};
use carom_model::link::{Link, LinkId, Provenance, Source};
use carom_model::metadata::Metadata;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::damaged;

/// They are stored as JSON. What most links do not have is left out.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Details {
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
    provenance: Option<Provenance>,
    extras: Option<Extras>,
    metadata: Option<Metadata>,
}

/// Returns the [`Details`] of the link.
pub fn details(link: &Link) -> Value {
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
        provenance: (!link.provenance.is_empty()).then(|| link.provenance.clone()),
        extras: (!link.extras.is_empty()).then(|| link.extras.clone()),
        metadata: (!link.metadata.is_empty()).then(|| link.metadata.clone()),
    });
    if let Some(fields) = details.as_object_mut() {
        fields.retain(|name, value| match value {
            Value::Null | Value::Bool(false) => false,
            Value::Array(items) => !items.is_empty(),
            _ => *value != 0 || !matches!(name.as_str(), "source" | "imported_clicks"),
        });
    }
    details
}

impl Details {
    /// The caller has yet to set the link's id, its domain and its visits.
    pub fn into_link(self, code: &str, owner: String, url: String) -> Result<Link> {
        Ok(Link {
            id: LinkId::NONE,
            domain: DomainId::DEFAULT,
            code: Code::parse(code).map_err(|_| damaged())?,
            owner,
            url,
            visits: 0,
            version: self.version,
            created_at: self.created_at,
            ignore_case: self.ignore_case,
            source: *Source::ALL.get(self.source).ok_or_else(damaged)?,
            title: self.title,
            tags: self.tags,
            behaviour: Behaviour {
                starts_at: self.starts_at,
                expires_at: self.expires_at,
                redirect_status: RedirectStatus::new(self.redirect_status).ok_or_else(damaged)?,
                cache_seconds: self.cache_seconds,
                forward_query: self.forward_query,
                forward_path: self.forward_path,
                strict: self.strict,
            },
            routing: self.routing.unwrap_or_default(),
            password_hash: self.password_hash,
            max_visits: self.max_visits,
            pinned: self.pinned,
            revoked: self.revoked,
            block_reason: self.block_reason,
            imported_clicks: self.imported_clicks,
            provenance: self.provenance.unwrap_or_default(),
            extras: self.extras.unwrap_or_default(),
            metadata: self.metadata.unwrap_or_default(),
        })
    }
}
