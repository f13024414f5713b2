//! The rows of intents, of their locks, and of the sums of tags.

use std::collections::HashMap;

use async_trait::async_trait;
use carom_engines::Result;
use carom_model::limits::LISTED_TAGS;
use carom_wire::EntryKind;
use rusqlite::Connection;

use super::statements::Statements;
use super::{SqliteStore, feed, outbox, writes};
use crate::intents::{Effects, Intent, IntentCommit, IntentKey, IntentState, SqlStore, TagSum, rows};
use crate::shared::{Contents, Survey};
use crate::traits::{Put, TagCount};

#[async_trait]
impl SqlStore for SqliteStore {
    async fn open_intent(&self, intent: &Intent) -> Result<Put> {
        let intent = intent.clone();
        self.database.write(move |db| open(db, &intent)).await
    }

    async fn survey_for_intent(&self, keyed: Vec<(String, String)>) -> Result<Survey> {
        let read = move |db: &Connection| {
            let sql = "SELECT CAST(unixepoch('subsec') * 1e6 AS INTEGER), EXISTS (SELECT 1 FROM webhooks)";
            let (now_micros, has_webhooks) = db.only(sql, (), |row| Ok((row.number(0)?, row.number(1)? > 0)))?;
            let mut replies = HashMap::new();
            for name in keyed {
                replies.extend(writes::saved_reply(db, &name.0, &name.1)?.map(|saved| (name, saved)));
            }
            Ok(Survey { now_micros, turns: HashMap::new(), candidates: Vec::new(), replies, has_webhooks })
        };
        self.database.quick.read(read).await
    }

    async fn commit_intent(&self, IntentKey { slot, id }: IntentKey, commit: IntentCommit) -> Result<Put> {
        let write = move |db: &Connection| {
            if db.run("UPDATE intents SET plan = ? WHERE slot = ? AND id = ?", (&commit.plan, slot, id))? == 0 {
                return Ok(Put::Rejected);
            }
            commit.replies.iter().try_for_each(|reply| writes::save_reply(db, reply))?;
            writes::drop_old_grants(db, commit.forgets_grants_before)?;
            writes::save_grants(db, &commit.grants).map(|()| Put::Stored)
        };
        self.database.write(write).await
    }

    async fn cancel_intent(&self, intent: &Intent) -> Result<Put> {
        let intent = intent.clone();
        self.database.write(move |db| remove(db, &intent, "length(plan) = 0")).await
    }

    async fn finish_intent(&self, intent: &Intent, effects: Effects) -> Result<Put> {
        let intent = intent.clone();
        let write = move |db: &Connection| match remove(db, &intent, "length(plan) > 0")? {
            Put::Stored => store_effects(db, effects.clone()).map(|()| Put::Stored),
            Put::Rejected => Ok(Put::Rejected),
        };
        self.database.write(write).await
    }

    async fn intents(&self) -> Result<Vec<IntentState>> {
        self.all(rows::INTENTS, (), rows::intent_state).await
    }

    async fn intent(&self, IntentKey { slot, id }: IntentKey) -> Result<Option<(Intent, Vec<u8>)>> {
        self.one(format!("{} WHERE slot = ? AND id = ?", rows::PLANS), [slot, id], rows::intent_with_plan).await
    }

    async fn beat(&self, keys: Vec<IntentKey>) -> Result<()> {
        let sql = "UPDATE intents SET beats = beats + 1 WHERE slot = ? AND id = ?";
        self.database.write(move |db| keys.iter().try_for_each(|key| db.run(sql, [key.slot, key.id]).map(drop))).await
    }

    async fn tag_sums(&self, owner: Option<String>, tag: Option<String>) -> Result<Vec<TagCount>> {
        let whose = if owner.is_some() { "owner = ?1" } else { "?1 IS NULL" };
        let sql = format!(
            "SELECT tag, owner, links FROM tag_sums WHERE {whose} AND tag = coalesce(?2, tag) AND links > 0
            ORDER BY 1, 2 LIMIT {LISTED_TAGS}"
        );
        self.database.slow.read(move |db| db.all(&sql, (owner, tag.map(String::into_bytes)), rows::tag_sum)).await
    }

    async fn replace_tag_sums(&self, sums: Vec<TagSum>) -> Result<()> {
        self.database.write(move |db| db.run("DELETE FROM tag_sums", ()).and_then(|_| add_tag_sums(db, &sums))).await
    }

    async fn drop_links(&self) -> Result<()> {
        let tables = [
            "links",
            "link_tags",
            "link_metadata",
            "link_reuse",
            "retired_hashes",
            "link_looks",
            "link_history",
            "link_words",
            "stale_words",
        ];
        let clear = move |db: &Connection| {
            tables.iter().try_for_each(|table| db.run(&format!("DELETE FROM {table}"), ()).map(drop))
        };
        self.database.write(clear).await?;
        self.database.empty_log().await
    }
}

fn open(db: &Connection, intent: &Intent) -> Result<Put> {
    let Intent { key: IntentKey { slot, id }, names } = intent;
    for name in names {
        if db.one("SELECT 1 FROM locks WHERE name = ?", [name], |_| Ok(()))?.is_some() {
            return Ok(Put::Rejected);
        }
    }
    if db.run("INSERT OR IGNORE INTO intents VALUES (?, ?, 0, ?, x'')", (slot, id, intent.encoded_names()))? == 0 {
        return Ok(Put::Rejected);
    }
    names.iter().try_for_each(|name| db.run("INSERT INTO locks VALUES (?, ?)", [name, id]).map(drop))?;
    Ok(Put::Stored)
}

/// Rejected unless the intent is there, and meets the condition.
fn remove(db: &Connection, Intent { key, names }: &Intent, condition: &str) -> Result<Put> {
    if db.run(&format!("DELETE FROM intents WHERE slot = ? AND id = ? AND {condition}"), [key.slot, key.id])? == 0 {
        return Ok(Put::Rejected);
    }
    names.iter().try_for_each(|name| db.run("DELETE FROM locks WHERE name = ?", [name]).map(drop))?;
    Ok(Put::Stored)
}

fn store_effects(db: &Connection, Effects { contents, tags, settled }: Effects) -> Result<()> {
    let Contents { entries, events, click_sums, .. } = contents;
    if !entries.is_empty() {
        let entries = entries.into_iter().map(|entry| (entry.key.into(), entry.value.into()));
        feed::append_entries(db, EntryKind::Link, entries.collect())?;
    }
    outbox::queue(db, &events.into_iter().map(|event| event.into_message()).collect::<Result<Vec<_>>>()?)?;
    writes::add_clicks(db, click_sums)?;
    settled.iter().try_for_each(|id| db.run("DELETE FROM complaints WHERE link_id = ?", [id]).map(drop))?;
    add_tag_sums(db, &tags)
}

fn add_tag_sums(db: &Connection, sums: &[TagSum]) -> Result<()> {
    let sql = "INSERT INTO tag_sums VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET links = links + ?3";
    sums.iter().try_for_each(|sum| db.run(sql, (sum.tag.as_bytes(), &sum.owner, sum.links)).map(drop))
}
