//! The change log and the site, from which edges are fed, and what is known of each edge.

use std::collections::HashMap;

use async_trait::async_trait;
use carom_engines::random::random_id;
use carom_engines::{Progress, Result};
use carom_model::codes::REGIONS;
use carom_model::feed::{Changes, ChangesQuery, KnownEdge, Log, Position, SiteChange};
use carom_model::link::Link;
use carom_wire::{Entry, EntryKind, Message, Sequence, Site};
use rusqlite::Connection;
use tokio::sync::watch;

use super::claims::Codes;
use super::coordination::{ledger, save_ledger};
use super::statements::{Cell, Statements, number};
use super::{SqliteStore, read_installation};
use crate::sql::rows;
use crate::traits::{ChangeLog, Edges, Installation, Put, Removal, SiteItems};

#[async_trait]
impl ChangeLog for SqliteStore {
    async fn installation(&self) -> Result<Installation> {
        self.database.quick.read(read_installation).await
    }

    async fn log(&self) -> Result<Log> {
        self.database.quick.read(state).await
    }

    async fn changes(&self, query: ChangesQuery) -> Result<Changes> {
        self.database.quick.read(move |db| changes(db, &query)).await
    }

    fn hints(&self) -> watch::Receiver<()> {
        self.database.commits()
    }

    async fn trim(&self, through: Sequence) -> Result<Progress> {
        let progress = self.database.write(move |db| trim(db, through)).await?;
        if progress == Progress::Done {
            // What has been dropped may be the last copy of an erased target.
            self.database.write(|db| super::reuse::drop_retired(db, 0)).await?;
            self.database.empty_log().await?;
        }
        Ok(progress)
    }

    async fn leave_epoch(&self, epoch: u64, head_below: Sequence, rewound_at_ms: Option<i64>) -> Result<Put> {
        let leave = move |db: &Connection| {
            let head = state(db)?.head;
            let holds = head.epoch == epoch && head.sequence < head_below;
            if holds { leave_epoch(db, rewound_at_ms).map(|()| Put::Stored) } else { Ok(Put::Rejected) }
        };
        self.database.write(leave).await
    }
}

#[async_trait]
impl SiteItems for SqliteStore {
    async fn site(&self) -> Result<Site> {
        let read = |db: &Connection| {
            let items = db.all("SELECT value FROM site ORDER BY rowid", (), |row| Ok(row.bytes(0)?.to_vec()))?;
            rows::site(&items, state(db)?)
        };
        self.database.quick.read(read).await
    }

    async fn change_site(&self, change: SiteChange) -> Result<Position> {
        let write = move |db: &Connection| {
            let save = "INSERT INTO site (name, value) VALUES (?1, ?2) ON CONFLICT DO UPDATE SET value = ?2";
            match &change.item {
                Some(item) => db.run(save, (&change.name, item.encode_to_vec()))?,
                None => db.run("DELETE FROM site WHERE name = ?", [&change.name])?,
            };
            let head = append_entries(db, EntryKind::Site, vec![(Vec::new(), Vec::new())])?;
            db.run("UPDATE installation SET site = head", ()).map(|_| head)
        };
        self.database.write(write).await
    }

    async fn next_domain_id(&self) -> Result<u32> {
        let sql = "UPDATE installation SET last_domain = last_domain + 1 RETURNING last_domain";
        self.database.write(move |db| db.only(sql, (), |row| Ok(row.number(0)? as u32))).await
    }

    async fn acme_account(&self, name: String) -> Result<Option<String>> {
        self.one("SELECT credentials FROM acme_accounts WHERE directory = ?", [name], |row| row.string(0)).await
    }

    async fn save_acme_account(&self, name: String, credentials: String) -> Result<()> {
        let sql = "REPLACE INTO acme_accounts (directory, credentials) VALUES (?, ?)";
        self.run(sql, [name, credentials]).await.map(drop)
    }
}

#[async_trait]
impl Edges for SqliteStore {
    async fn edges(&self) -> Result<Vec<KnownEdge>> {
        self.all(format!("{} ORDER BY name", rows::EDGES), (), rows::edge).await
    }

    async fn register_edge(&self, edge: KnownEdge) -> Result<()> {
        self.database.write(move |db| save_edge(db, &edge)).await
    }

    async fn update_edge(&self, edge: KnownEdge) -> Result<Put> {
        let update = move |db: &Connection| {
            let stored = db.one(&format!("{} WHERE name = ?", rows::EDGES), [&edge.report.name], rows::edge)?;
            let is_same = stored.is_some_and(|stored| stored.report.instance == edge.report.instance);
            if is_same { save_edge(db, &edge).map(|()| Put::Stored) } else { Ok(Put::Rejected) }
        };
        self.database.write(update).await
    }

