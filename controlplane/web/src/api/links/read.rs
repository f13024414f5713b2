//! The routes that get a link, and show its history.

use std::sync::Arc;

use axum::Json;
use axum::response::{IntoResponse, Response};
use carom_engines::Clock;
use carom_model::access::Caller;
use carom_model::history::Revision;
use carom_model::limits::HISTORY_VERSIONS;
use carom_service::links::{CountedLink, LinkReader};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::{DomainQuery, LinkView, parse_cursor};
use crate::extract::{PathText, Query, in_range};
use crate::problem::Result;
use crate::replies::{JsonList, Replies, WhenFull};

/// Revisions that are read from the store at a time. Each may hold two targets with their rules, of 64 KiB each.
const STEP_REVISIONS: u32 = 32;

/// Get a link
#[utoipa::path(get, path = "/v1/links/{code}", tag = "links", params(("code" = String, Path), DomainQuery),
    responses((status = 200, description = "The link.", body = LinkView, headers(("ETag" = String, description = "Its version.")))))]
pub async fn get_link(
    reader: Arc<LinkReader>,
    clock: Clock,
    caller: Caller,
    PathText(code): PathText,
    Query(query): Query<DomainQuery>,
) -> Result<impl IntoResponse> {
    let CountedLink { link, clicks } = reader.get(&caller, query.domain.as_deref(), &code).await?;
    let view = LinkView::new(&link, clicks, &reader.site.domains(), clock.second());
    Ok((view.etag(), Json(view)))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct HistoryQuery {
    /// A domain other than the default one.
    domain: Option<String>,
    /// How many changes to return. All unless given.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<u32>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
}

#[derive(ToSchema)]
#[expect(dead_code, reason = "it describes a reply that is written an item at a time")]
struct History {
    /// Newest first: the latest thousand changes. The last page ends with the link's creation.
    history: Vec<Revision>,
    /// Left out on the last page.
    next_cursor: Option<String>,
}

/// A link's history
#[utoipa::path(get, path = "/v1/links/{code}/history", tag = "links", params(("code" = String, Path), HistoryQuery),
    responses((status = 200, description = "Who changed what, and when.", body = History)))]
pub async fn link_history(
    reader: Arc<LinkReader>,
    replies: Arc<Replies>,
    caller: Caller,
    PathText(code): PathText,
    Query(query): Query<HistoryQuery>,
) -> Result<Response> {
    let limit = query.limit.map(|limit| in_range("limit", limit.into(), 1..=HISTORY_VERSIONS)).transpose()?;
    let cursor = parse_cursor(&query.cursor, 10)?;
    let link = reader.visible(&caller, query.domain.as_deref(), &code).await?;

    let mut reply = JsonList::begin(replies.room.buffer(&caller.owner, WhenFull::Refuse), "history").await?;
    let (mut before_version, mut left) = (cursor.unwrap_or(i64::MAX).max(0).cast_unsigned(), limit.unwrap_or(u64::MAX));
    loop {
        let revisions = reader.history(&link, before_version, STEP_REVISIONS).await?;
        let is_last_step = revisions.len() < STEP_REVISIONS as usize;
        for revision in revisions {
            if left == 0 {
                return reply.end(Some(("next_cursor", before_version.to_string().into()))).await;
            }
            (before_version, left) = (revision.version, left - 1);
            reply.push(revision).await?;
        }
        if is_last_step {
            break;
        }
    }
    reply.push(Revision::of_creation(&link)).await?;
    reply.end(None).await
}
