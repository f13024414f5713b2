//! Asks Google Safe Browsing about addresses, with `urls:search` of its API's version 5.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use prost::Message;
use ureq::Agent;

use crate::limits::{BODY_BYTES, SCREEN_REQUEST_TIMEOUT};

/// What the service takes in one request, and what keeps that request's own address short enough for it.
pub const URLS_PER_REQUEST: usize = 50;
const QUERY_BYTES: usize = 12 << 10;

/// It matches by host and by the start of the path, so the end of a long address does not matter.
const URL_BYTES: usize = 2000;

const REMEMBERED_URLS: usize = 100_000;

/// It asks for a pause after every error.
const BACKOFF: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(600));

#[derive(prost::Message)]
struct Found {
    #[prost(message, repeated, tag = "1")]
    threats: Vec<Threat>,
    #[prost(message, optional, tag = "2")]
    cache_duration: Option<Seconds>,
}

#[derive(prost::Message)]
struct Threat {
    #[prost(int32, repeated, tag = "2")]
    threat_types: Vec<i32>,
}

#[derive(prost::Message)]
struct Seconds {
    #[prost(uint64, tag = "1")]
    seconds: u64,
}

/// What a listed address is listed for.
pub type Finding = Option<&'static str>;

pub struct SafeBrowsing {
    agent: Agent,
    url: String,
    key: String,
    /// By a hash of the address, with the time until which the service lets it stand.
    remembered: Mutex<HashMap<u128, (Finding, Instant)>>,
    /// The last pause, its end, and its cause.
    outage: Mutex<Option<(Duration, Instant, String)>>,
}

impl SafeBrowsing {
    pub fn new(url: &str, key: &str) -> Self {
        let config = Agent::config_builder()
            .timeout_global(Some(SCREEN_REQUEST_TIMEOUT))
            .max_redirects(0)
            .user_agent(carom_wire::USER_AGENT);
        Self {
            agent: config.build().into(),
            url: format!("{url}/v5/urls:search"),
            key: key.into(),
            remembered: Mutex::default(),
            outage: Mutex::default(),
        }
    }

    /// One finding for each of at most [`URLS_PER_REQUEST`] addresses. This blocks.
    pub fn search(&self, urls: &[String]) -> Result<Vec<Finding>, String> {
        let hash = |url: &String| xxhash_rust::xxh3::xxh3_128(url.as_bytes());
        let recall = |url: &String| {
            self.remembered.lock().get(&hash(url)).filter(|(_, until)| *until > Instant::now()).map(|known| known.0)
        };
        if let Some(all) = urls.iter().map(recall).collect() {
            return Ok(all);
        }
        let parameter = |url: &String| format!("urls={}", utf8_percent_encode(&as_visited(url), NON_ALPHANUMERIC));
        let query = urls.iter().map(parameter).collect::<Vec<_>>().join("&");
        let found = (query.len() <= QUERY_BYTES).then(|| self.ask(&query)).transpose()?;
        // The reply names what is listed, which may be only the start of an address, so halving finds out whose it is.
        let Some(found) = found.filter(|found| found.threats.is_empty() || urls.len() == 1) else {
            let (first, second) = urls.split_at(urls.len() / 2);
            return Ok([self.search(first)?, self.search(second)?].concat());
        };
        let finding = found.threats.first().map(|threat| match threat.threat_types.first() {
            Some(1) => "malware",
            Some(2) => "phishing",
            _ => "harmful software",
        });
        let until = Instant::now() + Duration::from_secs(found.cache_duration.unwrap_or_default().seconds.min(86_400));
        let mut remembered = self.remembered.lock();
        if remembered.len() >= REMEMBERED_URLS {
            remembered.clear();
        }
        remembered.extend(urls.iter().map(|url| (hash(url), (finding, until))));
        Ok(vec![finding; urls.len()])
    }

    fn ask(&self, query: &str) -> Result<Found, String> {
        let last = self.outage.lock().clone();
        if let Some((_, _, cause)) = last.as_ref().filter(|(_, until, _)| *until > Instant::now()) {
            return Err(cause.clone());
        }
        let reply = self
            .agent
            .get(format!("{}?{query}", self.url))
            .header("x-goog-api-key", &self.key)
            .header("accept", "application/x-protobuf")
            .call();
        let body = reply.and_then(|reply| reply.into_body().into_with_config().limit(BODY_BYTES as u64).read_to_vec());
        let found = body
            .map_err(|error| error.to_string())
            .and_then(|body| Found::decode(&body[..]).map_err(|error| error.to_string()));
        let pause = last.map_or(BACKOFF.0, |(pause, ..)| BACKOFF.1.min(2 * pause));
        *self.outage.lock() = found.as_ref().err().map(|cause| (pause, Instant::now() + pause, cause.clone()));
        found.inspect_err(|cause| tracing::warn!("Safe Browsing cannot be asked for {} s: {cause}", pause.as_secs()))
    }
}

/// Resolved before it is cut, since padding that a browser drops could push the host or the path beyond the cut.
fn as_visited(url: &str) -> String {
    let resolved = url::Url::parse(url).map(|url| url[..url::Position::AfterQuery].to_owned());
    resolved.as_deref().unwrap_or(url).chars().take(URL_BYTES).collect()
}

/// Whether a link's `block_reason` says that it is blocked on the word of Safe Browsing. Such reasons are stored, so
/// their beginning never changes.
pub fn is_safe_browsing_reason(reason: &str) -> bool {
    reason.starts_with("a destination is listed by Google Safe Browsing")
}
