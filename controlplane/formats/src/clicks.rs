//! Files of single clicks, for a warehouse or a spreadsheet.

use std::io::{self, Write};
use std::sync::Arc;

use carom_model::click::Click;
use parquet::basic::Compression;
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, DataType, Int64Type};
use parquet::errors::Result as ParquetResult;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::parser::parse_message_type;

use crate::spreadsheet;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum ClickFormat {
    #[default]
    Parquet,
    JsonLines,
    Csv,
}

impl ClickFormat {
    /// It is also the ending of its files.
    pub fn name(self) -> &'static str {
        match self {
            Self::Parquet => "parquet",
            Self::JsonLines => "jsonl",
            Self::Csv => "csv",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        [Self::Parquet, Self::JsonLines, Self::Csv].into_iter().find(|format| format.name().eq_ignore_ascii_case(name))
    }
}

/// What a column takes from a click.
enum Column {
    Text(fn(&Click) -> &str),
    OptionalText(fn(&Click) -> Option<&str>),
    Time,
    Tags,
    Metadata,
    Bot,
}

/// In the order, and under the names, of the JSON.
const COLUMNS: [(&str, Column); 19] = [
    ("id", Column::Text(|click| &click.id)),
    ("time", Column::Time),
    ("code", Column::Text(|click| &click.code)),
    ("domain", Column::Text(|click| &click.domain)),
    ("owner", Column::Text(|click| &click.owner)),
    ("tags", Column::Tags),
    ("metadata", Column::Metadata),
    ("destination", Column::OptionalText(|click| click.destination.as_deref())),
    ("bot", Column::Bot),
    ("via", Column::Text(|click| &click.via)),
    ("country", Column::Text(|click| &click.country)),
    ("referrer", Column::Text(|click| &click.referrer)),
    ("device", Column::Text(|click| &click.device)),
    ("browser", Column::Text(|click| &click.browser)),
    ("system", Column::Text(|click| &click.system)),
    ("utm_source", Column::OptionalText(|click| click.utm_source.as_deref())),
    ("utm_medium", Column::OptionalText(|click| click.utm_medium.as_deref())),
    ("utm_campaign", Column::OptionalText(|click| click.utm_campaign.as_deref())),
    ("visitor", Column::Text(|click| &click.visitor)),
];

pub enum ClickWriter<W: Write + Send> {
    Parquet(Box<SerializedFileWriter<W>>),
    JsonLines(W),
    Csv(W),
}

impl<W: Write + Send> ClickWriter<W> {
    pub fn new(format: ClickFormat, mut output: W) -> io::Result<Self> {
        Ok(match format {
            ClickFormat::JsonLines => Self::JsonLines(output),
            ClickFormat::Csv => {
                output.write_all(&spreadsheet::csv([COLUMNS.iter().map(|column| column.0.to_owned())]))?;
                Self::Csv(output)
            }
            ClickFormat::Parquet => {
                let fields: String = COLUMNS.iter().map(|(name, column)| column.field(name)).collect();
                let schema = parse_message_type(&format!("message click {{ {fields} }}"))?;
                let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
                Self::Parquet(Box::new(SerializedFileWriter::new(output, Arc::new(schema), Arc::new(properties))?))
            }
        })
    }

    /// The clicks are one row group of a Parquet file. In the other formats, they can be read once this returns.
    pub fn write(&mut self, clicks: &[Click]) -> io::Result<()> {
        match self {
            _ if clicks.is_empty() => Ok(()),
            Self::Parquet(file) => {
                let mut group = file.next_row_group()?;
                COLUMNS.iter().try_for_each(|(_, column)| column.write(&mut group, clicks))?;
                Ok(group.close().map(drop)?)
            }
            Self::JsonLines(output) => {
                for click in clicks {
                    serde_json::to_writer(&mut *output, click)?;
                    output.write_all(b"\n")?;
                }
                output.flush()
            }
            Self::Csv(output) => {
                let rows = clicks.iter().map(|click| COLUMNS.iter().map(|(_, column)| column.cell(click)));
                output.write_all(&spreadsheet::csv(rows)).and_then(|()| output.flush())
            }
        }
    }

