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
    /// An engine refuses connections or is silent. No request or job is to blame.
    #[error("{engine} is out of reach: {cause}")]
    Down { engine: &'static str, cause: String },
    /// It names the engine.
    #[error("{0}")]
    Engine(String),
    #[error("the database failed: {0}")]
    Failed(String),
}

impl StoreError {
    pub fn down(engine: &'static str, cause: impl std::fmt::Display) -> Self {
        Self::Down { engine, cause: cause.to_string() }
    }

    pub fn silent(engine: &'static str) -> Self {
        Self::down(engine, "it does not answer")
    }

    /// For a failure that came after a commit was sent, and before it was confirmed.
    pub fn of_unsure_commit(self) -> Self {
        const NOTE: &str = "the change may have been stored";
        match self {
            Self::Down { engine, cause } => Self::down(engine, format_args!("{cause}; {NOTE}")),
            Self::Busy => Self::Engine(format!("the database is overloaded; {NOTE}")),
            other => Self::Engine(format!("{other}; {NOTE}")),
        }
    }
}

pub type Result<T> = std::result::Result<T, StoreError>;
