//! The inputs for all that can be set on a link. `assets/fields.js` turns each `data-kind` into JSON.

use carom_model::card::CardView;
use carom_model::metadata::Metadata;
use carom_model::utm::UtmTemplate;
use jiff::Timestamp;
use maud::{Markup, html};
use serde::Deserialize;
use xxhash_rust::xxh3::xxh3_64;

use super::Viewer;
use super::routing::{Arm, Rule};
use super::widgets::{icon, options};
use crate::api::templates::TemplateList;

const REDIRECTS: [(&str, &str); 4] = [
    ("302", "302 Temporary"),
    ("301", "301 Permanent"),
    ("307", "307 Temporary, keeps the method"),
    ("308", "308 Permanent, keeps the method"),
];

pub const NO_COUNTRIES: &str = "This server does not know visitors' countries, so a rule with countries never holds. Its operator can add an address database.";

#[derive(Default, Deserialize)]
pub struct Settings {
    pub url: String,
    pub title: Option<String>,
    pub tags: Vec<String>,
    pub starts_at: Option<Timestamp>,
    pub expires_at: Option<Timestamp>,
    redirect_status: Option<u16>,
    pub cache_seconds: Option<u32>,
    forward_query: bool,
    forward_path: bool,
    pub strict: bool,
    pinned: bool,
    pub rules: Vec<Rule>,
    pub split: Vec<Arm>,
    pub has_password: bool,
    pub max_visits: Option<u64>,
    pub metadata: Metadata,
    pub card: Option<CardView>,
    pub expired_url: Option<String>,
    replace_query: bool,
    pub confirm_visit: bool,
}

/// What the editor needs to know of the server and the team.
pub struct Surroundings {
    knows_countries: bool,
    templates: Vec<UtmTemplate>,
}

impl Surroundings {
    pub async fn of(viewer: &Viewer, knows_countries: bool) -> Self {
        let list = viewer.get::<TemplateList>("/v1/utm-templates").await;
        Self { knows_countries, templates: list.map(|list| list.templates).unwrap_or_default() }
    }
}

/// Rows of inputs that can be added, removed and moved.
pub struct RowSet<'a> {
    pub name: &'a str,
    pub title: &'a str,
    /// What one of its rows is called.
    pub item: &'a str,
    pub about: &'a str,
    /// With this, it is sent as an object, whose names are what the rows have in that input.
    pub keyed_by: Option<&'a str>,
}

/// What the pages call each of a link's fields.
pub fn label(field: &str) -> &str {
    match field {
        "url" => "Leads to",
        "title" => "Title",
        "tags" => "Tags",
        "starts_at" => "Starts",
        "expires_at" => "Expires",
        "has_password" => "Password",
        "max_visits" => "Visit limit",
        "redirect_status" => "Redirect",
        "cache_seconds" => "Seconds that a browser keeps it",
        "forward_query" => "Pass the visitor's query on",
        "forward_path" => "Pass on the path after the code",
        "strict" => "Rather fail than be out of date",
        "pinned" => "Keep it in every edge's memory",
        "rules" => "Rules",
        "split" => "Split",
        "replace_query" => "Let the visitor's query replace the target's parameters",
        "confirm_visit" => "Ask before a limited visit is spent",
        "expired_url" => "Once it has expired, it leads to",
        "metadata" => "Your own references",
        "card" => "Card for chats and social sites",
        "owner" => "Team",
        "block_reason" => "Blocked for",
        other => other,
    }
}

pub fn utm_label(parameter: &str) -> &str {
    match parameter {
        "utm_source" => "Source",
        "utm_medium" => "Medium",
        "utm_campaign" => "Campaign",
        "utm_term" => "Term",
        _ => "Content",
    }
}

pub fn fields(viewer: &Viewer, link: &Settings, surroundings: &Surroundings) -> Markup {
    let switches = [
        ("forward_query", link.forward_query),
        ("replace_query", link.replace_query),
        ("forward_path", link.forward_path),
        ("confirm_visit", link.confirm_visit),
        ("strict", link.strict),
        ("pinned", link.pinned),
    ];
    let rule = |one: &Rule| rule(viewer, one, surroundings.knows_countries);
    let set = |name, item, about, keyed_by| RowSet { name, title: label(name), item, about, keyed_by };
    html! {
        div.grid {
            label { (label("title")) input name="title" value=[&link.title] maxlength="1024"; }
            (list(label("tags"), "tags", &link.tags, "print, spring"))
            (time(viewer, label("starts_at"), "starts_at", link.starts_at))
            (time(viewer, label("expires_at"), "expires_at", link.expires_at))
            label.whole { (label("expired_url")) input name="expired_url" value=[&link.expired_url] inputmode="url" placeholder="What its domain has for that"; }
            label { (label("has_password")) input type="password" name="password" autocomplete="new-password" placeholder=(if link.has_password { "Unchanged" } else { "None" }); }
            label { (label("max_visits")) input type="number" name="max_visits" data-kind="number" min="1" value=[link.max_visits] placeholder="None"; }
            label { (label("redirect_status")) select name="redirect_status" data-kind="number" { (options(REDIRECTS, &link.redirect_status.unwrap_or(302).to_string())) } }
            label { (label("cache_seconds")) input type="number" name="cache_seconds" data-kind="number" required min="0" max="86400" value=(link.cache_seconds.unwrap_or(60)); }
            @for (name, is_on) in switches { label.check { input type="checkbox" name=(name) checked[is_on]; (label(name)) } }
            @if link.has_password { label.check { input type="checkbox" name="password" data-kind="remove"; "Remove the password" } }
        }
        (utm_builder(&surroundings.templates))
        (card(&link.card.clone().unwrap_or_default()))
        (row_set(&set("rules", "Rule", "Send some visitors elsewhere. The first rule that holds wins.", None), link.rules.iter().map(rule), rule(&Rule::default())))
        (row_set(&set("split", "Destination", "Share everyone else out by weight, in place of the address above.", None), link.split.iter().map(arm), arm(&Arm { url: String::new(), weight: 50 })))
        (row_set(&set("metadata", "Reference", "Find the link by one, and get them back with every click. Visitors never see them.", Some("name")), link.metadata.iter().map(|(name, value)| reference(name, value)), reference("", "")))
    }
}

