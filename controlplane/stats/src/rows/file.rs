//! Rows as a Parquet file. `docs/formats.md` gives its columns.
//!
//! The rows are sorted by owner and link, so a question about one of either reads few of a file's row groups.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use carom_engines::{EngineError, Result};
use carom_model::click::ClickId;
use parquet::basic::{Compression, Encoding};
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::column::reader::{ColumnReaderImpl, get_typed_column_reader};
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, DataType, Int32Type, Int64Type};
use parquet::errors::ParquetError;
use parquet::file::metadata::{KeyValue, RowGroupMetaData};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::reader::{FileReader, RowGroupReader, SerializedFileReader};
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::parser::parse_message_type;
use parquet::schema::types::SchemaDescriptor;

use super::matching::passes;
use super::{Matcher, Row, Rows, Source, Text};
use crate::question::OwnerId;

type Parquet<T> = parquet::errors::Result<T>;

/// The key in a file's metadata that gives its version, and that version.
const FORMAT: (&str, usize) = ("carom-format", 1);

/// A question about one link reads at least this many rows of each file.
const GROUP_ROWS: usize = 16_384;

/// The texts come first, in the order of [`Text`].
static SCHEMA: LazyLock<SchemaDescriptor> = LazyLock::new(|| {
    let schema = "message click {
        required binary code (STRING); required binary tags (STRING); required binary country (STRING);
        required binary referrer (STRING); required binary utm_source (STRING); required binary utm_medium (STRING);
        required binary utm_campaign (STRING);
        required int64 id; required int64 time (TIMESTAMP(MILLIS, true)); required int64 owner;
        required int32 domain; required int32 visitor; required int32 destination;
        required int32 device; required int32 browser; required int32 system;
        required boolean ignore_case; required boolean bot; required boolean qr;
    }";
    SchemaDescriptor::new(Arc::new(parse_message_type(schema).expect("the schema is valid")))
});
const OWNER_COLUMN: usize = 9;
const DOMAIN_COLUMN: usize = 10;

pub fn write(all: &Rows) -> Result<Vec<u8>> {
    encode(all).map_err(failed)
}

fn encode(all: &Rows) -> Parquet<Vec<u8>> {
    let (order, mut rows) = (order(all), Vec::new());
    let (bytes, mut file) = (
        Bytes::copy_from_slice(&all.bytes),
        SerializedFileWriter::new(Vec::new(), SCHEMA.root_schema_ptr(), properties())?,
    );
    let text =
        |position: u32| bytes.slice(all.bounds[position as usize] as usize..all.bounds[position as usize + 1] as usize);
    for places in order.chunks(GROUP_ROWS) {
        rows.clear();
        rows.extend(places.iter().map(|place| all.rows[place.2 as usize]));
        let mut group = ColumnWriter(file.next_row_group()?, &rows);
        for column in 0..Text::COUNT {
            group.write::<ByteArrayType>(|row| ByteArray::from(text(row.texts[column])))?;
        }
        group.write::<Int64Type>(|row| row.id.0.cast_signed())?;
        group.write::<Int64Type>(|row| row.time_ms)?;
        group.write::<Int64Type>(|row| row.owner.0.cast_signed())?;
        group.write::<Int32Type>(|row| row.domain.cast_signed())?;
        group.write::<Int32Type>(|row| row.visitor.cast_signed())?;
        group.write::<Int32Type>(|row| row.destination.into())?;
        group.write::<Int32Type>(|row| row.device.into())?;
        group.write::<Int32Type>(|row| row.browser.into())?;
        group.write::<Int32Type>(|row| row.system.into())?;
        group.write::<BoolType>(|row| row.ignore_case)?;
        group.write::<BoolType>(|row| row.is_bot)?;
        group.write::<BoolType>(|row| row.is_qr)?;
        group.0.close()?;
    }
    file.into_inner()
}

/// For each row in its new order: the owner, the code's first bytes, and where the row is now.
fn order(all: &Rows) -> Vec<(i64, u64, u32)> {
    let code = |place: u32| all.text(&all.rows[place as usize], Text::Code);
    let start = |code: &[u8]| u64::from_be_bytes(std::array::from_fn(|at| code.get(at).copied().unwrap_or(0)));
    let mut order: Vec<_> =
        (0..).zip(&all.rows).map(|(at, row)| (row.owner.0.cast_signed(), start(code(at)), at)).collect();
    order.sort_unstable();
    // A last byte of zero means that those are the whole code.
    for alike in order.chunk_by_mut(|a, b| (a.0, a.1) == (b.0, b.1)).filter(|alike| alike[0].1 as u8 != 0) {
        alike.sort_by_key(|place| code(place.2));
    }
    order
}

