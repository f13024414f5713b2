//! The pages of keys, domains and webhooks. Each has a form that adds one, above the list of them.

use carom_model::access::KeyTerms;
use carom_model::history::Event;
use carom_model::webhooks::{Delivery, Scope};
use jiff::Timestamp;
use maud::{Markup, html};
use serde::Deserialize;

use super::people::role_options;
use super::viewer::encoded;
use super::widgets::{action, alert, badge, counted, empty, grouped, heading, table};
use super::{NO_SCRIPT, Page, Viewer};
use crate::api::domains::{DomainList, DomainView};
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
            html! { (badge(&key.role)) @if let Some(tag) = &key.terms.tag { p.hint { "Only the tag " bdi { (tag) } } } },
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
                label { "Only links with this tag" input name="tag" list="tags" placeholder="All links"; }
                label { "Expires" input type="datetime-local" name="expires_at" data-kind="time"; }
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

pub async fn domains(viewer: &Viewer) -> Page {
    viewer.caller.require_admin()?;
    let DomainList { domains } = viewer.get("/v1/domains").await?;
    let content = html! {
        (heading("Domains", "Each has codes of its own. Point its DNS at the edges."))
        form.card method="post" action=(NO_SCRIPT) data-api="POST /v1/domains" data-done="Added." data-open="domain-{host}" autocomplete="off" {
            div.line.inputs { label { "Host" input name="host" required placeholder="go.example" autocapitalize="off"; } button.primary { "Add a domain" } }
            (alert())
        }
        div #results data-region { (counted(domains.len(), "domain")) @for domain in &domains { (domain_card(domain, domains.len() == 1)) } }
    };
    Ok(("Domains".into(), content))
}

fn domain_card(domain: &DomainView, is_open: bool) -> Markup {
    let route = format!("/v1/domains/{}", encoded(&domain.host));
    let pages = [
        ("root_url", "The bare domain leads to", &domain.root_url),
        ("not_found_url", "An unknown code leads to", &domain.not_found_url),
        ("expired_url", "An expired link leads to", &domain.expired_url),
    ];
    let files = [
        ("apple_app_site_association", "apple-app-site-association, for iOS", &domain.apple_app_site_association),
        ("assetlinks", "assetlinks.json, for Android", &domain.assetlinks),
    ];
    html! {
        details.card id={ "domain-" (domain.host) } open[is_open] {
            summary { b { (domain.host) } " " @if domain.default { (badge("default")) } }
            form.stack method="post" action=(NO_SCRIPT) data-api={ "PATCH " (route) } data-done="Saved." autocomplete="off" {
                div.grid.thirds {
                    @for (name, label, url) in pages { label { (label) input name=(name) value=[url] inputmode="url" placeholder="An error page"; } }
                    label { "robots.txt" textarea name="robots_txt" rows="4" placeholder="User-agent: *\nDisallow:" { (domain.robots_txt.as_deref().unwrap_or_default()) } }
                    @for (name, label, json) in files { label { (label) textarea name=(name) data-kind="json" rows="4" spellcheck="false" { @if let Some(json) = json { (format!("{json:#}")) } } } }
                }
                (alert())
                button.primary { "Save" }
            }
            @if let Some(record) = &domain.https_record {
                label { "If visitors reach the edges directly, this DNS record lets their first visit use HTTP/3" input readonly value=(record); }
            }
            @if !domain.default { div.aside { (action("Delete", &format!("DELETE {route}"), "Deleted.", Some("Delete this domain? That works only while it has no links."))) } }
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
    let events = [Event::Created].iter().chain(&Event::CHANGES).chain([&Event::Clicks]).map(name);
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
