//! A database in memory. Each method is one atomic statement.

use std::collections::{BTreeMap, HashMap, HashSet};

use carom_model::change::Change;
use carom_model::claims::ClaimName;
use carom_model::feed::{Changes, ChangesQuery, Log, Position};
use carom_model::link::{Link, LinkId};
use carom_wire::{Entry, Sequence};
use tokio::time::Instant;

use crate::shared::{Backlog, LogReading, NewLinks, Numbering, Replies, Survey, Unnumbered};
use crate::sql::Update;
use crate::traits::Put;

pub const FIRST_EPOCH: u64 = 1;

/// Something that the real tables, or the users of the cache, enforce.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Guard {
    /// A turn at a claim's name is taken once.
    ClaimTurn,
    IdempotencyKey,
    UniqueId,
    /// A change is made only to the version that it was decided on.
    Version,
    /// A change is made only while few enough visits have been spent.
    VisitCount,
    /// A visit check is granted once.
    GrantedCheck,
    /// A numbering needs the head that it has read, and commits that are still unnumbered.
    Fence,
    /// A backlog has all the unnumbered commits.
    WholeBacklog,
    /// Whoever reads the head learns whether commits are unnumbered.
    BacklogBeforeHead,
    /// An epoch ends only if its head is really as short as it was read.
    HeadBelow,
    /// A cached answer is used only if the log shows no change to its link since.
    Vouching,
    /// A cached answer carries a head from before its link was read.
    HeadBeforeLink,
}

pub struct Database {
    without: Option<Guard>,
    started: Instant,
    pub links: BTreeMap<LinkId, Link>,
    turns: HashMap<ClaimName, i64>,
    replies: Replies,
    pub grants: HashSet<u64>,
    pub unnumbered: BTreeMap<i64, Unnumbered>,
    /// Each state that the log has been in.
    logs: Vec<Log>,
    pub entries: Vec<Entry>,
    /// How many numberings the fence has stopped.
    pub stale_numberings: usize,
}

impl Database {
    pub fn new(without: Option<Guard>) -> Self {
        let head = Position { epoch: FIRST_EPOCH, ..Position::default() };
        Self {
            without,
            started: Instant::now(),
            links: BTreeMap::new(),
            turns: HashMap::new(),
            replies: Replies::new(),
            grants: HashSet::new(),
            unnumbered: BTreeMap::new(),
            logs: vec![Log { head, trimmed: Sequence(0), site: Sequence(0) }],
            entries: Vec::new(),
            stale_numberings: 0,
        }
    }

    pub fn has(&self, guard: Guard) -> bool {
        self.without != Some(guard)
    }

    pub fn log(&self) -> Log {
        self.logs[self.logs.len() - 1]
    }

    pub fn survey(&self, names: &[ClaimName]) -> Survey {
        Survey {
            now_micros: super::clients::NOW.as_microsecond() + self.started.elapsed().as_micros() as i64,
            turns: names.iter().filter_map(|name| Some((*name, *self.turns.get(name)?))).collect(),
            candidates: self.links.values().cloned().collect(),
            replies: self.replies.clone(),
            has_webhooks: false,
        }
    }

    pub fn insert(&mut self, NewLinks { links, claims, replies, unnumbered }: &NewLinks<'_>) -> Put {
        let keys: Vec<_> = replies.iter().map(|reply| (reply.owner.to_owned(), reply.key.to_owned())).collect();
        if self.has(Guard::ClaimTurn) && claims.iter().any(|claim| self.turns.get(&claim.name) >= Some(&claim.turn))
            || self.has(Guard::IdempotencyKey) && keys.iter().any(|key| self.replies.contains_key(key))
            || self.has(Guard::UniqueId) && links.iter().any(|new| self.links.contains_key(&new.id))
            || !self.leave(unnumbered.as_ref())
        {
            return Put::Rejected;
        }
        self.turns.extend(claims.iter().map(|claim| (claim.name, claim.turn)));
        self.replies.extend(keys.into_iter().zip(replies.iter().map(|reply| reply.saved.clone())));
        self.links.extend(links.iter().map(|new| (new.id, Link { id: new.id, ..new.link.clone() })));
        Put::Stored
    }

