//! Answers an edge's request for changes: checks which history it has followed, takes its confirmation, and says what follows.

use std::time::Duration;

use carom_wire::{Commit, FeedReply, FeedRequest, MAX_WAIT_MS};
use jiff::Timestamp;
use tokio::time::{Instant, timeout_at};

use crate::control::App;
use crate::http::Problem;
use crate::limits::{DEFAULT_FEED_BYTES, FEED_BYTES};
use crate::store::{Changes, ChangesQuery, Log, Membership, Result};

/// In a burst of creates, a reply for each commit would cost every edge a sync for each. New links need no hurry, as a
/// barrier fetches them, so they are gathered for a moment, unless a receipt is waiting.
const BURST_ENTRIES: usize = 8;
const BURST_WAIT: Duration = Duration::from_millis(50);

/// Holds the request for up to its `wait_ms` while there is nothing to tell.
pub async fn answer(app: &App, request: &FeedRequest) -> std::result::Result<FeedReply, Problem> {
    let arrived = Instant::now();
    let deadline = arrived + Duration::from_millis(request.wait_ms.min(MAX_WAIT_MS).into());
    let (mut hints, mut offers) = (app.store.hints(), app.publisher.offers());
    // An edge is registered before the head is read, so a receipt either waits for it or covers a change that it gets.
    if let Some(report) = &request.report {
        app.fleet.hear(report).await?;
    }
    let (mut is_last_look, mut may_recall, mut unconfirmed) = (request.wait_ms == 0, true, request.report.as_ref());
    loop {
        let Some(Changes { log, entries, fills, .. }) = read_unless_rewound(app, request).await? else { continue };
        let needs_snapshot = request.epoch != log.head.epoch || request.applied < log.trimmed;
        if let Some(report) = unconfirmed.take() {
            // The log cannot show whose history an edge has followed that is from before its start.
            app.fleet.confirm(report, (!needs_snapshot).then_some(log.head));
        }
        let withheld = request.lookups.iter().zip(&fills).filter(|(_, fill)| fill.is_withheld);
        let withheld: Vec<_> = withheld.map(|(key, _)| key.to_vec()).collect();
        if !withheld.is_empty() && std::mem::take(&mut may_recall) {
            app.archive.recall_for_visitors(withheld).await;
            continue;
        }
        let entries = if needs_snapshot { Vec::new() } else { entries };
        let has_room = entries.last().is_some_and(|last| last.sequence == log.head.sequence);
        let lacks_site = !needs_snapshot && request.site != Some(log.site);
        if !is_last_look && entries.len() >= BURST_ENTRIES && has_room {
            is_last_look = true;
            let _ = timeout_at(arrived + BURST_WAIT, app.fleet.wanted_beyond(request.applied)).await;
        } else if is_last_look || needs_snapshot || lacks_site || !entries.is_empty() {
            let mut reply = FeedReply { entries, fills, ..reply_head(app, request, log, needs_snapshot) };
            if lacks_site && !add_site(app, request, log, &mut reply).await? {
                continue;
            } else if let Some(report) = &request.report {
                app.fleet.note_head_sent(&report.name, reply.head);
            }
            return Ok(reply);
        } else {
            is_last_look = tokio::select! {
                hint = timeout_at(deadline, hints.changed()) => !matches!(hint, Ok(Ok(()))),
                _ = offers.changed() => true,
            };
        }
    }
}

fn budget_bytes(request: &FeedRequest) -> usize {
    request.budget_bytes.map_or(DEFAULT_FEED_BYTES, |bytes| bytes as usize).clamp(1, FEED_BYTES)
}

/// Reads what follows the edge's position. If the store lacks a commit that the edge has seen, or that is in the snapshot
/// which the edge is about to be offered, this starts a new epoch and gives `None`. All edges then start afresh.
async fn read_unless_rewound(app: &App, request: &FeedRequest) -> Result<Option<Changes>> {
    let is_new = |id: u64| request.report.as_ref().is_some_and(|report| report.snapshot_id != id);
    let offered = app.publisher.current().filter(|snapshot| is_new(snapshot.id)).and_then(|snapshot| {
        let read = snapshot.read_through?;
        Some((snapshot.lineage.epoch, Commit { sequence: read.sequence, stamp: read.stamp }))
    });
    let query = ChangesQuery {
        // An edge without a snapshot has no use for entries.
        after: if request.epoch == 0 { u64::MAX } else { request.applied },
        budget_bytes: budget_bytes(request),
        lookups: request.lookups.clone(),
        commits: request.commits.iter().copied().chain(offered.map(|(_, commit)| commit)).collect(),
    };
    let changes = app.store.read_feed(query).await?;
    let Log { head, trimmed, .. } = changes.log;
    let of_edge = match request.commits.iter().map(|&commit| changes.membership(commit)).max() {
        _ if request.epoch != head.epoch => Membership::Kept,
        _ if request.applied > head.sequence => Membership::Lost,
        // An edge that is so far behind drops all that it holds anyway.
        Some(Membership::Trimmed) if request.applied < trimmed => Membership::Kept,
        worst => worst.unwrap_or(Membership::Kept),
    };
    let is_lost = of_edge == Membership::Lost
        || offered.is_some_and(|(epoch, commit)| epoch == head.epoch && changes.membership(commit) == Membership::Lost);
    if is_lost {
        tracing::error!(
            "the store has gone back in time without `carom restore`, and its later changes are lost, revocations \
             included: a new epoch starts"
        );
    } else if of_edge == Membership::Trimmed {
        tracing::warn!("the log is too short to show that an edge has followed it: a new epoch starts");
    } else {
        return Ok(Some(changes));
    }
    app.store.leave_epoch(head.epoch, is_lost.then(|| Timestamp::now().as_millisecond())).await?;
    app.allocator.discard_blocks().await;
    app.publisher.wake();
    Ok(None)
}

/// Where the log stands, and which snapshot is on offer.
fn reply_head(app: &App, request: &FeedRequest, log: Log, needs_snapshot: bool) -> FeedReply {
    let (snapshot, snapshot_url) = app.publisher.offer(log, needs_snapshot).unzip();
    let is_new = request.report.as_ref().zip(snapshot).is_some_and(|(report, offer)| report.snapshot_id != offer.id);
    let keys = Some(app.ticket_keys.current())
        .filter(|keys| keys.id != 0 && request.ticket_keys.is_some_and(|id| id != keys.id));
    FeedReply {
        ticket_keys: keys.as_deref().cloned(),
        origin: app.origin,
        epoch: log.head.epoch,
        head: log.head.sequence,
        head_stamp: Some(log.head.stamp),
        needs_snapshot,
        snapshot,
        snapshot_url: snapshot_url.flatten().filter(|_| is_new),
        ..FeedReply::default()
    }
}

/// Tells the edge what the site is now, and gives it the items that it has asked for. False if the site has changed
/// again since `log` was read.
async fn add_site(app: &App, request: &FeedRequest, log: Log, reply: &mut FeedReply) -> Result<bool> {
    if request.budget_bytes.is_none() {
        reply.site = Some(app.store.site().await?);
        return Ok(true);
    }
    let Some(site) = app.site.items_as_of(log, &*app.store).await? else { return Ok(false) };
    let mut size_bytes = 0;
    for item in request.wanted_items.iter().filter_map(|digest| site.items.get(digest)) {
        if size_bytes >= budget_bytes(request) {
            // The edge applies no entry before it has the whole site.
            reply.entries.clear();
            break;
        }
        size_bytes += item.len();
        reply.site_items.push(item.clone());
    }
    reply.site_index = Some(site.index.clone());
    Ok(true)
}
