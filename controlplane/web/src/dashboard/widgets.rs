//! The small parts that pages share.

use maud::{Markup, html};

use super::{NO_SCRIPT, Viewer};

pub fn icon(name: &str) -> Markup {
    let path = match name {
        "Links" => "M9 15l6-6M11 6.5l1.5-1.5a4.5 4.5 0 016.5 6.5L17.5 13M13 17.5L11.5 19A4.5 4.5 0 015 12.5L6.5 11",
        "Stats" => "M5 20v-7M12 20V4M19 20V9",
        "Tags" => "M4 4h8l8 8-8 8-8-8zM8.5 8.5h.1",
        "Import" => "M12 4v11M7 10l5 5 5-5M4 20h16",
        "Export" => "M12 15V4M7 9l5-5 5 5M4 20h16",
        "People" => "M6 8a3 3 0 106 0 3 3 0 10-6 0M3 20a6 6 0 0112 0M16 5a3 3 0 010 6M18 15a6 6 0 013 5",
        "Audit log" => "M6 3h12v18H6zM9 8h6M9 12h6M9 16h3",
        "Domains" => "M3 12a9 9 0 1018 0 9 9 0 10-18 0h18M12 3c-5 5-5 13 0 18 5-5 5-13 0-18",
        "Webhooks" => "M13 3L5 14h6l-1 7 9-11h-7z",
        "Keys" => "M3 12a4 4 0 108 0 4 4 0 10-8 0M11 12h10v4M17 12v3",
        "Abuse" => "M5 21V4h13l-3 4.5 3 4.5H5",
        "Fleet" => "M4 4h16v6H4zM4 14h16v6H4zM8 7h.1M8 17h.1",
        "API" => "M8 7l-5 5 5 5M16 7l5 5-5 5",
        "Copy" => "M9 9h11v11H9zM5 15H4V4h11v1",
        "Search" => "M4 10.5a6.5 6.5 0 1013 0 6.5 6.5 0 10-13 0M15.5 15.5L20 20",
        "Theme" => "M4 12a8 8 0 1016 0 8 8 0 10-16 0M12 4v16M12 9l4-3M12 14l7-5M12 19l8-6",
        "Leave" => "M10 4H4v16h6M10 12h11M17 8l4 4-4 4",
        "Up" => "M6 14l6-6 6 6",
        _ => "M6 6l12 12M18 6L6 18",
    };
    html! { svg.icon viewBox="0 0 24 24" aria-hidden="true" { path d=(path) {} } }
}

pub fn heading(title: &str, about: &str) -> Markup {
    html! { header.heading { h1 { (title) } p { (about) } } }
}

pub fn empty(picture: &str, title: &str, advice: Markup) -> Markup {
    html! { div.empty { (icon(picture)) h2 { (title) } p { (advice) } } }
}

/// Where a form's error goes.
pub fn alert() -> Markup {
    html! { p.alert role="alert" hidden {} }
}

pub fn badge(status: &str) -> Markup {
    html! { span.badge data-status=(status) { (status) } }
}

pub fn copy_button(text: &str) -> Markup {
    html! { button.quiet type="button" data-copy=(text) aria-label={ "Copy " (text) } title="Copy" { (icon("Copy")) } }
}

/// A button that makes one call, after asking `question` if there is one.
pub fn action(label: &str, call: &str, done: &str, question: Option<&str>) -> Markup {
    html! { form method="post" action=(NO_SCRIPT) data-api=(call) data-done=(done) data-confirm=[question] { button.danger[question.is_some()] { (label) } } }
}

/// Each of `choices` is a value and its label.
pub fn options<'a>(choices: impl IntoIterator<Item = (&'a str, &'a str)>, chosen: &str) -> Markup {
    html! { @for (value, label) in choices { option value=(value) selected[value == chosen] { (label) } } }
}

/// On a narrow screen, each cell stands under its heading.
pub fn table<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [Markup; N]>) -> Markup {
    html! {
        table.rows {
            thead { tr { @for heading in headings { th scope="col" { (heading) } } } }
            tbody { @for row in rows { tr { @for (heading, cell) in headings.iter().zip(row) { td data-heading=(heading) { (cell) } } } } }
        }
    }
}

/// The total above a list.
pub fn counted(number: usize, noun: &str) -> Markup {
    html! { p.count { (grouped(number as u64)) " " (noun) @if number != 1 { "s" } } }
}

/// The way to a list's next page, and back to its first.
pub fn pages(viewer: &Viewer, next_cursor: Option<&str>) -> Markup {
    let is_first = viewer.parameter("cursor").is_empty();
    let [first, next] =
        if viewer.parameter("sort") == "clicks" { ["Most clicked", "Next"] } else { ["Newest", "Older"] };
    html! {
        @if next_cursor.is_some() || !is_first {
            nav.pages aria-label="Pages" {
                @if !is_first { a.button href=(viewer.here_with("cursor", "")) { (first) } }
                @if let Some(cursor) = next_cursor { a.button href=(viewer.here_with("cursor", cursor)) { (next) } }
            }
        }
    }
}

pub fn grouped(number: u64) -> String {
    let digits = number.to_string();
    digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect::<Vec<_>>().join(",")
}

/// An address as people read it.
pub fn bare(url: &str) -> &str {
    url.strip_prefix("https://").or(url.strip_prefix("http://")).unwrap_or(url)
}

pub fn domain_options(hosts: &[String], chosen: &str) -> Markup {
    let shown: Vec<_> = hosts.iter().map(|host| carom_model::domains::in_its_own_script(host)).collect();
    options(hosts.iter().zip(&shown).map(|(host, shown)| (host.as_str(), shown.as_str())), chosen)
}
