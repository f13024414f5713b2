//! A folder in an S3 bucket. Every call blocks.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use rusty_s3::actions::CreateMultipartUpload;
use rusty_s3::{Bucket, Credentials, S3Action, UrlStyle};
use ureq::Body;
use ureq::http::Response;

use super::Address;
use crate::error::{Result, StoreError};
use crate::limits::{QUEUE_TIMEOUT, UPLOAD_PART_BYTES};

/// How long a signed address works. A download that has begun is not cut off by that.
const SIGNED_FOR: Duration = Duration::from_secs(3600);

/// For one part of an upload.
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(300);

/// The pauses before each further try of one request of an upload.
const RETRY_AFTER: [Duration; 3] = [Duration::from_millis(100), Duration::from_millis(500), Duration::from_secs(2)];

/// As errors name it.
pub const OBJECT_STORE: &str = "the object store";

pub struct Objects {
    agent: ureq::Agent,
    bucket: Bucket,
    credentials: Option<Credentials>,
    /// Empty, or with a final slash.
    folder: String,
}

impl Objects {
    /// Without credentials in the address or in the usual variables of AWS, requests are not signed.
    pub fn new(address: &Address) -> std::result::Result<Self, String> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let region =
            address.option("region").map(String::from).or_else(|| variable("AWS_REGION")).unwrap_or("us-east-1".into());
        let (name, own) = (
            address.hosts.join(","),
            address.option("endpoint").map(String::from).or_else(|| variable("AWS_ENDPOINT_URL")),
        );
        // AWS's certificate does not cover a bucket whose name has a dot.
        let style = if own.is_some() || name.contains('.') { UrlStyle::Path } else { UrlStyle::VirtualHost };
        let endpoint = own.unwrap_or_else(|| format!("https://s3.{region}.amazonaws.com")).parse().ok();
        let bucket = endpoint.and_then(|endpoint| Bucket::new(endpoint, style, name, region).ok());
        Ok(Self {
            agent: address.agent()?,
            bucket: bucket.ok_or("endpoint must be an address that begins with https:// or http://")?,
            credentials: address
                .user
                .clone()
                .zip(address.password.clone())
                .map(|(key, secret)| Credentials::new(key, secret))
                .or_else(Credentials::from_env),
            folder: if address.path.is_empty() { String::new() } else { format!("{}/", address.path) },
        })
    }

    /// An address at which anyone can fetch it for a while.
    pub fn signed_url(&self, name: &str) -> String {
        self.bucket.get_object(self.credentials.as_ref(), &self.key(name)).sign(SIGNED_FOR).into()
    }

    /// `None` if there is no such object. Without a range, it reads up to 1 MiB.
    pub fn get(&self, name: &str, range: Option<Range<u64>>) -> Result<Option<Vec<u8>>> {
        self.read(name, range, &["NoSuchKey"])
    }

    /// `None` also if it may not be read. Without `s3:ListBucket`, AWS says that of an object which does not exist.
    pub fn get_if_visible(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.read(name, None, &["NoSuchKey", "AccessDenied"])
    }

    fn read(&self, name: &str, range: Option<Range<u64>>, codes_of_absence: &[&str]) -> Result<Option<Vec<u8>>> {
        let mut request = self.agent.get(self.signed_url(name)).config().timeout_global(Some(QUEUE_TIMEOUT)).build();
        if let Some(range) = &range {
            request = request.header("range", format!("bytes={}-{}", range.start, range.end - 1));
        }
        let most_bytes = range.map_or(1 << 20, |range| range.end - range.start);
        let mut response = request.call().map_err(out_of_reach)?;
        match refusal(&mut response) {
            None => {
                response.into_body().into_with_config().limit(most_bytes + 1).read_to_vec().map(Some).map_err(failed)
            }
            Some((_, code)) if codes_of_absence.contains(&code.as_str()) => Ok(None),
            Some((status, code)) => Err(refused(status, &code)),
        }
    }

    pub fn download(&self, name: &str, mut file: &File, size_bytes: u64) -> Result<()> {
        let response = checked(
            self.agent.get(self.signed_url(name)).config().timeout_per_read(Some(QUEUE_TIMEOUT)).build().call(),
        )?;
        let mut body = std::io::BufReader::with_capacity(1 << 18, response.into_body().into_reader().take(size_bytes));
        std::io::copy(&mut body, &mut file).and_then(|_| file.sync_all()).map_err(failed)
    }

    pub fn put(&self, name: &str, bytes: &[u8]) -> Result<()> {
        self.send(self.bucket.put_object(self.credentials.as_ref(), &self.key(name)).sign(SIGNED_FOR).as_str(), bytes)
            .map(drop)
    }

    pub fn upload(&self, name: &str, path: &Path) -> Result<()> {
        let (file, key, credentials) = (File::open(path).map_err(failed)?, self.key(name), self.credentials.as_ref());
        let next_part = || {
            let mut part = Vec::new();
            (&file).take(UPLOAD_PART_BYTES).read_to_end(&mut part).map(|_| part).map_err(failed)
        };
        let parts = file.metadata().map_err(failed)?.len().div_ceil(UPLOAD_PART_BYTES);
        if parts <= 1 {
            return self.put(name, &next_part()?);
        }
        let post = |url: url::Url, body: String| {
            retried(|| {
                let request = self.agent.post(url.as_str()).config().timeout_global(Some(UPLOAD_TIMEOUT)).build();
                let reply = checked(request.send(body.as_str()))?.body_mut().read_to_string().map_err(out_of_reach)?;
                // Completing an upload can fail after it has answered 200.
                match error_code(&reply) {
                    Some(code) => Err(refused(200, code)),
                    None => Ok(reply),
                }
            })
        };
        let begun = post(self.bucket.create_multipart_upload(credentials, &key).sign(SIGNED_FOR), String::new())?;
        let begun = CreateMultipartUpload::parse_response(&begun).map_err(failed)?;
        let finish = || {
            let mut tags = Vec::new();
            for number in 1..=u16::try_from(parts).map_err(failed)? {
                let url = self.bucket.upload_part(credentials, &key, number, begun.upload_id()).sign(SIGNED_FOR);
                let response = self.send(url.as_str(), &next_part()?)?;
                tags.push(
                    response.headers().get("etag").and_then(|tag| tag.to_str().ok()).unwrap_or_default().to_owned(),
                );
            }
            let complete = self.bucket.complete_multipart_upload(
                credentials,
                &key,
                begun.upload_id(),
                tags.iter().map(String::as_str),
            );
            post(complete.sign(SIGNED_FOR), complete.body()).map(drop)
        };
        finish().inspect_err(|_| {
            _ = self.remove(self.bucket.abort_multipart_upload(credentials, &key, begun.upload_id()).sign(SIGNED_FOR))
        })
    }

    pub fn delete(&self, name: &str) -> Result<()> {
        self.remove(self.bucket.delete_object(self.credentials.as_ref(), &self.key(name)).sign(SIGNED_FOR))
    }

    fn remove(&self, url: url::Url) -> Result<()> {
        checked(self.agent.delete(url.as_str()).config().timeout_global(Some(QUEUE_TIMEOUT)).build().call()).map(drop)
    }

    fn send(&self, url: &str, bytes: &[u8]) -> Result<Response<Body>> {
        retried(|| {
            let request = self.agent.put(url).config().timeout_global(Some(UPLOAD_TIMEOUT));
            checked(request.timeout_recv_response(Some(QUEUE_TIMEOUT)).build().send(bytes))
        })
    }

    fn key(&self, name: &str) -> String {
        format!("{}{name}", self.folder)
    }
}

