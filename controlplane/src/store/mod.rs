//! The store of record. Each method is one whole transaction, so an implementation holds no rule but its own atomicity.

mod feed;
mod filter;
mod notes;
mod postgres;
mod sqlite;
#[cfg(test)]
mod tests;
mod visits;
mod words;

use async_trait::async_trait;
use bytes::Bytes;
use carom_link::{Code, DomainId, KeyBuf};
use carom_wire::{Certificate, Challenge, Domain, EdgeReport, Site};
use tokio::sync::watch;

pub use self::feed::{Changes, ChangesQuery, Log, Membership, Position};
pub use self::filter::Filter;
pub use self::postgres::PostgresStore;
pub use self::sqlite::{SCHEMA, SqliteStore, prepare_restored};
pub use self::visits::{Grants, VisitRequest};
use crate::abuse::Complaints;
use crate::background::Board;
use crate::codes::Leases;
pub use crate::error::{Result, StoreError};
use crate::keys::ApiKey;
use crate::links::{Link, Revision};
use crate::secrets::TokenHash;
use crate::sessions::Sessions;
use crate::webhooks::Outbox;

#[async_trait]
pub trait Store: Board + Complaints + Leases + Outbox + Sessions {
    async fn installation(&self) -> Result<Installation>;

    /// Makes the links that can be made, each with its entry in the change log.
    async fn create(&self, creation: Creation) -> Result<Created>;

    /// The link that a request for `code` would match exactly or but for case.
    async fn link(&self, domain: DomainId, code: Code) -> Result<Option<Link>>;

    /// For each key, the link that has its code exactly or but for case.
    async fn links_by_key(&self, keys: Vec<Vec<u8>>) -> Result<Vec<Option<Link>>>;

    /// Stores `link`, and logs and announces the change, if the stored version is the one before it.
    async fn replace(&self, link: Link, by: String) -> Result<Option<Position>>;

    /// Says for each whether it was stored.
    async fn replace_all(&self, links: Vec<Link>, by: String) -> Result<Vec<bool>>;

    /// Takes links as they were read, each with the same version in or out of the archive, and stores that unless the link
    /// has changed. Nothing is logged, as it leads where it did. Says how many it stored.
    async fn swap_contents(&self, changes: Vec<(Link, Link)>) -> Result<u64>;

    /// Makes each link that no other is in the way of, without the rule on look-alikes and without webhooks. Gives those others.
    async fn import(&self, links: std::sync::Arc<Vec<Link>>, dry_run: bool) -> Result<Vec<Option<Box<Link>>>>;

    async fn imported_clicks(&self, owner: Option<String>, domains: Vec<DomainId>, tag: Option<String>) -> Result<u64>;

    /// Indexes the words of one block of links. True if more is waiting. Searches are right without it, but slower.
    async fn index_words(&self) -> Result<bool>;

    /// As many as `limit` of the link's revisions below that version, newest first.
    async fn history(&self, id: i64, before_version: i64, limit: u32) -> Result<Vec<Revision>>;

    /// Spends visits as far as each link has them. A link whose password has changed since it was checked gets `None`.
    async fn spend_visits(&self, requests: Vec<VisitRequest>, now: i64) -> Result<Vec<Option<Grants>>>;

    /// One page of the addresses of links that are not blocked, each with its link's id, newest first.
    async fn destinations(&self, owner: Option<String>, before_id: i64) -> Result<Vec<(i64, String)>>;

    /// Takes an id and a reason each, and says how many it has blocked. An edit since they were judged saves none.
    async fn block(&self, found: Vec<(i64, String)>, by: String) -> Result<u64>;

    /// Newest first.
    async fn list(&self, filter: Filter) -> Result<Vec<Link>>;

    /// Links as the edges hold them. Unlike a filter, a page of them costs the same wherever it starts.
    async fn records(&self, selection: Selection) -> Result<Vec<Stored>>;

    /// The head and all that the query asks for, as of one moment.
    async fn read_feed(&self, query: ChangesQuery) -> Result<Changes>;

    /// The head, the changes that follow `after`, and the answers to `lookups`.
    async fn changes(&self, after: u64, lookups: Vec<Bytes>) -> Result<Changes> {
        self.read_feed(ChangesQuery { after, lookups, ..ChangesQuery::default() }).await
    }

    async fn log(&self) -> Result<Log>;

    /// Wakes when there may be new changes. It is a hint: the feed also reads the store whenever a wait ends.
    fn hints(&self) -> watch::Receiver<()>;

    /// Drops some of the changes up to `through`, and some of the idempotency keys from before `expired_before`.
    /// True if there is more to drop.
    async fn trim(&self, through: u64, expired_before: i64) -> Result<bool>;

    /// Starts a new epoch, if `epoch` is still the current one. With `rewound_at_ms` it also skips every id that may have
    /// been leased by then in a history that the store has lost.
    async fn leave_epoch(&self, epoch: u64, rewound_at_ms: Option<i64>) -> Result<()>;

    /// Takes the targets from some of the links that expired before then. True if there may be more.
    async fn forget_expired(&self, before: i64) -> Result<bool>;

    /// Deletes the owner's keys, and notes that the rest is to follow. False if the owner has nothing.
    async fn begin_erasure(&self, owner: String) -> Result<bool>;
    async fn erasures(&self) -> Result<Vec<String>>;
    /// Erases some of the owner's links. True if there may be more.
    async fn erase_links(&self, owner: String) -> Result<bool>;
    async fn end_erasure(&self, owner: String) -> Result<()>;

