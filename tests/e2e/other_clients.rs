//! The APIs of YOURLS and Shlink, with those projects' real clients.

use crate::support::*;

const YOURLS_CLIENTS: &str = r#"
import os, pyourls3, yourls
server, key = os.environ["SERVER"], os.environ["KEY"]
def failure(call):
    try:
        call()
    except Exception as error:
        return error
    raise AssertionError("it did not fail")

one = yourls.YOURLSClient(server + "/yourls-api.php", signature=key)
made = one.shorten("https://example.com/a?b=1&c", keyword="first", title="A <b>")
assert (made.shorturl, made.title, made.keyword) == ("https://s.example/first", "A <b>", "first")
assert one.expand("first") == one.expand(made.shorturl) == "https://example.com/a?b=1&c"
assert one.url_stats("first").clicks == 0
assert failure(lambda: one.shorten("https://example.org", keyword="first")).response.json()["code"] == "error:keyword"
assert isinstance(failure(lambda: one.shorten("")), yourls.YOURLSNoURLError)
assert isinstance(failure(lambda: one.shorten("https://s.example/none")), yourls.YOURLSNoLoopError)
assert isinstance(failure(lambda: one.expand("none")), yourls.YOURLSHTTPError)

other = pyourls3.Yourls(server, user="anyone", passwd=key)
short = other.shorten("https://example.com/second")["shorturl"]
assert other.expand(short) == other.url_stats(short)["url"] == "https://example.com/second"
assert other.stats() == {"total_links": 3, "total_clicks": 5} and one.db_stats().total_links == 3
assert "taken" in str(failure(lambda: other.shorten("https://example.org", keyword="first")))
assert "forbidden" in str(failure(lambda: pyourls3.Yourls(server, key="wrong")))
assert [one.stats(order, 1)[0][0].shorturl for order in ("top", "last")] == ["https://s.example/old", short]
assert one.stats("bottom", 1, start=2)[0][0].clicks == 5 and len(one.stats("rand", 3)[0]) == 3
"#;

#[test]
fn the_clients_of_yourls_work_unchanged_in_every_format() {
    let server = Carom::serve("--log-level debug");
    crate::moving::import(&server, "code,url,clicks\nold,example.com/old,5", "").expect(0);
    run_tool(python(YOURLS_CLIENTS).env("SERVER", format!("http://{}", server.api_address())).env("KEY", KEY));

    let (url, signature) = (format!("http://{}/yourls-api.php", server.api_address()), format!("signature={KEY}"));
    let multipart = [
        "-s",
        &url,
        "-F",
        &signature,
        "-F",
        "action=shorturl",
        "-F",
        "url=https://example.com/m",
        "-F",
        "keyword=multi",
        "-F",
        "format=simple",
    ];
    assert_eq!(run_tool(&mut tool("curl", &multipart)), "https://s.example/multi");
    let get = |query: &str| request(server.api_address(), &format!("GET /yourls-api.php?{query}"), &[], "").unwrap();
    let xml = get(&format!("{signature}&action=expand&shorturl=first")).body;
    assert!(xml.contains("<root><keyword>first</keyword>") && xml.contains("<title>A &lt;b&gt;</title>"), "{xml}");
    assert!(
        get(&format!("{signature}&action=version&timestamp=1&format=json")).json(403)["message"]
            .to_string()
            .contains("timed signature")
    );
    let viewer = server.key("ann", "viewer");
    assert_eq!(get(&format!("signature={viewer}&action=shorturl&url=example.com")).status, 403);
    assert_eq!(get(&format!("signature={viewer}&action=expand&shorturl=https://s.example/first")).status, 404);
    assert!(!server.log().contains(KEY));
}

#[test]
fn the_sdk_of_shlink_works_unchanged_and_a_web_client_may_call() {
    let server = Carom::serve("");
    let mut node = tool("node", &[concat!(env!("CARGO_MANIFEST_DIR"), "/tests/browser/shlink.js")]);
    run_tool(
        node.env("SERVER", format!("http://{}", server.api_address()))
            .env("EDGE", format!("http://{}", server.address()))
            .env("KEY", KEY),
    );
    let call = |line: &str, fields: &[&str]| request(server.api_address(), line, fields, "").unwrap();
    let short =
        call(&format!("GET /rest/v1/short-urls/shorten?apiKey={KEY}&longUrl=https://example.com/x&format=txt"), &[])
            .body;
    assert_eq!(server.visit(short.trim_start_matches("https://s.example")).location(), "https://example.com/x");
    let preflight = call(
        "OPTIONS /rest/v3/short-urls",
        &["Origin: https://app.example", "Access-Control-Request-Headers: x-api-key"],
    );
    assert_eq!(
        [preflight.header("access-control-allow-origin"), preflight.header("access-control-allow-headers")],
        [Some("*"), Some("x-api-key")]
    );
    assert_eq!(call("GET /rest/v2/tags", &[]).json(401)["type"], "https://shlink.io/api/error/missing-authentication");
}
