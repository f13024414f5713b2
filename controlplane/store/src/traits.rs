//! What every engine offers. A caller takes only the traits that it needs.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use carom_engines::{Progress, Records, Result};
use carom_link::DomainId;
use carom_model::access::{ApiKey, Session, TokenHash};
use carom_model::change::Change;
use carom_model::claims::Draft;
use carom_model::codes::Ledger;
use carom_model::complaints::{Complaint, ComplaintKind};
use carom_model::feed::{Changes, ChangesQuery, KnownEdge, Log, Position, SiteChange};
use carom_model::history::{Event, Revision};
use carom_model::idempotency::SavedReply;
use carom_model::link::{Link, LinkId};
use carom_model::list::words::{Blobs, StaleBlock};
use carom_model::list::{Filter, Scan};
use carom_model::outbox::{Clicks, Message, Settlement};
use carom_model::webhooks::Webhook;
use carom_wire::{Sequence, Site};
use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;

/// All the traits together. Only the wiring holds this.
pub trait Store:
    LinkWrites
    + WordIndex
    + ChangeLog
    + SiteItems
    + Edges
    + Keys
    + Sessions
    + Erasures
    + Complaints
    + Outbox
    + Ledgers
    + JobLeases
    + Peers
    + Notes
    + Records
{
}

/// The outcome of a conditional write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Put {
    Stored,
    /// Its condition did not hold, and nothing was written.
    Rejected,
}

impl Put {
    pub fn stored_if(is_stored: bool) -> Self {
        if is_stored { Self::Stored } else { Self::Rejected }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Removal {
    Removed,
    NotFound,
}

impl Removal {
    pub fn removed_if(was_there: bool) -> Self {
        if was_there { Self::Removed } else { Self::NotFound }
    }
}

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
    /// The first `limit` expiries that follow `after` and lie before that second, of links that still have their targets.
    async fn expiries(&self, after: Expiry, before: i64, limit: usize) -> Result<Vec<Expiry>>;
    /// Up to [`LISTED_TAGS`](carom_model::limits::LISTED_TAGS) counts, of one owner or all and of one tag or all, by tag.
    async fn tag_counts(&self, owner: Option<String>, tag: Option<String>) -> Result<Vec<TagCount>>;
    /// Stored links that hold the drafts' claims: at least one for each claim that is held.
    async fn holders(&self, drafts: Arc<Vec<Draft>>) -> Result<Vec<Link>>;
    /// Up to `limit` of the link's revisions below that version, newest first.
    async fn history(&self, link: LinkId, before_version: u64, limit: u32) -> Result<Vec<Revision>>;
    /// Those of the visit checks that have been granted a visit to the link, in the second `since` or later.
    async fn granted_visits(&self, link: LinkId, checks: Vec<u64>, since: i64) -> Result<HashSet<u64>>;
    /// The sum of [`Link::imported_clicks`] in those domains, over the links of one owner or all, and of one tag or all.
    async fn imported_clicks(&self, owner: Option<String>, domains: Vec<DomainId>, tag: Option<String>) -> Result<u64>;
}

/// The second at which a link expires, and that link.
pub type Expiry = (i64, LinkId);

/// How many of an owner's links have a tag.
#[derive(Debug, PartialEq)]
pub struct TagCount {
    pub tag: String,
    pub owner: String,
    pub links: u64,
}

#[async_trait]
pub trait LinkWrites: LinkReads {
    /// Stores all the drafts, each with an entry for the change log, or else none of them.
    async fn insert(&self, insertion: Insertion) -> Result<Inserted>;
    /// Makes each change that [fits](Change::fits) its link as it is stored, and that grants no visit twice. Of several
    /// changes to one link, at most the first is made.
    async fn update(&self, changes: Vec<Change>) -> Result<Updated>;
    /// Drops some of the replies that were saved before that second.
    async fn forget_replies(&self, before: i64) -> Result<Progress>;
}

#[derive(Clone)]
pub struct Insertion {
    /// None of them may be in the way of another. They get their ids in this order.
    pub drafts: Arc<Vec<Draft>>,
    /// Whether webhooks hear of the new links.
    pub notifies: bool,
    pub reply: Option<KeyedReply>,
    pub at: Timestamp,
}

impl Insertion {
    pub(crate) fn owner_and_key(&self) -> Option<(&String, &String)> {
        self.reply.as_ref().map(|reply| (&reply.owner, &reply.key))
    }
}

/// An owner's `Idempotency-Key`. The insertion happens only if it is unused.
#[derive(Clone)]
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
    /// The head of the change log, with these changes in it. `None` if no link has a new version.
    pub head: Option<Position>,
}

/// Keeps the index of words up to date. Searches are right without that, but slower.
#[async_trait]
pub trait WordIndex: Send + Sync {
    /// A block that needs indexing, if there is one. Its links must be read after this, so that no edit is missed.
    async fn stale_block(&self) -> Result<Option<StaleBlock>>;
    /// Replaces the block's index. Its `edited` links count as indexed, unless they have been edited again.
    async fn save_block(&self, block: StaleBlock, blobs: Blobs) -> Result<()>;
}

