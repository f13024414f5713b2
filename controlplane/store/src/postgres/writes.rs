//! The transactions that make and change links. `shared/` decides what goes into them.

use std::collections::HashSet;
use std::sync::atomic::Ordering::SeqCst;

use async_trait::async_trait;
use carom_engines::postgres::{Column, Db, Transaction};
use carom_engines::random::random_u64;
use carom_engines::{Progress, Result, values};
use carom_model::change::{Change, History};
use carom_model::claims::ClaimName;
use carom_model::feed::ChangesQuery;
use carom_model::link::Link;
use futures_util::future::try_join_all;
use serde_json::json;

use super::reads::granted_visits;
use super::spans::{Walk, along, within};
use super::{PostgresStore, PostgresTables, claims, commit, links, log};
use crate::shared::{Backlog, LogReading, NewLinks, NewReply, Numbering, Shards, Survey, Tables, Unnumbered};
use crate::sql::{FORGOTTEN_REPLIES, Grant, Update, forgets_grants_before};
use crate::traits::{Inserted, Insertion, LinkWrites, Put, Updated};

/// How long a granted visit may outlast its time before a process that grants more drops it.
const GRANTS_DROPPED_EVERY_SECONDS: i64 = 10;

#[async_trait]
impl LinkWrites for PostgresStore {
    async fn insert(&self, insertion: Insertion) -> Result<Inserted> {
        self.writer.insert(insertion).await
    }

    async fn update(&self, changes: Vec<Change>) -> Result<Updated> {
        self.tables().drop_old_grants(forgets_grants_before(&changes), GRANTS_DROPPED_EVERY_SECONDS).await?;
        self.writer.update(&changes).await
    }

    async fn forget_replies(&self, before: i64) -> Result<Progress> {
        let (select, spans) = (along("idempotency_keys", "created_at"), self.shards.spans(0..=before - 1));
        let walk = Walk { select: &select, values: &[], unspread: Shards::value_of, is_rising: true };
        let oldest = self.database.slow(async |db: Db| walk.first(&db, &spans, FORGOTTEN_REPLIES as usize).await);
        let Some(through) = oldest.await?.pop() else { return Ok(Progress::Done) };
        let sql =
            format!("DELETE FROM idempotency_keys WHERE {}", within("created_at", &self.shards.spans(0..=through)));
        self.run(&sql, values![]).await.map(|()| Progress::More)
    }
}

#[async_trait]
impl Tables for PostgresTables {
    async fn survey(&self, insertions: &[Insertion], names: &[ClaimName]) -> Result<Survey> {
        self.database.quick(|db| claims::survey(db, self.shards, insertions, names)).await
    }

    async fn insert(&self, NewLinks { links, claims, replies, unnumbered }: &NewLinks<'_>) -> Result<Put> {
        let turns = [
            Column::numbers(claims, |claim| claim.name.0),
            Column::numbers(claims, |claim| claim.turn),
            Column::numbers(claims, |claim| claim.link.0),
        ];
        commit(&self.database, |transaction| {
            self.save_replies(transaction, replies);
            transaction.insert("claims (name, turn, link_id)", turns, "");
            leave(links::insert(transaction, links), unnumbered.as_ref())
        })
        .await
    }

    async fn update(&self, updates: &[Update<'_>], unnumbered: Option<&Unnumbered>) -> Result<Put> {
        commit(&self.database, |all| {
            leave(self.write_beside_links(links::overwrite(all, updates), updates), unnumbered)
        })
        .await
    }

    async fn current(&self, changes: &[Change]) -> Result<(Vec<Link>, Vec<HashSet<u64>>)> {
        // A grant that is past its time may be what has been in the way.
        self.drop_old_grants(forgets_grants_before(changes), 1).await?;
        let ids: Vec<_> = changes.iter().map(|change| change.old.id).collect();
        let read = async |db: Db| {
            let granted: Vec<_> = changes
                .iter()
                .map(|change| granted_visits(&db, change.old.id, &change.granted_checks, i64::MIN))
                .collect();
            tokio::try_join!(links::by_ids(&db, &ids), try_join_all(granted))
        };
        self.database.quick(read).await
    }

    async fn backlog(&self) -> Result<Backlog> {
        self.database.quick(log::backlog).await
    }

    async fn number(&self, numbering: &Numbering) -> Result<Put> {
        self.commit_numbering(numbering).await
    }

    async fn read_log(&self, query: &ChangesQuery) -> Result<LogReading> {
        self.database.quick(|db| log::read(db, self.shards, query)).await
    }
}

/// Adds the row that the numbering will find.
pub fn leave<'a>(transaction: &'a mut Transaction, unnumbered: Option<&Unnumbered>) -> &'a mut Transaction {
    let Some(Unnumbered { slot, id, contents }) = unnumbered.cloned() else { return transaction };
    transaction.run("INSERT INTO unnumbered SELECT $1, $2, $3 WHERE {gate}", values![slot, id, contents])
}

