//! The edge's requests to the control plane, with failover across its addresses.

mod backoff;
mod error;
mod throughput;

use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use bytes::Bytes;
use carom_wire::{
    CLICKS_PATH, CONTENT_TYPE, ClickDelivery, EdgeReport, FEED_PATH, FeedReply, FeedRequest, LEAVE_PATH,
    MAX_REPLY_BYTES, Message, PROTOCOL_HEADER, PROTOCOL_VERSION, REGION_HEADER, SNAPSHOTS_PATH, VISIT_CHECKS_PATH,
    Verdicts, VisitChecks,
};
use parking_lot::Mutex;
use ureq::http::Response;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body, RequestBuilder};

pub use self::backoff::retry_pauses;
use self::error::AddressFailure;
pub use self::error::UplinkError;
use self::throughput::{AdaptiveTimeout, ReplyBudget};
use crate::limits::{
    CONTROL_TIMEOUT, DELIVERY_TIMEOUT, FEED_TIMEOUT, REGION_CHECK_INTERVAL, SLOW_CONNECT_TIMEOUT, VISIT_CHECK_TIMEOUT,
};
use crate::settings::ControlSettings;

pub struct Uplink {
    agent: Agent,
    urls: Vec<String>,
    /// The index of the address that answered last.
    preferred: AtomicUsize,
    authorization: String,
    region: usize,
    /// The region of each address, as its last reply gave it.
    regions: Vec<AtomicUsize>,
    /// When the addresses may next be asked for their regions.
    next_region_check: Mutex<Instant>,
    /// The client for the object store, which trusts the public roots. `agent` is tried after it, in case the object
    /// store's certificate is from the control plane's authority.
    public: Agent,
    budget: Mutex<ReplyBudget>,
    feed_timeout: Mutex<AdaptiveTimeout>,
    delivery_timeout: Mutex<AdaptiveTimeout>,
}

const UNKNOWN_REGION: usize = usize::MAX;

#[derive(Clone, Copy)]
enum Timeout {
    Total(Duration),
    /// The limit until the reply begins. After that, the reply may take as long as it needs while it keeps arriving.
    Silence(Duration),
}

struct Answer {
    body: Bytes,
    began_after: Duration,
    read_in: Duration,
}

