//! Works out a file's format from its content, and reads its rows one at a time.

mod columns;
mod identity;
mod json;
mod lines;
mod nginx;
mod products;
mod table;
mod text;
mod workbook;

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
use crate::row::paths::Shadowing;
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
    each: &'a mut EachRow<'a>,
}

impl Pass<'_> {
    /// Passes a row on, with its product's defaults and its code and host. A row with several short links becomes several.
    fn push(&mut self, mut row: Row) -> Result<(), ImportError> {
        let (mut outcome, product) = (Ok(()), self.product);
        if let Some(product) = product.filter(|_| !row.has(Field::Fault)) {
            product.complete(&mut row, self.options);
        }
        identify(row, product, |mut row| {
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
    let (mut pass, mut start) =
        (Pass { options, info: FileInfo::default(), product: None, shadowing: Shadowing::default(), each }, [0; 4]);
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
    if json::is_start(first) {
        json::read(input, [first, significant.next().unwrap_or_default()], pass)
    } else if nginx::is_entry(first) || start.lines().any(|line| line.trim_start().starts_with("map $")) {
        nginx::read(|| text::open(file, encoding), pass)
    } else if lines::is_redirect(first) {
        lines::read_redirects(input, pass)
    } else if let Some(header) = table::Header::find(start.lines().take(HEADER_LINES), pass.options) {
        table::read(input, header, pass)
    } else if lines::is_address(first) {
        lines::read_list(input, pass)
    } else {
        Err(no_header())
    }
}

fn no_header() -> ImportError {
    ImportError::Unreadable(format!(
        "no header that Carom knows stands in its first {HEADER_LINES} lines; begin a table with the line `code,url`, or name its columns like --column code=Short,url=Long"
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
