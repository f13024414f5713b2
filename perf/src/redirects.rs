//! Carom, nginx, HAProxy and the floor over plain HTTP/1.1, in interleaved rounds.

use std::io::{Read, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::carom::Control;
use crate::contest::{Contender, Contest, Trial};
use crate::links::Links;
use crate::load::{self, Script, Shape, Visits};
use crate::pacer::Pace;
use crate::process::{Server, words};
use crate::processors::Processors;
use crate::report::{median, print_table, spread};
use crate::{Options, floor, peers, transport};

/// The connections for each core.
pub const CONNECTIONS: usize = 256;
const IDLE_CONNECTIONS: usize = 15_000;

/// Positions among the contenders.
const CAROM: usize = 0;
const NGINX: usize = 1;
const HAPROXY: usize = 2;

pub fn run(options: &Options) -> Result<()> {
    let links = Arc::new(Links::prepare(options, options.links)?);
    let (scratch, cores) = (links.scratch()?, options.cores);
    let control = Control::start_beside_load(options.port, options, &scratch.join("control"), "")?;
    let [edge, _, other, _, nginx, haproxy, floor, standalone, logging] =
        std::array::from_fn(|index| options.port + 1 + index as u16);
    let floor_command = words(&format!("{{}} floor --port {floor} --cores {cores}"), &[&std::env::current_exe()?]);
    let mut contenders = vec![
        Contender::edge(options, "Carom", edge, &control, &scratch),
        Contender::new(options, "nginx", nginx, peers::nginx(&links, cores, nginx, words("nginx", &[]), "")?),
        Contender::new(options, "HAProxy", haproxy, peers::haproxy(&links, cores, haproxy)?),
    ];
    let mut with_log = Contender::edge(options, "Carom, with its access log", logging, &control, &scratch);
    with_log.command.extend(words("--access-log {}", &[&scratch.join("access.log")]));
    contenders.push(with_log);
    contenders.extend(Contender::other_build(options, other, &control, &scratch));
    contenders.push(Contender::new(options, "floor", floor, floor_command).sending(floor::LOCATION));

    let file = links.directory.join("links.snapshot");
    std::fs::copy(control.snapshot_file(&scratch.join("control"))?, &file)?;
    let command = words(
        &format!("{{}} edge --snapshot {{}} --threads {cores} --listen 127.0.0.1:{standalone}"),
        &[&options.carom, &file],
    );
    let standalone = Contender::new(options, "Carom, `--snapshot FILE`", standalone, command);
    let of_load = Processors::of_load(cores);
    let first_start_ms = of_load.on_first(|| Ok(contenders[CAROM].start(&links, &options.directory)?.1))?;
    let (mut servers, mut starts) = (Vec::new(), Vec::new());
    for contender in contenders.iter().chain([&standalone]) {
        let (server, row) = of_load.on_first(|| contender.measure_start(&links, &options.directory))?;
        servers.push(server);
        starts.push(row);
    }
    servers.truncate(contenders.len());
    compete(&Contest { options, entrants: contenders.iter().zip(&servers).collect() }, &links)?;

    let request_bytes = load::BROWSER_FIELDS.replace('\n', "\r\n").len() + "GET /1234567 HTTP/1.1\r\n\r\n".len();
    let link_bytes = links.content_bytes() / links.all.len() as f64;
    println!(
        "\n{} links of {link_bytes:.0} bytes, requests of {request_bytes} bytes, {CONNECTIONS} connections.",
        links.all.len()
    );
    println!(
        "Medians of {} rounds of {} s. Carom counted all {} clicks.",
        options.rounds * options.slices,
        options.seconds as f64 / f64::from(options.slices),
        control.clicks_counted()?
    );
    starts.iter_mut().enumerate().for_each(|(index, row)| row.push(servers.get(index).map_or("".into(), megabytes)));
    let headings =
        ["Server", "Ready, ms", "Resident, MB", "Bytes per link beyond code and target", "Resident after the load, MB"];
    print_table("Start and memory", &headings, &starts);
    println!("\nCarom's first start, which fetches the snapshot from the control plane: {first_start_ms:.0} ms.");
    println!(
        "Its snapshot: {:.1} bytes per link beyond code and target.",
        beyond_content(std::fs::metadata(&file)?.len() as f64, &links)
    );

    drop(servers);
    let idle = (0..3).map(|_| idle_bytes(&contenders[CAROM], &links, &options.directory));
    let idle = spread(idle.collect::<Result<Vec<_>>>()?, 0);
    println!("Each of {IDLE_CONNECTIONS} idle connections: {idle} bytes of its own memory.");

    println!("\nTo repeat this with common tools, start a server, and then the load with that server's port:\n");
    [&standalone, &contenders[NGINX], &contenders[HAPROXY]]
        .iter()
        .for_each(|server| println!("    {}  # port {}", server.command.join(" "), server.port));
    peers::load_commands(&links)?
        .into_iter()
        .for_each(|command| println!("    {}", of_load.command(command).join(" ")));
    Ok(())
}

fn compete(contest: &Contest<'_>, links: &Arc<Links>) -> Result<()> {
    let visit = |shape: Shape| {
        move |contender: &Contender<'_>, Trial { seed, duration }| {
            let shape = Shape { ports: vec![contender.port], connections: CONNECTIONS, duration, ..shape.clone() };
            load::run(&shape, Visits::new(links.clone(), seed, contender.constant), &load::NEVER)
        }
    };
    let single = Shape { depth: 1, ..Shape::default() };
    contest.compare("Keep-alive", visit(single.clone()))?;
    contest.compare("Pipelined 16 deep", visit(Shape { depth: 16, ..single.clone() }))?;
    contest.compare("One request per connection", visit(Shape { reconnects: true, ..single.clone() }))?;

    let peaks = (0..3).map(|round| contest.measure(NGINX, round, Duration::from_secs(1), visit(single.clone())));
    let peak = median(peaks.collect::<Result<Vec<_>>>()?.iter().map(|sample| sample.per_second));
    let pace = Some(Pace::Exactly(peak / 2.0 / f64::from(contest.options.cores)));
    let standings = contest.run("Half of nginx's peak, at a fixed rate", visit(Shape { pace, ..single }))?;
    standings.iter().for_each(|standings| standings.print_latencies());
    Ok(())
}

