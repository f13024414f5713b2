//! Tells a retry of a create from another request under the same `Idempotency-Key`.

use axum::http::HeaderMap;
use carom_link::DomainId;

use crate::control::App;
use crate::http::{Problem, parse_json};
use crate::limits::IDEMPOTENCY_KEY_BYTES;
use crate::secrets::{TokenHash, hash_token};

/// A request with an `Idempotency-Key`.
pub struct Retry {
    pub key: String,
    /// A hash of all that gives the request its meaning: the route, the domain that its query selects, and the body.
    /// Neither spacing nor the order of fields changes it.
    pub fingerprint: TokenHash,
    /// What Carom 0.1.0 stored for the request, which lacks the domain.
    pub fingerprint_without_domain: TokenHash,
    /// For each link of the body, whether it goes into the query's domain, as it names none of its own.
    pub follows_query: Vec<bool>,
}

/// The route at which links are made. The names enter stored fingerprints.
#[derive(Clone, Copy)]
pub enum Route {
    Link,
    Batch,
}

impl Retry {
    pub fn of(
        app: &App,
        headers: &HeaderMap,
        route: Route,
        domain: DomainId,
        body: &[u8],
    ) -> Result<Option<Self>, Problem> {
        let Some(key) = headers.get("idempotency-key") else { return Ok(None) };
        let key = key.to_str().ok().filter(|key| (1..=IDEMPOTENCY_KEY_BYTES).contains(&key.len()));
        let key = key.ok_or_else(|| Problem::invalid("Idempotency-Key", "must be 1 to 255 ASCII characters"))?;
        let mut value: serde_json::Value = parse_json(body)?;
        value.sort_all_objects();
        let (name, links) = match route {
            Route::Link => ("link", std::slice::from_ref(&value)),
            Route::Batch => ("batch", value["links"].as_array().map(Vec::as_slice).unwrap_or_default()),
        };
        let request = format!("{name} {value}");
        // A quick hash of a password could be guessed at, so it takes in a secret that the store lacks.
        let secret: &[u8] = if request.contains("\"password\":") { &app.edge_token } else { &[] };
        let fingerprint_without_domain = hash_token(&[secret, request.as_bytes()].concat());
        Ok(Some(Self {
            key: key.to_owned(),
            fingerprint: hash_token(&[&fingerprint_without_domain[..], &domain.0.to_be_bytes()].concat()),
            fingerprint_without_domain,
            follows_query: links.iter().map(|link| link["domain"].is_null()).collect(),
        }))
    }
}
