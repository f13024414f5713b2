//! Pages of links, filtered and searched, and the index of words that a search falls back on.
//!
//! The owner, the tag, the domain and a rare status each have an index in the order of the ids. A list reads some ids
//! from each, takes those of the index whose ids reach farthest, and checks the filter on their links. So its cost is
//! bounded by the index with the fewest links, and an owner's list by that owner's links, whatever other owners have.

use std::collections::HashMap;

use super::labels::{self, Label};
use super::row::{self, COLUMNS};
use super::{counters, links};
use crate::engines::{Column, Db};
use crate::limits::{SCAN_LINKS, SEARCHED_LINKS};
use crate::links::Link;
use crate::store::filter::Found;
use crate::store::words::{BLOCK_LINKS, Block, Indexed, LINKS_WORTH_THE_INDEX, Search, Stretch, Texts, URGENT_EDITS};
use crate::store::{Filter, Result};

/// Whole links that a list reads at a time. The largest take 16 MiB together.
const STEP_LINKS: usize = 200;

/// An index to go along.
pub enum Way<'a> {
    All,
    Owner(&'a str),
    Label(Label),
}

/// As many as `limit` links between two ids.
pub async fn page(db: &Db, way: &Way<'_>, range: [i64; 2], oldest_first: bool, limit: usize) -> Result<Vec<Link>> {
    let Way::All = way else { return links::by_ids(db, &way.ids(db, range, oldest_first, limit).await?).await };
    let sql =
        format!("SELECT {COLUMNS} FROM links WHERE id > $1 AND id < $2 ORDER BY id {} LIMIT $3", order(oldest_first));
    db.rows(&sql, &[&range[0], &range[1], &(limit as i64)]).await?.iter().map(row::link).collect()
}

fn order(oldest_first: bool) -> &'static str {
    if oldest_first { "ASC" } else { "DESC" }
}

impl<'a> Way<'a> {
    /// Those that have every link which passes the filter, the owner's first.
    fn all_of(filter: &'a Filter) -> Vec<Self> {
        let labels = [
            filter.tag.as_deref().map(labels::tag),
            filter.status.and_then(labels::status),
            filter.domain.and_then(labels::domain),
        ];
        let owner = filter.owner.as_deref().map(Self::Owner);
        let ways: Vec<_> = owner.into_iter().chain(labels.into_iter().flatten().map(Self::Label)).collect();
        if ways.is_empty() { vec![Self::All] } else { ways }
    }

    /// As many as `limit` ids between two others.
    async fn ids(&self, db: &Db, [after, before]: [i64; 2], oldest_first: bool, limit: usize) -> Result<Vec<i64>> {
        let (order, limit) = (order(oldest_first), limit as i64);
        match self {
            Self::All => {
                let sql = format!("SELECT id FROM links WHERE id > $1 AND id < $2 ORDER BY id {order} LIMIT $3");
                db.all(&sql, &[&after, &before, &limit]).await
            }
            // Given `owner = $4` and a range of ids, PostgreSQL may go along the primary key and pass over all other
            // owners' links. Only `links_by_owner` can serve a range of pairs.
            Self::Owner(owner) => {
                let sql = format!(
                    "SELECT id FROM links WHERE (owner, id) > ($4::TEXT, $1::INT8) AND (owner, id) < ($4::TEXT, $2::INT8)
                    ORDER BY owner {order}, id {order} LIMIT $3"
                );
                db.all(&sql, &[&after, &before, &limit, owner]).await
            }
            Self::Label(label) => {
                let sql = format!(
                    "SELECT link_id FROM labels WHERE link_id > $1 AND link_id < $2 AND label = $4 ORDER BY link_id {order} LIMIT $3"
                );
                db.all(&sql, &[&after, &before, &limit, label]).await
            }
        }
    }
}

