//! Single clicks: the click log, filters, campaigns, and how long their rows are kept.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use jiff::{Timestamp, ToSpan};

use crate::support::*;

const BEHIND_A_PROXY: &str = "--trusted-proxies 127.0.0.1 --country-header CF-IPCountry";

fn column(clicks: &[Value], field: &str) -> String {
    clicks.iter().map(|click| click[field].as_str().unwrap_or("-")).collect::<Vec<_>>().join(" ")
}

/// The same questions for every engine.
fn assert_clicks_can_be_asked_about(options: &str) {
    let server = Carom::serve(&format!("{BEHIND_A_PROXY} {options}"));
    let ann = server.key("ann", "member");
    let link = json!({ "url": "https://example.com/old?utm_source=mail&utm_campaign=Spring+sale", "alias": "Sale", "tags": ["x"] });
    server.api_as(&ann, "POST /v1/links", &[], link).json(201);
    server.alias("other");
    let click = |path: &str, fields: &[&str]| assert_eq!(server.ask(&format!("GET {path}"), fields, "").status, 302);
    click("/sale", &[PHONE, "CF-IPCountry: DE", "Referer: https://l.instagram.com/?u=1"]);
    click("/sale?qr", &[PHONE, "CF-IPCountry: DE", "Referer: https://www.instagram.com/"]);
    click("/sale?utm_source=%3Dposter&secret=1", &[BROWSER, "CF-IPCountry: FR", "Referer: https://instagram.com/"]);
    click("/sale", &["User-Agent: curl/8.0", "CF-IPCountry: DE"]);
    click("/other", &[BROWSER, "CF-IPCountry: DE"]);
    server.await_clicks("other", 1);
    server.await_clicks("sale", 3);
    server.api("PATCH /v1/links/sale", json!({ "url": "https://example.com/new" })).json(200);
    click("/sale", &[BROWSER]);
    server.await_clicks("sale", 4);

    let stats = server.read("/v1/links/sale/stats");
    assert_eq!(
        ["referrers", "via", "utm_sources", "utm_campaigns"].map(|name| listed(&stats[name])),
        ["instagram.com=3 direct=1", "link=3 qr=1", "mail=2 none=1 =poster=1", "Spring sale=3 none=1"]
    );
    assert_eq!(
        listed(&stats["destinations"]),
        "https://example.com/old?utm_source=mail&utm_campaign=Spring+sale=3 https://example.com/new=1"
    );
    for (query, people, bots) in [
        ("referrer=instagram.com&country=DE", 2, 0),
        ("referrer=L.Instagram.com&country=de&via=qr", 1, 0),
        ("country=DE", 3, 1),
        ("country=DE&to=9999-12-31", 3, 1),
        ("country=unknown&referrer=direct", 1, 0),
        ("device=mobile&browser=Instagram&system=iOS&tag=x", 2, 0),
        ("utm_campaign=Spring%20sale&utm_source=%3Dposter", 1, 0),
        ("utm_medium=none&owner=admin", 1, 0),
        ("utm_source=it%27s", 0, 0),
    ] {
        let stats = server.read(&format!("/v1/stats?{query}&interval=week"));
        let listed = server.clicks_after(&mut String::new(), &format!("{query}&limit=2")).len();
        assert_eq!(json!([stats["clicks"], stats["bots"], listed]), json!([people, bots, people + bots]), "{query}");
    }
    assert_eq!(listed(&server.read("/v1/links/sale/stats?country=DE")["via"]), "link=1 qr=1");

    let mut cursor = String::new();
    let mut clicks = server.clicks_after(&mut cursor, "limit=4");
    assert_eq!(clicks.len(), 6);
    assert_eq!(clicks[5]["destination"], "https://example.com/new");
    let scan = clicks.iter_mut().find(|click| click["via"] == "qr").unwrap().as_object_mut().unwrap();
    assert!(["id", "time", "visitor"].iter().all(|field| scan.remove(*field).unwrap().is_string()));
    assert_eq!(
        json!(scan),
        json!({ "code": "Sale", "domain": "s.example", "owner": "ann", "tags": ["x"], "metadata": {}, "bot": false,
            "destination": "https://example.com/old?utm_source=mail&utm_campaign=Spring+sale", "via": "qr", "country": "DE",
            "referrer": "instagram.com", "device": "mobile", "browser": "Instagram", "system": "iOS", "utm_source": "mail",
            "utm_medium": null, "utm_campaign": "Spring sale" })
    );
    assert!(server.clicks_after(&mut cursor, "").is_empty());
    server.ingest([logged_click(1, "other", Timestamp::now() - 50.hours())]);
    assert_eq!(column(&server.clicks_after(&mut cursor, ""), "code"), "other", "a late click follows the cursor");

    let as_ann = |query: &str| server.api_as(&ann, &format!("GET /v1/clicks?{query}"), &[], Value::Null);
    assert_eq!(column(as_ann("bot=false").json(200)["clicks"].as_array().unwrap(), "code"), "Sale Sale Sale Sale");
    as_ann("owner=admin").problem(403, "owner");
    as_ann("code=other").problem(404, "no such link");
    for (query, words) in
        [("cursor=1", "cursor"), ("limit=0", "limit"), ("via=mail", "via"), ("contry=DE", "`country`")]
    {
        as_ann(query).problem(422, words);
    }

    assert_eq!(server.api("DELETE /v1/owners/ann", Value::Null).status, 204);
    assert_eq!(column(&server.all_clicks(), "code"), "other other");
    assert_eq!(server.read("/v1/stats?country=DE")["clicks"], 1);
}

#[test]
fn clicks_can_be_asked_about() {
    assert_clicks_can_be_asked_about("");
}

