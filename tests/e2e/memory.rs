//! What is allowed, or is refused, takes no more memory than the manual says, and stops nothing.

use crate::support::*;

#[test]
fn checked_passwords_leave_no_memory_behind() {
    let server = Carom::serve("");
    server.create(json!({ "alias": "a", "url": "example.org", "password": "b" }));
    // The first click makes the sink take the memory that it keeps.
    server.alias("plain");
    server.visit("/plain");
    server.await_clicks("plain", 1);
    let before_kib = server.memory_kib("RssAnon");
    let form = "Content-Type: application/x-www-form-urlencoded";
    assert!((0..12).all(|_| server.ask("POST /a", &[BROWSER, form], "password=b").status == 303));
    assert!(server.memory_kib("RssAnon") < before_kib + (16 << 10));
}

#[test]
fn a_batch_of_many_tiny_values_is_refused_before_it_is_parsed() {
    let control = Carom::control("");
    let with_tags = |count: usize| json!({ "links": [{ "url": "example.org/a,b", "tags": vec![""; count] }] });
    assert_eq!(control.api("POST /v1/batch", with_tags(999_996)).json(200)["results"][0]["status"], 422);
    control.api("POST /v1/batch", with_tags(999_997)).problem(422, "more than 1000000 fields and items");
}

#[test]
fn domains_stop_growing_before_the_feed_does() {
    let server = Carom::serve("");
    server.alias("a");
    let (url, file) = (format!("https://example.org/{}", "x".repeat(32_000)), "#".repeat(16_000));
    let add = |n: usize| {
        let domain = json!({ "host": format!("d{n}.example"), "root_url": url, "expired_url": url, "not_found_url": url, "robots_txt": file });
        server.api("POST /v1/domains", domain)
    };
    assert!((0..74).all(|n| add(n).status == 201));
    add(74).problem(409, "8 MiB together");
    eventually("the edge confirms", || server.revoke("a").receipt() == ("1/1", None));
}

#[test]
fn many_visits_at_once_to_the_largest_link_are_all_answered() {
    let control = Carom::control("");
    let edge = control.edge("one", "");
    let url = |letter: &str| format!("https://example.org/{}", letter.repeat(31_000));
    let rules = json!([{ "if": { "language": ["de"] }, "url": url("b") }]);
    control.create(json!({ "alias": "a", "url": url("a"), "rules": rules, "max_visits": 900 }));
    assert_eq!(edge.status_of("a"), 302);
    let mut clients: Vec<_> = (0..899).map(|_| Client::connect(edge.address())).collect();
    control.freeze();
    clients.iter_mut().for_each(|client| _ = client.send(get("/a")));
    std::thread::sleep(std::time::Duration::from_millis(200));
    control.thaw();
    assert!(clients.iter_mut().all(|client| client.reply().status == 302));
}
