//! What a request may cost, and what a retry gets, however many others there are.

use std::collections::HashSet;
use std::fs;
use std::io::Read;

use crate::support::*;

#[test]
fn an_idempotency_key_belongs_to_one_domain() {
    let control = Carom::control("");
    control.api("POST /v1/domains", json!({ "host": "b.example" })).json(201);
    let link = json!({ "url": "example.org/a" });
    for (route, body, status) in [("/v1/links", link.clone(), 201), ("/v1/batch", json!({ "links": [link] }), 200)] {
        for (first, same, other) in
            [("", "?domain=s.example", "?domain=b.example"), ("?domain=b.example", "?domain=B.example", "")]
        {
            let key = format!("Idempotency-Key: {route}{first}");
            let send = |query: &str| control.api_as(KEY, &format!("POST {route}{query}"), &[&key], body.clone());
            let reply = send(first).json(status);
            send(other).problem(409, "Idempotency-Key");
            assert_eq!(send(same).json(status), reply);
        }
    }
}

#[test]
fn a_key_that_was_stored_without_its_domain_still_replays_in_that_domain_alone() {
    // Gives each key the fingerprint that Carom 0.1.0 stored for it.
    const AS_RELEASED: &str = r#"
import hashlib, sqlite3, sys
with sqlite3.connect(sys.argv[1]) as store:
    fingerprint = hashlib.sha256(b'link {"url":"example.org/a"}').digest()
    assert store.execute("UPDATE idempotency_keys SET fingerprint = ?", [fingerprint]).rowcount == 2
"#;
    let control = Carom::control("");
    control.api("POST /v1/domains", json!({ "host": "b.example" })).json(201);
    let send = |key: &str, query: &str, url: &str| {
        let key = format!("Idempotency-Key: key{key}");
        control.api_as(KEY, &format!("POST /v1/links{query}"), &[&key], json!({ "url": url }))
    };
    let queries = ["", "?domain=b.example"];
    let replies = queries.map(|query| send(query, query, "example.org/a").json(201));
    run_tool(tool("python3", &["-c", AS_RELEASED]).arg(control.path("data/control/store.db")));
    for (place, query) in queries.into_iter().enumerate() {
        assert_eq!(send(query, query, "example.org/a").json(201), replies[place]);
        send(query, queries[1 - place], "example.org/a").problem(409, "Idempotency-Key");
        send(query, query, "example.org/b").problem(409, "Idempotency-Key");
    }
}

/// Asks, and leaves the reply unread once its head has come.
fn slow_reader(control: &Carom, path: &str, credential: &str) -> (Client, Reply) {
    let mut client = Client::connect(control.api_address());
    client.send(format!("GET {path} HTTP/1.1\r\nHost: s.example\r\n{credential}\r\n\r\n"));
    let head = client.try_head().unwrap();
    assert_eq!(head.status, 200, "{path}");
    (client, head)
}

fn long_target(n: usize) -> String {
    format!("https://example.org/{n}/{}", "x".repeat(32_000))
}

