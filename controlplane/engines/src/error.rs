//! Why an engine has failed.

use std::error::Error;
use std::fmt;
use std::sync::Arc;

pub type Result<T, E = EngineError> = std::result::Result<T, E>;

/// It can be cloned, since one failed commit answers many requests.
#[derive(Clone, Debug, thiserror::Error)]
pub enum EngineError {
    #[error("the disk is full, so nothing was stored")]
    DiskFull,
    #[error("the database is overloaded, so nothing was done")]
    Busy,
    #[error("it has schema version {found}, and this Carom reads up to {known}: upgrade Carom")]
    Newer { found: usize, known: usize },
    /// What was being done may succeed if it is tried again at once.
    #[error("the database is out of reach: {0}")]
    Interrupted(Cause),
    /// An engine refuses connections or is silent. No request or job is to blame.
    #[error("{engine} is out of reach: {cause}")]
    Down { engine: &'static str, cause: Cause },
    /// The database has rejected a statement, or holds something that cannot be read.
    #[error("the database failed: {0}")]
    Failed(Cause),
    /// The engine has no index of words, and has read as many links as one search may.
    #[error(
        "q: too many links would have to be read for this search; narrow it by an owner, a tag, a domain or a status"
    )]
    SearchTooBroad,
    /// The cause says by itself which engine, file or setting is at fault.
    #[error("{0}")]
    Other(Cause),
}

impl EngineError {
    pub fn down(engine: &'static str, cause: impl Into<Cause>) -> Self {
        Self::Down { engine, cause: cause.into() }
    }

    pub fn silent(engine: &'static str) -> Self {
        Self::down(engine, "it does not answer")
    }

    pub fn failed(cause: impl Into<Cause>) -> Self {
        Self::Failed(cause.into())
    }

    pub fn other(cause: impl Into<Cause>) -> Self {
        Self::Other(cause.into())
    }

    /// A failure of the named file, setting or engine.
    pub fn at(place: impl fmt::Display, cause: impl Into<Cause>) -> Self {
        Self::Other(cause.into().reworded(|cause| format!("{place}: {cause}")))
    }

    /// For a failure that came after a commit was sent, and before it was confirmed.
    pub fn of_unsure_commit(self) -> Self {
        let note = |cause: &str| format!("{cause}; the change may have been stored");
        match self {
            Self::Down { engine, cause } => Self::Down { engine, cause: cause.reworded(note) },
            Self::Busy => Self::other(note("the database is overloaded")),
            other => Self::Other(Cause::from(other).reworded(note)),
        }
    }
}

/// The error that a library or the system reported, and the words in which it is shown.
#[derive(Clone, Debug)]
pub struct Cause {
    text: String,
    original: Arc<dyn Error + Send + Sync>,
}

impl Cause {
    /// Keeps the original error, and changes only what is shown.
    pub fn reworded(self, reword: impl FnOnce(&str) -> String) -> Self {
        Self { text: reword(&self.text), ..self }
    }

    pub fn original(&self) -> &(dyn Error + 'static) {
        &*self.original
    }
}

/// From any error, or from a text.
impl<E: Into<Box<dyn Error + Send + Sync>>> From<E> for Cause {
    fn from(error: E) -> Self {
        let original: Arc<dyn Error + Send + Sync> = error.into().into();
        Self { text: original.to_string(), original }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::*;

    #[test]
    fn an_error_that_is_reworded_keeps_the_original() {
        let error = EngineError::down("etcd", io::Error::from(io::ErrorKind::TimedOut)).of_unsure_commit();
        assert_eq!(error.to_string(), "etcd is out of reach: timed out; the change may have been stored");
        let EngineError::Down { cause, .. } = error else { panic!() };
        assert_eq!(cause.original().downcast_ref::<io::Error>().unwrap().kind(), io::ErrorKind::TimedOut);
    }
}
