//! Reads CSV with any separator, and finds the header of any table, a workbook's too.

use std::io::{self, BufRead, Read};

use carom_model::limits::ROW_BYTES;
use csv::StringRecord;

use super::columns::Columns;
use super::text::{Filtered, retain};
use super::{Pass, is_blank};
use crate::events::ImportError;
use crate::options::ImportOptions;
use crate::row::paths::begins_with_host;
use crate::row::{Field, Row, values};

/// This is appended to the input. A quotation mark that is never closed is found by a cell that ends with it.
const END_MARK: &str = "\n\0\n";

/// The columns of Cloudflare's bulk redirects, whose files have no header.
const CLOUDFLARE: [&str; 7] = [
    "source_url",
    "target_url",
    "status_code",
    "preserve_query_string",
    "include_subdomains",
    "subpath_matching",
    "preserve_path_suffix",
];

pub struct Header {
    pub line: u64,
    separator: u8,
    pub columns: Columns,
    headings: StringRecord,
}

impl Header {
    pub fn new(line: u64, headings: StringRecord, options: &ImportOptions) -> Self {
        Self { line, separator: b'\t', columns: Columns::new(&headings, options), headings }
    }

    /// Returns the likeliest header, since a title or a row of group names may stand above it.
    pub fn best(candidates: impl Iterator<Item = Self>) -> Option<Self> {
        let may_be = |header: &Self| {
            header.columns.score() > 0 && !header.headings.iter().any(|heading| heading.contains("://"))
        };
        candidates.filter(may_be).min_by_key(|header| std::cmp::Reverse(header.columns.score()))
    }

    /// A tab is tried first, so that a single column is not cut at the commas of its addresses.
    pub fn find<'a>(lines: impl Iterator<Item = &'a str>, options: &ImportOptions) -> Option<Self> {
        let cut = |(line, text): (u64, &'a str)| {
            b"\t,;|".iter().filter_map(move |&separator| {
                let headings = reader(text.as_bytes(), separator).records().next()?.ok()?;
                Some(Self { separator, ..Self::new(line, headings, options) })
            })
        };
        Self::best((1..).zip(lines).flat_map(cut))
    }

    /// Makes up the header of a table that has none, from its first row. Only titles may stand above that.
    ///
    /// Two columns are a code and a target. More are Cloudflare's bulk redirects, a status or remarks, or are named by
    /// number in `--column`.
    pub fn invent<'a>(lines: impl Iterator<Item = &'a str>, options: &ImportOptions) -> Option<Self> {
        let cut = |text: &str| {
            b"\t,;|".iter().find_map(|&separator| {
                let cells = reader(text.as_bytes(), separator).records().next()?.ok()?;
                (cells.iter().filter(|cell| !cell.trim().is_empty()).count() > 1).then_some((separator, cells))
            })
        };
        let (line, (separator, cells)) = (0..).zip(lines).find_map(|(line, text)| Some((line, cut(text)?)))?;
        let is_target = |cell: &str| cell.contains("://") || options.site.is_some() && cell.starts_with('/');
        let is_status = |cell: &str| matches!(values::whole_number(cell), Ok(301 | 302 | 307 | 308));
        // Passing a date over could leave a link alive for ever.
        let is_remark = |cell: &&str| !cell.contains("://") && !cell.starts_with(|c: char| c.is_ascii_digit());
        let is_switch = |cell: &&str| ["", "true", "false"].contains(&cell.to_lowercase().as_str());
        let cells: Vec<_> = cells.iter().map(str::trim).collect();
        let has_two = cells[2..].iter().all(|cell| cell.is_empty());
        let numbers: Vec<_> = (1..=cells.len()).map(|number| number.to_string()).collect();
        let headings = match cells[..] {
            _ if options.column.is_some() => numbers.iter().map(String::as_str).collect(),
            [source, target, ref rest @ ..]
                if is_target(target)
                    && (source.contains('/') && begins_with_host(source) || source.contains("://") && !has_two)
                    && rest.first().is_none_or(|status| status.is_empty() || is_status(status))
                    && rest.iter().skip(1).all(is_switch) =>
            {
                CLOUDFLARE.to_vec()
            }
            [_, target, ..] if is_target(target) && has_two => vec!["from", "url"],
            [_, target, status] if is_target(target) && is_status(status) => vec!["from", "url", "redirect_status"],
            [code, target, ..] if begins_with_host(target) && !code.contains(['.', ' ']) && has_two => {
                vec!["from", "url"]
            }
            [code, target, ref rest @ ..]
                if is_target(target) && !begins_with_host(code) && rest.iter().all(is_remark) =>
            {
                ["from", "url"].into_iter().chain(numbers[2..].iter().map(String::as_str)).collect()
            }
            [target, _, ..] if target.contains("://") && has_two => vec!["url", "from"],
            _ => return None,
        };
        let header = Self { separator, ..Self::new(line, headings.into(), options) };
        header.columns.has(Field::Url).then_some(header)
    }

    /// The fields of its columns, like `code,url`.
    pub fn describe(&self) -> String {
        self.columns.fields().iter().map(|field| field.map_or("-", Field::name)).collect::<Vec<_>>().join(",")
    }

    /// Returns `None` for an empty row, and for a repeated header, which files have that were joined.
    pub fn row(&self, line: u64, cells: &StringRecord) -> Option<Row> {
        if is_blank(cells.as_slice())
            || cells.as_slice() == "\0"
            || cells.as_slice().trim_start_matches('\u{feff}') == self.headings.as_slice()
        {
            None
        } else if cells.iter().skip(self.columns.len()).any(|cell| !cell.trim().is_empty()) {
            let cause =
                "the row has more cells than the header; put quotation marks around a cell that holds the separator";
            let text = cells.iter().collect::<Vec<_>>().join(&char::from(self.separator).to_string());
            Some(Row::faulty(line, cause, &text))
        } else {
            Some(self.columns.row(line, cells, true))
        }
    }
}

