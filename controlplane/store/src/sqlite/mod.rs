//! The embedded store, in one SQLite file.

mod access;
mod claims;
mod complaints;
mod coordination;
mod feed;
mod intents;
mod links;
mod outbox;
pub(crate) mod reads;
mod records;
mod reuse;
mod statements;
mod writes;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use carom_engines::Result;
use carom_engines::random::random_id;
use carom_engines::sqlite::{Database, Schema, open_reader};
use carom_model::codes::{Ledger, REGIONS};
use carom_model::limits::WAITING_HASHES;
use jiff::Timestamp;
use parking_lot::Mutex;
use rusqlite::{Connection, Params};

pub use self::coordination::home_in;
use self::coordination::{Coordination, ledger, save_ledger};
use self::statements::Statements;
use crate::groups::InsertionQueue;
use crate::sql::new_installation;
use crate::sql::rows::{self, Decode};
use crate::traits::{Installation, Store};

pub const SQLITE_SCHEMA: Schema = Schema {
    file_name: "store.db",
    application_id: i32::from_be_bytes(*b"CRMs"),
    // The cache is small, since a commit that splits a page walks all of it. The long WAL spreads a checkpoint's cost.
    // What is deleted is overwritten, or an erased target would stay in the file. `reuse.rs` explains the two tables.
    tuning: "PRAGMA page_size = 4096; PRAGMA cache_size = -8192; PRAGMA wal_autocheckpoint = 8192;
        PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY;
        CREATE TEMP TABLE waiting (hash INTEGER, link_id INTEGER, PRIMARY KEY (hash, link_id)) WITHOUT ROWID;
        CREATE TEMP TABLE sweep AS SELECT 0 AS seen, 0 AS seen_at_lap, 0 AS size, -9223372036854775808 AS hash;",
    niceness: 0,
    migrations: &[
        include_str!("1-initial.sql"),
        include_str!("2-stamps-visits-webhooks.sql"),
        include_str!("3-retired-hashes.sql"),
        include_str!("4-records.sql"),
        include_str!("5-teams.sql"),
        include_str!("6-campaigns.sql"),
        include_str!("7-intents.sql"),
    ],
};

pub struct SqliteStore {
    database: Arc<Database>,
    pub(crate) file: PathBuf,
    insertions: InsertionQueue,
    coordination: Mutex<Coordination>,
}

impl Store for SqliteStore {}

impl SqliteStore {
    /// Opens the store in `directory`, or makes one there. A new store leases ids from `now` on.
    pub async fn open(directory: &Path, now: Timestamp) -> Result<Self> {
        Self::with_waiting_hashes(directory, now, WAITING_HASHES).await
    }

    /// `waiting_hashes` is how many entries of the index for reuse may wait in the writer's memory.
    pub(crate) async fn with_waiting_hashes(directory: &Path, now: Timestamp, waiting_hashes: i64) -> Result<Self> {
        let database = Arc::new(Database::open(&SQLITE_SCHEMA, directory)?);
        // It reads first, so that a server on a full disk still starts and feeds its edges.
        if database.quick.read(read_installation).await.is_err() {
            database.write(move |db| initialise(db, now)).await?;
        }
        let file = directory.join(SQLITE_SCHEMA.file_name);
        let (insertions, groups) = InsertionQueue::new();
        tokio::spawn(writes::commit_in_groups(database.clone(), groups, waiting_hashes));
        Ok(Self { database, file, insertions, coordination: Mutex::default() })
    }

    /// Whether `directory` has a store that has been written to. It makes no store, and migrates none.
    pub fn holds_links(directory: &Path) -> bool {
        let head = |db: Connection| db.only("SELECT head FROM installation", (), |row| row.unsigned(0));
        open_reader(&directory.join(SQLITE_SCHEMA.file_name)).and_then(head).is_ok_and(|head| head > 0)
    }

    /// Commits one statement, and returns the number of rows that it changed.
    async fn run(&self, sql: &'static str, values: impl Params + Clone + Send + 'static) -> Result<usize> {
        self.database.write(move |db| db.run(sql, values.clone())).await
    }

    /// Commits several statements together. Each has `value` as its one parameter.
    async fn run_each(&self, statements: &'static [&'static str], value: String) -> Result<()> {
        self.database.write(move |db| statements.iter().try_for_each(|sql| db.run(sql, [&value]).map(drop))).await
    }

    /// Runs one query on a connection for look-ups.
    async fn all<T: Send + 'static>(
        &self,
        sql: impl Into<String>,
        values: impl Params + Send + 'static,
        decode: Decode<T>,
    ) -> Result<Vec<T>> {
        let sql = sql.into();
        self.database.quick.read(move |db| db.all(&sql, values, decode)).await
    }

    /// The same for a query that finds at most one row.
    async fn one<T: Send + 'static>(
        &self,
        sql: impl Into<String>,
        values: impl Params + Send + 'static,
        decode: Decode<T>,
    ) -> Result<Option<T>> {
        Ok(self.all(sql, values, decode).await?.pop())
    }
}

fn read_installation(db: &Connection) -> Result<Installation> {
    db.only("SELECT origin, code_key FROM installation", (), rows::installation)
}

fn initialise(db: &Connection, now: Timestamp) -> Result<()> {
    let Installation { origin, code_key } = new_installation();
    let sql = "INSERT OR IGNORE INTO installation (only, origin, code_key, epoch) VALUES (1, ?, ?, ?)";
    if db.run(sql, (origin.cast_signed(), code_key, random_id().cast_signed()))? == 1 {
        (0..REGIONS).try_for_each(|region| save_ledger(db, region, Ledger::new(now.as_millisecond())))?;
    }
    Ok(())
}

/// Makes the copy of a store at `path` fit to serve: it gets a new epoch, and skips every id that may have been issued since.
///
/// If the store that it replaces can still be read, its edges stay known and its ids stay used.
pub fn prepare_restored(path: &Path, replaced: &Path, now_ms: i64) -> Result<()> {
    let mut connection = SQLITE_SCHEMA.open(path)?;
    let db = connection.transaction()?;
    let origin = read_installation(&db)?.origin;
    let replaced =
        open_reader(replaced).ok().filter(|old| read_installation(old).is_ok_and(|old| old.origin == origin));
    feed::leave_epoch(&db, Some(now_ms))?;
    for region in 0..REGIONS {
        let mut restored = ledger(&db, region)?;
        let used = replaced.as_ref().and_then(|old| ledger(old, region).ok());
        restored.next = restored.next.max(used.map_or(0, |used| used.next));
        save_ledger(&db, region, restored)?;
    }
    if let Some(edges) = replaced.and_then(|old| old.all(rows::EDGES, (), rows::edge).ok()) {
        db.run("DELETE FROM edges", ())?;
        edges.iter().try_for_each(|edge| feed::save_edge(&db, edge))?;
    }
    Ok(db.commit()?)
}
