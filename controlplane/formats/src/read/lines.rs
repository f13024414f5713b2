//! Formats without a header: the `_redirects` of Netlify and Cloudflare Pages, and bare lists of addresses.

use std::io::BufRead;

use carom_link::{Target, TargetRules};

use super::products::Product;
use super::{Pass, each_line};
use crate::events::ImportError;
use crate::row::{Field, Row};

/// Whether the line is a row of a table, and not one address.
fn holds_two_addresses(line: &str) -> bool {
    let is_apart = |(at, _): (usize, &str)| line[..at].trim_end_matches('"').ends_with([',', ';', '\t', ' ', '|']);
    line.match_indices("http://").chain(line.match_indices("https://")).any(is_apart)
}

pub fn is_address(line: &str) -> bool {
    let host = line.split_once("://").map_or(line, |parts| parts.1).split(['/', '?', '#']).next().unwrap_or_default();
    !holds_two_addresses(line)
        && !host.contains([',', ';'])
        && Target::parse(line.trim_matches('"'), &TargetRules::default()).is_ok()
}

/// Whether the line may be one address, or an address and its code, as `https://example.com/menu,lunch` may.
pub fn may_end_with_a_code(line: &str) -> bool {
    let is_word = |word: &str| !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_".contains(c));
    line.split_once([',', ';', '|']).is_some_and(|(address, rest)| !address.contains('?') && is_word(rest.trim()))
}

pub fn read_list(input: impl BufRead, pass: &mut Pass<'_>) -> Result<(), ImportError> {
    pass.info.format = "a list of addresses";
    each_line(input, |line, text| {
        if text.starts_with('#') {
            Ok(())
        } else if holds_two_addresses(text) && !text.contains('?') {
            pass.push(Row::faulty(line, "has more than one address; a table needs a header, like `code,url`", text))
        } else {
            pass.push(Row::new(line).with(Field::Url, text.trim_matches('"')))
        }
    })
}

fn is_place(word: &str) -> bool {
    word.starts_with('/') || word.starts_with("http://") || word.starts_with("https://")
}

pub fn is_redirect(line: &str) -> bool {
    let mut words = line.split_whitespace();
    words.next().is_some_and(|from| is_place(from) && !from.ends_with([',', ';']))
        && words.take_while(|word| !word.starts_with('#')).any(is_place)
}

pub fn read_redirects(input: impl BufRead, pass: &mut Pass<'_>) -> Result<(), ImportError> {
    (pass.info.format, pass.product) = ("a _redirects file", Some(Product::Netlify));
    each_line(input, |line, text| {
        let words: Vec<_> = text.split_whitespace().take_while(|word| !word.starts_with('#')).collect();
        if words.is_empty() {
            Ok(())
        } else {
            pass.push(redirect(line, &words).unwrap_or_else(|cause| Row::faulty(line, cause, text)))
        }
    })
}

/// Reads one line as Netlify does, where a final slash means nothing.
fn redirect(line: u64, words: &[&str]) -> Result<Row, &'static str> {
    let (from, to, status) = match *words {
        [from, to] => (from, to, ""),
        [from, to, status] if !to.contains('=') || is_place(to) => (from, to, status.trim_end_matches('!')),
        [_] => return Err("url: is missing"),
        _ => return Err("has conditions, which are not imported; make the link with --rule"),
    };
    if !matches!(status, "" | "301" | "302" | "303" | "307" | "308") {
        return Err("is a rewrite, a page or a condition, and no plain redirect");
    }
    Ok(Row::new(line)
        .with(Field::Short, from)
        .with(Field::Url, to)
        .with(Field::RedirectStatus, if status == "303" { "302" } else { status })
        .with(Field::ForwardPath, "false"))
}
