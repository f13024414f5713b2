//! Adds cells up to the answer to one question.

use std::ops::Range;

use super::entries::Entry;
use super::marks::{cover, widened};
use super::{Cell, Marks, Resolution};
use crate::analytics::{Question, Report};
use crate::error::Result;

pub struct Tally {
    /// The question's, widened.
    pub minutes: Range<i64>,
    /// The minutes that are to be given one by one, if any are.
    pub by_minute: Option<Range<i64>>,
    pub sum: Cell,
    pub points: Vec<(i64, u64)>,
    marks: Marks,
}

impl Tally {
    pub fn new(question: &Question, marks: Marks) -> Self {
        let minutes = widened(question.minutes.clone(), &marks);
        let by_minute = question.by_minute.then(|| minutes.start.max(marks[Resolution::Minute].kept_from)..minutes.end);
        Self { minutes, by_minute, sum: Cell::default(), points: Vec::new(), marks }
    }

    /// The cells of a scope that are to be added.
    pub fn parts(&self, scope: &[u8]) -> Vec<(Resolution, Range<i64>)> {
        cover(Resolution::Day, self.minutes.clone(), scope, &self.marks)
            .into_iter()
            .filter(|part| !part.1.is_empty())
            .collect()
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

    /// Takes an entry of one of the scopes, from the inbox.
    pub fn add_waiting(&mut self, entry: &Entry<'_>) -> Result<()> {
        if self.minutes.contains(&entry.minute) {
            self.sum.merge(entry.cell)?;
            let is_shown = self.by_minute.as_ref().is_none_or(|shown| shown.contains(&entry.minute));
            self.points.extend(is_shown.then_some((entry.minute, entry.clicks)));
        }
        Ok(())
    }

    pub fn finish(self) -> Report {
        let Self { minutes, mut sum, points, marks, .. } = self;
        sum.trim();
        let (uniques, values, minutes_kept_from) =
            (sum.visitors.estimate(), sum.values(), marks[Resolution::Minute].kept_from);
        Report { minutes, minutes_kept_from, clicks: sum.clicks, bots: sum.bots, uniques, points, values }
    }
}