/// Drops the ids of other owners' links, so that those are never read whole.
async fn keep_owned(db: &Db, filter: &Filter, ids: &mut Vec<i64>) -> Result<()> {
    let Some(owner) = filter.owner.as_deref().filter(|_| !ids.is_empty()) else { return Ok(()) };
    // With the owner in the statement, PostgreSQL may read all of that owner's ids to find these.
    let rows = db.rows("SELECT id, owner FROM links WHERE id = ANY($1::INT8[])", &[&*ids]).await?;
    let owners: HashMap<i64, &str> =
        rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect::<Result<_>>()?;
    ids.retain(|id| owners.get(id) == Some(&owner));
    Ok(())
}

/// The next links that may pass a filter.
struct Step {
    ids: Vec<i64>,
    /// The last id that was considered, unless there can be no more.
    reached: Option<i64>,
}

/// Gets past at least `size` ids of each of the filter's indexes, or all of one.
async fn next_step(db: &Db, filter: &Filter, range: [i64; 2], size: usize) -> Result<Step> {
    let oldest_first = filter.after_id.is_some();
    let (mut step, mut is_owners) = (Step { ids: Vec::new(), reached: None }, false);
    for way in Way::all_of(filter) {
        let ids = way.ids(db, range, oldest_first, size).await?;
        let reached = ids.last().copied().filter(|_| ids.len() == size);
        let is_farther = |(this, best): (i64, i64)| if oldest_first { this > best } else { this < best };
        if reached.zip(step.reached).is_none_or(is_farther) {
            (step, is_owners) = (Step { ids, reached }, matches!(way, Way::Owner(_)));
        }
        if reached.is_none() {
            break;
        }
    }
    if !is_owners {
        keep_owned(db, filter, &mut step.ids).await?;
    }
    Ok(step)
}

pub async fn list(db: Db, filter: &Filter) -> Result<Vec<Link>> {
    let (oldest_first, mut found) = (filter.after_id.is_some(), Found::new(filter));
    let mut search = filter.text.as_deref().map(|text| Search::new(text, filter));
    let indexed = if search.is_some() { counters::read(&db, counters::WORD_BLOCKS).await? * BLOCK_LINKS } else { 0 };
    let mut range = [filter.after_id.unwrap_or(0), filter.before_id.unwrap_or(i64::MAX)];
    let (mut read, mut size) = (0, (filter.limit as usize).max(1));
    loop {
        let Step { ids, reached } = next_step(&db, filter, range, size).await?;
        for part in ids.chunks(STEP_LINKS) {
            for link in links::by_ids(&db, part).await?.into_iter().filter(|link| passes(link, filter)) {
                let id = link.id;
                if search.as_mut().is_none_or(|search| search.matches(texts(&link))) {
                    found.push(link);
                }
                read += 1;
                if found.is_full() {
                    return Ok(found.links);
                } else if let Some(search) = search.as_mut().filter(|_| read >= SEARCHED_LINKS && id <= indexed) {
                    search_the_index(&db, filter, search, id, &mut found).await?;
                    return Ok(found.links);
                }
            }
        }
        let Some(reached) = reached else { return Ok(found.links) };
        range[usize::from(!oldest_first)] = reached;
        size = (size * 4).min(SCAN_LINKS);
    }
}

async fn search_the_index(
    db: &Db,
    filter: &Filter,
    search: &mut Search,
    mut before_id: i64,
    found: &mut Found<'_>,
) -> Result<()> {
    loop {
        let stretch = match &filter.owner {
            Some(owner) => {
                Stretch::of_owner(Way::Owner(owner).ids(db, [0, before_id], false, LINKS_WORTH_THE_INDEX).await?)
            }
            None => Stretch::of_everyone(before_id),
        };
        let Some(stretch) = stretch else { return Ok(()) };
        let lowest_id = stretch.lowest_id();
        let mut ids = match stretch {
            Stretch::Links(ids) => ids,
            Stretch::Block(block) => candidates(db, search, block).await?,
        };
        ids.retain(|&id| id < before_id);
        for part in ids.chunks(STEP_LINKS) {
            let mut part = part.to_vec();
            keep_owned(db, filter, &mut part).await?;
            for link in links::by_ids(db, &part).await? {
                if passes(&link, filter) && search.matches(texts(&link)) {
                    found.push(link);
                }
                if found.is_full() {
                    return Ok(());
                }
            }
        }
        before_id = lowest_id;
    }
}

