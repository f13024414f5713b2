//! The rows that every store has from its start: the installation's secrets and epoch, and each region's ledger of ids.

use carom_engines::Result;
use carom_engines::postgres::Db;
use carom_engines::random::random_id;
use carom_model::codes::{Ledger, REGIONS};
use jiff::Timestamp;

use super::statements::only;
use crate::sql::{new_installation, rows};
use crate::traits::Installation;

pub async fn initialise(db: Db, now: Timestamp) -> Result<()> {
    let Installation { origin, code_key } = new_installation();
    let sql = "INSERT INTO installation (id, origin, code_key, epoch) VALUES (1, $1, $2, $3) ON CONFLICT DO NOTHING";
    if db.run(sql, &[&origin.cast_signed(), &&code_key[..], &random_id().cast_signed()]).await? == 1 {
        for region in 0..REGIONS {
            save_ledger(&db, region, Ledger::new(now.as_millisecond())).await?;
        }
    }
    Ok(())
}

pub async fn leave_epoch(db: Db, epoch: u64, rewound_at_ms: Option<i64>) -> Result<()> {
    let [old, new] = [epoch, random_id()].map(u64::cast_signed);
    let has_left = db.run("UPDATE installation SET epoch = $2 WHERE epoch = $1", &[&old, &new]).await? == 1;
    let Some(now_ms) = rewound_at_ms.filter(|_| has_left) else { return Ok(()) };
    for region in 0..REGIONS {
        save_ledger(&db, region, ledger(&db, region).await?.after_restore(now_ms)).await?;
    }
    Ok(())
}

pub async fn ledger(db: &Db, region: u8) -> Result<Ledger> {
    only(db, &format!("{} WHERE region = $1", rows::LEDGERS), &[&i64::from(region)], rows::ledger).await
}

pub async fn save_ledger(db: &Db, region: u8, ledger: Ledger) -> Result<()> {
    let sql = "INSERT INTO id_ledgers VALUES ($1, $2, $3, $4) ON CONFLICT (region) DO UPDATE SET next = $2, allowance = $3, at_ms = $4";
    let (next, allowance) = (ledger.next.cast_signed(), ledger.allowance.cast_signed());
    db.run(sql, &[&i64::from(region), &next, &allowance, &ledger.at_ms]).await.map(drop)
}
