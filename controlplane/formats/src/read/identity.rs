//! Finds a row's host and code, among the ways in which files write a short link.

use carom_link::ROOT_CODE;

use super::products::Product;
use crate::row::paths::{self, Forwarding};
use crate::row::{Field, Row};

/// Calls `each` once for every short link of the row, with its `Code` and `Domain` as a request would have them.
pub fn identify(mut row: Row, product: Option<Product>, mut each: impl FnMut(Row)) {
    let customs = row.get(Field::Custom).unwrap_or_default().split([',', ';', '|', ' ', '\n']);
    let customs: Vec<String> = customs.filter(|one| !one.is_empty()).map(String::from).collect();
    row.remove(Field::Custom);
    let shared = (!customs.is_empty()).then(|| row.clone());
    settle(&mut row, product);
    let Some(mut shared) = shared else { return each(row) };

    let mut others = Vec::new();
    for custom in customs {
        // A custom link without a host belongs to the row's own host.
        let host = row.get(Field::Domain).filter(|_| !custom.contains('/')).unwrap_or_default();
        let mut other = shared.clone().with(Field::Domain, host).with(Field::Code, "").with(Field::Short, &custom);
        settle(&mut other, product);
        others.push(other);
        // The clicks go to the first custom link.
        shared.remove(Field::Clicks);
    }
    row.remove(Field::Clicks);
    let is_same = |other: &Row| [Field::Code, Field::Domain].iter().all(|&field| other.get(field) == row.get(field));
    if row.get(Field::Code).is_some() && !others.iter().any(is_same) {
        each(row);
    }
    others.into_iter().for_each(each);
}

fn settle(row: &mut Row, product: Option<Product>) {
    let is_own_export = row.has(Field::ImportedClicks);
    let (mut host, mut path) = row.get(Field::Short).map_or(("", ""), cut_address);
    match row.get(Field::Code) {
        Some(code) if is_own_export => path = code,
        Some(code) if code.split_once("://").is_some_and(|(scheme, _)| !scheme.contains(['/', '?'])) => {
            (host, path) = cut_address(code)
        }
        Some(code) => path = code.strip_prefix('/').unwrap_or(code),
        None => {}
    }
    let forwarding = row.get(Field::Url).filter(|_| !is_own_export).and_then(|url| Forwarding::of(path, url));
    let fixed_path = forwarding.as_ref().map_or(path, |forwarding| forwarding.path);
    let is_root =
        fixed_path.is_empty() && (row.get(Field::Short).is_some() || row.get(Field::Code).is_some()) || path == "_root";
    let host = row.get(Field::Domain).unwrap_or(host);
    let code = match paths::code_of(fixed_path, product.is_some_and(Product::has_only_patterns)) {
        _ if is_root => Ok(ROOT_CODE.to_owned()),
        _ if is_own_export => Ok(path.to_owned()),
        _ if host.is_empty()
            && row.get(Field::Code).is_some_and(|code| code.contains('/') && paths::begins_with_host(code)) =>
        {
            Err("code: may begin with a host; put https:// before it if it does, and a slash if not")
        }
        _ if host.contains('*') => Err("domain: is a pattern; write a row for each host"),
        code => code.map(String::from),
    };
    // A reject keeps the path as it was written, so that it can be mended.
    let (host, fault, url) =
        (host_name(host), code.as_ref().err().copied(), forwarding.map(|forwarding| forwarding.url));
    let code = code.unwrap_or_else(|_| path.to_owned());
    match (fault, url) {
        (Some(cause), _) => row.set(Field::Fault, cause),
        (None, Some(url)) => {
            row.set(Field::Url, &url);
            row.set(Field::ForwardPath, "true");
        }
        (None, None) => {}
    }
    if row.has(Field::Short) || row.has(Field::Code) {
        row.set(Field::Code, &code);
    }
    if !host.is_empty() {
        row.set(Field::Domain, &host);
    }
    row.remove(Field::Short);
}

/// Returns the host, and what follows it without slashes at either end.
fn cut_address(address: &str) -> (&str, &str) {
    let after_scheme =
        address.split_once("://").filter(|(scheme, _)| !scheme.contains(['/', '?'])).map(|parts| parts.1);
    let rest = after_scheme.unwrap_or(address);
    let (host, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    if host.contains(['.', ':']) && !paths::is_relative(host) || after_scheme.is_some() {
        (host, without_final_slash(path.strip_prefix('/').unwrap_or(path)))
    } else {
        ("", without_final_slash(rest.trim_start_matches('/')))
    }
}

/// One at the end of a query is part of its value.
fn without_final_slash(path: &str) -> &str {
    if path.contains('?') { path } else { path.trim_end_matches('/') }
}

/// Returns the host in lower case and punycode, without scheme and port.
pub fn host_name(text: &str) -> String {
    if text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'-')) {
        return text.trim_end_matches('.').to_owned();
    }
    let url = url::Url::parse(&format!("http://{}", text.split_once("://").map_or(text, |(_, rest)| rest)));
    url.ok().and_then(|url| Some(url.host_str()?.trim_end_matches('.').to_owned())).unwrap_or_else(|| text.to_owned())
}
