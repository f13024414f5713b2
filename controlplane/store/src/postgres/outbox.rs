//! The rows of webhooks, and of the messages that wait for them.
//!
//! Whoever adds messages also updates their webhook's row, and is rejected if that has been disabled. So once it is
//! disabled, a later statement finds all the messages that it will ever have.

use async_trait::async_trait;
use carom_engines::postgres::{Column, Db, NOW_MICROS, Transaction};
use carom_engines::random::random_u64;
use carom_engines::{Result, values};
use carom_model::history::Event;
use carom_model::link::{Link, LinkId};
use carom_model::outbox::{Addition, Clicks, Message, Notice, Settlement, Step};
use carom_model::webhooks::Webhook;
use jiff::Timestamp;
use serde_json::json;

use super::spans::{between, for_each, within};
use super::{PostgresStore, PostgresTables, select};
use crate::shared::Shards;
use crate::sql::new_message_name;
use crate::sql::rows::{self, Columns, MESSAGES, WEBHOOKS};
use crate::traits::{Outbox, Put};

#[async_trait]
impl Outbox for PostgresStore {
    async fn add_webhook(&self, hook: Webhook) -> Result<()> {
        // It is not to hear of what happened before it was made.
        self.writer.numberer.number_all().await?;
        let sql = format!(
            "INSERT INTO webhooks (id, owner, for_everyone, url, secret, events, created_at, made_with, position)
            SELECT $1, $2, $3, $4, $5, $6, $7, $8, {NOW_MICROS} WHERE {{gate}} ON CONFLICT DO NOTHING"
        );
        let (for_everyone, events) = (i64::from(hook.for_everyone), json!(hook.events).to_string());
        let Webhook { id, owner, url, secret, created_at, made_with, .. } = hook;
        self.run(&sql, values![id, owner, for_everyone, url, secret, events, created_at, made_with]).await
    }

    async fn webhooks(&self) -> Result<Vec<Webhook>> {
        self.all(&format!("{WEBHOOKS} ORDER BY position"), &[], rows::webhook).await
    }

    async fn remove_webhook(&self, id: String) -> Result<()> {
        self.disable(&id).await?;
        self.run("DELETE FROM webhooks WHERE id = $1", values![id]).await
    }

    async fn queue_clicks(&self, clicks: Vec<(String, Clicks)>, now: Timestamp) -> Result<()> {
        for (hook, clicks) in &clicks {
            // A try fails only if the webhook or its open message has just changed.
            while self.try_to_queue_clicks(hook, clicks, now).await? == Put::Rejected {}
        }
        Ok(())
    }

    async fn announce(&self, event: Event, links: Vec<Link>, at: Timestamp) -> Result<()> {
        loop {
            let hooks = self.database.quick(async |db: Db| listening(&db).await).await?;
            let additions = Addition::of_notices(&hooks, &Notice::about_each(event, &links, at));
            let stored = self.commit(|transaction| {
                self.tables().queue(transaction, &additions);
                transaction
            });
            // A try fails only if a webhook has just been disabled or removed.
            if additions.is_empty() || stored.await? == Put::Stored {
                return Ok(());
            }
        }
    }

    async fn due_webhooks(&self, now_ms: i64) -> Result<Vec<Webhook>> {
        let (mut due, is_due) = (Vec::new(), within("due_ms", &self.shards.spans(0..=now_ms)));
        let sql = format!("SELECT id FROM messages WHERE webhook = $1 AND {is_due} LIMIT 1");
        for hook in self.all(&format!("{WEBHOOKS} WHERE queued > 0 ORDER BY position"), &[], rows::webhook).await? {
            due.extend(self.one(&sql, &[&hook.id], |_| Ok(())).await?.map(|()| hook));
        }
        Ok(due)
    }

