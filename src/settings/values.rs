//! Parsers for the values of settings. Each error says what would have been right.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use ipnet::IpNet;
use url::Url;

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let duration = humantime::parse_duration(text).ok().filter(|duration| (1..1 << 42).contains(&duration.as_millis()));
    duration.ok_or("write a duration above zero with its unit, like 500ms, 30s or 10m")
}

/// A duration, or none.
#[derive(Clone, Copy)]
pub struct Limit(pub Option<Duration>);

pub fn staleness(text: &str) -> Result<Limit, &'static str> {
    match text {
        "off" => Ok(Limit(None)),
        _ if duration(text)? < Duration::from_millis(100) => Err("must be at least 100ms, or off"),
        _ => Ok(Limit(duration(text).ok())),
    }
}

pub fn retention(text: &str) -> Result<Limit, &'static str> {
    match text {
        "forever" => Ok(Limit(None)),
        _ => duration(text).map(|kept| Limit(Some(kept))).map_err(|_| "write a duration like 48h or 400d, or forever"),
    }
}

pub fn retention_or_zero(text: &str) -> Result<Limit, &'static str> {
    let is_zero = text == "0" || humantime::parse_duration(text) == Ok(Duration::ZERO);
    if is_zero {
        Ok(Limit(Some(Duration::ZERO)))
    } else {
        retention(text).map_err(|_| "write a duration like 90d, 0, or forever")
    }
}

pub fn size_or_zero(text: &str) -> Result<u64, &'static str> {
    let size = text.parse::<bytesize::ByteSize>().ok().map(|size| size.as_u64());
    size.filter(|&bytes| bytes == 0 || bytes >= 1 << 10).ok_or("write a size of at least 1KiB, like 10GiB, or 0")
}

/// Parses `--shared-cache`. A purge can fail, so the upper bound limits how long a revoked link lives on in a CDN.
pub fn shared_cache(text: &str) -> Result<Duration, &'static str> {
    duration(text).ok().filter(|kept| (1..=600).contains(&kept.as_secs())).ok_or("write a duration from 1s to 10m")
}

pub fn worker_lifetime(text: &str) -> Result<Duration, &'static str> {
    duration(text).ok().filter(|kept| (5..=3600).contains(&kept.as_secs())).ok_or("write a duration from 5s to 1h")
}

/// The terms of Safe Browsing set the upper bound.
pub fn listing_age(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_secs(1)..=Duration::from_secs(1800);
    duration(text).ok().filter(|age| allowed.contains(age)).ok_or("write a duration from 1s to 30m")
}

/// A domain's host, and the address of its purge call.
pub fn purge_zone(text: &str) -> Result<(String, Url), &'static str> {
    let (host, url) =
        text.split_once('=').ok_or("write HOST=URL, like go.example=https://cdn.example/zones/1/purge_cache")?;
    Ok((domain_host(host)?, server_url(url.trim())?))
}

/// The host of a domain of this server, spelt as it is stored.
pub fn domain_host(text: &str) -> Result<String, &'static str> {
    let host = url::Host::parse(text.trim().trim_end_matches('.'));
    host.map(|host| host.to_string()).map_err(|_| "write a domain's host without https:// or a port, like go.example")
}

pub fn word(text: &str) -> Result<String, &'static str> {
    Some(text.trim().to_owned())
        .filter(|word| word.chars().any(char::is_alphanumeric))
        .ok_or("write words with commas between them")
}

pub fn header_name(text: &str) -> Result<String, &'static str> {
    let name = ureq::http::HeaderName::try_from(text.trim());
    name.map(|name| name.to_string()).map_err(|_| "write a header's name without the colon, like CF-IPCountry")
}

/// The value of `Strict-Transport-Security`. A duration of zero has browsers forget it.
pub fn hsts(text: &str) -> Result<String, &'static str> {
    const ADVICE: &str = "write a duration like 365d, perhaps followed by ,includeSubDomains and ,preload";
    let mut words = text.split(',').map(str::trim);
    let seconds = humantime::parse_duration(words.next().unwrap_or_default()).map_err(|_| ADVICE)?.as_secs();
    words.try_fold(format!("max-age={seconds}"), |value, word| {
        let known = ["includeSubDomains", "preload"].into_iter().find(|known| known.eq_ignore_ascii_case(word));
        Ok(format!("{value}; {}", known.ok_or(ADVICE)?))
    })
}

pub fn email(text: &str) -> Result<String, &'static str> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_graphic() && !b",?".contains(&byte));
    let has_parts = text.split_once('@').is_some_and(|(name, host)| !name.is_empty() && host.contains('.'));
    (is_plain && has_parts).then(|| text.to_owned()).ok_or("write one address, like you@example.com")
}

