//! Which links a Cloudflare Worker may answer, and what it is told of them. `deploy/cloudflare/` has the Worker.

use carom_link::Alias;
use serde::Serialize;

use crate::domains::Domains;
use crate::link::{Link, Status};

/// Cloudflare's limit.
const KEY_BYTES: usize = 512;

/// What the Worker needs to give the reply that an edge would.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct WorkerLink {
    /// The host and the path, in lower case, so that one read finds a link that ignores case.
    #[serde(skip)]
    pub key: String,
    /// A link that does not ignore case answers only this spelling.
    pub path: String,
    pub domain: u32,
    pub code: String,
    pub ignore_case: bool,
    pub url: String,
    pub status: u16,
    pub cache_seconds: u32,
    pub expires_at: Option<i64>,
    pub query: QueryUse,
    pub cors: bool,
}

/// What the Worker does with a request that has a query.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum QueryUse {
    Drop,
    Forward,
    /// It leaves the request to the edges.
    Pass,
}

impl WorkerLink {
    /// `None` for a link whose answer may differ between visitors, or must stop at once when it is revoked.
    pub fn of(link: &Link, domains: &Domains, now: i64) -> Option<Self> {
        let Link { behaviour, extras, code, .. } = link;
        let is_plain = link.status(now) == Status::Active
            && !behaviour.strict
            && link.password_hash.is_none()
            && link.max_visits.is_none()
            && link.routing.is_empty()
            && extras.card.is_none()
            && !link.is_archived();
        // Only an edge knows how to decode and fold other characters, and which paths are the domain's own.
        let has_plain_code = Alias::is_plain(code) && !code.as_str().starts_with(['.', '/']);
        let domain = domains.with_id(link.domain).filter(|_| is_plain && has_plain_code)?;
        let address = domains.short_url(link.domain, code.as_str());
        let (_, host_and_path) = address.split_once("://").filter(|(_, rest)| rest.len() <= KEY_BYTES)?;
        let query = match behaviour.forward_query {
            // Among old addresses, a link with the query in its code comes first.
            _ if domain.old_addresses || extras.replace_query => QueryUse::Pass,
            true => QueryUse::Forward,
            false => QueryUse::Drop,
        };
        Some(Self {
            key: host_and_path.to_ascii_lowercase(),
            path: host_and_path[host_and_path.find('/')?..].into(),
            domain: domain.id,
            code: code.to_string(),
            ignore_case: link.ignore_case,
            url: link.url.clone(),
            status: behaviour.redirect_status.get(),
            cache_seconds: behaviour.cache_seconds,
            expires_at: behaviour.expires_at,
            query,
            cors: domain.cors,
        })
    }
}
