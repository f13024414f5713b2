//! Destinations are checked against blocklists and Safe Browsing.

use std::fs;
use std::sync::{Arc, Mutex};

use crate::support::*;

fn listing(list: &str, options: &str) -> Carom {
    let control = Carom::new(&format!(
        "control --api-listen 127.0.0.1:{} --admin-key {KEY} --edge-token {TOKEN} --blocklist list {options}",
        free_port()
    ));
    fs::write(control.path("list"), list).unwrap();
    control
}

#[test]
fn a_listed_destination_is_refused_wherever_it_stands() {
    let control = listing("0.0.0.0 bad.example\nhttps://docs.example/forms/1\n", "").started();
    control.alias("a");
    for (mut body, field) in [
        (json!({ "url": "https://www.BAD.example./x" }), "url"),
        (json!({ "url": "docs.example/forms/1?x" }), "url"),
        (json!({ "rules": [{ "if": { "device": ["ios"] }, "url": "bad.example" }] }), "rules[0].url"),
        (
            json!({ "split": [{ "url": "example.org", "weight": 1 }, { "url": "bad.example", "weight": 1 }] }),
            "split[1].url",
        ),
    ] {
        let words = format!("{field}: is on this server's blocklist");
        control.api("PATCH /v1/links/a", body.clone()).problem(422, &words);
        body["url"] = body.get("url").cloned().unwrap_or("example.org".into());
        control.api("POST /v1/links", body).problem(422, &words);
    }
    control
        .api("POST /v1/domains", json!({ "host": "go.example", "root_url": "bad.example" }))
        .problem(422, "root_url");
    let batch = control
        .api("POST /v1/batch", json!({ "links": [{ "url": "bad.example" }, { "url": "docs.example/forms/2" }] }))
        .json(200);
    assert_eq!([0, 1].map(|at| batch["results"][at]["status"].as_u64().unwrap()), [422, 201]);
    Output::of(&mut listing("<html>\n<p>Not found</p>\n", "").command())
        .expect(1)
        .says("--blocklist list")
        .says("line 1");
}

#[test]
fn a_new_entry_blocks_the_links_that_match_it_on_every_edge_also_after_a_stop() {
    let mut control = listing("", "").started();
    let edges = ["one", "two"].map(|name| control.edge(name, ""));
    let split = json!([{ "url": "example.org", "weight": 1 }, { "url": "a.bad.example", "weight": 1 }]);
    control.create(json!({ "alias": "hidden", "url": "example.org", "split": split }));
    control.create(json!({ "alias": "later", "url": "worse.example" }));
    control.api("PATCH /v1/domains/127.0.0.1", json!({ "root_url": "bad.example" })).json(200);
    fs::write(control.path("list"), "bad.example\n").unwrap();
    eventually("it is blocked", || edges.iter().all(|edge| edge.status_of("hidden") == 403));
    assert_eq!(control.read("/v1/links/hidden/history")["history"][0]["by"], "carom");
    assert_eq!(edges[0].status_of(""), 404);

    fs::remove_file(control.path("list")).unwrap();
    control.await_log("the lists stay as they were");
    control.api("POST /v1/links", json!({ "url": "bad.example" })).problem(422, "blocklist");
    assert_eq!(edges[0].status_of("later"), 302);
    control.stop();
    fs::write(control.path("list"), "worse.example\n").unwrap();
    control.start();
    eventually("the other is blocked", || edges[0].status_of("later") == 403);
}

