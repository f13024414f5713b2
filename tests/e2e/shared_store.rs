//! Several control planes on one PostgreSQL, and the way there.

use crate::support::*;

#[test]
#[ignore = "make test-cluster"]
fn two_control_planes_act_as_one() {
    act_as_one("");
}

#[test]
#[cfg(feature = "dynamodb")]
#[ignore = "make test-cluster"]
fn two_control_planes_act_as_one_with_their_links_in_dynamodb() {
    let dynalite = Engine::start("dynalite");
    act_as_one(&format!("--links {}", dynalite.url()));
}

fn act_as_one(options: &str) {
    let (postgres, receiver) = (Engine::start("postgres"), Receiver::start(|_| (204, Vec::new())));
    let options = format!("--store {} --webhook-allow 127.0.0.1 {options}", postgres.url());
    let mut controls = race(2, |_| Carom::control(&options));
    let edges = [controls[0].edge("first", ""), controls[1].edge("second", "")];
    let [one, other] = &controls[..] else { unreachable!() };
    one.api("POST /v1/webhooks", json!({ "url": format!("http://{}/", receiver.address), "events": ["link.revoked"] }))
        .json(201);

    let ann = one.key("ann", "member");
    other.api_as(&ann, "POST /v1/links", &[], json!({ "url": "example.com", "alias": "hers" })).json(201);
    one.alias("a");
    assert_eq!(edges.each_ref().map(|edge| [edge.status_of("a"), edge.status_of("hers")]), [[302; 2]; 2]);
    controls.iter().for_each(|control| control.await_clicks("a", 2));
    eventually("the receipt is full", || one.revoke("a").receipt() == ("2/2", None));
    assert_eq!(edges[1].status_of("a"), 410);

    other.create(json!({ "url": "example.com", "alias": "few", "max_visits": 7 }));
    let redirected = race(4, |n| (0..10).filter(|_| edges[n % 2].status_of("few") == 302).count());
    assert_eq!(redirected.into_iter().sum::<usize>(), 7);
    let mut added = race(2, |n| controls[n].api("POST /v1/domains", json!({ "host": "go.example" })).status);
    added.sort_unstable();
    assert_eq!(added, [201, 409]);
    other.api("POST /v1/links?domain=go.example", json!({ "url": "example.com" })).json(201);

    assert_eq!(other.api("DELETE /v1/owners/ann", Value::Null).status, 204);
    assert_eq!((one.api_as(&ann, "GET /v1/links", &[], Value::Null).status, edges[0].status_of("hers")), (401, 410));
    eventually("the other clicks are left", || one.read("/v1/stats")["clicks"] == 9);
    assert_eq!(receiver.await_calls(2).len(), 2, "only one of them sends");
    one.cli(&["backup", "file"]).expect(1).says("the links are kept in postgres://");

    // Whichever has the job, the other takes it over.
    for (stopped, calls) in [(0, 3), (1, 4)] {
        controls[stopped].stop();
        controls[1 - stopped].revoke(&controls[1 - stopped].create(json!({ "url": "example.org" })));
        assert_eq!(receiver.await_calls(calls).len(), calls);
        controls[stopped].start();
    }
}

#[test]
#[ignore = "make test-cluster"]
fn one_control_plane_builds_each_snapshot_for_all_without_an_object_store_and_through_a_pooler() {
    let postgres = Engine::start("postgres");
    let pooler = postgres.pooler();
    let options = format!("--store {}", pooler.url());
    let mut controls = race(2, |_| Carom::control(&options));
    let edges = [controls[0].edge("first", ""), controls[1].edge("second", "")];
    let offered = |control: &Carom| control.read("/v1/fleet")["snapshot"].clone();
    let built = |control: &Carom| control.metric("snapshots_published_total");
    eventually("they offer the same snapshot", || offered(&controls[0]) == offered(&controls[1]));

    let (first, before) = (offered(&controls[0]), [built(&controls[0]), built(&controls[1])]);
    let codes = controls[1].create_many(30_000);
    eventually("they offer the same new snapshot", || {
        offered(&controls[0]) != first && offered(&controls[0]) == offered(&controls[1])
    });
    let builders: Vec<_> = (0..2).filter(|&n| built(&controls[n]) > before[n]).collect();
    let [builder] = builders[..] else { panic!("{builders:?} have built it") };
    assert_eq!(edges.each_ref().map(|edge| edge.status_of(&codes[29_999])), [302; 2]);
    edges.iter().for_each(|edge| _ = edge.visit(&format!("/{}", codes[0])));
    controls[0].await_clicks(&codes[0], 2);

    controls[builder].kill();
    controls[1 - builder].create_many(30_000);
    eventually("the other takes over", || built(&controls[1 - builder]) > before[1 - builder]);
}

