//! Imports and exports.

use std::fs;

use crate::support::*;

pub fn import(server: &Carom, text: &str, options: &str) -> Output {
    fs::write(server.path("links.csv"), text).unwrap();
    server.cli(&["import", "links.csv"].into_iter().chain(options.split_whitespace()).collect::<Vec<_>>())
}

fn sequence(server: &Carom) -> Value {
    server.read("/v1/fleet")["sequence"].take()
}

#[test]
fn imported_links_redirect_with_their_codes_and_a_second_run_changes_nothing() {
    let server = Carom::serve("");
    let file = "code,url,created_at,clicks,tags,expires_at\nnew,example.org/n,2024-01-01,7,a\napi,example.org/a,2020-01-01,5,\nAPI,example.org/b,2021-01-01,,,2022-01-01\n";
    import(&server, file, "--dry-run").expect(0).says("3 links would be created");
    assert_eq!(server.status_of("api"), 404);
    import(&server, file, "--owner ann").expect(0).says("3 links were created");
    assert_eq!(["api", "API", "Api"].map(|code| server.status_of(code)), [302, 410, 404]);
    eventually("the click is counted", || server.read("/v1/links/api")["clicks"] == 6);
    let stats = ["/v1/links/api/stats", "/v1/stats?owner=ann", "/v1/stats?tag=a"].map(|path| server.read(path));
    assert_eq!(stats.map(|stats| format!("{}+{}", stats["clicks"], stats["imported_clicks"])), ["1+5", "1+12", "0+7"]);
    assert_eq!(listed(&server.read("/v1/links?owner=ann")["links"]), "new=7 API=0 api=6", "newest first");

    let before = sequence(&server);
    import(&server, file, "--owner ann --update").expect(0).says("0 updated and 3 left");
    import(&server, file, "--owner bob --update").expect(1).says("another owner");
    assert_eq!(sequence(&server), before);
}

#[test]
fn only_update_brings_changes_across_and_it_neither_revives_nor_overwrites() {
    let server = Carom::serve("");
    server.alias("mine");
    import(&server, "code,url,clicks\na,example.org/1,1\nb,example.org/1,1\ngone,example.org/1,1", "").expect(0);
    server.api("PATCH /v1/links/a", json!({ "title": "Kept" })).json(200);
    server.revoke("gone");
    let later = "code,url,clicks\na,example.org/2,9\nb,example.org/1,2\ngone,example.org/1,1\nmine,example.org/2,1\nMINE,example.org/2,1\nc,example.org/3,0";
    import(&server, later, "")
        .expect(1)
        .says("line 2: code: conflicts with an earlier import")
        .says("1 have other clicks");
    assert_eq!(server.visit("/a").location(), "https://example.org/1");

    let summary = import(&server, later, "--update --json")
        .expect(1)
        .says("line 5: code: conflicts with a link that was made here")
        .json();
    assert_eq!(
        ["created", "updated", "unchanged", "rejected"].map(|name| summary[name].as_u64().unwrap()),
        [0, 2, 2, 2]
    );
    assert_eq!(
        (server.read("/v1/links/a")["title"].take(), server.read("/v1/stats")["imported_clicks"].take()),
        (json!("Kept"), json!(12))
    );
    assert_eq!(
        ["/a", "/mine"].map(|path| server.visit(path).location().to_owned()),
        ["https://example.org/2", "https://example.com/mine"]
    );
    assert_eq!(server.status_of("gone"), 410);
}

