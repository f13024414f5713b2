//! The rows of webhooks, and of the messages that wait for them.

use async_trait::async_trait;
use carom_link::DomainId;
use jiff::Timestamp;
use tokio_postgres::Row;

use super::{PostgresStore, counters, damaged, unsigned};
use crate::engines::{Column, Db};
use crate::keys::Role;
use crate::limits::{CLICK_MESSAGE_AGE, CLICK_MESSAGE_CLICKS, WEBHOOK_QUEUE};
use crate::links::{Event, Link};
use crate::store::Result;
use crate::webhooks::{Message, Outbox, Outcome, QueuedClicks, SEALED_MS, Webhook, link_data, message_name};

const SELECT: &str = "SELECT id, owner, for_everyone, url, secret, events, created_at, disabled, queued, dropped, last_error, made_with FROM webhooks";

/// A message that is about to be queued.
struct Draft<'a> {
    event: Event,
    about: Option<&'a Link>,
    data: String,
    weight: i64,
}

pub async fn listening(db: &Db) -> Result<Vec<Webhook>> {
    webhooks(db.rows(&format!("{SELECT} WHERE disabled = 0"), &[]).await?)
}

/// Queues a message for each of `hooks` that wants to hear of each event.
pub async fn announce(db: &Db, hooks: &[Webhook], events: Vec<(Event, &Link)>) -> Result<()> {
    let now = Timestamp::now();
    for hook in hooks {
        let heard = events
            .iter()
            .filter(|(event, link)| hook.events.contains(event) && (hook.for_everyone || hook.owner == link.owner));
        let (mut drafts, mut queued, mut dropped) = (Vec::new(), 0, 0);
        for &(event, link) in heard {
            let data = link_data(link, now.as_second());
            let weight = crate::store::weight_of(&data) as i64;
            let has_room = hook.queued.cast_signed() + queued + weight <= WEBHOOK_QUEUE;
            *(if has_room { &mut queued } else { &mut dropped }) += weight;
            drafts.extend(has_room.then_some(Draft { event, about: Some(link), data, weight }));
        }
        count(db, &hook.id, queued, dropped).await?;
        insert(db, &hook.id, &drafts, [now.as_millisecond(); 2]).await?;
    }
    Ok(())
}

async fn count(db: &Db, hook: &str, queued: i64, dropped: i64) -> Result<()> {
    if queued != 0 || dropped != 0 {
        db.run(
            "UPDATE webhooks SET queued = queued + $2, dropped = dropped + $3 WHERE id = $1",
            &[&hook, &queued, &dropped],
        )
        .await?;
    }
    Ok(())
}

