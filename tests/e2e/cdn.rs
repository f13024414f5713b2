//! Behind a CDN: shared caching, purges and its logs. The purge call and the logs follow Cloudflare's and CloudFront's references.

use std::fs;

use crate::support::*;

#[test]
fn a_cdn_may_keep_only_plain_redirects_and_is_told_of_each_change() {
    let cdn = Receiver::start(|_| (200, br#"{"success": true}"#.into()));
    let server = Carom::serve(&format!(
        "--shared-cache 10s --purge-url http://{}/purge_cache --purge-token secret",
        cdn.address
    ));
    server.alias("Menu");
    server.create(json!({ "alias": "strict", "url": "example.org", "strict": true }));
    server.create(json!({ "alias": "brief", "url": "example.org", "cache_seconds": 3 }));
    let kept = ["/Menu", "/Menu?x", "/strict", "/brief", "/none"]
        .map(|path| server.visit(path).header("cache-control").unwrap().to_owned());
    assert_eq!(
        kept,
        [
            "public, max-age=60, s-maxage=10",
            "private, max-age=60",
            "no-store",
            "public, max-age=3, s-maxage=3",
            "no-store"
        ]
    );

    let changes = [
        ("PATCH /v1/links/Menu", json!({ "url": "example.org" })),
        ("DELETE /v1/links/Menu", Value::Null),
        ("POST /v1/blocks", json!({ "host": "example.org", "reason": "x" })),
    ];
    for (count, (line, body)) in (1..).zip(changes) {
        assert!(server.api(line, body).status < 300);
        let call = cdn.await_calls(count).remove(count - 1);
        assert!(call.head.starts_with("POST /purge_cache ") && call.header("authorization") == Some("Bearer secret"));
        let files = serde_json::from_str::<Value>(&call.body).unwrap()["files"].take();
        assert_eq!(
            (&files[0], files.as_array().unwrap().len()),
            (&json!("https://s.example/Menu"), if count < 3 { 2 } else { 4 })
        );
    }
    assert_eq!(server.read("/v1/webhooks")["webhooks"], json!([]));
}

#[test]
fn each_domain_is_purged_in_its_own_zone_and_a_failing_zone_keeps_no_other_from_it() {
    let cdn = Receiver::start(|call| (if call.head.starts_with("POST /broken ") { 500 } else { 200 }, Vec::new()));
    let at = format!("http://{}", cdn.address);
    let control = Carom::control(&format!(
        "--purge-url {at}/main --purge-token common --purge-zone Go.example={at}/go,down.example={at}/broken --purge-zone-token go.example=own"
    ));
    let hosts = ["s.example", "go.example", "down.example", "sub.s.example"];
    for host in hosts {
        if host != hosts[0] {
            control.api("POST /v1/domains", json!({ "host": host })).json(201);
        }
        control.create(json!({ "alias": "a", "url": "example.org", "domain": host }));
    }
    // One transaction queues all four.
    control.api("POST /v1/blocks", json!({ "host": "example.org", "reason": "x" })).json(200);
    let describe = |call: &Call| {
        let files = serde_json::from_str::<Value>(&call.body).unwrap()["files"].take();
        format!("{} {} {files}", call.head.split(' ').nth(1).unwrap(), call.header("authorization").unwrap())
    };
    let mut calls: Vec<_> = cdn.await_calls(5).iter().map(describe).collect();
    calls.sort();
    assert_eq!(
        calls,
        [
            r#"/broken Bearer common ["https://down.example/a"]"#,
            r#"/broken Bearer common ["https://down.example/a"]"#,
            r#"/go Bearer own ["https://go.example/a"]"#,
            r#"/main Bearer common ["https://s.example/a"]"#,
            r#"/main Bearer common ["https://sub.s.example/a"]"#,
        ]
    );
    control.await_log("has not purged 1 links of down.example");

    for (options, words) in [
        (format!("--purge-zone {at}"), "HOST=URL"),
        (format!("--purge-zone go.example={at}"), "needs --purge-token"),
        (format!("--purge-zone go.example={at},GO.example={at} --purge-token t"), "twice"),
        (format!("--purge-zone go.example={at} --purge-zone-token hunter2"), "HOST=TOKEN"),
        ("--purge-zone-token go.example=hunter2".into(), "has no --purge-zone"),
    ] {
        assert!(
            !Output::of(&mut Carom::new_control(&options).command()).expect(2).says(words).stderr.contains("hunter2")
        );
    }
}

#[test]
fn only_what_a_cdns_cache_answered_is_counted_and_only_once() {
    let control = Carom::control("");
    control.alias("café");
    let now = jiff::Timestamp::now();
    let cloudflare = |(ray, (cache, method, status)): (usize, (&str, &str, u16))| {
        let line = json!({
            "RayID": format!("8f{ray}"), "CacheCacheStatus": cache, "ClientRequestMethod": method, "EdgeResponseStatus": status,
            "ClientRequestHost": "s.example", "ClientRequestURI": "/caf%C3%A9", "ClientIP": "203.0.113.9", "ClientCountry": "de",
            "ClientRequestUserAgent": &BROWSER[12..], "ClientRequestReferer": "https://news.example/a", "EdgeStartTimestamp": now.as_nanosecond() as i64,
        });
        format!("{line}\n")
    };
    let requests = [
        ("hit", "GET", 302),
        ("miss", "GET", 302),
        ("expired", "GET", 302),
        ("hit", "HEAD", 302),
        ("hit", "GET", 404),
        ("stale", "GET", 302),
    ];
    fs::write(control.path("cloudflare"), requests.into_iter().enumerate().map(cloudflare).collect::<String>())
        .unwrap();
    let columns = "date time c-ip cs-method cs-uri-stem sc-status cs(Referer) cs(User-Agent) x-edge-request-id x-host-header x-edge-response-result-type";
    let cloudfront = |id: usize| {
        let (time, agent, result) =
            (now.strftime("%F\t%T"), BROWSER[12..].replace(' ', "%20"), ["Hit", "Miss", "RefreshHit"][id % 3]);
        format!("{time}\t2001:db8::1\tGET\t/caf%25C3%25A9\t302\t-\t{agent}\tid{id}==\ts.example\t{result}\n")
    };
    // Long enough to be sent in parts.
    fs::write(
        control.path("cloudfront"),
        format!("#Version: 1.0\n#Fields: {columns}\n{}", (0..9000).map(cloudfront).collect::<String>()),
    )
    .unwrap();

    let ingest = || control.cli(&["clicks", "ingest", "cloudflare", "cloudfront", "--json"]).expect(0).json();
    assert_eq!(ingest(), json!({ "counted": 3002, "repeated": 0, "skipped": 6004, "refused": 0 }));
    assert_eq!(ingest()["repeated"], 3002);
    let stats = control.read("/v1/links/caf%C3%A9/stats");
    assert_eq!(
        (&stats["clicks"], &stats["uniques"], listed(&stats["countries"])),
        (&json!(3002), &json!(2), "unknown=3000 DE=2".into())
    );
    fs::write(control.path("thin"), r#"{"RayID": "1", "ClientIP": "203.0.113.9"}"#).unwrap();
    control.cli(&["clicks", "ingest", "thin"]).expect(1).says("line 1: CacheCacheStatus: is missing");
}
