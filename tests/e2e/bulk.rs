//! Changing many links at once, and counting and renaming tags.

use crate::support::*;

const NONE: Value = Value::Null;

fn make(server: &Carom, key: &str, count: usize, fields: Value) {
    let link = |n| {
        let mut link = fields.clone();
        link["url"] = format!("https://old.example/{n}?from=old.example").into();
        link
    };
    server.api_as(key, "POST /v1/batch", &[], json!({ "links": (0..count).map(link).collect::<Vec<_>>() })).json(200);
}

fn counts(outcome: &Value) -> [u64; 3] {
    ["matched", "changed", "skipped"].map(|name| outcome[name].as_u64().unwrap())
}

fn assert_a_campaign_is_changed_with_one_receipt(server: &Carom, edge: &Carom) {
    let (ann, bob) = (server.key("ann", "member"), server.key("bob", "member"));
    make(server, &ann, 1100, json!({ "tags": ["sale", "sms"] }));
    make(server, &bob, 2, json!({ "tags": ["sale"] }));
    let as_ann = |line: &str, body| server.api_as(&ann, line, &[], body);
    let oldest = as_ann("GET /v1/links?q=example/0?", NONE).json(200)["links"][0]["code"].as_str().unwrap().to_owned();
    server.api(&format!("POST /v1/links/{oldest}/block"), json!({ "reason": "spam" })).json(200);
    let newest = as_ann("GET /v1/links?limit=1", NONE).json(200)["links"][0]["code"].as_str().unwrap().to_owned();

    let hosts = json!({ "from": "old.example", "to": "new.example" });
    let mut change = json!({ "filter": { "tag": "sale" }, "action": "edit", "replace_host": hosts, "remove_tags": ["sms"], "dry_run": true });
    let preview = as_ann("POST /v1/bulk", change.clone()).json(200);
    assert_eq!((counts(&preview), &preview["refusals"][0]["code"]), ([1100, 1099, 1], &json!(oldest)));
    assert_eq!(preview["examples"][0]["changes"]["url"]["to"], "https://new.example/1099?from=old.example");
    assert_eq!(edge.visit(&format!("/{newest}")).location(), "https://old.example/1099?from=old.example");
    change["dry_run"] = false.into();
    assert_eq!(counts(&as_ann("POST /v1/bulk", change).json(200)), [1100, 1099, 1]);
    assert_eq!(edge.visit(&format!("/{newest}")).location(), "https://new.example/1099?from=old.example");

    let revoke = || as_ann("POST /v1/bulk", json!({ "filter": { "tag": "sale" }, "action": "revoke" }));
    let reply = revoke();
    assert_eq!(
        (reply.receipt(), counts(&reply.json(200)), edge.status_of(&newest)),
        (("1/1", None), [1100, 1100, 0], 410)
    );
    assert_eq!(counts(&revoke().json(200)), [1100, 0, 1100]);
    assert_eq!(server.read("/v1/links?status=active&tag=sale&count=true")["total"], 2);
    assert_eq!(
        server.read("/v1/tags")["tags"],
        json!([{ "name": "sale", "links": 1102 }, { "name": "sms", "links": 1 }])
    );
    assert_eq!(as_ann("GET /v1/tags", NONE).json(200)["tags"][0]["links"], 1100);
}

fn assert_a_renamed_tag_keeps_its_clicks(server: &Carom, edge: &Carom) {
    let (cat, dan) = (server.key("cat", "member"), server.key("dan", "member"));
    let click = |key: &str, alias: &str, clicks: usize| {
        server
            .api_as(key, "POST /v1/links", &[], json!({ "url": "example.com", "alias": alias, "tags": ["now"] }))
            .json(201);
        (0..clicks).for_each(|_| _ = edge.visit(&format!("/{alias}")));
        server.await_clicks(alias, clicks);
    };
    click(&cat, "before", 1);
    click(&dan, "others", 8);
    let share = server.api_as(&cat, "POST /v1/shares", &[], json!({ "tag": "now" })).json(201);
    assert_eq!(counts(&server.api_as(&cat, "PATCH /v1/tags/now", &[], json!({ "name": "a/b" })).json(200)), [1, 1, 0]);
    edge.visit("/before");
    server.await_clicks("before", 2);
    click(&cat, "after", 4);
    for filter in ["", "&via=link"] {
        let clicks = |key: &str, tag| {
            server.api_as(key, &format!("GET /v1/stats?tag={tag}{filter}"), &[], NONE).json(200)["clicks"].take()
        };
        let all = [(&cat[..], "a/b"), (&cat, "now"), (&dan, "now"), (KEY, "a/b"), (KEY, "now")]
            .map(|(key, tag)| clicks(key, tag));
        assert_eq!(all, [2, 4, 8, 2, 12], "{filter}");
    }
    let log = server.api_as(&cat, "GET /v1/clicks", &[], NONE).json(200)["clicks"].take();
    assert_eq!([&log[0]["tags"][0], &log[1]["tags"][0], &log[2]["tags"][0]], ["a/b", "a/b", "now"]);
    assert!(server.operations(share["path"].as_str().unwrap()).body.contains("<dt>Clicks</dt><dd>2</dd>"));
}

const UNLIMITED: &str = "--creates-per-key 0 --creates-per-address 0";

