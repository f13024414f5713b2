//! Asks Google Safe Browsing about addresses, with `urls:search` of its API's version 5.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use bytes::Bytes;
use carom_engines::{Cause, Clock, EngineError, http};
use carom_model::limits::{BODY_BYTES, SCREEN_REQUEST_TIMEOUT};
use carom_store::Notes;
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use prost::Message;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use ureq::Agent;
use ureq::http::Request;

use super::Objections;

/// The most addresses that the service takes in one request.
pub const URLS_PER_REQUEST: usize = 50;
/// Keeps the request's own address short enough for the service.
const QUERY_BYTES: usize = 12 << 10;

/// The service matches by host and by the start of the path, so the end of a long address does not matter.
const URL_BYTES: usize = 2000;

const REMEMBERED_URLS: usize = 100_000;

/// The service asks for a pause after every error. The first is a second.
const PAUSES: ExponentialBuilder = ExponentialBuilder::new().with_max_delay(LONGEST_PAUSE).with_max_times(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

const BUDGET_NOTE: &str = "safe browsing budget";

/// Google's daily quotas begin anew at midnight in this zone.
const QUOTA_ZONE: &str = "America/Los_Angeles";

#[derive(prost::Message)]
struct Found {
    #[prost(message, repeated, tag = "1")]
    threats: Vec<Threat>,
    #[prost(message, optional, tag = "2")]
    cache_duration: Option<Seconds>,
}

#[derive(prost::Message)]
struct Threat {
    /// What is listed: an address that was asked about, or a host and a path that it lies beneath.
    #[prost(string, tag = "1")]
    url: String,
    #[prost(int32, repeated, tag = "2")]
    threat_types: Vec<i32>,
}

#[derive(prost::Message)]
struct Seconds {
    #[prost(uint64, tag = "1")]
    seconds: u64,
}

impl Threat {
    fn kind(&self) -> &'static str {
        match self.threat_types.first() {
            Some(1) => "malware",
            Some(2) => "phishing",
            _ => "harmful software",
        }
    }

    /// Whether this listing is plainly the address's own. A listed host stands for its subdomains too, and a listed path
    /// that ends in a slash for all beneath it.
    fn covers(&self, url: &str) -> bool {
        let listed = self.url.strip_prefix("https://").or(self.url.strip_prefix("http://")).unwrap_or(&self.url);
        let (Some((host, path)), Ok(url)) = (listed.split_once('/'), url::Url::parse(url)) else { return false };
        let start = url.host_str().and_then(|own| own.strip_suffix(host));
        let own_path = url[url::Position::BeforePath..url::Position::AfterQuery].strip_prefix('/').unwrap_or_default();
        let is_folder = path.is_empty() || path.ends_with('/');
        start.is_some_and(|start| start.is_empty() || start.ends_with('.'))
            && (own_path == path || is_folder && own_path.starts_with(path))
    }
}

/// What an address is listed for, if it is listed.
type Finding = Option<&'static str>;

#[derive(Debug, thiserror::Error)]
pub enum SearchError {
    #[error("{0}")]
    Outage(Cause),
    #[error("today's --safe-browsing-budget is spent")]
    OverBudget,
    #[error(transparent)]
    Engine(#[from] EngineError),
}

struct Outage {
    /// The requests that have failed in a row.
    failures: usize,
    until: Instant,
    cause: Cause,
}

pub struct SafeBrowsing {
    agent: Agent,
    url: String,
    key: String,
    /// The longest that a listing is remembered, whatever the service allows. It adds to the age of every block.
    listing_ttl: Duration,
    /// By a hash of the address, with the time until which it stands.
    remembered: Mutex<HashMap<u128, (Finding, Instant)>>,
    outage: Mutex<Option<Outage>>,
}

impl SafeBrowsing {
    pub fn new(url: &str, key: &str, max_age: Duration) -> Self {
        let client = http::client().http_status_as_error(true).timeout_global(Some(SCREEN_REQUEST_TIMEOUT));
        Self {
            agent: client.build().into(),
            url: format!("{url}/v5/urls:search"),
            key: key.into(),
            listing_ttl: max_age / 30,
            remembered: Mutex::default(),
            outage: Mutex::default(),
        }
    }

