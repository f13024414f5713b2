//! Every version of HTTP gives the same answers, to our clients and to other people's, through a stop and an upgrade.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use rustix::process::Signal;

use crate::support::*;

#[test]
fn one_table_of_behaviour_holds_over_every_protocol() {
    let (control, (secure, _files)) = (Carom::control("--snapshot-budget 4KiB"), secure_options());
    let longest = format!("https://example.org/{}", "a".repeat(32 * 1024 - 20));
    for link in [
        json!({ "alias": "long", "url": longest }),
        json!({ "alias": "form", "url": "example.org/f", "redirect_status": 308, "cache_seconds": 5 }),
        json!({ "alias": "docs", "url": "example.org/d?k=1#e", "forward_path": true, "forward_query": true, "strict": true }),
        json!({ "alias": "later", "url": "example.org", "starts_at": "2999-01-01T00:00:00Z" }),
    ] {
        control.create(link);
    }
    ["Café", "gone", "bad"].into_iter().for_each(|alias| control.alias(alias));
    control.revoke("gone");
    control.api("POST /v1/links/bad/block", json!({ "reason": "spam" })).json(200);
    let cold = control.create_many(300);
    assert_eq!(control.publish()["complete"], false);

    let (cafe, kept, cookie) = ("https://example.com/Caf%C3%A9", "private, max-age=60", "c".repeat(17_000));
    let table = [
        ("GET /caf%C3%A9", 0, 302, cafe, kept, ""),
        ("GET /CAF%C3%89).?utm=1", 0, 302, cafe, kept, ""),
        ("HEAD /caf%C3%A9", 0, 302, cafe, kept, ""),
        ("GET /long", 0, 302, &longest, kept, ""),
        ("GET /long+", 0, 200, "", "no-store", &longest),
        ("GET /docs/a%2Fb?x=1", 0, 302, "https://example.org/d/a%2Fb?k=1&x=1#e", "no-store", ""),
        ("POST /form", 100, 308, "https://example.org/f", "private, max-age=5", ""),
        ("POST /caf%C3%A9", 100, 405, "", "no-store", "Method not allowed"),
        ("GET /later", 0, 404, "", "no-store", "not found"),
        ("GET /", 0, 404, "", "no-store", "not found"),
        ("HEAD /none", 0, 404, "", "no-store", ""),
        ("GET /gone", 0, 410, "", "no-store", "no longer available"),
        ("GET /bad", 0, 403, "", "no-store", "blocked"),
        ("POST /form", 9000, 308, "https://example.org/f", "private, max-age=5", ""),
    ];
    let mut cold = cold.iter().enumerate();
    for io in ["auto", "epoll"] {
        let edge = control.edge(io, &format!("{secure} --io {io} --hsts 365d,preload"));
        for protocol in PROTOCOLS {
            let mut visitor = edge.visitor(protocol);
            let (number, code) = cold.next().unwrap();
            let lookups = edge.metric("origin_lookups_total");
            let reply = visitor.ask(&format!("GET /{code}"), &[], b"");
            assert_eq!(reply.location(), format!("https://example.com/{number}"), "{protocol}");
            assert_eq!(edge.metric("origin_lookups_total"), lookups + 1.0, "it has waited for the control plane");

            let is_secure = !["http/1.1", "h2c"].contains(protocol);
            let alternative = format!("h3=\":{}\"; ma=86400", edge.tls_address().port());
            assert_eq!(reply.header("strict-transport-security"), is_secure.then_some("max-age=31536000; preload"));
            assert_eq!(reply.header("alt-svc"), (is_secure && cfg!(feature = "http3")).then_some(&alternative[..]));
            for (line, body_bytes, status, location, cache, content) in table {
                let reply = visitor.ask(line, &[("referer", "https://news.example/")], &vec![b'x'; body_bytes]);
                let fields = ["location", "cache-control"].map(|name| reply.header(name).unwrap_or_default());
                assert_eq!((reply.status, fields), (status, [location, cache]), "{protocol}: {line}");
                assert!(
                    reply.body.contains(content) && reply.body.is_empty() == content.is_empty(),
                    "{protocol}: {line}"
                );
                assert_eq!(reply.header("allow").is_some(), status == 405);
            }
            assert_eq!(edge.visitor(protocol).ask("GET /long", &[("cookie", &cookie)], b"").status, 431, "{protocol}");
        }
        control.await_clicks("caf%C3%A9", PROTOCOLS.len() * if io == "auto" { 2 } else { 4 });
    }
    assert_eq!(control.read("/v1/links/long/stats")["referrers"][0]["name"], "news.example");
}

