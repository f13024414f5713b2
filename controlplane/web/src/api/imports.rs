//! The routes that import a file of links, and export links as a file.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use carom_formats::export::ExportFormat;
use carom_formats::{ImportEvent, ImportOptions, ImportTally, Reject};
use carom_model::access::Caller;
use carom_model::limits::PAGE_LINKS;
use carom_service::imports::{ExportCursor, ExportQuery, Exporter, Importer, UploadError};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Serialize;
use serde_json::{Map, Value};
use utoipa::ToSchema;

use crate::extract::{Query, next_part, unreadable};
use crate::problem::{Problem, Result};
use crate::replies::{Replies, WhenFull};

const JSON_LINES: &str = "application/x-ndjson";

#[derive(Default, Serialize, ToSchema)]
struct Imported {
    #[serde(flatten)]
    tally: ImportTally,
    notes: Vec<String>,
    /// The first thousand. `links` has the same limit.
    rejects: Vec<Reject>,
    #[schema(value_type = Vec<Object>)]
    links: Vec<Map<String, Value>>,
}

/// Import links
///
/// The body is the file itself, in any format that `carom import` reads. With `Accept: application/x-ndjson` the reply is
/// a stream of events, with the progress and every reject, which ends with `done` or `error`.
#[utoipa::path(post, path = "/v1/imports", tag = "moving", params(ImportOptions), request_body(content = String, content_type = "application/octet-stream"),
    responses((status = 200, description = "What became of the rows.", content((Imported = "application/json"), (ImportEvent = "application/x-ndjson")))))]
pub async fn import_file(
    importer: Arc<Importer>,
    caller: Caller,
    Query(options): Query<ImportOptions>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response> {
    let request = importer.authorize(caller, options)?;
    if headers.get(header::CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"multipart/")) {
        let cause = "must be the file itself and no form, as from `curl --data-binary @FILE`";
        return Err(Problem::invalid("body", cause));
    }
    let (mut upload, mut parts) = (importer.begin(request).await?, body.into_data_stream());
    while let Some(part) = next_part(&mut parts).await? {
        upload.write(&part.map_err(unreadable)?).await?;
    }
    let events = upload.run().await?;

    if headers.get(header::ACCEPT).is_some_and(|accept| accept == JSON_LINES) {
        let lines = events.map(|event| {
            let event = event.unwrap_or_else(|error| ImportEvent::Error { detail: Problem::from(error).detail });
            Ok::<_, Infallible>(serde_json::to_string(&event).unwrap_or_default() + "\n")
        });
        let headers = [("content-type", JSON_LINES), ("x-accel-buffering", "no")];
        return Ok((headers, Body::from_stream(lines)).into_response());
    }
    let (mut events, mut reply) = (pin!(events), Imported::default());
    while let Some(event) = events.next().await {
        match event? {
            ImportEvent::Note { text } => reply.notes.push(text),
            ImportEvent::Reject(reject) if reply.rejects.len() < PAGE_LINKS as usize => reply.rejects.push(reject),
            ImportEvent::Link { link } if reply.links.len() < PAGE_LINKS as usize => reply.links.push(link),
            ImportEvent::Done(tally) => reply.tally = tally,
            _ => {}
        }
    }
    Ok(Json(reply).into_response())
}

impl From<UploadError> for Problem {
    fn from(error: UploadError) -> Self {
        let status = match error {
            UploadError::Busy => StatusCode::SERVICE_UNAVAILABLE,
            UploadError::TooLarge { .. } => StatusCode::PAYLOAD_TOO_LARGE,
            UploadError::Unwritable(_) => StatusCode::INSUFFICIENT_STORAGE,
        };
        Self::new(status, error)
    }
}

/// Export links
///
/// All the links that the key sees, including dead ones, oldest first. A reply that breaks off lacks its last HTTP chunk.
#[utoipa::path(get, path = "/v1/export", tag = "moving", params(ExportQuery),
    responses((status = 200, description = "The links.", content((String = "text/csv"), (String = "application/x-ndjson")))))]
pub async fn export_links(
    exporter: Arc<Exporter>,
    replies: Arc<Replies>,
    caller: Caller,
    Query(query): Query<ExportQuery>,
) -> Result<Response> {
    let cursor = exporter.begin(&caller, query)?;
    let (kind, extension) = match cursor.format {
        ExportFormat::Csv => ("text/csv; charset=utf-8", "csv"),
        ExportFormat::Jsonl => (JSON_LINES, "jsonl"),
    };
    let pages = Pages { exporter, replies, owner: caller.owner };
    // The first page is read before the reply begins, so that an engine which is down gives a proper error.
    let (first, next) = pages.read(cursor).await?;
    let rest = stream::try_unfold((pages, next), |(pages, cursor)| async move {
        let Some(cursor) = cursor else { return Ok(None) };
        match pages.read(cursor).await {
            Ok((body, next)) => Ok(Some((body.into_data_stream(), (pages, next)))),
            Err(problem) => {
                tracing::warn!("an export breaks off: {}", problem.detail);
                Err(axum::Error::new(problem.detail))
            }
        }
    });
    let body = Body::from_stream(first.into_data_stream().chain(rest.try_flatten()));
    let name = format!("attachment; filename=\"carom-links.{extension}\"");
    Ok(([("content-type", kind), ("content-disposition", &name)], body).into_response())
}

/// Reads the pages of one export. Each page queues anew among its owner's reads, so a slow reader holds no place.
struct Pages {
    exporter: Arc<Exporter>,
    replies: Arc<Replies>,
    owner: String,
}

impl Pages {
    /// Returns the page at the cursor, and the cursor for the next if there is one.
    async fn read(&self, cursor: ExportCursor) -> Result<(Body, Option<ExportCursor>)> {
        let _place = self.replies.reads.enter(&self.owner).await?;
        let page = self.exporter.page(cursor).await?;
        let mut buffer = self.replies.room.buffer(&self.owner, WhenFull::Refuse);
        buffer.write(&page.bytes).await?;
        Ok((buffer.finish().await?.body, page.next))
    }
}
