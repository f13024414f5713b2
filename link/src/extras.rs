//! The rarer settings of a link. A record has them as options that an older edge skips, and then does without.

use serde::{Deserialize, Serialize};

use crate::varint;

const CARD: u8 = 129;
const EXPIRED_URL: u8 = 130;
const REPLACE_QUERY: u8 = 131;
const CONFIRM_VISIT: u8 = 132;

/// The stores keep this as JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Extras {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub card: Option<Box<Card>>,
    /// Where the link leads once it has expired.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expired_url: Option<String>,
    /// A forwarded parameter takes the place of the target's own of that name.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub replace_query: bool,
    /// A limited visit is spent only when someone presses a button.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub confirm_visit: bool,
}

/// What chats and social sites show of a link.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Card {
    pub title: Option<String>,
    pub description: Option<String>,
    pub image_url: Option<String>,
}

impl Extras {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn image_url(&self) -> Option<&str> {
        self.card.as_ref()?.image_url.as_deref()
    }

    /// Returns the options for [`Record::with_options`](crate::Record::with_options).
    pub fn encode(&self) -> Vec<u8> {
        let card = self.card.as_deref().map(|Card { title, description, image_url }| {
            let mut out = Vec::new();
            for text in [title, description, image_url] {
                varint::write_bytes(&mut out, text.as_deref().unwrap_or_default().as_bytes());
            }
            out
        });
        let mut options = Vec::new();
        for (tag, value) in [
            (CARD, card),
            (EXPIRED_URL, self.expired_url.clone().map(String::into_bytes)),
            (REPLACE_QUERY, self.replace_query.then(Vec::new)),
            (CONFIRM_VISIT, self.confirm_visit.then(Vec::new)),
        ] {
            if let Some(value) = value {
                options.push(tag);
                varint::write_bytes(&mut options, &value);
            }
        }
        options
    }
}

/// A view of the [`Extras`] in a record.
#[derive(Default)]
pub struct RecordExtras<'a> {
    /// The title, the description and the image's address. One that is not set is empty.
    pub card: Option<[&'a [u8]; 3]>,
    pub expired_url: Option<&'a [u8]>,
    pub replace_query: bool,
    pub confirm_visit: bool,
}

impl<'a> RecordExtras<'a> {
    pub(crate) fn among(options: impl Iterator<Item = (u8, &'a [u8])>) -> Self {
        let mut extras = Self::default();
        for (tag, mut value) in options {
            match tag {
                CARD => extras.card = Some([(); 3].map(|()| varint::read_bytes(&mut value).unwrap_or_default())),
                EXPIRED_URL => extras.expired_url = Some(value),
                REPLACE_QUERY => extras.replace_query = true,
                CONFIRM_VISIT => extras.confirm_visit = true,
                _ => {}
            }
        }
        extras
    }
}
