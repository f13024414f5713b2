//! The route that shows who has changed a link, and when.

use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use carom_model::access::Caller;
use carom_model::history::Revision;
use carom_model::limits::HISTORY_VERSIONS;
use carom_service::links::LinkReader;
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::extract::{PathText, Query};
use crate::problem::Problem;
use crate::replies::{JsonList, Replies, WhenFull};
use crate::state::Services;

/// Revisions that are read from the store at a time. Each may hold two targets with their rules, of 64 KiB each.
const STEP_REVISIONS: u32 = 32;

pub fn router() -> OpenApiRouter<Services> {
    OpenApiRouter::new().routes(routes!(link_history))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct HistoryQuery {
    /// A domain other than the default one.
    domain: Option<String>,
    /// How many changes to give. All unless given.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<u32>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
}

#[derive(ToSchema)]
#[expect(dead_code, reason = "it describes a reply that is written an item at a time")]
struct History {
    /// Newest first: the latest thousand changes. The last page ends with the making of the link.
    history: Vec<Revision>,
    /// Left out on the last page.
    next_cursor: Option<String>,
}

/// A link's history
#[utoipa::path(get, path = "/v1/links/{code}/history", tag = "links", params(("code" = String, Path), HistoryQuery),
    responses((status = 200, description = "Who changed what, and when.", body = History)))]
async fn link_history(
    State(reader): State<Arc<LinkReader>>,
    State(replies): State<Arc<Replies>>,
    caller: Caller,
    PathText(code): PathText,
    Query(query): Query<HistoryQuery>,
) -> Result<Response, Problem> {
    if query.limit.is_some_and(|limit| !(1..=HISTORY_VERSIONS).contains(&limit.into())) {
        return Err(Problem::invalid("limit", format_args!("must be from 1 to {HISTORY_VERSIONS}")));
    }
    let cursor = query.cursor.filter(|cursor| !cursor.is_empty()).map(|cursor| cursor.parse::<i64>()).transpose();
    let cursor = cursor.map_err(|_| Problem::invalid("cursor", "is not the next_cursor of an earlier page"))?;
    let link = reader.visible(&caller, query.domain.as_deref(), &code).await?;

    let mut reply = JsonList::begin(replies.room.buffer(&caller.owner, WhenFull::Refuse), "history").await?;
    let (mut before_version, mut left) =
        (cursor.unwrap_or(i64::MAX).max(0).cast_unsigned(), query.limit.unwrap_or(u32::MAX));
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
