//! Applies the control plane's replies and snapshots to the edge's links. Nothing else changes them. It owns no socket,
//! file or clock.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use carom_link::{Key, KeyBuf, Record};
use carom_snapshot::Snapshot;
use carom_wire::{Commit, Entry, EntryKind, FeedReply, FeedRequest, Fill, MAX_COMMITS, Message, Sequence, Site};

use super::site_items::SiteItems;
use crate::clock::Uptime;
use crate::decide::Lookups;
use crate::handover::Position;
use crate::limits::{NEGATIVE_KEYS, NEGATIVE_TTL};
use crate::links::{CacheWriter, Generation, Links};

pub struct Replica {
    links: Arc<Links>,
    generation: Option<Arc<Generation>>,
    /// False until the edge has caught up once. A snapshot by itself may hold links that were revoked long ago.
    serving: bool,
    /// The control plane has refused this edge, and so does not wait for it to confirm revocations. If it served, it
    /// could redirect a link that is reported as revoked everywhere.
    is_rejected: bool,
    applied: Sequence,
    /// Entries that have been applied and not yet written to the journal.
    unjournaled: Vec<Entry>,
    /// The commits of the store that the edge's links were read from. Each request names them, so that the control
    /// plane notices if the store has lost one. The head in its reply then replaces them, since it was found to follow
    /// them all.
    pub(super) commits: Vec<Commit>,
    /// The control plane has told the edge to take a snapshot, perhaps without checking `commits`. So they must be
    /// named again, together with that snapshot's.
    has_unchecked_commits: bool,
    /// The oldest head of the log that the edge has been told of and has not reached.
    awaited: Option<AwaitedHead>,
    pub(super) site: SiteItems,
    cache_bytes: u64,
    cache_writer: Option<CacheWriter>,
    /// The negative cache. It is indexed by the case-folded key, so that a change in any spelling removes the entry.
    negatives: HashMap<KeyBuf, AbsentKey>,
    negative_order: VecDeque<KeyBuf>,
}

#[derive(Clone, Copy)]
struct AwaitedHead {
    sequence: Sequence,
    asked_at: Uptime,
}

/// A key that the store did not have when it was looked up.
struct AbsentKey {
    exact: Bytes,
    expires: Uptime,
}

/// Where the edge stands after it has applied a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Applied {
    /// It has every change up to the reply's head.
    CaughtUp,
    /// More changes or site items must be fetched.
    Behind,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FeedError {
    #[error("the edge needs a new snapshot")]
    NeedsSnapshot,
    /// A control plane that has lost its disk must not take the edges' links with it.
    #[error(
        "the control plane holds another installation's links than this edge does; restore its data, \
         or empty this edge's data directory to start afresh"
    )]
    OtherInstallation,
    #[error("change {0} is of type {1}, which this edge does not know: upgrade the edge")]
    UnknownKind(Sequence, i32),
    #[error("change {0} is malformed or out of order")]
    Malformed(Sequence),
}

impl Replica {
    pub fn new(links: Arc<Links>, cache_bytes: u64) -> Self {
        Self {
            links,
            generation: None,
            serving: false,
            is_rejected: false,
            applied: Sequence::default(),
            unjournaled: Vec::new(),
            commits: Vec::new(),
            has_unchecked_commits: false,
            awaited: None,
            site: SiteItems::default(),
            cache_bytes,
            cache_writer: None,
            negatives: HashMap::new(),
            negative_order: VecDeque::new(),
        }
    }

    pub fn position(&self) -> Position {
        let epoch = self.generation.as_ref().map_or(0, |generation| generation.snapshot.summary().lineage.epoch);
        Position { epoch, sequence: self.applied.0 }
    }

    pub fn generation(&self) -> Option<&Arc<Generation>> {
        self.generation.as_ref()
    }

    pub fn is_serving(&self) -> bool {
        self.serving
    }

    pub fn start_serving(&mut self) {
        self.serving = true;
        self.links.publish(self.generation.clone());
    }

