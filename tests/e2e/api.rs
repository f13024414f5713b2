//! The REST API.

use std::collections::HashSet;

use crate::support::*;

const NONE: Value = Value::Null;

fn codes(page: &Value) -> Vec<&str> {
    page["links"].as_array().unwrap().iter().map(|link| link["code"].as_str().unwrap()).collect()
}

#[test]
fn a_link_is_shown_with_every_field_and_its_times_in_utc() {
    let server = Carom::control("");
    let body = json!({ "url": "example.org", "alias": "Menü/1", "title": " A title ", "tags": ["a", "b", "a"], "expires_at": "2099-01-01T02:00:00.9+02:00" });
    let created = server.api("POST /v1/links", body);
    let link = created.json(201);
    let expected = json!({
        "code": "Menü/1", "domain": "s.example", "short_url": "https://s.example/Men%C3%BC/1", "url": "https://example.org",
        "owner": "admin", "status": "active", "ignore_case": true, "version": 1, "created_at": link["created_at"], "clicks": 0,
        "title": "A title", "tags": ["a", "b"], "starts_at": null, "expires_at": "2099-01-01T00:00:00Z", "redirect_status": 302,
        "cache_seconds": 60, "forward_query": false, "forward_path": false, "strict": false, "pinned": false, "block_reason": null,
        "rules": [], "split": [], "has_password": false, "max_visits": null, "visits": null, "metadata": {}, "card": null,
        "expired_url": null, "replace_query": false, "confirm_visit": false,
    });
    assert_eq!(link, expected);
    assert_eq!(server.read(created.location()), expected);
    assert_eq!(server.read("/v1/links/MEN%C3%9C%2F1?domain=s.example"), expected);
}

#[test]
fn every_bad_request_is_a_problem_that_names_its_field() {
    let server = Carom::control("");
    for (field, value) in [
        ("colour", json!("red")),
        ("url", json!(7)),
        ("domain", json!("other.example")),
        ("title", json!("a\nb")),
        ("tags", json!(["a", ""])),
        ("expires_at", json!("tomorrow")),
        ("expires_at", json!("2001-01-01T00:00:00Z")),
        ("ttl_seconds", json!(0)),
        ("ttl_seconds", json!(i64::MAX)),
        ("redirect_status", json!(303)),
        ("cache_seconds", json!(86_401)),
        ("strict", json!("yes")),
    ] {
        let mut body = json!({ "url": "example.org" });
        body[field] = value;
        server.api("POST /v1/links", body).problem(422, field);
    }
    server.api("POST /v1/links", json!({})).problem(422, "url: is missing");
    server.api("POST /v1/links?domain=other.example", json!({ "url": "example.org" })).problem(422, "domain");
    server.api("POST /v1/links", json!(["example.org"])).problem(422, "JSON object");
    server.api("POST /v1/links", NONE).problem(400, "not JSON");
    server.api("POST /v1/links", json!({ "url": "a".repeat(256 << 10) })).problem(413, "256 KiB");
    for query in ["limit=0", "limit=1001", "limit=x", "status=gone", "cursor=z", "sort=1"] {
        server.api(&format!("GET /v1/links?{query}"), NONE).problem(422, query.split('=').next().unwrap());
    }
    server.api("GET /v1/links/%ff", NONE).problem(404, "UTF-8");
    server.api("GET /v2", NONE).problem(404, "no route");
    server.api("PUT /v1/links", NONE).problem(405, "PUT");
}

