//! What a sender of many links needs: references, short codes, limits for a key, expiries, and no clicks from scanners.

use std::collections::HashSet;
use std::fs;

use crate::support::*;

const NONE: Value = Value::Null;

fn codes(links: &Value) -> Vec<&str> {
    links.as_array().unwrap().iter().map(|link| link["code"].as_str().unwrap()).collect()
}

fn assert_a_reference_finds_its_link_and_comes_with_its_clicks_and_its_expiry(options: &str) {
    let receiver = Receiver::start(|_| (204, Vec::new()));
    let server = Carom::serve(&format!("--webhook-allow 127.0.0.1 --keep-expired 1s --forget-expired-tags {options}"));
    server
        .api("POST /v1/webhooks", json!({ "url": format!("http://{}", receiver.address), "events": ["link.expired"] }))
        .json(201);
    let link = |order: &str| json!({ "url": "example.com", "tags": ["sms"], "metadata": { "order": order, "list": "secret-list" } });
    let [first, second] = ["12:34", "12"].map(|order| server.create(link(order)));
    let found = |query: &str| codes(&server.read(&format!("/v1/links?metadata={query}"))["links"]).join(" ");
    assert_eq!(
        [found("order:12:34"), found("list:secret-list&tag=sms"), found("list:12")],
        [first.clone(), format!("{second} {first}"), String::new()]
    );
    server.visit(&format!("/{first}"));
    server.await_clicks(&first, 1);
    assert_eq!(server.all_clicks()[0]["metadata"], link("12:34")["metadata"]);
    let by_clicks = server.read("/v1/links?sort=clicks&recent=true&limit=1");
    assert_eq!(
        (codes(&by_clicks["links"]), &by_clicks["links"][0]["recent_clicks"]),
        (vec![&first[..]], &json!([0, 0, 0, 0, 0, 0, 1]))
    );
    let rest = server.read(&format!("/v1/links?sort=clicks&cursor={}", by_clicks["next_cursor"].as_str().unwrap()));
    assert_eq!(codes(&rest["links"]), [&second]);
    server.publish();
    assert!(!tool("grep", &["-rq", "secret-list"]).arg(server.path("data/edge")).status().unwrap().success());

    server
        .api(&format!("PATCH /v1/links/{second}"), json!({ "metadata": { "order": "13" }, "ttl_seconds": 1 }))
        .json(200);
    assert_eq!([found("order:12"), found("order:13")], [String::new(), second.clone()]);
    let message: Value = serde_json::from_str(&receiver.await_calls(1)[0].body).unwrap();
    assert_eq!((&message["type"], &message["data"]["metadata"]), (&json!("link.expired"), &json!({ "order": "13" })));
    eventually("only a tombstone is left", || found("order:13").is_empty());
    let tombstone = server.read(&format!("/v1/links/{second}"));
    assert_eq!((&tombstone["tags"], server.status_of(&second), receiver.calls().len()), (&json!([]), 410, 1));
    assert_eq!(server.read("/v1/tags?owner=admin")["tags"], json!([{ "name": "sms", "links": 1 }]));
}

#[test]
fn a_reference_finds_its_link_and_comes_with_its_clicks_and_its_expiry() {
    assert_a_reference_finds_its_link_and_comes_with_its_clicks_and_its_expiry("");
}

#[test]
#[ignore = "make test-cluster"]
fn references_and_expiries_work_alike_on_shared_stores() {
    race(2, |n| {
        let database = Engine::start(["postgres", "cockroach"][n]);
        assert_a_reference_finds_its_link_and_comes_with_its_clicks_and_its_expiry(&format!(
            "--store {}",
            database.url()
        ));
    });
}

