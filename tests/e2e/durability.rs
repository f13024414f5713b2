//! Crashes, full disks, damaged files and restores.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;
use std::sync::Mutex;

use crate::support::*;

#[test]
fn kill_9_amid_creates_loses_no_acknowledged_link_and_repeats_no_code() {
    let mut server = Carom::serve("");
    let (address, acknowledged) = (server.api_address(), Mutex::new(HashMap::new()));
    let next = std::sync::atomic::AtomicUsize::new(0);
    let create = || {
        let url = format!("https://example.com/{}", next.fetch_add(1, std::sync::atomic::Ordering::SeqCst));
        let reply = request(
            address,
            "POST /v1/links",
            &[&format!("Authorization: Bearer {KEY}")],
            &json!({ "url": url }).to_string(),
        );
        match reply.ok().as_ref().and_then(|reply| reply.json(201)["code"].as_str().map(String::from)) {
            Some(code) => assert_eq!(acknowledged.lock().unwrap().insert(code, url), None, "a code was issued twice"),
            None => std::thread::sleep(std::time::Duration::from_millis(5)),
        }
    };
    during(create, || {
        for round in 1..=4 {
            eventually("more links are made", || acknowledged.lock().unwrap().len() >= round * 100);
            server.kill();
            server.start();
        }
    });
    let mut client = Client::connect(server.address());
    for (code, url) in acknowledged.into_inner().unwrap() {
        assert_eq!(client.get(&format!("/{code}")).location(), url);
    }
}

/// Starts `server` with its data on a small file system that only it has. `None` where the kernel forbids that.
fn on_a_small_disk(server: Carom) -> Option<(Carom, PathBuf)> {
    let has_namespaces = tool("unshare", &["-rm", "true"]).status().is_ok_and(|status| status.success());
    if !is_possible(has_namespaces, "a full-disk test needs `unshare -rm`, which is not allowed here") {
        return None;
    }
    let mut server = server.after_script("mkdir data && mount -t tmpfs -o size=8m tmpfs data");
    server.words.splice(..0, ["unshare".into(), "-rm".into()]);
    server.start();
    let filler = format!("/proc/{}/cwd/data/filler", server.pid()).into();
    Some((server, filler))
}

fn fill(filler: &PathBuf) {
    assert_eq!(fs::write(filler, vec![1; 9 << 20]).unwrap_err().kind(), std::io::ErrorKind::StorageFull);
}

#[test]
fn a_full_disk_fails_the_write_clearly_while_redirects_go_on() {
    let server = Carom::new(&format!("serve --listen 127.0.0.1:0 --api-listen 127.0.0.1:0 --admin-key {KEY}"));
    let Some((server, filler)) = on_a_small_disk(server) else { return };
    server.alias("a");
    fill(&filler);
    // Long, since a short write may still fit the last block of the log.
    let url = format!("example.org/{}", "a".repeat(8000));
    server.api("POST /v1/links", json!({ "url": url, "alias": "b" })).problem(507, "disk is full");
    server.api("PATCH /v1/links/a", json!({ "url": url })).problem(507, "disk is full");
    assert_eq!((server.status_of("a"), server.status_of("b")), (302, 404));
    assert_eq!(server.read("/v1/links/a")["version"], 1);

    fs::remove_file(filler).unwrap();
    server.alias("b");
    assert_eq!(server.status_of("b"), 302);
}

#[test]
fn an_edge_with_a_full_disk_applies_a_revocation_but_stays_pending() {
    let control = Carom::control("");
    control.alias("a");
    let edge = Carom::new_edge(&format!("--control http://{} --edge-token {TOKEN} --name full", control.api_address()));
    let Some((edge, filler)) = on_a_small_disk(edge) else { return };
    edge.await_ready();
    fill(&filler);
    // The journal's last page may have room for a little more.
    let code = control.create_many(300).remove(0);
    assert_eq!(control.revoke("a").receipt(), ("0/1", Some("full")));
    assert_eq!((edge.status_of("a"), edge.status_of(&code)), (410, 302));
    eventually("the click is counted as dropped", || edge.metric("clicks_dropped_total") == 1.0);

    fs::remove_file(filler).unwrap();
    eventually("it confirms", || control.revoke("a").receipt() == ("1/1", None));
}

