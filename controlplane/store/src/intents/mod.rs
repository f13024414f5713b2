//! What a SQL store does for links that are kept in a partitioned table, which has no transactions.
//!
//! A write there takes several requests, so the SQL store records it first, as an *intent*. An intent is *open* while its
//! writer reads and decides, *committed* once it has its plan, and gone once the plan has been carried out. For all that
//! time it locks the names that it is about, and no others.

mod home;
pub mod rows;

use async_trait::async_trait;
use carom_engines::Result;

pub use self::home::Home;
use crate::shared::{Contents, NewReply, Survey};
use crate::sql::Grant;
use crate::traits::{Put, Store, TagCount};

#[async_trait]
pub trait SqlStore: Store {
    /// Rejected if another intent has the slot or one of the names.
    async fn open_intent(&self, intent: &Intent) -> Result<Put>;
    /// Reads the clock, whether a webhook listens, and the replies that these owners have saved under these keys.
    async fn survey_for_intent(&self, keyed: Vec<(String, String)>) -> Result<Survey>;
    /// Rejected if the intent has been cancelled.
    async fn commit_intent(&self, key: IntentKey, commit: IntentCommit) -> Result<Put>;
    /// Removes the intent, if it is still open.
    async fn cancel_intent(&self, intent: &Intent) -> Result<Put>;
    /// Removes a committed intent, and stores what follows from it. Of several callers, one succeeds.
    async fn finish_intent(&self, intent: &Intent, effects: Effects) -> Result<Put>;
    async fn intents(&self) -> Result<Vec<IntentState>>;
    /// Returns the intent with its plan, which is empty while it is open.
    async fn intent(&self, key: IntentKey) -> Result<Option<(Intent, Vec<u8>)>>;
    /// Shows that the writers of these intents are still at work.
    async fn beat(&self, keys: Vec<IntentKey>) -> Result<()>;
    /// Reads the sums of [`Effects::tags`], as [`LinkReads::tag_counts`](crate::LinkReads::tag_counts) gives them.
    async fn tag_sums(&self, owner: Option<String>, tag: Option<String>) -> Result<Vec<TagCount>>;
    /// Stores these in place of all others.
    async fn replace_tag_sums(&self, sums: Vec<TagSum>) -> Result<()>;
    /// Deletes every link of its own, with their history and indexes.
    async fn drop_links(&self) -> Result<()>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct IntentKey {
    /// Its row. Few are used, again and again, since deleted keys slow CockroachDB's scans down for hours.
    pub slot: i64,
    /// Tells it from every other intent.
    pub id: i64,
}

#[derive(Clone)]
pub struct Intent {
    pub key: IntentKey,
    /// Rising, so that no two transactions deadlock.
    pub names: Vec<i64>,
}

impl Intent {
    pub fn encoded_names(&self) -> Vec<u8> {
        self.names.iter().flat_map(|name| name.to_le_bytes()).collect()
    }

    pub fn with_encoded_names(key: IntentKey, names: &[u8]) -> Self {
        Self { key, names: names.as_chunks().0.iter().map(|&name| i64::from_le_bytes(name)).collect() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct IntentState {
    pub key: IntentKey,
    /// How often [`SqlStore::beat`] has named it.
    pub beats: i64,
    pub is_committed: bool,
}

/// The plan, and the rows that keep a request from being done twice.
#[derive(Clone, Default)]
pub struct IntentCommit {
    pub plan: Vec<u8>,
    pub replies: Vec<NewReply>,
    pub grants: Vec<Grant>,
    /// The second before which granted visits are forgotten.
    pub forgets_grants_before: Option<i64>,
}

/// What a write leaves in the SQL store, once the table has its links.
#[derive(Clone, prost::Message)]
pub struct Effects {
    #[prost(message, required, tag = "1")]
    pub contents: Contents,
    /// In the order of their tags and owners.
    #[prost(message, repeated, tag = "2")]
    pub tags: Vec<TagSum>,
    /// The ids of the links whose complaints are settled.
    #[prost(sfixed64, repeated, tag = "3")]
    pub settled: Vec<i64>,
}

/// What to add to the count of an owner's links with a tag.
#[derive(Clone, prost::Message)]
pub struct TagSum {
    #[prost(string, tag = "1")]
    pub tag: String,
    #[prost(string, tag = "2")]
    pub owner: String,
    #[prost(sint64, tag = "3")]
    pub links: i64,
}
