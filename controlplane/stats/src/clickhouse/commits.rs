//! Counts each click once, from any number of control planes at the same time. `ledger.rs` says how.
//!
//! A commit is one block of rows, so a replica has all of it or none. Beside the clicks it has one row of its own, by
//! which a reader can tell that. That row also has its checkpoints, from which a lost ledger is made anew.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;

use carom_engines::Result;
use carom_model::click::ClickId;
use carom_model::limits::QUEUE_TIMEOUT;
use carom_wire::UnknownCode;
use tokio::time::Instant;

use super::ClickHouseStats;
use super::client::{Session, overloaded};
use super::facts::{BOT, COMMIT, COMMITS, PERSON, UNKNOWN};
use super::ledger::{Stage, State, View};
use super::rolls::Rolls;
use super::rowbinary::Writer;
use super::schema::CLICKS;
use crate::dedup::{self, Applied, Checkpoint, Checkpoints, Input, Unseen};
use crate::rollup::{DAY_MS, damaged};
use crate::rows::{Row, Rows, Text};

/// A click's id is its commit's number, and in these low bits its place in the commit, from 1.
pub const PLACE_BITS: u32 = 24;

/// A ledger is made anew from the checkpoints of this many commits.
const RECOVERED_COMMITS: u64 = 100_000;
const ADOPTED_AT_ONCE: usize = 5000;

impl ClickHouseStats {
    /// Stores what is new of the input, and returns once it counts.
    pub(super) async fn commit(&self, input: &Input, now_ms: i64) -> Result<Applied> {
        let (began, names, mut failures) = (Instant::now(), input.names(), 0);
        while began.elapsed() < 2 * QUEUE_TIMEOUT {
            let at_least = self.first_free_number().await?;
            let known = self.ledger.checkpoints(&names).await?;
            let mut history = Checkpoints::new(known.checkpoints.clone());
            let (unseen, changed) = (input.deduplicate(&mut history, now_ms)?, history.changed());
            if changed.is_empty() {
                return Ok(unseen.numbered(ClickId::default()));
            }
            let attempt @ (number, _) = self.ledger.begin(Stage::Inserting, at_least, now_ms).await?;
            let rows = Rows::new(&unseen.clicks, ClickId(number << PLACE_BITS | 1));
            let session = self.client.session();
            let inserted = session.insert("clicks", &block(number, &rows, &unseen, &changed, now_ms)).await;
            if inserted.is_ok() {
                session.await_copy("clicks", &format!("{COMMITS} AND turn = {number}")).await;
            }
            if inserted.is_ok() && self.ledger.commit(attempt, rows.rows.len() as u64, known.swaps(&changed)).await? {
                return Ok(Applied { outcomes: unseen.outcomes, rows });
            }
            self.ledger.abort(attempt).await?;
            if let Err(error) = inserted {
                // The next attempt begins only once ClickHouse has answered a question.
                self.first_free.store(0, Relaxed);
                failures += 1;
                if failures == self.client.attempts() {
                    return Err(error);
                }
            }
        }
        Err(overloaded())
    }

    /// A number above all that ClickHouse has seen, even if the ledger has been put back to an earlier time.
    pub(super) async fn first_free_number(&self) -> Result<u64> {
        if self.first_free.load(Relaxed) == 0 {
            let last = self.client.retried(last_number).await?;
            if self.ledger.view().await?.is_new() {
                self.client.retried(|session| self.make_ledger(session, last)).await?;
            }
            self.first_free.store(last + 1, Relaxed);
        }
        Ok(self.first_free.load(Relaxed))
    }

    pub(super) async fn view(&self) -> Result<View> {
        self.first_free_number().await?;
        self.ledger.view().await
    }

    /// Makes the ledger from what ClickHouse holds: nothing, the stats of version 1, or those of a ledger that is lost.
    async fn make_ledger(&self, session: Session<'_>, last: u64) -> Result<()> {
        let mut found = HashMap::new();
        let mut rows = session
            .select("SELECT name, any(kind), argMax(age, turn), argMax(value, turn) FROM marks GROUP BY name")
            .await?;
        while rows.has_more() {
            let (name, kind, age) = (rows.text()?, rows.number::<1>()? as i64, rows.number::<8>()? as i64);
            found.insert(name.clone(), Checkpoint { name, kind, age, value: rows.text()? });
        }
        let from = last.saturating_sub(RECOVERED_COMMITS);
        let mut rows = session
            .select(&format!("SELECT marks FROM clicks WHERE {COMMITS} AND turn > {from} ORDER BY turn"))
            .await?;
        while rows.has_more() {
            let checkpoints: Vec<Checkpoint> = serde_json::from_slice(&rows.bytes()?).map_err(|_| damaged())?;
            found.extend(checkpoints.into_iter().map(|checkpoint| (checkpoint.name.clone(), checkpoint)));
        }
        let sql = format!("SELECT max(time_ms) FROM clicks WHERE {COMMITS} AND id = 0 AND weight > 0");
        let mut state = State::default();
        state.rows_from_ms = session.select(&sql).await?.number::<8>()? as i64;
        state.kept_from = Checkpoint::read(found.remove(dedup::RETENTION).as_ref());
        for some in Vec::from_iter(found.into_values()).chunks(ADOPTED_AT_ONCE) {
            self.ledger.adopt(some).await?;
        }
        self.take_numbers_through(last).await?;
        let view = self.ledger.view().await?;
        if view.is_new() { self.ledger.save_state(&view, &state).await.map(drop) } else { Ok(()) }
    }

