//! The queue of reports and flags, and blocking in bulk.

use jiff::Timestamp;
use maud::{Markup, html};
use serde::Deserialize;

use super::link::block_button;
use super::links::Link;
use super::widgets::{action, alert, badge, counted, empty, heading, pages};
use super::{NO_SCRIPT, Page, Viewer};
use crate::own_api::address;

#[derive(Deserialize)]
struct Queue {
    reports: Vec<Report>,
    total: usize,
    next_cursor: Option<String>,
}

#[derive(Deserialize)]
struct Report {
    id: String,
    kind: String,
    count: u64,
    reasons: Vec<String>,
    updated_at: Timestamp,
    link: Link,
}

pub async fn page(viewer: &Viewer) -> Page {
    let queue: Queue = viewer.get(&address("/v1/reports", [("cursor", viewer.parameter("cursor"))])).await?;
    let content = html! {
        (heading("Abuse", "Links that visitors have reported, or that got a sudden burst from very few sites. They work until you block them."))
        div #results data-region {
            @if queue.total == 0 { div.card { (empty("Abuse", "Nothing is waiting", html! { "Links that are blocked already are " a href="/?status=blocked" { "in the list" } "." })) } }
            @else { (counted(queue.total, "waiting report")) }
            @for report in &queue.reports { (card(viewer, report)) }
            @if queue.reports.is_empty() && queue.total > 0 { p.card { "They are all on newer pages." } }
            (pages(viewer, queue.next_cursor.as_deref()))
        }
        form.card.stack method="post" action=(NO_SCRIPT) data-api="POST /v1/blocks" data-done="Links blocked: {blocked}." data-confirm="Block all these links? Each has to be unblocked by itself." autocomplete="off" {
            h2 { "Block in bulk" }
            div.line.inputs {
                label { "Links to this host" input name="host" placeholder="bad.example" autocapitalize="off"; }
                label { "Links of this owner" input name="owner" list="owners"; }
                label { "Reason" input name="reason" required maxlength="1024"; }
                button.danger { "Block all" }
            }
            (alert())
        }
    };
    Ok(("Abuse".into(), content))
}

/// The targets are shown as plain text, since they may be harmful.
fn card(viewer: &Viewer, report: &Report) -> Markup {
    let link = &report.link;
    html! {
        section.card.stack data-key=(report.id) {
            div.between {
                div.line { a.short href=(link.page()) { (link.name()) } (badge(&report.kind)) @if report.count > 1 { span.hint { (report.count) " times" } } }
                div.line { (block_button(link)) (action("Dismiss", &format!("DELETE /v1/reports/{}", report.id), "Dismissed.", None)) }
            }
            (link.destinations(viewer, |url| html! { (url) }))
            @for reason in &report.reasons { blockquote dir="auto" { (reason) } }
            p.hint { "Of " bdi { (link.owner) } " · " (viewer.time(report.updated_at)) }
        }
    }
}
