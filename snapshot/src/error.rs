//! Why a snapshot cannot be built or used.

use crate::FORMAT_VERSION;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("not a Carom snapshot: it does not begin with the snapshot signature")]
    NotASnapshot,
    #[error("the snapshot has format version {0}, and this Carom reads up to {FORMAT_VERSION}: upgrade Carom")]
    NewerFormat(u32),
    #[error("the snapshot needs a section of type {0}, which this Carom does not know: upgrade Carom")]
    UnknownSection(u32),
    #[error("the snapshot is truncated: it has {actual_bytes} of {expected_bytes} bytes")]
    Truncated { actual_bytes: u64, expected_bytes: u64 },
    #[error("the snapshot is damaged: {0} bytes follow its end")]
    TrailingBytes(u64),
    #[error("the snapshot is damaged: checksum mismatch in {0}")]
    Checksum(String),
    #[error("the snapshot is malformed: {0}")]
    Malformed(String),
    #[error("too many links for one snapshot: a segment would pass 1 GiB")]
    TooLarge,
}
