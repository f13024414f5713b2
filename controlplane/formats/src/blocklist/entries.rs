//! A set of hosts, networks, pages and patterns, and the look-up of an address in it.

use std::collections::BTreeSet;

use hashbrown::{HashMap, HashSet};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::address::{Address, listed_ip, number_of};
use super::line::Unused;

/// How many entries of one file may have `*` inside the host. No index finds them, so each is tried on every address.
pub const WILDCARD_HOSTS: usize = 1000;

pub enum Entry {
    /// A host and its subdomains.
    Host(String),
    HostAlone(String),
    SubdomainsOf(String),
    /// The first and the last IP address of a range, as [`number_of`] numbers them.
    Network(u128, u128),
    /// A page of exactly this host, with all that lies beneath it.
    Page {
        host: String,
        path: String,
    },
    /// The paths of a host and its subdomains that begin as `path` does, which is in lower case. In both, `*` stands for
    /// any text. In the path, `^` stands for a separator or the end, and a final `|` for the end.
    Pattern {
        host: String,
        path: String,
    },
}

/// What a hash of a host stands for.
#[derive(Clone, Copy)]
enum Scope {
    Tree,
    Alone,
    Below,
    HasPages,
}

/// Hosts and pages are held as hashes, with a random seed, so that nobody can prepare a collision.
#[derive(Default)]
pub struct Entries {
    seed: Seed,
    count: usize,
    hosts: HashSet<u64>,
    has_partial_hosts: bool,
    pages: HashSet<u64>,
    /// Once the set is finished, these are sorted and do not overlap.
    networks: Vec<(u128, u128)>,
    /// A pattern's path is cut before its first wildcard, into a start and a rest. These are the lengths of the starts,
    /// by host.
    start_lengths: HashMap<u64, BTreeSet<usize>>,
    /// The rests of the patterns, by host and start.
    pattern_rests: HashMap<u64, Vec<Box<str>>>,
    /// Each host ends in `|`.
    wildcard_hosts: Vec<(String, String)>,
}

struct Seed(u64);

impl Default for Seed {
    fn default() -> Self {
        Self(getrandom::u64().expect("the kernel gives random numbers"))
    }
}

impl Entries {
    pub fn len(&self) -> usize {
        self.count
    }

    pub fn add(&mut self, entry: Entry) -> Result<(), Unused> {
        self.has_partial_hosts |= matches!(entry, Entry::HostAlone(_) | Entry::SubdomainsOf(_));
        match entry {
            Entry::Host(host) => _ = self.hosts.insert(self.hash(&host, Scope::Tree)),
            Entry::HostAlone(host) => _ = self.hosts.insert(self.hash(&host, Scope::Alone)),
            Entry::SubdomainsOf(host) => _ = self.hosts.insert(self.hash(&host, Scope::Below)),
            Entry::Network(first, last) => self.networks.push((first, last)),
            Entry::Page { host, path } => {
                let host = self.hash(&host, Scope::HasPages);
                self.hosts.insert(host);
                self.pages.insert(xxh3_64_with_seed(path.trim_end_matches('/').as_bytes(), host));
            }
            Entry::Pattern { host, path } if host.contains('*') => {
                if self.wildcard_hosts.len() == WILDCARD_HOSTS {
                    return Err(Unused::TooManyWildcards);
                }
                self.wildcard_hosts.push((host + "|", path));
            }
            Entry::Pattern { host, path } => {
                let (start, rest) = path.split_at(path.find(['*', '^', '|']).unwrap_or(path.len()));
                let host = self.hash(&host, Scope::Tree);
                self.start_lengths.entry(host).or_default().insert(start.len());
                self.pattern_rests.entry(xxh3_64_with_seed(start.as_bytes(), host)).or_default().push(rest.into());
            }
        }
        self.count += 1;
        Ok(())
    }

