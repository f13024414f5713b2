//! Getting one link, and listing them.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use carom_engines::Clock;
use carom_model::access::Caller;
use carom_model::limits::{DEFAULT_PAGE_LINKS, PAGE_BYTES, PAGE_LINKS, SEARCH_CHARS};
use carom_model::link::{LinkId, Status};
use carom_model::list::Filter;
use carom_service::links::{CountedLink, LinkReader};
use serde::Deserialize;
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::DomainQuery;
use super::view::LinkView;
use crate::extract::{PathText, Query};
use crate::problem::Problem;
use crate::replies::{JsonList, Replies, WhenFull};
use crate::state::Services;

pub fn router() -> OpenApiRouter<Services> {
    OpenApiRouter::new().routes(routes!(get_link)).routes(routes!(list_links))
}

/// Get a link
#[utoipa::path(get, path = "/v1/links/{code}", tag = "links", params(("code" = String, Path), DomainQuery),
    responses((status = 200, description = "The link.", body = LinkView, headers(("ETag" = String, description = "Its version.")))))]
async fn get_link(
    State(reader): State<Arc<LinkReader>>,
    State(clock): State<Clock>,
    caller: Caller,
    PathText(code): PathText,
    Query(query): Query<DomainQuery>,
) -> Result<impl IntoResponse, Problem> {
    let CountedLink { link, clicks } = reader.get(&caller, query.domain.as_deref(), &code).await?;
    let view = LinkView::new(&link, clicks, &reader.site.domains(), clock.second());
    Ok((view.etag(), Json(view)))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct ListQuery {
    /// Words that the code, the title or the target holds.
    q: Option<String>,
    tag: Option<String>,
    status: Option<Status>,
    /// Only this owner's links. Useful to an admin, who otherwise sees all.
    owner: Option<String>,
    /// Only this domain's links.
    domain: Option<String>,
    /// 50 unless given.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<u32>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
}

#[derive(ToSchema)]
#[expect(dead_code, reason = "it describes a reply that is written an item at a time")]
struct LinkPage {
    links: Vec<LinkView>,
    /// `null` on the last page.
    next_cursor: Option<String>,
}

/// List links
#[utoipa::path(get, path = "/v1/links", tag = "links", params(ListQuery),
    responses((status = 200, description = "Newest first.", body = LinkPage)))]
async fn list_links(
    State(replies): State<Arc<Replies>>,
    State(reader): State<Arc<LinkReader>>,
    State(clock): State<Clock>,
    caller: Caller,
    Query(query): Query<ListQuery>,
) -> Result<Response, Problem> {
    let domain = query.domain.as_deref().map(|name| reader.site.domains().id_of(Some(name))).transpose()?;
    let limit = query.limit.unwrap_or(DEFAULT_PAGE_LINKS);
    if !(1..=PAGE_LINKS).contains(&limit) {
        return Err(Problem::invalid("limit", format_args!("must be from 1 to {PAGE_LINKS}")));
    }
    let given = |text: Option<String>| text.filter(|text| !text.is_empty());
    let before_id = given(query.cursor).map(|cursor| i64::from_str_radix(&cursor, 16).map(LinkId)).transpose();
    let before_id = before_id.map_err(|_| Problem::invalid("cursor", "is not the next_cursor of an earlier page"))?;
    let owner = caller.owner_filter(query.owner.as_deref()).map(String::from);
    let mut reply = JsonList::begin(replies.room.buffer(&caller.owner, WhenFull::Refuse), "links").await?;
    if owner.as_ref().is_some_and(|owner| !caller.sees(owner)) {
        return reply.end(Some(("next_cursor", Value::Null))).await;
    }

    let now = clock.second();
    let (text, tag) = (query.q.filter(|text| !text.trim().is_empty()), given(query.tag));
    if text.as_ref().is_some_and(|text| text.chars().count() > SEARCH_CHARS) {
        return Err(Problem::invalid("q", format_args!("is longer than {SEARCH_CHARS} characters")));
    }
    let (status, limit_bytes) = (query.status, Some(PAGE_BYTES));
    // One more than is wanted tells whether there is a next page.
    let filter =
        Filter { after_id: None, domain, owner, text, tag, status, before_id, limit: limit + 1, limit_bytes, now };
    let last_id = write_links(&reader, filter, &mut reply).await?;
    reply.end(Some(("next_cursor", last_id.map(|id| format!("{:x}", id.0)).into()))).await
}

/// Writes one page, and reads large links a few at a time. `filter` asks for one link more than the page has. If that link
/// exists, this returns the id of the page's last link.
async fn write_links(reader: &LinkReader, mut filter: Filter, reply: &mut JsonList) -> Result<Option<LinkId>, Problem> {
    loop {
        let mut links = reader.list(filter.clone()).await?;
        let (may_have_more, has_next_page) = (filter.is_filled_by(&links), links.len() == filter.limit as usize);
        links.truncate(filter.limit as usize - 1);
        filter.limit -= links.len() as u32;
        filter.before_id = links.last().map(|last| last.id).or(filter.before_id);
        let domains = reader.site.domains();
        for CountedLink { link, clicks } in reader.counted(links).await? {
            reply.push(LinkView::new(&link, clicks, &domains, filter.now)).await?;
        }
        if has_next_page {
            return Ok(filter.before_id);
        } else if !may_have_more {
            return Ok(None);
        }
    }
}
