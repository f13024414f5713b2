//! Keys, sessions, and the owners who are being erased.

use async_trait::async_trait;
use carom_engines::Result;
use carom_model::access::{ApiKey, Session, TokenHash};

use super::Removal;

#[async_trait]
pub trait Keys: Send + Sync {
    async fn add_key(&self, key: ApiKey, hash: TokenHash) -> Result<()>;
    async fn key(&self, hash: TokenHash) -> Result<Option<ApiKey>>;
    /// The keys of one owner, or all. Oldest first.
    async fn keys(&self, owner: Option<String>) -> Result<Vec<ApiKey>>;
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
