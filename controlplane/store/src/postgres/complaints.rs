//! The rows of reports and flags.

use async_trait::async_trait;
use carom_engines::{Result, values};
use carom_model::complaints::{Complaint, ComplaintKind};
use carom_model::link::LinkId;
use serde_json::json;

use super::{PostgresStore, counters};
use crate::sql::rows::{self, COMPLAINTS};
use crate::traits::{Complaints, Filed, Put, Removal};

#[async_trait]
impl Complaints for PostgresStore {
    async fn complaint(&self, link: LinkId, kind: ComplaintKind) -> Result<Option<Complaint>> {
        let sql = format!("{COMPLAINTS} WHERE link_id = $1 AND is_flag = $2");
        self.one(&sql, &[&link.0, &i64::from(kind == ComplaintKind::Flag)], rows::complaint).await
    }

    async fn save_complaint(&self, complaint: Complaint, capacity: i64) -> Result<Filed> {
        let (link, is_flag) = (complaint.link.0, i64::from(complaint.kind == ComplaintKind::Flag));
        let (count, reasons) = (complaint.count.cast_signed(), json!(complaint.reasons).to_string());
        let outcome = if count > 1 {
            let sql = "UPDATE complaints SET count = $3, reasons = $4, updated_at = $5, dismissed = 0
                WHERE link_id = $1 AND is_flag = $2 AND count = $3 - 1";
            self.put(sql, values![link, is_flag, count, reasons, complaint.updated_at]).await?
        } else if self.complaint(complaint.link, complaint.kind).await?.is_some() {
            Put::Rejected
        } else if self.one("SELECT count(*) FROM complaints", &[], |row| row.number(0)).await? >= Some(capacity) {
            // Each control plane may pass this at the same moment, and so overfill the queue by one.
            return Ok(Filed::QueueFull);
        } else {
            let sql = "INSERT INTO complaints (link_id, is_flag, count, reasons, updated_at, id)
                SELECT $1, $2, $3, $4, $5, $6 WHERE {gate} ON CONFLICT (link_id, is_flag) DO NOTHING";
            let id = self.count_on(counters::COMPLAINTS).await?;
            self.put(sql, values![link, is_flag, count, reasons, complaint.updated_at, id]).await?
        };
        Ok(if outcome == Put::Stored { Filed::Stored } else { Filed::Outdated })
    }

    async fn complaints(&self, before_id: i64, limit: u32) -> Result<Vec<Complaint>> {
        let sql = format!("{COMPLAINTS} WHERE id < $1 AND dismissed = 0 ORDER BY id DESC LIMIT $2");
        self.all_slowly(&sql, &[&before_id, &i64::from(limit)], rows::complaint).await
    }

    async fn dismiss(&self, id: i64) -> Result<Removal> {
        let report = self.put("DELETE FROM complaints WHERE id = $1 AND is_flag = 0", values![id]);
        let flag = self.put("UPDATE complaints SET dismissed = 1 WHERE id = $1 AND dismissed = 0", values![id]);
        Ok(Removal::removed_if(report.await? == Put::Stored || flag.await? == Put::Stored))
    }

    async fn forget_dismissed(&self, before: i64) -> Result<()> {
        self.run("DELETE FROM complaints WHERE dismissed = 1 AND updated_at < $1", values![before]).await
    }
}
