//! Reads the parameters that all stats routes share.

use carom_model::limits::{DEFAULT_LISTED_VALUES, KEPT_VALUES};
use carom_model::refusal::Refusal;
use carom_service::clicks::Period;
use carom_stats::{Calendar, Interval, LAST_MINUTE};
use jiff::civil::Date;
use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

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
pub struct ReportOptions {
    pub period: Period,
    pub limit: usize,
    pub format: Format,
    /// When the request arrived. A series without an end stops here.
    pub now: Timestamp,
}

impl StatsQuery {
    pub fn check(&self, now: Timestamp) -> Result<ReportOptions, Refusal> {
        let zone = given(&self.tz).map_or(Ok(TimeZone::UTC), |text| parse_zone(text, now))?;
        let from = given(&self.from).map(|text| parse_second("from", text, &zone, 0)).transpose()?;
        let to = given(&self.to).map(|text| parse_second("to", text, &zone, 1)).transpose()?;
        if from.zip(to).is_some_and(|(from, to)| to <= from) {
            return Err(Refusal::invalid("to", "must be later than from"));
        }
        let limit = self.limit.unwrap_or(DEFAULT_LISTED_VALUES);
        if !(1..=KEPT_VALUES).contains(&limit) {
            return Err(Refusal::invalid("limit", format_args!("must be from 1 to {KEPT_VALUES}")));
        }
        let minute = |second: i64| (second / 60).clamp(0, LAST_MINUTE);
        let period = Period {
            minutes: from.map_or(0, minute)..to.map_or(LAST_MINUTE, |to| minute(to + 59)),
            calendar: Calendar { interval: self.interval.unwrap_or_default(), zone },
        };
        Ok(ReportOptions { period, limit, format: self.format.unwrap_or_default(), now })
    }

    /// Refuses the filters that only `/v1/stats` has.
    pub fn unfiltered(&self) -> Result<&Self, Refusal> {
        match [("owner", &self.owner), ("tag", &self.tag)].into_iter().find(|(_, value)| value.is_some()) {
            Some((field, _)) => Err(Refusal::invalid(field, "is only for /v1/stats")),
            None => Ok(self),
        }
    }
}

/// An empty parameter counts as one that is left out.
pub fn given(text: &Option<String>) -> Option<&str> {
    text.as_deref().filter(|text| !text.is_empty())
}

/// A `+` that was not percent-encoded arrives as a space, so a space is read as one, here and in times.
fn parse_zone(text: &str, now: Timestamp) -> Result<TimeZone, Refusal> {
    let zone = DateTimeParser::new().parse_time_zone(text.replace(' ', "+")).ok();
    let is_on_a_quarter = |zone: &TimeZone| zone.to_offset(now).seconds() % 900 == 0;
    zone.filter(|zone| is_on_a_quarter(zone) && !zone.is_unknown()).ok_or_else(|| {
        Refusal::invalid(
            "tz",
            "must be a zone like Europe/Berlin, or an offset in whole quarters of an hour like +05:30",
        )
    })
}

/// Returns a Unix second. A date stands for the start of the day that is `days_on` later.
fn parse_second(field: &str, text: &str, zone: &TimeZone, days_on: i64) -> Result<i64, Refusal> {
    let of_date = || {
        let date = text.parse::<Date>().ok().filter(|_| text.len() == 10)?.checked_add(days_on.days()).ok()?;
        zone.to_timestamp(date.into()).ok()
    };
    let time = text.parse().or_else(|_| text.replace(' ', "+").parse()).ok().or_else(of_date);
    time.map(Timestamp::as_second).ok_or_else(|| {
        Refusal::invalid(
            field,
            "must be a date like 2030-01-31, or an RFC 3339 time with a zone like 2030-01-31T09:00:00Z",
        )
    })
}
