//! The snapshot file: an immutable table of links that an edge maps and answers from.
//!
//! `docs/formats.md` describes the layout.

mod build;
mod error;
mod format;
mod map;
mod packing;
mod reader;
mod segment;
mod spill;
mod table;

#[doc(hidden)]
pub use build::give_lineage;
pub use build::{Builder, Duplicate};
pub use error::Error;
pub use format::{Lineage, ReadThrough, Summary};
pub use map::ImmutableFile;
#[doc(hidden)]
pub use map::{HUGE_PAGE_BYTES, prefetch};
pub use reader::Reader;
pub use table::{Hint, Snapshot};

/// The format that this version writes, and the newest that it reads.
pub const FORMAT_VERSION: u32 = 1;

#[cfg(test)]
mod tests;