#[test]
fn a_trusted_proxy_is_believed_over_every_protocol() {
    let (secure, _files) = secure_options();
    let server = Carom::serve(&format!(
        "{secure} --trusted-proxies 127.0.0.1 --country-header X-Country --bot-ranges 192.0.2.9"
    ));
    server.alias("a");
    for protocol in PROTOCOLS {
        let mut visitor = server.visitor(protocol);
        visitor.ask("GET /a", &[("x-forwarded-for", "192.0.2.1"), ("x-forwarded-for", "192.0.2.9, 127.0.0.1")], b"");
        visitor.ask("GET /a", &[("sec-purpose", "prefetch")], b"");
        visitor.ask("GET /a", &[("x-forwarded-for", "192.0.2.9, 192.0.2.1"), ("x-country", "NZ")], b"");
    }
    let mut client = Client::connect(server.tls_address());
    client.send("PROXY TCP4 192.0.2.9 192.0.2.8 4711 443\r\n");
    assert_eq!(Tls::new(&[]).upgrade(client, "s.example").unwrap().0.get("/a").status, 302);
    let expected = json!([2 * PROTOCOLS.len() + 1, [{ "name": "NZ", "clicks": PROTOCOLS.len() }]]);
    eventually("all are counted", || {
        Some(server.read("/v1/stats")).is_some_and(|stats| json!([stats["bots"], stats["countries"]]) == expected)
    });
}

#[test]
fn a_stop_tells_every_protocol_to_leave_and_answers_what_waits() {
    let (control, (secure, _files)) = (Carom::control(""), secure_options());
    control.alias("a");
    let mut edge = control.edge("one", &secure);
    let visitors: Vec<_> = PROTOCOLS.iter().map(|protocol| edge.visitor(protocol)).collect();
    let mut idle = http2::Client::new(Client::connect(edge.address()));
    assert_eq!(idle.ask("GET /a", &[], b"").status, 302);
    control.freeze();
    let barriers = edge.metric("barriers_total");
    std::thread::scope(|scope| {
        for mut visitor in visitors {
            scope.spawn(move || {
                assert!(matches!(visitor.ask("GET /none", &[], b"").status, 404 | 503));
                assert!(visitor.is_told_to_leave());
            });
        }
        eventually("they wait", || edge.metric("barriers_total") > barriers);
        std::thread::sleep(std::time::Duration::from_millis(200));
        edge.signal(Signal::TERM);
        eventually("it drains", || edge.operations("/readyz").status == 503);
        std::thread::sleep(std::time::Duration::from_millis(100));
        control.thaw();
    });
    assert!(idle.reply().is_none());
    assert_eq!(idle.goaways, [(1, 0)]);
    drop(idle);
    edge.await_exit();
}

#[test]
fn upgrades_lose_no_request_and_no_click_over_any_protocol() {
    let (secure, _files) = secure_options();
    let server = Carom::serve(&secure);
    server.alias("a");
    let (served, is_over) = (AtomicUsize::new(0), std::sync::atomic::AtomicBool::new(false));
    let connections: Vec<_> = PROTOCOLS.iter().map(|_| AtomicUsize::new(0)).collect();
    let visit = |protocol, connections: &AtomicUsize| {
        while !is_over.load(SeqCst) {
            let mut visitor = server.visitor(protocol);
            assert_eq!(visitor.ask("HEAD /a", &[], b"").status, 302);
            connections.fetch_add(1, SeqCst);
            while !is_over.load(SeqCst) && !visitor.is_told_to_leave() {
                assert_eq!(visitor.ask("GET /a", &[], b"").status, 302);
                served.fetch_add(1, SeqCst);
                std::thread::sleep(std::time::Duration::from_millis(2));
            }
        }
    };
    std::thread::scope(|scope| {
        PROTOCOLS
            .iter()
            .zip(&connections)
            .for_each(|(protocol, connections)| _ = scope.spawn(|| visit(protocol, connections)));
        let upgrade = std::panic::AssertUnwindSafe(|| {
            for upgrades in 0..=3 {
                eventually("each has moved to the new process", || {
                    connections.iter().all(|count| count.load(SeqCst) > upgrades)
                });
                (upgrades < 3).then(|| server.cli(&["upgrade"]).expect(0));
            }
        });
        let outcome = std::panic::catch_unwind(upgrade);
        is_over.store(true, SeqCst);
        outcome.unwrap();
    });
    server.await_clicks("a", served.into_inner());
}

