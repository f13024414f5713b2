//! Links and the dashboard beneath paths of someone's own site, and what a domain can be set to do.

use crate::support::*;

/// A server at `/s` and `/admin`, and one of the recipes in `deploy/proxy/` with its addresses.
pub fn beneath_paths(recipe: &str) -> (Carom, String) {
    let server =
        Carom::new_serve("--dashboard-path /admin --trusted-proxies 127.0.0.1 --api-trusted-proxies 127.0.0.1");
    let server = server.with("--base-url", "https://example.com/s").started();
    let recipe = std::fs::read_to_string(format!("{}/deploy/proxy/{recipe}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let recipe = recipe
        .replace("127.0.0.1:8080", &server.address().to_string())
        .replace("127.0.0.1:8081", &server.api_address().to_string());
    (server, recipe)
}

#[test]
fn the_recipes_for_nginx_and_caddy_serve_links_and_the_api_beneath_their_paths() {
    for (name, start) in [("nginx.conf", Proxy::nginx as fn(&str) -> Proxy), ("Caddyfile", Proxy::caddy)] {
        let (server, recipe) = beneath_paths(name);
        let (proxy, key) = (start(&recipe), format!("Authorization: Bearer {KEY}"));
        let get = |path: &str| request(proxy.address, &format!("GET {path}"), &[BROWSER], "").unwrap();
        let long = format!("https://example.com/sale?{}", "x".repeat(30_000));
        let body = json!({ "url": long, "alias": "a/b" }).to_string();
        let made = request(proxy.address, "POST /admin/v1/links", &[&key], &body).unwrap();
        assert_eq!(made.json(201)["short_url"], "https://example.com/s/a/b");
        let explained = request(proxy.address, "GET /admin/v1/explain?url=/s/a/b", &[&key], "").unwrap();
        assert_eq!(explained.json(200)["status"], 302);
        assert_eq!(
            request(proxy.address, &format!("GET {}", made.location()), &[&key], "").unwrap().status,
            200,
            "{name}"
        );
        assert!(get("/s/a/b").location() == long && server.visit("/a/b").location() == long, "{name}");
        assert!(get("/s/a/b+").body.contains("href=\"/s/.well-known/report?a%2Fb\""));
        let statuses = ["/s/.well-known/report?a%2Fb", "/s/none", "/admin/", "/admin/metrics", "/admin/feed/changes"]
            .map(|path| get(path).status);
        assert_eq!(statuses, [200, 404, 200, 404, 404], "{name}");
        server.api("POST /v1/links", json!({ "url": "https://example.com/s/none" })).problem(422, "loop");
        server.await_clicks("a%2Fb", 2);
        server.cli(&["links", "revoke", "https://example.com/s/a/b"]).expect(0);
        assert!(server.cli(&["dashboard"]).expect(0).stdout.contains("/admin/sign-in/"));
    }
}

#[test]
fn a_domain_answers_with_www_passes_an_unknown_path_on_and_allows_other_origins() {
    let (options, _certificates) = secure_options();
    let server = Carom::serve(&options);
    let flags = ["--www", "--cors", "--not-found-url", "https://example.com/find?q={path}"];
    server.cli(&[&["domains", "add", "bücher.example"][..], &flags].concat()).expect(0);
    assert!(server.cli(&["domains"]).expect(0).stdout.contains("bücher.example"));
    server.create(json!({ "url": "https://example.com/b", "alias": "book", "domain": "bücher.example" }));
    let ask = |line: &str| server.ask(line, &["Host: www.xn--bcher-kva.example", BROWSER], "");
    assert_eq!(ask("GET /book").location(), "https://example.com/b");
    assert_eq!(ask("GET /a&b=c/d%20e?secret").location(), "https://example.com/find?q=a%26b%3Dc/d%20e");
    for reply in [ask("GET /book"), ask("OPTIONS /book")] {
        assert!(reply.status < 400 && reply.header("access-control-allow-origin") == Some("*"));
    }
    assert_eq!(server.visit("/book").header("access-control-allow-origin"), None);
    for (change, cause) in [
        (json!({ "not_found_url": "https://example.com{path}" }), "after the slash"),
        (json!({ "root_url": "https://www.bücher.example/" }), "loop"),
    ] {
        server.api("PATCH /v1/domains/xn--bcher-kva.example", change).problem(422, cause);
    }
    server.create(json!({ "url": "https://www.s.example/menu", "alias": "menu" }));
    server.api("PATCH /v1/domains/s.example", json!({ "www": true })).problem(422, "the link 'menu' loop");
    server.api("PATCH /v1/links/menu", json!({ "url": "https://example.com/menu" })).json(200);
    server.api("PATCH /v1/domains/s.example", json!({ "cors": true, "www": true })).json(200);
    for protocol in PROTOCOLS {
        assert_eq!(
            server.visitor(protocol).ask("GET /none", &[], b"").header("access-control-allow-origin"),
            Some("*"),
            "{protocol}"
        );
    }
}
