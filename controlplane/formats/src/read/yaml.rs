//! YAML, which may have any shape that JSON may.

use std::fmt;
use std::io::Read;

use carom_model::limits::YAML_BYTES;
use serde::de::{Deserialize, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_yaml_ng::Value;

use super::{Pass, json};
use crate::events::ImportError;

/// A line with one of these may be a row of a table.
const SEPARATORS: [char; 4] = [',', ';', '\t', ' '];

/// Whether a file is YAML, by its first two lines that say anything. A key's value may stand on a line of its own.
pub fn is_start(first: &str, second: Option<&str>) -> bool {
    let has_value_below = first.ends_with(':') && second.is_some_and(|value| !value.contains(SEPARATORS));
    first.starts_with("%YAML") || is_line(first) && (has_value_below || second.is_none_or(is_line))
}

/// Whether a line is an item of a list, a key, or the start of a document.
fn is_line(line: &str) -> bool {
    let is_quoted = |key: &str| ['"', '\''].iter().any(|&mark| key.starts_with(mark) && key.ends_with(mark));
    let key = line.split_once(": ").map(|parts| parts.0).or(line.strip_suffix(':'));
    ["---", "-"].contains(&line)
        || ["- ", "--- #"].iter().any(|start| line.starts_with(start))
        || key.is_some_and(|key| is_quoted(key) || !(key.contains(SEPARATORS) || key.contains('{')))
}

/// Finds the line of each target in turn, since the parser gives no places.
pub struct Places {
    text: String,
    offset: usize,
    line: u64,
}

impl Places {
    pub fn line_of(&mut self, url: &str) -> u64 {
        if let Some(at) = self.text[self.offset..].find(url) {
            self.line += self.text[self.offset..][..at].matches('\n').count() as u64;
            self.offset += at + url.len();
        }
        self.line
    }
}

pub fn read(input: impl Read, pass: &mut Pass<'_>) -> Result<(), ImportError> {
    let mut text = String::new();
    if input.take(YAML_BYTES + 1).read_to_string(&mut text)? as u64 > YAML_BYTES {
        return Err(ImportError::Unreadable(format!(
            "YAML may have {} MiB; split it, or save it as JSON",
            YAML_BYTES >> 20
        )));
    }
    text = text.lines().flat_map(|line| [if line.starts_with("```") { "" } else { line }, "\n"]).collect();
    let mut documents = Vec::new();
    for (document, again) in
        serde_yaml_ng::Deserializer::from_str(&text).zip(serde_yaml_ng::Deserializer::from_str(&text))
    {
        let unreadable =
            |error: &dyn std::fmt::Display| ImportError::Unreadable(format!("is not YAML as expected: {error}"));
        let mut value = Value::deserialize(document).map_err(|error| unreadable(&error))?;
        Respelling(&mut value).deserialize(again).map_err(|error| unreadable(&error))?;
        value.apply_merge().map_err(|error| unreadable(&error))?;
        serde_json::to_writer_pretty(&mut documents, &value).map_err(|error| unreadable(&error))?;
        documents.push(b'\n');
    }
    pass.places = Some(Places { text, offset: 0, line: 1 });
    json::read(&documents[..], ["", ""], pass)?;
    pass.info.format = "YAML";
    Ok(())
}

/// Reads a value a second time, and makes text of each number that is not written in the plain way. A code or a reference
/// such as `1.10`, `1e3` or `+4930123` must keep its spelling, which the parser gives only when it is asked for text.
struct Respelling<'a>(&'a mut Value);

impl Respelling<'_> {
    /// Replaces the value with the text that was written, if that differs from its `plain` spelling.
    fn make_text_unless_plain<'de, D: Deserializer<'de>>(self, plain: &str, source: D) -> Result<(), D::Error> {
        let written = String::deserialize(source)?;
        if written != plain {
            *self.0 = written.into();
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Respelling<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, source: D) -> Result<(), D::Error> {
        match self.0 {
            Value::Number(number) => {
                let plain = number.to_string();
                self.make_text_unless_plain(&plain, source)
            }
            Value::Bool(truth) => {
                let plain = truth.to_string();
                self.make_text_unless_plain(&plain, source)
            }
            Value::Sequence(_) | Value::Mapping(_) => source.deserialize_any(self),
            _ => IgnoredAny::deserialize(source).map(drop),
        }
    }
}

impl<'de> Visitor<'de> for Respelling<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list or a mapping")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let mut known = self.0.as_sequence_mut().into_iter().flatten();
        known.try_for_each(|item| items.next_element_seed(Respelling(item)).map(drop))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        let Some(mapping) = self.0.as_mapping_mut() else { return Ok(()) };
        for (mut key, mut value) in std::mem::take(mapping) {
            // A key may be a code, such as `null` or `True`.
            if matches!(key, Value::Null | Value::Bool(_) | Value::Number(_)) {
                key = entries.next_key::<String>()?.unwrap_or_default().into();
            } else {
                entries.next_key::<IgnoredAny>()?;
            }
            entries.next_value_seed(Respelling(&mut value))?;
            mapping.insert(key, value);
        }
        Ok(())
    }
}
