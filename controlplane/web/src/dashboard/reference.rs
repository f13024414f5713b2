//! The API's reference, from its OpenAPI document.

use maud::{Markup, html};
use serde_json::Value;

use super::widgets::{heading, table};
use super::{Page, Viewer};

const FIRST_TAGS: [&str; 3] = ["links", "stats", "moving"];

pub async fn page(viewer: &Viewer) -> Page {
    let document: Value = viewer.get("/openapi.json").await?;
    let mut operations: Vec<_> = entries(&document["paths"])
        .flat_map(|(path, methods)| {
            entries(methods).map(move |(method, about)| (text(&about["tags"][0]), method, path, about))
        })
        .collect();
    operations.sort_by_key(|&(tag, ..)| (FIRST_TAGS.iter().position(|first| *first == tag).unwrap_or(usize::MAX), tag));
    let content = html! {
        (heading("API", "JSON, with a key as the bearer token. An error's detail names the field and the cause."))
        section.card {
            pre { "curl $SERVER/v1/links -H \"Authorization: Bearer $KEY\" -d '{\"url\": \"https://example.com\"}'" }
            p.hint { "For tools and generators, there is " a href="/openapi.json" { "openapi.json" } "." }
        }
        @for group in operations.chunk_by(|one, other| one.0 == other.0) {
            h2.group { (group[0].0) }
            div.card.flush { @for (_, method, path, about) in group { (operation(method, path, about)) } }
        }
        h2.group { "objects" }
        div.card.flush {
            @for (name, schema) in entries(&document["components"]["schemas"]) {
                details.route { summary { code { (name) } } div id=(name) { p { (prose(&schema["description"])) } (fields(schema)) } }
            }
        }
    };
    Ok(("API".into(), content))
}

fn entries(object: &Value) -> impl Iterator<Item = (&str, &Value)> {
    object.as_object().into_iter().flatten().map(|(name, value)| (name.as_str(), value))
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// With `code` between backticks.
fn prose(value: &Value) -> Markup {
    html! { @for (index, part) in text(value).split('`').enumerate() { @if index % 2 == 1 { code { (part) } } @else { (part) } } }
}

fn operation(method: &str, path: &str, about: &Value) -> Markup {
    let content = |holder: &Value| html! { @for (media, body) in entries(&holder["content"]) { p { @if media == "application/json" { (kind(&body["schema"])) } @else { (media) } } } };
    let parameter = |one: &Value| {
        [
            html! { code { (text(&one["name"])) } " " small { (text(&one["in"])) } },
            kind(&one["schema"]),
            prose(&one["description"]),
        ]
    };
    let reply =
        |(status, reply): (&str, &Value)| [html! { code { (status) } }, content(reply), prose(&reply["description"])];
    html! {
        details.route {
            summary { span.method data-method=(method) { (method.to_uppercase()) } code { (path) } span.hint { (text(&about["summary"])) } }
            div.stack {
                @if about["description"].is_string() { p { (prose(&about["description"])) } }
                @if about["requestBody"].is_object() { div.line { b { "Body" } (content(&about["requestBody"])) } }
                @if about["parameters"].is_array() { (table(["Parameter", "Type", "Meaning"], items(&about["parameters"]).iter().map(parameter))) }
                (table(["Reply", "Type", "Meaning"], entries(&about["responses"]).map(reply)))
            }
        }
    }
}

fn fields(schema: &Value) -> Markup {
    let field = |(name, field): (&str, &Value)| [html! { code { (name) } }, kind(field), prose(&field["description"])];
    let parts = || items(&schema["oneOf"]).iter().chain(items(&schema["allOf"]));
    html! {
        @if schema["properties"].is_object() { (table(["Field", "Type", "Meaning"], entries(&schema["properties"]).map(field))) }
        @else if parts().next().is_some() { @for part in parts() { (fields(part)) } }
        @else { p { (kind(schema)) } }
    }
}

fn kind(schema: &Value) -> Markup {
    let either = |choices: &[Value], show: fn(&Value) -> Markup| html! { @for (index, choice) in choices.iter().enumerate() { @if index > 0 { " or " } (show(choice)) } };
    html! {
        @if let Some(name) = schema["$ref"].as_str().and_then(|target| target.rsplit('/').next()) { a href={ "#" (name) } { (name) } }
        @else if schema["enum"].is_array() { (either(items(&schema["enum"]), |choice| html! { code { (text(choice)) } })) }
        @else if schema["items"].is_object() { "list of " (kind(&schema["items"])) }
        @else if schema["oneOf"].is_array() { (either(items(&schema["oneOf"]), kind)) }
        @else if schema["format"] == "date-time" { "time" }
        @else { (schema["type"].as_str().unwrap_or(text(&schema["type"][0]))) }
    }
}
