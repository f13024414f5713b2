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
use carom_wire::UnknownCode;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use super::client::{Client, Lock, Locked, Statement, Writer, overloaded, quoted};
use super::facts::{BOT, COMMIT, PERSON, UNKNOWN, rolled_through};
use crate::dedup::{Applied, Checkpoint, Checkpoints, Input, Unseen};
use crate::enrich::EnrichedClick;
use crate::rollup::{DAY_MS, damaged};

const CLICKS: &str = "turn UInt64, kind UInt8, day UInt32, time_ms UInt64, owner UInt64, link String, domain UInt32, \
    tags Array(String), visitor UInt64, country String, referrer String, device UInt8, browser UInt8, os UInt8, \
    destination UInt16, weight UInt64, marks String";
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
    /// Stores what is new of the input together with the `extra` checkpoints, and returns once ClickHouse has
    /// acknowledged them.
    pub async fn store(&self, client: &Client, input: &Input, extra: &[Checkpoint], now_ms: i64) -> Result<Applied> {
        let _alone = self.committing.lock().await;
        let (began, names) = (Instant::now(), input.names());
        let named =
            format!("name IN ({})", names.iter().map(|name| quoted(name.as_bytes())).collect::<Vec<_>>().join(","));
        for pause in CONFLICT_PAUSES.build().take_while(|_| began.elapsed() < QUEUE_TIMEOUT) {
            let last = self.last(client).await?;
            let known = if names.is_empty() { Vec::new() } else { last.checkpoints_where(client, &named).await? };
            let mut history = Checkpoints::new(known);
            let unseen = input.deduplicate(&mut history, now_ms)?;
            let checkpoints = [&history.changed(), extra].concat();
            if checkpoints.is_empty() || last.append(client, &unseen, checkpoints, now_ms).await? == Race::Won {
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
    async fn append(
        &self,
        client: &Client,
        new: &Unseen<'_>,
        checkpoints: Vec<Checkpoint>,
        now_ms: i64,
    ) -> Result<Race> {
        let mut copied = Writer::new(CHECKPOINTS);
        for Checkpoint { name, kind, age, value } in &self.checkpoints {
            copied.text(name).number::<1>(*kind as u64).number::<8>(*age as u64).text(value).number::<8>(self.number);
        }
        client.insert("marks", &copied).await?;
        let (number, token) = (self.number + 1, random_u64());
        let (rows, count) = rows(&Self { number, token, checkpoints }, new, now_ms);
        // The second condition rejects an upload that was cut short. One thread keeps the rows in their order.
        let sql = &format!(
            "INSERT INTO clicks SELECT * FROM sent WHERE (SELECT count() FROM clicks WHERE day = 0 AND owner = 0 AND turn >= {number}) = 0 \
            AND (SELECT count() FROM sent) = {count} SETTINGS max_threads = 1"
        );
        let insert = Statement { sent: Some(&rows), ..Statement::new(sql) };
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

/// Returns the rows of one commit, and how many they are. They are sorted as the table is, since the server would take
/// several times as long to do that.
fn rows(commit: &Commit, unseen: &Unseen<'_>, now_ms: i64) -> (Writer, usize) {
    let (checkpoints, weight) = (serde_json::json!(commit.checkpoints).to_string(), unseen.clicks.len() as u64);
    let own = Other { kind: COMMIT, time_ms: now_ms, token: commit.token, weight, checkpoints, ..Other::default() };
    let mut others = vec![own];
    for &UnknownCode { ref path, requests, time_ms } in &unseen.unknown_codes {
        others.push(Other {
            kind: UNKNOWN,
            day: time_ms / DAY_MS,
            time_ms,
            path,
            weight: requests,
            ..Other::default()
        });
    }
    let of_clicks =
        unseen.clicks.iter().map(|click| (click.time_ms / DAY_MS, click.attribution.owner.0, click.key.as_bytes()));
    let places = of_clicks.chain(others.iter().map(|other| (other.day, 0, other.path)));
    let mut order: Vec<_> = places
        .enumerate()
        .map(|(index, (day, owner, link))| ((day, owner, leading_bytes(link)), link, index))
        .collect();
    order.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| a.1.cmp(b.1)));

    let mut out = Writer::new(CLICKS);
    out.bytes.reserve(100 * order.len());
    for &(.., index) in &order {
        out.number::<8>(commit.number);
        match unseen.clicks.get(index) {
            Some(click) => write_click(&mut out, click),
            None => others[index - unseen.clicks.len()].write(&mut out),
        }
    }
    (out, order.len())
}

/// The first eight bytes as a number, which decides most comparisons without reading the keys.
fn leading_bytes(key: &[u8]) -> u64 {
    u64::from_be_bytes(std::array::from_fn(|place| key.get(place).copied().unwrap_or(0)))
}

fn write_click(out: &mut Writer, click: &EnrichedClick<'_>) {
    let (attribution, agent, time_ms) = (click.attribution, click.agent, click.time_ms as u64);
    out.number::<1>(if agent.is_bot { BOT } else { PERSON }).number::<4>(time_ms / DAY_MS as u64).number::<8>(time_ms);
    out.number::<8>(attribution.owner.0).text(click.key.as_bytes());
    out.number::<4>(attribution.domain.0.into()).texts(&attribution.tags);
    let country = if click.country == [0; 2] { &[] } else { &click.country[..] };
    out.number::<8>(click.visitor).text(country).text(click.referrer);
    out.number::<1>(agent.device as u64).number::<1>(agent.browser as u64).number::<1>(agent.system as u64);
    out.number::<2>(click.destination.into()).number::<8>(1).text("");
}

/// A row that is not a click: the commit's own, or the requests for one unknown code.
#[derive(Default)]
struct Other<'a> {
    kind: u64,
    day: i64,
    time_ms: i64,
    path: &'a [u8],
    token: u64,
    weight: u64,
    checkpoints: String,
}

impl Other<'_> {
    fn write(&self, out: &mut Writer) {
        out.number::<1>(self.kind).number::<4>(self.day as u64).number::<8>(self.time_ms as u64);
        out.number::<8>(0).text(self.path).number::<4>(0).texts(&[]);
        out.number::<8>(self.token).text("").text("").number::<5>(0).number::<8>(self.weight).text(&self.checkpoints);
    }
}
