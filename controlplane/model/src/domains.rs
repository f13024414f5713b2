//! The hosts under which this installation's links live, and the checks on a change to one.

use carom_link::{DomainId, ROOT_CODE, TargetRules, is_beneath};
use carom_wire::{Domain, Message, PATH_PLACEHOLDER};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::Value;
use unicode_security::{MixedScript, RestrictionLevel, RestrictionLevelDetection};
use url::Url;
use utoipa::ToSchema;

use crate::brand::PagesView;
use crate::code_style::{Alphabet, CodeStyle};
use crate::limits::{ALL_DOMAINS_BYTES, CODE_LENGTHS, DOMAIN_FILE_BYTES, DOMAINS};
use crate::refusal::{Refusal, present, require};
use crate::reserved_words::ReservedWords;
use crate::routing::check_url;

/// The characters that are percent-encoded in a short address.
const PATH: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~')
    .remove(b'+')
    .remove(b'&')
    .remove(b'@')
    .remove(b'/');

/// The domains at one moment, and what may be a code or a target there.
#[derive(Clone)]
pub struct Domains {
    base_url: Url,
    /// The default one first, with its host filled in.
    pub all: Vec<Domain>,
    /// For links, which may lead to other short links.
    pub target_rules: TargetRules,
    /// Each address beneath which links live, with the place of its domain in `all`.
    own: Vec<(Url, usize)>,
    pub reserved_words: ReservedWords,
}

impl Domains {
    /// Only the default domain, whose host is that of `base_url`.
    pub fn new(base_url: Url, extra_schemes: Vec<String>, reserved_words: ReservedWords) -> Self {
        let target_rules = TargetRules { own: Vec::new(), extra_schemes };
        Self { base_url, all: Vec::new(), target_rules, own: Vec::new(), reserved_words }.with_stored(Vec::new())
    }

    pub fn with_stored(mut self, stored: Vec<Domain>) -> Self {
        let (default, others): (Vec<_>, Vec<_>) =
            stored.into_iter().partition(|domain| domain.id == DomainId::DEFAULT.0);
        let host = self.base_url.host_str().unwrap_or_default().into();
        self.all =
            [Domain { host, ..default.into_iter().next().unwrap_or_default() }].into_iter().chain(others).collect();
        let places = || self.all.iter().enumerate();
        let with_www = places().filter_map(|(at, domain)| Some((self.url_at(&domain.www_host()?, domain), at)));
        self.own = with_www.chain(places().map(|(at, domain)| (self.url_at(&domain.host, domain), at))).collect();
        self
    }

    /// The path of `--base-url`, like `/s`. It is empty if links follow the host directly.
    pub fn base_path(&self) -> &str {
        self.base_url.path().trim_end_matches('/')
    }

    /// If a target is a short address of this installation: its domain, and the address with its path beneath the base.
    pub fn locate(&self, target: &str) -> Option<(&Domain, Url)> {
        let authority = target.split_once("://")?.1.split(['/', '?', '#']).next()?;
        // Parsing takes long, and a target's host is in lower case and punycode, unless it has escapes or is a number.
        let is_name = authority.starts_with(|c: char| c.is_ascii_lowercase()) && !authority.contains('%');
        if is_name && !self.all.iter().any(|domain| authority.contains(&domain.host)) {
            return None;
        }
        let mut url = Url::parse(target).ok()?;
        let (own, at) = self.own.iter().rfind(|(own, _)| is_beneath(own, &url))?;
        let beneath = url.path()[own.path().trim_end_matches('/').len()..].to_owned();
        url.set_path(&beneath);
        Some((&self.all[*at], url))
    }

    /// Every host that the edges answer at, which needs a certificate.
    pub fn served_hosts(&self) -> Vec<String> {
        let with_www = self.all.iter().filter_map(Domain::www_host).filter(|host| self.find(host).is_none());
        self.hosts().into_iter().chain(with_www).collect()
    }

    /// Finds a domain by its host, with or without a port. If `--base-url` has come to name the host of another domain,
    /// that other one wins, as it does on the edges.
    pub fn find(&self, name: &str) -> Option<&Domain> {
        let url = Url::parse(&format!("http://{name}")).ok()?;
        self.all.iter().rfind(|domain| url.host_str().map(|host| host.trim_end_matches('.')) == Some(&domain.host))
    }

    /// The domain that a request names, or else the default one.
    pub fn id_of(&self, name: Option<&str>) -> Result<DomainId, Refusal> {
        let unknown = || Refusal::invalid("domain", "is not a domain of this server; GET /v1/domains lists them");
        name.map_or(Ok(DomainId::DEFAULT), |name| self.find(name).map(|domain| DomainId(domain.id)).ok_or_else(unknown))
    }

    pub fn ids(&self) -> Vec<DomainId> {
        self.all.iter().map(|domain| DomainId(domain.id)).collect()
    }

