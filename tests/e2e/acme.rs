//! Certificates by themselves, from Pebble, the test authority of Let's Encrypt.

mod front;

use std::fs;
use std::net::TcpStream;
use std::process::{Child, Stdio};
use std::time::Duration;

use self::front::{Front, Script};
use crate::support::*;

/// The authority, and a DNS server that gives it 127.0.0.1 for every name.
struct Pebble {
    /// Where it fetches the challenges.
    http_port: u16,
    port: u16,
    options: String,
    root: String,
    children: Vec<Child>,
    folder: tempfile::TempDir,
}

impl Pebble {
    fn start(validity_seconds: u32) -> Self {
        Self::with_external_accounts(validity_seconds, json!({}))
    }

    /// `accounts` has an HMAC key for each key id. If there is any, every account has to be bound to one.
    fn with_external_accounts(validity_seconds: u32, accounts: Value) -> Self {
        let (folder, [port, management, http_port, dns, dns_management]) =
            (tempfile::tempdir().unwrap(), [(); 5].map(|()| free_port()));
        AUTHORITY.issue(&folder.path().join("pebble"), &["127.0.0.1"]);
        fs::write(folder.path().join("authority.pem"), AUTHORITY.pem()).unwrap();
        let configuration = json!({ "pebble": {
            "listenAddress": format!("127.0.0.1:{port}"), "managementListenAddress": format!("127.0.0.1:{management}"),
            "certificate": "pebble.pem", "privateKey": "pebble.key", "httpPort": http_port, "tlsPort": 1,
            "certificateValidityPeriod": validity_seconds,
            "externalAccountBindingRequired": accounts != json!({}), "externalAccountMACKeys": accounts,
        } });
        fs::write(folder.path().join("pebble.json"), configuration.to_string()).unwrap();
        let spawn = |program, arguments: &[&str]| {
            let mut command = tool(program, arguments);
            command.env("PEBBLE_VA_NOSLEEP", "1").current_dir(&folder).stdout(Stdio::null()).stderr(Stdio::null());
            command.spawn().expect("pebble, which `make test` installs")
        };
        let (dns, dns_management) = (format!("127.0.0.1:{dns}"), format!("127.0.0.1:{dns_management}"));
        let only_dns = [
            "-http01",
            "",
            "-https01",
            "",
            "-tlsalpn01",
            "",
            "-defaultIPv6",
            "",
            "-dns01",
            &dns,
            "-management",
            &dns_management,
        ];
        let children = vec![
            spawn("pebble-challtestsrv", &only_dns),
            spawn("pebble", &["-config", "pebble.json", "-dnsserver", &dns]),
        ];
        let options = format!(
            "--acme-email me@example.com --acme-directory https://127.0.0.1:{port}/dir --acme-ca {}/authority.pem",
            folder.path().display()
        );
        let mut pebble = Self { http_port, port, options, root: String::new(), children, folder };
        eventually("pebble listens", || {
            [port, management].iter().all(|port| TcpStream::connect(("127.0.0.1", *port)).is_ok())
        });
        let mut client = Tls::new(&[]).connect(([127, 0, 0, 1], management).into(), "127.0.0.1").unwrap().0;
        pebble.root = client.get("/roots/0").body;
        pebble
    }

    /// Not yet started. Its edge answers the challenges.
    fn server(&self, options: &str) -> Carom {
        let ports = format!("--listen 127.0.0.1:{} --tls-listen 127.0.0.1:0 --api-listen 127.0.0.1:0", self.http_port);
        Carom::new(&format!("serve --base-url https://s.example --admin-key {KEY} --threads 1 {ports} {options}"))
    }

    /// The certificate of `host`, if a client that trusts only this authority can follow the link `a` there.
    fn certificate(&self, edge: &Carom, host: &str) -> Option<Vec<u8>> {
        let (mut client, handshake) =
            Tls::with(&self.root, &[], rustls::ALL_VERSIONS).connect(edge.tls_address(), host).ok()?;
        assert_eq!(client.get("/a").status, if host == "s.example" { 302 } else { 404 });
        Some(handshake.certificate)
    }
}

