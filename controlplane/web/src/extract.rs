//! Reads bodies, queries and path parts, and turns every fault into a problem that names its field.

use std::error::Error;
use std::fmt::Display;
use std::ops::RangeInclusive;

use axum::body::{Body, BodyDataStream, to_bytes};
use axum::extract::{FromRequest, FromRequestParts, Path, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use bytes::Bytes;
use carom_model::limits::{BODY_BYTES, IDEMPOTENCY_KEY_BYTES, REQUEST_TIMEOUT};
use futures_util::StreamExt;
use http_body_util::LengthLimitError;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use crate::problem::{Problem, Result};

/// A JSON object, whatever the `Content-Type` says: `curl -d` sets a wrong one.
pub struct JsonBody<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequest<S> for JsonBody<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        parse_json(&read_body(request.into_body(), BODY_BYTES).await?).map(Self)
    }
}

pub async fn read_body(body: Body, limit_bytes: usize) -> Result<Bytes> {
    match timeout(REQUEST_TIMEOUT, to_bytes(body, limit_bytes)).await {
        Ok(Ok(bytes)) => Ok(bytes),
        Ok(Err(error)) if error.source().is_some_and(<dyn Error>::is::<LengthLimitError>) => Err(too_long(limit_bytes)),
        Ok(Err(error)) => Err(unreadable(error)),
        Err(_) => Err(Problem::new(StatusCode::REQUEST_TIMEOUT, "the body took too long to arrive")),
    }
}

/// Reads on in a body that may take any time in all, as long as its bytes keep coming.
pub async fn next_part(body: &mut BodyDataStream) -> Result<Option<Result<Bytes, axum::Error>>> {
    let stalled = |_| Problem::new(StatusCode::REQUEST_TIMEOUT, "the body has stopped arriving");
    timeout(REQUEST_TIMEOUT, body.next()).await.map_err(stalled)
}

pub fn too_long(limit_bytes: usize) -> Problem {
    Problem::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is longer than {} KiB", limit_bytes >> 10))
}

pub fn unreadable(error: axum::Error) -> Problem {
    Problem::bad_request(format!("the body cannot be read: {error}"))
}

pub fn parse_json<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    let malformed = |cause: &serde_json::Error| Problem::bad_request(format!("the body is not JSON: {cause}"));
    // Windows PowerShell writes a byte order mark, which RFC 8259 lets a parser ignore.
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    // serde would also fill a struct from an array.
    if !bytes.trim_ascii_start().starts_with(b"{") {
        serde_json::from_slice::<serde::de::IgnoredAny>(bytes).map_err(|error| malformed(&error))?;
        return Err(Problem::invalid("body", "must be a JSON object"));
    }
    let mut reader = serde_json::Deserializer::from_slice(bytes);
    let value = serde_path_to_error::deserialize(&mut reader).map_err(|error| match error.inner() {
        cause if cause.is_data() => {
            let message = cause.to_string();
            let without_position = message.rsplit_once(" at line ").map_or(&*message, |(message, _)| message);
            field_problem(error.path(), "body", without_position)
        }
        cause => malformed(cause),
    })?;
    reader.end().map_err(|error| malformed(&error))?;
    Ok(value)
}

/// Counts the members of all lists and objects in a JSON text, without parsing it. An empty one counts as one.
pub fn count_values(json: &[u8]) -> usize {
    let (mut count, mut is_in_text, mut bytes) = (0, false, json.iter());
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => is_in_text = !is_in_text,
            b'\\' => _ = bytes.next(),
            b',' | b'[' | b'{' if !is_in_text => count += 1,
            _ => {}
        }
    }
    count
}

fn field_problem(path: &serde_path_to_error::Path, whole: &str, cause: &str) -> Problem {
    if path.iter().len() == 0 { Problem::invalid(whole, cause) } else { Problem::invalid(&path.to_string(), cause) }
}

pub struct Query<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        parse_query(parts.uri.query().unwrap_or_default()).map(Self)
    }
}

pub fn parse_query<T: DeserializeOwned>(query: &str) -> Result<T> {
    serde_path_to_error::deserialize(serde_urlencoded::Deserializer::new(form_urlencoded::parse(query.as_bytes())))
        .map_err(|error| field_problem(error.path(), "query", &error.inner().to_string()))
}

/// An empty parameter counts as one that is left out.
pub fn given(parameter: &Option<String>) -> Option<&str> {
    parameter.as_deref().filter(|text| !text.is_empty())
}

pub fn in_range<T: PartialOrd + Display>(field: &str, value: T, range: RangeInclusive<T>) -> Result<T> {
    let outside = || Problem::invalid(field, format_args!("must be from {} to {}", range.start(), range.end()));
    range.contains(&value).then_some(value).ok_or_else(outside)
}

pub fn idempotency_key(headers: &HeaderMap) -> Result<Option<&str>> {
    let Some(header) = headers.get("idempotency-key") else { return Ok(None) };
    let key = header.to_str().ok().filter(|key| (1..=IDEMPOTENCY_KEY_BYTES).contains(&key.len()));
    let unfit =
        || Problem::invalid("Idempotency-Key", format_args!("must be 1 to {IDEMPOTENCY_KEY_BYTES} ASCII characters"));
    key.map(Some).ok_or_else(unfit)
}

/// The one parameter of a route, decoded.
pub struct PathText(pub String);

impl<S: Send + Sync> FromRequestParts<S> for PathText {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        decoded_path(parts, state).await.map(with_slashes).map(Self)
    }
}

/// The two parameters of a route, decoded.
pub struct PathTexts(pub String, pub String);

impl<S: Send + Sync> FromRequestParts<S> for PathTexts {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        decoded_path(parts, state).await.map(|(first, second)| Self(with_slashes(first), with_slashes(second)))
    }
}

/// Some proxies turn `%2F` into a slash, which splits a route's parameter in two. No name holds a control character.
pub const SLASH_STAND_IN: &str = "\x1f";

fn with_slashes(text: String) -> String {
    text.replace(SLASH_STAND_IN, "/")
}

async fn decoded_path<T: DeserializeOwned + Send, S: Send + Sync>(parts: &mut Parts, state: &S) -> Result<T> {
    let path = Path::from_request_parts(parts, state).await;
    path.map(|Path(texts)| texts).map_err(|_| Problem::not_found("the path is not percent-encoded UTF-8"))
}
