//! The files in which web servers and hosts keep their redirects.

use super::{assert_begin, read, read_with};

#[test]
fn maps_and_redirect_files_give_what_can_be_a_link_and_name_the_rest() {
    let all = |text: &str| read_with(text, "", "code url redirect_status ignore_case forward_path forward_query");
    let nginx = "map_hash_max_size 64;\nmap $http_host $x { a b; }\nmap $request_uri $to {\n default '';\n /a https://e.example/#f; '/b c'\n \"https://e.example/;$is_args$args\";\n\
        ~^/x https://e.example; # no\n /d /e;\n /f https://$host/;\n}\nserver { listen 80; }";
    assert_begin(
        all(nginx),
        &[
            "a e.example/#f 302 true",
            "b c e.example/; 302 true true",
            "7! is a regular",
            "8! url: is a path",
            "9! url: has a variable",
        ],
    );
    let redirects = "# from, to\n/a/ https://e.example 307!\n/docs/* https://e.example/d/:splat\n/n/:id https://e.example/:id\n/de https://e.example 302 Country=de\n/app /index.html 200";
    assert_begin(
        all(redirects),
        &[
            "a e.example 307 true",
            "docs e.example/d 301 true true",
            "4! code: is a pattern",
            "5! has conditions",
            "6! is a rewrite",
        ],
    );
    assert_begin(
        read("example.com/a,b\n\n# later\nhttps://e.example/a b\nnonsense"),
        &["example.com/a,b", "e.example/a%20b", "5! url:"],
    );
}

#[test]
fn apaches_directives_are_read_in_their_context() {
    let read = |text: &str| read_with(text, "site=new.example&create_domains=true", "code url redirect_status");
    let continued = "Redirect 301 /a \\\n https://a.example\nRewriteRule ^b$ https://b.example \\\n [R=301,L]";
    assert_eq!(read(continued), ["a a.example 301", "b b.example 301"]);
    assert_eq!(read("RewriteRule ^a$ b.html [R]\nRewriteBase /shop/"), ["shop/a new.example/shop/b.html 302"]);
    let folder = "<Directory \"/srv/www/blog\">\nRewriteRule ^a$ https://a.example\n</Directory>\n";
    assert_eq!(read(&format!("{folder}DocumentRoot /srv/www/")), ["blog/a a.example 302"]);
    assert_begin(read(folder), &["2! is in a <Directory>"]);
    assert_begin(read("RewriteEngine off\nRewriteRule ^a$ https://a.example"), &["2! was never used"]);
    assert_eq!(
        read("<Directory />\nRewriteEngine off\n</Directory>\nRewriteRule ^/a$ https://a.example"),
        ["a a.example 302"]
    );
    assert_begin(read("RewriteRule ^a$ https://%{HTTP_HOST}/b [R]"), &["1! url: has a variable"]);
    let long_base = format!("RewriteRule ^a$ b [R]\nRewriteBase /{}", "x".repeat(1000));
    assert_begin(read(&long_base), &["line 2: has a name or a path of over 1000 bytes"]);
    let host = |name: &str| {
        format!("<VirtualHost *:80>\nRedirect /a https://a.example\nServerName {name}:80\n</VirtualHost>\n")
    };
    let both = read_with(host("one.example") + &host("two.example"), "create_domains=true", "domain code");
    assert_eq!(both, ["one.example a", "two.example a"]);
}

#[test]
fn an_nginx_map_that_serves_no_redirect_makes_no_link() {
    let maps = "map $uri $to { /a https://a.example; }\nmap $uri $backend { default ''; /api http://10.0.0.5; }\n\
        server { add_header X $to; if ($to) { return 301 $to; } location / { proxy_pass ${backend}/; } }";
    assert_begin(read(maps), &["a a.example", "2! is in a map that no `return`"]);
}

