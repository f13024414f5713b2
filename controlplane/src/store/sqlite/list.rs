//! Pages of links, filtered and searched, and the index of words that a search falls back on.
//!
//! The owner, the tag, the domain and a rare status each have an index in the order of the ids. A list leaps from one of
//! them to the next until all agree on a link, so its cost is bounded by the one with the fewest links. In particular an
//! owner's list looks at no more entries of any index than the owner has links, whatever other owners have.

use rusqlite::types::ToSql;
use rusqlite::{CachedStatement, Connection, OptionalExtension, Row};

use super::links;
use crate::limits::SEARCHED_LINKS;
use crate::links::{Link, Status};
use crate::store::filter::Found;
use crate::store::words::{BLOCK_LINKS, Block, Indexed, LINKS_WORTH_THE_INDEX, Search, Stretch, Texts, URGENT_EDITS};
use crate::store::{Filter, Result};

pub fn list(db: &Connection, filter: &Filter) -> Result<Vec<Link>> {
    let (mut selection, mut found) = (Selection::new(db, filter)?, Found::new(filter));
    let mut search = filter.text.as_deref().map(|text| Search::new(text, filter));
    let indexed = if search.is_some() { indexed_blocks(db)? * BLOCK_LINKS } else { 0 };
    let (mut read, mut reached) = (0, None);
    selection.each([filter.after_id.unwrap_or(0), filter.before_id.unwrap_or(i64::MAX)], |id, texts| {
        if search.as_mut().is_none_or(|search| search.matches(texts)) {
            found.push(links::by_id(db, id)?);
        }
        read += 1;
        reached = Some(id).filter(|_| read >= SEARCHED_LINKS && id <= indexed);
        Ok(!found.is_full() && reached.is_none())
    })?;
    let Some((mut search, mut before_id)) = search.zip(reached) else { return Ok(found.links) };
    while !found.is_full()
        && let Some(stretch) = next_stretch(db, filter, before_id)?
    {
        let lowest_id = stretch.lowest_id();
        let ids = match stretch {
            Stretch::Links(ids) => ids,
            Stretch::Block(block) => candidates(db, &search, block)?,
        };
        for id in ids.into_iter().filter(|&id| id < before_id) {
            if found.is_full() {
                break;
            }
            selection.scan([id - 1, id + 1], |id, texts| {
                if search.matches(texts) {
                    found.push(links::by_id(db, id)?);
                }
                Ok(false)
            })?;
        }
        before_id = lowest_id;
    }
    Ok(found.links)
}

fn next_stretch(db: &Connection, filter: &Filter, before_id: i64) -> Result<Option<Stretch>> {
    let Some(owner) = &filter.owner else { return Ok(Stretch::of_everyone(before_id)) };
    let sql = "SELECT id FROM links INDEXED BY links_by_owner WHERE owner = ? AND id < ? ORDER BY id DESC LIMIT ?";
    let mut statement = db.prepare_cached(sql)?;
    let ids = statement.query_map((owner, before_id, LINKS_WORTH_THE_INDEX as i64), |row| row.get(0))?;
    Ok(Stretch::of_owner(ids.collect::<rusqlite::Result<_>>()?))
}

/// An index that gives the ids of some links in their order.
#[derive(Clone, Copy)]
struct Index {
    /// What follows `FROM` to read the ids alone, and to read the links with them.
    ids: &'static str,
    links: &'static str,
    id: &'static str,
    condition: &'static str,
}

