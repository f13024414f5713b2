//! A whole cluster under mixed load, while its parts are killed in turn.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use crate::support::*;

/// Asks one control plane after the other, under one `Idempotency-Key`, until it has an answer.
fn create(controls: &[SocketAddr], first: usize, key: &str, body: &Value) -> Reply {
    let (fields, began) = ([format!("Authorization: Bearer {KEY}"), format!("Idempotency-Key: {key}")], Instant::now());
    for control in controls.iter().cycle().skip(first) {
        match request(*control, "POST /v1/links", &[&fields[0], &fields[1]], &body.to_string()) {
            Ok(reply) if reply.status != 503 => return reply,
            _ => assert!(began.elapsed() < 3 * PATIENCE, "no control plane takes {key}"),
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    unreachable!()
}

#[test]
#[ignore = "make test-cluster"]
fn nothing_is_lost_or_doubled_while_a_database_node_a_control_plane_the_broker_and_clickhouse_are_killed() {
    let (mut nodes, mut broker, mut clickhouse) =
        (Engine::cockroach_cluster(), Engine::start("tansu"), Engine::start("clickhouse"));
    let store = nodes[0].url();
    let options =
        format!("--store {store} --kafka {} --clickhouse {} --snapshot-after 100", broker.url(), clickhouse.url());
    let mut controls = race(2, |region| Carom::control(&format!("{options} --region {region}")));
    let addresses: Vec<_> = controls.iter().map(Carom::api_address).collect();
    controls[0].alias("held");
    let edges = race(3, |n| Carom::edge_of(&controls, &format!("edge-{n}"), &format!("--region {}", n % 2)));

    let (acknowledged, rounds, clicks) = (Mutex::new(BTreeMap::new()), AtomicUsize::new(0), AtomicUsize::new(0));
    let (done, visiting) = (AtomicUsize::new(0), Mutex::new(()));
    let load = || {
        // One thread at a time clicks, so that clicks go on while the others wait for the database.
        if let Ok(_visiting) = visiting.try_lock() {
            edges.iter().for_each(|edge| assert_eq!(edge.visit("/held").location(), "https://example.com/held"));
            clicks.fetch_add(edges.len(), SeqCst);
            return std::thread::sleep(Duration::from_millis(20));
        }
        let round = rounds.fetch_add(1, SeqCst);
        let urls = ["generated", "first", "second"].map(|kind| format!("https://example.com/{kind}/{round}"));
        let body =
            |n: usize| json!({ "url": urls[n], "reuse": false, "alias": (n > 0).then(|| format!("alias-{round}")) });
        let replies = race(3, |n| create(&addresses, round + n, &urls[n], &body(n)));
        assert!(
            matches!([0, 1, 2].map(|n| replies[n].status), [201, 201, 409] | [201, 409, 201]),
            "{}",
            replies[1].body
        );
        for (reply, url) in replies.iter().zip(urls).filter(|(reply, _)| reply.status == 201) {
            let code = reply.json(201)["code"].as_str().unwrap().to_owned();
            assert_eq!(acknowledged.lock().unwrap().insert(code, url), None, "a code was issued twice");
        }
        done.fetch_add(1, SeqCst);
        std::thread::sleep(Duration::from_millis(100));
    };
    let go_on = || {
        let (wanted, began) = ([done.load(SeqCst) + 10, clicks.load(SeqCst) + 150], Instant::now());
        while done.load(SeqCst) < wanted[0] || clicks.load(SeqCst) < wanted[1] {
            assert!(began.elapsed() < 3 * PATIENCE, "the load has stopped");
            std::thread::sleep(Duration::from_millis(20));
        }
    };
    during(load, || {
        go_on();
        nodes[0].kill();
        go_on();
        nodes[0].restart();
        for control in &mut controls {
            control.kill();
            go_on();
            control.start();
        }
        for engine in [&mut broker, &mut clickhouse] {
            engine.kill();
            go_on();
            engine.restart();
            go_on();
        }
    });

    controls[1].await_clicks("held", clicks.load(SeqCst));
    let acknowledged = acknowledged.into_inner().unwrap();
    let exported = controls[0].cli(&["export", "--format", "jsonl"]).expect(0).stdout;
    let stored =
        exported.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["url"].as_str().unwrap().to_owned());
    let mut expected: BTreeSet<_> = acknowledged.values().cloned().collect();
    expected.insert("https://example.com/held".into());
    assert_eq!((exported.lines().count(), stored.collect::<BTreeSet<_>>()), (expected.len(), expected.clone()));
    // Each link is one change, and an edge takes no change that does not follow its last.
    eventually("every edge has confirmed every change", || {
        let fleet = controls[0].read("/v1/fleet");
        fleet["sequence"] == expected.len()
            && fleet["edges"].as_array().unwrap().iter().all(|edge| edge["sequence"] == expected.len())
    });
    for (edge, (code, url)) in edges.iter().flat_map(|edge| acknowledged.iter().map(move |link| (edge, link))) {
        assert_eq!(edge.ask(&format!("HEAD /{code}"), &[], "").location(), url);
    }
    controls[0].await_clicks("held", clicks.load(SeqCst));
}
