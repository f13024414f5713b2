//! What the stats say about clicks: who made them, from where and when.

use std::fs;

use crate::support::*;

fn click(edge: &Carom, code: &str, fields: &[&str]) {
    assert_eq!(request(edge.address(), &format!("GET /{code}"), fields, "").unwrap().status, 302);
}

#[test]
fn people_are_broken_down_and_bots_stand_apart() {
    let server = Carom::serve("--trusted-proxies 127.0.0.1 --country-header CF-IPCountry --bot-ranges 198.51.100.0/24");
    server.alias("a");
    request(server.address(), "HEAD /a", &[BROWSER], "").unwrap();
    click(&server, "a", &[]);
    click(&server, "a", &["User-Agent: Slackbot-LinkExpanding 1.0"]);
    click(&server, "a", &[BROWSER, "Sec-Purpose: prefetch"]);
    click(&server, "a", &[BROWSER, "X-Forwarded-For: 198.51.100.7"]);
    for address in ["192.0.2.1", "192.0.2.1", "192.0.2.2"] {
        let from = format!("X-Forwarded-For: {address}");
        click(&server, "A", &[PHONE, &from, "cf-ipcountry: se", "Referer: https://News.example/story?id=7"]);
    }
    click(&server, "a", &[BROWSER, "CF-IPCountry: XX", "Referer: https://=cmd|x/"]);
    server.await_clicks("a", 4);

    let stats = server.read("/v1/links/a/stats");
    assert_eq!(json!([stats["bots"], stats["uniques"], server.read("/v1/links/a")["clicks"]]), json!([4, 3, 4]));
    assert_eq!(
        ["countries", "referrers", "devices", "browsers", "systems"].map(|name| listed(&stats[name])),
        ["SE=3 unknown=1", "news.example=3 direct=1", "mobile=3 desktop=1", "Instagram=3 Firefox=1", "iOS=3 Linux=1"]
    );
    assert_eq!(listed(&server.read("/v1/links/a/stats?limit=1")["countries"]), "SE=3 other=1");
    let printed = server.cli(&["stats", "a", "--from", "2h", "--interval", "hour"]).expect(0).stdout;
    for part in ["clicks  4\nuniques 3\nbots    4\n", "Clicks per hour", "█", "Top referrers\n  news.example", " 75%"]
    {
        assert!(printed.contains(part), "{printed}");
    }
}

#[test]
fn a_country_comes_from_either_kind_of_database_which_is_read_again_when_it_changes() {
    let control = Carom::control("");
    control.alias("a");
    let path = control.path("countries.mmdb");
    let nested = |country: &str| json!({ "country": { "iso_code": country } });
    fs::write(&path, geoip(nested, &[("81.2.69.0/24", "GB"), ("2001:218::/32", "JP")])).unwrap();
    let edge = control.edge("one", &format!("--trusted-proxies 127.0.0.1 --geoip {}", path.display()));
    let from =
        |address: &str| click(&edge, "a", &[BROWSER, "CF-IPCountry: FR", &format!("X-Forwarded-For: {address}")]);
    ["81.2.69.142", "2001:218::1", "192.0.2.1"].into_iter().for_each(from);
    control.await_clicks("a", 3);

    fs::write(&path, geoip(|country| json!({ "country_code": country }), &[("81.2.69.0/24", "IE")])).unwrap();
    edge.await_log("now placing visitors");
    fs::write(&path, "<html>Your licence key is wrong").unwrap();
    edge.await_log("the last good one stays");
    from("81.2.69.142");
    control.await_clicks("a", 4);
    assert_eq!(listed(&control.read("/v1/stats")["countries"]), "unknown=1 GB=1 IE=1 JP=1");
    let arguments =
        ["serve", "--listen", "127.0.0.1:0", "--api-listen", "127.0.0.1:0", "--geoip", path.to_str().unwrap()];
    Output::of(command(BINARY).args(arguments).arg("--data-dir").arg(control.path("other")))
        .expect(1)
        .says("countries.mmdb: it is no .mmdb file");
}

