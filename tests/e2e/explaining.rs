//! Finding out why: the access log, `carom explain` and `carom check`.

use std::fs;

use crate::support::*;

#[test]
fn the_access_log_gives_each_answers_reason_and_no_address_or_query() {
    let mut server = Carom::serve("--access-log access.log");
    server.create(json!({ "alias": "menu", "url": "https://example.com/menu", "forward_query": true }));
    server.ask("GET /Menu?signature=secret", &["User-Agent: a \"b\"", "Referer: https://news.example/secret"], "");
    server.visit("/none");
    server.stop();
    let log = fs::read_to_string(server.path("access.log")).unwrap();
    assert!(
        log.contains(r#"status=302 reason="link" method="GET""#) && log.contains(r#"status=404 reason="not_found""#),
        "{log}"
    );
    assert!(log.contains(r#"path="/Menu" code="menu" location="https://example.com/menu" referrer="news.example" user_agent="a \"b\"""#), "{log}");
    assert!(!log.contains("secret") && !log.contains("address"), "{log}");

    let mut edge = Carom::standalone(
        "code,url\na,example.com",
        "--access-log log.jsonl --access-log-sample 4 --access-log-addresses",
    );
    let port = edge.address().to_string();
    edge.stop();
    let mut edge = edge.with("--listen", &port).with("--log-format", "json").started();
    (0..400).for_each(|_| drop(request(port.parse().unwrap(), "GET /a", &[], "").unwrap()));
    edge.stop();
    let parsed = |text: String| text.lines().map(|line| serde_json::from_str(line).unwrap()).collect::<Vec<Value>>();
    let lines = parsed(fs::read_to_string(edge.path("log.jsonl")).unwrap());
    assert!(
        (40..180).contains(&lines.len()) && lines[0]["address"] == "127.0.0.1" && lines[0]["status"] == 302,
        "{lines:?}"
    );
    assert!(parsed(edge.log()).iter().all(|line| line["level"].is_string()));
}

#[test]
fn explain_agrees_with_the_edge_names_the_rule_and_spends_nothing() {
    let server = Carom::serve("");
    let rule = |condition: Value| json!({ "if": condition, "url": "https://example.com/other" });
    let rules = [rule(json!({ "country": "FR" })), rule(json!({ "language": "de" }))];
    server.create(json!({ "alias": "app", "url": "https://example.com/app", "rules": rules, "forward_path": true, "forward_query": true, "strict": true }));
    server.create(json!({ "alias": "once", "url": "https://example.com/once", "max_visits": 1 }));
    server.create(json!({ "alias": "locked", "url": "https://example.com/l", "password": "x" }));
    server.alias("gone");
    server.revoke("gone");
    let said = server.cli(&["explain", "https://s.example/APP/x?y=1", "-H", "Accept-Language: de"]).expect(0).stdout;
    assert_eq!(said, "302 https://example.com/other/x?y=1\nThe link app answers by its rule 2.\n");
    assert!(server.cli(&["explain", "once"]).expect(0).stdout.contains("would spend a visit"));
    assert_eq!(server.read("/v1/links/once")["visits"], 0);
    for path in ["/app", "/app+", "/app.", "/once", "/once", "/locked", "/gone", "/none", "/robots.txt", "/"] {
        let (said, real) = (server.cli(&["explain", path, "--json"]).expect(0).json(), server.visit(path));
        assert_eq!(
            (&said["status"], said["location"].as_str()),
            (&real.status.into(), real.header("location")),
            "{path}"
        );
    }
    server.cli(&["explain", "https://example.org/app"]).expect(1).says("not on a domain");
    server
        .api_as(&server.key("ann", "member"), "GET /v1/explain?url=app", &[], Value::Null)
        .problem(404, "no link of yours");
}

#[test]
fn check_names_each_setting_that_would_fail_and_makes_no_file() {
    let (control, folder) = (Carom::control(""), tempfile::tempdir().unwrap());
    let check = |options: &str| {
        let data = ["check", "--data-dir", folder.path().to_str().unwrap()];
        carom(&data.into_iter().chain(options.split_whitespace()).collect::<Vec<_>>())
    };
    check(&format!("--access-log {}/access.log", folder.path().display())).expect(0);
    assert!(check("--access-log /nonexistent/access.log").expect(1).stdout.contains("FAILED  --access-log"));
    check("--hsts 1d").expect(2).says("needs --tls-listen");
    check(&format!("--control http://{} --edge-token {TOKEN}", control.api_address())).expect(0);
    let wrong = check(&format!("--control http://{} --edge-token other --geoip none.mmdb", control.api_address()))
        .expect(1)
        .says("2 checks");
    assert!(
        wrong.stdout.contains("token is wrong") && wrong.stdout.contains("FAILED  --geoip none.mmdb"),
        "{}",
        wrong.stdout
    );
    let down = check(&format!("--store postgres://carom:secret@127.0.0.1:{}/carom", free_port())).expect(1);
    assert!(down.stdout.contains("FAILED  --store") && !down.stdout.contains("secret"), "{}", down.stdout);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[test]
#[ignore = "make test-cluster"]
fn check_reaches_every_engine() {
    let names = [
        ("postgres", "--store"),
        ("etcd", "--id-leases"),
        ("tansu", "--kafka"),
        ("clickhouse", "--clickhouse"),
        ("minio", "--object-store"),
        ("redis", "--cache"),
        #[cfg(feature = "dynamodb")]
        ("dynalite", "--links"),
    ];
    let engines = names.map(|(name, _)| Engine::start(name));
    let flags: Vec<_> =
        names.iter().zip(&engines).map(|((_, flag), engine)| format!("{flag}={}", engine.url())).collect();
    let arguments: Vec<_> =
        ["check", "--data-dir", "/nonexistent"].into_iter().chain(flags.iter().map(String::as_str)).collect();
    assert_eq!(carom(&arguments).expect(0).stdout.matches("ok      --").count(), names.len());
    drop(engines);
    carom(&arguments).expect(1).says(&format!("{} checks failed", names.len()));
}