fn properties() -> Arc<WriterProperties> {
    let mut builder = WriterProperties::builder()
        .set_key_value_metadata(Some(vec![KeyValue::new(FORMAT.0.into(), FORMAT.1.to_string())]))
        .set_statistics_enabled(EnabledStatistics::None)
        .set_offset_index_disabled(true)
        .set_write_batch_size(GROUP_ROWS)
        // `Positions` needs every text to be in its column's dictionary.
        .set_dictionary_page_size_limit(usize::MAX);
    for column in &SCHEMA.columns()[..Text::COUNT] {
        builder = builder.set_column_compression(column.path().clone(), Compression::SNAPPY);
    }
    for name in ["code", "owner"] {
        builder = builder.set_column_statistics_enabled(name.into(), EnabledStatistics::Chunk);
    }
    for name in ["id", "time"] {
        builder = builder.set_column_encoding(name.into(), Encoding::DELTA_BINARY_PACKED);
    }
    let unique = ["id", "time", "visitor"].into_iter();
    Arc::new(unique.fold(builder, |builder, name| builder.set_column_dictionary_enabled(name.into(), false)).build())
}

struct ColumnWriter<'a>(SerializedRowGroupWriter<'a, Vec<u8>>, &'a [Row]);

impl ColumnWriter<'_> {
    fn write<T: DataType>(&mut self, value: impl Fn(&Row) -> T::T) -> Parquet<()> {
        let mut column = self.0.next_column()?.ok_or_else(damaged)?;
        column.typed::<T>().write_batch(&self.1.iter().map(value).collect::<Vec<_>>(), None, None)?;
        column.close()
    }
}

/// Visits some of the file's rows at a time. Among them are all that the matcher takes.
pub fn scan(source: Source, matcher: &Matcher, visit: &mut dyn FnMut(&Rows)) -> Result<()> {
    let file: Box<dyn FileReader> = match source {
        Source::Disk(file) => Box::new(SerializedFileReader::new(file).map_err(failed)?),
        Source::Memory(bytes) => Box::new(SerializedFileReader::new(bytes).map_err(failed)?),
    };
    let mut pairs = file.metadata().file_metadata().key_value_metadata().into_iter().flatten();
    let found = pairs.find(|pair| pair.key == FORMAT.0).and_then(|pair| pair.value.as_ref()?.parse().ok());
    if let Some(found) = found.filter(|&found| found > FORMAT.1) {
        return Err(EngineError::Newer { found, known: FORMAT.1 });
    }
    for number in (0..file.num_row_groups()).filter(|&number| may_match(file.metadata().row_group(number), matcher)) {
        let rows = file.get_row_group(number).and_then(|group| read_group(&*group, matcher));
        rows.map_err(failed)?.iter().for_each(&mut *visit);
    }
    Ok(())
}

fn may_match(group: &RowGroupMetaData, matcher: &Matcher) -> bool {
    let statistics = |column: usize| group.columns().get(column).and_then(|column| column.statistics());
    let has_owner = match statistics(OWNER_COLUMN) {
        Some(Statistics::Int64(known)) if matcher.owner != OwnerId::EVERYONE => {
            (known.min_opt()..=known.max_opt()).contains(&Some(&matcher.owner.0.cast_signed()))
        }
        _ => true,
    };
    let code = matcher.texts.iter().find(|(text, _)| *text == Text::Code).map(|(_, code)| &code[..]);
    let has_code =
        |(code, known): (&[u8], &Statistics)| (known.min_bytes_opt()..=known.max_bytes_opt()).contains(&Some(code));
    has_owner && code.zip(statistics(Text::Code as usize)).is_none_or(has_code)
}

