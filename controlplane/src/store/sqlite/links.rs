//! Reads and writes rows of `links`.

use carom_link::{Behaviour, Code, DomainId, RedirectStatus, Routing, fold};
use rusqlite::types::FromSqlError;
use rusqlite::{Connection, Row, params_from_iter};

use super::codes::Codes;
use super::rows::{Cell, json, number, text};
use super::{import, reuse, rows, unsigned};
use crate::limits::{PAGE_BYTES, SCAN_LINKS, SCREENED_LINKS, TOMBSTONE_STEP};
use crate::links::{Link, Source};
use crate::store::{Result, Selection, Stored};

/// The columns that an edit may change, in the order of [`values`].
macro_rules! changeable {
    () => {
        "version, url, title, tags, starts_at, expires_at, redirect_status, cache_seconds, forward_query, \
         forward_path, strict, pinned, revoked, block_reason, reuse_hash, routing, password_hash, max_visits, imported_clicks"
    };
}

macro_rules! select {
    ($rest:literal) => {
        concat!(
            "SELECT id, domain, code, ignore_case, owner, created_at, ",
            changeable!(),
            ", visits, source FROM links ",
            $rest
        )
    };
}

fn from_row(row: &Row<'_>) -> rusqlite::Result<Link> {
    let invalid = || rusqlite::Error::from(FromSqlError::InvalidType);

    Ok(Link {
        id: row.get(0)?,
        domain: DomainId(row.get(1)?),
        code: Code::parse(row.get_ref(2)?.as_str()?).map_err(|_| invalid())?,
        ignore_case: row.get(3)?,
        owner: row.get(4)?,
        created_at: row.get(5)?,
        version: unsigned(row, 6)?,
        url: row.get(7)?,
        title: row.get(8)?,
        tags: tags_in(row, 9)?,
        behaviour: Behaviour {
            starts_at: row.get(10)?,
            expires_at: row.get(11)?,
            redirect_status: RedirectStatus::new(row.get(12)?).ok_or_else(invalid)?,
            cache_seconds: row.get(13)?,
            forward_query: row.get(14)?,
            forward_path: row.get(15)?,
            strict: row.get(16)?,
        },
        pinned: row.get(17)?,
        revoked: row.get(18)?,
        block_reason: row.get(19)?,
        routing: json_in(row, 21)?,
        password_hash: row.get(22)?,
        max_visits: row.get::<_, Option<i64>>(23)?.map(i64::cast_unsigned),
        imported_clicks: unsigned(row, 24)?,
        visits: unsigned(row, 25)?,
        source: *Source::ALL.get(unsigned(row, 26)? as usize).ok_or_else(invalid)?,
    })
}

pub fn tags_in(row: &Row<'_>, column: usize) -> rusqlite::Result<Vec<String>> {
    json_in(row, column)
}

fn json_in<T: serde::de::DeserializeOwned + Default>(row: &Row<'_>, column: usize) -> rusqlite::Result<T> {
    let value = row.get_ref(column)?.as_str_or_null()?.map(serde_json::from_str).transpose();
    Ok(value.map_err(|_| FromSqlError::InvalidType)?.unwrap_or_default())
}

/// The changeable columns, and then those that never change.
fn values<'a>(link: &'a Link, serial: Option<i64>) -> [Cell<'a>; 28] {
    let (behaviour, switch) = (&link.behaviour, |is_on: bool| number(i64::from(is_on)));
    [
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
        number(i64::from(link.domain.0)),
        text(link.code.as_str()),
        number(serial),
        Cell::Text(serial.is_none().then(|| fold(link.code.as_str()).into())),
        number(link.source as i64),
        switch(link.ignore_case),
        text(link.owner.as_str()),
        number(link.created_at),
        number(link.visits.cast_signed()),
    ]
}

/// Gives the id of the first. Those of the others follow it.
pub fn insert(codes: &Codes<'_>, links: &[&Link]) -> Result<i64> {
    const PLACE: &str = concat!(
        "links (",
        changeable!(),
        ", domain, code, serial, folded, source, ignore_case, owner, created_at, visits)"
    );
    rows::insert(codes.db, PLACE, &links.iter().map(|link| values(link, codes.serial_of(link))).collect::<Vec<_>>())?;
    let ids = codes.db.last_insert_rowid() + 1 - links.len() as i64..;
    let mut tags: Vec<_> =
        ids.clone().zip(links).flat_map(|(id, link)| link.tags.iter().map(move |tag| (tag.as_str(), id))).collect();
    tags.sort_unstable();
    rows::insert(
        codes.db,
        "link_tags (tag, link_id)",
        &tags.into_iter().map(|(tag, id)| [text(tag), number(id)]).collect::<Vec<_>>(),
    )?;
    ids.clone().zip(links).try_for_each(|(id, link)| reuse::add(codes.db, id, link))?;
    Ok(ids.start)
}

pub fn by_id(db: &Connection, id: i64) -> Result<Link> {
    Ok(db.prepare_cached(select!("WHERE id = ?"))?.query_row([id], from_row)?)
}

