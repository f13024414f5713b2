//! The index of words, whose blocks are cut from ids that have gaps.
//!
//! A block is first *sealed*: its bounds are fixed, and only then are its links read. The numbering marks a link that
//! commits later within those bounds, as an edit would.

use async_trait::async_trait;
use carom_engines::postgres::{Column, Db};
use carom_engines::{Result, values};
use carom_model::link::LinkId;
use carom_model::list::words::{BLOCK_LINKS, Blobs, BlockBounds, StaleBlock};
use carom_model::list::{BlockIndex, Index, Scan};

use super::spans::{between, for_each, within};
use super::{PostgresStore, only, reads, select};
use crate::shared::Shards;
use crate::sql::rows::{self, Decode};
use crate::traits::{Put, WordIndex};

#[async_trait]
impl WordIndex for PostgresStore {
    async fn stale_block(&self) -> Result<Option<StaleBlock>> {
        let sql = "SELECT indexed_below, sealed_below, unsealed FROM store_state WHERE id = 1";
        let decode: Decode<_> = |row| Ok((LinkId(row.number(0)?), LinkId(row.number(1)?), row.number(2)?));
        let (first, mut end, unsealed) = self.database.slow(async |db: Db| only(&db, sql, &[], decode).await).await?;
        if first == end && unsealed > BLOCK_LINKS {
            end = self.seal_block(first).await?;
        }
        let read = async |db: Db| {
            let bounds =
                if first < end { Some(with_gaps(first, end)) } else { any_edited(&db, self.shards, first).await? };
            let Some(bounds) = bounds else { return Ok(None) };
            Ok(Some(StaleBlock { bounds, is_new: first < end, edited: edited(&db, self.shards, bounds).await? }))
        };
        self.database.slow(read).await
    }

    async fn save_block(&self, block: StaleBlock, blobs: Blobs) -> Result<()> {
        let BlockBounds { number, first, end } = block.bounds;
        let (starts, words): (Vec<_>, _) = blobs.into_iter().map(|(start, words)| (start.into_bytes(), words)).unzip();
        let drop_others = "DELETE FROM link_words WHERE block = $1 AND start NOT IN (SELECT unnest($2))";
        let replace = "ON CONFLICT (block, start) DO UPDATE SET words = excluded.words";
        let marks = [
            Column::numbers(&block.edited, |&(id, _)| Shards::stored_id(id)),
            Column::numbers(&block.edited, |(_, version)| version.cast_signed()),
        ];
        self.commit(|transaction| {
            transaction.run(drop_others, values![number, starts.clone()]);
            let columns = [Column::numbers(&starts, |_| number), Column::Bytes(starts), Column::Bytes(words)];
            transaction.insert("link_words (block, start, words)", columns, replace);
            transaction.delete_pairs("stale_words", "link_id, version", marks)
        })
        .await?;
        if block.is_new {
            // This is a commit of its own, so that the numbering does not wait for the large one.
            let note = "UPDATE store_state SET indexed_below = $2 WHERE id = 1 AND indexed_below = $1";
            let add = "INSERT INTO word_blocks SELECT $1, $2 WHERE {gate}";
            self.commit(|both| both.run(note, values![first.0, end.0]).expect(1).run(add, values![number, first.0]))
                .await?;
        }
        Ok(())
    }
}

impl PostgresStore {
    /// Returns the end of the block that begins at `first`. That is `first` itself if none could be sealed.
    async fn seal_block(&self, first: LinkId) -> Result<LinkId> {
        let scan = Scan::oldest(Index::All, LinkId(first.0 - 1), BLOCK_LINKS as usize + 1);
        let ids = self.database.slow(async |db: Db| reads::ids(&db, self.shards, &scan).await).await?;
        let Some(&end) = ids.get(BLOCK_LINKS as usize) else { return Ok(first) };
        let sql =
            "UPDATE store_state SET sealed_below = $2, unsealed = unsealed - $3 WHERE id = 1 AND sealed_below = $1";
        Ok(if self.put(sql, values![first.0, end.0, BLOCK_LINKS]).await? == Put::Stored { end } else { first })
    }
}

fn with_gaps(first: LinkId, end: LinkId) -> BlockBounds {
    BlockBounds { number: Shards::stored_id(end), first, end }
}

pub async fn indexed_below(db: &Db) -> Result<LinkId> {
    only(db, "SELECT indexed_below FROM store_state WHERE id = 1", &[], rows::link_id).await
}

/// The blocks that an embedded store or an earlier version has indexed have no row in `word_blocks`.
pub async fn block_around(db: &Db, shards: Shards, id: LinkId) -> Result<BlockBounds> {
    let sql = for_each(&shards.id_spans(id, LinkId::END), |span| {
        format!("SELECT first_id, end_id FROM word_blocks WHERE {} ORDER BY end_id LIMIT 1", between("end_id", span))
    });
    let later =
        select(db, &sql, &[], |row| Ok(with_gaps(LinkId(row.number(0)?), Shards::id_of(row.number(1)?)))).await?;
    Ok(later.into_iter().find(|block| block.first <= id).unwrap_or_else(|| BlockBounds::dense_around(id)))
}

pub async fn block_index(db: &Db, shards: Shards, block: BlockBounds, starts: &[&str]) -> Result<BlockIndex> {
    // The edits are read first. If the block is indexed again meanwhile, the new index has those that it clears.
    let edited = edited(db, shards, block).await?.into_iter().map(|(id, _)| id).collect();
    let sql = "SELECT start, words FROM link_words WHERE block = $1 AND start = ANY($2)";
    let starts: Vec<_> = starts.iter().map(|start| start.as_bytes()).collect();
    let decode: Decode<_> = |row| Ok((String::from_utf8_lossy(row.bytes(0)?).into_owned(), row.bytes(1)?.to_vec()));
    let blobs = select(db, sql, &[&block.number, &starts], decode).await?.into_iter().collect();
    Ok(BlockIndex { blobs, edited })
}

/// The choice is random, so that a block which is edited all the time does not keep the others waiting.
async fn any_edited(db: &Db, shards: Shards, indexed_below: LinkId) -> Result<Option<BlockBounds>> {
    let indexed = within("link_id", &shards.id_spans(LinkId::NONE, indexed_below));
    let sql = format!("SELECT link_id FROM stale_words WHERE {indexed} ORDER BY random() LIMIT 1");
    let Some(stored) = db.one(&sql, &[]).await? else { return Ok(None) };
    block_around(db, shards, Shards::id_of(stored)).await.map(Some)
}

async fn edited(db: &Db, shards: Shards, block: BlockBounds) -> Result<Vec<(LinkId, u64)>> {
    let in_block = within("link_id", &shards.id_spans(LinkId(block.first.0 - 1), block.end));
    let sql = format!("SELECT link_id, version FROM stale_words WHERE {in_block}");
    select(db, &sql, &[], |row| Ok((Shards::id_of(row.number(0)?), row.unsigned(1)?))).await
}
