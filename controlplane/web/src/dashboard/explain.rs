//! The page that says where a made-up visitor would be sent, and why.

use axum::http::header;
use maud::html;

use super::widgets::heading;
use super::{Page, Viewer};
use crate::api::explain::Explanation;
use crate::own_api::address;

const FIELDS: [(&str, &str); 4] = [
    ("url", "Short address, with its query"),
    ("user_agent", "User agent"),
    ("accept_language", "Languages"),
    ("country", "Country"),
];

pub async fn page(viewer: &Viewer) -> Page {
    let own = |name| viewer.browser.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let value = |name| match (name, viewer.parameter(name)) {
        ("user_agent", "") => own(header::USER_AGENT),
        ("accept_language", "") => own(header::ACCEPT_LANGUAGE),
        (_, typed) => typed,
    };
    let route = address("/v1/explain", FIELDS.map(|(name, _)| (name, value(name))));
    let answer = if value("url").is_empty() { None } else { Some(viewer.get::<Explanation>(&route).await) };
    let content = html! {
        (heading("Try a visit", "See where a visitor would be sent, and why. Nothing is counted or spent."))
        form.card.stack action="/explain" autocomplete="off" {
            div.grid { @for (name, label) in FIELDS { label { (label) input name=(name) value=(value(name)) required[name == "url"]; } } }
            div.line { button.primary { "Explain" } }
        }
        @match answer {
            None => {}
            Some(Err(problem)) => p.alert role="alert" { "This cannot be tried: it " (problem.detail.split_once(": ").map_or(&*problem.detail, |parts| parts.1)) "." },
            Some(Ok(answer)) => section.card.stack {
                h2 { (answer.why) }
                p.target { "Status " (answer.status) @if let Some(location) = answer.location { ", to " (location) } }
                @if answer.spends_a_visit { p.hint { "A real visit would spend one of the link's visits." } }
            },
        }
    };
    Ok(("Try a visit".into(), content))
}
