//! Bounds the memory of all replies together: few large ones are made at once, and they wait for readers in buffers.

mod buffer;
mod owner_queue;

use std::io::SeekFrom;
use std::path::Path;
use std::sync::Arc;

use axum::body::{Body, HttpBody};
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use carom_model::limits::{BATCH_BODY_BYTES, BATCHES, QUEUE_TIMEOUT};
use serde::Serialize;
use tokio::io::AsyncSeekExt;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio_util::io::ReaderStream;

pub use self::buffer::WhenFull;
use self::buffer::{Buffered, CHUNK_BYTES, ReplyBuffer, ReplyRoom};
use self::owner_queue::OwnerQueue;
use crate::problem::{Problem, Result};

pub struct Replies {
    pub(crate) reads: OwnerQueue,
    /// Apart from `reads`, since a page of the dashboard makes reads of its own while it has its place.
    pub(crate) pages: OwnerQueue,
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
    pub(crate) async fn place_for_a_batch(&self, body_bytes: Option<u64>) -> Result<SemaphorePermit<'_>> {
        let places =
            body_bytes.unwrap_or(u64::MAX).div_ceil((BATCH_BODY_BYTES / BATCHES) as u64).clamp(1, BATCHES as u64);
        let place = tokio::time::timeout(QUEUE_TIMEOUT, self.batches.acquire_many(places as u32)).await;
        place.ok().and_then(Result::ok).ok_or_else(|| Problem::unavailable("too many batches are under way"))
    }

    /// Makes a reply once its owner has a place in `queue`.
    pub(crate) async fn queued(
        &self,
        queue: &OwnerQueue,
        owner: &str,
        make: impl Future<Output = Response>,
    ) -> Result<Response> {
        let _place = queue.enter(owner).await?;
        self.buffered(make.await, owner, WhenFull::Refuse).await
    }

    /// Moves a large body that is whole in memory into a buffer. Small ones and streams stay as they are.
    pub(crate) async fn buffered(&self, response: Response, owner: &str, when_full: WhenFull) -> Result<Response> {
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
    pub async fn begin(mut buffer: ReplyBuffer, field: &str) -> Result<Self> {
        buffer.write(format!("{{\"{field}\":[").as_bytes()).await?;
        Ok(Self { buffer, is_empty: true })
    }

    pub async fn push(&mut self, item: impl Serialize) -> Result<()> {
        if !std::mem::take(&mut self.is_empty) {
            self.buffer.write(b",").await?;
        }
        self.buffer.write(&serde_json::to_vec(&item).map_err(Problem::unavailable)?).await
    }

    /// Ends the list, and the object with these further fields.
    pub async fn end(mut self, more: impl IntoIterator<Item = (&str, serde_json::Value)>) -> Result<Response> {
        let more: String = more.into_iter().map(|(name, value)| format!(",\"{name}\":{value}")).collect();
        self.buffer.write(format!("]{more}}}").as_bytes()).await?;
        let Buffered { body, size_bytes } = self.buffer.finish().await?;
        let fields = [
            (header::CONTENT_TYPE, HeaderValue::from_static("application/json")),
            (header::CONTENT_LENGTH, size_bytes.into()),
        ];
        Ok((fields, body).into_response())
    }
}

/// Streams a file from `offset`, or whole if it is not that long.
pub async fn send_file(mut file: tokio::fs::File, offset: u64) -> Result<Response> {
    let size_bytes = file.metadata().await.map_err(Problem::unavailable)?.len();
    let offset = if offset < size_bytes { offset } else { 0 };
    file.seek(SeekFrom::Start(offset)).await.map_err(Problem::unavailable)?;
    let mut response = Response::builder()
        .header(header::CONTENT_TYPE, "application/octet-stream")
        .header(header::CONTENT_LENGTH, size_bytes - offset);
    if offset > 0 {
        let range = format!("bytes {offset}-{}/{size_bytes}", size_bytes - 1);
        response = response.status(StatusCode::PARTIAL_CONTENT).header(header::CONTENT_RANGE, range);
    }
    response.body(Body::from_stream(ReaderStream::with_capacity(file, 256 << 10))).map_err(Problem::unavailable)
}
