//! The rows that there is one of: the installation's secrets and epoch, each region's ledger, the notes and the jobs.

use async_trait::async_trait;
use jiff::Timestamp;

use super::{PostgresStore, damaged, unsigned};
use crate::background::Board;
use crate::codes::{Leases, Ledger, REGIONS};
use crate::engines::Db;
use crate::secrets::{random_id, random_u64};
use crate::store::{Installation, Result};

pub async fn read(db: &Db) -> Result<Option<Installation>> {
    let Some(row) = db.rows("SELECT origin, code_key FROM installation", &[]).await?.pop() else { return Ok(None) };
    let code_key = row.try_get::<_, &[u8]>(1)?.try_into().map_err(|_| damaged())?;
    Ok(Some(Installation { origin: unsigned(&row, 0)?, code_key }))
}

pub async fn initialise(db: Db) -> Result<()> {
    let code_key = [random_u64().to_le_bytes(), random_u64().to_le_bytes()].concat();
    let sql = "INSERT INTO installation (id, origin, code_key, epoch) VALUES (1, $1, $2, $3) ON CONFLICT DO NOTHING";
    if db.run(sql, &[&random_id().cast_signed(), &code_key, &random_id().cast_signed()]).await? == 1 {
        for region in 0..REGIONS {
            save_ledger(&db, region, Ledger::new(Timestamp::now().as_millisecond())).await?;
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

async fn ledger(db: &Db, region: u8) -> Result<Ledger> {
    let sql = "SELECT next, allowance, at_ms FROM id_ledgers WHERE region = $1";
    let row = db.rows(sql, &[&i64::from(region)]).await?.pop().ok_or_else(damaged)?;
    Ok(Ledger { next: unsigned(&row, 0)?, allowance: unsigned(&row, 1)?, at_ms: row.try_get(2)? })
}

async fn save_ledger(db: &Db, region: u8, ledger: Ledger) -> Result<()> {
    let sql = "INSERT INTO id_ledgers VALUES ($1, $2, $3, $4) ON CONFLICT (region) DO UPDATE SET next = $2, allowance = $3, at_ms = $4";
    db.run(sql, &[&i64::from(region), &ledger.next.cast_signed(), &ledger.allowance.cast_signed(), &ledger.at_ms])
        .await
        .map(drop)
}

#[async_trait]
impl Leases for PostgresStore {
    async fn ledger(&self, region: u8) -> Result<Ledger> {
        self.database.quick(async |db: Db| ledger(&db, region).await).await
    }

    async fn swap_ledger(&self, region: u8, old: Ledger, new: Ledger) -> Result<bool> {
        let swap = async |db: Db| {
            let unchanged = ledger(&db, region).await? == old;
            if unchanged { save_ledger(&db, region, new).await.map(|()| true) } else { Ok(false) }
        };
        self.write(swap).await
    }
}

#[async_trait]
impl Board for PostgresStore {
    fn is_shared(&self) -> bool {
        true
    }

    async fn take_job(&self, job: &str, holder: u64, now_ms: i64, until_ms: i64) -> Result<bool> {
        let sql = "INSERT INTO jobs VALUES ($1, $2, $3) ON CONFLICT (name) DO UPDATE SET holder = $2, until_ms = $3
            WHERE jobs.holder = $2 OR jobs.until_ms <= $4";
        Ok(self.write_row(sql, &[&job, &holder.cast_signed(), &until_ms, &now_ms]).await? > 0)
    }

    async fn note(&self, name: &str) -> Result<Option<String>> {
        self.database.quick(async |db: Db| db.one("SELECT value FROM notes WHERE name = $1", &[&name]).await).await
    }

    async fn save_note(&self, name: &str, value: &str) -> Result<()> {
        let sql = "INSERT INTO notes VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET value = $2";
        self.write_row(sql, &[&name, &value]).await.map(drop)
    }
}
