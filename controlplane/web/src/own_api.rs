//! Calls Carom's own API within the process, and spells its addresses. The dashboard and the APIs of other shorteners do so.

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::request::Builder;
use bytes::Bytes;
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::extract::SLASH_STAND_IN;
use crate::problem::{Problem, Result};

/// Returns the body of a success. Any other reply is the problem that it describes.
pub async fn call(api: &Router, request: Builder, body: Body, limit_bytes: usize) -> Result<Bytes> {
    let request = request.body(body).map_err(|error| Problem::invalid("address", error))?;
    let Ok(reply) = TowerToHyperService::new(api.clone()).call(request).await;
    let is_success = reply.status().is_success();
    let body = to_bytes(reply.into_body(), limit_bytes).await.map_err(Problem::unavailable)?;
    if is_success { Ok(body) } else { Err(serde_json::from_slice(&body).unwrap_or_else(Problem::unavailable)) }
}

/// An empty domain is the default one.
pub fn link_route(code: &str, domain: &str, action: &str) -> String {
    address(&format!("/v1/links/{}{action}", path_segment(code)), [("domain", domain)])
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