    /// Returns those of the addresses that are listed. It makes one request at a time, and charges each to `account`.
    pub(crate) async fn search(
        &self,
        mut urls: Vec<String>,
        account: Option<(&Budget, Purpose)>,
    ) -> Result<Objections, SearchError> {
        let mut objections = Objections::new();
        urls.sort_unstable();
        urls.dedup();
        urls.retain(|url| {
            let known = self.recall(url);
            objections.extend(known.flatten().map(|kind| (url.clone(), objection(kind))));
            known.is_none() && url.starts_with("http")
        });
        let mut batches: Vec<Vec<String>> = urls.chunks(URLS_PER_REQUEST).map(<[String]>::to_vec).collect();
        while let Some(mut batch) = batches.pop() {
            let (query, size) = (query_for(&batch), batch.len());
            if query.len() <= QUERY_BYTES {
                let found = self.ask(query, account).await?;
                let ttl = Duration::from_secs(found.cache_duration.map_or(0, |ttl| ttl.seconds).min(86_400));
                if found.threats.is_empty() {
                    batch.iter().for_each(|url| self.remember(url, None, ttl));
                    continue;
                }
                batch.retain(|url| {
                    let kind = found.threats.iter().find(|threat| size == 1 || threat.covers(url)).map(Threat::kind);
                    if let Some(kind) = kind {
                        self.remember(url, Some(kind), ttl.min(self.listing_ttl));
                        objections.insert(url.clone(), objection(kind));
                    }
                    kind.is_none()
                });
            }
            // Only a reply without threats clears an address, since the service may match a spelling that `covers` does not.
            // So the rest is asked about again, in halves if this has not made it any smaller.
            if batch.len() == size {
                batches.push(batch.split_off(size / 2));
            }
            batches.extend(Some(batch).filter(|batch| !batch.is_empty()));
        }
        Ok(objections)
    }

    fn recall(&self, url: &str) -> Option<Finding> {
        let (finding, until) = *self.remembered.lock().get(&xxhash_rust::xxh3::xxh3_128(url.as_bytes()))?;
        (until > Instant::now()).then_some(finding)
    }

    fn remember(&self, url: &str, finding: Finding, ttl: Duration) {
        let mut remembered = self.remembered.lock();
        if remembered.len() >= REMEMBERED_URLS {
            remembered.clear();
        }
        remembered.insert(xxhash_rust::xxh3::xxh3_128(url.as_bytes()), (finding, Instant::now() + ttl));
    }

    async fn ask(&self, query: String, account: Option<(&Budget, Purpose)>) -> Result<Found, SearchError> {
        let failures = match &*self.outage.lock() {
            Some(outage) if outage.until > Instant::now() => return Err(SearchError::Outage(outage.cause.clone())),
            outage => outage.as_ref().map_or(0, |outage| outage.failures),
        };
        if let Some((budget, purpose)) = account {
            budget.spend(purpose).await?;
        }
        let (found, pause) = (self.request(&query).await, PAUSES.build().nth(failures).unwrap_or(LONGEST_PAUSE));
        let outage =
            |cause: &Cause| Outage { failures: failures + 1, until: Instant::now() + pause, cause: cause.clone() };
        *self.outage.lock() = found.as_ref().err().map(outage);
        found
            .inspect_err(|cause| tracing::warn!("Safe Browsing cannot be asked for {} s: {cause}", pause.as_secs()))
            .map_err(SearchError::Outage)
    }

    async fn request(&self, query: &str) -> Result<Found, Cause> {
        let request = Request::get(format!("{}?{query}", self.url)).header("x-goog-api-key", &self.key);
        let request = request.header("accept", "application/x-protobuf").body(Bytes::new())?;
        Ok(Found::decode(http::send(&self.agent, request, BODY_BYTES as u64).await?.into_body())?)
    }
}

fn query_for(urls: &[String]) -> String {
    let parameter = |url: &String| format!("urls={}", utf8_percent_encode(&as_visited(url), NON_ALPHANUMERIC));
    urls.iter().map(parameter).collect::<Vec<_>>().join("&")
}

/// The address as a browser would ask for it, cut to [`URL_BYTES`]. It is resolved first, since padding that a browser
/// drops could push the host or the path beyond the cut.
fn as_visited(url: &str) -> String {
    let resolved = url::Url::parse(url).map(|url| url[..url::Position::AfterQuery].to_owned());
    resolved.as_deref().unwrap_or(url).chars().take(URL_BYTES).collect()
}

/// Owners read this, so the service's terms apply to it: it claims no certainty, and it has the attribution.
/// The model knows such a block by the first words.
fn objection(kind: &str) -> String {
    format!(
        "is listed by Google Safe Browsing, for {kind}, and may be unsafe; that list can be wrong. \
         Advisory provided by Google: https://developers.google.com/safe-browsing/v4/advisory"
    )
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// Going through all links. It gets half of the budget at most, since a block ends unless it can be confirmed.
    Round,
    /// Asking whether the destinations of blocked links are still listed.
    Confirmation,
}

/// Rations the requests that Carom makes by itself, so that the rest of the quota is left for new links.
pub struct Budget {
    notes: Arc<dyn Notes>,
    clock: Clock,
    requests_per_day: u32,
    /// Held while the count in the store is raised.
    spending: tokio::sync::Mutex<()>,
}

#[derive(Default, Serialize, Deserialize)]
struct Spent {
    day: Date,
    in_all: u32,
    on_rounds: u32,
}

impl Budget {
    pub fn new(notes: Arc<dyn Notes>, clock: Clock, requests_per_day: u32) -> Self {
        Self { notes, clock, requests_per_day, spending: Default::default() }
    }

