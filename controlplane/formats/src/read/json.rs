//! JSON Lines, and JSON documents of any size that hold a list of links somewhere, as the pages of APIs do.

use std::cell::Cell;
use std::fmt;
use std::io::{self, BufRead, Read};

use carom_model::limits::ROW_BYTES;
use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use super::columns::Columns;
use super::products::Product;
use super::{Pass, each_line};
use crate::events::ImportError;
use crate::options::ImportOptions;
use crate::row::paths::begins_with_host;
use crate::row::{Field, Row};

/// The keys under which lists of links stand. YOURLS has `link_1`, `link_2` and so on for a list.
const LISTS: [&str; 12] = [
    "result",
    "redirect_maps",
    "hosting",
    "data",
    "links",
    "shortUrls",
    "short_urls",
    "urls",
    "items",
    "results",
    "records",
    "redirects",
];

/// The parts of a web host's settings that look like redirects, and are none.
const NO_REDIRECTS: [&str; 3] = ["rewrites", "routes", "bulkRedirectsPath"];

/// An object with this many members is judged by them, so that a map of any size can be read as a stream.
const DECIDING_MEMBERS: usize = 200;

/// The keys of the links to an API's other pages.
const PAGING: [&str; 6] = ["self", "first", "last", "prev", "previous", "next"];

/// Whether a file with this first line is JSON. A table's title, such as `[Draft] Links`, may begin with a bracket, too.
pub fn is_start(line: &str) -> bool {
    let Some(rest) = line.strip_prefix(['{', '[']).map(str::trim_start) else { return false };
    // What is broken further on gets the parser's own message.
    rest.is_empty()
        || rest.starts_with(['{', '[', '"', '\'', '}', ']', '/'])
        || line.starts_with('{') && rest.contains(':')
}

/// `start` is the first two lines, of which one may be broken.
pub fn read(mut input: impl BufRead, start: [&str; 2], pass: &mut Pass<'_>) -> Result<(), ImportError> {
    let is_object = |line: &str| line.starts_with('{') && serde_json::from_str::<IgnoredAny>(line).is_ok();
    let place = Place::default();
    let mut walk = Walk { pass, place: &place, columns: None, host: None, rows: 0, failure: None };
    if is_object(start[0]) || start[0].starts_with("{\"") && is_object(start[1]) && !start[0].ends_with('[') {
        walk.pass.info.format = "JSON Lines";
        let position = if start[1].is_empty() { Position::Document } else { Position::Item };
        return each_line(input, |line, text| {
            place.breaks.set(line - 1);
            let mut reader = serde_json::Deserializer::from_str(text);
            match (At(&mut walk, position).deserialize(&mut reader).and_then(|_| reader.end()), walk.failure.take()) {
                (_, Some(failure)) => Err(failure),
                (Err(error), None) => {
                    let cause = format!("is no JSON object: {}", error.to_string().replace(" line 1", ""));
                    walk.pass.push(Row::faulty(line, &cause, text))
                }
                (Ok(()), None) => Ok(()),
            }
        });
    }
    walk.pass.info.format = "JSON";
    // Pages that were saved one after another are one file, too.
    while let Some(&byte) = input.fill_buf()?.first() {
        if byte.is_ascii_whitespace() {
            Counted(&mut input, &place).read_exact(&mut [0])?;
        } else if b"`#/".contains(&byte) {
            // A code fence, or a comment outside the document.
            input.skip_until(b'\n')?;
            place.breaks.update(|breaks| breaks + 1);
        } else if let Err(error) = At(&mut walk, Position::Document)
            .deserialize(&mut serde_json::Deserializer::from_reader(Counted(&mut input, &place)))
        {
            let (line, cause) = (place.breaks.get() + 1, error.to_string());
            let cause = cause.split(" at line ").next().unwrap_or_default();
            let unreadable = ImportError::Unreadable(format!("line {line}: is not JSON as expected: {cause}"));
            return Err(walk.failure.unwrap_or(unreadable));
        }
    }
    Ok(())
}

