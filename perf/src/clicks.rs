//! Measures the embedded store of clicks on one core: at ten billion clicks a day, at full speed, and when queried
//! about a year of them.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::Options;
use crate::carom::{Control, Http};
use crate::links::{Links, bytes_in};
use crate::process::{Server, wait_for};
use crate::processors::Processors;
use crate::report::{print_table, spread};
use crate::traffic::{BATCH_CLICKS, CLICKS_PER_SECOND, Traffic, now_ms};

const YEAR_MS: i64 = 365 * 86_400_000;

/// A year's clicks on the most popular link alone, and on all links.
const HISTORY_CLICKS: [usize; 2] = [100_000_000, 4_000_000];

struct Rig<'a> {
    options: &'a Options,
    links: Arc<Links>,
    control: Control,
    scratch: &'a Path,
}

/// Runs `work` with a control plane on its own core, which holds the links and no clicks.
fn with_rig(options: &Options, work: impl FnOnce(&Rig<'_>) -> Result<()>) -> Result<()> {
    let links = Arc::new(Links::prepare(options, options.links)?);
    let scratch = links.scratch()?;
    let control = Control::start(options, &scratch.join("control"), &Processors::of_servers(1).prefix())?;
    Processors::of_load(1).on_first(|| work(&Rig { options, links, control, scratch: &scratch }))
}

pub fn run(options: &Options) -> Result<()> {
    with_rig(options, |rig| {
        rig.control.call("POST", "/v1/links", &json!({ "url": "https://example.com/", "alias": "probe" }))?;
        rig.loss_on_a_kill()?;
        let mut fleet = Traffic::fleet(&rig.links);
        rig.at_pace(&mut fleet)?;
        rig.flat_out(&mut fleet)
    })
}

pub fn run_reports(options: &Options) -> Result<()> {
    with_rig(options, |rig| rig.reports())
}

impl Rig<'_> {
    fn start_edge(&self) -> Result<Server> {
        let (port, http) = (self.options.port + 1, Http::default());
        let command = self.control.edge_command(&self.scratch.join("edge"), "perf", port, port + 1);
        let edge = Server::start(&command, &self.options.directory.join("edge.log"))?;
        wait_for("the edge", Duration::from_millis(20), || {
            Ok(http.send("HEAD", port, "/probe", String::new())?.status() == 302)
        })?;
        Ok(edge)
    }

    fn click(&self, http: &Http) -> Result<()> {
        ensure!(http.send("GET", self.options.port + 1, "/probe", String::new())?.status() == 302, "no redirect");
        Ok(())
    }

    fn probe_clicks(&self) -> Result<u64> {
        let stats = self.control.call("GET", "/v1/links/probe/stats", &Value::Null)?.into_body();
        Ok(["clicks", "bots"].iter().filter_map(|name| stats[name].as_u64()).sum())
    }

    /// Sends clicks until the edge is killed, and finds the first click that was served and is never counted.
    fn loss_on_a_kill(&self) -> Result<()> {
        let (mut losses, mut edge) = (Vec::new(), self.start_edge()?);
        for round in 0..3 * u64::from(self.options.rounds) {
            let (before, http, began) = (self.probe_clicks()?, Http::default(), Instant::now());
            let mut served = Vec::new();
            while began.elapsed() < Duration::from_millis(400 + 17 * round) {
                self.click(&http)?;
                served.push(Instant::now());
            }
            let killed = Instant::now();
            drop(edge);
            edge = self.start_edge()?;
            sleep(Duration::from_millis(500));
            let first_lost = served.get((self.probe_clicks()? - before) as usize);
            losses.push(first_lost.map_or(0.0, |&served| (killed - served).as_secs_f64() * 1e3));
        }
        print_table(
            &format!("An edge killed under load, {} times", losses.len()),
            &["Clicks lost, ms"],
            &[vec![spread(losses, 0)]],
        );
        Ok(())
    }

    fn at_pace(&self, fleet: &mut [Traffic; 4]) -> Result<()> {
        let (_edge, http, stop) = (self.start_edge()?, Http::default(), AtomicBool::new(false));
        let (counted_before, fifth) =
            (self.control.clicks_counted()?, Duration::from_secs(self.options.sink_minutes * 12));
        let (mut rows, mut probes) = (Vec::new(), 0);
        let mut watch = || {
            for part in 1..=5 {
                let (began, cpu, size) = (Instant::now(), self.control.server.cpu_seconds(), self.stats_bytes()?);
                let (counted, mut delays, mut resident) = (self.control.clicks_counted()?, Vec::new(), 0.0_f64);
                while began.elapsed() < fifth {
                    let (before, clicked) = (self.probe_clicks()?, Instant::now());
                    self.click(&http)?;
                    wait_for("a click", Duration::from_millis(100), || Ok(self.probe_clicks()? > before))?;
                    delays.push(clicked.elapsed().as_secs_f64());
                    (probes, resident) = (probes + 1, resident.max(self.control.server.resident_bytes()));
                    sleep(Duration::from_secs(1));
                }
                let (seconds, clicks) =
                    (began.elapsed().as_secs_f64(), (self.control.clicks_counted()? - counted) as f64);
                rows.push(vec![
                    format!("{:.1}", (fifth * part).as_secs_f64() / 60.0),
                    format!("{:.0}", clicks / seconds),
                    format!("{:.0}", 100.0 * (self.control.server.cpu_seconds() - cpu) / seconds),
                    format!("{:.0}", resident / 1e6),
                    format!("{:.1}", (self.stats_bytes()? - size) / clicks),
                    spread(delays, 2),
                ]);
            }
            anyhow::Ok(())
        };
        let (clicks, behind) = std::thread::scope(|scope| {
            let sending = scope.spawn(|| Traffic::send(fleet, &self.control, true, || stop.load(Ordering::Relaxed)));
            let watched = watch();
            stop.store(true, Ordering::Relaxed);
            watched.and(sending.join().expect("the sender does not panic"))
        })?;
        self.control.await_clicks(counted_before + clicks + probes)?;
        let summed = self.control.call("GET", "/v1/stats", &Value::Null)?.into_body();
        let summed: u64 = ["clicks", "bots"].iter().filter_map(|name| summed[name].as_u64()).sum();
        ensure!(summed == counted_before + clicks + probes, "the stats hold {summed} clicks");
        let title = format!(
            "{CLICKS_PER_SECOND} clicks a second on {} links, at most {:.1} s behind",
            self.links.all.len(),
            behind.as_secs_f64()
        );
        let headings = [
            "Until minute",
            "Clicks/s",
            "CPU, % of the core",
            "Resident, MB",
            "Disk, MB per million clicks",
            "From a click until it shows, s",
        ];
        print_table(&title, &headings, &rows);
        Ok(())
    }

    fn flat_out(&self, fleet: &mut [Traffic; 4]) -> Result<()> {
        let mut rates = Vec::new();
        for _ in 0..self.options.rounds {
            let began = Instant::now();
            let (clicks, _) =
                Traffic::send(fleet, &self.control, false, || began.elapsed().as_secs() >= 3 * self.options.seconds)?;
            rates.push(clicks as f64 / began.elapsed().as_secs_f64());
        }
        print_table("The sink flat out", &["Clicks/s"], &[vec![spread(rates, 0)]]);
        Ok(())
    }

    fn reports(&self) -> Result<()> {
        eprintln!("Delivering a year of clicks.");
        let (mut traffic, start_ms) = (Traffic::new(self.links.clone(), 5), now_ms() - YEAR_MS);
        let [batches, of_all] = HISTORY_CLICKS.map(|clicks| clicks.div_ceil(BATCH_CLICKS) as i64);
        for batch in 0..batches {
            let time_ms = start_ms + YEAR_MS / batches * batch;
            traffic.deliver(&self.control, time_ms, Some(0))?;
            if batch % (batches / of_all) == 0 {
                traffic.deliver(&self.control, time_ms, None)?;
            }
        }
        let date = |days: i64| {
            Ok::<_, jiff::Error>(jiff::Timestamp::from_millisecond(start_ms + days * 86_400_000)?.strftime("%F"))
        };
        let (link, range) = (
            format!("/v1/links/{}/stats?", self.links.all[0].0),
            format!("from={}&to={}&tz=Asia/Kolkata", date(2)?, date(363)?),
        );
        let questions = [
            ("The link, all time", link.clone()),
            ("The link, 362 days in Kolkata", format!("{link}{range}")),
            ("The link, the same by the hour", format!("{link}{range}&interval=hour")),
            ("The owner of all links, all time", "/v1/stats?owner=admin".into()),
            ("The owner, 362 days in Kolkata", format!("/v1/stats?owner=admin&{range}")),
        ];
        let mut rows = Vec::new();
        for (name, path) in questions {
            let ask = || {
                let began = Instant::now();
                let reply = self.control.http.send("GET", self.control.port, &path, String::new())?;
                anyhow::Ok((began.elapsed().as_secs_f64() * 1e3, serde_json::from_str::<Value>(reply.body())?))
            };
            let (times, replies): (Vec<_>, Vec<_>) = (0..21).map(|_| ask()).collect::<Result<_>>()?;
            let in_series: u64 = replies[0]["series"]
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(|point| point["clicks"].as_u64())
                .sum();
            ensure!(replies[0]["clicks"] == in_series, "{path}: the series does not add up");
            rows.push(vec![
                name.into(),
                (in_series + replies[0]["bots"].as_u64().unwrap_or(0)).to_string(),
                spread(times, 1),
            ]);
        }
        print_table("Stats over a year", &["Question", "Clicks and bots", "ms"], &rows);
        Ok(())
    }

    fn stats_bytes(&self) -> Result<f64> {
        let folder = self.scratch.join("control/control");
        Ok(std::fs::metadata(folder.join("stats.db"))?.len() as f64 + bytes_in(&folder.join("clicks")).unwrap_or(0.0))
    }
}