    async fn due_messages(&self, webhook: String, now_ms: i64, limit: u32) -> Result<Vec<Message>> {
        let sql = for_each(&self.shards.spans(0..=now_ms), |span| {
            format!("{MESSAGES} WHERE webhook = $1 AND {} ORDER BY due_ms, id LIMIT {limit}", between("due_ms", span))
        });
        let mut messages = self.all(&sql, &[&webhook], message).await?;
        messages.sort_unstable_by_key(|message| (message.due_ms, message.id));
        messages.truncate(limit as usize);
        Ok(messages)
    }

    async fn is_queued(&self, message: i64) -> Result<bool> {
        Ok(self.one("SELECT id FROM messages WHERE id = $1", &[&stored_id(message)], |_| Ok(())).await?.is_some())
    }

    async fn settle(&self, webhook: String, messages: Vec<i64>, settlement: Settlement) -> Result<()> {
        let (ids, mut transaction) =
            (messages.into_iter().map(stored_id).collect::<Vec<_>>(), self.database.transaction());
        let mut counts = "queued = queued";
        match settlement.step {
            Step::Remove { is_given_up } => {
                transaction.run("DELETE FROM messages WHERE id = ANY($1)", values![ids]).returning("weight");
                counts = if is_given_up {
                    "queued = greatest(0, queued - {removed}), dropped = dropped + {removed}"
                } else {
                    "queued = greatest(0, queued - {removed})"
                };
            }
            Step::Delay { due_ms, more_attempts } => {
                let sql = "UPDATE messages SET attempts = attempts + $2, due_ms = $3 WHERE id = ANY($1)";
                transaction.run(sql, values![ids, more_attempts, self.shards.spread(due_ms, random_u64())]);
            }
            Step::Disable => self.disable(&webhook).await?,
        }
        let counts = counts.replace("{removed}", "(SELECT coalesce(sum(weight), 0)::INT8 FROM part0)");
        let sql = format!("UPDATE webhooks SET {counts}, last_error = coalesce($2, last_error) WHERE id = $1");
        transaction.run(&sql, values![webhook, settlement.last_error.map(Option::unwrap_or_default)]);
        self.database.commit(&transaction).await.map(drop)
    }
}

impl PostgresStore {
    /// Deletes the owner's webhooks, and all messages about the owner's links.
    pub(super) async fn remove_messages_and_webhooks(&self, owner: &str) -> Result<()> {
        self.writer.numberer.number_all().await?;
        for hook in self.all("SELECT id FROM webhooks WHERE owner = $1", &[&owner], |row| row.string(0)).await? {
            self.remove_webhook(hook).await?;
        }
        let sql = "SELECT webhook, id FROM messages WHERE owner = $1 ORDER BY webhook";
        let found =
            self.all_slowly(sql, &[&owner], |row| Ok((row.string(0)?, Shards::id_of(row.number(1)?).0))).await?;
        for of_hook in found.chunk_by(|a, b| a.0 == b.0) {
            self.settle(of_hook[0].0.clone(), of_hook.iter().map(|(_, id)| *id).collect(), Settlement::WITHHELD)
                .await?;
        }
        Ok(())
    }

    async fn disable(&self, hook: &str) -> Result<()> {
        let sql = "UPDATE webhooks SET disabled = 1, dropped = dropped + queued, queued = 0 WHERE id = $1";
        self.run(sql, values![hook.to_owned()]).await?;
        self.run("DELETE FROM messages WHERE webhook = $1", values![hook.to_owned()]).await
    }

    async fn try_to_queue_clicks(&self, hook: &str, clicks: &Clicks, now: Timestamp) -> Result<Put> {
        let sql = format!("{WEBHOOKS} WHERE id = $1 AND disabled = 0");
        let Some(found) = self.one(&sql, &[&hook], rows::webhook).await? else { return Ok(Put::Stored) };
        let mut addition = Addition::of_clicks(&found, clicks, now);
        // All messages but the last are full.
        let open = self.open_message(hook, addition.messages.last()).await?;
        let joining = open.and_then(|open| Some((open, addition.messages.pop()?)));
        self.commit(|transaction| {
            self.tables().queue(transaction, &[addition]);
            let Some(((id, most_weight), message)) = joining else { return transaction };
            let sql = "UPDATE messages SET data = data || $2, weight = weight + $3 WHERE id = $1 AND attempts = 0 AND weight <= $4";
            transaction.run(sql, values![id, format!(",{}", message.data), message.weight.cast_signed(), most_weight]).expect(1)
        })
        .await
    }