#[test]
fn rejects_are_in_a_file_that_can_be_mended_and_imported() {
    let server = Carom::new(&format!("control --api-listen 127.0.0.1:0 --admin-key {KEY} --blocklist list"));
    fs::write(server.path("list"), "bad.example").unwrap();
    let server = server.started();
    let file = "keyword,url,title\nok,example.org,\n-x,https://bad.example/a;=1,=SUM(A1)\nz,ftp://example.org,\n";
    import(&server, file, "")
        .expect(1)
        .says("line 3: url: is on this server's blocklist (-x)")
        .says("line 4: url")
        .says("links.csv.rejects.csv");
    let rejects = fs::read_to_string(server.path("links.csv.rejects.csv")).unwrap();
    assert!(
        rejects.starts_with("\"line\",\"cause\",\"code\",\"url\",\"title\"\r\n3,") && rejects.contains("\"'=SUM"),
        "{rejects}"
    );
    import(&server, &rejects.replace("bad.ex", "good.ex").replace("ftp:", "http:"), "")
        .expect(0)
        .says("2 links were created");
    let link = server.read("/v1/links/-x");
    assert_eq!((&link["url"], &link["title"]), (&json!("https://good.example/a;=1"), &json!("=SUM(A1)")));
}

#[test]
fn a_rows_host_picks_its_domain_and_unknown_hosts_have_to_be_settled() {
    let control = Carom::control("");
    control.cli(&["domains", "add", "go.example"]).expect(0);
    let file = |hosts: &[&str]| {
        hosts.iter().enumerate().fold("short_url,long_url".to_owned(), |file, (n, host)| {
            format!("{file}\n{host}/{}{n},example.org", hosts.len())
        })
    };
    import(&control, &file(&["GO.example", "bit.ly"]), "").expect(0).says("printed with bit.ly");
    let (several, before) = (file(&["go.example", "a.example", "b.example"]), sequence(&control));
    import(&control, &several, "").expect(1).says("--create-domains").says("--domain");
    import(&control, &several, "--domain c.example").expect(1).says("not a domain");
    import(&control, &several, "--create-domains --dry-run").expect(0).says("a.example would become a domain");
    assert_eq!(sequence(&control), before);
    import(&control, &several, "--create-domains").expect(0);
    import(&control, &file(&["x.example", "y.example", "s.example", "z.example"]), "--domain go.example").expect(0);
    let links = control.read("/v1/links")["links"].take();
    let places: Vec<_> = links
        .as_array()
        .unwrap()
        .iter()
        .rev()
        .map(|link| link["short_url"].as_str().unwrap()[8..].replace(".example", ""))
        .collect();
    assert_eq!(places.join(" "), "go/20 s/21 go/30 a/31 b/32 go/40 go/41 s/42 go/43");
}

#[test]
fn a_list_of_addresses_gets_codes_once() {
    let server = Carom::serve("");
    let made = import(&server, "example.org/1\nexample.org/2\n", "").expect(0).stdout;
    let (short, url) = made.lines().nth(1).unwrap().split_once('\t').unwrap();
    assert_eq!((server.visit(&short["https://s.example".len()..]).location(), url), (url, "https://example.org/2"));
    assert_eq!(
        import(&server, "url,title\nexample.org/1,One\nexample.org/2,Two\n", "").expect(0).says("2 left").stdout,
        made
    );
}