    pub fn update(&mut self, updates: &[Update<'_>], unnumbered: Option<&Unnumbered>) -> Put {
        if !updates.iter().all(|update| self.admits(update.change)) || !self.leave(unnumbered) {
            return Put::Rejected;
        }
        for Update { change, .. } in updates {
            self.grants.extend(&change.granted_checks);
            self.links.insert(change.old.id, change.applied_to(&self.links[&change.old.id]));
        }
        Put::Stored
    }

    fn admits(&self, change: &Change) -> bool {
        let stored = &self.links[&change.old.id];
        let version = if self.has(Guard::Version) { stored.version } else { change.old.version };
        let visits = if self.has(Guard::VisitCount) { stored.visits } else { 0 };
        let is_repeated = change.granted_checks.iter().any(|check| self.grants.contains(check));
        change.fits(&Link { version, visits, ..stored.clone() }) && !(is_repeated && self.has(Guard::GrantedCheck))
    }

    /// Returns false if the slot is taken.
    fn leave(&mut self, unnumbered: Option<&Unnumbered>) -> bool {
        unnumbered.is_none_or(|row| self.unnumbered.entry(row.slot).or_insert_with(|| row.clone()).id == row.id)
    }

    pub fn current(&self, changes: &[Change]) -> (Vec<Link>, Vec<HashSet<u64>>) {
        let granted =
            |change: &Change| change.granted_checks.iter().copied().filter(|id| self.grants.contains(id)).collect();
        changes.iter().map(|change| (self.links[&change.old.id].clone(), granted(change))).unzip()
    }

    pub fn backlog(&self) -> Backlog {
        let most = if self.has(Guard::WholeBacklog) { usize::MAX } else { 1 };
        let commits = self.unnumbered.values().take(most).cloned().collect();
        Backlog { log: self.log(), commits, sealed_below: LinkId::NONE, webhooks: Vec::new() }
    }

    pub fn number(&mut self, Numbering { before, after, commits, entries, .. }: &Numbering) -> Put {
        let is_waiting = |(slot, id): &(i64, i64)| self.unnumbered.get(slot).is_some_and(|row| row.id == *id);
        if self.has(Guard::Fence) && (before.head != self.log().head || !commits.iter().all(is_waiting)) {
            self.stale_numberings += 1;
            return Put::Rejected;
        }
        self.unnumbered.retain(|slot, row| !commits.contains(&(*slot, row.id)));
        self.entries.truncate(before.head.sequence.0 as usize);
        self.entries.extend_from_slice(entries);
        self.logs.push(*after);
        Put::Stored
    }

    /// `lag` is how many commits to the log the copy that is read has yet to get.
    pub fn read_log(&self, query: &ChangesQuery, lag: usize) -> LogReading {
        let logs = &self.logs[..self.logs.len().saturating_sub(lag).max(1)];
        let log = logs[logs.len() - 1];
        let is_wanted = |entry: &&Entry| entry.sequence > query.after.0 && entry.sequence <= log.head.sequence.0;
        let entries = self.entries.iter().filter(is_wanted).cloned().collect();
        let stamps = logs.iter().map(|log| (log.head.sequence, log.head.stamp)).collect();
        let has_backlog = self.has(Guard::BacklogBeforeHead) && !self.unnumbered.is_empty();
        LogReading { changes: Changes { log, entries, fills: Vec::new(), stamps }, has_backlog }
    }

    pub fn leave_epoch(&mut self, epoch: u64, head_below: Sequence) {
        let log @ Log { head, .. } = self.log();
        if head.epoch == epoch && (head.sequence < head_below || !self.has(Guard::HeadBelow)) {
            self.logs.push(Log { head: Position { epoch: epoch + 1, ..head }, ..log });
        }
    }
}
