//! Adds aggregates up to the answer to one question.

use std::ops::Range;

use carom_engines::Result;

use super::entries::Entry;
use super::extents::{cover, widened};
use super::{Aggregate, Extents, Resolution, Scope};
use crate::question::{Question, Report};

pub struct ReportBuilder {
    /// The range of the question, widened to buckets that are still kept.
    pub minutes: Range<i64>,
    /// The minutes that are to be given one by one, if any are.
    pub by_minute: Option<Range<i64>>,
    pub sum: Aggregate,
    pub points: Vec<(i64, u64)>,
    extents: Extents,
}

impl ReportBuilder {
    pub fn new(question: &Question, extents: Extents) -> Self {
        let minutes = widened(question.minutes.clone(), &extents);
        let by_minute =
            question.by_minute.then(|| minutes.start.max(extents[Resolution::Minute].kept_from)..minutes.end);
        Self { minutes, by_minute, sum: Aggregate::default(), points: Vec::new(), extents }
    }

    /// Returns the resolutions and ranges of the scope's aggregates that cover the question.
    pub fn parts(&self, scope: &[u8]) -> Vec<(Resolution, Range<i64>)> {
        let parts = cover(Resolution::Day, self.minutes.clone(), scope, &self.extents);
        parts.into_iter().filter(|part| !part.1.is_empty()).collect()
    }

    pub fn add(&mut self, resolution: Resolution, minute: i64, encoded: &[u8]) -> Result<()> {
        let (before, points) = (self.points.len(), &mut self.points);
        let of_quarter =
            |quarter: u8, clicks| points.push((minute + i64::from(quarter) * Resolution::Quarter.minutes(), clicks));
        let clicks = self.sum.merge_apart(encoded, of_quarter)?;
        points.extend((resolution != Resolution::Day).then_some((minute, clicks)));
        if self.by_minute.is_some() {
            points.truncate(before);
        }
        Ok(())
    }

    /// Adds an entry from the inbox, if it belongs to one of `scopes` and to the range.
    pub fn add_waiting(&mut self, scopes: &[Scope], entry: &Entry<'_>) -> Result<()> {
        if scopes.iter().any(|scope| scope.0[..] == *entry.scope) && self.minutes.contains(&entry.minute) {
            self.sum.merge(entry.aggregate)?;
            let is_shown = self.by_minute.as_ref().is_none_or(|shown| shown.contains(&entry.minute));
            self.points.extend(is_shown.then_some((entry.minute, entry.clicks)));
        }
        Ok(())
    }

    pub fn finish(self) -> Report {
        let Self { minutes, sum, points, extents, .. } = self;
        Report { minutes, minutes_kept_from: extents[Resolution::Minute].kept_from, points, ..sum.into_report() }
    }
}
