//! A contest compares servers by the CPU time that they spend. They run on cores of their own, and are loaded in
//! interleaved rounds.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::Options;
use crate::carom::{Control, Http};
use crate::links::Links;
use crate::load::Outcome;
use crate::process::{Server, wait_for};
use crate::processors::Processors;
use crate::standings::{Row, Sample, Standings};

/// The name of the edge of `--against`.
pub const OTHER: &str = "the other build";

pub struct Contender<'a> {
    pub name: &'static str,
    /// The port without TLS.
    pub port: u16,
    pub command: Vec<String>,
    /// The constant location that it answers with, if it is a server that holds no links.
    pub constant: Option<&'static str>,
    /// The control plane that counts its clicks, and the port of its own metrics.
    pub counted_by: Option<(&'a Control, u16)>,
}

impl<'a> Contender<'a> {
    pub fn new(options: &Options, name: &'static str, port: u16, command: Vec<String>) -> Self {
        let command = Processors::of_servers(options.cores).command(command);
        Self { name, port, command, constant: None, counted_by: None }
    }

    /// Describes an edge of `control`, with its metrics on the next port.
    pub fn edge(options: &Options, name: &'static str, port: u16, control: &'a Control, scratch: &Path) -> Self {
        let command = control.edge_command(&scratch.join(format!("edge-{port}")), &port.to_string(), port, port + 1);
        Self { counted_by: Some((control, port + 1)), ..Self::new(options, name, port, command) }
    }

    pub fn other_build(options: &Options, port: u16, control: &'a Control, scratch: &Path) -> Option<Self> {
        let mut edge = Self::edge(options, OTHER, port, control, scratch);
        *edge.command.iter_mut().find(|word| options.carom == Path::new(word))? =
            options.against.as_ref()?.display().to_string();
        Some(edge)
    }

    pub fn sending(self, constant: &'static str) -> Self {
        Self { constant: Some(constant), ..self }
    }

    /// Starts the server. Also returns the milliseconds from the start of the process to its first correct redirect.
    pub fn start(&self, links: &Links, logs: &Path) -> Result<(Server, f64)> {
        let (http, (code, url), began) = (Http::default(), &links.all[0], Instant::now());
        let server = Server::start(&self.command, &logs.join(format!("{}.log", self.port)))?;
        wait_for(self.name, Duration::from_millis(1), || {
            let reply = http.send("HEAD", self.port, &format!("/{code}"), String::new())?;
            Ok(reply
                .headers()
                .get("location")
                .is_some_and(|location| location.as_bytes().starts_with(self.constant.unwrap_or(url).as_bytes())))
        })?;
        let ready_ms = began.elapsed().as_secs_f64() * 1e3;
        server.await_rest()?;
        Ok((server, ready_ms))
    }
}

/// The load that one core sends to one server in one round.
#[derive(Clone, Copy)]
pub struct Trial {
    /// Differs between rounds and cores, and is the same for every server.
    pub seed: u32,
    pub duration: Duration,
}

/// A set of servers to compare. Each is compared with the second, and with the last if that one answers with a
/// constant.
pub struct Contest<'a> {
    pub options: &'a Options,
    pub entrants: Vec<(&'a Contender<'a>, &'a Server)>,
}

impl Contest<'_> {
    /// Runs the contest, and prints what each server costs.
    pub fn compare(&self, title: &str, load: impl Fn(&Contender<'_>, Trial) -> Result<Outcome> + Sync) -> Result<()> {
        self.run(title, load).map(|standings| standings.iter().for_each(Standings::print_costs))
    }

    /// Runs the contest. Returns `None` if `--only` leaves it out.
    pub fn run(
        &self,
        title: &str,
        load: impl Fn(&Contender<'_>, Trial) -> Result<Outcome> + Sync,
    ) -> Result<Option<Standings>> {
        if !self.options.wants(title) {
            return Ok(None);
        }
        eprintln!("{title}.");
        let row = |(contender, _): &(&Contender<'_>, _)| Row {
            name: contender.name.into(),
            is_constant: contender.constant.is_some(),
            samples: Vec::new(),
        };
        let mut rows: Vec<Row> = self.entrants.iter().map(row).collect();
        // Round 0 warms up, and is not counted. Each round starts with the next server.
        for round in 0..=self.options.rounds * self.options.slices {
            for index in (0..self.entrants.len()).map(|index| (index + round as usize) % self.entrants.len()) {
                let sample =
                    self.measure(index, round, Duration::from_secs(self.options.seconds) / self.options.slices, &load)?;
                rows[index].samples.extend((round > 0).then_some(sample));
            }
        }
        let standings = Standings { title: title.into(), rows };
        standings.save(&self.options.directory)?;
        Ok(Some(standings))
    }

    /// Measures one round of one server. It fails unless every click is counted.
    pub fn measure(
        &self,
        index: usize,
        round: u32,
        duration: Duration,
        load: impl Fn(&Contender<'_>, Trial) -> Result<Outcome> + Sync,
    ) -> Result<Sample> {
        let ((contender, server), cores) = (self.entrants[index], self.options.cores);
        let clicks_before = contender.counted_by.map_or(Ok(0), |(control, _)| control.clicks_counted())?;
        let cpu_before = server.cpu_seconds();
        let trial = |core| Trial { seed: round * u32::from(cores) + core, duration };
        let outcome = Outcome::sum(Processors::of_load(cores).on_each(|core| load(contender, trial(core)))?)?;
        if let Some((control, port)) = contender.counted_by {
            ensure!(control.http.metric(port, "carom_clicks_dropped_total")? == 0, "Carom dropped clicks");
            control.await_clicks(clicks_before + outcome.replies)?;
        }
        Ok(Sample::new(&outcome, server.cpu_seconds() - cpu_before))
    }
}
