//! The snapshot file: an immutable table of links that an edge maps and answers from.
//!
//! `docs/formats.md` describes the layout.

mod build;
mod error;
mod format;
mod map;
mod packing;
mod read;
mod segment;
mod spill;

#[doc(hidden)]
pub use build::give_lineage;
pub use build::{Builder, Duplicate};
pub use error::Error;
pub use format::{FORMAT_VERSION, Lineage, ReadThrough, Summary};
#[doc(hidden)]
pub use map::{HUGE_PAGE_BYTES, prefetch};
pub use read::{Hint, Snapshot};

#[cfg(test)]
mod tests;
