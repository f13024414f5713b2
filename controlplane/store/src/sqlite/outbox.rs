//! The rows of webhooks, and of the messages that wait for them.
//!
//! When a message is deleted, a trigger takes its weight off its webhook's `queued`.

use std::collections::BTreeSet;

use async_trait::async_trait;
use carom_engines::Result;
use carom_model::history::Event;
use carom_model::link::Link;
use carom_model::outbox::{Addition, Clicks, Message, Notice, Settlement, Step};
use carom_model::webhooks::Webhook;
use jiff::Timestamp;
use rusqlite::Connection;
use serde_json::json;

use super::SqliteStore;
use super::statements::Statements;
use crate::sql::new_message_name;
use crate::sql::rows::{self, MESSAGES, WEBHOOKS};
use crate::traits::Outbox;

#[async_trait]
impl Outbox for SqliteStore {
    async fn add_webhook(&self, hook: Webhook) -> Result<()> {
        let sql = "INSERT INTO webhooks (id, owner, for_everyone, url, secret, events, created_at, made_with)
            VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING";
        let Webhook { id, owner, for_everyone, url, secret, events, created_at, made_with, .. } = hook;
        let values = (id, owner, for_everyone, url, secret, json!(events).to_string(), created_at, made_with);
        self.run(sql, values).await.map(drop)
    }

    async fn webhooks(&self) -> Result<Vec<Webhook>> {
        self.all(format!("{WEBHOOKS} ORDER BY rowid"), (), rows::webhook).await
    }

    async fn remove_webhook(&self, id: String) -> Result<()> {
        self.run_each(&["DELETE FROM webhooks WHERE id = ?", "DELETE FROM messages WHERE webhook = ?"], id).await
    }

    async fn queue_clicks(&self, clicks: Vec<(String, Clicks)>, now: Timestamp) -> Result<()> {
        let queue = move |db: &Connection| {
            for (id, clicks) in &clicks {
                if let Some(hook) = db.one(&format!("{WEBHOOKS} WHERE id = ?"), [id], rows::webhook)? {
                    add(db, &Addition::of_clicks(&hook, clicks, now))?;
                }
            }
            Ok(())
        };
        self.database.write(queue).await
    }

    async fn announce(&self, event: Event, links: Vec<Link>, at: Timestamp) -> Result<()> {
        self.database.write(move |db| notify(db, &Notice::about_each(event, &links, at))).await
    }

    async fn due_webhooks(&self, now_ms: i64) -> Result<Vec<Webhook>> {
        let is_due = "EXISTS (SELECT 1 FROM messages WHERE webhook = webhooks.id AND due_ms <= ?)";
        self.all(format!("{WEBHOOKS} WHERE queued > 0 AND {is_due} ORDER BY rowid"), [now_ms], rows::webhook).await
    }

    async fn due_messages(&self, webhook: String, now_ms: i64, limit: u32) -> Result<Vec<Message>> {
        let sql = format!("{MESSAGES} WHERE webhook = ? AND due_ms <= ? ORDER BY due_ms, id LIMIT ?");
        self.all(sql, (webhook, now_ms, limit), rows::message).await
    }

    async fn is_queued(&self, message: i64) -> Result<bool> {
        Ok(self.one("SELECT 1 FROM messages WHERE id = ?", [message], |_| Ok(())).await?.is_some())
    }

    async fn settle(&self, webhook: String, messages: Vec<i64>, settlement: Settlement) -> Result<()> {
        self.database.write(move |db| settle(db, &webhook, &messages, &settlement)).await
    }
}

/// Queues a message for each webhook that wants to hear of each notice.
pub fn notify(db: &Connection, notices: &[Notice<'_>]) -> Result<()> {
    let hooks = hooks_of(db, notices.iter().map(|notice| &notice.link.owner).collect())?;
    Addition::of_notices(&hooks, notices).iter().try_for_each(|addition| add(db, addition))
}

/// The same for messages that have been made from notices already.
pub fn queue(db: &Connection, messages: &[Message]) -> Result<()> {
    let hooks = hooks_of(db, messages.iter().map(|message| &message.owner).collect())?;
    Addition::of_messages(&hooks, messages).iter().try_for_each(|addition| add(db, addition))
}

/// Returns the webhooks that may hear of these owners' links.
fn hooks_of(db: &Connection, owners: BTreeSet<&String>) -> Result<Vec<Webhook>> {
    // The expression is that of the index `webhooks_by_audience`.
    let (sql, mut hooks) = (format!("{WEBHOOKS} WHERE iif(for_everyone, '', owner) IN ('', ?)"), Vec::new());
    for owner in owners {
        hooks.extend(db.all(&sql, [owner], rows::webhook)?);
    }
    hooks.sort_by(|a, b| a.id.cmp(&b.id));
    hooks.dedup();
    Ok(hooks)
}

fn add(db: &Connection, Addition { webhook, messages, queued, dropped }: &Addition) -> Result<()> {
    for message in messages {
        let Message { owner, domain, data, at_ms, due_ms, .. } = message;
        let (event, weight) = (message.event.to_json(), message.weight.cast_signed());
        if let Some(open) = message.may_join() {
            let sql =
                "UPDATE messages SET data = data || ',' || ?, weight = weight + ? WHERE id = (SELECT id FROM messages
                WHERE webhook = ? AND due_ms >= ? AND due_ms < ? AND attempts = 0 AND weight <= ? AND event = ?)";
            let (due_ms, most_weight) = (open.due_ms, open.most_weight.cast_signed());
            if db.run(sql, (data, weight, webhook, due_ms.start, due_ms.end, most_weight, &event))? == 1 {
                continue;
            }
        }
        let sql = "INSERT INTO messages (webhook, name, event, owner, domain, data, weight, at_ms, due_ms)
            VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)";
        db.run(sql, (webhook, new_message_name(), event, owner, domain.0, data, weight, at_ms, due_ms))?;
    }
    let sql = "UPDATE webhooks SET queued = queued + ?, dropped = dropped + ? WHERE id = ?";
    db.run(sql, (queued.cast_signed(), dropped.cast_signed(), webhook)).map(drop)
}

fn settle(db: &Connection, hook: &str, messages: &[i64], settlement: &Settlement) -> Result<()> {
    match settlement.step {
        Step::Remove { is_given_up } => {
            for id in messages {
                let weight = db.one("DELETE FROM messages WHERE id = ? RETURNING weight", [id], |row| row.number(0))?;
                if let Some(weight) = weight.filter(|_| is_given_up) {
                    db.run("UPDATE webhooks SET dropped = dropped + ? WHERE id = ?", (weight, hook))?;
                }
            }
        }
        Step::Delay { due_ms, more_attempts } => {
            let sql = "UPDATE messages SET attempts = attempts + ?, due_ms = ? WHERE id = ?";
            for &id in messages {
                db.run(sql, [more_attempts, due_ms, id])?;
            }
        }
        Step::Disable => {
            db.run("UPDATE webhooks SET disabled = 1, dropped = dropped + queued WHERE id = ?", [hook])?;
            db.run("DELETE FROM messages WHERE webhook = ?", [hook])?;
        }
    }
    if let Some(cause) = &settlement.last_error {
        db.run("UPDATE webhooks SET last_error = ? WHERE id = ?", (cause, hook))?;
    }
    Ok(())
}
