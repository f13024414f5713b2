//! Stats in ClickHouse: a row for each click, and roll-ups by the day. The statements suit 18.16 and current versions.
//!
//! `commits` inserts the clicks. `roll` later sums them by the day, into the `facts` of the table `days`. `report` reads
//! both.

mod client;
mod commits;
mod facts;
mod report;
mod roll;

use std::time::Duration;

use async_trait::async_trait;
use carom_engines::{Address, EngineError, Progress, Result};
use carom_model::limits::{LISTED_BOOTS, RANKED_LINKS, SCAN_LINKS};
use tokio::sync::mpsc;

use self::client::{Client, Writer};
use self::commits::{Commit, Commits};
use self::facts::{BOT, COMMIT, LIFETIME, PERSON};
use crate::dedup::{self, Applied, Boot, Checkpoint, Input};
use crate::question::{LinkTotal, OwnerId, Question, Report, StatsKey};
use crate::rollup::scope::{ScopeName, subject_of};
use crate::rollup::{DAY_MS, Extents, KeptFrom, MINUTE_MS, Retention, damaged};
use crate::traits::{Import, SharedStats, Stats};

/// Each insert makes a part of some 40 files, which the server must merge, and every 100,000 commits begin a partition.
/// So while no edge is behind, deliveries gather for this long and share an insert.
const LINGER: Duration = Duration::from_millis(250);

/// The columns of the tables that an import writes.
const CARRIED: &str = "scope String, owner UInt64, resolution UInt8, minute UInt32, total UInt64, cell String";
const DAYS: &str = "scope String, owner UInt64, dimension UInt8, day UInt32, value String, total UInt64";

pub struct ClickHouseStats {
    client: Client,
    commits: Commits,
}

impl ClickHouseStats {
    /// The server is not asked anything yet.
    pub fn new(address: &Address) -> Result<Self> {
        Ok(Self { client: Client::new(address)?, commits: Commits::default() })
    }

    /// Returns the number of the last commit. Like any first call, it makes the tables and checks their version.
    pub async fn last_commit(&self) -> Result<u64> {
        Ok(self.commits.last(&self.client).await?.number)
    }

    async fn kept_from(&self, last: &Commit) -> Result<KeptFrom> {
        let checkpoints = last.checkpoints_where(&self.client, &format!("name = '{}'", dedup::RETENTION)).await?;
        Ok(Checkpoint::read(checkpoints.iter().find(|checkpoint| checkpoint.name == dedup::RETENTION)))
    }
}

#[async_trait]
impl Stats for ClickHouseStats {
    async fn count(&self, input: Input, now_ms: i64) -> Result<Applied> {
        self.commits.store(&self.client, &input, &[], now_ms).await
    }

    fn linger(&self) -> Duration {
        LINGER
    }

    async fn link_totals(&self, links: Vec<StatsKey>) -> Result<Vec<LinkTotal>> {
        report::link_totals(&self.client, &links).await
    }

    async fn report(&self, question: Question) -> Result<Report> {
        let last = self.commits.last(&self.client).await?;
        report::report(&self.client, &question, last.number, self.kept_from(&last).await?).await
    }

    async fn rank(&self, now_ms: i64, pages: mpsc::Sender<Vec<Vec<u8>>>) -> Result<()> {
        roll::roll(&self.client, i64::MAX).await?;
        let today = now_ms / DAY_MS;
        let sql = format!(
            "SELECT scope FROM days WHERE dimension = {LIFETIME} AND day + 64 > {today} GROUP BY scope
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
        let last = self.commits.last(&self.client).await?;
        // Until ClickHouse merges them, a boot has a row for each commit, and several may be of one millisecond.
        let newest =
            format!("kind = {} ORDER BY age DESC, turn DESC LIMIT 1 BY name LIMIT {LISTED_BOOTS}", dedup::BOOT);
        let mut checkpoints = last.checkpoints_where(&self.client, &newest).await?;
        checkpoints.retain(|checkpoint| checkpoint.kind == dedup::BOOT);
        checkpoints.sort_by_key(|checkpoint| -checkpoint.age);
        Ok(checkpoints.iter().take(LISTED_BOOTS as usize).map(|one| Checkpoint::read(Some(one))).collect())
    }

    async fn tend(&self, now_ms: i64, retention: Retention) -> Result<Progress> {
        let progress = roll::roll(&self.client, now_ms).await?;
        let old = self.kept_from(&self.commits.last(&self.client).await?).await?;
        let new = Extents::rolled_up(old).to_keep(now_ms / MINUTE_MS, retention);
        if new != old {
            self.import(Import::Checkpoints(&[Checkpoint::of_retention(new)]), now_ms).await?;
            roll::expire(&self.client, old, new).await?;
        }
        Ok(progress)
    }

    async fn erase(&self, owner: OwnerId) -> Result<()> {
        roll::erase(&self.client, owner).await
    }
}

#[async_trait]
impl SharedStats for ClickHouseStats {
    async fn clear(&self) -> Result<()> {
        if self.client.select(&format!("SELECT 1 FROM clicks WHERE kind != {COMMIT} LIMIT 1")).await?.has_more() {
            return Err(EngineError::other("ClickHouse has counted clicks already; give an empty database"));
        }
        for table in ["clicks", "marks", "days", "visitors", "carried"] {
            self.client.run(&format!("TRUNCATE TABLE {table}")).await?;
        }
        Ok(())
    }

    async fn import(&self, part: Import<'_>, now_ms: i64) -> Result<()> {
        match part {
            Import::Checkpoints(all) => {
                let no_clicks = Input::Segments(Vec::new());
                self.commits.store(&self.client, &no_clicks, all, now_ms).await.map(drop)
            }
            Import::Aggregates(all) => {
                let mut rows = Writer::new(CARRIED);
                for one in all {
                    let (owner, named) = subject_of(&one.scope).ok_or_else(damaged)?;
                    if owner != OwnerId::EVERYONE || matches!(named, ScopeName::UnknownCodes) {
                        rows.text(facts::scope(&named)).number::<8>(owner.0).number::<1>(one.resolution as u64);
                        rows.number::<4>(one.minute as u64).number::<8>(one.clicks).text(&one.aggregate);
                    }
                }
                self.client.insert("carried", &rows).await
            }
            Import::Totals(all) => {
                let mut rows = Writer::new(DAYS);
                for total in all {
                    let (owner, named) = subject_of(&total.scope).ok_or_else(damaged)?;
                    // The clicks go to day zero, so that old ones do not put a link into the hot set. Its heat is stored
                    // as bots on its last day, which count for the ranking and not for its total.
                    for (day, kind, count) in [(0, PERSON, total.clicks), (total.day, BOT, total.heat / 1024 + 1)] {
                        rows.text(facts::scope(&named)).number::<8>(owner.0).number::<1>(LIFETIME.into());
                        rows.number::<4>(day as u64).text(kind.to_string()).number::<8>(count as u64);
                    }
                }
                self.client.insert("days", &rows).await
            }
        }
    }
}
