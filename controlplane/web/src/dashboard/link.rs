//! One link: its clicks, its settings and its history.

use std::collections::BTreeMap;

use carom_model::limits::DEFAULT_PAGE_LINKS;
use jiff::Timestamp;
use maud::{Markup, html};
use serde::Deserialize;
use serde_json::Value;

use super::links::{Link, route};
use super::viewer::encoded;
use super::widgets::{action, alert, badge, copy_button, table};
use super::{NO_SCRIPT, Page, Viewer, editor, stats};

#[derive(Deserialize)]
struct History {
    history: Vec<Revision>,
    next_cursor: Option<String>,
}

#[derive(Deserialize)]
struct Revision {
    at: Timestamp,
    by: String,
    event: String,
    changes: BTreeMap<String, Change>,
}

#[derive(Deserialize)]
struct Change {
    from: Value,
    to: Value,
}

pub async fn page(viewer: &Viewer) -> Page {
    let link: Link = viewer.get(&route(viewer.parameter("code"), viewer.parameter("domain"), "")).await?;
    let tabs = [("", "Clicks"), ("edit", if viewer.may_write() { "Edit" } else { "Settings" }), ("history", "History")];
    let tab = match viewer.parameter("tab") {
        "edit" => edit(viewer, &link),
        "history" => {
            let (route, cursor) = (link.route("/history"), encoded(viewer.parameter("cursor")));
            history(viewer, viewer.get(&format!("{route}&limit={DEFAULT_PAGE_LINKS}&cursor={cursor}")).await?)
        }
        _ => stats::report(viewer, Some(&link)).await,
    };
    let content = html! {
        div #summary data-region { (summary(viewer, &link)) }
        nav.tabs aria-label="About this link" {
            @for (name, label) in tabs { a href=(viewer.here_with("tab", name)) aria-current=[(viewer.parameter("tab") == name).then_some("page")] { (label) } }
        }
        (tab)
    };
    Ok((link.code, content))
}

fn summary(viewer: &Viewer, link: &Link) -> Markup {
    let (call, url) = (|method: &str, action| format!("{method} {}", link.route(action)), &link.settings.url);
    html! {
        section.card.made {
            div {
                div.line { h1.short { (link.name()) } (copy_button(&link.short_url)) (badge(&link.status)) }
                @if let Some(title) = &link.settings.title { p { (title) } }
                p.target { @if url.starts_with("http") && link.block_reason.is_none() { a href=(url) target="_blank" rel="noreferrer" { (url) } } @else { (url) } }
                p.hint {
                    "Made by " bdi { (link.owner) } " on " (viewer.date(link.created_at))
                    @if let Some((visits, most)) = link.visits.zip(link.settings.max_visits) { " · " (visits) " of " (most) " visits spent" }
                }
                @if let Some(reason) = &link.block_reason { p.alert { "Blocked: " (reason) } }
                div.line {
                    a.button href=(link.short_url) target="_blank" rel="noreferrer" { "Open" }
                    @if viewer.may_write() && link.status == "revoked" { (action("Restore", &call("POST", "/restore"), "Restored.", None)) }
                    @else if viewer.may_write() { (action("Revoke", &call("DELETE", ""), "Revoked.", Some("Revoke this link? It stops everywhere, and you can restore it."))) }
                    @if viewer.caller.is_admin() && link.block_reason.is_some() { (action("Unblock", &call("POST", "/unblock"), "Unblocked.", None)) }
                    @else if viewer.caller.is_admin() { (block_button(link)) }
                }
            }
            (link.qr_code())
        }
    }
}

pub fn block_button(link: &Link) -> Markup {
    html! {
        form method="post" action=(NO_SCRIPT) data-api={ "POST " (link.route("/block")) } data-done="Blocked." data-confirm="Block this link? Visitors get a warning, and its owner sees your reason." data-ask="reason" {
            button.danger { "Block" }
        }
    }
}

fn edit(viewer: &Viewer, link: &Link) -> Markup {
    html! {
        form.card #editor data-region method="post" action=(NO_SCRIPT) data-api={ "PATCH " (link.route("")) } data-version=(link.version) data-done="Saved." autocomplete="off" {
            fieldset.stack disabled[!viewer.may_write()] {
                label { "Leads to" input name="url" value=(link.settings.url) required inputmode="url"; }
                (editor::fields(viewer, &link.settings))
                (alert())
                @if viewer.may_write() { button.primary #save { "Save" } }
            }
        }
    }
}

fn history(viewer: &Viewer, History { history, next_cursor }: History) -> Markup {
    let shown = |value: &Value| match value {
        Value::Null => "none".to_owned(),
        Value::String(text) => {
            text.parse().map_or_else(|_| text.clone(), |time| viewer.local(time, "%-d %b %Y, %H:%M"))
        }
        other => other.to_string(),
    };
    let row = |revision: &Revision| {
        let changes = html! { @for (field, change) in &revision.changes { p { code { (field) } " " del { (shown(&change.from)) } " → " (shown(&change.to)) } } };
        [viewer.time(revision.at), html! { (revision.by) }, badge(revision.event.trim_start_matches("link.")), changes]
    };
    html! {
        div.card.flush #history data-region {
            (table(["When", "Who", "What", "Changes"], history.iter().map(row)))
            @if let Some(cursor) = &next_cursor { nav.pages aria-label="Pages" { a.button href=(viewer.here_with("cursor", cursor)) { "Older" } } }
        }
    }
}
