//! Bounds the memory of all replies together: few large ones are made at once, and they wait for readers in buffers.

use std::path::Path;
use std::sync::Arc;

use axum::body::HttpBody;
use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderValue, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use serde::Serialize;

use super::Problem;
use super::owner_queue::OwnerQueue;
use super::reply_buffer::{Buffered, CHUNK_BYTES, ReplyBuffer, ReplyRoom, WhenFull};
use crate::control::App;
use crate::keys::Caller;

/// The routes at which a `GET` may scan a database or give megabytes. An export queues for each of its pages instead.
const COSTLY_READS: [&str; 8] = [
    "/v1/links",
    "/v1/links/{code}/history",
    "/v1/links/{code}/stats",
    "/v1/stats",
    "/v1/stats/unknown",
    "/v1/stats/delivery",
    "/v1/domains",
    "/v1/reports",
];

/// Stands for the owner of a reply that is made without asking whose it is. No owner has an empty name.
const ANY_OWNER: &str = "";

pub struct Replies {
    pub reads: OwnerQueue,
    /// Apart from `reads`, since a page of the dashboard makes reads of its own while it has its place.
    pages: OwnerQueue,
    pub room: Arc<ReplyRoom>,
}

impl Replies {
    /// What does not fit into memory is kept in `directory`.
    pub fn new(directory: &Path) -> Self {
        Self { reads: OwnerQueue::default(), pages: OwnerQueue::default(), room: Arc::new(ReplyRoom::new(directory)) }
    }

    /// Renders a page of the dashboard when it is the owner's turn.
    pub async fn page(&self, owner: &str, render: impl Future<Output = Response>) -> Response {
        self.in_turn(&self.pages, owner, render).await.into_response()
    }

    async fn in_turn(
        &self,
        queue: &OwnerQueue,
        owner: &str,
        make: impl Future<Output = Response>,
    ) -> Result<Response, Problem> {
        let _place = queue.enter(owner).await?;
        self.buffered(make.await, owner, WhenFull::Refuse).await
    }

    /// Moves a large body that is whole in memory into a buffer. Small ones and streams stay as they are.
    async fn buffered(&self, response: Response, owner: &str, when_full: WhenFull) -> Result<Response, Problem> {
        if response.body().size_hint().exact().is_none_or(|size_bytes| size_bytes <= CHUNK_BYTES as u64) {
            return Ok(response);
        }
        let ((mut parts, body), mut buffer) = (response.into_parts(), self.room.buffer(owner, when_full));
        buffer.write(&axum::body::to_bytes(body, usize::MAX).await.map_err(Problem::unavailable)?).await?;
        let Buffered { body, size_bytes } = buffer.finish().await?;
        parts.headers.insert(header::CONTENT_LENGTH, size_bytes.into());
        Ok(Response::from_parts(parts, body))
    }
}

/// A layer around every route of the API.
pub async fn bound_reply(
    State(app): State<App>,
    route: MatchedPath,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let (route, replies) = (route.as_str(), &app.replies);
    if !route.starts_with("/v1/") {
        return Ok(next.run(request).await);
    } else if request.method().is_safe() && COSTLY_READS.contains(&route) {
        let (parts, body) = request.into_parts();
        let caller = Caller::identify(&app, &parts.headers).await?;
        return replies.in_turn(&replies.reads, &caller.owner, next.run(Request::from_parts(parts, body))).await;
    } else if route == "/v1/imports" {
        replies.room.check(ANY_OWNER)?;
    }
    replies.buffered(next.run(request).await, ANY_OWNER, WhenFull::Keep).await
}

/// A JSON object that begins with a list, which is written an item at a time.
pub struct JsonList {
    buffer: ReplyBuffer,
    is_empty: bool,
}

impl JsonList {
    pub async fn begin(mut buffer: ReplyBuffer, field: &str) -> Result<Self, Problem> {
        buffer.write(format!("{{\"{field}\":[").as_bytes()).await?;
        Ok(Self { buffer, is_empty: true })
    }

    pub async fn push(&mut self, item: impl Serialize) -> Result<(), Problem> {
        if !std::mem::take(&mut self.is_empty) {
            self.buffer.write(b",").await?;
        }
        self.buffer.write(&serde_json::to_vec(&item).map_err(Problem::unavailable)?).await
    }

    /// Ends the list, and the object with one more field if that is given.
    pub async fn end(mut self, last_field: Option<(&str, serde_json::Value)>) -> Result<Response, Problem> {
        let last_field = last_field.map(|(name, value)| format!(",\"{name}\":{value}")).unwrap_or_default();
        self.buffer.write(format!("]{last_field}}}").as_bytes()).await?;
        let Buffered { body, size_bytes } = self.buffer.finish().await?;
        let fields = [
            (header::CONTENT_TYPE, HeaderValue::from_static("application/json")),
            (header::CONTENT_LENGTH, size_bytes.into()),
        ];
        Ok((fields, body).into_response())
    }
}
