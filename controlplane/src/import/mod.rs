//! Reads links from a table with a `code` and a `url` column, as people and spreadsheets save one.

mod row;

use std::io::{self, BufRead, BufReader, Cursor, Read};

use carom_link::TargetRules;
use csv::ByteRecord;

use self::row::Columns;
pub use self::row::Row;
use crate::limits::ROW_BYTES;

/// How far down the header may stand, below a title or empty rows.
const HEADER_LINES: u64 = 20;

/// Follows the input. It ends the last row like any other, and a quotation mark that is never closed swallows it.
const END_MARK: &[u8] = b"\n\0\n";

#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("no header with the columns 'code' and 'url' stands in the first {HEADER_LINES} lines")]
    NoHeader,
    #[error("the header has the column '{0}' twice")]
    RepeatedColumn(String),
    #[error("line {0}: a quotation mark is never closed, or the row is longer than 1 MiB")]
    EndlessRow(u64),
    /// The rows after this one can still be read.
    #[error("line {line}: {cause}")]
    BadRow { line: u64, cause: String },
}

/// Gives the rows of a file, holding one at a time.
pub struct RowReader {
    table: csv::Reader<io::Take<Box<dyn Read>>>,
    record: ByteRecord,
    columns: Columns,
    header_line: u64,
    rules: TargetRules,
}

impl RowReader {
    pub fn new(input: impl Read + 'static, rules: TargetRules) -> Result<Self, ImportError> {
        // A byte order mark selects UTF-16. Without one the bytes pass as they are, and are checked cell by cell.
        let decoded = encoding_rs_io::DecodeReaderBytesBuilder::new().strip_bom(true).utf8_passthru(true).build(input);

        let mut lines = BufReader::new(LineFeeds { inner: decoded.chain(END_MARK), after_cr: false });
        for header_line in 1..=HEADER_LINES {
            let mut line = Vec::new();
            lines.by_ref().take(ROW_BYTES).read_until(b'\n', &mut line)?;
            for separator in *b",;\t|" {
                let mut builder = csv::ReaderBuilder::new();
                builder.delimiter(separator).has_headers(false).flexible(true);
                let mut record = ByteRecord::new();
                builder.from_reader(Cursor::new(&line)).read_byte_record(&mut record).map_err(io::Error::from)?;
                if let Some(columns) = Columns::from_header(&record)? {
                    let table = builder.from_reader((Box::new(lines) as Box<dyn Read>).take(ROW_BYTES));
                    return Ok(Self { table, record, columns, header_line, rules });
                }
            }
        }
        Err(ImportError::NoHeader)
    }

    /// The columns that mean nothing to a redirect, and are passed over.
    pub fn unused_columns(&self) -> &[String] {
        &self.columns.unused
    }
}

impl Iterator for RowReader {
    type Item = Result<Row, ImportError>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            self.table.get_mut().set_limit(ROW_BYTES);
            match self.table.read_byte_record(&mut self.record) {
                Ok(true) => {}
                Ok(false) => return None,
                Err(error) => return Some(Err(io::Error::from(error).into())),
            }
            // The reader skips empty lines before a record, so its first line is found by counting back from its end.
            let breaks_within = self.record.as_slice().iter().filter(|&&byte| byte == b'\n').count() as u64;
            let line = self.header_line + self.table.position().line().saturating_sub(1 + breaks_within);
            if self.table.get_ref().limit() == 0 || self.record.as_slice().ends_with(&END_MARK[1..]) {
                return Some(Err(ImportError::EndlessRow(line + 1)));
            } else if !matches!(self.record.as_slice().trim_ascii(), b"" | b"\0") {
                let row = self.columns.parse(&self.record, line, &self.rules);
                return Some(row.map_err(|cause| ImportError::BadRow { line, cause }));
            }
        }
    }
}

/// Turns CR LF and a lone CR into LF, so that lines are found and counted alike in files from any system.
struct LineFeeds<R> {
    inner: R,
    after_cr: bool,
}

impl<R: Read> Read for LineFeeds<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let (read_bytes, mut kept) = (self.inner.read(buffer)?, 0);
            for at in 0..read_bytes {
                let byte = buffer[at];
                if !(std::mem::replace(&mut self.after_cr, byte == b'\r') && byte == b'\n') {
                    buffer[kept] = if byte == b'\r' { b'\n' } else { byte };
                    kept += 1;
                }
            }
            if kept > 0 || read_bytes == 0 {
                return Ok(kept);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use carom_link::Record;

    use super::*;

    /// Each row as `code target`, or as its error.
    fn read(bytes: impl Into<Vec<u8>>) -> Vec<String> {
        let describe = |row: Result<Row, ImportError>| {
            row.map_or_else(
                |error| error.to_string(),
                |row| {
                    let mut target = Vec::new();
                    Record::parse(&row.record).unwrap().write_target(&mut target);
                    format!("{} {}", row.key.as_key().parts().unwrap().1, target.escape_ascii())
                },
            )
        };
        match RowReader::new(Cursor::new(bytes.into()), TargetRules::default()) {
            Ok(reader) => reader.take(5).map(describe).collect(),
            Err(error) => vec![error.to_string()],
        }
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let clean = "code,url\ncafé,\"https://example.com/a,b\"\n007,example.com\n";
        let utf16: Vec<u8> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [
            clean.into(),
            clean.trim_end().into(),
            format!("\u{feff}{}", clean.replace('\n', "\r\n")).into(),
            clean.replace('\n', "\r").into(),
            utf16,
            "My links\n\n URL ;Notes; Code \nhttps://example.com/a,b;x; café\n;;\n\nexample.com;;007\n".into(),
            "code\turl\ncafé\thttps://example.com/a,b\n007\texample.com\n".into(),
        ] {
            assert_eq!(read(bytes), ["café https://example.com/a,b", "007 https://example.com"]);
        }
    }

    #[test]
    fn a_bad_row_is_named_by_its_line_and_the_others_are_read() {
        let rows = read(&b"code,url,password\r\n\r\na,javascript:1\r\nb,example.com/a,b,c\r\nc,example.com,pw\r\n\xe9,example.com\r\nd,example.com"[..]);
        assert!(rows[0].starts_with("line 3: url: has the scheme"), "{rows:?}");
        assert!(rows[1].starts_with("line 4: the row has more cells"), "{rows:?}");
        assert!(rows[2].starts_with("line 5: password:"), "{rows:?}");
        assert!(rows[3].starts_with("line 6: code: is not UTF-8"), "{rows:?}");
        assert_eq!(rows[4], "d https://example.com");
    }

    #[test]
    fn a_file_that_cannot_be_read_at_all_says_why() {
        assert!(read("a,example.com\n")[0].starts_with("no header"));
        assert!(read("code,url,URL\n")[0].contains("'url' twice"));
        let endless = format!("code,url\na,\"example.com\n{}", "b,example.com\n".repeat(100_000));
        assert!(read(endless)[0].starts_with("line 2: a quotation mark"));
        let unclosed = read("code,url,title\na,a.example,\nb,b.example,\"x\nc,c.example,y\n");
        assert!(unclosed.len() == 2 && unclosed[1].starts_with("line 3: a quotation mark"), "{unclosed:?}");
    }
}
