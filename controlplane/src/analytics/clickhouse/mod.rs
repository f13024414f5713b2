//! Stats in ClickHouse: a row for each click, and roll-ups by the day. The statements suit 18.16 and current versions alike.
//!
//! Clicks go in by `turns`, and later `roll` up into the `facts` of their days. A `report` reads both.

mod client;
mod facts;
mod report;
mod roll;
mod rows;
mod turns;

use std::sync::Arc;

use async_trait::async_trait;
use carom_link::KeyBuf;
use tokio::sync::mpsc;

use self::client::{Client, Writer};
use self::facts::EVER;
use self::turns::{BOT, PERSON, TURN, Turns};
use super::describe::Described;
use super::once::{self, Arrival, Mark};
use super::rollup::scope::{Named, subject_of};
use super::rollup::{DAY_MS, MINUTE_MS, Marks, damaged};
use super::{Boot, Carried, OwnerId, Question, Report, Retention, Run, SharedStats, Stats};
use crate::engines::Address;
use crate::error::{Result, StoreError};
use crate::limits::{LISTED_BOOTS, RANKED_LINKS, SCAN_LINKS};

pub struct ClickHouseStats {
    client: Client,
    turns: Turns,
}

impl ClickHouseStats {
    /// The server is not asked anything yet.
    pub fn new(address: &Address) -> std::result::Result<Self, String> {
        Ok(Self { client: Client::new(address)?, turns: Turns::new() })
    }

    /// The last turn, and from where each resolution is kept.
    pub async fn state(&self) -> Result<(u64, [i64; 3])> {
        let last = self.turns.last(&self.client).await?;
        let marks = last.marks_where(&self.client, &format!("name = '{}'", once::RETENTION)).await?;
        Ok((last.number, Mark::read(marks.iter().find(|mark| mark.name == once::RETENTION))))
    }
}

#[async_trait]
impl Stats for ClickHouseStats {
    async fn apply(&self, batches: Arc<[Described]>) -> Result<Vec<bool>> {
        Ok(self.turns.count(&self.client, Arrival::Batches(&batches)).await?.0)
    }

    async fn apply_runs(&self, runs: Vec<Run>) -> Result<u64> {
        Ok(self.turns.count(&self.client, Arrival::Runs(&runs)).await?.1)
    }

    async fn totals(&self, links: Vec<(OwnerId, KeyBuf)>) -> Result<Vec<u64>> {
        Ok(report::totals(&self.client, &links).await?.into_iter().map(|total| total.unwrap_or_default().0).collect())
    }

    async fn last_days(&self, links: Vec<(OwnerId, KeyBuf)>) -> Result<Vec<Option<i64>>> {
        Ok(report::totals(&self.client, &links).await?.into_iter().map(|total| Some(total?.1)).collect())
    }

    async fn report(&self, question: Question) -> Result<Report> {
        let (last, kept_from) = self.state().await?;
        report::report(&self.client, &question, last, kept_from).await
    }

    async fn rank(&self, now_ms: i64, pages: mpsc::Sender<Vec<Vec<u8>>>) -> Result<()> {
        roll::roll(&self.client, i64::MAX).await?;
        let today = now_ms / DAY_MS;
        let sql = format!(
            "SELECT scope FROM days WHERE dimension = {EVER} AND day + 64 > {today} GROUP BY scope
            ORDER BY sum(total * exp2(least(0, toInt64(day) - {today}))) DESC LIMIT {RANKED_LINKS}"
        );
        let (mut rows, mut page) = (self.client.select(&sql).await?, Vec::new());
        while rows.has_more() {
            page.push(rows.bytes()?.split_off(1));
            if (page.len() == SCAN_LINKS || !rows.has_more()) && pages.send(std::mem::take(&mut page)).await.is_err() {
                break;
            }
        }
        Ok(())
    }

    async fn boots(&self) -> Result<Vec<Boot>> {
        let last = self.turns.last(&self.client).await?;
        let newest = format!("kind = {} ORDER BY age DESC LIMIT 1 BY name LIMIT {LISTED_BOOTS}", once::BOOT);
        let mut marks = last.marks_where(&self.client, &newest).await?;
        marks.sort_by_key(|mark| -mark.age);
        Ok(marks
            .iter()
            .filter(|mark| mark.kind == once::BOOT)
            .take(LISTED_BOOTS as usize)
            .map(|mark| Mark::read(Some(mark)))
            .collect())
    }

    async fn tend(&self, now_ms: i64, retention: Retention) -> Result<bool> {
        let (has_rolled, (_, old)) = (roll::roll(&self.client, now_ms).await?, self.state().await?);
        let new = Marks::rolled_up(old).to_keep(now_ms / MINUTE_MS, retention);
        if new != old {
            self.turns.count(&self.client, Arrival::Marks(&[Mark::of_retention(new)])).await?;
            roll::expire(&self.client, old, new).await?;
        }
        Ok(has_rolled)
    }

    async fn erase(&self, owner: OwnerId) -> Result<()> {
        roll::erase(&self.client, owner).await
    }
}

#[async_trait]
impl SharedStats for ClickHouseStats {
    async fn make_room(&self) -> Result<()> {
        if self.client.select(&format!("SELECT 1 FROM clicks WHERE kind != {TURN} LIMIT 1")).await?.has_more() {
            return Err(StoreError::Engine("ClickHouse has counted clicks already; give an empty database".into()));
        }
        for table in ["clicks", "marks", "days", "visitors", "carried"] {
            self.client.run(&format!("TRUNCATE TABLE {table}")).await?;
        }
        Ok(())
    }

    async fn take_in(&self, part: Carried<'_>) -> Result<()> {
        let mut rows = Writer::default();
        match part {
            Carried::Marks(all) => self.turns.count(&self.client, Arrival::Marks(all)).await.map(drop),
            Carried::Cells(all) => {
                for one in all {
                    let (owner, named) = subject_of(&one.scope).ok_or_else(damaged)?;
                    if owner != OwnerId::EVERYONE || matches!(named, Named::UnknownCodes) {
                        rows.text(facts::scope(&named)).number::<8>(owner.0).number::<1>(one.resolution as u64);
                        rows.number::<4>(one.minute as u64).number::<8>(one.clicks).text(&one.cell);
                    }
                }
                self.client
                    .insert(
                        "carried",
                        "scope String, owner UInt64, resolution UInt8, minute UInt32, total UInt64, cell String",
                        &rows,
                    )
                    .await
            }
            Carried::Totals(all) => {
                for total in all {
                    let (owner, named) = subject_of(&total.scope).ok_or_else(damaged)?;
                    // Only the heat is dated, so that clicks of long ago do not put a link into the hot set.
                    for (day, kind, count) in [(0, PERSON, total.clicks), (total.day, BOT, total.heat / 1024 + 1)] {
                        rows.text(facts::scope(&named))
                            .number::<8>(owner.0)
                            .number::<1>(EVER.into())
                            .number::<4>(day as u64);
                        rows.text(kind.to_string()).number::<8>(count as u64);
                    }
                }
                self.client
                    .insert(
                        "days",
                        "scope String, owner UInt64, dimension UInt8, day UInt32, value String, total UInt64",
                        &rows,
                    )
                    .await
            }
        }
    }
}
