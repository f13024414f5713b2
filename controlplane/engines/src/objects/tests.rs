//! The object store against MinIO. A small server stands in for EC2's instance metadata service, version 2.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use carom_testing::{Engine, Fault, FaultyProxy};

use super::*;
use crate::Form;

/// `metadata_port` is where the instance's role is asked for. The parts are the smallest that S3 takes.
fn open(url: &str, metadata_port: u16) -> Objects {
    let variable = ("AWS_METADATA_ENDPOINT".to_owned(), format!("http://127.0.0.1:{metadata_port}"));
    let objects = Objects::with_variables(&Form::OBJECTS.parse(url).unwrap(), [variable].into_iter()).unwrap();
    Objects { part_bytes: 5 << 20, ..objects }
}

/// Serves a role with these credentials, or no role.
fn instance_metadata(credentials: Option<(String, String)>) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head: Vec<_> =
                BufReader::new(&stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
            let (status, body) = match (head[0].split(' ').nth(1).unwrap(), &credentials) {
                ("/latest/api/token", _) => (200, "token".into()),
                (_, None) => (404, String::new()),
                ("/latest/meta-data/iam/security-credentials/", _) => (200, "role".into()),
                (_, Some((key, secret))) => (
                    200,
                    format!(
                        r#"{{"AccessKeyId":"{key}","SecretAccessKey":"{secret}","Token":"","Expiration":"2999-01-01T00:00:00Z"}}"#
                    ),
                ),
            };
            write!(stream, "HTTP/1.1 {status} -\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len())
                .unwrap();
        }
    });
    port
}

#[tokio::test]
#[ignore = "make test-cluster"]
async fn a_file_comes_back_whole_and_by_range_although_some_of_its_parts_failed() {
    let (minio, directory, parts) = (Engine::start("minio"), tempfile::tempdir().unwrap(), AtomicUsize::new(0));
    let proxy = FaultyProxy::start(minio.port(), move |chunk| {
        match chunk.starts_with(b"PUT ").then(|| parts.fetch_add(1, SeqCst)) {
            Some(1) => Some(Fault::Close),
            Some(3) => Some(Fault::S3Error(503, "SlowDown")),
            _ => None,
        }
    });
    let url = minio.url().replace(&format!(":{}", minio.port()), &format!(":{}", proxy.port()));
    let (objects, bytes) = (open(&url, 1), (0..3_000_000u32).flat_map(u32::to_le_bytes).collect::<Vec<_>>());
    let [sent, fetched] = ["sent", "fetched"].map(|name| directory.path().join(name));
    std::fs::write(&sent, &bytes).unwrap();
    objects.upload("a/b", &sent).await.unwrap();
    assert_eq!(proxy.faults(), 2);

    objects.download("a/b", &fetched, bytes.len() as u64).await.unwrap();
    assert!(std::fs::read(fetched).unwrap() == bytes);
    assert_eq!(objects.get("a/b", Some(4..9)).await.unwrap().unwrap()[..], [1, 0, 0, 0, 2]);
    objects.delete("a/b").await.unwrap();
    assert_eq!(objects.get("a/b", None).await.unwrap(), None);
    let error = open(&url.replace("only-for", "wrong"), 1).get("a/b", None).await.unwrap_err();
    assert_eq!(error.to_string(), "the object store failed: 403 SignatureDoesNotMatch");
}

#[tokio::test]
#[ignore = "make test-cluster"]
async fn without_keys_the_instances_role_signs_and_without_a_role_nothing_does() {
    let minio = Engine::start("minio");
    let url = minio.url();
    let address = Form::OBJECTS.parse(&url).unwrap();
    let keyless = format!("s3://{}", url.split_once('@').unwrap().1);

    let with_role = open(&keyless, instance_metadata(address.user.zip(address.password)));
    with_role.put("a", b"text".into()).await.unwrap();
    assert!(with_role.signed_url("a").await.unwrap().contains("X-Amz-Signature"));

    let anonymous = open(&keyless, instance_metadata(None));
    assert_eq!(anonymous.get("a", None).await.unwrap_err().to_string(), "the object store failed: 403 AccessDenied");
    assert!(anonymous.signed_url("a").await.unwrap().ends_with("/carom/a"));
}

#[tokio::test]
async fn a_store_that_refuses_connections_is_down() {
    let error = open("s3://key:secret@bucket?endpoint=http://127.0.0.1:1", 1).get("a", None).await.unwrap_err();
    assert!(matches!(error, EngineError::Down { .. }), "{error}");
}
