//! Every click is counted once, whichever way it travels.

use std::fs;
use std::io::Write;

use crate::support::*;

/// Follows `/a` on one connection, a thousand requests at a time.
fn click(edge: &Carom, thousands: usize) {
    let (mut client, requests) = (Client::connect(edge.address()), get("/a").repeat(1000));
    for _ in 0..thousands {
        client.send(&requests);
        assert!((0..1000).all(|_| client.reply().status == 302));
    }
}

#[test]
fn a_million_clicks_over_three_edges_count_exactly_through_two_kills_and_repeated_batches() {
    let mut control = Carom::control("");
    control.alias("a");
    let mut edges = ["one", "two", "three"].map(|name| control.edge(name, ""));
    assert_eq!(control.revoke(&control.create_many(1)[0]).receipt(), ("3/3", None));
    std::thread::scope(|scope| {
        let load = scope.spawn(|| race(3, |n| click(&edges[n], [300, 300, 350][n])));
        for served in [100_000.0, 200_000.0] {
            eventually("the load has got further", || edges[0].metric("clicks_served_total") >= served);
            control.kill();
            control.start();
        }
        load.join().unwrap();
    });
    control.await_clicks("a", 950_000);
    for edge in &edges {
        eventually("the edge knows", || edge.metric("clicks_delivered_total") == edge.metric("clicks_served_total"));
        assert_eq!(edge.metric("clicks_dropped_total"), 0.0);
    }

    // A spool is put back after it has been sent, as if every acknowledgement had been lost.
    control.kill();
    click(&edges[0], 50);
    edges[0].stop();
    run_tool(tool("cp", &["-r", "data/edge/spool", "kept"]).current_dir(&edges[0].directory));
    control.start();
    for _ in 0..2 {
        edges[0].start();
        eventually("the spool is sent", || fs::read_dir(edges[0].path("data/edge/spool")).unwrap().count() == 0);
        edges[0].stop();
        run_tool(tool("cp", &["-rT", "kept", "data/edge/spool"]).current_dir(&edges[0].directory));
    }
    assert!(control.metric("click_batches_repeated_total") > 0.0);
    control.await_clicks("a", 1_000_000);
}

#[test]
fn a_full_spool_drops_and_counts_clicks_and_works_again_once_it_is_sent() {
    let mut control = Carom::control("");
    control.alias("a");
    let edge = control.edge("one", "--spool-size 64KiB");
    control.kill();
    while edge.metric("clicks_dropped_total") == 0.0 {
        click(&edge, 1);
        std::thread::sleep(std::time::Duration::from_millis(120));
    }
    assert!(edge.metric("spool_size_bytes") <= 65_536.0);
    control.start();
    let tally = || ["served", "delivered", "dropped"].map(|term| edge.metric(&format!("clicks_{term}_total")) as usize);
    eventually(
        "every click is accounted for",
        || matches!(tally(), [served, delivered, dropped] if served == delivered + dropped),
    );
    let [_, delivered, _] = tally();
    assert_eq!(edge.status_of("a"), 302);
    control.await_clicks("a", delivered + 1);
}

/// Waits until the runs, oldest first, have these states and counts of served, counted, in flight and dropped clicks.
#[track_caller]
fn await_runs(control: &Carom, expected: Value) {
    let account = |run: &Value| json!([run["state"], run["served"], run["counted"], run["in_flight"], run["dropped"]]);
    eventually(&format!("the runs are {expected}"), || {
        control.read("/v1/stats/delivery")["boots"].as_array().unwrap().iter().rev().map(account).collect::<Value>()
            == expected
    });
}

fn runs_without_a_batch_are_accounted_for(options: &str) {
    let mut control = Carom::control(options);
    control.alias("a");
    let mut edge = control.edge("one", "");
    edge.stop();
    edge.start();
    await_runs(&control, json!([["ended", 0, 0, 0, 0], ["running", 0, 0, 0, 0]]));
    edge.kill();

    // With a file in the place of its folder, the spool takes nothing. The control plane hears of this run only later.
    control.stop();
    edge.start();
    fs::remove_dir(edge.path("data/edge/spool")).unwrap();
    fs::write(edge.path("data/edge/spool"), "").unwrap();
    click(&edge, 1);
    edge.stop();
    fs::remove_file(edge.path("data/edge/spool")).unwrap();
    control.start();
    edge.start();
    await_runs(
        &control,
        json!([
            ["ended", 0, 0, 0, 0],
            ["unknown_loss", null, 0, null, 0],
            ["ended", 1000, 0, 0, 1000],
            ["running", 0, 0, 0, 0]
        ]),
    );
}

#[test]
fn a_run_that_never_delivers_a_batch_is_accounted_for() {
    runs_without_a_batch_are_accounted_for("");
}

#[test]
#[ignore = "make test-cluster"]
fn a_run_that_never_delivers_a_batch_is_accounted_for_on_shared_engines() {
    let (postgres, clickhouse) = (Engine::start("postgres"), Engine::start("clickhouse"));
    runs_without_a_batch_are_accounted_for(&format!("--store {}", postgres.url()));
    runs_without_a_batch_are_accounted_for(&format!("--clickhouse {}", clickhouse.url()));
}

