//! Prints data to standard output.

use std::fmt::{self, Display};
use std::io::Write;

use anyhow::{Context, Result};
use comfy_table::Table;
use serde_json::Value;

/// Longer text is cut in a table's cell. `get` and `--json` show all of it.
const CELL_CHARS: usize = 70;

#[derive(Debug)]
pub struct OutputError;

impl Display for OutputError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("cannot write the output")
    }
}

pub const LINK_COLUMNS: [(&str, &str); 5] =
    [("CODE", "/code"), ("STATUS", "/status"), ("CLICKS", "/clicks"), ("CREATED", "/created_at"), ("URL", "/url")];

pub fn print_line(line: impl Display) -> Result<()> {
    writeln!(std::io::stdout(), "{line}").context(OutputError)
}

pub fn print_json(value: &Value) -> Result<()> {
    print_line(format_args!("{value:#}"))
}

/// Prints one object, as JSON or as a line for each field that is set.
pub fn print_record(record: &Value, as_json: bool) -> Result<()> {
    if as_json {
        return print_json(record);
    }
    let fields = record.as_object().into_iter().flatten().map(|(name, value)| (name, text(value)));
    let fields: Vec<_> = fields.filter(|(_, value)| !value.is_empty()).collect();
    let width = fields.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
    fields.iter().try_for_each(|(name, value)| print_line(format_args!("{name:width$}  {value}")))
}

/// Prints a table. Each column is a heading and a JSON pointer into a row. If there are no rows, `nothing` is printed
/// instead.
pub fn print_table(rows: &Value, columns: &[(&str, &str)], nothing: &str) -> Result<()> {
    let Some(rows) = rows.as_array().filter(|rows| !rows.is_empty()) else {
        eprintln!("{nothing}");
        return Ok(());
    };
    let cell = |row: &Value, pointer: &str| match row.pointer(pointer).map(text).unwrap_or_default() {
        long if long.chars().count() > CELL_CHARS => long.chars().take(CELL_CHARS - 1).chain(['…']).collect(),
        short => short,
    };
    let mut table = Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(columns.iter().map(|(heading, _)| heading));
    table.add_rows(rows.iter().map(|row| columns.iter().map(|(_, pointer)| cell(row, pointer)).collect::<Vec<_>>()));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    print_line(table.trim_fmt())
}

/// Returns a value as text that is safe for a terminal, with control and direction characters replaced.
pub fn text(value: &Value) -> String {
    let is_unsafe = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.replace(is_unsafe, "\u{fffd}"),
        Value::Object(fields) if fields.is_empty() => String::new(),
        Value::Array(items) => items.iter().map(text).collect::<Vec<_>>().join(", "),
        other => other.to_string().replace(is_unsafe, "\u{fffd}"),
    }
}

/// Prints a reply's list with a column for each of `fields`, or the whole reply as JSON.
pub fn print_list(reply: &Value, name: &str, fields: &[&str], as_json: bool) -> Result<()> {
    let columns: Vec<_> =
        fields.iter().map(|field| (field.replace('_', " ").to_uppercase(), format!("/{field}"))).collect();
    let columns: Vec<_> = columns.iter().map(|(heading, pointer)| (heading.as_str(), pointer.as_str())).collect();
    if as_json { print_json(reply) } else { print_table(&reply[name], &columns, &format!("No {name}.")) }
}
