//! The reads of links: look-ups, the holders of claims, and the indexes that lists go along.

use std::collections::HashMap;

use carom_engines::{EngineError, Result};
use carom_model::claims::Draft;
use carom_model::history::Revision;
use carom_model::limits::TABLE_SEARCHED_LINKS;
use carom_model::link::{Link, LinkId};
use carom_model::list::words::{BlockBounds, Search};
use carom_model::list::{BlockIndex, Filter, Index, Indexes, Scan};
use parking_lot::Mutex;

use super::index::{Cursor, Entry, Label, Place, expiry_position};
use super::items::{Stored, history_key, link_key, link_partition};
use super::table::{ItemKey, Query, Table, side_by_side};
use crate::sql::labels::{LabelSearch, places_to_look};
use crate::sql::{damaged, folded_keys, match_keys};
use crate::traits::Expiry;

/// The most links of one label that are read at a time, in the search for a holder.
const STEP_LINKS: usize = 256;

pub async fn by_keys(table: &Table, keys: &[impl AsRef<[u8]> + Sync]) -> Result<Vec<Option<Link>>> {
    let folded = folded_keys(keys);
    Ok(match_keys(keys, &folded, links_of(by_folded(table, folded.clone()).await?)))
}

/// Returns the links whose codes, in any case, have these folded keys.
async fn by_folded(table: &Table, mut keys: Vec<Vec<u8>>) -> Result<Vec<Stored>> {
    keys.sort_unstable();
    keys.dedup();
    let query = |partition| table.query(Query { partition, between: None, is_rising: true, limit: usize::MAX });
    let found = side_by_side(keys.iter().filter_map(|key| link_partition(key)).map(query).collect()).await?;
    found.iter().flatten().map(|item| Stored::from_item(&item.key, &item.value)).collect()
}

/// In the order of the keys. One that no item has is skipped.
pub async fn by_item_keys(table: &Table, keys: Vec<ItemKey>) -> Result<Vec<Stored>> {
    let found = table.get(keys.clone()).await?;
    keys.iter().filter_map(|key| Some(Stored::from_item(key, found.get(key)?))).collect()
}

/// Returns the keys of the items of those links that exist, in their order.
pub async fn locate(table: &Table, ids: &[LinkId]) -> Result<Vec<ItemKey>> {
    let all = Label::of_index(&Index::All);
    let places = |id: &LinkId| [false, true].map(|is_spread| all.entry_key(id.0.into(), Place { since: 0, is_spread }));
    let found = table.get(ids.iter().flat_map(places).collect()).await?;
    ids.iter().filter_map(|id| places(id).iter().find_map(|key| found.get(key))).map(|value| link_key(value)).collect()
}

pub async fn by_ids(table: &Table, ids: &[LinkId]) -> Result<Vec<Link>> {
    by_item_keys(table, locate(table, ids).await?).await.map(links_of)
}

pub async fn scan(table: &Table, scan: &Scan) -> Result<Vec<Link>> {
    next_links(table, &mut cursor_of(scan), scan.limit).await.map(links_of)
}

pub async fn expiring(table: &Table, after: Expiry, before: i64, limit: usize) -> Result<Vec<Link>> {
    let range = expiry_position(after) + 1..=expiry_position((before, LinkId::NONE)).saturating_sub(1);
    next_links(table, &mut Cursor { label: Label::expiries(), range, is_rising: true }, limit).await.map(links_of)
}

fn cursor_of(scan: &Scan) -> Cursor {
    Cursor::between(Label::of_index(&scan.index), scan.after, scan.before, scan.oldest_first)
}

/// Skips the entries that are stale, or whose links are still being written.
async fn next_links(table: &Table, cursor: &mut Cursor, limit: usize) -> Result<Vec<Stored>> {
    let mut links = Vec::new();
    while links.len() < limit && !cursor.range.is_empty() {
        let entries = cursor.next(table, limit - links.len()).await?;
        let keys = entries.iter().map(|entry| link_key(&entry.reference)).collect::<Result<Vec<_>>>()?;
        let found = table.get(keys.clone()).await?;
        for (Entry { position, .. }, key) in entries.into_iter().zip(keys) {
            let stored = found.get(&key).map(|value| Stored::from_item(&key, value)).transpose()?;
            links.extend(
                stored.filter(|stored| Label::all_of(&stored.link).contains(&(cursor.label.clone(), position))),
            );
        }
    }
    Ok(links)
}

