//! What a control plane says and promises while an engine is down, frozen, or without its standby.

use crate::support::*;

fn sql(engine: &Engine, statement: &str) -> String {
    let url = format!("postgres://root@127.0.0.1:{}/postgres", engine.port());
    run_tool(&mut tool("psql", &[&url, "-XAtc", statement])).trim().to_owned()
}

/// `None` if the series is left out.
fn gauge(control: &Carom, series: &str) -> Option<f64> {
    let text = control.operations("/metrics").body;
    text.lines().find_map(|line| line.strip_prefix(&format!("carom_{series} "))?.parse().ok())
}

fn is_up(control: &Carom, engine: &str) -> bool {
    gauge(control, &format!("engine_up{{engine=\"{engine}\"}}")).expect(engine) == 1.0
}

/// PostgreSQL with a synchronous standby, and a control plane that knows both.
struct Pair {
    control: Carom,
    primary: Engine,
    standby: Engine,
}

impl Pair {
    fn start(address_options: &str) -> Self {
        let primary = Engine::start("postgres");
        let (url, standby) = (primary.url(), primary.synchronous_standby());
        let hosts = format!(":{},127.0.0.1:{}/", primary.port(), standby.port());
        let store = url.replace(&format!(":{}/", primary.port()), &hosts);
        let control = Carom::control(&format!("--store {store}{address_options}"));
        Self { control, primary, standby }
    }

    /// Calls `function` on each session that waits for the standby.
    fn end_waits(primary: &Engine, function: &str) {
        sql(primary, &format!("SELECT {function}(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'"));
    }

    fn await_waiting_transaction(primary: &Engine) {
        let waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND query LIKE 'WITH part0%'";
        eventually("a commit waits for the standby", || sql(primary, waiting) != "0");
    }

    /// Sends a request whose commit waits for the absent standby, and cuts that wait short.
    fn interrupted(&mut self, line: &str, body: Value, interrupt: impl FnOnce(&mut Engine)) -> Reply {
        let control = &self.control;
        std::thread::scope(|scope| {
            let request = scope.spawn(|| control.api_as(KEY, line, &["Idempotency-Key: once"], body));
            Self::await_waiting_transaction(&self.primary);
            interrupt(&mut self.primary);
            request.join().unwrap()
        })
    }

    /// The primary is lost before the standby has caught up.
    fn fail_over(&mut self) {
        self.primary.stop();
        self.standby.restart();
        assert_eq!(sql(&self.standby, "SELECT pg_promote()"), "t");
        eventually("the promoted standby is in use", || self.control.api("GET /v1/keys", Value::Null).status == 200);
    }
}

fn a_link_is_acknowledged_only_if_the_standby_has_it(address_options: &str, interrupt: impl FnOnce(&mut Engine)) {
    let mut pair = Pair::start(address_options);
    let kept = pair.control.create(json!({ "url": "example.com/kept" }));
    pair.standby.stop();
    let link = json!({ "url": "example.com/unsure" });
    let reply = pair.interrupted("POST /v1/links", link.clone(), interrupt);
    reply.problem(503, "synchronous standby");
    reply.problem(503, "may have been stored");

    // The primary shows the link, so a replay and a reuse would both find it.
    assert_eq!(pair.control.read("/v1/links")["links"].as_array().unwrap().len(), 2);
    let replay = |control: &Carom| control.api_as(KEY, "POST /v1/links", &["Idempotency-Key: once"], link.clone());
    replay(&pair.control).problem(503, "synchronous standby");
    pair.control.api("POST /v1/links", link.clone()).problem(503, "synchronous standby");
    assert!(!is_up(&pair.control, "store_writes"));

    pair.fail_over();
    let links = pair.control.read("/v1/links")["links"].take();
    assert_eq!((links.as_array().unwrap().len(), &links[0]["code"]), (1, &json!(kept)));
    eventually("the link can be made again", || replay(&pair.control).status == 201);
}

