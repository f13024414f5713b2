//! One call to a webhook or a CDN, and the addresses that it may go to.

use std::net::IpAddr;
use std::sync::{Arc, LazyLock};

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use carom_engines::random::random_u64;
use carom_engines::{Clock, http};
use carom_model::limits::WEBHOOK_TIMEOUT;
use carom_model::outbox::{Message, Settlement};
use carom_model::webhooks::Webhook;
use ipnet::IpNet;
use serde_json::Value;
use tokio::task::spawn_blocking;
use ureq::config::Config;
use ureq::http::{StatusCode, Uri};
use ureq::typestate::WithBody;
use ureq::unversioned::resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{DefaultConnector, NextTimeout};
use ureq::{Agent, RequestBuilder};

use crate::metrics::Metrics;

/// How much of a reply is read, so that its connection can be used again. A longer reply is no failure.
const REPLY_BYTES: u64 = 64 << 10;

/// What IANA's registries of special addresses mark as not globally reachable, and what wraps an IPv4 address.
static NOT_PUBLIC: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    let ranges = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 192.0.2.0/24 192.168.0.0/16 \
        198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/3 ::/3 2001::/23 2001:db8::/32 2002::/16 4000::/2 8000::/1";
    ranges.split_whitespace().filter_map(|range| range.parse().ok()).collect()
});

pub const REFUSAL: &str = "is a private or link-local address, which needs the operator's --webhook-allow";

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
            let mut reply = request.content_type("application/json").send(json).map_err(|error| match error {
                ureq::Error::Io(cause) => Failure::unanswered(cause),
                other => Failure::unanswered(other),
            })?;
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

    /// Posts a message as Standard Webhooks has it. `name` is the same for each attempt.
    pub(super) async fn post_signed(&self, hook: &Webhook, name: &str, body: &Value) -> Result<(), Failure> {
        let (body, now) = (body.to_string(), self.clock.second());
        let request = self.agent.post(&hook.url).header("webhook-id", name).header("webhook-timestamp", now);
        self.post(request.header("webhook-signature", sign(&hook.secret, name, now, &body)), body).await
    }

    /// When the message is to be tried again, if at all.
    pub(super) fn settlement(&self, failure: &Failure, message: &Message) -> Settlement {
        Settlement::failed(message, &failure.cause, failure.retry_after_seconds, random_u64(), self.clock.now())
    }
}

fn sign(secret: &str, name: &str, second: i64, body: &str) -> String {
    let key =
        hmac::Key::new(hmac::HMAC_SHA256, &STANDARD.decode(secret.trim_start_matches("whsec_")).unwrap_or_default());
    format!("v1,{}", STANDARD.encode(hmac::sign(&key, format!("{name}.{second}.{body}").as_bytes())))
}

impl Failure {
    fn unanswered(cause: impl ToString) -> Self {
        Self { cause: cause.to_string(), status: None, retry_after_seconds: 0 }
    }
}

/// Keeps webhooks away from the server's own network. It checks the addresses as they are resolved for a connection, so a
/// name cannot pass and then lead elsewhere.
#[derive(Clone, Debug)]
pub struct Guard(Arc<[IpNet]>);

impl Guard {
    pub fn new(allowed: &[IpNet]) -> Self {
        Self(allowed.into())
    }

    pub fn allows(&self, address: IpAddr) -> bool {
        let is_in = |ranges: &[IpNet]| ranges.iter().any(|range| range.contains(&address.to_canonical()));
        is_in(&self.0) || !is_in(&NOT_PUBLIC)
    }
}

impl Resolver for Guard {
    fn resolve(&self, uri: &Uri, config: &Config, timeout: NextTimeout) -> Result<ResolvedSocketAddrs, ureq::Error> {
        let (resolved, mut allowed) = (DefaultResolver::default().resolve(uri, config, timeout)?, self.empty());
        for address in resolved.iter().filter(|address| self.allows(address.ip())) {
            allowed.push(*address);
        }
        if allowed.is_empty() { Err(std::io::Error::other(format!("its host {REFUSAL}")).into()) } else { Ok(allowed) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_public_addresses_and_the_operators_ranges_are_allowed() {
        let guard = Guard::new(&["10.1.0.0/16".parse().unwrap()]);
        let allows = |text: &str| guard.allows(text.parse().unwrap());
        assert!("9.9.9.9 172.32.0.1 2620:fe::fe 10.1.2.3 ::ffff:9.9.9.9".split(' ').all(allows));
        let refused = "0.0.0.0 127.0.0.2 10.2.0.1 169.254.0.9 172.31.0.1 100.64.0.1 255.255.255.255 :: ::1 ::ffff:127.0.0.1 64:ff9b::a00:1 fd00::1 fe80::1";
        assert!(!refused.split(' ').any(allows));
    }
}
