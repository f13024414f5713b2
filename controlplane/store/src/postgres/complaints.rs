//! The rows of reports and flags.

use async_trait::async_trait;
use carom_engines::Result;
use carom_engines::postgres::Db;
use carom_model::complaints::{Complaint, ComplaintKind};
use carom_model::link::LinkId;
use serde_json::json;

use super::{PostgresStore, counters};
use crate::sql::rows::{self, COMPLAINTS};
use crate::traits::{Complaints, Filed, Removal};

#[async_trait]
impl Complaints for PostgresStore {
    async fn complaint(&self, link: LinkId, kind: ComplaintKind) -> Result<Option<Complaint>> {
        let sql = format!("{COMPLAINTS} WHERE link_id = $1 AND is_flag = $2");
        self.one(&sql, &[&link.0, &i64::from(kind == ComplaintKind::Flag)], rows::complaint).await
    }

    async fn save_complaint(&self, complaint: Complaint, capacity: i64) -> Result<Filed> {
        self.write(|db| save(db, &complaint, capacity)).await
    }

    async fn complaints(&self, before_id: i64, limit: u32) -> Result<Vec<Complaint>> {
        let sql = format!("{COMPLAINTS} WHERE id < $1 AND dismissed = 0 ORDER BY id DESC LIMIT $2");
        self.all_slowly(&sql, &[&before_id, &i64::from(limit)], rows::complaint).await
    }

    async fn dismiss(&self, id: i64) -> Result<Removal> {
        let dismiss = async |db: Db| {
            let reports = db.run("DELETE FROM complaints WHERE id = $1 AND is_flag = 0", &[&id]).await?;
            let flags = db.run("UPDATE complaints SET dismissed = 1 WHERE id = $1 AND dismissed = 0", &[&id]).await?;
            Ok(Removal::removed_if(reports + flags > 0))
        };
        self.write(dismiss).await
    }

    async fn forget_dismissed(&self, before: i64) -> Result<()> {
        self.run("DELETE FROM complaints WHERE dismissed = 1 AND updated_at < $1", &[&before]).await.map(drop)
    }
}

async fn save(db: Db, complaint: &Complaint, capacity: i64) -> Result<Filed> {
    let (link, is_flag) = (complaint.link.0, i64::from(complaint.kind == ComplaintKind::Flag));
    let (count, reasons) = (complaint.count.cast_signed(), json!(complaint.reasons).to_string());
    let stored =
        db.one::<i64>("SELECT count FROM complaints WHERE link_id = $1 AND is_flag = $2", &[&link, &is_flag]).await?;
    if stored.unwrap_or(0) + 1 != count {
        return Ok(Filed::Outdated);
    } else if stored.is_some() {
        let sql = "UPDATE complaints SET count = $3, reasons = $4, updated_at = $5, dismissed = 0 WHERE link_id = $1 AND is_flag = $2";
        db.run(sql, &[&link, &is_flag, &count, &reasons, &complaint.updated_at]).await?;
    } else if db.one("SELECT count(*) FROM complaints", &[]).await? >= Some(capacity) {
        return Ok(Filed::QueueFull);
    } else {
        let id = counters::add(&db, counters::COMPLAINTS, 1).await?;
        let sql =
            "INSERT INTO complaints (id, link_id, is_flag, count, reasons, updated_at) VALUES ($1, $2, $3, $4, $5, $6)";
        db.run(sql, &[&id, &link, &is_flag, &count, &reasons, &complaint.updated_at]).await?;
    }
    Ok(Filed::Stored)
}
