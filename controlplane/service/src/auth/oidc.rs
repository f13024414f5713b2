//! Signs people in through an OpenID Connect provider, by the authorization code flow with PKCE.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use bytes::Bytes;
use carom_engines::http;
use carom_engines::random::new_token;
use carom_model::access::{Role, hash_token};
use carom_model::limits::{BODY_BYTES, OWNER_CHARS, QUEUE_TIMEOUT};
use carom_model::people::GroupTeam;
use carom_model::refusal::Refusal;
use form_urlencoded::{Serializer, byte_serialize};
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Validation};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::Instant;
use ureq::Agent;
use ureq::http::request::Builder;
use ureq::http::{Request, StatusCode};
use url::Url;

/// How long the outcome of discovery is kept. The provider's keys change, and anyone can start a sign-in.
const DISCOVERY_TTL: Duration = Duration::from_secs(60);
const FAILED_DISCOVERY_TTL: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct OidcSettings {
    /// Exactly as the provider spells it.
    pub issuer: String,
    pub client_id: String,
    pub client_secret: Option<String>,
    /// Each an address, `@` and a domain, or `*`.
    pub admins: Vec<String>,
    pub members: Vec<String>,
    pub teams: Vec<GroupTeam>,
    /// Take an address of which the provider does not say whether it is verified.
    pub trusts_emails: bool,
}

pub struct Oidc {
    settings: OidcSettings,
    agent: Agent,
    discovery: Mutex<Option<Discovery>>,
}

struct Discovery {
    outcome: Result<Arc<Provider>, Refusal>,
    expires_at: Instant,
}

/// A sign-in that has begun.
pub struct OidcAttempt {
    /// Where the browser is to go.
    pub url: String,
    /// What it is to bring back: the state, the nonce and the PKCE verifier, with dots between them.
    pub cookie: String,
}

impl Oidc {
    pub fn new(settings: OidcSettings) -> Self {
        let agent = http::client().timeout_global(Some(QUEUE_TIMEOUT)).build().into();
        Self { settings, agent, discovery: Mutex::default() }
    }

    /// The role of the account whose links have this owner. Such an owner is an email address in lower case.
    pub fn role_of(&self, email: &str) -> Option<Role> {
        if !email.contains('@') || email.contains(|letter: char| letter.is_ascii_uppercase()) {
            return None;
        }
        let names = |pattern: &String| {
            pattern == "*" || pattern == email || pattern.starts_with('@') && email.ends_with(pattern)
        };
        let lists = [(&self.settings.admins, Role::Admin), (&self.settings.members, Role::Member)];
        lists.into_iter().find_map(|(list, role)| list.iter().any(names).then_some(role))
    }

    pub(super) fn group_teams(&self) -> &[GroupTeam] {
        &self.settings.teams
    }

    /// `callback` is the address to which the provider is to send the browser back.
    pub async fn start(&self, callback: &str) -> Result<OidcAttempt, Refusal> {
        Url::parse(callback).map_err(|_| Refusal::invalid("Host", "is no host"))?;
        let [state, nonce, verifier] = [(); 3].map(|()| new_token());
        let provider = self.provider().await?;
        // Some providers give groups only for this scope, and others refuse a scope that they do not know.
        let asks_for_groups =
            !self.settings.teams.is_empty() && provider.scopes_supported.iter().any(|scope| scope == "groups");
        let parameters = [
            ("response_type", "code"),
            ("client_id", &self.settings.client_id),
            ("state", &state),
            ("code_challenge", &BASE64_URL_SAFE_NO_PAD.encode(hash_token(verifier.as_bytes()))),
            ("code_challenge_method", "S256"),
            ("redirect_uri", callback),
            ("scope", if asks_for_groups { "openid email groups" } else { "openid email" }),
            ("nonce", &nonce),
        ];
        let url = Url::parse_with_params(&provider.authorization_endpoint, parameters).map_err(failed)?;
        Ok(OidcAttempt { url: url.into(), cookie: format!("{state}.{nonce}.{verifier}") })
    }