/// Oldest first. Each of the drafts' claims that is held has a holder among them.
pub async fn candidates(table: &Table, drafts: &[&Draft]) -> Result<Vec<Stored>> {
    let (keys, searches) = places_to_look(drafts);
    let searches = searches.iter().map(|search| first_holder(table, search)).collect();
    let (mut found, holders) = tokio::try_join!(by_folded(table, keys), side_by_side(searches))?;
    found.extend(holders.into_iter().flatten());
    found.sort_unstable_by_key(|stored| stored.link.id);
    found.dedup_by_key(|stored| stored.link.id);
    Ok(found)
}

async fn first_holder(table: &Table, search: &LabelSearch<'_>) -> Result<Option<Stored>> {
    let (mut cursor, mut limit) = (Cursor::between(Label::hashed(&search.label), search.after, LinkId::END, true), 1);
    let is_worth_reading = cursor.is_worth_reading(table).await?;
    while is_worth_reading && !cursor.range.is_empty() {
        let page = next_links(table, &mut cursor, limit).await?;
        if let Some(holder) = page.into_iter().find(|other| search.claim.is_held_by(search.draft, &other.link)) {
            return Ok(Some(holder));
        }
        limit = STEP_LINKS.min(limit * 16);
    }
    Ok(None)
}

pub async fn history(table: &Table, link: LinkId, before_version: u64, limit: u32) -> Result<Vec<Revision>> {
    let Some(newest) = before_version.checked_sub(1) else { return Ok(Vec::new()) };
    let (ItemKey { partition, sort: lowest }, highest) = (history_key(link, 0), history_key(link, newest).sort);
    let query = Query { partition, between: Some([lowest, highest]), is_rising: false, limit: limit as usize };
    table.query(query).await?.iter().map(|item| serde_json::from_str(&item.value).map_err(|_| damaged())).collect()
}

pub fn links_of(stored: Vec<Stored>) -> Vec<Link> {
    stored.into_iter().map(|stored| stored.link).collect()
}

pub async fn list(table: &Table, filter: &Filter) -> Result<Vec<Link>> {
    let readable = if filter.text.is_some() { TABLE_SEARCHED_LINKS } else { usize::MAX };
    carom_model::list::list(&TableIndexes { table, references: Mutex::default(), readable: readable.into() }, filter)
        .await
}

/// It has no index of words, so a search reads the links one by one.
struct TableIndexes<'a> {
    table: &'a Table,
    /// For each index that the list goes along, the entries that were last read.
    references: Mutex<HashMap<Label, HashMap<LinkId, String>>>,
    /// How many more links may be read.
    readable: Mutex<usize>,
}

impl Indexes for TableIndexes<'_> {
    type Error = EngineError;

    async fn ids(&self, scan: &Scan) -> Result<Vec<LinkId>> {
        let mut cursor = cursor_of(scan);
        let entries = cursor.next(self.table, scan.limit).await?;
        let ids: Vec<_> = entries.iter().map(|entry| LinkId(entry.position as i64)).collect();
        let references = ids.iter().copied().zip(entries.into_iter().map(|entry| entry.reference)).collect();
        self.references.lock().insert(cursor.label, references);
        Ok(ids)
    }

    async fn links(&self, ids: &[LinkId], _: Option<&str>, _: Option<&mut Search>) -> Result<Vec<Link>> {
        let keys = {
            let (mut readable, references) = (self.readable.lock(), self.references.lock());
            *readable = readable.checked_sub(ids.len()).ok_or(EngineError::SearchTooBroad)?;
            let reference = |id| references.values().find_map(|of_index| of_index.get(id));
            ids.iter().filter_map(reference).map(|reference| link_key(reference)).collect::<Result<_>>()?
        };
        by_item_keys(self.table, keys).await.map(links_of)
    }

    async fn indexed_below(&self) -> Result<LinkId> {
        Ok(LinkId::NONE)
    }

    async fn block_around(&self, _: LinkId) -> Result<BlockBounds> {
        Err(EngineError::SearchTooBroad)
    }

    async fn block_index(&self, _: BlockBounds, _: &[&str]) -> Result<BlockIndex> {
        Err(EngineError::SearchTooBroad)
    }
}
