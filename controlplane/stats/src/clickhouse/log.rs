//! Pages of the click log. The table is not in the order of counting, so a page searches a window of commits, which
//! widens until the page is full.

use carom_engines::Result;
use carom_link::Key;
use carom_model::click::ClickId;
use carom_model::limits::CLICK_SEARCH_TIME;
use tokio::time::Instant;

use super::client::Session;
use super::commits::PLACE_BITS;
use super::facts::{BOT, selected};
use super::ledger::{Stage, View};
use super::rolling::commits;
use super::rolls::Rolls;
use super::rowbinary::Reader;
use crate::question::OwnerId;
use crate::rollup::Visitors;
use crate::rows::{ClickPage, PageQuery, Row, Rows};
use crate::selection::Selection;

const WINDOW_COMMITS: usize = 100_000;
const WIDENING: u64 = 16;

const COLUMNS: &str = "id, time_ms, owner, kind, qr, device, browser, os, destination, visitor, weight, link, \
    arrayStringConcat(tags, '\\n'), country, referrer, utm_source, utm_medium, utm_campaign";

/// `None` if clicks that follow the query's cursor have lost their rows.
pub async fn page(
    session: Session<'_>,
    view: &View,
    selection: &Selection,
    query: PageQuery,
) -> Result<Option<ClickPage>> {
    let (began, gone) = (Instant::now(), Rolls::read(session).await?.gone());
    let after = query.after.unwrap_or(gone.through);
    if after < gone.through {
        return Ok(None);
    }
    let through = query.through.min(end_of(readable_through(session, view).await?));
    let (order, counted) = (if query.is_newest_first { "DESC" } else { "ASC" }, view.counted());
    let within = |(after, through): (ClickId, ClickId)| {
        let turns = format!("turn >= {} AND turn <= {}", after.0 >> PLACE_BITS, through.0 >> PLACE_BITS);
        format!("{turns} AND id > {} AND {counted}", after.0)
    };
    // A link's rows are found by the table's index, wherever they are.
    let mut window_clicks = if selection.link.is_some() { u64::MAX } else { query.limit as u64 };
    let (mut rows, mut left) = (Rows::default(), (after, through));
    while left.0 < left.1
        && rows.rows.len() < query.limit
        && (left == (after, through) || began.elapsed() < CLICK_SEARCH_TIME)
    {
        let mut window = left;
        if window_clicks < u64::MAX {
            let next =
                commits(session, &format!("{} ORDER BY turn {order} LIMIT {WINDOW_COMMITS}", within(left))).await?;
            // Most of the first commit may have been read already.
            let mut sums = next.iter().skip(1).scan(0, |sum, commit| Some((commit, *sum += commit.clicks, *sum)));
            let last =
                sums.find(|&(.., sum)| sum >= window_clicks).map(|found| found.0).or(next.get(WINDOW_COMMITS - 1));
            match last.map(|commit| commit.turn) {
                Some(turn) if query.is_newest_first => window.0 = window.0.max(end_of(turn - 1)),
                Some(turn) => window.1 = window.1.min(end_of(turn)),
                None => {}
            }
        }
        let (wanted, limit) = (selected(selection), query.limit - rows.rows.len());
        let sql = format!(
            "SELECT {COLUMNS} FROM clicks WHERE {} AND id <= {} AND {wanted} ORDER BY id {order} LIMIT {limit}",
            within(window),
            window.1.0
        );
        add(&mut rows, session.select(&sql).await?)?;
        left = if query.is_newest_first { (left.0, window.0) } else { (window.1, left.1) };
        window_clicks = window_clicks.saturating_mul(WIDENING);
    }
    let last_of_full_page = rows.rows.get(query.limit - 1).map(|last| last.id);
    let next = if query.is_newest_first { through } else { last_of_full_page.unwrap_or(left.0) };
    let rows_from_ms = gone.before_ms.max(view.state.rows_from_ms);
    Ok(Some(ClickPage { rows, next: next.max(after), has_more: next < through, rows_from_ms }))
}

fn end_of(turn: u64) -> ClickId {
    ClickId(((turn + 1) << PLACE_BITS) - 1)
}

/// The last number up to which this server has every commit, and no other can still be made.
async fn readable_through(session: Session<'_>, view: &View) -> Result<u64> {
    let settled = view.settled_through();
    let expected: Vec<_> =
        view.at_stage(Stage::Committed).filter(|(turn, one)| *turn <= settled && one.clicks > 0).collect();
    let Some((first, _)) = expected.first() else { return Ok(settled) };
    let found = commits(session, &format!("turn >= {first} ORDER BY turn")).await?;
    let is_absent = |(turn, _): &&(u64, _)| found.binary_search_by_key(turn, |commit| commit.turn).is_err();
    Ok(expected.iter().find(is_absent).map_or(settled, |(turn, _)| turn - 1))
}

fn add(all: &mut Rows, mut found: Reader) -> Result<()> {
    while found.has_more() {
        let mut row = Row::default();
        (row.id, row.time_ms, row.owner) =
            (ClickId(found.number::<8>()?), found.number::<8>()? as i64, OwnerId(found.number::<8>()?));
        let [kind, qr, device, browser, system, ..] = found.number::<5>()?.to_le_bytes();
        (row.is_bot, row.is_qr) = (u64::from(kind) == BOT, qr == 1);
        (row.device, row.browser, row.system, row.destination) = (device, browser, system, found.number::<2>()? as u16);
        let (visitor, was_moved) = (found.number::<8>()?, found.number::<8>()? == 0);
        row.visitor = if was_moved { visitor as u32 } else { Visitors::entry(visitor) };
        let link = found.bytes()?;
        let texts = [found.bytes()?, found.bytes()?, found.bytes()?, found.bytes()?, found.bytes()?, found.bytes()?];
        all.push_with_key(row, Key::from_bytes(&link), texts.each_ref().map(Vec::as_slice));
    }
    Ok(())
}