/// How far the input has been read.
#[derive(Default)]
struct Place {
    /// The number of line breaks so far.
    breaks: Cell<u64>,
    /// The bytes that have been read since the last link.
    bytes: Cell<u64>,
}

/// Keeps a [`Place`] up to date, and fails when one link is longer than a row may be.
struct Counted<'a, R>(R, &'a Place);

impl<R: Read> Read for Counted<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let size_bytes = self.0.read(buffer)?;
        let new_breaks = buffer[..size_bytes].iter().filter(|&&byte| byte == b'\n').count() as u64;
        self.1.breaks.update(|breaks| breaks + new_breaks);
        self.1.bytes.update(|bytes| bytes + size_bytes as u64);
        if self.1.bytes.get() > ROW_BYTES {
            Err(io::Error::other("an object is longer than 1 MiB"))
        } else {
            Ok(size_bytes)
        }
    }
}

/// The state of a walk through nested JSON values in search of links.
struct Walk<'a, 'b> {
    pass: &'a mut Pass<'b>,
    place: &'a Place,
    /// The keys of the last object and what they stand for. The next object is likely to have the same.
    columns: Option<(Vec<String>, Columns)>,
    /// The web host whose settings file this is, if the enclosing keys show that.
    host: Option<Product>,
    rows: u64,
    /// The error that has stopped the walk. Serde can only pass its own errors up.
    failure: Option<ImportError>,
}

impl Walk<'_, '_> {
    fn push(&mut self, line: u64, names: Vec<String>, texts: &[String]) -> Result<(), ImportError> {
        self.place.bytes.set(0);
        self.rows += 1;
        if self.columns.as_ref().is_none_or(|(known, _)| *known != names) {
            let mut columns = Columns::new(names.iter().map(String::as_str), self.pass.options);
            let has = |wanted: &str| names.iter().any(|name| name == wanted);
            // Vercel's bulk redirects have the same keys and these two, and other defaults.
            let is_bulk = has("caseSensitive") || has("preserveQueryParams");
            if has("destination") && (has("source") || has("regex")) && !is_bulk {
                columns.product = self.host.or(has("permanent").then_some(Product::Vercel));
            }
            self.pass.product = None;
            if columns.has(Field::Url) {
                self.pass.use_columns(&columns)?;
            }
            self.columns = Some((names, columns));
        }
        let row = self.columns.as_ref().map(|(_, columns)| columns.row(line, texts.iter().map(String::as_str), false));
        row.map_or(Ok(()), |row| self.pass.push(row))
    }

    fn push_mapped(&mut self, Member { line, key, value }: Member) -> Result<(), ImportError> {
        let mut cells = (Vec::new(), Vec::new());
        match value {
            Value::Object(link) => link.into_iter().for_each(|(key, value)| flatten(key, value, &mut cells)),
            url => flatten("url".into(), url, &mut cells),
        }
        let names_itself = cells.0.len() > 1 && {
            let columns = Columns::new(cells.0.iter().map(String::as_str), self.pass.options);
            columns.has(Field::Code) || columns.has(Field::Short)
        };
        if !names_itself {
            flatten("from".into(), key.into(), &mut cells);
        }
        self.pass.info.format = "a JSON map of codes";
        self.push(line, cells.0, &cells.1)
    }

    /// An object is a link, unless it has turned out to hold a list. A link may have the key of a list, too.
    fn push_object(&mut self, line: u64, members: Vec<Member>, contents: Contents) -> Result<(), ImportError> {
        let (mut cells, mut is_link) = ((Vec::new(), Vec::new()), contents == Contents::NoList);
        for Member { key, value, .. } in members {
            // An empty page of YOURLS, and what phpMyAdmin puts before a table.
            is_link &= key != "statusCode" && !(key == "type" && (value == "header" || value == "database"));
            if NO_REDIRECTS.contains(&key.as_str()) {
                self.pass.note_unused(&key);
            }
            flatten(key, value, &mut cells);
        }
        let has_target = || Columns::new(cells.0.iter().map(String::as_str), self.pass.options).has(Field::Url);
        if is_link || contents != Contents::Links && has_target() { self.push(line, cells.0, &cells.1) } else { Ok(()) }
    }

