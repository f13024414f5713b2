//! The reads of links.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use carom_engines::Result;
use carom_link::DomainId;
use carom_model::claims::Draft;
use carom_model::history::Revision;
use carom_model::link::{Link, LinkId};
use carom_model::list::{Filter, Scan};
use rusqlite::Connection;

use super::codes::Codes;
use super::statements::Statements;
use super::{SqliteStore, claims, links, list};
use crate::sql::rows;
use crate::traits::LinkReads;

#[async_trait]
impl LinkReads for SqliteStore {
    async fn by_keys(&self, keys: Vec<Vec<u8>>) -> Result<Vec<Option<Link>>> {
        self.database.quick.read(move |db| Codes::of(db)?.by_keys(&keys)).await
    }

    async fn by_ids(&self, ids: Vec<LinkId>) -> Result<Vec<Link>> {
        self.database.quick.read(move |db| links::by_ids(db, &ids)).await
    }

    async fn scan(&self, scan: Scan) -> Result<Vec<Link>> {
        self.database.slow.read(move |db| list::scan(db, &scan)).await
    }

    async fn list(&self, filter: Filter) -> Result<Vec<Link>> {
        self.database.slow.read(move |db| list::list(db, &filter)).await
    }

    async fn expired(&self, before: i64, limit: usize) -> Result<Vec<Link>> {
        let rest = "INDEXED BY links_by_expiry WHERE expires_at < ? AND url <> '' LIMIT ?";
        self.database.slow.read(move |db| links::select(db, rest, [before, limit as i64])).await
    }

    async fn holders(&self, drafts: Arc<Vec<Draft>>) -> Result<Vec<Link>> {
        // Only the writer's connection has the newest part of the index for reuse.
        self.database.write(move |db| claims::holders(&Codes::of(db)?, &drafts)).await
    }

    async fn history(&self, link: LinkId, before_version: u64, limit: u32) -> Result<Vec<Revision>> {
        let sql = "SELECT revision FROM link_history WHERE link_id = ? AND version < ? ORDER BY version DESC LIMIT ?";
        let values = (link.0, i64::try_from(before_version).unwrap_or(i64::MAX), limit);
        self.database.slow.read(move |db| db.all(sql, values, rows::revision)).await
    }

    async fn granted_visits(&self, link: LinkId, checks: Vec<u64>, since: i64) -> Result<HashSet<u64>> {
        self.database.quick.read(move |db| granted_visits(db, link, &checks, since)).await
    }

    async fn imported_clicks(&self, owner: Option<String>, domains: Vec<DomainId>, tag: Option<String>) -> Result<u64> {
        let whose = if owner.is_some() { "owner = ?2" } else { "?2 IS NULL" };
        // `total` cannot overflow, as `sum` can.
        let sql = format!(
            "SELECT domain, CAST(total(clicks) AS INTEGER) FROM imported_clicks WHERE tag = ?1 AND {whose} GROUP BY domain"
        );
        let sums = self.database.slow.read(move |db| {
            db.all(&sql, (tag.unwrap_or_default(), owner), |row| {
                Ok((DomainId(row.number(0)? as u32), row.unsigned(1)?))
            })
        });
        let wanted = sums.await?.into_iter().filter(|(domain, _)| domains.contains(domain));
        Ok(wanted.fold(0, |sum, (_, clicks)| sum.saturating_add(clicks)))
    }
}

pub fn granted_visits(db: &Connection, link: LinkId, checks: &[u64], since: i64) -> Result<HashSet<u64>> {
    let sql = "SELECT id FROM granted_visits WHERE id = ? AND link_id = ? AND +granted_at >= ?";
    let find = |check: &u64| db.one(sql, [check.cast_signed(), link.0, since], |row| row.unsigned(0)).transpose();
    checks.iter().filter_map(find).collect()
}
