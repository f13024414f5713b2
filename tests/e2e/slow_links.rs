//! Edges on slow connections, and what a change to the domains costs them.

use crate::support::*;

/// Makes links whose records have about 400 bytes, and gives the code of the last.
fn create_long_links(control: &Carom, count: usize) -> String {
    let links: Vec<_> = (0..count).map(|n| json!({ "url": format!("https://example.com/{n:0380}") })).collect();
    let reply = control.api("POST /v1/batch", json!({ "links": links })).json(200);
    reply["results"][count - 1]["link"]["code"].as_str().unwrap().into()
}

fn robots(n: usize) -> String {
    format!("# {n:08000}\n")
}

fn add_domain(control: &Carom, n: usize) {
    control.api("POST /v1/domains", json!({ "host": format!("d{n}.example"), "robots_txt": robots(n) })).json(201);
}

fn robots_of(edge: &Carom, n: usize) -> String {
    edge.ask("GET /robots.txt", &[&format!("Host: d{n}.example")], "").body
}

fn edges_behind(relay: &Relay, count: usize) -> Vec<Carom> {
    let edges = race(count, |n| Carom::edge_at(&relay.url, &format!("edge-{n}"), ""));
    edges.iter().for_each(Carom::await_ready);
    edges
}

/// At `bits_per_second` the batch takes each edge far longer than the two seconds that a silent control plane gets.
fn a_revocation_gets_through_behind_a_batch(edges: usize, bits_per_second: usize, links: usize) {
    let control = Carom::control("");
    control.alias("bad");
    let relay = Relay::to(control.api_address());
    let edges = edges_behind(&relay, edges);
    relay.slow_down(bits_per_second, 300);
    let (last, all) = (create_long_links(&control, links), format!("{0}/{0}", edges.len()));
    eventually("the receipt is full", || control.revoke("bad").receipt() == (&all, None));
    assert!(edges.iter().all(|edge| (edge.status_of("bad"), edge.status_of(&last)) == (410, 302)));
    assert!(relay.downloaded_bytes() < edges.len() * links * 900, "{} bytes", relay.downloaded_bytes());
}

#[test]
fn an_edge_catches_up_at_ten_megabits() {
    a_revocation_gets_through_behind_a_batch(1, 10_000_000, 9000);
}

#[test]
fn an_edge_catches_up_at_one_megabit() {
    a_revocation_gets_through_behind_a_batch(1, 1_000_000, 1800);
}

#[test]
fn ten_edges_that_share_one_megabit_catch_up() {
    a_revocation_gets_through_behind_a_batch(10, 1_000_000, 250);
}

#[test]
fn a_new_edge_gets_large_domain_files_over_a_slow_connection_and_then_only_what_changes() {
    let control = Carom::control("");
    (0..80).for_each(|n| add_domain(&control, n));
    let relay = Relay::to(control.api_address());
    relay.slow_down(1_000_000, 300);
    let edge = edges_behind(&relay, 1).remove(0);
    assert!((0..80).all(|n| robots_of(&edge, n) == robots(n)));

    let before_bytes = relay.downloaded_bytes();
    add_domain(&control, 80);
    eventually("the edge has the domain", || robots_of(&edge, 80) == robots(80));
    assert!(relay.downloaded_bytes() - before_bytes < 50_000);
}

#[test]
fn the_journal_grows_by_the_domain_that_changed_and_brings_all_of_them_back() {
    let mut control = Carom::control("");
    let mut edge = control.edge("one", "");
    let journal_bytes = |edge: &Carom| std::fs::metadata(edge.path("data/edge/journal")).unwrap().len();
    (0..60).for_each(|n| add_domain(&control, n));
    assert!(journal_bytes(&edge) < 60 * 10_000, "{} bytes", journal_bytes(&edge));
    for n in 100..400 {
        control.api("PATCH /v1/domains/d0.example", json!({ "robots_txt": robots(n) })).json(200);
    }
    assert!(journal_bytes(&edge) < 2_000_000, "{} bytes", journal_bytes(&edge));
    assert_eq!(control.api("DELETE /v1/domains/d1.example", Value::Null).receipt(), ("1/1", None));

    control.kill();
    edge.kill();
    edge.start();
    assert!((2..60).all(|n| robots_of(&edge, n) == robots(n)));
    assert!(robots_of(&edge, 0) == robots(399) && robots_of(&edge, 1) != robots(1));
}

#[test]
fn the_log_is_kept_for_an_edge_whose_snapshot_is_outdated_before_it_has_arrived() {
    let control = Carom::control("");
    let noise = |n: u64| {
        (0..20).map(|part| format!("{:x}", (n * 20 + part).wrapping_mul(0x9e37_79b9_7f4a_7c15))).collect::<String>()
    };
    let links: Vec<_> = (0..500).map(|n| json!({ "url": format!("https://example.com/{}", noise(n)) })).collect();
    control.api("POST /v1/batch", json!({ "links": links })).json(200);
    control.publish();
    let relay = Relay::to(control.api_address());
    relay.slow_down(200_000, 100);
    let edge = Carom::edge_at(&relay.url, "one", "");
    let began = std::time::Instant::now();
    eventually("the edge serves, though snapshots come faster than it can fetch them", || {
        if began.elapsed().as_secs() >= 3 {
            control.create(json!({ "url": "example.com", "reuse": false }));
            control.api("POST /v1/snapshots", Value::Null).json(201);
            std::thread::sleep(std::time::Duration::from_millis(500));
        }
        edge.operations("/readyz").status == 200
    });
}