#[test]
#[ignore = "make test-cluster"]
fn edges_keep_to_their_region_and_links_are_made_while_etcd_is_down() {
    let (postgres, mut etcd) = (Engine::start("postgres"), Engine::start("etcd"));
    let options = format!("--store {} --id-leases {}", postgres.url(), etcd.url());
    let mut controls = race(2, |region| Carom::control(&format!("{options} --region {region}")));
    controls
        .iter()
        .for_each(|control| eventually("it has a block", || control.metric("allocator_ids_in_hand") == 100_000.0));
    assert_eq!(controls[0].metric("allocator_ids_unleased"), controls[1].metric("allocator_ids_unleased"));
    etcd.kill();
    let codes: std::collections::HashSet<_> = controls.iter().flat_map(|control| control.create_many(500)).collect();
    assert_eq!(codes.len(), 1000);

    let edge = Carom::edge_of(&controls, "edge", "--region 1");
    let returns = || edge.log().matches("which is in this edge's region").count();
    eventually("it has found its region", || returns() == 1);
    controls[1].kill();
    assert_eq!(edge.status_of(&controls[0].create(json!({ "url": "example.com" }))), 302);
    controls[1].start();
    eventually("it is back", || returns() == 2);
    controls[1].api("POST /v1/links", json!({ "url": "example.com/new" })).problem(503, "etcd");
    controls[1].alias("needs-no-id");
}

#[test]
#[ignore = "make test-cluster"]
fn an_embedded_installation_moves_whole_and_its_edge_goes_on() {
    let (postgres, clickhouse, mut control) =
        (Engine::start("postgres"), Engine::start("clickhouse"), Carom::control(""));
    let (store, stats, edge, ann) =
        (postgres.url(), clickhouse.url(), control.edge("edge", ""), control.key("ann", "member"));
    control.api("POST /v1/domains", json!({ "host": "go.example" })).json(201);
    control.api("POST /v1/webhooks", json!({ "url": "https://localhost/", "events": ["link.blocked"] })).json(201);
    let rules = json!([{ "if": { "country": ["SE"] }, "url": "https://example.org/se" }]);
    control.create(json!({ "url": "example.org", "alias": "Menü", "title": "t", "tags": ["x"], "rules": rules, "cache_seconds": 0 }));
    let codes = control.create_many(2500);
    control.revoke(&codes[1]);
    assert_eq!([edge.status_of(&codes[0]), edge.status_of("unknown")], [302, 404]);
    control.await_clicks(&codes[0], 1);
    let pages = [
        "links?limit=1000",
        "links?tag=x",
        "links?q=2499",
        "keys",
        "domains",
        "webhooks",
        "stats",
        &format!("links/{}/history", codes[1]),
    ]
    .map(|page| format!("/v1/{page}"));
    let before = pages.each_ref().map(|page| control.read(page));

    let migrate = ["migrate", "--store", &store, "--clickhouse", &stats];
    control.cli(&migrate).expect(1).says("needs a stopped server");
    control.stop();
    Output::of(control.command().args(&migrate[1..])).expect(1).says("carom migrate");
    control
        .cli(&["migrate", "--store", &store, "--clickhouse", "http://127.0.0.1:1"])
        .expect(1)
        .says("nothing has moved");
    Output::of(
        Carom::new(&format!("control --api-listen 127.0.0.1:0 --store {store}")).command().current_dir(&edge.directory),
    )
    .expect(1)
    .says("has not finished");
    control.cli(&migrate).expect(0).says("2501 links and 1 click.");
    Output::of(&mut control.command()).expect(1).says("give --store");
    assert_eq!(edge.status_of(&codes[0]), 302);

    control.words.extend(migrate[1..].iter().map(|word| word.to_string()));
    let swaps = edge.metric("snapshot_swaps_total");
    edge.freeze();
    control.start();
    assert_eq!(pages.each_ref().map(|page| control.read(page)), before);
    edge.thaw();
    control.await_clicks(&codes[0], 2);
    assert!(
        !codes.contains(
            &control.api_as(&ann, "POST /v1/links", &[], json!({ "url": "example.com" })).json(201)["code"]
                .as_str()
                .unwrap()
                .into()
        )
    );
    assert_eq!(control.api("POST /v1/links", json!({ "url": "https://example.com/7" })).json(200)["code"], codes[7]);
    eventually("the receipt is full", || control.revoke(&codes[0]).receipt() == ("1/1", None));
    assert_eq!(edge.metric("snapshot_swaps_total"), swaps);

    control.stop();
    control.cli(&["restore", "--store", &store]).expect(0).says("new epoch");
    control.start();
    eventually("the edge starts afresh", || edge.metric("snapshot_swaps_total") > swaps);
}

