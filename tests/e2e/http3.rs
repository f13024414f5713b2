//! What is particular to HTTP/3: addresses that change or are forged, resumption, and its limits.

use std::net::UdpSocket;

use quiche::Shutdown;

use crate::http2::beside_a_visitor;
use crate::support::http3::Client;
use crate::support::{Carom, Visitor, eventually, secure_options};

const NO_ERROR: u64 = 0x100;
const EXCESSIVE_LOAD: u64 = 0x107;

#[test]
fn a_connection_outlives_changes_of_its_address_and_resumes_on_any_core() {
    let (secure, _files) = secure_options();
    let server = Carom::serve(&secure);
    server.alias("a");
    let mut session = Vec::new();
    for connection in 0..12 {
        let mut client = Client::begin(server.tls_address(), |_| {});
        if connection > 0 {
            client.quic.set_session(&session).unwrap();
        }
        client.flush();
        assert_eq!(client.quic.is_in_early_data(), connection > 0);
        let mut client = client.finish();
        assert_eq!((client.ask("GET /a", &[], b"").status, client.quic.is_resumed()), (302, connection > 0));
        // An early request is answered before the handshake ends, and until then a client may not move (RFC 9000,
        // section 9). The reply to a later request shows that the server has had the client's last flight.
        client.until(|client| client.quic.is_established());
        assert_eq!(client.ask("GET /a", &[], b"").status, 302);
        for _ in 0..2 {
            client.change_port();
            assert_eq!(client.ask("GET /a", &[], b"").status, 302);
        }
        session = client.quic.session().unwrap().to_vec();
    }
    assert!(server.metric("quic_packets_forwarded_total") > 0.0);
    server.await_clicks("a", 48);
}

#[test]
fn a_flood_of_first_packets_gets_retries_and_holds_no_memory() {
    beside_a_visitor("--request-timeout 4s --idle-timeout 4s", "h3", |edge| {
        let (junk, mut config) = (UdpSocket::bind("127.0.0.1:0").unwrap(), Client::config());
        for n in (0_usize..).take_while(|n| n % 100 != 0 || edge.metric("quic_retries_total") < 1000.0) {
            assert!(n < 50_000, "it sends no Retry");
            Client::begin_with(edge.tls_address(), &mut config).flush();
            junk.send_to(&[n as u8; 1300][..n * 7 % 1300], edge.tls_address()).unwrap();
        }
        assert_eq!(Client::connect(edge.tls_address()).ask("GET /a", &[], b"").status, 302);

        eventually("the handshakes are given up", || edge.metric("tls_handshakes_failed_total") >= 64.0);
    });
}

#[test]
fn a_client_that_is_silent_idle_or_stalled_is_cut_off() {
    beside_a_visitor("--request-timeout 1s --idle-timeout 2s", "h2", |edge| {
        Client::connect(edge.tls_address()).ask("GET /a", &[], b"");
        eventually("the silent one is forgotten", || edge.metric("quic_connections_open") == 0.0);

        let ping = |client: &mut Client| _ = client.quic.send_ack_eliciting();
        assert_eq!(Client::connect(edge.tls_address()).close_code(ping), NO_ERROR);
        for (line, ends, count) in [("POST /a", false, 1), ("GET /long+", true, 1), ("GET /long+", true, 100)] {
            let mut client =
                Client::begin(edge.tls_address(), |config| config.set_initial_max_stream_data_bidi_local(1)).finish();
            (0..count).for_each(|_| _ = client.request(line, ends).unwrap());
            assert_eq!(client.close_code(ping), EXCESSIVE_LOAD, "{count} times {line}");
        }
        for count in [1, 100] {
            let mut client = Client::connect(edge.tls_address());
            // HEADERS of 20,000 bytes, of which one comes.
            (0..count).for_each(|n| _ = client.quic.stream_send(4 * n, &[1, 0x80, 0, 0x4e, 0x20, 0], false).unwrap());
            assert_eq!(client.close_code(ping), EXCESSIVE_LOAD, "{count} unfinished heads");
        }
        assert_eq!(
            edge.metric("connections_cut_off_total"),
            2.0,
            "those with a hundred held too much to be waited for"
        );
    });
}

