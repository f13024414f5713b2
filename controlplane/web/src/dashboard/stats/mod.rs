//! Clicks as figures, a chart, a map and lists, for one link or for many. The page's address holds its range and filters.

mod breakdowns;
mod chart;
mod map;
mod period;

use carom_model::limits::KEPT_VALUES;
use maud::{Markup, html};

use self::period::Period;
use super::links::Link;
use super::widgets::{grouped, heading, icon};
use super::{Page, Viewer, sharing, typed};
use crate::api::click_log::ClickList;
use crate::api::stats::view::StatsView;
use crate::own_api::address;
use crate::problem::{Problem, Result};

/// Each filter's parameter, its name, and the title of its list.
const FILTERS: [(&str, &str, &str); 9] = [
    ("referrer", "Referrer", "Referrers"),
    ("country", "Country", "Countries"),
    ("device", "Device", "Devices"),
    ("browser", "Browser", "Browsers"),
    ("system", "System", "Systems"),
    ("via", "Came by", "Links and QR codes"),
    ("utm_source", "Source", "Sources"),
    ("utm_medium", "Medium", "Mediums"),
    ("utm_campaign", "Campaign", "Campaigns"),
];

const LATEST_CLICKS: &str = "10";

pub async fn page(viewer: &Viewer) -> Page {
    let tags = typed::tags(viewer).await;
    let content = html! {
        div.between {
            (heading("Stats", "Clicks by people, on all the links that you can see."))
            form.line.heading action="/stats" data-filter autocomplete="off" {
                @for name in groups(viewer) { input name=(name) value=(viewer.parameter(name)) aria-label=(name) list=[(name != "domain").then(|| format!("{name}s"))] placeholder={ "Any " (name) } size="10"; }
            }
        }
        (report(viewer, None, &tags).await)
        (sharing::card(viewer, None, &tags).await)
    };
    Ok(("Stats".into(), content))
}

fn groups(viewer: &Viewer) -> impl Iterator<Item = &'static str> {
    ["tag", "owner", "domain"].into_iter().filter(|&name| name != "owner" || viewer.caller.is_admin())
}

/// This page with the filter, or without it if it has just that.
fn filtered_page(viewer: &Viewer, filter: &str, value: &str) -> String {
    viewer.here_with(filter, if viewer.parameter(filter) == value { "" } else { value })
}

/// The clicks that the page is about.
struct Subject<'a> {
    viewer: &'a Viewer,
    link: Option<&'a Link>,
    /// As links have it.
    tag: String,
    /// It is for an outsider, who gets the numbers only.
    is_shared: bool,
}

impl Subject<'_> {
    /// The address of a route that takes the link's code as a parameter.
    fn address(&self, path: &str, more: &[(&str, &str)]) -> String {
        self.stats_address(path, &[&[("code", self.link.map_or("", |link| &link.code))], more].concat())
    }

    fn stats_address(&self, path: &str, more: &[(&str, &str)]) -> String {
        let names = FILTERS.iter().map(|filter| filter.0).chain(groups(self.viewer).filter(|_| self.link.is_none()));
        let domain = self.link.map(|link| ("domain", link.domain.as_str()));
        let value = |name| if name == "tag" { &self.tag } else { self.viewer.parameter(name) };
        address(path, names.map(|name| (name, value(name))).chain(domain).chain(more.iter().copied()))
    }

    fn stats(&self, period: &Period, step: &str) -> String {
        let route = self.link.map_or("/v1/stats".into(), |link| link.route("/stats"));
        let ([(_, from), (_, to)], zone) = (period.parameters(), self.viewer.zone.iana_name().unwrap_or("UTC"));
        let more =
            [("from", &*from), ("to", &to), ("interval", step), ("tz", zone), ("limit", &KEPT_VALUES.to_string())];
        self.stats_address(route.split('?').next().unwrap_or_default(), &more)
    }
}

/// For a link, or else for all links that the page's filters take. `tags` are those among the filters.
pub async fn report(viewer: &Viewer, link: Option<&Link>, tags: &[String]) -> Markup {
    let subject = Subject { viewer, link, tag: tags.join(", "), is_shared: false };
    let results = match tags.len() {
        0 | 1 => results_or_fault(&subject).await,
        _ => fault(viewer, "Stats take one tag at a time."),
    };
    html! {
        (period::form(viewer))
        div #results data-region data-stream=(subject.address("/v1/stats/live", &[])) { (chips(viewer)) (results) }
        section.card data-live {
            h2 { span.pulse {} "Live" }
            ol.live data-keep {}
            p.hint { "Clicks appear here as they happen." }
        }
    }
}

