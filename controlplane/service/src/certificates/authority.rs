//! Talks to the certificate authority: one order, from the account to the certificate.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use carom_engines::{Cause, Clock, EngineError, http};
use carom_model::feed::SiteChange;
use carom_model::limits::{ACME_ORDER_TIMEOUT, BODY_BYTES, REQUEST_TIMEOUT};
use carom_store::SiteItems;
use carom_wire::{Certificate, Challenge};
use futures_util::future::BoxFuture;
use http_body_util::BodyExt;
use instant_acme::{
    Account, AuthorizationStatus, BodyWrapper, BytesResponse, ChallengeType, Error as AcmeError, ExternalAccountKey,
    HttpClient, Identifier, NewAccount, NewOrder, Order, OrderStatus, RetryPolicy,
};
use jiff::fmt::rfc2822::DateTimeParser;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use ureq::Agent;
use ureq::http::{HeaderMap, Request, StatusCode};
use ureq::tls::{RootCerts, TlsConfig};

use super::AcmeSettings;

/// The longest `Retry-After` that is honoured. The limits of Let's Encrypt refill within a week.
const LONGEST_WAIT_SECONDS: i64 = 7 * 86_400;

#[derive(Debug, thiserror::Error)]
pub enum OrderError {
    #[error("the authority cannot be reached ({0})")]
    Unreachable(Cause),
    #[error("the authority says: {0}")]
    Refused(Cause),
    #[error("the authority could not fetch its challenge ({0}); the host's DNS must lead to the edges' port 80")]
    NotProved(String),
    #[error("the authority needs an external account: give --acme-eab-key-id and --acme-eab-key")]
    NeedsExternalAccount,
    #[error(transparent)]
    Engine(#[from] EngineError),
}

impl From<AcmeError> for OrderError {
    fn from(error: AcmeError) -> Self {
        match error {
            AcmeError::Other(cause) => Self::Unreachable(cause.into()),
            other => Self::Refused(other.into()),
        }
    }
}

pub type CertificateId = instant_acme::CertificateIdentifier<'static>;

pub struct Failure {
    pub error: OrderError,
    pub reply: LastReply,
}

fn is_problem(error: &AcmeError, kind: &str) -> bool {
    let AcmeError::Api(problem) = error else { return false };
    problem.r#type.as_deref().and_then(|urn| urn.strip_prefix("urn:ietf:params:acme:error:")) == Some(kind)
}

pub struct Authority {
    pub settings: AcmeSettings,
    pub client: Client,
    pub store: Arc<dyn SiteItems>,
}

impl Authority {
    pub fn new(settings: AcmeSettings, store: Arc<dyn SiteItems>, clock: Clock) -> Self {
        Self { client: Client::new(settings.roots.as_deref(), clock), settings, store }
    }

    /// `replaces` is the certificate that the new one renews, which an authority may exempt from its limits.
    pub async fn order(&self, host: &str, replaces: Option<CertificateId>) -> Result<Certificate, Failure> {
        let order = self.prove(host, replaces).await.map_err(|error| {
            let reply = self.client.last_reply();
            // A server error is an outage whatever its body says, which may be a proxy's page.
            let outage = reply.status.filter(|status| status.is_server_error());
            let error = outage.map_or(error, |status| OrderError::Unreachable(format!("it answered {status}").into()));
            Failure { error, reply }
        })?;
        // From here on a certificate may have been issued, which uses up the limits. So every failure counts as a refusal.
        let issued = self.finalize(order, host).await;
        issued.map_err(|error| Failure { error: OrderError::Refused(error.into()), reply: self.client.last_reply() })
    }

