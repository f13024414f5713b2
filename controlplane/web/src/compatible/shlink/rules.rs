//! Shlink's redirect rules. Each of its conditions has one value, where one of Carom's has a list.

use axum::http::Method;
use carom_formats::convert::rule_from_shlink;
use serde_json::{Value, json};

use super::{Call, date};
use crate::compatible::native::{items, text};
use crate::problem::{Problem, Result};

/// The most rules that those of one link may become.
const SHOWN_RULES: usize = 1000;

impl Call {
    pub(super) async fn rules(&self, code: &str) -> Result<Value> {
        presented(&self.native.link(code, self.query.get("domain")).await?)
    }

    pub(super) async fn set_rules(&self, code: &str) -> Result<Value> {
        let rules: Result<Vec<_>, _> = items(&self.body["redirectRules"]).iter().map(rule_from_shlink).collect();
        let rules = rules.map_err(|error| Problem::invalid("redirectRules", error))?;
        presented(&self.change(Method::PATCH, code, &json!({ "rules": rules })).await?)
    }
}

/// A rule with lists becomes one for each choice from them.
fn presented(link: &Value) -> Result<Value> {
    let mut rules = Vec::new();
    for rule in items(&link["rules"]) {
        let mut choices = vec![Vec::new()];
        for (name, value) in rule["if"].as_object().into_iter().flatten() {
            let alternatives = conditions(name, value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
            if rules.len() + choices.len() * alternatives.len() > SHOWN_RULES {
                return Err(Problem::invalid(
                    "redirectRules",
                    format_args!("would be more than {SHOWN_RULES} in Shlink's form"),
                ));
            }
            let with = |chosen: &Vec<Value>| {
                alternatives.iter().map(|one| [&chosen[..], std::slice::from_ref(one)].concat()).collect::<Vec<_>>()
            };
            choices = choices.iter().flat_map(with).collect();
        }
        for conditions in choices {
            rules.push(json!({ "longUrl": rule["url"], "priority": rules.len() + 1, "conditions": conditions }));
        }
    }
    Ok(json!({ "defaultLongUrl": link["url"], "redirectRules": rules }))
}

fn conditions(name: &str, values: &[Value]) -> Vec<Value> {
    let condition =
        |kind: &str, key: Option<&str>, value: Value| json!({ "type": kind, "matchKey": key, "matchValue": value });
    if let ("query", [empty, zero]) = (name, values)
        && let Some(key) = text(empty).strip_suffix('=').filter(|key| text(zero) == format!("{key}=0"))
    {
        return vec![condition("valueless-query-param", Some(key), Value::Null)];
    }
    let one = |value: &Value| match (name, text(value).split_once('=')) {
        ("query", Some((key, value))) => condition("query-param", Some(key), value.into()),
        ("query", None) => condition("any-value-query-param", Some(text(value)), Value::Null),
        ("language", _) => condition(name, None, text(value).split(';').next().into()),
        ("country", _) => condition("geolocation-country-code", None, value.clone()),
        ("before" | "after", _) => condition(&format!("{name}-date"), None, date(value)),
        _ => condition(name, None, value.clone()),
    };
    values.iter().map(one).collect()
}