#[test]
fn an_owner_a_tag_and_everyone_have_their_own_sums_and_top_links() {
    let server = Carom::serve("");
    let (ann, bob) = (server.key("ann", "member"), server.key("bob", "member"));
    for (key, alias, tags, clicks) in
        [(&ann, "One", vec!["sale"], 1), (&ann, "two", vec![], 2), (&bob, "four", vec!["sale"], 4)]
    {
        server
            .api_as(key, "POST /v1/links", &[], json!({ "url": "example.com", "alias": alias, "tags": tags }))
            .json(201);
        (0..clicks).for_each(|_| click(&server, alias, &[BROWSER]));
    }
    server.await_clicks("four", 4);
    server.api("PATCH /v1/links/two", json!({ "tags": ["sale"] })).json(200);
    click(&server, "two", &[BROWSER]);
    server.await_clicks("two", 3);

    let ask = |key: &str, query: &str| server.api_as(key, &format!("GET /v1/stats{query}"), &[], Value::Null);
    let links = |key, query| listed(&ask(key, query).json(200)["links"]);
    assert_eq!(
        [links(&ann, ""), links(&ann, "?tag=sale"), links(&bob, "?domain=s.example")],
        ["two=3 One=1", "One=1 two=1", "four=4"]
    );
    assert_eq!(
        [links(KEY, ""), links(KEY, "?tag=sale&limit=1"), links(KEY, "?owner=bob")],
        ["four=4 two=3 One=1", "four=4", "four=4"]
    );
    assert_eq!(ask(KEY, "?tag=sale").json(200)["clicks"], 6);
    ask(&ann, "?owner=bob").problem(403, "owner");
    ask(&ann, "/unknown").problem(403, "admin");
    server.api_as(&ann, "GET /v1/links/four/stats", &[], Value::Null).problem(404, "no such link");
    for (query, words) in [
        ("?tz=Mars/Olympus", "tz: must be a zone"),
        ("?from=yesterday", "from: must be a date"),
        ("?from=2026-02-02&to=2026-02-01", "to: must be later"),
        ("?interval=year", "interval"),
        ("?limit=0", "limit"),
    ] {
        ask(KEY, query).problem(422, words);
    }
}

#[test]
fn late_clicks_land_in_the_days_and_hours_of_the_callers_zone() {
    let mut control = Carom::control("--keep-hours forever");
    control.alias("a");
    // Midnight in Kolkata is at 18:30 UTC, and Berlin's 29 March 2026 runs from 23:00 to 22:00 UTC.
    let times = ["03-28T18:29:59", "03-28T18:30:00", "03-28T23:00:00", "03-29T21:59:59", "03-29T22:00:00"];
    control.ingest(
        (1..).zip(times).map(|(number, time)| logged_click(number, "a", format!("2026-{time}Z").parse().unwrap())),
    );
    // Choosing a hot set empties the inbox, so the second pass reads the roll-ups.
    for options in ["", "--snapshot-budget 1KiB"] {
        if !options.is_empty() {
            control.create_many(100);
            control.kill();
            control.words.extend(options.split(' ').map(String::from));
            control.start();
            assert_eq!(control.publish()["complete"], false);
        }
        let series = |query: &str| {
            listed(&control.read(&format!("/v1/links/a/stats?{query}"))["series"])
                .replace("2026-03-", "")
                .replace(":00Z", "")
        };
        let days = "from=2026-03-28&to=2026-03-30";
        assert_eq!(series(days), "28T00:00=3 29T00:00=2 30T00:00=0");
        assert_eq!(series(&format!("{days}&tz=Asia/Kolkata")), "27T18:30=1 28T18:30=2 29T18:30=2");
        assert_eq!(series(&format!("{days}&tz=Europe/Berlin")), "27T23:00=2 28T23:00=2 29T22:00=1");
        assert_eq!(
            series("from=2026-03-28T23:00:00+05:30&to=2026-03-28T19:30:00Z&tz=+05:30&interval=hour"),
            "28T17:30=1 28T18:30=1"
        );
        assert_eq!(control.read("/v1/stats?from=1970-01-01&to=2999-01-01")["clicks"], 5);
    }
    let csv = control
        .cli(&["stats", "--csv", "--from", "2026-03-29", "--to", "2026-03-29", "--tz", "Asia/Kolkata"])
        .expect(0)
        .stdout;
    assert!(csv.starts_with("\"section\",\"name\",\"count\"\r\n\"total\",\"clicks\",2\r\n"), "{csv}");
    assert!(
        csv.contains("\"series\",\"2026-03-29 00:00\",2\r\n") && csv.contains("\"link\",\"https://s.example/a\",2"),
        "{csv}"
    );
}