    /// An edge that the control plane has rejected answers 503, until it has been accepted and has caught up again.
    pub fn set_rejected(&mut self, is_rejected: bool) {
        self.is_rejected = is_rejected;
        if is_rejected {
            self.serving = false;
            self.links.publish(None);
        }
    }

    /// Forgets everything. This is for when the snapshot has proved to be damaged.
    pub fn discard(&mut self) {
        self.links.publish(None);
        *self = Self::new(self.links.clone(), self.cache_bytes);
    }

    pub fn take_unjournaled(&mut self) -> Vec<Entry> {
        std::mem::take(&mut self.unjournaled)
    }

    /// Returns how long the edge has known of a change that it has not applied.
    pub fn lag(&self, now: Uptime) -> Duration {
        self.awaited.map_or(Duration::ZERO, |head| now.since(head.asked_at))
    }

    /// Passes the current domains, certificates and challenges to the serving cores.
    pub(super) fn publish_site(&self) {
        match self.site.held.decode() {
            Ok(site) => self.links.publish_site(Arc::new(site)),
            Err(error) => {
                tracing::error!("the domains and certificates from the control plane cannot be read: {error}")
            }
        }
    }

    /// Whether a snapshot at this position in the feed is no older than the one in service.
    pub fn would_take(&self, epoch: u64, sequence: Sequence) -> bool {
        let held = self.generation.as_ref().map(|generation| generation.snapshot.summary().lineage);
        held.is_none_or(|held| held.epoch != epoch || Sequence(held.sequence) <= sequence)
    }

    /// Swaps in a verified snapshot, with an overlay of the changes that it may lack.
    pub fn install(&mut self, snapshot: Arc<Snapshot>) {
        let summary = *snapshot.summary();
        let (position, sequence) = (self.position(), Sequence(summary.lineage.sequence));
        let old =
            self.generation.take().filter(|_| position.epoch == summary.lineage.epoch && sequence <= self.applied);
        if old.is_none() {
            // The snapshot skips changes that would have invalidated entries of the caches, so the caches are dropped.
            (self.applied, self.cache_writer) = (sequence, None);
            self.unjournaled.clear();
            self.negatives.clear();
            self.commits.clear();
            (self.site.is_current, self.awaited) = (false, None);
        }
        if std::mem::take(&mut self.has_unchecked_commits) || old.is_none() {
            self.commits.extend(read_through(&snapshot));
        }
        self.cache_writer = match summary.complete {
            true => None,
            false => self.cache_writer.take().or_else(|| Some(CacheWriter::new(self.cache_bytes))),
        };
        let generation =
            Generation::new(snapshot, self.cache_writer.as_ref().map(|cache_writer| cache_writer.cache.clone()));
        if let Some(old) = old {
            old.overlay.for_each(|key, changed_at, record| {
                if changed_at > sequence {
                    set_unless_older(&generation, key, changed_at, record);
                }
            });
        }
        self.generation = Some(Arc::new(generation));
        if self.serving {
            self.start_serving();
        }
    }

    /// Applies the reply to a request that was sent at `asked_at`.
    pub fn apply(&mut self, request: &FeedRequest, reply: &FeedReply, asked_at: Uptime) -> Result<Applied, FeedError> {
        let held = self.generation.as_ref().ok_or(FeedError::NeedsSnapshot)?.snapshot.summary().lineage;
        if reply.origin != held.origin {
            return Err(FeedError::OtherInstallation);
        } else if reply.epoch != held.epoch || reply.needs_snapshot {
            self.has_unchecked_commits = true;
            return Err(FeedError::NeedsSnapshot);
        }
        let head = Sequence(reply.head);
        // Several threads apply replies, so an older reply may come after a newer one. Only the results of its look-ups are
        // then of use.
        let is_overtaken = head < self.applied;
        if !is_overtaken || !reply.fills.is_empty() {
            self.note_head(request, reply);
        }
        let has_site = is_overtaken || self.take_site(reply);
        for entry in reply.entries.iter().filter(|_| has_site) {
            let sequence = Sequence(entry.sequence);
            if sequence.changes_since(self.applied) > 1 {
                return Err(FeedError::Malformed(sequence));
            } else if sequence > self.applied {
                self.change(entry)?;
                self.applied = sequence;
                self.unjournaled.push(entry.clone());
            }
        }
        if let Some(reached) = self.awaited.take_if(|head| has_site && head.sequence <= self.applied) {
            self.links.mark_fresh(reached.asked_at);
        }
        if !has_site || self.applied < head {
            self.awaited.get_or_insert(AwaitedHead { sequence: head, asked_at });
            return Ok(Applied::Behind);
        }
        self.links.mark_fresh(asked_at);
        if !self.serving && !self.is_rejected {
            self.start_serving();
        }
        Ok(Applied::CaughtUp)
    }

