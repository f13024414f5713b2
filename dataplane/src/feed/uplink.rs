//! The edge's requests to the control plane, with failover across its addresses.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use bytes::Bytes;
use carom_wire::{
    CLICKS_PATH, CONTENT_TYPE, ClickDelivery, FEED_PATH, FeedReply, FeedRequest, MAX_REPLY_BYTES, Message,
    PETITIONS_PATH, PROTOCOL_HEADER, PROTOCOL_VERSION, Petitions, REGION_HEADER, SNAPSHOTS_PATH, Verdicts,
};
use parking_lot::Mutex;
use ureq::http::Response;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body, RequestBuilder};

use crate::ControlSettings;
use crate::limits::{CONTROL_TIMEOUT, DELIVERY_TIMEOUT, HOME_CHECK, PETITION_PATIENCE};

pub struct Uplink {
    agent: Agent,
    urls: Vec<String>,
    /// The address that answered last.
    preferred: AtomicUsize,
    authorization: String,
    region: usize,
    /// That of each address, as it last said.
    regions: Vec<AtomicUsize>,
    /// When the addresses may next be asked for their regions.
    next_look: Mutex<Instant>,
    /// For the object store, which may have a public certificate or one from the same authority.
    public: Agent,
}

const UNKNOWN_REGION: usize = usize::MAX;

#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct UplinkError {
    cause: String,
    /// The control plane will not count this edge in its receipts.
    pub is_turned_away: bool,
}

fn failed(cause: impl std::fmt::Display) -> UplinkError {
    UplinkError { cause: cause.to_string(), is_turned_away: false }
}

impl Uplink {
    pub fn new(settings: &ControlSettings) -> Self {
        let tls = TlsConfig::builder()
            .root_certs(settings.roots.as_deref().map_or(RootCerts::WebPki, RootCerts::new_with_certs));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .http_status_as_error(false)
            // The token goes to the addresses that were given, and to no proxy or redirect's target.
            .proxy(None)
            .max_redirects(0)
            .timeout_connect(Some(CONTROL_TIMEOUT))
            .max_idle_connections_per_host(6)
            .input_buffer_size(64 * 1024)
            .output_buffer_size(32 * 1024)
            .user_agent(carom_wire::USER_AGENT);
        Self {
            region: settings.region.into(),
            regions: settings.urls.iter().map(|_| AtomicUsize::new(UNKNOWN_REGION)).collect(),
            next_look: Mutex::new(Instant::now()),
            public: Agent::config_builder()
                .proxy(None)
                .max_redirects(0)
                .timeout_connect(Some(CONTROL_TIMEOUT))
                .build()
                .into(),
            agent: config.build().into(),
            urls: settings.urls.clone(),
            preferred: AtomicUsize::new(0),
            authorization: format!("Bearer {}", settings.token),
        }
    }

    pub fn exchange(&self, request: &FeedRequest) -> Result<FeedReply, UplinkError> {
        let timeout = CONTROL_TIMEOUT + Duration::from_millis(request.wait_ms.into());
        let body = request.encode_to_vec();
        self.with_failover(|index| FeedReply::decode(self.post(index, FEED_PATH, &body, timeout)?).map_err(failed))
    }

    pub fn deliver(&self, delivery: &ClickDelivery) -> Result<(), UplinkError> {
        let body = delivery.encode_to_vec();
        self.with_failover(|index| self.post(index, CLICKS_PATH, &body, DELIVERY_TIMEOUT).map(drop))
    }

    /// It goes only to the address that answered last: asking a second could spend the visits twice.
    pub fn petition(&self, petitions: &Petitions) -> Result<Verdicts, UplinkError> {
        Verdicts::decode(self.post(
            self.preferred.load(Relaxed),
            PETITIONS_PATH,
            &petitions.encode_to_vec(),
            PETITION_PATIENCE,
        )?)
        .map_err(failed)
    }

    /// A snapshot's bytes, and the offset at which they start: `offset`, or zero if a proxy dropped the range.
    pub fn fetch_snapshot(
        &self,
        id: u64,
        signed_url: Option<&str>,
        offset: u64,
    ) -> Result<(u64, impl Read + use<>), UplinkError> {
        let call = |request: RequestBuilder<_>| {
            request
                .header("range", format!("bytes={offset}-"))
                .config()
                .timeout_per_read(Some(5 * CONTROL_TIMEOUT))
                .build()
                .call()
        };
        let response = match signed_url {
            Some(url) => call(self.public.get(url))
                .or_else(|_| call(self.agent.get(url).config().http_status_as_error(true).build()))
                .map_err(failed)?,
            // Each control plane may have snapshots of its own, so this is no reason to change to another.
            None => checked(call(self.prepare(
                self.agent.get(format!("{}{SNAPSHOTS_PATH}/{id:016x}", self.urls[self.preferred.load(Relaxed)])),
            )))?,
        };
        Ok((if response.status() == 206 { offset } else { 0 }, response.into_body().into_reader()))
    }

