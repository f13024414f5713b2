//! The rows of webhooks, and of the messages that wait for them.

use async_trait::async_trait;
use carom_engines::Result;
use carom_engines::postgres::{Column, Db};
use carom_model::outbox::{Addition, Clicks, Message, Notice, Settlement, Step};
use carom_model::webhooks::Webhook;
use jiff::Timestamp;
use serde_json::json;

use super::{PostgresStore, counters, select};
use crate::sql::new_message_name;
use crate::sql::rows::{self, MESSAGES, WEBHOOKS};
use crate::traits::Outbox;

#[async_trait]
impl Outbox for PostgresStore {
    async fn add_webhook(&self, hook: Webhook) -> Result<()> {
        let sql = "INSERT INTO webhooks (id, owner, for_everyone, url, secret, events, created_at, position, made_with)
            VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) ON CONFLICT DO NOTHING";
        let Webhook { id, owner, url, secret, created_at, made_with, .. } = &hook;
        let (for_everyone, events) = (i64::from(hook.for_everyone), json!(hook.events).to_string());
        let add = async |db: Db| {
            let position = counters::add(&db, counters::POSITION, 1).await?;
            db.run(sql, &[id, owner, &for_everyone, url, secret, &events, created_at, &position, made_with]).await
        };
        self.write(add).await.map(drop)
    }

    async fn webhooks(&self) -> Result<Vec<Webhook>> {
        self.all(&format!("{WEBHOOKS} ORDER BY position"), &[], rows::webhook).await
    }

    async fn remove_webhook(&self, id: String) -> Result<()> {
        self.write(async |db: Db| remove(&db, &id).await).await
    }

    async fn queue_clicks(&self, clicks: Vec<(String, Clicks)>, now: Timestamp) -> Result<()> {
        let queue = async |db: Db| {
            for (id, clicks) in &clicks {
                let found = select(&db, &format!("{WEBHOOKS} WHERE id = $1"), &[id], rows::webhook).await?.pop();
                if let Some(hook) = found {
                    add(&db, &Addition::of_clicks(&hook, clicks, now)).await?;
                }
            }
            Ok(())
        };
        self.write(queue).await
    }

    async fn due_webhooks(&self, now_ms: i64) -> Result<Vec<Webhook>> {
        let mut due = Vec::new();
        for hook in self.all(&format!("{WEBHOOKS} WHERE queued > 0 ORDER BY position"), &[], rows::webhook).await? {
            let sql = "SELECT id FROM messages WHERE webhook = $1 AND due_ms <= $2 LIMIT 1";
            due.extend(self.one(sql, &[&hook.id, &now_ms], |_| Ok(())).await?.map(|()| hook));
        }
        Ok(due)
    }

    async fn due_messages(&self, webhook: String, now_ms: i64, limit: u32) -> Result<Vec<Message>> {
        let sql = format!("{MESSAGES} WHERE webhook = $1 AND due_ms <= $2 ORDER BY due_ms, id LIMIT $3");
        self.all(&sql, &[&webhook, &now_ms, &i64::from(limit)], rows::message).await
    }

    async fn is_queued(&self, message: i64) -> Result<bool> {
        Ok(self.one("SELECT id FROM messages WHERE id = $1", &[&message], |_| Ok(())).await?.is_some())
    }

    async fn settle(&self, webhook: String, messages: Vec<i64>, settlement: Settlement) -> Result<()> {
        self.write(|db| settle(db, &webhook, &messages, &settlement)).await
    }
}

/// Returns the webhooks that are not disabled.
pub async fn listening(db: &Db) -> Result<Vec<Webhook>> {
    select(db, &format!("{WEBHOOKS} WHERE disabled = 0"), &[], rows::webhook).await
}

