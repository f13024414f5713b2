//! One call to a webhook or a CDN, and when to repeat it if it fails.

use jiff::Timestamp;
use tokio::task::spawn_blocking;
use ureq::config::Config;
use ureq::http::StatusCode;
use ureq::typestate::WithBody;
use ureq::{Agent, Proxy, RequestBuilder};

use super::{Message, Outcome};
use crate::control::App;
use crate::limits::{WEBHOOK_RETRY_SECONDS, WEBHOOK_TIMEOUT};
use crate::secrets::random_u64;

pub struct Failure {
    pub cause: String,
    /// `None` if no reply came.
    pub status: Option<StatusCode>,
    retry_after_seconds: u32,
}

impl Failure {
    fn unanswered(cause: impl ToString) -> Self {
        Self { cause: cause.to_string(), status: None, retry_after_seconds: 0 }
    }

    pub fn into_outcome(self, message: &Message) -> Outcome {
        let pause_ms = |&seconds: &i64| {
            seconds.max(self.retry_after_seconds.min(86_400).into()) * (1000 + (random_u64() % 100) as i64)
        };
        let pause_ms = WEBHOOK_RETRY_SECONDS.get(message.attempts).map(pause_ms);
        Outcome::Failed { cause: self.cause, retry_at_ms: pause_ms.map(|ms| Timestamp::now().as_millisecond() + ms) }
    }
}

pub fn config(proxy: Option<Proxy>) -> Config {
    Agent::config_builder()
        .http_status_as_error(false)
        .max_redirects(0)
        .timeout_global(Some(WEBHOOK_TIMEOUT))
        .user_agent(carom_wire::USER_AGENT)
        .proxy(proxy)
        .build()
}

pub async fn post(app: &App, request: RequestBuilder<WithBody>, json: String) -> Result<(), Failure> {
    let send = move || {
        let mut reply = request.content_type("application/json").send(json).map_err(Failure::unanswered)?;
        // Reading it lets the connection be used again.
        let _ = reply.body_mut().with_config().limit(64 << 10).read_to_vec();
        let (status, retry_after) = (reply.status(), reply.headers().get("retry-after"));
        if status.is_success() {
            return Ok(());
        }
        Err(Failure {
            cause: format!("it answered {status}"),
            status: Some(status),
            retry_after_seconds: retry_after.and_then(|seconds| seconds.to_str().ok()?.parse().ok()).unwrap_or(0),
        })
    };
    let sent = spawn_blocking(send).await.unwrap_or_else(|error| Err(Failure::unanswered(error)));
    app.metrics.webhook_calls.with_label_values(&[if sent.is_ok() { "delivered" } else { "failed" }]).inc();
    sent
}
