//! A brand's own cards, pages and QR codes.

use std::fs;

use crate::support::*;

const MARKUP: &str = "\"><script>alert(1)</script>";

/// Writes `logo.png`, which is dark and fills all the room that it gets.
fn draw_logo(server: &Carom) {
    let svg = "<svg xmlns='http://www.w3.org/2000/svg' width='90' height='90'><rect width='90' height='90' fill='#102080'/></svg>";
    fs::write(server.path("logo.svg"), svg).unwrap();
    run_tool(tool("rsvg-convert", &["logo.svg", "--output", "logo.png"]).current_dir(server.path("")));
}

#[test]
fn only_a_chat_gets_the_card_which_names_the_true_host_and_goes_with_a_block() {
    let mut server = Carom::new(
        "serve --api-listen 127.0.0.1:0 --listen 127.0.0.1:0 --admin-key test-admin-key --blocklist bad.txt",
    );
    fs::write(server.path("bad.txt"), "bad.example\n").unwrap();
    server.start();
    let link = |image: &str| json!({ "url": "https://shop.example/x", "alias": "a", "card": { "title": MARKUP, "image_url": image } });
    server.api("POST /v1/links", link("https://bad.example/a.png")).problem(422, "card.image_url");
    server.create(link("https://images.example/a.png?w=1&h=2"));
    let fetch = |agent: &str| server.ask("GET /a", &[&format!("User-Agent: {agent}")], "");
    for chat in [
        "facebookexternalhit/1.1",
        "Twitterbot/1.0",
        "WhatsApp/2.23.20.0 A",
        "Slackbot-LinkExpanding 1.0",
        "TelegramBot (like TwitterBot)",
    ] {
        let card = fetch(chat).body;
        for tag in [
            r#"title" content="&quot;&gt;&lt;script&gt;"#,
            r#"image" content="https://images.example/a.png?w=1&amp;h=2""#,
            r#"site_name" content="shop.example""#,
        ] {
            assert!(
                card.contains(&format!("<meta property=\"og:{tag}")) && !card.contains("<script"),
                "{chat}: {card}"
            );
        }
    }
    for other in [
        &PHONE["User-Agent: ".len()..],
        "Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)",
        "curl/8.5.0",
    ] {
        assert_eq!(fetch(other).status, 302, "{other}");
    }
    server.api("PATCH /v1/links/a", json!({ "password": "x" })).json(200);
    assert!(!fetch("Twitterbot/1.0").body.contains("shop.example"));
    server.api("PATCH /v1/links/a", json!({ "password": null })).json(200);
    fs::write(server.path("bad.txt"), "images.example\n").unwrap();
    eventually("it is blocked for its image", || fetch("Twitterbot/1.0").status == 403);
    assert!(!fetch("Twitterbot/1.0").body.contains("og:"));
}

#[test]
fn a_domains_pages_have_its_name_its_logo_and_the_visitors_language_as_text() {
    let server = Carom::serve("");
    draw_logo(&server);
    let texts =
        json!({ "DE": { "not_found_title": "Nicht gefunden", "expired_text": MARKUP, "password_button": "Öffnen" } });
    fs::write(server.path("texts.json"), texts.to_string()).unwrap();
    server.cli(&["domains", "edit", "s.example", "--logo", "logo.svg"]).expect(1).says("pages.logo");
    server.cli(&["domains", "edit", "s.example", "--logo", "logo.png", "--texts", "texts.json"]).expect(0);
    let edit = |pages: Value| server.api("PATCH /v1/domains/s.example", json!({ "pages": pages }));
    edit(json!({ "color": "red}</style>" })).problem(422, "pages.color");
    edit(json!({ "texts": { "de": { "titel": "x" } } })).problem(422, "not_found_title");
    edit(json!({ "texts": { "de x=y": {} } })).problem(422, "language tag");
    edit(json!({ "name": MARKUP, "color": "#A50" })).json(200);
    server.create(json!({ "url": "example.com", "alias": "locked", "password": "x" }));
    server.alias("gone");
    server.revoke("gone");
    for (path, language, status, words) in [
        ("/nothing", "de-AT,en;q=0.5", 404, "<h1 dir=auto>Nicht gefunden</h1>"),
        ("/nothing", "fr", 404, "<h1 dir=auto>Link not found</h1>"),
        ("/gone", "de", 410, "<p dir=auto>&quot;&gt;&lt;script&gt;"),
        ("/locked", "de", 200, "<button>Öffnen</button>"),
    ] {
        let page = server.ask(&format!("GET {path}"), &[BROWSER, &format!("Accept-Language: {language}")], "");
        let has_all =
            [words, "src=\"data:image/png;base64,iVBOR", "solid #aa5500"].iter().all(|part| page.body.contains(part));
        assert!(page.status == status && has_all && !page.body.contains("<script"), "{path}: {}", page.body);
    }
    edit(Value::Null).json(200);
    assert!(!server.visit("/nothing").body.contains("<img"));
}

#[test]
fn every_look_of_a_qr_code_scans_and_colours_that_would_not_are_refused() {
    let server = Carom::control("");
    let long = "long/".repeat(20) + "code";
    ["a", &long].into_iter().for_each(|alias| server.alias(alias));
    server.api("GET /v1/links/a/qr?logo=true", Value::Null).problem(422, "logo");
    for colors in
        ["color=ff0", "color=fff&background=000", "color=e00&background=0a0", "background=555", "color=%22%3E"]
    {
        assert_eq!(server.api(&format!("GET /v1/links/a/qr?{colors}"), Value::Null).status, 422, "{colors}");
    }
    draw_logo(&server);
    server.cli(&["domains", "edit", "s.example", "--logo", "logo.png"]).expect(0);
    let looks = [
        "--color #0a7d5c",
        "--color f60 --logo",
        "--color 024 --background fd0 --margin 1",
        "--background aaa --logo --margin 9",
    ];
    for (alias, look) in ["a", &long].into_iter().flat_map(|alias| looks.map(|look| (alias, look))) {
        for file in ["code.png", "code.svg"] {
            server
                .cli(&format!("links qr {alias} --track --output {file} {look}").split(' ').collect::<Vec<_>>())
                .expect(0);
        }
        run_tool(tool("rsvg-convert", &["code.svg", "--output", "svg.png"]).current_dir(server.path("")));
        let read = run_tool(tool("zbarimg", &["--quiet", "--raw", "code.png", "svg.png"]).current_dir(server.path("")));
        assert_eq!(read, format!("https://s.example/{alias}?qr\n").repeat(2), "{look}");
    }
}
