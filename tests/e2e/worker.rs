//! The Cloudflare Worker on workerd. `testing/cloudflare.js` says what stands in for Cloudflare's API.

use std::net::SocketAddr;

use jiff::{Timestamp, ToSpan};

use crate::support::*;

struct Zone {
    server: Carom,
    workerd: Engine,
}

impl Zone {
    fn start(options: &str) -> Self {
        let (edge_port, api_port) = (free_port(), free_port());
        let workerd = Engine::worker(edge_port, api_port);
        let kv = format!("--worker-kv http://127.0.0.1:{}/kv --worker-token kv-token", workerd.port() + 1);
        let server = Carom::new_serve(&format!("{kv} {options}")).with("--listen", &format!("127.0.0.1:{edge_port}"));
        Self { server: server.with("--api-listen", &format!("127.0.0.1:{api_port}")).started(), workerd }
    }

    fn at(&self, port: u16) -> SocketAddr {
        ([127, 0, 0, 1], port).into()
    }

    /// Asks the Worker, and says whether it has answered by itself.
    fn ask(&self, line: &str) -> (Reply, bool) {
        let fields =
            ["Host: s.example", BROWSER, "CF-Connecting-IP: 203.0.113.77", "Referer: https://news.example/a?b"];
        let reply = request(self.at(self.workerd.port()), line, &fields, "").unwrap();
        let is_its_own = reply.header("x-answered-by").is_none();
        (reply, is_its_own)
    }

    fn stand_in(&self, line: &str, body: Value) -> Value {
        request(self.at(self.workerd.port() + 1), line, &[], &body.to_string()).unwrap().json(200)
    }

    fn visit(&self, code: &str, times: usize) {
        (0..times).for_each(|_| _ = self.server.visit(&format!("/{code}")));
    }

    /// It asks with `HEAD`, which is no click.
    fn await_answers(&self, code: &str, by_itself: bool) {
        eventually(&format!("{code} is in KV: {by_itself}"), || self.ask(&format!("HEAD /{code}")).1 == by_itself);
    }
}

/// Clicks may fall into two minutes, and this many put more than ten into one.
const BUSY: usize = 21;

#[test]
#[ignore = "make test-cluster"]
fn the_worker_gives_the_edges_replies_and_never_gets_a_link_that_is_quiet_strict_protected_or_ruled() {
    let zone = Zone::start("--allow-scheme myapp");
    let url = "https://example.org/a";
    let kept_out = [
        json!({ "strict": true }),
        json!({ "password": "open sesame" }),
        json!({ "max_visits": 1000 }),
        json!({ "rules": [{ "if": { "device": ["ios"] }, "url": url }] }),
        json!({ "split": [{ "url": url, "weight": 1 }, { "url": url, "weight": 1 }] }),
        json!({ "card": { "title": "A" } }),
    ];
    let plain = [
        json!({ "url": "https://example.org/?flag#7", "forward_query": true }),
        json!({ "url": "https://example.org/s?one+two&9=x&", "forward_query": true, "redirect_status": 301 }),
        json!({ "url": "https://example.org/app?#/route", "forward_query": true, "cache_seconds": 0 }),
        json!({ "url": "https://example.org/100%25%20sure/#a?b", "forward_query": true, "forward_path": true }),
        json!({ "url": "https://example.org/?a=1", "forward_query": true, "replace_query": true }),
        json!({ "url": "http://example.org:80/a/../b", "redirect_status": 308, "expires_at": Timestamp::now() + 1.hour() }),
        json!({ "url": "HTTPS://München.Example/Größe" }),
        json!({ "url": "myapp://Open/7" }),
    ];
    let create = |(n, settings): (usize, &Value)| {
        let mut link = json!({ "url": url, "alias": format!("Link/{n}") });
        link.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
        zone.server.create(link)
    };
    let mut codes: Vec<_> = kept_out.iter().chain(&plain).enumerate().map(create).collect();
    codes.push(
        std::iter::repeat_with(|| zone.server.create_many(1).remove(0))
            .find(|code| *code != code.to_lowercase())
            .unwrap(),
    );
    zone.server.alias("quiet");
    zone.visit("quiet", 10);
    zone.server.api("PATCH /v1/domains/s.example", json!({ "cors": true })).json(200);
    codes.iter().for_each(|code| zone.visit(code, BUSY));
    codes[kept_out.len()..].iter().for_each(|code| zone.await_answers(code, true));
    assert_eq!(zone.stand_in("GET /keys", json!({})).as_array().unwrap().len(), plain.len() + 1);

    let compared = |reply: &Reply| {
        let names = ["location", "cache-control", "access-control-allow-origin", "access-control-allow-methods"];
        (reply.status, names.map(|name| reply.header(name).map(String::from)))
    };
    let mut own_replies = 0;
    for code in &codes {
        let (lower, tails) =
            (code.to_lowercase(), ["", "?", "?a=2&b=%20+c&a", "?qr", "/", "/more?x", "+", ").", "%20"]);
        let others =
            [format!("HEAD /{code}"), format!("POST /{code}"), format!("GET /{lower}"), format!("GET //{code}")];
        for line in tails.iter().map(|tail| format!("GET /{code}{tail}")).chain(others) {
            let ((reply, is_its_own), of_edge) =
                (zone.ask(&line), zone.server.ask(&line, &["Host: s.example", BROWSER], ""));
            assert_eq!(compared(&reply), compared(&of_edge), "{line}");
            own_replies += usize::from(is_its_own);
        }
    }
    // Each plain link has six of these. One leaves its two queries to the edge, and the generated code its lower case.
    assert_eq!(own_replies, 6 * (plain.len() + 1) - 3);
}

