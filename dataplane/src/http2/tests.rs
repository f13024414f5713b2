//! Tests the engine against RFC 9113, section by section. Each test compares a short description of the frames that the
//! engine sent.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use super::frame::*;
use super::*;
use crate::limits::*;
use crate::links::Links;
use crate::responder::ControlQueues;
use crate::testing::*;

static LINKS: LazyLock<Arc<Links>> = LazyLock::new(|| {
    serving(
        &[live("a", "https://example.com/"), live("long", &format!("https://example.com/{}", "x".repeat(32_000)))],
        true,
    )
});
const WHOLE: u8 = END_STREAM | END_HEADERS;

fn f(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    frame::write(&mut bytes, kind, flags, stream, payload);
    bytes
}

/// Each field is `name=value`.
fn block(fields: &[&str]) -> Vec<u8> {
    let mut bytes = Vec::new();
    fields
        .iter()
        .map(|field| field.split_once('=').unwrap())
        .for_each(|(name, value)| hpack::encode(&mut bytes, name, value.as_bytes()));
    bytes
}

fn fields(method: &str, path: &str, more: &[&str]) -> Vec<u8> {
    block(
        &[&[&format!(":method={method}")[..], ":scheme=https", &format!(":path={path}"), ":authority=h"], more]
            .concat(),
    )
}

fn get(stream: u32, path: &str) -> Vec<u8> {
    f(HEADERS, WHOLE, stream, &fields("GET", path, &[]))
}

/// A request whose body has yet to come.
fn open(stream: u32) -> Vec<u8> {
    f(HEADERS, END_HEADERS, stream, &fields("GET", "/a", &[]))
}

fn setting(id: u16, value: u32) -> Vec<u8> {
    f(SETTINGS, 0, 0, &[&id.to_be_bytes()[..], &value.to_be_bytes()].concat())
}

fn grow(stream: u32, bytes: u32) -> Vec<u8> {
    f(WINDOW_UPDATE, 0, stream, &bytes.to_be_bytes())
}

fn cancel(stream: u32) -> Vec<u8> {
    f(RST_STREAM, 0, stream, &[0, 0, 0, 8])
}

struct Client {
    engine: Engine,
    responder: Responder,
    decoder: FieldDecoder,
    input: Vec<u8>,
    fields: Vec<String>,
    now: Now,
}

impl Client {
    fn silent() -> Self {
        let responder = Responder::new(LINKS.clone(), Arc::default(), Arc::default(), None);
        let engine = Engine::new(Peer::new([192, 0, 2, 1].into(), false, &responder.policy), NOW.uptime);
        Self { engine, responder, decoder: FieldDecoder::default(), input: Vec::new(), fields: Vec::new(), now: NOW }
    }

    fn new() -> Self {
        let mut client = Self::silent();
        assert_eq!(client.say(&[PREFACE.into(), f(SETTINGS, 0, 0, &[])]), "settings, ack");
        client
    }

    fn say(&mut self, frames: &[Vec<u8>]) -> String {
        self.input.extend(frames.concat());
        let (mut heard, mut next) = (Vec::new(), Next::Advance);
        while next == Next::Advance {
            let mut output = Vec::new();
            let progress = self.engine.advance(
                &self.input,
                &mut output,
                &mut self.responder,
                &mut PathPeeker::default(),
                self.now,
            );
            self.input.drain(..progress.consumed_bytes);
            next = progress.next;
            let mut rest = &output[..];
            heard.extend(std::iter::from_fn(|| Frame::take(&mut rest).unwrap()).map(|frame| self.describe(frame)));
            assert!(rest.is_empty());
        }
        heard.extend(match next {
            Next::Close { .. } => Some("close".into()),
            Next::Wait(_) => Some("wait".into()),
            _ => None,
        });
        heard.join(", ")
    }

    fn describe(&mut self, frame: Frame<'_>) -> String {
        let (id, end) = (frame.stream, if frame.has(END_STREAM) { "." } else { "" });
        let codes = ["none", "protocol", "", "flow", "", "closed", "size", "refused", "", "compression", "", "calm"];
        match frame.kind {
            HEADERS | CONTINUATION => {
                self.fields.retain(|_| frame.kind == CONTINUATION);
                let keep = |name: &[u8], value: &[u8]| {
                    self.fields.push(format!("{}={}", name.escape_ascii(), value.escape_ascii()))
                };
                self.decoder.decode(frame.payload, frame.has(END_HEADERS), keep).unwrap();
                if frame.kind == HEADERS { format!("{id}:{}{end}", &self.fields[0][8..]) } else { "more".into() }
            }
            DATA => format!(
                "{id}:data {}{end}",
                if frame.has(END_STREAM) { String::new() } else { frame.payload.len().to_string() }
            ),
            RST_STREAM => format!("{id}:reset {}", codes[number(frame.payload) as usize]),
            GOAWAY => format!("goaway {} {}", number(frame.payload), codes[number(&frame.payload[4..]) as usize]),
            SETTINGS => if frame.has(ACK) { "ack" } else { "settings" }.into(),
            PING => format!("ping {} {}", frame.flags, frame.payload.escape_ascii()),
            _ => format!("window {}", number(frame.payload)),
        }
    }
}

