//! The entries of nginx's `map`, and the directive that redirects by them.

use std::io::{self, BufRead};

use hashbrown::{HashMap, HashSet};

use super::{Pass, each_line};
use crate::events::ImportError;
use crate::row::{Field, Row};

/// The limit on a statement's words and the blocks around it, together. Going beyond it means that a `;` is missing.
const STATEMENT_WORDS: usize = 64;

/// How many `return` and `rewrite` directives are remembered, to find the status that goes with a map. As many
/// variables of other directives are.
const REDIRECTS: usize = 1000;

/// The directives that serve a request from elsewhere without a redirect, beside those like `proxy_pass`.
const SERVING: [&str; 4] = ["root", "alias", "try_files", "rewrite"];

/// What a target ends with to pass the visitor's query on.
const QUERY: &str = "$is_args$args";

/// What the source of a map may consist of, if it looks only at the address.
const HOST_AND_PATH: &str = "$scheme:// $http_host $host $server_name $request_uri $document_uri $uri";

/// Where a statement stands.
enum Block {
    /// `variable` is the one that it sets.
    Map {
        variable: String,
        is_by_path_alone: bool,
    },
    Other,
}

/// How a `return` or a `rewrite` uses a map's variable.
struct Redirect {
    status: String,
    forwards_query: bool,
}

enum Statement<'a> {
    Whole {
        words: &'a [&'a str],
        block: Option<&'a Block>,
    },
    /// The file ends before its `;`.
    Cut(String),
}

/// Whether the line is an entry of a map, which is how a file that a `map` includes begins.
pub fn is_entry(line: &str) -> bool {
    let entry = line.split(" #").next().unwrap_or_default().trim_end();
    entry.ends_with(';')
        && entry.contains([' ', '\t'])
        && (entry.trim_start_matches(['"', '\'']).starts_with(['/', '~']) || entry.starts_with("default "))
}

pub fn begins_map(line: &str) -> bool {
    let mut words = line.split_whitespace();
    words.next() == Some("map")
        && words.next().is_some_and(|source| source.trim_start_matches(['"', '\'']).starts_with('$'))
}

/// Whether the line has a `return` or a `rewrite` that redirects.
pub fn has_redirect(line: &str) -> bool {
    let line = if line.starts_with('#') { "" } else { line };
    let statements = line.split_inclusive([';', '{']).filter_map(|statement| statement.strip_suffix(';'));
    statements.map(|one| one.split_whitespace().collect::<Vec<_>>()).any(|words| Redirect::of(&words).is_some())
}

/// The redirect usually stands below its map, so the file is read twice.
pub fn read<R: BufRead>(open: impl Fn() -> io::Result<R>, pass: &mut Pass<'_>) -> Result<(), ImportError> {
    (pass.info.format, pass.info.ignores_case) = ("an nginx map", true);
    let (mut redirects, mut used_otherwise) = (HashMap::new(), HashSet::new());
    each_statement(open()?, |_, statement| {
        let Statement::Whole { words, .. } = statement else { return Ok(()) };
        match Redirect::of(words) {
            Some((target, redirect)) if redirects.len() < REDIRECTS => {
                _ = redirects.insert(target.to_owned(), redirect)
            }
            None if words.first().is_some_and(|name| name.ends_with("_pass") || SERVING.contains(name))
                && used_otherwise.len() < REDIRECTS =>
            {
                used_otherwise.extend(words.iter().flat_map(|word| variables(word)))
            }
            _ => {}
        }
        Ok(())
    })?;
    redirects.keys().flat_map(|target| variables(target)).for_each(|name| _ = used_otherwise.remove(&name));
    each_statement(open()?, |line, statement| match statement {
        Statement::Cut(text) => pass.push(Row::faulty(line, "has no `;` at its end", &text)),
        // Such a map may hold the addresses of backends, which must not become public.
        Statement::Whole { words, block: Some(Block::Map { variable, .. }) } if used_otherwise.contains(variable) => {
            let cause = "is in a map that no `return` or `rewrite` redirects by; import that map by itself if one does";
            if matches!(words, [key, _] if *key != "default") {
                pass.push(Row::faulty(line, cause, &words.join(" ")))
            } else {
                Ok(())
            }
        }
        Statement::Whole { words, block: Some(Block::Map { variable, is_by_path_alone }) } => {
            entry(line, words, redirects.get(variable), *is_by_path_alone, pass)
        }
        Statement::Whole { words: words @ [key, ..], block: None } if key.starts_with(['/', '~']) => {
            entry(line, words, None, true, pass)
        }
        Statement::Whole { words, .. } => match Redirect::of(words) {
            // A target with a variable is a map's, or moves a whole site to another scheme or host.
            Some((target, _)) if !target.starts_with('$') && !target.ends_with("$request_uri") => {
                pass.push(Row::faulty(line, "is a redirect outside the map; give it an entry there", &words.join(" ")))
            }
            _ => Ok(()),
        },
    })
}

/// Each with its `$`.
fn variables(word: &str) -> impl Iterator<Item = String> {
    let names = word.split('$').skip(1).map(|rest| rest.trim_start_matches('{'));
    names
        .filter_map(|rest| rest.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next())
        .map(|name| format!("${name}"))
}