    /// Returns the stored id of a message that `message` may be appended to, and the most that this may weigh before.
    async fn open_message(&self, hook: &str, message: Option<&Message>) -> Result<Option<(i64, i64)>> {
        let Some((open, event)) = message.and_then(|message| Some((message.may_join()?, message.event.to_json())))
        else {
            return Ok(None);
        };
        let (is_open, most_weight) = (
            within("due_ms", &self.shards.spans(open.due_ms.start..=open.due_ms.end - 1)),
            open.most_weight.cast_signed(),
        );
        let sql = format!(
            "SELECT id FROM messages WHERE webhook = $1 AND {is_open} AND attempts = 0 AND weight <= $2 AND event = $3 LIMIT 1"
        );
        Ok(self.one(&sql, &[&hook, &most_weight, &event], |row| row.number(0)).await?.map(|id| (id, most_weight)))
    }
}

impl PostgresTables {
    /// Rejects the transaction if one of the webhooks has been disabled or removed.
    pub(super) fn queue(&self, transaction: &mut Transaction, additions: &[Addition]) {
        if additions.is_empty() {
            return;
        }
        let sql =
            "UPDATE webhooks SET queued = webhooks.queued + added.queued, dropped = webhooks.dropped + added.dropped
            FROM (SELECT unnest($1) AS id, unnest($2) AS queued, unnest($3) AS dropped) AS added
            WHERE webhooks.id = added.id AND disabled = 0";
        let counts = vec![
            Column::texts(additions, |addition| addition.webhook.clone()),
            Column::numbers(additions, |addition| addition.queued.cast_signed()),
            Column::numbers(additions, |addition| addition.dropped.cast_signed()),
        ];
        transaction.run(sql, Column::into_values(counts)).expect(additions.len());

        let all = || {
            additions.iter().flat_map(|addition| addition.messages.iter().map(|message| (&addition.webhook, message)))
        };
        // The random part keeps two control planes from making the same ids in one millisecond.
        let micros = all().map(|(_, message)| message.at_ms * 1000).max().unwrap_or(0) + (random_u64() % 1000) as i64;
        let new: Vec<_> = all().zip(self.message_ids.take(all().count(), micros)).collect();
        let columns = [
            Column::numbers(&new, |&(_, id)| Shards::stored_id(id)),
            Column::texts(&new, |&((hook, _), _)| hook.clone()),
            Column::texts(&new, |_| new_message_name()),
            Column::texts(&new, |((_, message), _)| message.event.to_json()),
            Column::texts(&new, |((_, message), _)| message.owner.clone()),
            Column::numbers(&new, |((_, message), _)| message.domain.0.into()),
            Column::texts(&new, |((_, message), _)| message.data.clone()),
            Column::numbers(&new, |((_, message), _)| message.weight.cast_signed()),
            Column::numbers(&new, |((_, message), _)| message.at_ms),
            Column::numbers(&new, |&((_, message), id)| {
                self.shards.spread(message.due_ms, Shards::shard_of(id).into())
            }),
        ];
        transaction.insert(
            "messages (id, webhook, name, event, owner, domain, data, weight, at_ms, due_ms)",
            columns,
            "",
        );
    }
}

/// Returns the webhooks that are not disabled.
pub async fn listening(db: &Db) -> Result<Vec<Webhook>> {
    select(db, &format!("{WEBHOOKS} WHERE disabled = 0"), &[], rows::webhook).await
}

/// A message's id is made and stored as a link's is.
fn stored_id(message: i64) -> i64 {
    Shards::stored_id(LinkId(message))
}

fn message(row: &dyn Columns) -> Result<Message> {
    let stored = rows::message(row)?;
    Ok(Message { id: Shards::id_of(stored.id).0, due_ms: Shards::value_of(stored.due_ms), ..stored })
}
