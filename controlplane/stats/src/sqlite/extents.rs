//! The table `marks`, which says how far each resolution has been rolled up and dropped.

use carom_engines::Result;
use rusqlite::Connection;

use crate::rollup::{Extent, Extents, Resolution, damaged};

pub fn read(db: &Connection) -> Result<Extents> {
    let mut statement =
        db.prepare_cached("SELECT kept_from, rolled_minute, rolled_scope FROM marks ORDER BY resolution")?;
    let extents = statement.query_map([], |row| {
        Ok(Extent { kept_from: row.get(0)?, rolled_minute: row.get(1)?, rolled_scope: row.get(2)? })
    })?;
    Ok(Extents(extents.collect::<rusqlite::Result<Vec<_>>>()?.try_into().map_err(|_| damaged())?))
}

pub fn save(db: &Connection, resolution: Resolution, extent: Extent) -> Result<()> {
    db.prepare_cached("UPDATE marks SET kept_from = ?, rolled_minute = ?, rolled_scope = ? WHERE resolution = ?")?
        .execute((extent.kept_from, extent.rolled_minute, &extent.rolled_scope, resolution as u8))?;
    Ok(())
}
