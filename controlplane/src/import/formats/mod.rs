//! Works out a file's format from its content, and gives its rows one at a time.

mod code_map;
mod json;
mod lines;
mod nginx;
mod table;
mod text;
mod workbook;

use std::fs::File;
use std::io::{BufRead, Read};
use std::os::unix::fs::FileExt;

use super::columns::Columns;
use super::identity::identify;
use super::paths::Hiding;
use super::products::Product;
use super::record::{Field, Record};
use super::{ImportError, ImportOptions};
use crate::limits::{HEADER_LINES, ROW_BYTES};

/// What a file has told of itself, beside its rows.
#[derive(Default)]
pub struct Traits {
    pub format: &'static str,
    pub ignores_case: bool,
    pub has_month_first: bool,
    pub notes: Vec<String>,
    unused: Vec<String>,
}

/// One pass over a file.
struct Pass<'a> {
    options: &'a ImportOptions,
    traits: Traits,
    /// Whose rows are being given.
    product: Option<Product>,
    hiding: Hiding,
    each: &'a mut dyn FnMut(Record) -> Result<(), ImportError>,
}

impl Pass<'_> {
    fn give(&mut self, mut record: Record) -> Result<(), ImportError> {
        let (mut outcome, product) = (Ok(()), self.product);
        if let Some(product) = product.filter(|_| !record.has(Field::Fault)) {
            product.complete(&mut record, self.options);
        }
        identify(record, product, |mut record| {
            if product.is_some_and(Product::takes_the_first_match) {
                self.hiding.check(&mut record);
            }
            if outcome.is_ok() {
                outcome = (self.each)(record);
            }
        });
        outcome
    }

    fn adopt(&mut self, columns: &Columns) -> Result<(), ImportError> {
        self.product = columns.product;
        self.traits.ignores_case |= columns.product == Some(Product::Dub);
        self.traits.has_month_first |= columns.product == Some(Product::Bitly);
        if let Some(warning) = columns.product.and_then(|product| product.warning(|field| columns.has(field)))
            && !self.traits.notes.iter().any(|note| note == warning)
        {
            self.traits.notes.push(warning.into());
        }
        columns.unused.iter().for_each(|name| self.pass_over(name));
        columns.check(self.options)
    }

    /// Notes a column, or a part of the file, that is not read.
    fn pass_over(&mut self, name: &str) {
        if self.traits.unused.len() < 30 && !self.traits.unused.iter().any(|known| known == name) {
            self.traits.unused.push(name.chars().take(60).collect());
        }
    }
}

const ZIP: [u8; 4] = *b"PK\x03\x04";

/// For a tighter limit than [`read`] has.
pub fn check_unpacked_size(file: &File, most_bytes: u64) -> Result<(), ImportError> {
    let mut start = [0; 4];
    file.read_at(&mut start, 0)?;
    if start == ZIP { workbook::check_size(file, most_bytes) } else { Ok(()) }
}

pub fn read(
    file: &File,
    options: &ImportOptions,
    each: &mut dyn FnMut(Record) -> Result<(), ImportError>,
) -> Result<Traits, ImportError> {
    let (mut pass, mut start) =
        (Pass { options, traits: Traits::default(), product: None, hiding: Hiding::default(), each }, [0; 4]);
    file.read_at(&mut start, 0)?;
    match start {
        ZIP => workbook::read(file, &mut pass)?,
        [0x1f, 0x8b, ..] => {
            return Err(ImportError::Unreadable("it is compressed; unpack it, or pipe it through zcat".into()));
        }
        [0xd0, 0xcf, 0x11, 0xe0] => {
            return Err(ImportError::Unreadable(
                "it is an old or encrypted Excel file; save it as .xlsx or CSV".into(),
            ));
        }
        _ => read_text(file, &mut pass)?,
    }
    if !pass.traits.unused.is_empty() {
        pass.traits
            .notes
            .push(format!("Passed over, as Carom has no use for them: {}.", pass.traits.unused.join(", ")));
    }
    Ok(pass.traits)
}

fn read_text(file: &File, pass: &mut Pass<'_>) -> Result<(), ImportError> {
    let encoding = text::encoding_of(file, pass)?;
    let mut start = Vec::new();
    text::open(file, encoding)?.take(ROW_BYTES).read_to_end(&mut start)?;
    let start = String::from_utf8_lossy(&start);
    let mut telling = start
        .lines()
        .map(str::trim)
        .filter(|line| !is_blank(line) && !line.starts_with('#') && !line.starts_with("//"));
    let (Some(first), input) = (telling.next(), text::open(file, encoding)?) else {
        return Err(ImportError::Unreadable("it is empty".into()));
    };
    if json::is_start(first) {
        json::read(input, [first, telling.next().unwrap_or_default()], pass)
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

/// A code fence is what comes along from a chat or a README.
fn is_blank(line: &str) -> bool {
    line.trim().is_empty() || line.trim().starts_with("```")
}

/// Gives each line that is not blank, trimmed, with its number.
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
