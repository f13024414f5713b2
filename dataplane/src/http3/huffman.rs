//! Decodes the Huffman code of HPACK and QPACK (RFC 7541, section 5.2).
//!
//! A browser's first request has some 600 bytes in this code. One table look-up here decodes up to two of them.

use std::sync::LazyLock;

/// The length in bits of each byte's code, from appendix B. The code is canonical, so the lengths determine it.
#[rustfmt::skip]
const LENGTHS: [u8; 256] = [
    13, 23, 28, 28, 28, 28, 28, 28, 28, 24, 30, 28, 28, 30, 28, 28,
    28, 28, 28, 28, 28, 28, 30, 28, 28, 28, 28, 28, 28, 28, 28, 28,
     6, 10, 10, 12, 13,  6,  8, 11, 10, 10,  8, 11,  8,  6,  6,  6,
     5,  5,  5,  6,  6,  6,  6,  6,  6,  6,  7,  8, 15,  6, 12, 10,
    13,  6,  7,  7,  7,  7,  7,  7,  7,  7,  7,  7,  7,  7,  7,  7,
     7,  7,  7,  7,  7,  7,  7,  7,  8,  7,  8, 13, 19, 13, 14,  6,
    15,  5,  6,  5,  6,  5,  6,  6,  6,  5,  7,  7,  6,  6,  6,  5,
     6,  7,  6,  5,  5,  6,  7,  7,  7,  7,  7, 15, 11, 14, 13, 28,
    20, 22, 20, 20, 22, 22, 22, 23, 22, 23, 23, 23, 23, 23, 24, 23,
    24, 24, 22, 23, 24, 23, 23, 23, 23, 21, 22, 23, 22, 23, 23, 24,
    22, 21, 20, 22, 22, 23, 23, 21, 23, 22, 22, 24, 21, 22, 23, 23,
    21, 21, 22, 21, 23, 22, 23, 23, 20, 22, 22, 22, 23, 22, 22, 23,
    26, 26, 20, 19, 22, 23, 22, 25, 26, 26, 26, 27, 27, 26, 24, 25,
    19, 21, 26, 27, 27, 26, 27, 24, 21, 21, 26, 26, 28, 27, 27, 27,
    20, 24, 20, 21, 22, 21, 21, 23, 22, 22, 25, 25, 24, 24, 26, 23,
    26, 27, 26, 26, 27, 27, 27, 27, 27, 28, 27, 27, 27, 27, 27, 26,
];

/// How many bits one look-up decodes. Two letters or digits nearly always fit, and the table fits the L1 cache.
const WINDOW_BITS: u32 = 12;

/// The bytes that a window of [`WINDOW_BITS`] bits begins with, and how many bits they take.
#[derive(Clone, Copy, Default)]
struct Step {
    bytes: [u8; 2],
    /// Zero if the first code is longer than the window.
    count: u8,
    bits: u8,
}

struct Tables {
    steps: [Step; 1 << WINDOW_BITS],
    /// Every code in rising order, at the top of 32 bits, with its byte.
    codes: Vec<(u32, u8)>,
}

static TABLES: LazyLock<Box<Tables>> = LazyLock::new(|| {
    let mut bytes: Vec<u8> = (0..=255).collect();
    bytes.sort_by_key(|&byte| length_of(byte));
    let codes = bytes
        .into_iter()
        .scan(0_u32, |next, byte| Some((std::mem::replace(next, *next + (1 << (32 - length_of(byte)))), byte)));
    let mut tables = Box::new(Tables { steps: [Step::default(); 1 << WINDOW_BITS], codes: codes.collect() });
    for window in 0..1 << WINDOW_BITS {
        let mut step = Step::default();
        while step.count < 2
            && let Some(byte) = tables.first_byte(window << (32 - WINDOW_BITS) << step.bits)
            && u32::from(step.bits) + length_of(byte) <= WINDOW_BITS
        {
            step.bytes[usize::from(step.count)] = byte;
            (step.count, step.bits) = (step.count + 1, step.bits + length_of(byte) as u8);
        }
        tables.steps[window as usize] = step;
    }
    tables
});

fn length_of(byte: u8) -> u32 {
    LENGTHS[usize::from(byte)].into()
}

impl Tables {
    /// Returns the byte whose code `bits` begin with. Returns `None` for the end-of-string code, which is thirty ones
    /// and may not be sent.
    fn first_byte(&self, bits: u32) -> Option<u8> {
        (bits >> 2 != u32::MAX >> 2).then(|| self.codes[self.codes.partition_point(|&(code, _)| code <= bits) - 1].1)
    }
}

/// Decodes into the start of `buffer`, which it makes large enough. Returns `None` if the code is broken.
#[inline]
pub fn decode<'a>(mut coded: &[u8], buffer: &'a mut Vec<u8>) -> Option<&'a [u8]> {
    // No code has fewer than five bits, and a step always writes two bytes.
    let room_bytes = coded.len() * 8 / 5 + 2;
    if buffer.len() < room_bytes {
        buffer.resize(room_bytes, 0);
    }
    // The bits that have been read and not decoded stand at the top, and those below them are zero.
    let (tables, mut bits, mut held, mut size_bytes) = (&**TABLES, 0_u64, 0_u32, 0);
    loop {
        if held <= 32 {
            if let Some((word, rest)) = coded.split_first_chunk() {
                (bits, held, coded) = (bits | u64::from(u32::from_be_bytes(*word)) << (32 - held), held + 32, rest);
            } else {
                for &byte in std::mem::take(&mut coded) {
                    (bits, held) = (bits | u64::from(byte) << (56 - held), held + 8);
                }
            }
        }
        let mut step = tables.steps[(bits >> (64 - WINDOW_BITS)) as usize];
        if step.count == 0 || u32::from(step.bits) > held {
            // The last byte is filled up with ones.
            if held < 8 && bits.leading_ones() == held {
                return Some(&buffer[..size_bytes]);
            }
            let byte = if step.count > 0 { step.bytes[0] } else { tables.first_byte((bits >> 32) as u32)? };
            step =
                Step { bytes: [byte, 0], count: 1, bits: (length_of(byte) <= held).then_some(length_of(byte) as u8)? };
        }
        buffer[size_bytes..size_bytes + 2].copy_from_slice(&step.bytes);
        (bits, held, size_bytes) =
            (bits << step.bits, held - u32::from(step.bits), size_bytes + usize::from(step.count));
    }
}
