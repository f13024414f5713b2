//! Sums of clicks, whichever database holds them.
//!
//! A `cell` sums the clicks of one `scope` over one minute, quarter of an hour or day. A delivery is `summary`'d into
//! `entries` for an inbox. `marks` say which cells cover a range, and a `tally` adds them up to an answer.

mod cell;
pub mod entries;
mod marks;
pub mod scope;
pub mod summary;
mod tally;
mod visitors;

pub use self::cell::Cell;
pub use self::marks::{Mark, Marks, Resolution, quarter_of_day};
pub use self::scope::{SHARDS, Scope};
pub use self::tally::Tally;
use crate::error::StoreError;

pub const MINUTE_MS: i64 = 60_000;
pub const DAY_MS: i64 = 86_400_000;

pub fn damaged() -> StoreError {
    StoreError::Failed("a roll-up in the stats is damaged".into())
}
