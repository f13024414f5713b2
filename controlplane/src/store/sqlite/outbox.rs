//! The rows of webhooks, and of the messages that wait for them.

use async_trait::async_trait;
use carom_link::DomainId;
use jiff::Timestamp;
use rusqlite::types::FromSqlError;
use rusqlite::{Connection, Params, Row, params};
use serde_json::json;

use super::{SqliteStore, unsigned};
use crate::keys::Role;
use crate::limits::{CLICK_MESSAGE_AGE, CLICK_MESSAGE_CLICKS, WEBHOOK_QUEUE};
use crate::links::{Event, Link};
use crate::store::Result;
use crate::webhooks::{Message, Outbox, Outcome, QueuedClicks, SEALED_MS, Webhook, link_data, message_name};

/// Queues a message for each webhook that wants to hear of it.
pub fn announce(db: &Connection, event: Event, link: &Link) -> Result<()> {
    let sql = "SELECT id, events FROM webhooks WHERE iif(for_everyone, '', owner) IN ('', ?) AND NOT disabled";
    let mut statement = db.prepare_cached(sql)?;
    for hook in statement.query_map([&link.owner], |row| Ok((row.get::<_, String>(0)?, row.get::<_, String>(1)?)))? {
        let ((hook, events), now) = (hook?, Timestamp::now());
        if events.contains(&event.to_json()) {
            let data = link_data(link, now.as_second());
            let weight = crate::store::weight_of(&data);
            if has_room(db, &hook, weight)? {
                insert(db, &hook, event, (&link.owner, link.domain), (&data, weight), [now.as_millisecond(); 2])?;
            }
        }
    }
    Ok(())
}

/// Counts `weight` as queued, or else as dropped.
fn has_room(db: &Connection, hook: &str, weight: usize) -> Result<bool> {
    let sql = "UPDATE webhooks SET queued = queued + ?2 WHERE id = ?1 AND queued + ?2 <= ?3";
    let has_room = db.prepare_cached(sql)?.execute((hook, weight as i64, WEBHOOK_QUEUE))? == 1;
    if !has_room {
        count_as_dropped(db, hook, weight)?;
    }
    Ok(has_room)
}

fn count_as_dropped(db: &Connection, hook: &str, weight: usize) -> Result<()> {
    db.prepare_cached("UPDATE webhooks SET dropped = dropped + ?2 WHERE id = ?1")?.execute((hook, weight as i64))?;
    Ok(())
}

fn insert(
    db: &Connection,
    hook: &str,
    event: Event,
    (owner, domain): (&str, DomainId),
    (data, weight): (&str, usize),
    [at_ms, due_ms]: [i64; 2],
) -> Result<()> {
    let name = message_name();
    db.prepare_cached("INSERT INTO messages (webhook, name, event, owner, domain, data, weight, at_ms, due_ms) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)")?
        .execute(params![hook, name, event.to_json(), owner, domain.0, data, weight as i64, at_ms, due_ms])?;
    Ok(())
}

fn queue_clicks(db: &Connection, hook: &str, clicks: &[String], now_ms: i64) -> Result<()> {
    let sql = "UPDATE messages SET data = data || ',' || ?1, weight = weight + ?2 WHERE id = (
        SELECT id FROM messages WHERE webhook = ?3 AND due_ms > ?4 AND due_ms <= ?5 AND attempts = 0 AND weight + ?2 <= ?6 AND event = ?7)";
    let (data, due_ms) = (clicks.join(","), now_ms + CLICK_MESSAGE_AGE.as_millis() as i64);
    let values = params![
        data,
        clicks.len() as i64,
        hook,
        now_ms + SEALED_MS,
        due_ms,
        CLICK_MESSAGE_CLICKS as i64,
        Event::Clicks.to_json()
    ];
    if has_room(db, hook, clicks.len())? && db.prepare_cached(sql)?.execute(values)? == 0 {
        insert(db, hook, Event::Clicks, ("", DomainId::DEFAULT), (&data, clicks.len()), [now_ms, due_ms])?;
    }
    Ok(())
}

fn parsed<T: serde::de::DeserializeOwned>(row: &Row<'_>, column: usize) -> rusqlite::Result<T> {
    Ok(serde_json::from_str(row.get_ref(column)?.as_str()?).map_err(|_| FromSqlError::InvalidType)?)
}

fn webhooks(db: &Connection, condition: &str, values: impl Params) -> Result<Vec<Webhook>> {
    let columns =
        "id, owner, for_everyone, url, secret, events, created_at, disabled, queued, dropped, last_error, made_with";
    let mut statement =
        db.prepare_cached(&format!("SELECT {columns} FROM webhooks WHERE {condition} ORDER BY rowid"))?;
    let hooks = statement.query_map(values, |row| {
        Ok(Webhook {
            id: row.get(0)?,
            owner: row.get(1)?,
            for_everyone: row.get(2)?,
            url: row.get(3)?,
            secret: row.get(4)?,
            events: parsed(row, 5)?,
            created_at: row.get(6)?,
            is_disabled: row.get(7)?,
            queued: unsigned(row, 8)?,
            dropped: unsigned(row, 9)?,
            last_error: row.get(10)?,
            made_with: row.get(11)?,
        })
    })?;
    Ok(hooks.collect::<rusqlite::Result<_>>()?)
}

