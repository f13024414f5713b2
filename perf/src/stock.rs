//! The README's table: Carom beside nginx under h2load, so that anyone can repeat it.

use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};

use crate::Options;
use crate::contest::{Contender, OTHER, Trial};
use crate::load::Outcome;
use crate::protocols::{Servers, TLS_ABOVE, with_servers};

struct Load {
    title: &'static str,
    requests: u64,
    /// All of h2load's other settings are its defaults.
    flags: &'static str,
    is_secure: bool,
}

const LOADS: [Load; 4] = [
    Load { title: "First visits of h2load", requests: 400, flags: "-c 400", is_secure: true },
    Load { title: "HTTP/2 with h2load", requests: 50_000, flags: "-c 16 -m 16", is_secure: true },
    Load { title: "Keep-alive with h2load", requests: 50_000, flags: "-c 256 --h1", is_secure: false },
    Load { title: "Pipelined with h2load", requests: 50_000, flags: "-c 16 -m 16 --h1", is_secure: false },
];

pub fn run(options: &Options) -> Result<()> {
    with_servers(options, |servers| {
        LOADS.iter().try_for_each(|load| {
            let contest = servers.among(&["Carom", "nginx", OTHER]);
            contest.compare(load.title, |contender, trial| load.repeat(contender, trial, servers))
        })
    })
}

impl Load {
    /// Each run of h2load asks for one link, and checks only the status.
    fn repeat(&self, contender: &Contender<'_>, trial: Trial, servers: &Servers<'_>) -> Result<Outcome> {
        let (scheme, port) =
            if self.is_secure { ("https", contender.port + TLS_ABOVE) } else { ("http", contender.port) };
        let (mut visits, mut outcome, began) = (servers.visits(contender, trial), Outcome::default(), Instant::now());
        while outcome.replies == 0 || began.elapsed() < trial.duration {
            let (requests, url) = (self.requests, format!("{scheme}://127.0.0.1:{port}/{}", visits.draw().1));
            let output =
                Command::new("h2load").args(format!("-n {requests} {} {url}", self.flags).split(' ')).output()?;
            let said = String::from_utf8_lossy(&output.stdout);
            ensure!(said.contains(&format!(" {requests} 3xx")), "h2load did not get its redirects: {said}");
            outcome.replies += requests;
        }
        Ok(Outcome { seconds: began.elapsed().as_secs_f64(), ..outcome })
    }
}
