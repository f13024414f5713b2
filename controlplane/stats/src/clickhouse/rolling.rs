//! Makes the rolls that `rolls.rs` describes: from commits, and from many smaller rolls.

use std::time::Duration;

use carom_engines::{EngineError, Progress, Result};
use carom_model::click::ClickId;
use carom_model::limits::{CLICK_ROW_BYTES, MISSING_COMMITS_WAIT, ROLL_AGE, ROLL_CLICKS, ROLL_TIMEOUT};
use serde_json::json;
use tokio::time::Instant;

use super::ClickHouseStats;
use super::client::{Session, Statement, listed};
use super::facts::{COMMITS, Fact, Level, PERSON, ROLLED, most_frequent};
use super::ledger::{Stage, View};
use super::rolls::{Chain, Roll, Rolls, Series};
use super::rowbinary::Writer;
use crate::rollup::{MINUTE_MS, Resolution, RowRetention};

/// This many neighbours of one level become one roll of the next. Beyond the last level, a roll has about a day.
const MERGED_ROLLS: usize = 12;
const LAST_LEVEL: u32 = 3;

/// The most commits that one roll takes.
const ROLLED_COMMITS: usize = 100_000;

/// A commit's own row.
pub struct Commit {
    pub turn: u64,
    time_ms: i64,
    pub clicks: u64,
    last_id: ClickId,
}

/// `rest` is a condition, and perhaps an order and a limit.
pub async fn commits(session: Session<'_>, rest: &str) -> Result<Vec<Commit>> {
    let mut rows =
        session.select(&format!("SELECT turn, time_ms, weight, id FROM clicks WHERE {COMMITS} AND {rest}")).await?;
    let mut all = Vec::new();
    while rows.has_more() {
        let (turn, time_ms, clicks) = (rows.number::<8>()?, rows.number::<8>()? as i64, rows.number::<8>()?);
        all.push(Commit { turn, time_ms, clicks, last_id: ClickId(rows.number::<8>()?) });
    }
    Ok(all)
}

/// One step of tending, on one server.
pub struct Tending<'a> {
    pub stats: &'a ClickHouseStats,
    pub session: Session<'a>,
    pub view: View,
    pub rolls: Rolls,
    pub now_ms: i64,
}

