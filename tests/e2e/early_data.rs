//! A visitor who returns over QUIC: a request in the first flight, what a replay of it can do, and a restart in between.

use std::net::UdpSocket;

use crate::support::http3::Client;
use crate::support::*;

/// A control plane with the link `a`, and two edges that share its ticket keys.
fn fleet() -> (Carom, [Carom; 2], tempfile::TempDir) {
    let ((secure, files), control) = (secure_options(), Carom::control(""));
    control.alias("a");
    let edges = ["one", "two"].map(|name| control.edge(name, &secure.replace(":0", &format!(":{}", free_port()))));
    eventually("both have the keys", || edges.iter().all(|edge| edge.path("data/edge/ticket-keys").exists()));
    (control, edges, files)
}

fn ticket_from(edge: &Carom) -> Vec<u8> {
    let mut client = Client::connect(edge.tls_address());
    client.until(|client| client.quic.session().is_some());
    client.quic.session().unwrap().to_vec()
}

#[test]
fn a_returning_visitor_is_redirected_in_one_round_trip_on_any_edge_and_after_a_restart() {
    let (mut control, [one, mut two], _files) = fleet();
    let ticket = ticket_from(&one);
    for restarts in [false, true] {
        if restarts {
            control.kill();
            two.kill();
            two.start();
        }
        let mut client = Client::returning(two.tls_address(), &ticket);
        client.request("GET /a", true).unwrap();
        client.flush();
        client.is_mute = true;
        assert_eq!(client.reply().unwrap().1.status, 302, "with nothing sent but the first flight");
        assert_eq!((two.metric("clicks_served_total"), two.metric("quic_early_requests_total")), (0.0, 1.0));
        client.is_mute = false;
        client.until(|_| two.metric("clicks_served_total") == 1.0);
        if !restarts {
            control.await_clicks("a", 1);
        }
    }
}

#[test]
fn a_replayed_first_flight_counts_no_click_spends_no_visit_and_files_no_report() {
    let (control, [one, two], _files) = fleet();
    control.create(json!({ "alias": "limited", "url": "example.org", "max_visits": 5 }));
    control.create(json!({ "alias": "locked", "url": "example.org", "max_visits": 5, "password": "right" }));
    let mut client = Client::returning(one.tls_address(), &ticket_from(&one));
    for (line, body) in [
        ("GET /a", ""),
        ("GET /limited", ""),
        ("POST /locked", "password=right"),
        ("POST /.well-known/report?a", "reason=spam"),
    ] {
        client.request_with_body(line, body.as_bytes());
    }
    let captured = client.flush();
    let mut statuses = [(); 4].map(|()| client.reply().unwrap().1.status);
    statuses.sort_unstable();
    assert_eq!(statuses, [200, 302, 302, 303]);
    client.quic.close(true, 0x100, b"").unwrap();
    client.flush();
    eventually("the connection is gone", || one.metric("quic_connections_open") <= 1.0);

    for (edge, answered) in [(&one, one.metric("quic_early_requests_total")), (&two, 0.0)] {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        captured.iter().for_each(|packet| _ = socket.send_to(packet, edge.tls_address()).unwrap());
        eventually("the replay is answered", || edge.metric("quic_early_requests_total") == answered + 1.0);
    }
    // These come after whatever the replays have set off.
    assert_eq!([&one, &two].map(|edge| edge.status_of("limited")), [302; 2]);
    control.await_clicks("limited", 3);
    control.await_clicks("a", 1);
    let visits = ["limited", "locked"].map(|code| control.read(&format!("/v1/links/{code}"))["visits"].clone());
    assert_eq!((visits, &control.read("/v1/reports")["reports"][0]["count"]), ([json!(3), json!(1)], &json!(1)));
}

#[test]
fn an_edge_that_was_killed_resets_its_old_connections_and_no_other_edge_can() {
    let (_control, [mut one, two], _files) = fleet();
    let mut client = Client::connect(one.tls_address());
    assert_eq!(client.ask("GET /a", &[], b"").status, 302);
    client.quic.send_ack_eliciting().unwrap();
    let (packet, socket, mut reset) = (client.flush().remove(0), UdpSocket::bind("127.0.0.1:0").unwrap(), [0; 100]);
    socket.send_to(&packet, two.tls_address()).unwrap();
    let size_bytes = socket.recv(&mut reset).unwrap();
    client.receive(&mut reset[..size_bytes], one.tls_address());
    assert_eq!(client.ask("GET /a", &[], b"").status, 302);

    one.kill();
    one.start();
    client.request("GET /a", true).unwrap();
    client.until(|client| client.quic.is_closed());
    assert!(!client.quic.is_timed_out() && one.metric("quic_resets_total") > 0.0);
}