#[test]
#[ignore = "make test-cluster"]
fn a_restart_while_a_commit_waits_for_the_standby_acknowledges_nothing() {
    a_link_is_acknowledged_only_if_the_standby_has_it("", |primary| {
        primary.stop();
        primary.restart();
    });
}

#[test]
#[ignore = "make test-cluster"]
fn a_cancelled_wait_for_the_standby_acknowledges_nothing() {
    a_link_is_acknowledged_only_if_the_standby_has_it("?options=-cclient_min_messages%3Derror", |primary| {
        Pair::end_waits(primary, "pg_cancel_backend");
    });
}

#[test]
#[ignore = "make test-cluster"]
fn a_commit_waits_for_the_standby_whatever_synchronous_commit_was_set_to() {
    a_link_is_acknowledged_only_if_the_standby_has_it("?options=-csynchronous_commit%3Dlocal", |primary| {
        Pair::end_waits(primary, "pg_terminate_backend");
    });
}

#[test]
#[ignore = "make test-cluster"]
fn a_repeated_change_is_answered_only_once_the_standby_has_the_first() {
    let mut pair = Pair::start("");
    pair.control.alias("a");
    let edge = pair.control.edge("edge", "");
    pair.control.alias("b");
    pair.standby.stop();
    let cancel = |primary: &mut Engine| Pair::end_waits(primary, "pg_cancel_backend");
    pair.interrupted("DELETE /v1/links/a", Value::Null, cancel).problem(503, "synchronous standby");
    let control = &pair.control;
    assert_eq!(control.read("/v1/links/a")["status"], "revoked");
    control.revoke("a").problem(503, "synchronous standby");
    control.api("PATCH /v1/links/b", json!({})).problem(503, "synchronous standby");
    control.api("DELETE /v1/webhooks/gone", Value::Null).problem(503, "synchronous standby");

    // Visitors notice nothing, and their clicks stay with the edge.
    assert_eq!([edge.status_of("b"), edge.status_of("unknown")], [302, 404]);
    edge.await_log("synchronous standby");
    assert_eq!(edge.metric("clicks_delivered_total"), 0.0);
    control.await_ready();

    pair.standby.restart();
    eventually("the revocation is confirmed", || pair.control.revoke("a").status == 204);
    eventually("the click is delivered", || edge.metric("clicks_delivered_total") == 1.0);
    pair.standby.stop();
    pair.fail_over();
    assert_eq!(pair.control.read("/v1/links/a")["status"], "revoked");
    pair.control.await_clicks("b", 1);
}

#[test]
#[ignore = "make test-cluster"]
fn ids_are_not_taken_from_a_lease_that_the_standby_lacks() {
    let mut pair = Pair::start("");
    pair.standby.stop();
    let cancel = |primary: &mut Engine| Pair::end_waits(primary, "pg_cancel_backend");
    pair.interrupted("POST /v1/links", json!({ "url": "example.com" }), cancel).problem(503, "synchronous standby");
    assert_eq!(pair.control.metric("allocator_ids_in_hand"), 0.0);
}

/// Runs `check` while the engine is frozen, and again while it refuses connections.
fn while_away(engine: &mut Engine, control: &Carom, label: &str, check: impl Fn()) {
    let comes_back = || eventually("it is up", || is_up(control, label));
    comes_back();
    engine.freeze();
    assert!(!is_up(control, label), "{label} is frozen");
    check();
    engine.thaw();
    comes_back();
    // PostgreSQL's sessions would outlive a `kill -9` of their parent for a moment.
    if label == "store" {
        engine.stop()
    } else {
        engine.kill()
    }
    assert!(!is_up(control, label), "{label} has ended");
    check();
    engine.restart();
    comes_back();
}

