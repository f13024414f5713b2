//! Reads the logs of Cloudflare (Logpush) and CloudFront (standard logs). Only what their caches answered is a click
//! here: the edges have counted the rest.

use std::net::IpAddr;

use carom_link::Code;
use carom_wire::{CLICK_LOG_VERSION, LoggedClick, as_ipv6, referrer_host};
use jiff::Timestamp;
use percent_encoding::percent_decode_str;
use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64;

use super::{LineError, LogReader, ParsedLine};
use crate::dedup::LAST_CDN_BOOT;

/// The names of the fields that a log must have, in the order of [`Request`].
const CLOUDFLARE: [&str; 9] = [
    "RayID",
    "CacheCacheStatus",
    "ClientRequestMethod",
    "EdgeResponseStatus",
    "ClientRequestHost",
    "ClientRequestURI",
    "ClientIP",
    "ClientRequestUserAgent",
    "EdgeStartTimestamp",
];
const CLOUDFRONT: [&str; 9] = [
    "x-edge-request-id",
    "x-edge-response-result-type",
    "cs-method",
    "sc-status",
    "x-host-header",
    "cs-uri-stem",
    "c-ip",
    "cs(User-Agent)",
    "time",
];

/// The id, the cache's outcome, the method, the status, the host, the target, the address, the agent and the time.
type Request = [String; 9];

pub fn is_cloudflare(line: &Value) -> bool {
    CLOUDFLARE.iter().any(|name| line.get(name).is_some())
}

pub fn cloudflare(reader: &LogReader<'_>, line: &Value) -> ParsedLine {
    let field = |name: &str| {
        let value = line.get(name).or_else(|| line.get("ClientRequestPath").filter(|_| name == "ClientRequestURI"))?;
        Some(value.as_str().map_or_else(|| value.to_string(), String::from))
    };
    let request = needed(CLOUDFLARE, field, "the Logpush job")?;
    // Logpush writes a time in one of three forms: RFC 3339, seconds, and nanoseconds.
    let time = match request[8].parse::<i64>() {
        Ok(seconds @ ..100_000_000_000) => Timestamp::from_second(seconds).ok(),
        Ok(nanoseconds) => Timestamp::from_millisecond(nanoseconds / 1_000_000).ok(),
        Err(_) => request[8].parse().ok(),
    };
    let is_cached = matches!(request[1].as_str(), "hit" | "stale" | "updating");
    click(reader, request, is_cached, time, [field("ClientRequestReferer"), field("ClientCountry")])
}

/// `columns` are the names on the file's `#Fields` line.
pub fn cloudfront(reader: &LogReader<'_>, columns: &[String], line: &str) -> ParsedLine {
    let values: Vec<&str> = line.trim_end().split('\t').collect();
    let field = |name: &str| {
        let value = values.get(columns.iter().position(|column| column == name)?)?;
        Some(if *value == "-" { String::new() } else { percent_decode_str(value).decode_utf8_lossy().into_owned() })
    };
    let mut request = needed(CLOUDFRONT, field, "the log")?;
    request[5].extend(field("cs-uri-query").map(|query| format!("?{query}")));
    let time = format!("{}T{}Z", field("date").unwrap_or_default(), request[8]).parse().ok();
    let is_cached = matches!(request[1].as_str(), "Hit" | "OriginShieldHit");
    click(reader, request, is_cached, time, [field("cs(Referer)"), field("c-country")])
}

fn needed(
    names: [&'static str; 9],
    field: impl Fn(&str) -> Option<String>,
    add_to: &'static str,
) -> Result<Request, LineError> {
    match names.iter().find(|name| field(name).is_none()) {
        Some(&field) => Err(LineError::MissingField { field, add_to }),
        None => Ok(names.map(|name| field(name).unwrap_or_default())),
    }
}

fn click(
    reader: &LogReader<'_>,
    request: Request,
    is_cached: bool,
    time: Option<Timestamp>,
    [referrer, country]: [Option<String>; 2],
) -> ParsedLine {
    let [id, _, method, status, host, target, address, user_agent, _] = request;
    if !is_cached || method == "HEAD" || !matches!(status.as_str(), "301" | "302" | "307" | "308") {
        return Ok(None);
    }
    let (path, query) = target.split_once('?').unwrap_or((&target, ""));
    let (domain, path) = ((reader.domain_of_host)(&host).0, path.trim_start_matches('/').as_bytes());
    let path = if domain == reader.default_domain.id { reader.default_domain.beneath_base(path) } else { path };
    let code = Code::parse(&percent_encoding::percent_decode(path).decode_utf8_lossy())?;
    let address: IpAddr = address.parse().map_err(|_| LineError::Address)?;
    let time = time.filter(|time| time.as_second() < reader.now.as_second() + 86_400).ok_or(LineError::Time)?;
    let visitor = reader.visitor_key.visitor(&as_ipv6(address).octets(), xxh3_64(user_agent.as_bytes()));
    let country = country.filter(|code| !code.eq_ignore_ascii_case("xx")).unwrap_or_default();
    Ok(Some(LoggedClick {
        version: CLICK_LOG_VERSION,
        // The day takes the place of the boot, and a hash of the CDN's id for the request is the click's number.
        boot: format!("{:x}", time.as_second().div_euclid(86_400).clamp(1, LAST_CDN_BOOT)).into(),
        number: (xxh3_64(id.as_bytes()) >> 2).max(1),
        time,
        domain,
        code: code.to_string().into(),
        ignore_case: false,
        visitor: format!("{visitor:016x}").into(),
        user_agent: user_agent.into(),
        referrer: String::from_utf8_lossy(referrer_host(referrer.unwrap_or_default().as_bytes())).into_owned().into(),
        prefetch: false,
        country: country.to_ascii_uppercase().into(),
        bot_address: false,
        destination: 0,
        query: query.to_owned().into(),
    }))
}
