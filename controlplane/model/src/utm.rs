//! A team's saved sets of UTM parameters.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::limits::{LABEL_CHARS, UTM_CHARS};
use crate::refusal::{Refusal, check_text, require};

/// The store keeps this as JSON.
#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct UtmTemplate {
    pub name: String,
    pub utm_source: Option<String>,
    pub utm_medium: Option<String>,
    pub utm_campaign: Option<String>,
    pub utm_term: Option<String>,
    pub utm_content: Option<String>,
}

impl UtmTemplate {
    pub const PARAMETERS: [&str; 5] = ["utm_source", "utm_medium", "utm_campaign", "utm_term", "utm_content"];

    pub fn check(mut self) -> Result<Self, Refusal> {
        self.name = check_text("name", &self.name, LABEL_CHARS)?;
        require(!matches!(&self.name[..], "." | ".."), "name", "cannot be only dots")?;
        let Self { utm_source, utm_medium, utm_campaign, utm_term, utm_content, .. } = &mut self;
        let mut has_any = false;
        for (field, value) in
            Self::PARAMETERS.into_iter().zip([utm_source, utm_medium, utm_campaign, utm_term, utm_content])
        {
            let given = value.take().filter(|text| !text.trim().is_empty());
            *value = given.map(|text| check_text(field, &text, UTM_CHARS)).transpose()?;
            has_any |= value.is_some();
        }
        require(has_any, "utm_source", "or another parameter must be given").map(|()| self)
    }
}
