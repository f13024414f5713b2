//! Measures single creates over many connections, into a store that is already full, with an edge following the feed.
//! In every other round, the control plane also counts clicks at ten billion a day.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;

use crate::Options;
use crate::carom::Control;
use crate::links::Links;
use crate::load::{self, Script, Shape};
use crate::process::Server;
use crate::report::{median, milliseconds, print_table, spread};
use crate::targets::target;
use crate::traffic::{CLICKS_PER_SECOND, Traffic};

pub const CONNECTIONS: usize = 64;
const WARM_UP: Duration = Duration::from_secs(60);

pub struct Creates {
    pub key: String,
    pub rng: fastrand::Rng,
}

impl Script for Creates {
    type Session = ();

    fn request(&mut self, (): &mut (), output: &mut Vec<u8>) -> usize {
        // Short targets repeat, and would get the link that was made for them before.
        let body = format!("{{\"url\":\"{}#{:x}\"}}", target(&mut self.rng), self.rng.u64(..1 << 32));
        let fields =
            format!("Host: api.example\r\nAuthorization: Bearer {}\r\nContent-Type: application/json", self.key);
        let _ = write!(output, "POST /v1/links HTTP/1.1\r\n{fields}\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        0
    }

    fn take_reply(&self, (): &mut (), _: &[usize], _: usize, input: &mut &[u8]) -> Result<Option<bool>> {
        load::take_http1_reply(input, |reply| reply.status == b"201")
    }
}

pub fn run(options: &Options) -> Result<()> {
    let links = Arc::new(Links::prepare(options, options.links)?);
    let scratch = links.scratch()?;
    let control = Control::start(options, &scratch.join("control"), "")?;
    measure(options, &control, &scratch, Some(&links), options.links)
}

/// With `clicked`, every other round has clicks on those links.
pub fn measure(
    options: &Options,
    control: &Control,
    scratch: &Path,
    clicked: Option<&Arc<Links>>,
    stored: usize,
) -> Result<()> {
    let command = control.edge_command(&scratch.join("edge"), "perf", options.port + 1, options.port + 2);
    let _edge = Server::start(&command, &options.directory.join("edge.log"))?;
    let mut head = control.head()?;
    control.await_edge(head)?;

    let made = control.call("POST", "/v1/keys", &json!({ "owner": "perf" }))?.into_body();
    let duration = Duration::from_secs(options.seconds);
    let shape = Shape { ports: vec![control.port], connections: CONNECTIONS, depth: 1, duration, ..Shape::default() };
    // Warm up the counting of clicks. Until the control plane has cached the popular links and its inbox is full, its
    // work is not typical.
    let (mut fleet, began) = (clicked.map(Traffic::fleet), Instant::now());
    fleet
        .iter_mut()
        .try_for_each(|fleet| Traffic::send(fleet, control, false, || began.elapsed() >= WARM_UP).map(drop))?;
    let mut rounds = [Vec::new(), Vec::new()];
    // Round 0 warms up, and is not counted.
    for (round, with_clicks) in (0..=options.rounds)
        .flat_map(|round| [(round, false), (round, true)])
        .filter(|round| !round.1 || clicked.is_some())
    {
        let script =
            Creates { key: made["key"].as_str().unwrap_or_default().into(), rng: fastrand::Rng::with_seed(head) };
        let stop = AtomicBool::new(!with_clicks);
        let (outcome, sent) = std::thread::scope(|scope| {
            let sending = scope.spawn(|| {
                fleet.as_mut().map_or(Ok(0), |fleet| {
                    Traffic::send(fleet, control, true, || stop.load(Ordering::Relaxed)).map(|sent| sent.0)
                })
            });
            let outcome = load::run(&shape, script, &load::NEVER);
            stop.store(true, Ordering::Relaxed);
            (outcome, sending.join().expect("the sender does not panic"))
        });
        let (outcome, clicks) = (outcome?, sent?);
        head += outcome.replies;
        ensure!(control.fleet()?["sequence"] == head, "the store does not hold one link for each 201");
        rounds[usize::from(with_clicks)].extend((round > 0).then_some((outcome, clicks)));
    }
    control.await_edge(head)?;

    let rate = |round: &(load::Outcome, u64)| round.0.replies as f64 / round.0.seconds;
    let row = |(name, own): (String, &Vec<(load::Outcome, u64)>)| {
        let latency =
            |fraction| format!("{:.1}", median(own.iter().map(|round| milliseconds(&round.0.latencies, fraction))));
        let ratios = own.iter().zip(&rounds[0]).map(|(own, alone)| rate(own) / rate(alone));
        let clicks = median(own.iter().map(|(outcome, clicks)| *clicks as f64 / outcome.seconds));
        vec![
            name,
            spread(own.iter().map(rate), 0),
            spread(ratios, 2),
            latency(0.5),
            latency(0.99),
            latency(1.0),
            format!("{clicks:.0}"),
        ]
    };
    let names = ["Alone".into(), format!("Offered {CLICKS_PER_SECOND} clicks a second")];
    print_table(
        &format!("Single creates over {CONNECTIONS} connections, into {stored} links"),
        &["", "Creates/s", "Alone = 1", "p50, ms", "p99, ms", "Slowest, ms", "Clicks/s counted"],
        &names.into_iter().zip(&rounds).filter(|own| !own.1.is_empty()).map(row).collect::<Vec<_>>(),
    );
    println!("\nOne write and fsync on this disk: {:.2} ms.", sync_milliseconds(scratch)?);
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
