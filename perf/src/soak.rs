//! Mixed traffic for a long time, while links are edited, snapshots are swapped and processes are killed.
//!
//! One edge lives through all of it, and must end with the memory and descriptors that it had. The other is killed every
//! minute. The control plane is killed in each minute of the first third, and must then stay flat, too.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Value, json};

use crate::carom::Control;
use crate::links::Links;
use crate::load::{self, NEVER, Outcome, Shape, Visits, WRONG};
use crate::pacer::Pace;
use crate::process::{Server, wait_for, words};
use crate::protocols::TLS_ABOVE;
use crate::report::print_table;
use crate::transport::{tls_config, write_certificate};
use crate::{Options, http2};

const LINKS: usize = 100_000;

/// Each kind of traffic makes new connections this often.
const RECONNECT_INTERVAL: Duration = Duration::from_secs(5);

/// How much the peaks of memory (MB) and of descriptors may grow from the first half of the run to the second, beyond a
/// tenth.
const SLACK: [f64; 2] = [4.0, 40.0];

type Traffic<'a> = Box<dyn Fn(u16, Visits) -> Result<Outcome> + Sync + 'a>;

pub fn run(options: &Options) -> Result<()> {
    let links = Arc::new(Links::prepare(options, options.links.min(LINKS))?);
    let (scratch, kinds) = (links.scratch()?, traffic(&links.directory)?);
    let mut fleet = Fleet::start(options, &links.directory, &scratch)?;
    let (ports, is_over, replies) = (fleet.ports, AtomicBool::new(false), AtomicU64::new(0));
    let keep_visiting = |kind: &Traffic<'_>, port: u16| {
        for seed in (0..).take_while(|_| !is_over.load(Relaxed)) {
            match kind(port, Visits::new(links.clone(), seed, None)) {
                Ok(outcome) => _ = replies.fetch_add(outcome.replies, Relaxed),
                Err(error) if port != ports[0] && !error.to_string().starts_with(WRONG) => {
                    std::thread::sleep(RECONNECT_INTERVAL / 50)
                }
                Err(error) => {
                    is_over.store(true, Relaxed);
                    return Err(error);
                }
            }
        }
        Ok(())
    };
    let samples = std::thread::scope(|scope| {
        let pairs = kinds.iter().flat_map(|kind| ports.map(|port| (kind, port)));
        let threads: Vec<_> = pairs.map(|(kind, port)| scope.spawn(move || keep_visiting(kind, port))).collect();
        let minutes = (0..options.soak_minutes).take_while(|_| !is_over.load(Relaxed));
        let samples: Result<Vec<_>> =
            minutes.map(|minute| fleet.run_one_minute(minute < options.soak_minutes / 3)).collect();
        is_over.store(true, Relaxed);
        threads.into_iter().try_for_each(|thread| thread.join().map_err(|_| anyhow!("the load panicked"))?)?;
        samples
    })?;
    let clicks = fleet.await_clicks()?;

    let title = format!(
        "{} right redirects, {} links made, edited and revoked. All {clicks} clicks of the edge that lived were counted",
        replies.into_inner(),
        fleet.revoked.len()
    );
    let row = |(minute, sample): (u64, &[f64; 4])| {
        [minute as f64].iter().chain(sample).map(|figure| format!("{figure:.0}")).collect()
    };
    let headings =
        ["Minute", "The edge's own memory, MB", "Its descriptors", "The control plane's, MB", "Its descriptors"];
    print_table(&title, &headings, &(1..).zip(&samples).map(row).collect::<Vec<_>>());
    for (column, heading) in headings[1..].iter().enumerate() {
        let settled = &samples[if column < 2 { 0 } else { samples.len() / 3 }..];
        let (early, late) = settled.split_at(settled.len() / 2);
        let [early, late] = [early, late].map(|half| half.iter().map(|sample| sample[column]).fold(0.0, f64::max));
        ensure!(late <= 1.1 * early + SLACK[column % 2], "{heading}: has grown from {early:.0} to {late:.0}");
    }
    Ok(())
}

/// Returns the kinds of traffic. One call of each loads one edge for [`RECONNECT_INTERVAL`].
fn traffic(directory: &Path) -> Result<Vec<Traffic<'_>>> {
    let certificate = write_certificate(directory, false)?;
    let (for_http1, for_http2) = (tls_config(&certificate, "http/1.1")?, tls_config(&certificate, "h2")?);
    let shape = |connections, depth, per_second| Shape {
        connections,
        depth,
        duration: RECONNECT_INTERVAL,
        pace: Some(Pace::Roughly(per_second)),
        ..Shape::default()
    };
    let at = |port: u16, shape: &Shape| Shape {
        ports: vec![port + if shape.tls.is_some() { TLS_ABOVE } else { 0 }],
        ..shape.clone()
    };
    let http1 =
        |shape: Shape| -> Traffic<'_> { Box::new(move |port, visits| load::run(&at(port, &shape), visits, &NEVER)) };
    let streams = Shape { tls: Some(for_http2), ..shape(4, 16, 40.0) };
    let kinds = vec![
        http1(shape(50, 1, 500.0)),
        http1(shape(4, 16, 40.0)),
        // These pipelines are longer than one of the edge's shared buffers.
        http1(shape(2, 60, 5.0)),
        http1(Shape { reconnects: true, ..shape(4, 1, 100.0) }),
        http1(Shape { reconnects: true, tls: Some(for_http1), ..shape(2, 1, 10.0) }),
        Box::new(move |port, visits| load::run(&at(port, &streams), http2::Streams::new(visits), &NEVER)),
        #[cfg(feature = "http3")]
        Box::new(move |port, visits| {
            std::thread::sleep(RECONNECT_INTERVAL);
            crate::http3::run(
                &Shape { ports: vec![port + TLS_ABOVE], duration: RECONNECT_INTERVAL / 50, ..shape(4, 16, 0.0) },
                visits,
            )
        }),
    ];
    Ok(kinds)
}