impl Tending<'_> {
    /// Rolls up the oldest commits that have not been, if they are old enough or have enough clicks.
    pub async fn roll_days(&self) -> Result<Progress> {
        let (chain, settled) = (self.rolls.chain(Series::Days), self.view.settled_through());
        let mut waiting = self.commits_after(&chain, settled).await?;
        let expected = self.view.at_stage(Stage::Committed).map(|(turn, _)| turn).filter(|&turn| turn > chain.through);
        let is_absent = |turn: &u64| waiting.binary_search_by_key(turn, |commit| commit.turn).is_err();
        let missing =
            expected.take_while(|&turn| turn <= settled).find(is_absent).filter(|_| waiting.len() < ROLLED_COMMITS);
        let lacks_rolls = Series::ALL.into_iter().any(|series| self.lacks_rolls(series));
        if self.still_waits(missing.is_some() || lacks_rolls) {
            waiting.retain(|commit| !lacks_rolls && Some(commit.turn) < missing);
        }
        let is_old = |commit: &Commit| commit.time_ms.abs_diff(self.now_ms) >= ROLL_AGE.as_millis() as u64;
        let (taken, is_full) = first_clicks(&waiting);
        if is_full || taken.iter().any(is_old) {
            self.roll(Series::Days, &chain, taken).await
        } else {
            Ok(Progress::Done)
        }
    }

    /// Rolls up the commits whose rows are to go.
    pub async fn roll_fine(&self, retention: RowRetention) -> Result<Progress> {
        let (chain, days) = (self.rolls.chain(Series::Fine), self.rolls.chain(Series::Days));
        let (mut waiting, mut excess) = (self.commits_after(&chain, days.through).await?, 0);
        if let Some(size_bytes) = retention.size_bytes {
            let sql = format!("SELECT sum(weight) FROM clicks WHERE {COMMITS} AND turn > {}", chain.through);
            excess = self.session.select(&sql).await?.number::<8>()?.saturating_sub(size_bytes / CLICK_ROW_BYTES);
        }
        // Rows go in large steps, since each deletion rewrites the parts that it touches.
        let kept_from_ms = retention.kept_from_ms(self.now_ms);
        let is_due =
            excess > 0 || waiting.first().is_some_and(|first| first.time_ms < kept_from_ms - retention.slack_ms());
        let is_to_go = |commit: &&Commit| {
            let is_too_many = excess > 0;
            excess = excess.saturating_sub(commit.clicks);
            is_too_many || commit.time_ms < kept_from_ms
        };
        waiting.truncate(waiting.iter().take_while(is_to_go).count());
        let (taken, is_full) = first_clicks(&waiting);
        let is_blocked = self.lacks_rolls(Series::Fine) && self.still_waits(true);
        if (is_due || is_full) && !is_blocked {
            self.roll(Series::Fine, &chain, taken).await
        } else {
            Ok(Progress::Done)
        }
    }

    /// Merges some neighbours, since a query has to look into each roll of its chain.
    pub async fn merge(&self) -> Result<Progress> {
        let chains = Series::ALL.map(|series| self.rolls.chain(series));
        let is_one_level =
            |some: &&[Roll]| some.iter().all(|roll| roll.level == some[0].level && roll.level < LAST_LEVEL);
        let Some(parts) = chains.iter().flat_map(|chain| chain.rolls.windows(MERGED_ROLLS)).find(is_one_level) else {
            return Ok(Progress::Done);
        };
        let (first, last) = (parts[0], parts[MERGED_ROLLS - 1]);
        let newest = parts.iter().max_by_key(|roll| roll.last_id).unwrap_or(&last);
        let merged = Roll { after: first.after, through: last.through, level: first.level + 1, ..*newest };
        let sources = format!("roll IN {}", listed(parts.iter().map(|roll| roll.number)));
        let copy = async |number: u64| {
            let sql = &format!(
                "SELECT toUInt64({number}), resolution, scope, owner, dimension, minute, value, total FROM sums WHERE {sources}"
            );
            // The table adds the rows up by itself, so they need not be held in memory together.
            let settings = &[("min_insert_block_size_rows", "2000000"), ("insert_deduplicate", "0")];
            self.session
                .insert_from("sums", Statement { timeout: ROLL_TIMEOUT, settings, ..Statement::new(sql) })
                .await?;
            let (own, theirs) = (self.totals(&format!("roll = {number}")).await?, self.totals(&sources).await?);
            Ok(own == theirs && own.1 == merged.through - merged.after)
        };
        self.attempt(merged, copy).await
    }

    /// The sum of all rows of some rolls, and how many commits they say that they span.
    async fn totals(&self, condition: &str) -> Result<(u64, u64)> {
        let sql = format!("SELECT sum(total), sumIf(total, dimension = {ROLLED}) FROM sums WHERE {condition}");
        let mut row = self.session.select_within(&sql, ROLL_TIMEOUT).await?;
        Ok((row.number::<8>()?, row.number::<8>()?))
    }

    async fn commits_after(&self, chain: &Chain, through: u64) -> Result<Vec<Commit>> {
        let range = format!("turn > {} AND turn <= {through}", chain.through);
        if chain.through >= through {
            return Ok(Vec::new());
        }
        commits(self.session, &format!("{range} AND {} ORDER BY turn LIMIT {ROLLED_COMMITS}", self.view.counted()))
            .await
    }

    fn lacks_rolls(&self, series: Series) -> bool {
        self.rolls.chain(series).through < self.view.state.rolled_through[series as usize]
    }

    /// What the ledger has and this server lacks is on a replica that is down, or else has been lost with a restore.
    fn still_waits(&self, is_missing: bool) -> bool {
        let mut since = self.stats.missing_since.lock();
        *since = is_missing.then(|| since.unwrap_or_else(Instant::now));
        let waited = since.map_or(Duration::ZERO, |since| since.elapsed());
        if waited >= MISSING_COMMITS_WAIT {
            tracing::error!(
                "ClickHouse has lacked some clicks for {} minutes, so they count as lost",
                waited.as_secs() / 60
            );
        }
        is_missing && waited < MISSING_COMMITS_WAIT
    }

    async fn roll(&self, series: Series, chain: &Chain, taken: &[Commit]) -> Result<Progress> {
        let Some(through) = taken.last().map(|last| last.turn) else { return Ok(Progress::Done) };
        let last = taken.iter().filter(|commit| commit.clicks > 0).max_by_key(|commit| commit.last_id);
        let (last_id, last_ms) = last.map(|last| (last.last_id, last.time_ms)).unwrap_or_default();
        let roll = Roll { number: 0, series, after: chain.through, through, level: 0, made_at_ms: 0, last_id, last_ms };
        let new = format!("turn > {} AND turn <= {through} AND {}", chain.through, self.view.counted());
        let sum = async |number: u64| {
            let (mut sketches, mut sums) = (Vec::new(), Vec::new());
            for resolution in Resolution::ALL.into_iter().filter(|&resolution| Series::of(resolution) == series) {
                // A link's total outlasts its days.
                let from_ms =
                    if series == Series::Days { 0 } else { self.view.state.kept_from[resolution as usize] * MINUTE_MS };
                select_sums(
                    resolution,
                    &format!("{new} AND time_ms >= {from_ms} AND weight > 0"),
                    &mut sketches,
                    &mut sums,
                );
            }
            let span = through - chain.through;
            sums.push(format!(
                "SELECT toUInt8(0) AS resolution, '' AS scope, toUInt64(0) AS owner, toUInt8({ROLLED}) AS dimension, \
                toUInt32(0) AS minute, '' AS value, toUInt64({span}) AS total"
            ));
            let sums = format!("SELECT toUInt64({number}), * FROM ({})", sums.join(" UNION ALL "));
            for (table, sql) in [("sketches", &sketches.join(" UNION ALL ")), ("sums", &sums)] {
                self.session.insert_from(table, Statement { timeout: ROLL_TIMEOUT, ..Statement::new(sql) }).await?;
            }
            // If a replica has gone meanwhile, the one that was read in its place may have lagged.
            Ok(commits(self.session, &new).await?.len() >= taken.len())
        };
        self.attempt(roll, sum).await
    }

    /// `fill` takes the roll's number, inserts its sums, and returns whether they are whole.
    async fn attempt<F: Future<Output = Result<bool>>>(
        &self,
        roll: Roll,
        fill: impl FnOnce(u64) -> F,
    ) -> Result<Progress> {
        let at_least = self.stats.first_free_number().await?;
        let attempt @ (number, _) = self.stats.ledger.begin(Stage::Rolling, at_least, self.now_ms).await?;
        let is_whole = fill(number).await;
        if !matches!(is_whole, Ok(true)) {
            self.stats.ledger.abort(attempt).await?;
            return is_whole.and(Err(EngineError::other("ClickHouse's replicas do not agree yet")));
        }
        self.session.await_copy("sums", &format!("roll = {number} AND dimension = {ROLLED}")).await;
        // From here on its sums must not be dropped, even if it is unknown whether it has been listed.
        let is_wanted = self.stats.ledger.commit(attempt, 0, Vec::new()).await?;
        if is_wanted {
            self.stats.ledger.forget([number]).await?;
            let mut row = Writer::new("roll UInt64, about String");
            row.number::<8>(number).text(json!(Roll { number, made_at_ms: self.now_ms, ..roll }).to_string());
            self.session.insert("rolls", &row).await?;
        }
        Ok(Progress::More)
    }
}

