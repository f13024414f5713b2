//! Why a capability has not done what it was asked to.

use carom_engines::EngineError;
use carom_model::refusal::Refusal;
use tokio::task::JoinError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The request is at fault, or must wait.
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Engine(#[from] EngineError),
}

impl From<JoinError> for Error {
    /// A task has panicked, or the process is ending.
    fn from(error: JoinError) -> Self {
        EngineError::other(error).into()
    }
}