/// Gives the link as it was, unless this is not its next version.
pub fn update(db: &Connection, link: &Link) -> Result<Option<Link>> {
    let old = by_id(db, link.id)?;
    if link.follows(&old) { overwrite(db, &old, link).map(|()| Some(old)) } else { Ok(None) }
}

pub fn swap_contents(db: &Connection, changes: &[(Link, Link)]) -> Result<u64> {
    let swap = |(old, new): &(Link, Link)| {
        if by_id(db, old.id)? == *old { overwrite(db, old, new).map(|()| 1) } else { Ok(0) }
    };
    changes.iter().map(swap).sum()
}

/// Tombstones too, oldest first.
pub fn after(db: &Connection, id: i64) -> Result<Vec<Link>> {
    let mut statement = db.prepare_cached(select!("WHERE id > ? ORDER BY id LIMIT ?"))?;
    Ok(statement.query_map([id, SCAN_LINKS as i64], from_row)?.collect::<rusqlite::Result<_>>()?)
}

fn overwrite(db: &Connection, old: &Link, link: &Link) -> Result<()> {
    const SQL: &str = concat!(
        "UPDATE links SET (",
        changeable!(),
        ") = (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) WHERE id = ?"
    );

    db.prepare_cached(SQL)?
        .execute(params_from_iter(values(link, None).into_iter().take(19).chain([number(link.id)])))?;
    for tag in old.tags.iter().filter(|tag| !link.tags.contains(tag)) {
        db.prepare_cached("DELETE FROM link_tags WHERE tag = ? AND link_id = ?")?.execute((tag, link.id))?;
    }
    for tag in link.tags.iter().filter(|tag| !old.tags.contains(tag)) {
        db.prepare_cached("INSERT INTO link_tags (tag, link_id) VALUES (?, ?)")?.execute((tag, link.id))?;
    }
    reuse::change(db, old, link)?;
    import::add_clicks(db, [(old, -1), (link, 1)])?;
    if (&old.url, &old.title, &old.tags) != (&link.url, &link.title, &link.tags) || link.is_erased() {
        db.prepare_cached("REPLACE INTO stale_words (link_id, version) VALUES (?, ?)")?
            .execute([link.id, link.version.cast_signed()])?;
    }
    Ok(())
}

pub fn some_of_owner(db: &Connection, owner: &str) -> Result<Vec<Link>> {
    let mut statement = db.prepare_cached(select!("WHERE owner = ? LIMIT ?"))?;
    Ok(statement.query_map((owner, TOMBSTONE_STEP), from_row)?.collect::<rusqlite::Result<_>>()?)
}

/// Links that still have their targets.
pub fn some_expired(db: &Connection, before: i64) -> Result<Vec<Link>> {
    let mut statement =
        db.prepare_cached(select!("INDEXED BY links_by_expiry WHERE expires_at < ? AND url <> '' LIMIT ?"))?;
    Ok(statement.query_map([before, TOMBSTONE_STEP], from_row)?.collect::<rusqlite::Result<_>>()?)
}

fn text_bytes<const N: usize>(row: &Row<'_>, columns: [usize; N]) -> usize {
    columns.into_iter().filter_map(|column| row.get_ref(column).ok()?.as_bytes().ok()).map(<[u8]>::len).sum()
}

pub fn destinations(db: &Connection, owner: Option<&str>, before_id: i64) -> Result<Vec<(i64, String)>> {
    let whose = if owner.is_some() { "owner = ?1" } else { "?1 IS NULL" };
    let sql = format!(
        "SELECT id, url, routing FROM links WHERE {whose} AND id < ?2 AND block_reason IS NULL AND url <> '' ORDER BY id DESC LIMIT ?3"
    );
    let (mut statement, mut destinations) = (db.prepare_cached(&sql)?, Vec::new());
    let mut rows = statement.query((owner, before_id, SCREENED_LINKS))?;
    let mut size_bytes = 0;
    while size_bytes < PAGE_BYTES
        && let Some(row) = rows.next()?
    {
        let id = row.get(0)?;
        size_bytes += text_bytes(row, [1, 2]);
        destinations.push((id, row.get(1)?));
        destinations.extend(json_in::<Routing>(row, 2)?.urls().map(|url| (id, url.to_owned())));
    }
    Ok(destinations)
}

pub fn records(db: &Connection, selection: &Selection) -> Result<Vec<Stored>> {
    match selection {
        Selection::Before { id, pinned_only } => {
            let mut statement = db.prepare_cached(match pinned_only {
                true => select!("WHERE pinned AND id < ? ORDER BY id DESC LIMIT ?"),
                false => select!("WHERE id < ? ORDER BY id DESC LIMIT ?"),
            })?;
            statement.query_map([*id, SCAN_LINKS as i64], from_row)?.map(|link| Ok(link?.into())).collect()
        }
        Selection::Keys(keys) => {
            let codes = Codes::of(db)?;
            keys.iter()
                .filter_map(|key| codes.find_by_key(key).transpose())
                .map(|link| link.map(Stored::from))
                .collect()
        }
    }
}
