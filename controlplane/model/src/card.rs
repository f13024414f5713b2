//! A link's card as the API has it, and the checks on it.

use carom_link::{Card, TargetRules};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::limits::{CARD_DESCRIPTION_CHARS, CARD_TITLE_CHARS, IMAGE_URL_BYTES};
use crate::refusal::{Refusal, check_text, require};
use crate::routing::check_url;

/// What chats and social sites show of a link. People still get the redirect.
#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Card)]
pub struct CardView {
    #[schema(max_length = 256)]
    pub title: Option<String>,
    #[schema(max_length = 1024)]
    pub description: Option<String>,
    #[schema(max_length = 2048)]
    pub image_url: Option<String>,
}

impl From<&Card> for CardView {
    fn from(card: &Card) -> Self {
        let Card { title, description, image_url } = card.clone();
        Self { title, description, image_url }
    }
}

impl CardView {
    /// `None` if it has nothing.
    pub fn check(&self, targets: &TargetRules) -> Result<Option<Box<Card>>, Refusal> {
        let given = |text: &Option<String>| text.clone().filter(|text| !text.trim().is_empty());
        let line = |field, text, chars| {
            let on_one_line = given(text).map(|text| text.split_whitespace().collect::<Vec<_>>().join(" "));
            on_one_line.map(|text| check_text(field, &text, chars)).transpose()
        };
        let image_url = given(&self.image_url).map(|url| check_url("card.image_url", &url, targets)).transpose()?;
        let is_fetchable = |url: &String| {
            url.len() <= IMAGE_URL_BYTES
                && url::Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https"))
        };
        let cause = format!("must be an http or https address of at most {IMAGE_URL_BYTES} bytes");
        require(image_url.as_ref().is_none_or(is_fetchable), "card.image_url", cause)?;
        let card = Card {
            title: line("card.title", &self.title, CARD_TITLE_CHARS)?,
            description: line("card.description", &self.description, CARD_DESCRIPTION_CHARS)?,
            image_url,
        };
        Ok((card != Card::default()).then(|| card.into()))
    }
}
