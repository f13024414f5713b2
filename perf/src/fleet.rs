//! Three edges under a steady load, while links are revoked and changed in bulk, snapshots are swapped and binaries are replaced.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use serde_json::{Value, json};

use crate::Options;
use crate::carom::Control;
use crate::creates::Creates;
use crate::links::Links;
use crate::load::{self, Shape, Visits};
use crate::pacer::Pace;
use crate::process::{Server, wait_for};
use crate::processors::Processors;
use crate::report::{milliseconds, print_table, quantile, spread};

const EDGES: u16 = 3;
const RATE: f64 = 20_000.0;
const REVOCATIONS: usize = 1000;
const SWAPS: usize = 20;

/// Each changes every link.
const BULK_CHANGES: usize = 5;

/// Each upgrade replaces the binary of the control plane and of all three edges.
const UPGRADES: usize = 5;

/// Fewer than elsewhere, since each swap builds, sends and verifies all of them four times on the same two cores.
const LINKS: usize = 100_000;

static STOP: AtomicBool = AtomicBool::new(false);

pub fn run(options: &Options) -> Result<()> {
    let links = Arc::new(Links::prepare(options, options.links.min(LINKS))?);
    let scratch = links.scratch()?;
    let control = Control::start(options, &scratch.join("control"), "")?;
    let ports: Vec<u16> = (1..=EDGES).map(|index| options.port + index).collect();
    let mut edges = Vec::new();
    for (index, &port) in ports.iter().enumerate() {
        let command =
            control.edge_command(&scratch.join(port.to_string()), &format!("edge-{index}"), port, port + EDGES);
        edges.push(Server::start(
            &Processors::from(index as u16 % 2, 1).command(command),
            &options.directory.join(format!("{port}.log")),
        )?);
        let is_ready = || Ok(control.http.send("GET", port + EDGES, "/readyz", String::new())?.status() == 200);
        wait_for("an edge", Duration::from_millis(20), is_ready)?;
    }

    let under_load = |title: &str, work: &dyn Fn() -> Result<()>| -> Result<(u64, Vec<String>)> {
        eprintln!("{title}.");
        STOP.store(false, Ordering::Relaxed);
        let shape = Shape {
            ports: ports.clone(),
            connections: 120,
            depth: 1,
            duration: Duration::from_secs(300),
            pace: Some(Pace::Roughly(RATE)),
            ..Shape::default()
        };
        let links = links.clone();
        let load = std::thread::spawn(move || load::run(&shape, Visits::new(links, 0, None), &STOP));
        std::thread::sleep(Duration::from_secs(1));
        let worked = work();
        STOP.store(true, Ordering::Relaxed);
        let outcome = load.join().map_err(|_| anyhow!("the load panicked"))??;
        worked?;
        ensure!(outcome.seconds < 300.0, "the load ended before the work did");
        let (rate, p99) = (outcome.replies as f64 / outcome.seconds, milliseconds(&outcome.latencies, 0.99));
        Ok((
            outcome.replies,
            vec![title.into(), outcome.replies.to_string(), format!("{rate:.0}"), format!("{p99:.1}")],
        ))
    };

    let receipts = std::cell::RefCell::new(Vec::new());
    let bulk = std::cell::RefCell::new(Vec::new());
    let stages = [
        under_load(&format!("{REVOCATIONS} revocations"), &|| {
            revoke(&control, &ports, REVOCATIONS).map(|times| *receipts.borrow_mut() = times)
        })?,
        under_load(&format!("{BULK_CHANGES} bulk changes"), &|| {
            (0..BULK_CHANGES)
                .try_for_each(|round| change_all(&control, round).map(|times| bulk.borrow_mut().push(times)))
        })?,
        under_load(&format!("{SWAPS} snapshot swaps"), &|| (0..SWAPS).try_for_each(|_| control.swap()))?,
        under_load(&format!("{UPGRADES} upgrades of every process"), &|| {
            let directories =
                ["control".into()].into_iter().chain(ports.iter().map(u16::to_string)).collect::<Vec<String>>();
            directories
                .iter()
                .cycle()
                .take(UPGRADES * directories.len())
                .try_for_each(|name| upgrade(&options.carom, &scratch.join(name)))
        })?,
    ];
    let served: u64 = stages.iter().map(|stage| stage.0).sum();
    let counted = || stored_clicks(&control);
    wait_for("the clicks", Duration::from_secs(1), || Ok(counted()? >= served))?;
    ensure!(counted()? == served, "more clicks were counted than served");

    let title = format!(
        "Three edges with {} links: no wrong reply, no refused or broken connection, all {served} clicks counted",
        links.all.len()
    );
    print_table(&title, &["During", "Redirects", "Redirects/s", "p99, ms"], &stages.map(|stage| stage.1));
    let row = [0.5, 0.99, 1.0].map(|fraction| format!("{:.1}", quantile(receipts.borrow().iter().copied(), fraction)));
    print_table("From DELETE sent to 3/3 confirmed", &["p50, ms", "p99, ms", "Slowest, ms"], &[row.into()]);
    let row = [0, 1, 2].map(|column| spread(bulk.borrow().iter().map(|times| times[column]), 1));
    let headings = ["Until 3/3 confirmed, s", "A create meanwhile, p50, ms", "p99, ms"];
    print_table(&format!("A bulk change of all {} links", links.all.len()), &headings, &[row.into()]);
    Ok(())
}

