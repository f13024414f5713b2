//! Domains: their namespaces, their own pages and their files.

use std::fs;

use crate::support::*;

#[test]
fn each_domain_is_a_namespace_which_an_edge_keeps_through_a_restart() {
    let mut control = Carom::control("");
    let mut edge = control.edge("one", "");
    control.cli(&["domains", "add", "Bücher.example"]).expect(0).says("1/1");
    let host = "xn--bcher-kva.example";
    control.alias("menu");
    let made =
        control.cli(&["shorten", "example.org/books", "--alias", "menu", "--domain", "bücher.example"]).expect(0);
    assert_eq!(made.stdout.trim(), format!("https://{host}/menu"));
    control.api("POST /v1/links", json!({ "url": format!("https://{host}/none") })).problem(422, "url");
    control.api("POST /v1/links", json!({ "url": "example.org", "domain": "other.example" })).problem(422, "domain");
    assert_eq!(control.read(&format!("/v1/links?domain={host}"))["links"].as_array().unwrap().len(), 1);
    control.cli(&["links", "edit", made.stdout.trim(), "--title", "Books"]).expect(0);

    control.stop();
    edge.kill();
    edge.start();
    let location = |host: &str| edge.ask("GET /menu", &[BROWSER, &format!("Host: {host}")], "").location().to_owned();
    assert_eq!([host, "XN--BCHER-KVA.example.:443"].map(location), ["https://example.org/books"; 2]);
    assert_eq!(["s.example", "unknown.example"].map(location), ["https://example.com/menu"; 2]);
    control.start();
    eventually("the clicks are counted", || control.read(&format!("/v1/stats?domain={host}"))["clicks"] == 2);
    control.cli(&["links", "revoke", "menu", "--domain", host]).expect(0);
    assert_eq!(edge.status_of("menu"), 302);
    control.api(&format!("DELETE /v1/domains/{host}"), Value::Null).problem(409, "has links");
}

#[test]
fn a_domain_has_pages_and_files_of_its_own_until_they_are_removed() {
    let server = Carom::serve("");
    assert_eq!(server.visit("/robots.txt").body, "User-agent: *\nDisallow:\n");
    fs::write(server.path("robots"), "User-agent: *\nDisallow: /\n").unwrap();
    fs::write(server.path("apple"), r#"{"applinks": {"details": []}}"#).unwrap();
    fs::write(server.path("android"), r#"[{"relation": []}]"#).unwrap();
    let edit = "domains edit s.example --root-url example.org/home --not-found-url example.org/lost --expired-url example.org/late \
        --robots-txt robots --apple-app-site-association apple --assetlinks android";
    server.cli(&edit.split_whitespace().collect::<Vec<_>>()).expect(0);
    ["gone", "old"].into_iter().for_each(|alias| server.alias(alias));
    server.revoke("gone");
    server.api("PATCH /v1/links/old", json!({ "expires_at": "2001-01-01T00:00:00Z" })).json(200);
    for (path, page) in [("/", "home"), ("/none", "lost"), ("/old", "late")] {
        let reply = server.visit(path);
        assert_eq!((reply.status, reply.header("cache-control")), (302, Some("no-store")));
        assert_eq!(reply.location(), format!("https://example.org/{page}"));
    }
    assert_eq!(server.status_of("gone"), 410);
    assert!(server.visit("/robots.txt").body.ends_with("Disallow: /\n"));
    for (name, content) in [
        ("apple-app-site-association", json!({ "applinks": { "details": [] } })),
        ("assetlinks.json", json!([{ "relation": [] }])),
    ] {
        let reply = server.visit(&format!("/.well-known/{name}"));
        assert_eq!((reply.json(200), reply.header("content-type")), (content, Some("application/json")));
    }
    assert_eq!(server.metric("clicks_served_total"), 0.0);
    server.api("PATCH /v1/domains/s.example", json!({ "assetlinks": [[null]] })).problem(422, "assetlinks");
    server.cli(&["domains", "edit", "s.example", "--not-found-url", "", "--assetlinks", ""]).expect(0);
    assert_eq!(["", "none", ".well-known/assetlinks.json"].map(|path| server.status_of(path)), [302, 404, 404]);
}

#[test]
fn only_an_admin_changes_domains_and_a_bad_one_is_refused() {
    let control = Carom::control("");
    let member = control.key("ann", "member");
    control.api_as(&member, "POST /v1/domains", &[], json!({ "host": "go.example" })).problem(403, "admin");
    for (body, status, words) in [
        (json!({ "host": "https://go.example" }), 422, "host"),
        (json!({ "host": "S.example" }), 409, "in use"),
        (json!({ "host": "go.example", "not_found_url": "https://go.example/x" }), 422, "not_found_url"),
        (json!({ "host": "go.example", "robots_txt": "#".repeat(20_000) }), 422, "16 KiB"),
    ] {
        control.api("POST /v1/domains", body).problem(status, words);
    }
    control.cli(&["domains", "add", "go.example"]).expect(0);
    assert_eq!(
        control.api_as(&member, "GET /v1/domains", &[], Value::Null).json(200)["domains"][1]["host"],
        "go.example"
    );
    control.cli(&["domains", "delete", "go.example"]).expect(0);
    control.cli(&["domains", "delete", "s.example"]).expect(1).says("default domain");
}
