//! Lists that are made for resolvers: the settings of dnsmasq, Unbound and BIND, and response policy zones (RPZ).

use std::net::IpAddr;

use super::address::{listed_host, listed_ip};
use super::entries::Entry;
use super::line::{Effect, Line, Unused, is_sink, network};

/// The types of Unbound's `local-zone` under which a name does not resolve as it otherwise would.
const BLOCKING_ZONES: &str = "deny refuse static redirect inform_deny inform_redirect always_refuse always_nxdomain always_nodata always_deny always_null";

const RECORD_TYPES: [&str; 6] = ["CNAME", "A", "AAAA", "SOA", "NS", "TXT"];

/// Returns `None` if the line is no setting of dnsmasq, Unbound or BIND.
pub fn parse(words: &[&str]) -> Option<Result<Line, Unused>> {
    let block = |name: &str| host(name).map(|host| Line::of(Effect::Block, Entry::Host(host)));
    Some(match *words {
        ["server:"] => Ok(Line::default()),
        ["local-zone:", name, kind] => match kind.trim_matches('"') {
            "always_transparent" => host(name).map(|host| Line::of(Effect::PassThrough, Entry::Host(host))),
            kind if BLOCKING_ZONES.split(' ').any(|blocking| blocking == kind) => block(name),
            _ => Err(Unused::NoBlock),
        },
        ["local-data:", name, ..] => block(name),
        ["zone", name, ..] if name.starts_with('"') => block(name),
        [setting] => match setting.trim_start_matches("--").split_once("=/")? {
            (option @ ("address" | "server" | "local"), value) => dnsmasq(option, value),
            ("ipset" | "nftset" | "rebind-domain-ok", _) => Err(Unused::NoBlock),
            _ => return None,
        },
        _ => return None,
    })
}

fn host(name: &str) -> Result<String, Unused> {
    listed_host(name.trim_matches(['"', '\''])).ok_or(Unused::Unreadable)
}

/// `value` is the domains, each followed by a slash, and then the answer or the server to ask.
fn dnsmasq(option: &str, value: &str) -> Result<Line, Unused> {
    let (domains, last) = value.rsplit_once('/').ok_or(Unused::Unreadable)?;
    let is_forwarded = option != "address" && !last.is_empty() && !listed_ip(last).is_some_and(is_sink);
    let entry = |domain: &str| match domain {
        "" | "#" => Err(Unused::NoHost),
        _ => host(domain).map(Entry::Host),
    };
    let effect = match last {
        "#" if is_forwarded => Effect::PassThrough,
        _ if is_forwarded => return Err(Unused::NoBlock),
        _ => Effect::Block,
    };
    Ok(Line { effect, entries: domains.split('/').map(entry).collect::<Result<_, _>>()? })
}

/// What has been read of a response policy zone.
#[derive(Default)]
pub struct Zone {
    /// The zone's own name, which every full name in it ends with; and what follows a name without a final dot.
    apex: String,
    origin: String,
    /// A record goes on to the next line until its bracket is closed.
    is_in_brackets: bool,
}

impl Zone {
    /// Returns `None` if the line is no part of a zone file.
    pub fn parse(&mut self, words: &[&str]) -> Option<Result<Line, Unused>> {
        let has = |bracket| words.iter().any(|word| word.contains(bracket));
        let is = |word: &str, wanted: &str| word.eq_ignore_ascii_case(wanted);
        match *words {
            _ if self.is_in_brackets => self.is_in_brackets = !has(')'),
            [directive, _] if is(directive, "$TTL") => {}
            [directive, name] if is(directive, "$ORIGIN") => {
                self.origin = name.trim_end_matches('.').to_ascii_lowercase();
            }
            _ => {
                let at = words.iter().take(4).position(|word| RECORD_TYPES.iter().any(|kind| is(word, kind)))?;
                let is_class_or_ttl = |word: &&str| {
                    is(word, "IN") || word.starts_with(|c: char| c.is_ascii_digit()) && !word.contains('.')
                };
                let (data, owner) = (*words.get(at + 1)?, words[..at].first().filter(|word| !is_class_or_ttl(word)));
                // A sentence such as `not a host` has the shape of a record, too.
                let is_record = match words[at].to_ascii_uppercase().as_str() {
                    "A" | "AAAA" => listed_ip(data).is_some(),
                    "TXT" => data.starts_with('"'),
                    "SOA" => true,
                    _ => words.len() == at + 2,
                };
                if !is_record || !words[..at].iter().skip(1).all(is_class_or_ttl) {
                    return None;
                }
                match (words[at].to_ascii_uppercase().as_str(), owner) {
                    ("SOA", _) => {
                        self.apex = self.full_name(owner.unwrap_or(&"@"));
                        self.is_in_brackets = has('(') && !has(')');
                    }
                    ("CNAME" | "A" | "AAAA", Some(owner)) => return Some(self.policy(owner, data)),
                    // The zone's name servers, a remark, or a further record of the name above.
                    _ => {}
                }
            }
        }
        Some(Ok(Line::default()))
    }

    fn full_name(&self, owner: &str) -> String {
        match owner.strip_suffix('.') {
            Some(name) => name.to_ascii_lowercase(),
            None if owner == "@" => self.origin.clone(),
            None => format!("{}.{}", owner.to_ascii_lowercase(), self.origin).trim_end_matches('.').into(),
        }
    }

    fn policy(&self, owner: &str, data: &str) -> Result<Line, Unused> {
        let (name, apex) = (self.full_name(owner), if self.apex.is_empty() { &self.origin } else { &self.apex });
        let trigger = name.strip_suffix(apex.as_str()).and_then(|name| name.strip_suffix('.')).unwrap_or(&name);
        let is_exception = data.eq_ignore_ascii_case("rpz-passthru.");
        let entry = match trigger.rsplit_once('.') {
            Some((reversed, "rpz-ip")) => reversed_network(reversed).ok_or(Unused::Unreadable)?,
            Some((_, "rpz-nsdname" | "rpz-nsip" | "rpz-client-ip")) => return Err(Unused::NoBlock),
            _ if trigger == apex.as_str() || data.eq_ignore_ascii_case("rpz-tcp-only.") => return Err(Unused::NoBlock),
            _ if !is_exception => Entry::Host(host(trigger)?),
            _ if trigger.starts_with("*.") => Entry::SubdomainsOf(host(trigger)?),
            _ => Entry::HostAlone(host(trigger)?),
        };
        Ok(Line::of(if is_exception { Effect::PassThrough } else { Effect::Block }, entry))
    }
}

/// `24.0.2.0.192` is 192.0.2.0/24, and `48.zz.db8.2001` is 2001:db8::/48.
fn reversed_network(text: &str) -> Option<Entry> {
    let (length, reversed) = text.split_once('.')?;
    let parts: Vec<&str> = reversed.rsplit('.').collect();
    let as_ipv6 = || {
        let zeros = vec!["0"; 9_usize.checked_sub(parts.len())?].join(":");
        parts.join(":").replace("zz", &zeros).parse::<IpAddr>().ok()
    };
    network(listed_ip(&parts.join(".")).or_else(as_ipv6)?, length)
}
