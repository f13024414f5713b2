//! Where a link sends whom, in words.

use jiff::Timestamp;
use maud::{Markup, html};
use serde::Deserialize;

use super::Viewer;

#[derive(Default, Deserialize)]
pub struct Rule {
    #[serde(rename = "if")]
    pub conditions: Conditions,
    pub url: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Conditions {
    pub country: Vec<String>,
    pub device: Vec<String>,
    pub language: Vec<String>,
    pub query: Vec<String>,
    pub after: Option<Timestamp>,
    pub before: Option<Timestamp>,
}

#[derive(Deserialize)]
pub struct Arm {
    pub url: String,
    pub weight: u32,
}

impl Rule {
    fn whom(&self, viewer: &Viewer) -> String {
        let Conditions { country, device, language, query, after, before } = &self.conditions;
        let lists = [("in", country), ("on", device), ("in the language", language), ("with", query)];
        let lists = lists
            .into_iter()
            .filter(|(_, items)| !items.is_empty())
            .map(|(word, items)| format!("{word} {}", items.join(" or ")));
        let times = [("from", after), ("until", before)]
            .map(|(word, time)| time.map(|time| format!("{word} {}", viewer.minute(time))));
        format!("Visitors {}", lists.chain(times.into_iter().flatten()).collect::<Vec<_>>().join(", "))
    }

    pub fn described(&self, viewer: &Viewer) -> String {
        format!("{} go to {}", self.whom(viewer), self.url)
    }
}

/// Every address that a visitor can reach. With a split, the link's own `url` is none of them.
pub fn destinations(
    viewer: &Viewer,
    url: &str,
    rules: &[Rule],
    split: &[Arm],
    show: impl Fn(&str) -> Markup,
) -> Markup {
    let (weights, others) = (
        split.iter().map(|arm| f64::from(arm.weight)).sum::<f64>(),
        if rules.is_empty() { "visitors" } else { "the others" },
    );
    let line = |whom: String, url: &str| html! { p.target { span.whom { (whom) ": " } (show(url)) } };
    html! {
        @for rule in rules { (line(rule.whom(viewer), &rule.url)) }
        @for arm in split { (line(format!("{:.0}% of {others}", 100.0 * f64::from(arm.weight) / weights), &arm.url)) }
        @if split.is_empty() && rules.is_empty() { p.target { (show(url)) } }
        @else if split.is_empty() { (line("Everyone else".into(), url)) }
    }
}
