//! Rules and splits as the API takes and shows them.

use std::collections::BTreeMap;

use carom_link::{Arm, RULE_DEVICES, Rule, Target, TargetRules};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::limits::{ARMS, CONDITION_CHARS, CONDITION_ITEMS, ROUTING_BYTES, RULES};
use crate::link::Link;
use crate::refusal::{Refusal, check_text, require};
use crate::time::{parse_time, timestamp};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Rule)]
pub struct RuleView {
    /// All that are given must hold. A list holds if any of its items does.
    #[serde(rename = "if")]
    conditions: Conditions,
    url: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Conditions {
    /// ISO 3166-1 codes, like `DE`.
    #[serde(skip_serializing_if = "Option::is_none")]
    country: Option<Items>,
    /// `ios`, `android`, `mobile` (which includes both) or `desktop`.
    #[serde(skip_serializing_if = "Option::is_none")]
    device: Option<Items>,
    /// The visitor's most preferred. `pt` also takes `pt-BR`, and `pt;q=0.9` takes it at any place with that weight or more.
    #[serde(skip_serializing_if = "Option::is_none")]
    language: Option<Items>,
    /// `name=value`, or `name` for any value.
    #[serde(skip_serializing_if = "Option::is_none")]
    query: Option<Parameters>,
    /// RFC 3339: from then on.
    #[serde(skip_serializing_if = "Option::is_none")]
    after: Option<Items>,
    /// RFC 3339: until then.
    #[serde(skip_serializing_if = "Option::is_none")]
    before: Option<Items>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(untagged, expecting = "must be a text, or a list of texts")]
enum Items {
    One(String),
    Many(Vec<String>),
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(untagged, expecting = "must be a list of texts like name=value")]
enum Parameters {
    Pairs(Items),
    /// One name, and its values.
    Named(BTreeMap<String, Items>),
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Arm)]
pub struct ArmView {
    url: String,
    /// Its share of the visitors is this, over the sum of all weights.
    #[schema(maximum = 1000000)]
    weight: u32,
}

impl Items {
    fn all(&self) -> &[String] {
        match self {
            Self::One(item) => std::slice::from_ref(item),
            Self::Many(items) => items,
        }
    }
}

impl From<&Rule> for RuleView {
    fn from(rule: &Rule) -> Self {
        let items = |items: &Vec<String>| (!items.is_empty()).then(|| Items::Many(items.clone()));
        let time = |at: Option<i64>| at.map(|at| Items::One(timestamp(at).to_string()));
        let conditions = Conditions {
            country: items(&rule.country),
            device: items(&rule.device),
            language: items(&rule.language),
            query: items(&rule.query).map(Parameters::Pairs),
            after: time(rule.after),
            before: time(rule.before),
        };
        Self { conditions, url: rule.url.clone() }
    }
}

impl From<&Arm> for ArmView {
    fn from(arm: &Arm) -> Self {
        Self { url: arm.url.clone(), weight: arm.weight }
    }
}

pub fn check_url(field: &str, url: &str, rules: &TargetRules) -> Result<String, Refusal> {
    Target::parse(url, rules).map(Target::into_string).map_err(|error| Refusal::invalid(field, error))
}

pub fn check_routing_size(link: &Link) -> Result<(), Refusal> {
    let fits = link.routing.is_empty() && link.extras.expired_url.is_none() || link.record().len() <= ROUTING_BYTES;
    let (field, verb) = if link.routing.is_empty() { ("expired_url", "takes") } else { ("rules", "take") };
    require(fits, field, format_args!("{verb} more than {} KiB, together with url and split", ROUTING_BYTES >> 10))
}

pub fn check_rules(given: &[RuleView], targets: &TargetRules) -> Result<Vec<Rule>, Refusal> {
    require(given.len() <= RULES, "rules", format_args!("has more than {RULES} rules"))?;
    given.iter().enumerate().map(|(index, rule)| rule.check(&format!("rules[{index}]"), targets)).collect()
}

