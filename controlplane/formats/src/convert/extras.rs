//! A row's metadata, its card and its other rarer settings.

use std::collections::BTreeMap;

use carom_link::TargetRules;
use carom_model::card::CardView;
use carom_model::link::Link;
use carom_model::metadata::{Metadata, check_metadata};
use carom_model::refusal::Refusal;
use carom_model::routing::{check_routing_size, check_url};
use serde_json::{Map, Value};

use super::{RowError, cell};
use crate::row::{Field, Row, values};

/// Changes only what the file has a column for.
pub fn apply(row: &Row, link: &mut Link, targets: &TargetRules) -> Result<(), RowError> {
    if row.has(Field::Metadata) {
        link.metadata = cell(row, Field::Metadata, metadata)?.unwrap_or_default();
    }
    if let Some(named) =
        cell(row, Field::MetadataColumns, |text| serde_json::from_str::<BTreeMap<String, Option<String>>>(text))?
    {
        link.metadata.retain(|name, _| !named.contains_key(name));
        link.metadata.extend(named.into_iter().filter_map(|(name, value)| Some((name, value?))));
        link.metadata =
            check_metadata(&link.metadata).map_err(|refusal| RowError::invalid("metadata", cause(refusal)))?;
    }
    if row.has(Field::ExpiredUrl) {
        link.extras.expired_url = cell(row, Field::ExpiredUrl, |url| check_url("", url, targets).map_err(cause))?;
        check_routing_size(link).map_err(|refusal| RowError::invalid("expired_url", cause(refusal)))?;
    }
    let parts = [Field::CardTitle, Field::CardDescription, Field::CardImageUrl];
    if row.has(Field::Card) || parts.iter().any(|&field| row.has(field)) {
        // Another program's file may have a column of this name for something else.
        let whole =
            |text: &str| if text.starts_with('{') { serde_json::from_str(text) } else { Ok(CardView::default()) };
        let kept = link.extras.card.as_deref().filter(|_| !row.has(Field::Card)).map(CardView::from);
        let mut card = cell(row, Field::Card, whole)?.or(kept).unwrap_or_default();
        for (field, text) in parts.into_iter().zip([&mut card.title, &mut card.description, &mut card.image_url]) {
            if row.has(field) {
                *text = row.get(field).map(String::from);
            }
        }
        link.extras.card = card
            .check(targets)
            .map_err(|refusal| RowError::invalid("card", refusal.to_string().trim_start_matches("card.")))?;
    }
    let extras = &mut link.extras;
    for (field, switch) in
        [(Field::ReplaceQuery, &mut extras.replace_query), (Field::ConfirmVisit, &mut extras.confirm_visit)]
    {
        *switch = cell(row, field, values::switch)?.unwrap_or(*switch);
    }
    Ok(())
}

/// A cell that is no JSON object is one value, under the column's name.
fn metadata(text: &str) -> Result<Metadata, String> {
    let given = if text.starts_with('{') {
        let fields: Map<String, Value> =
            serde_json::from_str(text).map_err(|error| format!("is no JSON object: {error}"))?;
        let as_text = |value: Value| value.as_str().map_or_else(|| value.to_string(), String::from);
        fields.into_iter().filter(|(_, value)| !value.is_null()).map(|(name, value)| (name, as_text(value))).collect()
    } else {
        [(Field::Metadata.name().into(), text.into())].into()
    };
    check_metadata(&given).map_err(cause)
}

fn cause(refusal: Refusal) -> String {
    if let Refusal::Invalid { cause, .. } = refusal { cause } else { refusal.to_string() }
}