impl Index {
    const ALL: Self = Self::on_links("links NOT INDEXED", "true");
    const OWNER: Self = Self::on_links("links INDEXED BY links_by_owner", "owner = :owner");
    const DOMAIN: Self = Self::on_links("links INDEXED BY links_by_domain", "domain = :domain AND domain <> 0");
    const BLOCKED: Self = Self::on_links("links INDEXED BY links_blocked", "block_reason IS NOT NULL");
    const REVOKED: Self = Self::on_links("links INDEXED BY links_revoked", "revoked");
    const BOUNDED: Self =
        Self::on_links("links INDEXED BY links_with_bounds", "coalesce(starts_at, expires_at, max_visits) IS NOT NULL");
    const TAG: Self = Self {
        ids: "link_tags",
        links: "link_tags CROSS JOIN links NOT INDEXED ON id = link_id",
        id: "link_id",
        condition: "tag = :tag",
    };

    const fn on_links(table: &'static str, condition: &'static str) -> Self {
        Self { ids: table, links: table, id: "id", condition }
    }

    /// Those that have every link which passes the filter.
    fn all_of(filter: &Filter) -> Vec<Self> {
        let of_status = filter.status.and_then(|status| match status {
            Status::Active => None,
            Status::Blocked => Some(Self::BLOCKED),
            Status::Revoked => Some(Self::REVOKED),
            Status::Scheduled | Status::Expired | Status::Exhausted => Some(Self::BOUNDED),
        });
        let indexes = [
            filter.owner.as_ref().map(|_| Self::OWNER),
            filter.tag.as_ref().map(|_| Self::TAG),
            filter.domain.filter(|domain| domain.0 != 0).map(|_| Self::DOMAIN),
            of_status,
        ];
        indexes.into_iter().flatten().collect()
    }
}

/// A filter without its text.
struct Selection<'a> {
    is_oldest_first: bool,
    /// Reads the links that pass, along the first index.
    scan: Range<'a>,
    /// For each index, its first id. Empty unless there are several.
    seeks: Vec<Range<'a>>,
}

impl<'a> Selection<'a> {
    fn new(db: &'a Connection, filter: &Filter) -> Result<Self> {
        const STATUS: &str = "CASE WHEN block_reason IS NOT NULL THEN 'blocked' WHEN revoked THEN 'revoked' \
            WHEN visits >= max_visits THEN 'exhausted' WHEN expires_at <= :now THEN 'expired' \
            WHEN starts_at > :now THEN 'scheduled' ELSE 'active' END = :status";
        const TAGGED: &str = "(SELECT 1 FROM link_tags WHERE tag = :tag AND link_id = id)";
        let (indexes, is_oldest_first) = (Index::all_of(filter), filter.after_id.is_some());
        let select = |columns: &str, from: &str, Index { id, condition, .. }: Index, more: &str| {
            let order = if is_oldest_first { "ASC" } else { "DESC" };
            let sql = format!(
                "SELECT {columns} FROM {from} WHERE {id} > ?1 AND {id} < ?2 AND {condition} AND {more} ORDER BY {id} {order}"
            );
            Range::prepare(db, &sql, filter)
        };
        let conditions = [
            Some("owner <> ''"),
            filter.owner.as_ref().and(filter.tag.as_ref()).and(Some(TAGGED)),
            filter.domain.and(Some("+domain = :domain")),
            filter.status.and(Some(STATUS)),
        ];
        let conditions = conditions.into_iter().flatten().collect::<Vec<_>>().join(" AND ");
        let first = indexes.first().copied().unwrap_or(Index::ALL);
        let seeks =
            indexes.iter().filter(|_| indexes.len() > 1).map(|&index| select(index.id, index.ids, index, "true"));
        Ok(Self {
            is_oldest_first,
            scan: select("id, code, title, url", first.links, first, &conditions)?,
            seeks: seeks.collect::<Result<_>>()?,
        })
    }

