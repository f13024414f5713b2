//! Clicks as figures, a chart and breakdowns, for one link or for many.

use jiff::{Span, ToSpan};
use maud::{Markup, html};

use super::links::{Link, link_page};
use super::viewer::address;
use super::widgets::{bare, grouped, heading};
use super::{Page, Viewer, chart};
use crate::api::stats::view::{Share, StatsView, TopLink};
use crate::problem::Result;

const RANGES: [(&str, &str); 6] =
    [("hour", "Hour"), ("day", "24 hours"), ("week", "7 days"), ("", "30 days"), ("year", "Year"), ("all", "All")];

pub async fn page(viewer: &Viewer) -> Page {
    let names = ["tag", "owner", "domain"].into_iter().filter(|&name| name != "owner" || viewer.caller.is_admin());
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

pub async fn report(viewer: &Viewer, route: &str, link: Option<&Link>) -> Result<Markup> {
    let (now, zone) = (viewer.now.to_zoned_datetime(viewer.zone.clone()), viewer.zone.iana_name().unwrap_or("UTC"));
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
    let stats: StatsView = viewer.get(&format!("{route}&limit=8")).await?;
    let figures = [
        ("Clicks", stats.clicks),
        ("Visitors", stats.uniques),
        ("Bots, left out", stats.bots),
        ("Before the import", stats.imported_clicks),
    ];
    let top_link = |link: &TopLink| {
        let page = link_page(&link.code, &link.domain);
        (html! { a href=(page) { span.host { (link.domain) "/" } (link.code) } }, link.clicks)
    };
    let breakdowns = [
        ("Destinations", &stats.destinations.unwrap_or_default()),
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
            div.cards {
                @if stats.clicks > 0 {
                    (breakdown("Links", stats.links.iter().flatten().map(top_link).collect(), stats.clicks))
                    @for (title, shares) in breakdowns {
                        @let named = |share: &Share| (html! { span data-country[title == "Countries"] title=(share.name) { (bare(&share.name)) } }, share.clicks);
                        (breakdown(title, shares.iter().map(named).collect(), stats.clicks))
                    }
                }
            }
        }
        section.card data-live data-code=[link.map(|link| &link.code)] data-domain=[link.map(|link| &link.domain)] {
            h2 { span.pulse {} "Live" @if link.is_none() { ", on all links" } }
            ol.live {}
            p.hint { "Clicks appear here as they happen." }
        }
    })
}

/// Each row is a name and its clicks. Without rows, there is no card.
fn breakdown(title: &str, rows: Vec<(Markup, u64)>, all: u64) -> Markup {
    html! {
        @if !rows.is_empty() {
            section.card {
                h2 { (title) }
                ol.shares { @for (name, clicks) in rows { li { progress value=(clicks) max=(all) aria-hidden="true" {} (name) b { (grouped(clicks)) } } } }
            }
        }
    }
}
