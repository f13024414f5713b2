//! The table of segments, and the Parquet files beside the database that it lists.
//!
//! A file gets its name in the commit that lists it, and is deleted after the commit that no longer does. A crash can
//! therefore only leave files that are not listed.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use carom_engines::sqlite::Database;
use carom_engines::{EngineError, Result};
use carom_model::click::ClickId;
use rusqlite::{Connection, OptionalExtension, ToSql, params_from_iter};
use tokio::task::spawn_blocking;

use crate::rows::{Catalog, Gone, Listing, Replacement, Segment, Source};

/// Within the control plane's directory.
pub const CLICKS_FOLDER: &str = "clicks";

pub struct Segments {
    pub database: Arc<Database>,
    pub folder: PathBuf,
}

#[async_trait]
impl Catalog for Segments {
    async fn list(&self) -> Result<Listing> {
        self.database.quick.read(list).await
    }

    async fn open(&self, segment: &Segment) -> Result<Option<Source>> {
        let (path, name) = (self.folder.join(file_name(segment)), segment.name.cast_signed());
        let failure = match segment.is_file.then(|| File::open(&path)) {
            Some(Ok(file)) => return Ok(Some(Source::Disk(file))),
            Some(Err(error)) => Some(failed(&path, error)),
            None => None,
        };
        let read = move |db: &Connection| {
            let mut statement = db.prepare_cached("SELECT coalesce(bytes, x'') FROM segments WHERE name = ?")?;
            Ok(statement.query_row([name], |row| row.get::<_, Vec<u8>>(0)).optional()?)
        };
        let Some(bytes) = self.database.quick.read(read).await? else { return Ok(None) };
        failure.map_or(Ok(Some(Source::Memory(bytes.into()))), Err)
    }

    async fn replace(&self, Replacement { removed, added, gone }: Replacement) -> Result<bool> {
        let (folder, (added, bytes)) = (self.folder.clone(), added.unzip());
        if let Some((path, bytes)) = added.as_ref().map(|segment| unfinished(&folder, segment)).zip(bytes) {
            spawn_blocking(move || write(&path, &bytes).map_err(|error| failed(&path, error)))
                .await
                .map_err(EngineError::failed)??;
        }
        let replace = move |db: &Connection| {
            let mut is_listed = db.prepare_cached("SELECT 1 FROM segments WHERE name = ?")?;
            for name in removed.iter().map(|segment| segment.name.cast_signed()) {
                if !is_listed.exists([name])? {
                    return Ok(false);
                }
            }
            let mut delete = db.prepare_cached("DELETE FROM segments WHERE name = ?")?;
            removed.iter().try_for_each(|segment| delete.execute([segment.name.cast_signed()]).map(drop))?;
            if let Some(segment) = &added {
                let path = folder.join(file_name(segment));
                // This commit may have been rolled back before.
                let renamed = if path.exists() { Ok(()) } else { fs::rename(unfinished(&folder, segment), &path) };
                renamed.and_then(|()| File::open(&folder)?.sync_all()).map_err(|error| failed(&path, error))?;
                insert(db, segment, None)?;
            }
            advance(db, ClickId::default(), gone).map(|()| true)
        };
        let is_replaced = self.database.write(replace).await?;
        self.sweep().await.map(|()| is_replaced)
    }
}

impl Segments {
    /// Deletes the files that are not listed. It holds the write lock, so that no other process lists one meanwhile.
    async fn sweep(&self) -> Result<()> {
        let folder = self.folder.clone();
        let sweep = move |db: &Connection| {
            let listed: HashSet<_> = listed_files(db)?.into_iter().map(|name| folder.join(name)).collect();
            let found = fs::read_dir(&folder).into_iter().flatten().flatten().map(|entry| entry.path());
            let is_ours = |path: &PathBuf| path.extension().is_some_and(|end| end == "parquet" || end == "unfinished");
            let mut unlisted = found.filter(|path| is_ours(path) && !listed.contains(path));
            unlisted.try_for_each(|path| fs::remove_file(&path).map_err(|error| failed(&path, error)))
        };
        self.database.write(sweep).await
    }
}

pub fn head(db: &Connection) -> Result<ClickId> {
    Ok(ClickId(
        db.prepare_cached("SELECT head FROM click_log")?.query_row([], |row| row.get::<_, i64>(0))?.cast_unsigned(),
    ))
}

pub fn list(db: &Connection) -> Result<Listing> {
    let mut statement = db.prepare_cached(&format!("SELECT {} FROM segments ORDER BY first_id", Segment::COLUMNS))?;
    let read =
        |row: &rusqlite::Row<'_>| Ok(Segment::from_numbers(<(_, _, _, _, _, _, _, _, _)>::try_from(row)?.into()));
    let segments = statement.query_map([], read)?.collect::<rusqlite::Result<_>>()?;
    let mut statement = db.prepare_cached("SELECT gone_through, gone_before_ms FROM click_log")?;
    let (through, before_ms) = statement.query_row([], |row| <(i64, i64)>::try_from(row))?;
    Ok(Listing { segments, gone: Gone { through: ClickId(through.cast_unsigned()), before_ms }, head: head(db)? })
}

/// The names of the files in [`CLICKS_FOLDER`] that hold the rows, oldest first.
pub fn listed_files(db: &Connection) -> Result<Vec<String>> {
    Ok(list(db)?.segments.iter().filter(|segment| segment.is_file).map(file_name).collect())
}

/// Makes a copy of the database do without its oldest `count` files, as if they had been past their retention.
pub fn forget_oldest_files(db: &Connection, count: usize) -> Result<()> {
    let gone =
        list(db)?.segments.iter().filter(|segment| segment.is_file).take(count).fold(Gone::default(), Gone::with);
    db.execute("DELETE FROM segments WHERE first_id <= ?", [gone.through.0.cast_signed()])?;
    advance(db, ClickId::default(), gone)
}

pub fn insert(db: &Connection, segment: &Segment, bytes: Option<&[u8]>) -> Result<()> {
    let sql = format!("INSERT INTO segments ({}, bytes) VALUES (?{})", Segment::COLUMNS, ", ?".repeat(9));
    let numbers = segment.numbers();
    let values = numbers.iter().map(|number| number as &dyn ToSql).chain([&bytes as &dyn ToSql]);
    Ok(db.prepare_cached(&sql)?.execute(params_from_iter(values)).map(drop)?)
}

pub fn advance(db: &Connection, head: ClickId, gone: Gone) -> Result<()> {
    let sql = "UPDATE click_log SET head = max(head, ?), gone_through = max(gone_through, ?), gone_before_ms = max(gone_before_ms, ?)";
    Ok(db
        .prepare_cached(sql)?
        .execute([head.0.cast_signed(), gone.through.0.cast_signed(), gone.before_ms])
        .map(drop)?)
}

fn file_name(segment: &Segment) -> String {
    format!("{}-{:016x}.parquet", segment.first_id, segment.name)
}

fn unfinished(folder: &Path, segment: &Segment) -> PathBuf {
    folder.join(file_name(segment)).with_extension("unfinished")
}

fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    path.parent().map_or(Ok(()), |folder| fs::DirBuilder::new().recursive(true).mode(0o700).create(folder))?;
    let mut file = File::create(path)?;
    file.write_all(bytes).and_then(|()| file.sync_all()).inspect_err(|_| _ = fs::remove_file(path))
}

fn failed(path: &Path, error: io::Error) -> EngineError {
    if error.kind() == io::ErrorKind::StorageFull {
        EngineError::DiskFull
    } else {
        EngineError::at(path.display(), error)
    }
}
