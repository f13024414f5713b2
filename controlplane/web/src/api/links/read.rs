//! The routes that get a link, list links, and show a link's history.

use std::sync::Arc;

use axum::Json;
use axum::response::{IntoResponse, Response};
use carom_engines::Clock;
use carom_model::access::Caller;
use carom_model::history::Revision;
use carom_model::limits::{COUNTED_LINKS, DEFAULT_PAGE_LINKS, HISTORY_VERSIONS, PAGE_BYTES, PAGE_LINKS, SEARCH_CHARS};
use carom_model::link::{LinkId, Status};
use carom_model::list::Filter;
use carom_service::links::{CountedLink, LinkReader};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use super::{DomainQuery, LinkView};
use crate::extract::{PathText, Query, given, in_range};
use crate::problem::{Problem, Result};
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
pub struct ListQuery {
    /// Words to look for in the code, the title and the target.
    q: Option<String>,
    tag: Option<String>,
    /// Further tags that a link must all have, with commas between them.
    tags: Option<String>,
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
    /// `true` adds `total` to the reply.
    total: Option<bool>,
}

#[derive(ToSchema)]
#[expect(dead_code, reason = "it describes a reply that is written an item at a time")]
struct LinkPage {
    links: Vec<LinkView>,
    /// The links on all pages. Counting stops at 10,001, which stands for any more.
    total: Option<u32>,
    /// `null` on the last page.
    next_cursor: Option<String>,
}

/// List links
#[utoipa::path(get, path = "/v1/links", tag = "links", params(ListQuery),
    responses((status = 200, description = "Newest first.", body = LinkPage)))]
pub async fn list_links(
    replies: Arc<Replies>,
    reader: Arc<LinkReader>,
    clock: Clock,
    caller: Caller,
    Query(query): Query<ListQuery>,
) -> Result<Response> {
    let domain = query.domain.as_deref().map(|name| reader.site.domains().id_of(Some(name))).transpose()?;
    let limit = in_range("limit", query.limit.unwrap_or(DEFAULT_PAGE_LINKS), 1..=PAGE_LINKS)?;
    let before_id = parse_cursor(&query.cursor, 16)?.map(LinkId);
    let owner = caller.owner_filter(query.owner.as_deref()).map(String::from);
    let mut reply = JsonList::begin(replies.room.buffer(&caller.owner, WhenFull::Refuse), "links").await?;
    if owner.as_ref().is_some_and(|owner| !caller.sees(owner)) {
        let total = (query.total == Some(true)).then(|| ("total", 0.into()));
        return reply.end(total.into_iter().chain([("next_cursor", Value::Null)])).await;
    }

    let now = clock.second();
    let listed =
        given(&query.tags).into_iter().flat_map(|tags| tags.split(',')).map(str::trim).filter(|tag| !tag.is_empty());
    let mut tags = given(&query.tag).into_iter().chain(listed).chain(caller.tag.as_deref()).map(String::from);
    let (text, tag, more_tags) = (query.q.clone().filter(|text| !text.trim().is_empty()), tags.next(), tags.collect());
    if text.as_ref().is_some_and(|text| text.chars().count() > SEARCH_CHARS) {
        return Err(Problem::invalid("q", format_args!("is longer than {SEARCH_CHARS} characters")));
    }
    let (status, limit_bytes) = (query.status, Some(PAGE_BYTES));
    // One more than is wanted tells whether there is a next page.
    let filter = Filter {
        after_id: None,
        domain,
        owner,
        text,
        tag,
        more_tags,
        status,
        before_id,
        limit: limit + 1,
        limit_bytes,
        now,
    };
    let mut total = (query.total == Some(true)).then_some(0);
    if let Some(total) = &mut total {
        reader
            .for_each(Filter { before_id: None, limit: COUNTED_LINKS + 1, ..filter.clone() }, |_| *total += 1)
            .await?;
    }
    let next_cursor = write_links(&reader, filter, &mut reply).await?.map(|id| format!("{:x}", id.0));
    reply
        .end(total.map(|total: u32| ("total", total.into())).into_iter().chain([("next_cursor", next_cursor.into())]))
        .await
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct TagList {
    pub tags: Vec<String>,
}

/// List the tags in use
///
/// Those of the newest 2,000 links that the key sees.
#[utoipa::path(get, path = "/v1/tags", tag = "links", responses((status = 200, description = "By name.", body = TagList)))]
pub async fn list_tags(reader: Arc<LinkReader>, caller: Caller) -> Result<Json<TagList>> {
    Ok(Json(TagList { tags: reader.names_in_use(&caller).await?.tags.into_iter().collect() }))
}

/// Writes one page, and reads large links a few at a time. `filter` asks for one link more than the page has. If that link
/// exists, this returns the id of the page's last link.
async fn write_links(reader: &LinkReader, mut filter: Filter, reply: &mut JsonList) -> Result<Option<LinkId>> {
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

fn parse_cursor(cursor: &Option<String>, radix: u32) -> Result<Option<i64>> {
    let number = given(cursor).map(|cursor| i64::from_str_radix(cursor, radix)).transpose();
    number.map_err(|_| Problem::invalid("cursor", "is not the next_cursor of an earlier page"))
}