#[test]
fn files_without_a_header_and_those_of_other_servers_behave_as_they_did() {
    let read = |text: &str| read_with(text, "site=new.example", "code url redirect_status forward_path forward_query");
    for text in [
        "a,https://a.example\n",
        "Our links\n\na;https://a.example;\n",
        "https://a.example\ta",
        "---\n# moved\nredirects:\n  - from: /a\n    to: https://a.example\n",
        "--- # links\na: https://a.example",
        "%YAML 1.2\n---\na: https://a.example",
        "a:\n  https://a.example",
        "# was: location /a { return 301 https://a.example; }\na: https://a.example",
        "map\t\"$uri\" $to { /a https://a.example; }\nset $target $to; return 302 $target;",
        "a,a.example",
        "a,https://a.example,a remark",
        "```yaml\na: https://a.example\n```",
        "-- dump\nINSERT INTO `x_log` VALUES (1,'into');\nINSERT INTO `x_url` VALUES ('a','https://a.example','It\\'s (1),','2020-01-01 00:00:00','',1);",
    ] {
        assert_eq!(read(text), ["a a.example 302"], "{text}");
    }
    assert_eq!(read_with("x,a,a.example", "column=code=2,url=3", "code url"), ["a a.example"]);
    assert_begin(read("- from: /a\n  to: /b\n- from: /c/*\n  to: /d\n"), &["a new.example/b", "4! code: is a pattern"]);
    let cloudflare = "s.example/a,https://a.example\ns.example/b/,https://b.example,302,TRUE,FALSE,TRUE\ns.example/c,https://c.example,301,,TRUE";
    assert_begin(read(cloudflare), &["a a.example 301", "b b.example 302 true true", "3! 'include_subdomains'"]);
    let golink = r#"{"Short":"a","Long":"https://a.example","Created":"2023-04-05T06:07:08Z"}
        {"Short":"b","Long":"https://b.example/{{.User}}","Created":"2023-04-05T06:07:08Z"}"#;
    assert_begin(read(golink), &["a a.example 302 true true", "2! url: is a template"]);
    let apache = r#"RewriteEngine On
        redirect 301 "/old.html" /new
        Redirect /old.html/x https://a.example
        RedirectMatch permanent ^/a\.b/?$ https://a.example?x
        RewriteRule ^docs/(.*)$ https://a.example/$1 [R=308,L]
        RewriteCond %{HTTP_HOST} x
        RewriteRule ^c$ https://a.example [R]
        RewriteRule ^d$ index.php [L]
        Redirect gone /e"#;
    assert_begin(
        read(apache),
        &[
            "old.html new.example/new 301 true true",
            "a.b a.example?x 301",
            "docs a.example 308 true true",
            "3! code: was never reached",
            "7! has a condition",
            "8! is a rewrite",
            "9! is a rewrite",
        ],
    );
}

#[test]
fn an_old_path_that_no_code_could_match_is_rejected_in_every_format() {
    for (path, cause) in [
        ("/blog/*", "code: is a pattern"),
        ("/blog/:slug", "code: is a pattern"),
        ("/post-:id", "code: is a pattern"),
        ("/(en|de)/docs", "code: is a pattern"),
        ("/old/(.*)$", "code: is a pattern"),
        ("/page#top", "code: has a fragment"),
        ("/caf%E9", "code: has an escaped byte"),
    ] {
        for text in [
            format!("source,target\n{path},https://a.example"),
            format!("short_url,url\nhttps://s.example{path},https://a.example"),
            format!("{path} https://a.example"),
            format!("{path} https://a.example;"),
            format!("{{\"{path}\": \"https://a.example\"}}"),
            format!("{{\"redirects\": [{{\"source\": \"{path}\", \"destination\": \"https://a.example\"}}]}}"),
        ] {
            assert!(matches!(&read(&text)[..], [reject] if reject.contains(cause)), "{text}: {:?}", read(&text));
        }
    }
    let literal = "source,url\n/wiki/Help:Rust_(language),a.example\n/c%23%2A,a.example\nold.example/x\u{200e},a.example\n/y,y.html";
    assert_begin(
        read_with(literal, "create_domains=true", "domain code"),
        &["wiki/Help:Rust_(language)", "c#*", "old.example x", "5! url: is a path"],
    );
}

#[test]
fn the_redirects_of_a_host_keep_their_status_their_query_and_their_order() {
    let all = |text: &str| read_with(text, "", "code url redirect_status forward_path forward_query");
    let vercel = r#"{"cleanUrls": true, "redirects": [
        {"source": "/docs/first", "destination": "https://a.example/1", "permanent": false},
        {"source": "/docs/:rest*", "destination": "https://a.example/d/:rest*?v=2"},
        {"source": "/docs/hidden", "destination": "https://a.example/2"},
        {"source": "/b/(.*)", "destination": "https://a.example/$1", "statusCode": 301},
        {"source": "/c/:rest*", "destination": "https://a.example/"},
        {"source": "/uk", "destination": "https://a.example", "has": [{"type": "header", "key": "x"}]}]}"#;
    assert_begin(
        all(vercel),
        &[
            "docs/first a.example/1 307 true",
            "docs a.example/d?v=2 308 true true",
            "b a.example 301 true true",
            "4! code: was never reached, since the pattern on line 3",
            "6! code: is a pattern",
            "7! 'has' is a condition",
        ],
    );
    let firebase = r#"{"hosting": {"public": "site", "redirects": [{"source": "/a", "destination": "https://a.example", "type": 302},
        {"source": "/b", "destination": "https://b.example"}, {"regex": "/c.+", "destination": "https://c.example"}]}}"#;
    assert_begin(all(firebase), &["a a.example 302 true", "b b.example 301 true", "2! "]);
    assert_begin(
        all("/a/* https://a.example/:splat\n/a/b https://b.example"),
        &["a a.example 301", "2! code: was never"],
    );
    let nginx = "map $uri $to { /a https://a.example; }\nmap $uri:$http_x $other { /b:1 https://b.example; }\n\
        server { if ($to) { return 301 $to$is_args$args; }\nlocation /c { return 302 https://c.example; } }";
    assert_begin(all(nginx), &["a a.example 301 true", "2! is in a map that", "4! is a redirect outside"]);
}
