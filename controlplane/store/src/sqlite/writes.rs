//! The transactions that make and change links. Each also adds to the change log and to the webhooks' queues.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use carom_engines::sqlite::Database;
use carom_engines::{EngineError, Progress, Result};
use carom_model::change::{Change, History};
use carom_model::claims::Holders;
use carom_model::history::Event;
use carom_model::idempotency::SavedReply;
use carom_model::limits::RETIRED_HASHES;
use carom_model::outbox::Notice;
use rusqlite::Connection;

use super::claims::Codes;
use super::reads::granted_visits;
use super::statements::Statements;
use super::{SqliteStore, claims, feed, links, outbox, reuse};
use crate::groups::Groups;
use crate::shared::NewReply;
use crate::sql::{Batch, ClickSum, FORGOTTEN_REPLIES, Grant, Update, click_sums, forgets_grants_before, rows};
use crate::traits::{Inserted, Insertion, KeyedReply, LinkWrites, Updated};

#[async_trait]
impl LinkWrites for SqliteStore {
    async fn insert(&self, insertion: Insertion) -> Result<Inserted> {
        self.insertions.insert(insertion).await
    }

    async fn update(&self, changes: Vec<Change>) -> Result<Updated> {
        self.database.write(move |db| update(db, &changes)).await
    }

    async fn forget_replies(&self, before: i64) -> Result<Progress> {
        let sql =
            "DELETE FROM idempotency_keys WHERE id < (SELECT min(id) FROM idempotency_keys) + ? AND created_at < ?";
        Ok(Progress::more_if(self.run(sql, [FORGOTTEN_REPLIES, before]).await? > 0))
    }
}

/// Commits what comes through the queue, until its sender is dropped.
pub async fn commit_in_groups(database: Arc<Database>, mut groups: Groups, waiting_hashes: i64) {
    while let Some(group) = groups.next().await {
        group.answer(|insertions| database.write(move |db| insert_all(db, &insertions, waiting_hashes))).await;
    }
}

/// The insertions are written together, unless one meets an earlier one. Then all before it are written first.
fn insert_all(db: &Connection, mut insertions: &[Insertion], waiting_hashes: i64) -> Result<Vec<Inserted>> {
    let (codes, mut outcomes) = (Codes::of(db)?, Vec::with_capacity(insertions.len()));
    while !insertions.is_empty() {
        let (independent, rest) = insertions.split_at(count_independent(insertions));
        reuse::catch_up(db)?;
        let mut stored = Vec::new();
        for insertion in independent {
            let outcome = decide(db, &codes, insertion)?;
            stored.extend((outcome == Inserted::Stored).then_some(insertion));
            outcomes.push(outcome);
        }
        if !stored.is_empty() {
            reuse::sweep(db, waiting_hashes)?;
            store(db, &codes, &stored)?;
        }
        insertions = rest;
    }
    Ok(outcomes)
}

/// Counts the first insertions, up to one that an earlier one may be in the way of.
fn count_independent(insertions: &[Insertion]) -> usize {
    if insertions.len() == 1 {
        return 1;
    }
    let mut holders = Holders::new(insertions.iter().flat_map(|insertion| insertion.drafts.iter()), []);
    let mut keys = HashSet::new();
    let meets_earlier = |insertion| {
        let Insertion { drafts, reply, .. }: &Insertion = insertion;
        let is_held = drafts.iter().any(|draft| holders.conflict(draft).is_some());
        holders.extend(drafts.iter().map(|draft| &draft.link));
        is_held || reply.as_ref().is_some_and(|reply| !keys.insert((&reply.owner, &reply.key)))
    };
    insertions.iter().position(meets_earlier).unwrap_or(insertions.len())
}

fn decide(db: &Connection, codes: &Codes<'_>, Insertion { drafts, reply, .. }: &Insertion) -> Result<Inserted> {
    if let Some(KeyedReply { owner, key, .. }) = reply
        && let Some(saved) = saved_reply(db, owner, key)?
    {
        return Ok(Inserted::KeyUsed(saved));
    }
    let holders = claims::holders(codes, drafts)?;
    Ok(if holders.is_empty() { Inserted::Stored } else { Inserted::Held(holders) })
}

