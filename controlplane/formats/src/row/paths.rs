//! Turns the path of an old address into a code, or says why no link could match as that path did.

use std::borrow::Cow;

use carom_link::{ROOT_CODE, push_query};
use hashbrown::HashMap;
use percent_encoding::percent_decode_str;

use super::{Field, Row};

/// How many patterns of one file are remembered, to find the rows that they hide. That many take about 10 MB.
const SHADOWING_PATTERNS: usize = 100_000;

/// Endings by which `page.html` is a file, and not a host.
const FILE_ENDINGS: [&str; 9] = ["html", "htm", "php", "asp", "aspx", "jsp", "pdf", "js", "txt"];

const NOT_UTF8: &str = "code: has an escaped byte that is not UTF-8, which no link can match";

/// `path` is still percent-encoded, so a mark that is part of a code can be written as an escape.
pub fn code_of(path: &str, has_only_patterns: bool) -> Result<Cow<'_, str>, &'static str> {
    if path.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./".contains(&byte)) {
        Ok(path.into())
    } else if let Some((page, query)) = path.split_once('?').filter(|(_, query)| is_query(query)) {
        let mut code = code_of(page.trim_end_matches('/'), has_only_patterns)?.into_owned().into_bytes();
        push_query(&mut code, query.as_bytes());
        String::from_utf8(if code.is_empty() { ROOT_CODE.into() } else { code }).map(Cow::from).map_err(|_| NOT_UTF8)
    } else if is_pattern(path) || has_only_patterns && path.split('?').take(1).any(|path| path.contains(['(', ':'])) {
        Err(
            "code: is a pattern; a link can only pass the whole rest of a path on, like /a/* to https://example.com/:splat",
        )
    } else if path.contains('?') {
        Err("code: has a question mark, but no plain query after it; write %3F if it is part of the code")
    } else if path.contains('#') {
        Err("code: has a fragment (#), which browsers never send")
    } else {
        percent_decode_str(path).decode_utf8().map_err(|_| NOT_UTF8)
    }
}

/// Whether what follows a question mark is a query, and not the rest of a pattern such as `colou?r(.*)$`.
fn is_query(text: &str) -> bool {
    !text.is_empty()
        && !text.contains(['*', '\\', '^', '#'])
        && !text.contains("=:")
        && !text.ends_with('$')
        && !text.starts_with([':', '!', '<', '='])
}

/// Whether the path has a wildcard, a placeholder or a regular expression. `wiki/Help:Rust_(language)` has none.
fn is_pattern(path: &str) -> bool {
    let is_placeholder = |(at, _): (usize, &str)| {
        path[at + 1..].starts_with(|c: char| c.is_ascii_alphabetic())
            && (at == 0 || path[..at].ends_with(['/', '-', '_', '.']))
    };
    path.contains(['*', '\\', '^', '{', '['])
        || path.ends_with('$')
        || ["(.", "(?", "(/", ".+"].iter().any(|syntax| path.contains(syntax))
        || path.contains('(') && path.contains('|')
        || path.match_indices(':').any(is_placeholder)
}

/// A redirect that passes on whatever follows a fixed path.
pub struct Forwarding<'a> {
    pub path: &'a str,
    pub url: String,
}

impl<'a> Forwarding<'a> {
    /// Recognises `docs/*` to `…/:splat`, `docs/:rest*` to `…/:rest*`, and `docs/(.*)` to `…/$1`.
    pub fn of(path: &'a str, url: &str) -> Option<Self> {
        let (path, pattern) = path.rsplit_once('/')?;
        let name = pattern.strip_suffix('*').or(pattern.strip_suffix("(.*)"))?;
        let (address, query) = url.split_at(url.find(['?', '#']).unwrap_or(url.len()));
        let (base, placeholder) = address.rsplit_once('/')?;
        let is_passed_on = match name.strip_prefix(':') {
            Some(word) => {
                word.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
                    && placeholder.trim_end_matches('*') == name
            }
            None => name.is_empty() && matches!(placeholder, ":splat" | "$1" | "*"),
        };
        let url = format!("{base}{query}");
        (is_passed_on
            && !url.contains(placeholder.strip_suffix('*').filter(|name| !name.is_empty()).unwrap_or(placeholder)))
        .then_some(Self { path, url })
    }
}

/// Whether an address without a scheme begins with a host, as `old.example/page` does.
pub fn begins_with_host(address: &str) -> bool {
    ending_of_first_part(address).is_some_and(|ending| {
        ending.len() > 1 && ending.bytes().all(|byte| byte.is_ascii_alphabetic()) && !FILE_ENDINGS.contains(&ending)
    })
}

/// Whether a target is relative to the old site, as `/new` and `new.html` are.
pub fn is_relative(url: &str) -> bool {
    url.starts_with('/') && !url.starts_with("//")
        || ending_of_first_part(url).is_some_and(|ending| FILE_ENDINGS.contains(&ending))
}

/// Returns a target of a page on `site` as a whole address. `None` if it is one already, or begins with a host.
pub fn resolved(url: &str, site: &url::Url) -> Option<String> {
    let has_scheme = url.split(['/', '?', '#']).next().is_some_and(|first| first.contains(':'));
    (!has_scheme && !begins_with_host(url)).then(|| site.join(url).ok().map(String::from))?
}

fn ending_of_first_part(address: &str) -> Option<&str> {
    Some(address.split(['/', '?', '#', ':']).next()?.rsplit_once('.')?.1)
}

/// Finds the rows that an earlier pattern hides, in the file of a product where the first match wins. In Carom the
/// longest match wins, so importing such a row would bring it to life.
#[derive(Default)]
pub struct Shadowing {
    /// The line of each `forward_path` row so far, by host and code.
    lines: HashMap<(String, String), u64>,
}

impl Shadowing {
    /// Sets the fault of a row that is hidden, and remembers a row that can hide later ones.
    pub fn check(&mut self, row: &mut Row) {
        let Some(code) = row.get(Field::Code).filter(|_| !row.has(Field::Fault)) else { return };
        let host = row.get(Field::Domain).unwrap_or_default();
        let line_of =
            |above: &str| [host, ""].into_iter().find_map(|host| self.lines.get(&(host.to_owned(), above.to_owned())));
        let forwards = row.get(Field::ForwardPath) == Some("true") && row.get(Field::Unsupported).is_none();
        let cause = match code.match_indices('/').find_map(|(slash, _)| line_of(&code[..slash])).copied() {
            Some(line) => {
                format!("code: was never reached, since the pattern on line {line} comes first; move it above that")
            }
            None if !forwards => return,
            None if self.lines.len() == SHADOWING_PATTERNS => {
                format!("code: a file may have only {SHADOWING_PATTERNS} patterns; split it")
            }
            None => {
                self.lines.entry((host.to_owned(), code.to_owned())).or_insert(row.line);
                return;
            }
        };
        row.set(Field::Fault, &cause);
    }
}
