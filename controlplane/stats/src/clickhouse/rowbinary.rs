//! ClickHouse's RowBinary format, in which rows travel both ways.

use bytes::Bytes;
use carom_engines::Result;
use carom_link::varint;

use crate::rollup::damaged;

/// Writes rows as RowBinary.
pub struct Writer {
    /// The name and the type of each column.
    pub columns: &'static str,
    pub bytes: Vec<u8>,
}

impl Writer {
    pub fn new(columns: &'static str) -> Self {
        Self { columns, bytes: Vec::new() }
    }

    pub fn number<const BYTES: usize>(&mut self, number: u64) -> &mut Self {
        self.bytes.extend_from_slice(&number.to_le_bytes()[..BYTES]);
        self
    }

    pub fn text(&mut self, text: impl AsRef<[u8]>) -> &mut Self {
        varint::write_bytes(&mut self.bytes, text.as_ref());
        self
    }

    pub fn texts(&mut self, texts: &[String]) -> &mut Self {
        varint::write(&mut self.bytes, texts.len() as u64);
        texts.iter().fold(self, |writer, text| writer.text(text))
    }
}

/// Reads rows of RowBinary.
pub struct Reader(pub Bytes);

impl Reader {
    pub fn has_more(&self) -> bool {
        !self.0.is_empty()
    }

    pub fn number<const BYTES: usize>(&mut self) -> Result<u64> {
        bytes::Buf::try_get_uint_le(&mut self.0, BYTES).map_err(|_| damaged())
    }

    pub fn bytes(&mut self) -> Result<Vec<u8>> {
        let mut rest = &self.0[..];
        let bytes = varint::read_bytes(&mut rest).ok_or_else(damaged)?.to_vec();
        self.0 = self.0.slice(self.0.len() - rest.len()..);
        Ok(bytes)
    }

    pub fn text(&mut self) -> Result<String> {
        String::from_utf8(self.bytes()?).map_err(|_| damaged())
    }
}
