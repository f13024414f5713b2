//! The redirects in Apache's settings or an `.htaccess`: those of mod_alias, and the plain ones of mod_rewrite.

use std::io::{self, BufRead};

use carom_link::MAX_PREFIX_SEGMENTS;
use carom_model::limits::ROW_BYTES;

use super::apache_sections::Sections;
use super::products::Product;
use super::{Pass, each_line};
use crate::events::ImportError;
use crate::row::{Field, Row};

const DIRECTIVES: [&str; 5] = ["redirect", "redirectpermanent", "redirecttemp", "redirectmatch", "rewriterule"];

/// What stands within one of these holds only for some requests.
const CONDITIONAL: [&str; 9] =
    ["if", "elseif", "else", "location", "locationmatch", "files", "filesmatch", "limit", "limitexcept"];

const HAS_CONDITION: &str = "has a condition, which is not imported; write the old addresses into a table";
const NO_REDIRECT: &str = "is a rewrite or a page, and no plain redirect";

pub fn is_directive(line: &str) -> bool {
    let words = words_of(line);
    words.len() > 2
        && DIRECTIVES.contains(&words[0].to_lowercase().as_str())
        && words[1..].iter().any(|word| word.contains(['/', '^']) || *word == "\\")
}

fn words_of(line: &str) -> Vec<&str> {
    let parts = line.split('"').enumerate();
    let words = parts.flat_map(|(at, part)| if at % 2 == 1 { vec![part] } else { part.split_whitespace().collect() });
    words.take_while(|word| !word.starts_with('#')).collect()
}

/// A setting holds for its whole section, wherever it stands there. So the file is read twice.
pub fn read<R: BufRead>(open: impl Fn() -> io::Result<R>, pass: &mut Pass<'_>) -> Result<(), ImportError> {
    (pass.info.format, pass.product) = ("Apache's redirects", Some(Product::Apache));
    let mut sections = Sections::default();
    each_directive(open()?, |line, _, name, arguments| sections.gather(line, name, arguments))?;
    sections.rewind();
    let (mut open_conditions, mut has_rewrite_condition) = (0_u32, false);
    each_directive(open()?, |line, text, name, arguments| {
        let is_conditional = |mark: &str| name.strip_prefix(mark).is_some_and(|name| CONDITIONAL.contains(&name));
        let row = match (name, arguments) {
            _ if !DIRECTIVES.contains(&name) => {
                open_conditions =
                    (open_conditions + u32::from(is_conditional("<"))).saturating_sub(is_conditional("</").into());
                has_rewrite_condition |= name == "rewritecond";
                sections.follow(name);
                return Ok(());
            }
            ("rewriterule", _) if std::mem::take(&mut has_rewrite_condition) => Err(HAS_CONDITION),
            ("rewriterule", _) if sections.is_rewriting_off() => Err("was never used, because of `RewriteEngine Off`"),
            _ if open_conditions > 0 => Err(HAS_CONDITION),
            ("rewriterule", [pattern, url, flags @ ..]) => sections
                .beneath_base(pattern, url)
                .and_then(|(pattern, url)| rewrite(line, &pattern, &url, &flags.concat().to_lowercase())),
            ("redirectmatch", [pattern, url]) => matching(line, pattern, url, "temp"),
            ("redirectmatch", [status, pattern, url]) => matching(line, pattern, url, status),
            ("redirectpermanent", [path, url]) => prefix(line, path, url, "permanent"),
            ("redirect" | "redirecttemp", [path, url]) if path.starts_with('/') => prefix(line, path, url, "temp"),
            ("redirect", [status, path, url]) => prefix(line, path, url, status),
            _ => Err(NO_REDIRECT),
        };
        pass.push(match (row, sections.host()) {
            (Ok(row), Some(host)) => row.with(Field::Domain, host),
            (Ok(row), None) => row,
            (Err(cause), _) => Row::faulty(line, cause, text),
        })
    })
}

