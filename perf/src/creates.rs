//! Single creates over many connections, into a store that is already full, with an edge following the feed.

use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;

use crate::Options;
use crate::carom::Control;
use crate::links::{Links, target};
use crate::load::{self, Reply, Script, Shape};
use crate::process::{Server, wait_for};
use crate::report::{median, milliseconds, print_table, spread};

const CONNECTIONS: usize = 64;

struct Creates {
    key: String,
    rng: fastrand::Rng,
}

impl Script for Creates {
    fn request(&mut self, output: &mut Vec<u8>) -> usize {
        let body = format!("{{\"url\":\"{}\"}}", target(&mut self.rng));
        let fields =
            format!("Host: api.example\r\nAuthorization: Bearer {}\r\nContent-Type: application/json", self.key);
        let _ = write!(output, "POST /v1/links HTTP/1.1\r\n{fields}\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        0
    }

    fn check(&self, _: usize, reply: &Reply<'_>) -> bool {
        reply.status == b"201"
    }
}

pub fn run(options: &Options) -> Result<()> {
    let scratch = Links::prepare(options, options.links)?.scratch()?;
    let control = Control::start(options, &scratch.join("control"), "")?;
    let command = control.edge_command(&scratch.join("edge"), "perf", options.port + 1, options.port + 2);
    let _edge = Server::start(&command, &options.directory.join("edge.log"))?;
    let await_edge = |head: u64| {
        wait_for("the edge", Duration::from_millis(50), || Ok(control.fleet()?["edges"][0]["sequence"] == head))
    };
    let mut head = control.fleet()?["sequence"].as_u64().unwrap_or_default();
    await_edge(head)?;

    let made = control.call("POST", "/v1/keys", &json!({ "owner": "perf" }))?.into_body();
    let duration = Duration::from_secs(options.seconds);
    let shape = Shape { ports: vec![control.port], connections: CONNECTIONS, depth: 1, duration, rate: None };
    let mut rounds = Vec::new();
    // Round 0 warms up, and is not counted.
    for round in 0..=options.rounds {
        let script = Creates {
            key: made["key"].as_str().unwrap_or_default().into(),
            rng: fastrand::Rng::with_seed(100 + u64::from(round)),
        };
        let outcome = load::run(&shape, script, &load::NEVER)?;
        head += outcome.replies;
        ensure!(control.fleet()?["sequence"] == head, "the store does not hold one link for each 201");
        rounds.extend((round > 0).then_some(outcome));
    }
    await_edge(head)?;

    let latency =
        |fraction| format!("{:.1}", median(rounds.iter().map(|round| milliseconds(&round.latencies, fraction))));
    let rates = spread(rounds.iter().map(|round| round.replies as f64 / round.seconds), 0);
    let title = format!("Single creates over {CONNECTIONS} connections, into {} links", options.links);
    let row = vec![rates, latency(0.5), latency(0.99), latency(1.0), format!("{:.2}", sync_milliseconds(&scratch)?)];
    print_table(
        &title,
        &["Creates/s", "p50, ms", "p99, ms", "Slowest, ms", "One write and fsync on this disk, ms"],
        &[row],
    );
    Ok(())
}

fn sync_milliseconds(directory: &Path) -> Result<f64> {
    let mut file = std::fs::File::create(directory.join("sync-probe"))?;
    let mut once = || {
        let began = Instant::now();
        file.write_all(&[0; 4096]).and_then(|()| file.sync_data()).map(|()| began.elapsed().as_secs_f64() * 1e3)
    };
    Ok(median((0..200).map(|_| once()).collect::<Result<Vec<_>, _>>()?))
}
