//! Rolls commits up into days, and deletes what is past its retention or belongs to an erased owner.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use carom_engines::{EngineError, Progress, Result};
use carom_model::limits::{CDN_MARK_DAYS, ROLL_AGE, ROLL_CLICKS, ROLL_TIMEOUT};
use tokio::time::{Instant, sleep};

use super::client::{Client, Lock, Locked, Statement};
use super::facts::{COMMIT, Fact, LIFETIME, Level, PERSON, ROLLED, ROLLED_THROUGH, most_frequent, rolled_through};
use crate::dedup::CDN;
use crate::question::OwnerId;
use crate::rollup::{KeptFrom, MINUTE_MS, Resolution};

/// The pauses between two checks of an erasure. ClickHouse deletes in the background, and each check scans a column.
const ERASURE_PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_factor(1.25)
    .with_max_delay(Duration::from_secs(5))
    .without_max_times();

/// Rolls up the oldest commits that have not been, if they are old enough or have enough clicks.
pub async fn roll(client: &Client, now_ms: i64) -> Result<Progress> {
    let rolled = rolled_through(client).await?;
    let sql = format!(
        "SELECT turn, time_ms, weight FROM clicks WHERE day = 0 AND owner = 0 AND kind = {COMMIT} AND turn > {rolled} ORDER BY turn LIMIT 10000"
    );
    let (mut commits, mut through, mut clicks, mut is_old) = (client.select(&sql).await?, rolled, 0, false);
    while commits.has_more() && clicks < ROLL_CLICKS {
        through = commits.number::<8>()?;
        is_old |= commits.number::<8>()?.abs_diff(now_ms as u64) >= ROLL_AGE.as_millis() as u64;
        clicks += commits.number::<8>()?;
    }
    if !is_old && clicks < ROLL_CLICKS {
        return Ok(Progress::Done);
    }
    let new = format!("turn > {rolled} AND turn <= {through}");
    let (mut sketches, mut sums) = (Vec::new(), Vec::new());
    for level in Level::ALL {
        let (keys, scope) = level.scopes();
        if level != Level::UnknownCodes {
            let inner = format!(
                "SELECT {keys}, owner, day, uniqCombinedState(visitor) AS sketch FROM clicks WHERE {new} AND kind = {PERSON} GROUP BY {keys}, owner, day"
            );
            sketches.push(format!("SELECT {scope} AS scope, owner, day, sketch FROM ({inner})"));
        }
        for Fact { dimension, value, only } in level.facts() {
            let inner = format!(
                "SELECT {keys}, owner, day, {value} AS fact, sum(weight) AS total FROM clicks WHERE {new} AND {only} GROUP BY {keys}, owner, day, fact"
            );
            let mut sum = format!(
                "SELECT {scope} AS scope, owner, toUInt8({dimension}) AS dimension, day, toString(fact) AS value, total FROM ({inner})"
            );
            if matches!(value, "referrer" | "link") {
                // Links with different tags can share a group, so its values are summed before the rare ones are cut.
                if level == Level::Groups {
                    let columns = "scope, owner, dimension, day, value";
                    let again = format!("SELECT {columns}, sum(total) AS clicks FROM ({sum}) GROUP BY {columns}");
                    sum = format!("SELECT {columns}, clicks AS total FROM ({again})");
                }
                sum = format!("SELECT * FROM ({sum}) {}", most_frequent("scope, owner, day", "total"));
            }
            sums.push(sum);
        }
    }
    sums.push(format!("SELECT '' AS scope, toUInt64(0) AS owner, toUInt8({ROLLED}) AS dimension, toUInt32(0) AS day, '' AS value, toUInt64({}) AS total", through - rolled));
    // Adding visitors twice does no harm, so they go first. The sums share one block with the row that says how
    // far they reach.
    let statements = [
        format!("INSERT INTO visitors {}", sketches.join(" UNION ALL ")),
        format!("INSERT INTO days SELECT * FROM ({}) WHERE ({ROLLED_THROUGH}) = {rolled}", sums.join(" UNION ALL ")),
    ];
    for sql in &statements {
        if client.run_locked(Lock::RollUp, Statement { sql, sent: None, timeout: ROLL_TIMEOUT }).await? == Locked::Busy
        {
            return Ok(Progress::Done);
        }
    }
    Ok(Progress::More)
}

/// Deletes what `old` kept and the new limits do not. The rows of clicks answer for both minutes and hours,
/// so they stay for as long as hours do.
pub async fn expire(client: &Client, old: KeptFrom, [minutes, hours, days]: KeptFrom) -> Result<()> {
    let day = |minute: i64| minute / Resolution::Day.minutes();
    if hours > old[1] {
        let rolled = rolled_through(client).await?;
        let old = format!("day < {} AND time_ms < {} AND turn < {rolled}", day(hours), hours * MINUTE_MS);
        delete(client, "clicks", &old).await?;
    }
    if days > old[2] {
        delete(client, "days", &format!("day < {} AND dimension NOT IN ({LIFETIME}, {ROLLED})", day(days))).await?;
        delete(client, "visitors", &format!("day < {}", day(days))).await?;
    }
    if day(minutes) > day(old[0]) {
        let old =
            format!("resolution = 0 AND minute < {minutes} OR resolution = 1 AND minute < {hours} OR minute < {days}");
        delete(client, "carried", &old).await?;
        let newest = client.select(&format!("SELECT max(age) FROM marks WHERE kind = {CDN}")).await?.number::<8>()?;
        delete(client, "marks", &format!("kind = {CDN} AND age < {}", newest.saturating_sub(CDN_MARK_DAYS as u64)))
            .await?;
    }
    Ok(())
}

pub async fn erase(client: &Client, owner: OwnerId) -> Result<()> {
    let (theirs, began) = (format!("owner = {}", owner.0), Instant::now());
    let mut pauses = ERASURE_PAUSES.build().take_while(|_| began.elapsed() < ROLL_TIMEOUT);
    let mut next_pause = || pauses.next().ok_or_else(|| EngineError::other("ClickHouse is still deleting"));
    // A commit or a roll-up that is under way may still write rows of this owner, so each lock is waited for first.
    for (lock, tables) in [(Lock::Commit, &["clicks"][..]), (Lock::RollUp, &["days", "visitors", "carried"])] {
        while client.run_locked(lock, Statement::new("SELECT 1")).await? == Locked::Busy {
            sleep(next_pause()?).await;
        }
        for table in tables {
            delete(client, table, &theirs).await?;
        }
        // The rows themselves say when they are gone. `system.mutations` would, too, but it needs a grant of its own.
        for table in tables {
            while has_any(client, table, &theirs).await? {
                sleep(next_pause()?).await;
            }
        }
    }
    Ok(())
}

/// Starts a deletion, which the server finishes in the background.
async fn delete(client: &Client, table: &str, condition: &str) -> Result<()> {
    if has_any(client, table, condition).await? {
        client.run(&format!("ALTER TABLE {table} DELETE WHERE {condition}")).await?;
    }
    Ok(())
}

async fn has_any(client: &Client, table: &str, condition: &str) -> Result<bool> {
    Ok(client.select(&format!("SELECT 1 FROM {table} WHERE {condition} LIMIT 1")).await?.has_more())
}
