//! The page of a team's tags, and of its templates of UTM parameters.

use carom_model::utm::UtmTemplate;
use maud::{Markup, html};

use super::editor::utm_label;
use super::widgets::{action, alert, counted, empty, grouped, heading, table};
use super::{NO_SCRIPT, Page, Viewer};
use crate::api::tags::{TagList, TagView};
use crate::api::templates::TemplateList;
use crate::own_api::{address, path_segment};

/// Each has a form, which makes a page of all 10,000 slow.
const SHOWN_TAGS: usize = 500;

pub async fn page(viewer: &Viewer) -> Page {
    let TagList { mut tags } = viewer.get("/v1/tags").await?;
    let TemplateList { templates } = viewer.get("/v1/utm-templates").await?;
    let (may_change, wanted) =
        (viewer.may_write() && viewer.caller.tag.is_none(), viewer.parameter("q").to_lowercase());
    tags.retain(|tag| tag.name.to_lowercase().contains(wanted.trim_start_matches('#')));
    let row = |TagView { name, links }: &TagView| {
        let rename = html! {
            form.line.inputs method="post" action=(NO_SCRIPT) data-api={ "PATCH /v1/tags/" (path_segment(name)) } data-done="Renamed. Links changed: {changed} of {matched}." autocomplete="off" {
                input name="name" data-kind="new-tag" required aria-label={ "New name for " (name) } placeholder="New name";
                button { "Rename" }
            }
        };
        [
            html! { a.tag href=(address("/", [("tag", name.as_str())])) { (name) } },
            html! { (grouped(*links)) },
            html! { a href=(address("/stats", [("tag", name.as_str())])) { "Stats" } },
            if may_change {
                rename
            } else {
                html! {}
            },
        ]
    };
    let reach = if viewer.caller.is_admin() { " As an admin, you rename it in all teams." } else { "" };
    let content = html! {
        (heading("Tags", &format!("A renamed tag keeps its clicks. Give it the name of another, and the two become one.{reach}")))
        section.card.flush {
            form.filters role="search" action="/tags" data-filter { input type="search" name="q" value=(viewer.parameter("q")) aria-label="Find a tag" placeholder="Find a tag"; }
            div #results data-region {
                @if tags.is_empty() && !wanted.is_empty() { p.count { "No tag has that in its name." } }
                @else if tags.is_empty() { (empty("Tags", "No tags", html! { "Add some in a link's editor, or to many links at once in the list." })) }
                @else { (counted(tags.len(), "tag")) (table(["Tag", "Links", "Clicks", ""], tags.iter().take(SHOWN_TAGS).map(row))) }
                @if tags.len() > SHOWN_TAGS { p.count { "These are the first " (SHOWN_TAGS) ". Search for the others." } }
            }
        }
        (utm_templates(&templates, may_change))
    };
    Ok(("Tags".into(), content))
}

fn utm_templates(templates: &[UtmTemplate], may_change: bool) -> Markup {
    let row = |template: &UtmTemplate| {
        let values = serde_json::json!(template);
        let given =
            UtmTemplate::PARAMETERS.iter().filter_map(|name| Some(format!("{name}={}", values[name].as_str()?)));
        let call = format!("DELETE /v1/utm-templates/{}", path_segment(&template.name));
        [
            html! { b { (template.name) } },
            html! { (given.collect::<Vec<_>>().join(", ")) },
            html! { @if may_change { (action("Delete", &call, "Deleted.", Some("Delete this template? No link changes."))) } },
        ]
    };
    html! {
        @if may_change {
            form.card.stack method="post" action=(NO_SCRIPT) data-api="POST /v1/utm-templates" data-replaces="#templates b" data-done="Saved. The editor of links now offers it." autocomplete="off" {
                h2 { "Save a template of UTM parameters" }
                div.grid.thirds {
                    label { "Name" input name="name" required maxlength="128" placeholder="Newsletter"; }
                    @for name in UtmTemplate::PARAMETERS { label { (utm_label(name)) input name=(name) autocapitalize="off"; } }
                }
                button.primary { "Save the template" }
                (alert())
            }
        }
        div #templates data-region {
            @if !templates.is_empty() { div.card.flush { (counted(templates.len(), "template")) (table(["Template", "Parameters", ""], templates.iter().map(row))) } }
        }
    }
}
