//! Field compression (RFC 9204), without a dynamic table: a visitor who sends one request would gain nothing from it.

use super::huffman;

/// The static table of RFC 9204, appendix A.
#[rustfmt::skip]
const STATIC_TABLE: [(&str, &str); 99] = [
    (":authority", ""), (":path", "/"), ("age", "0"), ("content-disposition", ""), ("content-length", "0"),
    ("cookie", ""), ("date", ""), ("etag", ""), ("if-modified-since", ""), ("if-none-match", ""),
    ("last-modified", ""), ("link", ""), ("location", ""), ("referer", ""), ("set-cookie", ""),
    (":method", "CONNECT"), (":method", "DELETE"), (":method", "GET"), (":method", "HEAD"), (":method", "OPTIONS"),
    (":method", "POST"), (":method", "PUT"), (":scheme", "http"), (":scheme", "https"), (":status", "103"),
    (":status", "200"), (":status", "304"), (":status", "404"), (":status", "503"), ("accept", "*/*"),
    ("accept", "application/dns-message"), ("accept-encoding", "gzip, deflate, br"), ("accept-ranges", "bytes"),
    ("access-control-allow-headers", "cache-control"), ("access-control-allow-headers", "content-type"),
    ("access-control-allow-origin", "*"), ("cache-control", "max-age=0"), ("cache-control", "max-age=2592000"),
    ("cache-control", "max-age=604800"), ("cache-control", "no-cache"), ("cache-control", "no-store"),
    ("cache-control", "public, max-age=31536000"), ("content-encoding", "br"), ("content-encoding", "gzip"),
    ("content-type", "application/dns-message"), ("content-type", "application/javascript"),
    ("content-type", "application/json"), ("content-type", "application/x-www-form-urlencoded"),
    ("content-type", "image/gif"), ("content-type", "image/jpeg"), ("content-type", "image/png"),
    ("content-type", "text/css"), ("content-type", "text/html; charset=utf-8"), ("content-type", "text/plain"),
    ("content-type", "text/plain;charset=utf-8"), ("range", "bytes=0-"),
    ("strict-transport-security", "max-age=31536000"),
    ("strict-transport-security", "max-age=31536000; includesubdomains"),
    ("strict-transport-security", "max-age=31536000; includesubdomains; preload"), ("vary", "accept-encoding"),
    ("vary", "origin"), ("x-content-type-options", "nosniff"), ("x-xss-protection", "1; mode=block"),
    (":status", "100"), (":status", "204"), (":status", "206"), (":status", "302"), (":status", "400"),
    (":status", "403"), (":status", "421"), (":status", "425"), (":status", "500"), ("accept-language", ""),
    ("access-control-allow-credentials", "FALSE"), ("access-control-allow-credentials", "TRUE"),
    ("access-control-allow-headers", "*"), ("access-control-allow-methods", "get"),
    ("access-control-allow-methods", "get, post, options"), ("access-control-allow-methods", "options"),
    ("access-control-expose-headers", "content-length"), ("access-control-request-headers", "content-type"),
    ("access-control-request-method", "get"), ("access-control-request-method", "post"), ("alt-svc", "clear"),
    ("authorization", ""), ("content-security-policy", "script-src 'none'; object-src 'none'; base-uri 'none'"),
    ("early-data", "1"), ("expect-ct", ""), ("forwarded", ""), ("if-range", ""), ("origin", ""),
    ("purpose", "prefetch"), ("server", ""), ("timing-allow-origin", "*"), ("upgrade-insecure-requests", "1"),
    ("user-agent", ""), ("x-forwarded-for", ""), ("x-frame-options", "deny"), ("x-frame-options", "sameorigin"),
];

/// Holds the name and the value of the field that is being decoded.
#[derive(Default)]
pub struct Decoder([Vec<u8>; 2]);

impl Decoder {
    /// Passes each field of a section to `field`, with what `classify` has made of its name. Returns `None` if the section
    /// is broken, or refers to the dynamic table.
    ///
    /// A value in Huffman code is decoded only if `is_wanted` accepts the field's class. Otherwise it is passed on empty.
    #[inline]
    pub fn decode<Class: Copy>(
        &mut self,
        mut section: &[u8],
        classify: impl Fn(&[u8]) -> Class,
        is_wanted: impl Fn(Class) -> bool,
        mut field: impl FnMut(Class, &[u8], &[u8]),
    ) -> Option<()> {
        let (_required_insertions @ 0, _base) = (take_integer(&mut section, 8)?, take_integer(&mut section, 7)?) else {
            return None;
        };
        while let Some(&first) = section.first() {
            let [name_buffer, value_buffer] = &mut self.0;
            let (name, known_value) = match first {
                // A whole field from the static table; only its name from there; and a name that is spelt out.
                0xc0.. => STATIC_TABLE
                    .get(take_integer(&mut section, 6)?)
                    .map(|(name, value)| (name.as_bytes(), Some(value.as_bytes())))?,
                0x50..0x60 | 0x70..0x80 => (STATIC_TABLE.get(take_integer(&mut section, 4)?)?.0.as_bytes(), None),
                0x20..0x40 => (take_string(&mut section, 3, || Some(name_buffer))?, None),
                _ => return None,
            };
            let class = classify(name);
            let value = match known_value {
                Some(value) => value,
                None => take_string(&mut section, 7, || is_wanted(class).then_some(value_buffer))?,
            };
            field(class, name, value);
        }
        Some(())
    }
}

