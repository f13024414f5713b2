//! Fills an empty store from an embedded one, which must not change meanwhile, and compares the two.

use rusqlite::Connection;
use rusqlite::types::ValueRef;

use super::list::{self, Way};
use super::{PostgresStore, counters, damaged, links, registry};
use crate::background::Board;
use crate::engines::{Column, Db};
use crate::links::Link;
use crate::store::{Result, SqliteStore, Store, StoreError};

/// While this note is set, the store is not whole.
const UNFINISHED: &str = "unfinished migration";

const STEP_ROWS: usize = 1000;

/// The tables that are copied as they are: each with its columns here, and how they are read there.
const TABLES: [(&str, &str, &str); 17] = [
    (
        "installation",
        "id, origin, code_key, epoch, head, trimmed, site",
        "1, origin, code_key, epoch, head, trimmed, site",
    ),
    ("link_words", "block, start, words", "block, CAST(start AS BLOB), words"),
    ("stale_words", "link_id, version", ""),
    ("imported_clicks", "tag, owner, domain, clicks", ""),
    ("changes", "sequence, kind, skippable, key, value, stamp", ""),
    ("site", "name, value, position", "name, value, rowid"),
    ("acme_accounts", "directory, credentials", ""),
    ("idempotency_keys", "owner, key, fingerprint, created_at, reply", ""),
    ("erasures", "owner", ""),
    ("notes", "name, value", ""),
    ("id_ledgers", "region, next, allowance, at_ms", ""),
    ("api_keys", "id, hash, owner, role, created_at, position", "id, hash, owner, role, created_at, rowid"),
    ("link_history", "link_id, version, revision", ""),
    ("complaints", "id, link_id, is_flag, count, reasons, updated_at, dismissed", ""),
    (
        "webhooks",
        "id, owner, for_everyone, url, secret, events, created_at, position, disabled, queued, dropped, last_error, made_with",
        "id, owner, for_everyone, url, secret, events, created_at, rowid, disabled, queued, dropped, coalesce(last_error, ''), made_with",
    ),
    ("messages", "id, webhook, name, event, owner, domain, data, weight, at_ms, due_ms, attempts", ""),
    (
        "sessions",
        "hash, key, email, is_link, expires_at",
        "hash, coalesce(key, x''), coalesce(email, ''), is_link, expires_at",
    ),
];

const COUNTERS: [(&str, &str); 6] = [
    (counters::LINKS, "SELECT max(id) FROM links"),
    (counters::DOMAINS, "SELECT last_domain FROM installation"),
    (counters::WORD_BLOCKS, "SELECT word_blocks FROM installation"),
    (counters::MESSAGES, "SELECT max(id) FROM messages"),
    (counters::COMPLAINTS, "SELECT seq FROM sqlite_sequence WHERE name = 'complaints'"),
    (
        counters::POSITION,
        "SELECT max(rowid) FROM (SELECT rowid FROM site UNION SELECT rowid FROM api_keys UNION SELECT rowid FROM webhooks)",
    ),
];

impl PostgresStore {
    pub async fn is_unfinished(&self) -> Result<bool> {
        Ok(self.note(UNFINISHED).await?.is_some_and(|note| !note.is_empty()))
    }

