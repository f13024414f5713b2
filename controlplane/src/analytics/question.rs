//! Reads the parameters that all stats routes share.

use std::ops::Range;

use axum::http::StatusCode;
use jiff::civil::Date;
use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::series::{Calendar, Interval};
use super::{OwnerId, Question, Subject};
use crate::http::Problem;
use crate::keys::Caller;
use crate::limits::{DEFAULT_LISTED_VALUES, KEPT_VALUES};

/// Later than any click, and a whole day.
pub const LAST_MINUTE: i64 = 1440 << 21;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct StatsQuery {
    /// An RFC 3339 time, or a date in `tz`. Without it, from the first click.
    from: Option<String>,
    /// An RFC 3339 time, which is left out, or a date in `tz`, which is included. Without it, until now.
    to: Option<String>,
    /// The step of the series: `day` unless given.
    #[param(inline)]
    interval: Option<Interval>,
    /// The zone in which hours and days are cut, like `Asia/Kolkata` or `+05:30`: UTC unless given.
    tz: Option<String>,
    /// How many values each breakdown lists before `other`: 100 unless given.
    #[param(minimum = 1, maximum = 250)]
    limit: Option<usize>,
    #[param(inline)]
    format: Option<Format>,
    pub domain: Option<String>,
    /// For `/v1/stats`: only this owner's links. An admin otherwise sees all.
    pub owner: Option<String>,
    /// For `/v1/stats`: only clicks on links that had this tag at the time.
    pub tag: Option<String>,
}

#[derive(Clone, Copy, Default, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    #[default]
    Json,
    Csv,
}

/// A checked [`StatsQuery`].
pub struct Wishes {
    /// From zero and to [`LAST_MINUTE`] where the query is silent.
    pub minutes: Range<i64>,
    pub calendar: Calendar,
    pub limit: usize,
    pub format: Format,
}

impl Wishes {
    pub fn about(&self, subjects: Vec<Subject>) -> Question {
        Question { subjects, minutes: self.minutes.clone(), by_minute: self.calendar.interval == Interval::Minute }
    }
}

impl StatsQuery {
    pub fn check(&self) -> Result<Wishes, Problem> {
        let zone = given(&self.tz).map_or(Ok(TimeZone::UTC), parse_zone)?;
        let from = given(&self.from).map(|text| parse_second("from", text, &zone, 0)).transpose()?;
        let to = given(&self.to).map(|text| parse_second("to", text, &zone, 1)).transpose()?;
        if from.zip(to).is_some_and(|(from, to)| to <= from) {
            return Err(Problem::invalid("to", "must be later than from"));
        }
        let limit = self.limit.unwrap_or(DEFAULT_LISTED_VALUES);
        if !(1..=KEPT_VALUES).contains(&limit) {
            return Err(Problem::invalid("limit", format_args!("must be from 1 to {KEPT_VALUES}")));
        }
        let minute = |second: i64| (second / 60).clamp(0, LAST_MINUTE);
        Ok(Wishes {
            minutes: from.map_or(0, minute)..to.map_or(LAST_MINUTE, |to| minute(to + 59)),
            calendar: Calendar { interval: self.interval.unwrap_or_default(), zone },
            limit,
            format: self.format.unwrap_or_default(),
        })
    }

    /// Refuses the filters that only `/v1/stats` has.
    pub fn unfiltered(&self) -> Result<&Self, Problem> {
        match [("owner", &self.owner), ("tag", &self.tag)].into_iter().find(|(_, value)| value.is_some()) {
            Some((field, _)) => Err(Problem::invalid(field, "is only for /v1/stats")),
            None => Ok(self),
        }
    }
}

pub fn given(text: &Option<String>) -> Option<&str> {
    text.as_deref().filter(|text| !text.is_empty())
}

/// Whose links a request is about.
pub fn owner_in_view(caller: &Caller, named: Option<&str>) -> Result<OwnerId, Problem> {
    match caller.owner_filter(named) {
        Some(owner) if caller.sees(owner) => Ok(OwnerId::of(owner)),
        Some(_) => Err(Problem::new(StatusCode::FORBIDDEN, "owner: only an admin key sees another owner's stats")),
        None => Ok(OwnerId::EVERYONE),
    }
}

/// Here and in times, a `+` that was not encoded arrives as a space.
fn parse_zone(text: &str) -> Result<TimeZone, Problem> {
    let zone = DateTimeParser::new().parse_time_zone(text.replace(' ', "+")).ok();
    let is_on_a_quarter = |zone: &TimeZone| zone.to_offset(Timestamp::now()).seconds() % 900 == 0;
    zone.filter(|zone| is_on_a_quarter(zone) && !zone.is_unknown()).ok_or_else(|| {
        Problem::invalid(
            "tz",
            "must be a zone like Europe/Berlin, or an offset in whole quarters of an hour like +05:30",
        )
    })
}

/// A date stands for the start of the day that is `days_on` later.
fn parse_second(field: &str, text: &str, zone: &TimeZone, days_on: i64) -> Result<i64, Problem> {
    let of_date = || {
        let date = text.parse::<Date>().ok().filter(|_| text.len() == 10)?.checked_add(days_on.days()).ok()?;
        zone.to_timestamp(date.into()).ok()
    };
    let time = text.parse().or_else(|_| text.replace(' ', "+").parse()).ok().or_else(of_date);
    time.map(Timestamp::as_second).ok_or_else(|| {
        Problem::invalid(
            field,
            "must be a date like 2030-01-31, or an RFC 3339 time with a zone like 2030-01-31T09:00:00Z",
        )
    })
}