pub fn check_split(given: &[ArmView], targets: &TargetRules) -> Result<Vec<Arm>, Refusal> {
    require(given.len() <= ARMS, "split", format_args!("has more than {ARMS} destinations"))?;
    let has_weights = given.iter().map(|arm| arm.weight).max().is_none_or(|most| (1..=1_000_000).contains(&most));
    require(has_weights, "split", "needs a weight above 0, and none above 1,000,000")?;
    let check = |(index, arm): (usize, &ArmView)| {
        Ok(Arm { url: check_url(&format!("split[{index}].url"), &arm.url, targets)?, weight: arm.weight })
    };
    given.iter().enumerate().map(check).collect()
}

impl RuleView {
    fn check(&self, place: &str, targets: &TargetRules) -> Result<Rule, Refusal> {
        let (conditions, field) = (&self.conditions, |name| format!("{place}.if.{name}"));
        let list = |name, items: &Option<Items>, advice: &str, tidy: fn(String) -> Option<String>| {
            let Some(items) = items.as_ref().map(Items::all) else { return Ok(Vec::new()) };
            let (field, count) = (field(name), items.len());
            require(
                (1..=CONDITION_ITEMS).contains(&count),
                &field,
                format_args!("must have 1 to {CONDITION_ITEMS} items"),
            )?;
            let check = |item: &String| {
                let tidied = tidy(check_text(&field, item, CONDITION_CHARS)?);
                tidied.ok_or_else(|| Refusal::invalid(&field, format_args!("'{item}' is not {advice}")))
            };
            items.iter().map(check).collect()
        };
        let time = |name, items: &Option<Items>| match items.as_ref().map(Items::all) {
            None => Ok(None),
            Some([time]) => parse_time(&field(name), time).map(Some),
            Some(_) => Err(Refusal::invalid(&field(name), "must be one time")),
        };
        let query = match &conditions.query {
            None => None,
            Some(Parameters::Pairs(pairs)) => Some(pairs.clone()),
            Some(Parameters::Named(named)) => {
                require(
                    named.len() == 1,
                    &field("query"),
                    "can ask about one name, or be a list like [\"a=1\", \"b=2\"]",
                )?;
                let pairs = named
                    .iter()
                    .flat_map(|(name, values)| values.all().iter().map(move |value| format!("{name}={value}")));
                Some(Items::Many(pairs.collect()))
            }
        };
        let rule = Rule {
            country: list("country", &conditions.country, "a country's code, like GB or DE", tidy_country)?,
            device: list("device", &conditions.device, "ios, android, mobile or desktop", tidy_device)?,
            language: list(
                "language",
                &conditions.language,
                "a language's tag, like es, pt-BR or es;q=0.9",
                tidy_language,
            )?,
            query: list("query", &query, "name=value, or a name", |pair| {
                (!pair.starts_with(['=', '?'])).then_some(pair)
            })?,
            after: time("after", &conditions.after)?,
            before: time("before", &conditions.before)?,
            url: check_url(&format!("{place}.url"), &self.url, targets)?,
        };
        let has_condition = rule != Rule { url: rule.url.clone(), ..Rule::default() };
        require(has_condition, &format!("{place}.if"), "needs a condition; the link's own url takes everyone else")?;
        let is_ordered = rule.after.zip(rule.before).is_none_or(|(after, before)| after < before);
        require(is_ordered, &field("before"), "must be later than after").map(|()| rule)
    }
}

fn tidy_country(code: String) -> Option<String> {
    let is_code = code.len() == 2 && code.bytes().all(|byte| byte.is_ascii_alphabetic());
    Some(code.to_ascii_uppercase()).filter(|code| is_code && code != "UK")
}

fn tidy_device(name: String) -> Option<String> {
    Some(name.to_ascii_lowercase()).filter(|name| RULE_DEVICES.contains(&name.as_str()))
}

fn tidy_language(item: String) -> Option<String> {
    let item = item.replace('_', "-");
    let (tag, weight) = item.split_once(";q=").unwrap_or((&item, "1"));
    let is_part = |part: &str| (1..=8).contains(&part.len()) && part.bytes().all(|byte| byte.is_ascii_alphanumeric());
    let is_tag = tag.split('-').all(is_part) && (2..=3).contains(&tag.find('-').unwrap_or(tag.len()));
    (is_tag && weight.parse().is_ok_and(|weight: f32| weight > 0.0 && weight <= 1.0)).then_some(item)
}
