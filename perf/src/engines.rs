//! Creates on PostgreSQL through two control planes, and clicks into ClickHouse. Everything shares all of this machine's cores.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use carom_testing::Engine;
use serde_json::{Value, json};

use crate::Options;
use crate::carom::Control;
use crate::creates::{CONNECTIONS, Creates};
use crate::links::{Links, bytes_in};
use crate::load::{self, Shape, Visits};
use crate::process::{Server, cpu_seconds, wait_for};
use crate::report::{median, milliseconds, print_table, spread};
use crate::traffic::{BATCH_CLICKS, Traffic, now_ms};

/// Twice as many senders as share one commit of clicks, so that one commit is prepared while the other is written.
const SENDERS: u64 = 32;

/// After this many clicks, a roll-up is due.
const ROUND_CLICKS: usize = 5_000_000;

fn migrate(options: &Options, data: &Path, flags: &str) -> Result<f64> {
    let began = Instant::now();
    ensure!(
        Command::new(&options.carom)
            .args(["migrate", "--data-dir"])
            .arg(data)
            .args(flags.split(' '))
            .status()?
            .success(),
        "no migration"
    );
    Ok(began.elapsed().as_secs_f64())
}

fn cores() -> Result<usize> {
    Ok(std::thread::available_parallelism()?.get())
}

pub fn run_postgres(options: &Options) -> Result<()> {
    let (scratch, postgres) = (Links::prepare(options, options.links)?.scratch()?, Engine::start("postgres"));
    let flags = format!("--store {}", postgres.url());
    println!(
        "\n`carom migrate` moved and verified {} links in {:.0} s.",
        options.links,
        migrate(options, &scratch.join("control"), &flags)?
    );
    let first = Control::start_at(options.port, options, &scratch.join("control"), "", &flags)?;
    let second = Control::start_at(options.port + 3, options, &scratch.join("second"), "", &flags)?;
    let command = second.edge_command(&scratch.join("edge"), "perf", options.port + 1, options.port + 2);
    let _edge = Server::start(&command, &options.directory.join("edge.log"))?;
    let mut head = first.head()?;
    first.await_edge(head)?;

    let made = first.call("POST", "/v1/keys", &json!({ "owner": "perf" }))?.into_body();
    let cpu = || [first.server.cpu_seconds() + second.server.cpu_seconds(), cpu_seconds(postgres.pid())];
    let mut rows = Vec::new();
    for connections in [CONNECTIONS, 4 * CONNECTIONS] {
        let shape = Shape {
            ports: vec![first.port, second.port],
            connections,
            depth: 1,
            duration: Duration::from_secs(options.seconds),
            ..Shape::default()
        };
        let mut rounds = Vec::new();
        // Round 0 warms up, and is not counted.
        for round in 0..=options.rounds {
            let (script, before) = (
                Creates { key: made["key"].as_str().unwrap_or_default().into(), rng: fastrand::Rng::with_seed(head) },
                cpu(),
            );
            let outcome = load::run(&shape, script, &load::NEVER)?;
            let used = [0, 1].map(|part| (cpu()[part] - before[part]) * 1e6 / outcome.replies as f64);
            head += outcome.replies;
            ensure!(first.fleet()?["sequence"] == head, "the store does not hold one link for each 201");
            rounds.extend((round > 0).then_some((outcome, used)));
        }
        let mut row = vec![
            connections.to_string(),
            spread(rounds.iter().map(|round| round.0.replies as f64 / round.0.seconds), 0),
        ];
        row.extend([0.5, 0.99].map(|fraction| {
            format!("{:.1}", median(rounds.iter().map(|round| milliseconds(&round.0.latencies, fraction))))
        }));
        row.extend([0, 1].map(|part| format!("{:.0}", median(rounds.iter().map(|round| round.1[part])))));
        rows.push(row);
    }
    first.await_edge(head)?;
    let title = format!("Single creates on PostgreSQL through two control planes, all on {} cores", cores()?);
    print_table(
        &title,
        &["Connections", "Creates/s", "p50, ms", "p99, ms", "Carom's CPU, us each", "PostgreSQL's CPU, us each"],
        &rows,
    );
    println!("\nThe database has {:.0} bytes for each link.", bytes_in(&postgres.path("data/base"))? / head as f64);
    Ok(())
}