/// Queues a message for each of `hooks` that wants to hear of each notice.
pub async fn notify(db: &Db, hooks: &[Webhook], notices: &[Notice<'_>]) -> Result<()> {
    for addition in Addition::of_notices(hooks, notices) {
        add(db, &addition).await?;
    }
    Ok(())
}

/// Deletes the owner's webhooks, and all messages about the owner's links.
pub async fn remove_owner(db: &Db, owner: &str) -> Result<()> {
    for hook in db.all::<String>("SELECT id FROM webhooks WHERE owner = $1", &[&owner]).await? {
        remove(db, &hook).await?;
    }
    let sql = "SELECT webhook, sum(weight)::INT8 FROM messages WHERE owner = $1 GROUP BY webhook";
    for (hook, weight) in select(db, sql, &[&owner], |row| Ok((row.string(0)?, row.number(1)?))).await? {
        add_to_counts(db, &hook, -weight, 0).await?;
    }
    db.run("DELETE FROM messages WHERE owner = $1", &[&owner]).await.map(drop)
}

async fn remove(db: &Db, hook: &str) -> Result<()> {
    db.run("DELETE FROM webhooks WHERE id = $1", &[&hook]).await?;
    db.run("DELETE FROM messages WHERE webhook = $1", &[&hook]).await.map(drop)
}

async fn add(db: &Db, Addition { webhook, messages, queued, dropped }: &Addition) -> Result<()> {
    add_to_counts(db, webhook, queued.cast_signed(), dropped.cast_signed()).await?;
    let mut new = Vec::new();
    for message in messages {
        if let Some(id) = open_message(db, webhook, message).await? {
            let sql = "UPDATE messages SET data = data || $2::TEXT, weight = weight + $3 WHERE id = $1";
            db.run(sql, &[&id, &format!(",{}", message.data), &message.weight.cast_signed()]).await?;
        } else {
            new.push(message);
        }
    }
    if new.is_empty() {
        return Ok(());
    }
    let last = counters::add(db, counters::MESSAGES, new.len() as i64).await?;
    let columns = [
        Column::Numbers((last + 1 - new.len() as i64..=last).collect()),
        Column::texts(&new, |_| webhook.clone()),
        Column::texts(&new, |_| new_message_name()),
        Column::texts(&new, |message| message.event.to_json()),
        Column::texts(&new, |message| message.owner.clone()),
        Column::numbers(&new, |message| message.domain.0.into()),
        Column::texts(&new, |message| message.data.clone()),
        Column::numbers(&new, |message| message.weight.cast_signed()),
        Column::numbers(&new, |message| message.at_ms),
        Column::numbers(&new, |message| message.due_ms),
    ];
    db.insert("messages (id, webhook, name, event, owner, domain, data, weight, at_ms, due_ms)", &columns, "").await
}

/// Returns the id of a stored message that `message` may be appended to.
async fn open_message(db: &Db, hook: &str, message: &Message) -> Result<Option<i64>> {
    let Some(open) = message.may_join() else { return Ok(None) };
    let sql = "SELECT id FROM messages
        WHERE webhook = $1 AND due_ms >= $2 AND due_ms < $3 AND attempts = 0 AND weight <= $4 AND event = $5 LIMIT 1";
    let (most_weight, event) = (open.most_weight.cast_signed(), message.event.to_json());
    db.one(sql, &[&hook, &open.due_ms.start, &open.due_ms.end, &most_weight, &event]).await
}

async fn add_to_counts(db: &Db, hook: &str, queued: i64, dropped: i64) -> Result<()> {
    let sql = "UPDATE webhooks SET queued = queued + $2, dropped = dropped + $3 WHERE id = $1";
    db.run(sql, &[&hook, &queued, &dropped]).await.map(drop)
}

async fn settle(db: Db, hook: &str, messages: &[i64], settlement: &Settlement) -> Result<()> {
    match settlement.step {
        Step::Remove { is_given_up } => {
            let sql = "DELETE FROM messages WHERE id = ANY($1::INT8[]) RETURNING weight";
            let weight: i64 = db.all::<i64>(sql, &[&messages]).await?.into_iter().sum();
            add_to_counts(&db, hook, -weight, if is_given_up { weight } else { 0 }).await?;
        }
        Step::Delay { due_ms, more_attempts } => {
            let sql = "UPDATE messages SET attempts = attempts + $2, due_ms = $3 WHERE id = ANY($1::INT8[])";
            db.run(sql, &[&messages, &more_attempts, &due_ms]).await?;
        }
        Step::Disable => {
            let sql = "UPDATE webhooks SET disabled = 1, dropped = dropped + queued, queued = 0 WHERE id = $1";
            db.run(sql, &[&hook]).await?;
            db.run("DELETE FROM messages WHERE webhook = $1", &[&hook]).await?;
        }
    }
    if let Some(cause) = &settlement.last_error {
        let cause = cause.as_deref().unwrap_or_default();
        db.run("UPDATE webhooks SET last_error = $1 WHERE id = $2", &[&cause, &hook]).await?;
    }
    Ok(())
}
