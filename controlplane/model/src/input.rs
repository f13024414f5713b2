//! What a caller may set on a link, and the checks on it. Making a link and editing one share these.

use carom_link::{Alias, Code, DomainId, MAX_CACHE_SECONDS, MAX_PREFIX_SEGMENTS, RedirectStatus};
use jiff::Timestamp;
use serde::Deserialize;
use utoipa::openapi::{Object, RefOr, Schema};
use utoipa::{PartialSchema, ToSchema};

use crate::access::Caller;
use crate::card::CardView;
use crate::claims::Draft;
use crate::domains::Domains;
use crate::limits::{FORMER_OWNERS, OWNER_CHARS, PASSWORD_CHARS, TAG_CHARS, TAGS, TITLE_CHARS};
use crate::link::{Link, Source};
use crate::metadata::{Metadata, check_metadata};
use crate::refusal::{Refusal, check_text, present, require};
use crate::routing::{ArmView, RuleView, check_routing_size, check_rules, check_split, check_url};
use crate::time::parse_time;

// The document shows this as two schemas, `NewLink` and `LinkEdit`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct LinkInput {
    /// Where the link leads. It keeps its bytes.
    #[schema(nullable = false, example = "https://example.com/a/long/address", max_length = 32768)]
    url: Option<String>,
    /// The code to use, in place of a generated one.
    #[schema(min_length = 1, max_length = 128)]
    alias: Option<String>,
    /// The default domain, unless given.
    domain: Option<String>,
    /// `false` makes a new link even if the owner has a plain one to this target.
    reuse: Option<bool>,
    /// Passes the link to another team, with its history and its stats. It needs an admin, or a member of both.
    owner: Option<String>,
    /// `null` removes it.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<String>, max_length = 1024)]
    title: Option<Option<String>>,
    /// Replaces all tags.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<Vec<String>>, max_items = 32)]
    tags: Option<Option<Vec<String>>>,
    /// The link answers 404 until then. `null` removes it.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<String>, format = DateTime)]
    starts_at: Option<Option<String>>,
    /// The link answers 410 from then on. `null` removes it.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<String>, format = DateTime)]
    expires_at: Option<Option<String>>,
    /// Sets `expires_at` to this long from now, rounded up to a whole second.
    #[schema(minimum = 1)]
    ttl_seconds: Option<i64>,
    /// 301, 302 (the default), 307 or 308.
    redirect_status: Option<i64>,
    /// How long a browser may keep the redirect. The default is 60.
    #[schema(minimum = 0, maximum = 86400)]
    cache_seconds: Option<i64>,
    /// Append the visitor's query to the target's.
    forward_query: Option<bool>,
    /// Append whatever follows the code to the target's path.
    forward_path: Option<bool>,
    /// Answer 503 from an edge that has not been fresh for 5 seconds, and let no browser keep the redirect.
    strict: Option<bool>,
    /// The first rule that holds for a visitor says where they go. `null` removes all.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<Vec<RuleView>>, max_items = 32)]
    rules: Option<Option<Vec<RuleView>>>,
    /// Shares out the visitors whom no rule takes, in place of `url`. `null` removes it.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<Vec<ArmView>>, max_items = 16)]
    split: Option<Option<Vec<ArmView>>>,
    /// Visitors must type this. It is never shown again. `null` removes it.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<String>, min_length = 1, max_length = 256, write_only)]
    password: Option<Option<String>>,
    #[serde(skip)]
    password_hash: Option<String>,
    /// The link redirects this often, and then answers 410. `null` removes the limit.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<i64>, minimum = 1)]
    max_visits: Option<Option<i64>>,
    /// Keep the link in the snapshot when not all links fit, for instance ahead of a campaign.
    pinned: Option<bool>,
    /// Your own references: up to 16 names with text values, 1 KiB in all. It replaces all of them.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<std::collections::BTreeMap<String, String>>)]
    metadata: Option<Option<Metadata>>,
    /// `null` removes it.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<CardView>)]
    card: Option<Option<CardView>>,
    /// Where the link leads once it has expired. It comes before its domain's. `null` removes it.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<String>)]
    expired_url: Option<Option<String>>,
    /// With `forward_query`, a visitor's parameter takes the place of the target's own of that name.
    replace_query: Option<bool>,
    /// With `max_visits`, visitors get a page with a button, and only pressing that spends a visit.
    confirm_visit: Option<bool>,
}

const ONLY_WHEN_NEW: [&str; 3] = ["alias", "domain", "reuse"];

/// The schema of [`LinkInput`] for making a link.
pub struct NewLink;

/// The schema of [`LinkInput`] for editing a link.
pub struct LinkEdit;

