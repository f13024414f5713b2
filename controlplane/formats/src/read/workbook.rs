//! Reads the first sheet of an xlsx file that has a table of links.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek};

use calamine::{DataRef, Reader, Xlsx, XlsxError};
use carom_model::limits::{HEADER_LINES, ROW_BYTES, WORKBOOK_BYTES};
use csv::StringRecord;

use super::table::Header;
use super::{Pass, no_header};
use crate::events::ImportError;

/// The most columns that a sheet can have.
const COLUMNS: u32 = 1 << 14;

pub fn read(mut file: &File, pass: &mut Pass<'_>) -> Result<(), ImportError> {
    pass.info.format = "an Excel workbook";
    check_size(file, WORKBOOK_BYTES)?;
    file.rewind()?;
    let (mut book, mut chosen) = (Xlsx::new(BufReader::new(file)).map_err(damaged)?, None);
    for sheet in book.sheet_names() {
        let mut top = Vec::new();
        each_row(&mut book, &sheet, HEADER_LINES as u32, |line, cells| {
            top.push(Header::new(line, cells.clone(), pass.options));
            Ok(())
        })?;
        match (Header::best(top.into_iter()), &chosen) {
            (Some(header), None) => chosen = Some((sheet, header)),
            (Some(_), Some((first, _))) => {
                let note = format!("Only the sheet '{first}' is read. Save '{sheet}' by itself to import that, too.");
                pass.info.notes.push(note);
            }
            (None, _) => {}
        }
    }
    let (sheet, header) = chosen.ok_or_else(no_header)?;
    pass.use_columns(&header.columns)?;
    each_row(&mut book, &sheet, u32::MAX, |line, cells| {
        header.row(line, cells).filter(|_| line > header.line).map_or(Ok(()), |row| pass.push(row))
    })
}

/// Measures a workbook by unpacking it, since its texts are all held in memory and the sizes that it states may be false.
pub fn check_size(file: &File, most_bytes: u64) -> Result<(), ImportError> {
    let (mut archive, mut left_bytes) = (zip::ZipArchive::new(file).map_err(damaged)?, most_bytes + 1);
    for index in 0..archive.len() {
        left_bytes -= io::copy(&mut archive.by_index(index).map_err(damaged)?.take(left_bytes), &mut io::sink())
            .map_err(damaged)?;
    }
    if left_bytes == 0 {
        Err(ImportError::Unreadable(format!("it unpacks to more than {} MiB; save it as CSV", most_bytes >> 20)))
    } else {
        Ok(())
    }
}

fn damaged(cause: impl std::fmt::Display) -> ImportError {
    ImportError::Unreadable(format!(
        "it is a zip file, but no workbook that can be read ({cause}); unpack it, or save it as .xlsx or CSV"
    ))
}

fn each_row(
    book: &mut Xlsx<BufReader<&File>>,
    sheet: &str,
    most_rows: u32,
    mut each: impl FnMut(u64, &StringRecord) -> Result<(), ImportError>,
) -> Result<(), ImportError> {
    let mut reader = match book.worksheet_cells_reader(sheet) {
        Err(XlsxError::NotAWorksheet(_)) => return Ok(()),
        other => other.map_err(damaged)?,
    };
    let (mut number, mut cells) = (0, StringRecord::new());
    while let Some(cell) = reader.next_cell().map_err(damaged)?.filter(|cell| cell.get_position().0 < most_rows) {
        let (cell_row, column) = cell.get_position();
        if cell_row != number {
            each(u64::from(number) + 1, &cells)?;
            cells.clear();
            number = cell_row;
        }
        if (cells.len() as u32..COLUMNS).contains(&column) {
            (cells.len() as u32..column).for_each(|_| cells.push_field(""));
            cells.push_field(&text_of(cell.get_value()));
        }
        if cells.as_slice().len() as u64 > ROW_BYTES {
            return Err(ImportError::Unreadable(format!("row {}: is longer than 1 MiB", number + 1)));
        }
    }
    each(u64::from(number) + 1, &cells)
}

fn text_of(value: &DataRef<'_>) -> String {
    match value {
        DataRef::Int(number) => number.to_string(),
        DataRef::Float(number) => number.to_string(),
        DataRef::Bool(switch) => switch.to_string(),
        DataRef::SharedString(text) => text.to_string(),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => text.clone(),
        DataRef::DateTime(time) => {
            let (year, month, day, hour, minute, second, _) = time.to_ymd_hms_milli();
            format!("{year:04}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}")
        }
        DataRef::Error(_) | DataRef::Empty => String::new(),
    }
}