#[test]
fn keys_see_and_do_only_what_their_owner_and_role_allow() {
    let server = Carom::control("");
    let [ann, viewer, bob] =
        [("ann", "member"), ("ann", "viewer"), ("bob", "member")].map(|(owner, role)| server.key(owner, role));
    let link = || json!({ "url": "example.org", "alias": "paypal" });
    assert_eq!(server.api_as(&ann, "POST /v1/links", &[], link()).json(201)["owner"], "ann");
    for (key, line, status) in [
        (&viewer, "GET /v1/links/paypal", 200),
        (&viewer, "GET /v1/links/paypal/stats", 200),
        (&viewer, "POST /v1/links", 403),
        (&viewer, "POST /v1/batch", 403),
        (&viewer, "DELETE /v1/links/paypal", 403),
        (&bob, "GET /v1/links/paypal", 404),
        (&bob, "GET /v1/links/paypal/stats", 404),
        (&bob, "PATCH /v1/links/paypal", 404),
        (&bob, "DELETE /v1/links/paypal", 404),
        (&bob, "POST /v1/links/paypal/restore", 404),
        (&ann, "POST /v1/links/paypal/block", 403),
        (&ann, "POST /v1/links/paypal/unblock", 403),
        (&ann, "POST /v1/keys", 403),
        (&ann, "GET /v1/keys", 403),
        (&ann, "DELETE /v1/keys/x", 403),
        (&ann, "GET /v1/fleet", 403),
        (&ann, "DELETE /v1/fleet/x", 403),
        (&ann, "POST /v1/snapshots", 403),
        (&ann, "GET /v1/snapshots/complete", 403),
        (&ann, "POST /feed/changes", 401),
        (&TOKEN.into(), "GET /v1/links", 401),
    ] {
        assert_eq!(server.api_as(key, line, &[], json!({})).status, status, "{line}");
    }
    for query in ["", "?owner=ann"] {
        assert!(codes(&server.api_as(&bob, &format!("GET /v1/links{query}"), &[], NONE).json(200)).is_empty());
    }
    assert_eq!(codes(&server.read("/v1/links")), ["paypal"]);
    server
        .api_as(&bob, "POST /v1/links", &[], json!({ "url": "example.org", "alias": "paypa1" }))
        .problem(409, "looks");

    let keys = server.read("/v1/keys");
    let stored = ["store.db", "store.db-wal"]
        .map(|name| std::fs::read(server.path("data/control").join(name)).unwrap())
        .concat();
    assert!(!keys.to_string().contains(&ann) && !String::from_utf8_lossy(&stored).contains(&ann));
    server.api(&format!("DELETE /v1/keys/{}", keys["keys"][0]["id"].as_str().unwrap()), NONE).json(204);
    server.api_as(&ann, "GET /v1/links", &[], NONE).problem(401, "deleted");
    request(server.api_address(), "GET /v1/links", &[], "").unwrap().problem(401, "Bearer");
}

#[test]
fn only_a_live_and_equally_plain_link_of_the_same_owner_is_reused() {
    let server = Carom::control("");
    let plain = || json!({ "url": "https://example.org/a" });
    server.create(json!({ "url": "https://example.org/a", "alias": "named" }));
    server.create(json!({ "url": "https://example.org/a", "title": "titled" }));
    let first = server.create(plain());
    assert_eq!(server.api("POST /v1/links", json!({ "url": " EXAMPLE.org/a" })).json(200)["code"], first);
    server.api_as(&server.key("other", "member"), "POST /v1/links", &[], plain()).json(201);
    let second = server.create(json!({ "url": "https://example.org/a", "reuse": false }));
    server.revoke(&first);
    assert_eq!(server.api("POST /v1/links", plain()).json(200)["code"], second);
    server.api(&format!("PATCH /v1/links/{second}"), json!({ "ttl_seconds": 100 })).json(200);
    assert!(![first, second].contains(&server.create(plain())));
}

#[test]
fn of_100_racing_claims_of_one_alias_one_wins() {
    let server = Carom::serve("");
    let claim = |n: usize| {
        server
            .api("POST /v1/links", json!({ "url": format!("example.org/{n}"), "alias": (["prize", "PRIZE"][n % 2]) }))
            .status
    };
    let statuses = race(100, claim);
    assert_eq!(statuses.iter().filter(|&&status| status == 409).count(), 99);
    let winner = statuses.iter().position(|&status| status == 201).unwrap();
    assert_eq!(server.visit("/Prize").location(), format!("https://example.org/{winner}"));
}

