//! What stands between the planes, or between visitors and an edge: proxies, TLS and dead addresses.

use std::fs;
use std::net::TcpListener;

use crate::support::*;

#[test]
fn the_feed_passes_through_nginx_and_fails_over_past_dead_and_silent_addresses() {
    let control = Carom::control("");
    control.alias("a");
    let (proxy, silent) = (Proxy::to(control.api_address(), "/carom/"), TcpListener::bind("127.0.0.1:0").unwrap());
    let addresses = format!(
        "http://127.0.0.1:{},http://{},http://{}/carom/,http://{}",
        free_port(),
        silent.local_addr().unwrap(),
        proxy.address,
        control.api_address()
    );
    let edge = Carom::edge_at(&addresses, "one", "");
    edge.await_ready();
    control.alias("b");
    assert_eq!((edge.status_of("b"), control.revoke("a").receipt(), edge.status_of("a")), (302, ("1/1", None), 410));
    control.await_clicks("b", 1);
    let direct = format!("failed over to http://{}", control.api_address());
    assert!(
        edge.log().contains(&format!("failed over to http://{}/carom", proxy.address)) && !edge.log().contains(&direct)
    );

    drop(proxy);
    edge.await_log(&direct);
    assert_eq!((control.revoke("b").receipt(), edge.status_of("b")), (("1/1", None), 410));
}

#[test]
fn the_feed_needs_the_token_and_a_protocol_version_that_both_speak() {
    let control = Carom::control("");
    let edge = Carom::new_edge(&format!("--control http://{} --edge-token wrong", control.api_address())).started();
    edge.await_log("the edge token is wrong");
    assert_eq!((edge.status_of("a"), &control.read("/v1/fleet")["edges"]), (503, &json!([])));
    for line in ["POST /feed/changes", "POST /feed/clicks", "GET /feed/snapshots/0"] {
        control.api(line, Value::Null).problem(401, "edge token");
        control.api_as(TOKEN, line, &["Carom-Protocol: 2"], Value::Null).problem(400, "upgrade it first");
    }
    control.api_as(TOKEN, "POST /feed/changes", &["Carom-Protocol: 1"], json!("rubbish")).problem(400, "malformed");
}

#[test]
fn the_feed_runs_over_tls_with_a_private_authority() {
    let control = Carom::new(&format!(
        "control --api-listen 127.0.0.1:0 --admin-key {KEY} --edge-token {TOKEN} --api-tls-cert leaf.pem --api-tls-key leaf.key"
    ));
    AUTHORITY.issue(&control.path("leaf"), &["127.0.0.1"]);
    fs::write(control.path("ca.pem"), AUTHORITY.pem()).unwrap();
    let control = control.started();
    let url = format!("https://{}", control.api_address());
    let edge = Carom::edge_at(&url, "trusting", &format!("--control-ca {}", control.path("ca.pem").display()));
    edge.await_ready();
    control.cli(&["shorten", "example.org", "--alias", "a", "--server-ca", "ca.pem"]).expect(0);
    assert_eq!(edge.status_of("a"), 302);
    control.cli(&["links", "revoke", "a", "--server-ca", "ca.pem"]).expect(0).says("1/1");
    Carom::edge_at(&url, "doubting", "").await_log("UnknownIssuer");
}

#[test]
fn a_download_resumes_and_starts_again_if_what_it_had_was_wrong() {
    let control = Carom::control("");
    let codes = control.create_many(500);
    let id = control.publish()["id"].as_str().unwrap().to_owned();
    let file = fs::read(control.path(&format!("data/control/snapshots/{id}.snapshot"))).unwrap();
    for (held, errors) in [(file[..5000].to_vec(), 0.0), ([&file[..4000], &[0; 1000]].concat(), 1.0)] {
        let edge = Carom::new_edge(&format!("--control http://{} --edge-token {TOKEN}", control.api_address()));
        fs::create_dir_all(edge.path("data/edge")).unwrap();
        fs::write(edge.path(&format!("data/edge/download-{id}")), held).unwrap();
        let edge = edge.started();
        edge.await_ready();
        assert!(edge.log().contains("at byte 5000"));
        assert_eq!((edge.status_of(&codes[0]), edge.metric("snapshot_errors_total")), (302, errors));
    }
}

#[test]
fn misses_are_limited_per_address_as_trusted_proxies_report_it() {
    let links = "code,url\na,example.org\n";
    let behind = Carom::standalone(links, "--miss-rate-limit 5 --trusted-proxies 127.0.0.0/8,10.0.0.0/8");
    let exposed = Carom::standalone(links, "--miss-rate-limit 5");
    // All in one write, so that they fall into one second or two.
    let limited = |edge: &Carom, prelude: &str, forwarded: &dyn Fn(usize) -> String| {
        let ask =
            |path: &str, n| format!("GET {path} HTTP/1.1\r\nHost: h\r\nX-Forwarded-For: {}\r\n\r\n", forwarded(n));
        let mut client = Client::connect(edge.address());
        client.send(prelude.to_owned() + &(0..20).map(|n| ask("/missing", n)).collect::<String>() + &ask("/a", 0));
        let replies: Vec<_> = (0..20).map(|_| client.reply()).collect();
        assert_eq!(client.reply().status, 302, "a live link is never limited");
        replies.iter().any(|reply| reply.status == 429 && reply.header("retry-after").is_some())
    };
    assert!(
        limited(&behind, "", &|n| format!("198.51.100.{n}, 192.0.2.1, 10.0.0.{n}")),
        "the left end is the client's to forge"
    );
    assert!(limited(&behind, "", &|n| format!("2001:db8::{n}")));
    assert!(!limited(&behind, "", &|n| format!("198.51.100.{n}")));
    assert!(limited(&behind, "PROXY TCP4 192.0.2.7 192.0.2.8 4711 80\r\n", &|n| format!("203.0.113.{n}")));
    assert!(!limited(&exposed, "", &|_| "192.0.2.1".into()), "the peer is loopback, whatever it claims");
    assert_eq!(
        Client::connect(exposed.address()).send("PROXY TCP4 192.0.2.7 192.0.2.8 4711 80\r\n").reply().status,
        400
    );
}
