//! The routes that answer questions about clicks, and the parameters that they share.

pub mod filters;
pub mod view;

use std::sync::Arc;

use axum::response::Response;
use carom_engines::Clock;
use carom_model::access::Caller;
use carom_model::limits::{DEFAULT_LISTED_VALUES, KEPT_VALUES};
use carom_service::clicks::{Narrowing, Period, Reports};
use carom_service::site::Site;
use carom_stats::{Calendar, Interval, LAST_MINUTE};
use jiff::civil::Date;
use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use serde::Deserialize;
use utoipa::IntoParams;

use self::filters::{Filtered, Filters};
use self::view::{Format, ReportOptions, StatsView, UnknownCodes};
use crate::extract::{PathText, Query, given, in_range};
use crate::problem::{Problem, Result};

/// A link's clicks
#[utoipa::path(get, path = "/v1/links/{code}/stats", tag = "stats", params(("code" = String, Path), StatsQuery, Filters),
    responses((status = 200, description = "Its clicks within the range.", content((StatsView = "application/json"), (String = "text/csv")))))]
pub async fn link_stats(
    reports: Arc<Reports>,
    clock: Clock,
    caller: Caller,
    PathText(code): PathText,
    Filtered(query, filters): Filtered<StatsQuery>,
) -> Result<Response> {
    let options = query.unfiltered()?.check(clock.now())?;
    let link = Narrowing { code: Some(&code), domain: query.domain.as_deref(), filters, ..Narrowing::default() };
    let report = reports.of_link(&caller, link, &options.period).await?;
    Ok(StatsView::of_link(&report, &options)?.respond(&options))
}

/// The clicks of many links
///
/// Of all the links that the key sees, or of one owner, tag or domain.
#[utoipa::path(get, path = "/v1/stats", tag = "stats", params(StatsQuery, Filters),
    responses((status = 200, description = "Their clicks within the range.", content((StatsView = "application/json"), (String = "text/csv")))))]
pub async fn all_stats(
    site: Arc<Site>,
    reports: Arc<Reports>,
    clock: Clock,
    caller: Caller,
    Filtered(query, filters): Filtered<StatsQuery>,
) -> Result<Response> {
    let options = query.check(clock.now())?;
    let group = Narrowing {
        code: None,
        owner: given(&query.owner),
        domain: given(&query.domain),
        tag: given(&query.tag),
        filters,
    };
    let report = reports.of_group(&caller, group, &options.period, options.limit).await?;
    Ok(StatsView::of_group(report, &site.domains(), &options)?.respond(&options))
}

/// The unknown codes that are asked for most (admin)
///
/// They show misprinted links, and ones that a move to Carom has left behind.
#[utoipa::path(get, path = "/v1/stats/unknown", tag = "stats", params(StatsQuery),
    responses((status = 200, description = "The paths that got 404 within the range.", content((UnknownCodes = "application/json"), (String = "text/csv")))))]
pub async fn unknown_codes(
    reports: Arc<Reports>,
    clock: Clock,
    caller: Caller,
    Query(query): Query<StatsQuery>,
) -> Result<Response> {
    caller.require_admin()?;
    let options = query.unfiltered()?.check(clock.now())?;
    Ok(UnknownCodes::respond(&reports.of_unknown_codes(query.domain.as_deref(), &options.period).await?, &options))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct StatsQuery {
    /// An RFC 3339 time, or a date in `tz`. Without it, from the first click.
    from: Option<String>,
    /// An RFC 3339 time (exclusive), or a date in `tz` (inclusive). Without it, until now.
    to: Option<String>,
    /// The step of the series: `day` unless given. A week begins on Monday.
    #[param(inline)]
    interval: Option<Interval>,
    /// The zone in which hours and days are cut, like `Asia/Kolkata` or `+05:30`: UTC unless given.
    tz: Option<String>,
    /// How many values each breakdown lists before `other`: 100 unless given.
    #[param(minimum = 1, maximum = 250)]
    limit: Option<usize>,
    #[param(inline)]
    format: Option<Format>,
    domain: Option<String>,
    /// For `/v1/stats`: only this owner's links. An admin otherwise sees all.
    owner: Option<String>,
    /// For `/v1/stats`: only clicks on links that had this tag at the time.
    tag: Option<String>,
}

impl StatsQuery {
    fn check(&self, now: Timestamp) -> Result<ReportOptions> {
        let Seconds { from, to, zone } = Seconds::parse([&self.from, &self.to, &self.tz], now)?;
        let limit = in_range("limit", self.limit.unwrap_or(DEFAULT_LISTED_VALUES), 1..=KEPT_VALUES)?;
        let minute = |second: i64| (second / 60).clamp(0, LAST_MINUTE);
        let period = Period {
            minutes: from.map_or(0, minute)..to.map_or(LAST_MINUTE, |to| minute(to + 59)),
            calendar: Calendar { interval: self.interval.unwrap_or_default(), zone },
        };
        Ok(ReportOptions { period, limit, format: self.format.unwrap_or_default(), now })
    }

    /// Refuses the filters that only `/v1/stats` has.
    fn unfiltered(&self) -> Result<&Self> {
        match [("owner", &self.owner), ("tag", &self.tag)].into_iter().find(|(_, value)| value.is_some()) {
            Some((field, _)) => Err(Problem::invalid(field, "is only for /v1/stats")),
            None => Ok(self),
        }
    }
}

/// A range of time, as Unix seconds.
pub struct Seconds {
    pub from: Option<i64>,
    pub to: Option<i64>,
    zone: TimeZone,
}

impl Seconds {
    pub fn parse([from, to, tz]: [&Option<String>; 3], now: Timestamp) -> Result<Self> {
        let zone = given(tz).map_or(Ok(TimeZone::UTC), |text| parse_zone(text, now))?;
        let from = given(from).map(|text| parse_second("from", text, &zone, 0)).transpose()?;
        let to = given(to).map(|text| parse_second("to", text, &zone, 1)).transpose()?;
        if from.zip(to).is_some_and(|(from, to)| to <= from) {
            return Err(Problem::invalid("to", "must be later than from"));
        }
        Ok(Self { from, to, zone })
    }
}

/// A `+` that was not percent-encoded arrives as a space, so a space is read as one, here and in times.
fn parse_zone(text: &str, now: Timestamp) -> Result<TimeZone> {
    let zone = DateTimeParser::new().parse_time_zone(text.replace(' ', "+")).ok();
    let is_on_a_quarter = |zone: &TimeZone| zone.to_offset(now).seconds() % 900 == 0;
    let cause = "must be a zone like Europe/Berlin, or an offset in whole quarters of an hour like +05:30";
    zone.filter(|zone| is_on_a_quarter(zone) && !zone.is_unknown()).ok_or_else(|| Problem::invalid("tz", cause))
}

/// Returns a Unix second. A date stands for the start of the day that is `days_on` later.
fn parse_second(field: &str, text: &str, zone: &TimeZone, days_on: i64) -> Result<i64> {
    let of_date = || {
        let date = text.parse::<Date>().ok().filter(|_| text.len() == 10)?.saturating_add(days_on.days());
        // People write 9999-12-31 for "no end", which is beyond the last timestamp.
        Some(zone.to_timestamp(date.into()).unwrap_or(Timestamp::MAX))
    };
    let time = text.parse().or_else(|_| text.replace(' ', "+").parse()).ok().or_else(of_date);
    let cause = "must be a date like 2030-01-31, or an RFC 3339 time with a zone like 2030-01-31T09:00:00Z";
    time.map(Timestamp::as_second).ok_or_else(|| Problem::invalid(field, cause))
}