/// Whether the link passes all of the filter but its text.
fn passes(link: &Link, filter: &Filter) -> bool {
    !link.is_erased()
        && filter.owner.as_ref().is_none_or(|owner| *owner == link.owner)
        && filter.domain.is_none_or(|domain| domain == link.domain)
        && filter.tag.as_ref().is_none_or(|tag| link.tags.contains(tag))
        && filter.status.is_none_or(|status| status == link.status(filter.now))
}

fn texts(link: &Link) -> Texts<'_> {
    [link.code.as_str(), link.title.as_deref().unwrap_or_default(), &link.url]
}

/// Each link's id and version.
async fn edited(db: &Db, block: i64) -> Result<Vec<(i64, i64)>> {
    let sql = "SELECT link_id, version FROM stale_words WHERE link_id >= $1 AND link_id < $2";
    let rows = db.rows(sql, &[&(block * BLOCK_LINKS), &((block + 1) * BLOCK_LINKS)]).await?;
    rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect()
}

/// Newest first.
async fn candidates(db: &Db, search: &Search, block: i64) -> Result<Vec<i64>> {
    let starts: Vec<_> = search.starts().map(str::as_bytes).collect();
    let read = async {
        db.rows("SELECT start, words FROM link_words WHERE block = $1 AND start = ANY($2::BYTEA[])", &[&block, &starts])
            .await
    };
    let (rows, edited) = tokio::try_join!(read, edited(db, block))?;
    let blobs: HashMap<&[u8], &[u8]> =
        rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect::<Result<_>>()?;
    let mut ids = search
        .candidates(block, |start| Result::Ok(blobs.get(start.as_bytes()).copied().unwrap_or_default().to_vec()))?;
    ids.extend(edited.into_iter().map(|(id, _)| id));
    ids.sort_unstable_by_key(|&id| -id);
    ids.dedup();
    Ok(ids)
}

/// Of the next block that is full, or else of one with an edited link.
pub async fn read_words(db: Db) -> Result<Option<Indexed>> {
    let (done, last_id) =
        tokio::try_join!(counters::read(&db, counters::WORD_BLOCKS), counters::read(&db, counters::LINKS))?;
    let sql = "SELECT link_id FROM stale_words WHERE link_id < $1 ORDER BY random() LIMIT 1";
    let id = if last_id / BLOCK_LINKS > done {
        Some(done * BLOCK_LINKS)
    } else {
        db.one(sql, &[&(done * BLOCK_LINKS)]).await?
    };
    let Some(block) = id.map(|id| id / BLOCK_LINKS) else { return Ok(None) };
    // Read first, so that no edit is taken as indexed that came after its link was read.
    let (edited, mut words) = (edited(&db, block).await?, Block::default());
    let links =
        page(&db, &Way::All, [block * BLOCK_LINKS - 1, (block + 1) * BLOCK_LINKS], true, BLOCK_LINKS as usize).await?;
    links
        .iter()
        .filter(|link| !link.is_erased())
        .for_each(|link| words.add(link.id, texts(link), &link.owner, &link.tags));
    Ok(Some(Indexed { block, blobs: words.finish(), edited }))
}

