//! One change to all the links that a filter takes: what it does to each, and how its outcome is counted.

use std::ops::Range;

use carom_link::Code;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use url::{Host, Url};
use utoipa::ToSchema;

use crate::access::Caller;
use crate::domains::Domains;
use crate::edit::Edit;
use crate::history::Revision;
use crate::input::{LinkEdit, LinkInput, check_tags};
use crate::limits::BULK_EXAMPLES;
use crate::link::Link;
use crate::list::FilterInput;
use crate::refusal::{Refusal, require};
use crate::routing::{check_routing_size, check_url};

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = BulkAction)]
pub enum Action {
    Revoke,
    Restore,
    #[default]
    Edit,
}

/// The store keeps this as JSON until the change is done.
#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct BulkRequest {
    #[serde(default)]
    pub filter: FilterInput,
    /// It must be true if the filter is empty.
    #[serde(default)]
    pub all: bool,
    pub action: Action,
    /// Changes nothing, and says what would be changed.
    #[serde(default)]
    pub dry_run: bool,
    #[schema(value_type = Option<LinkEdit>)]
    pub set: Option<Map<String, Value>>,
    #[serde(default)]
    pub add_tags: Vec<String>,
    #[serde(default)]
    pub remove_tags: Vec<String>,
    pub replace_host: Option<HostReplacement>,
}

/// In each of a link's addresses that has exactly this host. The rest of the address keeps its bytes.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct HostReplacement {
    #[schema(example = "old.example")]
    from: String,
    to: String,
}

/// What a [`BulkRequest`] does to one link.
pub struct BulkEdit {
    pub edit: Edit,
    add_tags: Vec<String>,
    remove_tags: Vec<String>,
    hosts: Option<(Host, Host)>,
}

impl BulkRequest {
    /// The input of `set`, which is empty if that is not given.
    pub fn input(&self) -> Result<LinkInput, Refusal> {
        let fields = self.set.clone().unwrap_or_default();
        // Each field is tried alone, so that the error can name it.
        for (name, value) in &fields {
            let alone = Value::Object([(name.clone(), value.clone())].into_iter().collect());
            LinkInput::deserialize(alone).map_err(|error| Refusal::invalid(&format!("set.{name}"), error))?;
        }
        LinkInput::deserialize(Value::Object(fields)).map_err(|error| Refusal::invalid("set", error))
    }

    /// `input` is that of [`input`](Self::input), with the hash of its password.
    pub fn check(&self, input: LinkInput) -> Result<BulkEdit, Refusal> {
        require(self.all || !self.filter.is_empty(), "filter", r#"is empty; to change every link, give "all": true"#)?;
        // A script's unset variable must not widen the change.
        if let Some(name) = self.filter.blank_field().filter(|_| !self.all) {
            return Err(Refusal::invalid(&format!("filter.{name}"), "is empty; leave it out to take any"));
        }
        let parts = [
            ("set", self.set.as_ref().is_some_and(|fields| !fields.is_empty())),
            ("add_tags", !self.add_tags.is_empty()),
            ("remove_tags", !self.remove_tags.is_empty()),
            ("replace_host", self.replace_host.is_some()),
        ];
        let edit = match (self.action, parts.iter().find(|part| part.1)) {
            (Action::Edit, Some(_)) => Edit::Set(input.into()),
            (Action::Edit, None) => {
                return Err(Refusal::invalid("action", "an edit needs set, add_tags, remove_tags or replace_host"));
            }
            (_, Some((field, _))) => return Err(Refusal::invalid(field, "is only for the action edit")),
            (Action::Revoke, None) => Edit::Revoke,
            (Action::Restore, None) => Edit::Restore,
        };
        let hosts = |HostReplacement { from, to }: &HostReplacement| {
            Ok((check_host("replace_host.from", from)?, check_host("replace_host.to", to)?))
        };
        Ok(BulkEdit {
            edit,
            add_tags: check_tags("add_tags", &self.add_tags)?,
            remove_tags: check_tags("remove_tags", &self.remove_tags)?,
            hosts: self.replace_host.as_ref().map(hosts).transpose()?,
        })
    }
}

fn check_host(field: &str, text: &str) -> Result<Host, Refusal> {
    let advice = "must be a name like www.example.com, without https://, a port or a path";
    Host::parse(text.trim().trim_end_matches('.')).map_err(|_| Refusal::invalid(field, advice))
}

impl BulkEdit {
    /// Returns the link as the change leaves it, with its version unchanged.
    pub fn apply(&self, old: &Link, caller: &Caller, domains: &Domains, now: Timestamp) -> Result<Link, Refusal> {
        let mut link = old.clone();
        if let Some((from, to)) = &self.hosts {
            let Link { url, routing, extras, .. } = &mut link;
            let routed = routing
                .rules
                .iter_mut()
                .map(|rule| &mut rule.url)
                .chain(routing.split.iter_mut().map(|arm| &mut arm.url));
            let image = extras.card.as_mut().and_then(|card| card.image_url.as_mut());
            for url in [url].into_iter().chain(routed).chain(&mut extras.expired_url).chain(image) {
                if let Some(place) = place_of_host(url, from) {
                    url.replace_range(place, &to.to_string());
                    *url = check_url("replace_host.to", url, &domains.target_rules)?;
                }
            }
            check_routing_size(&link)?;
        }
        link = self.edit.apply(&link, caller, domains, now)?;
        if matches!(self.edit, Edit::Set(_)) {
            // The first new tag stands where the first removed one stood, so a renamed tag keeps its place.
            let place = link.tags.iter().position(|tag| self.remove_tags.contains(tag)).unwrap_or(link.tags.len());
            link.tags.retain(|tag| !self.remove_tags.contains(tag));
            let new: Vec<_> = self.add_tags.iter().filter(|tag| !link.tags.contains(tag)).cloned().collect();
            link.tags.splice(place..place, new);
            link.tags = check_tags("tags", &link.tags)?;
            caller.confine(&mut link)?;
        }
        Ok(link)
    }

