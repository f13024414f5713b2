//! A folder in an S3 bucket. The `object_store` crate signs the requests, finds credentials and retries.

use std::error::Error;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use carom_model::limits::{QUEUE_TIMEOUT, UPLOAD_PART_BYTES};
use http_body_util::BodyExt;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey, AwsCredential, AwsCredentialProvider};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};
use object_store::path::Path;
use object_store::signer::Signer;
use object_store::{ClientOptions, GetOptions, ObjectStore, ObjectStoreExt, RetryConfig, StaticCredentialProvider};
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Mutex;
use tokio::time::Instant;
use ureq::http::{Method, Request};

use crate::{Address, Cause, EngineError, Result, http};

/// As errors name it.
pub const OBJECT_STORE: &str = "the object store";
/// How long a signed address works. A download that has begun is not cut off by that.
const SIGNED_FOR: Duration = Duration::from_secs(3600);
/// For one request, which may carry a whole part of a file.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(300);
const RETRIES: usize = 3;
/// How long requests stay unsigned after no credentials were found.
const UNSIGNED_FOR: Duration = Duration::from_secs(60);

pub struct Objects {
    signed: AmazonS3,
    /// For a public bucket.
    unsigned: AmazonS3,
    unsigned_until: Mutex<Option<Instant>>,
    folder: Path,
    /// Files are uploaded and downloaded in parts of this size.
    part_bytes: usize,
}

impl Objects {
    /// Credentials come from the address, from the usual variables of AWS, or from the role of the container or the
    /// instance. Without any, requests are not signed.
    pub fn new(address: &Address) -> Result<Self> {
        let variables =
            std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        Self::with_variables(address, variables)
    }

    fn with_variables(address: &Address, variables: impl Iterator<Item = (String, String)>) -> Result<Self> {
        let variables = variables.filter(|(name, value)| name.starts_with("AWS_") && !value.is_empty());
        let mut settings: Vec<_> =
            variables.filter_map(|(name, value)| Some((name.to_lowercase().parse().ok()?, value))).collect();
        settings.extend(address.option("region").map(|region| (AmazonS3ConfigKey::Region, region.into())));
        settings.extend(address.option("endpoint").map(|endpoint| (AmazonS3ConfigKey::S3Endpoint, endpoint.into())));
        let builder =
            settings.into_iter().fold(AmazonS3Builder::new(), |builder, (key, value)| builder.with_config(key, value));

        let bucket = address.hosts.join(",");
        let endpoint_keys = [AmazonS3ConfigKey::S3Endpoint, AmazonS3ConfigKey::Endpoint];
        let endpoint = endpoint_keys.iter().find_map(|key| builder.get_config_value(key));
        let is_http = |text: &str| url::Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
        if !endpoint.as_deref().is_none_or(is_http) {
            return Err(EngineError::other("endpoint must be an address that begins with https:// or http://"));
        }
        let builder = builder
            // AWS's certificate does not cover a bucket whose name has a dot.
            .with_virtual_hosted_style_request(endpoint.is_none() && !bucket.contains('.'))
            .with_bucket_name(bucket)
            .with_allow_http(true)
            .with_disable_bulk_delete(true)
            .with_retry(RetryConfig { max_retries: RETRIES, ..RetryConfig::default() })
            .with_http_connector(Transport(address.agent()?));
        let signed = match address.user.as_deref().zip(address.password.as_deref()) {
            Some((key, secret)) => builder.clone().with_credentials(fixed_credentials(key, secret)),
            None => builder.clone(),
        };
        let unsigned = builder.with_credentials(fixed_credentials("", "")).with_skip_signature(true);
        Ok(Self {
            signed: signed.build().map_err(EngineError::other)?,
            unsigned: unsigned.build().map_err(EngineError::other)?,
            unsigned_until: Mutex::default(),
            folder: Path::parse(&address.path).map_err(EngineError::other)?,
            part_bytes: UPLOAD_PART_BYTES,
        })
    }

    /// An address at which anyone can fetch the object for a while.
    pub async fn signed_url(&self, name: &str) -> Result<String> {
        let client = self.client().await;
        let mut url = client.signed_url(Method::GET, &self.path(name), SIGNED_FOR).await?;
        if std::ptr::eq(client, &self.unsigned) {
            url.set_query(None);
        }
        Ok(url.into())
    }

