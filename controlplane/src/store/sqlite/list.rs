//! Pages of links, filtered and searched, and the index of words that a search falls back on.

use rusqlite::types::ToSql;
use rusqlite::{Connection, OptionalExtension, Row};

use super::links;
use crate::limits::SEARCHED_LINKS;
use crate::links::{Link, Status};
use crate::store::words::{BLOCK_LINKS, Block, Indexed, Search, Texts, URGENT_EDITS};
use crate::store::{Filter, Result};

pub fn list(db: &Connection, filter: &Filter) -> Result<Vec<Link>> {
    let (selection, limit, mut ids) = (Selection::new(filter), filter.limit as usize, Vec::new());
    let mut search = filter.text.as_deref().map(|text| Search::new(text, filter));
    let (indexed, mut read, mut reached) = (indexed_blocks(db)? * BLOCK_LINKS, 0, None);
    selection.each(db, [filter.after_id.unwrap_or(0), filter.before_id.unwrap_or(i64::MAX)], |id, texts| {
        ids.extend(search.as_mut().is_none_or(|search| search.matches(texts)).then_some(id));
        read += 1;
        reached = Some(id).filter(|_| read >= SEARCHED_LINKS && id <= indexed);
        ids.len() < limit && reached.is_none()
    })?;
    if let Some((mut search, before_id)) = search.zip(reached) {
        'blocks: for block in (0..=(before_id - 1) / BLOCK_LINKS).rev() {
            for id in candidates(db, &search, block)?.into_iter().rev().filter(|&id| id < before_id) {
                if ids.len() >= limit {
                    break 'blocks;
                }
                selection.each(db, [id - 1, id + 1], |id, texts| {
                    ids.extend(search.matches(texts).then_some(id));
                    false
                })?;
            }
        }
    }
    ids.into_iter().map(|id| links::by_id(db, id)).collect()
}

/// A filter without its text.
struct Selection<'a> {
    filter: &'a Filter,
    sql: String,
}

impl<'a> Selection<'a> {
    /// Each condition is written so that an index in the order of the ids can find its links, however rare they are.
    fn new(filter: &'a Filter) -> Self {
        let (tables, id) = if filter.tag.is_some() {
            ("link_tags CROSS JOIN links ON tag = :tag AND id = link_id", "link_id")
        } else {
            ("links", "id")
        };
        let status = filter.status.map(|status| match status {
            Status::Blocked => "block_reason IS NOT NULL",
            Status::Revoked => "revoked",
            Status::Active => "true",
            _ => "coalesce(starts_at, expires_at, max_visits) IS NOT NULL",
        });
        let exact_status = "CASE WHEN block_reason IS NOT NULL THEN 'blocked' WHEN revoked THEN 'revoked' WHEN visits >= max_visits THEN 'exhausted' \
            WHEN expires_at <= :now THEN 'expired' WHEN starts_at > :now THEN 'scheduled' ELSE 'active' END = :status";
        let is_rare = filter.status.is_some_and(|status| status != Status::Active);
        let conditions = [
            Some(match filter.owner {
                Some(_) if is_rare => "+owner = :owner",
                Some(_) => "owner = :owner",
                None => "owner <> ''",
            }),
            filter
                .domain
                .map(|domain| if domain.0 == 0 { "+domain = :domain" } else { "domain = :domain AND domain <> 0" }),
            status,
            status.and(Some(exact_status)),
        ];
        let (conditions, order) = (
            conditions.into_iter().flatten().collect::<Vec<_>>().join(" AND "),
            if filter.after_id.is_some() { "ASC" } else { "DESC" },
        );
        Self {
            filter,
            sql: format!(
                "SELECT id, code, title, url FROM {tables} WHERE {id} > :after AND {id} < :before AND {conditions} ORDER BY {id} {order}"
            ),
        }
    }

