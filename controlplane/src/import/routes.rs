//! The route that imports a file.

use std::convert::Infallible;
use std::fs::File;
use std::io;
use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde::Serialize;
use serde_json::{Map, Value};
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc;
use tokio::time::timeout;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{Event, ImportOptions, Reject, Tally, load};
use crate::control::App;
use crate::http::{Problem, Query, check_text};
use crate::keys::{Caller, Role};
use crate::limits::{BATCH_BODY_BYTES, IMPORT_BYTES, OWNER_CHARS, PAGE_LINKS, QUEUE_TIMEOUT, REQUEST_TIMEOUT};

const LINES: &str = "application/x-ndjson";

pub fn router() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(import_file))
}

#[derive(Default, Serialize, ToSchema)]
struct Imported {
    #[serde(flatten)]
    tally: Tally,
    notes: Vec<String>,
    /// The first thousand, as are `links`.
    rejects: Vec<Reject>,
    #[schema(value_type = Vec<Object>)]
    links: Vec<Map<String, Value>>,
}

/// Import links
///
/// The body is the file itself, in any format that `carom import` reads. With `Accept: application/x-ndjson` the reply is
/// a stream of events, with the progress and every reject, which ends with `done` or `error`.
#[utoipa::path(post, path = "/v1/imports", tag = "moving", params(ImportOptions), request_body(content = String, content_type = "application/octet-stream"),
    responses((status = 200, description = "What became of the rows.", content((Imported = "application/json"), (Event = "application/x-ndjson")))))]
async fn import_file(
    State(app): State<App>,
    caller: Caller,
    Query(mut options): Query<ImportOptions>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Problem> {
    caller.require_writer()?;
    options.owner = options.owner.map(|owner| check_text("owner", &owner, OWNER_CHARS)).transpose()?;
    if !app.members_may_import
        || options.create_domains
        || options.owner.as_ref().is_some_and(|owner| *owner != caller.owner)
    {
        caller.require_admin()?;
    }
    if headers.get(header::CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"multipart/")) {
        return Err(Problem::invalid(
            "body",
            "must be the file itself and no form, as from `curl --data-binary @FILE`",
        ));
    }
    let turn = timeout(QUEUE_TIMEOUT, app.imports.clone().acquire_owned())
        .await
        .map_err(|_| Problem::unavailable("too many imports are under way"))?;
    let file =
        receive(&app, body, if caller.role == Role::Admin { IMPORT_BYTES } else { BATCH_BODY_BYTES as u64 }).await?;

    let (sender, mut events) = mpsc::channel(crate::limits::IMPORT_BACKLOG);
    // The place is free again when the import has ended and a slow reader has had all of its events.
    let turn = Arc::new(turn);
    let readers_turn = turn.clone();
    let loading = tokio::task::spawn_blocking(move || {
        // It stops when its caller has gone.
        let mut emit = |event| sender.blocking_send(event).map_err(|_| io::ErrorKind::BrokenPipe.into());
        (load::load(&app, &caller, &file, &options, &mut emit), turn).0
    });
    let outcome = async { loading.await.map_err(Problem::unavailable)? };
    if headers.get(header::ACCEPT).is_some_and(|accept| accept == LINES) {
        let last = async { outcome.await.map_or_else(|problem| Event::Error { detail: problem.detail }, Event::Done) };
        let events = stream::poll_fn(move |context| events.poll_recv(context)).chain(stream::once(last));
        let lines = events.map(move |event| {
            let _turn = &readers_turn;
            Ok::<_, Infallible>(serde_json::to_string(&event).unwrap_or_default() + "\n")
        });
        return Ok(([("content-type", LINES), ("x-accel-buffering", "no")], Body::from_stream(lines)).into_response());
    }
    let mut reply = Imported::default();
    while let Some(event) = events.recv().await {
        match event {
            Event::Note { text } => reply.notes.push(text),
            Event::Reject(reject) if reply.rejects.len() < PAGE_LINKS as usize => reply.rejects.push(reject),
            Event::Link { link } if reply.links.len() < PAGE_LINKS as usize => reply.links.push(link),
            _ => {}
        }
    }
    Ok(Json(Imported { tally: outcome.await?, ..reply }).into_response())
}

/// Into a file without a name.
async fn receive(app: &App, body: Body, most_bytes: u64) -> Result<File, Problem> {
    let unwritable = |error: io::Error| {
        Problem::new(StatusCode::INSUFFICIENT_STORAGE, format!("the file cannot be kept while it is read: {error}"))
    };
    let mut file = tokio::io::BufWriter::with_capacity(
        1 << 20,
        tokio::fs::File::from(tempfile::tempfile_in(&app.directory).map_err(unwritable)?),
    );
    let (mut parts, mut size_bytes) = (body.into_data_stream(), 0);
    while let Some(part) = timeout(REQUEST_TIMEOUT, parts.next())
        .await
        .map_err(|_| Problem::new(StatusCode::REQUEST_TIMEOUT, "the body has stopped arriving"))?
    {
        let part =
            part.map_err(|error| Problem::new(StatusCode::BAD_REQUEST, format!("the body cannot be read: {error}")))?;
        size_bytes += part.len() as u64;
        if size_bytes > most_bytes {
            return Err(Problem::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                format!("the file is larger than {} MiB", most_bytes >> 20),
            ));
        }
        file.write_all(&part).await.map_err(unwritable)?;
    }
    file.flush().await.map_err(unwritable)?;
    Ok(file.into_inner().into_std().await)
}
