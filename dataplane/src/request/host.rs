//! The syntax of a request's host.

use super::scan::byte_set;

/// Whether `text` is a name or a bracketed address, with or without a port (RFC 3986, section 3.2).
#[inline]
pub fn is_host(text: &[u8]) -> bool {
    static NAME: [bool; 256] = byte_set(b"-._~!$&'()*+,;=");
    let mut rest = text;
    if let [b'[', inner @ ..] = text {
        let address_bytes = inner.iter().take_while(|&&byte| byte.is_ascii_hexdigit() || b":.".contains(&byte)).count();
        let Some(after) = inner[address_bytes..].strip_prefix(b"]") else { return false };
        rest = after;
    } else {
        loop {
            rest = match rest {
                [byte, after @ ..] if NAME[usize::from(*byte)] => after,
                [b'%', high, low, after @ ..] if high.is_ascii_hexdigit() && low.is_ascii_hexdigit() => after,
                _ => break,
            }
        }
    }
    rest.split_first().is_none_or(|(&colon, port)| colon == b':' && port.iter().all(u8::is_ascii_digit))
}