impl Drop for Pebble {
    fn drop(&mut self) {
        self.children.iter_mut().for_each(|child| _ = child.kill().and_then(|()| child.wait()));
    }
}

#[test]
fn one_line_gets_certificates_for_the_links_and_the_admin_host_and_keeps_them() {
    let pebble = Pebble::start(90 * 86_400);
    let flags =
        format!("--base-url https://s.example --admin-host admin.s.example {} --admin-key {KEY}", pebble.options);
    let ports = format!("--listen 127.0.0.1:{} --tls-listen 127.0.0.1:0 --api-listen 127.0.0.1:0", pebble.http_port);
    let mut server = Carom::new(&format!("serve {flags} {ports}")).started();
    server.alias("a");
    let both = |server: &Carom| ["s.example", "admin.s.example"].map(|host| pebble.certificate(server, host));
    eventually("both are issued", || both(&server).iter().all(Option::is_some));
    let issued = both(&server);
    #[cfg(feature = "http3")]
    assert_eq!(http3::Client::connect(server.tls_address()).quic.peer_cert(), issued[0].as_deref());

    server.cli(&["backup", "backup.tar"]).expect(0);
    server.stop();
    fs::remove_dir_all(server.path("data")).unwrap();
    server.cli(&["restore", "backup.tar"]).expect(0);
    server.start();
    assert_eq!(both(&server), issued);
    assert_eq!(server.metric("acme_certificates_total"), 0.0);
}

#[test]
fn every_edge_gets_the_renewed_certificate_and_has_it_after_a_restart_alone() {
    let pebble = Pebble::start(15);
    let mut control = Carom::control(&pebble.options);
    control.alias("a");
    let asked = format!(
        "edge --control http://{} --edge-token {TOKEN} --name asked --listen 127.0.0.1:{} --tls-listen 127.0.0.1:0",
        control.api_address(),
        pebble.http_port
    );
    let (asked, mut other) = (Carom::new(&asked).started(), control.edge("other", "--tls-listen 127.0.0.1:0"));
    let mut seen = std::collections::BTreeSet::new();
    eventually("it has been renewed", || (seen.extend(pebble.certificate(&other, "s.example")), seen.len() == 2).1);
    eventually("the edges agree", || {
        pebble.certificate(&asked, "s.example") == pebble.certificate(&other, "s.example")
    });
    assert_eq!(control.revoke(&control.create_many(1)[0]).receipt(), ("2/2", None));

    control.kill();
    other.kill();
    other.start();
    assert!(pebble.certificate(&other, "s.example").is_some());
    let journal = fs::metadata(other.path("data/edge/journal")).unwrap();
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&journal) & 0o777, 0o600);
}

#[test]
fn a_challenge_that_fails_is_explained_and_not_repeated_at_once_nor_after_a_restart() {
    let pebble = Pebble::start(3600);
    let mut server = Carom::serve(&format!("{} --tls-listen 127.0.0.1:0", pebble.options));
    server.await_log("the host's DNS must lead to the edges' port 80; the next attempt is in 120 s");
    server.alias("a");
    assert_eq!((server.status_of("a"), server.metric("acme_errors_total")), (302, 1.0));

    server.kill();
    server.start();
    std::thread::sleep(SEVERAL_CHECKS);
    assert_eq!(server.metric("acme_errors_total"), 0.0);
    server.await_log("the last order for s.example failed");
    server.stop();
    server.words.push("--acme-retry".into());
    server.start();
    server.await_log("the host's DNS must lead to the edges' port 80");
}

/// Carom looks for orders that are due once a second.
const SEVERAL_CHECKS: Duration = Duration::from_secs(3);

