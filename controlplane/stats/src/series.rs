//! Cuts time into the minutes, hours, days, weeks or months of a time zone. Times are minutes from 1970.

use std::ops::Range;

use carom_model::limits::SERIES_POINTS;
use carom_model::refusal::Refusal;
use carom_model::time::timestamp;
use jiff::ToSpan;
use jiff::tz::TimeZone;
use serde::Deserialize;
use utoipa::ToSchema;

use crate::question::{LAST_MINUTE, Report};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Interval {
    Minute,
    Hour,
    #[default]
    Day,
    /// From Monday.
    Week,
    Month,
}

pub struct Calendar {
    pub interval: Interval,
    pub zone: TimeZone,
}

/// One step of a series.
pub struct Bucket {
    pub start_minute: i64,
    pub clicks: u64,
}

impl Calendar {
    /// Returns the report's buckets, with no gaps. A range that is open begins with the first click, and ends at `now`.
    pub fn series(&self, report: &Report, now: i64) -> Result<Vec<Bucket>, Refusal> {
        let Range { start: from, end: to } = report.minutes;
        let from =
            if self.interval == Interval::Minute && from > 0 { from.max(report.minutes_kept_from) } else { from };
        let clicked = || report.points.iter().filter(|point| point.1 > 0).map(|point| point.0);
        let active = clicked().min().unwrap_or(now.min(to - 1))..clicked().fold(now, i64::max) + 1;
        // One click from a clock that was decades off must not make every plain question fail.
        let earliest = active.end.min(to) - (SERIES_POINTS as i64 - 2) * 1440;
        let asked =
            if from == 0 { active.start.max(earliest) } else { from }..if to == LAST_MINUTE { active.end } else { to };

        // A range that is meant as "always" reaches far beyond the clicks.
        let starts = self.starts(asked).or_else(|| self.starts(active.start.max(from)..active.end.min(to)));
        let Some(starts) = starts else {
            let cause = format!("gives more than {SERIES_POINTS} points; take a longer one, or a shorter range");
            return Err(Refusal::invalid("interval", cause));
        };
        let mut series: Vec<_> = starts.into_iter().map(|start_minute| Bucket { start_minute, clicks: 0 }).collect();
        for &(minute, clicks) in &report.points {
            let after = series.partition_point(|bucket| bucket.start_minute <= minute);
            series[..after].last_mut().into_iter().for_each(|bucket| bucket.clicks += clicks);
        }
        Ok(series)
    }

    /// Returns the first minute of each bucket, or `None` if there are too many.
    fn starts(&self, minutes: Range<i64>) -> Option<Vec<i64>> {
        let first = (!minutes.is_empty()).then(|| self.start_of(minutes.start));
        let starts =
            std::iter::successors(first, |&start| Some(self.after(start))).take_while(|&start| start < minutes.end);
        Some(starts.take(SERIES_POINTS + 1).collect::<Vec<_>>()).filter(|starts| starts.len() <= SERIES_POINTS)
    }

    fn start_of(&self, minute: i64) -> i64 {
        let time = timestamp(minute * 60);
        match self.interval {
            Interval::Minute => minute,
            Interval::Hour => minute - (minute + i64::from(self.zone.to_offset(time).seconds() / 60)).rem_euclid(60),
            Interval::Day | Interval::Week | Interval::Month => {
                let day = self.zone.to_datetime(time).date();
                let first = match self.interval {
                    Interval::Week => day.saturating_sub(i64::from(day.weekday().to_monday_zero_offset()).days()),
                    Interval::Month => day.first_of_month(),
                    _ => day,
                };
                self.zone.to_timestamp(first.into()).map_or(minute, |midnight| midnight.as_second().div_euclid(60))
            }
        }
    }

    /// When clocks change, a day has 23 to 25 hours, and on Lord Howe Island an hour has 30 or 90 minutes.
    fn after(&self, start: i64) -> i64 {
        let step = match self.interval {
            Interval::Minute => 1,
            Interval::Hour => 60,
            Interval::Day => 26 * 60,
            Interval::Week => 8 * 1440,
            Interval::Month => 32 * 1440,
        };
        (1..=3).map(|steps| self.start_of(start + steps * step)).find(|&next| next > start).unwrap_or(start + step)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lengths(zone: &str, interval: Interval, from: &str, count: usize) -> Vec<i64> {
        let calendar = Calendar { interval, zone: TimeZone::get(zone).unwrap() };
        let from = from.parse::<jiff::Timestamp>().unwrap().as_second() / 60;
        calendar
            .starts(from..from + if count > 4 { 200_000 } else { 6000 })
            .unwrap()
            .windows(2)
            .take(count)
            .map(|pair| pair[1] - pair[0])
            .collect()
    }

    #[test]
    fn days_and_hours_follow_the_changes_of_the_clocks() {
        assert_eq!(lengths("Europe/Berlin", Interval::Day, "2026-03-28T12:00Z", 3), [1440, 1380, 1440]);
        assert_eq!(lengths("America/New_York", Interval::Day, "2026-10-31T12:00Z", 3), [1440, 1500, 1440]);
        // Here the day on which clocks go forward has no midnight.
        assert_eq!(lengths("America/Santiago", Interval::Day, "2025-09-06T12:00Z", 3), [1440, 1380, 1440]);
        assert_eq!(lengths("Europe/Berlin", Interval::Hour, "2026-10-25T00:00Z", 3), [60, 60, 60]);
        assert_eq!(lengths("Australia/Lord_Howe", Interval::Hour, "2026-04-04T13:00Z", 4), [60, 30, 60, 60]);
        let days = |lengths: Vec<i64>| lengths.iter().map(|minutes| *minutes as f64 / 1440.0).collect::<Vec<_>>();
        assert_eq!(lengths("Europe/Berlin", Interval::Week, "2026-03-22T22:59Z", 5)[..3], [10_080, 10_020, 10_080]);
        assert_eq!(days(lengths("UTC", Interval::Month, "2028-01-31T12:00Z", 5))[..3], [31.0, 29.0, 31.0]);
    }
}
