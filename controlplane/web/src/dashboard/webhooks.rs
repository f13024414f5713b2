//! The page of webhooks.

use carom_model::history::Event;
use carom_model::webhooks::Scope;
use maud::html;
use serde::Deserialize;

use super::widgets::{action, alert, badge, empty, grouped, heading, table};
use super::{NO_SCRIPT, Page, Viewer};

#[derive(Deserialize)]
struct Webhooks {
    webhooks: Vec<Webhook>,
}

#[derive(Deserialize)]
struct Webhook {
    id: String,
    owner: String,
    url: String,
    events: Vec<String>,
    scope: Scope,
    disabled: bool,
    queued: u64,
    dropped: u64,
    last_error: Option<String>,
}

pub async fn page(viewer: &Viewer) -> Page {
    let Webhooks { webhooks } = viewer.get("/v1/webhooks").await?;
    let events = [&[Event::Created][..], &Event::CHANGES, &[Event::Clicks]]
        .concat()
        .into_iter()
        .map(|event| event.to_json().replace('"', ""));
    let row = |hook: &Webhook| {
        let scope = match hook.scope {
            Scope::AllLinks => "Hears of all links",
            Scope::OwnLinks => "Hears of this owner's links",
            Scope::Nothing => "Hears nothing until this owner has a key again",
        };
        let state = html! {
            (badge(if hook.disabled { "disabled" } else if hook.scope == Scope::Nothing { "paused" } else if hook.last_error.is_some() { "failing" } else { "active" }))
            @if let Some(error) = &hook.last_error { p.hint { (error) } }
        };
        let delete = action(
            "Delete",
            &format!("DELETE /v1/webhooks/{}", hook.id),
            "Deleted.",
            Some("Delete this webhook, and all that waits for it?"),
        );
        [
            html! { b { (hook.url) } p.hint { (hook.events.join(", ").replace("link.", "")) } },
            html! { (hook.owner) p.hint { (scope) } },
            state,
            html! { (grouped(hook.queued)) },
            html! { (grouped(hook.dropped)) },
            delete,
        ]
    };
    let content = html! {
        (heading("Webhooks", "Carom posts a signed message when a link changes or is clicked, and tries again for three days."))
        form.card.stack method="post" action=(NO_SCRIPT) data-api="POST /v1/webhooks" data-reveal="secret" autocomplete="off" {
            div.line.inputs { label { "Address" input type="url" name="url" required placeholder="https://example.com/hook"; } button.primary { "Add a webhook" } }
            fieldset.line name="events" data-choices aria-label="Events" {
                @for event in events { label.check { input type="checkbox" value=(event) checked[event != "clicks"]; (event.trim_start_matches("link.")) } }
            }
            (alert())
        }
        div.card.flush #results data-region {
            @if webhooks.is_empty() { (empty("Webhooks", "No webhooks", html! { "Messages follow Standard Webhooks, whose libraries check the signature." })) }
            @else { (table(["Webhook", "Owner", "State", "Waiting", "Dropped", ""], webhooks.iter().map(row))) }
        }
    };
    Ok(("Webhooks".into(), content))
}