#[test]
fn an_authority_that_needs_an_external_account_gets_it_and_mended_settings_are_tried_at_once() {
    let key = "-_-_c2VjcmV0IG9mIHRoZSBleHRlcm5hbCBhY2NvdW50";
    let pebble = Pebble::with_external_accounts(90 * 86_400, json!({ "customer": key }));
    let mut server = pebble.server(&pebble.options).started();
    server.await_log("give --acme-eab-key-id and --acme-eab-key");
    server.alias("a");
    server.stop();
    server.words.extend(["--acme-eab-key-id", "customer", "--acme-eab-key", "no!base64"].map(String::from));
    assert!(!Output::of(&mut server.command()).expect(2).says("must be Base64").stderr.contains("no!base64"));
    *server.words.last_mut().unwrap() = "d3Jvbmcga2V5IG9mIHRoZSBleHRlcm5hbCBhY2NvdW50IQ==".into();
    server.start();
    server.await_log("the authority says");
    server.stop();
    *server.words.last_mut().unwrap() = key.into();
    server.start();
    eventually("it is issued", || pebble.certificate(&server, "s.example").is_some());
}

#[test]
fn retry_after_outlasts_a_restart_and_a_wish_to_retry() {
    let pebble = Pebble::start(90 * 86_400);
    let in_two_hours = jiff::Timestamp::now() + Duration::from_secs(7250);
    let date = in_two_hours.strftime("%a, %d %b %Y %T GMT").to_string();
    for (status, retry_after, logged) in [(429, "7200".to_owned(), "rateLimited"), (503, date, "cannot be reached")] {
        let front = Front::start(&pebble, Script { refusal: Some((status, retry_after)), ..Script::default() });
        let mut server = pebble.server(&format!("{} --acme-retry", front.options)).started();
        server.await_log("the next attempt is in");
        let log = server.log();
        let seconds: u32 =
            log.split("the next attempt is in ").nth(1).unwrap().split(' ').next().unwrap().parse().unwrap();
        assert!(log.contains(logged) && (7100..=7250).contains(&seconds), "{log}");
        server.kill();
        server.start();
        std::thread::sleep(SEVERAL_CHECKS);
        assert_eq!(front.seen().orders.len(), 1);
    }
}

#[test]
fn a_certificate_is_renewed_when_its_authority_suggests_and_the_order_names_it() {
    let pebble = Pebble::start(90 * 86_400);
    let front = Front::start(&pebble, Script { wants_the_first_replaced: true, ..Script::default() });
    let mut server = pebble.server(&front.options).started();
    server.alias("a");
    eventually("it has asked about two certificates", || front.seen().asked_about.len() == 2);
    eventually("it has the second's window", || server.log().matches("suggests renewing").count() == 2);
    let seen = front.seen();
    // This Pebble does not confirm a replacement, so the order is placed again as a plain one.
    let mut orders = seen.orders.clone();
    // It also rejects some nonces at random, and such a request is repeated.
    orders.dedup();
    assert_eq!(orders, [None, Some(seen.asked_about[0].clone()), None]);
    fs::write(server.path("served.der"), pebble.certificate(&server, "s.example").unwrap()).unwrap();
    assert_eq!(seen.asked_about[1], front::identifier_of(&server.path("served.der")));

    server.stop();
    server.start();
    std::thread::sleep(SEVERAL_CHECKS);
    assert_eq!(front.seen(), seen);
}

#[test]
fn a_public_installation_listens_on_ports_80_and_443_of_every_address() {
    if !is_possible(
        tool("unshare", &["-rn", "true"]).status().is_ok_and(|status| status.success()),
        "it needs a network namespace",
    ) {
        return;
    }
    let mut server = Carom::new(
        "serve --base-url https://s.example --acme-email me@example.com --acme-directory https://127.0.0.1:1/dir",
    )
    .after_script("PATH=$PATH:/usr/sbin:/sbin ip link set lo up");
    server.words.splice(..0, ["unshare".into(), "-rn".into()]);
    server.start_unseen();
    server.await_log("the authority cannot be reached");
    let sockets = |kind: &str| fs::read_to_string(format!("/proc/{}/net/{kind}", server.pid())).unwrap_or_default();
    let (version, any) = if sockets("tcp6").is_empty() { ("", "0".repeat(8)) } else { ("6", "0".repeat(32)) };
    for (kind, port) in [("tcp", 80), ("tcp", 443)].into_iter().chain(cfg!(feature = "http3").then_some(("udp", 443))) {
        assert!(sockets(&format!("{kind}{version}")).contains(&format!(": {any}:{port:04X} ")), "{kind} {port}");
    }
}
