//! What a visitor gets, for links made through the API.

use jiff::{SignedDuration, Timestamp};

use crate::support::*;

#[test]
fn a_target_reaches_the_visitor_byte_for_byte() {
    let server = Carom::serve("--allow-scheme myapp");
    let longest = format!("https://example.org/{}", "a".repeat(32 * 1024 - 20));
    let kept = [
        "https://example.org/?flag#7",
        "https://example.org/s?one+two&9=x&9=y",
        "https://example.org/100%25%20sure/",
        "https://example.org/out?to=http%3A%2F%2Fa.example%2F%3Fq%3D1%23f",
        "https://example.org/app?#/route",
        "http://example.org:80/a/../b",
        "myapp://Open/7",
        &longest,
    ];
    let changed = [
        ("https://example.org/annual report.pdf", "https://example.org/annual%20report.pdf"),
        ("HTTPS://München.Example/Größe", "https://xn--mnchen-3ya.example/Gr%C3%B6%C3%9Fe"),
        ("\t www.example.org/offer\r\n", "https://www.example.org/offer"),
    ];
    for (given, expected) in kept.map(|url| (url, url)).into_iter().chain(changed) {
        let code = server.create(json!({ "url": given }));
        assert!(code.len() == 7 && code.bytes().all(|byte| byte.is_ascii_alphanumeric()));
        let reply = server.visit(&format!("/{code}"));
        assert_eq!(
            (reply.status, reply.location(), reply.header("cache-control")),
            (302, expected, Some("private, max-age=60"))
        );
    }
}

#[test]
fn a_dangerous_target_or_an_unusable_alias_is_refused_with_its_cause() {
    let server = Carom::serve("");
    for (url, cause) in [
        ("https://example.org/x\r\nLocation: https://other.example", "control character"),
        (" vBsCrIpT:msgbox", "never allowed"),
        ("ftp://example.org", "only http and https"),
        ("https://trusted.example:pw@other.example/", "credentials"),
        ("https://trusted.example\\other.example/", "backslash"),
        ("https://S.example/abc", "loop"),
        (&format!("https://example.org/{}", "a".repeat(32 * 1024)), "32 KiB"),
    ] {
        let reply = server.api("POST /v1/links", json!({ "url": url }));
        reply.problem(422, "url: ");
        reply.problem(422, cause);
    }
    for (alias, cause) in [
        ("a?b=c", "'?'"),
        ("a#b", "'#'"),
        ("LogIn", "reserved"),
        ("a/../b", "browsers remove"),
        ("", "empty"),
        ("a.", "end with"),
    ] {
        server.api("POST /v1/links", json!({ "url": "example.org", "alias": alias })).problem(422, cause);
    }
    assert_eq!(server.read("/v1/links")["links"], json!([]));
}

#[test]
fn a_path_finds_its_link_however_it_was_typed_or_pasted() {
    let server = Carom::serve("");
    for (alias, paths) in [
        ("東京", &["/%E6%9D%B1%E4%BA%AC", "/東京", "/%e6%9d%b1%e4%ba%ac."][..]),
        ("Cafe\u{301}", &["/caf%C3%A9", "/CAFE%CC%81"]),
        ("Spring-Sale", &["/SPRING-SALE", "/spring-sale?utm=1", "/Spring-Sale)."]),
        ("help/first", &["/help/first/", "/Help/First%22"]),
    ] {
        let url = format!("https://example.org/?n={}", paths.len() + alias.len());
        server.create(json!({ "url": url, "alias": alias }));
        paths.iter().for_each(|path| assert_eq!(server.visit(path).location(), url, "{path}"));
    }
    server.create(json!({ "url": "https://example.org/v2?k=a%20b&on#end", "alias": "f", "forward_query": true, "forward_path": true }));
    assert_eq!(server.visit("/f/a%2Bb?x=1&x=2").location(), "https://example.org/v2/a%2Bb?k=a%20b&on&x=1&x=2#end");
    assert!(server.visit("/f+").body.contains("https://example.org/v2?k=a%20b&amp;on#end"));

    let code =
        std::iter::repeat_with(|| server.create_many(1).remove(0)).find(|code| *code != code.to_lowercase()).unwrap();
    assert_eq!((server.status_of(&code), server.status_of(&code.to_lowercase())), (302, 404));
}

