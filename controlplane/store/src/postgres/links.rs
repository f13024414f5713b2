//! Reads and writes rows of `links`, with their labels and the sums of their imported clicks.

use std::collections::HashMap;

use carom_engines::postgres::{Column, Db, Transaction};
use carom_engines::{Result, values};
use carom_link::{Behaviour, Code, Extras, Key, KeyBuf, RedirectStatus, Routing};
use carom_model::claims::Claim;
use carom_model::link::{Link, LinkId, Provenance, Source};
use carom_model::metadata::Metadata;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::labels::{self, Label};
use super::select;
use crate::shared::{NewLink, Shards};
use crate::sql::rows::Columns;
use crate::sql::{ClickSum, Update, damaged};

pub const COLUMNS: &str = "id, folded, code, owner, url, visits, details";

/// Returns the links in the order of `ids`.
pub async fn by_ids(db: &Db, ids: &[LinkId]) -> Result<Vec<Link>> {
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let ids: Vec<i64> = ids.iter().map(|&id| Shards::stored_id(id)).collect();
    let rows = db.rows(&format!("SELECT {COLUMNS} FROM links WHERE id = ANY($1::INT8[])"), &[&ids]).await?;
    let found: HashMap<i64, _> = rows.iter().map(|row| Ok((row.try_get(0)?, row))).collect::<Result<_>>()?;
    ids.iter().filter_map(|id| found.get(id)).map(|&row| from_row(row)).collect()
}

/// Returns the links whose codes, in any case, have these folded keys.
async fn by_folded(db: &Db, keys: &[Vec<u8>]) -> Result<Vec<Link>> {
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

pub fn insert<'a>(transaction: &'a mut Transaction, links: &[NewLink<'_>]) -> &'a mut Transaction {
    let columns = [
        Column::numbers(links, |new| Shards::stored_id(new.id)),
        Column::bytes(links, |new| folded_key(new.link)),
        Column::texts(links, |new| new.link.code.to_string()),
        Column::texts(links, |new| new.link.owner.clone()),
        Column::texts(links, |new| new.link.url.clone()),
        Column::numbers(links, |new| new.link.visits.cast_signed()),
        Column::texts(links, |new| details(new.link)),
    ];
    let mut all_labels = Vec::new();
    for &NewLink { id, link, has_target_claim } in links {
        let left_out = labels::reuse(link).filter(|_| has_target_claim);
        let kept = labels::of(link, id).into_iter().filter(|label| Some(label) != left_out.as_ref());
        all_labels.extend(kept.map(|label| (label, Shards::stored_id(id))));
    }
    transaction.insert(&format!("links ({COLUMNS})"), columns, "");
    transaction.insert("labels (label, link_id)", label_columns(all_labels), "")
}

/// Rejects the transaction unless each change [fits](carom_model::change::Change::fits) its link. Visits are added to those
/// that are stored, so that a link which is being visited can still be changed from far away.
pub fn overwrite<'a>(transaction: &'a mut Transaction, updates: &[Update<'_>]) -> &'a mut Transaction {
    let sql = "UPDATE links SET owner = new.owner, url = new.url, details = new.details, version = new.version,
            visits = CASE WHEN new.owner = '' THEN 0 ELSE links.visits + new.spent END
        FROM (SELECT unnest($1) AS id, unnest($2) AS owner, unnest($3) AS url, unnest($4) AS details, unnest($5) AS version,
            unnest($6) AS spent, unnest($7) AS old_version, unnest($8) AS old_url, unnest($9) AS most_visits) AS new
        WHERE links.id = new.id AND coalesce(links.version, new.old_version) = new.old_version
            AND links.url = new.old_url AND links.visits <= new.most_visits";
    // Transactions that lock their rows in the same order do not deadlock.
    let mut sorted: Vec<_> = updates.iter().collect();
    sorted.sort_unstable_by_key(|update| Shards::stored_id(update.after.id));
    let columns = vec![
        Column::numbers(&sorted, |update| Shards::stored_id(update.after.id)),
        Column::texts(&sorted, |update| update.after.owner.clone()),
        Column::texts(&sorted, |update| update.after.url.clone()),
        Column::texts(&sorted, |update| details(&update.after)),
        Column::numbers(&sorted, |update| update.after.version.cast_signed()),
        Column::numbers(&sorted, |update| update.change.spent_visits().cast_signed()),
        Column::numbers(&sorted, |update| update.before.version.cast_signed()),
        Column::texts(&sorted, |update| update.before.url.clone()),
        Column::numbers(&sorted, |update| update.change.holds_up_to_visits.try_into().unwrap_or(i64::MAX)),
    ];
    transaction.run(sql, Column::into_values(columns)).expect(updates.len());
    relabel(transaction, updates)
}

fn relabel<'a>(transaction: &'a mut Transaction, updates: &[Update<'_>]) -> &'a mut Transaction {
    let (mut removed, mut added, mut given_up) = (Vec::new(), Vec::new(), Vec::new());
    for Update { before, after, .. } in updates {
        let (had, has, id) = (labels::of(before, after.id), labels::of(after, after.id), Shards::stored_id(after.id));
        removed.extend(had.iter().filter(|label| !has.contains(label)).map(|label| (label.clone(), id)));
        added.extend(has.into_iter().filter(|label| !had.contains(label)).map(|label| (label, id)));
        if before.reuse_hash() != after.reuse_hash() {
            given_up.extend(Claim::Target.names(before).into_iter().map(|name| (name.0, after.id.0)));
        }
    }
    if !given_up.is_empty() {
        let (names, ids): (Vec<_>, Vec<_>) = given_up.into_iter().unzip();
        transaction.run("DELETE FROM claims WHERE name = ANY($1) AND link_id = ANY($2)", values![names, ids]);
    }
    transaction.delete_pairs("labels", "label, link_id", label_columns(removed));
    transaction.insert("labels (label, link_id)", label_columns(added), "")
}

fn label_columns(labels: Vec<(Label, i64)>) -> [Column; 2] {
    let (labels, ids) = labels.into_iter().unzip();
    [Column::Bytes(labels), Column::Numbers(ids)]
}

pub fn add_clicks(transaction: &mut Transaction, sums: &[ClickSum]) {
    let columns = [
        Column::texts(sums, |sum| sum.tag.clone()),
        Column::texts(sums, |sum| sum.owner.clone()),
        Column::numbers(sums, |sum| sum.domain.into()),
        Column::numbers(sums, |sum| sum.clicks),
    ];
    let rest = "ON CONFLICT (tag, owner, domain) DO UPDATE SET clicks = imported_clicks.clicks + excluded.clicks";
    transaction.insert("imported_clicks (tag, owner, domain, clicks)", columns, rest);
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
    provenance: Option<Provenance>,
    extras: Option<Extras>,
    metadata: Option<Metadata>,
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
        provenance: (!link.provenance.is_empty()).then(|| link.provenance.clone()),
        extras: (!link.extras.is_empty()).then(|| link.extras.clone()),
        metadata: (!link.metadata.is_empty()).then(|| link.metadata.clone()),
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
        id: Shards::id_of(row.number(0)?),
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
        provenance: details.provenance.unwrap_or_default(),
        extras: details.extras.unwrap_or_default(),
        metadata: details.metadata.unwrap_or_default(),
    })
}