#[test]
fn json_lines_that_are_exported_and_imported_give_the_same_links() {
    let (old, new) = (Carom::serve(""), Carom::serve(""));
    old.cli(&["domains", "add", "go.example"]).expect(0);
    let rules = json!([{ "if": { "language": ["es"], "after": "2020-01-01T00:00:00Z" }, "url": "example.org/es" }]);
    for link in [
        json!({ "alias": "Café/1", "url": "example.org/a;-1", "title": "=1+1", "tags": ["a,b", "c"], "rules": rules, "split": [{ "url": "example.org/s", "weight": 2 }] }),
        json!({ "alias": "vault", "url": "example.org/v", "password": "open", "max_visits": 2, "strict": true, "pinned": true }),
        json!({ "alias": "vault", "domain": "go.example", "url": "example.org/g", "redirect_status": 308, "forward_path": true, "starts_at": "2999-01-01T00:00:00Z" }),
        json!({ "alias": "bad", "url": "example.org/b", "cache_seconds": 0, "ttl_seconds": 9999 }),
    ] {
        old.api_as(&old.key("ann", "member"), "POST /v1/links", &[], link).json(201);
    }
    old.create_many(1500);
    old.revoke("bad");
    old.cli(&["links", "block", "bad", "--reason", "spam"]).expect(0);
    let open = |server: &Carom| server.ask("POST /vault", &[BROWSER], "password=open").status;
    assert_eq!(open(&old), 303);
    old.await_clicks("vault", 1);

    let (jsonl, csv) = (new.path("all.jsonl"), new.path("all.csv"));
    [&jsonl, &csv].into_iter().for_each(|path| _ = old.cli(&["export", "--output", path.to_str().unwrap()]).expect(0));
    old.cli(&["import", "--update", jsonl.to_str().unwrap()]).expect(0).says("1504 left");
    old.cli(&["import", "--update", csv.to_str().unwrap()]).expect(1).says("line 3: password").says("1503 left");
    new.cli(&["import", "all.jsonl", "--create-domains"]).expect(0);
    let links = |server: &Carom| {
        let lines = server.cli(&["export", "--format", "jsonl"]).expect(0).stdout;
        lines
            .lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap())
            .map(|mut link| (link["imported_clicks"].take(), link).1)
            .collect::<Vec<_>>()
    };
    assert!(links(&old) == links(&new) && links(&new).len() == 1504);
    assert_eq!([open(&new), open(&new)], [303, 410]);
    assert!(fs::read_to_string(csv).unwrap().contains("\"'=1+1\""));
    let viewed = old.cli(&["export", "--format", "jsonl", "--api-key", &old.key("ann", "viewer")]).expect(0).stdout;
    assert!(viewed.lines().count() == 4 && !viewed.contains("argon"));
}

#[test]
fn the_api_takes_a_file_as_its_body_and_holds_a_member_to_their_own_links() {
    let control = Carom::control("");
    let post = |control: &Carom, key: &str, query: &str, file: &str| {
        request(
            control.api_address(),
            &format!("POST /v1/imports?{query}"),
            &[&format!("Authorization: Bearer {key}")],
            file,
        )
        .unwrap()
    };
    let (ann, file) = (control.key("ann", "member"), "code,url,owner\na,example.org,bob\nb,nonsense,bob");
    for query in ["owner=bob", "create_domains=true"] {
        post(&control, &ann, query, file).problem(403, "admin");
    }
    post(&control, &control.key("ann", "viewer"), "", file).problem(403, "viewer");
    post(&control, &ann, "", "a,b\n1,2").problem(422, "no header");
    post(&control, &ann, "", &"example.org\n".repeat(10_001)).problem(422, "more than 10000 rows");
    let reply = post(&control, &ann, "list=5", file).json(200);
    assert_eq!(
        json!([reply["created"], reply["links"][0]["owner"], reply["rejects"][0]["line"]]),
        json!([1, "ann", 3])
    );
    let strict = Carom::control("--imports admins");
    post(&strict, &strict.key("ann", "member"), "", file).problem(403, "admin");
}

#[test]
fn a_large_file_goes_in_whole_with_its_newest_links_on_top() {
    let control = Carom::control("");
    let rows: String =
        (0..25_000u64).map(|n| format!("{:x},example.org/{n},{}\n", n * 7919 % 25_013, 1_700_000_000 - n)).collect();
    import(&control, &format!("code,url,created\n{rows}0,example.org/again,"), "")
        .expect(1)
        .says("25000 links were created")
        .says("line 25002");
    assert_eq!(listed(&control.read("/v1/links?limit=2")["links"]), "0=0 1eef=0");
}

