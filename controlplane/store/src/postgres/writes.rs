//! The transactions that change links and make them. Insertions that wait at the same time share one.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use carom_engines::postgres::{Column, Db, Postgres};
use carom_engines::{EngineError, Progress, Result};
use carom_model::change::{Change, History};
use carom_model::claims::{Draft, Holders};
use carom_model::history::Event;
use carom_model::idempotency::SavedReply;
use carom_model::limits::{BATCH_LINKS, QUEUE_TIMEOUT, WRITES_PER_COMMIT};
use carom_model::link::{Link, LinkId};
use carom_model::outbox::Notice;
use futures_util::future::try_join_all;
use serde_json::json;
use tokio::sync::{Mutex, mpsc, oneshot, watch};

use super::reads::granted_visits;
use super::{PostgresStore, claims, counters, feed, links, outbox, select};
use crate::sql::{Batch, FORGOTTEN_REPLIES, Update, click_sums, forgets_grants_before, rows};
use crate::traits::{Inserted, Insertion, KeyedReply, LinkWrites, Updated};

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
    let ids: Vec<_> = changes.iter().map(|change| change.old.id).collect();
    let (stored, granted) = tokio::try_join!(links::by_ids(&db, &ids), try_join_all(granted))?;
    let batch = Batch::new(changes, stored, &granted);
    let writes: Vec<_> = batch.updates.iter().map(|update| write(&db, update)).collect();
    tokio::try_join!(try_join_all(writes), write_beside_links(&db, &batch.updates))?;
    links::add_clicks(&db, &batch.click_sums()).await?;
    let notices = batch.notices();
    if !notices.is_empty() {
        outbox::notify(&db, &outbox::listening(&db).await?, &notices).await?;
    }
    let head = feed::append(&db, &batch.new_versions()).await?;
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
    let (ids, versions, revisions) = revisions.into_iter().collect();
    let columns = [Column::Numbers(ids), Column::Numbers(versions), Column::Texts(revisions)];
    db.insert("link_history (link_id, version, revision)", &columns, "").await?;
    let (checks, ids, seconds) = grants.into_iter().collect();
    db.insert("granted_visits (id, link_id, granted_at)", &[checks, ids, seconds].map(Column::Numbers), "").await?;
    let (ids, versions) = outdated.into_iter().collect();
    let rest = "ON CONFLICT (link_id) DO UPDATE SET version = excluded.version";
    db.insert("stale_words (link_id, version)", &[Column::Numbers(ids), Column::Numbers(versions)], rest).await?;
    for (table, ids) in [("link_history", without_history), ("complaints", without_complaints)] {
        if !ids.is_empty() {
            db.run(&format!("DELETE FROM {table} WHERE link_id = ANY($1::INT8[])"), &[&ids]).await?;
        }
    }
    Ok(())
}

pub type Waiting = (Insertion, oneshot::Sender<Result<Inserted>>);

/// Saved replies, by their owner and their `Idempotency-Key`.
type Replies = HashMap<(String, String), SavedReply>;

/// Commits what comes through the queue, until the store is dropped.
pub async fn insert_in_groups(database: Arc<Postgres>, queue: mpsc::Receiver<Waiting>, hints: watch::Sender<()>) {
    let group = Mutex::new(Group { queue, insertions: Vec::new(), replies: Vec::new() });
    while group.lock().await.await_first().await {
        // Those that arrive during the wait for the write lock still get in.
        let fill_and_insert = async |db: Db| {
            let mut group = group.lock().await;
            group.fill();
            insert_all(db, &group.insertions).await
        };
        let together = database.write(fill_and_insert).await;
        let mut group = group.lock().await;
        let outcomes = match together {
            Ok(all) => all.into_iter().map(Ok).collect(),
            // One of them may be at fault, so each is tried by itself.
            Err(EngineError::Failed(_)) if group.insertions.len() > 1 => {
                let mut outcomes = Vec::new();
                for one in group.insertions.chunks(1) {
                    outcomes.push(database.write(|db| insert_all(db, one)).await.map(|mut only| only.remove(0)));
                }
                outcomes
            }
            Err(error) => group.insertions.iter().map(|_| Err(error.clone())).collect::<Vec<_>>(),
        };
        group.insertions.clear();
        group.replies.drain(..).zip(outcomes).for_each(|(reply, outcome)| _ = reply.send(outcome));
        hints.send_replace(());
    }
}

/// The insertions of one transaction.
struct Group {
    queue: mpsc::Receiver<Waiting>,
    insertions: Vec<Insertion>,
    replies: Vec<oneshot::Sender<Result<Inserted>>>,
}

impl Group {
    /// Returns false once the store has been dropped.
    async fn await_first(&mut self) -> bool {
        while self.insertions.is_empty() {
            let Some(first) = self.queue.recv().await else { return false };
            self.add(first);
        }
        // Should the write lock never come, these fail together, and not one after the other.
        self.fill();
        true
    }

    fn fill(&mut self) {
        let mut links: usize = self.insertions.iter().map(|insertion| insertion.drafts.len()).sum();
        while links < BATCH_LINKS
            && self.insertions.len() < WRITES_PER_COMMIT
            && let Ok(next) = self.queue.try_recv()
        {
            links += next.0.drafts.len();
            self.add(next);
        }
    }