/// What is chosen at random when the store is made, and kept through a restore.
#[derive(Clone, Copy, PartialEq)]
pub struct Installation {
    /// Tells this installation's edges and snapshots from another's.
    pub origin: u64,
    /// The key of the permutation that generates codes.
    pub code_key: [u8; 16],
}

/// What edges are fed from.
#[async_trait]
pub trait ChangeLog: Send + Sync {
    async fn installation(&self) -> Result<Installation>;
    /// The head covers every change that was committed before this call.
    async fn log(&self) -> Result<Log>;
    /// The head also covers every change that a read of links may have shown, although its writer has died.
    async fn settled_log(&self) -> Result<Log> {
        self.log().await
    }
    /// Such a head as [`log`](Self::log) gives, and all that the query asks for. No fill is older than the head.
    async fn changes(&self, query: ChangesQuery) -> Result<Changes>;
    /// Wakes when there may be new changes. It is only a hint, so a reader also asks the store whenever its wait ends.
    fn hints(&self) -> watch::Receiver<()>;
    /// Drops some of the changes up to `through`. Once it is done, no file keeps a copy of what has been deleted.
    async fn trim(&self, through: Sequence) -> Result<Progress>;
    /// Starts a new epoch, if `epoch` is still the current one and its head is below `head_below`. With `rewound_at_ms` it
    /// also skips every id that may have been leased by then in a history that the store has lost.
    async fn leave_epoch(&self, epoch: u64, head_below: Sequence, rewound_at_ms: Option<i64>) -> Result<Put>;
}

/// Domains, certificates and ACME challenges.
#[async_trait]
pub trait SiteItems: Send + Sync {
    /// The items are in the order in which they were first stored.
    async fn site(&self) -> Result<Site>;
    /// Stores the change, and adds it to the change log.
    async fn change_site(&self, change: SiteChange) -> Result<Position>;
    /// A number that no domain has ever had.
    async fn next_domain_id(&self) -> Result<u32>;
    async fn acme_account(&self, name: String) -> Result<Option<String>>;
    async fn save_acme_account(&self, name: String, credentials: String) -> Result<()>;
}

#[async_trait]
pub trait Edges: Send + Sync {
    /// In the order of their names.
    async fn edges(&self) -> Result<Vec<KnownEdge>>;
    /// Stores the edge, in place of any other that has its name.
    async fn register_edge(&self, edge: KnownEdge) -> Result<()>;
    /// Stores the edge only if the same instance is stored under its name.
    async fn update_edge(&self, edge: KnownEdge) -> Result<Put>;
    async fn remove_edge(&self, name: String) -> Result<Removal>;
}

#[async_trait]
pub trait Keys: Send + Sync {
    async fn add_key(&self, key: ApiKey, hash: TokenHash) -> Result<()>;
    async fn key(&self, hash: TokenHash) -> Result<Option<ApiKey>>;
    /// The keys of one owner, or all. Oldest first.
    async fn keys(&self, owner: Option<String>) -> Result<Vec<ApiKey>>;
    async fn note_key_use(&self, id: String, now: i64) -> Result<()>;
    async fn remove_key(&self, id: String) -> Result<Removal>;
}

#[async_trait]
pub trait Sessions: Send + Sync {
    /// Also drops the sessions that have expired by `now`, and those of this identity beyond the newest `kept`, this one
    /// included.
    async fn add_session(&self, hash: TokenHash, session: Session, now: i64, kept: i64) -> Result<()>;
    async fn session(&self, hash: TokenHash) -> Result<Option<Session>>;
    /// Deletes the session. Of several callers at once, only one gets it.
    async fn take_session(&self, hash: TokenHash) -> Result<Option<Session>>;
}

/// An erasure takes many writes, so it is recorded first. A job finishes any that a crash has cut short.
///
/// No `owner` here is empty or holds a NUL.
#[async_trait]
pub trait Erasures: Send + Sync {
    async fn begin_erasure(&self, owner: String) -> Result<()>;
    /// The owners whose erasure has begun and not ended.
    async fn erasures(&self) -> Result<Vec<String>>;
    /// Deletes the owner's keys, sessions and webhooks, and all queued messages about the owner's links.
    async fn remove_access(&self, owner: String) -> Result<()>;
    /// Deletes the record of the erasure, with the owner's saved replies and sums of imported clicks. Afterwards no file
    /// keeps a copy of what has been deleted.
    async fn end_erasure(&self, owner: String) -> Result<()>;
}

