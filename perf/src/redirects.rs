//! Carom, nginx, HAProxy and the floor, one core each, in interleaved rounds.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::carom::{Control, Http};
use crate::links::Links;
use crate::load::{self, Outcome, Shape, Visits};
use crate::process::{Server, on_cpu, pinned, wait_for, words};
use crate::report::{median, milliseconds, print_table, spread};
use crate::{LOAD_CPU, Options, SERVER_CPU, floor, peers};

const CONNECTIONS: usize = 256;
const DEPTHS: [(usize, &str); 2] = [(1, "Keep-alive"), (16, "Pipelined 16 deep")];

/// Positions among the contenders.
const CAROM: usize = 0;
const NGINX: usize = 1;
const FLOOR: usize = 3;

struct Contender {
    name: &'static str,
    port: u16,
    command: Vec<String>,
    constant: Option<&'static str>,
}

struct Sample {
    outcome: Outcome,
    cpu_us_per_request: f64,
}

pub fn run(options: &Options) -> Result<()> {
    let links = Arc::new(Links::prepare(options, options.links)?);
    let scratch = links.scratch()?;
    // It shares the load's core, so it gives way, and counts the rest of the clicks between rounds.
    let control = Control::start(options, &scratch.join("control"), &format!("taskset -c {LOAD_CPU} nice -n 19"))?;
    let [edge, operations, nginx, haproxy, floor, standalone] =
        std::array::from_fn(|index| options.port + 1 + index as u16);
    let contender =
        |name, port, command, constant| Contender { name, port, command: on_cpu(SERVER_CPU, command), constant };
    let floor_command = words(&format!("{{}} floor --port {floor}"), &[&std::env::current_exe()?]);
    let contenders = [
        contender("Carom", edge, control.edge_command(&scratch.join("edge"), "perf", edge, operations), None),
        contender("nginx", nginx, peers::nginx(&links, nginx)?, None),
        contender("HAProxy", haproxy, peers::haproxy(&links, haproxy)?, None),
        contender("floor", floor, floor_command, Some(floor::LOCATION)),
    ];

    let file = links.directory.join("links.snapshot");
    std::fs::copy(newest_snapshot(&control, &scratch)?, &file)?;
    let command = words(
        &format!("{{}} edge --snapshot {{}} --threads 1 --listen 127.0.0.1:{standalone}"),
        &[&options.carom, &file],
    );
    let standalone = contender("Carom, `--snapshot FILE`", standalone, command, None);
    let first_start_ms = pinned(LOAD_CPU, || Ok(contenders[CAROM].start(&links, &options.directory)?.1))?;
    let (mut servers, mut starts) = (Vec::new(), Vec::new());
    for contender in contenders.iter().chain([&standalone]) {
        let (server, row) = pinned(LOAD_CPU, || contender.measure_start(&links, &options.directory))?;
        servers.push(server);
        starts.push(row);
    }
    servers.truncate(contenders.len());

    let mut samples: [[Vec<Sample>; 4]; 2] = Default::default();
    let mut clicks = control.clicks_counted()?;
    // Round 0 warms up, and is not counted. Each round starts with the next server.
    for round in 0..=options.rounds {
        eprintln!("Round {round} of {}.", options.rounds);
        for (samples, (depth, _)) in samples.iter_mut().zip(DEPTHS) {
            for index in (0..contenders.len()).map(|index| (index + round as usize) % contenders.len()) {
                let (contender, server) = (&contenders[index], &servers[index]);
                let duration = Duration::from_secs(if round == 0 { 1 } else { options.seconds });
                let shape =
                    Shape { ports: vec![contender.port], connections: CONNECTIONS, depth, duration, rate: None };
                let cpu_before = server.cpu_seconds();
                let outcome = pinned(LOAD_CPU, || {
                    load::run(&shape, Visits::new(links.clone(), round, contender.constant), &load::NEVER)
                })?;
                if index == CAROM {
                    ensure!(
                        control.http.metric(operations, "carom_clicks_dropped_total")? == 0,
                        "Carom dropped clicks"
                    );
                    clicks += outcome.replies;
                    control.await_clicks(clicks)?;
                }
                let cpu_us_per_request = (server.cpu_seconds() - cpu_before) * 1e6 / outcome.replies as f64;
                samples[index].extend((round > 0).then_some(Sample { outcome, cpu_us_per_request }));
            }
        }
    }

    let request_bytes = load::BROWSER_FIELDS.replace('\n', "\r\n").len() + "GET /1234567 HTTP/1.1\r\n\r\n".len();
    let link_bytes = links.content_bytes() / links.all.len() as f64;
    println!(
        "\n{} links of {link_bytes:.0} bytes, requests of {request_bytes} bytes, {CONNECTIONS} connections.",
        links.all.len()
    );
    println!("Medians of {} rounds of {} s. Carom counted all {clicks} clicks.", options.rounds, options.seconds);
    for (samples, (_, title)) in samples.iter().zip(DEPTHS) {
        print_rates(title, &contenders, samples);
    }
    starts.iter_mut().enumerate().for_each(|(index, row)| row.push(servers.get(index).map_or("".into(), megabytes)));
    let headings =
        ["Server", "Ready, ms", "Resident, MB", "Bytes per link beyond code and target", "Resident after the load, MB"];
    print_table("Start and memory", &headings, &starts);
    println!("\nCarom's first start, which fetches the snapshot from the control plane: {first_start_ms:.0} ms.");
    println!(
        "Its snapshot: {:.1} bytes per link beyond code and target.",
        beyond_content(std::fs::metadata(&file)?.len() as f64, &links)
    );

    println!("\nTo repeat this with common tools, start a server, and then the load with that server's port:\n");
    [&standalone, &contenders[NGINX], &contenders[2]]
        .iter()
        .for_each(|server| println!("    {}  # port {}", server.command.join(" "), server.port));
    peers::load_commands(&links)?
        .into_iter()
        .for_each(|command| println!("    {}", on_cpu(LOAD_CPU, command).join(" ")));
    Ok(())
}

