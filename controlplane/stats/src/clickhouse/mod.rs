//! Stats in ClickHouse: a row for each click, and sums. The statements suit 18.16 and current versions, on one server,
//! on a cluster and in ClickHouse Cloud.
//!
//! `commits` inserts the clicks, and the `ledger` says which inserts count. `rolling` later sums their `facts` into
//! `rolls`. `report` reads both, and `log` the rows alone.

mod client;
mod commits;
mod deleting;
mod facts;
mod ledger;
mod log;
mod report;
mod rolling;
mod rolls;
mod rowbinary;
mod schema;

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use carom_engines::{Address, EngineError, Progress, Records, Result};
use carom_model::limits::{LISTED_BOOTS, ROLL_AGE, SCAN_LINKS};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::Instant;

use self::client::Client;
use self::commits::PLACE_BITS;
use self::facts::{BOT, COMMIT, LIFETIME, PERSON};
use self::ledger::Ledger;
use self::rolling::Tending;
use self::rolls::Rolls;
use self::rowbinary::Writer;
use crate::dedup::{self, Applied, Boot, Checkpoint, Input};
use crate::question::{LinkTotal, OwnerId, Question, Report, StatsKey};
use crate::rollup::scope::{ScopeName, subject_of};
use crate::rollup::{DAY_MS, Retention, damaged};
use crate::rows::{ClickPage, PageQuery};
use crate::selection::Selection;
use crate::traits::{Import, SharedStats, Stats};

/// Each insert makes a part of some 50 files, which the server must merge, and every 100,000 commits begin a partition.
/// So while no edge is behind, deliveries gather for this long and share an insert.
const LINGER: Duration = Duration::from_millis(250);

pub struct ClickHouseStats {
    client: Client,
    ledger: Ledger,
    /// Zero until ClickHouse has been asked, and again after it has failed.
    first_free: AtomicU64,
    /// When the tending last found nothing old to roll up or drop. It looks for that less often than for new clicks.
    tidy_at_ms: AtomicI64,
    /// Since when ClickHouse lacks something that the ledger has.
    missing_since: Mutex<Option<Instant>>,
}

impl ClickHouseStats {
    /// The server is not asked anything yet. `records` are those of the installation's store.
    pub fn new(address: &Address, records: Arc<dyn Records>) -> Result<Self> {
        let (first_free, tidy_at_ms, missing_since) = Default::default();
        Ok(Self { client: Client::new(address)?, ledger: Ledger(records), first_free, tidy_at_ms, missing_since })
    }

    /// Asks each server a question, to see that the address and its credentials work.
    pub async fn reach(address: &Address) -> Result<()> {
        let client = Client::new(address)?;
        for _ in &address.hosts {
            match client.session().select_within("SELECT 1", carom_model::limits::ENGINE_CONNECT_TIMEOUT).await {
                // The database is unknown until the first start makes it.
                Err(error) if error.to_string().contains("Code: 81") => {}
                outcome => drop(outcome?),
            }
        }
        Ok(())
    }

    /// Like any first call, it makes the tables and checks their version.
    pub async fn prepare(&self) -> Result<()> {
        self.first_free_number().await.map(drop)
    }

    async fn change_state(&self, change: impl Fn(&mut ledger::State)) -> Result<()> {
        loop {
            let view = self.view().await?;
            let mut state = view.state.clone();
            change(&mut state);
            if self.ledger.save_state(&view, &state).await? {
                return Ok(());
            }
        }
    }
}

#[async_trait]
impl Stats for ClickHouseStats {
    async fn count(&self, input: Input, now_ms: i64) -> Result<Applied> {
        self.commit(&input, now_ms).await
    }

    fn linger(&self) -> Duration {
        LINGER
    }

    async fn link_totals(&self, links: Vec<StatsKey>) -> Result<Vec<LinkTotal>> {
        if links.is_empty() {
            return Ok(Vec::new());
        }
        let view = self.view().await?;
        self.client.retried(|session| report::link_totals(session, &view, &links)).await
    }

    async fn report(&self, question: Question) -> Result<Report> {
        let view = self.view().await?;
        self.client.retried(|session| report::report(session, &view, &question)).await
    }

    async fn filtered_report(&self, selection: &Selection, by_minute: bool) -> Result<Report> {
        let view = self.view().await?;
        self.client.retried(|session| report::filtered_report(session, &view, selection, by_minute)).await
    }

    async fn clicks(&self, selection: &Selection, query: PageQuery) -> Result<Option<ClickPage>> {
        let view = self.view().await?;
        self.client.retried(|session| log::page(session, &view, selection, query)).await
    }

