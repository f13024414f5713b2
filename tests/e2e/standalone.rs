//! Snapshot files: the commands for them, and an edge that serves one.

use std::fs;

use crate::support::*;

fn text(path: std::path::PathBuf) -> String {
    path.to_str().unwrap().into()
}

#[test]
fn a_csv_with_optional_columns_is_built_examined_and_served() {
    let csv = "Code,URL,Title,status,ignore_case,expires_at,redirect_status,forward_query,strict\n\
        api,example.org/api,\"Docs, old\",,,,,,\n\
        Sale,example.org/sale,,,yes,2099-01-01,301,true,\n\
        old,example.org,,,,2001-01-01T00:00:00Z,,,\n\
        gone,example.org,,revoked,,,,,\n\
        exact,example.org,,,,,,,1\n";
    let edge = Carom::standalone(csv, "");
    assert_eq!(
        ["api", "API", "old", "gone", "exact", "nothing"].map(|code| edge.status_of(code)),
        [302, 404, 410, 410, 503, 404]
    );
    let sale = edge.visit("/SALE?a=1");
    assert_eq!((sale.status, sale.location()), (301, "https://example.org/sale?a=1"));
    assert!(!edge.path("data").exists(), "it needs no data directory");

    let file = text(edge.path("links.snapshot"));
    assert!(carom(&["snapshot", "verify", &file]).expect(0).stdout.contains("ok, 5 links"));
    assert_eq!(carom(&["snapshot", "inspect", &file, "--json"]).expect(0).json()["links"], 5);
    assert_eq!(carom(&["snapshot", "get", &file, "sale"]).expect(0).stdout, "https://example.org/sale\n");
    assert_eq!(carom(&["snapshot", "get", &file, "gone", "--json"]).expect(0).json()["status"], "revoked");
    carom(&["snapshot", "get", &file, "nothing"]).expect(1).says("not in the snapshot");
}

#[test]
fn what_a_late_row_settles_holds_for_the_earlier_ones_and_every_reject_is_told_once() {
    let directory = tempfile::tempdir().unwrap();
    let [source, output] = ["in.csv", "out"].map(|name| text(directory.path().join(name)));
    let build = |rows: &str| {
        fs::write(&source, format!("code,url,expires_at\n{rows}")).unwrap();
        carom(&["snapshot", "build", "--from", &source, "--output", &output])
    };
    for (late, expires_at) in [("13/01/2099", "2099-02-01T00:00:00Z"), ("01/13/2099", "2099-01-02T00:00:00Z")] {
        build(&format!("a,example.org,01/02/2099\nb,example.org,{late}\n")).expect(0);
        assert_eq!(carom(&["snapshot", "get", &output, "a", "--json"]).json()["expires_at"], expires_at);
    }
    let row = |n: u32| format!("c{n},{},\n", if n.is_multiple_of(20) { "nonsense" } else { "example.org" });
    let said = build(&(0..10_000).map(row).collect::<String>()).expect(1).says("500 of the rows").says("9500 links");
    assert_eq!(said.stderr.matches("line 2: url:").count(), 1);
}

#[test]
fn bad_rows_are_reported_by_line_and_the_rest_goes_in() {
    let directory = tempfile::tempdir().unwrap();
    let [source, output] = ["in.csv", "out"].map(|name| text(directory.path().join(name)));
    fs::write(&source, "code,url\na,first.example\nb,javascript:1\na,second.example\n").unwrap();
    let mut build = command(BINARY);
    build.args(["snapshot", "build", "--from", "-", "--output", &output]).stdin(fs::File::open(&source).unwrap());
    Output::of(&mut build)
        .expect(1)
        .says("line 3: url:")
        .says("line 4: code: 'a' is on an earlier line")
        .says("2 of the rows");
    assert_eq!(carom(&["snapshot", "get", &output, "a"]).stdout, "https://first.example\n");

    fs::write(&source, "code,url\nb,nonsense\n").unwrap();
    carom(&["snapshot", "build", "--from", &source, "--output", &output]).expect(1).says("was not written");
    carom(&["snapshot", "build", "--from", &source, "--output", &source]).expect(2);
    carom(&["snapshot", "get", &output, "a"]).expect(0);
}

#[test]
fn a_truncated_or_bit_flipped_snapshot_is_refused_with_the_cause() {
    let edge = Carom::new_edge("--snapshot links.snapshot");
    let path = edge.path("links.snapshot");
    build_snapshot(&path, "code,url\na,example.org\n");
    let good = fs::read(&path).unwrap();
    let mut flipped = good.clone();
    flipped[135] ^= 4;
    for (bytes, cause) in [
        (&good[..good.len() - 1], "truncated"),
        (&flipped, "checksum mismatch in section 0"),
        (b"code,url\n", "not a Carom snapshot"),
    ] {
        fs::write(&path, bytes).unwrap();
        carom(&["snapshot", "verify", path.to_str().unwrap()]).expect(1).says(cause);
        Output::of(&mut edge.command()).expect(1).says("links.snapshot").says(cause);
    }
}

#[test]
fn a_renamed_file_is_swapped_in_and_a_bad_or_half_copied_one_harms_nothing() {
    let edge = Carom::standalone("code,url\na,example.org/0\n", "");
    let (served, draft) = (edge.path("links.snapshot"), edge.path("draft"));
    let swap = || {
        build_snapshot(&served, "code,url\na,example.org/1\n");
        eventually("the new file is served", || edge.visit("/a").location().ends_with("/1"));

        fs::write(&draft, "rubbish").unwrap();
        fs::rename(&draft, &served).unwrap();
        eventually("the bad file is noticed", || edge.metric("snapshot_errors_total") == 1.0);
        build_snapshot(&served, "code,url\na,example.org/2\n");
        eventually("the next good one is served", || edge.visit("/a").location().ends_with("/2"));

        build_snapshot(&draft, "code,url\na,example.org/3\n");
        let bytes = fs::read(&draft).unwrap();
        fs::write(&served, &bytes[..10]).unwrap();
        eventually("the cut file is noticed", || edge.metric("snapshot_errors_total") == 2.0);
        assert!(edge.visit("/a").location().ends_with("/2"));
        fs::write(&served, &bytes).unwrap();
        eventually("the finished copy is served", || edge.visit("/a").location().ends_with("/3"));
    };
    assert!(during(|| assert_eq!(edge.status_of("a"), 302), swap) > 0);
}

#[test]
fn a_server_s_snapshot_has_its_tombstones_and_an_older_one_needs_leave() {
    let server = Carom::control("--snapshot-budget 1KiB");
    server.alias("a");
    let codes = server.create_many(100);
    server.cli(&["snapshot", "build", "--output", "old"]).expect(0).says("101 links");
    server.revoke("a");
    server.cli(&["snapshot", "build", "--output", "new"]).expect(0);
    for (option, status) in [("", 410), ("--allow-rollback", 302)] {
        let edge = Carom::new_edge(&format!("--snapshot links.snapshot {option}"));
        fs::copy(server.path("new"), edge.path("links.snapshot")).unwrap();
        let edge = edge.started();
        assert_eq!((edge.status_of("a"), edge.status_of(&codes[0])), (410, 302));
        fs::copy(server.path("old"), edge.path("links.snapshot")).unwrap();
        edge.await_log(if option.is_empty() { "--allow-rollback" } else { "now serving" });
        eventually("it has settled", || edge.status_of("a") == status);
    }
}
