//! Fuzzes what visitors and proxies send. For HTTP/1.1 and HTTP/2, the first byte chooses the size of the pieces that
//! the rest arrives in.

use carom_dataplane::bench::FieldDecoder;
use carom_dataplane::fuzz::{PATHS, ProxyHeader, converse, head_bytes, parse_proxy_header};

/// Returns the input and the size of its pieces. There are at most 200, as each may cause the input to be parsed again.
fn cut(data: &[u8]) -> (&[u8], usize) {
    let (&size_bytes, input) = data.split_first().unwrap_or((&0, &[]));
    (input, usize::from(size_bytes).max(input.len() / 200 + 1))
}

/// Checks that the replies are well formed and do not depend on the pieces, and that httparse sees the head end where
/// we do.
pub fn http1(data: &[u8]) -> bool {
    let (input, piece_bytes) = cut(data);
    let said = converse(false, input, usize::MAX);
    let in_pieces = converse(false, input, piece_bytes);
    // A client that waits for `100 Continue` is answered without its body, unless the body has come anyway.
    if !input.windows(6).any(|word| word.eq_ignore_ascii_case(b"expect")) {
        assert_eq!(said.escape_ascii().to_string(), in_pieces.escape_ascii().to_string());
    }
    let mut fields = [httparse::EMPTY_HEADER; 100];
    if let (Some(ours), Ok(theirs)) = (head_bytes(input), httparse::Request::new(&mut fields).parse(input)) {
        assert_eq!(httparse::Status::Complete(ours), theirs);
    }
    let mut rest = &said[..];
    while !rest.is_empty() {
        let mut fields = [httparse::EMPTY_HEADER; 8];
        let mut reply = httparse::Response::new(&mut fields);
        rest = &rest[reply.parse(rest).expect("a reply").unwrap()..];
        let value = |name| reply.headers.iter().find(|field| field.name == name).map(|field| field.value);
        value("Location").inspect(|location| check_location(location));
        let length = value("Content-Length").and_then(|digits| str::from_utf8(digits).ok()?.parse().ok());
        // The reply to a HEAD has no body.
        if !rest.is_empty() && !rest.starts_with(b"HTTP/1.1 ") {
            rest = &rest[length.expect("a length")..];
        }
    }
    said.starts_with(b"HTTP/1.1 3")
}

/// Checks that a redirect stays on the link's host, whatever the visitor has sent.
fn check_location(location: &[u8]) {
    assert!(location.iter().all(u8::is_ascii_graphic), "{}", location.escape_ascii());
    let url = url::Url::parse(&String::from_utf8_lossy(location)).expect("an address");
    assert!(matches!(url.host_str(), Some("example.com" | "www.example.com")), "{url}");
    assert!(!location.starts_with(b"https://example.com/docs") || url.path().starts_with("/docs"), "{url}");
}

pub fn http1_seeds() -> Vec<Vec<u8>> {
    let fields = include_str!("../../perf/src/browser-fields.txt").replace('\n', "\r\n");
    let others = [
        "POST /secret HTTP/1.1\r\nHost: h\r\nContent-Length: 10\r\nExpect: 100-continue\r\n\r\npassword=a",
        "POST /a HTTP/1.1\r\nHost: [::1]:80\r\nTransfer-Encoding: chunked\r\n\r\n3;a=b\r\nabc\r\n0\r\nA: b\r\n\r\n",
        "HEAD http://h/docs/%2e%2e;/x HTTP/1.0\r\nConnection: keep-alive, close\r\n\r\n",
        "GET /ruled HTTP/1.1\r\nHost: h\r\nX-Forwarded-For: 192.0.2.1, [::1]:1\r\nX-Country: se\r\nPurpose: prefetch\r\n\r\n",
    ];
    let requests =
        PATHS.map(|path| format!("GET /{path} HTTP/1.1\r\n{fields}\r\n")).into_iter().chain(others.map(String::from));
    requests.map(|request| format!("\x05GET /a HTTP/1.1\r\nHost: h\r\n\r\n{request}").into_bytes()).collect()
}

/// Checks that the answer is whole frames whose fields can be decoded, and that nothing follows an error.
pub fn http2(data: &[u8]) -> bool {
    let (input, piece_bytes) = cut(data);
    let said = converse(true, &[b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", input].concat(), piece_bytes);
    let (mut rest, mut decoder, mut has_redirected) = (&said[..], FieldDecoder::default(), false);
    while let Some((&[high, middle, low, kind, flags, ..], after)) = rest.split_first_chunk::<9>() {
        let payload;
        (payload, rest) = after.split_at(u32::from_be_bytes([0, high, middle, low]) as usize);
        assert!(payload.len() <= 16_384 && (kind != 7 || rest.is_empty()));
        let field = |name: &[u8], value: &[u8]| {
            if name == b"location" {
                check_location(value);
                has_redirected = true;
            }
        };
        if kind == 1 || kind == 9 {
            decoder.decode(payload, flags & 4 != 0, field).expect("a block that can be decoded");
        }
    }
    assert!(rest.is_empty());
    has_redirected
}

pub fn http2_seeds() -> Vec<Vec<u8>> {
    let frame = |kind: u8, flags: u8, stream: u8, payload: &[u8]| {
        [&[0, 0, payload.len() as u8, kind, flags, 0, 0, 0, stream], payload].concat()
    };
    let seed = |path: &str| {
        let again = [&[0x82, 0x87, 4, path.len() as u8 + 1, b'/'], path.as_bytes(), &[0xbf, 0xbe]].concat();
        let frames = [
            frame(4, 0, 0, &[0, 4, 0, 0, 0, 50, 0, 1, 0, 0, 0, 0]),
            frame(1, 5, 1, b"\x82\x87\x04\x02/a\x41\x01h\x7a\x81\x1f"),
            frame(1, 1, 3, &again[..3]),
            frame(9, 4, 3, &again[3..]),
            frame(1, 0x2c, 5, b"\x01\0\0\0\0\x10\x83\x87\x04\x07/secret\xbf\x0f\x0d\x013\0"),
            frame(0, 1, 5, b"a=b"),
            frame(8, 0, 5, &[0, 0, 1, 0]),
            frame(3, 0, 5, &[0, 0, 0, 8]),
            frame(6, 0, 0, &[0; 8]),
        ];
        [vec![20], frames.concat()].concat()
    };
    PATHS.map(seed).into()
}

/// Checks that a final result of parsing a PROXY header does not change as more bytes arrive.
pub fn proxy(data: &[u8]) -> bool {
    let whole = parse_proxy_header(data);
    for size_bytes in (0..data.len()).take(150) {
        let early = parse_proxy_header(&data[..size_bytes]);
        assert!(early == ProxyHeader::Partial || early == whole);
    }
    let ProxyHeader::Whole { size_bytes, .. } = whole else { return false };
    assert_eq!(parse_proxy_header(&data[..size_bytes]), whole);
    assert_eq!(parse_proxy_header(&data[..size_bytes - 1]), ProxyHeader::Partial);
    true
}

pub fn proxy_seeds() -> Vec<Vec<u8>> {
    let binary =
        |family: u8, size_bytes: u8| [&b"\r\n\r\n\0\r\nQUIT\n\x21"[..], &[family, 0, size_bytes], &[1; 40]].concat();
    let texts = ["TCP4 192.0.2.1 192.0.2.2 1 2", "TCP6 2001:db8::1 ::1 1 2", "UNKNOWN"];
    texts
        .map(|text| format!("PROXY {text}\r\nGET").into_bytes())
        .into_iter()
        .chain([binary(0x11, 12), binary(0x21, 36)])
        .collect()
}