/// Tries again after what may pass: a broken connection, or an error that S3 tells its clients to retry.
fn retried<T>(request: impl Fn() -> Result<T>) -> Result<T> {
    for pause in RETRY_AFTER {
        match request() {
            Err(StoreError::Down { .. }) => std::thread::sleep(pause),
            outcome => return outcome,
        }
    }
    request()
}

fn checked(response: std::result::Result<Response<Body>, ureq::Error>) -> Result<Response<Body>> {
    let mut response = response.map_err(out_of_reach)?;
    refusal(&mut response).map_or(Ok(response), |(status, code)| Err(refused(status, &code)))
}

fn refused(status: u16, code: &str) -> StoreError {
    let may_pass = status >= 500 || status == 429 || matches!(code, "InternalError" | "RequestTimeout" | "SlowDown");
    let cause = format!("{status} {code}");
    if may_pass { out_of_reach(cause) } else { failed(cause) }
}

fn out_of_reach(cause: impl std::fmt::Display) -> StoreError {
    StoreError::down(OBJECT_STORE, cause)
}

/// The status, and S3's name for the error.
fn refusal(response: &mut Response<Body>) -> Option<(u16, String)> {
    let status = Some(response.status()).filter(|status| !status.is_success())?;
    let body = response.body_mut().with_config().limit(64 << 10).read_to_string().unwrap_or_default();
    Some((status.as_u16(), error_code(&body).unwrap_or_default().into()))
}