    /// Returns a blank link before and after the change. That shows what would be wrong with it for every link.
    pub fn try_out(&self, caller: &Caller, domains: &Domains, now: Timestamp) -> Result<[Link; 2], Refusal> {
        let blank = Link::new(Code::placeholder(), false, &caller.owner, "about:blank".into(), now.as_second());
        self.apply(&blank, caller, domains, now).map(|changed| [blank, changed])
    }
}

/// Where the address spells its host, if that is this one.
fn place_of_host(url: &str, host: &Host) -> Option<Range<usize>> {
    let parsed = Url::parse(url).ok()?;
    (Host::parse(parsed.host_str()?.trim_end_matches('.')).ok()? == *host).then_some(())?;
    let start = url.find("://")? + "://".len();
    let authority = url[start..].split(['/', '\\', '?', '#']).next()?;
    let first = authority.rfind('@').map_or(0, |at| at + 1);
    let port = authority.rfind(':').filter(|&colon| colon >= first && !authority[colon..].contains(']'));
    Some(start + first..start + port.unwrap_or(authority.len()))
}

/// The outcome of a bulk change, or how far it has come.
#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[schema(as = BulkOutcome)]
pub struct Tally {
    /// The links that the filter takes.
    pub matched: u64,
    /// Those of them that were changed, or in a dry run would be.
    pub changed: u64,
    /// The others: those that were so already, and those that were refused.
    pub skipped: u64,
    pub refused: u64,
    /// The first ten links that were refused.
    pub refusals: Vec<RefusedLink>,
    /// In a dry run, the first ten changes.
    pub examples: Vec<Example>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct RefusedLink {
    code: String,
    domain: String,
    cause: String,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[schema(as = BulkExample)]
pub struct Example {
    code: String,
    domain: String,
    /// For each field that would change, its `from` and `to`.
    #[schema(value_type = Object)]
    changes: Map<String, Value>,
}

impl Tally {
    pub fn skip(&mut self) {
        self.skipped += 1;
    }

    pub fn refuse(&mut self, link: &Link, cause: &Refusal, domains: &Domains) {
        (self.skipped, self.refused) = (self.skipped + 1, self.refused + 1);
        if self.refusals.len() < BULK_EXAMPLES {
            let (code, domain) = (link.code.to_string(), domains.host_of(link.domain));
            self.refusals.push(RefusedLink { code, domain, cause: cause.to_string() });
        }
    }

    pub fn preview(&mut self, old: &Link, new: &Link, domains: &Domains) {
        self.changed += 1;
        if self.examples.len() < BULK_EXAMPLES {
            let (code, domain) = (old.code.to_string(), domains.host_of(old.domain));
            self.examples.push(Example { code, domain, changes: Revision::between(old, new, "", 0).changes });
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::access::Role;
    use crate::testing::{NOW, alias, caller, domains};

    #[test]
    fn only_the_host_itself_is_replaced_and_the_rest_keeps_its_bytes() {
        let request =
            json!({ "all": true, "action": "edit", "replace_host": { "from": "OLD.example", "to": "new.example" } });
        let request = BulkRequest::deserialize(request).unwrap();
        let edit = request.check(request.input().unwrap()).unwrap();
        let moved = |url: &str| {
            let link = Link { url: url.into(), ..alias("a", "ann") };
            edit.apply(&link, &caller("ann", Role::Member), &domains(), NOW).unwrap().url
        };
        assert_eq!(
            moved("https://Old.Example:8443/a%2fb?to=old.example#x"),
            "https://new.example:8443/a%2fb?to=old.example#x"
        );
        assert_eq!(moved("http://old.example.?a:b@c"), "http://new.example?a:b@c");
        for other in ["https://www.old.example/", "https://old.example.org/", "https://other.example/old.example"] {
            assert_eq!(moved(other), other);
        }
    }
}
