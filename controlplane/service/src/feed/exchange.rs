//! Answers an edge's request for changes: checks which history it has followed, takes its confirmation, and says what follows.

use std::sync::Arc;
use std::time::Duration;

use carom_engines::Clock;
use carom_model::feed::{Changes, ChangesQuery, Divergence, Log};
use carom_model::limits::{BURST_ENTRIES, BURST_WAIT, DEFAULT_FEED_BYTES, FEED_BYTES, HEAD_POLL};
use carom_store::{ChangeLog, Put};
use carom_wire::{Commit, FeedReply, FeedRequest, MAX_WAIT_MS, Sequence};
use tokio::time::{Instant, sleep, timeout_at};

use super::fleet::Fleet;
use super::publisher::Publisher;
use super::tail::{Reading, Tail};
use super::ticket_keys::TicketKeys;
use crate::Result;
use crate::archive::Archive;
use crate::codes::Allocator;
use crate::site::Site;

pub struct Feed {
    pub log: Arc<dyn ChangeLog>,
    pub tail: Tail,
    pub fleet: Arc<Fleet>,
    pub publisher: Arc<Publisher>,
    pub site: Arc<Site>,
    pub archive: Arc<Archive>,
    pub ticket_keys: Arc<TicketKeys>,
    /// Its ids are discarded when a new epoch starts.
    pub allocator: Arc<Allocator>,
    pub clock: Clock,
}

impl Feed {
    /// Holds the request for up to its `wait_ms` while there is nothing to tell.
    pub async fn answer(&self, request: &FeedRequest) -> Result<FeedReply> {
        let mut offers = self.publisher.offers();
        // An edge is registered before the head is read, so a receipt either waits for it or covers a change that it gets.
        if let Some(report) = &request.report {
            self.fleet.hear(report).await?;
        }
        let (arrived, applied) = (Instant::now(), Sequence(request.applied));
        let deadline = arrived + Duration::from_millis(request.wait_ms.min(MAX_WAIT_MS).into());
        // The reply makes the edge fresh, so its head must have been read after the request arrived. Any read is good
        // enough to decide to wait. This is set once the wait is over.
        let mut reply_since = (request.wait_ms == 0).then_some(arrived);
        let (mut is_first_look, mut may_recall) = (true, !request.skips_archive);
        loop {
            let Some(Reading { changes, began }) = self.read_unless_rewound(request, reply_since).await? else {
                continue;
            };
            let (Changes { log, entries, fills, .. }, is_first_look) = (changes, std::mem::take(&mut is_first_look));
            let needs_snapshot = request.epoch != log.head.epoch || applied < log.trimmed;
            if let Some(report) = request.report.as_ref().filter(|_| is_first_look) {
                // If the edge is further behind than the log reaches, nothing shows that it has followed this store's history.
                self.fleet.confirm(report, (!needs_snapshot).then_some(log.head));
            }
            let withheld = request.lookups.iter().zip(&fills).filter(|(_, fill)| fill.is_withheld);
            let withheld: Vec<_> = withheld.map(|(key, _)| key.to_vec()).collect();
            if !withheld.is_empty() && std::mem::take(&mut may_recall) {
                self.archive.recall_for_visitors(withheld).await;
                continue;
            }
            let entries = if needs_snapshot { Vec::new() } else { entries };
            let has_room = entries.last().is_some_and(|last| last.sequence == log.head.sequence.0);
            let lacks_site = !needs_snapshot && request.site != Some(log.site.0);
            let is_burst = is_first_look && has_room && entries.len() >= BURST_ENTRIES;
            if reply_since.is_none() && !needs_snapshot && !lacks_site && entries.is_empty() {
                reply_since = tokio::select! {
                    moved = timeout_at(deadline, self.tail.moved_after(began, log.head)) => moved.err().map(|_| arrived),
                    _ = offers.changed() => Some(arrived),
                };
            } else if reply_since.is_none() && (began < arrived || is_burst) {
                if is_burst {
                    let _ = timeout_at(arrived + BURST_WAIT, self.fleet.wanted_beyond(applied)).await;
                }
                reply_since = Some(arrived);
            } else {
                let reply = FeedReply { entries, fills, ..self.reply_head(request, log, needs_snapshot) };
                let reply = if lacks_site { self.with_site(request, log, reply).await? } else { Some(reply) };
                let Some(reply) = reply else {
                    reply_since = Some(Instant::now());
                    continue;
                };
                if let Some(report) = &request.report {
                    self.fleet.note_head_sent(&report.name, log.head.sequence);
                }
                return Ok(reply);
            }
        }
    }

