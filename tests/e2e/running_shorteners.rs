//! Imports from a running Shlink, YOURLS or Kutt. No registry has those, so these are stand-ins, written from their sources and references.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::support::*;

/// `answer` gets the path, and the parameters with the key among them.
fn stand_in(answer: impl Fn(&str, &dyn Fn(&str) -> String) -> (u16, Value) + Send + 'static) -> Receiver {
    Receiver::start(move |call| {
        let url = url::Url::parse(&format!("http://stand-in{}", call.head.split(' ').nth(1).unwrap())).unwrap();
        let mut given: HashMap<_, _> =
            url.query_pairs().chain(url::form_urlencoded::parse(call.body.as_bytes())).collect();
        given.insert("key".into(), call.header("x-api-key").unwrap_or_default().into());
        let (status, body) =
            answer(url.path(), &|name| given.get(name).map(|value| value.to_string()).unwrap_or_default());
        (status, body.to_string().into())
    })
}

fn import(server: &Carom, product: &str, source: &Receiver, key: &str) -> Output {
    server.cli(&["import", product, &format!("http://{}", source.address), "--source-key", key])
}

#[test]
fn shlink_is_read_page_by_page_with_its_rules_and_limits() {
    let shlink = stand_in(|path, given| {
        let link = |n: usize| {
            json!({
                "shortCode": format!("c{n}"), "shortUrl": format!("https://s.example/c{n}"), "longUrl": "https://example.org", "domain": null,
                "dateCreated": "2020-01-01T01:00:00+01:00", "tags": ["t"], "forwardQuery": true, "hasRedirectRules": n < 2,
                "meta": { "validSince": null, "validUntil": null, "maxVisits": (n == 2).then_some(4) }, "visitsSummary": { "total": 4, "nonBots": 3, "bots": 1 },
            })
        };
        let rule = |kind, value| json!({ "redirectRules": [{ "longUrl": "https://example.org/es", "priority": 1, "conditions": [{ "type": kind, "matchKey": null, "matchValue": value }] }] });
        match path.trim_start_matches("/rest/v3/short-urls") {
            _ if given("key") != "right" => (401, json!({ "title": "Invalid API key" })),
            "/c0/redirect-rules" => (200, rule("language", "es")),
            "/c1/redirect-rules" => (200, rule("ip-address", "192.0.2.1")),
            _ => {
                let [page, size] = ["page", "itemsPerPage"].map(|name| given(name).parse::<usize>().unwrap());
                let data: Vec<_> = (0..2100).skip((page - 1) * size).take(size).map(link).collect();
                (
                    200,
                    json!({ "shortUrls": { "data": data, "pagination": { "currentPage": page, "totalItems": 2100 } } }),
                )
            }
        }
    });
    let server = Carom::serve("");
    import(&server, "--shlink", &shlink, "wrong").expect(1).says("refuses the --source-key");
    import(&server, "--shlink", &shlink, "right").expect(1).says("2099 links were created").says("'ip-address' (c1)");
    assert_eq!(server.ask("GET /c0?a=1", &["Accept-Language: es"], "").location(), "https://example.org/es?a=1");
    assert_eq!(["c2", "c2099"].map(|code| server.status_of(code)), [410, 302]);
}

#[test]
fn yourls_is_read_again_when_its_pages_leave_a_gap() {
    let yourls = stand_in(|_, given| {
        let [start, limit] = ["start", "limit"].map(|name| given(name).parse::<usize>().unwrap());
        // Links of one second have no order: here one comes twice, in place of its neighbour.
        let link = |n: usize| json!({ "shorturl": format!("https://y.example/{}", if n == 1000 && start == n { 999 } else { n }), "url": "https://example.org", "title": "T", "timestamp": "2019-07-01 12:00:05", "ip": "192.0.2.1", "clicks": "2" });
        let links: serde_json::Map<_, _> =
            (0..1200).skip(start).take(limit).map(|n| (format!("link_{}", n - start + 1), link(n))).collect();
        (
            if given("signature") == "right" { 200 } else { 403 },
            json!({ "links": links, "stats": { "total_links": "1200" }, "statusCode": "200" }),
        )
    });
    let control = Carom::control("");
    import(&control, "--yourls", &yourls, "right").expect(0).says("1200 links were created");
    assert_eq!(control.read("/v1/links/1000")["created_at"], "2019-07-01T12:00:05Z");
    assert!(yourls.calls().iter().all(|call| !call.head.contains("right")));
}

#[test]
fn kutt_is_read_in_its_small_pages_through_a_hiccup() {
    let is_down = AtomicBool::new(true);
    let kutt = stand_in(move |path, given| {
        let [skip, limit] = ["skip", "limit"].map(|name| given(name).parse::<usize>().unwrap());
        let link = |n: usize| json!({ "address": format!("k{n}"), "target": "https://example.org", "link": format!("https://k.example/k{n}"), "domain": null, "password": n == 7, "banned": false, "visit_count": 1 });
        match path {
            "/api/v2/links/admin" => (401, json!({ "error": "Unauthorized" })),
            _ if skip > 0 && is_down.swap(false, SeqCst) => (502, Value::Null),
            _ => (
                200,
                json!({ "total": 120, "data": (0..120).skip(skip).take(limit.min(50)).map(link).collect::<Vec<_>>() }),
            ),
        }
    });
    import(&Carom::control(""), "--kutt", &kutt, "right")
        .expect(1)
        .says("119 links were created")
        .says("would be public");
}

#[test]
fn shlinks_rules_hold_for_the_visitors_that_they_held_for_there() {
    let shlink = stand_in(|path, _| {
        let rule = |url, kind, key, value| json!({ "longUrl": url, "conditions": [{ "type": kind, "matchKey": key, "matchValue": value }] });
        let rules = [
            rule("https://example.org/bare", "valueless-query-param", "app", ""),
            rule("https://example.org/es", "language", "", "es"),
        ];
        let link = json!({ "shortCode": "a", "longUrl": "https://example.org/", "forwardQuery": false, "hasRedirectRules": true });
        let page = json!({ "shortUrls": { "data": [link], "pagination": { "totalItems": 1 } } });
        (200, if path.ends_with("/redirect-rules") { json!({ "redirectRules": rules }) } else { page })
    });
    let server = Carom::serve("");
    import(&server, "--shlink", &shlink, "key").expect(0);
    for (query, languages, page) in [
        ("app", "en", "bare"),
        ("app=", "en", "bare"),
        ("app=1", "en", ""),
        ("", "en,es;q=0.9", "es"),
        ("", "en,es;q=0.8", ""),
    ] {
        let reply = server.ask(&format!("GET /a?{query}"), &[&format!("Accept-Language: {languages}")], "");
        assert_eq!(reply.location(), format!("https://example.org/{page}"), "{query} {languages}");
    }
}