    /// Takes the attempt's cookie and the query that the browser came back with. Returns a verified email address, with
    /// those of its groups that stand for a team.
    pub(super) async fn finish(
        &self,
        callback: &str,
        cookie: &str,
        query: &str,
    ) -> Result<(String, Vec<String>), Refusal> {
        let given: HashMap<_, _> = form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        let given = |name: &str| given.get(name).map(String::as_str);
        let parts = <[&str; 3]>::try_from(cookie.split('.').collect::<Vec<_>>()).ok();
        let Some([_, nonce, verifier]) = parts.filter(|&[state, ..]| given("state") == Some(state)) else {
            let cause = "That sign-in did not begin in this browser, or took too long. Please try again.";
            return Err(Refusal::forbidden(cause));
        };
        let refused =
            || Refusal::forbidden(format!("The provider has refused: {:.100}.", given("error").unwrap_or_default()));
        let (code, provider) = (given("code").ok_or_else(refused)?, self.provider().await?);
        let grant = [("code", code), ("code_verifier", verifier), ("redirect_uri", callback)];
        let claims = self.redeem(&provider, &grant, nonce).await.map_err(failed)?;

        let email = claims.email.ok_or_else(|| failed("it gives no email address"))?.to_ascii_lowercase();
        let can_be_an_owner = email.chars().count() <= OWNER_CHARS && !email.contains(char::is_control);
        if !claims.email_verified.unwrap_or(self.settings.trusts_emails) {
            Err(Refusal::forbidden(format!(
                "The provider does not say that {email} is verified. If it never does, the operator can give --oidc-trust-emails."
            )))
        } else if !can_be_an_owner || !email.contains('@') {
            Err(failed("it gives an email address that cannot be used"))
        } else {
            let named = claims.groups.as_array().map_or(std::slice::from_ref(&claims.groups), Vec::as_slice);
            let known = self.settings.teams.iter().filter(|team| named.iter().any(|group| *group == *team.group));
            Ok((email, known.map(|team| team.group.clone()).collect()))
        }
    }

    /// Exchanges an authorization code for the claims about its user.
    async fn redeem(&self, provider: &Provider, grant: &[(&str, &str)], nonce: &str) -> Result<Claims, ProviderError> {
        let mut form = [&[("grant_type", "authorization_code")], grant].concat();
        let (id, secret) = (self.settings.client_id.as_str(), self.settings.client_secret.as_deref());
        let mut request =
            Request::post(&provider.token_endpoint).header("content-type", "application/x-www-form-urlencoded");
        match secret.filter(|_| provider.takes_basic_auth()) {
            Some(secret) => {
                // RFC 6749, section 2.3.1, has both parts form-encoded first.
                let pair = [id, secret].map(|part| byte_serialize(part.as_bytes()).collect::<String>()).join(":");
                request = request.header("authorization", format!("Basic {}", BASE64_STANDARD.encode(pair)));
            }
            None => form.extend([("client_id", id)].into_iter().chain(secret.map(|secret| ("client_secret", secret)))),
        }
        let body = Serializer::new(String::new()).extend_pairs(form).finish();
        let tokens: Tokens = ask(&self.agent, request, body.into()).await?;
        let claims = provider.verify(&tokens, id, secret, nonce)?;
        // In this flow the standard lets a provider leave the address and the groups out of the ID token.
        let lacks_groups =
            claims.groups.is_null() && !self.settings.teams.is_empty() && provider.userinfo_endpoint.is_some();
        if claims.email.is_some() && !lacks_groups {
            return Ok(claims);
        }
        let mut user = provider.user_info(&self.agent, &tokens, &claims).await?;
        let groups = if claims.groups.is_null() { user.groups.take() } else { claims.groups.clone() };
        Ok(Claims { groups, ..if claims.email.is_some() { claims } else { user } })
    }