    pub fn hosts(&self) -> Vec<String> {
        self.all.iter().map(|domain| domain.host.clone()).collect()
    }

    pub fn host_of(&self, id: DomainId) -> String {
        self.with_id(id).map(|domain| domain.host.clone()).unwrap_or_default()
    }

    pub fn with_id(&self, id: DomainId) -> Option<&Domain> {
        self.all.iter().find(|domain| domain.id == id.0)
    }

    pub fn code_style(&self, id: DomainId) -> CodeStyle {
        self.with_id(id).map_or(CodeStyle::STANDARD, CodeStyle::of)
    }

    /// Where the domains send the visitors of `/`, of unknown codes and of expired links.
    pub fn pages(&self) -> Vec<String> {
        let pages = self.all.iter().flat_map(|domain| [&domain.root_url, &domain.not_found_url, &domain.expired_url]);
        pages.flatten().cloned().collect()
    }

    /// Every domain has the scheme and the port of the default one, as the same edges serve them all.
    pub fn short_url(&self, domain: DomainId, code: &str) -> String {
        let port = self.base_url.port().map(|port| format!(":{port}")).unwrap_or_default();
        let base = if domain == DomainId::DEFAULT { self.base_path() } else { "" };
        let is_root = code == ROOT_CODE && self.with_id(domain).is_some_and(|domain| domain.old_addresses);
        let path = utf8_percent_encode(if is_root { "" } else { code }, PATH);
        format!("{}://{}{port}{base}/{path}", self.base_url.scheme(), self.host_of(domain))
    }

    /// The DNS record (RFC 9460) that lets a browser use HTTP/3 for its first visit. `None` unless links use HTTPS and a name.
    pub fn https_record(&self, host: &str) -> Option<String> {
        let has_name = matches!(url::Host::parse(host), Ok(url::Host::Domain(_)));
        (has_name && self.base_url.scheme() == "https").then(|| match self.base_url.port() {
            None => format!("{host}. 3600 IN HTTPS 1 . alpn=\"h3,h2\""),
            Some(port) => format!("_{port}._https.{host}. 3600 IN HTTPS 1 {host}. alpn=\"h3,h2\""),
        })
    }

    /// Returns the host in lower case and punycode, if a domain can be added with it.
    pub fn check_new_host(&self, text: &str, admin_host: Option<&str>) -> Result<String, Refusal> {
        let advice = "must be a name like go.example, without https://, a port or a path";
        let is_label = |label: &str| {
            (1..=63).contains(&label.len()) && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        };
        let host = match url::Host::parse(text.trim().trim_end_matches('.')) {
            Ok(url::Host::Domain(host)) if host.len() <= 253 && host.split('.').all(is_label) => host,
            _ => return Err(Refusal::invalid("host", advice)),
        };
        if self.find(&host).is_some() || admin_host == Some(&host) {
            Err(Refusal::conflict("host: is in use already"))
        } else if self.all.len() >= DOMAINS {
            Err(Refusal::conflict(format_args!("there are {DOMAINS} domains already")))
        } else {
            Ok(host)
        }
    }

    fn url_at(&self, host: &str, domain: &Domain) -> Url {
        let mut url = self.base_url.clone();
        let _ = url.set_host(Some(host));
        if domain.id != DomainId::DEFAULT.0 || domain.host != self.all[0].host {
            url.set_path("");
        }
        url
    }
}

/// An international host in its own script. One that mixes scripts stays in punycode, as it does in a browser.
pub fn in_its_own_script(host: &str) -> String {
    let shown = if host.contains("xn--") { url::quirks::domain_to_unicode(host) } else { String::new() };
    let is_plain =
        |label: &str| label.check_restriction_level(RestrictionLevel::HighlyRestrictive) || label.is_single_script();
    if !shown.is_empty() && shown.split('.').all(is_plain) { shown } else { host.into() }
}

/// A field that is left out stays as it is, and `null` removes it.
#[derive(Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct DomainInput {
    /// Only for a new domain.
    pub host: Option<String>,
    /// Where `/` leads.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<String>)]
    root_url: Option<Option<String>>,
    /// Where an unknown code leads, in place of 404. `{path}` in it stands for the path that was asked for.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<String>)]
    not_found_url: Option<Option<String>>,
    /// Where an expired link leads, in place of 410.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<String>)]
    expired_url: Option<Option<String>>,
    /// The content of `/robots.txt`, which otherwise allows everything.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<String>)]
    robots_txt: Option<Option<String>>,
    /// The JSON of `/.well-known/apple-app-site-association`.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<Object>)]
    apple_app_site_association: Option<Option<serde_json::Map<String, Value>>>,
    /// The JSON of `/.well-known/assetlinks.json`.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<Vec<Object>>)]
    assetlinks: Option<Option<Vec<serde_json::Map<String, Value>>>>,
    /// Of the codes that are generated from now on. The default is 7. A length that fills up grows by itself.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<i64>, minimum = 4, maximum = 16)]
    code_length: Option<Option<i64>>,
    /// Codes of `lowercase` and `unambiguous` match in any letter case. The default is `base62`.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<Alphabet>)]
    code_alphabet: Option<Option<Alphabet>>,
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<PagesView>)]
    pages: Option<Option<PagesView>>,
    /// It also answers with `www.` before its host.
    www: Option<bool>,
    /// Scripts of any site may follow its links, and read its replies.
    cors: Option<bool>,
    /// A code may have a query, a final slash is optional, and `/` may be a link. An import of such addresses turns it on.
    pub old_addresses: Option<bool>,
}