/// A DNS name, in lower case and punycode.
pub fn host_name(text: &str) -> Result<String, &'static str> {
    match url::Host::parse(text) {
        Ok(url::Host::Domain(name)) if name.contains('.') && !name.contains('*') => Ok(name),
        _ => Err("write a host's name without https:// or a port, like admin.s.example"),
    }
}

pub fn size(text: &str) -> Result<u64, &'static str> {
    let size = text.parse::<bytesize::ByteSize>().ok().map(|size| size.as_u64());
    size.filter(|bytes| (1 << 10..=1 << 40).contains(bytes)).ok_or("write a size from 1KiB to 1TiB, like 64MiB")
}

/// `:8080` means every IPv4 address.
pub fn listen_address(text: &str) -> Result<SocketAddr, &'static str> {
    let whole = if text.starts_with(':') { format!("0.0.0.0{text}") } else { text.to_owned() };
    let address = whole.to_socket_addrs().ok().and_then(|addresses| addresses.min_by_key(SocketAddr::is_ipv6));
    address.ok_or("write an address and a port, like 127.0.0.1:8080, 0.0.0.0:80 or [::]:80")
}

pub fn network(text: &str) -> Result<IpNet, &'static str> {
    let text = text.trim();
    text.parse()
        .or_else(|_| text.parse::<IpAddr>().map(IpNet::from))
        .map_err(|_| "write an address or a range, like 10.0.0.0/8")
}

pub fn autonomous_system(text: &str) -> Result<u32, &'static str> {
    text.trim().trim_start_matches(['A', 'S', 'a', 's']).parse().map_err(|_| "write a number like 16509, or AS16509")
}

/// A server's address. It may have a path, for one behind a reverse proxy.
pub fn server_url(text: &str) -> Result<Url, &'static str> {
    let is_plain = |url: &Url| {
        url.username().is_empty() && url.password().is_none() && url.query().is_none() && url.fragment().is_none()
    };
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https") && is_plain(url));
    url.ok_or("write an address that begins with http:// or https://, without credentials or a query")
}

pub fn base_url(text: &str) -> Result<Url, &'static str> {
    let url = server_url(text)?;
    plain_path(url.path()).map(|_| url)
}

/// Returns it with a slash before it and none after, or empty.
fn plain_path(text: &str) -> Result<String, &'static str> {
    let path = text.trim_matches('/');
    let is_part = |part: &str| {
        !part.is_empty()
            && !part.starts_with('.')
            && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.~".contains(&byte))
    };
    match path {
        "" => Ok(String::new()),
        _ if path.split('/').all(is_part) => Ok(format!("/{path}")),
        _ => Err("the path may have only letters, digits, '-', '_', '.' and '~' between its slashes"),
    }
}

pub fn dashboard_path(text: &str) -> Result<String, &'static str> {
    let path = plain_path(text)?;
    let is_taken = carom_controlplane::is_route(path.split('/').nth(1).unwrap_or_default());
    if is_taken { Err("begins like one of Carom's own routes; choose another, like /admin") } else { Ok(path) }
}

/// A duration that may be zero.
pub fn delay(text: &str) -> Result<Duration, &'static str> {
    if humantime::parse_duration(text) == Ok(Duration::ZERO) { Ok(Duration::ZERO) } else { duration(text) }
}

/// Returns an address in the form that paths are appended to.
pub fn without_final_slash(url: &Url) -> String {
    url.as_str().trim_end_matches('/').to_owned()
}

/// Whether a secret that was found on this machine stays on it when it is sent to `url`.
pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(url::Host::Ipv4(address)) => address.is_loopback(),
        Some(url::Host::Ipv6(address)) => address.is_loopback(),
        other => other == Some(url::Host::Domain("localhost")),
    }
}

pub fn edge_name(text: &str) -> Result<String, &'static str> {
    let is_name = carom_controlplane::is_edge_name(text);
    is_name
        .then(|| text.to_owned())
        .ok_or("use up to 64 letters, digits, '-', '_' and '.', beginning with a letter or a digit")
}

pub fn scheme(text: &str) -> Result<String, &'static str> {
    let scheme = text.trim().trim_end_matches([':', '/']).to_ascii_lowercase();
    let rules = carom_link::TargetRules { own: Vec::new(), extra_schemes: vec![scheme.clone()] };
    let target = carom_link::Target::parse(&format!("{scheme}://example.com"), &rules);
    target
        .map(|_| scheme)
        .map_err(|_| "write a scheme like mailto or myapp; javascript, data, vbscript and file are never allowed")
}

/// Trims a key or a token, and checks that a header can carry it. The error does not repeat it.
pub fn secret(setting: &str, text: &str) -> Result<String, super::UsageError> {
    let text = text.trim();
    if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(super::UsageError(format!("{setting} must be printable ASCII without spaces, and not empty")));
    }
    Ok(text.to_owned())
}
