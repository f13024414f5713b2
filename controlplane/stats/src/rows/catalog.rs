//! The table of segments, which is all that an engine has to offer for rows.

use std::fs::File;

use async_trait::async_trait;
use bytes::Bytes;
use carom_engines::Result;
use carom_engines::random::random_id;
use carom_model::click::ClickId;

use super::Rows;

#[async_trait]
pub trait Catalog: Send + Sync + 'static {
    async fn list(&self) -> Result<Listing>;
    /// `None` if the segment has been replaced.
    async fn open(&self, segment: &Segment) -> Result<Option<Source>>;
    /// Does all of it in one commit. It does nothing, and returns false, if a segment has been replaced already.
    async fn replace(&self, replacement: Replacement) -> Result<bool>;
}

pub struct Listing {
    /// In the order of their ids, which do not overlap.
    pub segments: Vec<Segment>,
    pub gone: Gone,
    /// The last id that a click has got.
    pub head: ClickId,
}

/// Which clicks have no row, because theirs were dropped or never kept. Neither figure ever falls.
#[derive(Clone, Copy, Default)]
pub struct Gone {
    pub through: ClickId,
    /// Every click from this time on has its row.
    pub before_ms: i64,
}

impl Gone {
    pub fn with(self, segment: &Segment) -> Self {
        Self { through: self.through.max(segment.last_id), before_ms: self.before_ms.max(segment.last_ms + 1) }
    }
}

/// Rows that never change.
#[derive(Clone)]
pub struct Segment {
    /// A random number.
    pub name: u64,
    /// Otherwise it is staged.
    pub is_file: bool,
    pub first_id: ClickId,
    pub last_id: ClickId,
    pub rows: u64,
    /// The times of its earliest and its latest click.
    pub first_ms: i64,
    pub last_ms: i64,
    pub size_bytes: u64,
    pub made_at_ms: i64,
}

impl Segment {
    /// The columns of its table, in the order of [`numbers`](Self::numbers).
    pub const COLUMNS: &str = "name, is_file, first_id, last_id, row_count, first_ms, last_ms, size_bytes, made_at_ms";

    /// `None` if there are no rows.
    pub(super) fn describing(Rows { rows, .. }: &Rows, is_file: bool, made_at_ms: i64) -> Option<Self> {
        Some(Self {
            name: random_id(),
            is_file,
            first_id: rows.iter().map(|row| row.id).min()?,
            last_id: rows.iter().map(|row| row.id).max()?,
            rows: rows.len() as u64,
            first_ms: rows.iter().map(|row| row.time_ms).min()?,
            last_ms: rows.iter().map(|row| row.time_ms).max()?,
            size_bytes: 0,
            made_at_ms,
        })
    }

    pub fn numbers(&self) -> [i64; 9] {
        let [name, first_id, last_id, rows, size_bytes] =
            [self.name, self.first_id.0, self.last_id.0, self.rows, self.size_bytes].map(u64::cast_signed);
        [name, self.is_file.into(), first_id, last_id, rows, self.first_ms, self.last_ms, size_bytes, self.made_at_ms]
    }

    pub fn from_numbers(
        [name, is_file, first_id, last_id, rows, first_ms, last_ms, size, made_at_ms]: [i64; 9],
    ) -> Self {
        let [name, first_id, last_id, rows, size_bytes] = [name, first_id, last_id, rows, size].map(i64::cast_unsigned);
        let (first_id, last_id) = (ClickId(first_id), ClickId(last_id));
        Self { name, is_file: is_file == 1, first_id, last_id, rows, first_ms, last_ms, size_bytes, made_at_ms }
    }
}

pub enum Source {
    Disk(File),
    Memory(Bytes),
}

pub struct Replacement {
    pub removed: Vec<Segment>,
    /// A Parquet file.
    pub added: Option<(Segment, Vec<u8>)>,
    pub gone: Gone,
}
