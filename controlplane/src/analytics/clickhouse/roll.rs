//! Rolls turns up into days, and deletes what is past its retention or belongs to an erased owner.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::client::{Client, Statement};
use super::facts::{EVER, Level, ROLLED, most_frequent};
use super::turns::{self, PERSON, TURN};
use crate::analytics::OwnerId;
use crate::analytics::once::CDN;
use crate::analytics::rollup::{MINUTE_MS, Resolution};
use crate::error::{Result, StoreError};
use crate::limits::{CDN_MARK_DAYS, ROLL_AGE, ROLL_CLICKS, ROLL_TIMEOUT};

const LOCK: &str = "roll";

/// The first and the longest pause between two looks at an erasure. Each look scans a column.
const ERASURE_PAUSE: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(5));

pub const ROLLED_THROUGH: &str = "SELECT sum(total) FROM days WHERE scope = ''";

/// True if it did anything.
pub async fn roll(client: &Client, now_ms: i64) -> Result<bool> {
    let rolled = client.select(ROLLED_THROUGH).await?.number::<8>()?;
    let sql = format!(
        "SELECT turn, time_ms, weight FROM clicks WHERE day = 0 AND owner = 0 AND kind = {TURN} AND turn > {rolled} ORDER BY turn LIMIT 10000"
    );
    let (mut turns, mut through, mut clicks, mut is_old) = (client.select(&sql).await?, rolled, 0, false);
    while turns.has_more() && clicks < ROLL_CLICKS {
        through = turns.number::<8>()?;
        is_old |= turns.number::<8>()?.abs_diff(now_ms as u64) >= ROLL_AGE.as_millis() as u64;
        clicks += turns.number::<8>()?;
    }
    if !is_old && clicks < ROLL_CLICKS {
        return Ok(false);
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
        for (dimension, value, only) in level.facts() {
            let inner = format!(
                "SELECT {keys}, owner, day, {value} AS fact, sum(weight) AS total FROM clicks WHERE {new} AND {only} GROUP BY {keys}, owner, day, fact"
            );
            let sum = format!(
                "SELECT {scope} AS scope, owner, toUInt8({dimension}) AS dimension, day, toString(fact) AS value, total FROM ({inner})"
            );
            // Links with different tags meet in one group.
            let again = format!(
                "SELECT scope, owner, dimension, day, value, sum(total) AS clicks FROM ({sum}) GROUP BY scope, owner, dimension, day, value"
            );
            let is_open = matches!(value, "referrer" | "link");
            let sum = if is_open && level == Level::Groups {
                format!("SELECT scope, owner, dimension, day, value, clicks AS total FROM ({again})")
            } else {
                sum
            };
            sums.push(if is_open {
                format!("SELECT * FROM ({sum}) {}", most_frequent("scope, owner, day", "total"))
            } else {
                sum
            });
        }
    }
    sums.push(format!("SELECT '' AS scope, toUInt64(0) AS owner, toUInt8({ROLLED}) AS dimension, toUInt32(0) AS day, '' AS value, toUInt64({}) AS total", through - rolled));
    // Visitors that are added twice count once, so they go first. The sums come in one block with the new mark.
    let statements = [
        format!("INSERT INTO visitors {}", sketches.join(" UNION ALL ")),
        format!("INSERT INTO days SELECT * FROM ({}) WHERE ({ROLLED_THROUGH}) = {rolled}", sums.join(" UNION ALL ")),
    ];
    for sql in &statements {
        if client.send(Statement { sql, lock: Some(LOCK), sent: None, patience: Some(ROLL_TIMEOUT) }).await?.is_none() {
            return Ok(false);
        }
    }
    Ok(true)
}

/// The rows of clicks stand in for minutes and for hours, so they stay for as long as hours do.
pub async fn expire(client: &Client, old: [i64; 3], [minutes, hours, days]: [i64; 3]) -> Result<()> {
    let day = |minute: i64| minute / Resolution::Day.minutes();
    if hours > old[1] {
        let rolled = client.select(ROLLED_THROUGH).await?.number::<8>()?;
        delete(
            client,
            "clicks",
            &format!("day < {} AND time_ms < {} AND turn < {rolled}", day(hours), hours * MINUTE_MS),
        )
        .await?;
    }
    if days > old[2] {
        delete(client, "days", &format!("day < {} AND dimension NOT IN ({EVER}, {ROLLED})", day(days))).await?;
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
    let pause = async || {
        sleep((began.elapsed() / 4).clamp(ERASURE_PAUSE.0, ERASURE_PAUSE.1)).await;
        if began.elapsed() < ROLL_TIMEOUT {
            Ok(())
        } else {
            Err(StoreError::Engine("ClickHouse is still deleting".into()))
        }
    };
    // An insert that is under way may hold some, and a roll-up may have read the clicks before they went.
    for (lock, tables) in [(turns::LOCK, &["clicks"][..]), (LOCK, &["days", "visitors", "carried"])] {
        while client.send(Statement { sql: "SELECT 1", lock: Some(lock), ..Statement::default() }).await?.is_none() {
            pause().await?;
        }
        for table in tables {
            delete(client, table, &theirs).await?;
        }
        // The rows themselves say when they are gone. `system.mutations` would, too, but it needs a grant of its own.
        for table in tables {
            while has_any(client, table, &theirs).await? {
                pause().await?;
            }
        }
    }
    Ok(())
}

/// The server goes on with it by itself.
async fn delete(client: &Client, table: &str, condition: &str) -> Result<()> {
    if has_any(client, table, condition).await? {
        client.run(&format!("ALTER TABLE {table} DELETE WHERE {condition}")).await?;
    }
    Ok(())
}

async fn has_any(client: &Client, table: &str, condition: &str) -> Result<bool> {
    Ok(client.select(&format!("SELECT 1 FROM {table} WHERE {condition} LIMIT 1")).await?.has_more())
}
