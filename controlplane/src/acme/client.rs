//! Carries the ACME library's requests with the HTTP client that Carom has anyway.

use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::BodyExt;
use instant_acme::{BodyWrapper, BytesResponse, Error, HttpClient};
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use ureq::Agent;
use ureq::http::{HeaderMap, Request, StatusCode};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use crate::limits::{BODY_BYTES, REQUEST_TIMEOUT};

/// The longest `Retry-After` that is honoured. The limits of Let's Encrypt refill within a week.
const LONGEST_WAIT_SECONDS: i64 = 7 * 86_400;

#[derive(Clone)]
pub struct Client {
    agent: Agent,
    last_reply: Arc<Mutex<LastReply>>,
}

/// What the library's errors leave out. It is empty if the last request got no reply.
#[derive(Clone, Copy, Default)]
pub struct LastReply {
    pub status: Option<StatusCode>,
    /// From `Retry-After`, in Unix seconds.
    pub retry_at: Option<i64>,
}

impl Client {
    pub fn new(roots: Option<&[Certificate<'static>]>) -> Self {
        let tls = TlsConfig::builder().root_certs(roots.map_or(RootCerts::WebPki, RootCerts::new_with_certs));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .http_status_as_error(false)
            .timeout_global(Some(REQUEST_TIMEOUT))
            .user_agent(carom_wire::USER_AGENT);
        Self { agent: config.build().into(), last_reply: Arc::default() }
    }

    /// The renewer makes one request at a time, so after an error this is the reply that caused it.
    pub fn last_reply(&self) -> LastReply {
        *self.last_reply.lock()
    }

    /// Reads a resource that needs no account.
    pub async fn get<T: DeserializeOwned>(&self, url: &str) -> Result<T, Error> {
        let mut reply = self.request(Request::get(url).body(BodyWrapper::default())?).await?;
        if !reply.parts.status.is_success() {
            return Err(Error::Other(format!("it answered {}", reply.parts.status).into()));
        }
        Ok(serde_json::from_slice(&reply.body.into_bytes().await.map_err(Error::Other)?)?)
    }
}

/// `Retry-After` is a number of seconds or a date (RFC 9110, section 10.2.3).
fn retry_at(headers: &HeaderMap, now: i64) -> Option<i64> {
    let text = headers.get("retry-after")?.to_str().ok()?.trim();
    let at = match text.parse::<u64>() {
        Ok(seconds) => now.saturating_add_unsigned(seconds),
        Err(_) => DateTimeParser::new().parse_timestamp(text).ok()?.as_second(),
    };
    Some(at.min(now + LONGEST_WAIT_SECONDS))
}

impl HttpClient for Client {
    fn request(
        &self,
        request: Request<BodyWrapper<Bytes>>,
    ) -> Pin<Box<dyn Future<Output = Result<BytesResponse, Error>> + Send>> {
        let (agent, (parts, body)) = (self.agent.clone(), request.into_parts());
        let last_reply = self.last_reply.clone();
        Box::pin(async move {
            let Ok(body) = body.collect().await.map(|body| body.to_bytes());
            let send = move || {
                let sent = if body.is_empty() {
                    agent.run(Request::from_parts(parts, ()))
                } else {
                    agent.run(Request::from_parts(parts, &body[..]))
                };
                let (parts, mut body) = sent?.into_parts();
                let body = Bytes::from(body.with_config().limit(BODY_BYTES as u64).read_to_vec()?);
                Ok::<_, ureq::Error>((parts, body))
            };
            let sent = tokio::task::spawn_blocking(send).await.map_err(|error| Error::Other(error.into()))?;
            *last_reply.lock() = sent.as_ref().map_or(LastReply::default(), |(parts, _)| LastReply {
                status: Some(parts.status),
                retry_at: retry_at(&parts.headers, Timestamp::now().as_second()),
            });
            sent.map(|(parts, body)| BytesResponse { parts, body: Box::new(body) })
                .map_err(|error| Error::Other(error.into()))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_read_as_seconds_or_as_a_date_and_has_a_bound() {
        let read = |text: &str| {
            retry_at(&HeaderMap::from_iter([(ureq::http::header::RETRY_AFTER, text.parse().unwrap())]), 1000)
        };
        let texts = ["120", "Thu, 01 Jan 1970 01:00:00 GMT", "18446744073709551615", "soon", "-5"];
        assert_eq!(texts.map(read), [Some(1120), Some(3600), Some(1000 + LONGEST_WAIT_SECONDS), None, None]);
    }
}
