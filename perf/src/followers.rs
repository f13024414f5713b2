//! Counts how often a control plane reads its store for the feed, with one edge and with many.
//!
//! Two cores cannot run hundreds of edges. So each is a thread that speaks the feed's protocol, and checks the order of
//! the changes without storing them.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use carom_testing::Engine;
use carom_wire::{Commit, EdgeReport, FeedRequest};
use serde_json::{Value, json};

use crate::Options;
use crate::carom::{Control, Http};
use crate::links::remove;
use crate::process::wait_for;
use crate::report::{print_table, spread};

const FLEETS: [usize; 2] = [1, 200];

/// How long an edge lets the control plane hold its request.
const WAIT_MS: u32 = 250;

/// The pause after each batch of links, and after each revocation.
const PAUSE: Duration = Duration::from_millis(100);

type Work = fn(&Control) -> Result<()>;

pub fn run(options: &Options) -> Result<()> {
    let (data, postgres) = (options.directory.join("followers"), Engine::start("postgres"));
    let works: [(&str, Work); 3] =
        [("Nothing changes", |_| Ok(())), ("Batches of 20 links", make_links), ("Revocations", revoke_a_link)];
    let mut table = Vec::new();
    for (store, flags) in [("SQLite", String::new()), ("PostgreSQL", format!("--store {}", postgres.url()))] {
        remove(&data)?;
        let control = Control::start_at(options.port, options, &data, "", &flags)?;
        // The rates of reads, by work and by fleet.
        let mut rates = works.map(|_| FLEETS.map(|_| Vec::new()));
        for (fleet, edges) in (0..options.rounds).flat_map(|_| FLEETS.into_iter().enumerate()) {
            with_followers(&control, edges, || {
                for ((_, work), rates) in works.iter().zip(&mut rates) {
                    rates[fleet].push(reads_per_second(options, &control, *work)?);
                }
                Ok(())
            })?;
        }
        for ((name, _), [one, many]) in works.iter().zip(rates) {
            table.push(vec![store.into(), (*name).into(), spread(one, 0), spread(many, 0)]);
        }
    }
    print_table("Reads of the store for the feed, per second", &["Store", "While", "1 edge", "200 edges"], &table);
    remove(&data)
}

fn make_links(control: &Control) -> Result<()> {
    let links = vec![json!({ "url": "https://example.com/", "reuse": false }); 20];
    control.call("POST", "/v1/batch", &json!({ "links": links })).map(drop)
}

fn revoke_a_link(control: &Control) -> Result<()> {
    let link = control.call("POST", "/v1/links", &json!({ "url": "https://example.com/" }))?.into_body();
    let reply = control.call("DELETE", &format!("/v1/links/{}", link["code"].as_str().unwrap_or("")), &Value::Null)?;
    ensure!(!reply.headers().contains_key("carom-edges-pending"), "a partial receipt");
    Ok(())
}

fn reads_per_second(options: &Options, control: &Control, work: Work) -> Result<f64> {
    let reads = || control.http.metric(control.port, "carom_feed_reads_total");
    let (before, began) = (reads()?, Instant::now());
    while began.elapsed() < Duration::from_secs(options.seconds) {
        work(control)?;
        std::thread::sleep(PAUSE);
    }
    Ok((reads()? - before) as f64 / began.elapsed().as_secs_f64())
}

/// Does `work` while that many edges follow. Afterwards each must have confirmed every change.
fn with_followers(control: &Control, edges: usize, work: impl FnOnce() -> Result<()>) -> Result<()> {
    let (names, stop) = ((0..edges).map(|edge| format!("follower-{edge}")).collect::<Vec<_>>(), AtomicBool::new(false));
    let are_current = || {
        let fleet = control.fleet()?;
        let listed = fleet["edges"].as_array().into_iter().flatten();
        Ok(listed.filter(|edge| edge["sequence"] == fleet["sequence"]).count() == edges)
    };
    let catch_up = || wait_for("the edges", PAUSE, are_current);
    std::thread::scope(|scope| {
        let followers: Vec<_> = names.iter().map(|name| scope.spawn(|| follow(control.port, name, &stop))).collect();
        let worked = catch_up().and_then(|()| work()).and_then(|()| catch_up());
        stop.store(true, Relaxed);
        followers.into_iter().try_for_each(|follower| follower.join().expect("a follower does not panic")).and(worked)
    })?;
    names.iter().try_for_each(|name| control.call("DELETE", &format!("/v1/fleet/{name}"), &Value::Null).map(drop))
}

/// Follows the feed from its present head.
fn follow(port: u16, name: &str, stop: &AtomicBool) -> Result<()> {
    let http = Http::default();
    let start = http.ask_feed(port, &FeedRequest::default())?;
    let mut report = EdgeReport { name: name.into(), instance: 1, confirmed: start.head, ..EdgeReport::default() };
    let mut request = FeedRequest { epoch: start.epoch, wait_ms: WAIT_MS, ..FeedRequest::default() };
    while !stop.load(Relaxed) {
        (request.applied, request.report) = (report.confirmed, Some(report.clone()));
        let reply = http.ask_feed(port, &request)?;
        ensure!(reply.epoch == start.epoch && !reply.needs_snapshot, "an edge has lost its place in the log");
        for entry in &reply.entries {
            ensure!(entry.sequence == report.confirmed + 1, "the feed has a gap");
            report.confirmed = entry.sequence;
        }
        report.snapshot_id = reply.snapshot.map_or(report.snapshot_id, |offer| offer.id);
        request.site = reply.site.map(|site| site.sequence).or(request.site);
        request.commits = reply.head_stamp.map(|stamp| Commit { sequence: reply.head, stamp }).into_iter().collect();
    }
    Ok(())
}