fn error_code(body: &str) -> Option<&str> {
    Some(body.split_once("<Code>")?.1.split_once('<')?.0)
}

fn failed(cause: impl std::fmt::Display) -> StoreError {
    StoreError::Engine(format!("{OBJECT_STORE} failed: {cause}"))
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use super::*;
    use crate::engines::Form;

    #[test]
    #[ignore = "make test-cluster"]
    fn parts_that_fail_are_sent_again() {
        use carom_testing::{Engine, Fault, FaultyProxy};
        let (minio, directory, parts) = (Engine::start("minio"), tempfile::tempdir().unwrap(), AtomicUsize::new(0));
        let proxy = FaultyProxy::start(minio.port(), move |chunk| {
            match chunk.starts_with(b"PUT ").then(|| parts.fetch_add(1, SeqCst)) {
                Some(1) => Some(Fault::Close),
                Some(3) => Some(Fault::S3Error(503, "SlowDown")),
                _ => None,
            }
        });
        let url = minio.url().replace(&format!(":{}", minio.port()), &format!(":{}", proxy.port()));
        let objects = Objects::new(&Form::OBJECTS.parse(&url).unwrap()).unwrap();
        let bytes: Vec<_> = (0..3_000_000u32).flat_map(u32::to_le_bytes).collect();
        let sent = directory.path().join("sent");
        std::fs::write(&sent, &bytes).unwrap();
        objects.upload("a", &sent).unwrap();
        assert_eq!(proxy.faults(), 2);
        assert!(objects.get("a", Some(0..bytes.len() as u64)).unwrap().unwrap() == bytes);
    }

    #[test]
    #[ignore = "make test-cluster"]
    fn a_file_of_several_parts_comes_back_whole_and_by_range() {
        let (minio, directory) = (carom_testing::Engine::start("minio"), tempfile::tempdir().unwrap());
        let (url, bytes) = (minio.url(), (0..3_000_000u32).flat_map(u32::to_le_bytes).collect::<Vec<_>>());
        let objects = Objects::new(&Form::OBJECTS.parse(&url).unwrap()).unwrap();
        let [sent, fetched] = ["sent", "fetched"].map(|name| directory.path().join(name));
        std::fs::write(&sent, &bytes).unwrap();
        objects.upload("a/b", &sent).unwrap();
        objects.download("a/b", &File::create(&fetched).unwrap(), u64::MAX).unwrap();
        assert!(std::fs::read(fetched).unwrap() == bytes);
        assert_eq!(objects.get("a/b", Some(4..9)).unwrap().unwrap(), [1, 0, 0, 0, 2]);
        objects.delete("a/b").unwrap();
        assert_eq!(objects.get("a/b", None).unwrap(), None);
        let stranger = Objects::new(&Form::OBJECTS.parse(&url.replace("only-for", "wrong")).unwrap()).unwrap();
        assert!(stranger.get("a/b", None).unwrap_err().to_string().contains("SignatureDoesNotMatch"));
    }
}