    /// Starts afresh if an earlier move was cut short. `report` hears how many links have been copied.
    pub async fn fill_from(&self, source: &SqliteStore, file: &Connection, report: &dyn Fn(u64)) -> Result<()> {
        // The same head is that of a copy which nothing has used.
        let (head, was_begun) = (self.log().await?.head, self.is_unfinished().await?);
        if !was_begun && head.sequence > 0 && head != source.log().await?.head {
            return Err(StoreError::Failed("it is in use already; give an empty database".into()));
        }
        self.save_note(UNFINISHED, "yes").await?;
        for table in TABLES.iter().skip(1).map(|table| table.0).chain(["links", "labels", "counters", "edges"]) {
            let kept = if table == "notes" { format!("name = '{UNFINISHED}'") } else { "false".into() };
            let is_large = (was_begun || head.sequence > 0)
                && ["links", "labels", "changes", "link_words", "link_history"].contains(&table);
            let sql =
                if is_large { format!("TRUNCATE {table}") } else { format!("DELETE FROM {table} WHERE NOT ({kept})") };
            self.database.slow(async |db: Db| db.script(&sql).await).await?;
        }
        for (table, columns, there) in TABLES {
            let mut statement =
                file.prepare(&format!("SELECT {} FROM {table}", if there.is_empty() { columns } else { there }))?;
            let (mut rows, place) = (statement.query([])?, format!("{table} ({columns})"));
            while let part @ [_, ..] = &next_part(&mut rows)?[..] {
                let copy = async |db: Db| {
                    if table == "installation" {
                        db.run("DELETE FROM installation WHERE true", &[]).await?;
                    }
                    db.insert(&place, part, "").await
                };
                self.write(copy).await?;
            }
        }
        for (name, sql) in COUNTERS {
            let value = file.query_row(&format!("SELECT coalesce(({sql}), 0)"), [], |row| row.get(0))?;
            self.write(async |db: Db| counters::add(&db, name, value).await).await?;
        }
        for edge in source.edges().await? {
            self.write(|db| registry::save_edge(db, &edge, true)).await?;
        }
        let (mut after_id, mut copied) = (0, 0);
        while let page @ [.., Link { id, .. }] = &source.every_link(after_id).await?[..] {
            self.write(async |db: Db| links::insert(&db, page).await).await?;
            (after_id, copied) = (*id, copied + page.len() as u64);
            report(copied);
        }
        Ok(())
    }

    /// Reads every link back, and counts the rows of every other table. Gives the number of links.
    pub async fn compare_with(&self, source: &SqliteStore, file: &Connection) -> Result<u64> {
        let differs = |what: &str| Err(StoreError::Failed(format!("the copy differs from the original in {what}")));
        for table in TABLES.map(|table| table.0).into_iter().filter(|&table| table != "notes").chain(["edges"]) {
            let sql = format!("SELECT count(*) FROM {table}");
            let here = self.database.slow(async |db: Db| db.one::<i64>(&sql, &[]).await).await?;
            if here != Some(file.query_row(&sql, [], |row| row.get(0))?) {
                return differs(table);
            }
        }
        if (self.site().await?, self.log().await?.head) != (source.site().await?, source.log().await?.head) {
            return differs("its domains or its place in the feed");
        }
        let (mut after_id, mut compared) = (0, 0);
        while let page @ [.., Link { id, .. }] = &source.every_link(after_id).await?[..] {
            let read = async |db: Db| list::page(&db, &Way::All, [after_id, id + 1], true, page.len()).await;
            if self.database.slow(read).await? != page {
                return differs(&format!("the links that follow number {after_id}"));
            }
            (after_id, compared) = (*id, compared + page.len() as u64);
        }
        Ok(compared)
    }

    pub async fn finish_moving(&self) -> Result<()> {
        self.save_note(UNFINISHED, "").await
    }
}

fn next_part(rows: &mut rusqlite::Rows<'_>) -> Result<Vec<Column>> {
    let mut columns = Vec::new();
    for _ in 0..STEP_ROWS {
        let Some(row) = rows.next()? else { break };
        for index in 0..row.as_ref().column_count() {
            let value = row.get_ref(index)?;
            if index == columns.len() {
                columns.push(match value {
                    ValueRef::Integer(_) => Column::Numbers(Vec::new()),
                    ValueRef::Text(_) => Column::Texts(Vec::new()),
                    ValueRef::Blob(_) => Column::Bytes(Vec::new()),
                    _ => return Err(damaged()),
                });
            }
            match &mut columns[index] {
                Column::Numbers(all) => all.push(row.get(index)?),
                Column::Texts(all) => all.push(row.get(index)?),
                Column::Bytes(all) => all.push(row.get(index)?),
            }
        }
    }
    Ok(columns)
}
