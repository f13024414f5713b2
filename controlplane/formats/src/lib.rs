//! Files of links, read and written, and the files of blocklists. Nothing here uses a store or reads a clock.
//!
//! A file of links passes through these modules in turn:
//!
//! 1. `read` works out its format, and cuts it into [`row::Row`]s whose cells are still text.
//! 2. [`import`] settles what depends on the whole file, such as the order of day and month, and sorts the rows.
//! 3. [`convert`] makes a link of each row, or says why it cannot.
//!
//! [`export`] writes links in a form that comes through these steps unchanged.

#![forbid(unsafe_code)]

pub mod blocklist;
pub mod clicks;
pub mod convert;
mod events;
pub mod export;
pub mod import;
mod options;
mod read;
pub mod row;
pub mod spreadsheet;
#[cfg(test)]
mod testing;

pub use events::{Emit, ImportError, ImportEvent, ImportTally, Reject};
pub use import::{build_snapshot, try_import};
pub use options::ImportOptions;
pub use row::dates::DateOrder;
