//! Fuzzes the frames of an HTTP/3 stream, QPACK and its Huffman code.

use carom_dataplane::fuzz::{read_http3_stream, write_http3_field};

/// A stream reads the same however it is cut into packets, and each of its fields survives being written and read again.
pub fn check(data: &[u8]) -> bool {
    let Some((&piece_bytes, stream)) = data.split_first() else { return false };
    let whole = read_http3_stream(stream, usize::MAX);
    assert_eq!(read_http3_stream(stream, usize::from(piece_bytes) + 1), whole);
    let Some(fields) = whole else { return false };
    for (name, value) in fields.iter().filter(|(name, value)| name.len() + value.len() < 4096) {
        if let Ok(text) = std::str::from_utf8(name) {
            assert_eq!(
                read_http3_stream(&write_http3_field(text, value), 7),
                Some(vec![(name.clone(), value.clone())])
            );
        }
    }
    true
}

pub fn seeds() -> Vec<Vec<u8>> {
    // A GET of `/a` from the static table, with the host `s.a` in Huffman code. Some DATA follows.
    let request = b"\x03\x01\x0d\x00\x00\xd1\xd7\x51\x02/a\x50\x82\x42\xe3\xe7\x00\x02ab".to_vec();
    let written =
        [vec![0], write_http3_field("location", b"https://a.example/"), write_http3_field("x-a", &[b'b'; 200])];
    vec![request, written.concat()]
}
