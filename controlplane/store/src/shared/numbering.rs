//! Moves the unnumbered commits into the change log, and makes what follows from them: webhooks' messages, the sums of
//! imported clicks, and the marks for the index of words.
//!
//! There is no lease for this job. Whichever control plane needs the numbers gives them, since a holder that is far away
//! or frozen would hold up every receipt. The head is the fencing number: of those who have read the same head, only one
//! gets its transaction through.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};

use carom_engines::{EngineError, Result};
use carom_link::Record;
use carom_model::feed::{Changes, ChangesQuery, Log, Position};
use carom_model::limits::{QUEUE_TIMEOUT, UNNUMBERED_BYTES, UNNUMBERED_COMMITS};
use carom_model::link::LinkId;
use carom_model::outbox::Addition;
use carom_wire::{Entry, EntryKind, Message, Sequence};
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, timeout};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Backlog, Contents, Tables, Unnumbered};
use crate::sql::{ClickSum, damaged};
use crate::traits::Put;

/// A slot is used again only long after its commit has had to be numbered.
const SLOTS: u64 = 2 * UNNUMBERED_COMMITS as u64;

/// One transaction that numbers a backlog.
pub struct Numbering {
    pub before: Log,
    pub sealed_below: LinkId,
    pub after: Log,
    /// The slot and the id of each commit.
    pub commits: Vec<(i64, i64)>,
    pub entries: Vec<Entry>,
    /// New links that have come too late for their block's index of words.
    pub late: Vec<LinkId>,
    /// How many other links are new.
    pub unsealed: usize,
    pub additions: Vec<Addition>,
    pub click_sums: Vec<ClickSum>,
}

impl Numbering {
    fn of(Backlog { log, commits, sealed_below, webhooks }: Backlog, stamp: u64) -> Result<Self> {
        // Protocol Buffers that follow each other read as one message.
        let mut all = Contents::default();
        commits.iter().try_for_each(|commit| all.merge(&commit.contents[..])).map_err(|_| damaged())?;
        let Contents { mut entries, made, events, click_sums } = all;
        // A backlog that has a version of a link has all its earlier ones that the log lacks. So this keeps their order.
        entries.sort_by_cached_key(|entry| Record::parse(&entry.value).map(|record| record.version()));
        let mut after = log;
        for (entry, sequence) in entries.iter_mut().zip(log.head.sequence.0 + 1..) {
            entry.sequence = sequence;
            after.head = Position { sequence: Sequence(sequence), stamp, ..log.head };
            after.site = if entry.kind == EntryKind::Site as i32 { Sequence(sequence) } else { after.site };
        }
        let mut messages = events.into_iter().map(|event| event.into_message()).collect::<Result<Vec<_>>>()?;
        if !webhooks.is_empty() {
            messages.sort_by_cached_key(|message| message.link()["version"].as_u64());
        }
        let late: Vec<_> = made.iter().copied().map(LinkId).filter(|&id| id < sealed_below).collect();
        Ok(Self {
            before: log,
            sealed_below,
            after,
            commits: commits.iter().map(|commit| (commit.slot, commit.id)).collect(),
            entries,
            unsealed: made.len() - late.len(),
            late,
            additions: Addition::of_messages(&webhooks, &messages),
            click_sums: added_up(click_sums),
        })
    }
}

fn added_up(sums: Vec<ClickSum>) -> Vec<ClickSum> {
    let mut totals: BTreeMap<_, i64> = BTreeMap::new();
    sums.into_iter().for_each(|sum| *totals.entry((sum.tag, sum.owner, sum.domain)).or_default() += sum.clicks);
    totals.into_iter().map(|((tag, owner, domain), clicks)| ClickSum { tag, owner, domain, clicks }).collect()
}

pub struct Numberer<T> {
    pub tables: Arc<T>,
    /// Wakes when the log may have grown.
    pub hints: watch::Sender<()>,
    seed: u64,
    /// Counts the ids and stamps that have been made from the seed.
    drawn: AtomicU64,
    next_slot: AtomicU64,
    /// What this writer has sent since its last pass began.
    waiting_commits: AtomicUsize,
    waiting_bytes: AtomicUsize,
    passes_begun: AtomicU64,
    /// The number of the last pass that has succeeded, and its result. It is locked for as long as one runs.
    last_pass: Mutex<Option<(u64, Log)>>,
}