    async fn remove_edge(&self, name: String) -> Result<Removal> {
        Ok(Removal::removed_if(self.run("DELETE FROM edges WHERE name = ?", [name]).await? > 0))
    }
}

pub fn save_edge(db: &Connection, edge: &KnownEdge) -> Result<()> {
    let KnownEdge { report, epoch, seen_at_ms, current_at_ms } = edge;
    let sql = "REPLACE INTO edges (name, report, epoch, seen_at_ms, current_at_ms) VALUES (?, ?, ?, ?, ?)";
    db.run(sql, (&report.name, report.encode_to_vec(), epoch.cast_signed(), seen_at_ms, current_at_ms)).map(drop)
}

pub fn leave_epoch(db: &Connection, rewound_at_ms: Option<i64>) -> Result<()> {
    db.run("UPDATE installation SET epoch = ?", [random_id().cast_signed()])?;
    let Some(now_ms) = rewound_at_ms else { return Ok(()) };
    (0..REGIONS).try_for_each(|region| save_ledger(db, region, ledger(db, region)?.after_restore(now_ms)))
}

pub fn state(db: &Connection) -> Result<Log> {
    let sql =
        "SELECT epoch, head, trimmed, site, coalesce((SELECT stamp FROM changes ORDER BY sequence DESC LIMIT 1), 0)
        FROM installation";
    db.only(sql, (), rows::log)
}

/// Returns the new head.
pub fn append(db: &Connection, links: &[&Link]) -> Result<Position> {
    append_entries(db, EntryKind::Link, links.iter().map(|link| (link.key().into_bytes(), link.record())).collect())
}

/// Takes the key and the value of each entry, and returns the new head.
pub fn append_entries(db: &Connection, kind: EntryKind, entries: Vec<(Vec<u8>, Vec<u8>)>) -> Result<Position> {
    let before = state(db)?.head;
    let row = |(sequence, (key, value))| {
        [number(sequence), number(kind as i64), number(0), Cell::Blob(key), Cell::Blob(value), number(0)]
    };
    let mut added: Vec<_> = (before.sequence.0.cast_signed() + 1..).zip(entries).map(row).collect();
    let head = Position { sequence: Sequence(before.sequence.0 + added.len() as u64), stamp: random_id(), ..before };
    let Some([.., stamp]) = added.last_mut() else { return Ok(before) };
    *stamp = number(head.stamp.cast_signed());
    db.insert("changes (sequence, kind, skippable, key, value, stamp)", &added)?;
    db.run("UPDATE installation SET head = ?", [head.sequence.0.cast_signed()])?;
    Ok(head)
}

fn changes(db: &Connection, query: &ChangesQuery) -> Result<Changes> {
    let (log, mut stamps) = (state(db)?, HashMap::new());
    for sequence in query.stamped_sequences(log) {
        let sql = "SELECT stamp FROM changes WHERE sequence = ?";
        let stamp = db.one(sql, [sequence.0.cast_signed()], |row| row.unsigned(0))?;
        stamps.extend(stamp.map(|stamp| (sequence, stamp)));
    }
    let entries = if log.continues(query.after) { entries(db, query, &mut stamps)? } else { Vec::new() };
    let found = Codes::of(db)?.by_keys(&query.lookups)?;
    let fills = found.iter().map(|link| link.as_ref().map(Link::fill).unwrap_or_default()).collect();
    Ok(Changes { log, entries, stamps, fills })
}

/// Adds the stamps that they have to `stamps`.
fn entries(db: &Connection, query: &ChangesQuery, stamps: &mut HashMap<Sequence, u64>) -> Result<Vec<Entry>> {
    let mut statement = db.prepare_cached(&format!("{} WHERE sequence > ? ORDER BY sequence", rows::ENTRIES))?;
    let (mut found, mut entries, mut size_bytes) = (statement.query([query.after.0.cast_signed()])?, Vec::new(), 0);
    while query.has_room(entries.len(), size_bytes)
        && let Some(row) = found.next()?
    {
        let entry = rows::entry(row)?;
        size_bytes += entry.key.len() + entry.value.len();
        entries.push(entry);
        stamps.extend(rows::stamp(row)?);
    }
    Ok(entries)
}

fn trim(db: &Connection, through: Sequence) -> Result<Progress> {
    let log = state(db)?;
    let Some(trimmed) = log.next_trim(through) else { return Ok(Progress::Done) };
    let last = [trimmed.0.cast_signed()];
    db.run("DELETE FROM changes WHERE sequence < ?", last)?;
    // The last one keeps its row, for the sake of its stamp.
    db.run("UPDATE changes SET kind = 0, key = x'', value = x'' WHERE sequence = ?", last)?;
    db.run("UPDATE installation SET trimmed = ?", last)?;
    Ok(Progress::more_if(Log { trimmed, ..log }.next_trim(through).is_some()))
}