impl ToSchema for NewLink {}
impl ToSchema for LinkEdit {}

impl PartialSchema for NewLink {
    fn schema() -> RefOr<Schema> {
        adapted_schema(|object| {
            object.required.push("url".into());
            object.properties.remove("owner");
        })
    }
}

impl PartialSchema for LinkEdit {
    fn schema() -> RefOr<Schema> {
        adapted_schema(|object| {
            object.description = Some("A field that is left out stays as it is.".into());
            object.properties.retain(|name, _| !ONLY_WHEN_NEW.contains(&name.as_str()));
        })
    }
}

fn adapted_schema(adapt: impl FnOnce(&mut Object)) -> RefOr<Schema> {
    let mut schema = LinkInput::schema();
    if let RefOr::T(Schema::Object(object)) = &mut schema {
        adapt(object);
    }
    schema
}

impl LinkInput {
    pub fn sets_a_password(&self) -> bool {
        matches!(self.password, Some(Some(_)))
    }

    /// The password to set, if there is one. Its hash must be given back before the input is applied.
    pub fn password_to_hash(&self) -> Result<Option<&str>, Refusal> {
        let Some(Some(password)) = &self.password else { return Ok(None) };
        let is_valid = (1..=PASSWORD_CHARS).contains(&password.chars().count()) && !password.contains(char::is_control);
        require(is_valid, "password", format_args!("must be 1 to {PASSWORD_CHARS} characters on one line"))?;
        Ok(Some(password))
    }

    pub fn password_hash(&self) -> Option<&str> {
        self.password_hash.as_deref()
    }

    pub fn set_password_hash(&mut self, hash: String) {
        self.password_hash = Some(hash);
    }

    /// A new link, in `domain` unless it names another. Without an alias, its code is a placeholder for the caller to replace.
    pub fn draft(
        &self,
        caller: &Caller,
        domain: DomainId,
        domains: &Domains,
        now: Timestamp,
    ) -> Result<Draft, Refusal> {
        require(self.url.is_some(), "url", "is missing")?;
        require(self.owner.is_none(), "owner", "is only for an edit; a new link belongs to the owner of its key")?;
        let code = match &self.alias {
            Some(alias) => Alias::parse(alias).map_err(|error| Refusal::invalid("alias", error))?.into_code(),
            None => Code::placeholder(),
        };
        self.alias.iter().try_for_each(|_| domains.reserved_words.check_alias(code.as_str()))?;
        let mut link = Link::new(code, self.alias.is_some(), &caller.owner, String::new(), now.as_second());
        link.provenance.made_by = caller.name.clone().filter(|name| *name != caller.owner);
        link.domain = self.domain.as_deref().map_or(Ok(domain), |name| domains.id_of(Some(name)))?;
        if self.alias.is_none() && domains.code_style(link.domain).alphabet.ignores_case() {
            (link.ignore_case, link.source) = (true, Source::Caseless);
        }
        self.set(&mut link, domains, now).and_then(|()| caller.confine(&mut link))?;
        require(link.behaviour.expires_at.is_none_or(|at| at > now.as_second()), "expires_at", "has already passed")?;
        Ok(Draft::requested(link, self.reuse != Some(false)))
    }

    pub(crate) fn edit(
        &self,
        link: &mut Link,
        caller: &Caller,
        domains: &Domains,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        let fixed = [self.alias.is_some(), self.domain.is_some(), self.reuse.is_some()];
        for (field, is_given) in ONLY_WHEN_NEW.into_iter().zip(fixed) {
            require(!is_given, field, "is only for a new link; a code and its domain never change")?;
        }
        let cause = "is needed, since the link expired so long ago that its target has been forgotten";
        let may_revive = self.expires_at.is_some() || self.ttl_seconds.is_some();
        require(!link.url.is_empty() || self.url.is_some() || !may_revive, "url", cause)?;
        self.set(link, domains, now).and_then(|()| caller.confine(link))?;
        let owner = self.owner.as_deref().map(|owner| check_text("owner", owner, OWNER_CHARS)).transpose()?;
        let Some(owner) = owner.filter(|owner| *owner != link.owner) else { return Ok(()) };
        caller.may_pass_links_to(&owner)?;
        let (former, all) = (std::mem::replace(&mut link.owner, owner), &mut link.provenance.former_owners);
        all.extend((!all.contains(&former)).then_some(former));
        require(all.len() <= FORMER_OWNERS, "owner", format_args!("the link has had {FORMER_OWNERS} owners already"))
    }