/// The commits for one roll, and whether they are as many as one takes.
fn first_clicks(waiting: &[Commit]) -> (&[Commit], bool) {
    let mut clicks = 0;
    let is_enough = |commit: &Commit| {
        clicks += commit.clicks;
        clicks >= ROLL_CLICKS
    };
    match waiting.iter().position(is_enough) {
        // Clicks that were moved here may share a number among several commits.
        Some(last) => (&waiting[..waiting.partition_point(|commit| commit.turn <= waiting[last].turn)], true),
        None => (waiting, waiting.len() == ROLLED_COMMITS),
    }
}

/// Adds the queries that sum the rows which meet the condition `new`.
fn select_sums(resolution: Resolution, new: &str, sketches: &mut Vec<String>, sums: &mut Vec<String>) {
    let (minutes, first) = (resolution.minutes(), format!("toUInt8({}) AS resolution", resolution as u8));
    let bucket =
        if resolution == Resolution::Day { "day".into() } else { format!("intDiv(time_ms, {})", minutes * MINUTE_MS) };
    let minute = format!("toUInt32(bucket * {minutes}) AS minute");
    for level in Level::ALL {
        let (keys, scope) = level.scopes();
        if level != Level::UnknownCodes {
            let inner = format!(
                "SELECT {keys}, owner, {bucket} AS bucket, uniqCombinedState(visitor) AS sketch FROM clicks WHERE {new} AND kind = {PERSON} GROUP BY {keys}, owner, bucket"
            );
            sketches.push(format!("SELECT {first}, {scope} AS scope, owner, {minute}, sketch FROM ({inner})"));
        }
        for fact in level.facts(resolution == Resolution::Day) {
            let Fact { dimension, value, only } = &fact;
            let inner = format!(
                "SELECT {keys}, owner, {bucket} AS bucket, {value} AS fact, sum(weight) AS total FROM clicks WHERE {new} AND {only} GROUP BY {keys}, owner, bucket, fact"
            );
            let mut sum = format!(
                "SELECT {first}, {scope} AS scope, owner, toUInt8({dimension}) AS dimension, {minute}, toString(fact) AS value, total FROM ({inner})"
            );
            if fact.is_unbounded() {
                // Links with different tags can share a group, so its values are summed before the rare ones are cut.
                if level == Level::Groups {
                    let columns = "resolution, scope, owner, dimension, minute, value";
                    let again = format!("SELECT {columns}, sum(total) AS clicks FROM ({sum}) GROUP BY {columns}");
                    sum = format!("SELECT {columns}, clicks AS total FROM ({again})");
                }
                sum = format!("SELECT * FROM ({sum}) {}", most_frequent("scope, owner, minute", "total"));
            }
            sums.push(sum);
        }
    }
}