    /// While a control plane of another region is in use, asks the others now and then, on a thread of its own.
    pub fn look_for_home(self: &Arc<Self>) {
        let (region, mut next_look) = (self.regions[self.preferred.load(Relaxed)].load(Relaxed), self.next_look.lock());
        if region == self.region || region == UNKNOWN_REGION || Instant::now() < *next_look {
            return;
        }
        *next_look = Instant::now() + HOME_CHECK;
        let this = self.clone();
        let _ = std::thread::Builder::new().name("carom-home".into()).spawn(move || {
            let barrier = FeedRequest::default().encode_to_vec();
            let is_home = |&index: &usize| {
                this.post(index, FEED_PATH, &barrier, CONTROL_TIMEOUT).is_ok()
                    && this.regions[index].load(Relaxed) == this.region
            };
            if let Some(home) = (0..this.urls.len()).find(is_home)
                && this.preferred.swap(home, Relaxed) != home
            {
                tracing::info!("now using {}, which is in this edge's region", this.urls[home]);
            }
        });
    }

    fn post(&self, index: usize, path: &str, body: &[u8], timeout: Duration) -> Result<Bytes, UplinkError> {
        let url = &format!("{}{path}", self.urls[index]);
        let send = || {
            let request = self.prepare(self.agent.post(url)).content_type(CONTENT_TYPE);
            request.config().timeout_global(Some(timeout)).build().send(body)
        };
        // The other side may close a kept connection just as it is used. At worst a repeat wastes a link's visits.
        let response = send().or_else(|error| match &error {
            ureq::Error::Io(cause) if cause.kind() != io::ErrorKind::ConnectionRefused => send(),
            _ => Err(error),
        });
        let response = checked(response)?;
        let region = response.headers().get(REGION_HEADER).and_then(|value| value.to_str().ok()?.parse().ok());
        self.regions[index].store(region.unwrap_or(0), Relaxed);
        let body = response.into_body().into_with_config().limit(MAX_REPLY_BYTES as u64).read_to_vec();
        body.map(Bytes::from).map_err(failed)
    }

    fn prepare<B>(&self, request: RequestBuilder<B>) -> RequestBuilder<B> {
        request.header("authorization", &self.authorization).header(PROTOCOL_HEADER, PROTOCOL_VERSION)
    }

    /// Tries each address once, starting with the one that answered last, and then those of this region.
    fn with_failover<T>(&self, mut attempt: impl FnMut(usize) -> Result<T, UplinkError>) -> Result<T, UplinkError> {
        let first = self.preferred.load(Relaxed);
        let (mut causes, mut is_turned_away) = (Vec::new(), false);
        let mut order: Vec<_> = (first..first + self.urls.len()).map(|index| index % self.urls.len()).collect();
        order[1..]
            .sort_by_cached_key(|&index| ![self.region, UNKNOWN_REGION].contains(&self.regions[index].load(Relaxed)));
        for index in order {
            match attempt(index) {
                Ok(answer) => {
                    if index != first && self.preferred.swap(index, Relaxed) != index {
                        tracing::warn!("failed over to {}, from {}", self.urls[index], causes.join("; "));
                    }
                    return Ok(answer);
                }
                Err(error) => {
                    causes.push(format!("{}: {error}", self.urls[index]));
                    is_turned_away |= error.is_turned_away;
                }
            }
        }
        Err(UplinkError { cause: causes.join("; "), is_turned_away })
    }
}

fn checked(response: Result<Response<Body>, ureq::Error>) -> Result<Response<Body>, UplinkError> {
    let mut response = response.map_err(failed)?;
    if !response.status().is_success() {
        let body = response.body_mut().with_config().limit(4096).read_to_vec().unwrap_or_default();
        let problem: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
        let cause = format!("{} {}", response.status(), problem["detail"].as_str().unwrap_or_default());
        return Err(UplinkError { cause, is_turned_away: response.status() == 409 && problem["status"] == 409 });
    }
    match response.headers().get(PROTOCOL_HEADER).and_then(|value| value.to_str().ok()?.parse().ok()) {
        Some(1..=PROTOCOL_VERSION) => Ok(response),
        Some(newer) => {
            Err(failed(format!("it speaks protocol {newer}, and this edge up to {PROTOCOL_VERSION}: upgrade the edge")))
        }
        None => Err(failed("what answers there is not a Carom control plane")),
    }
}
