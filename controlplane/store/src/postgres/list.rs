//! The indexes that lists go along, and the index of words that a search falls back on.

use std::collections::{HashMap, HashSet};

use async_trait::async_trait;
use carom_engines::postgres::{Column, Db, in_one_view};
use carom_engines::{EngineError, Result};
use carom_model::link::{Link, LinkId};
use carom_model::list::words::{Blobs, Search, StaleBlock, first_in_block};
use carom_model::list::{BlockIndex, Filter, Index, Indexes, Scan};

use super::row::{self, COLUMNS};
use super::statements::select;
use super::{PostgresStore, counters, labels, links};
use crate::sql::{order, rows};
use crate::traits::WordIndex;

pub async fn list(db: Db, filter: &Filter) -> Result<Vec<Link>> {
    carom_model::list::list(&PostgresIndexes(db), filter).await
}

pub async fn scan(db: Db, scan: &Scan) -> Result<Vec<Link>> {
    if scan.index != Index::All {
        // Without one view, a link could leave the index between the two reads.
        return in_one_view(&db, async { links::by_ids(&db, &ids(&db, scan).await?).await }).await;
    }
    let sql = format!(
        "SELECT {COLUMNS} FROM links WHERE id > $1 AND id < $2 ORDER BY id {} LIMIT $3",
        order(scan.oldest_first)
    );
    select(&db, &sql, &[&scan.after.0, &scan.before.0, &(scan.limit as i64)], row::link).await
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
        let blobs = select(&self.0, sql, &[&block, &starts], |row| {
            Ok((String::from_utf8_lossy(row.bytes(0)?).into_owned(), row.bytes(1)?.to_vec()))
        })
        .await?;
        Ok(BlockIndex { blobs: blobs.into_iter().collect(), edited })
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