struct Fleet<'a> {
    options: &'a Options,
    scratch: &'a Path,
    /// `None` only while the control plane is being killed.
    control: Option<Control>,
    /// The ports of the edge that survives, and of the one that is killed. Their metrics are on the next ports.
    ports: [u16; 2],
    commands: [Vec<String>; 2],
    edges: Vec<Server>,
    revoked: Vec<String>,
}

impl<'a> Fleet<'a> {
    fn start(options: &'a Options, certificates: &Path, scratch: &'a Path) -> Result<Self> {
        let (control, ports) =
            (Control::start(options, &scratch.join("control"), "")?, [1, 3].map(|above| options.port + above));
        let commands = ports.map(|port| {
            let tls = format!("--tls-listen 127.0.0.1:{} --tls-cert {{}} --tls-key {{}}", port + TLS_ABOVE);
            let edge = control.edge_command(&scratch.join(port.to_string()), &port.to_string(), port, port + 1);
            [edge, words(&tls, &[&certificates.join("site.pem"), &certificates.join("site.key")])].concat()
        });
        let mut fleet =
            Self { options, scratch, control: Some(control), ports, commands, edges: Vec::new(), revoked: Vec::new() };
        (0..2).try_for_each(|_| fleet.start_next_edge())?;
        Ok(fleet)
    }

    fn control(&self) -> &Control {
        self.control.as_ref().expect("it is running")
    }

    fn start_next_edge(&mut self) -> Result<()> {
        let (index, http) = (self.edges.len(), crate::carom::Http::default());
        self.edges
            .push(Server::start(&self.commands[index], &self.options.directory.join(format!("soak-{index}.log")))?);
        wait_for("an edge", RECONNECT_INTERVAL / 100, || {
            Ok(http.send("GET", self.ports[index] + 1, "/readyz", String::new())?.status() == 200)
        })
    }

    /// Runs a minute of edits and kills. Returns the megabytes and descriptors of the surviving edge, and of the
    /// control plane.
    fn run_one_minute(&mut self, kills_control: bool) -> Result<[f64; 4]> {
        for _ in 0..3 {
            let began = Instant::now();
            while began.elapsed() < Duration::from_secs(19) {
                let code = self.create_edit_and_revoke()?;
                self.revoked.push(code);
                std::thread::sleep(Duration::from_millis(100));
            }
            self.control().swap()?;
        }
        let [edge, control] = [&self.edges[0], &self.control().server];
        let sample = [
            edge.own_bytes()? / 1e6,
            edge.descriptors()? as f64,
            control.own_bytes()? / 1e6,
            control.descriptors()? as f64,
        ];
        eprintln!("Memory and descriptors: {sample:.0?}");

        // The edge has this link only in its journal, and may restart with no control plane to ask.
        let last = self.create_edit_and_revoke()?;
        self.edges.pop();
        self.control.take_if(|_| kills_control);
        self.start_next_edge()?;
        self.revoked.iter().rev().step_by(50).chain([&last]).try_for_each(|code| self.expect(code, 410, None))?;
        if kills_control {
            self.control = Some(Control::start(self.options, &self.scratch.join("control"), "")?);
        }
        wait_for("both edges", RECONNECT_INTERVAL / 50, || {
            self.ports.iter().try_fold(true, |all, port| {
                Ok(all && self.control().http.metric(port + 1, "carom_feed_connected")? == 1)
            })
        })?;
        Ok(sample)
    }

    /// Makes a link, edits it and revokes it, and asks both edges after each.
    fn create_edit_and_revoke(&self) -> Result<String> {
        let url = |version: u8| format!("https://example.com/{}/{version}", self.revoked.len());
        let link = self.control().call("POST", "/v1/links", &json!({ "url": url(1), "reuse": false }))?.into_body();
        let code = link["code"].as_str().context("no code")?;
        self.expect(code, 302, Some(&url(1)))?;
        self.expect(&format!("{code}-not"), 404, None)?;
        for (method, body, status, location) in
            [("PATCH", json!({ "url": url(2) }), 302, Some(url(2))), ("DELETE", Value::Null, 410, None)]
        {
            let reply = self.control().call(method, &format!("/v1/links/{code}"), &body)?;
            ensure!(reply.headers()["carom-edges-confirmed"] == "2/2", "a partial receipt");
            self.expect(code, status, location.as_deref())?;
        }
        Ok(code.into())
    }

    fn expect(&self, code: &str, status: u16, location: Option<&str>) -> Result<()> {
        self.ports.iter().try_for_each(|&port| {
            let reply = crate::carom::Http::default().send("GET", port, &format!("/{code}"), String::new())?;
            let is_right = reply.status() == status
                && reply.headers().get("location").map(|value| value.as_bytes()) == location.map(str::as_bytes);
            ensure!(is_right, "{WRONG} for {code}: {reply:?}");
            Ok(())
        })
    }

    /// Fails unless the stats have exactly the clicks that the edge which lived has served.
    fn await_clicks(&self) -> Result<u64> {
        let served = self.control().http.metric(self.ports[0] + 1, "carom_clicks_served_total")?;
        let name = self.ports[0].to_string();
        wait_for("the clicks", RECONNECT_INTERVAL / 5, || {
            let delivery = self.control().call("GET", "/v1/stats/delivery", &Value::Null)?.into_body();
            let mut runs = delivery["boots"].as_array().into_iter().flatten();
            Ok(runs.any(|run| run["edge"] == name && run["counted"] == served))
        })?;
        Ok(served)
    }
}