    /// Between two ids, for as long as `go_on` says so.
    fn each(
        &self,
        db: &Connection,
        [after, before]: [i64; 2],
        mut go_on: impl FnMut(i64, Texts<'_>) -> bool,
    ) -> Result<()> {
        let (filter, mut statement) = (self.filter, db.prepare_cached(&self.sql)?);
        let (domain, status) = (filter.domain.map(|domain| domain.0), filter.status.map(Status::name));
        let values: [(&str, &dyn ToSql); 7] = [
            (":after", &after),
            (":before", &before),
            (":tag", &filter.tag),
            (":owner", &filter.owner),
            (":domain", &domain),
            (":status", &status),
            (":now", &filter.now),
        ];
        let values: Vec<_> = values.into_iter().filter(|(name, _)| self.sql.contains(name)).collect();
        let mut rows = statement.query(values.as_slice())?;
        while let Some(row) = rows.next()?
            && go_on(row.get(0)?, texts(row))
        {}
        Ok(())
    }
}

fn texts<'a>(row: &'a Row<'_>) -> Texts<'a> {
    [1, 2, 3].map(|column| row.get_ref_unwrap(column).as_str().unwrap_or_default())
}

fn indexed_blocks(db: &Connection) -> Result<i64> {
    Ok(db.prepare_cached("SELECT word_blocks FROM installation")?.query_row([], |row| row.get(0))?)
}

/// Each link's id and version.
fn edited(db: &Connection, block: i64) -> Result<Vec<(i64, i64)>> {
    let mut statement = db.prepare_cached(
        "SELECT link_id, version FROM stale_words WHERE link_id >= ?1 * ?2 AND link_id < (?1 + 1) * ?2",
    )?;
    Ok(statement.query_map([block, BLOCK_LINKS], |row| row.try_into())?.collect::<rusqlite::Result<_>>()?)
}

fn candidates(db: &Connection, search: &Search, block: i64) -> Result<Vec<i64>> {
    let mut statement = db.prepare_cached("SELECT words FROM link_words WHERE block = ? AND start = ?")?;
    let mut ids = search.candidates(block, |start| {
        statement.query_row((block, start), |row| row.get(0)).optional().map(Option::unwrap_or_default)
    })?;
    ids.extend(edited(db, block)?.into_iter().map(|(id, _)| id));
    ids.sort_unstable();
    ids.dedup();
    Ok(ids)
}

/// Of the next block that is full, or else of one with an edited link.
pub fn read_words(db: &Connection) -> Result<Option<Indexed>> {
    let sql = "SELECT iif((SELECT max(id) FROM links) / ?1 > word_blocks, word_blocks,
        (SELECT link_id / ?1 FROM stale_words WHERE link_id < word_blocks * ?1 ORDER BY random())) FROM installation";
    let Some(block) = db.prepare_cached(sql)?.query_row([BLOCK_LINKS], |row| row.get::<_, Option<i64>>(0))? else {
        return Ok(None);
    };
    let mut statement = db.prepare_cached("SELECT id, code, title, url, owner, tags FROM links WHERE id >= ?1 * ?2 AND id < (?1 + 1) * ?2 AND owner <> ''")?;
    let (mut rows, mut words) = (statement.query([block, BLOCK_LINKS])?, Block::default());
    while let Some(row) = rows.next()? {
        words.add(row.get(0)?, texts(row), row.get_ref(4)?.as_str().unwrap_or_default(), &links::tags_in(row, 5)?);
    }
    Ok(Some(Indexed { block, blobs: words.finish(), edited: edited(db, block)? }))
}

/// True if more is waiting.
pub fn write_words(db: &Connection, Indexed { block, blobs, edited }: &Indexed) -> Result<bool> {
    db.execute("DELETE FROM link_words WHERE block = ?", [block])?;
    let mut insert = db.prepare_cached("INSERT INTO link_words (block, start, words) VALUES (?, ?, ?)")?;
    blobs.iter().try_for_each(|(start, words)| insert.execute((block, start, words)).map(drop))?;
    let mut settle = db.prepare_cached("DELETE FROM stale_words WHERE link_id = ? AND version = ?")?;
    edited.iter().try_for_each(|&edit| settle.execute(edit).map(drop))?;
    Ok(db.execute("UPDATE installation SET word_blocks = ?1 + 1 WHERE word_blocks = ?1", [block])? == 1
        || edited.len() > URGENT_EDITS)
}
