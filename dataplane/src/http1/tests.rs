//! Tests the engine in memory, on good and bad requests.

use std::sync::{Arc, LazyLock};

use super::*;
use crate::decide::{CatchUp, Need};
use crate::limits::{BODY_BYTES, HEAD_BYTES};
use crate::links::Links;
use crate::testing::*;

const GET: &str = "GET /a HTTP/1.1\r\nHost: h\r\n\r\n";
static LINKS: LazyLock<Arc<Links>> = LazyLock::new(|| serving(&[live("a", "https://example.com/")], true));

/// Feeds `pieces` to a connection, and returns all its output and how it was left.
fn converse(pieces: &[&[u8]], catch_up: CatchUp<'_>) -> (String, Next) {
    let mut responder = Responder::new(LINKS.clone(), Arc::default(), Arc::default(), None);
    let mut engine = Engine::new(Peer::new([192, 0, 2, 1].into(), false, &responder.policy));
    let (mut input, mut output, mut next) = (Vec::new(), Vec::new(), Next::Read);
    for piece in pieces {
        if next == Next::Read {
            input.extend_from_slice(piece);
            let progress = engine.advance(&input, &mut output, &mut responder, catch_up, NOW);
            input.drain(..progress.consumed_bytes);
            next = progress.next;
        }
    }
    (String::from_utf8(output).unwrap(), next)
}

