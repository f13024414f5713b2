//! Sums of clicks, whichever database holds them.
//!
//! An *aggregate* sums the clicks of one *scope*, such as a link, over one *bucket*: a minute, a quarter of an hour or a
//! day. The tables call it a cell. `entries` turns a delivery into aggregates, which first wait in an *inbox*.
//! `extents` says which buckets of each resolution are complete, and `report` adds those up to an answer.

mod aggregate;
pub mod entries;
mod extents;
mod report;
pub mod scope;
mod visitors;

use carom_engines::EngineError;

pub use self::aggregate::Aggregate;
pub use self::extents::{Extent, Extents, KeptFrom, Resolution, Retention, RowRetention, quarter_of_day};
pub use self::report::ReportBuilder;
pub use self::scope::{SHARDS, Scope};
pub use self::visitors::Visitors;

pub const MINUTE_MS: i64 = 60_000;
pub const DAY_MS: i64 = 86_400_000;

/// An encoded [`Aggregate`], with the scope and the bucket that it sums.
pub struct AggregateRow {
    pub scope: Vec<u8>,
    pub resolution: Resolution,
    pub minute: i64,
    pub clicks: u64,
    pub aggregate: Vec<u8>,
}

pub fn damaged() -> EngineError {
    EngineError::failed("a roll-up in the stats is damaged")
}