/// Returns how much a new edge's own memory grows for each connection that has had one reply and stays open.
fn idle_bytes(contender: &Contender<'_>, links: &Arc<Links>, logs: &Path) -> Result<f64> {
    let (server, _) = contender.start(links, logs)?;
    let (before_bytes, mut visits) = (server.own_bytes()?, Visits::new(links.clone(), 0, None));
    let mut open = Vec::new();
    for _ in 0..IDLE_CONNECTIONS {
        let (mut stream, mut request, mut reply) = (transport::connect(contender.port)?, Vec::new(), [0; 4096]);
        let link = visits.request(&mut None, &mut request);
        stream.write_all(&request)?;
        let size_bytes = stream.read(&mut reply)?;
        ensure!(visits.take_reply(&mut None, &[link], 0, &mut &reply[..size_bytes])? == Some(false), "no whole reply");
        open.push(stream);
    }
    std::thread::sleep(Duration::from_secs(1));
    let (control, port) = contender.counted_by.expect("an edge");
    ensure!(control.http.metric(port, "carom_connections_open")? >= IDLE_CONNECTIONS as u64, "some were closed");
    Ok((server.own_bytes()? - before_bytes) / IDLE_CONNECTIONS as f64)
}

impl Contender<'_> {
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

fn megabytes(server: &Server) -> String {
    format!("{:.0}", server.resident_bytes() / 1e6)
}

fn beyond_content(bytes: f64, links: &Links) -> f64 {
    (bytes - links.content_bytes()) / links.all.len() as f64
}