    fn stop_on<E: de::Error>(&mut self, outcome: Result<(), ImportError>) -> Result<(), E> {
        self.failure = outcome.err();
        self.failure.as_ref().map_or(Ok(()), |_| Err(E::custom("stopped")))
    }
}

/// What an object has held under the keys in [`LISTS`].
#[derive(Clone, Copy, PartialEq)]
enum Contents {
    NoList,
    EmptyList,
    Links,
}

#[derive(Clone, Copy, PartialEq)]
enum Position {
    Document,
    /// In a list, or one of several lines.
    Item,
    /// In a list that is itself in a list.
    Cell,
    /// Under a key in [`LISTS`].
    Member,
}

/// Reads one value at this position. It returns a text that is not a link by itself, such as one half of a pair.
struct At<'w, 'a, 'b>(&'w mut Walk<'a, 'b>, Position);

impl<'de> DeserializeSeed<'de> for At<'_, '_, '_> {
    type Value = Option<String>;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<Option<String>, D::Error> {
        input.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for At<'_, '_, '_> {
    type Value = Option<String>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a link, or a list of links")
    }

    fn visit_unit<E>(self) -> Result<Option<String>, E> {
        Ok(None)
    }

    /// A count may stand under the name of what it counts.
    fn visit_u64<E: de::Error>(self, count: u64) -> Result<Option<String>, E> {
        self.visit_str(&count.to_string())
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Option<String>, E> {
        let At(walk, position) = self;
        if matches!(position, Position::Member | Position::Cell) {
            return Ok(Some(text.into()));
        }
        let pushed = walk.push(walk.place.breaks.get() + 1, vec!["url".into()], &[text.into()]);
        walk.stop_on(pushed).map(|()| None)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Option<String>, A::Error> {
        let At(walk, position) = self;
        let (inner, mut texts) = (if position == Position::Item { Position::Cell } else { Position::Item }, Vec::new());
        while let Some(text) = items.next_element_seed(At(&mut *walk, inner))? {
            texts.extend(text);
        }
        let line = walk.place.breaks.get() + 1;
        let pushed = match texts.len() {
            0 => Ok(()),
            2 => walk.push(line, vec!["from".into(), "url".into()], &texts),
            _ => walk.pass.push(Row::faulty(line, "is a list, but not of one code and one address", &texts.join(" "))),
        };
        walk.stop_on(pushed).map(|()| None)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Option<String>, A::Error> {
        let At(walk, position) = self;
        let (first_line, rows_before) = (walk.place.breaks.get() + 1, walk.rows);
        let (mut members, mut contents, mut is_map) = (Vec::new(), Contents::NoList, false);
        let (options, may_be_map) = (walk.pass.options, |contents| {
            matches!(position, Position::Document | Position::Member) && contents == Contents::NoList
        });
        while let Some(key) = entries.next_key::<String>()? {
            let line = walk.place.breaks.get() + 1;
            let is_list = LISTS.contains(&key.as_str())
                || key.strip_prefix("link_").is_some_and(|number| number.parse::<u64>().is_ok());
            let value = if is_list && !is_map {
                let outer = walk.host;
                walk.host = match key.as_str() {
                    "hosting" => Some(Product::Firebase),
                    "redirects" => outer.or(Some(Product::Vercel)),
                    _ => outer,
                };
                let text = entries.next_value_seed(At(&mut *walk, Position::Member))?;
                walk.host = outer;
                let Some(text) = text else {
                    contents = if walk.rows == rows_before { Contents::EmptyList } else { Contents::Links };
                    continue;
                };
                text.into()
            } else {
                entries.next_value::<Value>()?
            };
            if key != "$schema" {
                members.push(Member { line, key, value });
            }
            is_map |= members.len() == DECIDING_MEMBERS && may_be_map(contents) && is_code_map(&members, options);
            if is_map {
                let pushed = members.drain(..).try_for_each(|member| walk.push_mapped(member));
                walk.stop_on::<A::Error>(pushed)?;
            }
        }
        let pushed = if is_map || position == Position::Member && is_paging(&members) {
            Ok(())
        } else if may_be_map(contents) && is_code_map(&members, options) {
            members.into_iter().try_for_each(|member| walk.push_mapped(member))
        } else {
            walk.push_object(first_line, members, contents)
        };
        walk.stop_on(pushed).map(|()| None)
    }
}

fn flatten(key: String, value: Value, cells: &mut (Vec<String>, Vec<String>)) {
    let inner = |object: &Value, names: &[&str]| {
        names.iter().find_map(|name| object[name].as_str()).unwrap_or_default().to_owned()
    };
    let text = match (key.as_str(), value) {
        (_, Value::Null) => String::new(),
        (_, Value::String(text)) => text,
        ("meta" | "deviceLongUrls" | "redirect", Value::Object(inner)) => {
            return inner.into_iter().for_each(|(key, value)| flatten(key, value, cells));
        }
        ("visitsSummary", mut summary @ Value::Object(_)) => {
            return flatten("clicks".into(), summary["total"].take(), cells);
        }
        ("domain", object @ Value::Object(_)) => inner(&object, &["fullName", "authority", "slug"]),
        ("link", object @ Value::Object(_)) => inner(&object, &["url", "link"]),
        ("custom_bitlinks", Value::Array(links)) => {
            links.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" ")
        }
        (_, other) => other.to_string(),
    };
    cells.0.push(key);
    cells.1.push(text);
}

struct Member {
    line: u64,
    key: String,
    value: Value,
}

fn is_paging(members: &[Member]) -> bool {
    members.iter().all(|member| PAGING.contains(&member.key.as_str()))
}

/// Tells an object that maps codes to targets, like `{"menu": "https://…"}`, from one that is a single link.
/// Codes such as `link` and `source` are also names of fields, so it is the values that show which kind an object is.
fn is_code_map(members: &[Member], options: &ImportOptions) -> bool {
    let leads_somewhere = |value: &Value| match value {
        Value::String(text) => text.contains("://") || begins_with_host(text) && !text.contains(' '),
        Value::Object(link) => Columns::new(link.keys().map(String::as_str), options).has(Field::Url),
        _ => false,
    };
    let columns = Columns::new(members.iter().map(|member| member.key.as_str()), options);
    let (mut targets, mut has_stray_target, mut names_itself) = (0, false, false);
    for (member, field) in members.iter().zip(columns.fields()) {
        let is_target = leads_somewhere(&member.value);
        targets += usize::from(is_target);
        match field {
            Some(Field::Code) => names_itself |= !member.value.as_str().is_some_and(|code| code.contains("://")),
            Some(Field::Short) => names_itself |= member.key.starts_with("short"),
            Some(
                Field::Url
                | Field::Domain
                | Field::Ios
                | Field::Android
                | Field::Desktop
                | Field::ExpiredUrl
                | Field::CardImageUrl
                | Field::Card
                | Field::Metadata,
            ) => {}
            _ => has_stray_target |= is_target && member.value.as_str().is_none_or(|text| text.contains("://")),
        }
    }
    if columns.has(Field::Url) {
        2 * targets > members.len() && (has_stray_target && !names_itself || members.len() >= DECIDING_MEMBERS)
    } else {
        targets > 0 && 2 * targets >= members.len() && !names_itself || 2 * targets > members.len()
    }
}
