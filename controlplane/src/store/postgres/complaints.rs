//! The rows of reports and flags.

use async_trait::async_trait;

use super::{PostgresStore, counters, links, unsigned};
use crate::abuse::{Complaint, ComplaintKind, Complaints};
use crate::engines::Db;
use crate::limits::{QUEUED_REPORTS, REPORT_REASONS};
use crate::store::{DAY_SECONDS, Result};

async fn complain(db: Db, link_id: i64, kind: ComplaintKind, reason: &str, now: i64) -> Result<bool> {
    db.run("DELETE FROM complaints WHERE dismissed = 1 AND updated_at < $1", &[&(now - DAY_SECONDS)]).await?;
    let is_flag = i64::from(kind == ComplaintKind::Flag);
    let sql = "SELECT id, reasons, updated_at FROM complaints WHERE link_id = $1 AND is_flag = $2";
    match db.rows(sql, &[&link_id, &is_flag]).await?.pop() {
        Some(row) if is_flag == 1 && row.try_get::<_, i64>(2)? >= now - DAY_SECONDS => {}
        Some(row) => {
            let mut reasons: Vec<String> = serde_json::from_str(row.try_get(1)?).unwrap_or_default();
            reasons.extend((reasons.len() < REPORT_REASONS as usize).then(|| reason.into()));
            let sql = "UPDATE complaints SET count = count + 1, reasons = $2, updated_at = $3 WHERE id = $1";
            db.run(sql, &[&row.try_get::<_, i64>(0)?, &serde_json::json!(reasons).to_string(), &now]).await?;
        }
        None if db.one("SELECT count(*) FROM complaints", &[]).await? >= Some(QUEUED_REPORTS) => return Ok(false),
        None => {
            let id = counters::add(&db, counters::COMPLAINTS, 1).await?;
            let sql = "INSERT INTO complaints (id, link_id, is_flag, count, reasons, updated_at) VALUES ($1, $2, $3, 1, $4, $5)";
            db.run(sql, &[&id, &link_id, &is_flag, &serde_json::json!([reason]).to_string(), &now]).await?;
        }
    }
    Ok(true)
}

async fn page(db: Db, before_id: i64, limit: i64) -> Result<Vec<Complaint>> {
    let sql = "SELECT id, link_id, is_flag, count, reasons, updated_at FROM complaints WHERE id < $1 AND dismissed = 0 ORDER BY id DESC LIMIT $2";
    let rows = db.rows(sql, &[&before_id, &limit]).await?;
    let ids: Vec<i64> = rows.iter().map(|row| Ok(row.try_get(1)?)).collect::<Result<_>>()?;
    let complaint = |(link, row): (_, tokio_postgres::Row)| {
        Ok(Complaint {
            id: row.try_get(0)?,
            link,
            kind: if unsigned(&row, 2)? == 1 { ComplaintKind::Flag } else { ComplaintKind::Report },
            count: unsigned(&row, 3)?,
            reasons: serde_json::from_str(row.try_get(4)?).unwrap_or_default(),
            updated_at: row.try_get(5)?,
        })
    };
    links::by_ids(&db, &ids).await?.into_iter().zip(rows).map(complaint).collect()
}

#[async_trait]
impl Complaints for PostgresStore {
    async fn complain(&self, link_id: i64, kind: ComplaintKind, reason: String, now: i64) -> Result<bool> {
        self.write(|db| complain(db, link_id, kind, &reason, now)).await
    }

    async fn complaints(&self, before_id: i64, limit: u32) -> Result<Vec<Complaint>> {
        self.database.slow(|db| page(db, before_id, limit.into())).await
    }

    async fn dismiss(&self, id: i64) -> Result<bool> {
        let dismiss = async |db: Db| {
            let reports = db.run("DELETE FROM complaints WHERE id = $1 AND is_flag = 0", &[&id]).await?;
            Ok(reports + db.run("UPDATE complaints SET dismissed = 1 WHERE id = $1 AND dismissed = 0", &[&id]).await?
                > 0)
        };
        self.write(dismiss).await
    }
}
