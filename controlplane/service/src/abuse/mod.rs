//! Finds the bad links among those that exist, and blocks them or puts them before an admin.
//!
//! New destinations are checked by [`crate::screening`] before they are stored.

mod blocker;
mod blocklists;
mod rescreening;

pub use self::blocker::{Blocker, BulkBlock};
pub use self::blocklists::{BlocklistFiles, BlocklistWatcher};
pub use self::rescreening::Rescreener;
pub use crate::complaints::{BurstDetector, ReportedLink, Reports};
