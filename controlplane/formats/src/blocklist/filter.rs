//! The filter syntax of Adblock Plus, uBlock Origin and AdGuard, as far as it can stop a visit to a page.

use super::address::{decoded, listed_host, without_port};
use super::entries::Entry;
use super::line::{Effect, Line, Unused};

/// What stands between the sites of a cosmetic filter and its selector or script.
const COSMETIC_MARKS: [&str; 9] = ["##", "#@#", "#?#", "#$#", "#%#", "#$?#", "#@?#", "#@$#", "#@%#"];

/// The types of request that following a link can have.
const PAGE_TYPES: &str = "all document doc popup";
/// The types of request that following a link never has.
const OTHER_TYPES: &str = "script image stylesheet css object xmlhttprequest xhr subdocument frame ping media font \
    websocket webrtc inline-script inline-font other";

/// Options that leave a filter in force for a visit.
const HARMLESS: &str = "important match-case reason first-party 1p ~third-party ~3p network dnsrewrite";

/// Options by which a filter that lacks `|` and `^` is told from an address with a `$` in it.
const CONDITIONS: &str = "third-party 3p domain from to badfilter redirect removeparam csp";

/// Returns `None` if the line is not in this syntax.
pub fn parse(words: &[&str]) -> Option<Result<Line, Unused>> {
    let first = *words.first()?;
    if !first.contains(['#', '$', '|', '^', '@']) {
        return None;
    } else if !first.contains("://") && (first.contains("$$") || COSMETIC_MARKS.iter().any(|mark| first.contains(mark)))
    {
        return Some(Err(Unused::Cosmetic));
    }
    let is_known = |name: &str| [PAGE_TYPES, OTHER_TYPES, HARMLESS, CONDITIONS].iter().any(|names| is_in(names, name));
    let is_filter = |rule: &str| rule.starts_with(['|', '@']) || rule.ends_with('^') || rule.ends_with("^|");
    let (rule, options) = match first.rsplit_once('$') {
        // What follows a `$` inside a path is no list of options.
        Some((rule, options)) if is_filter(rule) && !options.ends_with('^') || names(options).any(is_known) => {
            (rule, options)
        }
        _ if is_filter(first) => (first, ""),
        _ => return None,
    };
    Some(if words.len() > 1 && options.is_empty() { Err(Unused::Unreadable) } else { filter(rule, options) })
}

fn names(options: &str) -> impl Iterator<Item = &str> {
    options.split(',').filter_map(|option| option.split('=').next()).filter(|name| !name.is_empty())
}

fn is_in(names: &str, name: &str) -> bool {
    names.split(' ').any(|known| known == name)
}

fn filter(rule: &str, options: &str) -> Result<Line, Unused> {
    let is_for_pages = names(options).any(|name| is_in(PAGE_TYPES, name));
    let holds_for_a_visit = |name: &str| {
        is_in(PAGE_TYPES, name)
            || is_in(HARMLESS, name)
            || is_for_pages && is_in(OTHER_TYPES, name)
            || name.strip_prefix('~').is_some_and(|name| is_in(OTHER_TYPES, name))
    };
    if !names(options).all(holds_for_a_visit) {
        return Err(Unused::Conditional);
    }
    let (effect, rule) = match rule.strip_prefix("@@") {
        Some(rule) => (Effect::Except, rule),
        None if names(options).any(|name| name == "important") => (Effect::AlwaysBlock, rule),
        None => (Effect::Block, rule),
    };
    let rule = rule.trim_start_matches('|');
    let rule = rule.split_once("://").filter(|(scheme, _)| !scheme.contains(['/', '.'])).map_or(rule, |(_, rest)| rest);
    let (authority, path) = rule.split_at(rule.find(['/', '^', '|', '?']).unwrap_or(rule.len()));
    // `||ads.` takes every host that begins so.
    let authority =
        if path.is_empty() && authority.ends_with('.') { format!("{authority}*") } else { authority.into() };
    pattern(&authority, path).map(|entry| Line::of(effect, entry))
}

/// See [`Entry::Pattern`].
pub fn pattern(authority: &str, path: &str) -> Result<Entry, Unused> {
    let authority = without_port(authority.trim_start_matches("*."));
    let path = match path {
        "^" | "^|" | "|" | "/" | "/*" | "^*" => String::new(),
        _ if path.starts_with('?') => format!("/{}", decoded(path).to_ascii_lowercase()),
        _ => decoded(path).to_ascii_lowercase(),
    };
    if !authority.contains(char::is_alphanumeric) {
        return Err(Unused::NoHost);
    } else if authority.contains('*') {
        let is_host = authority.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.*".contains(&byte));
        let host = authority.trim_start_matches('.').to_ascii_lowercase();
        return if is_host { Ok(Entry::Pattern { host, path }) } else { Err(Unused::NoHost) };
    }
    let host = listed_host(authority).ok_or(Unused::Unreadable)?;
    Ok(if path.is_empty() { Entry::Host(host) } else { Entry::Pattern { host, path } })
}