#[test]
fn streams_fields_requests_and_resets_are_limited() {
    beside_a_visitor("", "h2", |edge| {
        let mut client = Client::connect(edge.tls_address());
        assert_eq!(std::iter::repeat_with(|| client.request("POST /a", false)).take_while(Result::is_ok).count(), 100);

        let mut client = Client::connect(edge.tls_address());
        client.send(&[(":method", "GET"), (":path", "/a")], true).unwrap();
        assert!(
            client.reply().is_none() && client.ask("GET /a", &[], b"").status == 302,
            "a malformed request ends alone"
        );
        client.send(&[("accept-encoding", "gzip, deflate, br"); 1000], true).unwrap();
        assert_eq!(client.close_code(|_| {}), EXCESSIVE_LOAD);

        let (mut client, mut replies) = (Client::connect(edge.tls_address()), 0);
        while !client.has_goaway {
            let sent = (0..20).filter(|_| client.request("HEAD /a", true).is_ok()).count();
            replies += (0..sent).filter(|_| client.reply().unwrap().1.status == 302).count();
        }
        assert!((10_000..10_100).contains(&replies), "{replies}");
        assert_eq!(client.close_code(|_| {}), NO_ERROR);

        // It never reads the GOAWAY.
        let (mut client, mut resets) = (Client::connect(edge.tls_address()), 0);
        let code = client.close_code(|client| {
            while let Ok(stream) = client.request("POST /a", false) {
                client.quic.stream_shutdown(stream, Shutdown::Write, 0x10c).unwrap();
                resets += 1;
            }
            client
                .quic
                .readable()
                .filter(|stream| stream % 4 == 0)
                .for_each(|stream| _ = client.quic.stream_recv(stream, &mut [0; 8]));
        });
        assert!(code == EXCESSIVE_LOAD && (128..500).contains(&resets), "{code:x} after {resets}");
    });
}

#[test]
fn at_the_limit_of_connections_a_newcomer_gets_in_once_an_idle_one_has_made_room() {
    let (secure, _files) = secure_options();
    let edge = Carom::standalone("code,url\na,example.org\n", &format!("{secure} --max-connections 2"));
    let mut idle = [(); 2].map(|()| Client::connect(edge.tls_address()));
    idle.iter_mut().for_each(|client| assert_eq!(client.ask("GET /a", &[], b"").status, 302));
    assert_eq!(Client::connect(edge.tls_address()).ask("GET /a", &[], b"").status, 302);
    assert_eq!(idle[0].close_code(|_| {}), NO_ERROR);
}

#[test]
fn a_reply_that_is_cancelled_on_its_way_gives_its_stream_back() {
    let (secure, _files) = secure_options();
    let edge = Carom::standalone("code,url\na,example.org\n", &secure);
    let mut client = Client::connect(edge.tls_address());
    for served in 1..=150 {
        client.until(|client| client.quic.peer_streams_left_bidi() > 0);
        let stream = client.request("HEAD /a", true).unwrap();
        client.flush();
        eventually("it is answered", || edge.metric("requests_total{status=\"302\"}") == f64::from(served));
        client.quic.stream_shutdown(stream, Shutdown::Read, 0x10c).unwrap();
        let mut exchanges = 0..4;
        client.until(|_| exchanges.next().is_none());
    }
    client.until(|client| client.quic.peer_streams_left_bidi() > 0);
    assert_eq!(client.ask("GET /a", &[], b"").status, 302);
}

#[test]
fn a_client_that_breaks_the_rules_of_frames_and_streams_is_told_which() {
    let (secure, _files) = secure_options();
    let edge = Carom::standalone("code,url\na,example.org\n", &secure);
    const SETTINGS: &[u8] = b"\0\x04\0";
    /// A stream's id, its bytes, and whether it ends with them.
    type Sent = (u64, &'static [u8], bool);
    let table: [(&[Sent], u64); 13] = [
        (&[(2, b"\0\x07\x01\0", false)], 0x10a),
        (&[(2, b"\0\x04\0\x04\0", false)], 0x105),
        (&[(2, b"\0\x04\0\0\x01a", false)], 0x105),
        (&[(2, b"\0\x04\x02\x02\0", false)], 0x109),
        (&[(2, b"\0\x04\x01\x06", false)], 0x106),
        (&[(2, SETTINGS, true)], 0x104),
        (&[(2, SETTINGS, false), (6, SETTINGS, false)], 0x103),
        (&[(2, b"\x01", false)], 0x103),
        (&[(2, b"\x02\x3f\x01", false)], 0x201),
        (&[(0, b"\0\x01a", false)], 0x105),
        (&[(0, b"\x06\0", false)], 0x105),
        (&[(0, b"\x01\x05\0\0", true)], 0x106),
        // A stream and a frame of unknown types are passed over, so it gets as far as the dynamic table.
        (&[(2, b"\x21junk", true), (0, b"\x21\x01?\x01\x03\0\0\x80", true)], 0x200),
    ];
    let mut config = Client::config();
    for (streams, code) in table {
        let mut client = Client::begin_with(edge.tls_address(), &mut config);
        client.until(|client| client.quic.is_established());
        streams.iter().for_each(|&(id, bytes, ends)| _ = client.quic.stream_send(id, bytes, ends).unwrap());
        assert_eq!(client.close_code(|_| {}), code, "{streams:x?}");
    }
}