#[test]
fn what_comes_along_with_a_pasted_link_in_any_script_is_left_out() {
    let server = Carom::serve("");
    let url = "https://example.org/menu";
    server.create(json!({ "url": format!("\u{200e}{url}\u{202c}"), "alias": "menu", "forward_query": true }));
    let tails = " \u{a0}\u{3000}\u{200b}\u{200f}\u{2069}\u{feff}\u{fe0f}\u{fffc}\n。、！？）」】》”’»“…।؟،።}*`?";
    let pasted = tails.chars().map(|tail| format!("menu{tail}"));
    for path in pasted.chain(["\u{2066}menu\u{2069}", "me\u{ad}nu", "menu」）。\u{200b} "].map(String::from)) {
        let encoded = percent_encoding::utf8_percent_encode(&path, percent_encoding::NON_ALPHANUMERIC);
        assert_eq!(server.visit(&format!("/{encoded}")).header("location"), Some(url), "{path:?}");
    }
    assert_eq!(server.visit("/menu&from=mail&n=1").location(), format!("{url}?from=mail&n=1"));
    assert_eq!(["menu-", "menu2", "menu&co", "menu%E8%8C%B6"].map(|code| server.status_of(code)), [404; 4]);
}

#[test]
fn previewers_office_programs_and_mail_scanners_spend_no_visit() {
    let server = Carom::serve("");
    server.create(json!({ "url": "https://example.org/once", "alias": "once", "max_visits": 1 }));
    let visit_as = |agent: &str| server.ask("GET /once", &[&format!("User-Agent: {agent}")], "").status;
    for agent in [
        "Mozilla/5.0 (compatible; Bluesky Cardyb/1.1; +mailto:support@bsky.app)",
        "Mozilla/4.0 (compatible; ms-office; MSOffice 16)",
        "Microsoft Office/16.0 (Windows NT 10.0; Microsoft Outlook 16.0.17928; Pro)",
        "LibreOffice 24.8",
        "Mozilla/5.0 (Windows NT 10.0; Win64; x64) Chrome/131.0.0.0 Safari/537.36 Mimecast",
    ] {
        assert_eq!(visit_as(agent), 200, "{agent}");
    }
    let in_an_app =
        "Mozilla/5.0 (Linux; Android 14; wv) Chrome/131.0 Mobile Safari/537.36 [FBAN/FB4A;FBPN/com.facebook.katana;]";
    assert_eq!([visit_as(in_an_app), visit_as(in_an_app)], [302, 410]);
}

#[test]
fn a_link_starts_and_expires_on_the_edge_by_itself() {
    let server = Carom::serve("");
    let after = |seconds| (Timestamp::now() + SignedDuration::from_secs(seconds)).to_string();
    server.create(json!({ "url": "example.org", "alias": "later", "starts_at": after(3600) }));
    let (early, unknown) = (server.visit("/later"), server.visit("/never"));
    let without_date = |reply: &Reply| reply.head.replace(reply.header("date").unwrap(), "") + &reply.body;
    assert_eq!((early.status, without_date(&early)), (404, without_date(&unknown)));

    server.create(json!({ "url": "example.org", "alias": "brief", "ttl_seconds": 1000, "cache_seconds": 86400 }));
    let max_age: u32 =
        server.visit("/brief").header("cache-control").unwrap()["private, max-age=".len()..].parse().unwrap();
    assert!((900..=1000).contains(&max_age));
    server.api("PATCH /v1/links/brief", json!({ "ttl_seconds": 1 })).json(200);
    server.api("PATCH /v1/links/later", json!({ "starts_at": after(1) })).json(200);
    eventually("one has expired and the other started", || {
        (server.status_of("brief"), server.status_of("later")) == (410, 302)
    });
    assert_eq!(server.read("/v1/links/brief")["status"], "expired");
    assert_eq!(server.visit("/brief").header("cache-control"), Some("no-store"));
}

#[test]
fn only_redirects_that_are_not_head_count_as_clicks() {
    let server = Carom::serve("");
    server.alias("a");
    server.create(json!({ "url": "example.org", "alias": "form", "redirect_status": 308 }));
    let ask = |line| request(server.address(), line, &[BROWSER], "x=1").unwrap();
    assert_eq!(["HEAD /a", "POST /a", "GET /a+", "POST /form"].map(|line| ask(line).status), [302, 405, 200, 308]);
    assert_eq!(ask("DELETE /a").header("allow"), Some("GET, HEAD"));
    let mut client = Client::connect(server.address());
    client.send(get("/A.").repeat(50));
    assert!((0..50).all(|_| client.reply().status == 302));
    server.await_clicks("a", 50);
    server.await_clicks("form", 1);
    assert_eq!(server.read("/v1/links/a")["clicks"], 50);
    assert_eq!(server.metric("requests_total{status=\"302\"}"), 51.0);
}

#[test]
fn curl_follows_a_link_to_its_target() {
    let server = Carom::serve("");
    let code = server.create(json!({ "url": format!("http://{}/healthz", server.api_address()) }));
    let url = format!("http://{}/{code}", server.address());
    for version in ["--http1.1", "--http1.0"] {
        assert_eq!(run_tool(&mut tool("curl", &["-q", "-sSfL", "--noproxy", "*", version, &url])), "ok\n");
    }
}
