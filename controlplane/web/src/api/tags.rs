//! The routes that list and rename tags.

use std::sync::Arc;

use axum::Json;
use axum::response::Response;
use carom_model::access::Caller;
use carom_model::bulk::Tally;
use carom_service::feed::Fleet;
use carom_service::tags::Tags;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::bulk::present;
use crate::extract::{JsonBody, PathText, Query};
use crate::problem::Result;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct TagsQuery {
    /// Only this owner's links. Useful to an admin, who otherwise sees all.
    owner: Option<String>,
    /// `true` counts only the newest 2,000 links, which is quick however many there are.
    newest: Option<bool>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Tag)]
pub struct TagView {
    pub name: String,
    /// How many links have it.
    pub links: u64,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct TagList {
    pub tags: Vec<TagView>,
}

/// List the tags in use
#[utoipa::path(get, path = "/v1/tags", tag = "links", params(TagsQuery), responses((status = 200, description = "By name, up to 10,000.", body = TagList)))]
pub async fn list_tags(tags: Arc<Tags>, caller: Caller, Query(query): Query<TagsQuery>) -> Result<Json<TagList>> {
    let counts = tags.counts(&caller, query.owner.as_deref(), query.newest == Some(true)).await?;
    Ok(Json(TagList { tags: counts.into_iter().map(|(name, links)| TagView { name, links }).collect() }))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct OwnerQuery {
    /// Only on this owner's links. An admin otherwise renames it on all.
    owner: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewTagName {
    /// If another tag has it, the two become one.
    name: String,
}

/// Rename a tag
///
/// It keeps its clicks and its shared stats. This is a bulk change, and answers as one.
#[utoipa::path(patch, path = "/v1/tags/{tag}", tag = "links", params(("tag" = String, Path), OwnerQuery), request_body = NewTagName,
    responses(
        (status = 200, description = "It is done. The reply has a receipt.", body = Tally),
        (status = 202, description = "It takes longer than 20 seconds, and goes on. Ask at the reply's `Location`.", body = Tally)))]
pub async fn rename_tag(
    tags: Arc<Tags>,
    fleet: Arc<Fleet>,
    caller: Caller,
    PathText(tag): PathText,
    Query(query): Query<OwnerQuery>,
    body: Result<JsonBody<NewTagName>>,
) -> Result<Response> {
    caller.require_writer()?;
    present(&fleet, tags.rename(&caller, query.owner.as_deref(), &tag, &body?.0.name).await?).await
}
