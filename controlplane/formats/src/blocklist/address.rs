//! Spells hosts and paths as a browser would read them, so that a list and a target can be compared.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use percent_encoding::percent_decode_str;
use url::{Host, Url};

/// A target that is being looked up.
pub struct Address<'a> {
    url: &'a str,
    pub host: Cow<'a, str>,
    path: OnceCell<String>,
}

impl<'a> Address<'a> {
    pub fn of(url: &'a str) -> Option<Self> {
        let authority = url.split_once("://")?.1.split(['/', '?', '#']).next()?;
        Some(Self { url, host: canonical(without_port(authority))?, path: OnceCell::new() })
    }

    /// Returns the path and the query. They are worked out on first use, since most look-ups never need them.
    pub fn path(&self) -> &str {
        self.path.get_or_init(|| Url::parse(self.url).map(|url| path_of(&url)).unwrap_or_default())
    }

    /// Returns the host, and then each domain above it.
    pub fn domains(&self) -> impl Iterator<Item = &str> {
        std::iter::successors(Some(&*self.host), |host| Some(host.split_once('.')?.1))
    }
}

pub fn without_port(authority: &str) -> &str {
    match authority.rsplit_once(':') {
        Some((host, port))
            if port.bytes().all(|byte| byte.is_ascii_digit()) && (host.ends_with(']') || !host.contains(':')) =>
        {
            host
        }
        _ => authority,
    }
}

/// Reads a host as a list writes it: perhaps after `*.` or `.`, and perhaps with a port.
pub fn listed_host(text: &str) -> Option<String> {
    let text = without_port(text.trim_start_matches("*.").trim_start_matches('.'));
    let host = listed_ip(text).map_or_else(|| canonical(text), |ip| Some(spelled(ip).into()))?;
    let is_label = |label: &str| {
        !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    // A browser takes `404` or `192.0.2` for an IP address, but no list means one by that.
    let is_number = host.parse::<Ipv4Addr>().is_ok() && listed_ip(text.trim_end_matches('.')).is_none();
    let has_letters = host.bytes().any(|byte| byte.is_ascii_alphanumeric());
    (host.starts_with('[') || host.split('.').all(is_label) && has_letters && !is_number).then(|| host.into_owned())
}

/// Some lists pad the numbers with zeros, which does not make them octal.
pub fn listed_ip(text: &str) -> Option<IpAddr> {
    if text.contains(':') {
        return text.trim_matches(['[', ']']).parse::<Ipv6Addr>().ok().map(IpAddr::V6);
    }
    let mut parts = text.split('.');
    let mut next = || parts.next()?.parse::<u8>().ok();
    let ip = Ipv4Addr::new(next()?, next()?, next()?, next()?);
    parts.next().is_none().then_some(ip.into())
}

/// IPv4 addresses are numbered where IPv6 maps them.
pub fn number_of(ip: IpAddr) -> u128 {
    match ip {
        IpAddr::V4(ip) => ip.to_ipv6_mapped().to_bits(),
        IpAddr::V6(ip) => ip.to_bits(),
    }
}

fn spelled(ip: IpAddr) -> String {
    match ip.to_canonical() {
        IpAddr::V4(ip) => ip.to_string(),
        IpAddr::V6(ip) => format!("[{ip}]"),
    }
}

/// Returns the host in its one usual spelling. A target keeps its bytes, and `%65vil.example` or `0x7f.1` must not slip through.
fn canonical(host: &str) -> Option<Cow<'_, str>> {
    let host = host.trim_end_matches('.');
    let is_plain = host.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'));
    if is_plain && host.rsplit('.').next()?.starts_with(|c: char| c.is_ascii_alphabetic()) {
        return Some(host.into());
    }
    Some(match host.trim_matches(['[', ']']).parse::<Ipv6Addr>() {
        Ok(ip) => spelled(ip.into()).into(),
        Err(_) => Host::parse(host).ok()?.to_string().trim_end_matches('.').to_owned().into(),
    })
}

/// Returns the path and the query, [`decoded`].
pub fn path_of(url: &Url) -> String {
    decoded(&url[url::Position::BeforePath..url::Position::AfterQuery])
}

/// Returns the path without escapes and repeated slashes.
pub fn decoded(path: &str) -> String {
    let mut bytes: Vec<u8> = percent_decode_str(path).collect();
    bytes.dedup_by(|next, last| [*next, *last] == *b"//");
    String::from_utf8_lossy(&bytes).into_owned()
}