#[test]
fn an_edge_that_finds_its_journal_or_snapshot_damaged_stops_serving_until_it_has_caught_up() {
    for file in ["journal", "snapshot"] {
        let mut control = Carom::control("");
        let mut edge = control.edge("one", "");
        let codes = control.create_many(50);
        control.publish();
        assert_eq!(control.revoke(&codes[0]).receipt(), ("1/1", None));
        control.kill();
        edge.kill();
        let path = edge.path("data/edge").join(file);
        let mut bytes = fs::read(&path).unwrap();
        let at = if file == "journal" { bytes.len() - 5 } else { bytes.len() / 2 };
        bytes[at] ^= 1;
        fs::write(path, bytes).unwrap();

        edge.start();
        edge.await_log("checksum mismatch");
        eventually("it refuses to serve", || {
            edge.status_of(&codes[0]) == 503 && edge.operations("/readyz").status == 503
        });
        control.start();
        edge.await_ready();
        assert_eq!((edge.status_of(&codes[0]), edge.status_of(&codes[1])), (410, 302));
    }
}

#[test]
fn an_edge_whose_small_files_are_damaged_serves_on_under_its_name_and_keeps_receipts_true() {
    let control = Carom::control("");
    let codes = control.create_many(4);
    let mut edge =
        Carom::new_edge(&format!("--control http://{} --edge-token {TOKEN}", control.api_address())).started();
    edge.await_ready();
    let whole = fs::read(edge.path("data/edge/identity.json")).unwrap();
    for (code, damage) in codes.iter().zip([&b""[..], &whole[..whole.len() / 2], &[0; 70], b"{}"]) {
        edge.kill();
        let runs = fs::read_dir(edge.path("data/edge/runs")).into_iter().flatten().map(|file| file.unwrap().path());
        runs.chain([edge.path("data/edge/identity.json")]).for_each(|path| fs::write(path, damage).unwrap());
        edge.start();
        assert!(edge.log().contains("identity.json is damaged"));
        assert_eq!(edge.status_of(code), 302);
        eventually("the edge confirms", || control.revoke(code).receipt() == ("1/1", None));
        assert_eq!(
            (edge.status_of(code), fs::read(edge.path("data/edge/identity.json")).unwrap()),
            (410, whole.clone())
        );
    }

    // With the copy gone too, it is a new edge, and receipts go on waiting for the old one.
    edge.kill();
    for name in ["identity.json", "identity.copy.json"] {
        fs::write(edge.path("data/edge").join(name), "").unwrap();
    }
    edge.start();
    edge.await_log("carom fleet forget");
    let code = control.create_many(1).remove(0);
    eventually("the new edge confirms", || control.revoke(&code).receipt().0 == "1/2");
}

#[test]
fn files_of_a_newer_version_stop_the_start_and_damaged_stats_do_not() {
    let mut server = Carom::serve("");
    server.alias("a");
    server.revoke(&server.create_many(1)[0]);
    server.stop();
    let journal = fs::read(server.path("data/edge/journal")).unwrap();
    fs::write(server.path("data/edge/journal"), [&journal[..8], &[99], &journal[9..]].concat()).unwrap();
    Output::of(&mut server.command()).expect(1).says("journal has format version 99").says("upgrade Carom");
    fs::write(server.path("data/edge/journal"), journal).unwrap();

    for name in ["stats.db", "stats.db-wal"] {
        fs::write(server.path("data/control").join(name), vec![7; 8192]).unwrap();
    }
    server.start();
    assert_eq!((server.status_of("a"), server.revoke("a").receipt(), server.status_of("a")), (302, ("1/1", None), 410));
    server.api("GET /v1/links/a/stats", Value::Null).problem(503, "stats.db");
    server.cli(&["export"]).expect(1).says("stats.db");
    server.cli(&["backup", "links.tar"]).expect(1).says("stats.db").says("with the links and no stats");
    server.cli(&["backup", "links.tar"]).expect(1).says("the older backup is left as it is");
    server.stop();
    server.cli(&["restore", "links.tar"]).expect(0);
    assert_eq!(server.started().read("/v1/links/a")["status"], "revoked");
}