    fn note_head(&mut self, request: &FeedRequest, reply: &FeedReply) {
        let head = reply.head_stamp.map(|stamp| Commit { sequence: reply.head, stamp });
        self.commits.retain(|commit| !request.commits.contains(commit) && Some(*commit) != head);
        self.commits.truncate(MAX_COMMITS - 2);
        self.commits.extend(head);
    }

    /// Takes the reply's domains, certificates and challenges. Returns false while some of them have yet to be fetched.
    /// The reply's entries then wait, so that no change is confirmed without them.
    fn take_site(&mut self, reply: &FeedReply) -> bool {
        let is_news = |sequence: u64| self.site.sequence().is_none_or(|held| held < Sequence(sequence));
        match (&reply.site, &reply.site_index) {
            (Some(site), _) if is_news(site.sequence) => self.site.take_whole(site),
            (_, Some(index)) if is_news(index.sequence) => {
                // A snapshot has the domains too, so an edge that has just taken one need not fetch them again.
                let snapshot = self.generation.as_ref().filter(|_| !self.site.is_current).map(|held| &held.snapshot);
                let domains = snapshot.and_then(|snapshot| Site::decode(snapshot.domains()).ok()).unwrap_or_default();
                if !self.site.take(index, domains.items().chain(reply.site_items.iter().cloned())) {
                    return false;
                }
            }
            _ => return true,
        }
        self.publish_site();
        true
    }

    /// Applies what the journal held. Its entries may have gaps, where a later one replaced an earlier.
    pub fn replay(&mut self, entries: &[Entry], through: Sequence) -> Result<(), FeedError> {
        let covered = self.generation.as_ref().map_or(0, |generation| generation.snapshot.summary().lineage.sequence);
        entries.iter().filter(|entry| entry.sequence > covered).try_for_each(|entry| self.change(entry))?;
        self.applied = self.applied.max(through);
        Ok(())
    }

    fn change(&mut self, entry: &Entry) -> Result<(), FeedError> {
        let sequence = Sequence(entry.sequence);
        match EntryKind::try_from(entry.kind) {
            Ok(EntryKind::Link) => {}
            Ok(EntryKind::Site) => return Ok(()),
            Err(_) if entry.skippable => return Ok(()),
            Err(_) => return Err(FeedError::UnknownKind(sequence, entry.kind)),
        }
        let key = Key::from_bytes(&entry.key);
        let generation = self.generation.as_ref().ok_or(FeedError::NeedsSnapshot)?;
        Record::parse(&entry.value).ok_or(FeedError::Malformed(sequence))?;
        set_unless_older(generation, key, sequence, &entry.value);
        // The overlay hides the cached entries for now, but the next snapshot will empty the overlay.
        if let Some(cache_writer) = &mut self.cache_writer {
            cache_writer.remove(key);
        }
        if !self.negatives.is_empty() {
            self.negatives.remove(&key.folded());
        }
        Ok(())
    }

