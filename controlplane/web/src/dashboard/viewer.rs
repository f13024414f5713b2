//! Who is looking, at what, from which time zone; and the API as they see it.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::http::Request;
use axum::http::request::Parts;
use carom_engines::Clock;
use carom_model::access::Caller;
use carom_service::site::Site;
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use maud::{Markup, html};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;

use crate::authenticator::{Authenticator, read_cookie};
use crate::problem::Problem;
use crate::replies::Replies;

/// What all pages are made with.
pub struct Dashboard {
    pub authenticator: Arc<Authenticator>,
    pub replies: Arc<Replies>,
    pub site: Arc<Site>,
    pub clock: Clock,
    pub api: Router,
}

pub struct Viewer {
    pub dashboard: Arc<Dashboard>,
    pub caller: Caller,
    pub request: Parts,
    pub zone: TimeZone,
    query: Vec<(String, String)>,
}

pub fn encoded(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

/// A path with a query, which leaves out the parameters that are empty.
pub fn address<'a>(path: &str, parameters: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let query = form_urlencoded::Serializer::new(String::new())
        .extend_pairs(parameters.into_iter().filter(|pair| !pair.1.is_empty()))
        .finish();
    if query.is_empty() { path.into() } else { format!("{path}?{query}") }
}

impl Viewer {
    pub fn new(dashboard: Arc<Dashboard>, caller: Caller, request: Parts) -> Self {
        let zone = read_cookie(&request.headers, "carom-zone")
            .and_then(|name| TimeZone::get(&name).ok())
            .unwrap_or(TimeZone::UTC);
        let query = form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
        Self { dashboard, caller, request, zone, query }
    }

    pub fn is_admin(&self) -> bool {
        self.caller.is_admin()
    }

    pub fn may_write(&self) -> bool {
        self.caller.require_writer().is_ok()
    }

    pub fn path(&self) -> &str {
        self.request.uri.path()
    }

    /// Empty if it is not given.
    pub fn parameter(&self, name: &str) -> &str {
        self.query.iter().find(|pair| pair.0 == name).map_or("", |pair| pair.1.trim())
    }

    /// The address of this page, from its first result and with one parameter changed.
    pub fn here_with(&self, name: &str, value: &str) -> String {
        let kept = self
            .query
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str()))
            .filter(|pair| ![name, "cursor", "made", "in"].contains(&pair.0));
        address(self.path(), kept.chain([(name, value)]))
    }

    /// Asks the API, as the viewer.
    pub async fn get<T: DeserializeOwned>(&self, address: &str) -> Result<T, Problem> {
        let mut request =
            Request::get(address).body(Body::empty()).map_err(|error| Problem::invalid("address", error))?;
        request.headers_mut().clone_from(&self.request.headers);
        // The viewer is known by the session. This header may be meant for a proxy in front.
        request.headers_mut().remove("authorization");
        let Ok(reply) = TowerToHyperService::new(self.dashboard.api.clone()).call(request).await;
        let (is_success, body) = (
            reply.status().is_success(),
            axum::body::to_bytes(reply.into_body(), usize::MAX).await.map_err(Problem::unavailable)?,
        );
        if is_success {
            serde_json::from_slice(&body).map_err(Problem::unavailable)
        } else {
            Err(serde_json::from_slice(&body).unwrap_or_else(Problem::unavailable))
        }
    }

    /// The hosts, that of the default domain first.
    pub fn domains(&self) -> Vec<String> {
        self.dashboard.site.domains().hosts()
    }

    pub fn local(&self, time: Timestamp, format: &str) -> String {
        self.zone.to_datetime(time).strftime(format).to_string()
    }

    pub fn time(&self, time: Timestamp) -> Markup {
        html! { time datetime=(time) { (self.local(time, "%-d %b %Y, %H:%M")) } }
    }

    pub fn date(&self, time: Timestamp) -> Markup {
        html! { time datetime=(time) title=(self.local(time, "%H:%M")) { (self.local(time, "%-d %b %Y")) } }
    }
}
