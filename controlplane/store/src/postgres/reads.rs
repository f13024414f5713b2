//! The reads of links: look-ups, and the indexes that lists go along.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use carom_engines::postgres::{Db, Values, in_one_view};
use carom_engines::{EngineError, Result};
use carom_link::DomainId;
use carom_model::claims::Draft;
use carom_model::history::Revision;
use carom_model::limits::LISTED_TAGS;
use carom_model::link::{Link, LinkId};
use carom_model::list::words::{BlockBounds, Search};
use carom_model::list::{BlockIndex, Filter, Index, Indexes, Scan};
use futures_util::future::try_join_all;

use super::links::COLUMNS;
use super::spans::{Span, Walk, along, between};
use super::{PostgresStore, claims, links, select, words};
use crate::shared::Shards;
use crate::sql::rows::Columns;
use crate::sql::{labels, order, rows};
use crate::traits::{Expiry, LinkReads, TagCount};

#[async_trait]
impl LinkReads for PostgresStore {
    async fn by_keys(&self, keys: Vec<Vec<u8>>) -> Result<Vec<Option<Link>>> {
        self.database.quick(async |db: Db| links::by_keys(&db, &keys).await).await
    }

    async fn by_ids(&self, ids: Vec<LinkId>) -> Result<Vec<Link>> {
        self.database.quick(async |db: Db| links::by_ids(&db, &ids).await).await
    }

    async fn scan(&self, scan: Scan) -> Result<Vec<Link>> {
        self.database.slow(|db| scan_links(db, self.shards, &scan)).await
    }

    async fn list(&self, filter: Filter) -> Result<Vec<Link>> {
        self.database.slow(|db| list(db, self.shards, &filter)).await
    }

    async fn expired(&self, before: i64, limit: usize) -> Result<Vec<Link>> {
        // Without one view, a link could get a later expiry between the two reads.
        self.database.slow(async |db: Db| in_one_view(&db, expired(&db, self.shards, before, limit)).await).await
    }

    async fn expiries(&self, after: Expiry, before: i64, limit: usize) -> Result<Vec<Expiry>> {
        self.database.quick(async |db: Db| expiries(&db, self.shards, after, before, limit).await).await
    }

    async fn tag_counts(&self, owner: Option<String>, tag: Option<String>) -> Result<Vec<TagCount>> {
        let ((first, last), whose) =
            (labels::of_tags(tag), if owner.is_some() { "owner = $3" } else { "$3::TEXT = ''" });
        let sql = format!(
            "SELECT label, owner, count(*) FROM labels JOIN links ON links.id = link_id WHERE label >= $1 AND label <= $2 AND {whose}
            GROUP BY label, owner ORDER BY label, owner LIMIT {LISTED_TAGS}"
        );
        let count = |row: &dyn Columns| {
            Ok(TagCount { tag: labels::tag_of(row.bytes(0)?), owner: row.string(1)?, links: row.unsigned(2)? })
        };
        self.all_slowly(&sql, &[&first, &last, &owner.unwrap_or_default()], count).await
    }

    async fn holders(&self, drafts: Arc<Vec<Draft>>) -> Result<Vec<Link>> {
        self.database.slow(|db| claims::holders(db, self.shards, &drafts)).await
    }

