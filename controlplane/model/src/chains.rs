//! Links that lead to other short links. Such a *chain* must end elsewhere.

use carom_link::{DomainId, Key, KeyBuf, Match, Matcher};
use carom_wire::Domain;
use url::Url;

use crate::domains::Domains;
use crate::link::Link;

/// A key that an address may mean.
pub struct Candidate {
    /// As the address spells it. A store finds a link that ignores case by this key, too.
    pub key: KeyBuf,
    /// What follows the code, if the key is of only a part of the path.
    pub rest: Option<String>,
}

impl Candidate {
    /// In the order in which an edge tries them. `url` is as [`Domains::locate`] gives it.
    pub fn all_of(domain: &Domain, url: &Url) -> Vec<Self> {
        let (id, mut matcher, mut all) = (DomainId(domain.id), Matcher::default(), Vec::new());
        let (path, query) = (&url.path().as_bytes()[1..], url.query().unwrap_or_default().as_bytes());
        let note = |key: Key<'_>, how: Match<'_>| {
            let rest = if let Match::Prefix { rest } = how { Some(String::from_utf8_lossy(rest).into()) } else { None };
            let code = key.parts().filter(|_| !key.is_folded())?.1;
            all.push(Self { key: KeyBuf::from_parts(id, code.as_bytes(), false), rest });
            None::<()>
        };
        let _ = if domain.old_addresses {
            matcher.find_old_address(id, (path, query), note)
        } else {
            matcher.find(id, path, note)
        };
        all
    }

    /// Whether the address leads to this link, which has the key.
    pub fn applies_to(&self, link: &Link) -> bool {
        self.rest.is_none() || link.behaviour.forward_path
    }
}

/// The link's addresses that are short links of this installation, each with its field.
pub fn onward<'a>(link: &'a Link, domains: &'a Domains) -> impl Iterator<Item = (String, &'a str)> {
    let targets = link.destinations().chain(link.extras.expired_url.as_deref()).enumerate();
    targets.filter(|(_, url)| domains.locate(url).is_some()).map(|(place, url)| (link.field_of_url(place), url))
}

/// Whether a change gives the link a new way to another short link.
pub fn is_extended(old: &Link, new: &Link, domains: &Domains) -> bool {
    let passes_more_on = new.behaviour.forward_path && !old.behaviour.forward_path
        || new.behaviour.forward_query && !old.behaviour.forward_query;
    onward(new, domains).any(|(_, url)| passes_more_on || !old.urls().any(|known| known == url))
}

/// Where `link` sends a visitor whom it has chosen `target` for, and who has brought a further path and a query.
pub fn passed_on(link: &Link, target: &str, rest: Option<&str>, query: Option<&str>) -> String {
    let address = target.split('#').next().unwrap_or_default();
    let (path, own_query) = address.split_once('?').unwrap_or((address, ""));
    let path = rest.map_or(path.into(), |rest| format!("{}{rest}", path.trim_end_matches('/')));
    format!("{path}?{own_query}&{}", query.filter(|_| link.behaviour.forward_query).unwrap_or_default())
}
