//! Blocks in bulk, reports and flags, rate limits, and the operator's words.

use crate::support::*;

#[test]
fn one_call_blocks_all_links_of_an_owner_or_to_a_host_with_a_receipt() {
    let control = Carom::control("");
    let (edge, key) = (control.edge("one", ""), control.key("spammer", "member"));
    control
        .api_as(
            &key,
            "POST /v1/batch",
            &[],
            json!({ "links": vec![json!({ "url": "example.org", "reuse": false }); 2500] }),
        )
        .json(200);
    control.api_as(&key, "POST /v1/blocks", &[], json!({ "owner": "admin", "reason": "x" })).problem(403, "admin");
    let theirs = control.read("/v1/links?limit=1")["links"][0]["code"].as_str().unwrap().to_owned();
    let [bad, near] = ["a.bad.example/x", "notbad.example"].map(|url| control.create(json!({ "url": url })));

    let reply = control.api("POST /v1/blocks", json!({ "owner": "spammer", "reason": "spam" }));
    assert_eq!((reply.json(200), reply.receipt()), (json!({ "blocked": 2500 }), ("1/1", None)));
    assert_eq!([&theirs, &bad].map(|code| edge.status_of(code)), [403, 302]);
    control.cli(&["abuse", "block", "--host", "Bad.example", "--reason", "phishing"]).expect(0).says("blocked: 1. 1/1");
    assert_eq!([&bad, &near].map(|code| edge.status_of(code)), [403, 302]);
    control.api("POST /v1/blocks", json!({ "reason": "all" })).problem(422, "owner or a host");
    control.api("POST /v1/blocks", json!({ "host": "example", "reason": "all" })).problem(422, "host");
}

#[test]
fn a_visitors_report_waits_until_it_is_dismissed_or_its_link_is_blocked() {
    let server = Carom::serve("");
    ["café", "other"].into_iter().for_each(|alias| server.alias(alias));
    let preview = server.visit("/caf%C3%A9+").body;
    let form = preview.split('"').find(|part| part.starts_with("/.well-known/report")).unwrap();
    assert!(server.visit(form).body.contains("<textarea name=reason"));
    let report =
        |path: &str, reason: &str| server.ask(&format!("POST {path}"), &[BROWSER], &format!("reason={reason}")).status;
    assert_eq!(
        [report(form, "%3Cb%3Escam%1B%0A!"), report(form, "again"), report("/.well-known/report?other", "x")],
        [200; 3]
    );
    let queue = server.cli(&["abuse", "--json"]).expect(0).json()["reports"].take();
    assert_eq!(
        (&queue[1]["link"]["code"], &queue[1]["count"], &queue[1]["reasons"]),
        (&json!("café"), &json!(2), &json!(["<b>scam !", "again"]))
    );

    server.cli(&["abuse", "dismiss", queue[0]["id"].as_str().unwrap()]).expect(0);
    server.cli(&["links", "block", "café", "--reason", "scam"]).expect(0);
    server.cli(&["abuse"]).expect(0).says("No report");
    assert!((0..10).any(|_| report("/.well-known/report?none", "x") == 429));
    server.api_as(&server.key("ann", "member"), "GET /v1/reports", &[], Value::Null).problem(403, "admin");
}

#[test]
fn a_burst_from_one_site_flags_a_link_and_one_from_many_does_not() {
    let server = Carom::serve("--flag-clicks 50");
    ["popular", "spam"].into_iter().for_each(|alias| server.alias(alias));
    (0..100)
        .for_each(|n| _ = server.ask("GET /popular", &[BROWSER, &format!("Referer: https://{}.example/", n % 10)], ""));
    (0..60).for_each(|_| _ = server.ask("GET /spam", &[BROWSER, "Referer: https://forum.example/"], ""));
    eventually("it is flagged", || server.read("/v1/reports")["reports"] != json!([]));
    let queue = server.read("/v1/reports")["reports"].take();
    assert_eq!(
        (&queue[0]["kind"], &queue[0]["link"]["code"], &queue[1]),
        (&json!("flag"), &json!("spam"), &Value::Null)
    );
    assert!(queue[0]["reasons"][0].as_str().unwrap().ends_with("from forum.example"));
    assert_eq!(server.status_of("spam"), 302);
}

#[test]
fn creation_is_limited_by_key_and_by_address_but_not_for_an_admin() {
    let control = Carom::control("--creates-per-key 2 --creates-per-address 3 --api-trusted-proxies 127.0.0.1");
    let keys = [(); 2].map(|()| control.key("ann", "member"));
    let create = |key: &str, from: u8| {
        control.api_as(
            key,
            "POST /v1/links",
            &[&format!("X-Forwarded-For: 10.0.0.{from}:4711")],
            json!({ "url": "example.org", "reuse": false }),
        )
    };
    assert_eq!([&keys[0], &keys[0], &keys[1]].map(|key| create(key, 1).status), [201; 3]);
    create(&keys[1], 1).problem(429, "this address");
    let refused = create(&keys[0], 2);
    refused.problem(429, "this key");
    assert!((1..=30).contains(&refused.header("retry-after").unwrap().parse::<u32>().unwrap()));
    assert_eq!([create(&keys[1], 2).status, create(KEY, 1).status], [201; 2]);
}

#[test]
fn the_limit_holds_for_requests_that_come_at_once_and_spares_a_retry() {
    let control = Carom::control("--creates-per-key 3");
    let key = control.key("ann", "member");
    let create = |n: usize| {
        control
            .api_as(
                &key,
                "POST /v1/links",
                &[&format!("Idempotency-Key: {n}")],
                json!({ "url": "example.org", "password": "slow" }),
            )
            .status
    };
    let statuses = race(12, create);
    assert_eq!(statuses.iter().filter(|&&status| status == 201).count(), 3);
    assert_eq!((0..12).map(create).collect::<Vec<_>>(), statuses);
}

#[test]
fn wrong_keys_lock_an_address_out_but_not_who_is_signed_in_there() {
    let control = Carom::control("--failed-sign-ins 3");
    let unused = control.key("ann", "member");
    let list = |key: &str, n: u8| {
        control.api_as(key, "GET /v1/links", &[&format!("X-Forwarded-For: 10.0.0.{n}")], Value::Null)
    };
    assert_eq!([1, 2, 3, 4].map(|n| list("guess", n).status), [401, 401, 401, 429]);
    assert!(list(&unused, 5).header("retry-after").is_some());
    assert_eq!(list(KEY, 6).status, 200);
}

#[test]
fn the_operators_words_are_kept_out_of_aliases_in_any_disguise() {
    let control = Carom::control("--reserved-words Billing,jobs --forbidden-words paypal");
    for (alias, words) in
        [("billing", "reserved"), ("JOBS/now", "reserved"), ("my-paypa1-help", "forbidden word 'paypal'")]
    {
        control.api("POST /v1/links", json!({ "url": "example.org", "alias": alias })).problem(422, words);
    }
    control.alias("billing-faq");
}
