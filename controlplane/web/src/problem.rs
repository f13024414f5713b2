//! Errors as RFC 9457 problem details.

use std::fmt::Display;

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use carom_engines::EngineError;
use carom_model::refusal::Refusal;
use serde::{Deserialize, Serialize};

pub type Result<T, E = Problem> = std::result::Result<T, E>;

/// What went wrong.
#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Problem {
    /// Always `about:blank`: the status says what kind of problem it is.
    #[serde(rename = "type")]
    kind: String,
    title: String,
    pub status: u16,
    /// Names the field, where there is one, and the cause.
    pub detail: String,
    #[serde(skip)]
    retry_after_seconds: Option<u64>,
}

impl Problem {
    pub fn new(status: StatusCode, detail: impl Display) -> Self {
        let title = status.canonical_reason().unwrap_or_default().to_owned();
        // A parser's message may quote the input, whatever its length.
        let detail = detail.to_string().chars().take(1000).collect();
        Self { kind: "about:blank".into(), title, status: status.as_u16(), detail, retry_after_seconds: None }
    }

    pub fn invalid(field: &str, cause: impl Display) -> Self {
        Refusal::invalid(field, cause).into()
    }

    pub fn bad_request(detail: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail)
    }

    pub fn not_found(detail: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, detail)
    }

    pub fn unavailable(detail: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, detail)
    }

    pub fn too_many(cause: impl Display, seconds: u64) -> Self {
        Refusal::TooOften { cause: cause.to_string(), seconds }.into()
    }

    pub fn status_code(&self) -> StatusCode {
        StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let (status, seconds) = (self.status_code(), self.retry_after_seconds.unwrap_or(1));
        let mut response = (status, axum::Json(self)).into_response();
        let headers = response.headers_mut();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/problem+json"));
        match status {
            StatusCode::UNAUTHORIZED => headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer")),
            StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS => {
                headers.insert(header::RETRY_AFTER, seconds.into())
            }
            _ => None,
        };
        response
    }
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        let (status, retry_after_seconds) = match refusal {
            Refusal::Invalid { .. } => (StatusCode::UNPROCESSABLE_ENTITY, None),
            Refusal::Unauthenticated(_) => (StatusCode::UNAUTHORIZED, None),
            Refusal::Forbidden(_) => (StatusCode::FORBIDDEN, None),
            Refusal::NotFound(_) => (StatusCode::NOT_FOUND, None),
            Refusal::Gone(_) => (StatusCode::GONE, None),
            Refusal::Conflict(_) => (StatusCode::CONFLICT, None),
            Refusal::Outdated { .. } => (StatusCode::PRECONDITION_FAILED, None),
            Refusal::TooOften { seconds, .. } => (StatusCode::TOO_MANY_REQUESTS, Some(seconds)),
            Refusal::Unavailable(_) => (StatusCode::SERVICE_UNAVAILABLE, None),
        };
        Self { retry_after_seconds, ..Self::new(status, refusal) }
    }
}

impl From<EngineError> for Problem {
    fn from(error: EngineError) -> Self {
        if matches!(error, EngineError::SearchTooBroad) {
            return Self::new(StatusCode::UNPROCESSABLE_ENTITY, error);
        }
        tracing::error!("{error}");
        match error {
            EngineError::DiskFull => Self::new(StatusCode::INSUFFICIENT_STORAGE, error),
            _ => Self::unavailable(error),
        }
    }
}

impl From<carom_service::Error> for Problem {
    fn from(error: carom_service::Error) -> Self {
        match error {
            carom_service::Error::Refused(refusal) => refusal.into(),
            carom_service::Error::Engine(error) => error.into(),
        }
    }
}