#[track_caller]
fn check(frames: &[Vec<u8>], expected: &str) {
    assert_eq!(Client::new().say(frames), expected);
}

#[track_caller]
fn check_ends(frames: &[Vec<u8>], code: &str) {
    let heard = Client::new().say(frames);
    assert!(heard.ends_with(&format!(" {code}, close")), "{heard:.300}");
}

#[test]
fn s3_4_a_connection_begins_with_the_preface_and_settings_however_they_are_cut() {
    assert_eq!(Client::silent().say(&[b"PRI * HTTP/2.0\r\n\r\nXX".into()]), "settings, goaway 0 protocol, close");
    assert_eq!(Client::silent().say(&[PREFACE.into(), get(1, "/a")]), "settings, goaway 0 protocol, close");
    let (mut client, bytes) = (Client::silent(), [PREFACE.into(), setting(2, 0), get(1, "/a")].concat());
    let heard: Vec<_> = bytes.iter().map(|&byte| client.say(&[vec![byte]])).filter(|heard| !heard.is_empty()).collect();
    assert_eq!(heard, ["settings", "ack", "1:302."]);
    assert_eq!(
        client.fields[1..],
        ["date=Fri, 15 Jan 2027 08:00:00 GMT", "location=https://example.com/", "cache-control=private, max-age=60"]
    );
}

#[test]
fn s4_1_and_5_5_unknown_types_flags_settings_and_the_reserved_bit_are_ignored() {
    let request = f(HEADERS, WHOLE | 0x50, 1 | 1 << 31, &fields("GET", "/a", &[]));
    check(&[f(0xee, 0xff, 0, b"new"), f(0x10, 0, 7, b""), setting(0xabc, 1), request], "ack, 1:302.");
}

#[test]
fn s4_2_a_frame_may_have_16_kib_in_either_direction() {
    check(&[f(0xee, 0, 0, &[0; 16_384]), get(1, "/long")], "1:302., more");
    check(&[f(0xee, 0, 0, &[0; 16_385])[..9].into()], "goaway 0 size, close");
}

#[test]
fn s4_3_a_block_is_contiguous_decodable_and_shares_its_table_with_later_ones() {
    let (request, start) = (fields("GET", "/a", &[]), f(HEADERS, END_STREAM, 1, b""));
    for between in [f(PING, 0, 0, &[0; 8]), f(0xee, 0, 1, b""), get(3, "/a"), f(CONTINUATION, END_HEADERS, 3, &request)]
    {
        check_ends(&[start.clone(), between], "protocol");
    }
    // Index zero, an index beyond the table, a string that is cut short, EOS in Huffman, and too large a table.
    for broken in
        [&[0x80][..], &[0xff, 0x10], &[0x04, 5, b'/'], &[0x04, 0x84, 0xff, 0xff, 0xff, 0xff], &[0x3f, 0xe2, 0x1f]]
    {
        check_ends(&[f(HEADERS, WHOLE, 1, broken)], "compression");
    }
    // The first stream is refused as malformed, and its entry is in the table all the same.
    let (indexing, indexed) = ([0x44, 2, b'/', b'a'], [0x82, 0x87, 0xbe, 0x01, 1, b'h']);
    check(&[f(HEADERS, WHOLE, 1, &indexing), f(HEADERS, WHOLE, 3, &indexed)], "1:reset protocol, 3:302.");
}

#[test]
fn s4_3_1_a_smaller_table_is_acknowledged_at_the_start_of_the_next_block() {
    let (mut client, mut output) = (Client::new(), Vec::new());
    client.engine.advance(
        &[setting(1, 0), get(1, "/a")].concat(),
        &mut output,
        &mut client.responder,
        &mut PathPeeker::default(),
        NOW,
    );
    assert_eq!(output[18], hpack::EMPTY_TABLE);
}

