//! The domains and challenges of an edge, as the serving cores look them up.

use std::sync::Arc;

use carom_link::DomainId;
use carom_wire::Domain;
use hashbrown::HashMap;

const CHALLENGE_PATH: &[u8] = b".well-known/acme-challenge/";

/// A name in DNS has at most this many bytes.
const HOST_BYTES: usize = 253;

/// The default `robots.txt`. Every link may be followed, and the site that it leads to decides whether it is indexed.
const ROBOTS: &str = "User-agent: *\nDisallow:\n";

#[derive(Default)]
pub struct Site {
    source: Arc<carom_wire::Site>,
    default: Domain,
    /// Indexes into the domains of `source`.
    by_host: HashMap<Vec<u8>, usize>,
    /// If no domain has, a request need not be looked at for them.
    pub has_base_path_or_cors: bool,
}

/// The content of a file that a domain serves beside its links.
pub enum SiteFile<'a> {
    Text(&'a str),
    Json(&'a str),
}

pub fn is_challenge(path: &[u8]) -> bool {
    path.starts_with(CHALLENGE_PATH)
}

impl Site {
    pub fn new(source: Arc<carom_wire::Site>) -> Self {
        let is_default = |domain: &Domain| domain.id == DomainId::DEFAULT.0;
        let named = source.domains.iter().enumerate().filter(|(_, domain)| !is_default(domain));
        // A host of its own comes later, and so wins over another domain's `www.`.
        let with_www = named.clone().filter_map(|(at, domain)| Some((domain.www_host()?, at)));
        let hosts = with_www.chain(named.map(|(at, domain)| (domain.host.clone(), at)));
        Self {
            default: source.domains.iter().find(|domain| is_default(domain)).cloned().unwrap_or_default(),
            by_host: hosts.map(|(host, at)| (host.into_bytes(), at)).collect(),
            has_base_path_or_cors: source.domains.iter().any(|domain| !domain.base_path.is_empty() || domain.cors),
            source,
        }
    }

    /// Returns the domain of a host. A host that is not registered means the default domain.
    #[inline]
    pub fn domain_of(&self, host: &[u8]) -> &Domain {
        if self.by_host.is_empty() { &self.default } else { self.find(host).unwrap_or(&self.default) }
    }

    fn find(&self, host: &[u8]) -> Option<&Domain> {
        let name = host.split(|&byte| byte == b':').next()?;
        let (name, mut buffer) = (name.strip_suffix(b".").unwrap_or(name), [0; HOST_BYTES]);
        let lower = buffer.get_mut(..name.len())?;
        lower.iter_mut().zip(name).for_each(|(lower, byte)| *lower = byte.to_ascii_lowercase());
        self.by_host.get(&*lower).map(|&at| &self.source.domains[at])
    }

    /// Returns the file that the domain serves at `path`, if there is one.
    pub fn file<'a>(&'a self, domain: &'a Domain, path: &[u8]) -> Option<SiteFile<'a>> {
        match path {
            b"robots.txt" => Some(SiteFile::Text(domain.robots_txt.as_deref().unwrap_or(ROBOTS))),
            b".well-known/apple-app-site-association" | b"apple-app-site-association" => {
                domain.apple_app_site_association.as_deref().map(SiteFile::Json)
            }
            b".well-known/assetlinks.json" => domain.assetlinks.as_deref().map(SiteFile::Json),
            _ => {
                let token = path.strip_prefix(CHALLENGE_PATH)?;
                let challenge = self.source.challenges.iter().find(|known| known.token.as_bytes() == token)?;
                Some(SiteFile::Text(&challenge.answer))
            }
        }
    }
}
