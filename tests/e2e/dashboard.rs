//! The dashboard: its sessions from outside, and its pages in Chromium, which the scripts of `tests/browser/` drive.

use std::net::SocketAddr;

use crate::support::*;

fn printed_link(server: &Carom) -> Option<String> {
    server.log().split_whitespace().find(|word| word.contains("/sign-in/")).map(String::from)
}

fn drive(script: &str, server: &Carom, issuer: &str) {
    drive_at(server.api_address(), script, server, issuer);
}

/// The browser reaches the dashboard at `front`.
fn drive_at(front: SocketAddr, script: &str, server: &Carom, issuer: &str) {
    let [api, edge] = [front, server.address()].map(|address| format!("http://{address}"));
    let link = printed_link(server).unwrap().replace(&server.api_address().to_string(), &front.to_string());
    let settings =
        [("SERVER", api), ("EDGE", edge), ("KEY", KEY.into()), ("SIGN_IN_LINK", link), ("ISSUER", issuer.into())];
    run_tool(tool("node", &[&format!("{}/tests/browser/{script}.js", env!("CARGO_MANIFEST_DIR"))]).envs(settings));
}

#[test]
fn a_link_is_made_edited_watched_found_and_revoked_in_a_browser_behind_nginx() {
    let server = Carom::serve("");
    drive_at(Proxy::to(server.api_address(), "/").address, "links", &server, "");
}

#[test]
fn stats_are_filtered_compared_and_kept_current_in_a_browser() {
    drive("stats", &Carom::serve("--trusted-proxies 127.0.0.1 --country-header CF-IPCountry"), "");
}

#[test]
fn nothing_typed_is_lost_nothing_is_claimed_falsely_and_nothing_is_done_twice() {
    drive("truth", &Carom::serve(""), "");
}

#[test]
fn people_join_switch_teams_pass_a_link_on_and_share_its_stats_in_a_browser() {
    drive("teams", &Carom::serve(""), "");
}

#[test]
fn a_campaign_is_built_branded_and_changed_as_a_whole_in_a_browser() {
    drive("campaigns", &Carom::serve(""), "");
}

#[test]
fn the_dashboard_works_beneath_a_path_of_another_site() {
    let (server, recipe) = crate::own_site::beneath_paths("nginx.conf");
    let proxy = Proxy::nginx(&recipe);
    let path = server.api("POST /v1/sign-in-links", Value::Null).json(201)["path"].take();
    let mut node = tool("node", &[&format!("{}/tests/browser/beneath.js", env!("CARGO_MANIFEST_DIR"))]);
    let base = format!("http://{}/admin", proxy.address);
    run_tool(node.env("SIGN_IN_LINK", format!("{base}{}", path.as_str().unwrap())).env("SERVER", base).env("KEY", KEY));
}

#[test]
fn a_dropped_file_is_imported_and_the_admins_pages_do_their_work() {
    drive("admin", &Carom::serve(""), "");
}

#[test]
fn every_page_fits_a_phone_and_a_desktop_and_shows_markup_as_text() {
    drive("tour", &Carom::serve(""), "");
}

#[test]
fn without_its_scripts_no_form_puts_what_was_typed_into_an_address() {
    let options = format!("--oidc-issuer http://127.0.0.1:{} --oidc-client-id carom --oidc-members *", free_port());
    drive("scriptless", &Carom::serve(&options), "");
}

#[test]
fn only_listed_people_with_verified_addresses_sign_in_through_openid_connect() {
    let issuer = format!("http://127.0.0.1:{}", free_port());
    let options = format!(
        "--oidc-issuer {issuer} --oidc-client-id carom --oidc-admins boss@team.example --oidc-members @team.example \
        --oidc-team agency=client:viewer,leads=client:manager"
    );
    let server =
        Carom::new(&format!("serve --api-listen 127.0.0.1:0 --listen 127.0.0.1:0 --admin-key {KEY} {options}"));
    drive("oidc", &server.after_script("export CAROM_OIDC_CLIENT_SECRET='a secret+'").started(), &issuer);
}

/// Follows a sign-in link, and gives the reply and the field that sends its cookie back.
fn follow(server: &Carom, link: &str, fields: &[&str]) -> (Reply, String) {
    let reply =
        request(server.api_address(), &format!("GET {}", &link.trim()[link.find("/sign-in").unwrap()..]), fields, "")
            .unwrap();
    let cookie = format!("Cookie: {}", reply.header("set-cookie").unwrap_or_default().split(';').next().unwrap());
    (reply, cookie)
}

#[test]
fn the_first_link_signs_in_once_and_a_change_needs_the_pages_token_too() {
    let mut server = Carom::control("");
    let (link, address) = (printed_link(&server).unwrap(), server.api_address());
    let (reply, cookie) = follow(&server, &link, &[]);
    assert!(reply.location() == "/" && reply.header("set-cookie").unwrap().contains("HttpOnly; SameSite=Lax"));
    assert_eq!(follow(&server, &link, &[]).0.status, 401);

    let ask = |line: &str, more: &[&str]| {
        request(address, line, &[&[cookie.as_str()], more].concat(), r#"{"url": "example.org"}"#).unwrap()
    };
    let page = ask("GET /", &[]);
    assert!(
        page.header("content-security-policy")
            .unwrap()
            .starts_with("default-src 'none'; script-src 'self'; style-src 'self';")
    );
    let token = format!("Carom-CSRF: {}", &page.body.split("data-csrf=\"").nth(1).unwrap()[..32]);
    for line in ["POST /v1/links", "DELETE /v1/owners/admin", "POST /v1/imports", "POST /sign-out"] {
        ask(line, &[]).problem(403, "Carom-CSRF");
        ask(line, &["Carom-CSRF: 0"]).problem(403, "Carom-CSRF");
    }
    ask("POST /v1/links", &[&token]).json(201);
    ask("POST /v1/sign-in-links", &[&token]).problem(403, "needs a key");

    server.stop();
    server.start();
    assert_eq!((printed_link(&server), ask("GET /v1/keys", &[]).status), (None, 200));
    assert_eq!([ask("POST /sign-out", &[&token]).status, ask("GET /v1/keys", &[]).status], [204, 401]);
}

#[test]
fn a_session_can_do_what_its_key_can_and_ends_with_it() {
    let server = Carom::control("");
    let key = server.api("POST /v1/keys", json!({ "owner": "ann" })).json(201);
    let link = server.cli(&["dashboard", "--api-key", key["key"].as_str().unwrap()]).expect(0).stdout;
    let proxied = "X-Forwarded-Proto: https";
    let (reply, cookie) = follow(&server, &link, &[proxied]);
    assert!(cookie.starts_with("Cookie: __Host-") && reply.header("set-cookie").unwrap().contains("; Secure"));
    let status =
        |path: &str| request(server.api_address(), &format!("GET {path}"), &[&cookie, proxied], "").unwrap().status;
    assert_eq!(["/v1/links", "/v1/keys", "/keys"].map(status), [200, 403, 403]);
    server.api(&format!("DELETE /v1/keys/{}", key["id"].as_str().unwrap()), Value::Null).json(204);
    assert_eq!(status("/v1/links"), 401);
}
