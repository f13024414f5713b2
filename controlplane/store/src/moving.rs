//! Fills an empty shared store from an embedded one, which must not change meanwhile, and compares the two.

use carom_engines::postgres::{Column, Db, Transaction};
use carom_engines::sqlite::open_reader;
use carom_engines::{EngineError, Result, values};
use carom_model::limits::SCAN_LINKS;
use carom_model::link::{Link, LinkId};
use carom_model::list::words::BLOCK_LINKS;
use carom_model::list::{Index, Scan};
use rusqlite::Connection;
use rusqlite::types::ValueRef;

use crate::postgres::{PostgresStore, counters, links};
use crate::shared::NewLink;
use crate::sql::damaged;
use crate::sqlite::SqliteStore;
use crate::traits::{ChangeLog, Edges, LinkReads, Notes, Put, SiteItems};

/// While this note is set, the store is not whole.
const UNFINISHED: &str = "unfinished migration";
/// The rows that one transaction copies.
const STEP_ROWS: usize = 1000;

/// The tables that are copied as they are. Each has its name, its columns in PostgreSQL, and what is selected for them
/// from SQLite if that differs.
const TABLES: [(&str, &str, &str); 20] = [
    ("link_words", "block, start, words", "block, CAST(start AS BLOB), words"),
    ("stale_words", "link_id, version", ""),
    ("imported_clicks", "tag, owner, domain, clicks", ""),
    ("changes", "sequence, kind, skippable, key, value, stamp", ""),
    ("site", "name, value, position", "name, value, rowid"),
    ("acme_accounts", "directory, credentials", ""),
    ("idempotency_keys", "owner, key, fingerprint, created_at, reply", ""),
    ("intents", "slot, id, beats, names, plan", ""),
    ("locks", "name, intent", ""),
    ("tag_sums", "tag, owner, links", ""),
    ("erasures", "owner", ""),
    ("notes", "name, value", ""),
    ("records", "list, name, value", ""),
    ("id_ledgers", "region, next, allowance, at_ms", ""),
    (
        "api_keys",
        "id, hash, owner, role, created_at, terms, used_at, position",
        "id, hash, owner, role, created_at, terms, used_at, rowid",
    ),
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

/// Each counter of PostgreSQL, with the query that reads its value from SQLite.
const COUNTERS: [(&str, &str); 2] = [
    (counters::DOMAINS, "SELECT last_domain FROM installation"),
    (counters::COMPLAINTS, "SELECT seq FROM sqlite_sequence WHERE name = 'complaints'"),
];

impl PostgresStore {
    /// Whether [`copy_store`] has begun to fill this store, and [`finish_moving`](Self::finish_moving) has not followed.
    pub async fn is_unfinished(&self) -> Result<bool> {
        Ok(self.note(UNFINISHED).await?.is_some_and(|note| !note.is_empty()))
    }

    pub async fn finish_moving(&self) -> Result<()> {
        self.save_note(UNFINISHED, "").await
    }
}

/// Starts afresh if an earlier copy was cut short. `report` is told how many links have been copied so far.
pub async fn copy_store(source: &SqliteStore, target: &PostgresStore, report: &dyn Fn(u64)) -> Result<()> {
    // A target with the source's head is a copy that nothing has used.
    let (head, was_begun) = (target.log().await?.head, target.is_unfinished().await?);
    let has_changes = head.sequence.0 > 0;
    if !was_begun && has_changes && head != source.log().await?.head {
        return Err(EngineError::failed("it is in use already; give an empty database"));
    }
    target.save_note(UNFINISHED, "yes").await?;
    clear(target, was_begun || has_changes).await?;
    copy_tables(&open_reader(&source.file)?, target).await?;
    for edge in source.edges().await? {
        target.register_edge(edge).await?;
    }
    let (mut after, mut copied) = (LinkId::NONE, 0);
    while let page @ [.., Link { id, .. }] = &source.scan(Scan::oldest(Index::All, after, SCAN_LINKS)).await?[..] {
        let new: Vec<_> = page.iter().map(|link| NewLink { id: link.id, link, has_target_claim: false }).collect();
        copy(target, |transaction| links::insert(transaction, &new)).await?;
        (after, copied) = (*id, copied + page.len() as u64);
        report(copied);
    }
    Ok(())
}

/// Reads every link back, and counts the rows of every other table. Returns the number of links.
pub async fn compare_stores(source: &SqliteStore, target: &PostgresStore) -> Result<u64> {
    let differs = |what: &str| Err(EngineError::failed(format!("the copy differs from the original in {what}")));
    let file = open_reader(&source.file)?;
    for table in TABLES.map(|table| table.0).into_iter().filter(|&table| table != "notes").chain(["edges"]) {
        let sql = format!("SELECT count(*) FROM {table}");
        let copied = target.database.slow(async |db: Db| db.one::<i64>(&sql, &[]).await).await?;
        if copied != Some(file.query_row(&sql, [], |row| row.get(0))?) {
            return differs(table);
        }
    }
    if (target.site().await?, target.log().await?.head) != (source.site().await?, source.log().await?.head) {
        return differs("its domains or its place in the feed");
    }
    let (mut scan, mut compared) = (Scan::oldest(Index::All, LinkId::NONE, SCAN_LINKS), 0);
    while let page @ [.., Link { id, .. }] = &source.scan(scan.clone()).await?[..] {
        if target.scan(scan.clone()).await? != page {
            return differs(&format!("the links that follow number {}", scan.after.0));
        }
        (scan.after, compared) = (*id, compared + page.len() as u64);
    }
    Ok(compared)
}

/// Empties the tables that are copied into. `TRUNCATE` is slow on CockroachDB, so it is kept for those that may be large.
async fn clear(target: &PostgresStore, may_hold_links: bool) -> Result<()> {
    let others = ["links", "labels", "claims", "unnumbered", "word_blocks", "counters", "edges"];
    for table in TABLES.iter().map(|table| table.0).chain(others) {
        let sql = match table {
            "notes" => format!("DELETE FROM notes WHERE name <> '{UNFINISHED}'"),
            "links" | "labels" | "changes" | "link_words" | "link_history" if may_hold_links => {
                format!("TRUNCATE {table}")
            }
            _ => format!("DELETE FROM {table} WHERE true"),
        };
        target.database.slow(async |db: Db| db.script(&sql).await).await?;
    }
    Ok(())
}

async fn copy_tables(file: &Connection, target: &PostgresStore) -> Result<()> {
    for (table, columns, selected) in TABLES {
        let selected = if selected.is_empty() { columns } else { selected };
        let mut statement = file.prepare(&format!("SELECT {selected} FROM {table}"))?;
        let (mut rows, place) = (statement.query([])?, format!("{table} ({columns})"));
        while let part = next_part(&mut rows)?
            && !part.is_empty()
        {
            copy(target, |transaction| transaction.insert(&place, part, "")).await?;
        }
    }
    for (name, sql) in COUNTERS {
        let value: i64 = file.query_row(&format!("SELECT coalesce(({sql}), 0)"), [], |row| row.get(0))?;
        copy(target, |one| one.run("INSERT INTO counters SELECT $1, $2 WHERE {gate}", values![name, value])).await?;
    }
    let sql = format!(
        "SELECT origin, code_key, epoch, head, coalesce((SELECT stamp FROM changes WHERE sequence = head), 0), trimmed, site,
            word_blocks * {BLOCK_LINKS}, (SELECT coalesce(max(id), 0) FROM links) - word_blocks * {BLOCK_LINKS}
        FROM installation"
    );
    let state = Column::into_values(next_part(&mut file.prepare(&sql)?.query([])?)?);
    let sql = "UPDATE store_state SET origin = $1[1], code_key = $2[1], epoch = $3[1], head = $4[1], stamp = $5[1],
        trimmed = $6[1], site = $7[1], indexed_below = $8[1], sealed_below = $8[1], unsealed = $9[1] WHERE id = 1";
    copy(target, |transaction| transaction.run(sql, state).expect(1)).await
}

async fn copy(target: &PostgresStore, build: impl FnOnce(&mut Transaction) -> &mut Transaction) -> Result<()> {
    let is_stored = target.commit(build).await? == Put::Stored;
    is_stored.then_some(()).ok_or_else(|| EngineError::failed("something else is writing to it"))
}

/// Returns the next [`STEP_ROWS`] rows, column by column.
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
