//! A model of the store, and of the control plane's answers from it.

use std::path::PathBuf;

use bytes::Bytes;
use carom_link::{Behaviour, Record, State};
use carom_snapshot::{Builder, Lineage, ReadThrough};
use carom_wire::{Commit, Entry, FeedReply, FeedRequest, Fill};
use fastrand::Rng;

use crate::testing::{fill_snapshot, key};

pub const CODES: usize = 12;

/// Odd links ignore case.
fn stored_code(link: usize) -> String {
    format!("{}C{link}", if link % 2 == 1 { "~" } else { "" })
}

/// One change to a link. Each is a commit of its own.
#[derive(Clone, Copy)]
pub struct Change {
    pub link: usize,
    pub version: u64,
    pub revoked: bool,
    /// Also the link's target, so that a redirect shows which change it came from.
    pub stamp: u64,
}

impl Change {
    fn record(self) -> Vec<u8> {
        let state = if self.revoked { State::Revoked } else { State::Active };
        Record::encode(self.version, state, &Behaviour::default(), &self.stamp.to_string())
    }
}

/// The change log. A change's sequence is its index plus one.
#[derive(Clone, Default)]
pub struct History(pub Vec<Change>);

impl History {
    pub fn head(&self) -> Commit {
        Commit { sequence: self.0.len() as u64, stamp: self.0.last().map_or(0, |change| change.stamp) }
    }

    pub fn has(&self, commit: Commit) -> bool {
        commit.sequence == 0 || self.0.get(commit.sequence as usize - 1).is_some_and(|held| held.stamp == commit.stamp)
    }

    pub fn link_at(&self, link: usize, sequence: u64) -> Option<Change> {
        self.0.iter().take(sequence as usize).rfind(|change| change.link == link).copied()
    }
}

pub struct Store {
    pub epoch: u64,
    pub log: History,
    /// The logs of this epoch as they were before each rewind.
    pub lost: Vec<History>,
    trimmed: u64,
    pub snapshot: Published,
    /// Without this, a rewind is noticed only while an edge is ahead of the store.
    checks_commits: bool,
    rng: Rng,
}

pub struct Published {
    pub path: PathBuf,
    pub sequence: u64,
    read_through: Commit,
}

impl Store {
    pub fn new(path: PathBuf, checks_commits: bool, rng: Rng) -> Self {
        let snapshot = Published { path, sequence: 0, read_through: Commit::default() };
        let mut store =
            Self { epoch: 1, log: History::default(), lost: Vec::new(), trimmed: 0, snapshot, checks_commits, rng };
        store.publish();
        store
    }

    pub fn write(&mut self) {
        let link = self.rng.usize(..CODES);
        let version = self.log.link_at(link, u64::MAX).map_or(1, |old| old.version + 1);
        self.log.0.push(Change { link, version, revoked: self.rng.bool(), stamp: self.rng.u64(1..) });
    }

    /// Publishes a snapshot. Writes go on meanwhile, so it may hold changes that follow its sequence.
    pub fn publish(&mut self) {
        let (sequence, complete, mut links) = (self.log.head().sequence, self.rng.u8(..3) == 0, Vec::new());
        for link in 0..CODES {
            if self.rng.u8(..4) == 0 {
                self.write();
            }
            let chosen = self.log.link_at(link, u64::MAX).filter(|_| complete || self.rng.u8(..4) == 0);
            links.extend(chosen.map(|change| (key(&stored_code(link)), change.record())));
        }
        let (mut builder, head) = (Builder::new(&self.snapshot.path).unwrap(), self.log.head());
        builder.read_through = Some(ReadThrough { sequence: head.sequence, stamp: head.stamp });
        fill_snapshot(builder, &links, Lineage { origin: 1, epoch: self.epoch, sequence }, complete);
        self.trimmed = std::mem::replace(&mut self.snapshot.sequence, sequence).min(sequence);
        self.snapshot.read_through = head;
    }

    /// Goes back to an earlier state and starts a new epoch, as `carom restore` does.
    pub fn restore(&mut self) {
        self.log.0.truncate(self.rng.usize(..=self.log.0.len()));
        self.start_epoch();
    }

    /// Goes back to an earlier state without starting an epoch, as when the database's machine is rolled back. The
    /// snapshot may be on another disk, and so may survive.
    pub fn rewind(&mut self) {
        self.lost.push(self.log.clone());
        self.log.0.truncate(self.log.0.len().saturating_sub(self.rng.usize(1..12)));
        self.trimmed = self.trimmed.min(self.log.head().sequence);
        if self.rng.bool() {
            self.publish();
        }
        (0..self.rng.u8(..20)).for_each(|_| self.write());
    }

    fn start_epoch(&mut self) {
        self.epoch += 1;
        self.lost.clear();
        self.publish();
    }

    /// Called before the snapshot is offered to an edge.
    pub fn check_snapshot(&mut self) {
        if self.checks_commits && !self.log.has(self.snapshot.read_through) {
            self.start_epoch();
        }
    }

    pub fn reply(&mut self, request: &FeedRequest, most_entries: usize) -> FeedReply {
        let is_doubtful = |commit: &Commit| match commit.sequence < self.trimmed {
            true => request.applied >= self.trimmed,
            false => !self.log.has(*commit),
        };
        let has_diverged = self.checks_commits && request.commits.iter().any(is_doubtful);
        if request.epoch == self.epoch && (has_diverged || request.applied > self.log.head().sequence) {
            self.start_epoch();
        }
        let needs_snapshot = request.epoch != self.epoch || request.applied < self.trimmed;
        let entry = |(sequence, change): (u64, &Change)| {
            Entry::link(sequence, key(&stored_code(change.link)).into_bytes(), change.record())
        };
        let entries =
            (1..).zip(&self.log.0).skip(request.applied as usize).take(if needs_snapshot { 0 } else { most_entries });
        let fill = |exact: &Bytes| {
            let link: usize = str::from_utf8(&exact[2..]).unwrap().parse().unwrap();
            let record = self.log.link_at(link, u64::MAX).map(|change| change.record().into());
            Fill { record, folded: link % 2 == 1, is_withheld: false }
        };
        FeedReply {
            origin: 1,
            epoch: self.epoch,
            head: self.log.head().sequence,
            head_stamp: Some(self.log.head().stamp),
            entries: entries.map(entry).collect(),
            needs_snapshot,
            fills: request.lookups.iter().map(fill).collect(),
            ..FeedReply::default()
        }
    }
}