pub fn read(mut input: impl BufRead, header: Header, pass: &mut Pass<'_>) -> Result<(), ImportError> {
    pass.info.format = "a table";
    pass.use_columns(&header.columns)?;
    (0..header.line).try_for_each(|_| input.skip_until(b'\n').map(drop))?;
    let (mut table, mut cells) = (reader(input.chain(END_MARK.as_bytes()), header.separator), StringRecord::new());
    loop {
        table.get_mut().set_limit(ROW_BYTES);
        let first_line = header.line + table.position().line();
        let has_row = table.read_record(&mut cells);
        // The reader skips empty lines before a row, so its first line is found by counting back from its end.
        let breaks_within = cells.as_slice().bytes().filter(|&byte| byte == b'\n').count() as u64;
        let line = header.line + table.position().line().saturating_sub(1 + breaks_within);
        if table.get_ref().limit() == 0 || cells.as_slice().ends_with(&END_MARK[1..]) {
            return Err(ImportError::Unreadable(format!(
                "line {}: a quotation mark is never closed, or the row is longer than 1 MiB",
                if breaks_within == 0 { line.max(first_line) } else { line + 1 }
            )));
        } else if !has_row.map_err(io::Error::from)? {
            return Ok(());
        }
        header.row(line, &cells).map_or(Ok(()), |row| pass.push(row))?;
    }
}

/// Drops the spaces before a cell, which would keep its opening quotation mark from counting as one.
fn reader(input: impl Read, separator: u8) -> csv::Reader<io::Take<impl Read>> {
    let (mut at_start, mut began_quoted, mut is_quoted) = (true, false, false);
    let tidy = move |block: &mut [u8]| {
        // Without spaces and quotation marks, only the last byte has anything to tell.
        let is_plain = !began_quoted && !block.contains(&b' ') && !block.contains(&b'"');
        let skipped_bytes = if is_plain { block.len().saturating_sub(1) } else { 0 };
        skipped_bytes
            + retain(&mut block[skipped_bytes..], |byte| {
                if at_start && byte == b' ' {
                    return None;
                }
                began_quoted = if at_start { byte == b'"' } else { began_quoted };
                is_quoted ^= began_quoted && byte == b'"';
                at_start = !is_quoted && (byte == separator || byte == b'\n');
                Some(byte)
            })
    };
    csv::ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .from_reader(Filtered(input, tidy).take(ROW_BYTES))
}