    /// This must come between the last [`add`](Self::add) and the first look-up.
    pub fn finish(&mut self) {
        self.networks.sort_unstable();
        self.networks.dedup_by(|next, last| {
            let overlaps = next.0 <= last.1;
            if overlaps {
                last.1 = last.1.max(next.1);
            }
            overlaps
        });
    }

    /// Returns the number of labels in the longest of the address's domains for which an entry matches.
    pub fn closest(&self, address: &Address<'_>) -> Option<usize> {
        if self.count == 0 {
            return None;
        }
        let matches_by = |domain: &&str| {
            let (tree, is_whole) = (self.hash(domain, Scope::Tree), domain.len() == address.host.len());
            let part = if is_whole { Scope::Alone } else { Scope::Below };
            self.hosts.contains(&tree)
                || self.has_partial_hosts && self.hosts.contains(&self.hash(domain, part))
                || is_whole && (self.has_network(address) || self.has_page(address))
                || self.has_pattern(domain, tree, address)
        };
        address.domains().find(matches_by).map(|domain| domain.split('.').count())
    }

    fn has_network(&self, address: &Address<'_>) -> bool {
        !self.networks.is_empty()
            && listed_ip(&address.host).map(number_of).is_some_and(|ip| {
                let begun = &self.networks[..self.networks.partition_point(|network| network.0 <= ip)];
                begun.last().is_some_and(|network| ip <= network.1)
            })
    }

    fn has_page(&self, address: &Address<'_>) -> bool {
        let host = self.hash(&address.host, Scope::HasPages);
        self.hosts.contains(&host) && {
            let path = address.path();
            let mut ends = path.match_indices(['/', '?', '&']).map(|(at, _)| at).chain([path.len()]);
            ends.any(|end| self.pages.contains(&xxh3_64_with_seed(&path.as_bytes()[..end], host)))
        }
    }

    fn has_pattern(&self, domain: &str, hash: u64, address: &Address<'_>) -> bool {
        let path = || address.path().to_ascii_lowercase().into_bytes();
        let is_indexed = self.start_lengths.get(&hash).is_some_and(|lengths| {
            let path = path();
            lengths.range(..=path.len()).any(|&length| {
                let (start, rest) = path.split_at(length);
                let patterns = self.pattern_rests.get(&xxh3_64_with_seed(start, hash));
                patterns.into_iter().flatten().any(|pattern| begins_as(rest, pattern))
            })
        });
        is_indexed
            || self
                .wildcard_hosts
                .iter()
                .any(|(host, pattern)| begins_as(domain.as_bytes(), host) && begins_as(&path(), pattern))
    }

    fn hash(&self, host: &str, scope: Scope) -> u64 {
        xxh3_64_with_seed(host.as_bytes(), self.seed.0.wrapping_add(scope as u64))
    }
}

/// See [`Entry::Pattern`]. Only the last `*` is ever tried again, so the time is at most the product of the lengths.
fn begins_as(text: &[u8], pattern: &str) -> bool {
    let (pattern, to_the_end) = pattern.strip_suffix('|').map_or((pattern, false), |pattern| (pattern, true));
    let is_separator = |byte: u8| byte.is_ascii() && !byte.is_ascii_alphanumeric() && !b"_-.%".contains(&byte);
    let (mut in_pattern, mut in_text, mut last_star) = (0, 0, None);
    loop {
        match (pattern.as_bytes().get(in_pattern).copied(), text.get(in_text).copied()) {
            (None, byte) if byte.is_none() || !to_the_end => return true,
            (Some(b'*'), _) => {
                in_pattern += 1;
                last_star = Some((in_pattern, in_text));
            }
            (Some(b'^'), None) => in_pattern += 1,
            (Some(wanted), Some(byte)) if wanted == byte || wanted == b'^' && is_separator(byte) => {
                (in_pattern, in_text) = (in_pattern + 1, in_text + 1);
            }
            _ => match last_star {
                Some((after_star, tried)) if tried < text.len() => {
                    (in_pattern, in_text) = (after_star, tried + 1);
                    last_star = Some((in_pattern, in_text));
                }
                _ => return false,
            },
        }
    }
}
