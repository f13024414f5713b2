//! Links in DynamoDB, on dynalite. CONTRIBUTING.md says how to run the other tests on it too.

use crate::support::*;

/// The reads and the writes that a control plane has sent, and the write units.
fn costs(control: &Carom) -> [f64; 3] {
    let text = control.operations("/metrics").body;
    let sum = |words: &[&str]| {
        let lines = text
            .lines()
            .filter(|line| line.starts_with("carom_dynamodb") && words.iter().any(|word| line.contains(word)));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    };
    [sum(&["Query", "GetItem"]), sum(&["PutItem", "WriteItem"]), sum(&["\"write\""])]
}

#[test]
#[ignore = "make test-cluster"]
fn a_plain_create_takes_four_write_units_and_a_cold_visit_one_read_with_its_click() {
    let dynalite = Engine::start("dynalite");
    let control = Carom::control(&format!("--links {} --snapshot-budget 4KiB", dynalite.url()));
    let codes = control.create_many(200);
    assert_eq!(control.publish()["complete"], false);
    let edge = control.edge("one", "");
    // The jobs' own reads may fall into a try, and only ever add to it.
    let least = |work: &dyn Fn(usize)| {
        let cost = |n| {
            let before = costs(&control);
            work(n);
            let after = costs(&control);
            std::array::from_fn::<_, 3, _>(|at| (after[at] - before[at]) as u64)
        };
        (0..4).map(cost).min().unwrap()
    };
    let create = least(&|n| _ = control.create(json!({ "url": format!("https://example.org/{n}") })));
    let visit = least(&|n| {
        assert_eq!(edge.status_of(&codes[n]), 302);
        eventually("the click is counted", || control.metric("clicks_counted_total") == (n + 1) as f64);
    });
    let revocation = least(&|n| assert_eq!(control.revoke(&codes[n]).receipt(), ("1/1", None)));
    assert_eq!([create, visit, revocation], [[3, 2, 4], [1, 0, 0], [2, 3, 4]]);
}

#[test]
#[ignore = "make test-cluster"]
fn an_installation_moves_in_and_redirects_go_on_while_the_table_is_away_even_through_a_restart() {
    let (mut dynalite, mut server) = (Engine::start("dynalite"), Carom::serve(""));
    let (table, ann) = (dynalite.url(), server.key("ann", "member"));
    let hers = json!({ "url": "example.com/first", "alias": "Hers", "tags": ["print"] });
    server.api_as(&ann, "POST /v1/links", &[], hers).json(201);
    server.api("PATCH /v1/links/hers", json!({ "url": "example.com/second" })).json(200);
    server.create_many(30);
    let seen = |server: &Carom| {
        ["/v1/links", "/v1/links?tag=print", "/v1/links/hers/history", "/v1/tags"].map(|path| server.read(path))
    };
    let before = seen(&server);
    server.cli(&["migrate", "--links", &table]).expect(1).says("stopped server");
    server.stop();
    Output::of(server.command().args(["--links", &table])).expect(1).says("carom migrate --links");
    server.cli(&["migrate", "--links", &table]).expect(0).says("verified 31 links");
    Output::of(&mut server.command()).expect(1).says("give --links");
    let count = run_tool(
        tool("sqlite3", &["data/control/store.db", "SELECT count(*) FROM links"]).current_dir(&server.directory),
    );
    assert_eq!(count.trim(), "0");

    let mut server = server.with("--links", &table).started();
    assert_eq!(seen(&server), before);
    server.api("POST /v1/links", json!({ "url": "example.com", "alias": "HERS" })).problem(409, "taken");
    server.alias("new");
    let staging = Carom::new_serve(&format!("--links {table}"));
    server.cli(&["backup", "backup.tar"]).expect(0).says("the links are not in it");
    staging.cli(&["restore", "--staging", server.path("backup.tar").to_str().unwrap()]).expect(0);
    Output::of(&mut staging.command()).expect(1).says("a copy for staging");
    staging.cli(&["migrate", "--links", &table]).expect(1).says("under another name");
    dynalite.kill();
    for restarts in [false, true] {
        if restarts {
            server.stop();
            server.start();
        }
        assert_eq!(["hers", "new", "unknown"].map(|code| server.status_of(code)), [302, 302, 404]);
        server.api("POST /v1/links", json!({ "url": "example.org" })).problem(503, "DynamoDB is out of reach");
        assert_eq!(server.metric("engine_up{engine=\"links\"}"), 0.0);
    }
    server.api("DELETE /v1/owners/ann", Value::Null).problem(503, "goes on by itself");
    assert!(server.read("/v1/audit").to_string().contains("owner_erased"));
    dynalite.restart();
    eventually("the owner is erased", || [204, 404].contains(&server.api("DELETE /v1/owners/ann", Value::Null).status));
    assert_eq!((server.status_of("hers"), &server.read("/v1/tags")["tags"]), (410, &json!([])));
    server.await_clicks("new", 2);
}
