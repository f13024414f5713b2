//! Bounds the memory of all replies together: few large ones are made at once, and they wait for readers in buffers.

mod buffer;
mod file;
mod owner_queue;

use std::path::Path;
use std::sync::Arc;

use axum::body::HttpBody;
use axum::http::{HeaderValue, header};
use axum::response::{IntoResponse, Response};
use carom_model::limits::{BATCH_BODY_BYTES, BATCHES, QUEUE_TIMEOUT};
use serde::Serialize;
use tokio::sync::{Semaphore, SemaphorePermit};

pub use self::buffer::WhenFull;
use self::buffer::{Buffered, CHUNK_BYTES, ReplyBuffer, ReplyRoom};
pub use self::file::send_file;
use self::owner_queue::OwnerQueue;
use crate::problem::Problem;

pub struct Replies {
    pub(crate) reads: OwnerQueue,
    /// Apart from `reads`, since a page of the dashboard makes reads of its own while it has its place.
    pages: OwnerQueue,
    pub(crate) room: Arc<ReplyRoom>,
    /// The places for requests with large bodies.
    batches: Semaphore,
}

impl Replies {
    /// What does not fit into memory is kept in `directory`.
    pub fn new(directory: &Path) -> Self {
        Self {
            reads: OwnerQueue::default(),
            pages: OwnerQueue::default(),
            room: Arc::new(ReplyRoom::new(directory)),
            batches: Semaphore::new(BATCHES),
        }
    }

    /// Waits until there is memory for a large request. A batch takes ten times its size, so a large one takes several
    /// places, and one of unknown size takes all.
    pub(crate) async fn place_for_a_batch(&self, body_bytes: Option<u64>) -> Result<SemaphorePermit<'_>, Problem> {
        let places =
            body_bytes.unwrap_or(u64::MAX).div_ceil((BATCH_BODY_BYTES / BATCHES) as u64).clamp(1, BATCHES as u64);
        let place = tokio::time::timeout(QUEUE_TIMEOUT, self.batches.acquire_many(places as u32)).await;
        place.ok().and_then(Result::ok).ok_or_else(|| Problem::unavailable("too many batches are under way"))
    }

    /// Renders a page of the dashboard, once its owner has a place in the queue of pages.
    pub(crate) async fn page(&self, owner: &str, render: impl Future<Output = Response>) -> Response {
        self.queued(&self.pages, owner, render).await.into_response()
    }

    /// Makes a reply once its owner has a place in `queue`.
    pub(crate) async fn queued(
        &self,
        queue: &OwnerQueue,
        owner: &str,
        make: impl Future<Output = Response>,
    ) -> Result<Response, Problem> {
        let _place = queue.enter(owner).await?;
        self.buffered(make.await, owner, WhenFull::Refuse).await
    }

    /// Moves a large body that is whole in memory into a buffer. Small ones and streams stay as they are.
    pub(crate) async fn buffered(
        &self,
        response: Response,
        owner: &str,
        when_full: WhenFull,
    ) -> Result<Response, Problem> {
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
