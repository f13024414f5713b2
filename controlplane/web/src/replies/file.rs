//! A reply whose body is a file.

use std::io::SeekFrom;

use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::Response;
use tokio::io::AsyncSeekExt;
use tokio_util::io::ReaderStream;

use crate::problem::Problem;

/// Streams a file from `offset`, or whole if it is not that long.
pub async fn send_file(mut file: tokio::fs::File, offset: u64) -> Result<Response, Problem> {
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
