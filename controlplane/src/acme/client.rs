//! Carries the ACME library's requests with the HTTP client that Carom has anyway.

use std::pin::Pin;

use bytes::Bytes;
use http_body_util::BodyExt;
use instant_acme::{BodyWrapper, BytesResponse, Error, HttpClient};
use ureq::Agent;
use ureq::http::Request;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use crate::limits::{BODY_BYTES, REQUEST_TIMEOUT};

#[derive(Clone)]
pub struct Client(Agent);

impl Client {
    pub fn new(roots: Option<&[Certificate<'static>]>) -> Self {
        let tls = TlsConfig::builder().root_certs(roots.map_or(RootCerts::WebPki, RootCerts::new_with_certs));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .http_status_as_error(false)
            .timeout_global(Some(REQUEST_TIMEOUT))
            .user_agent(carom_wire::USER_AGENT);
        Self(config.build().into())
    }
}

impl HttpClient for Client {
    fn request(
        &self,
        request: Request<BodyWrapper<Bytes>>,
    ) -> Pin<Box<dyn Future<Output = Result<BytesResponse, Error>> + Send>> {
        let (agent, (parts, body)) = (self.0.clone(), request.into_parts());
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
            sent.map(|(parts, body)| BytesResponse { parts, body: Box::new(body) })
                .map_err(|error| Error::Other(error.into()))
        })
    }
}
