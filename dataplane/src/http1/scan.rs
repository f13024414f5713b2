//! The two searches that parsing a head spends its time in, 16 bytes at a step where the processor allows.

/// The position of the first byte from `from` on that is below a space, or is DEL.
#[inline]
pub fn find_control(bytes: &[u8], from: usize) -> Option<usize> {
    let at = wide::skip_text(bytes, from);
    bytes[at..].iter().position(|&byte| byte < b' ' || byte == 0x7f).map(|found| at + found)
}

/// The position of the first byte from `from` on that a token may not hold.
#[inline]
pub fn find_token_end(bytes: &[u8], from: usize) -> Option<usize> {
    let at = wide::skip_letters_and_hyphens(bytes, from);
    bytes[at..].iter().position(|&byte| !TOKEN[usize::from(byte)]).map(|found| at + found)
}

static TOKEN: [bool; 256] = byte_set(b"!#$%&'*+-.^_`|~");

/// A table of the letters, the digits and `others`.
pub const fn byte_set(others: &[u8]) -> [bool; 256] {
    let mut set = [false; 256];
    let mut at = 0;
    while at < 256 {
        set[at] = (at as u8).is_ascii_alphanumeric();
        at += 1;
    }
    at = 0;
    while at < others.len() {
        set[others[at] as usize] = true;
        at += 1;
    }
    set
}

/// Each function returns a position at or before the byte sought, and the caller finishes the search.
#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
mod wide {
    use std::arch::x86_64::*;

    #[inline]
    pub fn skip_text(bytes: &[u8], from: usize) -> usize {
        // SAFETY: every x86-64 processor has SSE2.
        skip(bytes, from, |block| unsafe {
            let low = _mm_cmpeq_epi8(_mm_min_epu8(block, _mm_set1_epi8(0x1f)), block);
            _mm_movemask_epi8(_mm_or_si128(low, _mm_cmpeq_epi8(block, _mm_set1_epi8(0x7f))))
        })
    }

    #[inline]
    pub fn skip_letters_and_hyphens(bytes: &[u8], from: usize) -> usize {
        // SAFETY: every x86-64 processor has SSE2.
        skip(bytes, from, |block| unsafe {
            let place = _mm_sub_epi8(_mm_or_si128(block, _mm_set1_epi8(0x20)), _mm_set1_epi8(b'a' as i8));
            let letter = _mm_cmpeq_epi8(_mm_min_epu8(place, _mm_set1_epi8(25)), place);
            _mm_movemask_epi8(_mm_or_si128(letter, _mm_cmpeq_epi8(block, _mm_set1_epi8(b'-' as i8)))) ^ 0xffff
        })
    }

    #[inline]
    fn skip(bytes: &[u8], mut at: usize, stops: impl Fn(__m128i) -> i32) -> usize {
        while let Some(block) = bytes.get(at..at + 16) {
            // SAFETY: `block` is 16 readable bytes, and this load needs no alignment.
            let mask = stops(unsafe { _mm_loadu_si128(block.as_ptr().cast()) });
            if mask != 0 {
                return at + mask.trailing_zeros() as usize;
            }
            at += 16;
        }
        at
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod wide {
    pub fn skip_text(_bytes: &[u8], from: usize) -> usize {
        from
    }

    pub fn skip_letters_and_hyphens(_bytes: &[u8], from: usize) -> usize {
        from
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_is_judged_rightly_in_every_position() {
        for byte in 0..=255_u8 {
            for at in 0..40 {
                let mut bytes = [b'a'; 40];
                bytes[at] = byte;
                assert_eq!(find_control(&bytes, 0), byte.is_ascii_control().then_some(at));
                let separates = !byte.is_ascii_graphic() || b"\"(),/:;<=>?@[\\]{}".contains(&byte);
                assert_eq!(find_token_end(&bytes, 0), separates.then_some(at));
            }
        }
    }
}