impl DomainInput {
    pub fn for_host(host: &str) -> Self {
        Self { host: Some(host.into()), ..Self::default() }
    }

    /// Changes `domain`. Returns the addresses that it has set, each with its field, which have yet to be screened.
    pub fn apply(self, domain: &mut Domain, domains: &Domains) -> Result<Vec<(String, String)>, Refusal> {
        let (mut targets, mut new_pages) = (domains.target_rules.clone(), Vec::new());
        domain.www = self.www.unwrap_or(domain.www);
        domain.cors = self.cors.unwrap_or(domain.cors);
        domain.old_addresses = self.old_addresses.unwrap_or(domain.old_addresses);
        let hosts = [domain.host.clone()].into_iter().chain(domain.www_host());
        let known = domains.own.iter().map(|(url, _)| url.clone());
        targets.own = known.chain(hosts.map(|host| domains.url_at(&host, domain))).collect();
        if let Some(Some(url)) = &self.not_found_url
            && let Some((before, after)) = url.split_once(PATH_PLACEHOLDER)
        {
            let is_after_host = before.split_once("://").map_or(before, |parts| parts.1).contains(['/', '?', '#']);
            let cause = "may have {path} once, after the slash that ends the host";
            require(is_after_host && !after.contains(PATH_PLACEHOLDER), "not_found_url", cause)?;
        }
        let pages = [
            ("root_url", self.root_url, &mut domain.root_url),
            ("not_found_url", self.not_found_url, &mut domain.not_found_url),
            ("expired_url", self.expired_url, &mut domain.expired_url),
        ];
        for (field, given, kept) in pages {
            let Some(given) = given else { continue };
            *kept = given.map(|url| check_url(field, &url, &targets)).transpose()?;
            new_pages.extend(kept.clone().map(|url| (field.to_owned(), url)));
        }
        for url in [&domain.root_url, &domain.not_found_url, &domain.expired_url].into_iter().flatten() {
            let is_at_www =
                |host: String| Url::parse(url).is_ok_and(|url| is_beneath(&domains.url_at(&host, domain), &url));
            require(!domain.www_host().is_some_and(is_at_www), "www", format_args!("would make {url:.200} loop"))?;
        }
        let association = self.apple_app_site_association.map(|json| json.map(|json| Value::Object(json).to_string()));
        let assetlinks = self.assetlinks.map(|json| json.map(|json| Value::from(json).to_string()));
        let files = [
            ("robots_txt", self.robots_txt, &mut domain.robots_txt),
            ("apple_app_site_association", association, &mut domain.apple_app_site_association),
            ("assetlinks", assetlinks, &mut domain.assetlinks),
        ];
        for (field, given, kept) in files {
            *kept = given.unwrap_or(kept.take());
            let fits = kept.as_ref().is_none_or(|text| text.len() <= DOMAIN_FILE_BYTES);
            require(fits, field, format_args!("is longer than {} KiB", DOMAIN_FILE_BYTES >> 10))?;
        }
        if let Some(length) = self.code_length {
            domain.code_length = length.map(|length| u32::try_from(length).unwrap_or(0));
            let is_in_range = domain.code_length.is_none_or(|length| CODE_LENGTHS.contains(&length));
            require(
                is_in_range,
                "code_length",
                format_args!("must be from {} to {}", CODE_LENGTHS.start(), CODE_LENGTHS.end()),
            )?;
        }
        if let Some(alphabet) = self.code_alphabet {
            domain.code_alphabet = alphabet.map(|alphabet| alphabet.name().into());
        }
        if let Some(given) = self.pages {
            domain.pages = given.map_or(Ok(None), |given| given.applied_to(domain.pages.take().unwrap_or_default()))?;
        }
        let others = domains.all.iter().filter(|other| other.host != domain.host);
        if others.chain([&*domain]).map(Message::encoded_len).sum::<usize>() > ALL_DOMAINS_BYTES {
            let most_mib = ALL_DOMAINS_BYTES >> 20;
            let cause = format!("the addresses and files of all domains may have {most_mib} MiB together");
            return Err(Refusal::Conflict(cause));
        }
        Ok(new_pages)
    }
}