    async fn rank(&self, now_ms: i64, pages: mpsc::Sender<Vec<Vec<u8>>>) -> Result<()> {
        let (view, mut page) = (self.view().await?, Vec::new());
        let mut rows = self.client.retried(|session| report::ranking(session, &view, now_ms / DAY_MS)).await?;
        while rows.has_more() {
            page.push(rows.bytes()?.split_off(1));
            if (page.len() == SCAN_LINKS || !rows.has_more()) && pages.send(std::mem::take(&mut page)).await.is_err() {
                break;
            }
        }
        Ok(())
    }

    async fn boots(&self) -> Result<Vec<Boot>> {
        self.prepare().await?;
        let mut checkpoints = self.ledger.boots().await?;
        checkpoints.sort_by_key(|checkpoint| -checkpoint.age);
        Ok(checkpoints.iter().take(LISTED_BOOTS as usize).map(|one| Checkpoint::read(Some(one))).collect())
    }

    async fn tend(&self, now_ms: i64, retention: Retention) -> Result<Progress> {
        let view = self.view().await?;
        let (session, rolls) = self.client.retried(async |session| Ok((session, Rolls::read(session).await?))).await?;
        let tending = Tending { stats: self, session, view, rolls, now_ms };
        tending.settle(retention).await?;
        if tending.merge().await? == Progress::More || tending.roll_days().await? == Progress::More {
            return Ok(Progress::More);
        } else if self.tidy_at_ms.load(Relaxed).abs_diff(now_ms) < ROLL_AGE.as_millis() as u64 {
            return Ok(Progress::Done);
        } else if tending.roll_fine(retention.rows).await? == Progress::More {
            return Ok(Progress::More);
        }
        self.tidy_at_ms.store(now_ms, Relaxed);
        tending.drop_replaced_rolls().await.map(|()| Progress::Done)
    }

    async fn erase(&self, owner: OwnerId) -> Result<()> {
        self.erase_rows(owner).await
    }
}

#[async_trait]
impl SharedStats for ClickHouseStats {
    async fn clear(&self) -> Result<()> {
        let session = self.client.session();
        if session.has_any("clicks", &format!("kind != {COMMIT} AND weight > 0")).await?
            || session.has_any("sums", "scope != ''").await?
        {
            return Err(EngineError::other("ClickHouse has counted clicks already; give an empty database"));
        }
        for table in schema::OWNED.into_iter().chain(["rolls", "marks"]) {
            session.change("TRUNCATE", table, "").await?;
        }
        self.first_free.store(0, Relaxed);
        self.ledger.clear().await
    }

    async fn import(&self, part: Import<'_>, _: i64) -> Result<()> {
        self.prepare().await?;
        match part {
            Import::Checkpoints(all) => {
                let (retention, others): (Vec<_>, Vec<_>) =
                    all.iter().cloned().partition(|one| one.name == dedup::RETENTION);
                if let Some(kept) = retention.first() {
                    self.change_state(|state| state.kept_from = Checkpoint::read(Some(kept))).await?;
                }
                self.ledger.adopt(&others).await
            }
            Import::Aggregates(all) => {
                let mut rows = Writer::new(schema::CARRIED);
                for one in all {
                    let (owner, named) = subject_of(&one.scope).ok_or_else(damaged)?;
                    if owner != OwnerId::EVERYONE || matches!(named, ScopeName::UnknownCodes) {
                        rows.text(facts::scope(&named)).number::<8>(owner.0).number::<1>(one.resolution as u64);
                        rows.number::<4>(one.minute as u64).number::<8>(one.clicks).text(&one.aggregate);
                    }
                }
                self.client.session().insert("carried", &rows).await
            }
            Import::Totals(all) => {
                let mut rows = Writer::new(schema::DAYS);
                for total in all {
                    let (owner, named) = subject_of(&total.scope).ok_or_else(damaged)?;
                    // The clicks go to day zero, so that old ones do not put a link into the hot set. Its heat is stored
                    // as bots on its last day, which count for the ranking and not for its total.
                    for (day, kind, count) in [(0, PERSON, total.clicks), (total.day, BOT, total.heat / 1024 + 1)] {
                        rows.text(facts::scope(&named)).number::<8>(owner.0).number::<1>(LIFETIME.into());
                        rows.number::<4>(day as u64).text(kind.to_string()).number::<8>(count as u64);
                    }
                }
                self.client.session().insert("days", &rows).await
            }
            Import::Rows(all) => self.client.session().insert("clicks", &commits::moved_block(all)).await,
            Import::Log { head, gone } => {
                self.take_numbers_through(head.0 >> PLACE_BITS).await?;
                self.change_state(|state| state.rows_from_ms = gone.before_ms).await
            }
        }
    }
}