#[test]
fn a_dry_run_needs_no_server_and_the_cli_has_completions_and_a_man_page() {
    let folder = Carom::new("");
    let output =
        import(&folder, "code,url\na,example.org\nb,example.org", "--dry-run --json").expect(0).says("No server");
    assert_eq!(
        output
            .stdout
            .lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap()["code"].take())
            .collect::<Vec<_>>(),
        ["a", "b"]
    );

    fs::write(folder.path("completions"), carom(&["completions", "bash"]).expect(0).stdout).unwrap();
    let script =
        "source completions; COMP_WORDS=(carom import --dry); COMP_CWORD=2; _carom carom --dry import; echo $COMPREPLY";
    assert_eq!(run_tool(tool("bash", &["-c", script]).current_dir(&folder.directory)), "--dry-run\n");
    folder.cli(&["man", "--output", "man"]).expect(0);
    assert!(fs::read_to_string(folder.path("man/carom-links-revoke.1")).unwrap().contains("Stop a link everywhere"));
    assert!(carom(&["man"]).expect(0).stdout.contains(".TH carom 1"));
}

#[test]
fn a_file_with_too_many_hosts_adds_no_domain_and_empty_filters_export_everything() {
    let server = Carom::control("");
    let rows: String = (0..1000).map(|n| format!("https://d{n}.example/a,example.org\n")).collect();
    import(&server, &format!("short_url,url\n{rows}"), "--create-domains").expect(1).says("more than 1000 domains");
    assert_eq!(server.read("/v1/domains")["domains"].as_array().unwrap().len(), 1);

    import(&server, "short_url,url\nhttps://go.example/a,example.org/go\n", "--create-domains").expect(0);
    assert!(server.cli(&["export", "--owner", "", "--tag", ""]).expect(0).stdout.contains("example.org/go"));
    server.cli(&["snapshot", "build", "--output", "s"]).expect(0);
    server.cli(&["snapshot", "get", "s", "a"]).expect(1);
    assert_eq!(server.cli(&["snapshot", "get", "s", "a", "--domain", "go.example"]).stdout, "https://example.org/go\n");
}

#[test]
fn imported_links_answer_as_they_did_at_their_source() {
    let server = Carom::serve("");
    for file in [
        "[Draft] Links\ncode,url,expires_at\npast,example.org,20230630120000\nfuture,example.org/f,20990630",
        r#"[{"domain": "s.example", "key": "paused", "url": "example.org", "archived": false, "disabledAt": "2025-03-01T08:00:00.000Z"},
            {"domain": "s.example", "key": "Moved", "url": "example.org", "archived": false, "expiresAt": "2025-03-01", "expiredUrl": "example.org/over"}]"#,
        r#"{"source": "https://example.org/s", "to": "https://example.org/t", "jobs": "https://example.org/j"}"#,
        r#"{"redirects": [{"source": "/guide/:page*", "destination": "https://example.org/g/:page*", "permanent": true}]}"#,
    ] {
        import(&server, file, "").expect(0);
    }
    for (path, expected) in [
        ("/past", "410 "),
        ("/future", "302 https://example.org/f"),
        ("/paused", "410 "),
        ("/moved?a=1", "302 https://example.org/over?a=1"),
        ("/source", "302 https://example.org/s"),
        ("/guide/a/b?c", "308 https://example.org/g/a/b?c"),
    ] {
        let reply = server.visit(path);
        assert_eq!(format!("{} {}", reply.status, reply.header("location").unwrap_or_default()), expected, "{path}");
    }
    import(&server, "short_url,url\nhttps://s.example/page?id=1,example.org", "").expect(0);
    assert_eq!(server.status_of("page"), 404);
}

#[test]
fn an_export_that_lacks_restrictions_or_has_a_bad_count_is_imported_with_a_warning() {
    let server = Carom::serve("");
    let shlink =
        "createdAt,domain,shortCode,shortUrl,longUrl,title,tags,visits\n,,a,https://s.example/a,example.org/a,,,many";
    import(&server, shlink, "")
        .expect(0)
        .says("Shlink lacks start and expiry dates")
        .says("left out: 1, the first on line 2");
    let dub = "Short link,Destination URL,Clicks,Created at\nhttps://s.example/b,example.org/b,3,";
    import(&server, dub, "").expect(0).says("Dub lacks passwords, expiry");
    for code in ["a", "b"] {
        assert_eq!(server.visit(&format!("/{code}?x=1")).location(), format!("https://example.org/{code}?x=1"));
    }
}
