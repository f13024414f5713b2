//! Who is signed in to the dashboard. A session stands for a key or for an account at an OpenID provider, and what that
//! may do is looked up on every request, so it ends with its key.

mod oidc;
mod routes;

use async_trait::async_trait;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use cookie::{Cookie, SameSite};
use jiff::Timestamp;

pub use self::oidc::{Oidc, OidcSettings};
pub use self::routes::{api_router, page_router};
use crate::control::App;
use crate::http::{Problem, SECURE_HEADER};
use crate::keys::Caller;
use crate::limits::{SESSION_TTL, SIGN_IN_LINK_TTL};
use crate::secrets::{TokenHash, hash_token, new_token};
use crate::store;

/// A page of another site can neither read its value nor, without CORS, send it at all.
const CSRF_HEADER: &str = "carom-csrf";

#[async_trait]
pub trait Sessions: Send + Sync {
    /// Also drops those that have expired, and the oldest of a proof that has too many.
    async fn add_session(&self, hash: TokenHash, session: Session, now: i64) -> store::Result<()>;
    async fn session(&self, hash: TokenHash) -> store::Result<Option<Session>>;
    /// Of callers at once, only one gets it.
    async fn take_session(&self, hash: TokenHash) -> store::Result<Option<Session>>;
}

#[derive(Clone, Debug, PartialEq)]
pub struct Session {
    pub proof: Proof,
    /// A sign-in link, which is no session yet.
    pub is_link: bool,
    pub expires_at: i64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Proof {
    Key(TokenHash),
    Email(String),
}

/// The admin key may be a weak one of the operator's own, so the store gets it only mixed with a secret that it lacks.
fn admin_proof(app: &App) -> Proof {
    Proof::Key(hash_token(&[app.edge_token, app.keyring.admin_key].concat()))
}

/// Gives the token.
async fn issue(app: &App, proof: Proof, is_link: bool) -> Result<String, Problem> {
    let (token, now) = (new_token().replace("carom_", ""), Timestamp::now().as_second());
    let proof = if proof == Proof::Key(app.keyring.admin_key) { admin_proof(app) } else { proof };
    let expires_at = now + if is_link { SIGN_IN_LINK_TTL } else { SESSION_TTL }.as_secs() as i64;
    app.store.add_session(hash_token(token.as_bytes()), Session { proof, is_link, expires_at }, now).await?;
    Ok(token)
}

/// The path of a link that signs in once, with the key that has this hash.
pub async fn sign_in_path(app: &App, key: TokenHash) -> Result<String, Problem> {
    Ok(format!("/sign-in/{}", issue(app, Proof::Key(key), true).await?))
}

fn proof_of(app: &App, session: Option<Session>, is_link: bool) -> Option<Proof> {
    let session =
        session.filter(|session| session.is_link == is_link && session.expires_at > Timestamp::now().as_second())?;
    Some(if session.proof == admin_proof(app) { Proof::Key(app.keyring.admin_key) } else { session.proof })
}

/// `None` without a session that still holds.
pub async fn caller(app: &App, headers: &HeaderMap) -> Result<Option<Caller>, Problem> {
    let Some(token) = read_cookie(headers, &cookie_name(app, headers, "session")) else { return Ok(None) };
    let (key, holder) = match proof_of(app, app.store.session(hash_token(token.as_bytes())).await?, false) {
        None => return Ok(None),
        Some(Proof::Key(key)) => (key, app.keyring.holder(&*app.store, key).await?),
        Some(Proof::Email(email)) => (
            hash_token(format!("\n{email}").as_bytes()),
            app.oidc.as_ref().and_then(|oidc| oidc.role_of(&email)).map(|role| (email, role)),
        ),
    };
    Ok(holder.map(|(owner, role)| Caller { owner, role, key, address: app.limits.address(headers) }))
}

pub fn csrf_token(app: &App, headers: &HeaderMap) -> String {
    let token = read_cookie(headers, &cookie_name(app, headers, "session")).unwrap_or_default();
    hash_token(format!("csrf {token}").as_bytes())[..16].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// For a request that changes something, and has no key.
pub fn check_csrf(app: &App, headers: &HeaderMap) -> Result<(), Problem> {
    let is_right = headers
        .get(CSRF_HEADER)
        .is_some_and(|sent| hash_token(sent.as_bytes()) == hash_token(csrf_token(app, headers).as_bytes()));
    is_right.then_some(()).ok_or_else(|| {
        Problem::new(StatusCode::FORBIDDEN, "Carom-CSRF: is not that of this session; load the page again")
    })
}

/// Over TLS, of ours or of a proxy. A client that lies about it spoils only its own cookie.
fn is_secure(headers: &HeaderMap) -> bool {
    headers.contains_key(SECURE_HEADER)
        || headers.get("x-forwarded-proto").is_some_and(|scheme| scheme.as_bytes().starts_with(b"https"))
}

/// Cookies know no ports, so two servers on one host need two names. The prefix keeps sibling hosts from setting it.
fn cookie_name(app: &App, headers: &HeaderMap, purpose: &str) -> String {
    format!("{}carom-{purpose}-{:06x}", if is_secure(headers) { "__Host-" } else { "" }, app.origin & 0xff_ffff)
}

pub fn read_cookie(headers: &HeaderMap, name: &str) -> Option<String> {
    let lines =
        headers.get_all(header::COOKIE).iter().map(|line| String::from_utf8_lossy(line.as_bytes()).into_owned());
    lines
        .flat_map(Cookie::split_parse)
        .flatten()
        .find(|cookie| cookie.name() == name)
        .map(|cookie| cookie.value().to_owned())
}

/// No time to live removes it.
fn set_cookie(
    app: &App,
    headers: &HeaderMap,
    purpose: &str,
    value: &str,
    ttl: std::time::Duration,
) -> (header::HeaderName, HeaderValue) {
    let cookie = Cookie::build((cookie_name(app, headers, purpose), value))
        .path("/")
        .http_only(true)
        .same_site(SameSite::Lax)
        .secure(is_secure(headers));
    let cookie = cookie.max_age(ttl.try_into().unwrap_or_default()).to_string();
    (header::SET_COOKIE, cookie.try_into().unwrap_or(HeaderValue::from_static("")))
}
