//! More links than the snapshot may hold.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::support::*;

/// A control plane whose snapshot holds about a hundred of `count` links, the newest, and an edge that has it.
fn with_cold_links(count: usize, edge_options: &str) -> (Carom, Carom, Vec<String>) {
    let control = Carom::control("--snapshot-budget 4KiB");
    let codes = control.create_many(count);
    assert_eq!(control.publish()["complete"], false);
    let edge = control.edge("one", edge_options);
    assert!(edge.metric("snapshot_size_bytes") <= 4096.0 && edge.metric("overlay_links") == 0.0);
    (control, edge, codes)
}

#[test]
fn ten_thousand_concurrent_requests_for_one_cold_link_cause_one_look_up() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let (control, edge, codes) = with_cold_links(1000, "--request-timeout 60s");
    let address = edge.address();
    let mut clients: Vec<_> = (0..10_000).map(|_| Client::connect(address)).collect();
    eventually("all are accepted", || edge.metric("connections_open") == 10_000.0);
    // Frozen, so that all the requests are there before the first is read.
    edge.freeze();
    clients.iter_mut().for_each(|client| _ = client.send(get(&format!("/{}", codes[0]))));
    edge.thaw();
    assert!(clients.iter_mut().all(|client| client.reply().location() == "https://example.com/0"));
    assert_eq!(edge.metric("origin_lookups_total"), 1.0);
    control.await_clicks(&codes[0], 10_000);
}

#[test]
fn a_waiting_miss_keeps_its_place_in_the_pipeline_and_holds_up_nobody_else() {
    let (control, edge, codes) = with_cold_links(1000, "");
    let order = [999, 0, 998, 1, 2, 0, 997];
    let mut waiting = Client::connect(edge.address());
    control.freeze();
    waiting.send(order.map(|n| get(&format!("/{}", codes[n]))).concat());
    assert_eq!(waiting.reply().location(), "https://example.com/999");
    assert_eq!(edge.status_of(&codes[999]), 302);
    control.thaw();
    order[1..].iter().for_each(|n| assert_eq!(waiting.reply().location(), format!("https://example.com/{n}")));
    assert_eq!(edge.metric("origin_lookups_total"), 3.0);
}

#[test]
fn neither_a_cached_link_nor_a_remembered_miss_outlives_a_change() {
    let (control, edge, codes) = with_cold_links(1000, "");
    assert_eq!([&codes[0], "Soon", &codes[0], "Soon"].map(|code| edge.status_of(code)), [302, 404, 302, 404]);
    assert_eq!(edge.metric("origin_lookups_total"), 2.0);
    control.alias("soon");
    assert_eq!(control.revoke(&codes[0]).receipt(), ("1/1", None));
    assert_eq!([&codes[0], "Soon"].map(|code| edge.status_of(code)), [410, 302]);

    // Pinned links take all the room, so the next snapshot prunes both changes and holds neither link.
    let pinned = vec![json!({ "url": "example.org/pinned", "pinned": true }); 200];
    control.api("POST /v1/batch", json!({ "links": pinned })).json(200);
    control.publish();
    assert_eq!([&codes[0], "Soon"].map(|code| edge.status_of(code)), [410, 302]);
    assert_eq!(edge.metric("origin_lookups_total"), 4.0);
}

#[test]
fn the_hot_set_is_chosen_again_from_clicks_and_pins() {
    let mut control = Carom::control("--snapshot-budget 4KiB --snapshot-interval 1s");
    let codes = control.create_many(1000);
    control.api(&format!("PATCH /v1/links/{}", codes[1]), json!({ "pinned": true })).json(200);
    control.publish();
    let mut edge = control.edge("one", "");
    assert_eq!(edge.status_of(&codes[0]), 302);
    let own_copy = edge.path("data/edge/snapshot");
    eventually("the clicked link is in the snapshot", || {
        carom(&["snapshot", "get", own_copy.to_str().unwrap(), &codes[0]]).code == Some(0)
    });

    control.kill();
    edge.kill();
    edge.start();
    assert_eq!([0, 1, 2, 999].map(|n| edge.status_of(&codes[n])), [302, 302, 503, 302]);
}

#[test]
fn a_sweep_of_100_000_cold_links_costs_the_hot_ones_less_than_a_point_of_their_hit_rate() {
    const HOT: usize = 1000;
    let (_control, edge, codes) = with_cold_links(100_000 + HOT + 200, "--miss-cache-size 512KiB");
    let (hot, cold) = (&codes[..HOT], &codes[HOT..HOT + 100_000]);
    let mut clients: Vec<_> = (0..500).map(|_| Client::connect(edge.address())).collect();
    // Gives the percentage that needed no look-up.
    let mut visit = |codes: &[String]| {
        let before = edge.metric("origin_lookups_total");
        for codes in codes.chunks(clients.len()) {
            clients.iter_mut().zip(codes).for_each(|(client, code)| _ = client.send(get(&format!("/{code}"))));
            assert!(clients[..codes.len()].iter_mut().all(|client| client.reply().status == 302));
        }
        100.0 - 100.0 * (edge.metric("origin_lookups_total") - before) / codes.len() as f64
    };
    let before = [(); 4].map(|()| visit(hot))[3];
    // Each part of the sweep is several times what the cache holds, which would empty one that went by recency.
    let rates: Vec<f64> = cold.chunks(10_000).map(|part| (visit(part), visit(hot)).1).collect();
    let during = rates.iter().sum::<f64>() / rates.len() as f64;
    println!("hit rate of the hot links: {before}% before the sweep, {during}% during it");
    assert!(before == 100.0 && before - during < 1.0, "{before} and then {rates:?}");
    assert!(edge.metric("miss_cache_links") < 4000.0);
}
