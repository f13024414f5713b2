//! The lists of a stats page: the most frequent values, each of which filters the page, and the latest clicks.

use carom_model::click::{Click, NO_UTM};
use maud::{Markup, html};

use super::{FILTERS, filtered_page};
use crate::api::stats::view::{OTHER, Share, StatsView, TopLink};
use crate::dashboard::Viewer;
use crate::dashboard::links::link_page;
use crate::dashboard::widgets::{bare, grouped, table};
use crate::own_api::address;

/// The rest of a list is folded away.
const SHOWN_VALUES: usize = 8;

pub fn cards(viewer: &Viewer, stats: &StatsView) -> Markup {
    let top_link = |link: &TopLink| {
        let kept = FILTERS.iter().map(|filter| filter.0).chain(["range", "from", "to", "step", "compare"]);
        let kept = address("", kept.map(|name| (name, viewer.parameter(name)))).replacen('?', "&", 1);
        (
            html! { a href={ (link_page(&link.code, &link.domain)) (kept) } { span.host { (link.domain) "/" } (link.code) } },
            link.clicks,
        )
    };
    let destination = |share: &Share| (html! { span title=(share.name) { (bare(&share.name)) } }, share.clicks);
    let lists = [
        &stats.referrers,
        &stats.countries,
        &stats.devices,
        &stats.browsers,
        &stats.systems,
        &stats.via,
        &stats.utm_sources,
        &stats.utm_mediums,
        &stats.utm_campaigns,
    ];
    html! {
        (card("links", "Links", stats.links.iter().flatten().map(top_link).collect(), stats.clicks))
        (card("destinations", "Destinations", stats.destinations.iter().flatten().map(destination).collect(), stats.clicks))
        @for (&(filter, _, title), shares) in FILTERS.iter().zip(lists).filter(|(_, shares)| shares.iter().any(|share| share.name != NO_UTM)) {
            (card(filter, title, shares.iter().map(|share| (filter_link(viewer, filter, &share.name), share.clicks)).collect(), stats.clicks))
        }
    }
}

/// Without the links, the destinations and the campaigns, which may come from a target's query.
pub fn plain_cards(stats: &StatsView) -> Markup {
    let lists = [&stats.referrers, &stats.countries, &stats.devices, &stats.browsers, &stats.systems, &stats.via];
    html! {
        @for (&(filter, _, title), shares) in FILTERS.iter().zip(lists) {
            (card(filter, title, shares.iter().map(|share| (value(filter, &share.name), share.clicks)).collect(), stats.clicks))
        }
    }
}

/// A value in the page's own words.
pub fn value(filter: &str, name: &str) -> Markup {
    let words = match (filter, name) {
        ("via", "qr") => "QR code",
        ("via", "link") => "Link",
        _ => name,
    };
    html! { bdi data-country=[(filter == "country").then_some(name)] { (words) } }
}

fn filter_link(viewer: &Viewer, filter: &str, name: &str) -> Markup {
    html! {
        @if name == OTHER { span { (name) } }
        @else { a href=(filtered_page(viewer, filter, name)) title=(name) { (value(filter, name)) } }
    }
}

/// Each row is a name and its clicks. Without rows, there is no card.
fn card(id: &str, title: &str, rows: Vec<(Markup, u64)>, all: u64) -> Markup {
    let list = |rows: &[(Markup, u64)]| {
        html! {
            ol.shares { @for (name, clicks) in rows { li { progress value=(clicks) max=(all) aria-hidden="true" {} (name) b { (grouped(*clicks)) } } } }
        }
    };
    let (shown, rest) = rows.split_at(rows.len().min(SHOWN_VALUES));
    html! {
        @if !rows.is_empty() {
            section.card id={ "by-" (id) } {
                h2 { (title) }
                (list(shown))
                @if !rest.is_empty() { details.rest id={ "all-" (id) } { summary id={ "show-" (id) } { "Show all " (rows.len()) } (list(rest)) } }
            }
        }
    }
}

pub fn latest(viewer: &Viewer, clicks: &[Click]) -> Markup {
    let row = |click: &Click| {
        let campaign = [
            ("utm_source", &click.utm_source),
            ("utm_medium", &click.utm_medium),
            ("utm_campaign", &click.utm_campaign),
        ];
        [
            html! { time datetime=(click.time) { (viewer.local(click.time, "%-d %b, %H:%M:%S")) } },
            html! { a href=(link_page(&click.code, &click.domain)) { "/" (click.code) } @if click.via == "qr" { " " span.badge { "QR" } } },
            filter_link(viewer, "country", &click.country),
            filter_link(viewer, "referrer", &click.referrer),
            html! { (filter_link(viewer, "browser", &click.browser)) " · " (filter_link(viewer, "system", &click.system)) },
            html! { @for (filter, name) in campaign { @if let Some(name) = name { (filter_link(viewer, filter, name)) " " } } },
        ]
    };
    html! {
        @if !clicks.is_empty() {
            section.card.flush.latest #latest {
                h2 { "Latest clicks" }
                (table(["When", "Link", "Country", "Referrer", "Browser", "Campaign"], clicks.iter().map(row)))
            }
        }
    }
}
