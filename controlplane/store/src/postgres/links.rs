//! Reads and writes rows of `links`, with their labels and the sums of their imported clicks.

use std::collections::HashMap;

use carom_engines::Result;
use carom_engines::postgres::{Column, Db};
use carom_link::Key;
use carom_model::link::{Link, LinkId};

use super::labels::{self, Label};
use super::row::{self, COLUMNS};
use super::statements::select;
use crate::sql::ClickSum;

/// Returns the links in the order of `ids`.
pub async fn by_ids(db: &Db, ids: &[LinkId]) -> Result<Vec<Link>> {
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let ids: Vec<i64> = ids.iter().map(|id| id.0).collect();
    let rows = db.rows(&format!("SELECT {COLUMNS} FROM links WHERE id = ANY($1::INT8[])"), &[&ids]).await?;
    let found: HashMap<i64, _> = rows.iter().map(|row| Ok((row.try_get(0)?, row))).collect::<Result<_>>()?;
    ids.iter().filter_map(|id| found.get(id)).map(|&row| row::link(row)).collect()
}

/// Returns the links whose codes, in any case, have these folded keys.
pub async fn by_folded(db: &Db, keys: &[Vec<u8>]) -> Result<Vec<Link>> {
    if keys.is_empty() {
        return Ok(Vec::new());
    }
    select(db, &format!("SELECT {COLUMNS} FROM links WHERE folded = ANY($1::BYTEA[])"), &[&keys], row::link).await
}

pub async fn by_keys(db: &Db, keys: &[impl AsRef<[u8]>]) -> Result<Vec<Option<Link>>> {
    let folded: Vec<_> = keys.iter().map(|key| Key::from_bytes(key.as_ref()).folded().into_bytes()).collect();
    let mut found: HashMap<_, Vec<_>> = HashMap::new();
    for link in by_folded(db, &folded).await? {
        found.entry(row::folded(&link)).or_default().push(link);
    }
    let find = |(key, folded): (&[u8], &Vec<u8>)| {
        let (_, code, _) = Key::from_bytes(key).parts()?;
        found.get(folded)?.iter().find(|link| link.ignore_case || link.code.as_str() == code).cloned()
    };
    Ok(keys.iter().map(AsRef::as_ref).zip(&folded).map(find).collect())
}

/// The links have their ids already.
pub async fn insert(db: &Db, links: &[Link]) -> Result<()> {
    let columns = [
        Column::numbers(links, |link| link.id.0),
        Column::bytes(links, row::folded),
        Column::texts(links, |link| link.code.to_string()),
        Column::texts(links, |link| link.owner.clone()),
        Column::texts(links, |link| link.url.clone()),
        Column::numbers(links, |link| link.visits.cast_signed()),
        Column::texts(links, row::details),
    ];
    let labels = links.iter().flat_map(|link| labels::of(link).into_iter().map(|label| (label, link.id.0))).collect();
    let place = format!("links ({COLUMNS})");
    tokio::try_join!(db.insert(&place, &columns, ""), add_labels(db, labels)).map(drop)
}

pub async fn overwrite(db: &Db, before: &Link, after: &Link) -> Result<()> {
    let (sql, id) = ("UPDATE links SET owner = $2, url = $3, visits = $4, details = $5 WHERE id = $1", after.id.0);
    db.run(sql, &[&id, &after.owner, &after.url, &after.visits.cast_signed(), &row::details(after)]).await?;
    let (had, has) = (labels::of(before), labels::of(after));
    for label in &had {
        if !has.contains(label) {
            db.run("DELETE FROM labels WHERE label = $1 AND link_id = $2", &[label, &id]).await?;
        }
    }
    add_labels(db, has.into_iter().filter(|label| !had.contains(label)).map(|label| (label, id)).collect()).await
}

async fn add_labels(db: &Db, labels: Vec<(Label, i64)>) -> Result<()> {
    let (labels, ids) = labels.into_iter().unzip();
    db.insert("labels (label, link_id)", &[Column::Bytes(labels), Column::Numbers(ids)], "").await
}

pub async fn add_clicks(db: &Db, sums: &[ClickSum<'_>]) -> Result<()> {
    let columns = [
        Column::texts(sums, |sum| sum.tag.into()),
        Column::texts(sums, |sum| sum.owner.into()),
        Column::numbers(sums, |sum| sum.domain.0.into()),
        Column::numbers(sums, |sum| sum.clicks),
    ];
    let rest = "ON CONFLICT (tag, owner, domain) DO UPDATE SET clicks = imported_clicks.clicks + excluded.clicks";
    db.insert("imported_clicks (tag, owner, domain, clicks)", &columns, rest).await
}