async fn insert(db: &Db, hook: &str, drafts: &[Draft<'_>], [at_ms, due_ms]: [i64; 2]) -> Result<()> {
    if drafts.is_empty() {
        return Ok(());
    }
    let last = counters::add(db, counters::MESSAGES, drafts.len() as i64).await?;
    let columns = [
        Column::Numbers((last + 1 - drafts.len() as i64..=last).collect()),
        Column::texts(drafts, |_| hook.into()),
        Column::texts(drafts, |_| message_name()),
        Column::texts(drafts, |draft| draft.event.to_json()),
        Column::texts(drafts, |draft| draft.about.map(|link| link.owner.clone()).unwrap_or_default()),
        Column::numbers(drafts, |draft| draft.about.map_or(0, |link| link.domain.0.into())),
        Column::texts(drafts, |draft| draft.data.clone()),
        Column::numbers(drafts, |draft| draft.weight),
        Column::numbers(drafts, |_| at_ms),
        Column::numbers(drafts, |_| due_ms),
    ];
    db.insert("messages (id, webhook, name, event, owner, domain, data, weight, at_ms, due_ms)", &columns, "").await
}

async fn queue_clicks(db: &Db, hook: &str, clicks: &[String]) -> Result<()> {
    let (data, weight, now_ms) = (clicks.join(","), clicks.len() as i64, Timestamp::now().as_millisecond());
    let sql = "UPDATE webhooks SET queued = queued + $2 WHERE id = $1 AND queued + $2 <= $3";
    if db.run(sql, &[&hook, &weight, &WEBHOOK_QUEUE]).await? == 0 {
        return count(db, hook, 0, weight).await;
    }
    let (due_ms, room) = (now_ms + CLICK_MESSAGE_AGE.as_millis() as i64, CLICK_MESSAGE_CLICKS as i64 - weight);
    let sql = "SELECT id FROM messages WHERE webhook = $1 AND due_ms > $2 AND due_ms <= $3 AND attempts = 0 AND weight <= $4 AND event = $5 LIMIT 1";
    match db.one::<i64>(sql, &[&hook, &(now_ms + SEALED_MS), &due_ms, &room, &Event::Clicks.to_json()]).await? {
        Some(id) => {
            let sql = "UPDATE messages SET data = data || $2::TEXT, weight = weight + $3 WHERE id = $1";
            db.run(sql, &[&id, &format!(",{data}"), &weight]).await.map(drop)
        }
        None => insert(db, hook, &[Draft { event: Event::Clicks, about: None, data, weight }], [now_ms, due_ms]).await,
    }
}

/// Drops the owner's webhooks, and all messages about the owner's links.
pub async fn erase(db: &Db, owner: &str) -> Result<()> {
    for hook in db.all::<String>("SELECT id FROM webhooks WHERE owner = $1", &[&owner]).await? {
        remove(db, &hook).await?;
    }
    for row in
        db.rows("SELECT webhook, sum(weight)::INT8 FROM messages WHERE owner = $1 GROUP BY webhook", &[&owner]).await?
    {
        count(db, row.try_get(0)?, -row.try_get::<_, i64>(1)?, 0).await?;
    }
    db.run("DELETE FROM messages WHERE owner = $1", &[&owner]).await.map(drop)
}

async fn remove(db: &Db, hook: &str) -> Result<()> {
    db.run("DELETE FROM webhooks WHERE id = $1", &[&hook]).await?;
    db.run("DELETE FROM messages WHERE webhook = $1", &[&hook]).await.map(drop)
}

async fn settle(db: Db, hook: &str, messages: &[i64], outcome: &Outcome) -> Result<()> {
    let delete = async {
        let weights =
            db.all::<i64>("DELETE FROM messages WHERE id = ANY($1::INT8[]) RETURNING weight", &[&messages]).await;
        weights.map(|weights| weights.into_iter().sum::<i64>())
    };
    let cause = match outcome {
        Outcome::Delivered => count(&db, hook, -delete.await?, 0).await.map(|()| "")?,
        Outcome::Failed { cause, retry_at_ms: Some(due_ms) } => {
            db.run(
                "UPDATE messages SET attempts = attempts + 1, due_ms = $2 WHERE id = ANY($1::INT8[])",
                &[&messages, due_ms],
            )
            .await?;
            cause
        }
        Outcome::Failed { cause, retry_at_ms: None } => {
            let weight = delete.await?;
            count(&db, hook, -weight, weight).await.map(|()| cause)?
        }
        Outcome::Withheld => return count(&db, hook, -delete.await?, 0).await,
        Outcome::Postponed { until_ms } => {
            let sql = "UPDATE messages SET due_ms = $2 WHERE id = ANY($1::INT8[])";
            return db.run(sql, &[&messages, until_ms]).await.map(drop);
        }
        Outcome::Gone => {
            db.run("UPDATE webhooks SET disabled = 1, dropped = dropped + queued, queued = 0 WHERE id = $1", &[&hook])
                .await?;
            db.run("DELETE FROM messages WHERE webhook = $1", &[&hook]).await.map(|_| "it answered 410 Gone")?
        }
    };
    db.run("UPDATE webhooks SET last_error = $1 WHERE id = $2", &[&cause.replace('\0', ""), &hook]).await.map(drop)
}

fn parsed<T: serde::de::DeserializeOwned>(row: &Row, column: usize) -> Result<T> {
    serde_json::from_str(row.try_get(column)?).map_err(|_| damaged())
}

fn webhooks(rows: Vec<Row>) -> Result<Vec<Webhook>> {
    let webhook = |row: &Row| {
        Ok(Webhook {
            id: row.try_get(0)?,
            owner: row.try_get(1)?,
            for_everyone: unsigned(row, 2)? == 1,
            url: row.try_get(3)?,
            secret: row.try_get(4)?,
            events: parsed(row, 5)?,
            created_at: row.try_get(6)?,
            is_disabled: unsigned(row, 7)? == 1,
            queued: unsigned(row, 8)?,
            dropped: unsigned(row, 9)?,
            last_error: Some(row.try_get::<_, String>(10)?).filter(|cause| !cause.is_empty()),
            made_with: row.try_get(11)?,
        })
    };
    rows.iter().map(webhook).collect()
}

#[async_trait]
impl Outbox for PostgresStore {
    async fn save_webhook(&self, hook: Webhook) -> Result<()> {
        let sql = "INSERT INTO webhooks (id, owner, for_everyone, url, secret, events, created_at, position, made_with)
            VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) ON CONFLICT DO NOTHING";
        let (for_everyone, events) = (i64::from(hook.for_everyone), serde_json::json!(hook.events).to_string());
        let save = async |db: Db| {
            let position = counters::add(&db, counters::POSITION, 1).await?;
            db.run(
                sql,
                &[
                    &hook.id,
                    &hook.owner,
                    &for_everyone,
                    &hook.url,
                    &hook.secret,
                    &events,
                    &hook.created_at,
                    &position,
                    &hook.made_with,
                ],
            )
            .await
        };
        self.write(save).await.map(drop)
    }

    async fn webhooks(&self) -> Result<Vec<Webhook>> {
        webhooks(self.rows(&format!("{SELECT} ORDER BY position"), &[]).await?)
    }

    async fn remove_webhook(&self, id: String) -> Result<()> {
        self.write(async |db: Db| remove(&db, &id).await).await
    }

    async fn key_roles(&self, owner: String) -> Result<Vec<Role>> {
        let rows = self.rows("SELECT DISTINCT role FROM api_keys WHERE owner = $1", &[&owner]).await?;
        rows.iter().map(|row| Role::named(row.try_get(0)?).ok_or_else(damaged)).collect()
    }

    async fn queue_clicks(&self, clicks: Vec<(String, QueuedClicks)>) -> Result<()> {
        let queue = async |db: Db| {
            for (hook, clicks) in &clicks {
                count(&db, hook, 0, clicks.as_ref().err().map_or(0, |&count| count as i64)).await?;
                for part in clicks.as_deref().unwrap_or_default().chunks(CLICK_MESSAGE_CLICKS) {
                    queue_clicks(&db, hook, part).await?;
                }
            }
            Ok(())
        };
        self.write(queue).await
    }

    async fn due_webhooks(&self, now_ms: i64) -> Result<Vec<Webhook>> {
        let mut due = Vec::new();
        for hook in webhooks(self.rows(&format!("{SELECT} WHERE queued > 0"), &[]).await?)? {
            let sql = "SELECT id FROM messages WHERE webhook = $1 AND due_ms <= $2 LIMIT 1";
            due.extend(self.rows(sql, &[&hook.id, &now_ms]).await?.first().map(|_| hook));
        }
        Ok(due)
    }

    async fn due_messages(&self, webhook: String, now_ms: i64, limit: u32) -> Result<Vec<Message>> {
        let sql = "SELECT id, name, event, domain, data, at_ms, attempts, owner FROM messages WHERE webhook = $1 AND due_ms <= $2 ORDER BY due_ms, id LIMIT $3";
        let message = |row: &Row| {
            Ok(Message {
                id: row.try_get(0)?,
                name: row.try_get(1)?,
                event: parsed(row, 2)?,
                domain: DomainId(unsigned(row, 3)? as u32),
                data: row.try_get(4)?,
                at_ms: row.try_get(5)?,
                attempts: unsigned(row, 6)? as usize,
                owner: row.try_get(7)?,
            })
        };
        self.rows(sql, &[&webhook, &now_ms, &i64::from(limit)]).await?.iter().map(message).collect()
    }

    async fn is_queued(&self, message: i64) -> Result<bool> {
        Ok(!self.rows("SELECT id FROM messages WHERE id = $1", &[&message]).await?.is_empty())
    }

    async fn settle(&self, webhook: String, messages: Vec<i64>, outcome: Outcome) -> Result<()> {
        self.write(|db| settle(db, &webhook, &messages, &outcome)).await
    }
}
