//! Rules and splits: Carom's own, and those of Shlink and Dub.

use carom_link::TargetRules;
use carom_model::link::Link;
use carom_model::routing::{ArmView, RuleView, check_routing_size, check_rules, check_split};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::{RowError, cell};
use crate::row::{Field, Row, values};

/// The fields from which a link's rules are made.
const SOURCES: [Field; 6] = [Field::Rules, Field::ShlinkRules, Field::Ios, Field::Android, Field::Desktop, Field::Geo];

pub fn apply(row: &Row, link: &mut Link, targets: &TargetRules) -> Result<(), RowError> {
    if !row.has(Field::ShlinkRules) && cell(row, Field::HasRules, values::switch)? == Some(true) {
        return Err(invalid("the link has some, which this file lacks; `carom import --shlink URL` fetches them"));
    }
    if SOURCES.iter().any(|&field| row.has(field)) {
        let mut rules: Vec<Value> = parsed(row, Field::Rules)?;
        let mut of_shlink: Vec<Value> = parsed(row, Field::ShlinkRules)?;
        // In Shlink, a rule without conditions never holds.
        of_shlink.retain(|rule| rule["conditions"] != json!([]));
        of_shlink.sort_by_key(|rule| rule["priority"].as_i64());
        for rule in of_shlink {
            rules.push(from_shlink(&rule)?);
        }
        let for_device = |field: Field| Some(json!({ "if": { "device": field.name() }, "url": row.get(field)? }));
        rules.extend([Field::Ios, Field::Android, Field::Desktop].into_iter().filter_map(for_device));
        let for_country = |(country, url)| json!({ "if": { "country": country }, "url": url });
        rules.extend(parsed::<Map<String, Value>>(row, Field::Geo)?.into_iter().map(for_country));
        let rules: Vec<RuleView> = serde_json::from_value(rules.into()).map_err(invalid)?;
        link.routing.rules = check_rules(&rules, targets)?;
    }
    if row.has(Field::Split) {
        link.routing.split = check_split(&parsed::<Vec<ArmView>>(row, Field::Split)?, targets)?;
    }
    Ok(check_routing_size(link)?)
}

fn invalid(cause: impl std::fmt::Display) -> RowError {
    RowError::invalid("rules", cause)
}

fn parsed<T: DeserializeOwned + Default>(row: &Row, field: Field) -> Result<T, RowError> {
    let parse =
        |text: &str| serde_json::from_str(text).map_err(|why| format!("must be JSON as the API has it ({why})"));
    Ok(cell(row, field, parse)?.unwrap_or_default())
}

/// Returns one of Shlink's rules as the API takes a rule.
pub fn from_shlink(rule: &Value) -> Result<Value, RowError> {
    let mut conditions = Map::new();
    for condition in rule["conditions"].as_array().into_iter().flatten() {
        let [kind, key, value] =
            ["type", "matchKey", "matchValue"].map(|name| condition[name].as_str().unwrap_or_default());
        let (name, items) = match kind {
            "device" => (kind, json!(value)),
            // Shlink takes every language that the visitor gives at least this weight, and not only the first.
            "language" => (kind, json!(format!("{};q=0.9", value.trim()))),
            "geolocation-country-code" => ("country", json!(value)),
            "query-param" => ("query", json!(format!("{key}={value}"))),
            "any-value-query-param" => ("query", json!(key)),
            // Shlink asks PHP whether the value is empty, which 0 is, too.
            "valueless-query-param" => ("query", json!([format!("{key}="), format!("{key}=0")])),
            "before-date" => ("before", json!(value)),
            "after-date" => ("after", json!(value)),
            _ => return Err(invalid(format_args!("Carom has no condition like Shlink's '{kind:.40}'"))),
        };
        if conditions.insert(name.into(), items).is_some() {
            return Err(invalid(format_args!("Carom cannot ask for two values of '{name}' at once")));
        }
    }
    Ok(json!({ "if": conditions, "url": rule["longUrl"] }))
}
