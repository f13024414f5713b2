//! Reads and writes rows of `links`, with their labels and the sums of their imported clicks.

use std::collections::HashMap;

use carom_engines::Result;
use carom_engines::postgres::{Column, Db};
use carom_link::{Behaviour, Code, Key, KeyBuf, RedirectStatus, Routing};
use carom_model::link::{Link, LinkId, Source};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::labels::{self, Label};
use super::select;
use crate::sql::rows::Columns;
use crate::sql::{ClickSum, damaged};

pub const COLUMNS: &str = "id, folded, code, owner, url, visits, details";

/// Returns the links in the order of `ids`.
pub async fn by_ids(db: &Db, ids: &[LinkId]) -> Result<Vec<Link>> {
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let ids: Vec<i64> = ids.iter().map(|id| id.0).collect();
    let rows = db.rows(&format!("SELECT {COLUMNS} FROM links WHERE id = ANY($1::INT8[])"), &[&ids]).await?;
    let found: HashMap<i64, _> = rows.iter().map(|row| Ok((row.try_get(0)?, row))).collect::<Result<_>>()?;
    ids.iter().filter_map(|id| found.get(id)).map(|&row| from_row(row)).collect()
}

/// Returns the links whose codes, in any case, have these folded keys.
pub async fn by_folded(db: &Db, keys: &[Vec<u8>]) -> Result<Vec<Link>> {
    if keys.is_empty() {
        return Ok(Vec::new());
    }
    select(db, &format!("SELECT {COLUMNS} FROM links WHERE folded = ANY($1::BYTEA[])"), &[&keys], from_row).await
}

pub async fn by_keys(db: &Db, keys: &[impl AsRef<[u8]>]) -> Result<Vec<Option<Link>>> {
    let folded: Vec<_> = keys.iter().map(|key| Key::from_bytes(key.as_ref()).folded().into_bytes()).collect();
    let mut found: HashMap<_, Vec<_>> = HashMap::new();
    for link in by_folded(db, &folded).await? {
        found.entry(folded_key(&link)).or_default().push(link);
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
        Column::bytes(links, folded_key),
        Column::texts(links, |link| link.code.to_string()),
        Column::texts(links, |link| link.owner.clone()),
        Column::texts(links, |link| link.url.clone()),
        Column::numbers(links, |link| link.visits.cast_signed()),
        Column::texts(links, details),
    ];
    let labels = links.iter().flat_map(|link| labels::of(link).into_iter().map(|label| (label, link.id.0))).collect();
    let place = format!("links ({COLUMNS})");
    tokio::try_join!(db.insert(&place, &columns, ""), add_labels(db, labels)).map(drop)
}

pub async fn overwrite(db: &Db, before: &Link, after: &Link) -> Result<()> {
    let (sql, id) = ("UPDATE links SET owner = $2, url = $3, visits = $4, details = $5 WHERE id = $1", after.id.0);
    db.run(sql, &[&id, &after.owner, &after.url, &after.visits.cast_signed(), &details(after)]).await?;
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

/// The column `details`, as JSON. What most links do not have is left out.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Details {
    version: u64,
    created_at: i64,
    ignore_case: bool,
    source: usize,
    title: Option<String>,
    tags: Vec<String>,
    starts_at: Option<i64>,
    expires_at: Option<i64>,
    redirect_status: u16,
    cache_seconds: u32,
    forward_query: bool,
    forward_path: bool,
    strict: bool,
    routing: Option<Routing>,
    password_hash: Option<String>,
    max_visits: Option<u64>,
    pinned: bool,
    revoked: bool,
    block_reason: Option<String>,
    imported_clicks: u64,
}

/// Returns the key that the link would have if it ignored case.
fn folded_key(link: &Link) -> Vec<u8> {
    KeyBuf::new(link.domain, &link.code, true).into_bytes()
}

fn details(link: &Link) -> String {
    let behaviour = &link.behaviour;
    let mut details = json!(Details {
        version: link.version,
        created_at: link.created_at,
        ignore_case: link.ignore_case,
        source: link.source as usize,
        title: link.title.clone(),
        tags: link.tags.clone(),
        starts_at: behaviour.starts_at,
        expires_at: behaviour.expires_at,
        redirect_status: behaviour.redirect_status.get(),
        cache_seconds: behaviour.cache_seconds,
        forward_query: behaviour.forward_query,
        forward_path: behaviour.forward_path,
        strict: behaviour.strict,
        routing: (!link.routing.is_empty()).then(|| link.routing.clone()),
        password_hash: link.password_hash.clone(),
        max_visits: link.max_visits,
        pinned: link.pinned,
        revoked: link.revoked,
        block_reason: link.block_reason.clone(),
        imported_clicks: link.imported_clicks,
    });
    if let Some(fields) = details.as_object_mut() {
        fields.retain(|name, value| match value {
            Value::Null | Value::Bool(false) => false,
            Value::Array(items) => !items.is_empty(),
            _ => *value != 0 || !matches!(name.as_str(), "source" | "imported_clicks"),
        });
    }
    details.to_string()
}

/// Reads a row of [`COLUMNS`].
pub fn from_row(row: &dyn Columns) -> Result<Link> {
    let details: Details = serde_json::from_str(row.text(6)?).map_err(|_| damaged())?;
    Ok(Link {
        id: LinkId(row.number(0)?),
        domain: Key::from_bytes(row.bytes(1)?).parts().ok_or_else(damaged)?.0,
        code: Code::parse(row.text(2)?).map_err(|_| damaged())?,
        owner: row.string(3)?,
        url: row.string(4)?,
        visits: row.unsigned(5)?,
        version: details.version,
        created_at: details.created_at,
        ignore_case: details.ignore_case,
        source: *Source::ALL.get(details.source).ok_or_else(damaged)?,
        title: details.title,
        tags: details.tags,
        behaviour: Behaviour {
            starts_at: details.starts_at,
            expires_at: details.expires_at,
            redirect_status: RedirectStatus::new(details.redirect_status).ok_or_else(damaged)?,
            cache_seconds: details.cache_seconds,
            forward_query: details.forward_query,
            forward_path: details.forward_path,
            strict: details.strict,
        },
        routing: details.routing.unwrap_or_default(),
        password_hash: details.password_hash,
        max_visits: details.max_visits,
        pinned: details.pinned,
        revoked: details.revoked,
        block_reason: details.block_reason,
        imported_clicks: details.imported_clicks,
    })
}
