//! Why a whole import fails. A fault in one row is a [`RowError`](super::convert::RowError), and stops nothing.

use std::io;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ImportError {
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The file or the options are at fault, and nothing has been imported.
    #[error("{0}")]
    Unreadable(String),
    /// The machine is at fault, as when the snapshot cannot be written.
    #[error("{0}")]
    Failed(String),
}
