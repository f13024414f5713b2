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
use jiff::Timestamp;
use jiff::tz::TimeZone;
use maud::{Markup, html};
use serde::de::DeserializeOwned;

use crate::authenticator::{Authenticator, Purpose, is_secure, read_cookie};
use crate::own_api::{self, address};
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
        let request = Request::get(address).extension(self.caller.clone());
        let body = own_api::call(&self.api, request, Body::empty(), usize::MAX).await?;
        serde_json::from_slice(&body).map_err(Problem::unavailable)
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
