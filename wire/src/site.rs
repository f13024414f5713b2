//! The site: what an edge needs beside the links, which is domains, certificates and ACME challenges.
//!
//! The site travels as *items*, one for each domain, certificate and challenge, and an edge fetches only the items that
//! it lacks. Only the domains go into snapshots, because the rest holds private keys.

use std::collections::HashMap;

use bytes::Bytes;
use prost::Message;
use sha2::{Digest, Sha256};

use crate::Pages;

#[derive(Clone, PartialEq, prost::Message)]
pub struct Site {
    /// The sequence of the last change to the site. Zero if there has been none.
    #[prost(uint64, tag = "1")]
    pub sequence: u64,
    #[prost(message, repeated, tag = "2")]
    pub certificates: Vec<Certificate>,
    #[prost(message, repeated, tag = "3")]
    pub challenges: Vec<Challenge>,
    #[prost(message, repeated, tag = "4")]
    pub domains: Vec<Domain>,
}

impl Site {
    /// Splits the site into items. Each is an encoded site with a single entry, so their concatenation decodes as the
    /// whole site.
    pub fn items(&self) -> impl Iterator<Item = Bytes> {
        let certificates =
            self.certificates.iter().map(|one| Self { certificates: vec![one.clone()], ..Self::default() });
        let challenges = self.challenges.iter().map(|one| Self { challenges: vec![one.clone()], ..Self::default() });
        let domains = self.domains.iter().map(|one| Self { domains: vec![one.clone()], ..Self::default() });
        certificates.chain(challenges).chain(domains).map(|item| item.encode_to_vec().into())
    }
}

/// Returns the hash that identifies a site item by its content.
pub fn item_digest(item: &[u8]) -> u64 {
    let digest = Sha256::digest(item);
    u64::from_le_bytes(std::array::from_fn(|at| digest[at]))
}

/// Which items a [`Site`] consists of.
#[derive(Clone, PartialEq, prost::Message)]
pub struct SiteIndex {
    #[prost(uint64, tag = "1")]
    pub sequence: u64,
    /// The [`item_digest`] of each, in order.
    #[prost(fixed64, repeated, tag = "2")]
    pub digests: Vec<u64>,
}

/// A whole [`Site`], as its items.
#[derive(Default)]
pub struct ItemizedSite {
    pub index: SiteIndex,
    /// The items, by their digests.
    pub items: HashMap<u64, Bytes>,
}

impl ItemizedSite {
    pub fn of(site: &Site) -> Self {
        let items: Vec<_> = site.items().map(|item| (item_digest(&item), item)).collect();
        let index = SiteIndex { sequence: site.sequence, digests: items.iter().map(|item| item.0).collect() };
        Self { index, items: items.into_iter().collect() }
    }

    pub fn decode(&self) -> Result<Site, prost::DecodeError> {
        let mut site = Site::default();
        self.index
            .digests
            .iter()
            .filter_map(|digest| self.items.get(digest))
            .try_for_each(|item| site.merge(&item[..]))?;
        Ok(Site { sequence: self.index.sequence, ..site })
    }
}

/// A namespace of codes, and what it answers beside its links.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Domain {
    /// A [`carom_link::DomainId`]. The default domain is listed only if it has settings.
    #[prost(uint32, tag = "1")]
    pub id: u32,
    /// In lower case. It is empty for the default domain, which serves every host that is not registered.
    #[prost(string, tag = "2")]
    pub host: String,
    #[prost(string, optional, tag = "3")]
    pub root_url: Option<String>,
    #[prost(string, optional, tag = "4")]
    pub not_found_url: Option<String>,
    #[prost(string, optional, tag = "5")]
    pub expired_url: Option<String>,
    #[prost(string, optional, tag = "6")]
    pub robots_txt: Option<String>,
    /// The JSON of that file. `assetlinks` is JSON too.
    #[prost(string, optional, tag = "7")]
    pub apple_app_site_association: Option<String>,
    #[prost(string, optional, tag = "8")]
    pub assetlinks: Option<String>,
    /// Of its generated codes. Edges need neither this nor their alphabet.
    #[prost(uint32, optional, tag = "9")]
    pub code_length: Option<u32>,
    #[prost(string, optional, tag = "10")]
    pub code_alphabet: Option<String>,
    #[prost(message, optional, tag = "11")]
    pub pages: Option<Pages>,
    /// The path that its links live beneath, like `/s`. Only the default domain has one, from `--base-url`.
    #[prost(string, tag = "12")]
    pub base_path: String,
    /// It also answers with `www.` before its host.
    #[prost(bool, tag = "13")]
    pub www: bool,
    /// Scripts of any site may read its replies.
    #[prost(bool, tag = "14")]
    pub cors: bool,
    /// Its codes may be the addresses of a site that has moved. See [`carom_link::Matcher::find_old_address`].
    #[prost(bool, tag = "15")]
    pub old_addresses: bool,
}

impl Domain {
    /// Returns a path, which has no leading slash, without the base path. A proxy may have taken that off already.
    pub fn beneath_base<'a>(&self, path: &'a [u8]) -> &'a [u8] {
        let base = self.base_path.as_bytes().get(1..);
        base.and_then(|base| path.strip_prefix(base)?.strip_prefix(b"/")).unwrap_or(path)
    }

    pub fn www_host(&self) -> Option<String> {
        self.www.then(|| format!("www.{}", self.host))
    }
}

/// In a domain's `not_found_url`, this stands for the path that was asked for.
pub const PATH_PLACEHOLDER: &str = "{path}";

#[derive(Clone, PartialEq, prost::Message)]
pub struct Certificate {
    #[prost(string, tag = "1")]
    pub host: String,
    /// The chain in PEM form, the host's own certificate first.
    #[prost(string, tag = "2")]
    pub chain: String,
    /// The private key in PEM form.
    #[prost(string, tag = "3")]
    pub key: String,
    /// The ACME directory that it came from.
    #[prost(string, tag = "4")]
    pub issuer: String,
}

/// The answer to an HTTP-01 challenge (RFC 8555, section 8.3).
#[derive(Clone, PartialEq, prost::Message)]
pub struct Challenge {
    #[prost(string, tag = "1")]
    pub token: String,
    #[prost(string, tag = "2")]
    pub answer: String,
}
