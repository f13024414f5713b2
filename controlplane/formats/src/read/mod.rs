//! Works out a file's format from its content, and reads its rows one at a time.

mod apache;
mod apache_sections;
mod columns;
mod dump;
mod identity;
mod json;
mod lines;
mod nginx;
mod products;
mod table;
mod text;
mod workbook;
mod yaml;

use std::fs::File;
use std::io::{BufRead, Read};
use std::os::unix::fs::FileExt;

use carom_model::limits::{HEADER_LINES, ROW_BYTES};

use self::columns::Columns;
pub use self::identity::host_name;
use self::identity::identify;
use self::products::Product;
use crate::events::ImportError;
use crate::options::ImportOptions;
use crate::row::paths::{self, Shadowing};
use crate::row::{Field, Row};

/// Receives the rows of a file. An error from it stops the reading.
pub type EachRow<'a> = dyn FnMut(Row) -> Result<(), ImportError> + 'a;

/// What is learned about a file while its rows are read.
#[derive(Default)]
pub struct FileInfo {
    pub format: &'static str,
    pub ignores_case: bool,
    pub has_month_first: bool,
    pub notes: Vec<String>,
    unused: Vec<String>,
}

/// One pass over a file.
struct Pass<'a> {
    options: &'a ImportOptions,
    info: FileInfo,
    /// The product that wrote the current rows, if that is known.
    product: Option<Product>,
    shadowing: Shadowing,
    /// What relative targets are relative to.
    site: Option<url::Url>,
    /// Only in YAML.
    places: Option<yaml::Places>,
    each: &'a mut EachRow<'a>,
}

impl Pass<'_> {
    /// Passes a row on, with its product's defaults and its code and host. A row with several short links becomes several.
    fn push(&mut self, mut row: Row) -> Result<(), ImportError> {
        let (mut outcome, product) = (Ok(()), self.product);
        if let Some((places, url)) = self.places.as_mut().zip(row.get(Field::Url)) {
            row.line = places.line_of(url);
        }
        if let Some(product) = product.filter(|_| !row.has(Field::Fault)) {
            product.complete(&mut row, self.options);
        }
        identify(row, product, |mut row| {
            if let Some(url) =
                row.get(Field::Url).zip(self.site.as_ref()).and_then(|(url, site)| paths::resolved(url, site))
            {
                row.set(Field::Url, &url);
            }
            if product.is_some_and(Product::takes_the_first_match) {
                self.shadowing.check(&mut row);
            }
            if outcome.is_ok() {
                outcome = (self.each)(row);
            }
        });
        outcome
    }

    /// Takes note of the columns that the following rows have, and checks them.
    fn use_columns(&mut self, columns: &Columns) -> Result<(), ImportError> {
        self.product = columns.product;
        self.info.ignores_case |= columns.product == Some(Product::Dub);
        self.info.has_month_first |= columns.product == Some(Product::Bitly);
        if let Some(warning) = columns.product.and_then(|product| product.warning(|field| columns.has(field)))
            && !self.info.notes.iter().any(|note| note == warning)
        {
            self.info.notes.push(warning.into());
        }
        columns.unused.iter().for_each(|name| self.note_unused(name));
        columns.check(self.options)
    }

    /// Notes a column, or a part of the file, that is not read.
    fn note_unused(&mut self, name: &str) {
        if self.info.unused.len() < 30 && !self.info.unused.iter().any(|known| known == name) {
            self.info.unused.push(name.chars().take(60).collect());
        }
    }
}

const ZIP: [u8; 4] = *b"PK\x03\x04";

/// Refuses a workbook that unpacks to more than `most_bytes`, for callers with a lower limit than the general one.
pub fn check_unpacked_size(file: &File, most_bytes: u64) -> Result<(), ImportError> {
    let mut start = [0; 4];
    file.read_at(&mut start, 0)?;
    if start == ZIP { workbook::check_size(file, most_bytes) } else { Ok(()) }
}

/// Passes each row of the file to `each`.
pub fn rows(file: &File, options: &ImportOptions, each: &mut EachRow<'_>) -> Result<FileInfo, ImportError> {
    let (mut pass, mut start) = (
        Pass {
            options,
            info: FileInfo::default(),
            product: None,
            shadowing: Shadowing::default(),
            site: options.site_url()?,
            places: None,
            each,
        },
        [0; 4],
    );
    file.read_at(&mut start, 0)?;
    match start {
        ZIP => workbook::read(file, &mut pass)?,
        [0x1f, 0x8b, ..] => {
            return Err(ImportError::Unreadable("it is compressed; unpack it, or pipe it through zcat".into()));
        }
        [0xd0, 0xcf, 0x11, 0xe0] => {
            let cause = "it is an old or encrypted Excel file; save it as .xlsx or CSV";
            return Err(ImportError::Unreadable(cause.into()));
        }
        _ => read_text(file, &mut pass)?,
    }
    if !pass.info.unused.is_empty() {
        pass.info.notes.push(format!("Passed over, as Carom has no use for them: {}.", pass.info.unused.join(", ")));
    }
    Ok(pass.info)
}

