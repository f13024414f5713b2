//! Carries the ACME library's requests with the HTTP client that Carom has anyway.

use std::sync::Arc;

use bytes::Bytes;
use carom_engines::{Clock, http};
use carom_model::limits::{BODY_BYTES, REQUEST_TIMEOUT};
use futures_util::future::BoxFuture;
use http_body_util::BodyExt;
use instant_acme::{BodyWrapper, BytesResponse, Error as AcmeError, HttpClient};
use jiff::fmt::rfc2822::DateTimeParser;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use ureq::Agent;
use ureq::http::{HeaderMap, Request, StatusCode};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

/// The longest `Retry-After` that is honoured. The limits of Let's Encrypt refill within a week.
const LONGEST_WAIT_SECONDS: i64 = 7 * 86_400;

#[derive(Clone)]
pub struct Client {
    agent: Agent,
    last_reply: Arc<Mutex<LastReply>>,
    pub clock: Clock,
}

/// What the library's errors leave out. It is empty if the last request got no reply.
#[derive(Clone, Copy, Default)]
pub struct LastReply {
    pub status: Option<StatusCode>,
    /// From `Retry-After`, in Unix seconds.
    pub retry_at: Option<i64>,
}

impl Client {
    pub fn new(roots: Option<&[Certificate<'static>]>, clock: Clock) -> Self {
        let tls = TlsConfig::builder().root_certs(roots.map_or(RootCerts::WebPki, RootCerts::new_with_certs));
        let config = http::client().tls_config(tls.build()).max_redirects(10).timeout_global(Some(REQUEST_TIMEOUT));
        Self { agent: config.build().into(), last_reply: Arc::default(), clock }
    }

    /// The renewer makes one request at a time, so after an error this is the reply that caused it.
    pub fn last_reply(&self) -> LastReply {
        *self.last_reply.lock()
    }

    /// Reads a resource that needs no account.
    pub async fn get<T: DeserializeOwned>(&self, url: &str) -> Result<T, AcmeError> {
        let mut reply = self.request(Request::get(url).body(BodyWrapper::default())?).await?;
        if !reply.parts.status.is_success() {
            return Err(AcmeError::Other(format!("it answered {}", reply.parts.status).into()));
        }
        Ok(serde_json::from_slice(&reply.body.into_bytes().await.map_err(AcmeError::Other)?)?)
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
    fn request(&self, request: Request<BodyWrapper<Bytes>>) -> BoxFuture<'static, Result<BytesResponse, AcmeError>> {
        let (Self { agent, last_reply, clock }, (parts, body)) = (self.clone(), request.into_parts());
        Box::pin(async move {
            let Ok(body) = body.collect().await.map(|body| body.to_bytes());
            let sent = http::send(&agent, Request::from_parts(parts, body), BODY_BYTES as u64).await;
            *last_reply.lock() = sent.as_ref().map_or(LastReply::default(), |reply| LastReply {
                status: Some(reply.status()),
                retry_at: retry_at(reply.headers(), clock.second()),
            });
            let (parts, body) = sent.map_err(|error| AcmeError::Other(error.into()))?.into_parts();
            Ok(BytesResponse { parts, body: Box::new(body) })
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