#[test]
#[ignore = "make test-cluster"]
fn while_postgresql_is_away_every_answer_names_it_and_no_gauge_is_stale() {
    let mut postgres = Engine::start("postgres");
    let control = Carom::control(&format!("--store {}", postgres.url()));
    control.alias("a");
    let edge = control.edge("edge", "");
    while_away(&mut postgres, &control, "store", || {
        control.operations("/readyz").problem(503, "the database");
        for series in ["fleet_edges_connected", "feed_head_sequence", "allocator_ids_unleased", "webhook_backlog"] {
            assert_eq!(gauge(&control, series), None, "{series}");
        }
        let requests = [
            ("POST /v1/links", json!({ "url": "example.com" })),
            ("POST /v1/batch", json!({ "links": [{ "url": "example.com", "alias": "b" }] })),
            ("DELETE /v1/links/a", Value::Null),
            ("DELETE /v1/owners/ann", Value::Null),
            ("GET /v1/links", Value::Null),
            ("GET /v1/stats", Value::Null),
        ];
        for reply in race(3 * requests.len(), |n| control.api(requests[n / 3].0, requests[n / 3].1.clone())) {
            reply.problem(503, "(PostgreSQL) is out of reach");
        }
        assert_eq!(edge.status_of("a"), 302);
    });
    for line in control.log().lines().filter(|line| line.contains("ERROR")) {
        assert!(line.contains("PostgreSQL") && !line.contains("failed"), "{line}");
    }
    eventually("the gauges are back", || gauge(&control, "fleet_edges_connected") == Some(1.0));
}

#[test]
#[ignore = "make test-cluster"]
fn every_other_engine_has_its_own_gauge_and_is_named_while_it_is_away() {
    let [mut clickhouse, mut etcd, mut minio, mut kafka] = ["clickhouse", "etcd", "minio", "tansu"].map(Engine::start);
    let options = format!("--clickhouse {} --object-store {} --archive-after 1s", clickhouse.url(), minio.url());
    let control = Carom::control(&format!("{options} --id-leases {} --kafka {}", etcd.url(), kafka.url()));
    control.alias("cold");
    eventually("the link is archived", || gauge(&control, "links_archived_total") == Some(1.0));
    let only_down = |label: &str| {
        eventually("the others are up", || {
            let all = ["store", "stats", "etcd", "kafka", "object_store"];
            let text = control.operations("/metrics").body;
            all.into_iter().filter(|engine| text.contains(&format!("{{engine=\"{engine}\"}} 0"))).eq([label])
        });
        control.await_ready();
    };
    while_away(&mut clickhouse, &control, "stats", || {
        only_down("stats");
        control.api("GET /v1/stats", Value::Null).problem(503, "ClickHouse is out of reach");
    });
    while_away(&mut minio, &control, "object_store", || {
        only_down("object_store");
        control.api("GET /v1/links/cold", Value::Null).problem(503, "the object store is out of reach");
    });
    while_away(&mut kafka, &control, "kafka", || only_down("kafka"));
    let leases = format!("--id-leases {}", etcd.url());
    while_away(&mut etcd, &control, "etcd", || {
        only_down("etcd");
        let without_ids = Carom::control(&leases);
        for reply in race(8, |_| without_ids.api("POST /v1/links", json!({ "url": "example.com" }))) {
            reply.problem(503, "etcd is out of reach");
        }
    });
}

#[test]
fn the_webhook_backlog_rises_while_a_receiver_fails() {
    let (control, receiver) = (Carom::control("--webhook-allow 127.0.0.1"), Receiver::start(|_| (500, Vec::new())));
    let webhook = json!({ "url": format!("http://{}/", receiver.address), "events": ["link.created"] });
    let id = control.api("POST /v1/webhooks", webhook).json(201)["id"].take();
    control.create_many(3);
    eventually("all three wait", || gauge(&control, "webhook_backlog") == Some(3.0));
    control.api(&format!("DELETE /v1/webhooks/{}", id.as_str().unwrap()), Value::Null).json(204);
    eventually("nothing waits", || gauge(&control, "webhook_backlog") == Some(0.0));
}