#[test]
fn a_hundred_racing_retries_of_one_idempotency_key_make_one_link() {
    let mut server = Carom::control("");
    let retry =
        |server: &Carom, key: &str, body| server.api_as(key, "POST /v1/links", &["Idempotency-Key: order-7"], body);
    retry(&server, KEY, json!({ "url": "nonsense" })).problem(422, "url");
    let replies: HashSet<_> =
        race(100, |_| retry(&server, KEY, json!({ "url": "example.org", "reuse": false })).json(201))
            .into_iter()
            .collect();
    let first = replies.iter().next().unwrap();
    assert_eq!((replies.len(), codes(&server.read("/v1/links")).len()), (1, 1));

    server.revoke(first["code"].as_str().unwrap());
    server.kill();
    server.start();
    assert_eq!(retry(&server, KEY, json!({ "reuse": false, "url": "example.org" })).json(201), *first);
    retry(&server, KEY, json!({ "url": "example.org/other" })).problem(409, "Idempotency-Key");
    assert_ne!(
        retry(&server, &server.key("other", "member"), json!({ "url": "example.org" })).json(201)["code"],
        first["code"]
    );
}

#[test]
fn a_repeated_request_makes_one_key_webhook_or_share_and_an_unfit_idempotency_key_makes_nothing() {
    let server = Carom::control("");
    server.alias("a");
    let send = |name: &str, key: &str, body: &Value| {
        server.api_as(KEY, &format!("POST /v1/{name}"), &[&format!("Idempotency-Key: {key}")], body.clone())
    };
    for (name, body) in [
        ("links", json!({ "url": "example.org/b" })),
        ("keys", json!({ "owner": "ann" })),
        ("webhooks", json!({ "url": "https://localhost/", "events": ["link.blocked"] })),
        ("shares", json!({ "code": "a" })),
    ] {
        let count = || server.read(&format!("/v1/{name}"))[name].as_array().unwrap().len();
        let before = count();
        for unfit in ["k".repeat(256).as_str(), "schlüssel"] {
            send(name, unfit, &body).problem(422, "Idempotency-Key");
        }
        assert_eq!(count(), before, "{name}");
        for _ in 0..2 {
            send(name, &"k".repeat(255), &body).json(201);
        }
        assert_eq!(count(), before + 1, "{name}");
    }
}

#[test]
fn a_batch_answers_each_link_in_order() {
    let server = Carom::control("");
    let links = json!([{ "url": "a.example" }, { "url": "bad" }, { "url": "a.example" }, { "url": "b.example", "alias": "x" }, 7, { "url": "c.example", "alias": "X" }]);
    let send = || server.api_as(KEY, "POST /v1/batch", &["Idempotency-Key: k"], json!({ "links": links })).json(200);
    let reply = send();
    let results = reply["results"].as_array().unwrap();
    assert_eq!(results.iter().map(|result| &result["status"]).collect::<Vec<_>>(), [201, 422, 200, 201, 422, 409]);
    assert!(
        results[0]["link"] == results[2]["link"] && results[1]["error"]["detail"].as_str().unwrap().starts_with("url:")
    );
    assert_eq!(send(), reply);

    let of = |count| json!({ "links": vec![json!({ "url": "d.example", "reuse": false }); count] });
    server.api("POST /v1/batch", of(10_001)).problem(422, "10000");
    assert_eq!(server.api("POST /v1/batch", of(10_000)).json(200)["results"][9999]["status"], 201);
}

#[test]
fn the_list_pages_newest_first_and_filters() {
    let server = Carom::control("");
    let mut made = server.create_many(7);
    let (mut listed, mut cursor) = (Vec::new(), json!(""));
    while let Some(next) = cursor.as_str() {
        let page = server.read(&format!("/v1/links?limit=3&cursor={next}"));
        listed.extend(codes(&page).into_iter().map(String::from));
        server.create_many(1);
        cursor = page["next_cursor"].clone();
    }
    made.reverse();
    assert_eq!(listed, made);

    server.create(json!({ "url": "shop.example", "alias": "Über", "title": "100% Wool", "tags": ["x", "y z"] }));
    server.create(json!({ "url": "shop.example", "alias": "two", "tags": ["x"], "starts_at": "2099-01-01T00:00:00Z" }));
    server.api("PATCH /v1/links/two", json!({ "tags": ["x", "new"] })).json(200);
    for (query, expected) in [
        ("tag=x", &["two", "Über"][..]),
        ("tag=y+z", &["Über"]),
        ("tag=new", &["two"]),
        ("q=%C3%BCBER", &["Über"]),
        ("q=%25+wool", &["Über"]),
        ("q=SHOP.&status=scheduled", &["two"]),
        ("status=revoked", &[]),
    ] {
        assert_eq!(codes(&server.read(&format!("/v1/links?{query}"))), expected, "{query}");
    }
}

