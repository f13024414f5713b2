//! First visits: a new connection, a handshake and one request, with the hellos that real clients send.

mod burst;
mod cryptography;
mod hellos;
#[cfg(feature = "http3")]
mod quic;
#[cfg(feature = "http3")]
mod relay;

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use carom_testing::Relay;
use clap::ValueEnum;

pub use self::cryptography::Cryptography;
pub use self::hellos::Hello;
#[cfg(feature = "http3")]
use self::relay::UdpRelay;
use crate::contest::{Contender, OTHER, Trial};
use crate::load::{self, Outcome, Shape};
use crate::process::words;
use crate::protocols::{Servers, TLS_ABOVE};
use crate::report::print_table;
use crate::{Options, floor, http2};

/// What a relay adds.
const ROUND_TRIP: Duration = Duration::from_millis(100);

const AT_ONCE: usize = 32;
const FLOOR: &str = "floor";

/// The name of the Carom that is visited over TCP in a contest over QUIC.
#[cfg(feature = "http3")]
const OVER_TCP: &str = "Carom over TCP";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Transport {
    Tcp,
    #[cfg(feature = "http3")]
    Quic,
}

/// Each transport, with the hellos that clients send over it and the nginx that speaks it.
const KINDS: &[(Transport, &str, &[Hello], &str)] = &[
    (Transport::Tcp, "TCP", &[Hello::Chrome, Hello::Phone, Hello::Openssl], "nginx"),
    #[cfg(feature = "http3")]
    (Transport::Quic, "QUIC", &[Hello::Chrome, Hello::Phone], "nginx 1.26"),
];

pub fn run(options: &Options) -> Result<()> {
    crate::protocols::with_servers(options, |servers| {
        for &(transport, name, hellos, nginx) in KINDS {
            for (resumes, &hello) in
                [false, true].into_iter().flat_map(|resumes| hellos.iter().map(move |hello| (resumes, hello)))
            {
                let title =
                    format!("{} visits of {} over {name}", if resumes { "Return" } else { "First" }, hello.name());
                if options.wants(&title) {
                    compare(servers, &title, nginx, Visit { transport, hello, resumes })?;
                }
            }
        }
        let title = format!("An open connection during a burst of {} hellos", burst::HELLOS);
        let burst = |contender: &Contender<'_>, trial: Trial| {
            burst::run(contender.port + TLS_ABOVE, servers.visits(contender, trial))
        };
        servers
            .among(&["Carom", "nginx", OTHER])
            .run(&title, burst)?
            .iter()
            .for_each(|standings| standings.print_latencies());
        #[cfg(feature = "http3")]
        count_retries(servers)?;
        count_round_trips(servers)
    })
}

#[derive(Clone, Copy)]
struct Visit {
    transport: Transport,
    hello: Hello,
    resumes: bool,
}

fn compare(servers: &Servers<'_>, title: &str, nginx: &str, visit: Visit) -> Result<()> {
    let (options, key) = (servers.options, servers.links.directory.join("site.key"));
    let (port, hello) = (options.port + 9, visit.hello.to_possible_value().unwrap_or_default());
    let flags = format!("--port {port} --cores {} --floor-hello {}", options.cores, hello.get_name());
    let signing = if visit.resumes { "" } else { "--floor-key {}" };
    let command = words(&format!("{{}} floor {flags} {signing}"), &[&std::env::current_exe()?, &key]);
    let floor = Contender::new(options, FLOOR, port, command).sending(floor::LOCATION);
    let (floor_server, mut contest) =
        (floor.start(&servers.links, &options.directory)?.0, servers.among(&["Carom", nginx, OTHER]));
    #[cfg(feature = "http3")]
    let over_tcp = Contender { name: OVER_TCP, command: Vec::new(), ..*contest.entrants[0].0 };
    contest.entrants.push(match visit.transport {
        Transport::Tcp => (&floor, &floor_server),
        #[cfg(feature = "http3")]
        Transport::Quic => (&over_tcp, contest.entrants[0].1),
    });
    let standings = contest.run(title, |contender, trial| {
        let transport = if contender.name == contest.entrants[contest.entrants.len() - 1].0.name {
            Transport::Tcp
        } else {
            visit.transport
        };
        let outcome = Visit { transport, ..visit }.repeat(contender, trial, servers)?;
        let has_resumed = outcome.resumed + 2 * AT_ONCE as u64 >= outcome.replies;
        ensure!(
            !visit.resumes || has_resumed || contender.name == FLOOR,
            "{} resumed {} of {}",
            contender.name,
            outcome.resumed,
            outcome.replies
        );
        Ok(outcome)
    })?;
    standings.iter().for_each(|standings| standings.print_costs_beside_last(true));
    Ok(())
}