#[test]
fn a_campaign_is_previewed_moved_and_revoked_and_a_renamed_tag_keeps_its_clicks() {
    let server = Carom::serve(UNLIMITED);
    assert_a_campaign_is_changed_with_one_receipt(&server, &server);
    assert_a_renamed_tag_keeps_its_clicks(&server, &server);
    server.api("POST /v1/keys", json!({ "owner": "dan", "tag": "now", "label": "Agency" })).json(201);
    server.cli(&["tags", "rename", "now", "later"]).expect(1).says("the key Agency is confined to the tag now");
    server.cli(&["tags", "rename", "now", "a/b", "--owner", "cat"]).expect(1).says("stop sharing them first");
    server.cli(&["shares", "delete", server.read("/v1/shares")["shares"][0]["id"].as_str().unwrap()]).expect(0);
    assert_eq!(
        server.cli(&["tags", "rename", "now", "a/b", "--owner", "cat"]).expect(0).stdout,
        "Changed 1 of the 1 that match.\n"
    );
    assert_eq!(server.read("/v1/stats?tag=a/b")["clicks"], 6);
}

#[test]
#[ignore = "make test-cluster"]
fn bulk_changes_and_renamed_tags_work_alike_on_shared_engines() {
    let (postgres, clickhouse) = (Engine::start("postgres"), Engine::start("clickhouse"));
    let server = Carom::serve(&format!("{UNLIMITED} --store {} --clickhouse {}", postgres.url(), clickhouse.url()));
    assert_a_campaign_is_changed_with_one_receipt(&server, &server);
    assert_a_renamed_tag_keeps_its_clicks(&server, &server);
}

#[test]
fn a_bad_change_is_refused_whole_and_a_listed_target_reaches_no_link() {
    let mut server = Carom::new_control("--blocklist bad.txt");
    std::fs::write(server.path("bad.txt"), "bad.example\n").unwrap();
    server.start();
    make(&server, KEY, 2, json!({ "tags": ["sale"] }));
    for (mut body, cause) in [
        (json!({ "filter": {}, "action": "revoke" }), "filter: is empty"),
        (json!({ "filter": { "tag": " ", "status": "active" }, "action": "revoke" }), "filter.tag: is empty"),
        (json!({ "all": true, "filter": { "tga": "sale" }, "action": "revoke" }), "tga"),
        (json!({ "all": true, "action": "revoke", "add_tags": ["x"] }), "add_tags: is only for"),
        (json!({ "all": true }), "an edit needs"),
        (json!({ "all": true, "set": { "cache_seconds": "soon" } }), "set.cache_seconds"),
        (json!({ "all": true, "set": { "alias": "one" } }), "alias"),
        (json!({ "all": true, "set": { "url": "bad.example" } }), "blocklist"),
        (
            json!({ "all": true, "replace_host": { "from": "old.example", "to": "https://new.example/" } }),
            "replace_host.to",
        ),
    ] {
        body.as_object_mut().unwrap().entry("action").or_insert("edit".into());
        server.api("POST /v1/bulk", body).problem(422, cause);
    }
    for (host, cause) in [("www.bad.example", "blocklist"), ("s.example", "loop")] {
        server
            .cli(&["bulk", "--tag", "sale", "edit", "--replace-host", &format!("old.example={host}")])
            .expect(1)
            .says(cause);
    }
    assert_eq!(server.read("/v1/links")["links"][0]["version"], 1);
    server.cli(&["bulk", "revoke"]).expect(2).says("--all");
    server.cli(&["bulk", "--all", "edit", "--password", "sesame", "--ttl", "1h"]).expect(0);
    assert_eq!(server.read("/v1/links")["links"][1]["has_password"], true);
}

#[test]
fn a_change_goes_on_after_a_kill_and_only_its_team_can_follow_it() {
    let mut server = Carom::control(UNLIMITED);
    let [ann, viewer, bob] =
        [("ann", "member"), ("ann", "viewer"), ("bob", "manager")].map(|(owner, role)| server.key(owner, role));
    make(&server, &ann, 8000, json!({ "tags": ["sale"] }));
    let revoked = |server: &Carom, most| {
        server.read(&format!("/v1/links?status=revoked&count=true&count_limit={most}&limit=1"))["total"].take()
    };
    let (address, field) = (server.api_address(), format!("Authorization: Bearer {ann}"));
    let asking = std::thread::spawn(move || {
        request(address, "POST /v1/bulk", &[&field], r#"{"filter": {"tag": "sale"}, "action": "revoke"}"#)
    });
    while revoked(&server, 1) == 0 {}
    server.kill();
    assert!(asking.join().unwrap().is_err(), "it was cut short");
    let sql = "SELECT name FROM records WHERE list = 'bulk changes'";
    let id = run_tool(tool("sqlite3", &[]).arg(server.path("data/control/store.db")).arg(sql));
    server.start();
    let status = |key: &str| server.api_as(key, &format!("GET /v1/bulk/{}", id.trim()), &[], NONE).status;
    eventually("it is done", || status(&ann) == 200);
    assert_eq!((revoked(&server, 9000), [&viewer[..], &bob, KEY].map(status)), (json!(8000), [403, 404, 200]));
}