    /// Fails as [`spend`](Self::spend) would, and counts nothing.
    pub(crate) async fn check(&self, purpose: Purpose) -> Result<(), SearchError> {
        self.after_one_more(purpose).await.map(drop)
    }

    /// Counts one request. It is stored before the request is made, so a crash cannot make Carom exceed the budget.
    async fn spend(&self, purpose: Purpose) -> Result<(), SearchError> {
        let _spending = self.spending.lock().await;
        let spent = self.after_one_more(purpose).await?;
        Ok(self.notes.save_json_note(BUDGET_NOTE, &spent).await?)
    }

    async fn after_one_more(&self, purpose: Purpose) -> Result<Spent, SearchError> {
        let mut spent: Spent = self.notes.json_note(BUDGET_NOTE).await?;
        let has_room = spent.add(purpose, self.requests_per_day, self.clock.now());
        has_room.then_some(spent).ok_or(SearchError::OverBudget)
    }
}

impl Spent {
    /// Counts another request, and returns true, if the day's budget has room for it.
    fn add(&mut self, purpose: Purpose, requests_per_day: u32, now: Timestamp) -> bool {
        let day = TimeZone::get(QUOTA_ZONE).unwrap_or(TimeZone::UTC).to_datetime(now).date();
        if day != self.day {
            *self = Self { day, ..Self::default() };
        }
        let is_round = purpose == Purpose::Round;
        if self.in_all >= requests_per_day || is_round && self.on_rounds >= requests_per_day / 2 {
            return false;
        }
        self.in_all += 1;
        self.on_rounds += u32::from(is_round);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_model_knows_a_block_that_rests_on_a_listing() {
        let mut link = carom_model::link::Link::new(carom_link::Code::placeholder(), false, "ann", String::new(), 0);
        link.block_reason = Some(crate::screening::block_reason(&objection("malware")));
        assert!(link.is_blocked_by_safe_browsing());
    }

    #[test]
    fn a_listing_covers_subdomains_and_what_is_beneath_a_folder_and_nothing_that_only_looks_alike() {
        for (listed, url, is_covered) in [
            ("bad.example/", "https://www.bad.example:8443/a?b", true),
            ("https://bad.example/a?b", "http://bad.example/a?b#c", true),
            ("docs.example/forms/", "https://docs.example/forms/1", true),
            ("bad.example/", "https://notbad.example/", false),
            ("bad.example/", "https://good.example/bad.example/", false),
            ("docs.example/forms/1", "https://docs.example/forms/12", false),
            ("", "https://good.example/", false),
        ] {
            assert_eq!(Threat { url: listed.into(), threat_types: vec![2] }.covers(url), is_covered, "{listed} {url}");
        }
    }

    #[test]
    fn rounds_leave_half_for_confirmations_and_the_budget_returns_at_midnight_in_california() {
        let mut spent = Spent::default();
        let mut granted = |purpose, at: &str| (0..20).filter(|_| spent.add(purpose, 10, at.parse().unwrap())).count();
        assert_eq!(granted(Purpose::Round, "2026-01-05T20:00:00Z"), 5);
        assert_eq!(granted(Purpose::Confirmation, "2026-01-06T07:59:00Z"), 5);
        assert_eq!(granted(Purpose::Confirmation, "2026-01-06T08:00:00Z"), 10);
        assert_eq!(granted(Purpose::Round, "2026-01-06T09:00:00Z"), 0);
    }
}
