//! Reading and writing links.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use carom_engines::{Progress, Result};
use carom_link::DomainId;
use carom_model::change::Change;
use carom_model::claims::Draft;
use carom_model::feed::Position;
use carom_model::history::Revision;
use carom_model::idempotency::SavedReply;
use carom_model::link::{Link, LinkId};
use carom_model::list::words::{Blobs, StaleBlock};
use carom_model::list::{Filter, Scan};
use jiff::Timestamp;

use super::Put;

#[async_trait]
pub trait LinkReads: Send + Sync {
    /// For each key, the link that has its code exactly, or but for case if that link ignores case.
    async fn by_keys(&self, keys: Vec<Vec<u8>>) -> Result<Vec<Option<Link>>>;
    /// In the order of `ids`. An id that no link has is skipped.
    async fn by_ids(&self, ids: Vec<LinkId>) -> Result<Vec<Link>>;
    /// Consecutive links of one index. A page costs the same wherever it starts.
    async fn scan(&self, scan: Scan) -> Result<Vec<Link>>;
    /// Runs [`carom_model::list::list`] on this store's indexes.
    async fn list(&self, filter: Filter) -> Result<Vec<Link>>;
    /// Up to `limit` links that expired before that second, and still have their targets.
    async fn expired(&self, before: i64, limit: usize) -> Result<Vec<Link>>;
    /// Stored links that hold the drafts' claims: at least one for each claim that is held.
    async fn holders(&self, drafts: Arc<Vec<Draft>>) -> Result<Vec<Link>>;
    /// Up to `limit` of the link's revisions below that version, newest first.
    async fn history(&self, link: LinkId, before_version: u64, limit: u32) -> Result<Vec<Revision>>;
    /// Those of the visit checks that have been granted a visit to the link, in the second `since` or later.
    async fn granted_visits(&self, link: LinkId, checks: Vec<u64>, since: i64) -> Result<HashSet<u64>>;
    /// The sum of [`Link::imported_clicks`] in those domains, over the links of one owner or all, and of one tag or all.
    async fn imported_clicks(&self, owner: Option<String>, domains: Vec<DomainId>, tag: Option<String>) -> Result<u64>;
}

#[async_trait]
pub trait LinkWrites: LinkReads {
    /// Stores all the drafts, each with its entry in the change log, or else none of them.
    async fn insert(&self, insertion: Insertion) -> Result<Inserted>;
    /// Makes each change that [fits](Change::fits) its link as it is stored, and that grants no visit twice. Of several
    /// changes to one link, at most the first is made.
    async fn update(&self, changes: Vec<Change>) -> Result<Updated>;
    /// Drops some of the replies that were saved before that second.
    async fn forget_replies(&self, before: i64) -> Result<Progress>;
}

pub struct Insertion {
    /// None of them may be in the way of another. They get their ids in this order.
    pub drafts: Arc<Vec<Draft>>,
    /// Whether webhooks hear of the new links.
    pub notifies: bool,
    pub reply: Option<KeyedReply>,
    pub at: Timestamp,
}

/// An owner's `Idempotency-Key`. The insertion happens only if it is unused.
pub struct KeyedReply {
    pub owner: String,
    pub key: String,
    /// What a retry is to get. `None` leaves the key unused.
    pub to_save: Option<SavedReply>,
}

/// Whichever it is, it rests on durable data: a synchronous standby has all that the store has read to decide it.
#[derive(Debug, PartialEq)]
pub enum Inserted {
    Stored,
    /// What [`LinkReads::holders`] returns. At least one of them holds a claim.
    Held(Vec<Link>),
    /// The `Idempotency-Key` has been used. This is checked first.
    KeyUsed(SavedReply),
}

#[derive(Debug)]
pub struct Updated {
    /// One for each change.
    pub outcomes: Vec<Put>,
    /// The head of the change log, with these changes in it.
    pub head: Position,
}

/// Keeps the index of words up to date. Searches are right without that, but slower.
#[async_trait]
pub trait WordIndex: Send + Sync {
    /// A block that needs indexing, if there is one. Its links must be read after this, so that no edit is missed.
    async fn stale_block(&self) -> Result<Option<StaleBlock>>;
    /// Replaces the block's index. Its `edited` links count as indexed, unless they have been edited again.
    async fn save_block(&self, block: StaleBlock, blobs: Blobs) -> Result<()>;
}
