//! The reads of links.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use carom_engines::Result;
use carom_engines::postgres::{Db, in_one_view};
use carom_link::DomainId;
use carom_model::claims::Draft;
use carom_model::history::Revision;
use carom_model::link::{Link, LinkId};
use carom_model::list::{Filter, Scan};

use super::statements::select;
use super::{PostgresStore, claims, labels, links, list};
use crate::sql::rows;
use crate::traits::LinkReads;

#[async_trait]
impl LinkReads for PostgresStore {
    async fn by_keys(&self, keys: Vec<Vec<u8>>) -> Result<Vec<Option<Link>>> {
        self.database.quick(async |db: Db| links::by_keys(&db, &keys).await).await
    }

    async fn by_ids(&self, ids: Vec<LinkId>) -> Result<Vec<Link>> {
        self.database.quick(async |db: Db| links::by_ids(&db, &ids).await).await
    }

    async fn scan(&self, scan: Scan) -> Result<Vec<Link>> {
        self.database.slow(|db| list::scan(db, &scan)).await
    }

    async fn list(&self, filter: Filter) -> Result<Vec<Link>> {
        self.database.slow(|db| list::list(db, &filter)).await
    }

    async fn expired(&self, before: i64, limit: usize) -> Result<Vec<Link>> {
        // Without one view, a link could get a later expiry between the two reads.
        self.database.slow(async |db: Db| in_one_view(&db, expired(&db, before, limit as i64)).await).await
    }

    async fn holders(&self, drafts: Arc<Vec<Draft>>) -> Result<Vec<Link>> {
        self.database.slow(|db| claims::holders(db, &drafts)).await
    }

    async fn history(&self, link: LinkId, before_version: u64, limit: u32) -> Result<Vec<Revision>> {
        let sql =
            "SELECT revision FROM link_history WHERE link_id = $1 AND version < $2 ORDER BY version DESC LIMIT $3";
        let before_version = i64::try_from(before_version).unwrap_or(i64::MAX);
        self.all_slowly(sql, &[&link.0, &before_version, &i64::from(limit)], rows::revision).await
    }

    async fn granted_visits(&self, link: LinkId, checks: Vec<u64>, since: i64) -> Result<HashSet<u64>> {
        self.database.quick(async |db: Db| granted_visits(&db, link, &checks, since).await).await
    }

    async fn imported_clicks(&self, owner: Option<String>, domains: Vec<DomainId>, tag: Option<String>) -> Result<u64> {
        let whose = if owner.is_some() { "owner = $2" } else { "owner <> $2" };
        let sql = format!(
            "SELECT coalesce(sum(clicks), 0)::INT8 FROM imported_clicks WHERE tag = $1 AND {whose} AND domain = ANY($3::INT8[])"
        );
        let domains: Vec<i64> = domains.iter().map(|domain| domain.0.into()).collect();
        let (tag, owner) = (tag.unwrap_or_default(), owner.unwrap_or_default());
        Ok(self.all_slowly(&sql, &[&tag, &owner, &domains], |row| row.unsigned(0)).await?.pop().unwrap_or(0))
    }
}

async fn expired(db: &Db, before: i64, limit: i64) -> Result<Vec<Link>> {
    let sql = "SELECT link_id FROM labels WHERE label >= $1 AND label < $2 LIMIT $3";
    let ids = select(db, sql, &[&labels::expiry(i64::MIN), &labels::expiry(before), &limit], rows::link_id).await?;
    links::by_ids(db, &ids).await
}

pub async fn granted_visits(db: &Db, link: LinkId, checks: &[u64], since: i64) -> Result<HashSet<u64>> {
    if checks.is_empty() {
        return Ok(HashSet::new());
    }
    // With the time in the statement, the database might go along the index of times.
    let sql = "SELECT id, granted_at FROM granted_visits WHERE id = ANY($1::INT8[]) AND link_id = $2";
    let checks: Vec<i64> = checks.iter().map(|check| check.cast_signed()).collect();
    let grants = select(db, sql, &[&checks, &link.0], |row| Ok((row.unsigned(0)?, row.number(1)?))).await?;
    Ok(grants.into_iter().filter(|&(_, granted_at)| granted_at >= since).map(|(check, _)| check).collect())
}
