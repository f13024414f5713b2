//! Tells a retry of a create from another request under the same `Idempotency-Key`.

use carom_link::DomainId;
use serde_json::Value;

use crate::access::{TokenHash, hash_token};
use crate::domains::Domains;
use crate::refusal::Refusal;

/// The route at which links are made.
#[derive(Clone, Copy)]
pub enum Route {
    Link,
    Batch,
}

/// A request that has an `Idempotency-Key`.
pub struct IdempotentRequest {
    pub key: String,
    /// The domain that the request's query selects.
    domain: DomainId,
    /// A hash of the route and the body. Neither spacing nor the order of fields changes it. Carom 0.1.0 stored this.
    hash_without_domain: TokenHash,
    /// For each link of the body, whether it names no domain of its own.
    follows_query: Vec<bool>,
}

/// What the first request with a key was answered.
#[derive(Clone, Debug, PartialEq)]
pub struct SavedReply {
    pub fingerprint: TokenHash,
    /// A JSON list with the result for each link.
    pub results: String,
}

impl IdempotentRequest {
    /// `secret` goes into the hash of a body that has a password, which could otherwise be guessed from the store.
    pub fn new(key: &str, route: Route, domain: DomainId, mut body: Value, secret: &[u8]) -> Self {
        body.sort_all_objects();
        // These names are part of stored fingerprints.
        let (name, links) = match route {
            Route::Link => ("link", std::slice::from_ref(&body)),
            Route::Batch => ("batch", body["links"].as_array().map(Vec::as_slice).unwrap_or_default()),
        };
        let request = format!("{name} {body}");
        let secret = if request.contains("\"password\":") { secret } else { &[] };
        Self {
            key: key.into(),
            domain,
            hash_without_domain: hash_token(&[secret, request.as_bytes()].concat()),
            follows_query: links.iter().map(|link| link["domain"].is_null()).collect(),
        }
    }

    pub fn to_save(&self, results: String) -> SavedReply {
        SavedReply { fingerprint: self.fingerprint(), results }
    }

    /// Returns the saved results if they answered this very request.
    pub fn replay(&self, saved: SavedReply, domains: &Domains) -> Result<String, Refusal> {
        let is_same = saved.fingerprint == self.fingerprint()
            || saved.fingerprint == self.hash_without_domain && self.had_same_domain(&saved.results, domains);
        let conflict = || Refusal::conflict("Idempotency-Key: was used before, for a different request");
        is_same.then_some(saved.results).ok_or_else(conflict)
    }

    fn fingerprint(&self) -> TokenHash {
        hash_token(&[&self.hash_without_domain[..], &self.domain.0.to_be_bytes()].concat())
    }

    /// A fingerprint of Carom 0.1.0 lacks the domain, so the links in the saved results must show which it was.
    fn had_same_domain(&self, results: &str, domains: &Domains) -> bool {
        // A domain with links cannot be deleted, so an unknown host is one that the default domain used to have.
        let is_ours = |host| domains.id_of(Some(host)).unwrap_or(DomainId::DEFAULT) == self.domain;
        let results: Vec<Value> = serde_json::from_str(results).unwrap_or_default();
        let mut links = results.iter().zip(&self.follows_query);
        links.all(|(result, &follows_query)| !follows_query || result["link"]["domain"].as_str().is_none_or(is_ours))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::domains;

    fn request(route: Route, domain: u32, body: Value) -> IdempotentRequest {
        IdempotentRequest::new("key", route, DomainId(domain), body, b"secret")
    }

    #[test]
    fn a_retry_may_reorder_its_fields_but_not_change_a_value_the_route_or_the_domain() {
        let body = || json!({ "url": "a", "title": "b" });
        let saved = request(Route::Link, 0, body()).to_save("[]".into());
        let replays = |request: IdempotentRequest| request.replay(saved.clone(), &domains()).is_ok();
        assert!(replays(request(Route::Link, 0, json!({ "title": "b", "url": "a" }))));
        assert!(!replays(request(Route::Link, 0, json!({ "url": "a" }))));
        assert!(!replays(request(Route::Batch, 0, body())));
        assert!(!replays(request(Route::Link, 1, body())));
    }

    #[test]
    fn a_key_that_version_0_1_stored_is_replayed_only_in_the_domain_of_its_links() {
        let results = json!([{ "link": { "domain": "s.example" } }]).to_string();
        let saved = SavedReply { fingerprint: hash_token(br#"link {"url":"a"}"#), results };
        let replays = |domain| request(Route::Link, domain, json!({ "url": "a" })).replay(saved.clone(), &domains());
        assert!(replays(0).is_ok() && replays(1).is_err());
    }
}
