//! The route that lists links.

use std::sync::Arc;

use axum::response::Response;
use carom_engines::Clock;
use carom_model::access::Caller;
use carom_model::limits::{DEFAULT_PAGE_LINKS, MOST_COUNTED_LINKS, PAGE_BYTES, PAGE_LINKS, RECENT_CLICKS_LINKS};
use carom_model::link::{Link, LinkId, Status};
use carom_model::list::{Filter, FilterInput};
use carom_service::links::{CountedLink, LinkReader, Rank};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::{LinkView, parse_cursor, unknown_cursor};
use crate::extract::{Query, given, in_range};
use crate::problem::Result;
use crate::replies::{JsonList, Replies, WhenFull};

/// The links that are read at a time by their ids. The largest take 16 MiB together.
const STEP_LINKS: usize = 200;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ListQuery {
    /// Words to look for in the code, the title and the target.
    q: Option<String>,
    tag: Option<String>,
    /// Further tags that a link must all have, with commas between them.
    tags: Option<String>,
    /// `NAME:VALUE`, which a link's metadata must have.
    metadata: Option<String>,
    status: Option<Status>,
    /// Only this owner's links. Useful to an admin, who otherwise sees all.
    owner: Option<String>,
    /// Only this domain's links.
    domain: Option<String>,
    /// `newest` unless given. `clicks` sorts the newest 10,000 links that match, and adds older ones that are among the
    /// 250 most clicked.
    #[param(inline)]
    sort: Option<Order>,
    /// 50 unless given.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<u32>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
    /// `true` adds `total` to the reply.
    count: Option<bool>,
    /// Counting stops at one more than this, which stands for any more. 1,000,000 unless given.
    #[param(minimum = 1, maximum = 1_000_000)]
    count_limit: Option<u32>,
    /// `true` adds `recent_clicks` to each link, unless the stats take over 2 seconds. It needs a `limit` of at most 100.
    recent: Option<bool>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Order {
    Newest,
    Clicks,
}

#[derive(ToSchema)]
#[expect(dead_code, reason = "it describes a reply that is written an item at a time")]
struct LinkPage {
    links: Vec<LinkView>,
    /// The links on all pages.
    total: Option<u32>,
    /// `null` on the last page.
    next_cursor: Option<String>,
}

/// List links
#[utoipa::path(get, path = "/v1/links", tag = "links", params(ListQuery),
    responses((status = 200, description = "Newest first, unless they are sorted by clicks.", body = LinkPage)))]
pub async fn list_links(
    replies: Arc<Replies>,
    reader: Arc<LinkReader>,
    clock: Clock,
    caller: Caller,
    Query(query): Query<ListQuery>,
) -> Result<Response> {
    let ListQuery { q, tag, tags, metadata, status, owner, domain, sort, limit, cursor, count, count_limit, recent } =
        query;
    let (now, shows_recent) = (clock.second(), recent == Some(true));
    let filter =
        FilterInput { q, tag, tags, metadata, status, owner, domain }.check(&caller, &reader.site.domains(), now)?;
    let limit = in_range(
        "limit",
        limit.unwrap_or(DEFAULT_PAGE_LINKS),
        1..=if shows_recent { RECENT_CLICKS_LINKS } else { PAGE_LINKS },
    )?;
    let count_limit = in_range("count_limit", count_limit.unwrap_or(MOST_COUNTED_LINKS), 1..=MOST_COUNTED_LINKS)?;
    let reply = JsonList::begin(replies.room.buffer(&caller.owner, WhenFull::Refuse), "links").await?;
    let mut page = PageWriter { reader: &reader, reply, now, shows_recent };

    let (mut total, mut next_cursor) = ((count == Some(true)).then_some(0_u32), None);
    if let Some(filter) = filter {
        // One more than is wanted tells whether there is a next page.
        let filter = Filter { limit: limit + 1, limit_bytes: Some(PAGE_BYTES), ..filter };
        if let Some(total) = &mut total {
            reader.for_each(Filter { limit: count_limit + 1, ..filter.clone() }, |_| *total += 1).await?;
        }
        next_cursor = match sort {
            Some(Order::Clicks) => page.write_most_clicked(&filter, &cursor).await?,
            _ => page.write_newest(Filter { before_id: parse_cursor(&cursor, 16)?.map(LinkId), ..filter }).await?,
        };
    }
    page.reply
        .end(total.map(|total| ("total", total.into())).into_iter().chain([("next_cursor", next_cursor.into())]))
        .await
}

/// Each way to write a page takes a filter that asks for one link more than the page has, and returns the next cursor.
struct PageWriter<'a> {
    reader: &'a LinkReader,
    reply: JsonList,
    now: i64,
    shows_recent: bool,
}

impl PageWriter<'_> {
    /// It reads large links a few at a time.
    async fn write_newest(&mut self, mut filter: Filter) -> Result<Option<String>> {
        loop {
            let mut links = self.reader.list(filter.clone()).await?;
            let (may_have_more, has_next_page) = (filter.is_filled_by(&links), links.len() == filter.limit as usize);
            links.truncate(filter.limit as usize - 1);
            filter.limit -= links.len() as u32;
            filter.before_id = links.last().map(|last| last.id).or(filter.before_id);
            self.write(links).await?;
            if has_next_page {
                return Ok(filter.before_id.map(|id| format!("{:x}", id.0)));
            } else if !may_have_more {
                return Ok(None);
            }
        }
    }

    async fn write_most_clicked(&mut self, filter: &Filter, cursor: &Option<String>) -> Result<Option<String>> {
        let parse = |cursor: &str| -> Option<Rank> {
            let (clicks, id) = cursor.split_once('-')?;
            Some((clicks.parse().ok()?, LinkId(i64::from_str_radix(id, 16).ok()?)))
        };
        let below = given(cursor).map_or(Some((u64::MAX, LinkId::END)), parse).ok_or_else(unknown_cursor)?;
        let mut ranks: Vec<_> =
            self.reader.ranked(filter).await?.range(..below).rev().take(filter.limit as usize).copied().collect();
        let has_next_page = ranks.len() == filter.limit as usize;
        ranks.truncate(filter.limit as usize - 1);
        for step in ranks.chunks(STEP_LINKS) {
            let mut links = self.reader.by_ids(step.iter().map(|&(_, id)| id).collect()).await?;
            // One may have changed hands since it was ranked.
            links.retain(|link| filter.takes(link));
            self.write(links).await?;
        }
        Ok(ranks.last().filter(|_| has_next_page).map(|(clicks, id)| format!("{clicks}-{:x}", id.0)))
    }

    async fn write(&mut self, links: Vec<Link>) -> Result<()> {
        let recent = if self.shows_recent && !links.is_empty() {
            self.reader.recent_clicks(&links, self.now).await
        } else {
            None
        };
        let (domains, mut recent) = (self.reader.site.domains(), recent.unwrap_or_default().into_iter());
        for CountedLink { link, clicks } in self.reader.counted(links).await? {
            let recent_clicks = recent.next().map(Vec::from);
            self.reply.push(LinkView { recent_clicks, ..LinkView::new(&link, clicks, &domains, self.now) }).await?;
        }
        Ok(())
    }
}