#[test]
fn a_wrong_address_of_an_engine_is_named_without_its_password() {
    for (options, code, words) in [
        ("--store mysql://ann:secret@host/db", 2, "--store: write an address like postgres://"),
        (
            "--store postgres://ann:secret@127.0.0.1:1/db",
            1,
            "--store postgres://127.0.0.1:1/db: the database is out of reach",
        ),
        ("--kafka kafka://ann:secret@127.0.0.1:1?sasl=none", 1, "sasl must be"),
        ("--archive-after 1d", 2, "needs --object-store"),
    ] {
        let control = Carom::new(&format!("control --api-listen 127.0.0.1:0 {options}"));
        let output = Output::of(&mut control.command()).expect(code).says(words);
        assert!(!output.stderr.contains("secret"));
    }
}

#[test]
#[ignore = "make test-cluster"]
fn a_look_up_that_was_given_up_does_not_stay_in_postgres() {
    let postgres = Engine::start("postgres");
    let store = postgres.url();
    let control = Carom::control(&format!("--store {store}"));
    control.alias("a");
    let sql = |statement: &str| tool("psql", &[&store, "-XAtc", statement]);
    let count = |condition: &str| {
        run_tool(&mut sql(&format!("SELECT count(*) FROM pg_stat_activity WHERE {condition}"))).trim().to_owned()
    };
    let mut lock = sql("BEGIN; LOCK links; SELECT pg_sleep(600)").spawn().unwrap();
    eventually("the lock is held", || count("wait_event = 'PgSleep'") == "1");
    control.api("GET /v1/links/a", Value::Null).problem(503, "does not answer");
    drop(control);
    eventually("its backends have ended", || count("application_name = 'carom'") == "0");
    lock.kill().and_then(|()| lock.wait()).unwrap();
}

#[test]
#[ignore = "make test-cluster"]
fn a_silent_broker_does_not_keep_clicks_from_the_others() {
    let (broker, silent) =
        (Engine::start("tansu"), [(); 5].map(|()| std::net::TcpListener::bind("127.0.0.1:0").unwrap()));
    let hosts: String = silent.iter().map(|host| format!("{},", host.local_addr().unwrap())).collect();
    let server = Carom::serve(&format!("--kafka {}", broker.url().replace("://", &format!("://{hosts}"))));
    server.alias("a");
    server.visit("/a");
    server.await_clicks("a", 1);
    assert!(!server.log().contains("does not answer"));
}