    /// Leaves out an insertion whose caller has given up, since nobody would learn of its links.
    fn add(&mut self, (insertion, reply): Waiting) {
        if !reply.is_closed() {
            self.insertions.push(insertion);
            self.replies.push(reply);
        }
    }
}

async fn insert_all(db: Db, insertions: &[Insertion]) -> Result<Vec<Inserted>> {
    let drafts: Vec<&Draft> = insertions.iter().flat_map(|insertion| insertion.drafts.iter()).collect();
    let (candidates, replies, last_id, hooks) = tokio::try_join!(
        claims::candidates(&db, &drafts),
        saved_replies(&db, insertions),
        counters::read(&db, counters::LINKS),
        outbox::listening(&db)
    )?;
    let (outcomes, made) = decide(insertions, &candidates, replies, LinkId(last_id));
    let stored = insertions.iter().zip(&outcomes).filter(|(_, outcome)| **outcome == Inserted::Stored);
    let stored: Vec<&Insertion> = stored.map(|(insertion, _)| insertion).collect();
    let mut notices = Vec::new();
    for Insertion { drafts, at, .. } in stored.iter().filter(|insertion| insertion.notifies) {
        notices.extend(drafts.iter().map(|draft| Notice { event: Event::Created, link: &draft.link, at: *at }));
    }
    tokio::try_join!(store_links(&db, &made), save_replies(&db, &stored), outbox::notify(&db, &hooks, &notices))?;
    Ok(outcomes)
}

/// Returns the outcome of each insertion, and the links to store. Each insertion finds the earlier ones as if they had
/// been committed before it.
fn decide(
    insertions: &[Insertion],
    candidates: &[Link],
    mut replies: Replies,
    last_id: LinkId,
) -> (Vec<Inserted>, Vec<Link>) {
    let (mut made, mut outcomes, mut ids) = (vec![Vec::new(); insertions.len()], Vec::new(), last_id.0 + 1..);
    let mut holders = Holders::new(insertions.iter().flat_map(|insertion| insertion.drafts.iter()), candidates);
    for (Insertion { drafts, reply, .. }, own) in insertions.iter().zip(&mut made) {
        let name = reply.as_ref().map(|reply| (reply.owner.clone(), reply.key.clone()));
        let held = claims::among(&holders, drafts);
        outcomes.push(if let Some(saved) = name.as_ref().and_then(|name| replies.get(name)) {
            Inserted::KeyUsed(saved.clone())
        } else if !held.is_empty() {
            Inserted::Held(held)
        } else {
            own.extend(drafts.iter().zip(&mut ids).map(|(draft, id)| Link { id: LinkId(id), ..draft.link.clone() }));
            holders.extend(&*own);
            replies.extend(name.zip(reply.as_ref().and_then(|reply| reply.to_save.clone())));
            Inserted::Stored
        });
    }
    drop(holders);
    (outcomes, made.into_iter().flatten().collect())
}

async fn store_links(db: &Db, made: &[Link]) -> Result<()> {
    if made.is_empty() {
        return Ok(());
    }
    let (count, sums) = (counters::add(db, counters::LINKS, made.len() as i64), click_sums([], made));
    tokio::try_join!(feed::append(db, made), links::insert(db, made), links::add_clicks(db, &sums), count).map(drop)
}

async fn saved_replies(db: &Db, insertions: &[Insertion]) -> Result<Replies> {
    let (mut keys_by_owner, mut replies) = (HashMap::<&str, Vec<&str>>::new(), Replies::new());
    for KeyedReply { owner, key, .. } in insertions.iter().filter_map(|insertion| insertion.reply.as_ref()) {
        keys_by_owner.entry(owner).or_default().push(key);
    }
    for (owner, keys) in keys_by_owner {
        let sql = "SELECT fingerprint, reply, key FROM idempotency_keys WHERE owner = $1 AND key = ANY($2::TEXT[])";
        let found = select(db, sql, &[&owner, &keys], |row| Ok((row.string(2)?, rows::saved_reply(row)?))).await?;
        replies.extend(found.into_iter().map(|(key, saved)| ((owner.to_owned(), key), saved)));
    }
    Ok(replies)
}

async fn save_replies(db: &Db, stored: &[&Insertion]) -> Result<()> {
    let mut replies = Vec::new();
    for Insertion { reply, at, .. } in stored {
        if let Some(KeyedReply { owner, key, to_save: Some(saved) }) = reply {
            replies.push((owner, key, saved, at.as_second()));
        }
    }
    let columns = [
        Column::texts(&replies, |&(owner, ..)| owner.clone()),
        Column::texts(&replies, |&(_, key, ..)| key.clone()),
        Column::bytes(&replies, |(_, _, saved, _)| saved.fingerprint.to_vec()),
        Column::texts(&replies, |(_, _, saved, _)| saved.results.clone()),
        Column::numbers(&replies, |&(.., at)| at),
    ];
    db.insert("idempotency_keys (owner, key, fingerprint, reply, created_at)", &columns, "").await
}
