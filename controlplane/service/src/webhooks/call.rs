//! One call to a webhook or a CDN.

use std::sync::Arc;

use carom_engines::random::random_u64;
use carom_engines::{Clock, http};
use carom_model::limits::WEBHOOK_TIMEOUT;
use carom_model::outbox::{Message, Settlement};
use tokio::task::spawn_blocking;
use ureq::http::StatusCode;
use ureq::typestate::WithBody;
use ureq::unversioned::transport::DefaultConnector;
use ureq::{Agent, RequestBuilder};

use super::guard::Guard;
use crate::metrics::Metrics;

/// How much of a reply is read, so that its connection can be used again. A longer reply is no failure.
const REPLY_BYTES: u64 = 64 << 10;

pub struct Dialer {
    pub(super) agent: Agent,
    metrics: Arc<Metrics>,
    pub(super) clock: Clock,
}

pub(super) struct Failure {
    pub cause: String,
    /// `None` if no reply came.
    pub status: Option<StatusCode>,
    retry_after_seconds: u32,
}

impl Dialer {
    /// With a guard it uses no proxy, since that would do the connecting where the guard cannot see it.
    pub fn new(guard: Option<Guard>, metrics: Arc<Metrics>, clock: Clock) -> Self {
        let config = http::client().timeout_global(Some(WEBHOOK_TIMEOUT));
        let agent = match guard {
            Some(guard) => Agent::with_parts(config.proxy(None).build(), DefaultConnector::new(), guard),
            None => config.build().into(),
        };
        Self { agent, metrics, clock }
    }

    pub(super) async fn post(&self, request: RequestBuilder<WithBody>, json: String) -> Result<(), Failure> {
        let send = move || {
            let mut reply = request.content_type("application/json").send(json).map_err(Failure::unanswered)?;
            let _ = reply.body_mut().with_config().limit(REPLY_BYTES).read_to_vec();
            let (status, retry_after) = (reply.status(), reply.headers().get("retry-after"));
            let retry_after_seconds = retry_after.and_then(|seconds| seconds.to_str().ok()?.parse().ok()).unwrap_or(0);
            if status.is_success() {
                return Ok(());
            }
            Err(Failure { cause: format!("it answered {status}"), status: Some(status), retry_after_seconds })
        };
        let sent = spawn_blocking(send).await.unwrap_or_else(|error| Err(Failure::unanswered(error)));
        self.metrics.webhook_calls.with_label_values(&[if sent.is_ok() { "delivered" } else { "failed" }]).inc();
        sent
    }

    /// When the message is to be tried again, if at all.
    pub(super) fn settlement(&self, failure: &Failure, message: &Message) -> Settlement {
        Settlement::failed(message, &failure.cause, failure.retry_after_seconds, random_u64(), self.clock.now())
    }
}

impl Failure {
    fn unanswered(cause: impl ToString) -> Self {
        Self { cause: cause.to_string(), status: None, retry_after_seconds: 0 }
    }
}