    /// Opens an order and answers its challenge.
    async fn prove(&self, host: &str, replaces: Option<CertificateId>) -> Result<Order, OrderError> {
        let mut order = self.open(host, replaces).await?;
        let mut authorizations = order.authorizations();
        while let Some(mut authorization) = authorizations.next().await.transpose()? {
            if authorization.status == AuthorizationStatus::Pending {
                let challenge = authorization.challenge(ChallengeType::Http01);
                let mut challenge =
                    challenge.ok_or_else(|| OrderError::Refused("it offers no HTTP-01 challenge".into()))?;
                let answer =
                    Challenge { token: challenge.token.clone(), answer: challenge.key_authorization().as_str().into() };
                // No receipt is needed: an edge that lacks the answer asks for the latest changes before it says 404.
                self.store.change_site(SiteChange::challenge(host, Some(answer))).await?;
                challenge.set_ready().await?;
            }
        }

        match order.poll_ready(&patience()).await {
            Ok(OrderStatus::Ready) => Ok(order),
            Ok(_) => Err(OrderError::NotProved(failure_of(&mut order).await.unwrap_or("no cause given".into()))),
            Err(AcmeError::Api(problem)) if !self.is_busy() => Err(OrderError::NotProved(problem.to_string())),
            Err(other) => Err(other.into()),
        }
    }

    async fn finalize(&self, mut order: Order, host: &str) -> Result<Certificate, AcmeError> {
        let key = order.finalize().await?;
        let chain = order.poll_certificate(&patience()).await?;
        Ok(Certificate { host: host.into(), chain, key, issuer: self.settings.directory.clone() })
    }

    /// Uses the stored account, and makes one if there is none that the authority knows.
    async fn open(&self, host: &str, replaces: Option<CertificateId>) -> Result<Order, OrderError> {
        let (directory, binding) = (&self.settings.directory, self.settings.external_account.as_ref());
        // An account is bound for good, so another external account needs another one.
        let name = binding.map_or(directory.clone(), |binding| format!("{directory} {}", binding.key_id));
        let builder = || Account::builder_with_http(Box::new(self.client.clone()));
        let stored = self.store.acme_account(name.clone()).await?;
        if let Some(credentials) = stored.and_then(|text| serde_json::from_str(&text).ok()) {
            let account = builder().from_credentials(credentials).await?;
            match self.new_order(&account, host, replaces).await {
                Err(error) if is_problem(&error, "accountDoesNotExist") => {}
                other => return Ok(other?),
            }
        }
        let contact = format!("mailto:{}", self.settings.email);
        let wanted = NewAccount { contact: &[&contact], terms_of_service_agreed: true, only_return_existing: false };
        let key = binding.map(|binding| ExternalAccountKey::new(binding.key_id.clone(), &binding.hmac_key));
        let (account, credentials) = match builder().create(&wanted, directory.clone(), key.as_ref()).await {
            Err(error) if is_problem(&error, "externalAccountRequired") => {
                return Err(OrderError::NeedsExternalAccount);
            }
            other => other?,
        };
        self.store.save_acme_account(name, serde_json::to_string(&credentials).unwrap_or_default()).await?;
        Ok(self.new_order(&account, host, None).await?)
    }

    async fn new_order(
        &self,
        account: &Account,
        host: &str,
        replaces: Option<CertificateId>,
    ) -> Result<Order, AcmeError> {
        let identifiers = [Identifier::Dns(host.into())];
        if let Some(old) = replaces {
            match account.new_order(&NewOrder::new(&identifiers).replaces(old)).await {
                // The authority may not know of replacing, or hold that certificate to be replaced already, or another's.
                Err(_) if !self.is_busy() => {}
                other => return other,
            }
        }
        account.new_order(&NewOrder::new(&identifiers)).await
    }

    /// Whether the last request failed for the authority's state or its limits, and not for what was asked.
    fn is_busy(&self) -> bool {
        self.client.last_reply().status.is_none_or(|status| status == 429 || status.is_server_error())
    }
}

/// While it polls, the library follows the authority's `Retry-After` by itself.
fn patience() -> RetryPolicy {
    RetryPolicy::new().initial_delay(Duration::from_millis(250)).timeout(ACME_ORDER_TIMEOUT)
}

async fn failure_of(order: &mut Order) -> Option<String> {
    let mut authorizations = order.authorizations();
    let mut authorization = authorizations.next().await?.ok()?;
    let challenges = &authorization.refresh().await.ok()?.challenges;
    challenges.iter().find_map(|challenge| challenge.error.as_ref().map(ToString::to_string))
}

/// Carries the ACME library's requests with the HTTP client that Carom has anyway.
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
    pub fn new(roots: Option<&[ureq::tls::Certificate<'static>]>, clock: Clock) -> Self {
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