/// The queue of reports and flags.
#[async_trait]
pub trait Complaints: Send + Sync {
    /// The link's entry of that kind, even if it is a flag that has been dismissed.
    async fn complaint(&self, link: LinkId, kind: ComplaintKind) -> Result<Option<Complaint>>;
    /// Stores the entry if its count is one more than the stored one. An entry with the count 1 is new, and needs a queue
    /// that has fewer than `capacity` entries.
    async fn save_complaint(&self, complaint: Complaint, capacity: i64) -> Result<Filed>;
    /// Those that have not been dismissed, newest first.
    async fn complaints(&self, before_id: i64, limit: u32) -> Result<Vec<Complaint>>;
    /// Deletes a report. A flag is only hidden, so that the same burst of clicks does not raise it again.
    async fn dismiss(&self, id: i64) -> Result<Removal>;
    /// Deletes the dismissed flags that were raised before that second.
    async fn forget_dismissed(&self, before: i64) -> Result<()>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filed {
    Stored,
    /// The entry has changed since it was read.
    Outdated,
    QueueFull,
}

/// Webhooks and their messages. Those about a link come from [`LinkWrites`], and are queued once the change is in the log.
#[async_trait]
pub trait Outbox: Send + Sync {
    /// Adds the webhook, unless there is one with its id.
    async fn add_webhook(&self, webhook: Webhook) -> Result<()>;
    /// Oldest first.
    async fn webhooks(&self) -> Result<Vec<Webhook>>;
    /// Deletes the webhook and its messages.
    async fn remove_webhook(&self, id: String) -> Result<()>;
    /// Takes the ids of webhooks, each with its clicks, and queues what `Addition::of_clicks` makes of them.
    async fn queue_clicks(&self, clicks: Vec<(String, Clicks)>, now: Timestamp) -> Result<()>;
    /// Queues a message about each link, for the webhooks that hear of it, although none of the links has changed.
    async fn announce(&self, event: Event, links: Vec<Link>, now: Timestamp) -> Result<()>;
    /// The webhooks that have a message which is due.
    async fn due_webhooks(&self, now_ms: i64) -> Result<Vec<Webhook>>;
    /// In the order in which they fell due.
    async fn due_messages(&self, webhook: String, now_ms: i64, limit: u32) -> Result<Vec<Message>>;
    /// A message leaves the queue when it is settled, its webhook is deleted, or its link's owner is erased.
    async fn is_queued(&self, message: i64) -> Result<bool>;
    async fn settle(&self, webhook: String, messages: Vec<i64>, settlement: Settlement) -> Result<()>;
}

/// Each region's record of the ids that have been leased.
#[async_trait]
pub trait Ledgers: Send + Sync {
    async fn ledger(&self, region: u8) -> Result<Ledger>;
    /// Stores `new` if the ledger is still `old`.
    async fn swap_ledger(&self, region: u8, old: Ledger, new: Ledger) -> Result<Put>;
}

/// Which control plane does each job that only one is to do.
#[async_trait]
pub trait JobLeases: Send + Sync {
    /// Gives the job to `holder` until `until_ms`, if `holder` has it already or nobody has it at `now_ms`.
    async fn take_job(&self, job: &str, holder: u64, now_ms: i64, until_ms: i64) -> Result<Put>;
    /// Frees the job, if `holder` has it.
    async fn release_job(&self, job: &str, holder: u64) -> Result<()>;
}

/// Counts the requests that all control planes catch up with the store. Zero is before the first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct CatchUpNumber(pub i64);

/// Lets one control plane wait until all others have dropped what they have cached from the store.
#[async_trait]
pub trait Peers: Send + Sync {
    async fn request_catch_up(&self) -> Result<CatchUpNumber>;
    async fn last_catch_up(&self) -> Result<CatchUpNumber>;
    /// Notes that `peer` has caught up that far, and counts as running until `until_ms`.
    async fn acknowledge(&self, peer: u64, caught_up: CatchUpNumber, until_ms: i64) -> Result<()>;
    /// The peers that count as running at `now_ms`, and have not acknowledged `request`.
    async fn peers_behind(&self, request: CatchUpNumber, now_ms: i64) -> Result<Vec<u64>>;

    async fn running_peers(&self, now_ms: i64) -> Result<Vec<u64>> {
        self.peers_behind(CatchUpNumber(i64::MAX), now_ms).await
    }
}

/// Small named texts, in which jobs keep how far they have got.
#[async_trait]
pub trait Notes: Send + Sync {
    async fn note(&self, name: &str) -> Result<Option<String>>;
    async fn save_note(&self, name: &str, value: &str) -> Result<()>;
}

impl dyn Notes {
    /// The default if the note is missing or cannot be read as a `T`, so that its job starts afresh.
    pub async fn json_note<T: DeserializeOwned + Default>(&self, name: &str) -> Result<T> {
        Ok(self.note(name).await?.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default())
    }

    pub async fn save_json_note<T: Serialize + Sync>(&self, name: &str, value: &T) -> Result<()> {
        self.save_note(name, &serde_json::json!(value).to_string()).await
    }
}
