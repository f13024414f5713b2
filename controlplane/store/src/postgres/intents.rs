//! The rows of intents, of their locks, and of the sums of tags.

use async_trait::async_trait;
use carom_engines::postgres::{Column, Db, Transaction};
use carom_engines::{Result, values};
use carom_model::limits::LISTED_TAGS;

use super::writes::leave;
use super::{PostgresStore, claims};
use crate::intents::{Effects, Intent, IntentCommit, IntentKey, IntentState, SqlStore, TagSum, rows};
use crate::shared::Survey;
use crate::traits::{Put, TagCount};

/// The sums that one transaction stores, of all that a migration brings.
const STEP_SUMS: usize = 1000;

#[async_trait]
impl SqlStore for PostgresStore {
    async fn open_intent(&self, intent: &Intent) -> Result<Put> {
        let Intent { key: IntentKey { slot, id }, names } = intent;
        let open = "INSERT INTO intents SELECT $1, $2, 0, $3, $4 WHERE {gate} ON CONFLICT DO NOTHING";
        let locks = [Column::numbers(names, |&name| name), Column::numbers(names, |_| *id)];
        self.commit(|transaction| {
            transaction.run(open, values![*slot, *id, intent.encoded_names(), Vec::<u8>::new()]).expect(1);
            transaction.insert("locks (name, intent)", locks, "")
        })
        .await
    }

    async fn survey_for_intent(&self, keyed: Vec<(String, String)>) -> Result<Survey> {
        let keyed: Vec<_> = keyed.iter().map(|(owner, key)| (owner, key)).collect();
        self.database.quick(async |db: Db| claims::look_for(&db, self.shards, &[], &[], &keyed).await).await
    }

    async fn commit_intent(&self, IntentKey { slot, id }: IntentKey, commit: IntentCommit) -> Result<Put> {
        let (IntentCommit { plan, replies, grants, forgets_grants_before }, tables) = (commit, self.tables());
        tables.drop_old_grants(forgets_grants_before, 1).await?;
        self.commit(|transaction| {
            transaction
                .run("UPDATE intents SET plan = $3 WHERE slot = $1 AND id = $2", values![slot, id, plan])
                .expect(1);
            tables.save_replies(transaction, &replies);
            tables.save_grants(
                transaction,
                &grants,
                "ON CONFLICT (id, link_id) DO UPDATE SET granted_at = excluded.granted_at",
            );
            transaction
        })
        .await
    }

    async fn cancel_intent(&self, intent: &Intent) -> Result<Put> {
        self.commit(|transaction| remove(transaction, intent, "length(plan) = 0")).await
    }

    async fn finish_intent(&self, intent: &Intent, Effects { contents, tags, settled }: Effects) -> Result<Put> {
        loop {
            let unnumbered = self.writer.numberer.prepare(&contents).await?;
            let outcome = self.commit(|transaction| {
                add_tag_sums(remove(transaction, intent, "length(plan) > 0"), &tags);
                if !settled.is_empty() {
                    transaction.run("DELETE FROM complaints WHERE link_id = ANY($1)", values![settled.clone()]);
                }
                leave(transaction, unnumbered.as_ref())
            });
            if outcome.await? == Put::Stored {
                self.writer.number_soon();
                return Ok(Put::Stored);
            } else if self.intent(intent.key).await?.is_none_or(|(_, plan)| plan.is_empty()) {
                return Ok(Put::Rejected);
            }
            // The unnumbered commit's slot was taken, and the next try has another.
        }
    }

    async fn intents(&self) -> Result<Vec<IntentState>> {
        self.all(rows::INTENTS, &[], rows::intent_state).await
    }

    async fn intent(&self, IntentKey { slot, id }: IntentKey) -> Result<Option<(Intent, Vec<u8>)>> {
        self.one(&format!("{} WHERE slot = $1 AND id = $2", rows::PLANS), &[&slot, &id], rows::intent_with_plan).await
    }

    async fn beat(&self, keys: Vec<IntentKey>) -> Result<()> {
        let (slots, ids): (Vec<_>, Vec<_>) = keys.iter().map(|key| (key.slot, key.id)).unzip();
        self.run("UPDATE intents SET beats = beats + 1 WHERE slot = ANY($1) AND id = ANY($2)", values![slots, ids])
            .await
    }

    async fn tag_sums(&self, owner: Option<String>, tag: Option<String>) -> Result<Vec<TagCount>> {
        let whose = if owner.is_some() { "owner = $1" } else { "$1::TEXT = ''" };
        let which = if tag.is_some() { "tag = $2" } else { "tag >= $2" };
        let sql = format!(
            "SELECT tag, owner, links FROM tag_sums WHERE {whose} AND {which} AND links > 0 ORDER BY 1, 2 LIMIT {LISTED_TAGS}"
        );
        self.all_slowly(&sql, &[&owner.unwrap_or_default(), &tag.unwrap_or_default().into_bytes()], rows::tag_sum).await
    }

    async fn replace_tag_sums(&self, sums: Vec<TagSum>) -> Result<()> {
        self.run("DELETE FROM tag_sums WHERE true", values![]).await?;
        for step in sums.chunks(STEP_SUMS) {
            self.commit(|transaction| add_tag_sums(transaction, step)).await?;
        }
        Ok(())
    }

    async fn drop_links(&self) -> Result<()> {
        // `links` is the last, since whoever finds it empty takes all to be.
        for table in ["labels", "claims", "link_history", "link_words", "stale_words", "word_blocks", "links"] {
            self.database.slow(async |db: Db| db.script(&format!("TRUNCATE {table}")).await).await?;
        }
        Ok(())
    }
}

/// Rejects the transaction unless the intent is there, and meets the condition.
fn remove<'a>(
    transaction: &'a mut Transaction,
    Intent { key, names }: &Intent,
    condition: &str,
) -> &'a mut Transaction {
    let sql = format!("DELETE FROM intents WHERE slot = $1 AND id = $2 AND {condition}");
    transaction.run(&sql, values![key.slot, key.id]).expect(1);
    transaction.run("DELETE FROM locks WHERE name = ANY($1) AND intent = $2", values![names.clone(), key.id])
}

fn add_tag_sums<'a>(transaction: &'a mut Transaction, sums: &[TagSum]) -> &'a mut Transaction {
    let columns = [
        Column::bytes(sums, |sum| sum.tag.clone().into_bytes()),
        Column::texts(sums, |sum| sum.owner.clone()),
        Column::numbers(sums, |sum| sum.links),
    ];
    let rest = "ON CONFLICT (owner, tag) DO UPDATE SET links = tag_sums.links + excluded.links";
    transaction.insert("tag_sums (tag, owner, links)", columns, rest)
}