#[test]
fn the_new_fields_are_checked_and_come_back_from_both_exports() {
    let server = Carom::control("");
    for (fields, cause) in [
        (json!({ "metadata": { "a:b": "c" } }), "colon"),
        (json!({ "metadata": { "a": "b".repeat(1024) } }), "1 KiB"),
        (json!({ "metadata": { "a": 1 } }), "metadata"),
        (json!({ "card": { "image_url": "javascript:alert(1)" } }), "card.image_url"),
        (json!({ "expired_url": "https://s.example/loop" }), "expired_url"),
    ] {
        let mut body = fields;
        body["url"] = "example.com".into();
        server.api("POST /v1/links", body).problem(422, cause);
    }
    server.cli(&["templates", "add", "mail", "--source", "a&b", "--medium", "email"]).expect(0);
    let words = "shorten example.com/?utm_source=x&k=%2f#top --alias a --template mail --metadata order==1,\"2\" --card-title Sale \
        --expired-url example.com/over --replace-query --confirm-visit --json";
    let made = server.cli(&words.split_whitespace().collect::<Vec<_>>()).expect(0).json();
    assert_eq!(made["url"], "https://example.com/?k=%2f&utm_source=a%26b&utm_medium=email#top");
    assert_eq!((&made["metadata"], &made["card"]["title"]), (&json!({ "order": "=1,\"2\"" }), &json!("Sale")));
    for format in ["csv", "jsonl"] {
        let other = Carom::control("");
        fs::write(other.path("links"), server.cli(&["export", "--format", format]).expect(0).stdout).unwrap();
        other.cli(&["import", "links"]).expect(0);
        assert_eq!(other.read("/v1/links/a"), made, "{format}");
    }
    fs::write(server.path("typed.csv"), "Code;URL;Metadata.Order;metadata: list;Card title\nb;example.com;007;;Hi\n")
        .unwrap();
    server.cli(&["import", "typed.csv"]).expect(0);
    let typed = server.cli(&["links", "list", "--metadata", "Order=007", "--json"]).expect(0).json()["links"][0].take();
    assert_eq!((&typed["metadata"], &typed["card"]["title"]), (&json!({ "Order": "007" }), &json!("Hi")));
    fs::write(server.path("more.csv"), "code,url,metadata.list\nb,example.com,june\n").unwrap();
    server.cli(&["import", "more.csv", "--update"]).expect(0);
    assert_eq!(server.read("/v1/links/b")["metadata"], json!({ "Order": "007", "list": "june" }));

    let recipients = "url,metadata.order,tags\nexample.com/t,1,june\nexample.com/t,2,june\nexample.com/t,3,june\n";
    fs::write(server.path("recipients.csv"), recipients).unwrap();
    server.cli(&["import", "recipients.csv"]).expect(0).says("3 links were created");
    server.cli(&["import", "recipients.csv", "--update"]).expect(0).says("0 updated and 3 left");
    fs::write(server.path("twice.csv"), "url,metadata.order,title\nexample.com/t,1,a\nexample.com/t,1,b\n").unwrap();
    for _ in 0..2 {
        server.cli(&["import", "twice.csv", "--update"]).expect(1).says("line 3: url: an earlier row has it too");
    }
}

#[test]
fn short_codes_are_never_issued_twice_and_grow_when_their_length_is_full() {
    let mut server = Carom::serve("");
    server.api("PATCH /v1/domains/s.example", json!({ "code_length": 3 })).problem(422, "code_length");
    server
        .cli(&["domains", "edit", "s.example", "--code-length", "4", "--code-alphabet", "unambiguous"])
        .expect(0)
        .says("1 guess in 9 ");
    let mut issued = server.create_many(500);
    assert_eq!(server.status_of(&issued[0].to_uppercase()), 302);
    server
        .api("POST /v1/links", json!({ "url": "example.com", "alias": issued[0].to_uppercase() }))
        .problem(409, "alias");
    let plain = || server.api("POST /v1/links", json!({ "url": "example.com/reused" })).status;
    assert_eq!([plain(), plain()], [201, 200]);
    server.cli(&["backup", "backup"]).expect(0);
    server.kill();

    let sql = "UPDATE records SET value = json_set(value, '$.ledger.next', 923521 - 100) WHERE list = 'code series'";
    run_tool(tool("sqlite3", &[]).arg(server.path("data/control/store.db")).arg(sql));
    server.start();
    issued.extend(server.create_many(200));
    assert_eq!([&issued[500], &issued[699]].map(String::len), [4, 5]);
    let space = server.read("/v1/domains/s.example")["codes"].take();
    assert_eq!((&space["length"], &space["possible"]), (&json!(5), &json!(31_f64.powi(5))));

    server.stop();
    server.cli(&["restore", "backup"]).expect(0);
    server.start();
    issued.extend(server.create_many(1));
    assert_eq!((issued[700].len(), issued.iter().collect::<HashSet<_>>().len()), (5, 701));
    assert!(!issued.concat().contains(|c: char| !c.is_ascii_alphanumeric() || "0Oo1lI".contains(c)));
}

