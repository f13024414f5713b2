//! Why a store, the stats or another engine has failed.

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the disk is full, so nothing was stored")]
    DiskFull,
    #[error("the database is overloaded, so nothing was done")]
    Busy,
    #[error("it has schema version {found}, and this Carom reads up to {known}: upgrade Carom")]
    Newer { found: usize, known: usize },
    /// What was being done may succeed if it is tried again.
    #[error("the database is out of reach: {0}")]
    Interrupted(String),
    /// It names the engine.
    #[error("{0}")]
    Engine(String),
    #[error("the database failed: {0}")]
    Failed(String),
}

pub type Result<T> = std::result::Result<T, StoreError>;