#[test]
fn s5_1_a_frame_must_suit_the_state_of_its_stream() {
    for on_idle in
        [f(DATA, 0, 1, b"x"), cancel(1), grow(1, 1), f(CONTINUATION, END_HEADERS, 1, b""), f(DATA, 0, 2, b"x")]
    {
        check(&[on_idle], "goaway 0 protocol, close");
    }
    check(
        &[get(1, "/a"), grow(1, 1), cancel(1), f(PRIORITY, 0, 1, &[0; 5]), f(DATA, 0, 1, b"x")],
        "1:302., 1:reset closed",
    );
    check(&[open(1), cancel(1), f(DATA, END_STREAM, 1, b"x")], "1:reset closed");
    check_ends(&[get(1, "/a"), get(1, "/a")], "protocol");
    for on_half_closed in [f(DATA, 0, 1, b"x"), get(1, "/a")] {
        check(&[setting(4, 0), get(1, "/none"), on_half_closed], "ack, 1:404, 1:reset closed");
    }
    // What was on its way to a stream that we have reset is dropped in silence.
    check(
        &[f(HEADERS, END_HEADERS, 1, &[0x82]), f(DATA, 0, 1, b"x"), f(HEADERS, WHOLE, 1, b""), get(3, "/a")],
        "1:reset protocol, 3:302.",
    );
}

#[test]
fn s5_1_1_and_5_1_2_streams_are_odd_rising_and_limited_in_number() {
    check(&[get(2, "/a")], "goaway 0 protocol, close");
    check(&[get(5, "/a"), get(3, "/a")], "5:302., goaway 5 protocol, close");
    let mut client = Client::new();
    assert_eq!(client.say(&(0..=STREAMS as u32).map(|n| open(2 * n + 1)).collect::<Vec<_>>()), "201:reset refused");
    assert_eq!(client.say(&[f(DATA, END_STREAM, 7, b""), get(203, "/a")]), "7:302., 203:302.");
}

#[test]
fn s5_3_and_6_3_priorities_are_checked_and_ignored() {
    let with_priority = |parent: u8| {
        f(HEADERS, WHOLE | HAS_PRIORITY, 1, &[&[0x80, 0, 0, parent, 9][..], &fields("GET", "/a", &[])].concat())
    };
    check(&[f(PRIORITY, 0, 9, &[0, 0, 0, 3, 1]), with_priority(3)], "1:302.");
    check(&[with_priority(1)], "1:reset protocol");
    check_ends(&[f(PRIORITY, 0, 0, &[0, 0, 0, 1, 1])], "protocol");
    check_ends(&[f(PRIORITY, 0, 1, &[0, 0, 0, 1, 1])], "protocol");
    check_ends(&[f(PRIORITY, 0, 1, &[0; 4])], "size");
}

#[test]
fn s6_1_and_6_2_padding_is_skipped_and_must_fit() {
    let padded = [&[3][..], &fields("GET", "/a", &["content-length=1"]), &[0; 3]].concat();
    check(&[f(HEADERS, END_HEADERS | PADDED, 1, &padded), f(DATA, END_STREAM | PADDED, 1, &[2, b'x', 0, 0])], "1:302.");
    check_ends(&[open(1), f(DATA, PADDED, 1, &[2, 0])], "protocol");
    check_ends(&[f(HEADERS, WHOLE | PADDED, 1, &[1])], "protocol");
    check_ends(&[f(HEADERS, WHOLE | HAS_PRIORITY, 1, &[0; 4])], "size");
    check_ends(&[f(DATA, 0, 0, b"x")], "protocol");
    check_ends(&[get(0, "/a")], "protocol");
}

#[test]
fn s6_4_to_6_8_control_frames_have_their_size_their_stream_and_their_range() {
    let wrong_size = [
        f(RST_STREAM, 0, 1, &[0; 3]),
        f(SETTINGS, 0, 0, &[0; 5]),
        f(SETTINGS, ACK, 0, &[0; 6]),
        f(PING, 0, 0, &[0; 7]),
        f(GOAWAY, 0, 0, &[0; 7]),
        f(WINDOW_UPDATE, 0, 0, &[1; 3]),
    ];
    wrong_size.into_iter().for_each(|frame| check_ends(&[open(1), frame], "size"));
    let wrong_place = [
        cancel(0),
        f(SETTINGS, 0, 1, b""),
        f(PING, 0, 1, &[0; 8]),
        f(GOAWAY, 0, 1, &[0; 8]),
        f(PUSH_PROMISE, END_HEADERS, 1, &[0, 0, 0, 2]),
    ];
    let out_of_range = [setting(2, 2), setting(5, 16_383), setting(5, 1 << 24)];
    wrong_place.into_iter().chain(out_of_range).for_each(|frame| check_ends(&[open(1), frame], "protocol"));
    check_ends(&[setting(4, 1 << 31)], "flow");
    check(&[f(PING, 0, 0, b"12345678"), f(PING, ACK, 0, b"draining"), f(SETTINGS, ACK, 0, b"")], "ping 1 12345678");
}

