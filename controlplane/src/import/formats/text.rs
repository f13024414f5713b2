//! Turns a file's bytes into UTF-8 with plain line ends.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

use super::Pass;
use crate::import::ImportError;

/// A byte order mark outranks it. Text that is mostly not UTF-8 is taken for Windows-1252.
pub fn encoding_of(mut file: &File, pass: &mut Pass<'_>) -> Result<&'static Encoding, ImportError> {
    if let Some(label) = &pass.options.encoding {
        let unknown = || {
            ImportError::Unreadable(format!(
                "--encoding: '{label}' is none; try one like utf-8, windows-1251 or shift_jis"
            ))
        };
        return Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(unknown);
    }
    file.rewind()?;
    let (mut input, mut good, mut bad) = (BufReader::with_capacity(1 << 18, file), 0, 0);
    match input.fill_buf()? {
        [0xff, 0xfe, ..] | [_, 0, _, 0, ..] => return Ok(UTF_16LE),
        [0xfe, 0xff, ..] | [0, _, 0, _, ..] => return Ok(UTF_16BE),
        [0xef, 0xbb, 0xbf, ..] => return Ok(UTF_8),
        _ => {}
    }
    while let bytes @ [_, ..] = input.fill_buf()? {
        for chunk in (if bytes.is_ascii() { &[] } else { bytes }).utf8_chunks() {
            good += chunk.valid().bytes().filter(|&byte| byte >= 0xc0).count();
            bad += usize::from(!chunk.invalid().is_empty());
        }
        let size_bytes = bytes.len();
        input.consume(size_bytes);
    }
    if bad > good {
        pass.traits.notes.push(
            "It is not UTF-8, and is read as Windows-1252. If letters come out wrong, name its --encoding.".into(),
        );
    }
    Ok(if bad > good { WINDOWS_1252 } else { UTF_8 })
}

pub fn open<'a>(mut file: &'a File, encoding: &'static Encoding) -> io::Result<impl BufRead + 'a> {
    file.rewind()?;
    let decoded = encoding_rs_io::DecodeReaderBytesBuilder::new()
        .encoding(Some(encoding))
        .bom_override(true)
        .strip_bom(true)
        .build(file);
    let mut after_return = false;
    // So that lines are found and counted alike in files from any system.
    let filter = move |block: &mut [u8]| {
        if !after_return && !block.contains(&b'\r') {
            return block.len();
        }
        retain(block, |byte| match (std::mem::replace(&mut after_return, byte == b'\r'), byte) {
            (true, b'\n') => None,
            (_, b'\r') => Some(b'\n'),
            _ => Some(byte),
        })
    };
    Ok(BufReader::with_capacity(1 << 16, Filtered(decoded, filter)))
}

/// Changes each block of its input in place. The filter says how many bytes are left.
pub struct Filtered<R, F>(pub R, pub F);

impl<R: Read, F: FnMut(&mut [u8]) -> usize> Read for Filtered<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let read_bytes = self.0.read(buffer)?;
            let kept_bytes = (self.1)(&mut buffer[..read_bytes]);
            if kept_bytes > 0 || read_bytes == 0 {
                return Ok(kept_bytes);
            }
        }
    }
}

/// Replaces or drops each byte, and says how many are left.
pub fn retain(block: &mut [u8], mut each: impl FnMut(u8) -> Option<u8>) -> usize {
    let mut kept_bytes = 0;
    for at in 0..block.len() {
        if let Some(byte) = each(block[at]) {
            block[kept_bytes] = byte;
            kept_bytes += 1;
        }
    }
    kept_bytes
}