#[test]
fn a_key_with_a_limit_of_its_own_is_held_to_that_alone() {
    let server = Carom::control("--creates-per-key 2 --creates-per-address 2");
    for (limit, made) in [(json!(5), 5), (json!(0), 8), (NONE, 2)] {
        let key = server.api("POST /v1/keys", json!({ "owner": "ann", "creates_per_minute": limit })).json(201);
        let create = |_: &i32| {
            server.api_as(key["key"].as_str().unwrap(), "POST /v1/links", &[], json!({ "url": "example.com" })).status
                < 300
        };
        assert_eq!((0..8).filter(create).count(), made);
    }
    let manager = server.key("ann", "manager");
    server
        .api_as(&manager, "POST /v1/keys", &[], json!({ "creates_per_minute": 0 }))
        .problem(403, "creates_per_minute");
}

#[test]
fn a_scanner_that_poses_as_a_browser_is_no_click_and_spends_no_visit() {
    let control = Carom::control("");
    let (ranges, networks) = (control.path("ranges.txt"), control.path("networks.mmdb"));
    fs::write(&ranges, "\u{feff}# Scanners\r\n198.51.100.0/24\r\n").unwrap();
    let system = |number: &str| json!({ "autonomous_system_number": number.parse::<u32>().unwrap() });
    fs::write(&networks, geoip(system, &[("52.94.0.0/16", "16509"), ("81.2.69.0/24", "20712")])).unwrap();
    let files = format!("--bot-ranges-file {} --bot-networks {}", ranges.display(), networks.display());
    let edge = control.edge("edge", &format!("--trusted-proxies 127.0.0.1 {files}"));
    control.alias("a");
    let from = |address: &str| _ = edge.ask("GET /a", &[BROWSER, &format!("X-Forwarded-For: {address}")], "");
    ["198.51.100.7", "52.94.1.1", "81.2.69.142"].into_iter().for_each(from);
    control.await_clicks("a", 1);
    fs::write(&ranges, "81.2.69.142\n").unwrap();
    edge.await_log("now placing visitors");
    ["81.2.69.142", "198.51.100.7"].into_iter().for_each(from);
    control.await_clicks("a", 2);
    assert_eq!(control.read("/v1/links/a/stats")["bots"], 3);

    control.create(json!({ "url": "example.com/once", "alias": "once", "max_visits": 1, "confirm_visit": true }));
    let [page, other] = [(); 2].map(|()| edge.visit("/once").body);
    assert!(page.contains("<button>Open</button>") && !page.contains("example.com"), "{page}");
    let press = |page: &str| {
        edge.ask(
            "POST /once",
            &[BROWSER],
            &format!("visit={}", page.split("name=visit value=").nth(1).unwrap().split('>').next().unwrap()),
        )
    };
    assert_eq!([press(&page).status, press(&page).status, press(&other).status], [303, 303, 410]);
}

#[test]
fn a_visitors_parameter_replaces_the_targets_and_an_expired_link_leads_where_it_says() {
    let server = Carom::serve("");
    server.api("PATCH /v1/domains/s.example", json!({ "expired_url": "example.com/of-domain" })).json(200);
    let url = "https://example.com/?utm_source=a&keep=1&utm%5Fsource=b&last#utm_source=c";
    server.create(json!({ "url": url, "alias": "a", "forward_query": true, "replace_query": true, "expired_url": "example.com/over" }));
    assert_eq!(
        server.visit("/a?utm_source=x&last=2").location(),
        "https://example.com/?keep=1&utm_source=x&last=2#utm_source=c"
    );
    assert_eq!(server.visit("/a").location(), url);
    server.api("PATCH /v1/links/a", json!({ "expires_at": "2020-01-01T00:00:00Z" })).json(200);
    assert_eq!(server.visit("/a").location(), "https://example.com/over");
    server.revoke("a");
    assert_eq!(server.status_of("a"), 410);
}
