//! JSON Lines, and JSON documents of any size that hold a list of links somewhere, as the pages of APIs do.

use std::cell::Cell;
use std::fmt;
use std::io::{self, BufRead, Read};

use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use super::{Pass, each_line};
use crate::import::ImportError;
use crate::import::columns::Columns;
use crate::import::record::{Field, Record};
use crate::limits::ROW_BYTES;

/// The keys under which lists of links stand. YOURLS has `link_1`, `link_2` and so on for a list.
const LISTS: [&str; 9] =
    ["data", "links", "shortUrls", "short_urls", "urls", "items", "results", "records", "redirects"];

/// `start` is the first two lines, of which one may be broken.
pub fn read(mut input: impl BufRead, start: [&str; 2], pass: &mut Pass<'_>) -> Result<(), ImportError> {
    let is_object = |line: &str| line.starts_with('{') && serde_json::from_str::<IgnoredAny>(line).is_ok();
    let place = Place::default();
    let mut walk = Walk { pass, place: &place, columns: None, given: 0, failure: None };
    if is_object(start[0]) || start[0].starts_with("{\"") && is_object(start[1]) && !start[0].ends_with('[') {
        walk.pass.traits.format = "JSON Lines";
        return each_line(input, |line, text| {
            place.breaks.set(line - 1);
            let mut reader = serde_json::Deserializer::from_str(text);
            match ((&mut walk).deserialize(&mut reader).and_then(|()| reader.end()), walk.failure.take()) {
                (_, Some(failure)) => Err(failure),
                (Err(error), None) => walk.pass.give(Record::faulty(
                    line,
                    &format!("is no JSON object: {}", error.to_string().replace(" line 1", "")),
                    text,
                )),
                (Ok(()), None) => Ok(()),
            }
        });
    }
    walk.pass.traits.format = "JSON";
    // Pages that were saved one after another are one file, too.
    while let Some(&byte) = input.fill_buf()?.first() {
        if byte.is_ascii_whitespace() {
            Counted(&mut input, &place).read_exact(&mut [0])?;
        } else if let Err(error) =
            (&mut walk).deserialize(&mut serde_json::Deserializer::from_reader(Counted(&mut input, &place)))
        {
            let cause = error.to_string();
            let cause = cause.split(" at line ").next().unwrap_or_default();
            return Err(walk.failure.unwrap_or(ImportError::Unreadable(format!(
                "line {}: is not JSON as expected: {cause}",
                place.breaks.get() + 1
            ))));
        }
    }
    Ok(())
}

#[derive(Default)]
struct Place {
    breaks: Cell<u64>,
    /// Since the last link.
    bytes: Cell<u64>,
}

struct Counted<'a, R>(R, &'a Place);

impl<R: Read> Read for Counted<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let size_bytes = self.0.read(buffer)?;
        self.1
            .breaks
            .update(|breaks| breaks + buffer[..size_bytes].iter().filter(|&&byte| byte == b'\n').count() as u64);
        self.1.bytes.update(|bytes| bytes + size_bytes as u64);
        if self.1.bytes.get() > ROW_BYTES {
            Err(io::Error::other("an object is longer than 1 MiB"))
        } else {
            Ok(size_bytes)
        }
    }
}

struct Walk<'a, 'b> {
    pass: &'a mut Pass<'b>,
    place: &'a Place,
    /// Those of the last object, which the next is likely to share.
    columns: Option<(Vec<String>, Columns)>,
    given: u64,
    failure: Option<ImportError>,
}

impl Walk<'_, '_> {
    fn give(&mut self, line: u64, names: Vec<String>, texts: &[String]) -> Result<(), ImportError> {
        self.place.bytes.set(0);
        self.given += 1;
        if self.columns.as_ref().is_none_or(|(known, _)| *known != names) {
            let columns = Columns::new(names.iter().map(String::as_str), self.pass.options);
            if columns.has(Field::Url) {
                self.pass.adopt(&columns)?;
            }
            self.columns = Some((names, columns));
        }
        self.columns
            .iter()
            .try_for_each(|(_, columns)| self.pass.give(columns.record(line, texts.iter().map(String::as_str), false)))
    }

    fn stop_on<E: de::Error>(&mut self, outcome: Result<(), ImportError>) -> Result<(), E> {
        self.failure = outcome.err();
        self.failure.as_ref().map_or(Ok(()), |_| Err(E::custom("stopped")))
    }
}

impl<'de> DeserializeSeed<'de> for &mut Walk<'_, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        input.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Walk<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a link, or a list of links")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_str<E: de::Error>(self, url: &str) -> Result<(), E> {
        let given = self.give(self.place.breaks.get() + 1, vec!["url".into()], &[url.into()]);
        self.stop_on(given)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(&mut *self)?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        let (line, mut cells, mut is_link) = (self.place.breaks.get() + 1, (Vec::new(), Vec::new()), true);
        let given_before = self.given;
        while let Some(key) = entries.next_key::<String>()? {
            if LISTS.contains(&key.as_str())
                || key.strip_prefix("link_").is_some_and(|number| number.parse::<u64>().is_ok())
            {
                entries.next_value_seed(&mut *self)?;
                is_link = false;
            } else {
                let value: Value = entries.next_value()?;
                // An empty page of YOURLS, and what phpMyAdmin puts before a table.
                is_link &= key != "statusCode" && !(key == "type" && (value == "header" || value == "database"));
                flatten(key, value, &mut cells);
            }
        }
        // A link may have such a key, too.
        let has_target = || Columns::new(cells.0.iter().map(String::as_str), self.pass.options).has(Field::Url);
        let given = if is_link || self.given == given_before && has_target() {
            self.give(line, cells.0, &cells.1)
        } else {
            Ok(())
        };
        self.stop_on(given)
    }
}

fn flatten(key: String, value: Value, cells: &mut (Vec<String>, Vec<String>)) {
    let inner = |object: &Value, names: &[&str]| {
        names.iter().find_map(|name| object[name].as_str()).unwrap_or_default().to_owned()
    };
    let text = match (key.as_str(), value) {
        (_, Value::Null) => String::new(),
        (_, Value::String(text)) => text,
        ("meta" | "deviceLongUrls", Value::Object(inner)) => {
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
