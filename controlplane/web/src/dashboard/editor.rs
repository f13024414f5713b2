//! The inputs for all that can be set on a link. `assets/fields.js` turns each `data-kind` into JSON.

use jiff::Timestamp;
use maud::{Markup, html};
use serde::Deserialize;

use super::Viewer;
use super::widgets::{icon, options};

const REDIRECTS: [(&str, &str); 4] = [
    ("302", "302 Temporary"),
    ("301", "301 Permanent"),
    ("307", "307 Temporary, keeps the method"),
    ("308", "308 Permanent, keeps the method"),
];

#[derive(Default, Deserialize)]
pub struct Settings {
    pub url: String,
    pub title: Option<String>,
    pub tags: Vec<String>,
    starts_at: Option<Timestamp>,
    expires_at: Option<Timestamp>,
    redirect_status: Option<u16>,
    cache_seconds: Option<u32>,
    forward_query: bool,
    forward_path: bool,
    strict: bool,
    pinned: bool,
    pub rules: Vec<Rule>,
    pub split: Vec<Arm>,
    pub has_password: bool,
    pub max_visits: Option<u64>,
}

#[derive(Default, Deserialize)]
pub struct Rule {
    #[serde(rename = "if")]
    conditions: Conditions,
    url: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Conditions {
    country: Vec<String>,
    device: Vec<String>,
    language: Vec<String>,
    query: Vec<String>,
    after: Option<Timestamp>,
    before: Option<Timestamp>,
}

#[derive(Deserialize)]
pub struct Arm {
    url: String,
    weight: u32,
}

pub fn fields(viewer: &Viewer, link: &Settings) -> Markup {
    let switches = [
        ("forward_query", link.forward_query, "Pass the visitor's query on"),
        ("forward_path", link.forward_path, "Pass on the path after the code"),
        ("strict", link.strict, "Rather fail than be out of date"),
        ("pinned", link.pinned, "Keep it in every edge's memory"),
    ];
    html! {
        div.grid {
            label { "Title" input name="title" value=[&link.title] maxlength="1024"; }
            (list("Tags", "tags", &link.tags, "print, spring"))
            (time(viewer, "Starts", "starts_at", link.starts_at))
            (time(viewer, "Expires", "expires_at", link.expires_at))
            label { "Password" input type="password" name="password" autocomplete="new-password" placeholder=(if link.has_password { "Unchanged" } else { "None" }); }
            label { "Visit limit" input type="number" name="max_visits" data-kind="number" min="1" value=[link.max_visits] placeholder="None"; }
            label { "Redirect" select name="redirect_status" data-kind="number" { (options(REDIRECTS, &link.redirect_status.unwrap_or(302).to_string())) } }
            label { "Seconds that a browser keeps it" input type="number" name="cache_seconds" data-kind="number" min="0" max="86400" value=(link.cache_seconds.unwrap_or(60)); }
            @for (name, is_on, label) in switches { label.check { input type="checkbox" name=(name) checked[is_on]; (label) } }
            @if link.has_password { label.check { input type="checkbox" name="password" data-kind="remove"; "Remove the password" } }
        }
        (row_set("rules", "Rules", "Send some visitors elsewhere. The first rule that holds wins.", "Add a rule", link.rules.iter().map(|one| rule(viewer, one)), rule(viewer, &Rule::default())))
        (row_set("split", "Split", "Share everyone else out by weight, in place of the address above.", "Add a destination", link.split.iter().map(arm), arm(&Arm { url: String::new(), weight: 50 })))
    }
}

/// An item that holds a comma stands in quotation marks.
fn list(label: &str, name: &str, items: &[String], example: &str) -> Markup {
    let items: Vec<_> = items
        .iter()
        .map(|item| if item.contains([',', '"']) { format!("\"{}\"", item.replace('"', "\"\"")) } else { item.clone() })
        .collect();
    html! { label { (label) input name=(name) data-kind="list" value=(items.join(", ")) placeholder=(example) autocapitalize="off"; } }
}

fn time(viewer: &Viewer, label: &str, name: &str, time: Option<Timestamp>) -> Markup {
    let value = time.map(|time| viewer.local(time, if time.as_second() % 60 == 0 { "%FT%R" } else { "%FT%T" }));
    html! { label { (label) input type="datetime-local" name=(name) data-kind="time" step=[time.filter(|time| time.as_second() % 60 != 0).map(|_| 1)] value=[value]; } }
}

fn row_set(
    name: &str,
    title: &str,
    about: &str,
    add: &str,
    rows: impl Iterator<Item = Markup>,
    blank: Markup,
) -> Markup {
    let row = |inputs: Markup| {
        html! {
            div data-row {
                div.grid { (inputs) }
                div.handles {
                    button.quiet type="button" data-row-action="raise" aria-label="Move up" title="Move up" { (icon("Up")) }
                    button.quiet type="button" data-row-action="remove" aria-label="Remove" title="Remove" { (icon("Remove")) }
                }
            }
        }
    };
    html! {
        fieldset name=(name) data-rows {
            legend { (title) }
            p.hint { (about) }
            @for inputs in rows { (row(inputs)) }
            template { (row(blank)) }
            button type="button" data-row-action="add" { (add) }
        }
    }
}

fn rule(viewer: &Viewer, Rule { conditions, url }: &Rule) -> Markup {
    html! {
        (list("Countries", "if.country", &conditions.country, "DE, AT"))
        (list("Devices", "if.device", &conditions.device, "ios, android, mobile, desktop"))
        (list("Languages", "if.language", &conditions.language, "es, pt-BR"))
        (list("Query", "if.query", &conditions.query, "source=print"))
        (time(viewer, "From", "if.after", conditions.after))
        (time(viewer, "Until", "if.before", conditions.before))
        label.whole { "Go to" input name="url" value=(url) required inputmode="url"; }
    }
}

fn arm(arm: &Arm) -> Markup {
    html! {
        label { "Go to" input name="url" value=(arm.url) required inputmode="url"; }
        label { "Weight" input type="number" name="weight" data-kind="number" min="0" max="1000000" value=(arm.weight) required; }
    }
}
