//! Calls Carom's own API in this process, for a client of another.

use axum::Router;
use axum::body::Body;
use axum::http::{HeaderMap, HeaderValue, Method, Request, header};
use carom_model::limits::{COMPATIBLE_BYTES, COMPATIBLE_LINKS, PAGE_LINKS};
use serde_json::Value;

use crate::own_api::{self, address, link_route};
use crate::problem::{Problem, Result};
use crate::server::PEER_HEADER;

pub struct Native {
    api: Router,
    headers: HeaderMap,
}

/// The parameters of a query or a form. Of one that is given twice, the last counts, as in PHP.
#[derive(Default)]
pub struct Parameters(pub Vec<(String, String)>);

impl Parameters {
    pub fn add_encoded(&mut self, encoded: &[u8]) {
        self.0.extend(form_urlencoded::parse(encoded).into_owned());
    }

    pub fn all(&self, name: &'static str) -> impl DoubleEndedIterator<Item = &str> {
        self.0.iter().filter(move |pair| pair.0 == name).map(|pair| pair.1.trim())
    }

    /// Empty if it is not given.
    pub fn get(&self, name: &'static str) -> &str {
        self.all(name).next_back().unwrap_or_default()
    }

    pub fn number(&self, name: &'static str) -> Result<Option<i64>> {
        let text = Some(self.get(name)).filter(|text| !text.is_empty());
        text.map(str::parse).transpose().map_err(|_| Problem::invalid(name, "must be a whole number"))
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

impl Native {
    /// Of the client's headers, only those that give its address are passed on.
    pub fn new(api: Router, client: &HeaderMap, key: &str) -> Self {
        let passed = client.iter().filter(|(name, _)| [PEER_HEADER, "x-forwarded-for"].contains(&name.as_str()));
        let mut headers: HeaderMap = passed.map(|(name, value)| (name.clone(), value.clone())).collect();
        let bearer = HeaderValue::try_from(format!("Bearer {key}")).ok().filter(|_| !key.is_empty());
        headers.extend(bearer.map(|bearer| (header::AUTHORIZATION, bearer)));
        Self { api, headers }
    }

    pub async fn get(&self, route: &str) -> Result<Value> {
        self.call(Method::GET, route, &Value::Null).await
    }

    pub async fn call(&self, method: Method, route: &str, body: &Value) -> Result<Value> {
        let body = if body.is_null() { Body::empty() } else { body.to_string().into() };
        let request = Request::builder().method(method).uri(route);
        let request = self.headers.iter().fold(request, |request, (name, value)| request.header(name, value));
        let reply = own_api::call(&self.api, request, body, 2 * COMPATIBLE_BYTES).await?;
        Ok(serde_json::from_slice(&reply).unwrap_or_default())
    }

    /// A revoked link is one that the client has deleted, and so counts as unknown.
    pub async fn link(&self, code: &str, domain: &str) -> Result<Value> {
        let link = self.get(&link_route(code, domain, "")).await?;
        if link["status"] == "revoked" { Err(Problem::not_found("code: there is no such link")) } else { Ok(link) }
    }

    /// The first `wanted` links of a list that are not revoked and that `keep` takes.
    pub async fn links(
        &self,
        query: &[(&str, &str)],
        wanted: usize,
        keep: impl Fn(&Value) -> bool,
    ) -> Result<Vec<Value>> {
        let (mut links, mut cursor, mut read, mut size_bytes) = (Vec::new(), String::new(), 0, 0);
        while links.len() < wanted {
            if read >= COMPATIBLE_LINKS || size_bytes > COMPATIBLE_BYTES {
                let cause =
                    format!("would have to go through more than {COMPATIBLE_LINKS} links; narrow it, or use /v1/links");
                return Err(Problem::invalid("query", cause));
            }
            let limit = wanted.max(read).clamp(1, PAGE_LINKS as usize).to_string();
            let paging = [("limit", limit.as_str()), ("cursor", &cursor)];
            let mut page = self.get(&address("/v1/links", query.iter().copied().chain(paging))).await?;
            let Value::Array(some) = page["links"].take() else { break };
            read += some.len();
            for link in some.into_iter().filter(|link| link["status"] != "revoked" && keep(link)) {
                size_bytes += link.to_string().len();
                links.push(link);
            }
            let Value::String(next) = page["next_cursor"].take() else { break };
            cursor = next;
        }
        links.truncate(wanted);
        Ok(links)
    }

    /// How many links of a list are not revoked.
    pub async fn count(&self, query: &[(&str, &str)]) -> Result<usize> {
        let mut totals = [0; 2];
        for (total, status) in totals.iter_mut().zip(["", "revoked"]) {
            let counting = [("count", "true"), ("limit", "1"), ("status", status)];
            let page = self.get(&address("/v1/links", query.iter().copied().chain(counting))).await?;
            *total = page["total"].as_u64().unwrap_or(0) as usize;
        }
        Ok(totals[0].saturating_sub(totals[1]))
    }

    /// The clicks of people and of bots. `route` is one of the stats.
    pub async fn clicks(&self, route: &str, tag: &str) -> Result<[u64; 2]> {
        let stats = self.get(&address(route, [("limit", "1"), ("interval", "week"), ("tag", tag)])).await?;
        let count = |name: &str| stats[name].as_u64().unwrap_or(0);
        Ok([count("clicks") + count("imported_clicks"), count("bots")])
    }
}