#[test]
#[ignore = "make test-cluster"]
fn postgres_and_clickhouse_give_the_same_answers() {
    for (flag, engine) in [("--store", "postgres"), ("--clickhouse", "clickhouse"), ("--clickhouse", "chdb")] {
        let engine = Engine::start(engine);
        assert_clicks_can_be_asked_about(&format!("{flag} {}", engine.url()));
    }
}

#[test]
fn a_tracked_qr_code_leads_to_the_same_target_and_counts_as_a_scan() {
    let server = Carom::serve("");
    server.alias("menu");
    server.cli(&["links", "qr", "menu", "--track", "--output", "code.png"]).expect(0);
    let address = run_tool(tool("zbarimg", &["--quiet", "--raw"]).arg(server.path("code.png")));
    let path = address.trim().strip_prefix("https://s.example").unwrap();
    assert_eq!(server.visit(path).location(), "https://example.com/menu");
    server.visit("/menu");
    server.visit("/menu&utm_source=mailer&qr");
    server.await_clicks("menu", 3);
    assert!(server.cli(&["stats", "menu", "--via", "qr"]).expect(0).stdout.contains("clicks  2\n"));
    assert_eq!(server.read("/v1/stats?utm_source=mailer")["clicks"], 1);
}

#[test]
fn each_click_is_in_the_sums_and_the_rows_once_through_kills_and_a_backup() {
    let mut control = Carom::control("");
    control.alias("a");
    let (edge, served) = (control.edge("edge", ""), AtomicUsize::new(0));
    let visit = || {
        assert_eq!(edge.status_of("a"), 302);
        served.fetch_add(1, SeqCst);
        std::thread::sleep(Duration::from_millis(2));
    };
    let (mut cursor, mut followed) = (String::new(), Vec::new());
    during(visit, || {
        for round in 0..6 {
            std::thread::sleep(Duration::from_millis(300 + 37 * round));
            followed.extend(control.clicks_after(&mut cursor, "limit=1000"));
            control.kill();
            control.start();
        }
    });
    control.await_clicks("a", served.load(SeqCst));
    followed.extend(control.clicks_after(&mut cursor, "limit=1000"));
    assert!(followed.len() == served.load(SeqCst) && followed == control.all_clicks());
    let has_file =
        || std::fs::read_dir(control.path("data/control/clicks")).is_ok_and(|mut files| files.next().is_some());
    eventually("rows are in a file", has_file);

    control.cli(&["backup", "backup.tar"]).expect(0);
    let restored = Carom::new_control("");
    restored.cli(&["restore", control.path("backup.tar").to_str().unwrap()]).expect(0);
    assert!(restored.started().all_clicks() == followed);
}

#[test]
fn rows_go_when_their_time_is_up_or_are_turned_off_and_the_sums_stay() {
    let mut server = Carom::serve("");
    server.alias("a");
    let now = Timestamp::now();
    server.ingest((1..=3).map(|number| logged_click(number, "a", now - 240.hours())));
    let first = server.all_clicks()[0]["id"].as_str().unwrap().to_owned();
    let restart_with = |server: &mut Carom, option: &str| {
        server.stop();
        server.words.retain(|word| !word.contains("clicks"));
        server.words.push(option.into());
        server.start();
    };
    restart_with(&mut server, "--keep-clicks=7d");
    assert!(server.all_clicks().is_empty());
    server.api(&format!("GET /v1/clicks?cursor={first}"), Value::Null).problem(410, "no longer kept");
    server.visit("/a");
    server.await_clicks("a", 4);
    let filtered = server.read("/v1/stats?device=desktop&from=2020-01-01");
    assert_eq!(filtered["clicks"], 1);
    for reply in [filtered, server.read("/v1/clicks?from=2020-01-01")] {
        assert!(reply["from"].as_str().unwrap().parse::<Timestamp>().unwrap() > now - 170.hours());
    }
    let mut cursor = String::new();
    server.clicks_after(&mut cursor, "");
    server.ingest([logged_click(4, "a", now - 240.hours())]);
    assert!(server.clicks_after(&mut cursor, "").is_empty(), "a click that comes too late stops no reader");

    for (option, clicks) in [("--keep-clicks=0", 6), ("--clicks-size=0", 7)] {
        restart_with(&mut server, option);
        server.visit("/a");
        server.await_clicks("a", clicks);
        server.api("GET /v1/clicks", Value::Null).problem(409, "--keep-clicks");
        server.api("GET /v1/stats?country=DE", Value::Null).problem(409, "--keep-clicks");
    }
    restart_with(&mut server, "--keep-clicks=forever");
    assert!(server.all_clicks().len() <= 2, "no row was written meanwhile");
}

#[test]
fn a_quiet_links_live_stream_has_its_own_clicks_at_their_own_weight() {
    let server = Carom::serve("");
    ["quiet", "busy"].iter().for_each(|alias| server.alias(alias));
    let mut stream = Client::connect(server.api_address());
    stream.send(format!("GET /v1/stats/live?code=quiet HTTP/1.0\r\nAuthorization: Bearer {KEY}\r\n\r\n")).reply();
    let mut client = Client::connect(server.address());
    for _ in 0..3 {
        client.send(get("/busy").repeat(500) + &get("/quiet?utm_medium=sms"));
        (0..501).for_each(|_| assert_eq!(client.reply().status, 302));
    }
    let events =
        std::iter::repeat_with(|| stream.line()).filter_map(|line| line.strip_prefix("data: ").map(String::from));
    for event in events.take(3).map(|data| serde_json::from_str::<Value>(&data).unwrap()) {
        assert_eq!(json!([event["code"], event["weight"], event["utm_medium"]]), json!(["quiet", 1, "sms"]));
    }
}