    /// Returns a request for the changes since the last one applied, and for those of `keys` that are not cached.
    pub fn request<'a>(&self, keys: impl IntoIterator<Item = &'a Bytes>, now: Uptime) -> FeedRequest {
        let Position { epoch, sequence } = self.position();
        let lookups = keys.into_iter().filter(|key| self.remembered(key, now).is_none()).cloned().collect();
        FeedRequest {
            epoch,
            applied: sequence,
            lookups,
            commits: self.commits.clone(),
            site: self.site.sequence().map(|held| held.0),
            wanted_items: self.site.wanted().to_vec(),
            ..FeedRequest::default()
        }
    }

    /// Caches the look-up results of a reply whose head has been reached, and returns the results for as many of `keys`
    /// as it can.
    pub fn answer<'a>(
        &mut self,
        keys: impl IntoIterator<Item = &'a Bytes>,
        request: &FeedRequest,
        reply: &FeedReply,
        now: Uptime,
    ) -> Lookups {
        let mut lookups = Lookups { epoch: reply.epoch, sequence: Sequence(reply.head), ..Lookups::default() };
        if self.position().epoch != reply.epoch {
            return lookups;
        }
        lookups.fills.extend(keys.into_iter().filter_map(|key| Some((key.clone(), self.remembered(key, now)?))));
        for (key, fill) in request.lookups.iter().zip(&reply.fills) {
            if fill.is_withheld {
                lookups.archived.insert(key.clone());
            } else {
                self.remember(key, fill, Sequence(reply.head), now);
                lookups.fills.insert(key.clone(), fill.clone());
            }
        }
        lookups
    }

    fn remembered(&self, exact: &[u8], now: Uptime) -> Option<Fill> {
        let cache = &self.cache_writer.as_ref()?.cache;
        let folded = Key::from_bytes(exact).folded();
        let cached = |key: Key<'_>| {
            cache.with(key, |record| Fill {
                record: Some(Bytes::copy_from_slice(record)),
                folded: key.is_folded(),
                is_withheld: false,
            })
        };
        let negative = self.negatives.get(&folded).is_some_and(|absent| absent.exact == exact && now < absent.expires);
        cached(Key::from_bytes(exact)).or_else(|| cached(folded.as_key())).or(negative.then(Fill::default))
    }

    /// Caches the result of a look-up that was read at `read_at`, unless a later change may have touched its key.
    fn remember(&mut self, exact: &[u8], fill: &Fill, read_at: Sequence, now: Uptime) {
        let (Some(generation), Some(cache_writer)) = (&self.generation, &mut self.cache_writer) else { return };
        let (key, folded) = (Key::from_bytes(exact), Key::from_bytes(exact).folded());
        let pruned_since = Sequence(generation.snapshot.summary().lineage.sequence) > read_at;
        if pruned_since || generation.overlay.contains(key) || generation.overlay.contains(folded.as_key()) {
            return;
        }
        if let Some(record) = &fill.record {
            return cache_writer.insert(if fill.folded { folded.as_key() } else { key }, record);
        }
        if self.negative_order.len() >= NEGATIVE_KEYS
            && let Some(oldest) = self.negative_order.pop_front()
        {
            self.negatives.remove(&oldest);
        }
        let expires = now.after(NEGATIVE_TTL.mul_f64(1.0 + fastrand::f64()));
        self.negatives.insert(folded.clone(), AbsentKey { exact: Bytes::copy_from_slice(exact), expires });
        self.negative_order.push_back(folded);
    }
}

fn read_through(snapshot: &Snapshot) -> Option<Commit> {
    snapshot.summary().read_through.map(|read| Commit { sequence: read.sequence, stamp: read.stamp })
}

/// Puts a record into the overlay, unless the edge holds a later version. A snapshot is built while writes go on, so it
/// may be ahead of a change that follows its sequence.
fn set_unless_older(generation: &Generation, key: Key<'_>, sequence: Sequence, record: &[u8]) {
    let held = generation.overlay.with(key, |held| held.version());
    let held = held.max(generation.snapshot.get(key).map(|held| held.version()));
    if Record::parse(record).map(|record| record.version()) >= held {
        generation.overlay.insert(key, sequence, record);
    }
}