    /// Reads what follows the edge's position. If the store lacks a commit that the edge has seen, or that is in the snapshot
    /// which the edge is about to be offered, this starts a new epoch and returns `None`. All edges then start afresh.
    async fn read_unless_rewound(&self, request: &FeedRequest, since: Option<Instant>) -> Result<Option<Reading>> {
        let is_new = |id: u64| request.report.as_ref().is_some_and(|report| report.snapshot_id != id);
        let offered = self.publisher.current().filter(|snapshot| is_new(snapshot.id)).and_then(|snapshot| {
            let read = snapshot.read_through?;
            Some((snapshot.lineage.epoch, Commit { sequence: read.sequence, stamp: read.stamp }))
        });
        let query = ChangesQuery {
            // An edge without a snapshot has no use for entries.
            after: if request.epoch == 0 { Sequence::MAX } else { Sequence(request.applied) },
            budget_bytes: budget_bytes(request),
            lookups: request.lookups.clone(),
            commits: request.commits.iter().copied().chain(offered.map(|(_, commit)| commit)).collect(),
        };
        let Reading { changes, began } = self.tail.changes(request.epoch, query, since).await?;
        let epoch = changes.log.head.epoch;
        let (applied, seen) =
            if request.epoch == epoch { (request.applied, &request.commits[..]) } else { (0, &[][..]) };
        let offered = offered.filter(|offered| offered.0 == epoch).map(|(_, commit)| commit);
        let Some(divergence) = changes.divergence(Sequence(applied), seen, offered) else {
            return Ok(Some(Reading { changes, began }));
        };
        let rewound_at_ms = (divergence != Divergence::Unproven).then(|| self.clock.millisecond());
        if self.log.leave_epoch(epoch, divergence.holds_below(), rewound_at_ms).await? == Put::Rejected {
            // The head that was read was out of date. The next read may be, too.
            sleep(HEAD_POLL).await;
            return Ok(None);
        } else if divergence == Divergence::Unproven {
            tracing::warn!("the log is too short to show that an edge has followed it: a new epoch starts");
        } else {
            tracing::error!(
                "the store has gone back in time without `carom restore`, and its later changes are lost, revocations \
                 included: a new epoch starts"
            );
        }
        self.allocator.discard_blocks().await;
        self.publisher.wake();
        Ok(None)
    }

    /// Where the log stands, and which snapshot is on offer.
    fn reply_head(&self, request: &FeedRequest, log: Log, needs_snapshot: bool) -> FeedReply {
        let (snapshot, snapshot_url) = self.publisher.offer(log, needs_snapshot).unzip();
        let is_new = request.report.as_ref().zip(snapshot).is_some_and(|(edge, offer)| edge.snapshot_id != offer.id);
        let keys = Some(self.ticket_keys.current())
            .filter(|keys| keys.id != 0 && request.ticket_keys.is_some_and(|id| id != keys.id));
        FeedReply {
            ticket_keys: keys.as_deref().cloned(),
            origin: self.publisher.sources.origin,
            epoch: log.head.epoch,
            head: log.head.sequence.0,
            head_stamp: Some(log.head.stamp),
            needs_snapshot,
            snapshot,
            snapshot_url: snapshot_url.flatten().filter(|_| is_new),
            ..FeedReply::default()
        }
    }

    /// Tells the edge what the site is now, and gives it the items that it has asked for. `None` if the site has changed
    /// again since `log` was read.
    async fn with_site(&self, request: &FeedRequest, log: Log, mut reply: FeedReply) -> Result<Option<FeedReply>> {
        if request.budget_bytes.is_none() {
            // An edge of version 0.1 takes the whole site at once.
            return Ok(Some(FeedReply { site: Some(self.site.read().await?), ..reply }));
        }
        let Some(site) = self.site.items_as_of(log).await? else { return Ok(None) };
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
        Ok(Some(reply))
    }
}

fn budget_bytes(request: &FeedRequest) -> usize {
    request.budget_bytes.map_or(DEFAULT_FEED_BYTES, |bytes| bytes as usize).clamp(1, FEED_BYTES)
}
