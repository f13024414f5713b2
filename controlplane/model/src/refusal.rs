//! Why a request is not carried out, and the checks that all its fields share.

use std::fmt::Display;

use serde::{Deserialize, Deserializer};

/// Its text is shown to the caller, and begins with the name of the field at fault if there is one.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("{field}: {cause}")]
    Invalid { field: String, cause: String },
    /// The caller has not shown who they are.
    #[error("{0}")]
    Unauthenticated(String),
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    NotFound(&'static str),
    /// What was asked for is no longer kept.
    #[error("{0}")]
    Gone(&'static str),
    /// The request is well formed, and something that is stored stands in its way.
    #[error("{0}")]
    Conflict(String),
    #[error("If-Match: the link has changed, and is now version {version}")]
    Outdated { version: u64 },
    #[error("{cause}; try again in {seconds} s")]
    TooOften { cause: String, seconds: u64 },
    /// The same request may succeed later.
    #[error("{0}")]
    Unavailable(String),
}

impl Refusal {
    pub fn invalid(field: &str, cause: impl Display) -> Self {
        Self::Invalid { field: field.into(), cause: cause.to_string() }
    }

    pub fn forbidden(cause: impl Display) -> Self {
        Self::Forbidden(cause.to_string())
    }

    pub fn conflict(cause: impl Display) -> Self {
        Self::Conflict(cause.to_string())
    }

    pub fn unavailable(cause: impl Display) -> Self {
        Self::Unavailable(cause.to_string())
    }
}

/// Refuses `field` for that cause, unless it is valid.
pub fn require(is_valid: bool, field: &str, cause: impl Display) -> Result<(), Refusal> {
    if is_valid { Ok(()) } else { Err(Refusal::invalid(field, cause)) }
}

/// Trims one line of a user's text, and checks that something is left and that it is not too long.
pub fn check_text(field: &str, text: &str, limit_chars: usize) -> Result<String, Refusal> {
    let text = text.trim();
    require(!text.is_empty(), field, "is empty")?;
    require(text.chars().count() <= limit_chars, field, format_args!("is longer than {limit_chars} characters"))?;
    require(!text.contains(char::is_control), field, "contains a control character, such as a line break or a tab")?;
    Ok(text.to_owned())
}

/// Tells a field that is `null` from one that is left out.
pub(crate) fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(field: D) -> Result<Option<T>, D::Error> {
    T::deserialize(field).map(Some)
}
