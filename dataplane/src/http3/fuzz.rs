//! HTTP/3's frames and QPACK without a connection, for a target in `fuzz/`.

use super::frames::{FrameReader, HEADERS, write_frame};
use super::qpack::{Decoder, SECTION_PREFIX, encode};

/// Each with its name and its value.
pub type Fields = Vec<(Vec<u8>, Vec<u8>)>;

/// Reads a stream that arrives in pieces of this size. Returns the fields of all its sections, or `None` if it is broken.
pub fn read_http3_stream(input: &[u8], piece_bytes: usize) -> Option<Fields> {
    let (mut frames, mut decoder, mut fields, mut is_whole) =
        (FrameReader::default(), Decoder::default(), Vec::new(), true);
    for piece in input.chunks(piece_bytes) {
        let read = frames.read(piece, |kind, payload| {
            let keep = |(), name: &[u8], value: &[u8]| fields.push((name.to_vec(), value.to_vec()));
            is_whole &= kind != HEADERS || decoder.decode(payload, |_| (), |()| true, keep).is_some();
            Ok(())
        });
        read.ok()?;
    }
    (is_whole && frames.is_between_frames()).then_some(fields)
}

/// Returns a frame that has just this field.
pub fn write_http3_field(name: &str, value: &[u8]) -> Vec<u8> {
    let mut stream = Vec::new();
    write_frame(&mut stream, HEADERS, |section| {
        section.extend(SECTION_PREFIX);
        encode(section, name, value);
    });
    stream
}
