//! Several edge processes and one control plane, through failures.

use std::fs;

use carom_wire::{Commit, EdgeReport, FEED_PATH, FeedReply, FeedRequest, Message, PROTOCOL_HEADER, PROTOCOL_VERSION};

use crate::support::*;

fn three_edges(control: &Carom) -> [Carom; 3] {
    [("one", ""), ("two", "--io epoll"), ("three", "")].map(|(name, options)| control.edge(name, options))
}

#[test]
fn a_link_works_everywhere_at_its_201_and_nowhere_after_its_receipt() {
    let control = Carom::control("--snapshot-after 25");
    let edges = three_edges(&control);
    race(4, |worker| {
        let mut clients = edges.each_ref().map(|edge| Client::connect(edge.address()));
        for n in 0..25 {
            let code = format!("w{worker}-{n}");
            let mut everywhere = |status, end: &str| {
                for reply in clients.iter_mut().map(|client| client.get(&format!("/{code}"))) {
                    assert!(
                        reply.status == status && reply.header("location").unwrap_or_default().ends_with(end),
                        "{code}: {reply:?}"
                    );
                }
            };
            everywhere(404, "");
            control.alias(&code);
            everywhere(302, &code);
            assert_eq!(
                control.api(&format!("PATCH /v1/links/{code}"), json!({ "url": "example.org/new" })).receipt(),
                ("3/3", None)
            );
            everywhere(302, "/new");
            assert_eq!(control.revoke(&code).receipt(), ("3/3", None));
            everywhere(410, "");
        }
    });
    assert!(
        edges.iter().all(|edge| edge.metric("origin_lookups_total") == 0.0),
        "a complete snapshot needs no look-ups"
    );
}

#[test]
fn a_frozen_edge_is_named_in_the_receipt_and_catches_up_when_it_thaws() {
    let control = Carom::control("");
    let [one, two, _three] = three_edges(&control);
    control.alias("a");
    two.freeze();
    assert_eq!(control.revoke("a").receipt(), ("2/3", Some("two")));
    assert_eq!(one.status_of("a"), 410);
    control.cli(&["links", "revoke", "a"]).expect(1).says("2/3").says("pending: two");
    let fleet = control.read("/v1/fleet");
    let (current, frozen) = (&fleet["edges"][0], &fleet["edges"][2]);
    assert!(current["name"] == "one" && current["sequence"] == 2 && current["lag_seconds"] == 0.0, "{fleet}");
    assert!(current["version"] == env!("CARGO_PKG_VERSION") && current["snapshot"] == fleet["snapshot"], "{fleet}");
    assert!(frozen["connected"] == false && frozen["lag_seconds"].as_f64() > Some(2.0), "{fleet}");

    two.thaw();
    eventually("it confirms", || control.revoke("a").receipt() == ("3/3", None));
    assert_eq!(two.status_of("a"), 410);
}

#[test]
fn an_edge_that_has_dropped_off_counts_until_it_is_forgotten() {
    let mut control = Carom::control("");
    drop(control.edge("gone", ""));
    control.kill();
    control.start();
    control.alias("a");
    assert_eq!(control.revoke("a").receipt(), ("0/1", Some("gone")));
    assert!(control.cli(&["fleet"]).expect(0).stdout.contains("gone"));
    control.cli(&["fleet", "forget", "gone"]).expect(0);
    assert_eq!(control.revoke("a").receipt(), ("0/0", None));
}

#[test]
fn an_edge_restarted_without_its_control_plane_serves_what_it_knew_and_guesses_nothing() {
    let mut control = Carom::control("");
    let mut edge = control.edge("one", "");
    ["in-snapshot", "revoked"].into_iter().for_each(|alias| control.alias(alias));
    control.publish();
    control.alias("in-journal");
    assert_eq!(control.revoke("revoked").receipt(), ("1/1", None));
    let address = control.api_address();
    control.kill();
    for _ in 0..2 {
        edge.kill();
        edge.start();
        assert_eq!(
            ["in-snapshot", "in-journal", "revoked", "unknown"].map(|code| edge.status_of(code)),
            [302, 302, 410, 503]
        );
    }
    assert_eq!((edge.visit("/unknown").header("retry-after"), edge.operations("/readyz").status), (Some("1"), 200));
    let new = Carom::edge_at(&format!("http://{address}"), "new", "");
    assert_eq!(
        (new.status_of("in-snapshot"), new.operations("/readyz").status, new.operations("/healthz").status),
        (503, 503, 200)
    );

    control.start();
    control.alias("unknown");
    new.await_ready();
    assert_eq!((edge.status_of("unknown"), new.status_of("revoked")), (302, 410));
}

#[test]
fn clicks_wait_in_the_spool_through_outages_and_restarts_and_count_once() {
    let mut control = Carom::control("");
    control.alias("a");
    let mut edge = control.edge("one", "");
    let click = |edge: &Carom, times| (0..times).for_each(|_| assert_eq!(edge.status_of("a"), 302));
    click(&edge, 10);
    control.await_clicks("a", 10);
    assert_eq!(control.revoke(&control.create_many(1)[0]).receipt(), ("1/1", None));
    // The spool still holds those ten, so the next start sends them again.
    edge.kill();
    control.kill();
    edge.start();
    click(&edge, 20);
    edge.stop();
    edge.start();
    click(&edge, 30);
    control.start();
    control.await_clicks("a", 60);
    eventually("the repeat is noted", || control.metric("click_batches_repeated_total") >= 1.0);
    edge.stop();
    assert_eq!(fs::read_dir(edge.path("data/edge/spool")).unwrap().count(), 0);
}