/// Returns the seconds that it takes, and the p50 and the p99 in milliseconds of another owner's creates meanwhile.
fn change_all(control: &Control, round: usize) -> Result<[f64; 3]> {
    let key = control.call("POST", "/v1/keys", &json!({ "owner": "other", "creates_per_minute": 0 }))?.into_body();
    let creates =
        Creates { key: key["key"].as_str().unwrap_or_default().into(), rng: fastrand::Rng::with_seed(round as u64) };
    let (duration, pace) = (Duration::from_secs(60), Some(Pace::Roughly(100.0)));
    let shape = Shape { ports: vec![control.port], connections: 8, depth: 1, duration, pace, ..Shape::default() };
    let set = json!({ "cache_seconds": 100 + round });
    let change = json!({ "filter": { "owner": "admin", "status": "active" }, "action": "edit", "set": set });
    static DONE: AtomicBool = AtomicBool::new(false);
    DONE.store(false, Ordering::Relaxed);
    let (creating, began) = (std::thread::spawn(move || load::run(&shape, creates, &DONE)), Instant::now());
    let (reply, seconds) = (control.call("POST", "/v1/bulk", &change), began.elapsed().as_secs_f64());
    DONE.store(true, Ordering::Relaxed);
    let (reply, latencies) = (reply?, creating.join().map_err(|_| anyhow!("the load panicked"))??.latencies);
    ensure!(reply.status() == 200 && reply.headers()["carom-edges-confirmed"] == "3/3", "no whole receipt in time");
    ensure!(
        reply.body()["changed"] == reply.body()["matched"] && reply.body()["changed"] != 0,
        "not every link has changed"
    );
    Ok([seconds, milliseconds(&latencies, 0.5), milliseconds(&latencies, 0.99)])
}

/// Makes and revokes links, and returns how many milliseconds each revocation took to be confirmed. Every edge must
/// serve a link at once, and must have stopped by the confirmation.
pub fn revoke(control: &Control, ports: &[u16], count: usize) -> Result<Vec<f64>> {
    let once = |_| {
        let link =
            control.call("POST", "/v1/links", &json!({ "url": "https://example.com/", "reuse": false }))?.into_body();
        let code = link["code"].as_str().unwrap_or_default();
        let expect = |status: u16| {
            ports.iter().try_for_each(|&port| {
                let answered = control.http.send("HEAD", port, &format!("/{code}"), String::new())?.status();
                ensure!(answered == status, "an edge answered {answered} in place of {status}");
                Ok(())
            })
        };
        expect(302)?;
        let began = Instant::now();
        let reply = control.call("DELETE", &format!("/v1/links/{code}"), &Value::Null)?;
        let took_ms = began.elapsed().as_secs_f64() * 1e3;
        ensure!(reply.headers()["carom-edges-confirmed"] == "3/3", "a partial receipt");
        expect(410).map(|()| took_ms)
    };
    (0..count).map(once).collect()
}

fn upgrade(carom: &Path, data: &Path) -> Result<()> {
    let output = Command::new(carom).arg("upgrade").arg("--data-dir").arg(data).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    std::thread::sleep(Duration::from_millis(400));
    Ok(())
}

/// Returns the sum of all links' clicks. A metric would not do, since it starts again with each new process.
fn stored_clicks(control: &Control) -> Result<u64> {
    let (mut total, mut cursor) = (0, String::new());
    loop {
        let page = control.call("GET", &format!("/v1/links?limit=1000&cursor={cursor}"), &Value::Null)?.into_body();
        total += page["links"].as_array().into_iter().flatten().filter_map(|link| link["clicks"].as_u64()).sum::<u64>();
        let Some(next) = page["next_cursor"].as_str() else { return Ok(total) };
        cursor = next.into();
    }
}
