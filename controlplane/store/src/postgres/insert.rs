//! The transaction that makes links. Insertions that wait at the same time share one.

use std::collections::HashMap;
use std::sync::Arc;

use carom_engines::postgres::{Column, Db, Postgres};
use carom_engines::{EngineError, Result};
use carom_model::claims::{Draft, Holders};
use carom_model::history::Event;
use carom_model::idempotency::SavedReply;
use carom_model::limits::{BATCH_LINKS, WRITES_PER_COMMIT};
use carom_model::link::{Link, LinkId};
use carom_model::outbox::Notice;
use tokio::sync::{Mutex, mpsc, oneshot, watch};

use super::statements::select;
use super::{claims, counters, links, log, outbox};
use crate::sql::{click_sums, rows};
use crate::traits::{Inserted, Insertion, KeyedReply};

pub type Waiting = (Insertion, oneshot::Sender<Result<Inserted>>);

/// Saved replies, by their owner and their `Idempotency-Key`.
type Replies = HashMap<(String, String), SavedReply>;

/// Commits what comes through the queue, until the store is dropped.
pub async fn run(database: Arc<Postgres>, queue: mpsc::Receiver<Waiting>, hints: watch::Sender<()>) {
    let group = Mutex::new(Group { queue, insertions: Vec::new(), replies: Vec::new() });
    while group.lock().await.await_first().await {
        // Those that arrive during the wait for the write lock still get in.
        let together = database
            .write(async |db: Db| {
                let mut group = group.lock().await;
                group.fill();
                insert_all(db, &group.insertions).await
            })
            .await;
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
    let stored: Vec<&Insertion> = insertions
        .iter()
        .zip(&outcomes)
        .filter(|(_, outcome)| **outcome == Inserted::Stored)
        .map(|(one, _)| one)
        .collect();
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
    tokio::try_join!(log::append(db, made), links::insert(db, made), links::add_clicks(db, &sums), count).map(drop)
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