    /// Visits the links between two ids, for as long as `go_on` says so.
    fn each(&mut self, mut range: [i64; 2], mut go_on: impl FnMut(i64, Texts<'_>) -> Result<bool>) -> Result<()> {
        if self.seeks.is_empty() {
            return self.scan(range, go_on).map(drop);
        }
        while let Some(id) = self.first_in_all_indexes(range)?
            && self.scan([id - 1, id + 1], &mut go_on)?
        {
            range[usize::from(!self.is_oldest_first)] = id;
        }
        Ok(())
    }

    fn first_in_all_indexes(&mut self, mut range: [i64; 2]) -> Result<Option<i64>> {
        let (mut candidate, mut agreeing, mut next) = (None, 0, 0);
        while agreeing < self.seeks.len() {
            let Some(id) = self.seeks[next].rows(range)?.next()?.map(|row| row.get::<_, i64>(0)).transpose()? else {
                return Ok(None);
            };
            agreeing = if candidate.replace(id) == Some(id) { agreeing + 1 } else { 1 };
            range = if self.is_oldest_first { [id - 1, range[1]] } else { [range[0], id + 1] };
            next = (next + 1) % self.seeks.len();
        }
        Ok(candidate)
    }

    /// Like [`each`](Self::each), along the first index alone. False if `go_on` has ended it.
    fn scan(&mut self, range: [i64; 2], mut go_on: impl FnMut(i64, Texts<'_>) -> Result<bool>) -> Result<bool> {
        let mut rows = self.scan.rows(range)?;
        while let Some(row) = rows.next()? {
            if !go_on(row.get(0)?, texts(row))? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// A statement about the ids between `?1` and `?2`, whose other parameters have the values of a filter.
struct Range<'a>(CachedStatement<'a>);

impl<'a> Range<'a> {
    fn prepare(db: &'a Connection, sql: &str, filter: &Filter) -> Result<Self> {
        let mut statement = db.prepare_cached(sql)?;
        let (domain, status) = (filter.domain.map(|domain| domain.0), filter.status.map(Status::name));
        let values: [(&str, &dyn ToSql); 5] = [
            (":tag", &filter.tag),
            (":owner", &filter.owner),
            (":domain", &domain),
            (":status", &status),
            (":now", &filter.now),
        ];
        for (name, value) in values.into_iter().filter(|(name, _)| sql.contains(name)) {
            statement.raw_bind_parameter(name, value)?;
        }
        Ok(Self(statement))
    }

    fn rows(&mut self, [after, before]: [i64; 2]) -> Result<rusqlite::Rows<'_>> {
        self.0.raw_bind_parameter(1, after)?;
        self.0.raw_bind_parameter(2, before)?;
        Ok(self.0.raw_query())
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

/// Newest first.
fn candidates(db: &Connection, search: &Search, block: i64) -> Result<Vec<i64>> {
    let mut statement = db.prepare_cached("SELECT words FROM link_words WHERE block = ? AND start = ?")?;
    let mut ids = search.candidates(block, |start| {
        statement.query_row((block, start), |row| row.get(0)).optional().map(Option::unwrap_or_default)
    })?;
    ids.extend(edited(db, block)?.into_iter().map(|(id, _)| id));
    ids.sort_unstable_by_key(|&id| -id);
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::database::open_reader;
    use crate::store::tests::costs;
    use crate::store::{SCHEMA, SqliteStore};

    /// SQLite reads a page with each call.
    fn read_calls() -> u64 {
        let counts = std::fs::read_to_string("/proc/thread-self/io").unwrap();
        counts.lines().find_map(|line| line.strip_prefix("syscr: ")?.parse().ok()).unwrap()
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn an_owners_lists_read_no_more_pages_when_another_owner_has_more_links() {
        let directory = tempfile::tempdir().unwrap();
        let store = SqliteStore::open(directory.path()).await.unwrap();
        let pages_read = async |filter: &Filter| {
            // A new connection has no page in its cache.
            let db = open_reader(&directory.path().join(SCHEMA.file_name)).unwrap();
            db.execute_batch("BEGIN; SELECT 1 FROM installation").unwrap();
            let before = read_calls();
            list(&db, filter).unwrap();
            read_calls() - before
        };
        costs::an_owners_lists_read_no_more_when_another_owner_has_more_links(&store, 4, pages_read).await;
    }
}
