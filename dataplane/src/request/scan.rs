//! The byte searches that dominate the parsing of a request. They take 16 or 32 bytes at a step where the processor
//! allows.

/// Returns the position of the first byte from `from` on that is below a space, or is DEL.
#[inline]
pub fn find_control(bytes: &[u8], from: usize) -> Option<usize> {
    let at = wide::skip_text(bytes, from);
    bytes[at..].iter().position(|&byte| byte < b' ' || byte == 0x7f).map(|found| at + found)
}

/// Returns the position of the first byte from `from` on that is not a token character.
#[inline]
pub fn find_token_end(bytes: &[u8], from: usize) -> Option<usize> {
    let at = wide::skip_letters_and_hyphens(bytes, from);
    bytes[at..].iter().position(|&byte| !TOKEN[usize::from(byte)]).map(|found| at + found)
}

/// The positions within a header line of the simple kind that browsers send.
pub struct PlainField {
    pub colon: usize,
    /// The position of its CR LF.
    pub end: usize,
}

/// Finds a whole line that is a short name of letters and hyphens, a colon, and a value without a tab. For any other
/// line it returns `None`, and the caller uses the general searches above.
#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
#[target_feature(enable = "avx2")]
#[inline]
pub fn find_plain_field(bytes: &[u8], from: usize) -> Option<PlainField> {
    use std::arch::x86_64::*;

    // Near the end it loads the last 32 bytes, and shifts out those that lie before `at`.
    let last = bytes.len().checked_sub(32).filter(|_| from < bytes.len())?;
    // SAFETY: 32 bytes from `last` or before are within `bytes`, and this load needs no alignment.
    let load = |at: usize| (unsafe { _mm256_loadu_si256(bytes.as_ptr().add(at.min(last)).cast()) }, at - at.min(last));
    let controls = |(block, before): (__m256i, usize)| {
        let low = _mm256_cmpeq_epi8(_mm256_min_epu8(block, _mm256_set1_epi8(0x1f)), block);
        _mm256_movemask_epi8(_mm256_or_si256(low, _mm256_cmpeq_epi8(block, _mm256_set1_epi8(0x7f)))) as u32 >> before
    };
    let first @ (block, before) = load(from);
    let place = _mm256_sub_epi8(_mm256_or_si256(block, _mm256_set1_epi8(0x20)), _mm256_set1_epi8(b'a' as i8));
    let letters = _mm256_cmpeq_epi8(_mm256_min_epu8(place, _mm256_set1_epi8(25)), place);
    let name = _mm256_movemask_epi8(_mm256_or_si256(letters, _mm256_cmpeq_epi8(block, _mm256_set1_epi8(b'-' as i8))));
    let colon = from + (name as u32 >> before).trailing_ones() as usize;
    let (mut at, mut found) = (from, controls(first));
    while found == 0 {
        at = Some(at + 32).filter(|&next| next < bytes.len())?;
        found = controls(load(at));
    }
    let end = at + found.trailing_zeros() as usize;
    (colon > from && bytes.get(colon) == Some(&b':') && bytes.get(end..end + 2) == Some(b"\r\n"))
        .then_some(PlainField { colon, end })
}

static TOKEN: [bool; 256] = byte_set(b"!#$%&'*+-.^_`|~");

/// Returns a table in which the letters, the digits and `others` are set.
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
