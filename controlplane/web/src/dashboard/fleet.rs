//! The page of edges.

use maud::html;

use super::widgets::{action, badge, empty, grouped, heading, table};
use super::{Page, Viewer};
use crate::api::fleet::{EdgeView, FleetView};

pub async fn page(viewer: &Viewer) -> Page {
    let fleet: FleetView = viewer.get("/v1/fleet").await?;
    let row = |edge: &EdgeView| {
        let behind = html! { @if edge.sequence >= fleet.sequence { "All changes" } @else { (grouped(fleet.sequence - edge.sequence)) " behind, for " (format!("{:.0}", edge.lag_seconds)) " s" } };
        let question = "Forget this edge? Receipts no longer wait for it, so be sure that it serves nobody.";
        let forget = html! { @if !edge.connected { (action("Forget", &format!("DELETE /v1/fleet/{}", edge.name), "Forgotten.", Some(question))) } };
        [
            html! { b { (edge.name) } },
            badge(if edge.connected { "connected" } else { "away" }),
            behind,
            html! { (edge.version) },
            viewer.time(edge.last_seen_at),
            forget,
        ]
    };
    let content = html! {
        (heading("Fleet", "The edges that answer redirects. A receipt says how many of them have confirmed a change."))
        div #results data-region data-poll data-perishable {
            @if !fleet.edges.is_empty() && !fleet.edges.iter().any(|edge| edge.connected) { p.alert.card { "No edge is connected. Those that still run get no changes." } }
            section.card.between {
                dl.totals {
                    div { dt { "Connected" } dd { (fleet.edges.iter().filter(|edge| edge.connected).count()) " of " (fleet.edges.len()) } }
                    div { dt { "Changes" } dd { (grouped(fleet.sequence)) } }
                    @if let Some(snapshot) = &fleet.snapshot { div { dt { "Links in the " @if snapshot.complete { "snapshot" } @else { "hot set" } } dd { (grouped(snapshot.links)) } } }
                }
                (action("Publish a snapshot", "POST /v1/snapshots", "Published, with {links} links.", None))
            }
            div.card.flush {
                @if fleet.edges.is_empty() { (empty("Fleet", "No edge has joined", html! { "Nothing redirects yet. Start one with " code { "carom edge --control URL" } "." })) }
                @else { (table(["Edge", "State", "Confirmed", "Version", "Last seen", ""], fleet.edges.iter().map(row))) }
            }
        }
    };
    Ok(("Fleet".into(), content))
}
