//! Reads from a request's headers who has sent it: a bearer key or a session's cookie, and the client's address.

use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;

use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use carom_model::access::{Caller, TokenHash, hash_token};
use carom_service::auth::{Auth, Credentials, TeamChoice};
use carom_wire::forwarded_client;
use cookie::Cookie;
use ipnet::IpNet;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode, utf8_percent_encode};

use crate::problem::{Problem, Result};
use crate::server::{PEER_HEADER, SECURE_HEADER};

/// A page of another site can neither read this header's value nor, without CORS, send it at all.
const CSRF_HEADER: &str = "carom-csrf";

/// The team that a browser has switched to, and the one whose page a change is made from. Both are percent-encoded.
const TEAM_COOKIE: &str = "carom-team";
const TEAM_HEADER: &str = "carom-team";

pub struct Authenticator {
    pub auth: Arc<Auth>,
    /// Peers whose `X-Forwarded-For` is believed.
    pub trusted_proxies: Vec<IpNet>,
    /// The installation's number, which goes into the names of its cookies.
    pub origin: u64,
    /// The path that the dashboard and the API are beneath, like `/admin`, or nothing.
    pub dashboard_path: String,
}

/// What one of Carom's cookies is for.
#[derive(Clone, Copy)]
pub enum Purpose {
    Session,
    /// A sign-in that is under way at the OpenID provider.
    Oidc,
}

impl Authenticator {
    /// A request that changes something with a session's cookie must also have that session's CSRF token.
    pub(crate) async fn caller(&self, request: &Parts) -> Result<Caller> {
        // A page that asks the API has found its viewer already. No client can set an extension.
        if let Some(viewer) = request.extensions.get::<Caller>() {
            return Ok(viewer.clone());
        }
        let credentials = self.credentials(&request.headers);
        let caller = self.auth.identify(&credentials).await?;
        if credentials.key.is_none() && !request.method.is_safe() {
            self.check_csrf(&request.headers)?;
        }
        Ok(caller)
    }

    pub(crate) fn credentials(&self, headers: &HeaderMap) -> Credentials {
        Credentials {
            key: bearer(headers),
            session: self.cookie(headers, Purpose::Session),
            team: team_choice(headers),
            address: self.address(headers),
        }
    }

    /// The nearest address that is not a trusted proxy's. For IPv6, its /64.
    pub(crate) fn address(&self, headers: &HeaderMap) -> IpAddr {
        let hops = ["x-forwarded-for", PEER_HEADER].into_iter().flat_map(|name| headers.get_all(name));
        let trusts = |hop| self.trusted_proxies.iter().any(|range| range.contains(&hop));
        match forwarded_client(Ipv6Addr::UNSPECIFIED.into(), hops.map(|value| value.as_bytes()), trusts) {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        }
    }

    pub(crate) fn csrf_token(&self, headers: &HeaderMap) -> String {
        let token = self.cookie(headers, Purpose::Session).unwrap_or_default();
        hash_token(format!("csrf {token}").as_bytes())[..16].iter().map(|byte| format!("{byte:02x}")).collect()
    }

    pub(crate) fn check_csrf(&self, headers: &HeaderMap) -> Result<()> {
        let sent = headers.get(CSRF_HEADER).map(|sent| hash_token(sent.as_bytes()));
        if sent != Some(hash_token(self.csrf_token(headers).as_bytes())) {
            let cause = "Carom-CSRF: is not that of this session; load the page again";
            return Err(Problem::new(StatusCode::FORBIDDEN, cause));
        }
        Ok(())
    }

    pub(crate) fn cookie(&self, headers: &HeaderMap, purpose: Purpose) -> Option<String> {
        read_cookie(headers, &self.cookie_name(headers, purpose))
    }

    /// Browsers share cookies between ports, so two servers on one host need two names. The `__Host-` prefix keeps
    /// sibling hosts from setting the cookie, but a cookie that is kept to a path cannot have it.
    pub(crate) fn cookie_name(&self, headers: &HeaderMap, purpose: Purpose) -> String {
        let purpose = match purpose {
            Purpose::Session => "session",
            Purpose::Oidc => "oidc",
        };
        let prefix = if self.dashboard_path.is_empty() { "__Host-" } else { "__Secure-" };
        format!("{}carom-{purpose}-{:06x}", if is_secure(headers) { prefix } else { "" }, self.origin & 0xff_ffff)
    }
}

fn team_choice(headers: &HeaderMap) -> TeamChoice {
    let decoded = |bytes: &[u8]| percent_decode(bytes).decode_utf8_lossy().into_owned();
    match headers.get(TEAM_HEADER).filter(|team| !team.is_empty()) {
        Some(team) => TeamChoice::Required(decoded(team.as_bytes())),
        None => TeamChoice::Preferred(decoded(read_cookie(headers, TEAM_COOKIE).unwrap_or_default().as_bytes())),
    }
}

/// The header that has a browser switch to this team.
pub fn team_cookie(owner: &str) -> (HeaderName, String) {
    let value = utf8_percent_encode(owner, NON_ALPHANUMERIC);
    (header::SET_COOKIE, format!("{TEAM_COOKIE}={value}; Path=/; Max-Age=31536000; SameSite=Lax"))
}

/// The hash of the request's bearer token.
pub fn bearer(headers: &HeaderMap) -> Option<TokenHash> {
    bearer_token(headers).map(hash_token)
}

pub fn bearer_token(headers: &HeaderMap) -> Option<&[u8]> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.as_bytes().split_at_checked(7)?;
    scheme.eq_ignore_ascii_case(b"bearer ").then(|| token.trim_ascii())
}

/// Whether the request came over TLS, Carom's or a proxy's. A client that lies about it spoils only its own cookie.
pub fn is_secure(headers: &HeaderMap) -> bool {
    headers.contains_key(SECURE_HEADER)
        || headers.get("x-forwarded-proto").is_some_and(|scheme| scheme.as_bytes().starts_with(b"https"))
}

pub fn read_cookie(headers: &HeaderMap, name: &str) -> Option<String> {
    let lines = headers.get_all(header::COOKIE).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
    let mut cookies = lines.flat_map(Cookie::split_parse).flatten();
    cookies.find(|cookie| cookie.name() == name).map(|cookie| cookie.value().to_owned())
}
