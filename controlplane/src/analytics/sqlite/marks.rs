//! The rows that say how far each resolution has been rolled up and dropped.

use rusqlite::Connection;

use crate::analytics::rollup::{Mark, Marks, Resolution, damaged};
use crate::error::Result;

pub fn read(db: &Connection) -> Result<Marks> {
    let mut statement =
        db.prepare_cached("SELECT kept_from, rolled_minute, rolled_scope FROM marks ORDER BY resolution")?;
    let marks = statement.query_map([], |row| {
        Ok(Mark { kept_from: row.get(0)?, rolled_minute: row.get(1)?, rolled_scope: row.get(2)? })
    })?;
    Ok(Marks(marks.collect::<rusqlite::Result<Vec<_>>>()?.try_into().map_err(|_| damaged())?))
}

pub fn save(db: &Connection, resolution: Resolution, mark: Mark) -> Result<()> {
    db.prepare_cached("UPDATE marks SET kept_from = ?, rolled_minute = ?, rolled_scope = ? WHERE resolution = ?")?
        .execute((mark.kept_from, mark.rolled_minute, &mark.rolled_scope, resolution as u8))?;
    Ok(())
}