fn read_text(file: &File, pass: &mut Pass<'_>) -> Result<(), ImportError> {
    let encoding = text::encoding_of(file, pass)?;
    let mut start = Vec::new();
    text::open(file, encoding)?.take(ROW_BYTES).read_to_end(&mut start)?;
    let start = String::from_utf8_lossy(&start);
    let is_comment = |line: &str| line.starts_with('#') || line.starts_with("//");
    let mut significant = start.lines().map(str::trim).filter(|line| !is_blank(line) && !is_comment(line));
    let (Some(first), input) = (significant.next(), text::open(file, encoding)?) else {
        return Err(ImportError::Unreadable("it is empty".into()));
    };
    let (second, any_line) = (significant.next(), |is_it: fn(&str) -> bool| start.lines().map(str::trim).any(is_it));
    if json::is_start(first) && !first.starts_with("[[redirects") {
        json::read(input, [first, second.unwrap_or_default()], pass)
    } else if any_line(dump::is_statement) {
        dump::read(input, pass)
    } else if any_line(apache::is_directive) {
        apache::read(|| text::open(file, encoding), pass)
    } else if let Some(cause) = unread_format(first, &start) {
        Err(ImportError::Unreadable(cause.into()))
    } else if yaml::is_start(first, second) {
        yaml::read(input, pass)
    } else if nginx::is_entry(first) || any_line(nginx::begins_map) {
        nginx::read(|| text::open(file, encoding), pass)
    } else if lines::is_redirect(first) {
        lines::read_redirects(input, pass)
    } else if let Some(header) = table::Header::find(start.lines().take(HEADER_LINES), pass.options) {
        table::read(input, header, pass)
    } else if any_line(nginx::has_redirect) {
        let cause = "it has nginx's redirects, but no `map`; write each as a line `FROM TO STATUS`, as a _redirects file has them";
        Err(ImportError::Unreadable(cause.into()))
    } else if lines::is_address(first) && pass.options.column.is_none() {
        if !pass.options.new_codes && [Some(first), second].into_iter().flatten().all(lines::may_end_with_a_code) {
            let cause = "its lines may be addresses, or addresses and their codes; give --new-codes for the first, or --column url=1,code=2";
            return Err(ImportError::Unreadable(cause.into()));
        }
        lines::read_list(input, pass)
    } else if let Some(header) = table::Header::invent(start.lines().take(HEADER_LINES), pass.options) {
        pass.info.notes.push(format!("It has no header, so its columns are read as {}.", header.describe()));
        table::read(input, header, pass)
    } else {
        Err(no_header())
    }
}

/// Names a format that people keep links in and that is not read, and the way round.
fn unread_format(first: &str, start: &str) -> Option<&'static str> {
    let has_line = |begin: &str| start.lines().any(|line| line.trim_start().starts_with(begin));
    Some(if first.starts_with("SQLite format 3") {
        "it is an SQLite database; export its table of links with `sqlite3 -header -csv FILE 'SELECT * FROM TABLE'`"
    } else if first.starts_with("%PDF") {
        "it is a PDF file; save the table that it was made from as CSV"
    } else if first.starts_with("<?xml") || first.starts_with("<configuration") {
        "it is XML; open it in a spreadsheet, and save its old and new addresses as CSV"
    } else if first.to_lowercase().starts_with("<!doctype") || first.starts_with("<html") {
        "it is an HTML page, as a sign-in page or saved bookmarks are; export the links as CSV or JSON"
    } else if has_line("[[redirects]]") {
        "it is a netlify.toml; write each redirect as a line `FROM TO STATUS`, as a _redirects file has them"
    } else if has_line("redir ") {
        "it is a Caddyfile; write each `redir` as a line `FROM TO STATUS`, as a _redirects file has them"
    } else {
        return None;
    })
}

fn no_header() -> ImportError {
    ImportError::Unreadable(format!(
        "no header that Carom knows stands in its first {HEADER_LINES} lines; begin a table with the line `code,url`, or name its columns like --column code=Kurz,url=Ziel, or by number"
    ))
}

/// A code fence counts as blank, since it comes along when a table is copied from a chat or a README.
fn is_blank(line: &str) -> bool {
    line.trim().is_empty() || line.trim().starts_with("```")
}

/// Calls `each` with the number and the trimmed text of every line that is not blank.
fn each_line(
    mut input: impl BufRead,
    mut each: impl FnMut(u64, &str) -> Result<(), ImportError>,
) -> Result<(), ImportError> {
    let mut bytes = Vec::new();
    for number in 1.. {
        bytes.clear();
        match input.by_ref().take(ROW_BYTES).read_until(b'\n', &mut bytes)? as u64 {
            0 => break,
            ROW_BYTES => return Err(ImportError::Unreadable(format!("line {number}: is longer than 1 MiB"))),
            _ => Some(String::from_utf8_lossy(&bytes))
                .filter(|line| !is_blank(line))
                .map_or(Ok(()), |line| each(number, line.trim()))?,
        }
    }
    Ok(())
}