/// A server whose link `a` leads to a page of its own API, and the short address of that link.
fn for_other_clients() -> (Carom, String, tempfile::TempDir) {
    let (secure, files) = secure_options();
    let server = Carom::serve(&secure);
    server.create(json!({ "url": format!("http://{}/readyz", server.api_address()), "alias": "a" }));
    let url = format!("https://localhost:{}/a", server.tls_address().port());
    (server, url, files)
}

#[test]
fn curl_and_h2load_follow_a_link_over_http2() {
    let (server, url, files) = for_other_clients();
    let plain = format!("http://{}/a", server.address());
    let curl = |arguments: &[&str]| {
        run_tool(
            tool("curl", &["-q", "-sSf", "--noproxy", "*", "--cacert", "authority.pem"])
                .args(arguments)
                .current_dir(&files),
        )
    };
    assert!(curl(&["--http2", "-iL", &url]).starts_with("HTTP/2 302") && curl(&["--http2", "-L", &url]) == "ready\n");
    assert!(curl(&["--http2-prior-knowledge", "-i", &plain]).starts_with("HTTP/2 302"));
    assert!(curl(&["--http1.1", "--tls-max", "1.2", "-i", &url]).starts_with("HTTP/1.1 302"));
    for url in [url, plain] {
        let report = run_tool(&mut tool("h2load", &["-n", "5000", "-c", "4", "-m", "100", &url]));
        assert!(report.contains("Application protocol: h2") && report.contains("0 2xx, 5000 3xx, 0 4xx"), "{report}");
    }
}

#[cfg(feature = "http3")]
#[test]
fn gtlsclient_aioquic_and_chromium_follow_a_link_over_http3() {
    const AIOQUIC: &str = r#"
import asyncio, sys
from aioquic.asyncio import QuicConnectionProtocol, connect
from aioquic.h3.connection import H3Connection
from aioquic.quic.configuration import QuicConfiguration

class Visitor(QuicConnectionProtocol):
    http = None
    def quic_event_received(self, event):
        self.http = self.http or H3Connection(self._quic)
        for happened in self.http.handle_event(event):
            self.reply.set_result(dict(happened.headers))

async def main():
    settings = QuicConfiguration(alpn_protocols=["h3"], server_name="localhost", cafile="authority.pem")
    async with connect("127.0.0.1", int(sys.argv[1]), configuration=settings, create_protocol=Visitor) as visitor:
        visitor.reply = asyncio.Future()
        fields = [(b":method", b"GET"), (b":scheme", b"https"), (b":authority", b"localhost"), (b":path", b"/a")]
        visitor.http.send_headers(0, fields, end_stream=True)
        visitor.transmit()
        print((await asyncio.wait_for(visitor.reply, 30))[b"location"].decode())

asyncio.run(main())
"#;
    let (server, url, files) = for_other_clients();
    let (port, target) = (server.tls_address().port().to_string(), format!("http://{}/readyz", server.api_address()));
    // It moves to another port first, with a connection id that it has been given for that.
    let moving = [
        "--exit-on-all-streams-close",
        "--change-local-addr=100ms",
        "--delay-stream=300ms",
        "--no-quic-dump",
        "127.0.0.1",
        &port,
        &url,
    ];
    let report = Output::of(&mut tool("gtlsclient", &moving)).expect(0);
    assert!(report.stderr.contains(&format!("[location: {target}]")), "{}", report.stderr);

    assert_eq!(run_tool(python(AIOQUIC).arg(&port).current_dir(&files)).trim(), target);

    let trust = chromium_trust(files.path());
    let flags = format!(
        "--headless --disable-gpu --no-first-run --disable-background-networking --disable-component-update --disable-sync \
         --no-proxy-server --user-data-dir=profile --origin-to-force-quic-on=localhost:{port} {trust} \
         --dump-dom {url}"
    );
    let mut chromium = tool("chromium", &flags.split_whitespace().collect::<Vec<_>>());
    chromium.arg("--host-resolver-rules=MAP localhost 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
    chromium.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    assert!(run_tool(chromium.current_dir(&files)).contains("ready"));
    assert!(
        server.metric("connections_total") == 0.0 && server.metric("requests_total{status=\"302\"}") == 3.0,
        "all came over UDP"
    );
}