#[test]
fn an_edit_needs_the_current_version_if_it_names_one() {
    let server = Carom::serve("");
    server.create(json!({ "url": "old.example", "alias": "a", "title": "t", "ttl_seconds": 999 }));
    assert_eq!(server.api("GET /v1/links/a", NONE).header("etag"), Some("\"1\""));
    let edit = |n| {
        server.api_as(
            KEY,
            "PATCH /v1/links/a",
            &["If-Match: \"1\""],
            json!({ "url": format!("new.example/{n}"), "expires_at": null }),
        )
    };
    let replies = race(10, edit);
    assert_eq!(replies.iter().filter(|reply| reply.status == 412).count(), 9);
    let winner = replies.iter().find(|reply| reply.status == 200).unwrap();
    let link = winner.json(200);
    assert_eq!((winner.header("etag"), winner.receipt()), (Some("\"2\""), ("1/1", None)));
    assert_eq!((&link["title"], &link["expires_at"]), (&json!("t"), &NONE));
    assert_eq!(server.visit("/a").location(), link["url"]);

    race(10, |n| server.api("PATCH /v1/links/a", json!({ "cache_seconds": n })).json(200));
    assert_eq!(server.read("/v1/links/a")["version"], 12);
    server.api("PATCH /v1/links/a", json!({ "alias": "b" })).problem(422, "never change");
}

#[test]
fn revoking_and_blocking_keep_the_code_and_can_each_be_undone() {
    let server = Carom::serve("");
    let member = server.key("ann", "member");
    let act = |key: &str, action: &str, body| server.api_as(key, &format!("POST /v1/links/a/{action}"), &[], body);
    server.api_as(&member, "POST /v1/links", &[], json!({ "url": "harmful.example", "alias": "a" })).json(201);
    assert_eq!((server.revoke("a").status, server.status_of("a")), (204, 410));
    server.api("POST /v1/links", json!({ "url": "example.org", "alias": "A" })).problem(409, "taken");

    act(KEY, "block", json!({})).problem(422, "reason");
    assert_eq!(act(KEY, "block", json!({ "reason": "phishing" })).json(200)["status"], "blocked");
    let page = server.visit("/a");
    assert!(page.status == 403 && page.body.contains("blocked") && !format!("{page:?}").contains("harmful.example"));
    act(&member, "restore", NONE).problem(403, "blocked");
    server.api_as(&member, "PATCH /v1/links/a", &[], json!({ "url": "example.org" })).problem(403, "blocked");
    assert_eq!(act(KEY, "unblock", NONE).json(200)["status"], "revoked");
    assert_eq!(server.status_of("a"), 410);
    assert_eq!(act(&member, "restore", NONE).json(200)["status"], "active");
    assert_eq!(server.status_of("a"), 302);
}

#[test]
fn the_openapi_document_resolves_and_describes_routes_that_exist() {
    let server = Carom::control("--failed-sign-ins 0");
    server.alias("x");
    let document = server.operations("/openapi.json").json(200);
    for reference in document.to_string().split("\"$ref\":\"#").skip(1) {
        assert!(document.pointer(reference.split('"').next().unwrap()).is_some(), "{}", &reference[..40]);
    }
    let mut operations = 0;
    for (path, methods) in document["paths"].as_object().unwrap().iter().filter(|(path, _)| path.starts_with("/v1")) {
        for method in methods.as_object().unwrap().keys() {
            let line = format!("{} {}", method.to_uppercase(), path.replace(['{', '}'], ""));
            assert_eq!(server.api_as("wrong", &line, &[], NONE).status, 401, "{line}");
            operations += 1;
        }
    }
    assert_eq!(operations, 63);
    let schemas = &document["components"]["schemas"];
    let names = |object: &Value| object.as_object().unwrap().keys().cloned().collect::<HashSet<_>>();
    assert_eq!(names(&schemas["Link"]["properties"]), names(&server.read("/v1/links?recent=true")["links"][0]));
    assert!(schemas["NewLink"]["required"] == json!(["url"]) && schemas["LinkEdit"]["properties"]["alias"].is_null());
}
