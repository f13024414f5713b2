//! The pages of keys and webhooks. Each has a form that adds one, above the list of them.

use carom_model::access::KeyTerms;
use carom_model::history::Event;
use carom_model::webhooks::{Delivery, Scope};
use jiff::Timestamp;
use maud::{Markup, html};
use serde::Deserialize;

use super::people::role_options;
use super::widgets::{action, alert, badge, counted, empty, grouped, heading, table};
use super::{NO_SCRIPT, Page, Viewer};
use crate::api::webhooks::{DeliveryList, WebhookList, WebhookView};

#[derive(Deserialize)]
struct Keys {
    keys: Vec<Key>,
}

#[derive(Deserialize)]
struct Key {
    id: String,
    owner: String,
    role: String,
    created_at: Timestamp,
    last_used_at: Option<Timestamp>,
    #[serde(flatten)]
    terms: KeyTerms,
    webhooks: Vec<String>,
}

pub async fn keys(viewer: &Viewer) -> Page {
    let Keys { keys } = viewer.get("/v1/keys").await?;
    let row = |key: &Key| {
        [
            html! { b { (key.terms.label.as_ref().unwrap_or(&key.id)) } p.hint { "Made " (viewer.date(key.created_at)) @if let Some(maker) = &key.terms.made_by { " by " (maker.email) } } },
            html! { bdi { (key.owner) } },
            html! { (badge(&key.role)) @if let Some(tag) = &key.terms.tag { p.hint { "Only the tag " bdi { (tag) } } } @match key.terms.creates_per_minute { Some(0) => p.hint { "Any number of links" }, Some(most) => p.hint { (grouped(most.into())) " links a minute" }, None => {} } },
            html! { @match key.terms.expires_at { Some(end) if end <= viewer.now => (badge("expired")), Some(end) => (viewer.time(end)), None => "Never" } },
            html! { @match key.last_used_at { Some(time) => (viewer.time(time)), None => "Not yet" } },
            delete_buttons(key),
        ]
    };
    let content = html! {
        (heading("Keys", "A key signs in here and calls the API. Keys with the same owner share their links."))
        form.card.stack method="post" action=(NO_SCRIPT) data-api="POST /v1/keys" data-reveal="key" autocomplete="off" {
            div.grid.thirds {
                label { "Label" input name="label" maxlength="128" placeholder="Who or what uses it"; }
                @if viewer.caller.is_admin() { label { "Owner" input name="owner" list="owners" required maxlength="128" placeholder="A team"; } }
                label { "Role" select name="role" { (role_options(viewer, "member")) } }
                label { "Only links with this tag" input name="tag" list="tags" data-kind="tag" placeholder="All links"; }
                label { "Expires" input type="datetime-local" name="expires_at" data-kind="time"; }
                @if viewer.caller.is_admin() { label { "Links a minute" input type="number" name="creates_per_minute" data-kind="number" min="0" placeholder="The server's limit"; } }
            }
            button.primary { "Make a key" }
            (alert())
        }
        div.card.flush #results data-region {
            @if keys.is_empty() { (empty("Keys", if viewer.caller.is_admin() { "Only the admin key so far" } else { "No keys yet" }, html! { "Give each program a key of its own, so that you can take it back." })) }
            @else { (counted(keys.len(), "key")) (table(["Key", "Owner", "Role", "Ends", "Last used", ""], keys.iter().map(row))) }
        }
    };
    Ok(("Keys".into(), content))
}

fn delete_buttons(key: &Key) -> Markup {
    let call = format!("DELETE /v1/keys/{}", key.id);
    let question = "Delete this key? It stops working at once, and its owner's links stay.";
    let webhooks = match key.webhooks.len() {
        0 => return action("Delete", &call, "Deleted.", Some(question)),
        1 => "webhook".to_owned(),
        count => format!("{count} webhooks"),
    };
    let keeping =
        format!("{question} Its {webhooks} will stay too, and hear only of the links that the owner can still see.");
    let deleting = format!("{question} Its {webhooks} will be deleted, with all that waits to be sent.");
    html! {
        div.line {
            (action("Delete", &call, "Deleted.", Some(&keeping)))
            (action(&format!("Delete with its {webhooks}"), &format!("{call}?webhooks=delete"), "Deleted.", Some(&deleting)))
        }
    }
}

pub async fn webhooks(viewer: &Viewer) -> Page {
    let WebhookList { webhooks } = viewer.get("/v1/webhooks").await?;
    let chosen = webhooks.iter().find(|hook| hook.id == viewer.parameter("calls"));
    let calls = match chosen {
        Some(hook) => calls(viewer, hook, viewer.get(&format!("/v1/webhooks/{}/deliveries", hook.id)).await?),
        None => html! {},
    };
    let name = |event: &Event| event.to_json().replace('"', "");
    let events = Event::of_links().chain([Event::Clicks]).map(|event| name(&event));
    let row = |hook: &WebhookView| {
        let scope = match hook.scope {
            Scope::AllLinks => "Hears of all links",
            Scope::OwnLinks => "Hears of this owner's links",
            Scope::Nothing => "Hears nothing until this owner has a key again",
        };
        let state = html! {
            (badge(if hook.disabled { "disabled" } else if hook.scope == Scope::Nothing { "paused" } else if hook.last_error.is_some() { "failing" } else { "active" }))
            @if let Some(error) = &hook.last_error { p.hint { (error) } }
        };
        let question = "Delete this webhook, and all that waits for it?";
        let delete = action("Delete", &format!("DELETE /v1/webhooks/{}", hook.id), "Deleted.", Some(question));
        [
            html! { b { (hook.url) } p.hint { (hook.events.iter().map(name).collect::<Vec<_>>().join(", ").replace("link.", "")) } },
            html! { (hook.owner) p.hint { (scope) } },
            state,
            html! { (grouped(hook.queued)) },
            html! { (grouped(hook.dropped)) },
            html! {
                div.line {
                    a.button href={ "/webhooks?calls=" (hook.id) "#calls" } { "Deliveries" }
                    form method="post" action=(NO_SCRIPT) data-api={ "POST /v1/webhooks/" (hook.id) "/test" } data-done="The test was delivered." data-failed="The test has failed: {error}." { button { "Send a test" } }
                    (delete)
                }
            },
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
            @else { (counted(webhooks.len(), "webhook")) (table(["Webhook", "Owner", "State", "Waiting", "Dropped", ""], webhooks.iter().map(row))) }
        }
        div #calls data-region { (calls) }
    };
    Ok(("Webhooks".into(), content))
}

fn calls(viewer: &Viewer, hook: &WebhookView, DeliveryList { deliveries }: DeliveryList) -> Markup {
    let row = |call: &Delivery| {
        let outcome =
            html! { @if let Some(error) = &call.error { (badge("failing")) " " (error) } @else { "Delivered" } };
        [viewer.time(call.at), html! { (call.event.trim_start_matches("link.")) }, outcome]
    };
    html! {
        section.card.flush.latest {
            h2 { "Latest deliveries to " (hook.url) }
            @if deliveries.is_empty() { p.count { "None yet." } } @else { (table(["When", "Event", "Outcome"], deliveries.iter().map(row))) }
        }
    }
}
