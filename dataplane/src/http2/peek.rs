//! Guesses the codes in requests that have not been decoded, so that their links can be prefetched from memory
//! together.

use super::frame::{Frame, HAS_PRIORITY, HEADERS};
use super::hpack::FieldDecoder;
use crate::limits::STREAMS;

/// The longest path, as it is sent, that is worth a guess.
const PATH_BYTES: u8 = 32;
const INDEXED: u8 = 0x80;
const HUFFMAN: u8 = 0x80;
/// A literal that leaves the table alone and is named `:path` (RFC 7541, section 6.2.2).
const PLAIN_PATH: u8 = 0x04;

/// The buffers for guessing, of which each core has one set. A wrong guess costs only time.
#[derive(Default)]
pub struct PathPeeker {
    /// Used only to decode Huffman code, so its dynamic table stays empty.
    decoder: Option<FieldDecoder>,
    /// The guessed codes, each followed by a `?`.
    codes: Vec<u8>,
}

impl PathPeeker {
    /// Returns the guessed codes of the requests in `input`. A lone frame yields none, since prefetching pays only for
    /// several.
    #[inline]
    pub fn of(&mut self, mut input: &[u8]) -> impl Iterator<Item = &[u8]> {
        self.codes.clear();
        for index in 0..STREAMS {
            let Ok(Some(frame)) = Frame::take(&mut input) else { break };
            if frame.kind == HEADERS && (index > 0 || !input.is_empty()) {
                self.add(frame);
            }
        }
        self.codes.split_inclusive(|&byte| byte == b'?').map(|code| &code[..code.len() - 1])
    }

    /// Looks for `:path` near the start of a header block. After its first request, a client sends each of the other
    /// pseudo-headers as one byte.
    #[inline]
    fn add(&mut self, frame: Frame<'_>) -> Option<()> {
        let (_, block) = frame.unpadded(if frame.has(HAS_PRIORITY) { 5 } else { 0 }).ok()?;
        let start = block.iter().take(5).position(|byte| byte & INDEXED == 0)?;
        let [0x04 | 0x05 | 0x14 | 0x15 | 0x44 | 0x45, length, ref rest @ ..] = block[start..] else { return None };
        let value = rest.get(..Some(length & !HUFFMAN).filter(|&size| size <= PATH_BYTES)?.into())?;
        let mut keep = |path: &[u8]| {
            self.codes.extend(path.iter().skip(1).take_while(|&&byte| byte != b'?').chain(b"?"));
        };
        if length & HUFFMAN == 0 {
            keep(value);
            return Some(());
        }
        // A decoder that has failed cannot be used again, so it is put back only on success.
        let mut decoder = self.decoder.take().unwrap_or_default();
        decoder.decode(&[PLAIN_PATH, length], false, |_, _| {})?;
        decoder.decode(value, true, |_, path| keep(path))?;
        self.decoder = Some(decoder);
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::http2::frame;

    fn codes_in(blocks: &[&[u8]]) -> Vec<String> {
        let mut input = Vec::new();
        blocks.iter().for_each(|block| frame::write(&mut input, HEADERS, 5, 1, block));
        PathPeeker::default().of(&input).map(|code| code.escape_ascii().to_string()).collect()
    }

    #[test]
    fn it_finds_plain_and_huffman_coded_paths_and_passes_over_broken_ones() {
        let (plain, coded) = (b"\x82\x87\xbe\x04\x06/xy?q=\xbf", b"\x82\x45\x83\x60\x71\xff\x87");
        let (badly_padded, cut_short) = (b"\x04\x81\x60", b"\x04\x09/a");

        assert_eq!(codes_in(&[plain, coded, badly_padded, cut_short, b"\x82\x84", coded]), ["xy", "ab", "ab"]);
        assert!(codes_in(&[plain]).is_empty());
    }
}
