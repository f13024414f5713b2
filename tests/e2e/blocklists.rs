//! Blocklists in the forms that they are published in.

use std::fs;

use crate::support::*;

const LIST: &str = "address=/one.example/0.0.0.0\n198.51.100.0/24\n||two.example/path^$all\n\
    local-zone: \"three.example\" always_nxdomain\nfour.example CNAME .\n@@||ok.one.example^\nfive.example##.banner\n";

#[test]
fn each_line_of_a_list_blocks_or_is_named_in_the_log() {
    let control = Carom::new_control("--blocklist list");
    fs::write(control.path("list"), LIST).unwrap();
    let control = control.started();
    for url in ["www.one.example", "http://198.51.100.7/a", "two.example/path?a", "three.example", "four.example"] {
        control.api("POST /v1/links", json!({ "url": url })).problem(422, "blocklist");
    }
    for url in ["ok.one.example", "198.51.101.7", "two.example/other", "five.example"] {
        control.create(json!({ "url": url }));
    }
    control.await_log("line 7 is left out, because it changes how a page looks");
}

#[test]
fn building_a_snapshot_reads_the_same_lists_and_warns_of_the_same_lines() {
    let folder = Carom::new("");
    fs::write(folder.path("list"), LIST).unwrap();
    fs::write(folder.path("links.csv"), "code,url\na,198.51.100.7\nb,example.org").unwrap();
    folder
        .cli(&["snapshot", "build", "--from", "links.csv", "--blocklist", "list", "--output", "snapshot"])
        .expect(1)
        .says("line 2: url: is on the blocklist")
        .says("list: line 7 is left out");
}
