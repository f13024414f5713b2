//! A link's history, in the words of its editor.

use std::collections::BTreeMap;

use carom_model::limits::DEFAULT_PAGE_LINKS;
use jiff::Timestamp;
use maud::{Markup, html};
use serde::Deserialize;
use serde_json::Value;

use super::links::Link;
use super::widgets::{badge, counted, pages, table};
use super::{Viewer, editor, routing};
use crate::own_api::encoded;
use crate::problem::Result;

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

pub async fn tab(viewer: &Viewer, link: &Link) -> Result<Markup> {
    let (route, cursor) = (link.route("/history"), encoded(viewer.parameter("cursor")));
    let History { history, next_cursor } =
        viewer.get(&format!("{route}&limit={DEFAULT_PAGE_LINKS}&cursor={cursor}")).await?;
    let row = |revision: &Revision| {
        let changes = html! {
            @for (field, Change { from, to }) in &revision.changes {
                p { b { (editor::label(field)) } " " @if from == to { "changed" } @else { del { (shown(viewer, field, from)) } " → " (shown(viewer, field, to)) } }
            }
        };
        [
            viewer.time(revision.at),
            html! { bdi { (revision.by) } },
            badge(revision.event.trim_start_matches("link.")),
            changes,
        ]
    };
    Ok(html! {
        div.card.flush #history {
            (counted(link.version as usize, "version"))
            (table(["When", "Who", "What", "Changes"], history.iter().map(row)))
            (pages(viewer, next_cursor.as_deref()))
        }
    })
}

fn shown(viewer: &Viewer, field: &str, value: &Value) -> String {
    let each = |describe: &dyn Fn(&Value) -> Option<String>, between: &str| {
        value.as_array().into_iter().flatten().filter_map(describe).collect::<Vec<_>>().join(between)
    };
    match value {
        Value::Array(items) if items.is_empty() => "none".into(),
        Value::Array(_) if field == "rules" => {
            each(&|rule| Some(routing::Rule::deserialize(rule).ok()?.described(viewer)), "; ")
        }
        Value::Array(_) if field == "split" => {
            each(&|arm| Some(format!("{} with weight {}", arm["url"].as_str()?, arm["weight"])), "; ")
        }
        Value::Array(_) => each(&|tag| tag.as_str().map(String::from), ", "),
        Value::Object(fields) if fields.is_empty() => "none".into(),
        Value::Object(fields) => {
            let name = |name: &str| if field == "card" { name.replace("_url", "") } else { name.into() };
            fields
                .iter()
                .filter_map(|(key, text)| Some(format!("{}: {}", name(key), text.as_str()?)))
                .collect::<Vec<_>>()
                .join("; ")
        }
        Value::Null => "none".into(),
        Value::Bool(is_on) => if *is_on { "on" } else { "off" }.into(),
        Value::String(text) if field.ends_with("_at") => {
            text.parse().map_or_else(|_| text.clone(), |time| viewer.minute(time))
        }
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
