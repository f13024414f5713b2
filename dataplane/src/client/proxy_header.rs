//! The PROXY protocol, versions 1 and 2, with which a TCP proxy names the client before the first request.

use std::net::IpAddr;

const TEXT_START: &[u8] = b"PROXY ";
const TEXT_LIMIT_BYTES: usize = 107;
const BINARY_START: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";

/// The longest header of version 2 that is accepted: the addresses, and any extensions after them, which are skipped.
const BINARY_LIMIT_BYTES: usize = 4096;

#[derive(Debug, PartialEq, Eq)]
pub enum ProxyHeader {
    /// The connection begins with something else.
    Absent,
    Partial,
    Malformed,
    /// `client` is empty for the proxy's own connections, such as health checks.
    Whole {
        size_bytes: usize,
        client: Option<IpAddr>,
    },
}

pub fn parse_proxy_header(input: &[u8]) -> ProxyHeader {
    if input.starts_with(TEXT_START) {
        parse_text(input)
    } else if input.starts_with(BINARY_START) {
        parse_binary(input)
    } else if TEXT_START.starts_with(input) || BINARY_START.starts_with(input) {
        ProxyHeader::Partial
    } else {
        ProxyHeader::Absent
    }
}

fn parse_text(input: &[u8]) -> ProxyHeader {
    let Some(end) = memchr::memmem::find(&input[..input.len().min(TEXT_LIMIT_BYTES)], b"\r\n") else {
        return if input.len() < TEXT_LIMIT_BYTES { ProxyHeader::Partial } else { ProxyHeader::Malformed };
    };
    let mut words = input[TEXT_START.len()..end].split(|&byte| byte == b' ');
    let family = words.next();
    let client: Option<IpAddr> = words.next().and_then(|word| str::from_utf8(word).ok()?.parse().ok());
    match (family, client, words.count()) {
        (Some(b"UNKNOWN"), ..) => ProxyHeader::Whole { size_bytes: end + 2, client: None },
        (Some(b"TCP4"), Some(IpAddr::V4(_)), 3) | (Some(b"TCP6"), Some(IpAddr::V6(_)), 3) => {
            ProxyHeader::Whole { size_bytes: end + 2, client }
        }
        _ => ProxyHeader::Malformed,
    }
}

fn parse_binary(input: &[u8]) -> ProxyHeader {
    const LOCAL: u8 = 0x20;
    const PROXIED: u8 = 0x21;
    let Some((&[command, family, high, low], rest)) = input[BINARY_START.len()..].split_first_chunk() else {
        return ProxyHeader::Partial;
    };
    let length = usize::from(u16::from_be_bytes([high, low]));
    if length > BINARY_LIMIT_BYTES {
        return ProxyHeader::Malformed;
    }
    let Some(addresses) = rest.get(..length) else { return ProxyHeader::Partial };
    let client = match (command, family >> 4) {
        (PROXIED, 1) if length >= 12 => addresses.first_chunk::<4>().map(|&octets| octets.into()),
        (PROXIED, 2) if length >= 36 => addresses.first_chunk::<16>().map(|&octets| octets.into()),
        (LOCAL, _) | (PROXIED, 0 | 3) => None,
        _ => return ProxyHeader::Malformed,
    };
    ProxyHeader::Whole { size_bytes: BINARY_START.len() + 4 + length, client }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_versions_name_the_client_and_are_partial_until_whole() {
        let binary = |rest: &[u8]| [BINARY_START, rest].concat();
        for (header, client) in [
            (b"PROXY TCP4 192.0.2.1 192.0.2.2 4711 80\r\n".to_vec(), Some("192.0.2.1")),
            (b"PROXY TCP6 2001:db8::1 ::1 4711 80\r\n".to_vec(), Some("2001:db8::1")),
            (b"PROXY UNKNOWN\r\n".to_vec(), None),
            (binary(b"\x21\x11\0\x0f\xc0\0\x02\x01\xc0\0\x02\x02\x12\x67\0\x50\x04\0\0"), Some("192.0.2.1")),
            (binary(b"\x20\0\0\0"), None),
        ] {
            let expected = ProxyHeader::Whole { size_bytes: header.len(), client: client.map(|c| c.parse().unwrap()) };
            assert_eq!(parse_proxy_header(&[&header[..], b"GET /"].concat()), expected);
            assert!((0..header.len()).all(|cut| parse_proxy_header(&header[..cut]) == ProxyHeader::Partial));
        }
    }

    #[test]
    fn other_beginnings_are_absent_or_malformed() {
        assert_eq!(parse_proxy_header(b"POST / HTTP/1.1\r\n"), ProxyHeader::Absent);
        assert_eq!(parse_proxy_header(b"PROXY TCP4 ::1 ::1 1 2\r\n"), ProxyHeader::Malformed);
        assert_eq!(parse_proxy_header(&[TEXT_START, &[b'x'; 200]].concat()), ProxyHeader::Malformed);
        assert_eq!(parse_proxy_header(&[BINARY_START, b"\x21\x11\0\x01x"].concat()), ProxyHeader::Malformed);
        assert_eq!(parse_proxy_header(&[BINARY_START, b"\x21\x11\xff\xff"].concat()), ProxyHeader::Malformed);
    }
}
