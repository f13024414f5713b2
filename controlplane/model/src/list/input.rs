//! The filter of a list or of a bulk change, as a caller gives it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Filter;
use crate::access::Caller;
use crate::domains::Domains;
use crate::limits::SEARCH_CHARS;
use crate::link::Status;
use crate::refusal::{Refusal, require};

/// A link must meet all that is given. An empty text counts as not given.
#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = LinkFilter)]
pub struct FilterInput {
    /// Words to look for in the code, the title and the target.
    pub q: Option<String>,
    pub tag: Option<String>,
    /// Further tags, with commas between them.
    pub tags: Option<String>,
    /// `NAME:VALUE`.
    pub metadata: Option<String>,
    pub status: Option<Status>,
    pub owner: Option<String>,
    pub domain: Option<String>,
}

fn given(text: &Option<String>) -> Option<&str> {
    text.as_deref().filter(|text| !text.trim().is_empty())
}

impl FilterInput {
    pub fn is_empty(&self) -> bool {
        let Self { q, tag, metadata, status, owner, domain, .. } = self;
        [q, tag, metadata, owner, domain].into_iter().all(|text| given(text).is_none())
            && status.is_none()
            && self.more_tags().next().is_none()
    }

    /// The name of a field that is given, and has no text.
    pub fn blank_field(&self) -> Option<&'static str> {
        let Self { q, tag, tags, metadata, owner, domain, .. } = self;
        let texts =
            [("q", q), ("tag", tag), ("tags", tags), ("metadata", metadata), ("owner", owner), ("domain", domain)];
        texts.into_iter().find(|(_, text)| text.is_some() && given(text).is_none()).map(|(name, _)| name)
    }

    fn more_tags(&self) -> impl Iterator<Item = &str> {
        given(&self.tags).into_iter().flat_map(|tags| tags.split(',')).map(str::trim).filter(|tag| !tag.is_empty())
    }

    /// Returns a filter for only the links that the caller sees. `None` if they have named an owner whom they do not see.
    pub fn check(&self, caller: &Caller, domains: &Domains, now: i64) -> Result<Option<Filter>, Refusal> {
        let domain = given(&self.domain).map(|name| domains.id_of(Some(name))).transpose()?;
        let text = given(&self.q).map(String::from);
        let is_short = text.as_ref().is_none_or(|text| text.chars().count() <= SEARCH_CHARS);
        require(is_short, "q", format_args!("is longer than {SEARCH_CHARS} characters"))?;
        let pair = |text: &str| text.split_once(':').map(|(name, value)| (name.trim().to_owned(), value.to_owned()));
        let metadata = given(&self.metadata).map(pair);
        require(metadata != Some(None), "metadata", "must be a name and a value, like order:1234")?;
        let owner = caller.owner_filter(given(&self.owner)).map(String::from);
        let mut tags =
            given(&self.tag).into_iter().chain(self.more_tags()).chain(caller.tag.as_deref()).map(String::from);
        let (tag, more_tags, metadata, status) = (tags.next(), tags.collect(), metadata.flatten(), self.status);
        let is_seen = owner.as_ref().is_none_or(|owner| caller.sees(owner));
        Ok(is_seen.then(|| Filter { domain, owner, text, tag, more_tags, metadata, status, now, ..Filter::default() }))
    }
}
