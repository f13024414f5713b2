//! Turns staged rows into files, and drops the rows that are too old, too many, or an erased owner's.

use carom_engines::{EngineError, Progress, Result};
use carom_model::limits::{CLICK_ROW_BYTES, STAGED_ROWS_AGE};
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

use super::reading::scan;
use super::{Catalog, Gone, Listing, Matcher, Replacement, Row, Rows, Segment, file};
use crate::question::OwnerId;
use crate::rollup::RowRetention;
use crate::selection::Selection;

pub struct RowStore {
    pub(super) catalog: Box<dyn Catalog>,
    /// The most rows of one file, unless a single commit has more.
    file_rows: u64,
    /// Held while segments are replaced, which bounds the memory for that.
    replacing: Mutex<()>,
}

impl RowStore {
    pub fn new(catalog: impl Catalog, file_rows: u64) -> Self {
        Self { catalog: Box::new(catalog), file_rows, replacing: Mutex::new(()) }
    }

    pub fn catalog(&self) -> &dyn Catalog {
        &*self.catalog
    }

    /// Returns a file with its segment, unless there are no rows.
    pub fn file_of(all: &Rows, now_ms: i64) -> Result<Option<(Segment, Vec<u8>)>> {
        let Some(segment) = Segment::describing(all, true, now_ms) else { return Ok(None) };
        file::write(all).map(|bytes| Some((Segment { size_bytes: bytes.len() as u64, ..segment }, bytes)))
    }

    pub async fn tend(&self, now_ms: i64, retention: RowRetention) -> Result<Progress> {
        let _alone = self.replacing.lock().await;
        let Listing { segments, .. } = self.catalog.list().await?;
        let kept_from_ms = retention.kept_from_ms(now_ms);
        let size_limit = retention.size_bytes.unwrap_or(u64::MAX);
        // The oldest rows go a file at a time, so one file must be a small part of all.
        let file_rows = self.file_rows.min(size_limit / CLICK_ROW_BYTES / 8).max(1);

        // Staged rows take more room than they will in their file.
        let size =
            |one: &Segment| if one.is_file { one.size_bytes } else { one.size_bytes.min(one.rows * CLICK_ROW_BYTES) };
        let mut size_bytes: u64 = segments.iter().map(size).sum();
        let is_dropped = |one: &&Segment| {
            let is_dropped = size_bytes > size_limit || one.last_ms < kept_from_ms;
            size_bytes -= size(one);
            is_dropped
        };
        let removed: Vec<_> = segments.iter().take_while(is_dropped).cloned().collect();
        // A file is written anew for the sake of its old rows only once they are well past their time.
        let overdue = segments.iter().position(|one| one.first_ms < kept_from_ms - retention.slack_ms());
        if !removed.is_empty() {
            let gone = removed.iter().fold(Gone::default(), Gone::with);
            self.catalog.replace(Replacement { removed, added: None, gone }).await?;
        } else if let Some(due) = to_merge(&segments, file_rows, now_ms) {
            self.rewrite(due, Gone::default(), now_ms, |_| true).await?;
        } else if let Some(place) = overdue {
            let gone = Gone { before_ms: kept_from_ms, ..Gone::default() };
            self.rewrite(&segments[place..=place], gone, now_ms, |row| row.time_ms >= kept_from_ms).await?;
        } else {
            return Ok(Progress::Done);
        }
        Ok(Progress::More)
    }

    pub async fn erase(&self, owner: OwnerId) -> Result<()> {
        let theirs = Selection::all_of(owner);
        // Each segment up to this id is free of them. New rows are, too.
        let (mut cleared, head) = (Default::default(), self.catalog.list().await?.head);
        loop {
            let _alone = self.replacing.lock().await;
            let Listing { segments, .. } = self.catalog.list().await?;
            let Some(segment) = segments.iter().find(|one| one.last_id > cleared && one.first_id <= head) else {
                // This also clears away any file that a crash has left behind.
                let nothing = Replacement { removed: Vec::new(), added: None, gone: Gone::default() };
                return self.catalog.replace(nothing).await.map(drop);
            };
            let Some(source) = self.catalog.open(segment).await? else { continue };
            let find =
                |is_found: &mut bool, matcher: &Matcher, all: &Rows| *is_found |= matcher.matches(all).next().is_some();
            let (has_theirs, _) = scan(segment, source, (false, Matcher::new(&theirs)), find).await?;
            let one = std::slice::from_ref(segment);
            if !has_theirs || self.rewrite(one, Gone::default(), segment.made_at_ms, |row| row.owner != owner).await? {
                cleared = segment.last_id;
            }
        }
    }

    /// `None` if one of the segments has been replaced.
    pub async fn read_all(&self, segments: &[Segment]) -> Result<Option<Rows>> {
        let rows = Vec::with_capacity(segments.iter().map(|segment| segment.rows as usize).sum());
        let mut work = (Rows { rows, ..Rows::default() }, Matcher::new(&Selection::all_of(OwnerId::EVERYONE)));
        for segment in segments {
            let Some(source) = self.catalog.open(segment).await? else { return Ok(None) };
            work = scan(segment, source, work, |all, _, some| all.append(some)).await?;
        }
        Ok(Some(work.0))
    }

    /// Replaces the segments with one file. Returns false if another process has replaced one of them first.
    async fn rewrite(
        &self,
        segments: &[Segment],
        mut gone: Gone,
        now_ms: i64,
        keeps: impl Fn(&Row) -> bool,
    ) -> Result<bool> {
        let Some(mut all) = self.read_all(segments).await? else { return Ok(false) };
        all.rows.retain(keeps);
        let added = spawn_blocking(move || Self::file_of(&all, now_ms)).await.map_err(EngineError::failed)??;
        if gone.before_ms > 0
            && self.catalog.list().await?.segments.first().map(|one| one.name) == Some(segments[0].name)
        {
            // The log has lost its beginning.
            gone.through.0 = added.as_ref().map_or(segments[0].last_id.0, |(segment, _)| segment.first_id.0 - 1);
        }
        self.catalog.replace(Replacement { removed: segments.to_vec(), added, gone }).await
    }
}

/// The segments that are due to become one file: staged ones, and the files before them that are not much larger. So few
/// files are small, and a row is written only a few times.
fn to_merge(segments: &[Segment], file_rows: u64, now_ms: i64) -> Option<&[Segment]> {
    let mut start = segments.iter().position(|one| !one.is_file)?;
    let (mut end, mut rows) = (start + 1, segments[start].rows);
    while let Some(next) = segments.get(end).filter(|next| rows + next.rows <= file_rows) {
        (end, rows) = (end + 1, rows + next.rows);
    }
    if end == segments.len() && now_ms.abs_diff(segments[start].made_at_ms) < STAGED_ROWS_AGE.as_millis() as u64 {
        return None;
    }
    while let Some(before) = segments[..start].last().filter(|one| one.rows <= 2 * rows && rows + one.rows <= file_rows)
    {
        (start, rows) = (start - 1, rows + before.rows);
    }
    Some(&segments[start..end])
}
