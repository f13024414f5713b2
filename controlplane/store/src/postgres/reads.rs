//! The reads of links: look-ups, the indexes that lists go along, and the index of words that a search falls back on.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use carom_engines::postgres::{Column, Db, in_one_view};
use carom_engines::{EngineError, Result};
use carom_link::DomainId;
use carom_model::claims::Draft;
use carom_model::history::Revision;
use carom_model::link::{Link, LinkId};
use carom_model::list::words::{Blobs, Search, StaleBlock, first_in_block};
use carom_model::list::{BlockIndex, Filter, Index, Indexes, Scan};

use super::links::COLUMNS;
use super::{PostgresStore, claims, counters, labels, links, select};
use crate::sql::order;
use crate::sql::rows::{self, Decode};
use crate::traits::{LinkReads, WordIndex};

#[async_trait]
impl LinkReads for PostgresStore {
    async fn by_keys(&self, keys: Vec<Vec<u8>>) -> Result<Vec<Option<Link>>> {
        self.database.quick(async |db: Db| links::by_keys(&db, &keys).await).await
    }

    async fn by_ids(&self, ids: Vec<LinkId>) -> Result<Vec<Link>> {
        self.database.quick(async |db: Db| links::by_ids(&db, &ids).await).await
    }

    async fn scan(&self, scan: Scan) -> Result<Vec<Link>> {
        self.database.slow(|db| scan_links(db, &scan)).await
    }