pub fn run_clickhouse(options: &Options) -> Result<()> {
    let (links, clickhouse) = (Arc::new(Links::prepare(options, options.links)?), Engine::start("clickhouse"));
    let (scratch, url) = (links.scratch()?, clickhouse.url());
    let control =
        Control::start_at(options.port, options, &scratch.join("control"), "", &format!("--clickhouse {url}"))?;
    let ask = |sql: &str| {
        let path = format!("/?database={}", url.rsplit('/').next().unwrap_or_default());
        let reply = ureq::post(format!("http://127.0.0.1:{}{path}", clickhouse.port()))
            .config()
            .proxy(None)
            .build()
            .send(sql)?;
        anyhow::Ok(reply.into_body().read_to_string()?.trim().parse::<f64>()?)
    };
    let waiting = || {
        ask("SELECT count() FROM clicks WHERE day = 0 AND weight > 0 \
            AND turn > (SELECT max(visitParamExtractUInt(about, 'through')) FROM rolls)")
    };
    let cpu = || [control.server.cpu_seconds(), cpu_seconds(clickhouse.pid())];
    let mut fleet: Vec<_> = (1..=SENDERS).map(|seed| Traffic::new(links.clone(), seed)).collect();
    let (mut total, mut rounds) = (0, Vec::new());
    // In round 0 the control plane looks up the links, so it is not counted.
    for round in 0..=options.rounds.min(5) {
        // The batches are made beforehand, because in production other machines make them.
        let (batches, mut ready) = (ROUND_CLICKS.div_ceil(BATCH_CLICKS), vec![Vec::new(); fleet.len()]);
        for sender in (0..fleet.len()).cycle().take(batches) {
            ready[sender].push(fleet[sender].delivery(now_ms(), None));
        }
        let (began, before, clicks) = (Instant::now(), cpu(), (batches * BATCH_CLICKS) as u64);
        std::thread::scope(|scope| {
            let senders: Vec<_> =
                ready.iter().map(|own| scope.spawn(|| own.iter().try_for_each(|one| control.deliver(one)))).collect();
            senders.into_iter().try_for_each(|sender| sender.join().expect("a sender does not panic"))
        })?;
        let (inserted, between) = (began.elapsed().as_secs_f64(), cpu());
        wait_for("the roll-up", Duration::from_millis(250), || Ok(waiting()? == 0.0))?;
        let rates = [inserted, began.elapsed().as_secs_f64()].map(|seconds| clicks as f64 / seconds);
        let used = [cpu()[0] - before[0], between[1] - before[1], cpu()[1] - between[1]];
        rounds.extend((round > 0).then_some((rates, used.map(|seconds| seconds * 1e6 / clicks as f64))));
        total += clicks;
    }
    let asked = Instant::now();
    let summed = control.call("GET", "/v1/stats", &Value::Null)?.into_body();
    let report_ms = asked.elapsed().as_secs_f64() * 1e3;
    ensure!(
        ["clicks", "bots"].iter().filter_map(|name| summed[name].as_u64()).sum::<u64>() == total,
        "the stats do not hold {total} clicks"
    );
    let bytes = |tables: &str| {
        ask(&format!("SELECT sum(bytes_on_disk) FROM system.parts WHERE active AND table IN ({tables})"))
    };
    let mut row = Vec::from([0, 1].map(|part| spread(rounds.iter().map(|round| round.0[part]), 0)));
    row.extend([0, 1, 2].map(|part| format!("{:.1}", median(rounds.iter().map(|round| round.1[part])))));
    row.extend([bytes("'clicks'")?, bytes("'sums', 'sketches'")?].map(|bytes| format!("{:.1}", bytes / total as f64)));
    row.push(format!("{report_ms:.0}"));
    let headings = [
        "Clicks/s inserted",
        "Clicks/s inserted and rolled up",
        "Carom's CPU, us each",
        "ClickHouse's CPU for the insert, us",
        "For the roll-up, us",
        "Rows, bytes each",
        "Roll-ups, bytes each",
        "All stats, ms",
    ];
    print_table(&format!("Clicks into ClickHouse, all on {} cores", cores()?), &headings, &[row]);
    one_edge(options, &links, &control, &scratch.join("edge"))
}

/// Loads one edge at full speed, to see whether its clicks are counted as quickly as it serves them.
fn one_edge(options: &Options, links: &Arc<Links>, control: &Control, data: &Path) -> Result<()> {
    let command = control.edge_command(data, "perf", options.port + 1, options.port + 2);
    let _edge = Server::start(&command, &options.directory.join("edge.log"))?;
    control.await_edge(control.head()?)?;
    let mut rows = Vec::new();
    for (name, depth) in [("Keep-alive", 1), ("Pipelined", 16)] {
        let duration = Duration::from_secs(3 * options.seconds);
        let shape = Shape { ports: vec![options.port + 1], connections: 256, depth, duration, ..Shape::default() };
        let mut rounds = Vec::new();
        for round in 0..options.rounds.min(3) {
            let before = control.clicks_counted()?;
            let outcome = load::run(&shape, Visits::new(links.clone(), round, None), &load::NEVER)?;
            let (counted, ended) = (control.clicks_counted()? - before, Instant::now());
            control.await_clicks(before + outcome.replies)?;
            let [served, counted] = [outcome.replies, counted].map(|clicks| clicks as f64 / outcome.seconds);
            rounds.push([served, counted, ended.elapsed().as_secs_f64()]);
        }
        let column = |place: usize, decimals: usize| spread(rounds.iter().map(|round| round[place]), decimals);
        rows.push(vec![name.into(), column(0, 0), column(1, 0), column(2, 1)]);
    }
    let headings = ["Load", "Redirects/s", "Clicks/s counted meanwhile", "Until the last is counted, s"];
    print_table("One edge into ClickHouse", &headings, &rows);
    Ok(())
}
