//! Signs people in through an OpenID Connect provider, by the authorization code flow with PKCE.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use carom_engines::http;
use carom_engines::random::new_token;
use carom_model::access::{Role, hash_token};
use carom_model::limits::{OWNER_CHARS, QUEUE_TIMEOUT};
use carom_model::refusal::Refusal;
use form_urlencoded::{Serializer, byte_serialize};
use tokio::sync::Mutex;
use tokio::time::Instant;
use ureq::Agent;
use ureq::http::Request;
use url::Url;

use super::provider::{Claims, Provider, ProviderError, Tokens, ask};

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

    /// `callback` is the address to which the provider is to send the browser back.
    pub async fn start(&self, callback: &str) -> Result<OidcAttempt, Refusal> {
        Url::parse(callback).map_err(|_| Refusal::invalid("Host", "is no host"))?;
        let [state, nonce, verifier] = [(); 3].map(|()| new_token());
        let parameters = [
            ("response_type", "code"),
            ("client_id", &self.settings.client_id),
            ("state", &state),
            ("code_challenge", &BASE64_URL_SAFE_NO_PAD.encode(hash_token(verifier.as_bytes()))),
            ("code_challenge_method", "S256"),
            ("redirect_uri", callback),
            ("scope", "openid email"),
            ("nonce", &nonce),
        ];
        let url = Url::parse_with_params(&self.provider().await?.authorization_endpoint, parameters).map_err(failed)?;
        Ok(OidcAttempt { url: url.into(), cookie: format!("{state}.{nonce}.{verifier}") })
    }

    /// Takes the attempt's cookie and the query that the browser came back with. Returns the email address of someone
    /// who may come in.
    pub(super) async fn finish(&self, callback: &str, cookie: &str, query: &str) -> Result<String, Refusal> {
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
        } else if self.role_of(&email).is_none() || !can_be_an_owner {
            Err(Refusal::forbidden(format!("{email} may not sign in here. The operator can add it to --oidc-members.")))
        } else {
            Ok(email)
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
        // In this flow the standard lets a provider leave the address out of the ID token.
        if claims.email.is_some() { Ok(claims) } else { provider.user_info(&self.agent, &tokens, &claims).await }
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