impl Visit {
    fn repeat(self, contender: &Contender<'_>, trial: Trial, servers: &Servers<'_>) -> Result<Outcome> {
        let (port, visits) = (contender.port + TLS_ABOVE, servers.visits(contender, trial));
        let shape =
            Shape { connections: AT_ONCE, depth: 1, duration: trial.duration, reconnects: true, ..Shape::default() };
        match self.transport {
            _ if contender.name == FLOOR => {
                load::run(&Shape { ports: vec![contender.port], ..shape }, visits, &load::NEVER)
            }
            Transport::Tcp => {
                let tls = Some(Arc::new(self.hello.tcp_config(self.resumes)?));
                load::run(&Shape { ports: vec![port], tls, ..shape }, http2::Streams::new(visits), &load::NEVER)
            }
            #[cfg(feature = "http3")]
            Transport::Quic => quic::Visitors::new(self.hello)?.run(
                port,
                quic::Arrivals::AtOnce(AT_ONCE),
                self.resumes,
                trial.duration,
                &mut { visits },
            ),
        }
    }

    /// Measures a first visit and a return visit. For each, returns its round trips, its bytes to the server, and those
    /// from it.
    fn trace(self, contender: &Contender<'_>, servers: &Servers<'_>) -> Result<Vec<String>> {
        let (port, trial) = (contender.port + TLS_ABOVE, Trial { seed: 0, duration: Duration::ZERO });
        let cells = |take_bytes: &dyn Fn() -> [usize; 2], seconds: f64| {
            // Some bytes are still on their way.
            std::thread::sleep(2 * ROUND_TRIP);
            let [sent, received] = take_bytes();
            [format!("{:.0}", seconds / ROUND_TRIP.as_secs_f64()), format!("{sent}; {received}")]
        };
        let both: Result<Vec<_>> = match self.transport {
            Transport::Tcp => {
                let relay = Relay::to((Ipv4Addr::LOCALHOST, port).into());
                relay.delay(ROUND_TRIP);
                let tls = Some(Arc::new(self.hello.tcp_config(true)?));
                let shape = Shape {
                    ports: vec![relay.port()],
                    connections: 1,
                    depth: 1,
                    duration: ROUND_TRIP / 2,
                    tls,
                    ..Shape::default()
                };
                let visit = |_| {
                    let began = Instant::now();
                    load::run(&shape, http2::Streams::new(servers.visits(contender, trial)), &load::NEVER)?;
                    Ok(cells(&|| relay.take_bytes(), (began.elapsed() + ROUND_TRIP).as_secs_f64()))
                };
                (0..2).map(visit).collect()
            }
            #[cfg(feature = "http3")]
            Transport::Quic => {
                let (relay, mut visitors) = (UdpRelay::to(port)?, quic::Visitors::new(self.hello)?);
                let visit = |_| {
                    let outcome = visitors.run(
                        relay.port,
                        quic::Arrivals::One,
                        true,
                        trial.duration,
                        &mut servers.visits(contender, trial),
                    )?;
                    Ok(cells(&|| relay.take_bytes(), crate::report::milliseconds(&outcome.latencies, 0.5) / 1e3))
                };
                (0..2).map(visit).collect()
            }
        };
        Ok(both?.concat())
    }
}

#[cfg(feature = "http3")]
fn count_retries(servers: &Servers<'_>) -> Result<()> {
    const TITLE: &str = "Retries for a crowd that is 100 ms away";
    let (contest, mut rows) = (servers.among(&["Carom", OTHER]), Vec::new());
    for (index, (contender, _)) in contest.entrants.iter().enumerate().filter(|_| servers.options.wants(TITLE)) {
        let Some((control, port)) = contender.counted_by else { continue };
        let retries = || control.http.metric(port, "carom_quic_retries_total");
        let before = retries()?;
        let sample = contest.measure(index, 0, Duration::from_secs(5), |contender, trial| {
            let (relay, arrivals) = (UdpRelay::to(contender.port + TLS_ABOVE)?, quic::Arrivals::PerSecond(2000.0));
            quic::Visitors::new(Hello::Phone)?.run(
                relay.port,
                arrivals,
                false,
                trial.duration,
                &mut servers.visits(contender, trial),
            )
        })?;
        let figures = [sample.per_second, (retries()? - before) as f64, sample.p50_ms, sample.p99_ms];
        rows.push([contender.name.into()].into_iter().chain(figures.map(|figure| format!("{figure:.0}"))).collect());
    }
    if !rows.is_empty() {
        print_table(TITLE, &["Server", "Visits/s", "Retries", "p50, ms", "p99, ms"], &rows);
    }
    Ok(())
}

fn count_round_trips(servers: &Servers<'_>) -> Result<()> {
    const TITLE: &str = "Round trips to the redirect, and bytes sent and received";
    if !servers.options.wants(TITLE) {
        return Ok(());
    }
    let mut rows = Vec::new();
    for &(transport, name, hellos, nginx) in KINDS {
        for &hello in hellos {
            for (contender, _) in servers.among(&["Carom", nginx, OTHER]).entrants {
                let start = vec![format!("{} over {name}", hello.name()), contender.name.into()];
                rows.push([start, Visit { transport, hello, resumes: true }.trace(contender, servers)?].concat());
            }
        }
    }
    print_table(TITLE, &["Client", "Server", "First visit", "Bytes", "Return", "Bytes"], &rows);
    Ok(())
}
