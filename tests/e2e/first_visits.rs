//! A new connection over TCP: what its handshake costs a visitor, and that stalled ones keep nobody out.

use std::io::Write;

use crate::support::*;

const LINKS: &str = "code,url\na,https://example.com/a\n";

/// The handshake messages that OpenSSL's client sees, and its summary. It stays until the reply and a ticket have come.
fn openssl(edge: &Carom, options: &str) -> String {
    let request = r"printf 'GET /a HTTP/1.0\r\n\r\n'";
    let client =
        format!("openssl s_client -connect {} -servername s.example -msg -ign_eof {options}", edge.tls_address());
    let said = run_tool(&mut tool("sh", &["-c", &format!("{request} | {client}")]));
    assert!(said.contains("302 Found"), "{said}");
    said
}

#[test]
fn any_key_share_is_taken_without_a_further_round_trip() {
    let (secure, _files) = secure_options();
    let edge = Carom::standalone(LINKS, &secure);
    for (options, hellos, chosen) in [
        ("-groups X25519:P-256:P-384", 1, "X25519"),
        ("-groups P-256:P-384:X25519", 1, "prime256v1"),
        ("-groups P-384:X25519", 1, "secp384r1"),
        ("-groups P-521:P-384:X25519", 2, "X25519"),
        ("-tls1_2 -groups P-384:P-256:X25519", 1, "X25519"),
        ("-groups X25519", 1, "TLS_AES_128_GCM_SHA256"),
        ("-ciphersuites TLS_CHACHA20_POLY1305_SHA256:TLS_AES_128_GCM_SHA256", 1, "TLS_CHACHA20_POLY1305_SHA256"),
    ] {
        let said = openssl(&edge, options);
        assert!(said.matches("ClientHello").count() == hellos && said.contains(chosen), "{options}: {said}");
    }
    let handshake = Tls::new(&["h2"]).connect(edge.tls_address(), "s.example").unwrap().1;
    assert_eq!(handshake.group, Some(rustls::NamedGroup::X25519MLKEM768));
}

#[test]
fn a_session_resumes_on_every_edge_also_after_a_restart_without_the_control_plane() {
    let ((secure, files), mut control) = (secure_options(), Carom::control(""));
    control.alias("a");
    let [one, mut two] = ["one", "two"].map(|name| control.edge(name, &secure));
    eventually("both have the keys", || [&one, &two].iter().all(|edge| edge.path("data/edge/ticket-keys").exists()));
    let stranger = Carom::standalone(LINKS, &secure);
    let sessions = ["-tls1_3", "-tls1_2"].map(|version| {
        let session = files.path().join(version).display().to_string();
        assert!(openssl(&one, &format!("{version} -sess_out {session}")).contains("\nNew, "));
        format!("{version} -sess_in {session}")
    });
    let resumed_on = |edge: &Carom| sessions.each_ref().map(|options| openssl(edge, options).contains("\nReused, "));
    assert_eq!([&two, &stranger].map(resumed_on), [[true; 2], [false; 2]]);
    control.kill();
    two.kill();
    two.start();
    assert_eq!((resumed_on(&two), two.metric("tls_handshakes_resumed_total")), ([true; 2], 2.0));
}

#[test]
fn at_the_limit_of_connections_stalled_ones_make_way() {
    let (secure, _files) = secure_options();
    let edge = Carom::standalone(LINKS, &format!("{secure} --max-connections 200 --request-timeout 600s"));
    let (plain, tls) = (edge.address(), edge.tls_address());
    for (address, start) in
        [(plain, &b""[..]), (plain, b"GET /a HTTP/1.1\r\nHo"), (tls, b""), (tls, b"\x16\x03\x01\x02\0\x01")]
    {
        let stalled: Vec<_> = (0..400).map(|_| Client::connect(address)).collect();
        stalled.iter().for_each(|client| _ = client.stream().write_all(start));
        eventually("the edge is full", || edge.metric("connections_open") >= 200.0);
        assert_eq!(edge.status_of("a"), 302);
        assert_eq!(edge.visitor("h2").ask("GET /a", &[], b"").status, 302);
        drop(stalled);
        eventually("they have gone", || edge.metric("connections_open") == 0.0);
    }
}

#[test]
fn each_domain_has_the_dns_record_that_offers_http3() {
    let control = Carom::control("");
    control.api("POST /v1/domains", json!({ "host": "go.example" })).json(201);
    let record = r#"go.example. 3600 IN HTTPS 1 . alpn="h3,h2""#;
    assert_eq!(control.read("/v1/domains/go.example")["https_record"], record);
    assert!(control.cli(&["domains"]).expect(0).stdout.contains(record));
}