#[test]
fn distant_visitors_who_come_together_get_no_retry() {
    let (secure, _files) = secure_options();
    let (edge, mut config) =
        (Carom::standalone("code,url\na,example.org\n", &(secure + " --request-timeout 60s")), Client::config());
    let mut clients: Vec<_> = (0..150).map(|_| Client::begin_with(edge.tls_address(), &mut config)).collect();
    // None answers before all have said hello, as if they were far away.
    for (count, client) in (1..).zip(&mut clients) {
        client.flush();
        if count % 25 == 0 {
            eventually("they are accepted", || edge.metric("quic_connections_total") == f64::from(count));
        }
    }
    assert!(clients.into_iter().all(|client| client.finish().ask("GET /a", &[], b"").status == 302));
    assert_eq!(edge.metric("quic_retries_total"), 0.0);
}

#[test]
fn gtlsclient_and_aioquic_resume_on_another_edge_with_early_data() {
    const AIOQUIC: &str = r#"
import asyncio, sys
from aioquic.asyncio import QuicConnectionProtocol, connect
from aioquic.h3.connection import H3Connection
from aioquic.quic.configuration import QuicConfiguration

class Visitor(QuicConnectionProtocol):
    def quic_event_received(self, event):
        for happened in self.http.handle_event(event):
            self.reply.set_result(dict(happened.headers))

async def visit(port, tickets):
    settings = QuicConfiguration(alpn_protocols=["h3"], server_name="localhost", cafile="authority.pem")
    settings.session_ticket = tickets.pop() if tickets else None
    options = dict(configuration=settings, create_protocol=Visitor, session_ticket_handler=tickets.append)
    async with connect("127.0.0.1", int(port), wait_connected=False, **options) as visitor:
        visitor.reply, visitor.http = asyncio.Future(), H3Connection(visitor._quic)
        fields = [(b":method", b"GET"), (b":scheme", b"https"), (b":authority", b"localhost"), (b":path", b"/a")]
        visitor.http.send_headers(0, fields, end_stream=True)
        visitor.transmit()
        status = (await asyncio.wait_for(visitor.reply, 30))[b":status"].decode()
        await visitor.ping()
        print(status, visitor._quic.tls.early_data_accepted)

tickets = []
for port in sys.argv[1:]:
    asyncio.run(visit(port, tickets))
"#;
    let (control, edges, files) = fleet();
    let ports = edges.each_ref().map(|edge| edge.tls_address().port().to_string());
    for port in &ports {
        let options =
            ["--exit-on-all-streams-close", "--session-file=session", "--tp-file=parameters", "--no-quic-dump"];
        let mut client = tool("gtlsclient", &options);
        Output::of(client.args(["127.0.0.1", port, "https://s.example/a"]).current_dir(&files))
            .expect(0)
            .says("[:status: 302]");
    }
    assert_eq!(edges.each_ref().map(|edge| edge.metric("quic_early_requests_total")), [0.0, 1.0]);
    let said = run_tool(python(AIOQUIC).args(&ports).current_dir(&files));
    assert_eq!(said, "302 False\n302 True\n");
    let stats = || control.read("/v1/links/a/stats");
    eventually("all four are counted", || stats()["clicks"].as_u64().unwrap() + stats()["bots"].as_u64().unwrap() == 4);
}

#[test]
fn chromium_gets_a_compressed_certificate_and_returns_with_a_ticket_and_early_data() {
    const COMPRESSED_CERTIFICATE: u64 = 25;
    let (secure, files) = secure_options();
    let server = Carom::serve(&format!("{secure} --idle-timeout 2s"));
    server.create(json!({ "url": format!("http://{}/readyz", server.api_address()), "alias": "a" }));
    let host = format!("localhost:{}", server.tls_address().port());
    // Gives the parameters of one kind of event in Chromium's log.
    let visit_twice = |flag: &str, kind: &str| -> Vec<Value> {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/browser/returning.js");
        let flags = [flag, &chromium_trust(files.path()), "--log-net-log=net.json"];
        run_tool(tool("node", &[script, &format!("https://{host}/a")]).args(flags).current_dir(&files));
        let log: Value = serde_json::from_slice(&std::fs::read(files.path().join("net.json")).unwrap()).unwrap();
        let is_of_kind = |event: &&Value| event["type"] == log["constants"]["logEventTypes"][kind];
        log["events"].as_array().unwrap().iter().filter(is_of_kind).map(|event| event["params"].clone()).collect()
    };

    let messages = visit_twice("--disable-quic", "SSL_HANDSHAKE_MESSAGE_RECEIVED");
    assert!(messages.iter().any(|message| message["type"] == COMPRESSED_CERTIFICATE));
    assert!(server.metric("tls_handshakes_resumed_total") >= 1.0);

    // On loopback the handshake may be over before the request is ready, so the request itself need not be early.
    let attempts = visit_twice(&format!("--origin-to-force-quic-on={host}"), "QUIC_SESSION_ZERO_RTT_STATE");
    assert!(attempts.iter().any(|attempt| attempt["state"] == "AttemptedAndSucceeded"), "{attempts:?}");
    assert_eq!(server.metric("clicks_served_total"), 4.0);
}