impl Uplink {
    pub fn new(settings: &ControlSettings) -> Self {
        let tls = TlsConfig::builder()
            .root_certs(settings.roots.as_deref().map_or(RootCerts::WebPki, RootCerts::new_with_certs));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .http_status_as_error(false)
            // Send the token only to the configured addresses, and never to a proxy or to the target of a redirect.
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
            next_region_check: Mutex::new(Instant::now()),
            public: Agent::config_builder()
                .proxy(None)
                .max_redirects(0)
                .timeout_connect(Some(CONTROL_TIMEOUT))
                .build()
                .into(),
            budget: Mutex::default(),
            feed_timeout: Mutex::new(AdaptiveTimeout::new(FEED_TIMEOUT)),
            delivery_timeout: Mutex::new(AdaptiveTimeout::new(DELIVERY_TIMEOUT)),
            agent: config.build().into(),
            urls: settings.urls.clone(),
            preferred: AtomicUsize::new(0),
            authorization: format!("Bearer {}", settings.token),
        }
    }

    /// Asks for changes. The reply may take as long as it needs while it keeps arriving.
    pub fn follow(&self, request: &mut FeedRequest) -> Result<FeedReply, UplinkError> {
        let (wait, timeout) = (Duration::from_millis(request.wait_ms.into()), self.feed_timeout.lock().timeout);
        let answer = self.ask_for_changes(request, Timeout::Silence(wait + timeout));
        match &answer {
            Ok((_, waited)) => self.feed_timeout.lock().note_answer(waited.saturating_sub(wait)),
            Err(error) if error.is_timeout() => self.feed_timeout.lock().note_timeout(),
            Err(_) => {}
        }
        answer.map(|(reply, _)| reply).inspect_err(|_| self.budget.lock().note_failure())
    }

    /// Asks for all changes committed so far on behalf of waiting visitors, and so with a short timeout.
    pub fn barrier(&self, request: &mut FeedRequest) -> Result<FeedReply, UplinkError> {
        self.ask_for_changes(request, Timeout::Total(CONTROL_TIMEOUT)).map(|(reply, _)| reply)
    }

    /// Returns the reply, and how long it took to begin.
    fn ask_for_changes(
        &self,
        request: &mut FeedRequest,
        timeout: Timeout,
    ) -> Result<(FeedReply, Duration), UplinkError> {
        request.budget_bytes = Some(self.budget.lock().bytes());
        let body = request.encode_to_vec();
        self.with_failover(|index| {
            let answer = self.post(index, FEED_PATH, &body, timeout)?;
            self.budget.lock().note_reply(answer.body.len(), answer.read_in);
            Ok((FeedReply::decode(answer.body)?, answer.began_after))
        })
    }

    pub fn deliver(&self, delivery: &ClickDelivery) -> Result<(), UplinkError> {
        let (body, timeout) = (delivery.encode_to_vec(), self.delivery_timeout.lock().timeout);
        let answer = self.with_failover(|index| self.post(index, CLICKS_PATH, &body, Timeout::Total(timeout)));
        match &answer {
            Ok(answer) => self.delivery_timeout.lock().note_answer(answer.began_after),
            Err(error) if error.is_timeout() => self.delivery_timeout.lock().note_timeout(),
            Err(_) => {}
        }
        answer.map(drop)
    }

    pub fn leave(&self, report: &EdgeReport) -> Result<(), UplinkError> {
        let body = report.encode_to_vec();
        self.with_failover(|index| self.post(index, LEAVE_PATH, &body, Timeout::Total(CONTROL_TIMEOUT))).map(drop)
    }

    /// Sends visit checks. Their ids make it safe to send them again, also to another control plane.
    pub fn check_visits(&self, checks: &VisitChecks) -> Result<Verdicts, UplinkError> {
        let (body, deadline) = (checks.encode_to_vec(), Instant::now() + VISIT_CHECK_TIMEOUT);
        self.with_failover(|index| {
            let left = deadline.checked_duration_since(Instant::now()).ok_or(UplinkError::OutOfTime)?;
            Ok(Verdicts::decode(self.post(index, VISIT_CHECKS_PATH, &body, Timeout::Total(left))?.body)?)
        })
    }

    /// Requests a snapshot from `offset` on. Returns the offset at which the bytes really start, which is zero if a
    /// proxy dropped the range, and a reader of them.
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
                .timeout_connect(Some(SLOW_CONNECT_TIMEOUT))
                .timeout_per_read(Some(FEED_TIMEOUT.max))
                .build()
                .call()
        };
        let response = match signed_url {
            Some(url) => call(self.public.get(url))
                .or_else(|_| call(self.agent.get(url).config().http_status_as_error(true).build()))?,
            // There is no failover here, because each control plane may have different snapshots.
            None => checked(call(self.prepare(
                self.agent.get(format!("{}{SNAPSHOTS_PATH}/{id:016x}", self.urls[self.preferred.load(Relaxed)])),
            )))?,
        };
        Ok((if response.status() == 206 { offset } else { 0 }, response.into_body().into_reader()))
    }

    /// While the edge uses a control plane of another region, checks now and then whether one of its own region
    /// answers, and switches to that. The check runs on a thread of its own.
    pub fn seek_own_region(self: &Arc<Self>) {
        let (region, mut next_region_check) =
            (self.regions[self.preferred.load(Relaxed)].load(Relaxed), self.next_region_check.lock());
        if region == self.region || region == UNKNOWN_REGION || Instant::now() < *next_region_check {
            return;
        }
        *next_region_check = Instant::now() + REGION_CHECK_INTERVAL;
        let this = self.clone();
        let _ = std::thread::Builder::new().name("carom-home".into()).spawn(move || {
            let barrier = FeedRequest::default().encode_to_vec();
            let is_local = |&index: &usize| {
                this.post(index, FEED_PATH, &barrier, Timeout::Total(CONTROL_TIMEOUT)).is_ok()
                    && this.regions[index].load(Relaxed) == this.region
            };
            if let Some(local) = (0..this.urls.len()).find(is_local)
                && this.preferred.swap(local, Relaxed) != local
            {
                tracing::info!("now using {}, which is in this edge's region", this.urls[local]);
            }
        });
    }

    fn post(&self, index: usize, path: &str, body: &[u8], timeout: Timeout) -> Result<Answer, UplinkError> {
        let url = &format!("{}{path}", self.urls[index]);
        let send = || {
            let (request, sent_at) = (self.prepare(self.agent.post(url)).content_type(CONTENT_TYPE), Instant::now());
            let config = match timeout {
                Timeout::Total(total) => request.config().timeout_global(Some(total)),
                Timeout::Silence(first) => request
                    .config()
                    .timeout_resolve(Some(first))
                    .timeout_connect(Some(first.min(SLOW_CONNECT_TIMEOUT)))
                    .timeout_recv_response(Some(first))
                    .timeout_per_write(Some(FEED_TIMEOUT.max))
                    .timeout_per_read(Some(first.max(FEED_TIMEOUT.max))),
            };
            let response = checked(config.build().send(body))?;
            let region = response.headers().get(REGION_HEADER).and_then(|value| value.to_str().ok()?.parse().ok());
            self.regions[index].store(region.unwrap_or(0), Relaxed);
            let began_after = sent_at.elapsed();
            let body = response.into_body().into_with_config().limit(MAX_REPLY_BYTES as u64).read_to_vec()?.into();
            Ok(Answer { body, began_after, read_in: sent_at.elapsed() - began_after })
        };
        // The other side may close a kept connection just as it is used. Every request here is safe to repeat.
        send().or_else(|error: UplinkError| if error.is_broken_connection() { send() } else { Err(error) })
    }

    fn prepare<B>(&self, request: RequestBuilder<B>) -> RequestBuilder<B> {
        request.header("authorization", &self.authorization).header(PROTOCOL_HEADER, PROTOCOL_VERSION)
    }

    /// Tries each address once: first the one that answered last, then those of this edge's region, then the others.
    fn with_failover<T>(&self, mut attempt: impl FnMut(usize) -> Result<T, UplinkError>) -> Result<T, UplinkError> {
        let first = self.preferred.load(Relaxed);
        let mut failures = Vec::new();
        let mut order: Vec<_> = (first..first + self.urls.len()).map(|index| index % self.urls.len()).collect();
        order[1..]
            .sort_by_cached_key(|&index| ![self.region, UNKNOWN_REGION].contains(&self.regions[index].load(Relaxed)));
        for index in order {
            match attempt(index) {
                Ok(answer) => {
                    if index != first && self.preferred.swap(index, Relaxed) != index {
                        tracing::warn!("failed over to {}, from {}", self.urls[index], error::describe(&failures));
                    }
                    return Ok(answer);
                }
                Err(cause) => failures.push(AddressFailure { url: self.urls[index].clone(), cause }),
            }
        }
        Err(UplinkError::EveryAddress(failures))
    }
}

fn checked(response: Result<Response<Body>, ureq::Error>) -> Result<Response<Body>, UplinkError> {
    let mut response = response?;
    if !response.status().is_success() {
        let body = response.body_mut().with_config().limit(4096).read_to_vec().unwrap_or_default();
        let problem: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
        let (status, detail) = (response.status(), problem["detail"].as_str().unwrap_or_default().to_owned());
        // A proxy could answer 409 too, but not with the control plane's problem document.
        let is_rejection = status == 409 && problem["status"] == 409;
        return Err(if is_rejection {
            UplinkError::Rejected { detail }
        } else {
            UplinkError::Status { status, detail }
        });
    }
    match response.headers().get(PROTOCOL_HEADER).and_then(|value| value.to_str().ok()?.parse().ok()) {
        Some(1..=PROTOCOL_VERSION) => Ok(response),
        Some(newer) => Err(UplinkError::NewerProtocol(newer)),
        None => Err(UplinkError::NotAControlPlane),
    }
}