#[test]
fn s6_8_a_drain_answers_what_is_on_its_way_and_then_names_its_last_stream() {
    let mut client = Client::new();
    client.engine.draining = true;
    assert_eq!(client.say(&[get(1, "/a")]), "goaway 2147483647 none, ping 0 draining, 1:302.");
    assert_eq!(
        client.say(&[open(3), f(PING, ACK, 0, b"draining"), open(5), f(DATA, END_STREAM, 5, b"")]),
        "goaway 3 none"
    );
    assert_eq!(client.say(&[f(DATA, END_STREAM, 3, b"")]), "3:302., close");
}

#[test]
fn s5_2_and_6_9_content_stays_within_both_windows_and_ours_is_given_back() {
    let mut client = Client::new();
    assert_eq!(client.say(&[setting(4, 10), get(1, "/none")]), "ack, 1:404, 1:data 10");
    assert_eq!(client.say(&[setting(4, 5), grow(1, 5)]), "ack", "the window was below zero");
    assert_eq!(client.say(&[setting(4, 12)]), "ack, 1:data 7");
    assert_eq!(client.say(&[grow(1, 1000)]), "1:data .");

    let mut client = Client::new();
    let held_back = client.say(&[setting(4, 1 << 20), get(1, "/long+"), get(3, "/long+")]);
    assert!(held_back.contains("1:data .") && !held_back.contains("3:data ."), "{held_back}");
    assert!(client.say(&[grow(0, 1 << 20)]).ends_with("3:data ."));

    check_ends(&[grow(0, 0)], "protocol");
    check_ends(&[grow(0, LAST_STREAM)], "flow");
    check(&[open(1), grow(1, 0), open(3), grow(3, LAST_STREAM)], "1:reset protocol, 3:reset flow");
    check_ends(&[open(1), grow(1, 1), setting(4, LAST_STREAM)], "flow");
    let uploads: Vec<_> = (0..5).flat_map(|n| [open(2 * n + 1), f(DATA, END_STREAM, 2 * n + 1, &[0; 8000])]).collect();
    check(&uploads, "1:302., 3:302., 5:302., 7:302., window 40000, 9:302.");
}

#[test]
fn s6_10_a_block_may_be_cut_anywhere() {
    let request = fields("GET", "/a", &[]);
    for cut in 0..request.len() {
        check(
            &[
                f(HEADERS, END_STREAM, 1, &request[..cut]),
                f(CONTINUATION, 0, 1, b""),
                f(CONTINUATION, END_HEADERS, 1, &request[cut..]),
            ],
            "1:302.",
        );
    }
}

#[test]
fn s8_1_a_request_may_have_a_body_and_trailers_and_a_long_body_is_cut_short() {
    let trailer = |flags, field| f(HEADERS, flags, 1, &block(&[field]));
    check(&[open(1), f(DATA, 0, 1, b"x"), trailer(WHOLE, "sum=1")], "1:302.");
    check(&[open(1), trailer(END_HEADERS, "sum=1")], "1:reset protocol");
    check(&[open(1), trailer(WHOLE, ":path=/a")], "1:reset protocol");
    check(&[open(1), f(DATA, 0, 1, &[0; BODY_BYTES + 1]), f(DATA, END_STREAM, 1, b"x")], "1:302., 1:reset none");
    let announcing = |flags| f(HEADERS, flags, 1, &fields("GET", "/a", &["content-length=2"]));
    check(&[announcing(WHOLE)], "1:reset protocol");
    check(&[announcing(END_HEADERS), f(DATA, END_STREAM, 1, b"x")], "1:reset protocol");
    check(&[f(HEADERS, WHOLE, 1, &fields("HEAD", "/none", &[]))], "1:404.");
}

