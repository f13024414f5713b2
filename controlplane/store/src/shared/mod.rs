//! How many control planes write to one store, with none waiting for another: commit by key, and number afterwards.
//!
//! A write touches only rows of its own: its links, its claims, and one *unnumbered* commit. Each is a single guarded
//! transaction, which is rejected if what it was decided on has changed. Any control plane then moves the unnumbered
//! commits into the change log, with one more such transaction.
//!
//! This folder has those steps. An engine has only the reads and the transactions of [`Tables`].

pub mod ids;
mod inserts;
mod numbering;
#[cfg(test)]
mod simulation;
mod unnumbered;
mod updates;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use carom_engines::Result;
use carom_model::change::Change;
use carom_model::claims::ClaimName;
use carom_model::feed::{Changes, ChangesQuery, Log};
use carom_model::idempotency::SavedReply;
use carom_model::limits::SHARED_WRITERS;
use carom_model::link::{Link, LinkId};
use carom_model::webhooks::Webhook;
use tokio::sync::mpsc;

pub use self::ids::{Ids, SHARDS, Shards};
pub use self::inserts::{NewLink, NewLinks, NewReply};
#[cfg(feature = "dynamodb")]
pub use self::inserts::{decide, rows_for};
pub use self::numbering::{Numberer, Numbering};
pub use self::unnumbered::{Contents, Unnumbered};
use crate::groups::InsertionQueue;
use crate::sql::Update;
use crate::traits::{Insertion, Put};

#[async_trait]
pub trait Tables: Send + Sync + 'static {
    /// Reads what may be in the insertions' way. `names` are those of their claims.
    async fn survey(&self, insertions: &[Insertion], names: &[ClaimName]) -> Result<Survey>;
    /// Rejected if a turn at a claim, an id, a code, an `Idempotency-Key` or the unnumbered commit's slot is taken. It is a
    /// durable commit even if it has nothing to store.
    async fn insert(&self, new: &NewLinks<'_>) -> Result<Put>;
    /// Rejected unless each change [fits](Change::fits) its link, and grants no visit twice.
    async fn update(&self, updates: &[Update<'_>], unnumbered: Option<&Unnumbered>) -> Result<Put>;
    /// The changes' links as they are stored, and for each change those of its checks that have had a visit.
    async fn current(&self, changes: &[Change]) -> Result<(Vec<Link>, Vec<HashSet<u64>>)>;
    async fn backlog(&self) -> Result<Backlog>;
    /// Rejected unless the head and [`Backlog::sealed_below`] are as they were read, all the commits are still unnumbered,
    /// and all the webhooks still listen.
    async fn number(&self, numbering: &Numbering) -> Result<Put>;
    async fn read_log(&self, query: &ChangesQuery) -> Result<LogReading>;
}

/// Saved replies, by their owner and their `Idempotency-Key`.
pub type Replies = HashMap<(String, String), SavedReply>;

pub struct Survey {
    /// The store's own clock.
    pub now_micros: i64,
    /// The last turn that has been taken at each name, if any has.
    pub turns: HashMap<ClaimName, i64>,
    /// Oldest first, and read no earlier than `turns`. Each claim that is held has a holder among them.
    pub candidates: Vec<Link>,
    pub replies: Replies,
    pub has_webhooks: bool,
}

/// The log and all that is waiting to get into it, as of one moment.
pub struct Backlog {
    pub log: Log,
    pub commits: Vec<Unnumbered>,
    /// The links below this id are in blocks whose words have been indexed, or are being.
    pub sealed_below: LinkId,
    /// Those that are not disabled.
    pub webhooks: Vec<Webhook>,
}

pub struct LogReading {
    pub changes: Changes,
    /// Whether any commit was unnumbered when the head was read.
    pub has_backlog: bool,
}

/// One control plane's way to write to the tables. Its tasks end when it is dropped.
pub struct Writer<T> {
    pub numberer: Arc<Numberer<T>>,
    insertions: InsertionQueue,
    committed: mpsc::Sender<()>,
}

impl<T: Tables> Writer<T> {
    /// `seed` must differ from that of every other writer.
    pub fn start(tables: Arc<T>, ids: Arc<Ids>, seed: u64) -> Self {
        let (numberer, (insertions, groups)) = (Arc::new(Numberer::new(tables, seed)), InsertionQueue::new());
        let (committed, to_number) = mpsc::channel(1);
        tokio::spawn(inserts::number_after_commits(numberer.clone(), to_number));
        let writer = Self { numberer: numberer.clone(), insertions, committed: committed.clone() };
        tokio::spawn(groups.answer_side_by_side(SHARED_WRITERS / 2, move |insertions| {
            let (numberer, ids, committed) = (numberer.clone(), ids.clone(), committed.clone());
            async move { inserts::insert_all(&numberer, &ids, insertions).await.inspect(|_| _ = committed.try_send(())) }
        }));
        writer
    }

    /// Has what is committed numbered in a moment.
    pub fn number_soon(&self) {
        let _ = self.committed.try_send(());
    }
}
