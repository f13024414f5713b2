//! Counts each click once, in a database without transactions, from any number of control planes.
//!
//! Clicks are inserted in numbered turns. A turn is one block, so it is there whole or not at all, and beside the clicks
//! it has a row with the marks that make them old. Its insert holds a lock, and does nothing if the number is taken.
//! The next turn first copies those marks into the table `marks`, so only the last turn's can be missing there.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, sleep_until};

use super::client::{Client, Statement, Writer, overloaded, quoted};
use super::roll::ROLLED_THROUGH;
use super::rows::{CLICKS, rows};
use crate::analytics::once::{Arrival, Fresh, Mark};
use crate::analytics::rollup::damaged;
use crate::error::Result;
use crate::limits::QUEUE_TIMEOUT;
use crate::secrets::random_u64;

/// The stored values of `clicks.kind`.
pub const PERSON: u64 = 0;
pub const BOT: u64 = 1;
pub const UNKNOWN: u64 = 2;
pub const TURN: u64 = 3;

pub const LOCK: &str = "turn";

const MARKS: &str = "name String, kind UInt8, age UInt64, value String, turn UInt64";

/// Each insert makes a part that has to be merged, so one of few clicks is followed by a pause in which more gather.
const FEW_CLICKS: usize = 20_000;
const PAUSE: Duration = Duration::from_millis(if cfg!(test) { 1 } else { 250 });

pub struct Turns {
    /// A turn that there has been. Parts that are older need not be read.
    seen: AtomicU64,
    /// When this process may take its next one.
    next: Mutex<Instant>,
}

#[derive(Default)]
pub struct Turn {
    pub number: u64,
    /// Tells its writer that it was the one to take it.
    token: u64,
    marks: Vec<Mark>,
}

impl Turns {
    pub fn new() -> Self {
        Self { seen: AtomicU64::new(0), next: Mutex::new(Instant::now()) }
    }

    /// Says which batches were new, and how many clicks.
    pub async fn count(&self, client: &Client, arrival: Arrival<'_>) -> Result<(Vec<bool>, u64)> {
        let mut next = self.next.lock().await;
        sleep_until(*next).await;
        let (began, names) = (Instant::now(), arrival.names());
        let named =
            format!("name IN ({})", names.iter().map(|name| quoted(name.as_bytes())).collect::<Vec<_>>().join(","));
        while began.elapsed() < QUEUE_TIMEOUT {
            let last = self.last(client).await?;
            let known = if names.is_empty() { Vec::new() } else { last.marks_where(client, &named).await? };
            let fresh = arrival.sift(known, Timestamp::now().as_millisecond());
            if fresh.marks.is_empty() || take(client, &last, &fresh).await? {
                *next = if fresh.visits.len() < FEW_CLICKS { began + PAUSE } else { began };
                return Ok((fresh.are_new, fresh.visits.len() as u64));
            }
            sleep(Duration::from_millis(random_u64() % 50)).await;
        }
        Err(overloaded())
    }

    pub async fn last(&self, client: &Client) -> Result<Turn> {
        let seen = self.seen.load(Relaxed);
        let mut turn = if seen > 0 { read(client, &format!("turn >= {seen}")).await? } else { Turn::default() };
        // This process has just started, or the database has been put back.
        if turn.number == 0 {
            let rolled = client.select(ROLLED_THROUGH).await?.number::<8>()?;
            turn = read(client, &format!("turn >= {rolled}")).await?;
        }
        self.seen.store(turn.number, Relaxed);
        Ok(turn)
    }
}

impl Turn {
    /// Those of the table that meet the condition, and all of this turn.
    pub async fn marks_where(&self, client: &Client, condition: &str) -> Result<Vec<Mark>> {
        let sql = format!(
            "SELECT name, any(kind), argMax(age, turn), argMax(value, turn) FROM (SELECT * FROM marks WHERE {condition}) GROUP BY name"
        );
        let (mut rows, mut marks) = (client.select(&sql).await?, HashMap::new());
        while rows.has_more() {
            let mark = Mark {
                name: rows.text()?,
                kind: rows.number::<1>()? as i64,
                age: rows.number::<8>()? as i64,
                value: rows.text()?,
            };
            marks.insert(mark.name.clone(), mark);
        }
        marks.extend(self.marks.iter().map(|mark| (mark.name.clone(), mark.clone())));
        Ok(marks.into_values().collect())
    }
}

/// The latest that meets the condition, or turn zero.
async fn read(client: &Client, condition: &str) -> Result<Turn> {
    let sql = format!(
        "SELECT turn, visitor, marks FROM clicks WHERE day = 0 AND owner = 0 AND kind = {TURN} AND {condition} ORDER BY turn DESC LIMIT 1"
    );
    let mut row = client.select(&sql).await?;
    if !row.has_more() {
        return Ok(Turn::default());
    }
    Ok(Turn {
        number: row.number::<8>()?,
        token: row.number::<8>()?,
        marks: serde_json::from_slice(&row.bytes()?).map_err(|_| damaged())?,
    })
}

/// False if another process has taken the turn after `last`.
async fn take(client: &Client, last: &Turn, fresh: &Fresh<'_>) -> Result<bool> {
    let mut marks = Writer::default();
    for mark in &last.marks {
        marks
            .text(&mark.name)
            .number::<1>(mark.kind as u64)
            .number::<8>(mark.age as u64)
            .text(&mark.value)
            .number::<8>(last.number);
    }
    client.insert("marks", MARKS, &marks).await?;
    let (turn, token) = (last.number + 1, random_u64());
    let (rows, count) = rows(turn, token, fresh);
    // An upload that was cut short has too few rows. One thread keeps them in their order.
    let sql = &format!(
        "INSERT INTO clicks SELECT * FROM sent WHERE (SELECT count() FROM clicks WHERE day = 0 AND owner = 0 AND turn >= {turn}) = 0 \
        AND (SELECT count() FROM sent) = {count} SETTINGS max_threads = 1"
    );
    let insert = Statement { sql, lock: Some(LOCK), sent: Some((CLICKS, &rows.0)), patience: None };
    Ok(client.send(insert).await?.is_some() && read(client, &format!("turn = {turn}")).await?.token == token)
}