/// A stand-in for `urls:search`, from the reference of the Safe Browsing API's version 5. `None` is an outage.
fn safe_browsing(listed: Arc<Mutex<Option<&'static str>>>) -> Receiver {
    Receiver::start(move |call| {
        let url = url::Url::parse(&format!("http://stand-in{}", call.head.split(' ').nth(1).unwrap())).unwrap();
        let asked: Vec<_> = url.query_pairs().filter(|(name, _)| name == "urls").map(|(_, url)| url).collect();
        let Some(host) = *listed.lock().unwrap() else { return (503, Vec::new()) };
        if call.header("x-goog-api-key") != Some("test-key") {
            return (403, Vec::new());
        } else if url.path() != "/v5/urls:search" || !(1..=50).contains(&asked.len()) {
            return (400, Vec::new());
        }
        // SearchUrlsResponse { 1: ThreatUrl { 1: url, 2: [SOCIAL_ENGINEERING] }, 2: Duration { 1: seconds } }
        let field = |tag: u8, bytes: &[u8]| [&[tag << 3 | 2, bytes.len() as u8], bytes].concat();
        let threat = field(1, &[field(1, format!("{host}/").as_bytes()), field(2, &[2])].concat());
        let threats = if asked.iter().any(|url| url.contains(host)) { threat } else { Vec::new() };
        // A listing may be kept for an hour, which is more than the terms allow a block to rest on.
        let seconds: &[u8] = if threats.is_empty() { &[8, 1] } else { &[8, 0x90, 0x1c] };
        (200, [threats, field(2, seconds)].concat())
    })
}

#[test]
fn safe_browsing_is_asked_at_creation_and_on_a_schedule_and_its_outage_is_a_setting() {
    let listed = Arc::new(Mutex::new(Some("phish.example")));
    let service = safe_browsing(listed.clone());
    let options = format!("--safe-browsing-key test-key --safe-browsing-url http://{}", service.address);
    let lenient = Carom::control(&format!("{options} --rescreen-interval 300ms"));
    lenient.api("POST /v1/links", json!({ "url": "phish.example/login" })).problem(422, "Safe Browsing, for phishing");
    let padded = format!("https://{}phish.example/", "%C2%AD".repeat(400));
    lenient.api("POST /v1/links", json!({ "url": padded })).problem(422, "Safe Browsing");
    let links: Vec<_> = (0..120)
        .map(|n| json!({ "url": if n == 77 { "phish.example/x".into() } else { format!("example.org/{n}") } }))
        .collect();
    let batch = lenient.api("POST /v1/batch", json!({ "links": links })).json(200);
    assert_eq!((0..120).filter(|&n| batch["results"][n]["status"] != 201).collect::<Vec<_>>(), [77]);

    *listed.lock().unwrap() = None;
    Carom::control(&format!("{options} --safe-browsing-down refuse"))
        .api("POST /v1/links", json!({ "url": "example.org" }))
        .problem(503, "Safe Browsing");
    lenient.create(json!({ "alias": "sly", "url": "turned.example" }));
    *listed.lock().unwrap() = Some("turned.example");
    eventually("it is blocked", || lenient.read("/v1/links/sly")["status"] == "blocked");
    assert_eq!(lenient.read("/v1/links?status=blocked")["links"].as_array().unwrap().len(), 1);
    assert!(
        service.calls().iter().all(|call| [200, 503].contains(&call.status)) && !lenient.log().contains("test-key")
    );
}

fn asking(service: &Receiver) -> String {
    format!("--safe-browsing-key test-key --safe-browsing-url http://{}", service.address)
}

#[test]
fn only_the_warning_of_a_link_that_google_lists_names_google() {
    let listed = Arc::new(Mutex::new(Some("none.example")));
    let service = safe_browsing(listed.clone());
    let server = Carom::serve(&format!("{} --rescreen-interval 300ms", asking(&service)));
    server.create(json!({ "alias": "listed", "url": "turned.example", "forward_path": true }));
    server.alias("reported");
    server.api("POST /v1/links/reported/block", json!({ "reason": "spam" })).json(200);
    *listed.lock().unwrap() = Some("turned.example");
    eventually("it is blocked", || server.status_of("listed") == 403);
    let check = || {
        for path in ["/listed", "/listed/beneath", "/listed+"] {
            let page = server.visit(path);
            let has_all = ["Advisory provided by Google", "suspected", "cannot guarantee"]
                .iter()
                .all(|words| page.body.contains(words));
            assert!(page.status == 403 && has_all && !page.body.contains("turned.example"), "{}", page.body);
        }
        assert!(server.status_of("reported") == 403 && !server.visit("/reported").body.contains("Google"));
    };
    check();
    server.publish();
    check();
    server.api("POST /v1/links", json!({ "url": "turned.example/x" })).problem(422, "Advisory provided by Google");
}