impl Contender {
    /// Gives the milliseconds from the start of the process to its first right redirect.
    fn start(&self, links: &Links, logs: &Path) -> Result<(Server, f64)> {
        let (http, (code, url), began) = (Http::default(), &links.all[0], Instant::now());
        let server = Server::start(&self.command, &logs.join(format!("{}.log", self.port)))?;
        wait_for(self.name, Duration::from_millis(1), || {
            let reply = http.send("HEAD", self.port, &format!("/{code}"), String::new())?;
            Ok(reply.headers().get("location").is_some_and(|location| location == self.constant.unwrap_or(url)))
        })?;
        let ready_ms = began.elapsed().as_secs_f64() * 1e3;
        // Long enough for Carom to have verified, and so touched, every page of its snapshot.
        std::thread::sleep(Duration::from_secs(1));
        Ok((server, ready_ms))
    }

    /// Starts the server three times, and leaves it running.
    fn measure_start(&self, links: &Links, logs: &Path) -> Result<(Server, Vec<String>)> {
        let mut times = vec![self.start(links, logs)?.1];
        times.push(self.start(links, logs)?.1);
        let (server, last) = self.start(links, logs)?;
        times.push(last);
        let per_link = if self.constant.is_some() {
            "".into()
        } else {
            format!("{:.0}", beyond_content(server.resident_bytes(), links))
        };
        let row = vec![self.name.into(), spread(times, 0), megabytes(&server), per_link];
        Ok((server, row))
    }
}

fn newest_snapshot(control: &Control, scratch: &Path) -> Result<std::path::PathBuf> {
    let id = control.fleet()?["snapshot"]["id"].take();
    Ok(scratch.join(format!("control/control/snapshots/{}.snapshot", Value::as_str(&id).unwrap_or_default())))
}

fn megabytes(server: &Server) -> String {
    format!("{:.0}", server.resident_bytes() / 1e6)
}

fn beyond_content(bytes: f64, links: &Links) -> f64 {
    (bytes - links.content_bytes()) / links.all.len() as f64
}

fn print_rates(title: &str, contenders: &[Contender], samples: &[Vec<Sample>]) {
    // Ratios are taken within each round, so that a change in the machine's speed cancels out.
    let ratios = |over: usize, under: usize| {
        spread(
            samples[over]
                .iter()
                .zip(&samples[under])
                .map(|(over, under)| over.cpu_us_per_request / under.cpu_us_per_request),
            2,
        )
    };
    let row = |(index, contender): (usize, &Contender)| {
        let of = |figure: &dyn Fn(&Sample) -> f64| median(samples[index].iter().map(figure));
        vec![
            contender.name.into(),
            format!("{:.0}", of(&|sample| sample.outcome.replies as f64 / sample.outcome.seconds)),
            format!("{:.2}", of(&|sample| sample.cpu_us_per_request)),
            ratios(NGINX, index),
            ratios(index, FLOOR),
            format!("{:.2}", of(&|sample| milliseconds(&sample.outcome.latencies, 0.5))),
            format!("{:.2}", of(&|sample| milliseconds(&sample.outcome.latencies, 0.99))),
        ]
    };
    let headings = [
        "Server",
        "Requests/s",
        "CPU per request, µs",
        "Requests per CPU second, nginx = 1",
        "CPU per request, floor = 1",
        "p50, ms",
        "p99, ms",
    ];
    print_table(title, &headings, &contenders.iter().enumerate().map(row).collect::<Vec<_>>());
}
