//! Getting one link, and listing them.

use axum::Json;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use carom_link::{Code, DomainId};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::view::LinkView;
use super::{Link, Status};
use crate::control::App;
use crate::domains::Site;
use crate::http::{JsonList, PathText, Problem, Query, WhenFull};
use crate::keys::Caller;
use crate::limits::{DEFAULT_PAGE_LINKS, PAGE_BYTES, PAGE_LINKS, SEARCH_CHARS};
use crate::store::Filter;

pub fn router() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(get_link)).routes(routes!(list_links))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct DomainQuery {
    /// A domain other than the default one.
    pub domain: Option<String>,
}

impl DomainQuery {
    pub(super) fn resolve(&self, site: &Site) -> Result<DomainId, Problem> {
        site.domain(self.domain.as_deref())
    }
}

/// The link, if the caller may see it. Another owner's is as unknown as one that does not exist. It may be archived.
pub async fn visible_link(app: &App, caller: &Caller, code: &str, query: &DomainQuery) -> Result<Link, Problem> {
    let unknown = || Problem::not_found("code: there is no such link");
    let domain = query.resolve(&app.site)?;
    let link = app.store.link(domain, Code::parse(code).map_err(|_| unknown())?).await?;
    link.filter(|link| !link.is_erased() && caller.sees(&link.owner)).ok_or_else(unknown)
}

/// Get a link
#[utoipa::path(get, path = "/v1/links/{code}", tag = "links", params(("code" = String, Path), DomainQuery),
    responses((status = 200, description = "The link.", body = LinkView, headers(("ETag" = String, description = "Its version.")))))]
async fn get_link(
    State(app): State<App>,
    caller: Caller,
    PathText(code): PathText,
    Query(query): Query<DomainQuery>,
) -> Result<impl IntoResponse, Problem> {
    let mut link = visible_link(&app, &caller, &code, &query).await?;
    app.archive.read(vec![&mut link]).await?;
    let view = app.site.view(&link, app.stats.total(&link).await?, Timestamp::now().as_second());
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
    State(app): State<App>,
    caller: Caller,
    Query(query): Query<ListQuery>,
) -> Result<Response, Problem> {
    let domain = query.domain.as_deref().map(|name| app.site.domain(Some(name))).transpose()?;
    let limit = query.limit.unwrap_or(DEFAULT_PAGE_LINKS);
    if !(1..=PAGE_LINKS).contains(&limit) {
        return Err(Problem::invalid("limit", format_args!("must be from 1 to {PAGE_LINKS}")));
    }
    let given = |text: Option<String>| text.filter(|text| !text.is_empty());
    let before_id = given(query.cursor).map(|cursor| i64::from_str_radix(&cursor, 16)).transpose();
    let before_id = before_id.map_err(|_| Problem::invalid("cursor", "is not the next_cursor of an earlier page"))?;
    let owner = caller.owner_filter(query.owner.as_deref()).map(String::from);
    let mut reply = JsonList::begin(app.replies.room.buffer(&caller.owner, WhenFull::Refuse), "links").await?;
    if owner.as_ref().is_some_and(|owner| !caller.sees(owner)) {
        return reply.end(Some(("next_cursor", Value::Null))).await;
    }

    let now = Timestamp::now().as_second();
    let (text, tag) = (query.q.filter(|text| !text.trim().is_empty()), given(query.tag));
    if text.as_ref().is_some_and(|text| text.chars().count() > SEARCH_CHARS) {
        return Err(Problem::invalid("q", format_args!("is longer than {SEARCH_CHARS} characters")));
    }
    let (status, limit_bytes) = (query.status, Some(PAGE_BYTES));
    // One more than is wanted tells whether there is a next page.
    let filter =
        Filter { after_id: None, domain, owner, text, tag, status, before_id, limit: limit + 1, limit_bytes, now };
    let last_id = write_links(&app, filter, &mut reply).await?;
    reply.end(Some(("next_cursor", last_id.map(|id| format!("{id:x}")).into()))).await
}

/// Writes all but the last of the links that `filter` may find, reading large ones a part at a time. If that last one
/// exists, it gives the id of the one before it.
async fn write_links(app: &App, mut filter: Filter, reply: &mut JsonList) -> Result<Option<i64>, Problem> {
    loop {
        let mut links = app.store.list(filter.clone()).await?;
        let (may_have_more, has_next_page) = (filter.is_filled_by(&links), links.len() == filter.limit as usize);
        links.truncate(filter.limit as usize - 1);
        filter.limit -= links.len() as u32;
        filter.before_id = links.last().map(|last| last.id).or(filter.before_id);
        app.archive.read(links.iter_mut().collect()).await?;
        let totals = app.stats.totals(links.iter().map(Link::stats_key).collect()).await?;
        for (link, clicks) in links.into_iter().zip(totals) {
            reply.push(app.site.view(&link, clicks, filter.now)).await?;
        }
        if has_next_page {
            return Ok(filter.before_id);
        } else if !may_have_more {
            return Ok(None);
        }
    }
}
