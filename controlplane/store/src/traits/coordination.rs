//! How the control planes that share a store divide their work, and keep track of it.

use async_trait::async_trait;
use carom_engines::Result;
use carom_model::codes::Ledger;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Put;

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
        let text = serde_json::json!(value).to_string();
        self.save_note(name, &text).await
    }
}
