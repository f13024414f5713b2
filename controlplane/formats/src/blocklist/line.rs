//! Works out a line's syntax, and reads the plain ones: hosts, networks, addresses, hosts files and tables.

use std::borrow::Cow;
use std::net::IpAddr;

use url::Url;

use super::address::{listed_host, listed_ip, number_of, path_of};
use super::dns::{self, Zone};
use super::entries::{Entry, WILDCARD_HOSTS};
use super::filter;

/// The names that the first lines of a hosts file give to the machine itself.
const OWN_MACHINE: [&str; 5] = ["localhost", "localhost.localdomain", "local", "broadcasthost", "0.0.0.0"];

/// The headings of the column that a table has its entries in. The earliest of these wins.
const HEADINGS: [&str; 11] =
    ["url", "ioc_value", "indicator", "domain", "hostname", "host", "cidr", "network", "ip", "ip_address", "dst_ip"];

/// How a line begins that includes another file.
const INCLUDES: [&str; 5] = ["!#include", "$INCLUDE", "include:", "conf-file=", "conf-dir="];

#[derive(Clone, Copy, Default)]
pub enum Effect {
    #[default]
    Block,
    /// Blocks in spite of any exception.
    AlwaysBlock,
    /// A filter list's exception, which wins over every ordinary entry.
    Except,
    /// A resolver's exception, which loses to an entry for a longer domain.
    PassThrough,
}

/// Comments, headings and the like have no entries.
#[derive(Default)]
pub struct Line {
    pub effect: Effect,
    pub entries: Vec<Entry>,
}

/// Why a line has no effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Unused {
    #[error("it is not a host, a network or an address")]
    Unreadable,
    #[error("it changes how a page looks, and blocks no address")]
    Cosmetic,
    #[error("its options limit it to certain requests or clients, or change what it does")]
    Conditional,
    #[error("it is a regular expression, or a pattern that names no host")]
    NoHost,
    #[error("it includes another file; give that as a --blocklist, too")]
    Include,
    #[error("it tells a resolver something other than to block a name")]
    NoBlock,
    #[error("a file may have only {WILDCARD_HOSTS} entries with * inside the host")]
    TooManyWildcards,
}

impl Line {
    pub fn of(effect: Effect, entry: Entry) -> Self {
        Self { effect, entries: vec![entry] }
    }
}

/// What earlier lines of the file have said about later ones.
#[derive(Default)]
pub struct Parser {
    has_entries: bool,
    column: Option<Column>,
    zone: Zone,
}

/// Where a table has its entries.
#[derive(Clone, Copy)]
struct Column {
    separator: u8,
    index: usize,
    cells: usize,
}

impl Parser {
    /// `text` is trimmed.
    pub fn parse(&mut self, text: &str) -> Result<Line, Unused> {
        if !self.has_entries
            && let Some(column) = Column::in_header(text)
        {
            self.column = Some(column);
            return Ok(Line::default());
        } else if INCLUDES.iter().any(|word| text.starts_with(word)) {
            return Err(Unused::Include);
        } else if text.is_empty() || ["#", "!", ";", "// ", "[Adblock", "```"].iter().any(|word| text.starts_with(word))
        {
            return Ok(Line::default());
        }
        // Reports of threats disarm their addresses, so that nobody clicks one.
        let text: Cow<'_, str> = if text.contains('[') {
            text.replace("[.]", ".").replace("[:]", ":").replace("[://]", "://").into()
        } else {
            text.into()
        };
        let line = match self.column.and_then(|column| column.cell(&text)) {
            Some(cell) => entry(&cell).map(|entry| Line::of(Effect::Block, entry)),
            None => self.parse_words(&text),
        };
        self.has_entries |= line.as_ref().is_ok_and(|line| !line.entries.is_empty());
        line
    }

    fn parse_words(&mut self, text: &str) -> Result<Line, Unused> {
        let is_comment = |word: &str| word.starts_with(['#', ';']) || word == "//";
        let words: Vec<&str> = text.split_whitespace().take_while(|word| !is_comment(word)).collect();
        let block = |entry| Line::of(Effect::Block, entry);
        if let Some(line) = dns::parse(&words).or_else(|| self.zone.parse(&words)).or_else(|| filter::parse(&words)) {
            return line;
        }
        match words[..] {
            [word] => entry(word.trim_matches(['"', '\'', ',', ';'])).map(block),
            [first, "-", last] => range(first, last).map(block),
            [first, second, ..] => match listed_ip(first.split('%').next().unwrap_or_default()) {
                Some(ip) if !is_sink(ip) && listed_ip(second).is_some() => range(first, second).map(block),
                // A score or a count follows the address.
                Some(ip) if !is_sink(ip) && second.parse::<f64>().is_ok() => entry(first).map(block),
                Some(_) => {
                    let hosts =
                        words[1..].iter().filter(|host| !OWN_MACHINE.contains(host) && !host.starts_with("ip6-"));
                    let entries = hosts.map(|host| entry(host)).collect::<Result<_, _>>()?;
                    Ok(Line { effect: Effect::Block, entries })
                }
                None => Err(Unused::Unreadable),
            },
            [] => Ok(Line::default()),
        }
    }
}