/// Its inputs have no names. `assets/utm.js` keeps them and the address alike.
fn utm_builder(templates: &[UtmTemplate]) -> Markup {
    html! {
        fieldset data-utm-builder {
            legend { "UTM parameters" }
            p.hint { "They become part of the address above. " a href="/tags" target="_blank" { "Save a template" } " for the ones that your team often uses." }
            div.grid.thirds {
                @if !templates.is_empty() {
                    label { "Template" select data-utm-template { option value="{}" { "None" } @for one in templates { option value=(serde_json::json!(one)) { (one.name) } } } }
                }
                @for name in UtmTemplate::PARAMETERS { label { (utm_label(name)) input data-utm=(name) autocapitalize="off"; } }
            }
        }
    }
}

fn card(card: &CardView) -> Markup {
    html! {
        fieldset data-whole {
            legend { (label("card")) }
            p.hint { "Without one, they show the target's own. A link with a password or a visit limit shows none." }
            div.grid.thirds {
                label { "Headline" input name="card.title" value=[&card.title] maxlength="256"; }
                label { "Description" input name="card.description" value=[&card.description] maxlength="1024"; }
                label { "Picture's address" input name="card.image_url" value=[&card.image_url] inputmode="url"; }
            }
        }
    }
}

fn reference(name: &str, value: &str) -> Markup {
    html! {
        label { "Name" input name="name" value=(name) required placeholder="order" autocapitalize="off"; }
        label { "Value" input name="value" value=(value) autocapitalize="off"; }
    }
}

/// An item that holds a comma stands in quotation marks.
fn list(label: &str, name: &str, items: &[String], example: &str) -> Markup {
    let items: Vec<_> = items
        .iter()
        .map(|item| if item.contains([',', '"']) { format!("\"{}\"", item.replace('"', "\"\"")) } else { item.clone() })
        .collect();
    html! { label { (label) input name=(name) data-kind="list" list=[(name == "tags").then_some(name)] value=(items.join(", ")) placeholder=(example) autocapitalize="off"; } }
}

fn time(viewer: &Viewer, label: &str, name: &str, time: Option<Timestamp>) -> Markup {
    let value = time.map(|time| viewer.local(time, if time.as_second() % 60 == 0 { "%FT%R" } else { "%FT%T" }));
    html! { label { (label) input type="datetime-local" name=(name) data-kind="time" step=[time.filter(|time| time.as_second() % 60 != 0).map(|_| 1)] value=[value]; } }
}

pub fn row_set(
    RowSet { name, title, item, about, keyed_by }: &RowSet<'_>,
    rows: impl Iterator<Item = Markup>,
    blank: Markup,
) -> Markup {
    let row = |inputs: Markup| {
        html! {
            div data-row {
                div.grid { (inputs) }
                div.handles {
                    @if keyed_by.is_none() { button.quiet type="button" data-row-action="raise" aria-label="Move up" title="Move up" { (icon("Up")) } }
                    button.quiet type="button" data-row-action="remove" aria-label="Remove" title="Remove" { (icon("Remove")) }
                }
            }
        }
    };
    let rows = html! { @for inputs in rows { (row(inputs)) } };
    html! {
        fieldset name=(name) data-rows=(item) data-keyed-by=[keyed_by] data-saved=(xxh3_64(rows.0.as_bytes())) {
            legend { (title) }
            p.hint { (about) }
            (rows)
            template { (row(blank)) }
            button type="button" data-row-action="add" { "Add a " (item.to_lowercase()) }
        }
    }
}

fn rule(viewer: &Viewer, Rule { conditions, url }: &Rule, knows_countries: bool) -> Markup {
    html! {
        (list("Countries", "if.country", &conditions.country, if knows_countries { "DE, AT" } else { "Not known on this server" }))
        (list("Devices", "if.device", &conditions.device, "ios, android, mobile, desktop"))
        (list("Languages", "if.language", &conditions.language, "es, pt-BR"))
        (list("Query", "if.query", &conditions.query, "source=print"))
        (time(viewer, "From", "if.after", conditions.after))
        (time(viewer, "Until", "if.before", conditions.before))
        label.whole { "Go to" input name="url" value=(url) required inputmode="url"; }
        @if !knows_countries { p.note.whole.no-countries { (NO_COUNTRIES) } }
    }
}

fn arm(arm: &Arm) -> Markup {
    html! {
        label { "Go to" input name="url" value=(arm.url) required inputmode="url"; }
        label { "Weight" input type="number" name="weight" data-kind="number" min="0" max="1000000" value=(arm.weight) required; }
    }
}
