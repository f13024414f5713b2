//! Clicks in, answers out, and one folder for each engine.
//!
//! The edges' batches wait in a [`DeliveryQueue`], perhaps after passing through a Kafka [`Topic`]. Click logs are read by
//! [`logs`]. Either way the clicks become an [`EnrichedBatch`], which a [`Stats`] counts exactly once. It answers a
//! [`Question`] with a [`Report`], which a [`Calendar`] cuts into a series.

#![forbid(unsafe_code)]

mod clickhouse;
mod compare;
mod dedup;
mod enrich;
mod kafka;
pub mod logs;
mod postgres;
mod question;
mod queue;
mod rollup;
mod series;
mod sqlite;
#[cfg(test)]
mod tests;
mod traits;

pub use self::clickhouse::ClickHouseStats;
pub use self::compare::{compare_domain, compare_totals};
pub use self::dedup::{BatchOutcome, Boot, LogSegment};
pub use self::enrich::{AgentCache, Attribution, EnrichedBatch, EnrichedClick};
pub use self::kafka::{Fetched, PartitionCounts, Topic};
pub use self::postgres::PostgresStats;
pub use self::question::{
    Dimension, LAST_MINUTE, OwnerId, Question, Report, StatsKey, Subject, country_name, referrer_name, top,
};
pub use self::queue::{Delivery, DeliveryQueue, DeliverySender};
pub use self::rollup::{DAY_MS, Retention};
pub use self::series::{Bucket, Calendar, Interval};
pub use self::sqlite::{SQLITE_SCHEMA, SqliteStats};
pub use self::traits::{SharedStats, Stats, Unavailable};