/// The totals, the chart and the lists that tell nothing of a target.
pub async fn numbers(viewer: &Viewer, link: Option<&Link>) -> Markup {
    let subject = Subject { viewer, link, tag: String::new(), is_shared: true };
    html! { (period::form(viewer)) div #results data-region { (results_or_fault(&subject).await) } }
}

async fn results_or_fault(subject: &Subject<'_>) -> Markup {
    let told = |problem: Problem| match problem.detail {
        _ if subject.is_shared => "These stats cannot be shown at the moment.".into(),
        detail if detail.starts_with("domain: ") => "This server has no such domain.".into(),
        detail => detail,
    };
    let results = match Period::of(subject.viewer) {
        Ok(period) => results(subject, &period).await.map_err(told),
        Err(fault) => Err(fault.into()),
    };
    results.unwrap_or_else(|words| fault(subject.viewer, &words))
}

fn fault(viewer: &Viewer, words: &str) -> Markup {
    html! { section.card { (period::ranges(viewer)) p.alert role="alert" { (words) } } }
}

fn chips(viewer: &Viewer) -> Markup {
    let active: Vec<_> = FILTERS.iter().filter(|filter| !viewer.parameter(filter.0).is_empty()).collect();
    html! {
        @if !active.is_empty() {
            nav.chips aria-label="Filters" {
                @for (filter, name, _) in &active {
                    a id={ "filter-" (filter) } href=(viewer.here_with(filter, "")) title="Remove this filter" { span { (name) } (breakdowns::value(filter, viewer.parameter(filter))) (icon("Close")) }
                }
                @if active.len() > 1 { a.clear href=(viewer.here_with_all(&FILTERS.map(|filter| (filter.0, "")))) { "Clear all" } }
            }
        }
    }
}

async fn results(subject: &Subject<'_>, period: &Period) -> Result<Markup> {
    let viewer = subject.viewer;
    // The step of an open period depends on its first click.
    let mut step = if period.from.is_some() { period.step(viewer, viewer.now) } else { "day" };
    let mut stats: StatsView = viewer.get(&subject.stats(period, step)).await?;
    let fitting = period.step(viewer, stats.series.first().map_or(viewer.now, |first| first.start));
    if fitting != step {
        (step, stats) = (fitting, viewer.get(&subject.stats(period, fitting)).await?);
    }
    let is_compared = !viewer.parameter("compare").is_empty();
    let before: Option<(Period, StatsView)> = match period.before(viewer).filter(|_| is_compared) {
        Some(earlier) => Some(viewer.get(&subject.stats(&earlier, step)).await.map(|stats| (earlier, stats))?),
        None => None,
    };
    // Filters may not reach back far enough for that period.
    let before = before.filter(|(earlier, stats)| stats.from <= earlier.from).map(|(_, stats)| stats);
    let [(_, from), (_, to)] = period.parameters();
    let latest = [("order", "newest"), ("bot", "false"), ("limit", LATEST_CLICKS), ("from", &from), ("to", &to)];
    // A server that keeps no rows has the rest of the page all the same.
    let latest = if subject.is_shared {
        None
    } else {
        viewer.get::<ClickList>(&subject.address("/v1/clicks", &latest)).await.ok()
    };
    let is_filtered = FILTERS.iter().any(|filter| !viewer.parameter(filter.0).is_empty());
    Ok(html! {
        section.card {
            div.between { (totals(&stats, before.as_ref())) (period::ranges(viewer)) }
            @if stats.clicks > 0 || before.as_ref().is_some_and(|before| before.clicks > 0) {
                (chart::bars(viewer, &stats.series, before.as_ref().map_or(&[], |before| &before.series), step))
            } @else if is_filtered { p.blank { "No clicks in this range match these filters." } }
            @else { p.blank { "No clicks in this range." @if !subject.is_shared { " Open a link in a browser, and it shows here within a second or two." } } }
            p.hint.between {
                span {
                    "Per " (step) ", in " (viewer.zone.iana_name().unwrap_or("UTC")) " time"
                    @if !["", step].contains(&viewer.parameter("step")) { ". The chosen step would give too many bars" }
                    @if before.is_some() { ". The line is the period before" } @else if is_compared { ". There is no whole period before this one to compare with" }
                }
                @if !subject.is_shared { a #csv href={ (subject.stats(period, step)) "&format=csv" } download="clicks.csv" { "Download CSV" } }
            }
            @if let Some(first) = stats.from.filter(|&first| is_filtered && Some(first) > period.from) {
                p.hint #filters-from { "Filters reach back to " (viewer.time(first)) ". Earlier clicks are left out." }
            }
        }
        @if subject.is_shared { div.cards { (breakdowns::plain_cards(&stats)) } }
        @else if stats.clicks > 0 {
            div.cards { (breakdowns::cards(viewer, &stats)) }
            (map::map(viewer, &stats.countries))
        }
        @if let Some(latest) = latest { (breakdowns::latest(viewer, &latest.clicks)) }
    })
}

fn totals(stats: &StatsView, before: Option<&StatsView>) -> Markup {
    let figures =
        |stats: &StatsView| [("Clicks", stats.clicks), ("Visitors", stats.uniques), ("Bots, left out", stats.bots)];
    let change = |now: u64, then: u64| match then {
        0 => "none before".to_owned(),
        _ => format!("{:+.0}% on {}", (now as f64 / then as f64 - 1.0) * 100.0, grouped(then)),
    };
    html! {
        dl.totals {
            @for (place, (name, number)) in figures(stats).into_iter().enumerate() {
                div { dt { (name) } dd { (grouped(number)) } @if let Some(before) = before { dd.change { (change(number, figures(before)[place].1)) } } }
            }
            @if stats.imported_clicks > 0 { div { dt { "Before the import" } dd { (grouped(stats.imported_clicks)) } } }
        }
    }
}