#[test]
#[ignore = "make test-cluster"]
fn the_workers_clicks_count_once_and_a_changed_link_is_taken_out_or_else_ends_when_its_receipt_says() {
    let zone @ Zone { server, .. } = &Zone::start("--worker-lifetime 12s");
    for alias in ["edited", "revoked"] {
        server.alias(alias);
        zone.visit(alias, BUSY);
    }
    ["edited", "revoked"].iter().for_each(|code| zone.await_answers(code, true));
    zone.stand_in("POST /faults", json!({ "reports": "lose-reply" }));
    (0..5).for_each(|_| assert_eq!(zone.ask("GET /EDITED?utm_source=sms&email=a@b.example").0.status, 302));
    eventually("a report has been sent again", || {
        zone.stand_in("GET /reports", json!({})).as_array().unwrap().len() > 1
    });
    server.await_clicks("edited", BUSY + 5);
    assert_eq!(server.read("/v1/links/edited/stats?utm_source=sms&referrer=news.example")["clicks"], 5);
    let reports = zone.stand_in("GET /reports", json!({})).to_string();
    assert!(!reports.contains("203.0.113") && !reports.contains("a@b"), "{reports}");

    server.api("PATCH /v1/links/edited", json!({ "strict": true })).json(200);
    eventually("it is out of KV", || zone.stand_in("GET /keys", json!({})) == json!(["s.example/revoked"]));
    zone.await_answers("revoked", true);
    zone.stand_in("POST /faults", json!({ "deletes": "fail" }));
    let said =
        server.cli(&["links", "revoke", "revoked", "--json", "--server", &format!("http://{}", server.api_address())]);
    let until = said.expect(0).says("The Worker may answer as before until").json()["receipt"]["worker_until"].clone();
    let until: Timestamp = until.as_str().unwrap().parse().unwrap();
    assert!(until <= Timestamp::now() + 13.seconds());
    eventually("the link has stopped", || {
        let (asked_at, status) = (Timestamp::now(), zone.ask("HEAD /revoked").0.status);
        assert!(status == 410 || asked_at < until);
        status == 410
    });
    assert_eq!(zone.stand_in("GET /keys", json!({})), json!(["s.example/revoked"]));
}

#[test]
#[ignore = "make test-cluster"]
fn the_budget_goes_to_the_most_clicked_link_and_a_wrong_token_is_named() {
    let mut zone = Zone::start("--worker-writes 0");
    for (alias, visits) in [("busy", BUSY), ("busier", 3 * BUSY)] {
        zone.server.alias(alias);
        zone.visit(alias, visits);
        zone.server.await_clicks(alias, visits);
    }
    zone.server.stop();
    zone.server = zone.server.with("--worker-writes", "1").started();
    zone.await_answers("busier", true);
    zone.server.revoke("busier");
    zone.await_answers("busier", false);
    std::thread::sleep(std::time::Duration::from_secs(5));
    assert_eq!(zone.stand_in("GET /keys", json!({})), json!([]));

    let kv = format!("http://127.0.0.1:{}/kv", zone.workerd.port() + 1);
    let check = |token| carom(&["check", "--data-dir", "/nonexistent", "--worker-kv", &kv, "--worker-token", token]);
    check("kv-token").expect(0);
    assert!(check("wrong").expect(1).stdout.contains("403 Forbidden: Authentication error"));
}