    /// Reads the object, or a range of it. `None` if there is no such object.
    pub async fn get(&self, name: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>> {
        self.read(name, range, &["NoSuchKey"]).await
    }

    /// `None` also if it may not be read. Without `s3:ListBucket`, AWS says that of an object which does not exist.
    pub async fn get_if_visible(&self, name: &str) -> Result<Option<Bytes>> {
        self.read(name, None, &["NoSuchKey", "AccessDenied"]).await
    }

    /// Writes the object's first `size_bytes` to a new file, and syncs that.
    pub async fn download(&self, name: &str, to: &std::path::Path, size_bytes: u64) -> Result<()> {
        let mut file = File::create(to).await.map_err(failed)?;
        for start in (0..size_bytes).step_by(self.part_bytes) {
            let range = start..size_bytes.min(start + self.part_bytes as u64);
            file.write_all(&self.client().await.get_range(&self.path(name), range).await?).await.map_err(failed)?;
        }
        file.flush().await.and(file.sync_all().await).map_err(failed)
    }

    pub async fn put(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        Ok(self.client().await.put(&self.path(name), bytes.into()).await.map(drop)?)
    }

    pub async fn upload(&self, name: &str, from: &std::path::Path) -> Result<()> {
        let mut file = File::open(from).await.map_err(failed)?;
        let parts = file.metadata().await.map_err(failed)?.len().div_ceil(self.part_bytes as u64);
        if parts <= 1 {
            return self.put(name, self.next_part(&mut file).await?).await;
        }
        let mut upload = self.client().await.put_multipart(&self.path(name)).await?;
        let send_parts = async {
            for _ in 0..parts {
                upload.put_part(self.next_part(&mut file).await?.into()).await?;
            }
            Ok(upload.complete().await.map(drop)?)
        };
        let outcome: Result<()> = send_parts.await;
        if outcome.is_err() {
            // S3 charges for the parts of an upload until it is aborted.
            let _ = upload.abort().await;
        }
        outcome
    }

    pub async fn delete(&self, name: &str) -> Result<()> {
        Ok(self.client().await.delete(&self.path(name)).await?)
    }

    async fn next_part(&self, file: &mut File) -> Result<Vec<u8>> {
        let mut part = Vec::new();
        file.take(self.part_bytes as u64).read_to_end(&mut part).await.map(|_| part).map_err(failed)
    }

    async fn read(&self, name: &str, range: Option<Range<u64>>, codes_of_absence: &[&str]) -> Result<Option<Bytes>> {
        match self.client().await.get_opts(&self.path(name), GetOptions::new().with_range(range)).await {
            Ok(object) => Ok(Some(object.bytes().await?)),
            Err(error) if s3_code(&error.to_string()).is_some_and(|code| codes_of_absence.contains(&code)) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    async fn client(&self) -> &AmazonS3 {
        let mut unsigned_until = self.unsigned_until.lock().await;
        if unsigned_until.is_none_or(|until| until < Instant::now()) {
            *unsigned_until =
                self.signed.credentials().get_credential().await.err().map(|_| Instant::now() + UNSIGNED_FOR);
        }
        if unsigned_until.is_none() { &self.signed } else { &self.unsigned }
    }

    fn path(&self, name: &str) -> Path {
        self.folder.parts().chain(name.split('/').map(Into::into)).collect()
    }
}

fn fixed_credentials(key: &str, secret: &str) -> AwsCredentialProvider {
    let credential = AwsCredential { key_id: key.into(), secret_key: secret.into(), token: None };
    Arc::new(StaticCredentialProvider::new(credential))
}

impl From<object_store::Error> for EngineError {
    /// The library keeps S3's answer only in the text of its error.
    fn from(error: object_store::Error) -> Self {
        let mut sources = std::iter::successors(error.source(), |&error| error.source());
        let unanswered = sources.find_map(|source| source.downcast_ref::<HttpError>()?.source());
        if let Some(unanswered) = unanswered.map(ToString::to_string) {
            return Self::down(OBJECT_STORE, Cause::from(error).reworded(|_| unanswered));
        }
        let text = error.to_string();
        let Some(status) = text.split_once("status code: ").and_then(|(_, rest)| rest.get(..3)) else {
            return failed(error);
        };
        let cause = Cause::from(error).reworded(|_| format!("{status} {}", s3_code(&text).unwrap_or_default()));
        if status.starts_with('5') || status == "429" { Self::down(OBJECT_STORE, cause) } else { failed(cause) }
    }
}

/// S3's name for an error, such as `NoSuchKey`.
fn s3_code(text: &str) -> Option<&str> {
    Some(text.split_once("<Code>")?.1.split_once('<')?.0)
}

fn failed(cause: impl Into<Cause>) -> EngineError {
    EngineError::at(format_args!("{OBJECT_STORE} failed"), cause)
}

/// Carries the library's requests with the HTTP client that Carom has anyway.
#[derive(Clone, Debug)]
struct Transport(ureq::Agent);

impl HttpConnector for Transport {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

#[async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let (head, body) = request.into_parts();
        // S3 may take minutes over the POST that completes an upload.
        let silence = (head.method != Method::POST).then_some(QUEUE_TIMEOUT);
        let request = self.0.configure_request(Request::from_parts(head, body.collect().await?.to_bytes().to_vec()));
        let request =
            request.timeout_global(Some(REQUEST_TIMEOUT)).timeout_recv_response(silence).timeout_per_read(silence);
        match http::send(&self.0, request.build().map(Bytes::from), UPLOAD_PART_BYTES as u64).await {
            Ok(reply) => Ok(reply.map(Into::into)),
            // The library does not retry this kind. Whoever has waited for a timeout should not wait for three more.
            Err(error @ ureq::Error::Timeout(_)) => Err(HttpError::new(HttpErrorKind::Unknown, error)),
            Err(error) => Err(HttpError::new(HttpErrorKind::Request, error)),
        }
    }
}

#[cfg(test)]
mod tests;
