//! Passwords and visit limits.

use crate::support::*;

#[test]
fn five_thousand_hits_at_once_over_three_edges_spend_exactly_a_hundred_visits() {
    let control = Carom::control("");
    let edges = ["one", "two", "three"].map(|name| control.edge(name, ""));
    let code = control.create(json!({ "url": "example.org/prize", "max_visits": 100 }));
    let statuses = race(250, |index| {
        let mut client = Client::connect(edges[index % 3].address());
        client.send(get(&format!("/{code}")).repeat(20));
        [(); 20].map(|()| client.reply().status)
    });
    let count = |status| statuses.iter().flatten().filter(|&&answered| answered == status).count();
    assert_eq!((count(302), count(410)), (100, 4900));
    control.await_clicks(&code, 100);
    let link = control.read(&format!("/v1/links/{code}"));
    assert_eq!((&link["status"], &link["visits"]), (&json!("exhausted"), &json!(100)));

    control.cli(&["links", "edit", &code, "--max-visits", "101"]).expect(0);
    assert_eq!([0, 1].map(|index| edges[index].status_of(&code)), [302, 410]);
}

#[test]
fn a_preview_spends_no_visit_and_learns_nothing_and_no_visit_is_made_or_forgotten_in_a_crash() {
    let mut control = Carom::control("");
    let edge = control.edge("one", "");
    control.create(json!({ "alias": "twice", "url": "example.org/hidden", "max_visits": 2 }));
    for (line, fields) in [
        ("HEAD /twice", &[BROWSER][..]),
        ("GET /twice+", &[BROWSER]),
        ("GET /twice", &[BROWSER, "Sec-Purpose: prefetch"]),
        ("GET /twice", &["User-Agent: Slackbot-LinkExpanding 1.0 (+https://api.slack.com/robots)"]),
        ("GET /twice", &["User-Agent: WhatsApp/2.23.20.0 A"]),
        ("GET /twice", &["User-Agent: facebookexternalhit/1.1 Facebot Twitterbot/1.0"]),
    ] {
        let reply = edge.ask(line, fields, "");
        assert!(reply.status == 200 && !(reply.head + &reply.body).contains("hidden"), "{line} {fields:?}");
    }
    let reply = edge.ask("GET /twice", &["User-Agent: curl/8.0"], "");
    assert_eq!((reply.location(), reply.header("cache-control")), ("https://example.org/hidden", Some("no-store")));
    control.kill();
    assert_eq!(edge.status_of("twice"), 503);
    control.start();
    assert_eq!([(); 2].map(|()| edge.status_of("twice")), [302, 410]);
}

#[test]
fn a_password_opens_a_link_over_every_protocol_and_is_never_given_back() {
    let (secure, _files) = secure_options();
    let server = Carom::serve(&secure);
    let made = server
        .api("POST /v1/links", json!({ "alias": "vault", "url": "example.org/hidden", "password": "sésame & co" }));
    assert!(made.json(201)["has_password"] == true && !made.body.contains("same") && !made.body.contains("argon"));
    for protocol in PROTOCOLS {
        let mut visitor = server.visitor(protocol);
        let table = [("GET /vault", "", 200), ("GET /vault+", "", 200), ("POST /vault", "password=guess", 403)];
        for (line, body, status) in table {
            let reply = visitor.ask(line, &[], body.as_bytes());
            assert_eq!(
                (reply.status, reply.body.contains("<form")),
                (status, !line.ends_with('+')),
                "{protocol}: {line}"
            );
            assert!(!(reply.head + &reply.body).contains("hidden"));
        }
        let reply = visitor.ask("POST /vault", &[], b"password=s%C3%A9same+%26+co");
        assert_eq!((reply.status, reply.location()), (303, "https://example.org/hidden"), "{protocol}");
    }
    server.await_clicks("vault", PROTOCOLS.len());
    let stored = run_tool(tool("sqlite3", &["data/control/store.db", ".dump"]).current_dir(&server.directory));
    assert!(stored.contains("$argon2id$") && !stored.contains("same & co"));
    server.cli(&["links", "edit", "vault", "--password", ""]).expect(0);
    assert_eq!(server.status_of("vault"), 302);
}

