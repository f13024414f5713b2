//! Several control planes count clicks from one topic, into ClickHouse on a cluster.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use carom_testing::ClickHouseCluster;

use crate::support::*;

fn await_partitions(controls: &[Carom], each: f64) {
    eventually("the partitions are shared", || {
        controls.iter().all(|control| control.metric("kafka_partitions") == each)
    });
}

#[test]
#[ignore = "make test-cluster"]
fn totals_are_exact_while_a_replica_and_a_consumer_are_killed() {
    let (postgres, broker, mut cluster) =
        (Engine::start("postgres"), Engine::start("tansu"), ClickHouseCluster::start());
    let options = format!("--store {} --kafka {} --clickhouse {}", postgres.url(), broker.url(), cluster.url());
    let mut controls = race(2, |_| Carom::control(&options));
    let codes = controls[0].create_many(20);
    let (edges, served) = (race(4, |n| Carom::edge_of(&controls, &format!("edge-{n}"), "")), AtomicUsize::new(0));
    await_partitions(&controls, 4.0);

    let visit = || {
        let number = served.fetch_add(1, SeqCst);
        assert_eq!(edges[number % 4].status_of(&codes[number % 19]), 302);
        std::thread::sleep(Duration::from_millis(10));
    };
    let counted = |control: &Carom| control.metric("clicks_counted_total");
    let await_counted = |control: &Carom, total: &dyn Fn() -> Option<f64>, wanted: f64| {
        let began = Instant::now();
        while total().is_none_or(|total| total < wanted) {
            assert!(began.elapsed() < 3 * PATIENCE, "{:?} of {wanted}: {}", total(), control.log());
            std::thread::sleep(Duration::from_millis(100));
        }
    };
    let go_on = |control: &Carom| await_counted(control, &|| Some(counted(control)), counted(control) + 200.0);
    let (mut cursor, mut followed) = (String::new(), 0);
    during(visit, || {
        std::thread::sleep(Duration::from_secs(3));
        followed += controls[0].clicks_after(&mut cursor, "limit=10000").len();
        // Frozen first, so that the inserts which then begin are in progress at the kill.
        cluster.servers[0].freeze();
        std::thread::sleep(Duration::from_secs(1));
        cluster.servers[0].kill();
        controls[1].kill();
        await_partitions(&controls[..1], 8.0);
        go_on(&controls[0]);
        cluster.servers[0].restart();
        controls[1].start();
        await_partitions(&controls, 4.0);
        cluster.servers[3].kill();
        controls[0].kill();
        go_on(&controls[1]);
        cluster.servers[3].restart();
        controls[0].start();
    });
    let served = served.into_inner();
    for control in &controls {
        let total = |query: &str| {
            let reply = control.api(&format!("GET /v1/stats{query}"), Value::Null);
            (reply.status == 200).then(|| reply.json(200)["clicks"].as_f64().unwrap())
        };
        await_counted(control, &|| total(""), served as f64);
        assert_eq!([total(""), total("?via=link")], [Some(served as f64); 2]);
    }
    let mut read_on = || {
        followed += controls[1].clicks_after(&mut cursor, "limit=10000").len();
        followed
    };
    let began = Instant::now();
    while read_on() < served && began.elapsed() < 2 * PATIENCE {
        std::thread::sleep(Duration::from_millis(200));
    }
    assert_eq!(read_on(), served);
}

#[test]
#[ignore = "make test-cluster"]
fn partitions_that_are_added_later_are_used() {
    let broker = Engine::start("tansu");
    let topic = broker.url();
    let name = topic.rsplit('/').next().unwrap();
    kafka::create_with_one_partition(&broker, name);
    let control = Carom::control(&format!("--kafka {topic}"));
    control.alias("a");
    await_partitions(std::slice::from_ref(&control), 1.0);
    let edges = race(4, |n| control.edge(&format!("edge-{n}"), ""));
    kafka::grow_to(&broker, 12);
    await_partitions(std::slice::from_ref(&control), 12.0);
    edges.iter().for_each(|edge| _ = edge.visit("/a"));
    control.await_clicks("a", 4);
}