    /// Makes the rows up to that number count.
    pub(super) async fn take_numbers_through(&self, last: u64) -> Result<()> {
        let (number, _) = self.ledger.begin(Stage::Rolling, last + 1, 0).await?;
        self.ledger.forget([number]).await
    }
}

async fn last_number(session: Session<'_>) -> Result<u64> {
    let rolled = Rolls::read(session).await?.last_number();
    let sql = format!("SELECT max(turn) FROM clicks WHERE {COMMITS} AND turn > {rolled}");
    Ok(session.select(&sql).await?.number::<8>()?.max(rolled))
}

/// Returns the rows of one commit. They are sorted as the table is, since the server would take several times as long to
/// do that.
fn block(turn: u64, all: &Rows, unseen: &Unseen<'_>, checkpoints: &[Checkpoint], now_ms: i64) -> Writer {
    let (clicks, checkpoints) = (all.rows.len() as u64, serde_json::json!(checkpoints).to_string());
    let id = turn << PLACE_BITS | clicks;
    let mut others = vec![Other { kind: COMMIT, time_ms: now_ms, weight: clicks, checkpoints, id, ..Other::default() }];
    for &UnknownCode { ref path, requests: weight, time_ms } in &unseen.unknown_codes {
        others.push(Other { kind: UNKNOWN, day: time_ms / DAY_MS, time_ms, path, weight, id, ..Other::default() });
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
    out.bytes.reserve(120 * order.len());
    for &(_, link, index) in &order {
        match unseen.clicks.get(index) {
            Some(click) => {
                write_click(&mut out, all, &all.rows[index], link, &click.attribution.tags, Some(click.visitor))
            }
            None => others[index - unseen.clicks.len()].write(&mut out, turn),
        }
    }
    out
}

/// Returns the block for rows that come from the embedded stats, with their ids.
pub fn moved_block(all: &Rows) -> Writer {
    let (mut out, mut rows) = (Writer::new(CLICKS), all.rows.clone());
    rows.sort_unstable_by_key(|row| row.id);
    for commit in rows.chunk_by(|a, b| a.id.0 >> PLACE_BITS == b.id.0 >> PLACE_BITS) {
        let (id, time_ms) = (commit[commit.len() - 1].id.0, commit.iter().map(|row| row.time_ms).max().unwrap_or(0));
        let own = Other {
            kind: COMMIT,
            time_ms,
            weight: commit.len() as u64,
            checkpoints: "[]".into(),
            id,
            ..Other::default()
        };
        own.write(&mut out, id >> PLACE_BITS);
        for row in commit {
            write_click(&mut out, all, row, all.key(row).as_key().as_bytes(), &all.tags(row), None);
        }
    }
    out
}

/// The first eight bytes as a number, which decides most comparisons without reading the keys.
fn leading_bytes(key: &[u8]) -> u64 {
    u64::from_be_bytes(std::array::from_fn(|place| key.get(place).copied().unwrap_or(0)))
}

/// A click that was moved here lacks the visitor's whole hash. It gets the weight zero, as its sums were moved too.
fn write_click(out: &mut Writer, all: &Rows, row: &Row, link: &[u8], tags: &[String], visitor: Option<u64>) {
    let time_ms = row.time_ms as u64;
    out.number::<8>(row.id.0 >> PLACE_BITS).number::<1>(if row.is_bot { BOT } else { PERSON });
    out.number::<4>(time_ms / DAY_MS as u64).number::<8>(time_ms).number::<8>(row.owner.0).text(link);
    out.number::<4>(row.domain.into()).texts(tags).number::<8>(visitor.unwrap_or(row.visitor.into()));
    out.text(all.text(row, Text::Country)).text(all.text(row, Text::Referrer));
    out.number::<1>(row.device.into()).number::<1>(row.browser.into()).number::<1>(row.system.into());
    out.number::<2>(row.destination.into()).number::<8>(visitor.is_some().into()).text("");
    out.number::<8>(row.id.0).number::<1>(row.is_qr.into());
    [Text::UtmSource, Text::UtmMedium, Text::UtmCampaign]
        .into_iter()
        .for_each(|text| _ = out.text(all.text(row, text)));
}

/// A row that is not a click: the commit's own, or the requests for one unknown code.
#[derive(Default)]
struct Other<'a> {
    kind: u64,
    day: i64,
    time_ms: i64,
    path: &'a [u8],
    weight: u64,
    checkpoints: String,
    /// That of the commit's last click.
    id: u64,
}

impl Other<'_> {
    fn write(&self, out: &mut Writer, turn: u64) {
        out.number::<8>(turn).number::<1>(self.kind).number::<4>(self.day as u64).number::<8>(self.time_ms as u64);
        out.number::<8>(0).text(self.path).number::<4>(0).texts(&[]);
        out.number::<8>(0).text("").text("").number::<5>(0).number::<8>(self.weight).text(&self.checkpoints);
        out.number::<8>(self.id).number::<1>(0).text("").text("").text("");
    }
}