#[inline]
fn take_integer(bytes: &mut &[u8], prefix_bits: u32) -> Option<usize> {
    let limit = (1 << prefix_bits) - 1;
    let value = usize::from(*bytes.split_off_first()?) & limit;
    if value < limit { Some(value) } else { usize::try_from(carom_link::varint::read(bytes)?).ok()?.checked_add(limit) }
}

/// Takes a string off `bytes`. The bit before the prefix says whether it is in Huffman code. If it is and `buffer`
/// returns `None`, it is skipped and the result is empty.
#[inline]
fn take_string<'a: 'b, 'b>(
    bytes: &mut &'a [u8],
    prefix_bits: u32,
    buffer: impl FnOnce() -> Option<&'b mut Vec<u8>>,
) -> Option<&'b [u8]> {
    let (is_coded, size_bytes) = (bytes.first()? >> prefix_bits & 1 == 1, take_integer(bytes, prefix_bits)?);
    let text = bytes.split_off(..size_bytes)?;
    if is_coded { buffer().map_or(Some(&[]), |buffer| huffman::decode(text, buffer)) } else { Some(text) }
}

/// What a section begins with when it uses no dynamic table.
pub const SECTION_PREFIX: [u8; 2] = [0, 0];

/// Appends a field as it is, with its name from the static table if it is there.
#[inline]
pub fn encode(out: &mut Vec<u8>, name: &str, value: &[u8]) {
    let index = match name {
        "content-length" => Some(4),
        "date" => Some(6),
        "location" => Some(12),
        ":status" => Some(24),
        "cache-control" => Some(36),
        "content-type" => Some(44),
        "strict-transport-security" => Some(56),
        "alt-svc" => Some(83),
        _ => None,
    };
    match index {
        Some(index) => write_integer(out, 0x50, 4, index),
        None => {
            write_integer(out, 0x20, 3, name.len());
            out.extend_from_slice(name.as_bytes());
        }
    }
    write_integer(out, 0, 7, value.len());
    out.extend_from_slice(value);
}

#[inline]
fn write_integer(out: &mut Vec<u8>, flags: u8, prefix_bits: u32, value: usize) {
    let limit = (1 << prefix_bits) - 1;
    out.push(flags | value.min(limit) as u8);
    if value >= limit {
        carom_link::varint::write(out, (value - limit) as u64);
    }
}

#[cfg(test)]
mod tests {
    use quiche::h3::{Header, NameValue, qpack};

    use super::*;

    fn ours(section: &[u8]) -> Option<Vec<Header>> {
        let mut fields = Vec::new();
        Decoder::default()
            .decode(section, |_| (), |()| true, |(), name, value| fields.push(Header::new(name, value)))
            .map(|()| fields)
    }

    fn of_quiche(section: &[u8]) -> Option<Vec<Header>> {
        qpack::Decoder::new().decode(section, u64::MAX).ok()
    }

    #[test]
    fn it_reads_what_quiche_writes_and_writes_what_quiche_reads() {
        let mut rng = fastrand::Rng::with_seed(1);
        for round in 0..2000 {
            // Mostly letters, or quiche would not use the Huffman code.
            let mut text = |least: usize| -> Vec<u8> {
                (0..rng.usize(least..200))
                    .map(|_| if rng.u8(..20) == 0 { rng.u8(..) } else { rng.lowercase() as u8 })
                    .collect()
            };
            let (name, value) = STATIC_TABLE[round % STATIC_TABLE.len()];
            let list = [
                Header::new(name.as_bytes(), value.as_bytes()),
                Header::new(name.as_bytes(), &text(0)),
                Header::new(&text(1).to_ascii_lowercase(), &text(0)),
            ];
            let mut section = vec![0; 4096];
            let size_bytes = qpack::Encoder::new().encode(&list, &mut section).unwrap();
            assert_eq!(ours(&section[..size_bytes]).unwrap(), list);

            let mut section = SECTION_PREFIX.to_vec();
            encode(&mut section, name, list[1].value());
            assert_eq!(of_quiche(&section).unwrap(), list[1..2]);
        }
    }

    #[test]
    fn it_refuses_the_same_broken_huffman_codes_as_quiche_and_every_use_of_a_dynamic_table() {
        let (mut rng, mut accepted) = (fastrand::Rng::with_seed(2), 0);
        for _ in 0..20_000 {
            let coded: Vec<_> = (0..rng.u8(..12)).map(|_| if rng.bool() { 0xff } else { rng.u8(..) }).collect();
            let section = [&[0, 0, 0x51, 0x80 | coded.len() as u8][..], &coded].concat();
            assert_eq!(ours(&section), of_quiche(&section), "{coded:x?}");
            accepted += usize::from(ours(&section).is_some());
        }
        assert!((2000..18_000).contains(&accepted), "{accepted}");
        for section in [
            &[1, 0][..],
            &[0],
            &[0, 0, 0x80],
            &[0, 0, 0x10],
            &[0, 0, 0x40, 0],
            &[0, 0, 0, 0],
            &[0, 0, 0xff, 36],
            &[0, 0, 0x51, 1],
        ] {
            assert_eq!(ours(section), None, "{section:x?}");
        }
    }
}
