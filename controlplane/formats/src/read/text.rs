//! Turns a file's bytes into UTF-8 with plain line ends.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

use super::Pass;
use crate::events::ImportError;

/// The detector sees two blocks of this size, from the first that is not plain ASCII. It is too slow for a large file.
const SAMPLE_BLOCK_BYTES: usize = 32 << 10;
/// The detector takes a hint in the form of a top-level domain. A Western one makes Windows-1252 win when a file has
/// too few letters beyond ASCII to tell.
const REGION_HINT: &[u8] = b"fr";

/// Returns the encoding that the options name, or else a guess. A byte order mark outranks both in [`open`].
pub fn encoding_of(mut file: &File, pass: &mut Pass<'_>) -> Result<&'static Encoding, ImportError> {
    if let Some(label) = &pass.options.encoding {
        let cause = || format!("--encoding: '{label}' is none; try one like utf-8, windows-1251 or shift_jis");
        return Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| ImportError::Unreadable(cause()));
    }
    file.rewind()?;
    let (mut input, mut sample) = (BufReader::with_capacity(SAMPLE_BLOCK_BYTES, file), Vec::new());
    // The detector knows neither byte order marks nor UTF-16, which has a zero byte in each ASCII character.
    match input.fill_buf()? {
        start if let Some((marked, _)) = Encoding::for_bom(start) => return Ok(marked),
        [_, 0, _, 0, ..] => return Ok(UTF_16LE),
        [0, _, 0, _, ..] => return Ok(UTF_16BE),
        _ => {}
    }
    while !input.fill_buf()?.is_empty() && input.buffer().is_ascii() {
        input.consume(SAMPLE_BLOCK_BYTES);
    }
    input.take(2 * SAMPLE_BLOCK_BYTES as u64).read_to_end(&mut sample)?;

    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(&sample, sample.len() < 2 * SAMPLE_BLOCK_BYTES);
    let encoding = detector.guess(Some(REGION_HINT), Utf8Detection::Allow);
    if encoding != UTF_8 {
        let name = encoding.name().replace("windows", "Windows");
        let note = format!("It is not UTF-8, and is read as {name}. If letters come out wrong, name its --encoding.");
        pass.info.notes.push(note);
    }
    Ok(encoding)
}

/// Reads the file from its start.
pub fn open<'a>(mut file: &'a File, encoding: &'static Encoding) -> io::Result<impl BufRead + 'a> {
    file.rewind()?;
    let decoded = encoding_rs_io::DecodeReaderBytesBuilder::new()
        .encoding(Some(encoding))
        .bom_override(true)
        .strip_bom(true)
        .build(file);
    let mut after_return = false;
    // Every kind of line end becomes a line feed, so that lines are counted alike in files from any system.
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

/// Changes each block of its input in place. The filter returns how many bytes are left.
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

/// Replaces or drops each byte, and returns how many are left.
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