/// `None` if a text that the matcher asks for is not in the group.
fn read_group(group: &dyn RowGroupReader, matcher: &Matcher) -> Parquet<Option<Rows>> {
    let (mut all, mut positions) = (Rows::default(), Vec::new());
    // One link's rows follow each other, so the others need not be decoded.
    let mut wanted = 0..usize::try_from(group.metadata().num_rows()).map_err(|_| damaged())?;
    for column in 0..Text::COUNT {
        let first_text = all.text_count() as u32;
        let pages = Positions::new(group.get_column_page_reader(column)?, &mut all)?;
        let reader = ColumnReaderImpl::<Int32Type>::new(SCHEMA.column(DOMAIN_COLUMN), Box::new(pages));
        let mut own = read_column(reader, &wanted)?;
        if let Some((text, value)) = matcher.texts.iter().find(|(text, _)| *text as usize == column) {
            let is_wanted = |&position: &u32| passes(*text, all.text_at(position), value);
            let Some(found) = (first_text..all.text_count() as u32).find(is_wanted) else { return Ok(None) };
            if *text == Text::Code {
                let is_found = |&position: &i32| position.cast_unsigned() == found;
                wanted = own.iter().position(is_found).unwrap_or(0)
                    ..own.iter().rposition(is_found).map_or(0, |last| last + 1);
                own = own[wanted.clone()].to_vec();
            }
        }
        positions.push(own);
    }
    let texts = |at: usize| std::array::from_fn(|column| positions[column][at].cast_unsigned());
    all.rows.extend((0..wanted.len()).map(|at| Row { texts: texts(at), ..Row::default() }));
    let mut columns = ColumnReader { group, next: Text::COUNT, wanted, rows: &mut all.rows };
    columns.read::<Int64Type>(|row, value| row.id = ClickId(value.cast_unsigned()))?;
    columns.read::<Int64Type>(|row, value| row.time_ms = value)?;
    columns.read::<Int64Type>(|row, value| row.owner = OwnerId(value.cast_unsigned()))?;
    columns.read::<Int32Type>(|row, value| row.domain = value.cast_unsigned())?;
    columns.read::<Int32Type>(|row, value| row.visitor = value.cast_unsigned())?;
    columns.read::<Int32Type>(|row, value| row.destination = value as u16)?;
    columns.read::<Int32Type>(|row, value| row.device = value as u8)?;
    columns.read::<Int32Type>(|row, value| row.browser = value as u8)?;
    columns.read::<Int32Type>(|row, value| row.system = value as u8)?;
    columns.read::<BoolType>(|row, value| row.ignore_case = value)?;
    columns.read::<BoolType>(|row, value| row.is_bot = value)?;
    columns.read::<BoolType>(|row, value| row.is_qr = value)?;
    Ok(Some(all))
}

struct ColumnReader<'a> {
    group: &'a dyn RowGroupReader,
    next: usize,
    wanted: std::ops::Range<usize>,
    rows: &'a mut [Row],
}

impl ColumnReader<'_> {
    fn read<T: DataType>(&mut self, set: impl Fn(&mut Row, T::T)) -> Parquet<()> {
        let values = read_column(get_typed_column_reader::<T>(self.group.get_column_reader(self.next)?), &self.wanted)?;
        self.rows.iter_mut().zip(values).for_each(|(row, value)| set(row, value));
        self.next += 1;
        Ok(())
    }
}

fn read_column<T: DataType>(mut reader: ColumnReaderImpl<T>, wanted: &std::ops::Range<usize>) -> Parquet<Vec<T::T>> {
    let mut values = Vec::with_capacity(wanted.len().min(GROUP_ROWS));
    reader.skip_records(wanted.start)?;
    reader.read_records(wanted.len(), None, None, &mut values)?;
    if values.len() == wanted.len() { Ok(values) } else { Err(damaged()) }
}

/// Makes a column of texts read as a column of numbers, which are their positions in a [`Rows`]. The library would make a
/// value of each row's text, and that takes most of a scan's time.
struct Positions {
    /// The page that stands in for the column's dictionary, until it has been read.
    dictionary: Option<Page>,
    rest: Box<dyn PageReader>,
}

impl Positions {
    /// Adds the texts of the column's dictionary to `all`.
    fn new(mut pages: Box<dyn PageReader>, all: &mut Rows) -> Parquet<Self> {
        let Some(Page::DictionaryPage { buf, num_values, encoding, .. }) = pages.get_next_page()? else {
            return Err(damaged());
        };
        let (mut rest, mut positions) = (&buf[..], Vec::new());
        for _ in 0..num_values {
            let size = rest.split_off(..4).and_then(<[u8]>::first_chunk).map(|&size| u32::from_le_bytes(size));
            let text = size.and_then(|size| rest.split_off(..size as usize)).ok_or_else(damaged)?;
            positions.extend_from_slice(&all.add_text(text).to_le_bytes());
        }
        let dictionary = Some(Page::DictionaryPage { buf: positions.into(), num_values, encoding, is_sorted: false });
        Ok(Self { dictionary, rest: pages })
    }
}

impl PageReader for Positions {
    fn get_next_page(&mut self) -> Parquet<Option<Page>> {
        self.dictionary.take().map_or_else(|| self.rest.get_next_page(), |page| Ok(Some(page)))
    }

    fn peek_next_page(&mut self) -> Parquet<Option<PageMetadata>> {
        let of_dictionary = PageMetadata { num_rows: None, num_levels: None, is_dict: true };
        if self.dictionary.is_some() { Ok(Some(of_dictionary)) } else { self.rest.peek_next_page() }
    }

    fn skip_next_page(&mut self) -> Parquet<()> {
        self.get_next_page().map(drop)
    }
}

impl Iterator for Positions {
    type Item = Parquet<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}

fn damaged() -> ParquetError {
    ParquetError::General("it is damaged".into())
}

fn failed(error: ParquetError) -> EngineError {
    EngineError::at("a file of clicks", error)
}
