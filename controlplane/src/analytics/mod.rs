//! Counts the clicks that the edges deliver, each batch once, and answers questions about them.
//!
//! `sink` and `ingest` take clicks in, `describe` says whose they are and who made them, and a [`Stats`] keeps them.
//! `routes` asks it a `question`, and `view` presents the answer.

mod announce;
mod cdn;
mod clickhouse;
mod delivery;
mod describe;
mod directory;
mod ingest;
mod kafka;
mod live;
mod once;
mod postgres;
mod question;
mod rollup;
mod routes;
mod series;
mod sink;
mod sqlite;
#[cfg(test)]
mod tests;
mod unavailable;
mod view;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use carom_link::{DomainId, KeyBuf};
use tokio::sync::mpsc;
use utoipa_axum::router::OpenApiRouter;

pub use self::clickhouse::ClickHouseStats;
use self::describe::Described;
pub use self::kafka::Topic;
pub use self::postgres::PostgresStats;
pub use self::question::LAST_MINUTE;
pub use self::rollup::DAY_MS;
pub use self::sink::Sink;
pub use self::sqlite::{SCHEMA, SqliteStats};
pub use self::unavailable::Unavailable;
pub use self::view::top;
use crate::control::App;
use crate::links::Link;
use crate::secrets::hash_token;
use crate::store::Result;

pub fn router() -> OpenApiRouter<App> {
    routes::router().merge(live::router()).merge(ingest::router()).merge(delivery::router())
}

#[async_trait]
pub trait Stats: Send + Sync {
    /// Counts the batches that are new, together with the marks that make them old, and says which they were.
    async fn apply(&self, batches: Arc<[Described]>) -> Result<Vec<bool>>;

    /// Counts the clicks whose numbers are new, together with the marks that make them old, and says how many they were.
    async fn apply_runs(&self, runs: Vec<Run>) -> Result<u64>;

    /// Each link's clicks by people since it was made, in the order of `links`. Retention does not lower them.
    async fn totals(&self, links: Vec<(OwnerId, KeyBuf)>) -> Result<Vec<u64>>;

    /// The day from 1970 on which each was last clicked, by a person or a bot.
    async fn last_days(&self, links: Vec<(OwnerId, KeyBuf)>) -> Result<Vec<Option<i64>>>;

    async fn report(&self, question: Question) -> Result<Report>;

    /// Sends pages of keys, the most clicked of late first, until there are no more or nobody listens.
    async fn rank(&self, now_ms: i64, pages: mpsc::Sender<Vec<Vec<u8>>>) -> Result<()>;

    /// The latest runs of edges that have delivered anything, newest first.
    async fn boots(&self) -> Result<Vec<Boot>>;

    /// Does a little of the rolling up and dropping that is due. True if there may be more.
    async fn tend(&self, now_ms: i64, retention: Retention) -> Result<bool>;

    /// Drops all that is known of the owner's links, and takes it out of the sums over all owners.
    async fn erase(&self, owner: OwnerId) -> Result<()>;

    async fn total(&self, link: &Link) -> Result<u64> {
        Ok(self.totals(vec![link.stats_key()]).await?.into_iter().sum())
    }
}

/// Stats that many control planes share, and that embedded ones can move into.
#[async_trait]
pub trait SharedStats: Stats {
    /// Drops what an earlier move has left. It fails if they have counted clicks themselves.
    async fn make_room(&self) -> Result<()>;

    async fn take_in(&self, part: Carried<'_>) -> Result<()>;
}

/// A part of the embedded stats.
pub enum Carried<'a> {
    Cells(&'a [CarriedCell]),
    Totals(&'a [rollup::entries::Total]),
    Marks(&'a [once::Mark]),
}

pub struct CarriedCell {
    scope: Vec<u8>,
    resolution: rollup::Resolution,
    minute: i64,
    clicks: u64,
    cell: Vec<u8>,
}

/// How long things are kept. `None` is for ever, and a finer resolution is never kept longer than a coarser one.
#[derive(Clone, Copy, Debug, Default)]
pub struct Retention {
    pub minutes: Option<Duration>,
    pub hours: Option<Duration>,
    pub days: Option<Duration>,
    /// From a link's expiry until it loses its target.
    pub expired_targets: Option<Duration>,
}

/// A hash of an owner's name, which the stats never hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct OwnerId(u64);

impl OwnerId {
    pub const EVERYONE: Self = Self(0);

    pub fn of(owner: &str) -> Self {
        let hash = hash_token(owner.as_bytes());
        Self(u64::from_be_bytes(std::array::from_fn(|at| hash[at])).max(1))
    }
}

/// What clicks are summed over.
#[derive(Clone, Debug)]
pub enum Subject {
    Link(OwnerId, KeyBuf),
    /// The links of one domain, or those of them that had the tag when they were clicked.
    Group {
        owner: OwnerId,
        domain: DomainId,
        tag: Option<String>,
    },
    /// The requests that got 404, which stand in for clicks.
    UnknownCodes,
}

/// Times are minutes from 1970.
#[derive(Clone, Debug)]
pub struct Question {
    /// No click belongs to two of them.
    pub subjects: Vec<Subject>,
    pub minutes: std::ops::Range<i64>,
    /// Give [`Report::points`] by the minute, as far back as minutes are kept.
    pub by_minute: bool,
}

#[derive(Debug, Default)]
pub struct Report {
    /// The question's, widened to whole buckets where the finer ones are gone.
    pub minutes: std::ops::Range<i64>,
    pub minutes_kept_from: i64,
    pub clicks: u64,
    pub bots: u64,
    pub uniques: u64,
    /// Clicks by the minute in which their bucket starts, in any order. No bucket spans two quarters of an hour, so
    /// they add up to the hours and days of every time zone.
    pub points: Vec<(i64, u64)>,
    /// What a dimension's values lack of `clicks` belongs to values that were too rare to keep.
    pub values: Vec<(Dimension, Vec<u8>, u64)>,
}

/// The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dimension {
    /// Two letters, or two zeros.
    Country = 1,
    /// A host, or nothing.
    Referrer = 2,
    /// The number of a [`carom_link::Device`].
    Device = 3,
    Browser = 4,
    System = 5,
    /// Of a group: a link's key.
    Link = 6,
    /// Of [`Subject::UnknownCodes`].
    Path = 7,
    /// Two bytes of a [`carom_link::destination_number`]. Clicks that went to a link's own target have none.
    Destination = 8,
}

impl Dimension {
    const ALL: [Self; 8] = {
        use Dimension::*;
        [Country, Referrer, Device, Browser, System, Link, Path, Destination]
    };
}

/// Clicks of a log, with consecutive numbers.
pub struct Run {
    pub boot: u64,
    pub first_number: u64,
    pub clicks: Described,
}

/// One start of an edge. Shared stats keep this as JSON.
#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct Boot {
    pub edge: String,
    pub boot: u64,
    /// The last batch that was counted. Zero stands for the tally with which a run begins.
    pub watermark: u64,
    pub counted: u64,
    /// What the edge has dropped, and what it served in batches that never arrived.
    pub dropped: u64,
    pub ended_cleanly: bool,
    pub delivered_at_ms: i64,
}
