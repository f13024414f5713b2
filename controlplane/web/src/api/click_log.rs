//! The route that lists single clicks.

use std::sync::Arc;

use axum::response::Response;
use carom_model::access::Caller;
use carom_model::click::Click;
use carom_model::limits::{DEFAULT_PAGE_CLICKS, PAGE_CLICKS, SCAN_LINKS};
use carom_model::time::timestamp;
use carom_service::clicks::{ClickLog, Narrowing};
use carom_stats::{ClickPage, PageQuery, Selection};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::{IntoParams, ToSchema};

use super::stats::Seconds;
use super::stats::filters::{Filtered, Filters};
use crate::extract::{given, in_range};
use crate::problem::{Problem, Result};
use crate::replies::{JsonList, Replies, WhenFull};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ClicksQuery {
    /// An earlier page's `next_cursor`, or a click's `id`. Without it, from the oldest click that is kept.
    cursor: Option<String>,
    /// 100 unless given.
    #[param(minimum = 1, maximum = 10_000)]
    limit: Option<usize>,
    /// `newest` lists the last clicks that were counted, newest first. Its `next_cursor` leads to those that follow.
    #[param(inline)]
    order: Option<Order>,
    /// Only this link's clicks.
    code: Option<String>,
    /// The code's domain. Without a code, only the links of this domain.
    domain: Option<String>,
    /// Only clicks on links that had this tag at the time.
    tag: Option<String>,
    /// Only this owner's links. An admin otherwise sees all.
    owner: Option<String>,
    /// `false` for people only, and `true` for bots only.
    bot: Option<bool>,
    /// An RFC 3339 time, or a date in `tz`.
    from: Option<String>,
    /// An RFC 3339 time (exclusive), or a date in `tz` (inclusive).
    to: Option<String>,
    /// UTC unless given.
    tz: Option<String>,
}

#[derive(Deserialize, PartialEq, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Order {
    Oldest,
    Newest,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct ClickList {
    pub clicks: Vec<Click>,
    /// Goes on after this page, now or at any later time.
    pub next_cursor: String,
    /// False once the reader has caught up.
    pub has_more: bool,
    /// Where the range begins, if you have given one. It is later than you asked if earlier clicks have no rows.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub from: Option<Timestamp>,
}

/// List single clicks
///
/// In the order in which they were counted, bots included. A reader that keeps passing `next_cursor` on gets each click
/// once, late ones too.
#[utoipa::path(get, path = "/v1/clicks", tag = "stats", params(ClicksQuery, Filters), responses(
    (status = 200, description = "A page of clicks.", body = ClickList),
    (status = 410, description = "The clicks that follow the cursor are no longer kept.", body = Problem, content_type = "application/problem+json")))]
pub async fn list_clicks(
    log: Arc<ClickLog>,
    replies: Arc<Replies>,
    caller: Caller,
    Filtered(query, filters): Filtered<ClicksQuery>,
) -> Result<Response> {
    let limit = in_range("limit", query.limit.unwrap_or(DEFAULT_PAGE_CLICKS), 1..=PAGE_CLICKS)?;
    let cursor = given(&query.cursor).map(str::parse).transpose();
    let cursor = cursor.map_err(|()| Problem::invalid("cursor", "must be the next_cursor of an earlier page"))?;
    let Seconds { from, to, .. } = Seconds::parse([&query.from, &query.to, &query.tz], log.clock.now())?;
    let [code, domain, owner, tag] = [&query.code, &query.domain, &query.owner, &query.tag].map(given);
    let selection = Selection {
        times_ms: from.map_or(0, |from| from * 1000)..to.map_or(i64::MAX, |to| to * 1000),
        is_bot: query.bot,
        ..log.select(&caller, Narrowing { code, domain, owner, tag, filters }).await?
    };
    let page_query =
        PageQuery { is_newest_first: query.order == Some(Order::Newest), ..PageQuery::after(cursor, limit) };
    let ClickPage { rows, next, has_more, rows_from_ms } = log.page(selection, page_query).await?;
    let from = from.map(|from| timestamp(from.max(rows_from_ms / 1000)));
    let mut reply = JsonList::begin(replies.room.buffer(&caller.owner, WhenFull::Refuse), "clicks").await?;
    for some in rows.rows.chunks(SCAN_LINKS) {
        for click in log.presenter.present(&rows, some).await?.into_iter().flatten() {
            reply.push(click).await?;
        }
    }
    reply.end([("next_cursor", next.to_string().into()), ("has_more", has_more.into()), ("from", json!(from))]).await
}
