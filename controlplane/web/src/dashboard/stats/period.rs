//! The time that a stats page is about, as its address gives it, and the controls that change it.

use jiff::civil::Date;
use jiff::{Timestamp, ToSpan};
use maud::{Markup, html};

use crate::dashboard::Viewer;
use crate::dashboard::widgets::options;

const RANGES: [(&str, &str); 6] =
    [("hour", "Hour"), ("day", "24 hours"), ("week", "7 days"), ("", "30 days"), ("year", "Year"), ("all", "All")];

/// Each step of a chart, with about its minutes.
const STEPS: [(&str, i64); 5] = [("minute", 1), ("hour", 60), ("day", 1440), ("week", 10_080), ("month", 43_830)];

/// The most bars of a chart whose step was not chosen, and of one whose step was.
const USUAL_BARS: i64 = 100;
const MOST_BARS: i64 = 750;

pub struct Period {
    /// `None` is from the first click.
    pub from: Option<Timestamp>,
    /// It is left out. `None` is until now.
    pub to: Option<Timestamp>,
}

impl Period {
    pub fn of(viewer: &Viewer) -> Result<Self, &'static str> {
        let start_of = |date: Date| viewer.zone.to_timestamp(date.into()).ok();
        let date = |name: &str, days_on: i64| match viewer.parameter(name) {
            "" => Ok(None),
            text => text
                .parse::<Date>()
                .ok()
                .and_then(|date| start_of(date.saturating_add(days_on.days())))
                .map(Some)
                .ok_or("A date in the address is none."),
        };
        let (from, to) = (date("from", 0)?, date("to", 1)?);
        if from.zip(to).is_some_and(|(from, to)| to <= from) {
            return Err("The range ends before it begins.");
        } else if from.or(to).is_some() {
            return Ok(Self { from, to });
        }
        let days_ago = |days: i64| start_of(viewer.zone.to_datetime(viewer.now).date().saturating_sub(days.days()));
        let minutes_ago = |minutes: i64| Timestamp::from_second((viewer.now.as_second() / 60 - minutes) * 60).ok();
        let from = match viewer.parameter("range") {
            "hour" => minutes_ago(59),
            "day" => minutes_ago(1440),
            "week" => days_ago(6),
            "year" => days_ago(364),
            "all" => None,
            _ => days_ago(29),
        };
        Ok(Self { from, to })
    }

    /// The period before this one. If this one ends within a day, so does that, at the same time of day.
    pub fn before(&self, viewer: &Viewer) -> Option<Self> {
        let (from, to) = (self.from?, self.to.unwrap_or(viewer.now).min(viewer.now));
        let (from, to) = (from.to_zoned_datetime(viewer.zone.clone()), to.to_zoned_datetime(viewer.zone.clone()));
        let last_day = viewer.zone.to_datetime(to.timestamp().checked_sub(1.second()).ok()?).date();
        let shift = match viewer.parameter("range") {
            "hour" if !has_dates(viewer) => 1.hour(),
            "day" if !has_dates(viewer) => 24.hours(),
            _ => ((last_day - from.date()).get_days().max(0) + 1).days(),
        };
        let (from, to) = (from.checked_sub(shift).ok()?.timestamp(), to.checked_sub(shift).ok()?.timestamp());
        (from < to).then_some(Self { from: Some(from), to: Some(to) })
    }

    /// The chosen step, or a longer one if that has too many bars. `first` is when an open period begins.
    pub fn step(&self, viewer: &Viewer, first: Timestamp) -> &'static str {
        let minutes = (self.to.unwrap_or(viewer.now).as_second() - self.from.unwrap_or(first).as_second()) / 60;
        let (shortest, bars) = match STEPS.iter().position(|step| step.0 == viewer.parameter("step")) {
            Some(chosen) => (chosen, MOST_BARS),
            None if has_dates(viewer) && minutes <= 2 * 1500 && self.from.is_some() => (1, USUAL_BARS),
            None if !has_dates(viewer) && matches!(viewer.parameter("range"), "hour" | "day") => (0, USUAL_BARS),
            None => (2, USUAL_BARS),
        };
        STEPS[shortest..].iter().find(|step| minutes / step.1 <= bars).map_or("month", |step| step.0)
    }

    /// As the API takes it.
    pub fn parameters(&self) -> [(&'static str, String); 2] {
        [("from", self.from), ("to", self.to)]
            .map(|(name, time)| (name, time.map(|time| time.to_string()).unwrap_or_default()))
    }
}

fn has_dates(viewer: &Viewer) -> bool {
    ["from", "to"].iter().any(|name| !viewer.parameter(name).is_empty())
}

pub fn ranges(viewer: &Viewer) -> Markup {
    html! {
        nav.segments aria-label="Range" {
            @for (range, label) in RANGES {
                @let is_shown = viewer.parameter("range") == range && !has_dates(viewer);
                a id={ "range-" (range) } href=(viewer.here_with_all(&[("range", range), ("from", ""), ("to", ""), ("step", "")])) aria-current=[is_shown.then_some("true")] { (label) }
            }
        }
    }
}

/// It is in no region, so that a refresh leaves a date alone while it is being typed.
pub fn form(viewer: &Viewer) -> Markup {
    let steps = [
        ("", "Automatic"),
        ("minute", "Minute"),
        ("hour", "Hour"),
        ("day", "Day"),
        ("week", "Week"),
        ("month", "Month"),
    ];
    html! {
        form.period action=(viewer.uri.path()) data-filter autocomplete="off" {
            @for (name, label) in [("from", "From"), ("to", "To")] { label { (label) input type="date" name=(name) value=(viewer.parameter(name)) min="1970-01-02" max="9998-12-31"; } }
            label { "Step" select name="step" { (options(steps, viewer.parameter("step"))) } }
            label { "Compare with" select name="compare" { (options([("", "Nothing"), ("previous", "The period before")], viewer.parameter("compare"))) } }
        }
    }
}
