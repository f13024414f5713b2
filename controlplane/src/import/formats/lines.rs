//! Formats without a header: nginx maps, the `_redirects` of Netlify and Cloudflare Pages, and bare lists of addresses.

use std::io::BufRead;

use carom_link::{Target, TargetRules};

use super::{Pass, each_line};
use crate::import::ImportError;
use crate::import::record::{Field, Record};
use crate::limits::ROW_BYTES;

const NOT_ABSOLUTE: &str = "url: is a path on the old site; write the whole address";

pub fn is_address(line: &str) -> bool {
    let holds_a_second = [",http", ";http", "\thttp", ",\"http"].iter().any(|start| line.contains(start));
    !holds_a_second && Target::parse(line.trim_matches('"'), &TargetRules::default()).is_ok()
}

pub fn read_list(input: impl BufRead, pass: &mut Pass<'_>) -> Result<(), ImportError> {
    pass.traits.format = "a list of addresses";
    each_line(input, |line, text| {
        if text.starts_with('#') {
            Ok(())
        } else {
            pass.give(Record::new(line).with(Field::Url, text.trim_matches('"')))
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
    pass.traits.format = "a _redirects file";
    each_line(input, |line, text| {
        let words: Vec<_> = text.split_whitespace().take_while(|word| !word.starts_with('#')).collect();
        if words.is_empty() {
            Ok(())
        } else {
            pass.give(redirect(line, &words).unwrap_or_else(|cause| Record::faulty(line, cause, text)))
        }
    })
}

/// As Netlify reads it: the default is 301, a final slash means nothing, and the query is passed on.
fn redirect(line: u64, words: &[&str]) -> Result<Record, &'static str> {
    let (from, to, status) = match *words {
        [from, to] => (from, to, "301"),
        [from, to, status] if !to.contains('=') || is_place(to) => (from, to, status.trim_end_matches('!')),
        [_] => return Err("url: is missing"),
        _ => return Err("has conditions, which are not imported; make the link with --rule"),
    };
    let splat = from.strip_suffix("/*").map(|from| (from, to.strip_suffix("/:splat")));
    if !matches!(status, "301" | "302" | "303" | "307" | "308") {
        return Err("is a rewrite, a page or a condition, and no plain redirect");
    } else if to.starts_with('/') {
        return Err(NOT_ABSOLUTE);
    }
    let (from, to) = splat.and_then(|(from, to)| Some((from, to?))).unwrap_or((from, to));
    if from.contains('*') || from.contains("/:") {
        return Err("is a pattern; only /path/* to https://.../:splat can become a link");
    }
    let record = Record::new(line)
        .with(Field::Short, from)
        .with(Field::Url, to)
        .with(Field::RedirectStatus, if status == "303" { "302" } else { status });
    Ok(record.with(Field::ForwardQuery, "true").with(Field::ForwardPath, &splat.is_some().to_string()))
}

/// As in a file that a `map` includes.
pub fn is_nginx_entry(line: &str) -> bool {
    let entry = line.split(" #").next().unwrap_or_default().trim_end();
    entry.ends_with(';')
        && entry.contains([' ', '\t'])
        && (entry.trim_start_matches(['"', '\'']).starts_with(['/', '~']) || entry.starts_with("default "))
}

pub fn read_nginx(input: impl BufRead, pass: &mut Pass<'_>) -> Result<(), ImportError> {
    (pass.traits.format, pass.traits.ignores_case) = ("an nginx map", true);
    // For each open block, whether it is a map of paths.
    let (mut words, mut blocks, mut first_line) = (Vec::<String>::new(), Vec::new(), 0);
    each_line(input, |line, mut rest| {
        while let Some(word) = next_word(&mut rest) {
            first_line = if words.is_empty() { line } else { first_line };
            match word {
                Ok(word) if words.len() + blocks.len() < (ROW_BYTES >> 14) as usize => {
                    words.push(word);
                    continue;
                }
                Ok(_) => {
                    return Err(ImportError::Unreadable(format!("line {first_line}: the entry has no `;` at its end")));
                }
                Err('{') => {
                    blocks.push(matches!(&words[..], [map, source, _] if map == "map" && source.contains("uri")))
                }
                Err('}') if words.is_empty() => _ = blocks.pop(),
                Err(_)
                    if blocks
                        .last()
                        .copied()
                        .unwrap_or_else(|| words.first().is_some_and(|key| key.starts_with(['/', '~']))) =>
                {
                    nginx_entry(first_line, &words, pass)?
                }
                Err(_) => {}
            }
            words.clear();
        }
        Ok(())
    })?;
    if words.is_empty() {
        Ok(())
    } else {
        pass.give(Record::faulty(first_line, "has no `;` at its end", &words.join(" ")))
    }
}

fn nginx_entry(line: u64, words: &[String], pass: &mut Pass<'_>) -> Result<(), ImportError> {
    let cause = match &words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] | ["hostnames" | "volatile"] | ["default", "" | "0"] => return Ok(()),
        ["default", url] => {
            pass.traits.notes.truncate(10);
            pass.traits.notes.push(format!(
                "The map's default is left out. `carom domains edit HOST --not-found-url` can lead to {url:.200}."
            ));
            return Ok(());
        }
        ["include", _] => "includes another file; import that by itself",
        [key, _] if key.starts_with('~') => "is a regular expression, which no link can be",
        [key, _] if key.contains('?') => "code: has a query, and a link is found by its path",
        [_, url] if url.starts_with('/') => NOT_ABSOLUTE,
        [_, url] if url.trim_end_matches("$is_args$args").contains('$') => "url: has a variable",
        [key, url] => {
            let (plain, field) =
                (url.trim_end_matches("$is_args$args"), if key.starts_with('/') { Field::Code } else { Field::Short });
            return pass.give(
                Record::new(line)
                    .with(field, key)
                    .with(Field::Url, plain)
                    .with(Field::ForwardQuery, &(plain != *url).to_string()),
            );
        }
        _ => "is not one path and one address",
    };
    pass.give(Record::faulty(line, cause, &words.join(" ")))
}

/// A word, or as the error one of `;`, `{` and `}`. Quotation marks and `#` count only where a word begins.
fn next_word(rest: &mut &str) -> Option<Result<String, char>> {
    let mut chars = rest.trim_start().chars();
    let (quote, mut word) = match chars.clone().next()? {
        '#' => return None,
        mark @ (';' | '{' | '}') => {
            *rest = &chars.as_str()[1..];
            return Some(Err(mark));
        }
        '"' | '\'' => (chars.next(), String::new()),
        _ => (None, String::new()),
    };
    loop {
        *rest = chars.as_str();
        match chars.next() {
            Some('\\') if chars.as_str().starts_with(['"', '\'', '\\']) => word.extend(chars.next()),
            Some(c) if Some(c) == quote => {
                *rest = chars.as_str();
                return Some(Ok(word));
            }
            Some(c) if quote.is_some() || !(c.is_whitespace() || c == ';' || c == '{' && !word.ends_with('$')) => {
                word.push(c)
            }
            _ => return Some(Ok(word)),
        }
    }
}
