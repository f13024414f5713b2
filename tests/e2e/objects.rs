//! Snapshots and cold links in an object store.

use crate::support::*;

#[test]
#[ignore = "make test-cluster"]
fn edges_fetch_snapshots_from_the_object_store_and_do_without_it() {
    let (mut minio, postgres) = (Engine::start("minio"), Engine::start("postgres"));
    let objects = minio.url();
    let options = format!("--store {} --object-store {objects}", postgres.url());
    let controls = race(2, |_| Carom::control(&options));
    let edge = controls[0].edge("edge", "");
    let downloads = || controls[0].metric("snapshots_sent_total");
    let before = downloads();
    controls[0].alias("a");
    let published = controls[1].api("POST /v1/snapshots", Value::Null).json(201);
    eventually("the other control plane's edge has it", || {
        controls[0].read("/v1/fleet")["edges"][0]["snapshot"] == published
    });
    assert_eq!(downloads(), before);

    let mut alone = Carom::new_edge(&format!("--snapshot {objects}")).started();
    assert_eq!([alone.status_of("a"), alone.status_of("b")], [302, 404]);
    controls[0].revoke("a");
    controls[0].publish();
    eventually("the revocation arrives", || alone.status_of("a") == 410);

    minio.kill();
    alone.stop();
    alone.start();
    assert_eq!(alone.status_of("a"), 410);
    controls[0].alias("b");
    controls[0].publish();
    assert_ne!(downloads(), before);
    assert_eq!(edge.status_of("b"), 302);
    minio.restart();
    eventually("it is published after all", || alone.status_of("b") == 302);
}

#[test]
#[ignore = "make test-cluster"]
fn an_archived_link_resolves_and_can_be_edited_revoked_and_blocked_and_keeps_its_code() {
    let (mut minio, mut control) = (Engine::start("minio"), Carom::control(""));
    let mut edge = control.edge("edge", "");
    ["clicked", "visited", "edited", "revoked", "stuck"].into_iter().for_each(|alias| control.alias(alias));
    control.create(json!({ "alias": "bad", "url": "example.com", "title": "Title", "split": [{ "url": "https://bad.example/", "weight": 1 }] }));
    edge.visit("/clicked");
    control.await_clicks("clicked", 1);
    let listed = control.read("/v1/links");
    control.stop();
    control.words.extend(["--object-store", &minio.url(), "--archive-after", "1s"].map(String::from));
    control.start();
    eventually("the idle links are archived", || control.metric("links_archived_total") == 5.0);
    control.stop();
    control.words.truncate(control.words.len() - 2);
    control.start();
    eventually("the edge is back", || control.read("/v1/fleet")["edges"][0]["connected"] == true);
    let snapshot = control.publish();
    assert_eq!((&snapshot["links"], &snapshot["complete"]), (&json!(1), &json!(false)));

    // That empties its miss cache.
    edge.stop();
    edge.start();
    assert_eq!(control.read("/v1/links"), listed);
    assert!(control.cli(&["export"]).expect(0).stdout.contains("https://example.com/stuck"));
    control.api("POST /v1/links", json!({ "url": "example.com", "alias": "Visited" })).problem(409, "taken");
    assert_eq!(edge.visit("/visited").location(), "https://example.com/visited");
    assert_eq!(
        control.api("PATCH /v1/links/edited", json!({ "title": "New" })).json(200)["url"],
        "https://example.com/edited"
    );
    assert_eq!(control.metric("links_recalled_total"), 2.0);
    assert_eq!(
        control.api("POST /v1/blocks", json!({ "host": "bad.example", "reason": "bad" })).json(200)["blocked"],
        1
    );

    minio.kill();
    assert_eq!(control.revoke("revoked").receipt(), ("1/1", None));
    control.api("POST /v1/links/revoked/restore", Value::Null).problem(503, "object store");
    let statuses = ["visited", "edited", "revoked", "bad", "stuck", "unknown"].map(|code| edge.status_of(code));
    assert_eq!(statuses, [302, 302, 410, 403, 503, 404]);
    minio.restart();
    control.api("POST /v1/links/revoked/restore", Value::Null).json(200);
    assert_eq!(edge.visit("/revoked").location(), "https://example.com/revoked");
    eventually("the archive answers again", || edge.status_of("stuck") == 302);
}

#[test]
#[ignore = "make test-cluster"]
fn other_misses_are_answered_while_a_visitor_waits_for_the_archive() {
    let minio = Engine::start("minio");
    let control = Carom::control(&format!("--object-store {} --archive-after 1s", minio.url()));
    control.alias("cold");
    eventually("it is archived", || control.metric("links_archived_total") == 1.0);
    control.publish();
    let edge = control.edge("edge", "");
    eventually("the edge lacks it", || control.read("/v1/fleet")["edges"][0]["snapshot"]["links"] == 0);

    minio.freeze();
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| edge.status_of("cold"));
        eventually("its look-up is under way", || edge.metric("barriers_total") > 0.0);
        assert_eq!(edge.status_of("unknown"), 404);
        assert!(!control.log().contains("cannot be recalled"), "the other miss has waited for the archive");
        assert_eq!(waiting.join().unwrap(), 503);
    });
    control.await_log("cannot be recalled");
    minio.thaw();
    eventually("the archive answers again", || edge.status_of("cold") == 302);
}
