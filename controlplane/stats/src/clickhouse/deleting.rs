//! Deletes what does not count, is past its retention, or belongs to an erased owner.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use carom_engines::{EngineError, Result};
use carom_model::limits::{ABANDONED_INSERT, ROLL_TIMEOUT};
use tokio::time::{Instant, sleep};

use super::ClickHouseStats;
use super::client::{Session, listed};
use super::facts::{LIFETIME, ROLLED};
use super::ledger::{Stage, State};
use super::rolling::Tending;
use super::rolls::Series;
use super::schema::OWNED;
use crate::question::OwnerId;
use crate::rollup::{Extents, KeptFrom, MINUTE_MS, Resolution, Retention};

/// The pauses between two checks of an erasure. ClickHouse deletes in the background, and each check scans a column.
const ERASURE_PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_factor(1.25)
    .with_max_delay(Duration::from_secs(5))
    .without_max_times();

impl Tending<'_> {
    /// Brings the ledger up to date, and starts the deletions that follow from that.
    pub async fn settle(&self, retention: Retention) -> Result<()> {
        let Self { stats: ClickHouseStats { ledger, .. }, session, view, rolls, now_ms } = self;
        for (stage, patience) in [(Stage::Inserting, ABANDONED_INSERT), (Stage::Rolling, 3 * ROLL_TIMEOUT)] {
            for attempt in view.at_stage(stage).filter(|(_, one)| now_ms - one.began_ms > patience.as_millis() as i64) {
                ledger.abort(attempt).await?;
            }
        }
        let aborted: Vec<_> = view.at_stage(Stage::Aborted).map(|(number, _)| number).collect();
        if !aborted.is_empty() {
            delete(*session, "clicks", &format!("turn IN {}", listed(aborted.iter().copied()))).await?;
            delete(*session, "sums", &format!("roll IN {}", listed(aborted.iter().copied()))).await?;
        }
        let (old, mut new) = (&view.state, view.state_with_aborted(&aborted));
        new.kept_from = Extents::rolled_up(old.kept_from).to_keep(now_ms / MINUTE_MS, retention);
        new.rolled_through =
            Series::ALL.map(|series| rolls.chain(series).through.max(old.rolled_through[series as usize]));
        if new == *old && aborted.is_empty() {
            return Ok(());
        }
        self.expire(old, &new).await?;
        if ledger.save_state(view, &new).await? {
            let rolled = view
                .at_stage(Stage::Committed)
                .map(|(number, _)| number)
                .filter(|&number| number <= new.rolled_through[0]);
            ledger.forget(rolled.chain(aborted)).await?;
        }
        Ok(())
    }

    /// Deletes what `old` kept and `new` does not.
    async fn expire(&self, old: &State, new: &State) -> Result<()> {
        let (session, [days_through, fine_through]) = (self.session, new.rolled_through);
        if fine_through > old.rolled_through[Series::Fine as usize] {
            delete(session, "clicks", &format!("turn <= {fine_through} AND id > 0")).await?;
        }
        let day = |minute: i64| minute / Resolution::Day.minutes();
        let kept_from @ [minutes, hours, days]: KeptFrom = new.kept_from;
        if kept_from.map(day) == old.kept_from.map(day) {
            return Ok(());
        }
        // The rows of version 1 stay for as long as that promised.
        delete(session, "clicks", &format!("id = 0 AND time_ms < {} AND turn < {days_through}", hours * MINUTE_MS))
            .await?;
        let past = format!(
            "(resolution = 0 AND minute < {minutes} OR resolution = 1 AND minute < {hours} OR minute < {days})"
        );
        let is_dated = format!("dimension NOT IN ({LIFETIME}, {ROLLED})");
        for (table, condition) in [
            ("sums", format!("{past} AND {is_dated}")),
            ("sketches", past.clone()),
            ("carried", past),
            ("days", format!("day < {} AND {is_dated}", day(days))),
            ("visitors", format!("day < {}", day(days))),
        ] {
            delete(session, table, &condition).await?;
        }
        self.stats.ledger.forget_old_cdn_days().await
    }

    /// Drops the rolls that no chain has needed for a while, by which time every replica has those that replace them.
    pub async fn drop_replaced_rolls(&self) -> Result<()> {
        let chains = Series::ALL.map(|series| self.rolls.chain(series));
        let replaced = self.rolls.all.iter().filter(|roll| {
            let successor = chains[roll.series as usize].rolls.iter().find(|one| one.through >= roll.through);
            successor.is_some_and(|one| {
                one.number != roll.number && self.now_ms - one.made_at_ms > ROLL_TIMEOUT.as_millis() as i64
            })
        });
        let numbers: Vec<_> = replaced.map(|roll| roll.number).collect();
        for number in &numbers {
            self.session.change("ALTER", "sums", &format!("DROP PARTITION {number}")).await?;
        }
        if numbers.is_empty() {
            Ok(())
        } else {
            delete(self.session, "rolls", &format!("roll IN {}", listed(numbers))).await
        }
    }
}

impl ClickHouseStats {
    pub(super) async fn erase_rows(&self, owner: OwnerId) -> Result<()> {
        let (theirs, began) = (&format!("owner = {}", owner.0), Instant::now());
        let mut pauses = ERASURE_PAUSES.build().take_while(|_| began.elapsed() < ROLL_TIMEOUT);
        let mut next_pause = || pauses.next().ok_or_else(|| EngineError::other("ClickHouse is still deleting"));
        loop {
            // An insert or a roll that is under way may still write rows of this owner.
            let (view, mut has_found) = (self.view().await?, false);
            for (number, attempt) in view.at_stage(Stage::Inserting).chain(view.at_stage(Stage::Rolling)) {
                while self.view().await?.attempts.get(&number).is_some_and(|now| now.stage == attempt.stage) {
                    sleep(next_pause()?).await;
                }
            }
            for table in OWNED {
                has_found |= self.client.retried(|session| delete_if_any(session, table, theirs)).await?;
            }
            if !has_found {
                return Ok(());
            }
            // The rows themselves say when they are gone. `system.mutations` would, too, but it needs a grant of its own.
            // A roll may have copied some meanwhile, so those are not waited for without end.
            for table in OWNED {
                let waited = Instant::now();
                while waited.elapsed() < began.elapsed() / 2 + Duration::from_secs(5)
                    && self.client.retried(|session| session.has_any(table, theirs)).await?
                {
                    sleep(next_pause()?).await;
                }
            }
        }
    }
}

async fn delete(session: Session<'_>, table: &str, condition: &str) -> Result<()> {
    delete_if_any(session, table, condition).await.map(drop)
}

/// Starts a deletion, which the servers finish in the background. Returns whether there is anything to delete.
async fn delete_if_any(session: Session<'_>, table: &str, condition: &str) -> Result<bool> {
    let has_any = session.has_any(table, condition).await?;
    if has_any {
        session.change("ALTER", table, &format!("DELETE WHERE {condition}")).await?;
    }
    Ok(has_any)
}