fn blocks_follow_the_listing(options: &str) {
    let listed = Arc::new(Mutex::new(Some("none.example")));
    let service = safe_browsing(listed.clone());
    let options = format!("{} --rescreen-interval 300ms --safe-browsing-max-age 3s {options}", asking(&service));
    let control = listing("", &options).started();
    let codes = ["free", "single", "bulk", "listed"];
    for code in codes {
        control.create(json!({ "alias": code, "url": format!("{code}.turned.example") }));
    }
    let blocked = || codes.map(|code| control.read(&format!("/v1/links/{code}"))["status"] == "blocked");
    *listed.lock().unwrap() = Some("turned.example");
    eventually("all are blocked", || blocked() == [true; 4]);

    // The operator has reasons of their own for three of them.
    control.api("POST /v1/links/single/block", json!({ "reason": "seen it" })).json(200);
    control.api("POST /v1/blocks", json!({ "host": "bulk.turned.example", "reason": "seen it" })).json(200);
    fs::write(control.path("list"), "listed.turned.example\n").unwrap();
    control.await_log("the blocklists now have 1");
    *listed.lock().unwrap() = Some("none.example");
    eventually("the block is lifted", || blocked() == [false, true, true, true]);
    let events = |code: &str| control.read(&format!("/v1/links/{code}/history"))["history"].to_string();
    assert!(
        events("free").contains("link.unblocked")
            && !codes[1..].iter().any(|code| events(code).contains("link.unblocked"))
    );
}

#[test]
fn a_block_ends_when_google_no_longer_lists_the_destination_unless_the_operator_has_blocked_it_too() {
    blocks_follow_the_listing("");
}

#[test]
#[ignore = "make test-cluster"]
fn blocks_follow_the_listing_in_postgresql() {
    let postgres = Engine::start("postgres");
    blocks_follow_the_listing(&format!("--store {}", postgres.url()));
}

#[test]
fn a_block_that_cannot_be_confirmed_lapses_and_returns_with_the_service_also_after_a_restart() {
    let listed = Arc::new(Mutex::new(Some("turned.example")));
    let (service, mut control) = (safe_browsing(listed.clone()), Carom::control(""));
    let links: Vec<_> = (0..40).map(|n| json!({ "url": format!("turned.example/{n}") })).collect();
    control.api("POST /v1/batch", json!({ "links": links })).json(200);
    let blocked =
        |control: &Carom| control.read("/v1/links?status=blocked&limit=100")["links"].as_array().unwrap().len();
    control.stop();
    control.words.extend(format!("{} --safe-browsing-max-age 2s", asking(&service)).split(' ').map(String::from));
    control.start();
    eventually("the first round has blocked them", || blocked(&control) == 40);
    // Each request, the round's and every confirmation, deals with all of them.
    assert!(service.await_calls(2).iter().all(|call| call.head.matches("urls=").count() == 40));

    *listed.lock().unwrap() = None;
    eventually("the blocks have lapsed", || blocked(&control) == 0);
    control.kill();
    *listed.lock().unwrap() = Some("turned.example");
    // The next round is a day away.
    control.start();
    eventually("they are blocked again", || blocked(&control) == 40);
}

#[test]
fn checking_again_keeps_to_its_budget_and_its_place_through_a_restart_and_new_links_are_still_checked() {
    let (service, mut control) = (safe_browsing(Arc::new(Mutex::new(Some("phish.example")))), Carom::control(""));
    control.create_many(260);
    control.words.extend(format!("{} --safe-browsing-budget 0", asking(&service)).split(' ').map(String::from));
    // Rounds get half of the budget.
    for (budget, requests) in [("4", 2), ("4", 2), ("8", 4)] {
        control.kill();
        *control.words.last_mut().unwrap() = budget.into();
        control.start();
        control.await_log("--safe-browsing-budget is spent");
        assert_eq!(service.calls().len(), requests);
    }
    let calls = service.calls();
    let asked = calls.iter().flat_map(|call| call.head.split(' ').nth(1).unwrap().split(['?', '&']).skip(1));
    assert_eq!(asked.collect::<std::collections::HashSet<_>>().len(), 200);
    control.api("POST /v1/links", json!({ "url": "phish.example" })).problem(422, "Safe Browsing");
}