    fn set_destinations(&self, link: &mut Link, domains: &Domains) -> Result<(), Refusal> {
        let targets = &domains.target_rules;
        if let Some(url) = &self.url {
            link.url = check_url("url", url, targets)?;
        }
        if let Some(rules) = &self.rules {
            link.routing.rules = check_rules(rules.as_deref().unwrap_or_default(), targets)?;
        }
        if let Some(split) = &self.split {
            link.routing.split = check_split(split.as_deref().unwrap_or_default(), targets)?;
        }
        if let Some(url) = &self.expired_url {
            link.extras.expired_url = url.as_ref().map(|url| check_url("expired_url", url, targets)).transpose()?;
        }
        if let Some(card) = &self.card {
            link.extras.card = card.as_ref().map_or(Ok(None), |card| card.check(targets))?;
        }
        check_routing_size(link)
    }

    fn set(&self, link: &mut Link, domains: &Domains, now: Timestamp) -> Result<(), Refusal> {
        self.set_destinations(link, domains)?;
        if let Some(title) = &self.title {
            let title = title.as_deref().filter(|title| !title.trim().is_empty());
            link.title = title.map(|title| check_text("title", title, TITLE_CHARS)).transpose()?;
        }
        if let Some(tags) = &self.tags {
            link.tags = check_tags("tags", tags.as_deref().unwrap_or_default())?;
        }
        if self.password.is_some() {
            link.password_hash.clone_from(&self.password_hash);
        }
        if let Some(most) = self.max_visits {
            require(most.is_none_or(|most| most > 0), "max_visits", "must be at least 1")?;
            link.max_visits = most.map(i64::cast_unsigned);
        }
        if let Some(metadata) = &self.metadata {
            link.metadata = metadata.as_ref().map_or(Ok(Metadata::new()), check_metadata)?;
        }
        link.pinned = self.pinned.unwrap_or(link.pinned);
        link.extras.replace_query = self.replace_query.unwrap_or(link.extras.replace_query);
        link.extras.confirm_visit = self.confirm_visit.unwrap_or(link.extras.confirm_visit);

        let behaviour = &mut link.behaviour;
        if let Some(text) = &self.starts_at {
            behaviour.starts_at = text.as_deref().map(|text| parse_time("starts_at", text)).transpose()?;
        }
        if let Some(text) = &self.expires_at {
            behaviour.expires_at = text.as_deref().map(|text| parse_time("expires_at", text)).transpose()?;
        }
        if let Some(seconds) = self.ttl_seconds {
            let has_expiry = matches!(self.expires_at, Some(Some(_)));
            require(!has_expiry, "ttl_seconds", "cannot be given together with expires_at")?;
            let at = seconds.saturating_add(now.as_second() + i64::from(now.subsec_nanosecond() > 0));
            let is_in_range = seconds >= 1 && at <= Timestamp::MAX.as_second();
            require(is_in_range, "ttl_seconds", "must be at least 1, and end before the year 9999 does")?;
            behaviour.expires_at = Some(at);
        }
        if let Some((start, end)) = behaviour.starts_at.zip(behaviour.expires_at) {
            let field = if self.ttl_seconds.is_some() { "ttl_seconds" } else { "expires_at" };
            require(start < end, field, "must end the link after its starts_at")?;
        }
        if let Some(status) = self.redirect_status {
            let status = u16::try_from(status).ok().and_then(RedirectStatus::new);
            behaviour.redirect_status =
                status.ok_or_else(|| Refusal::invalid("redirect_status", "must be 301, 302, 307 or 308"))?;
        }
        if let Some(seconds) = self.cache_seconds {
            let seconds = u32::try_from(seconds).ok().filter(|&seconds| seconds <= MAX_CACHE_SECONDS);
            behaviour.cache_seconds =
                seconds.ok_or_else(|| Refusal::invalid("cache_seconds", "must be from 0 to 86400"))?;
        }
        behaviour.forward_query = self.forward_query.unwrap_or(behaviour.forward_query);
        behaviour.forward_path = self.forward_path.unwrap_or(behaviour.forward_path);
        behaviour.strict = self.strict.unwrap_or(behaviour.strict);
        let is_valid = !behaviour.forward_path || link.code.as_str().split('/').count() <= MAX_PREFIX_SEGMENTS;
        require(is_valid, "forward_path", format_args!("needs a code of at most {MAX_PREFIX_SEGMENTS} segments"))
    }
}

pub(crate) fn check_tags(field: &str, given: &[String]) -> Result<Vec<String>, Refusal> {
    require(given.len() <= TAGS, field, format_args!("has more than {TAGS} tags"))?;
    let mut tags = Vec::new();
    for (index, tag) in given.iter().enumerate() {
        let tag = check_text(&format!("{field}[{index}]"), tag, TAG_CHARS)?;
        if !tags.contains(&tag) {
            tags.push(tag);
        }
    }
    Ok(tags)
}
