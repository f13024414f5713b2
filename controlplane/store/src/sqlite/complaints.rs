//! The rows of reports and flags.

use async_trait::async_trait;
use carom_engines::Result;
use carom_model::complaints::{Complaint, ComplaintKind};
use carom_model::link::LinkId;
use rusqlite::Connection;
use serde_json::json;

use super::SqliteStore;
use super::statements::Statements;
use crate::sql::rows::{self, COMPLAINTS};
use crate::traits::{Complaints, Filed, Removal};

#[async_trait]
impl Complaints for SqliteStore {
    async fn complaint(&self, link: LinkId, kind: ComplaintKind) -> Result<Option<Complaint>> {
        let sql = format!("{COMPLAINTS} WHERE link_id = ? AND is_flag = ?");
        self.one(sql, (link.0, kind == ComplaintKind::Flag), rows::complaint).await
    }

    async fn save_complaint(&self, complaint: Complaint, capacity: i64) -> Result<Filed> {
        self.database.write(move |db| save(db, &complaint, capacity)).await
    }

    async fn complaints(&self, before_id: i64, limit: u32) -> Result<Vec<Complaint>> {
        let sql = format!("{COMPLAINTS} WHERE id < ? AND NOT dismissed ORDER BY id DESC LIMIT ?");
        self.database.slow.read(move |db| db.all(&sql, (before_id, limit), rows::complaint)).await
    }

    async fn dismiss(&self, id: i64) -> Result<Removal> {
        let dismiss = move |db: &Connection| {
            let reports = db.run("DELETE FROM complaints WHERE id = ? AND NOT is_flag", [id])?;
            let flags = db.run("UPDATE complaints SET dismissed = 1 WHERE id = ? AND NOT dismissed", [id])?;
            Ok(Removal::removed_if(reports + flags > 0))
        };
        self.database.write(dismiss).await
    }

    async fn forget_dismissed(&self, before: i64) -> Result<()> {
        self.run("DELETE FROM complaints WHERE dismissed AND updated_at < ?", [before]).await.map(drop)
    }
}

fn save(db: &Connection, complaint: &Complaint, capacity: i64) -> Result<Filed> {
    let (link, is_flag) = (complaint.link.0, complaint.kind == ComplaintKind::Flag);
    let sql = "SELECT count FROM complaints WHERE link_id = ? AND is_flag = ?";
    let stored = db.one(sql, (link, is_flag), |row| row.unsigned(0))?;
    if stored.unwrap_or(0) + 1 != complaint.count {
        return Ok(Filed::Outdated);
    } else if stored.is_none() && db.only("SELECT count(*) FROM complaints", (), |row| row.number(0))? >= capacity {
        return Ok(Filed::QueueFull);
    }
    let sql = "INSERT INTO complaints (link_id, is_flag, count, reasons, updated_at) VALUES (?1, ?2, ?3, ?4, ?5)
        ON CONFLICT DO UPDATE SET count = ?3, reasons = ?4, updated_at = ?5, dismissed = 0";
    let reasons = json!(complaint.reasons).to_string();
    db.run(sql, (link, is_flag, complaint.count.cast_signed(), reasons, complaint.updated_at)).map(|_| Filed::Stored)
}
