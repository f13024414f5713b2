//! Answers filtered questions, and gives pages of the click log, from segments.

use std::thread::available_parallelism;
use std::time::Instant;

use carom_engines::{EngineError, Result};
use carom_model::click::ClickId;
use carom_model::limits::{CLICK_SEARCH_TIME, COUNTED_VALUES, QUESTION_THREADS, STATEMENT_TIMEOUT};
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio::task::spawn_blocking;

use super::sums::Sums;
use super::{Listing, Matcher, RowStore, Rows, Segment, Source, file, staged};
use crate::question::Report;
use crate::rollup::damaged;
use crate::selection::Selection;

#[derive(Clone, Copy, Debug)]
pub struct PageQuery {
    /// `None` starts with the oldest click that has a row.
    pub after: Option<ClickId>,
    /// The page ends with this click at the latest.
    pub through: ClickId,
    pub limit: usize,
    /// Takes the last clicks in place of the first, and lists them newest first.
    pub is_newest_first: bool,
}

impl PageQuery {
    pub fn after(after: Option<ClickId>, limit: usize) -> Self {
        Self { after, through: ClickId(i64::MAX.cast_unsigned()), limit, is_newest_first: false }
    }
}

pub struct ClickPage {
    pub rows: Rows,
    /// Where the page that follows begins. No click that is counted later comes before it.
    pub next: ClickId,
    /// Whether that page may have clicks already.
    pub has_more: bool,
    /// Clicks from before this time may have lost their rows.
    pub rows_from_ms: i64,
}

impl RowStore {
    pub async fn report(&self, selection: &Selection, by_minute: bool) -> Result<Report> {
        let deadline = Instant::now() + STATEMENT_TIMEOUT;
        let threads = available_parallelism().map_or(1, usize::from).min(QUESTION_THREADS);
        while Instant::now() < deadline {
            let Listing { mut segments, gone, .. } = self.catalog.list().await?;
            segments.retain(|segment| overlaps(segment, selection));
            let unread = Mutex::new(segments);
            let share = |_| {
                let mut matcher = Matcher::new(selection);
                matcher.times_ms.start = matcher.times_ms.start.max(gone.before_ms);
                let sums = Sums::new(by_minute, selection.link.is_none(), COUNTED_VALUES / threads);
                self.sum(&unread, (sums, matcher), deadline)
            };
            let shares: Option<Vec<Sums>> = try_join_all((0..threads).map(share)).await?.into_iter().collect();
            if let Some(shares) = shares {
                let report = spawn_blocking(|| Sums::report(shares)).await.map_err(EngineError::failed)?;
                return Ok(Report { rows_from_ms: gone.before_ms, ..report });
            }
        }
        Err(EngineError::Busy)
    }

    /// Takes segments until none is unread. `None` if one has been replaced, so that all must be listed again.
    async fn sum(
        &self,
        unread: &Mutex<Vec<Segment>>,
        mut work: (Sums, Matcher),
        deadline: Instant,
    ) -> Result<Option<Sums>> {
        // The newest come first, because they are the ones that are soon replaced.
        let next = || unread.lock().pop();
        while let Some(segment) = next() {
            let Some(source) = self.catalog.open(&segment).await? else {
                unread.lock().clear();
                return Ok(None);
            };
            work = scan(&segment, source, work, |sums, matcher, all| sums.add(all, matcher.matches(all))).await?;
            if Instant::now() >= deadline {
                return Err(EngineError::other("the question reads too many clicks; take a shorter range"));
            }
        }
        Ok(Some(work.0))
    }

    /// `None` if clicks that follow the query's cursor have lost their rows.
    pub async fn page(&self, selection: &Selection, query: PageQuery) -> Result<Option<ClickPage>> {
        let began = Instant::now();
        'listing: while began.elapsed() < STATEMENT_TIMEOUT {
            let Listing { mut segments, gone, head } = self.catalog.list().await?;
            let (after, through) = (query.after.unwrap_or(gone.through), query.through.min(head));
            if after < gone.through {
                return Ok(None);
            }
            segments.retain(|one| one.last_id > after && one.first_id <= through && overlaps(one, selection));
            if query.is_newest_first {
                segments.reverse();
            }
            let picker = Picker { query: PageQuery { after: Some(after), through, ..query }, rows: Rows::default() };
            let (mut work, mut searched_through) = ((picker, Matcher::new(selection)), through);
            for segment in &segments {
                let Some(source) = self.catalog.open(segment).await? else { continue 'listing };
                work = scan(segment, source, work, Picker::add).await?;
                if work.0.rows.rows.len() >= query.limit || began.elapsed() >= CLICK_SEARCH_TIME {
                    searched_through = segment.last_id.min(through);
                    break;
                }
            }
            work.0.keep_the_best();
            let rows = work.0.rows;
            let last_of_full_page = rows.rows.get(query.limit - 1).map(|last| last.id);
            let next = if query.is_newest_first { through } else { last_of_full_page.unwrap_or(searched_through) };
            return Ok(Some(ClickPage {
                rows,
                next: next.max(after),
                has_more: next < through,
                rows_from_ms: gone.before_ms,
            }));
        }
        Err(EngineError::Busy)
    }
}

fn overlaps(segment: &Segment, selection: &Selection) -> bool {
    segment.last_ms >= selection.times_ms.start && segment.first_ms < selection.times_ms.end
}

/// Has `visit` add the segment's rows to the first part of `work`, on a thread that may block. It may be shown rows that
/// the matcher does not take.
pub async fn scan<T: Send + 'static>(
    segment: &Segment,
    source: Source,
    (mut result, matcher): (T, Matcher),
    visit: fn(&mut T, &Matcher, &Rows),
) -> Result<(T, Matcher)> {
    let is_file = segment.is_file;
    let work = move || {
        match source {
            source if is_file => file::scan(source, &matcher, &mut |all| visit(&mut result, &matcher, all))?,
            Source::Memory(bytes) => visit(&mut result, &matcher, &staged::read(&bytes)?),
            Source::Disk(_) => return Err(damaged()),
        }
        Ok((result, matcher))
    };
    spawn_blocking(work).await.map_err(EngineError::failed)?
}

/// Gathers the rows of one page. A file has them in another order.
struct Picker {
    /// Its bounds narrow as better rows are found.
    query: PageQuery,
    rows: Rows,
}

impl Picker {
    fn add(&mut self, matcher: &Matcher, all: &Rows) {
        let PageQuery { after, through, limit, .. } = self.query;
        let within = matcher.matches(all).filter(|row| Some(row.id) > after && row.id <= through);
        within.for_each(|row| self.rows.push_from(all, row));
        if self.rows.rows.len() >= 2 * limit {
            self.keep_the_best();
        }
    }

    fn keep_the_best(&mut self) {
        let (mut all, query) = (std::mem::take(&mut self.rows), &mut self.query);
        all.rows.sort_unstable_by_key(|row| if query.is_newest_first { !row.id.0 } else { row.id.0 });
        all.rows.iter().take(query.limit).for_each(|row| self.rows.push_from(&all, row));
        match all.rows.get(query.limit - 1) {
            Some(last) if query.is_newest_first => query.after = Some(last.id),
            Some(last) => query.through = last.id,
            None => {}
        }
    }
}
