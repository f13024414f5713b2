//! The table of segments, with their bytes.

use std::sync::Arc;

use async_trait::async_trait;
use carom_engines::Result;
use carom_engines::postgres::{Column, Db, Postgres, in_one_view};
use carom_model::click::ClickId;

use crate::rollup::damaged;
use crate::rows::{Catalog, Gone, Listing, Replacement, Segment, Source};

pub struct Segments(pub Arc<Postgres>);

#[async_trait]
impl Catalog for Segments {
    async fn list(&self) -> Result<Listing> {
        self.0.quick(async |db: Db| in_one_view(&db, list(&db)).await).await
    }

    async fn open(&self, segment: &Segment) -> Result<Option<Source>> {
        let (sql, name) = ("SELECT bytes FROM stats_segment_bytes WHERE name = $1", segment.name.cast_signed());
        let bytes = self.0.slow(async |db: Db| db.one::<Vec<u8>>(sql, &[&name]).await).await?;
        Ok(bytes.map(|bytes| Source::Memory(bytes.into())))
    }

    async fn replace(&self, Replacement { removed, added, gone }: Replacement) -> Result<bool> {
        let names: Vec<_> = removed.iter().map(|segment| segment.name.cast_signed()).collect();
        let replace = async |db: Db| {
            if db.all::<i64>("SELECT name FROM stats_segments WHERE name = ANY($1)", &[&names]).await?.len()
                < names.len()
            {
                return Ok(false);
            }
            for table in ["stats_segments", "stats_segment_bytes"] {
                db.run(&format!("DELETE FROM {table} WHERE name = ANY($1)"), &[&names]).await?;
            }
            add(&db, added.as_ref(), ClickId::default(), gone).await.map(|()| true)
        };
        self.0.in_turn(replace).await
    }
}

pub async fn head(db: &Db) -> Result<ClickId> {
    let head = db.one::<i64>("SELECT head FROM stats_click_log WHERE id = 1", &[]).await?;
    Ok(ClickId(head.ok_or_else(damaged)?.cast_unsigned()))
}

async fn list(db: &Db) -> Result<Listing> {
    let sql = format!("SELECT {} FROM stats_segments ORDER BY first_id", Segment::COLUMNS);
    let state = "SELECT head, gone_through, gone_before_ms FROM stats_click_log WHERE id = 1";
    let (rows, state) = tokio::try_join!(db.rows(&sql, &[]), db.rows(state, &[]))?;
    let segments =
        rows.iter().map(|row| Segment::from_numbers(std::array::from_fn(|column| row.get(column)))).collect();
    let state = state.first().ok_or_else(damaged)?;
    let id = |column: usize| ClickId(state.get::<_, i64>(column).cast_unsigned());
    Ok(Listing { segments, gone: Gone { through: id(1), before_ms: state.get(2) }, head: id(0) })
}

/// Adds the segment, if there is one, and raises the figures of the log.
pub async fn add(db: &Db, segment: Option<&(Segment, Vec<u8>)>, head: ClickId, gone: Gone) -> Result<()> {
    if let Some((segment, bytes)) = segment {
        db.insert("stats_segments", &segment.numbers().map(|number| Column::Numbers(vec![number])), "").await?;
        db.run("INSERT INTO stats_segment_bytes VALUES ($1, $2)", &[&segment.name.cast_signed(), bytes]).await?;
    }
    let sql = "UPDATE stats_click_log SET head = greatest(head, $1), gone_through = greatest(gone_through, $2),
        gone_before_ms = greatest(gone_before_ms, $3) WHERE id = 1";
    db.run(sql, &[&head.0.cast_signed(), &gone.through.0.cast_signed(), &gone.before_ms]).await.map(drop)
}
