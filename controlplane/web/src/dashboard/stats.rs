//! Clicks as figures, a chart and breakdowns, for one link or for many.

use jiff::{Span, ToSpan};
use maud::{Markup, html};
use serde::Deserialize;

use super::chart::{self, Point};
use super::links::Link;
use super::viewer::address;
use super::widgets::{bare, grouped, heading};
use super::{Page, Viewer};
use crate::problem::Problem;

const RANGES: [(&str, &str); 6] =
    [("hour", "Hour"), ("day", "24 hours"), ("week", "7 days"), ("", "30 days"), ("year", "Year"), ("all", "All")];

#[derive(Deserialize)]
struct Stats {
    clicks: u64,
    bots: u64,
    uniques: u64,
    imported_clicks: u64,
    series: Vec<Point>,
    #[serde(default)]
    links: Vec<Share>,
    #[serde(default)]
    destinations: Vec<Share>,
    countries: Vec<Share>,
    referrers: Vec<Share>,
    devices: Vec<Share>,
    browsers: Vec<Share>,
    systems: Vec<Share>,
}

#[derive(Deserialize)]
struct Share {
    name: String,
    clicks: u64,
    /// Of a link.
    code: Option<String>,
    domain: Option<String>,
}

pub async fn page(viewer: &Viewer) -> Page {
    let names = ["tag", "owner", "domain"].into_iter().filter(|&name| name != "owner" || viewer.is_admin());
    let content = html! {
        div.between {
            (heading("Stats", "Clicks by people, on all the links that you can see."))
            form.line.heading action="/stats" data-filter autocomplete="off" {
                @for name in names.clone() { input name=(name) value=(viewer.parameter(name)) aria-label=(name) placeholder={ "Any " (name) } size="10"; }
            }
        }
        (report(viewer, &address("/v1/stats", names.map(|name| (name, viewer.parameter(name)))), None).await?)
    };
    Ok(("Stats".into(), content))
}

pub async fn report(viewer: &Viewer, route: &str, link: Option<&Link>) -> Result<Markup, Problem> {
    let (now, zone) =
        (viewer.dashboard.clock.now().to_zoned_datetime(viewer.zone.clone()), viewer.zone.iana_name().unwrap_or("UTC"));
    let (time, date) =
        (|span: Span| (&now - span).timestamp().to_string(), |span: Span| (now.date() - span).to_string());
    let (from, interval) = match viewer.parameter("range") {
        "hour" => (time(59.minutes()), "minute"),
        "day" => (time(24.hours()), "hour"),
        "week" => (date(6.days()), "day"),
        "year" => (date(364.days()), "day"),
        "all" => (String::new(), "day"),
        _ => (date(29.days()), "day"),
    };
    let question = address("", [("from", from.as_str()), ("interval", interval), ("tz", zone)]);
    let route = format!("{route}{}{}", if route.contains('?') { '&' } else { '?' }, &question[1..]);
    let stats: Stats = viewer.get(&format!("{route}&limit=8")).await?;
    let figures = [
        ("Clicks", stats.clicks),
        ("Visitors", stats.uniques),
        ("Bots, left out", stats.bots),
        ("Before the import", stats.imported_clicks),
    ];
    let breakdowns = [
        ("Links", &stats.links),
        ("Destinations", &stats.destinations),
        ("Referrers", &stats.referrers),
        ("Countries", &stats.countries),
        ("Devices", &stats.devices),
        ("Browsers", &stats.browsers),
        ("Systems", &stats.systems),
    ];
    Ok(html! {
        div #results data-region {
            section.card {
                div.between {
                    dl.totals { @for (name, number) in &figures[..3 + usize::from(stats.imported_clicks > 0)] { div { dt { (name) } dd { (grouped(*number)) } } } }
                    nav.segments aria-label="Range" {
                        @for (range, label) in RANGES { a id={ "range-" (range) } href=(viewer.here_with("range", range)) aria-current=[(viewer.parameter("range") == range).then_some("true")] { (label) } }
                    }
                }
                @if stats.clicks > 0 { (chart::bars(viewer, &stats.series, interval)) }
                @else { p.blank { "No clicks in this range. Open a link in a browser, and it shows here within a second or two." } }
                p.hint.between { span { "Per " (interval) ", in " (zone) " time" } a #csv href={ (route) "&format=csv" } download="clicks.csv" { "Download CSV" } }
            }
            div.cards { @for (title, shares) in breakdowns.iter().filter(|(_, shares)| stats.clicks > 0 && !shares.is_empty()) { (breakdown(title, shares, stats.clicks)) } }
        }
        section.card data-live data-code=[link.map(|link| &link.code)] data-domain=[link.map(|link| &link.domain)] {
            h2 { span.pulse {} "Live" @if link.is_none() { ", on all links" } }
            ol.live {}
            p.hint { "Clicks appear here as they happen." }
        }
    })
}

fn breakdown(title: &str, shares: &[Share], all: u64) -> Markup {
    html! {
        section.card {
            h2 { (title) }
            ol.shares {
                @for share in shares {
                    li {
                        progress value=(share.clicks) max=(all) aria-hidden="true" {}
                        @if let Some((code, domain)) = share.code.as_deref().zip(share.domain.as_deref()) {
                            a href=(address("/link", [("code", code), ("domain", domain)])) { span.host { (domain) "/" } (code) }
                        } @else { span data-country[title == "Countries"] title=(share.name) { (bare(&share.name)) } }
                        b { (grouped(share.clicks)) }
                    }
                }
            }
        }
    }
}
