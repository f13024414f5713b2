//! What edges are fed from, and what is known of them.

use async_trait::async_trait;
use carom_engines::{Progress, Result};
use carom_model::feed::{Changes, ChangesQuery, KnownEdge, Log, Position, SiteChange};
use carom_wire::{Sequence, Site};
use tokio::sync::watch;

use super::{Put, Removal};

/// What is chosen at random when the store is made, and kept through a restore.
#[derive(Clone, Copy, PartialEq)]
pub struct Installation {
    /// Tells this installation's edges and snapshots from another's.
    pub origin: u64,
    /// The key of the permutation that generates codes.
    pub code_key: [u8; 16],
}

#[async_trait]
pub trait ChangeLog: Send + Sync {
    async fn installation(&self) -> Result<Installation>;
    async fn log(&self) -> Result<Log>;
    /// The head and all that the query asks for, as of one moment.
    async fn changes(&self, query: ChangesQuery) -> Result<Changes>;
    /// Wakes when there may be new changes. It is only a hint, so a reader also asks the store whenever its wait ends.
    fn hints(&self) -> watch::Receiver<()>;
    /// Drops some of the changes up to `through`. Once it is done, no file keeps a copy of what has been deleted.
    async fn trim(&self, through: Sequence) -> Result<Progress>;
    /// Starts a new epoch, if `epoch` is still the current one. With `rewound_at_ms` it also skips every id that may have
    /// been leased by then in a history that the store has lost.
    async fn leave_epoch(&self, epoch: u64, rewound_at_ms: Option<i64>) -> Result<()>;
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
