//! The writes of links, and the transaction that changes them. `insert.rs` has the one that makes them.

use async_trait::async_trait;
use carom_engines::postgres::{Column, Db};
use carom_engines::{EngineError, Progress, Result};
use carom_model::change::{Change, History};
use carom_model::limits::QUEUE_TIMEOUT;
use futures_util::future::try_join_all;
use serde_json::json;
use tokio::sync::oneshot;

use super::reads::granted_visits;
use super::{PostgresStore, links, log, outbox};
use crate::sql::FORGOTTEN_REPLIES;
use crate::sql::batch::{Batch, Update, forgets_grants_before, link_ids};
use crate::traits::{Inserted, Insertion, LinkWrites, Updated};

#[async_trait]
impl LinkWrites for PostgresStore {
    async fn insert(&self, insertion: Insertion) -> Result<Inserted> {
        let (reply, outcome) = oneshot::channel();
        self.insertions.send_timeout((insertion, reply), QUEUE_TIMEOUT).await.map_err(|_| EngineError::Busy)?;
        outcome.await.map_err(|_| EngineError::failed("its writer has stopped"))?
    }

    async fn update(&self, changes: Vec<Change>) -> Result<Updated> {
        self.write(|db| update(db, &changes)).await
    }

    async fn forget_replies(&self, before: i64) -> Result<Progress> {
        let sql = "SELECT created_at FROM idempotency_keys WHERE created_at < $1 ORDER BY created_at LIMIT $2";
        let Some(through) = self.all(sql, &[&before, &FORGOTTEN_REPLIES], |row| row.number(0)).await?.pop() else {
            return Ok(Progress::Done);
        };
        self.run("DELETE FROM idempotency_keys WHERE created_at <= $1", &[&through]).await.map(|_| Progress::More)
    }
}

async fn update(db: Db, changes: &[Change]) -> Result<Updated> {
    if let Some(second) = forgets_grants_before(changes) {
        db.run("DELETE FROM granted_visits WHERE granted_at < $1", &[&second]).await?;
    }
    let granted: Vec<_> =
        changes.iter().map(|change| granted_visits(&db, change.old.id, &change.granted_checks, i64::MIN)).collect();
    let ids = link_ids(changes);
    let (stored, granted) = tokio::try_join!(links::by_ids(&db, &ids), try_join_all(granted))?;
    let batch = Batch::new(changes, stored, &granted);
    let writes: Vec<_> = batch.updates.iter().map(|update| write(&db, update)).collect();
    try_join_all(writes).await?;
    write_beside_links(&db, &batch.updates).await?;
    links::add_clicks(&db, &batch.click_sums()).await?;
    let notices = batch.notices();
    if !notices.is_empty() {
        outbox::notify(&db, &outbox::listening(&db).await?, &notices).await?;
    }
    let head = log::append(&db, &batch.new_versions()).await?;
    Ok(Updated { head, outcomes: batch.outcomes })
}

/// Runs the statements that cannot be shared with other links.
async fn write(db: &Db, update: &Update<'_>) -> Result<()> {
    let Update { change, before, after } = update;
    if update.only_spends_visits() {
        db.run("UPDATE links SET visits = $1 WHERE id = $2", &[&after.visits.cast_signed(), &after.id.0]).await?;
    } else {
        links::overwrite(db, before, after).await?;
    }
    if let History::Add { drops_through: through @ 1.., .. } = change.history {
        let sql = "DELETE FROM link_history WHERE link_id = $1 AND version <= $2";
        db.run(sql, &[&after.id.0, &through.cast_signed()]).await?;
    }
    Ok(())
}

/// Writes the history, the granted visits, the complaints and the marks for the index of words, with at most one
/// statement of each kind.
async fn write_beside_links(db: &Db, updates: &[Update<'_>]) -> Result<()> {
    let (mut revisions, mut grants, mut outdated) = (Vec::new(), Vec::new(), Vec::new());
    let (mut without_history, mut without_complaints) = (Vec::new(), Vec::new());
    for Update { change, after, .. } in updates {
        let (id, version) = (after.id.0, after.version.cast_signed());
        match &change.history {
            History::Keep => {}
            History::Add { revision, .. } => revisions.push((id, version, json!(revision).to_string())),
            History::Clear => without_history.push(id),
        }
        grants.extend(change.granted_checks.iter().map(|check| (check.cast_signed(), id, change.at.as_second())));
        outdated.extend(change.outdates_words().then_some((id, version)));
        without_complaints.extend(change.clears_complaints().then_some(id));
    }
    let columns = [
        Column::numbers(&revisions, |&(id, ..)| id),
        Column::numbers(&revisions, |&(_, version, _)| version),
        Column::texts(&revisions, |(.., revision)| revision.clone()),
    ];
    db.insert("link_history (link_id, version, revision)", &columns, "").await?;
    let columns = [
        Column::numbers(&grants, |&(check, ..)| check),
        Column::numbers(&grants, |&(_, id, _)| id),
        Column::numbers(&grants, |&(.., at)| at),
    ];
    db.insert("granted_visits (id, link_id, granted_at)", &columns, "").await?;
    let ((ids, versions), rest) =
        (outdated.into_iter().unzip(), "ON CONFLICT (link_id) DO UPDATE SET version = excluded.version");
    db.insert("stale_words (link_id, version)", &[Column::Numbers(ids), Column::Numbers(versions)], rest).await?;
    for (table, ids) in [("link_history", without_history), ("complaints", without_complaints)] {
        if !ids.is_empty() {
            db.run(&format!("DELETE FROM {table} WHERE link_id = ANY($1::INT8[])"), &[&ids]).await?;
        }
    }
    Ok(())
}
