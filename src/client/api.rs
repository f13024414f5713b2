//! Finds the server and the key, and makes requests.

use std::io::Read;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use carom_controlplane::Secret;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use ureq::http::{HeaderMap, Method, Request, Response};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};
use url::Url;

use super::output::text;
use crate::data_dir::DataDir;
use crate::settings::values::{self, is_loopback, without_final_slash};

const DEFAULT_SERVER: &str = "http://127.0.0.1:8081";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
pub const REPLY_TIMEOUT: Duration = Duration::from_secs(60);

/// The timeout of requests that go through all links before they are answered.
pub const LONG_TIMEOUT: Duration = Duration::from_secs(3600);

/// The largest reply that is read. It fits a page of a thousand links with the longest targets.
pub const REPLY_BYTES: u64 = 128 << 20;

#[derive(clap::Args)]
pub struct Connection {
    /// The API's address [default: that of the server on the data directory, or http://127.0.0.1:8081]
    #[arg(long, env = "CAROM_SERVER", global = true, value_name = "URL", value_parser = values::server_url, help_heading = "Server")]
    server: Option<Url>,

    /// The key [default: the admin key in the data directory, for a server on this machine]
    #[arg(
        long,
        env = "CAROM_API_KEY",
        global = true,
        value_name = "KEY",
        hide_env_values = true,
        help_heading = "Server"
    )]
    api_key: Option<String>,

    /// Trust these PEM certificates for an https:// server, in place of the public roots
    #[arg(long, env = "CAROM_SERVER_CA", global = true, value_name = "FILE", help_heading = "Server")]
    server_ca: Option<PathBuf>,

    /// Stands in for --api-key, so that a server's own variables and file work for its clients
    #[arg(long, env = "CAROM_ADMIN_KEY", global = true, hide = true)]
    admin_key: Option<String>,

    /// Print JSON
    #[arg(long, global = true, help_heading = "Server")]
    pub json: bool,
}

pub struct Api {
    pub agent: Agent,
    pub server: String,
    key: String,
}

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Value,
}

impl Connection {
    pub fn names_a_server(&self) -> bool {
        self.server.is_some()
    }
    pub fn open(&self, data_dir: &DataDir) -> Result<Api> {
        let local = data_dir.api_url_file().ok().and_then(|path| Url::parse(&std::fs::read_to_string(path).ok()?).ok());
        let server = self.server.clone().or(local.clone()).map_or_else(|| Url::parse(DEFAULT_SERVER), Ok)?;
        let is_local = is_loopback(&server) || local.as_ref() == Some(&server);
        let found = || is_local.then(|| Secret::AdminKey.read(data_dir.path().ok()?).ok())?;
        let Some(key) = self.api_key.clone().or(self.admin_key.clone()).or_else(found) else {
            ensure!(is_local, "no key for {server}: give --api-key, or set CAROM_API_KEY");
            bail!(
                "no key, as {} cannot be read: start `carom serve` first, or give its --data-dir, or --api-key",
                Secret::AdminKey.path(data_dir.path()?).display()
            );
        };

        let mut config = Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .user_agent(carom_wire::USER_AGENT);
        if is_local {
            config = config.proxy(None);
        }
        if let Some(roots) = crate::roots::read("--server-ca", self.server_ca.as_deref())? {
            config = config.tls_config(TlsConfig::builder().root_certs(RootCerts::new_with_certs(&roots)).build());
        }
        Ok(Api {
            agent: config.build().into(),
            server: without_final_slash(&server),
            key: values::secret("--api-key", &key)?,
        })
    }
}

impl Api {
    pub fn get(&self, path: &str) -> Result<Value> {
        Ok(self.call(Method::GET, path, &Value::Null)?.body)
    }

    /// Makes a request, without a body if `body` is null. Any reply but a success becomes an error with the server's
    /// own message.
    pub fn call(&self, method: Method, path: &str, body: &Value) -> Result<Reply> {
        self.call_with(Request::builder().method(method), path, body, REPLY_TIMEOUT)
    }