#[test]
fn strict_links_and_max_stale_fail_closed_when_the_control_plane_falls_silent() {
    let control = Carom::control("");
    control.alias("plain");
    control.create(json!({ "url": "example.org", "alias": "strict", "strict": true }));
    let (lenient, careful) = (control.edge("lenient", ""), control.edge("careful", "--max-stale 3s"));
    let all =
        || [(&lenient, "plain"), (&lenient, "strict"), (&careful, "plain")].map(|(edge, code)| edge.status_of(code));
    assert_eq!((all(), lenient.visit("/strict").header("cache-control")), ([302; 3], Some("no-store")));

    control.freeze();
    let mut waiting = Client::connect(lenient.address());
    waiting.send(get("/plain") + &get("/unknown") + &get("/plain"));
    assert_eq!([(); 3].map(|()| waiting.reply().status), [302, 503, 302]);
    eventually("both fail closed", || all() == [302, 503, 503]);
    assert!(lenient.metric("feed_lag_seconds") > 5.0 && lenient.metric("feed_connected") == 0.0);
    assert_eq!(careful.operations("/readyz").status, 503);
    control.thaw();
    eventually("both recover", || all() == [302; 3]);
}

#[test]
fn snapshots_come_by_themselves_and_old_state_is_trimmed_while_no_request_fails() {
    let control = Carom::control("--snapshot-after 500 --snapshot-budget 64KiB");
    control.create(json!({ "url": "example.org", "alias": "a", "pinned": true }));
    control.alias("early");
    let (edge, mut behind) = (control.edge("live", ""), control.edge("behind", ""));
    behind.stop();
    control.api("DELETE /v1/fleet/behind", Value::Null).json(204);
    control.revoke("early");

    let mut memory_kib = Vec::new();
    let create = || {
        for _ in 0..12 {
            let last = control.create_many(2000).pop().unwrap();
            assert_eq!(edge.status_of(&last), 302);
            eventually("the overlay is folded into a snapshot", || edge.metric("overlay_links") < 500.0);
            memory_kib.push(edge.memory_kib("RssAnon"));
        }
    };
    let slow_visit = || {
        assert_eq!(edge.status_of("a"), 302);
        std::thread::sleep(std::time::Duration::from_millis(5));
    };
    assert!(during(slow_visit, create) > 0);
    assert!(edge.metric("snapshot_swaps_total") >= 12.0);
    assert!(memory_kib[11] < memory_kib[3] + 2048, "{memory_kib:?}");
    // The files follow the swap in memory.
    eventually("the journal is short", || fs::metadata(edge.path("data/edge/journal")).unwrap().len() < 40_000);
    eventually("two snapshots are kept", || fs::read_dir(control.path("data/control/snapshots")).unwrap().count() == 2);
    let kept_changes = run_tool(
        tool("sqlite3", &["-readonly", "store.db", "SELECT count(*) FROM changes"])
            .current_dir(control.path("data/control")),
    );
    assert!(kept_changes.trim().parse::<u32>().unwrap() <= 4000, "{kept_changes}");

    behind.start();
    eventually("the edge that the log has left behind catches up", || behind.status_of("early") == 410);
}

#[test]
fn a_second_edge_with_a_name_in_use_serves_nobody() {
    let control = Carom::control("");
    control.alias("a");
    let mut original = control.edge("one", "");
    assert_eq!(control.revoke(&control.create_many(1)[0]).receipt(), ("1/1", None));
    let mut copy = Carom::new("edge");
    copy.words.clone_from(&original.words);
    run_tool(tool("cp", &["-r"]).args([original.path("data"), copy.path("data")]));
    copy.start();
    copy.await_log("another edge has it");
    assert_eq!((original.status_of("a"), copy.status_of("a")), (302, 503));

    drop(copy);
    original.kill();
    fs::remove_dir_all(original.path("data")).unwrap();
    original.start();
    original.await_ready();
    assert_eq!(control.revoke("a").receipt(), ("1/1", None), "a rebuilt edge gets its name back");
}

#[test]
fn edges_that_wait_for_a_change_share_the_read_that_finds_it() {
    const EDGES: usize = 40;
    let control = Carom::control("");
    let ask = |request: FeedRequest| {
        let post = ureq::post(format!("http://{}{FEED_PATH}", control.api_address())).config().proxy(None).build();
        let post = post.header("authorization", format!("Bearer {TOKEN}")).header(PROTOCOL_HEADER, PROTOCOL_VERSION);
        FeedReply::decode(&post.send(request.encode_to_vec()).unwrap().into_body().read_to_vec().unwrap()[..]).unwrap()
    };
    control.alias("old");
    eventually("a snapshot is on offer", || ask(FeedRequest::default()).snapshot.is_some());
    let start = ask(FeedRequest::default());
    let follow = |edge: usize| {
        let snapshot_id = start.snapshot.unwrap().id;
        ask(FeedRequest {
            epoch: start.epoch,
            applied: start.head,
            wait_ms: 10_000,
            site: Some(0),
            commits: vec![Commit { sequence: start.head, stamp: start.head_stamp.unwrap() }],
            report: Some(EdgeReport {
                name: format!("e{edge}"),
                confirmed: start.head,
                snapshot_id,
                ..Default::default()
            }),
            ..FeedRequest::default()
        })
    };
    std::thread::scope(|scope| {
        let replies = scope.spawn(|| race(EDGES, follow));
        eventually("all are waiting", || control.metric("fleet_edges") == EDGES as f64);
        let before = control.metric("feed_reads_total");
        control.alias("new");
        let replies = replies.join().unwrap();
        assert!(replies.iter().all(|reply| reply.entries.len() == 1 && reply.entries[0].key.ends_with(b"new")));
        let reads = control.metric("feed_reads_total") - before;
        assert!((1.0..EDGES as f64 / 4.0).contains(&reads), "{reads} reads");
    });
}