    async fn provider(&self) -> Result<Arc<Provider>, Refusal> {
        let mut kept = self.discovery.lock().await;
        if let Some(fresh) = kept.as_ref().filter(|kept| kept.expires_at > Instant::now()) {
            return fresh.outcome.clone();
        }
        let outcome = Provider::discover(&self.agent, &self.settings.issuer).await.map(Arc::new).map_err(failed);
        let expires_at = Instant::now() + if outcome.is_ok() { DISCOVERY_TTL } else { FAILED_DISCOVERY_TTL };
        kept.insert(Discovery { outcome, expires_at }).outcome.clone()
    }
}

fn failed(cause: impl ToString) -> Refusal {
    let cause = cause.to_string();
    tracing::warn!("a sign-in through --oidc-issuer failed: {cause:.500}");
    Refusal::unavailable(format_args!("Signing in through the provider has failed ({cause:.300})."))
}

#[derive(Debug, thiserror::Error)]
enum ProviderError {
    #[error(transparent)]
    Unreachable(#[from] ureq::Error),
    #[error("it answered {0}: {1}")]
    Refused(StatusCode, String),
    #[error("its answer cannot be read: {0}")]
    Malformed(#[from] serde_json::Error),
    #[error("its ID token is not valid: {0}")]
    Token(#[from] jsonwebtoken::errors::Error),
    #[error("it calls itself {0}, and --oidc-issuer must be spelled exactly so")]
    OtherIssuer(String),
    #[error("{0}")]
    Unexpected(&'static str),
}

/// What discovery has found out.
#[derive(Deserialize)]
struct Provider {
    issuer: String,
    authorization_endpoint: String,
    token_endpoint: String,
    userinfo_endpoint: Option<String>,
    jwks_uri: String,
    token_endpoint_auth_methods_supported: Option<Vec<String>>,
    #[serde(default)]
    scopes_supported: Vec<String>,
    #[serde(skip)]
    signing_keys: Vec<DecodingKey>,
}

#[derive(Deserialize)]
struct Tokens {
    access_token: String,
    id_token: String,
}

#[derive(Deserialize)]
struct Claims {
    sub: String,
    nonce: Option<String>,
    #[serde(default)]
    aud: Value,
    email: Option<String>,
    email_verified: Option<bool>,
    /// A list of names, or one name.
    #[serde(default)]
    groups: Value,
}

impl Provider {
    async fn discover(agent: &Agent, issuer: &str) -> Result<Self, ProviderError> {
        let url = format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/'));
        let provider: Self = ask(agent, Request::get(url), Bytes::new()).await?;
        if provider.issuer != issuer {
            return Err(ProviderError::OtherIssuer(provider.issuer));
        }
        // A key of a kind that is not known is skipped, as RFC 7517 asks.
        let set: Value = ask(agent, Request::get(&provider.jwks_uri), Bytes::new()).await?;
        let keys =
            set["keys"].as_array().into_iter().flatten().filter(|key| key["use"] != "enc" && key["kty"] != "oct");
        let signing_keys =
            keys.filter_map(|key| DecodingKey::from_jwk(&serde_json::from_value(key.clone()).ok()?).ok()).collect();
        Ok(Self { signing_keys, ..provider })
    }

    fn takes_basic_auth(&self) -> bool {
        let methods = self.token_endpoint_auth_methods_supported.as_ref();
        methods.is_none_or(|all| all.iter().any(|one| one == "client_secret_basic"))
    }

    /// Checks the ID token's signature, issuer, audience, expiry and nonce (OpenID Connect Core 1.0, section 3.1.3).
    fn verify(
        &self,
        tokens: &Tokens,
        client_id: &str,
        secret: Option<&str>,
        nonce: &str,
    ) -> Result<Claims, ProviderError> {
        let algorithm = jsonwebtoken::decode_header(&tokens.id_token)?.alg;
        let mut validation = Validation::new(algorithm);
        validation.set_issuer(&[&self.issuer]);
        validation.set_audience(&[client_id]);
        validation.set_required_spec_claims(&["iss", "aud", "exp", "sub"]);
        let shared = secret.filter(|_| algorithm.family() == AlgorithmFamily::Hmac);
        let shared = shared.map(|secret| DecodingKey::from_secret(secret.as_bytes())).transpose()?;
        let keys = self.signing_keys.iter().chain(&shared).filter(|key| key.family() == algorithm.family());
        let attempts = keys.map(|key| jsonwebtoken::decode::<Claims>(&tokens.id_token, key, &validation));
        let claims =
            attempts.reduce(Result::or).ok_or(ProviderError::Unexpected("it has no key for its ID token"))??.claims;
        if claims.nonce.as_deref() != Some(nonce) || claims.aud.as_array().is_some_and(|audiences| audiences.len() > 1)
        {
            return Err(ProviderError::Unexpected("its ID token is for another sign-in, or for other clients too"));
        }
        Ok(claims)
    }

    /// Asks for the claims about the user whom `verified` names.
    async fn user_info(&self, agent: &Agent, tokens: &Tokens, verified: &Claims) -> Result<Claims, ProviderError> {
        let url = self.userinfo_endpoint.as_ref().ok_or(ProviderError::Unexpected("it gives no email address"))?;
        let request = Request::get(url).header("authorization", format!("Bearer {}", tokens.access_token));
        let user: Claims = ask(agent, request, Bytes::new()).await?;
        if user.sub == verified.sub { Ok(user) } else { Err(ProviderError::Unexpected("it describes another user")) }
    }
}

async fn ask<T: DeserializeOwned>(agent: &Agent, request: Builder, body: Bytes) -> Result<T, ProviderError> {
    let request = request.header("accept", "application/json").body(body).map_err(ureq::Error::from)?;
    let reply = http::send(agent, request, BODY_BYTES as u64).await?;
    if !reply.status().is_success() {
        return Err(ProviderError::Refused(reply.status(), String::from_utf8_lossy(reply.body()).into()));
    }
    Ok(serde_json::from_slice(reply.body())?)
}

#[cfg(test)]
mod tests {
    use jsonwebtoken::{EncodingKey, Header};
    use serde_json::json;

    use super::*;

    #[test]
    fn an_id_token_is_refused_for_any_wrong_claim_or_signature() {
        const SECRET: &str = "a secret that is long enough to be a key";
        let urls = json!({ "issuer": "https://id.example", "authorization_endpoint": "", "token_endpoint": "", "jwks_uri": "" });
        let provider: Provider = serde_json::from_value(urls).unwrap();
        let passes = |name: &str, value: Value, secret: Option<&str>| {
            let mut claims =
                json!({ "iss": "https://id.example", "aud": "carom", "sub": "1", "nonce": "n", "exp": u32::MAX });
            claims[name] = value;
            let key = EncodingKey::from_secret(SECRET.as_bytes()).unwrap();
            let id_token = jsonwebtoken::encode(&Header::default(), &claims, &key).unwrap();
            provider.verify(&Tokens { access_token: String::new(), id_token }, "carom", secret, "n").is_ok()
        };
        assert!(passes("aud", json!(["carom"]), Some(SECRET)));
        assert!(!passes("sub", json!("1"), Some(&SECRET.to_uppercase())) && !passes("sub", json!("1"), None));
        let wrong =
            [("iss", json!("https://other.example")), ("aud", json!("other")), ("aud", json!(["carom", "other"]))];
        for (name, value) in wrong.into_iter().chain([("exp", json!(1)), ("nonce", json!("m")), ("nonce", Value::Null)])
        {
            assert!(!passes(name, value.clone(), Some(SECRET)), "{name}: {value}");
        }
    }
}
