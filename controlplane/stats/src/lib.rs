//! Clicks in, answers out, and one folder for each engine.
//!
//! The edges' batches wait in a [`DeliveryQueue`], perhaps after passing through a Kafka [`Topic`]. Click logs are read by
//! [`logs`]. Either way the clicks become an [`EnrichedBatch`], which a [`Stats`] counts exactly once. It answers a
//! [`Question`] with a [`Report`], which a [`Calendar`] cuts into a series. It also keeps a row for each click,
//! from which it answers for a [`Selection`].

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
mod rows;
mod selection;
mod series;
mod sqlite;
#[cfg(test)]
mod tests;
mod traits;

pub use self::clickhouse::ClickHouseStats;
pub use self::compare::{compare_domain, compare_totals};
pub use self::dedup::{Applied, BatchOutcome, Boot, Input, LogSegment};
pub use self::enrich::{AgentCache, Attribution, EnrichedBatch, EnrichedClick};
pub use self::kafka::{Fetched, KeyedRecord, Topic};
pub use self::postgres::PostgresStats;
pub use self::question::{Dimension, LAST_MINUTE, OwnerId, Question, Report, StatsKey, Subject, top};
pub use self::queue::{Delivery, DeliveryQueue, DeliverySender};
pub use self::rollup::{DAY_MS, MINUTE_MS, Retention, RowRetention};
pub use self::rows::{ClickPage, Matcher, PageQuery, Row, Rows, Staging, Text};
pub use self::selection::{Filter, Selection};
pub use self::series::{Bucket, Calendar, Interval};
pub use self::sqlite::{CLICKS_FOLDER, SQLITE_SCHEMA, SqliteStats, forget_oldest_files, listed_files};
pub use self::traits::{SharedStats, Stats, Unavailable};