fn settle(db: &Connection, hook: &str, messages: &[i64], outcome: &Outcome) -> Result<()> {
    let each = |sql: &str| messages.iter().try_for_each(|id| db.prepare_cached(sql)?.execute([id]).map(drop));
    let cause = match outcome {
        Outcome::Delivered => each("DELETE FROM messages WHERE id = ?").map(|()| None)?,
        Outcome::Failed { cause, retry_at_ms: Some(due_ms) } => {
            let sql = "UPDATE messages SET attempts = attempts + 1, due_ms = ? WHERE id = ?";
            messages.iter().try_for_each(|id| db.prepare_cached(sql)?.execute([due_ms, id]).map(drop))?;
            Some(cause.as_str())
        }
        Outcome::Failed { cause, retry_at_ms: None } => {
            each(
                "UPDATE webhooks SET dropped = dropped + weight FROM messages WHERE messages.id = ? AND webhooks.id = webhook",
            )?;
            each("DELETE FROM messages WHERE id = ?").map(|()| Some(cause.as_str()))?
        }
        Outcome::Withheld => return Ok(each("DELETE FROM messages WHERE id = ?")?),
        Outcome::Postponed { until_ms } => {
            let sql = "UPDATE messages SET due_ms = ? WHERE id = ?";
            return Ok(messages.iter().try_for_each(|id| db.prepare_cached(sql)?.execute([until_ms, id]).map(drop))?);
        }
        Outcome::Gone => {
            db.execute("UPDATE webhooks SET disabled = 1, dropped = dropped + queued WHERE id = ?", [hook])?;
            db.execute("DELETE FROM messages WHERE webhook = ?", [hook]).map(|_| Some("it answered 410 Gone"))?
        }
    };
    db.prepare_cached("UPDATE webhooks SET last_error = ? WHERE id = ?")?.execute((cause, hook))?;
    Ok(())
}

#[async_trait]
impl Outbox for SqliteStore {
    async fn save_webhook(&self, hook: Webhook) -> Result<()> {
        let sql = "INSERT INTO webhooks (id, owner, for_everyone, url, secret, events, created_at, made_with) VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING";
        let save = move |db: &Connection| {
            db.execute(
                sql,
                params![
                    hook.id,
                    hook.owner,
                    hook.for_everyone,
                    hook.url,
                    hook.secret,
                    json!(hook.events).to_string(),
                    hook.created_at,
                    hook.made_with
                ],
            )?;
            Ok(())
        };
        self.0.write(save).await
    }

    async fn webhooks(&self) -> Result<Vec<Webhook>> {
        self.0.quick.read(|db| webhooks(db, "true", [])).await
    }

    async fn remove_webhook(&self, id: String) -> Result<()> {
        let sql = ["DELETE FROM webhooks WHERE id = ?", "DELETE FROM messages WHERE webhook = ?"];
        self.0.write(move |db| Ok(sql.iter().try_for_each(|sql| db.execute(sql, [&id]).map(drop))?)).await
    }

    async fn key_roles(&self, owner: String) -> Result<Vec<Role>> {
        let read = move |db: &Connection| {
            let mut statement = db.prepare_cached("SELECT DISTINCT role FROM api_keys WHERE owner = ?")?;
            let names: Vec<String> =
                statement.query_map([&owner], |row| row.get(0))?.collect::<rusqlite::Result<_>>()?;
            Ok(names.iter().filter_map(|name| Role::named(name)).collect())
        };
        self.0.quick.read(read).await
    }

    async fn queue_clicks(&self, clicks: Vec<(String, QueuedClicks)>) -> Result<()> {
        let queue = move |db: &Connection| {
            clicks.iter().try_for_each(|(hook, clicks)| match clicks {
                Ok(clicks) => clicks
                    .chunks(CLICK_MESSAGE_CLICKS)
                    .try_for_each(|part| queue_clicks(db, hook, part, Timestamp::now().as_millisecond())),
                Err(count) => count_as_dropped(db, hook, *count),
            })
        };
        self.0.write(queue).await
    }

    async fn due_webhooks(&self, now_ms: i64) -> Result<Vec<Webhook>> {
        let condition = "queued > 0 AND EXISTS (SELECT 1 FROM messages WHERE webhook = webhooks.id AND due_ms <= ?)";
        self.0.quick.read(move |db| webhooks(db, condition, [now_ms])).await
    }

    async fn due_messages(&self, webhook: String, now_ms: i64, limit: u32) -> Result<Vec<Message>> {
        let sql = "SELECT id, name, event, domain, data, at_ms, attempts, owner FROM messages WHERE webhook = ? AND due_ms <= ? ORDER BY due_ms, id LIMIT ?";
        let message = |row: &Row<'_>| {
            Ok(Message {
                id: row.get(0)?,
                name: row.get(1)?,
                event: parsed(row, 2)?,
                domain: DomainId(row.get(3)?),
                data: row.get(4)?,
                at_ms: row.get(5)?,
                attempts: unsigned(row, 6)? as usize,
                owner: row.get(7)?,
            })
        };
        self.0
            .quick
            .read(move |db| {
                Ok(db
                    .prepare_cached(sql)?
                    .query_map((webhook, now_ms, limit), message)?
                    .collect::<rusqlite::Result<_>>()?)
            })
            .await
    }

    async fn is_queued(&self, message: i64) -> Result<bool> {
        self.0
            .quick
            .read(move |db| Ok(db.prepare_cached("SELECT 1 FROM messages WHERE id = ?")?.exists([message])?))
            .await
    }

    async fn settle(&self, webhook: String, messages: Vec<i64>, outcome: Outcome) -> Result<()> {
        self.0.write(move |db| settle(db, &webhook, &messages, &outcome)).await
    }
}
