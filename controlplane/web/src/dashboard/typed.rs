//! Makes sense of what people type into the search and the tag boxes, and suggests what they may mean.

use carom_link::{fold, without_accents};
use maud::{Markup, html};
use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::Viewer;
use super::widgets::bare;
use crate::api::people::TeamList;
use crate::api::tags::TagList;
use crate::own_api::address;

/// Someone who pastes a whole short link means its code.
pub fn search_text(viewer: &Viewer) -> String {
    let typed = viewer.parameter("q");
    match bare(typed).split_once('/').filter(|(host, _)| viewer.domains.find(&host.to_lowercase()).is_some()) {
        Some((_, path)) => {
            let path = viewer
                .domains
                .base_path()
                .get(1..)
                .and_then(|base| path.strip_prefix(base)?.strip_prefix('/'))
                .unwrap_or(path);
            let code = path.split(['?', '#']).next().unwrap_or_default().trim_end_matches(['/', '+']);
            percent_decode_str(code).decode_utf8_lossy().into()
        }
        None => typed.into(),
    }
}

/// The tags that the parameter `tag` stands for, as links have them. A comma parts two, unless a tag is spelled so.
pub async fn tags(viewer: &Viewer) -> Vec<String> {
    let typed = viewer.parameter("tag");
    let known = if typed.is_empty() { return Vec::new() } else { known_tags(viewer).await };
    if let Some(whole) = tag_in_use(viewer, &known, typed).await {
        return vec![whole];
    }
    let mut tags = Vec::new();
    for part in typed.split(',').map(str::trim).filter(|part| !part.is_empty()).take(8) {
        tags.push(tag_in_use(viewer, &known, part).await.unwrap_or_else(|| part.into()));
    }
    tags
}

async fn tag_in_use(viewer: &Viewer, known: &[String], typed: &str) -> Option<String> {
    let plain = |tag: &str| without_accents(&fold(tag.trim_start_matches('#')));
    if known.iter().any(|tag| tag == typed) {
        return Some(typed.into());
    }
    // Older links may have other tags.
    let (name, lower) = (typed.trim_start_matches('#'), typed.trim_start_matches('#').to_lowercase());
    let alike = known.iter().find(|tag| plain(tag) == plain(typed)).cloned();
    let capitalized = lower.chars().take(1).flat_map(char::to_uppercase).chain(lower.chars().skip(1)).collect();
    for tag in [Some(typed.into()), alike, Some(name.into()), Some(lower), Some(capitalized), Some(name.to_uppercase())]
        .into_iter()
        .flatten()
    {
        let page: Value = viewer.get(&address("/v1/links", [("tag", tag.as_str()), ("limit", "1")])).await.ok()?;
        if !tag.is_empty() && page["links"][0].is_object() {
            return Some(tag);
        }
    }
    None
}

async fn known_tags(viewer: &Viewer) -> Vec<String> {
    let list = viewer.get::<TagList>("/v1/tags?newest=true").await;
    list.into_iter().flat_map(|list| list.tags).map(|tag| tag.name).collect()
}

/// For inputs with `list="tags"` or `list="owners"`.
pub async fn suggestions(viewer: &Viewer) -> Markup {
    let owners = viewer.get::<TeamList>("/v1/owners").await.map(|list| list.owners).unwrap_or_default();
    html! {
        datalist #tags { @for tag in known_tags(viewer).await.iter().take(1000) { option value=(tag) {} } }
        datalist #owners { @for team in owners.iter().take(1000) { option value=(team.owner) {} } }
    }
}
