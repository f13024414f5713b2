//! Signs people in through an OpenID Connect provider, by the authorization code flow with PKCE.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use openidconnect::core::{
    CoreAuthenticationFlow, CoreClient, CoreClientAuthMethod, CoreProviderMetadata, CoreUserInfoClaims,
};
use openidconnect::{
    AuthType, AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointMaybeSet, EndpointNotSet, EndpointSet,
    HttpRequest, HttpResponse, IssuerUrl, Nonce, OAuth2TokenResponse, PkceCodeChallenge, PkceCodeVerifier, RedirectUrl,
    Scope, TokenResponse,
};
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;
use ureq::Agent;

use crate::http::Problem;
use crate::keys::Role;
use crate::limits::{BODY_BYTES, OWNER_CHARS, QUEUE_TIMEOUT};

/// The provider's keys change, and anyone can start a sign-in. A failure is remembered more briefly.
const METADATA_TTL: [Duration; 2] = [Duration::from_secs(60), Duration::from_secs(2)];

type Client =
    CoreClient<EndpointSet, EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointMaybeSet, EndpointMaybeSet>;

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
    metadata: Mutex<Option<(Instant, Result<CoreProviderMetadata, String>)>>,
}

impl Oidc {
    pub fn new(settings: OidcSettings) -> Self {
        let config =
            Agent::config_builder().http_status_as_error(false).max_redirects(0).timeout_global(Some(QUEUE_TIMEOUT));
        Self { settings, agent: config.build().into(), metadata: Mutex::default() }
    }

    /// The role of the account whose links have this owner. Such an owner is an email address in lower case.
    pub fn role_of(&self, email: &str) -> Option<Role> {
        if !email.contains('@') || email.contains(|letter: char| letter.is_ascii_uppercase()) {
            return None;
        }
        let names = |pattern: &String| {
            pattern == "*" || pattern == email || pattern.starts_with('@') && email.ends_with(pattern)
        };
        [(&self.settings.admins, Role::Admin), (&self.settings.members, Role::Member)]
            .into_iter()
            .find(|(list, _)| list.iter().any(names))
            .map(|found| found.1)
    }

    /// Where the browser is to go, and what it is to bring back in a cookie.
    pub async fn start(&self, callback: String) -> Result<(String, String), Problem> {
        let ((challenge, verifier), client) = (PkceCodeChallenge::new_random_sha256(), self.client(callback).await?);
        let request =
            client.authorize_url(CoreAuthenticationFlow::AuthorizationCode, CsrfToken::new_random, Nonce::new_random);
        let (url, state, nonce) = request.add_scope(Scope::new("email".into())).set_pkce_challenge(challenge).url();
        Ok((url.into(), format!("{}.{}.{}", state.secret(), nonce.secret(), verifier.secret())))
    }

    /// Gives the address of someone who may come in.
    pub async fn finish(&self, callback: String, attempt: &str, query: &str) -> Result<String, Problem> {
        let refuse = |cause: String| Problem::new(StatusCode::FORBIDDEN, cause);
        let given: HashMap<_, _> = form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        let parts: Vec<String> = attempt.split('.').map(String::from).collect();
        let Some([_, nonce, verifier]) =
            <[String; 3]>::try_from(parts).ok().filter(|[state, ..]| given.get("state") == Some(state))
        else {
            return Err(refuse(
                "That sign-in did not begin in this browser, or took too long. Please try again.".into(),
            ));
        };
        let code = given.get("code").cloned().ok_or_else(|| {
            refuse(format!("The provider has refused: {:.100}.", given.get("error").map_or("", String::as_str)))
        })?;
        let (client, http) = (self.client(callback).await?, self.http());
        let exchange = move || -> Result<_, Box<dyn std::error::Error + Send + Sync>> {
            let tokens = client
                .exchange_code(AuthorizationCode::new(code))?
                .set_pkce_verifier(PkceCodeVerifier::new(verifier))
                .request(&http)?;
            let claims = tokens
                .id_token()
                .ok_or("it sent no ID token")?
                .claims(&client.id_token_verifier(), &Nonce::new(nonce))?;
            if let Some(email) = claims.email() {
                return Ok((email.to_ascii_lowercase(), claims.email_verified()));
            }
            // By the standard, that is where a provider puts it in this flow.
            let user: CoreUserInfoClaims =
                client.user_info(tokens.access_token().clone(), Some(claims.subject().clone()))?.request(&http)?;
            Ok((user.email().ok_or("it gives no email address")?.to_ascii_lowercase(), user.email_verified()))
        };
        let (email, is_verified) = spawn_blocking(exchange)
            .await
            .map_err(Problem::unavailable)?
            .map_err(|error| failed(&explained(&*error)))?;
        if !is_verified.unwrap_or(self.settings.trusts_emails) {
            Err(refuse(format!(
                "The provider does not say that {email} is verified. If it never does, the operator can give --oidc-trust-emails."
            )))
        } else if self.role_of(&email).is_none()
            || email.chars().count() > OWNER_CHARS
            || email.contains(char::is_control)
        {
            Err(refuse(format!("{email} may not sign in here. The operator can add it to --oidc-members.")))
        } else {
            Ok(email)
        }
    }

    async fn client(&self, callback: String) -> Result<Client, Problem> {
        let mut kept = self.metadata.lock().await;
        let (at, metadata) =
            match kept.take().filter(|(at, found)| at.elapsed() < METADATA_TTL[usize::from(found.is_err())]) {
                Some(fresh) => fresh,
                None => {
                    let (issuer, http) =
                        (IssuerUrl::new(self.settings.issuer.clone()).map_err(Problem::unavailable)?, self.http());
                    let found = spawn_blocking(move || {
                        CoreProviderMetadata::discover(&issuer, &http).map_err(|error| explained(&error))
                    })
                    .await
                    .map_err(Problem::unavailable)?;
                    (Instant::now(), found)
                }
            };
        let metadata = kept.insert((at, metadata)).1.clone().map_err(|cause| failed(&cause))?;
        let takes_basic = metadata
            .token_endpoint_auth_methods_supported()
            .is_none_or(|methods| methods.contains(&CoreClientAuthMethod::ClientSecretBasic));
        let client = CoreClient::from_provider_metadata(
            metadata,
            ClientId::new(self.settings.client_id.clone()),
            self.settings.client_secret.clone().map(ClientSecret::new),
        );
        let callback = RedirectUrl::new(callback).map_err(|_| Problem::invalid("Host", "is no host"))?;
        Ok(client
            .set_auth_type(if takes_basic { AuthType::BasicAuth } else { AuthType::RequestBody })
            .set_redirect_uri(callback))
    }

    fn http(&self) -> impl Fn(HttpRequest) -> Result<HttpResponse, ureq::Error> + Send + use<> {
        let agent = self.agent.clone();
        move |request| {
            let (parts, mut body) =
                if request.body().is_empty() { agent.run(request.map(drop)) } else { agent.run(request) }?.into_parts();
            Ok(HttpResponse::from_parts(parts, body.with_config().limit(BODY_BYTES as u64).read_to_vec()?))
        }
    }
}

fn explained(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

fn failed(cause: &str) -> Problem {
    tracing::warn!("a sign-in through --oidc-issuer failed: {cause:.500}");
    Problem::unavailable(format_args!("Signing in through the provider has failed ({cause:.300})."))
}
