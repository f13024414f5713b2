//! Measures Carom beside its peers, on loopback. `docs/performance.md` gives the method and the results.

mod blocklist;
mod bulk;
mod carom;
mod clicks;
mod contest;
mod creates;
mod distance;
mod engines;
mod faults;
mod first_visit;
mod fleet;
mod floor;
mod followers;
mod http2;
#[cfg(feature = "http3")]
mod http3;
mod huge;
mod large;
mod links;
mod load;
mod look_ups;
mod pacer;
mod peers;
mod plot;
mod process;
mod processors;
mod protocols;
mod redirects;
mod report;
mod rows;
mod soak;
mod standings;
mod stock;
mod targets;
mod traffic;
mod transport;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

#[derive(Parser)]
struct Options {
    /// What to measure
    #[arg(default_values = ["stock", "first-visits", "redirects", "protocols", "plot", "huge", "creates", "bulk", "fleet", "followers", "look-ups", "blocklist", "clicks", "stats", "rows", "import", "large", "postgres", "distance", "faults", "clickhouse"])]
    runs: Vec<Run>,
    /// A release build of Carom
    #[arg(long, default_value = "target/release/carom")]
    carom: PathBuf,
    /// Holds the links, which are kept for the next run, and the peers' configuration
    #[arg(long, default_value = "target/perf")]
    directory: PathBuf,
    #[arg(long, default_value_t = 1_000_000)]
    links: usize,
    /// The many links of `huge`, which needs 310 bytes of disk and 200 of memory for each
    #[arg(long, default_value_t = 100_000_000)]
    huge_links: u64,
    /// The clicks of `rows`, each of which needs 20 bytes of disk
    #[arg(long, default_value_t = 100_000_000)]
    rows: u64,
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u32).range(1..=100))]
    rounds: u32,
    /// The length of one round for one server
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u64).range(1..=60))]
    seconds: u64,
    /// Contests have this many times the rounds, each as much shorter, since a machine's speed drifts within seconds
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..=30))]
    slices: u32,
    /// How long the sink is kept at ten billion clicks a day. From 18 on, that includes rolling up a quarter of an hour
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u64).range(1..=1440))]
    sink_minutes: u64,
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u64).range(3..=1440))]
    soak_minutes: u64,
    /// How many faults `faults` injects on each database
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    faults: u32,
    /// Repeats the order of an earlier run's faults [default: a random one]
    #[arg(long)]
    seed: Option<u64>,
    /// A Debian 13 with nginx, made by `debootstrap --variant=minbase --include=nginx trixie DIR`, for HTTP/3
    #[arg(long, value_name = "DIR")]
    debian13: Option<PathBuf>,
    /// Cores for each server in `redirects`, `protocols` and `huge`. The load takes as many again
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=256))]
    cores: u16,
    /// Another build of Carom, to run beside the first in `redirects` and `protocols`
    #[arg(long, value_name = "BINARY")]
    against: Option<PathBuf>,
    /// Only the contests, and the tables of `distance` and `faults`, whose titles hold this text
    #[arg(long, value_name = "TEXT")]
    only: Option<String>,
    /// Give the servers an RSA key in place of one on P-256
    #[arg(long)]
    rsa: bool,
    /// Have the floor do this client's key exchange for each connection, and sign with this key
    #[arg(long, hide = true)]
    floor_hello: Option<first_visit::Hello>,
    #[arg(long, hide = true)]
    floor_key: Option<PathBuf>,
    /// The first of sixty ports on 127.0.0.1
    #[arg(long, default_value_t = 19_080)]
    port: u16,
}

impl Options {
    fn wants(&self, title: &str) -> bool {
        self.only.as_ref().is_none_or(|only| title.contains(only))
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum Run {
    Stock,
    FirstVisits,
    Redirects,
    Protocols,
    Plot,
    Huge,
    Creates,
    Bulk,
    Fleet,
    Followers,
    LookUps,
    Blocklist,
    Clicks,
    Stats,
    Rows,
    Import,
    Large,
    Postgres,
    Distance,
    Faults,
    Clickhouse,
    Soak,
    /// Be the floor server
    #[value(hide = true)]
    Floor,
}

fn main() -> Result<()> {
    let mut options = Options::parse();
    if let [Run::Floor] = options.runs[..] {
        let handshake =
            options.floor_hello.map(|hello| first_visit::Cryptography::new(hello, options.floor_key.as_deref()));
        return floor::serve(options.port, options.cores, handshake.transpose()?.as_ref());
    }
    ensure!(!cfg!(debug_assertions), "measure with a release build: `make perf`");
    if std::thread::available_parallelism()?.get() < 2 * usize::from(options.cores) {
        println!("This machine has fewer than {} cores, so the load takes time from the servers.", 2 * options.cores);
    }
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    std::fs::create_dir_all(&options.directory)?;
    (options.carom, options.directory) = (options.carom.canonicalize()?, options.directory.canonicalize()?);
    report::print_machine()?;
    for run in &options.runs {
        match run {
            Run::Stock => stock::run(&options)?,
            Run::FirstVisits => first_visit::run(&options)?,
            Run::Redirects => redirects::run(&options)?,
            Run::Protocols => protocols::run(&options)?,
            Run::Creates => creates::run(&options)?,
            Run::Bulk => bulk::run(&options)?,
            Run::Followers => followers::run(&options)?,
            Run::LookUps => look_ups::run(&options)?,
            Run::Fleet => fleet::run(&options)?,
            Run::Blocklist => blocklist::run(&options)?,
            Run::Clicks => clicks::run(&options)?,
            Run::Stats => clicks::run_reports(&options)?,
            Run::Rows => rows::run(&options)?,
            Run::Import => large::run_imports(&options)?,
            Run::Large => large::run_store(&options)?,
            Run::Postgres => engines::run_postgres(&options)?,
            Run::Distance => distance::run(&options)?,
            Run::Faults => faults::run(&options)?,
            Run::Clickhouse => engines::run_clickhouse(&options)?,
            Run::Plot => plot::run(&options)?,
            Run::Huge => huge::run(&options)?,
            Run::Soak => soak::run(&options)?,
            Run::Floor => {}
        }
    }
    Ok(())
}