#[test]
fn unknown_codes_are_a_bounded_list_that_is_safe_in_a_spreadsheet() {
    let server = Carom::serve("");
    let mut client = Client::connect(server.address());
    let paths = (0..3000).map(|n| if n % 10 == 0 { "/%3D1+1".into() } else { format!("/scan{n}") });
    paths.for_each(|path| assert_eq!(client.get(&path).status, 404));
    eventually("all are counted", || server.read("/v1/stats/unknown")["requests"] == 3000);
    let codes = server.read("/v1/stats/unknown?limit=250")["codes"].take();
    assert_eq!((codes.as_array().unwrap().len(), &codes[0]), (250, &json!({ "name": "=1+1", "requests": 300 })));
    assert!(server.api("GET /v1/stats/unknown?format=csv", Value::Null).body.contains("\"code\",\"'=1+1\",300"));
    assert_eq!(server.read("/v1/stats")["clicks"], 0);
}

#[test]
fn the_live_stream_shows_only_its_owners_clicks_thins_out_a_flood_and_ends_with_its_key() {
    let server = Carom::serve("");
    let made = server.api("POST /v1/keys", json!({ "owner": "ann" })).json(201);
    let ann = made["key"].as_str().unwrap();
    server.api_as(ann, "POST /v1/links", &[], json!({ "url": "example.com", "alias": "Hers" })).json(201);
    server.alias("his");
    let listen = |key: &str| {
        let mut stream = Client::connect(server.api_address());
        let reply = stream.send(format!("GET /v1/stats/live HTTP/1.0\r\nAuthorization: Bearer {key}\r\n\r\n")).reply();
        assert_eq!(reply.header("content-type"), Some("text/event-stream"));
        stream
    };
    let (mut stream, _never_read) = (listen(ann), listen(KEY));
    let mut next = || loop {
        if let Some(data) = stream.line().strip_prefix("data: ") {
            return serde_json::from_str::<Value>(data).unwrap();
        }
    };
    click(&server, "his", &[BROWSER]);
    click(&server, "hers", &[PHONE]);
    let first = next();
    assert_eq!(
        json!([first["code"], first["browser"], first["bot"], first["weight"]]),
        json!(["Hers", "Instagram", false, 1])
    );

    let mut client = Client::connect(server.address());
    for _ in 0..10 {
        client.send(get("/hers").repeat(500));
        (0..500).for_each(|_| assert_eq!(client.reply().status, 302));
    }
    let (mut events, mut clicks) = (0, 0);
    while clicks < 5000 {
        (events, clicks) = (events + 1, clicks + next()["weight"].as_u64().unwrap());
    }
    assert!(clicks == 5000 && events < 2500, "{events} events for {clicks} clicks");
    server.api(&format!("DELETE /v1/keys/{}", made["id"].as_str().unwrap()), Value::Null).json(204);
    while !stream.line().is_empty() {}
}

#[test]
fn each_run_of_an_edge_accounts_for_its_clicks_and_a_killed_one_is_an_unknown_loss() {
    let control = Carom::control("");
    control.alias("a");
    let mut edge = control.edge("one", "");
    for (run, end) in [Carom::stop, Carom::kill].into_iter().enumerate() {
        click(&edge, "a", &[BROWSER]);
        control.await_clicks("a", run + 1);
        end(&mut edge);
        edge.start();
    }
    let account =
        |boot: &Value| json!([boot["state"], boot["served"], boot["counted"], boot["in_flight"], boot["dropped"]]);
    let expected = json!([["running", 0, 0, 0, 0], ["unknown_loss", null, 1, null, 0], ["ended", 1, 1, 0, 0]]);
    eventually("the three runs are told apart", || {
        control.read("/v1/stats/delivery")["boots"].as_array().unwrap().iter().map(account).collect::<Value>()
            == expected
    });
}