#[test]
fn a_killed_run_keeps_the_count_of_the_clicks_that_its_full_spool_has_dropped() {
    let mut control = Carom::control("");
    control.alias("a");
    let mut edge = control.edge("one", "--spool-size 64KiB");
    eventually("the edge has the link", || edge.ask("HEAD /a", &[], "").status == 302);
    control.kill();
    let mut dropped = Vec::new();
    // The tally of a dropped batch has been written by the time that the next one is dropped.
    while dropped.len() < 2 {
        click(&edge, 1);
        dropped
            .extend(Some(edge.metric("clicks_dropped_total")).filter(|count| count > dropped.last().unwrap_or(&0.0)));
    }
    edge.kill();
    control.start();
    edge.start();
    eventually("the drops are known", || {
        let runs = control.read("/v1/stats/delivery");
        let is_told = |run: &Value| run["state"] == "unknown_loss" && run["dropped"].as_f64().unwrap() >= dropped[0];
        runs["boots"].as_array().unwrap().iter().any(is_told)
    });
}

#[test]
fn a_cut_spool_is_logged_and_what_it_has_lost_counts_as_dropped() {
    let mut control = Carom::control("");
    control.alias("a");
    let mut edge = control.edge("one", "");
    eventually("the edge has the link", || edge.ask("HEAD /a", &[], "").status == 302);
    control.kill();
    assert_eq!(edge.status_of("a"), 302);
    eventually("the click is in the spool", || edge.metric("spool_size_bytes") > 12.0);
    let kept_bytes = edge.metric("spool_size_bytes") as u64;
    click(&edge, 1);
    edge.stop();
    let mut files: Vec<_> =
        fs::read_dir(edge.path("data/edge/spool")).unwrap().map(|file| file.unwrap().path()).collect();
    assert_eq!(files.len(), 1);
    fs::File::options().write(true).open(files.remove(0)).unwrap().set_len(kept_bytes + 20).unwrap();
    control.start();
    edge.start();
    edge.await_log("cut short");
    await_runs(&control, json!([["ended", 1001, 1, 0, 1000], ["running", 0, 0, 0, 0]]));
    assert_eq!(edge.metric("spool_errors_total"), 1.0);
}

#[test]
fn a_click_log_is_counted_once_in_any_order_and_holds_no_address() {
    let mut edge =
        Carom::standalone("code,url\na,example.org\n", "--click-log clicks.jsonl --trusted-proxies 127.0.0.1");
    let fields =
        ["X-Forwarded-For: 192.0.2.77", "User-Agent: a \"quoted\" \\ agent", "Referer: https://news.example/private"];
    request(edge.address(), "GET /a", &fields, "").unwrap();
    request(edge.address(), "HEAD /a", &fields, "").unwrap();
    click(&edge, 5);
    let (current, rotated) = (edge.path("clicks.jsonl"), edge.path("rotated.jsonl"));
    eventually("the clicks are written", || fs::read_to_string(&current).unwrap().lines().count() == 5001);
    fs::rename(&current, &rotated).unwrap();
    click(&edge, 1);
    edge.stop();
    // What a crash in the middle of a write leaves.
    fs::File::options().append(true).open(&current).unwrap().write_all(b"{\"version\":1,\"bo").unwrap();
    edge.start();
    click(&edge, 2);
    edge.stop();

    let log = fs::read_to_string(&rotated).unwrap();
    let first: Value = serde_json::from_str(log.lines().next().unwrap()).unwrap();
    assert_eq!(
        json!([first["code"], first["user_agent"], first["referrer"]]),
        json!(["a", "a \"quoted\" \\ agent", "news.example"])
    );
    assert!(!log.contains("192.0.2") && !log.contains("private"));

    let control = Carom::control("");
    control.alias("a");
    let some: String = log.lines().step_by(3).take(100).map(|line| format!("{line}\r\n{line}\n")).collect();
    fs::write(control.path("some"), some + &log.lines().next().unwrap().replace("\"version\":1", "\"version\":2"))
        .unwrap();
    let ingest = |file: &std::path::Path| control.cli(&["clicks", "ingest", "--json", file.to_str().unwrap()]);
    let outcome = |counted, repeated, refused| json!({ "counted": counted, "repeated": repeated, "skipped": 0, "refused": refused });
    assert_eq!(ingest(&current).expect(1).says("line 1001: is no click").json(), outcome(3000, 0, 1));
    assert_eq!(ingest(&control.path("some")).expect(1).says("line 201: has version 2").json(), outcome(100, 100, 1));
    assert_eq!(ingest(&rotated).expect(0).json(), outcome(4901, 100, 0));
    assert_eq!(ingest(&rotated).expect(0).json(), outcome(0, 5001, 0));
    control.await_clicks("a", 8001);
    fs::write(control.path("stray"), log.lines().next().unwrap().replace("\"a\"", "\"b\"")).unwrap();
    ingest(&control.path("stray")).expect(1).says("line 1: code: there is no such link");
    control.api_as(&control.key("ann", "member"), "POST /v1/clicks", &[], first).problem(403, "admin");
}