    pub fn finish(self) -> io::Result<W> {
        let mut output = match self {
            Self::Parquet(file) => file.into_inner()?,
            Self::JsonLines(output) | Self::Csv(output) => output,
        };
        output.flush().map(|()| output)
    }
}

impl Column {
    fn cell(&self, click: &Click) -> String {
        match self {
            Self::Text(text) => text(click).into(),
            Self::OptionalText(text) => text(click).unwrap_or_default().into(),
            Self::Time => click.time.to_string(),
            Self::Tags => click.tags.join(","),
            Self::Metadata if click.metadata.is_empty() => String::new(),
            Self::Metadata => serde_json::json!(click.metadata).to_string(),
            Self::Bot => click.bot.to_string(),
        }
    }

    /// As Parquet's schemas are written.
    fn field(&self, name: &str) -> String {
        let text = |name: &str| format!("required binary {name} (STRING);");
        match self {
            Self::Text(_) => text(name),
            Self::OptionalText(_) => format!("optional binary {name} (STRING);"),
            Self::Time => format!("required int64 {name} (TIMESTAMP(MILLIS, true));"),
            Self::Tags => format!("required group {name} (LIST) {{ repeated group list {{ {} }} }}", text("element")),
            Self::Metadata => {
                format!(
                    "required group {name} (MAP) {{ repeated group key_value {{ {} {} }} }}",
                    text("key"),
                    text("value")
                )
            }
            Self::Bot => format!("required boolean {name};"),
        }
    }

    fn write<W: Write + Send>(
        &self,
        group: &mut SerializedRowGroupWriter<'_, W>,
        clicks: &[Click],
    ) -> ParquetResult<()> {
        let all = clicks.iter();
        match self {
            Self::Text(text) => {
                write::<ByteArrayType, W>(group, all.map(|click| text(click).into()).collect(), None, None)
            }
            Self::OptionalText(text) => {
                let is_given: Vec<i16> = all.clone().map(|click| text(click).is_some().into()).collect();
                write::<ByteArrayType, W>(
                    group,
                    all.filter_map(text).map(ByteArray::from).collect(),
                    Some(&is_given),
                    None,
                )
            }
            Self::Time => {
                write::<Int64Type, W>(group, all.map(|click| click.time.as_millisecond()).collect(), None, None)
            }
            Self::Tags => write_lists(group, all.map(|click| click.tags.iter())),
            Self::Metadata => {
                write_lists(group, all.clone().map(|click| click.metadata.keys()))?;
                write_lists(group, all.map(|click| click.metadata.values()))
            }
            Self::Bot => write::<BoolType, W>(group, all.map(|click| click.bot).collect(), None, None),
        }
    }
}

/// An empty list has one level that defines no value. The levels of a list's later items say that they repeat.
fn write_lists<'a, W: Write + Send>(
    group: &mut SerializedRowGroupWriter<'_, W>,
    lists: impl Iterator<Item = impl ExactSizeIterator<Item = &'a String>>,
) -> ParquetResult<()> {
    let (mut values, mut defined, mut repeated) = (Vec::new(), Vec::new(), Vec::new());
    for list in lists {
        defined.extend(std::iter::repeat_n(i16::from(list.len() > 0), list.len().max(1)));
        repeated.extend((0..list.len().max(1)).map(|place| i16::from(place > 0)));
        values.extend(list.map(|text| ByteArray::from(text.as_str())));
    }
    write::<ByteArrayType, W>(group, values, Some(&defined), Some(&repeated))
}

fn write<T: DataType, W: Write + Send>(
    group: &mut SerializedRowGroupWriter<'_, W>,
    values: Vec<T::T>,
    defined: Option<&[i16]>,
    repeated: Option<&[i16]>,
) -> ParquetResult<()> {
    let mut column = group.next_column()?.expect("the schema is made from the same columns");
    column.typed::<T>().write_batch(&values, defined, repeated)?;
    column.close()
}
