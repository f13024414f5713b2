//! The reads of links: look-ups, the indexes that lists go along, and the index of words that a search falls back on.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use carom_engines::{EngineError, Result};
use carom_link::DomainId;
use carom_model::claims::Draft;
use carom_model::history::Revision;
use carom_model::limits::LISTED_TAGS;
use carom_model::link::{Link, LinkId};
use carom_model::list::words::{Blobs, BlockBounds, Search, StaleBlock};
use carom_model::list::{BlockIndex, Filter, Index, Indexes, Scan};
use futures_util::FutureExt;
use rusqlite::{Connection, params_from_iter};

use super::claims::Codes;
use super::statements::{Statements, number, text};
use super::{SqliteStore, claims, links, reuse};
use crate::sql::order;
use crate::sql::rows::{self, Columns, Decode};
use crate::traits::{Expiry, LinkReads, TagCount, WordIndex};

#[async_trait]
impl LinkReads for SqliteStore {
    async fn by_keys(&self, keys: Vec<Vec<u8>>) -> Result<Vec<Option<Link>>> {
        self.database.quick.read(move |db| Codes::of(db)?.by_keys(&keys)).await
    }

    async fn by_ids(&self, ids: Vec<LinkId>) -> Result<Vec<Link>> {
        self.database.quick.read(move |db| links::by_ids(db, &ids)).await
    }

    async fn scan(&self, scan: Scan) -> Result<Vec<Link>> {
        self.database.slow.read(move |db| scan_links(db, &scan)).await
    }

    async fn list(&self, filter: Filter) -> Result<Vec<Link>> {
        self.database.slow.read(move |db| list(db, &filter)).await
    }

    async fn expired(&self, before: i64, limit: usize) -> Result<Vec<Link>> {
        let rest = "INDEXED BY links_by_expiry WHERE expires_at < ? AND url <> '' LIMIT ?";
        self.database.slow.read(move |db| links::select(db, rest, [before, limit as i64])).await
    }

    async fn expiries(&self, (second, id): Expiry, before: i64, limit: usize) -> Result<Vec<Expiry>> {
        let sql = "SELECT * FROM (SELECT expires_at, id FROM links INDEXED BY links_by_expiry
                WHERE expires_at = ?1 AND id > ?2 AND url <> '' ORDER BY id LIMIT ?4)
            UNION ALL SELECT * FROM (SELECT expires_at, id FROM links INDEXED BY links_by_expiry
                WHERE expires_at > ?1 AND expires_at < ?3 AND url <> '' ORDER BY expires_at, id LIMIT ?4)
            ORDER BY 1, 2 LIMIT ?4";
        let values = [second, id.0, before, limit as i64];
        self.database
            .quick
            .read(move |db| db.all(sql, values, |row| Ok((row.number(0)?, LinkId(row.number(1)?)))))
            .await
    }

    async fn tag_counts(&self, owner: Option<String>, tag: Option<String>) -> Result<Vec<TagCount>> {
        let pairs = match (&owner, &tag) {
            (_, Some(_)) => "link_tags CROSS JOIN links ON id = link_id WHERE tag = ?2 AND owner = coalesce(?1, owner)",
            (Some(_), None) => {
                "(SELECT value AS tag, owner FROM links, json_each(tags) WHERE owner = ?1 AND ?2 IS NULL)"
            }
            (None, None) => "link_tags CROSS JOIN links ON id = link_id WHERE coalesce(?1, ?2) IS NULL",
        };
        let sql = format!("SELECT tag, owner, count(*) FROM {pairs} GROUP BY 1, 2 ORDER BY 1, 2 LIMIT {LISTED_TAGS}");
        let count =
            |row: &dyn Columns| Ok(TagCount { tag: row.string(0)?, owner: row.string(1)?, links: row.unsigned(2)? });
        self.database.slow.read(move |db| db.all(&sql, (owner, tag), count)).await
    }

    async fn holders(&self, drafts: Arc<Vec<Draft>>) -> Result<Vec<Link>> {
        // Only the writer's connection has the newest part of the index for reuse.
        self.database
            .write(move |db| reuse::catch_up(db).and_then(|()| claims::holders(&Codes::of(db)?, &drafts)))
            .await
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
        let decode: Decode<_> = |row| Ok((DomainId(row.number(0)? as u32), row.unsigned(1)?));
        let sums = self.database.slow.read(move |db| db.all(&sql, (tag.unwrap_or_default(), owner), decode));
        let wanted = sums.await?.into_iter().filter(|(domain, _)| domains.contains(domain));
        Ok(wanted.fold(0, |sum, (_, clicks)| sum.saturating_add(clicks)))
    }
}

pub fn granted_visits(db: &Connection, link: LinkId, checks: &[u64], since: i64) -> Result<HashSet<u64>> {
    let sql = "SELECT id FROM granted_visits WHERE id = ? AND link_id = ? AND +granted_at >= ?";
    let find = |check: &u64| db.one(sql, [check.cast_signed(), link.0, since], |row| row.unsigned(0)).transpose();
    checks.iter().filter_map(find).collect()
}

pub fn list(db: &Connection, filter: &Filter) -> Result<Vec<Link>> {
    carom_model::list::list(&SqliteIndexes(db), filter).now_or_never().expect("SQLite's reads never wait")
}

fn scan_links(db: &Connection, scan: &Scan) -> Result<Vec<Link>> {
    if scan.index != Index::All {
        return links::by_ids(db, &ids(db, scan)?);
    }
    let rest = format!("WHERE id > ? AND id < ? ORDER BY id {} LIMIT ?", order(scan.oldest_first));
    links::select(db, &rest, [scan.after.0, scan.before.0, scan.limit as i64])
}

