//! YAML, which may have any shape that JSON may.

use std::io::Read;

use carom_model::limits::YAML_BYTES;
use serde::Deserialize;

use super::{Pass, json};
use crate::events::ImportError;

/// Whether a line is an item of a list, a key, or the start of a document.
pub fn is_line(line: &str) -> bool {
    let key = line.split_once(": ").map(|parts| parts.0).or(line.strip_suffix(':'));
    ["---", "-"].contains(&line)
        || line.starts_with("- ")
        || key.is_some_and(|key| !key.contains([',', ';', '\t', ' ', '{']))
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
    for document in serde_yaml_ng::Deserializer::from_str(&text) {
        let unreadable =
            |error: &dyn std::fmt::Display| ImportError::Unreadable(format!("is not YAML as expected: {error}"));
        let mut value = serde_yaml_ng::Value::deserialize(document).map_err(|error| unreadable(&error))?;
        value.apply_merge().map_err(|error| unreadable(&error))?;
        serde_json::to_writer_pretty(&mut documents, &value).map_err(|error| unreadable(&error))?;
        documents.push(b'\n');
    }
    pass.places = Some(Places { text, offset: 0, line: 1 });
    json::read(&documents[..], ["", ""], pass)?;
    pass.info.format = "YAML";
    Ok(())
}