    pub fn call_with(
        &self,
        request: ureq::http::request::Builder,
        path: &str,
        body: &Value,
        timeout: Duration,
    ) -> Result<Reply> {
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        self.read(self.send(request.header("content-type", "application/json"), path, body, timeout)?)
    }

    pub fn upload(&self, path: &str, content_type: &str, body: Vec<u8>) -> Result<Value> {
        let request = Request::builder().method(Method::POST).header("content-type", content_type);
        Ok(self.read(self.send(request, path, body, REPLY_TIMEOUT)?)?.body)
    }

    fn read(&self, response: Response<Body>) -> Result<Reply> {
        let (parts, mut body) = response.into_parts();
        let bytes = body.with_config().limit(REPLY_BYTES).read_to_vec().context("the reply was cut short")?;
        let body = if bytes.is_empty() { Ok(Value::Null) } else { serde_json::from_slice(&bytes) };
        let body = body.with_context(|| format!("{} does not answer like Carom's API", self.server))?;
        Ok(Reply { status: parts.status.as_u16(), headers: parts.headers, body })
    }

    pub fn download(&self, path: &str) -> Result<impl Read + use<>> {
        Ok(self.send(Request::builder(), path, Vec::new(), LONG_TIMEOUT)?.into_body().into_reader())
    }

    /// Sends a file, and returns the lines of the reply as they come.
    pub fn stream(&self, path: &str, file: std::fs::File) -> Result<impl Read + use<>> {
        // With `100-continue`, a refusal arrives before the file is sent.
        let request = Request::builder()
            .method(Method::POST)
            .header("accept", "application/x-ndjson")
            .header("expect", "100-continue");
        Ok(self.send(request, path, file, 24 * LONG_TIMEOUT)?.into_body().into_reader())
    }

    fn send(
        &self,
        request: ureq::http::request::Builder,
        path: &str,
        body: impl ureq::AsSendBody,
        timeout: Duration,
    ) -> Result<Response<Body>> {
        let request = request
            .uri(format!("{}{path}", self.server))
            .header("authorization", format!("Bearer {}", self.key))
            .body(body)?;
        let request = self.agent.configure_request(request).timeout_global(Some(timeout)).build();
        let sent = self.agent.run(request);
        let mut response = sent.map_err(|error| {
            let is_untrusted = error.to_string().contains("UnknownIssuer");
            let hint = if is_untrusted { "--server-ca names its authority" } else { "is Carom running there?" };
            anyhow!("no answer from {} ({error}); {hint}", self.server)
        })?;
        if response.status().is_success() {
            return Ok(response);
        }
        let problem: Value =
            serde_json::from_slice(&response.body_mut().read_to_vec().unwrap_or_default()).unwrap_or_default();
        match text(&problem["detail"]) {
            detail if detail.is_empty() => {
                bail!(
                    "{} answered {}; is that the API's address, and not the redirects'?",
                    self.server,
                    response.status()
                )
            }
            detail => bail!("{detail} ({})", response.status()),
        }
    }
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// Says that the edges have confirmed the change, and until when a Worker may not have it. It is an error if some have not.
    pub fn receipt(&self) -> Result<String> {
        let worker =
            self.header("carom-worker-until").map(|until| format!(" The Worker may answer as before until {until}."));
        let confirmed = self.header("carom-edges-confirmed").context("the server sent no receipt")?;
        match self.header("carom-edges-pending") {
            Some(pending) => {
                bail!(
                    "the change is stored, but only {confirmed} edges have confirmed it; pending: {pending} \
                 (`carom fleet forget NAME` stops the wait for an edge that is gone for good)"
                )
            }
            None => Ok(format!("{confirmed} edges have confirmed.{}", worker.unwrap_or_default())),
        }
    }
}

/// Returns a query string of those parameters that have a value.
pub fn query_of<'a>(given: impl IntoIterator<Item = (&'a str, Option<String>)>) -> String {
    let pairs = given.into_iter().filter_map(|(name, value)| Some(format!("{name}={}", encoded(&value?))));
    pairs.collect::<Vec<_>>().join("&")
}

/// Percent-encodes `text` as one segment of a path, or one value of a query.
pub fn encoded(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}