    async fn add_key(&self, key: ApiKey, hash: TokenHash) -> Result<()>;
    async fn key(&self, hash: TokenHash) -> Result<Option<ApiKey>>;
    async fn keys(&self) -> Result<Vec<ApiKey>>;
    async fn remove_key(&self, id: String) -> Result<bool>;

    async fn site(&self) -> Result<Site>;
    /// Stores the change and logs it.
    async fn change_site(&self, change: SiteChange) -> Result<Position>;
    async fn next_domain_id(&self) -> Result<u32>;
    async fn has_links(&self, domain: DomainId) -> Result<bool>;
    async fn acme_account(&self, directory: String) -> Result<Option<String>>;
    async fn save_acme_account(&self, directory: String, credentials: String) -> Result<()>;

    /// Unless it `is_new`, it is stored only if its instance still has the name. False if it was not.
    async fn save_edge(&self, edge: KnownEdge, is_new: bool) -> Result<bool>;
    /// In the order of their names.
    async fn edges(&self) -> Result<Vec<KnownEdge>>;
    async fn remove_edge(&self, name: String) -> Result<bool>;
}

/// What is chosen at random when the store is made, and kept through a restore.
pub struct Installation {
    pub origin: u64,
    pub code_key: [u8; 16],
}

/// Sets or removes what a host has.
pub enum SiteChange {
    Certificate(String, Option<Certificate>),
    Challenge(String, Option<Challenge>),
    Domain(u32, Option<Domain>),
}

impl SiteChange {
    /// The item's name, and a site that holds nothing else.
    fn item(&self) -> (String, Option<Site>) {
        match self {
            Self::Domain(id, item) => {
                (format!("domain {id}"), item.clone().map(|item| Site { domains: vec![item], ..Site::default() }))
            }
            Self::Certificate(host, item) => (
                format!("certificate {host}"),
                item.clone().map(|item| Site { certificates: vec![item], ..Site::default() }),
            ),
            Self::Challenge(host, item) => (
                format!("challenge {host}"),
                item.clone().map(|item| Site { challenges: vec![item], ..Site::default() }),
            ),
        }
    }
}

pub struct Creation {
    pub drafts: std::sync::Arc<Vec<Draft>>,
    pub idempotency: Option<Idempotency>,
}

#[derive(Clone)]
pub struct Draft {
    /// An alias if it ignores case, and otherwise a generated code.
    pub link: Link,
    /// Answer with the owner's equally plain link to this target, if there is one.
    pub reuse: bool,
}

pub struct Idempotency {
    pub owner: String,
    pub key: String,
    pub fingerprint: TokenHash,
    pub now: i64,
    /// What a retry is to get. `None` leaves the key unused.
    pub remember: Remember,
}

pub type Remember = Box<dyn Fn(&[Outcome]) -> Option<String> + Send + Sync>;

#[derive(Debug)]
pub enum Created {
    /// One for each draft.
    Done(Vec<Outcome>),
    /// What was remembered the first time.
    Repeated(String),
    /// The key was used for another request.
    KeyMismatch,
    /// The generated codes of these drafts belong to other links. Nothing was made.
    CodesTaken(Vec<usize>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    New(Link),
    Reused(Link),
    Refused(Conflict),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conflict {
    Taken,
    LooksAlike,
    BeneathAnotherOwner,
}

pub enum Selection {
    /// One page, newest first.
    Before {
        id: i64,
        pinned_only: bool,
    },
    Keys(Vec<Vec<u8>>),
}

pub struct Stored {
    pub id: i64,
    pub key: KeyBuf,
    pub record: Vec<u8>,
    /// The link, if it is archived: `record` then lacks its target.
    pub archived: Option<Box<Link>>,
}

impl From<Link> for Stored {
    fn from(link: Link) -> Self {
        Self { id: link.id, key: link.key(), record: link.record(), archived: link.is_archived().then(|| link.into()) }
    }
}

/// What adding each link's imported clicks that many times changes, by tag, owner and domain. The empty tag stands for all.
fn imported_sums<'a>(links: impl IntoIterator<Item = (&'a Link, i64)>) -> Vec<((&'a str, &'a str, u32), i64)> {
    let mut sums: std::collections::HashMap<_, i64> = Default::default();
    for (link, times) in links.into_iter().filter(|(link, _)| link.imported_clicks > 0 && !link.is_erased()) {
        for tag in link.tags.iter().map(String::as_str).chain([""]) {
            *sums.entry((tag, link.owner.as_str(), link.domain.0)).or_default() +=
                times * link.imported_clicks.cast_signed();
        }
    }
    sums.into_iter().filter(|sum| sum.1 != 0).collect()
}

/// An edge as it last described itself.
#[derive(Clone, Debug, PartialEq)]
pub struct KnownEdge {
    pub report: EdgeReport,
    pub epoch: u64,
    pub seen_at_ms: i64,
    /// When it was last known to have confirmed everything.
    pub current_at_ms: i64,
}

const DAY_SECONDS: i64 = 86_400;

/// What a message takes of its webhook's queue.
fn weight_of(data: &str) -> usize {
    data.len().div_ceil(1024)
}
