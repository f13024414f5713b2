//! What distance from PostgreSQL costs a control plane, and what one control plane costs another. A relay on loopback
//! stands in for the distance.

mod deployment;
mod neighbours;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use carom_testing::Engine;

use self::deployment::{Deployment, Location, ROUND_TRIP};
use crate::creates::{CONNECTIONS, Creates};
use crate::load::{self, Shape};
use crate::process::wait_for;
use crate::report::{median, print_table, quantile, spread};
use crate::{Options, fleet};

/// In each round.
const SEQUENTIAL_CREATES: usize = 9;
const REVOCATIONS: usize = 200;

/// Measures, and prints a table with the title that it is given.
type Table = fn(&Options, &Engine, &str) -> Result<()>;

pub fn run(options: &Options) -> Result<()> {
    let (postgres, away) = (Engine::start("postgres"), format!("{} ms away", ROUND_TRIP.as_millis()));
    let tables: [(String, Table); 4] = [
        (format!("Round trips for one create, with PostgreSQL {away}"), round_trips),
        ("Creating and then revoking a link beside PostgreSQL".into(), neighbours::measure),
        (format!("Creates over {CONNECTIONS} connections to each control plane, with PostgreSQL {away}"), scaling),
        ("From DELETE sent to 3/3 confirmed, on PostgreSQL".into(), revocations),
    ];
    tables
        .iter()
        .filter(|table| options.wants(&table.0))
        .try_for_each(|(title, table)| table(options, &postgres, title))
}

fn round_trips(options: &Options, postgres: &Engine, title: &str) -> Result<()> {
    let deployment = Deployment::start(options, postgres, &[Location::Far], &[])?;
    let time_one = |_| {
        let began = Instant::now();
        deployment.create(0).map(|_| began.elapsed().as_secs_f64())
    };
    let round = |_| Ok(median((0..SEQUENTIAL_CREATES).map(time_one).collect::<Result<Vec<_>>>()?));
    // Round 0 opens the connections, and is not counted.
    let rounds = (0..=options.rounds).map(round).collect::<Result<Vec<_>>>()?.split_off(1);
    let row = vec![
        spread(rounds.iter().map(|seconds| seconds * 1e3), 0),
        spread(rounds.iter().map(|seconds| seconds / ROUND_TRIP.as_secs_f64()), 2),
    ];
    print_table(title, &["Median time, ms", "Round trips"], &[row]);
    Ok(())
}

fn scaling(options: &Options, postgres: &Engine, title: &str) -> Result<()> {
    let deployment = Deployment::start(options, postgres, &[Location::Far, Location::Far], &[])?;
    let (mut head, mut rates) = (deployment.planes[0].head()?, [Vec::new(), Vec::new()]);
    // Round 0 warms up, and is not counted.
    for (round, planes) in (0..=options.rounds).flat_map(|round| [(round, 1), (round, 2)]) {
        let shape = Shape {
            ports: deployment.planes[..planes].iter().map(|plane| plane.port).collect(),
            connections: planes * CONNECTIONS,
            depth: 1,
            duration: Duration::from_secs(options.seconds),
            ..Shape::default()
        };
        let script = Creates { key: deployment.key.clone(), rng: fastrand::Rng::with_seed(head) };
        let outcome = load::run(&shape, script, &load::NEVER)?;
        head += outcome.replies;
        wait_for("a change for each 201", ROUND_TRIP, || Ok(deployment.planes[0].head()? >= head))?;
        ensure!(deployment.planes[0].head()? == head, "the store holds more than one link for each 201");
        rates[planes - 1].extend((round > 0).then_some(outcome.replies as f64 / outcome.seconds));
    }
    let row = |(name, own): (&str, &Vec<f64>)| {
        let ratios = own.iter().zip(&rates[0]).map(|(own, one)| own / one);
        vec![name.into(), spread(own.iter().copied(), 0), spread(ratios, 2)]
    };
    let rows: Vec<_> = ["One", "Two"].into_iter().zip(&rates).map(row).collect();
    print_table(title, &["Control planes", "Creates/s", "One = 1"], &rows);
    Ok(())
}

fn revocations(options: &Options, postgres: &Engine, title: &str) -> Result<()> {
    let layouts = [("All on the control plane that revokes", [0, 0, 0]), ("Spread over two control planes", [0, 1, 1])];
    let mut rounds = layouts.map(|_| Vec::new());
    for _ in 0..options.rounds {
        for ((_, edges), rounds) in layouts.iter().zip(&mut rounds) {
            let deployment = Deployment::start(options, postgres, &[Location::Near, Location::Near], edges)?;
            let revoke = |count| fleet::revoke(&deployment.planes[0], &deployment.edge_ports, count);
            // The first few warm up.
            rounds.push(revoke(10).and_then(|_| revoke(REVOCATIONS))?);
        }
    }
    let row = |((name, _), rounds): (&(&str, _), &Vec<Vec<f64>>)| {
        let cell = |fraction| spread(rounds.iter().map(|times| quantile(times.iter().copied(), fraction)), 1);
        vec![name.to_string(), cell(0.5), cell(0.99)]
    };
    print_table(title, &["Edges", "p50, ms", "p99, ms"], &layouts.iter().zip(&rounds).map(row).collect::<Vec<_>>());
    Ok(())
}