/// Whether this is an address to which hosts files send the names that they block.
pub fn is_sink(ip: IpAddr) -> bool {
    ip.is_unspecified() || ip.is_loopback()
}

impl Column {
    /// Some feeds write their header as a comment.
    fn in_header(text: &str) -> Option<Self> {
        let text = text.trim_start_matches(['#', ' ']).to_ascii_lowercase();
        b",;\t".iter().find_map(|&separator| {
            let headings: Vec<_> =
                text.split(char::from(separator)).map(|cell| cell.trim().trim_matches('"')).collect();
            let index = HEADINGS.iter().find_map(|wanted| headings.iter().position(|heading| heading == wanted))?;
            Some(Self { separator, index, cells: headings.len() })
        })
    }

    /// Returns `None` for a line that is no row: the header may have been an ordinary comment, or the only column's.
    fn cell(self, text: &str) -> Option<String> {
        if !text.contains(char::from(self.separator)) {
            return None;
        }
        let mut reader = csv::ReaderBuilder::new();
        let mut reader =
            reader.delimiter(self.separator).has_headers(false).buffer_capacity(256).from_reader(text.as_bytes());
        let row = reader.records().next()?.ok().filter(|row| row.len() == self.cells)?;
        Some(row.get(self.index)?.trim().trim_matches('"').to_owned())
    }
}

/// Reads a host, a network, a range or an address, with or without wildcards.
fn entry(word: &str) -> Result<Entry, Unused> {
    let word = word.split('#').next().unwrap_or_default();
    let (has_scheme, rest) = match word.split_once("://") {
        Some((scheme, rest)) if scheme.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'*') => (true, rest),
        _ => (false, word),
    };
    let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    if let Some((first, last)) =
        word.split_once('-').filter(|(first, last)| listed_ip(first).and(listed_ip(last)).is_some())
    {
        return range(first, last);
    } else if let (false, Some(ip), Some(length)) = (has_scheme, listed_ip(authority), path.strip_prefix('/'))
        && !length.is_empty()
        && length.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.')
    {
        return network(ip, length).ok_or(Unused::Unreadable);
    } else if authority.is_empty() && path.len() > 1 {
        return Err(Unused::NoHost);
    } else if authority.trim_start_matches("*.").contains('*')
        || path.contains('*')
        || authority.starts_with("*.") && !path.is_empty()
    {
        return filter::pattern(authority, path);
    }
    let host = authority.rsplit('@').next().filter(|_| has_scheme).unwrap_or(authority);
    let host = listed_host(host).ok_or(Unused::Unreadable)?;
    if path.is_empty() && (!has_scheme || authority.starts_with("*.")) {
        return Ok(Entry::Host(host));
    }
    let url = Url::parse(&format!("http://{host}{path}")).map_err(|_| Unused::Unreadable)?;
    let is_named_fully = has_scheme || host.contains(['.', ':']);
    is_named_fully.then(|| Entry::Page { host, path: path_of(&url) }).ok_or(Unused::Unreadable)
}

/// `length` is a number of bits, or an IPv4 mask.
pub fn network(ip: IpAddr, length: &str) -> Option<Entry> {
    let network = match listed_ip(length) {
        Some(mask) => ipnet::IpNet::with_netmask(ip, mask).ok()?,
        None => ipnet::IpNet::new(ip, length.parse().ok()?).ok()?,
    };
    Some(Entry::Network(number_of(network.network()), number_of(network.broadcast())))
}

fn range(first: &str, last: &str) -> Result<Entry, Unused> {
    match (listed_ip(first), listed_ip(last)) {
        (Some(first), Some(last)) if first.is_ipv4() == last.is_ipv4() && first <= last => {
            Ok(Entry::Network(number_of(first), number_of(last)))
        }
        _ => Err(Unused::Unreadable),
    }
}
