//! The change log and the site, from which edges are fed, and what is known of each edge.

use std::borrow::Borrow;
use std::collections::HashMap;

use async_trait::async_trait;
use carom_engines::postgres::{Column, Db, in_one_view};
use carom_engines::random::random_id;
use carom_engines::{Progress, Result};
use carom_model::codes::REGIONS;
use carom_model::feed::{Changes, ChangesQuery, KnownEdge, Log, Position, SiteChange};
use carom_model::link::Link;
use carom_wire::{Entry, EntryKind, Message, Sequence, Site};
use futures_util::future::try_join_all;
use tokio::sync::watch;

use super::coordination::{ledger, save_ledger};
use super::{PostgresStore, counters, links, only};
use crate::sql::{damaged, rows};
use crate::traits::{ChangeLog, Edges, Installation, Put, Removal, SiteItems};

#[async_trait]
impl ChangeLog for PostgresStore {
    async fn installation(&self) -> Result<Installation> {
        self.one(rows::INSTALLATION, &[], rows::installation).await?.ok_or_else(damaged)
    }

    async fn log(&self) -> Result<Log> {
        self.database.quick(async |db: Db| state(&db).await).await
    }

    async fn changes(&self, query: ChangesQuery) -> Result<Changes> {
        self.database.quick(|db| changes(db, &query)).await
    }

    fn hints(&self) -> watch::Receiver<()> {
        self.hints.subscribe()
    }

    async fn trim(&self, through: Sequence) -> Result<Progress> {
        self.write(|db| trim(db, through)).await
    }

    async fn leave_epoch(&self, epoch: u64, rewound_at_ms: Option<i64>) -> Result<()> {
        self.write(|db| leave_epoch(db, epoch, rewound_at_ms)).await
    }
}

#[async_trait]
impl SiteItems for PostgresStore {
    async fn site(&self) -> Result<Site> {
        self.database.quick(site).await
    }

    async fn change_site(&self, change: SiteChange) -> Result<Position> {
        self.write(|db| change_site(db, &change)).await
    }

    async fn next_domain_id(&self) -> Result<u32> {
        self.write(async |db: Db| counters::add(&db, counters::DOMAINS, 1).await).await.map(|id| id as u32)
    }

    async fn acme_account(&self, name: String) -> Result<Option<String>> {
        self.one("SELECT credentials FROM acme_accounts WHERE directory = $1", &[&name], |row| row.string(0)).await
    }

    async fn save_acme_account(&self, name: String, credentials: String) -> Result<()> {
        let sql = "INSERT INTO acme_accounts VALUES ($1, $2) ON CONFLICT (directory) DO UPDATE SET credentials = $2";
        self.run_unlocked(sql, &[&name, &credentials]).await.map(drop)
    }
}

async fn site(db: Db) -> Result<Site> {
    let read =
        async { tokio::try_join!(state(&db), db.all::<Vec<u8>>("SELECT value FROM site ORDER BY position", &[])) };
    let (log, items) = in_one_view(&db, read).await?;
    rows::site(&items, log)
}

async fn change_site(db: Db, SiteChange { name, item }: &SiteChange) -> Result<Position> {
    if let Some(item) = item {
        let position = counters::add(&db, counters::POSITION, 1).await?;
        let sql = "INSERT INTO site VALUES ($1, $2, $3) ON CONFLICT (name) DO UPDATE SET value = excluded.value";
        db.run(sql, &[name, &item.encode_to_vec(), &position]).await?;
    } else {
        db.run("DELETE FROM site WHERE name = $1", &[name]).await?;
    }
    let head = append_entries(&db, EntryKind::Site, vec![Vec::new()], vec![Vec::new()]).await?;
    db.run("UPDATE installation SET site = head WHERE id = 1", &[]).await.map(|_| head)
}

#[async_trait]
impl Edges for PostgresStore {
    async fn edges(&self) -> Result<Vec<KnownEdge>> {
        let mut edges = self.all(rows::EDGES, &[], rows::edge).await?;
        // The database's order would follow its locale.
        edges.sort_by(|a, b| a.report.name.cmp(&b.report.name));
        Ok(edges)
    }

    async fn register_edge(&self, edge: KnownEdge) -> Result<()> {
        let sql = "INSERT INTO edges VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (name) DO UPDATE
            SET instance = $2, report = $3, epoch = $4, seen_at_ms = $5, current_at_ms = $6";
        write_edge(self, sql, &edge).await.map(drop)
    }

    async fn update_edge(&self, edge: KnownEdge) -> Result<Put> {
        let sql = "UPDATE edges SET report = $3, epoch = $4, seen_at_ms = $5, current_at_ms = $6 WHERE name = $1 AND instance = $2";
        write_edge(self, sql, &edge).await
    }

    async fn remove_edge(&self, name: String) -> Result<Removal> {
        Ok(Removal::removed_if(self.run("DELETE FROM edges WHERE name = $1", &[&name]).await? > 0))
    }
}

/// The parameters of `sql` are the columns of `edges`, in their order.
async fn write_edge(store: &PostgresStore, sql: &str, edge: &KnownEdge) -> Result<Put> {
    let KnownEdge { report, epoch, seen_at_ms, current_at_ms } = edge;
    let (instance, encoded, epoch) = (report.instance.cast_signed(), report.encode_to_vec(), epoch.cast_signed());
    let changed =
        store.run_unlocked(sql, &[&report.name, &instance, &encoded, &epoch, seen_at_ms, current_at_ms]).await?;
    Ok(Put::stored_if(changed == 1))
}