/// True if more is waiting.
pub async fn write_words(db: Db, Indexed { block, blobs, edited }: &Indexed) -> Result<bool> {
    db.run("DELETE FROM link_words WHERE block = $1", &[block]).await?;
    let (starts, words) = blobs.iter().map(|(start, words)| (start.clone().into_bytes(), words.clone())).unzip();
    let columns = [Column::Numbers(vec![*block; blobs.len()]), Column::Bytes(starts), Column::Bytes(words)];
    db.insert("link_words (block, start, words)", &columns, "").await?;
    let mut by_version: HashMap<i64, Vec<i64>> = HashMap::new();
    edited.iter().for_each(|&(id, version)| by_version.entry(version).or_default().push(id));
    for (version, ids) in by_version {
        db.run("DELETE FROM stale_words WHERE link_id = ANY($1::INT8[]) AND version = $2", &[&ids, &version]).await?;
    }
    let is_next = counters::read(&db, counters::WORD_BLOCKS).await? == *block;
    counters::add(&db, counters::WORD_BLOCKS, is_next.into()).await?;
    Ok(is_next || edited.len() > URGENT_EDITS)
}

#[cfg(test)]
mod tests {
    use carom_testing::Engine;

    use super::*;
    use crate::engines::Form;
    use crate::store::PostgresStore;
    use crate::store::tests::costs::an_owners_lists_read_no_more_when_another_owner_has_more_links as check;

    async fn open(engine: &Engine) -> PostgresStore {
        PostgresStore::open(&Form::STORE.parse(&engine.url()).unwrap()).await.unwrap()
    }

    /// The planner is tried without statistics and with them, and with its plans for any values as well as for given ones.
    #[tokio::test(flavor = "multi_thread")]
    #[ignore = "make test-cluster"]
    async fn an_owners_lists_read_no_more_rows_of_postgresql_when_another_owner_has_more_links() {
        const ROWS_READ: &str = "SELECT sum(pg_stat_get_xact_tuples_returned(oid))::INT8 FROM pg_class
            WHERE relnamespace = 'public'::regnamespace";
        let engine = Engine::start("postgres");
        for (is_analysed, plans) in [(false, "custom"), (false, "generic"), (true, "custom"), (true, "generic")] {
            let store = open(&engine).await;
            let unattended =
                "ALTER TABLE links SET (autovacuum_enabled = off); ALTER TABLE labels SET (autovacuum_enabled = off)";
            store.database.slow(async |db: Db| db.script(unattended).await).await.unwrap();
            let analysed_at = std::sync::atomic::AtomicI64::new(0);
            let rows_read = async |filter: &Filter| {
                let count = async |db: Db| {
                    let links = counters::read(&db, counters::LINKS).await?;
                    if is_analysed && analysed_at.swap(links, std::sync::atomic::Ordering::Relaxed) != links {
                        db.script("ANALYZE links, labels").await?;
                    }
                    db.script(&format!("BEGIN; SET LOCAL plan_cache_mode = force_{plans}_plan")).await?;
                    let before = db.one::<i64>(ROWS_READ, &[]).await?.unwrap();
                    list(db.clone(), filter).await?;
                    let after = db.one::<i64>(ROWS_READ, &[]).await?.unwrap();
                    db.script("COMMIT").await.map(|()| (after - before).cast_unsigned())
                };
                store.database.slow(count).await.unwrap()
            };
            eprintln!("analysed: {is_analysed}; plans: {plans}");
            check(&store, 20, rows_read).await;
        }
    }

    #[tokio::test(flavor = "multi_thread")]
    #[ignore = "make test-cluster"]
    async fn an_owners_lists_read_no_more_rows_of_cockroachdb_when_another_owner_has_more_links() {
        let engine = Engine::start("cockroach");
        let store = open(&engine).await;
        let rows_read = async |filter: &Filter| {
            let count = async |db: Db| {
                db.script("SET tracing = on, kv").await?;
                list(db.clone(), filter).await?;
                db.script("SET tracing = off").await?;
                let sql = "SELECT count(*) FROM [SHOW KV TRACE FOR SESSION] WHERE message LIKE 'fetched:%'";
                Ok(db.one::<i64>(sql, &[]).await?.unwrap().cast_unsigned())
            };
            store.database.slow(count).await.unwrap()
        };
        check(&store, 20, rows_read).await;
    }
}
