//! Reads and writes rows of `links`.

use std::sync::LazyLock;

use carom_engines::Result;
use carom_link::{Behaviour, Code, DomainId, RedirectStatus, fold};
use carom_model::link::{Link, LinkId, Source};
use rusqlite::{Connection, Params, Row, params_from_iter};
use serde::de::DeserializeOwned;

use super::statements::{Cell, Statements, json, number, text};
use crate::sql::rows::Columns;
use crate::sql::{damaged, order};

/// The columns that a change may write, in the order of [`values`].
macro_rules! changeable {
    () => {
        "owner, created_at, version, url, title, tags, starts_at, expires_at, redirect_status, cache_seconds, forward_query, \
         forward_path, strict, pinned, revoked, block_reason, reuse_hash, routing, password_hash, max_visits, \
         imported_clicks, visits, provenance, extras, metadata"
    };
}

/// What [`from_row`] reads.
const COLUMNS: &str = concat!("id, domain, code, ignore_case, ", changeable!(), ", source");

pub type Wanted<'a> = &'a dyn Fn(&Link) -> bool;

/// `rest` is what follows `FROM links`.
pub fn select(db: &Connection, rest: &str, values: impl Params) -> Result<Vec<Link>> {
    db.prepare_cached(&format!("SELECT {COLUMNS} FROM links {rest}"))?.query_and_then(values, from_row)?.collect()
}

/// Like [`select`], but reads no further than the first link that is wanted.
pub fn first(db: &Connection, rest: &str, values: impl Params, is_wanted: Wanted<'_>) -> Result<Option<Link>> {
    // Most look-ups find nothing, and an index alone can tell that.
    let mut statement = db.prepare_cached(&format!("SELECT id FROM links {rest}"))?;
    for id in statement.query_map(values, |row| row.get(0).map(LinkId))? {
        if let found @ Some(_) = by_id(db, id?)?.filter(is_wanted) {
            return Ok(found);
        }
    }
    Ok(None)
}

pub fn by_id(db: &Connection, id: LinkId) -> Result<Option<Link>> {
    Ok(select(db, "WHERE id = ?", [id.0])?.pop())
}

/// Returns the links in the order of `ids`.
pub fn by_ids(db: &Connection, ids: &[LinkId]) -> Result<Vec<Link>> {
    let mut links = Vec::with_capacity(ids.len());
    each_by_id(db, COLUMNS, ids, |row| from_row(row).map(|link| links.push(link)))?;
    Ok(links)
}

