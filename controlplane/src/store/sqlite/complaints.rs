//! The rows of reports and flags.

use async_trait::async_trait;
use rusqlite::Connection;

use super::{SqliteStore, links, unsigned};
use crate::abuse::{Complaint, ComplaintKind, Complaints};
use crate::limits::{QUEUED_REPORTS, REPORT_REASONS};
use crate::store::{DAY_SECONDS, Result};

#[async_trait]
impl Complaints for SqliteStore {
    async fn complain(&self, link_id: i64, kind: ComplaintKind, reason: String, now: i64) -> Result<bool> {
        let complain = move |db: &Connection| {
            db.execute("DELETE FROM complaints WHERE dismissed AND updated_at < ?", [now - DAY_SECONDS])?;
            let (is_flag, sql) =
                (kind == ComplaintKind::Flag, "SELECT 1 FROM complaints WHERE link_id = ? AND is_flag = ?");
            let has_room = db.prepare_cached(sql)?.exists((link_id, is_flag))?
                || db.query_row("SELECT count(*) < ? FROM complaints", [QUEUED_REPORTS], |row| row.get(0))?;
            let sql = "INSERT INTO complaints (link_id, is_flag, count, reasons, updated_at) VALUES (?1, ?2, 1, json_array(?3), ?4)
                ON CONFLICT DO UPDATE SET count = count + 1, updated_at = ?4, reasons = iif(count < ?5, json_insert(reasons, '$[#]', ?3), reasons)
                WHERE NOT is_flag OR updated_at < ?4 - ?6";
            if has_room {
                db.prepare_cached(sql)?.execute((link_id, is_flag, &reason, now, REPORT_REASONS, DAY_SECONDS))?;
            }
            Ok(has_room)
        };
        self.0.write(complain).await
    }

    async fn complaints(&self, before_id: i64, limit: u32) -> Result<Vec<Complaint>> {
        let read = move |db: &Connection| {
            let sql = "SELECT id, link_id, is_flag, count, reasons, updated_at FROM complaints WHERE id < ? AND NOT dismissed ORDER BY id DESC LIMIT ?";
            let complaint = |row: &rusqlite::Row<'_>| {
                Ok(Complaint {
                    id: row.get(0)?,
                    link: links::by_id(db, row.get(1)?)?,
                    kind: if row.get(2)? { ComplaintKind::Flag } else { ComplaintKind::Report },
                    count: unsigned(row, 3)?,
                    reasons: serde_json::from_str(&row.get::<_, String>(4)?).unwrap_or_default(),
                    updated_at: row.get(5)?,
                })
            };
            db.prepare_cached(sql)?.query_and_then((before_id, limit), complaint)?.collect()
        };
        self.0.slow.read(read).await
    }

    async fn dismiss(&self, id: i64) -> Result<bool> {
        let dismiss = move |db: &Connection| {
            let reports = db.execute("DELETE FROM complaints WHERE id = ? AND NOT is_flag", [id])?;
            Ok(reports + db.execute("UPDATE complaints SET dismissed = 1 WHERE id = ? AND NOT dismissed", [id])? > 0)
        };
        self.0.write(dismiss).await
    }
}