impl Redirect {
    /// Returns the directive's target, and how it redirects there.
    fn of<'a>(words: &[&'a str]) -> Option<(&'a str, Self)> {
        let (target, status, forwards_query) = match *words {
            ["return", status, target] if status.starts_with("30") => (target, status, target.ends_with(QUERY)),
            ["return", target] if target.contains("://") => (target, "302", target.ends_with(QUERY)),
            // A rewrite passes the query on, unless its target ends with a question mark.
            ["rewrite", _, target, "permanent"] => (target, "301", !target.ends_with('?')),
            ["rewrite", _, target, "redirect"] => (target, "302", !target.ends_with('?')),
            _ => return None,
        };
        let status = if status == "303" { "302" } else { status };
        Some((target.trim_end_matches('?').trim_end_matches(QUERY), Self { status: status.into(), forwards_query }))
    }
}

fn entry(
    line: u64,
    words: &[&str],
    redirect: Option<&Redirect>,
    is_by_path_alone: bool,
    pass: &mut Pass<'_>,
) -> Result<(), ImportError> {
    let cause = match *words {
        [] | ["hostnames" | "volatile"] | ["default", "" | "0"] => return Ok(()),
        ["default", url] => {
            pass.info.notes.truncate(10);
            pass.info.notes.push(format!(
                "The map's default is left out. `carom domains edit HOST --not-found-url` can lead to {url:.200}."
            ));
            return Ok(());
        }
        ["include", _] => "includes another file; import that by itself",
        [key, _] if key.starts_with('~') => "is a regular expression, which no link can be",
        [_, _] if !is_by_path_alone => "is in a map that looks at more than the host and the path",
        [_, url] if url.trim_end_matches(QUERY).contains('$') => "url: has a variable",
        [key, url] => {
            let forwards_query = url.ends_with(QUERY) || redirect.is_some_and(|redirect| redirect.forwards_query);
            let mut row = Row::new(line)
                .with(if key.starts_with('/') { Field::Code } else { Field::Short }, key)
                .with(Field::Url, url.trim_end_matches(QUERY))
                .with(Field::ForwardQuery, &forwards_query.to_string());
            redirect.into_iter().for_each(|redirect| row.set(Field::RedirectStatus, &redirect.status));
            return pass.push(row);
        }
        _ => "is not one path and one address",
    };
    pass.push(Row::faulty(line, cause, &words.join(" ")))
}

impl Block {
    /// `words` stand before its `{`.
    fn of(words: &[String]) -> Self {
        match words {
            [map, source, variable] if map == "map" && source.contains("uri") => {
                let parts = HOST_AND_PATH.split(' ').chain([QUERY]);
                let rest = parts.fold(source.replace(['{', '}'], ""), |rest, part| rest.replace(part, ""));
                Self::Map { variable: variable.clone(), is_by_path_alone: rest.is_empty() }
            }
            _ => Self::Other,
        }
    }
}

/// Calls `each` with every statement and the number of its first line.
fn each_statement(
    input: impl BufRead,
    mut each: impl FnMut(u64, Statement<'_>) -> Result<(), ImportError>,
) -> Result<(), ImportError> {
    let (mut words, mut blocks, mut first_line) = (Vec::<String>::new(), Vec::new(), 0);
    each_line(input, |line, mut rest| {
        while let Some(token) = next_token(&mut rest) {
            first_line = if words.is_empty() { line } else { first_line };
            match token {
                _ if words.len() + blocks.len() > STATEMENT_WORDS => {
                    return Err(ImportError::Unreadable(format!("line {first_line}: the entry has no `;` at its end")));
                }
                Token::Word(word) => {
                    words.push(word);
                    continue;
                }
                Token::Mark('{') => blocks.push(Block::of(&words)),
                Token::Mark('}') if words.is_empty() => _ = blocks.pop(),
                Token::Mark(_) => {
                    let words: Vec<_> = words.iter().map(String::as_str).collect();
                    each(first_line, Statement::Whole { words: &words, block: blocks.last() })?
                }
            }
            words.clear();
        }
        Ok(())
    })?;
    if words.is_empty() { Ok(()) } else { each(first_line, Statement::Cut(words.join(" "))) }
}

enum Token {
    Word(String),
    /// One of `;`, `{` and `}`.
    Mark(char),
}

/// Takes the next token off a line. Quotation marks and `#` count only where a word begins.
fn next_token(rest: &mut &str) -> Option<Token> {
    let mut chars = rest.trim_start().chars();
    let (quote, mut word) = match chars.clone().next()? {
        '#' => return None,
        mark @ (';' | '{' | '}') => {
            *rest = &chars.as_str()[1..];
            return Some(Token::Mark(mark));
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
                return Some(Token::Word(word));
            }
            Some(c) if quote.is_some() || !(c.is_whitespace() || c == ';' || c == '{' && !word.ends_with('$')) => {
                word.push(c)
            }
            _ => return Some(Token::Word(word)),
        }
    }
}