#[test]
fn after_a_restore_edges_resynchronise_and_no_later_code_comes_again() {
    let mut control = Carom::control("");
    let edge = control.edge("one", "");
    let key = control.key("ann", "member");
    control.alias("kept");
    assert_eq!(edge.status_of("kept"), 302);
    control.await_clicks("kept", 1);
    during(|| drop(control.create_many(1)), || drop(control.cli(&["backup", "backup.tar"]).expect(0)));

    // A restart leases a block that the backup knows nothing of.
    control.stop();
    control.start();
    let mut later = control.create_many(500);
    assert_eq!(control.revoke("kept").receipt(), ("1/1", None));
    control.cli(&["restore", "backup.tar"]).expect(1).says("stopped server");

    for _ in 0..2 {
        control.kill();
        fs::remove_dir_all(control.path("data")).unwrap();
        control.cli(&["restore", "backup.tar"]).expect(0).says("revocations");
        control.start();
        eventually("the edge has the restored links", || {
            (edge.status_of("kept"), edge.status_of(later.last().unwrap())) == (302, 404)
        });
        let new = control.create_many(500);
        assert!(new.iter().all(|code| !later.contains(code)));
        later.extend(new);
        assert_eq!(edge.status_of(later.last().unwrap()), 302);
    }
    assert!(control.read("/v1/links/kept")["clicks"].as_u64() >= Some(1));
    control.api_as(&key, "GET /v1/links", &[], Value::Null).json(200);
    assert_eq!(control.revoke("kept").receipt(), ("1/1", None));
}

#[test]
fn a_bad_backup_changes_nothing_and_a_good_one_moves_a_server() {
    let mut old = Carom::serve("");
    old.alias("a");
    old.cli(&["backup", "data/control/store.db"]).expect(1).says("is no backup");
    old.cli(&["backup", "good"]).expect(0);
    old.stop();
    let good = fs::read(old.path("good")).unwrap();
    let newer = [
        &good[..512],
        &String::from_utf8_lossy(&good[512..1024]).replace("\"version\": 2", "\"version\": 3").into_bytes(),
        &good[1024..],
    ]
    .concat();
    for (bytes, cause) in
        [(&good[..good.len() / 2], "cut short"), (b"hello", "not a Carom backup"), (&newer, "format version 3")]
    {
        fs::write(old.path("bad"), bytes).unwrap();
        old.cli(&["restore", "bad"]).expect(1).says(cause);
    }
    assert!(old.path("data/control/store.db").exists());

    let mut new = Carom::new("serve");
    new.words.clone_from(&old.words);
    new.cli(&["restore", old.path("good").to_str().unwrap()]).expect(0);
    new.start();
    new.await_ready();
    assert_eq!((new.status_of("a"), new.revoke("a").receipt()), (302, ("1/1", None)));
}

#[test]
fn a_control_plane_that_lost_its_data_does_not_take_the_edges_links_with_it() {
    let mut control = Carom::control("");
    control.alias("a");
    let edge = control.edge("one", "");
    control.kill();
    fs::remove_dir_all(control.path("data")).unwrap();
    control.start();
    edge.await_log("another installation");
    assert_eq!((edge.status_of("a"), edge.status_of("b")), (302, 503));
}

#[test]
fn a_store_that_was_copied_back_by_hand_starts_a_new_epoch_when_an_edge_is_ahead_of_it() {
    let mut control = Carom::control("");
    control.alias("kept");
    let edge = control.edge("one", "");
    control.stop();
    run_tool(tool("cp", &["-r", "data/control", "copy"]).current_dir(&control.directory));
    control.start();
    let lost = control.create_many(5);
    assert_eq!(control.revoke(&lost[0]).receipt(), ("1/1", None));
    control.kill();
    fs::remove_dir_all(control.path("data/control")).unwrap();
    fs::rename(control.path("copy"), control.path("data/control")).unwrap();
    control.start();
    eventually("the edge has resynchronised", || edge.status_of(&lost[1]) == 404);
    assert_eq!((control.revoke("kept").receipt(), edge.status_of("kept")), (("1/1", None), 410));
}
