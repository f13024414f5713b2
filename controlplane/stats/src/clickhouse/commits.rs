//! Counts each click once, in a database without transactions, from any number of control planes.
//!
//! Clicks are inserted in numbered *commits*, whose number is in the column `turn`. A commit is one block of rows, so it
//! is stored whole or not at all. Beside the clicks it has one row with the checkpoints that record them as counted. Its
//! insert holds a lock, and does nothing if another process has taken the number.
//!
//! Each commit first copies the checkpoints of the one before into the table `marks`. So only the last commit's can be
//! missing there.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use carom_engines::Result;
use carom_engines::random::random_u64;
use carom_model::limits::QUEUE_TIMEOUT;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use super::client::{Client, Lock, Locked, Statement, Table, Writer, overloaded, quoted};
use super::facts::rolled_through;
use super::rows::{CLICKS, COMMIT, rows};
use crate::dedup::{Applied, Checkpoint, Input, Unseen};
use crate::rollup::damaged;

const CHECKPOINTS: &str = "name String, kind UInt8, age UInt64, value String, turn UInt64";

/// The pauses after another process has won a commit's number. They stay short, so that the loser is not starved.
const CONFLICT_PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(5))
    .with_max_delay(Duration::from_millis(25))
    .with_jitter()
    .without_max_times();

#[derive(Default)]
pub struct Commits {
    /// The last commit that this process has read. Parts of the table that are older need not be searched.
    seen: AtomicU64,
    /// Keeps this process's commits from competing with each other.
    committing: Mutex<()>,
}

#[derive(Default)]
pub struct Commit {
    pub number: u64,
    /// A random number, by which its writer recognises it.
    token: u64,
    checkpoints: Vec<Checkpoint>,
}

impl Commits {
    /// Stores what is new of the input, and returns once ClickHouse has acknowledged it.
    pub async fn count(&self, client: &Client, input: Input<'_>, now_ms: i64) -> Result<Applied> {
        let _alone = self.committing.lock().await;
        let (began, names) = (Instant::now(), input.names());
        let named =
            format!("name IN ({})", names.iter().map(|name| quoted(name.as_bytes())).collect::<Vec<_>>().join(","));
        for pause in CONFLICT_PAUSES.build().take_while(|_| began.elapsed() < QUEUE_TIMEOUT) {
            let last = self.last(client).await?;
            let known = if names.is_empty() { Vec::new() } else { last.checkpoints_where(client, &named).await? };
            let unseen = input.deduplicate(known, now_ms);
            if unseen.checkpoints.is_empty() || last.append(client, &unseen, now_ms).await? == Race::Won {
                return Ok(unseen.into());
            }
            sleep(pause).await;
        }
        Err(overloaded())
    }

    pub async fn last(&self, client: &Client) -> Result<Commit> {
        let seen = self.seen.load(Relaxed);
        let mut last = if seen > 0 { read(client, &format!("turn >= {seen}")).await? } else { Commit::default() };
        // This process has just started, or the database has been restored from a backup.
        if last.number == 0 {
            let rolled = rolled_through(client).await?;
            last = read(client, &format!("turn >= {rolled}")).await?;
        }
        self.seen.store(last.number, Relaxed);
        Ok(last)
    }
}

#[derive(PartialEq)]
enum Race {
    Won,
    /// Another process has taken the number, and no click was stored.
    Lost,
}

impl Commit {
    /// Returns the checkpoints in `marks` that meet the condition, and all those of this commit.
    pub async fn checkpoints_where(&self, client: &Client, condition: &str) -> Result<Vec<Checkpoint>> {
        let sql = format!(
            "SELECT name, any(kind), argMax(age, turn), argMax(value, turn) FROM (SELECT * FROM marks WHERE {condition}) GROUP BY name"
        );
        let (mut rows, mut found) = (client.select(&sql).await?, HashMap::new());
        while rows.has_more() {
            let (name, kind, age) = (rows.text()?, rows.number::<1>()? as i64, rows.number::<8>()? as i64);
            found.insert(name.clone(), Checkpoint { name, kind, age, value: rows.text()? });
        }
        found.extend(self.checkpoints.iter().map(|checkpoint| (checkpoint.name.clone(), checkpoint.clone())));
        Ok(found.into_values().collect())
    }

    /// Tries to store the commit that follows this one.
    async fn append(&self, client: &Client, unseen: &Unseen<'_>, now_ms: i64) -> Result<Race> {
        let mut copied = Writer::default();
        for Checkpoint { name, kind, age, value } in &self.checkpoints {
            copied.text(name).number::<1>(*kind as u64).number::<8>(*age as u64).text(value).number::<8>(self.number);
        }
        client.insert("marks", CHECKPOINTS, &copied).await?;
        let (number, token) = (self.number + 1, random_u64());
        let (rows, count) = rows(number, token, unseen, now_ms);
        // The second condition rejects an upload that was cut short. One thread keeps the rows in their order.
        let sql = &format!(
            "INSERT INTO clicks SELECT * FROM sent WHERE (SELECT count() FROM clicks WHERE day = 0 AND owner = 0 AND turn >= {number}) = 0 \
            AND (SELECT count() FROM sent) = {count} SETTINGS max_threads = 1"
        );
        let insert = Statement { sent: Some(Table { columns: CLICKS, rows: &rows }), ..Statement::new(sql) };
        let has_run = client.run_locked(Lock::Commit, insert).await? == Locked::Ran;
        let is_ours = has_run && read(client, &format!("turn = {number}")).await?.token == token;
        Ok(if is_ours { Race::Won } else { Race::Lost })
    }
}

/// Returns the last commit that meets the condition, or else an empty one with the number zero.
async fn read(client: &Client, condition: &str) -> Result<Commit> {
    let sql = format!(
        "SELECT turn, visitor, marks FROM clicks WHERE day = 0 AND owner = 0 AND kind = {COMMIT} AND {condition} ORDER BY turn DESC LIMIT 1"
    );
    let mut row = client.select(&sql).await?;
    if !row.has_more() {
        return Ok(Commit::default());
    }
    Ok(Commit {
        number: row.number::<8>()?,
        token: row.number::<8>()?,
        checkpoints: serde_json::from_slice(&row.bytes()?).map_err(|_| damaged())?,
    })
}