impl PostgresTables {
    pub(super) fn save_replies(&self, transaction: &mut Transaction, replies: &[NewReply]) {
        let columns = [
            Column::texts(replies, |reply| reply.owner.clone()),
            Column::texts(replies, |reply| reply.key.clone()),
            Column::bytes(replies, |reply| reply.saved.fingerprint.to_vec()),
            Column::texts(replies, |reply| reply.saved.results.clone()),
            Column::numbers(replies, |reply| self.shards.spread(reply.created_at, random_u64())),
        ];
        transaction.insert("idempotency_keys (owner, key, fingerprint, reply, created_at)", columns, "");
    }

    /// `rest` is the end of the statement.
    pub(super) fn save_grants(&self, transaction: &mut Transaction, grants: &[Grant], rest: &str) {
        let columns = [
            Column::numbers(grants, |grant| grant.check.cast_signed()),
            Column::numbers(grants, |grant| grant.link.0),
            Column::numbers(grants, |grant| self.shards.spread(grant.at, grant.check)),
        ];
        transaction.insert("granted_visits (id, link_id, granted_at)", columns, rest);
    }

    /// Drops the visits that were granted before that second, unless that was done less than `seconds` before.
    pub(super) async fn drop_old_grants(&self, before: Option<i64>, seconds: i64) -> Result<()> {
        let Some(before) = before else { return Ok(()) };
        let is_due = |last: i64| (before - last >= seconds).then_some(before);
        if self.grants_dropped_before.fetch_update(SeqCst, SeqCst, is_due).is_ok() {
            let sql = format!(
                "DELETE FROM granted_visits WHERE {}",
                within("granted_at", &self.shards.spans(0..=before - 1))
            );
            commit(&self.database, |transaction| transaction.run(&sql, values![])).await?;
        }
        Ok(())
    }

    /// Writes the history, the granted visits, the complaints and the marks for the index of words.
    fn write_beside_links<'a>(&self, transaction: &'a mut Transaction, updates: &[Update<'_>]) -> &'a mut Transaction {
        let (mut revisions, mut outdated) = (Vec::new(), Vec::new());
        let (mut without_history, mut without_complaints) = (Vec::new(), Vec::new());
        for Update { change, after, .. } in updates {
            let (id, version) = (Shards::stored_id(after.id), after.version.cast_signed());
            match &change.history {
                History::Keep => {}
                History::Add { revision, drops_through } => {
                    revisions.push((id, version, json!(revision).to_string()));
                    if *drops_through > 0 {
                        let sql = "DELETE FROM link_history WHERE link_id = $1 AND version <= $2";
                        transaction.run(sql, values![id, drops_through.cast_signed()]);
                    }
                }
                History::Clear => without_history.push(id),
            }
            outdated.extend(change.outdates_words().then_some((id, version)));
            without_complaints.extend(change.clears_complaints().then_some(after.id.0));
        }
        let (ids, versions, revisions) = revisions.into_iter().collect();
        let columns = [Column::Numbers(ids), Column::Numbers(versions), Column::Texts(revisions)];
        transaction.insert("link_history (link_id, version, revision)", columns, "");
        self.save_grants(transaction, &Grant::all_in(updates), "");
        let (ids, versions) = outdated.into_iter().collect();
        let rest = "ON CONFLICT (link_id) DO UPDATE SET version = excluded.version";
        transaction.insert("stale_words (link_id, version)", [ids, versions].map(Column::Numbers), rest);
        for (table, ids) in [("link_history", without_history), ("complaints", without_complaints)] {
            if !ids.is_empty() {
                transaction.run(&format!("DELETE FROM {table} WHERE link_id = ANY($1)"), values![ids]);
            }
        }
        transaction
    }
}
