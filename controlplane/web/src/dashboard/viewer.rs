//! Who is looking, at what, from which time zone; and the API as they see it.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, Request, Uri, header};
use carom_model::access::Caller;
use carom_model::domains::Domains;
use cookie::{Cookie, SameSite};
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use maud::{Markup, html};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;

use crate::authenticator::{Authenticator, Purpose, is_secure, read_cookie};
use crate::extract::SLASH_STAND_IN;
use crate::problem::{Problem, Result};
use crate::state::Services;

/// The sender of a request to the dashboard, who may not have signed in.
pub struct Browser {
    pub authenticator: Arc<Authenticator>,
    pub headers: HeaderMap,
}

impl FromRequestParts<Services> for Browser {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, services: &Services) -> Result<Self> {
        Ok(Self { authenticator: services.0.authenticator.clone(), headers: parts.headers.clone() })
    }
}

impl Browser {
    /// The header that sets a cookie. A `ttl` of zero removes it.
    pub fn set_cookie(&self, purpose: Purpose, value: &str, ttl: Duration) -> (HeaderName, String) {
        let cookie = Cookie::build((self.authenticator.cookie_name(&self.headers, purpose), value));
        let cookie =
            cookie.path(Some(&*self.authenticator.dashboard_path).filter(|path| !path.is_empty()).unwrap_or("/"));
        let cookie = cookie.http_only(true).same_site(SameSite::Lax).secure(is_secure(&self.headers));
        (header::SET_COOKIE, cookie.max_age(ttl.try_into().unwrap_or_default()).to_string())
    }
}

/// Someone who has signed in, and the page that they have asked for.
pub struct Viewer {
    pub browser: Browser,
    pub caller: Caller,
    pub uri: Uri,
    pub zone: TimeZone,
    pub now: Timestamp,
    pub domains: Arc<Domains>,
    api: Router,
    query: Vec<(String, String)>,
}

pub fn path_segment(text: &str) -> String {
    encoded(&text.replace('/', SLASH_STAND_IN))
}

pub fn encoded(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

/// A path with a query, which leaves out the parameters that are empty.
pub fn address<'a>(path: &str, parameters: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let given = parameters.into_iter().filter(|pair| !pair.1.is_empty());
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish();
    if query.is_empty() { path.into() } else { format!("{path}?{query}") }
}

impl Viewer {
    pub fn new(browser: Browser, caller: Caller, uri: Uri, now: Timestamp, domains: Arc<Domains>, api: Router) -> Self {
        let zone = read_cookie(&browser.headers, "carom-zone").and_then(|name| TimeZone::get(&name).ok());
        let query = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
        Self { browser, caller, uri, zone: zone.unwrap_or(TimeZone::UTC), now, domains, api, query }
    }

    pub fn may_write(&self) -> bool {
        self.caller.require_writer().is_ok()
    }

    /// Empty if it is not given.
    pub fn parameter(&self, name: &str) -> &str {
        self.query.iter().find(|pair| pair.0 == name).map_or("", |pair| pair.1.trim())
    }

    /// The address of this page, from its first result and with one parameter changed.
    pub fn here_with(&self, name: &str, value: &str) -> String {
        self.here_with_all(&[(name, value)])
    }

    pub fn here_with_all(&self, changed: &[(&str, &str)]) -> String {
        let is_dropped =
            |name: &str| ["cursor", "made", "in"].contains(&name) || changed.iter().any(|pair| pair.0 == name);
        let pairs = self.query.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        address(self.uri.path(), pairs.filter(|pair| !is_dropped(pair.0)).chain(changed.iter().copied()))
    }

    /// Asks the API, as the viewer.
    pub async fn get<T: DeserializeOwned>(&self, address: &str) -> Result<T> {
        let mut request =
            Request::get(address).body(Body::empty()).map_err(|error| Problem::invalid("address", error))?;
        request.extensions_mut().insert(self.caller.clone());
        let Ok(reply) = TowerToHyperService::new(self.api.clone()).call(request).await;
        let is_success = reply.status().is_success();
        let body = axum::body::to_bytes(reply.into_body(), usize::MAX).await.map_err(Problem::unavailable)?;
        if is_success {
            serde_json::from_slice(&body).map_err(Problem::unavailable)
        } else {
            Err(serde_json::from_slice(&body).unwrap_or_else(Problem::unavailable))
        }
    }

    pub fn local(&self, time: Timestamp, format: &str) -> String {
        self.zone.to_datetime(time).strftime(format).to_string()
    }

    pub fn minute(&self, time: Timestamp) -> String {
        self.local(time, "%-d %b %Y, %H:%M")
    }

    pub fn time(&self, time: Timestamp) -> Markup {
        html! { time datetime=(time) { (self.minute(time)) } }
    }

    pub fn date(&self, time: Timestamp) -> Markup {
        html! { time datetime=(time) title=(self.local(time, "%H:%M")) { (self.local(time, "%-d %b %Y")) } }
    }
}