/// Returns the status of each reply, and `close` if the connection then ends.
fn statuses(input: &str) -> String {
    let (output, next) = converse(&[input.as_bytes()], CatchUp::Standalone);
    let statuses = output.match_indices("HTTP/1.1 ").map(|(at, _)| &output[at + 9..at + 12]);
    let statuses = statuses.filter(|status| status.parse::<u16>().is_ok());
    statuses.chain(matches!(next, Next::Close { .. }).then_some("close")).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_redirect_is_these_bytes() {
    let expected = "HTTP/1.1 302 Found\r\nDate: Fri, 15 Jan 2027 08:00:00 GMT\r\nLocation: https://example.com/\r\n\
        Cache-Control: private, max-age=60\r\nContent-Length: 0\r\n\r\n";
    assert_eq!(converse(&[GET.as_bytes()], CatchUp::Standalone), (expected.into(), Next::Read));
}

#[test]
fn head_gets_the_fields_of_get_and_no_body() {
    let reply = |method: &str| {
        converse(&[format!("{method} /b HTTP/1.1\r\nHost: h\r\n\r\n").as_bytes()], CatchUp::Standalone).0
    };
    let (get, head) = (reply("GET"), reply("HEAD"));
    assert!(get.starts_with(&head) && head.ends_with(&format!("Content-Length: {}\r\n\r\n", get.len() - head.len())));
    assert!(head.contains("Cache-Control: no-store"));
}

#[test]
fn a_refused_head_gets_no_body_even_after_an_empty_line() {
    let (reply, _) = converse(&[b"\r\nHEAD /a HTTP/1.1\r\nHost\t: h\r\n\r\n"], CatchUp::Standalone);
    assert!(reply.starts_with("HTTP/1.1 400 ") && reply.ends_with("\r\n\r\n"), "{reply}");
}

#[test]
fn a_pipeline_gives_the_same_replies_wherever_it_is_split() {
    let pipeline = format!(
        "\r\n{GET}POST /a HTTP/1.1\r\nHost: h\r\nContent-Length: 5\r\n\r\nGET /\r\n\
         POST /a HTTP/1.1\r\nhost:h\r\nTransfer-Encoding: Chunked\r\n\r\n3;x=y\r\nGET\r\n0\r\nTrailer: 1\r\n\r\n\
         HEAD /b HTTP/1.1\r\nHost: h\r\n\r\n{GET}"
    );
    assert_eq!(statuses(&pipeline), "302 405 405 404 302");
    let whole = converse(&[pipeline.as_bytes()], CatchUp::Standalone);
    for at in 0..pipeline.len() {
        let (first, second) = pipeline.as_bytes().split_at(at);
        assert_eq!(converse(&[first, second], CatchUp::Standalone), whole, "split at {at}");
    }
    assert_eq!(converse(&pipeline.as_bytes().chunks(1).collect::<Vec<_>>(), CatchUp::Standalone), whole);
}

#[test]
fn persistence_follows_the_version_and_the_connection_field() {
    for (request, expected) in [
        ("GET /a HTTP/1.0\r\n\r\n", "302 close"),
        ("GET /a HTTP/1.0\r\nConnection: Keep-Alive\r\n\r\n", "302 302"),
        ("GET /a HTTP/1.1\r\nHost: h\r\nConnection: te, CLOSE\r\n\r\n", "302 close"),
        ("GET /a HTTP/1.1\r\nHost: h\r\nConnection: close\r\nConnection: keep-alive\r\n\r\n", "302 close"),
        ("GET /a HTTP/1.2\r\nHost: h\r\n\r\n", "302 302"),
        ("GET HTTP://h:80/a?q#f HTTP/1.1\r\nHost: [::1]:80\r\n\r\n", "302 302"),
        ("OPTIONS * HTTP/1.1\r\nHost: h\r\n\r\n", "405 302"),
        ("CONNECT h:443 HTTP/1.1\r\nHost: h\r\n\r\n", "405 close"),
        ("PUT /a HTTP/1.1\r\nHost: h\r\nContent-Length: 99999\r\n\r\n", "405 close"),
        ("PUT /a HTTP/1.1\r\nHost: h\r\nContent-Length: 99\r\nExpect: 100-continue\r\n\r\n", "405 close"),
    ] {
        assert_eq!(statuses(&format!("{request}{GET}")), expected, "{request:?}");
    }
    let (reply, _) = converse(&[b"GET /a HTTP/1.0\r\nConnection: keep-alive\r\n\r\n"], CatchUp::Standalone);
    assert!(reply.contains("\r\nConnection: keep-alive\r\n"));
}

#[test]
fn ambiguous_framing_and_malformed_heads_get_400_and_a_close() {
    let fields = [
        "Content-Length: 1\r\nTransfer-Encoding: chunked",
        "Content-Length: 1\r\nContent-Length: 1",
        "Content-Length: 1, 1",
        "Content-Length: +1",
        "Content-Length: 0x1",
        "Content-Length:",
        "Content-Length: 99999999999999999999",
        "Content-Length : 1",
        "Transfer-Encoding: chunked, gzip",
        "Transfer-Encoding: chunked, chunked",
        "Transfer-Encoding: identity",
        "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked",
        "Transfer-Encoding: chunked\r\n\r\n1\r\nab",
        "Transfer-Encoding: chunked\r\n\r\n-1",
        "Transfer-Encoding: chunked\r\n\r\n1\na",
        "Transfer-Encoding: chunked\r\n\r\n11111111111111111",
        "A: 1\r\n folded",
        "A: 1\nB: 2",
        "A: 1\rB: 2",
        "A: \0",
        ": 1",
        "no colon",
        "Host: second",
    ];
    let lines = [
        "GET /a b HTTP/1.1",
        "GET  /a HTTP/1.1",
        "GET /a",
        "GET a HTTP/1.1",
        "GET /a http/1.1",
        "GET\t/a HTTP/1.1",
        "GET * HTTP/1.1",
    ];
    let hosts = ["a b", "a/b", "u@h", "a:b", "a:1:2", "[::1", "%zz"];
    let requests = fields
        .map(|fields| format!("POST /a HTTP/1.1\r\nHost: h\r\n{fields}\r\n\r\n"))
        .into_iter()
        .chain(lines.map(|line| format!("{line}\r\nHost: h\r\n\r\n")))
        .chain(hosts.map(|host| format!("GET /a HTTP/1.1\r\nHost: {host}\r\n\r\n")))
        .chain(
            [
                "GET /a HTTP/1.1\r\n\r\n",
                "POST /a HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
                "\x16\x03\x01",
            ]
            .map(String::from),
        );
    for request in requests {
        assert_eq!(statuses(&format!("{GET}{request}{GET}")), "302 400 close", "{request:?}");
    }
    assert_eq!(statuses("PRI * HTTP/2.0\r\n\r\n"), "505 close");
    assert_eq!(statuses("POST /a HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: gzip, chunked\r\n\r\n"), "501 close");
}

#[test]
fn heads_and_bodies_are_bounded() {
    let of_size = |bytes: usize| format!("GET /a HTTP/1.1\r\nHost: h\r\nA: {}\r\n\r\n", "x".repeat(bytes - 33));
    assert_eq!(statuses(&of_size(HEAD_BYTES)), "302");
    assert_eq!(statuses(&of_size(HEAD_BYTES + 1)), "431 close");
    assert_eq!(statuses(&format!("GET /{}", "a".repeat(HEAD_BYTES))), "414 close");
    let with_body =
        |bytes: usize| format!("GET /a HTTP/1.1\r\nHost: h\r\nContent-Length: {bytes}\r\n\r\n{}", "x".repeat(bytes));
    assert_eq!(statuses(&with_body(BODY_BYTES)), "302");
    assert_eq!(statuses(&with_body(BODY_BYTES + 1)), "302 close");
    let endless =
        format!("GET /a HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\n\r\n{}", "1\r\nx\r\n".repeat(BODY_BYTES));
    assert_eq!(statuses(&endless), "302 close");
}

#[test]
fn the_engine_stops_at_a_miss_and_at_a_full_output() {
    let (output, next) =
        converse(&[format!("{GET}GET /b HTTP/1.1\r\nHost: h\r\n\r\n{GET}").as_bytes()], CatchUp::NotAsked);
    assert_eq!((output.matches("HTTP/1.1").count(), next), (1, Next::Wait(Need::CatchUp)));
    let (output, next) = converse(&[GET.repeat(1000).as_bytes()], CatchUp::NotAsked);
    assert!(next == Next::Advance && output.len() < OUTPUT_BYTES + 200);
}

#[test]
fn whatever_head_is_accepted_httparse_ends_at_the_same_byte() {
    let original =
        b"GET /a?b HTTP/1.1\r\nHost: s.example\r\nUser-Agent: a browser with a long name\r\nAccept: */*\r\n\r\nGET";
    let mut rng = fastrand::Rng::with_seed(7);
    let mut accepted = 0;
    for _ in 0..50_000 {
        let mut bytes = original.to_vec();
        for _ in 0..rng.usize(1..4) {
            let (at, byte) = (rng.usize(..bytes.len()), rng.choice(*b"\r\n\r\n \t:\0\x7fa").unwrap());
            bytes.splice(at..at + rng.usize(..2), rng.bool().then_some(byte));
        }
        if let Ok(head) = head::parse(&bytes) {
            let theirs = httparse::Request::new(&mut [httparse::EMPTY_HEADER; 16]).parse(&bytes);
            assert_eq!(theirs, Ok(httparse::Status::Complete(head.size_bytes)), "{}", bytes.escape_ascii());
            accepted += 1;
        }
    }
    assert!((5000..45_000).contains(&accepted));
}

#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
#[test]
fn a_plain_field_is_one_that_the_general_searches_find_too() {
    use crate::request::scan::{PlainField, find_plain_field};

    let mut plain = 0;
    for (before, size_bytes) in [(0, 40), (40, 8), (5, 70)].into_iter().filter(|_| is_x86_feature_detected!("avx2")) {
        for (at, byte) in (0..size_bytes + 2).flat_map(|at| (0..=255).map(move |byte| (at, byte))) {
            let mut bytes = [&vec![b'\n'; before][..], b"a-b:", &vec![b'c'; size_bytes - 4], b"\r\n"].concat();
            bytes[before + at] = byte;
            // SAFETY: the processor has AVX2.
            if let Some(PlainField { colon, end }) = unsafe { find_plain_field(&bytes, before) } {
                let general = head::field(&bytes, before);
                assert_eq!(general, Ok(Some((&bytes[before..colon], &bytes[colon + 1..end], end + 2))));
                plain += 1;
            }
        }
    }
    assert_eq!(plain > 10_000, is_x86_feature_detected!("avx2"));
}
