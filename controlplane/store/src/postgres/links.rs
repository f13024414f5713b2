//! Reads and writes rows of `links`, with their labels and the sums of their imported clicks.

use std::collections::HashMap;

use carom_engines::postgres::{Column, Db, Transaction};
use carom_engines::{Result, values};
use carom_link::Key;
use carom_model::claims::Claim;
use carom_model::link::{Link, LinkId};

use super::select;
use crate::shared::{NewLink, Shards};
use crate::sql::details::{Details, details};
use crate::sql::labels::{self, Label};
use crate::sql::rows::Columns;
use crate::sql::{ClickSum, Update, damaged, folded_key, folded_keys, match_keys};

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
    let folded = folded_keys(keys);
    Ok(match_keys(keys, &folded, by_folded(db, &folded).await?))
}

pub fn insert<'a>(transaction: &'a mut Transaction, links: &[NewLink<'_>]) -> &'a mut Transaction {
    let columns = [
        Column::numbers(links, |new| Shards::stored_id(new.id)),
        Column::bytes(links, |new| folded_key(new.link)),
        Column::texts(links, |new| new.link.code.to_string()),
        Column::texts(links, |new| new.link.owner.clone()),
        Column::texts(links, |new| new.link.url.clone()),
        Column::numbers(links, |new| new.link.visits.cast_signed()),
        Column::texts(links, |new| details(new.link).to_string()),
    ];
    let mut all_labels = Vec::new();
    for &NewLink { id, link, has_target_claim } in links {
        let left_out = labels::reuse(link).filter(|_| has_target_claim);
        let kept = labels_of(link, id).into_iter().filter(|label| Some(label) != left_out.as_ref());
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
        Column::texts(&sorted, |update| details(&update.after).to_string()),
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
        let (had, has, id) = (labels_of(before, after.id), labels_of(after, after.id), Shards::stored_id(after.id));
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

fn labels_of(link: &Link, id: LinkId) -> Vec<Label> {
    let expiry = labels::listed_expiry(link).map(|second| labels::expiry(Shards::shard_of(id), second));
    labels::but_expiry(link).into_iter().chain(expiry).collect()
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

/// Reads a row of [`COLUMNS`].
pub fn from_row(row: &dyn Columns) -> Result<Link> {
    let details: Details = serde_json::from_str(row.text(6)?).map_err(|_| damaged())?;
    let domain = Key::from_bytes(row.bytes(1)?).parts().ok_or_else(damaged)?.0;
    let link = details.into_link(row.text(2)?, row.string(3)?, row.string(4)?)?;
    Ok(Link { id: Shards::id_of(row.number(0)?), domain, visits: row.unsigned(5)?, ..link })
}