#[test]
fn guessing_is_cut_short_for_one_address_and_spends_no_visit() {
    let server = Carom::serve("--trusted-proxies 127.0.0.1");
    server.create(json!({ "alias": "vault", "url": "example.org", "password": "right", "max_visits": 1 }));
    let send = |from: &str, password: &str| {
        server.ask("POST /vault", &[&format!("X-Forwarded-For: {from}")], &format!("password={password}"))
    };
    let guesses = race(30, |_| send("10.0.0.1", "wrong").status);
    assert!(
        guesses.iter().all(|status| [403, 429].contains(status))
            && guesses.iter().filter(|&&status| status == 429).count() >= 15,
        "{guesses:?}"
    );
    assert_eq!([(); 2].map(|()| send("10.0.0.2", "right").status), [303, 410]);
}

#[test]
fn a_file_from_the_server_has_the_domains_and_rules_but_opens_no_gate() {
    let control = Carom::control("");
    control.api("POST /v1/domains", json!({ "host": "go.example", "root_url": "example.org/home" })).json(201);
    let rules = json!([{ "if": { "device": ["desktop"] }, "url": "example.org/desk" }]);
    control.create(json!({ "alias": "a", "domain": "go.example", "url": "example.org", "rules": rules }));
    control.create(json!({ "alias": "b", "url": "example.org", "password": "x" }));
    control.create(json!({ "alias": "c", "url": "example.org", "max_visits": 5 }));
    let edge = Carom::new_edge("--snapshot links.snapshot");
    control.cli(&["snapshot", "build", "--output", edge.path("links.snapshot").to_str().unwrap()]).expect(0);
    let edge = edge.started();
    let location = |line| edge.ask(line, &[BROWSER, "Host: go.example"], "").location().to_owned();
    assert_eq!(["GET /", "GET /a"].map(location), ["https://example.org/home", "https://example.org/desk"]);
    assert_eq!(["a", "b", "c"].map(|code| edge.status_of(code)), [404, 503, 503]);
}

#[test]
fn a_visit_whose_verdict_is_lost_is_spent_once_and_still_reaches_its_visitor() {
    let control = Carom::control("");
    let relay = Relay::to(control.api_address());
    let edge = Carom::edge_at(&relay.url, "one", "");
    edge.await_ready();
    // The edge asks a second time by itself. If that is lost too, the visitor does.
    for (lost, expected) in [(1, [302, 410, 410]), (2, [503, 302, 410])] {
        let code = control.create(json!({ "url": "example.org", "max_visits": 1 }));
        relay.lose_replies("POST /feed/petitions", lost);
        let first = edge.status_of(&code);
        eventually("the edge knows that the link is used up", || {
            edge.ask(&format!("HEAD /{code}"), &[], "").status == 410
        });
        assert_eq!(edge.ask(&format!("GET /{code}"), &["User-Agent: somebody else"], "").status, 410);
        assert_eq!([first, edge.status_of(&code), edge.status_of(&code)], expected);
        assert_eq!(
            (relay.replies_left_to_lose(), &control.read(&format!("/v1/links/{code}"))["visits"]),
            (0, &json!(1))
        );
    }

    control.alias("bad");
    relay.lose_replies("POST /feed/petitions", 1);
    assert_eq!(edge.ask("POST /.well-known/report?bad", &[], "reason=spam").status, 200);
    assert_eq!(control.read("/v1/reports")["reports"][0]["count"], 1);
}

#[test]
fn a_password_form_that_is_sent_twice_spends_one_visit() {
    let server = Carom::serve("--trusted-proxies 127.0.0.1");
    server.create(json!({ "alias": "vault", "url": "example.org", "password": "right", "max_visits": 2 }));
    let forms = [(); 3].map(|()| {
        let page = server.visit("/vault").body;
        page.split_once("name=visit value=").unwrap().1.split_once('>').unwrap().0.to_owned()
    });
    let send = |from: &str, form: &str, password: &str| {
        let body = format!("password={password}&visit={form}");
        server.ask("POST /vault", &[&format!("X-Forwarded-For: {from}")], &body).status
    };
    assert_eq!(race(2, |_| send("10.0.0.1", &forms[0], "right")), [303; 2]);
    assert_eq!(server.read("/v1/links/vault")["visits"], 1);
    assert_eq!(send("10.0.0.1", &forms[1], "right"), 303);
    eventually("the edge knows that the link is used up", || server.status_of("vault") == 410);
    assert_eq!(send("10.0.0.1", &forms[1], "right"), 303, "the second click on the last visit");
    let others = [("10.0.0.1", &forms[2], "right"), ("10.0.0.2", &forms[1], "right"), ("10.0.0.1", &forms[1], "wrong")];
    assert_eq!(others.map(|(from, form, password)| send(from, form, password)), [410; 3]);
    assert_eq!(server.read("/v1/links/vault")["visits"], 2);
}