fn ids(db: &Connection, scan: &Scan) -> Result<Vec<LinkId>> {
    // A partial index is used only by a statement that repeats its condition.
    let (table, condition, value) = match &scan.index {
        Index::All => ("links NOT INDEXED", "true", None),
        Index::Owner(owner) => ("links INDEXED BY links_by_owner", "owner = ?4", Some(text(owner.as_str()))),
        Index::Tag(tag) => ("(SELECT tag, link_id AS id FROM link_tags)", "tag = ?4", Some(text(tag.as_str()))),
        Index::Metadata(hash) => ("(SELECT hash, link_id AS id FROM link_metadata)", "hash = ?4", Some(number(*hash))),
        Index::Domain(domain) => {
            ("links INDEXED BY links_by_domain", "domain = ?4 AND domain <> 0", Some(number(i64::from(domain.0))))
        }
        Index::Blocked => ("links INDEXED BY links_blocked", "block_reason IS NOT NULL", None),
        Index::Revoked => ("links INDEXED BY links_revoked", "revoked", None),
        Index::Limited => {
            ("links INDEXED BY links_with_bounds", "coalesce(starts_at, expires_at, max_visits) IS NOT NULL", None)
        }
        Index::Pinned => ("links INDEXED BY links_pinned", "pinned", None),
    };
    let order = order(scan.oldest_first);
    let sql = format!("SELECT id FROM {table} WHERE id > ?1 AND id < ?2 AND {condition} ORDER BY id {order} LIMIT ?3");
    let values = [scan.after.0, scan.before.0, scan.limit as i64].map(number).into_iter().chain(value);
    db.all(&sql, params_from_iter(values), rows::link_id)
}

struct SqliteIndexes<'a>(&'a Connection);

impl Indexes for SqliteIndexes<'_> {
    type Error = EngineError;

    async fn ids(&self, scan: &Scan) -> Result<Vec<LinkId>> {
        ids(self.0, scan)
    }

    async fn links(&self, ids: &[LinkId], owner: Option<&str>, mut search: Option<&mut Search>) -> Result<Vec<Link>> {
        if owner.is_none() && search.is_none() {
            return links::by_ids(self.0, ids);
        }
        // Most links are ruled out by these few columns, which are read in place.
        let mut kept = Vec::new();
        links::each_by_id(self.0, "id, code, title, url, owner", ids, |row| {
            let (texts, own) = ([row.text(1)?, row.text(2)?, row.text(3)?], row.text(4)?);
            if owner.is_none_or(|owner| owner == own) && search.as_mut().is_none_or(|search| search.matches(texts)) {
                kept.push(rows::link_id(row)?);
            }
            Ok(())
        })?;
        links::by_ids(self.0, &kept)
    }

    async fn indexed_below(&self) -> Result<LinkId> {
        Ok(next_block(self.0)?.first)
    }

    async fn block_around(&self, id: LinkId) -> Result<BlockBounds> {
        Ok(BlockBounds::dense_around(id))
    }

    async fn block_index(&self, block: BlockBounds, starts: &[&str]) -> Result<BlockIndex> {
        let (sql, mut blobs) = ("SELECT words FROM link_words WHERE block = ? AND start = ?", Blobs::new());
        for &start in starts {
            let blob = self.0.one(sql, (block.number, start), |row| Ok(row.bytes(0)?.to_vec()))?;
            blobs.extend(blob.map(|blob| (start.to_owned(), blob)));
        }
        Ok(BlockIndex { blobs, edited: edited(self.0, block)?.into_iter().map(|(id, _)| id).collect() })
    }
}

#[async_trait]
impl WordIndex for SqliteStore {
    async fn stale_block(&self) -> Result<Option<StaleBlock>> {
        let read = |db: &Connection| {
            let next = next_block(db)?;
            let last_id = db.only("SELECT coalesce(max(id), 0) FROM links", (), rows::link_id)?;
            // The choice is random, so that a block which is edited all the time does not keep the others waiting.
            let sql = "SELECT link_id FROM stale_words WHERE link_id < ? ORDER BY random() LIMIT 1";
            let any_edited = db.one(sql, [next.first.0], rows::link_id)?;
            let stale = if last_id >= next.end { Some(next) } else { any_edited.map(BlockBounds::dense_around) };
            stale
                .map(|bounds| Ok(StaleBlock { bounds, is_new: bounds == next, edited: edited(db, bounds)? }))
                .transpose()
        };
        self.database.slow.read(read).await
    }

    async fn save_block(&self, block: StaleBlock, blobs: Blobs) -> Result<()> {
        let save = move |db: &Connection| {
            let number = block.bounds.number;
            db.run("DELETE FROM link_words WHERE block = ?", [number])?;
            for (start, words) in &blobs {
                db.run("INSERT INTO link_words (block, start, words) VALUES (?, ?, ?)", (number, start, words))?;
            }
            for (id, version) in &block.edited {
                db.run("DELETE FROM stale_words WHERE link_id = ? AND version = ?", [id.0, version.cast_signed()])?;
            }
            db.run("UPDATE installation SET word_blocks = ?1 + 1 WHERE word_blocks = ?1", [number]).map(drop)
        };
        self.database.write(save).await
    }
}

/// The first block that has no index.
fn next_block(db: &Connection) -> Result<BlockBounds> {
    db.only("SELECT word_blocks FROM installation", (), |row| row.number(0).map(BlockBounds::dense))
}

fn edited(db: &Connection, block: BlockBounds) -> Result<Vec<(LinkId, u64)>> {
    let sql = "SELECT link_id, version FROM stale_words WHERE link_id >= ? AND link_id < ?";
    db.all(sql, [block.first.0, block.end.0], |row| Ok((rows::link_id(row)?, row.unsigned(1)?)))
}