#[test]
fn slow_readers_of_large_replies_share_a_bounded_memory_and_get_all_of_them() {
    const LINKS: usize = 400;
    const EDITS: usize = 100;
    let control = Carom::control("");
    let (ann, bob) = (control.key("ann", "member"), control.key("bob", "member"));
    for start in (0..LINKS).step_by(50) {
        let links: Vec<_> =
            (start..start + 50).map(|n| json!({ "alias": format!("a{n}"), "url": long_target(n) })).collect();
        control.api_as(&ann, "POST /v1/batch", &[], json!({ "links": links })).json(200);
    }
    for n in 1..=EDITS {
        control.api_as(&ann, "PATCH /v1/links/a0", &[], json!({ "url": long_target(n) })).json(200);
    }
    let before_kib = control.memory_kib("RssAnon");

    // About 13 MB for each list and export, and 6 MB for each history: 250 MB in all.
    let paths = ["/v1/links?limit=1000", "/v1/links/a0/history", "/v1/export?format=jsonl"];
    let credential = format!("Authorization: Bearer {ann}");
    let mut readers: Vec<_> = (0..8).flat_map(|_| paths).map(|path| slow_reader(&control, path, &credential)).collect();
    let grown_kib = control.memory_kib("RssAnon").saturating_sub(before_kib);
    assert!(grown_kib < 96 << 10, "{} MiB more", grown_kib >> 10);
    assert_eq!(
        control.api_as(&bob, "GET /v1/links", &[], Value::Null).json(200),
        json!({ "links": [], "next_cursor": null })
    );

    // The last replies are those that found the memory full.
    let mut read_on = |from_end: usize| -> Value {
        let place = readers.len() - from_end;
        let (client, head) = &mut readers[place];
        let size_bytes = head.header("content-length").unwrap().parse().unwrap();
        serde_json::from_reader(client.0.by_ref().take(size_bytes)).unwrap()
    };
    let (list, history) = (read_on(3), read_on(2));
    let codes = list["links"].as_array().unwrap().iter().map(|link| link["code"].as_str().unwrap().to_owned());
    assert!(codes.eq((0..LINKS).rev().map(|n| format!("a{n}"))) && list["next_cursor"].is_null());
    assert_eq!(list["links"][0]["url"], long_target(LINKS - 1));
    let versions = history["history"].as_array().unwrap().iter().map(|revision| revision["version"].as_u64().unwrap());
    assert!(versions.eq((1..=EDITS as u64 + 1).rev()));
    drop(readers);
    assert_eq!(control.cli(&["export", "--format", "jsonl"]).expect(0).stdout.lines().count(), LINKS);
    let page = control.read("/v1/links?limit=200");
    let rest = control.read(&format!("/v1/links?limit=200&cursor={}", page["next_cursor"].as_str().unwrap()));
    assert_eq!(
        json!([page["links"][199]["code"], rest["links"][0]["code"], rest["links"][199]["code"], rest["next_cursor"]]),
        json!(["a200", "a199", "a0", null])
    );
}

#[test]
fn a_history_comes_in_pages_if_it_is_asked_to() {
    let control = Carom::control("");
    control.alias("a");
    for n in 0..5 {
        control.api("PATCH /v1/links/a", json!({ "title": n.to_string() })).json(200);
    }
    let (mut cursor, mut pages) = (Some(String::new()), Vec::new());
    while let Some(next) = cursor {
        let page = control.read(&format!("/v1/links/a/history?limit=2&cursor={next}"));
        pages.push(
            page["history"].as_array().unwrap().iter().map(|revision| revision["version"].clone()).collect::<Value>(),
        );
        cursor = page["next_cursor"].as_str().map(String::from);
    }
    assert_eq!(json!(pages), json!([[6, 5], [4, 3], [2, 1]]));
    control.api("GET /v1/links/a/history?limit=0", Value::Null).problem(422, "limit");
    control.api("GET /v1/links/a/history?cursor=x", Value::Null).problem(422, "cursor");
}

/// A restore leaves no ids in reserve, so these batches need more time together than any one wait in a queue may take.
#[test]
fn after_a_restore_batches_that_arrive_together_are_all_made_and_no_code_comes_twice() {
    let mut control = Carom::control("");
    control.cli(&["backup", "backup.tar"]).expect(0);
    let mut codes: HashSet<_> = control.create_many(1000).into_iter().collect();
    control.kill();
    fs::remove_dir_all(control.path("data")).unwrap();
    control.cli(&["restore", "backup.tar"]).expect(0);
    control.start();
    let batch = json!({ "links": vec![json!({ "url": "example.org", "reuse": false }); 10_000] });
    for reply in race(4, |_| control.api("POST /v1/batch", batch.clone()).json(200)) {
        codes.extend(
            reply["results"].as_array().unwrap().iter().map(|made| made["link"]["code"].as_str().unwrap().to_owned()),
        );
    }
    assert_eq!(codes.len(), 41_000);
}