    async fn list(&self, filter: Filter) -> Result<Vec<Link>> {
        self.database.slow(|db| list(db, &filter)).await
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

pub async fn list(db: Db, filter: &Filter) -> Result<Vec<Link>> {
    carom_model::list::list(&PostgresIndexes(db), filter).await
}

async fn scan_links(db: Db, scan: &Scan) -> Result<Vec<Link>> {
    if scan.index != Index::All {
        // Without one view, a link could leave the index between the two reads.
        return in_one_view(&db, async { links::by_ids(&db, &ids(&db, scan).await?).await }).await;
    }
    let order = order(scan.oldest_first);
    let sql = format!("SELECT {COLUMNS} FROM links WHERE id > $1 AND id < $2 ORDER BY id {order} LIMIT $3");
    select(&db, &sql, &[&scan.after.0, &scan.before.0, &(scan.limit as i64)], links::from_row).await
}

async fn ids(db: &Db, scan: &Scan) -> Result<Vec<LinkId>> {
    let (after, before, limit, order) = (scan.after.0, scan.before.0, scan.limit as i64, order(scan.oldest_first));
    if let Some(label) = labels::of_index(&scan.index) {
        let sql = format!(
            "SELECT link_id FROM labels WHERE link_id > $1 AND link_id < $2 AND label = $4 ORDER BY link_id {order} LIMIT $3"
        );
        select(db, &sql, &[&after, &before, &limit, &label], rows::link_id).await
    } else if let Index::Owner(owner) = &scan.index {
        // Given `owner = $4` and a range of ids, PostgreSQL may go along the primary key and pass over all other
        // owners' links. Only `links_by_owner` can serve a range of pairs.
        let sql = format!(
            "SELECT id FROM links WHERE (owner, id) > ($4::TEXT, $1::INT8) AND (owner, id) < ($4::TEXT, $2::INT8)
            ORDER BY owner {order}, id {order} LIMIT $3"
        );
        select(db, &sql, &[&after, &before, &limit, owner], rows::link_id).await
    } else {
        let sql = format!("SELECT id FROM links WHERE id > $1 AND id < $2 ORDER BY id {order} LIMIT $3");
        select(db, &sql, &[&after, &before, &limit], rows::link_id).await
    }
}

struct PostgresIndexes(Db);

impl Indexes for PostgresIndexes {
    type Error = EngineError;

    async fn ids(&self, scan: &Scan) -> Result<Vec<LinkId>> {
        ids(&self.0, scan).await
    }

    async fn links(&self, ids: &[LinkId], owner: Option<&str>, _: Option<&mut Search>) -> Result<Vec<Link>> {
        let Some(owner) = owner else { return links::by_ids(&self.0, ids).await };
        // Other owners' links are never read whole. With the owner in the statement, PostgreSQL may read all of that
        // owner's ids to find these.
        let sql = "SELECT id, owner FROM links WHERE id = ANY($1::INT8[])";
        let numbers: Vec<i64> = ids.iter().map(|id| id.0).collect();
        let owners = select(&self.0, sql, &[&numbers], |row| Ok((rows::link_id(row)?, row.string(1)?))).await?;
        let own: HashSet<_> = owners.into_iter().filter(|(_, other)| other == owner).map(|(id, _)| id).collect();
        let kept: Vec<_> = ids.iter().copied().filter(|id| own.contains(id)).collect();
        links::by_ids(&self.0, &kept).await
    }

    async fn indexed_blocks(&self) -> Result<i64> {
        counters::read(&self.0, counters::WORD_BLOCKS).await
    }

    async fn block_index(&self, block: i64, starts: &[&str]) -> Result<BlockIndex> {
        // The edits are read first. If the block is indexed again meanwhile, the new index has those that it clears.
        let edited = edited(&self.0, block).await?.into_iter().map(|(id, _)| id).collect();
        let sql = "SELECT start, words FROM link_words WHERE block = $1 AND start = ANY($2::BYTEA[])";
        let starts: Vec<_> = starts.iter().map(|start| start.as_bytes()).collect();
        let decode: Decode<_> = |row| Ok((String::from_utf8_lossy(row.bytes(0)?).into_owned(), row.bytes(1)?.to_vec()));
        let blobs = select(&self.0, sql, &[&block, &starts], decode).await?.into_iter().collect();
        Ok(BlockIndex { blobs, edited })
    }
}

#[async_trait]
impl WordIndex for PostgresStore {
    async fn stale_block(&self) -> Result<Option<StaleBlock>> {
        self.database.slow(stale_block).await
    }

    async fn save_block(&self, block: StaleBlock, blobs: Blobs) -> Result<()> {
        self.write(|db| save_block(db, &block, &blobs)).await
    }
}

async fn stale_block(db: Db) -> Result<Option<StaleBlock>> {
    let (indexed, last_id) =
        tokio::try_join!(counters::read(&db, counters::WORD_BLOCKS), counters::read(&db, counters::LINKS))?;
    // The choice is random, so that a block which is edited all the time does not keep the others waiting.
    let sql = "SELECT link_id FROM stale_words WHERE link_id < $1 ORDER BY random() LIMIT 1";
    let any_edited = db.one(sql, &[&first_in_block(indexed).0]).await?.map(LinkId);
    let Some(number) = StaleBlock::next_number(indexed, LinkId(last_id), any_edited) else { return Ok(None) };
    Ok(Some(StaleBlock { number, is_new: number == indexed, edited: edited(&db, number).await? }))
}

async fn save_block(db: Db, block: &StaleBlock, blobs: &Blobs) -> Result<()> {
    db.run("DELETE FROM link_words WHERE block = $1", &[&block.number]).await?;
    let (starts, words) = blobs.iter().map(|(start, words)| (start.clone().into_bytes(), words.clone())).unzip();
    let columns = [Column::Numbers(vec![block.number; blobs.len()]), Column::Bytes(starts), Column::Bytes(words)];
    db.insert("link_words (block, start, words)", &columns, "").await?;
    let mut by_version: HashMap<i64, Vec<i64>> = HashMap::new();
    block.edited.iter().for_each(|(id, version)| by_version.entry(version.cast_signed()).or_default().push(id.0));
    for (version, ids) in by_version {
        db.run("DELETE FROM stale_words WHERE link_id = ANY($1::INT8[]) AND version = $2", &[&ids, &version]).await?;
    }
    let is_next = counters::read(&db, counters::WORD_BLOCKS).await? == block.number;
    counters::add(&db, counters::WORD_BLOCKS, is_next.into()).await.map(drop)
}

async fn edited(db: &Db, block: i64) -> Result<Vec<(LinkId, u64)>> {
    let sql = "SELECT link_id, version FROM stale_words WHERE link_id >= $1 AND link_id < $2 ORDER BY link_id";
    select(db, sql, &[&first_in_block(block).0, &first_in_block(block + 1).0], rows::edited_link).await
}