    async fn history(&self, link: LinkId, before_version: u64, limit: u32) -> Result<Vec<Revision>> {
        let sql =
            "SELECT revision FROM link_history WHERE link_id = $1 AND version < $2 ORDER BY version DESC LIMIT $3";
        let before_version = i64::try_from(before_version).unwrap_or(i64::MAX);
        self.all_slowly(sql, &[&Shards::stored_id(link), &before_version, &i64::from(limit)], rows::revision).await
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

async fn expired(db: &Db, shards: Shards, before: i64, limit: usize) -> Result<Vec<Link>> {
    let in_shard = async |shard: u8| {
        let (from, to) = (labels::expiry(shard, i64::MIN), labels::expiry(shard, before));
        let sql = "SELECT link_id FROM labels WHERE label >= $1 AND label < $2 LIMIT $3";
        db.all::<i64>(sql, &[&from, &to, &(limit as i64)]).await
    };
    let found = try_join_all((0..shards.0 as u8).map(in_shard)).await?;
    links::by_ids(db, &found.into_iter().flatten().take(limit).map(Shards::id_of).collect::<Vec<_>>()).await
}

async fn expiries(db: &Db, shards: Shards, (second, id): Expiry, before: i64, limit: usize) -> Result<Vec<Expiry>> {
    let in_shard = async |(shard, later_ids): (u8, Span)| {
        let sql = format!(
            "(SELECT label, link_id FROM labels WHERE label = $1 AND link_id >= $2 ORDER BY link_id LIMIT {limit}) UNION ALL
            (SELECT label, link_id FROM labels WHERE label > $1 AND label < $3 ORDER BY label, link_id LIMIT {limit})"
        );
        let expiry = |row: &dyn Columns| Ok((labels::second_of(row.bytes(0)?), Shards::id_of(row.number(1)?)));
        select(db, &sql, &[&labels::expiry(shard, second), later_ids.start(), &labels::expiry(shard, before)], expiry)
            .await
    };
    let mut found = try_join_all((0..).zip(shards.id_spans(id, LinkId::END)).map(in_shard)).await?.concat();
    found.sort_unstable();
    found.truncate(limit);
    Ok(found)
}

pub async fn granted_visits(db: &Db, link: LinkId, checks: &[u64], since: i64) -> Result<HashSet<u64>> {
    if checks.is_empty() {
        return Ok(HashSet::new());
    }
    // With the time in the statement, the database might go along the index of times.
    let sql = "SELECT id, granted_at FROM granted_visits WHERE id = ANY($1::INT8[]) AND link_id = $2";
    let checks: Vec<i64> = checks.iter().map(|check| check.cast_signed()).collect();
    let grants =
        select(db, sql, &[&checks, &link.0], |row| Ok((row.unsigned(0)?, Shards::value_of(row.number(1)?)))).await?;
    Ok(grants.into_iter().filter(|&(_, granted_at)| granted_at >= since).map(|(check, _)| check).collect())
}

pub async fn list(db: Db, shards: Shards, filter: &Filter) -> Result<Vec<Link>> {
    carom_model::list::list(&PostgresIndexes { db, shards }, filter).await
}

async fn scan_links(db: Db, shards: Shards, scan: &Scan) -> Result<Vec<Link>> {
    if let (Index::All, [span]) = (&scan.index, &shards.id_spans(scan.after, scan.before)[..]) {
        let (condition, order) = (between("id", span), order(scan.oldest_first));
        let sql = format!("SELECT {COLUMNS} FROM links WHERE {condition} ORDER BY id {order} LIMIT $1");
        return select(&db, &sql, &[&(scan.limit as i64)], links::from_row).await;
    }
    // Without one view, a link could leave the index between the two reads.
    in_one_view(&db, async { links::by_ids(&db, &ids(&db, shards, scan).await?).await }).await
}

pub async fn ids(db: &Db, shards: Shards, scan: &Scan) -> Result<Vec<LinkId>> {
    if let Some(label) = labels::of_index(&scan.index) {
        ids_with_label(db, shards, &label, scan).await
    } else if let Index::Owner(owner) = &scan.index {
        // Given `owner = $1` and a range of ids, PostgreSQL may go along the primary key and pass over all other
        // owners' links. Only `links_by_owner` can serve a range of pairs.
        let select = |span: &Span, order: &str| {
            format!(
                "SELECT id FROM links WHERE (owner, id) >= ($1, {}) AND (owner, id) <= ($1, {})
                ORDER BY owner {order}, id {order}",
                span.start(),
                span.end()
            )
        };
        walk(db, shards, scan, &select, &[owner]).await
    } else {
        walk(db, shards, scan, &along("links", "id"), &[]).await
    }
}

/// The scan's own index is not looked at.
pub async fn ids_with_label(db: &Db, shards: Shards, label: &[u8], scan: &Scan) -> Result<Vec<LinkId>> {
    let select = |span: &Span, order: &str| {
        format!("SELECT link_id FROM labels WHERE label = $1 AND {} ORDER BY link_id {order}", between("link_id", span))
    };
    walk(db, shards, scan, &select, &[&label]).await
}

async fn walk(
    db: &Db,
    shards: Shards,
    scan: &Scan,
    select: &(dyn Fn(&Span, &str) -> String + Sync),
    values: &Values<'_>,
) -> Result<Vec<LinkId>> {
    let walk = Walk { select, values, unspread: |stored| Shards::id_of(stored).0, is_rising: scan.oldest_first };
    Ok(walk.first(db, &shards.id_spans(scan.after, scan.before), scan.limit).await?.into_iter().map(LinkId).collect())
}

struct PostgresIndexes {
    db: Db,
    shards: Shards,
}

impl Indexes for PostgresIndexes {
    type Error = EngineError;

    async fn ids(&self, scan: &Scan) -> Result<Vec<LinkId>> {
        ids(&self.db, self.shards, scan).await
    }

    async fn links(&self, ids: &[LinkId], owner: Option<&str>, _: Option<&mut Search>) -> Result<Vec<Link>> {
        let Some(owner) = owner else { return links::by_ids(&self.db, ids).await };
        // Other owners' links are never read whole. With the owner in the statement, PostgreSQL may read all of that
        // owner's ids to find these.
        let sql = "SELECT id, owner FROM links WHERE id = ANY($1::INT8[])";
        let stored: Vec<i64> = ids.iter().map(|&id| Shards::stored_id(id)).collect();
        let owners =
            select(&self.db, sql, &[&stored], |row| Ok((Shards::id_of(row.number(0)?), row.string(1)?))).await?;
        let own: HashSet<_> = owners.into_iter().filter(|(_, other)| other == owner).map(|(id, _)| id).collect();
        let kept: Vec<_> = ids.iter().copied().filter(|id| own.contains(id)).collect();
        links::by_ids(&self.db, &kept).await
    }

    async fn indexed_below(&self) -> Result<LinkId> {
        words::indexed_below(&self.db).await
    }

    async fn block_around(&self, id: LinkId) -> Result<BlockBounds> {
        words::block_around(&self.db, self.shards, id).await
    }

    async fn block_index(&self, block: BlockBounds, starts: &[&str]) -> Result<BlockIndex> {
        words::block_index(&self.db, self.shards, block, starts).await
    }
}