async fn leave_epoch(db: Db, epoch: u64, rewound_at_ms: Option<i64>) -> Result<()> {
    let [old, new] = [epoch, random_id()].map(u64::cast_signed);
    let has_left = db.run("UPDATE installation SET epoch = $2 WHERE epoch = $1", &[&old, &new]).await? == 1;
    let Some(now_ms) = rewound_at_ms.filter(|_| has_left) else { return Ok(()) };
    for region in 0..REGIONS {
        save_ledger(&db, region, ledger(&db, region).await?.after_restore(now_ms)).await?;
    }
    Ok(())
}

/// Entries that are read at a time, until a reply is full.
const READ_STEP: u64 = 1000;

pub async fn state(db: &Db) -> Result<Log> {
    only(db, &format!("{} WHERE id = 1", rows::LOG), &[], rows::log).await
}

/// Returns the new head.
pub async fn append(db: &Db, links: &[impl Borrow<Link>]) -> Result<Position> {
    let (keys, values) = links.iter().map(Borrow::borrow).map(|link| (link.key().into_bytes(), link.record())).unzip();
    append_entries(db, EntryKind::Link, keys, values).await
}

async fn append_entries(db: &Db, kind: EntryKind, keys: Vec<Vec<u8>>, values: Vec<Vec<u8>>) -> Result<Position> {
    if keys.is_empty() {
        return Ok(state(db).await?.head);
    }
    let (sql, count) =
        ("UPDATE installation SET head = head + $1 WHERE id = 1 RETURNING epoch, head", keys.len() as i64);
    let (epoch, head) = only(db, sql, &[&count], |row| Ok((row.unsigned(0)?, row.number(1)?))).await?;
    let (sequences, stamp): (Vec<_>, _) = ((head - count + 1..=head).collect(), random_id());
    let columns = [
        Column::numbers(&sequences, |_| kind as i64),
        Column::numbers(&sequences, |&sequence| if sequence == head { stamp.cast_signed() } else { 0 }),
        Column::Numbers(sequences),
        Column::Bytes(keys),
        Column::Bytes(values),
    ];
    db.insert("changes (kind, stamp, sequence, key, value)", &columns, "").await?;
    Ok(Position { epoch, sequence: Sequence(head.cast_unsigned()), stamp })
}

async fn changes(db: Db, query: &ChangesQuery) -> Result<Changes> {
    let read = async {
        let (log, found) = tokio::try_join!(state(&db), links::by_keys(&db, &query.lookups))?;
        let mut of_entries = HashMap::new();
        let (entries, mut stamps) =
            tokio::try_join!(entries(&db, log, query, &mut of_entries), stamps(&db, query.stamped_sequences(log)))?;
        stamps.extend(of_entries);
        let fills = found.iter().map(|link| link.as_ref().map(Link::fill).unwrap_or_default()).collect();
        Ok(Changes { log, entries, stamps, fills })
    };
    // Entries up to a head never change, so only look-ups need one view.
    if query.lookups.is_empty() { read.await } else { in_one_view(&db, read).await }
}

async fn stamps(db: &Db, sequences: Vec<Sequence>) -> Result<HashMap<Sequence, u64>> {
    let read = |sequence: Sequence| async move {
        let stamp = db.one::<i64>("SELECT stamp FROM changes WHERE sequence = $1", &[&sequence.0.cast_signed()]).await;
        stamp.map(|stamp| Some((sequence, stamp?.cast_unsigned())))
    };
    Ok(try_join_all(sequences.into_iter().map(read)).await?.into_iter().flatten().collect())
}

/// Adds the stamps that they have to `stamps`.
async fn entries(db: &Db, log: Log, query: &ChangesQuery, stamps: &mut HashMap<Sequence, u64>) -> Result<Vec<Entry>> {
    let sql = format!("{} WHERE sequence > $1 AND sequence <= $2 AND kind <> 0 ORDER BY sequence", rows::ENTRIES);
    let (mut after, mut entries, mut size_bytes) = (query.after, Vec::new(), 0);
    while log.continues(after) && query.has_room(entries.len(), size_bytes) {
        let through = log.head.sequence.min(Sequence(after.0 + READ_STEP));
        let step = db.rows(&sql, &[&after.0.cast_signed(), &through.0.cast_signed()]).await?;
        if step.len() as u64 != through.changes_since(after) {
            // They have been trimmed since the head was read.
            break;
        }
        for row in &step {
            if query.has_room(entries.len(), size_bytes) {
                let entry = rows::entry(row)?;
                stamps.extend(rows::stamp(row)?);
                size_bytes += entry.key.len() + entry.value.len();
                entries.push(entry);
            }
        }
        after = through;
    }
    Ok(entries)
}

async fn trim(db: Db, through: Sequence) -> Result<Progress> {
    let log = state(&db).await?;
    let Some(trimmed) = log.next_trim(through) else { return Ok(Progress::Done) };
    let (first, last) = (log.trimmed.0.cast_signed(), trimmed.0.cast_signed());
    db.run("DELETE FROM changes WHERE sequence >= $1 AND sequence < $2", &[&first, &last]).await?;
    // The last one keeps its row, for the sake of its stamp.
    db.run("UPDATE changes SET kind = 0, key = '', value = '' WHERE sequence = $1", &[&last]).await?;
    db.run("UPDATE installation SET trimmed = $1 WHERE id = 1", &[&last]).await?;
    Ok(Progress::more_if(Log { trimmed, ..log }.next_trim(through).is_some()))
}