/// Visits the rows in the order of `ids`. Each run of consecutive ids takes one scan.
pub fn each_by_id(
    db: &Connection,
    columns: &str,
    ids: &[LinkId],
    mut visit: impl FnMut(&Row<'_>) -> Result<()>,
) -> Result<()> {
    let is_rising = ids.first() <= ids.last();
    let sql = format!("SELECT {columns} FROM links WHERE id BETWEEN ? AND ? ORDER BY id {}", order(is_rising));
    let mut statement = db.prepare_cached(&sql)?;
    for run in ids.chunk_by(|a, b| b.0.checked_sub(a.0) == Some(if is_rising { 1 } else { -1 })) {
        let (first, last) = (run[0].0, run[run.len() - 1].0);
        let mut rows = statement.query([first.min(last), first.max(last)])?;
        while let Some(row) = rows.next()? {
            visit(row)?;
        }
    }
    Ok(())
}

/// Returns the id of the first link. Those of the others follow it.
pub fn insert(db: &Connection, links: &[&Link], serial_of: impl Fn(&Link) -> Option<i64>) -> Result<LinkId> {
    const PLACE: &str = concat!("links (", changeable!(), ", domain, code, serial, folded, source, ignore_case)");
    db.insert(PLACE, &links.iter().map(|link| values(link, serial_of(link))).collect::<Vec<_>>())?;
    let first = db.last_insert_rowid() + 1 - links.len() as i64;
    let mut tags: Vec<_> =
        (first..).zip(links).flat_map(|(id, link)| link.tags.iter().map(move |tag| (tag.as_str(), id))).collect();
    tags.sort_unstable();
    let tags: Vec<_> = tags.into_iter().map(|(tag, id)| [text(tag), number(id)]).collect();
    db.insert("link_tags (tag, link_id)", &tags)?;
    let hashes =
        (first..).zip(links).flat_map(|(id, link)| link.metadata_hashes().map(move |hash| [number(hash), number(id)]));
    db.insert("link_metadata (hash, link_id)", &hashes.collect::<Vec<_>>()).map(|()| LinkId(first))
}

pub fn overwrite(db: &Connection, before: &Link, after: &Link) -> Result<()> {
    // SQLite rewrites each index that has a column which is named, even if its value stays.
    let (mut sql, mut changed) = (String::from("UPDATE links SET version = version"), Vec::new());
    static NAMES: LazyLock<Vec<&str>> = LazyLock::new(|| changeable!().split(", ").collect());
    for (&column, (old, new)) in NAMES.iter().zip(values(before, None).into_iter().zip(values(after, None))) {
        if old != new {
            sql.extend([", ", column, " = ?"]);
            changed.push(new);
        }
    }
    db.run(&(sql + " WHERE id = ?"), params_from_iter(changed.into_iter().chain([number(after.id.0)])))?;
    for tag in before.tags.iter().filter(|tag| !after.tags.contains(tag)) {
        db.run("DELETE FROM link_tags WHERE tag = ? AND link_id = ?", (tag, after.id.0))?;
    }
    for tag in after.tags.iter().filter(|tag| !before.tags.contains(tag)) {
        db.run("INSERT INTO link_tags (tag, link_id) VALUES (?, ?)", (tag, after.id.0))?;
    }
    if before.metadata != after.metadata {
        for hash in before.metadata_hashes() {
            db.run("DELETE FROM link_metadata WHERE hash = ? AND link_id = ?", [hash, after.id.0])?;
        }
        for hash in after.metadata_hashes() {
            db.run("INSERT INTO link_metadata (hash, link_id) VALUES (?, ?)", [hash, after.id.0])?;
        }
    }
    Ok(())
}

fn from_row(row: &Row<'_>) -> Result<Link> {
    Ok(Link {
        id: LinkId(row.get(0)?),
        domain: DomainId(row.get(1)?),
        code: Code::parse(row.text(2)?).map_err(|_| damaged())?,
        ignore_case: row.get(3)?,
        owner: row.get(4)?,
        created_at: row.get(5)?,
        version: row.unsigned(6)?,
        url: row.get(7)?,
        title: row.get(8)?,
        tags: json_or_default(row, 9)?,
        behaviour: Behaviour {
            starts_at: row.get(10)?,
            expires_at: row.get(11)?,
            redirect_status: RedirectStatus::new(row.get(12)?).ok_or_else(damaged)?,
            cache_seconds: row.get(13)?,
            forward_query: row.get(14)?,
            forward_path: row.get(15)?,
            strict: row.get(16)?,
        },
        pinned: row.get(17)?,
        revoked: row.get(18)?,
        block_reason: row.get(19)?,
        routing: json_or_default(row, 21)?,
        password_hash: row.get(22)?,
        max_visits: row.get::<_, Option<i64>>(23)?.map(i64::cast_unsigned),
        imported_clicks: row.unsigned(24)?,
        visits: row.unsigned(25)?,
        provenance: json_or_default(row, 26)?,
        extras: json_or_default(row, 27)?,
        metadata: json_or_default(row, 28)?,
        source: *Source::ALL.get(row.unsigned(29)? as usize).ok_or_else(damaged)?,
    })
}

fn json_or_default<T: DeserializeOwned + Default>(row: &Row<'_>, column: usize) -> Result<T> {
    match row.text(column)? {
        "" => Ok(T::default()),
        text => serde_json::from_str(text).map_err(|_| damaged()),
    }
}

/// Returns the changeable columns, and then those that never change.
fn values<'a>(link: &'a Link, serial: Option<i64>) -> [Cell<'a>; 31] {
    let (behaviour, switch) = (&link.behaviour, |is_on: bool| number(i64::from(is_on)));
    [
        text(link.owner.as_str()),
        number(link.created_at),
        number(link.version.cast_signed()),
        text(link.url.as_str()),
        text(link.title.as_deref()),
        json(&link.tags, link.tags.is_empty()),
        number(behaviour.starts_at),
        number(behaviour.expires_at),
        number(i64::from(behaviour.redirect_status.get())),
        number(i64::from(behaviour.cache_seconds)),
        switch(behaviour.forward_query),
        switch(behaviour.forward_path),
        switch(behaviour.strict),
        switch(link.pinned),
        switch(link.revoked),
        text(link.block_reason.as_deref()),
        number(link.reuse_hash()),
        json(&link.routing, link.routing.is_empty()),
        text(link.password_hash.as_deref()),
        number(link.max_visits.map(u64::cast_signed)),
        number(link.imported_clicks.cast_signed()),
        number(link.visits.cast_signed()),
        json(&link.provenance, link.provenance.is_empty()),
        json(&link.extras, link.extras.is_empty()),
        json(&link.metadata, link.metadata.is_empty()),
        number(i64::from(link.domain.0)),
        text(link.code.as_str()),
        number(serial),
        Cell::Text(serial.is_none().then(|| fold(link.code.as_str()).into())),
        number(link.source as i64),
        switch(link.ignore_case),
    ]
}
