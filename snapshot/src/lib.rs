//! The snapshot file: an immutable table of links that an edge maps and answers from.
//!
//! `docs/formats.md` describes the layout.

mod build;
mod error;
mod format;
mod map;
mod read;
mod segment;
mod spill;

pub use build::{Builder, Duplicate};
pub use error::Error;
pub use format::{FORMAT_VERSION, Lineage, Summary};
pub use read::Snapshot;

#[cfg(test)]
mod tests;