impl<T: Tables> Numberer<T> {
    pub(super) fn new(tables: Arc<T>, seed: u64) -> Self {
        Self {
            tables,
            hints: watch::Sender::new(()),
            seed,
            drawn: AtomicU64::new(SLOTS),
            next_slot: AtomicU64::new(0),
            waiting_commits: AtomicUsize::new(0),
            waiting_bytes: AtomicUsize::new(0),
            passes_begun: AtomicU64::new(0),
            last_pass: Mutex::new(None),
        }
    }

    /// A number that looks random, and is not zero.
    fn scattered(&self, number: u64) -> u64 {
        xxh3_64_with_seed(&number.to_le_bytes(), self.seed).max(1)
    }

    fn draw(&self) -> u64 {
        self.scattered(self.drawn.fetch_add(1, SeqCst))
    }

    /// Makes the row that a write is to leave, unless it has nothing to leave. If too many are waiting, they are numbered first.
    pub async fn prepare(&self, contents: &Contents) -> Result<Option<Unnumbered>> {
        if contents.is_empty() {
            return Ok(None);
        } else if self.waiting_commits.load(SeqCst) >= UNNUMBERED_COMMITS
            || self.waiting_bytes.load(SeqCst) >= UNNUMBERED_BYTES
        {
            self.number_all().await?;
        }
        let (slot, contents) = (self.scattered(self.next_slot.fetch_add(1, SeqCst) % SLOTS), contents.encode_to_vec());
        self.waiting_commits.fetch_add(1, SeqCst);
        self.waiting_bytes.fetch_add(contents.len(), SeqCst);
        Ok(Some(Unnumbered { slot: slot.cast_signed(), id: self.draw().cast_signed(), contents }))
    }

    /// Answers the query with a head that covers every commit from before this call.
    pub async fn changes(&self, query: &ChangesQuery) -> Result<Changes> {
        let reading = self.tables.read_log(query).await?;
        if !reading.has_backlog {
            return Ok(reading.changes);
        }
        self.number_all().await?;
        Ok(self.tables.read_log(query).await?.changes)
    }

    /// Returns a log that has every commit from before this call. Callers that wait together share a pass.
    pub async fn number_all(&self) -> Result<Log> {
        let too_early = self.passes_begun.load(SeqCst);
        let mut last_pass = timeout(QUEUE_TIMEOUT, self.last_pass.lock()).await.map_err(|_| EngineError::Busy)?;
        if let Some((_, log)) = last_pass.filter(|&(pass, _)| pass > too_early) {
            return Ok(log);
        }
        let pass = self.passes_begun.fetch_add(1, SeqCst) + 1;
        let (commits, size_bytes) = (self.waiting_commits.load(SeqCst), self.waiting_bytes.load(SeqCst));
        let log = self.pass().await?;
        self.waiting_commits.fetch_sub(commits, SeqCst);
        self.waiting_bytes.fetch_sub(size_bytes, SeqCst);
        *last_pass = Some((pass, log));
        self.hints.send_replace(());
        Ok(log)
    }

    /// A control plane that is far away may lose every race. It is done all the same once the winners have numbered the
    /// commits that it found first.
    async fn pass(&self) -> Result<Log> {
        let (mut backlog, started) = (self.tables.backlog().await?, Instant::now());
        let awaited: HashSet<_> = backlog.commits.iter().map(|commit| commit.id).collect();
        while backlog.commits.iter().any(|commit| awaited.contains(&commit.id)) {
            let numbering = Numbering::of(backlog, self.draw())?;
            if self.tables.number(&numbering).await? == Put::Stored {
                return Ok(numbering.after);
            } else if started.elapsed() >= QUEUE_TIMEOUT {
                return Err(EngineError::Busy);
            }
            backlog = self.tables.backlog().await?;
        }
        Ok(backlog.log)
    }
}