/// Calls `each` with every directive's first line, its text, its name in lower case and its arguments.
fn each_directive(
    input: impl BufRead,
    mut each: impl FnMut(u64, &str, &str, &[&str]) -> Result<(), ImportError>,
) -> Result<(), ImportError> {
    let mut split = |line: u64, text: &str| match words_of(text).split_first() {
        Some((name, arguments)) => each(line, text, &name.trim_end_matches('>').to_lowercase(), arguments),
        None => Ok(()),
    };
    let (mut whole, mut first_line) = (String::new(), 0);
    each_line(input, |line, text| {
        first_line = if whole.is_empty() { line } else { first_line };
        // A backslash continues the directive on the next line.
        let continued = text.strip_suffix('\\');
        whole.push_str(continued.unwrap_or(text));
        if whole.len() as u64 > ROW_BYTES {
            return Err(ImportError::Unreadable(format!("line {first_line}: is longer than 1 MiB")));
        } else if continued.is_some() {
            whole.push(' ');
            return Ok(());
        }
        split(first_line, &std::mem::take(&mut whole))
    })?;
    split(first_line, &whole)
}

fn redirect(line: u64, path: &str, url: &str, status: &str) -> Result<Row, &'static str> {
    let status = match status.to_lowercase().as_str() {
        "permanent" | "301" => "301",
        "temp" | "seeother" | "302" | "303" => "302",
        "307" | "308" => status,
        _ => return Err(NO_REDIRECT),
    };
    let path = format!("/{}", path.trim_start_matches('/'));
    Ok(Row::new(line).with(Field::Short, &path).with(Field::Url, url).with(Field::RedirectStatus, status))
}

/// `Redirect` also takes all that is beneath its path, and passes the rest on.
fn prefix(line: u64, path: &str, url: &str, status: &str) -> Result<Row, &'static str> {
    if path == "/" {
        return Err("moves the whole site; set the domain's --root-url, and a --not-found-url that ends with /{path}");
    }
    let forwards = path.trim_matches('/').split('/').count() <= MAX_PREFIX_SEGMENTS && !path.contains('?');
    Ok(redirect(line, path, url, status)?.with(Field::ForwardPath, if forwards { "true" } else { "false" }))
}

/// Takes an expression that matches one whole path, or all that is beneath one.
fn matching(line: u64, pattern: &str, url: &str, status: &str) -> Result<Row, &'static str> {
    let whole =
        pattern.strip_prefix('^').and_then(|rest| rest.strip_suffix('$').or(rest.ends_with("(.*)").then_some(rest)));
    let path =
        whole.map(|path| path.strip_prefix("/?").unwrap_or(path)).map(|path| path.strip_suffix("/?").unwrap_or(path));
    let is_literal = |path: &&str| !path.trim_end_matches("(.*)").contains(['?', '+', '(', '|']);
    let path = path.filter(is_literal).ok_or("code: is a pattern; only ^/path$ and ^/path/(.*)$ can become a link")?;
    if url.contains("%{") {
        return Err("url: has a variable");
    }
    let path = path.replace("\\.", ".").replace("\\-", "-").replace("\\/", "/");
    Ok(redirect(line, &path, url, status)?.with(Field::ForwardPath, "false"))
}

fn rewrite(line: u64, pattern: &str, url: &str, flags: &str) -> Result<Row, &'static str> {
    let flags: Vec<_> =
        flags.trim_matches(['[', ']']).split(',').map(|flag| flag.split_once('=').unwrap_or((flag, "temp"))).collect();
    let flag = |names: [&str; 2]| flags.iter().find(|flag| names.contains(&flag.0)).map(|flag| flag.1);
    let status = flag(["r", "redirect"]).or(url.contains("://").then_some("temp"));
    let status = status.filter(|_| flag(["p", "proxy"]).is_none()).ok_or(NO_REDIRECT)?;
    let mut row = matching(line, pattern, url.trim_end_matches('?'), status)?;
    if flag(["qsa", "qsappend"]).is_some() {
        row.set(Field::ForwardQuery, "true");
    } else if flag(["qsd", "qsdiscard"]).is_some() || url.ends_with('?') {
        row.set(Field::ForwardQuery, "false");
    }
    Ok(if flag(["nc", "nocase"]).is_some() { row.with(Field::IgnoreCase, "true") } else { row })
}