fn store(db: &Connection, codes: &Codes<'_>, insertions: &[&Insertion]) -> Result<()> {
    let (mut made, mut notices) = (Vec::new(), Vec::new());
    for &&Insertion { ref drafts, ref reply, notifies, at } in insertions {
        let links = drafts.iter().map(|draft| &draft.link);
        made.extend(links.clone());
        notices.extend(links.filter(|_| notifies).map(|link| Notice { event: Event::Created, link, at }));
        if let Some(KeyedReply { owner, key, to_save: Some(saved) }) = reply.clone() {
            save_reply(db, &NewReply { owner, key, saved, created_at: at.as_second() })?;
        }
    }
    claims::insert(codes, &made)?;
    add_clicks(db, click_sums([], made.iter().copied()))?;
    feed::append(db, &made)?;
    outbox::notify(db, &notices)
}

fn update(db: &Connection, changes: &[Change]) -> Result<Updated> {
    drop_old_grants(db, forgets_grants_before(changes))?;
    let granted = changes.iter().map(|change| granted_visits(db, change.old.id, &change.granted_checks, i64::MIN));
    let ids: Vec<_> = changes.iter().map(|change| change.old.id).collect();
    let batch = Batch::new(changes, links::by_ids(db, &ids)?, &granted.collect::<Result<Vec<_>>>()?);
    batch.updates.iter().try_for_each(|update| write(db, update))?;
    save_grants(db, &Grant::all_in(&batch.updates))?;
    reuse::drop_retired(db, RETIRED_HASHES)?;
    add_clicks(db, batch.click_sums())?;
    outbox::notify(db, &batch.notices())?;
    let new_versions = batch.new_versions();
    let head = (!new_versions.is_empty()).then(|| feed::append(db, &new_versions)).transpose()?;
    Ok(Updated { head, outcomes: batch.outcomes })
}

/// Writes the link, and the rows that belong to it alone.
fn write(db: &Connection, update: &Update<'_>) -> Result<()> {
    let Update { change, before, after } = update;
    let (id, version) = (after.id.0, after.version.cast_signed());
    if update.only_spends_visits() {
        db.run("UPDATE links SET visits = ? WHERE id = ?", [after.visits.cast_signed(), id])?;
    } else {
        links::overwrite(db, before, after)?;
        reuse::change(db, before, after)?;
    }
    match &change.history {
        History::Keep => {}
        History::Add { revision, drops_through } => {
            db.run(
                "INSERT INTO link_history VALUES (?, ?, ?)",
                (id, version, serde_json::to_string(revision).map_err(EngineError::failed)?),
            )?;
            if *drops_through > 0 {
                db.run(
                    "DELETE FROM link_history WHERE link_id = ? AND version <= ?",
                    [id, drops_through.cast_signed()],
                )?;
            }
        }
        History::Clear => _ = db.run("DELETE FROM link_history WHERE link_id = ?", [id])?,
    }
    if change.clears_complaints() {
        db.run("DELETE FROM complaints WHERE link_id = ?", [id])?;
    }
    if change.outdates_words() {
        db.run("REPLACE INTO stale_words (link_id, version) VALUES (?, ?)", [id, version])?;
    }
    Ok(())
}

pub fn add_clicks(db: &Connection, sums: Vec<ClickSum>) -> Result<()> {
    let sql = "INSERT INTO imported_clicks VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET clicks = clicks + ?4";
    sums.iter().try_for_each(|sum| db.run(sql, (&sum.tag, &sum.owner, sum.domain, sum.clicks)).map(drop))
}

pub fn saved_reply(db: &Connection, owner: &str, key: &str) -> Result<Option<SavedReply>> {
    db.one(
        "SELECT fingerprint, reply FROM idempotency_keys WHERE owner = ? AND key = ?",
        (owner, key),
        rows::saved_reply,
    )
}

pub fn save_reply(db: &Connection, NewReply { owner, key, saved, created_at }: &NewReply) -> Result<()> {
    let sql = "INSERT INTO idempotency_keys (owner, key, fingerprint, created_at, reply) VALUES (?, ?, ?, ?, ?)";
    db.run(sql, (owner, key, saved.fingerprint, created_at, &saved.results)).map(drop)
}

pub fn save_grants(db: &Connection, grants: &[Grant]) -> Result<()> {
    let sql = "INSERT INTO granted_visits VALUES (?, ?, ?)";
    grants.iter().try_for_each(|grant| db.run(sql, [grant.check.cast_signed(), grant.link.0, grant.at]).map(drop))
}

pub fn drop_old_grants(db: &Connection, before: Option<i64>) -> Result<()> {
    before
        .into_iter()
        .try_for_each(|second| db.run("DELETE FROM granted_visits WHERE granted_at < ?", [second]).map(drop))
}