#[test]
fn s8_2_and_8_3_a_malformed_request_is_reset_and_the_connection_goes_on() {
    let bad_fields = [
        "Upper=1",
        "a b=1",
        "a:b=1",
        "=1",
        "a=1\r\n2",
        "a=\0",
        "a= 1",
        "a=1\t",
        "connection=close",
        "transfer-encoding=chunked",
        "te=gzip",
        ":status=200",
        ":path=/a",
        "host=other",
        "content-length=+0",
    ];
    let with_bad_field = bad_fields.map(|field| fields("GET", "/a", &[field]));
    let others = [
        fields("GET", "", &[]),
        fields("GET", "a", &[]),
        fields("GET", "/a b", &[]),
        fields("GET", "*", &[]),
        block(&[":scheme=https", ":path=/a", ":authority=h"]),
        block(&[":method=GET", ":path=/a", ":authority=h"]),
        block(&[":method=GET", ":scheme=https", ":path=/a"]),
        block(&[":method=GET", ":scheme=https", ":path=/a", ":authority=me@h"]),
        block(&[":method=GET", ":scheme=https", "a=1", ":path=/a", ":authority=h"]),
    ];
    for request in with_bad_field.into_iter().chain(others) {
        check(&[f(HEADERS, WHOLE, 1, &request), get(3, "/a")], "1:reset protocol, 3:302.");
    }
    check(
        &[f(HEADERS, WHOLE, 1, &fields("GET", "/a?q#f", &["te=trailers", "host=H", "cookie=1", "cookie=2", "empty="]))],
        "1:302.",
    );
    check(&[f(HEADERS, WHOLE, 1, &block(&[":method=GET", ":scheme=http", ":path=/a", "host=h"]))], "1:302.");
}

#[test]
fn s8_5_connect_and_options_get_405() {
    check(&[f(HEADERS, WHOLE, 1, &block(&[":method=CONNECT", ":authority=h:1"]))], "1:405, 1:data .");
    check(&[f(HEADERS, WHOLE, 1, &fields("OPTIONS", "*", &[]))], "1:405, 1:data .");
    check(&[f(HEADERS, WHOLE, 1, &fields("CONNECT", "/a", &[]))], "1:reset protocol");
}

#[test]
fn s10_5_the_budget_runs_out_for_a_flood_and_not_for_a_browser() {
    let pings = |count| vec![f(PING, 0, 0, &[0; 8]); count];
    let mut client = Client::new();
    assert!(!client.say(&pings(FRAME_CREDIT as usize - 1)).contains("goaway"));
    client.now.uptime = NOW.uptime.after(Duration::from_secs(1));
    assert!(!client.say(&pings(CREDIT_PER_SECOND as usize)).contains("goaway"));
    assert!(client.say(&pings(1)).ends_with("calm, close"));

    let like_firefox =
        (0..5000).map(|n| 2 * n + 1).flat_map(|id| [get(id, "/a"), grow(id, 9), f(PRIORITY, 0, id, &[0; 5])]);
    assert!(Client::new().say(&like_firefox.chain([cancel(1)]).collect::<Vec<_>>()).ends_with("9999:302."));
}

#[test]
fn s10_5_1_a_list_that_is_too_long_gets_431_however_short_its_block() {
    let large_entry = [&[0x40, 1, b'a', 0x7f, 0xa1, 0x1e][..], &[b'x'; 4000]].concat();
    let bomb = [fields("GET", "/a", &[]), large_entry, vec![0xbe; 10_000]].concat();
    check(&[f(HEADERS, WHOLE, 1, &bomb), get(3, "/a")], "1:431, 1:data ., 3:302.");
}

#[test]
fn a_miss_that_waits_holds_up_no_other_stream() {
    let mut client = Client::new();
    client.responder.control = Some(ControlQueues::new(&Arc::default()));
    assert_eq!(client.say(&[get(1, "/new"), get(3, "/a")]), "3:302., wait");
    assert_eq!((client.engine.can_resume(), client.engine.waiting_for_client_since()), (false, None));
    assert_eq!(client.say(&[cancel(1)]), "");
}

#[test]
fn damaged_conversations_never_panic_and_get_whole_frames_back() {
    let good = [
        setting(4, 9),
        get(1, "/none"),
        open(3),
        f(DATA, 0, 3, b"xy"),
        grow(1, 900),
        f(HEADERS, WHOLE, 3, b""),
        open(5),
        cancel(5),
        get(7, "/a"),
    ]
    .concat();
    let mut rng = fastrand::Rng::with_seed(9);
    let survives = |_: &u32| {
        let mut bytes = good.clone();
        (0..rng.usize(1..4)).for_each(|_| bytes[rng.usize(..good.len())] = rng.u8(..) >> rng.u8(..8));
        !Client::new().say(&[bytes]).ends_with("close")
    };
    assert!((1..5000).contains(&(0..5000).filter(survives).count()));
}
