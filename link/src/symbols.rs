//! The table with which a snapshot's targets are compressed (packed): FSST (Boncz, Neumann and Leis, 2020).
//!
//! Each byte of a packed target is a code for up to eight bytes. The code 255 is an escape, and is followed by one
//! literal byte. Each target is unpacked independently, so a look-up reads nothing of its neighbours.

const ESCAPE: u8 = 255;

/// How many codes are unpacked before the result is copied to the output.
const STEP: usize = 31;

#[derive(Debug)]
pub struct Symbols {
    /// The text of each code, and then of each byte that follows an escape. The escape itself has an empty text.
    texts: [[u8; 8]; 512],
    lengths: [u8; 512],
}

impl Symbols {
    /// `stored` has nine bytes for each code in turn: the length, and the text padded to eight.
    pub fn parse(stored: &[u8]) -> Option<Box<Self>> {
        let (entries, rest) = stored.as_chunks::<9>();
        let mut symbols = Box::new(Self {
            texts: std::array::from_fn(|at| [at as u8; 8]),
            lengths: std::array::from_fn(|at| (at / 256) as u8),
        });
        for (code, &[length, text @ ..]) in entries.iter().enumerate().take(ESCAPE.into()) {
            (symbols.lengths[code], symbols.texts[code]) = ((length <= 8).then_some(length)?, text);
        }
        (rest.is_empty() && entries.len() <= ESCAPE.into()).then_some(symbols)
    }

    /// Appends the unpacked target to `out`. Damaged input yields wrong text but cannot panic, which matters because a
    /// restarted edge serves before it has verified its snapshot.
    #[inline]
    pub(crate) fn unpack(&self, packed: &[u8], out: &mut Vec<u8>) {
        // Eight bytes are written for every code. The position is a `u8`, so the compiler can drop the bounds check.
        let (mut text, mut is_escaped) = ([0; 256 + 8], false);
        for codes in packed.chunks(STEP) {
            let mut end = 0_u8;
            // Escapes are unpredictable, so they are handled without a branch.
            for &code in codes {
                let at = usize::from(is_escaped) << 8 | usize::from(code);
                text[end.into()..][..8].copy_from_slice(&self.texts[at]);
                (end, is_escaped) = (end + self.lengths[at], at == usize::from(ESCAPE));
            }
            out.extend_from_slice(&text[..end.into()]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn codes_and_escapes_unpack_wherever_a_step_ends() {
        let symbols = Symbols::parse(b"\x08example.\x03com_____").unwrap();
        for before in 0..70 {
            let mut out = b"kept ".to_vec();
            symbols.unpack(&[vec![0; before], vec![ESCAPE, ESCAPE, 1]].concat(), &mut out);
            assert_eq!(out, [b"kept ", "example.".repeat(before).as_bytes(), b"\xffcom"].concat());
        }
    }

    #[test]
    fn a_table_that_is_cut_or_too_large_is_refused() {
        for stored in [&b"\x03com"[..], b"\x09example.", &[1; 9 * 256]] {
            assert!(Symbols::parse(stored).is_none());
        }
    }
}
