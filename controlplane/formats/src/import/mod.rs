//! The steps of an import that concern the whole file, and the two imports that need no server: a dry run, and the
//! building of a snapshot.

mod dry_run;
mod parallel;
mod snapshot;
mod sorter;
mod staging;
mod survey;
#[cfg(test)]
mod tests;

pub use self::dry_run::try_import;
pub use self::snapshot::build_snapshot;
pub use self::staging::{Rejects, RowOrder, Staging};
pub use self::survey::{Hosts, Survey};
pub use crate::read::check_unpacked_size;
