//! Why an edge cannot start.

use std::io;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error("{}: {cause}", path.display())]
    Snapshot { path: PathBuf, cause: carom_snapshot::Error },
    #[error(
        "io_uring is not available ({0}); allow it in the seccomp profile and in kernel.io_uring_disabled, \
         or use --io epoll"
    )]
    Uring(io::Error),
    #[error("TLS cannot be set up: {0}")]
    Tls(#[from] rustls::Error),
    #[error("HTTP/3 cannot be set up: {0}")]
    Quic(String),
    #[error("the system refuses the edge a descriptor or random numbers: {0}")]
    System(io::Error),
    #[error("cannot start a thread of the edge: {0}")]
    Thread(io::Error),
}

impl Error {
    pub(crate) fn file(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::File { path: path.to_owned(), cause }
    }
}
