//! What a long tail of visits to 20 edges with a hot set costs the store, with and without Redis.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use carom_testing::Engine;
use serde_json::{Value, json};

use crate::Options;
use crate::carom::{Control, Http};
use crate::links::remove;
use crate::process::{Server, wait_for};
use crate::report::{print_table, spread};

const EDGES: u16 = 20;
const CONTROL_PLANES: u16 = 2;
const LINKS: usize = 100_000;
const VISITS: usize = 100_000;
const VISITORS: usize = 16;
/// It holds about one link in a hundred.
const SNAPSHOT_BUDGET: &str = "64KiB";
/// The edges' ports follow those that other runs use.
const FIRST_EDGE_PORT: u16 = 20;

pub fn run(options: &Options) -> Result<()> {
    let (data, postgres, redis) =
        (options.directory.join("look-ups"), Engine::start("postgres"), Engine::start("redis"));
    let store = format!("--store {} --snapshot-budget {SNAPSHOT_BUDGET} --snapshot-interval 1d", postgres.url());
    remove(&data)?;
    let codes = make_links(&Control::start_at(options.port, options, &data.join("maker"), "", &store)?)?;
    let mut counts = [Vec::new(), Vec::new()];
    for round in 0..options.rounds {
        // Each round has a database of Redis to itself, and so starts with nothing cached.
        let cache = format!("--cache {}/{}", redis.url(), round % 16);
        for (flags, counts) in [store.clone(), format!("{store} {cache}")].iter().zip(&mut counts) {
            remove(&data)?;
            counts.push(visit_a_new_fleet(options, &data, flags, &codes, round.into())?);
        }
    }
    let row = |(name, counts): (&str, &Vec<[u64; 2]>)| {
        let column = |pick: fn(&[u64; 2]) -> u64| spread(counts.iter().map(|count| pick(count) as f64), 0);
        vec![name.into(), column(|[store, cache]| store + cache), column(|[store, _]| *store)]
    };
    let rows: Vec<_> = ["Without", "With Redis"].into_iter().zip(&counts).map(row).collect();
    let title = format!("{VISITS} visits to {LINKS} links, over {EDGES} edges");
    print_table(&title, &["Cache", "Look-ups by edges", "Of those, reads of the store"], &rows);
    remove(&data)
}

/// Returns their codes, oldest first. The snapshot has the newest.
fn make_links(control: &Control) -> Result<Vec<String>> {
    let mut codes = Vec::new();
    while codes.len() < LINKS {
        let links: Vec<_> = (codes.len()..).take(5000).map(|number| json!({ "url": target(number) })).collect();
        let reply = control.call("POST", "/v1/batch", &json!({ "links": links }))?.into_body();
        for result in reply["results"].as_array().context("a batch has no results")? {
            codes.push(result["link"]["code"].as_str().context("a link was refused")?.to_owned());
        }
    }
    control.call("POST", "/v1/snapshots", &Value::Null).map(|_| codes)
}

fn target(number: usize) -> String {
    format!("https://example.com/articles/{number}")
}

/// Returns the look-ups that the store has answered, and those that the cache has.
fn visit_a_new_fleet(options: &Options, data: &Path, flags: &str, codes: &[String], seed: u64) -> Result<[u64; 2]> {
    let start =
        |plane| Control::start_at(options.port + plane, options, &data.join(format!("control-{plane}")), "", flags);
    let controls = (0..CONTROL_PLANES).map(start).collect::<Result<Vec<_>>>()?;
    let port_of = |edge: u16| options.port + FIRST_EDGE_PORT + 2 * edge;
    let mut edges = Vec::new();
    for edge in 0..EDGES {
        let (name, control) = (format!("edge-{edge}"), &controls[usize::from(edge % CONTROL_PLANES)]);
        let command = control.edge_command(&data.join(&name), &name, port_of(edge), port_of(edge) + 1);
        edges.push(Server::start(&command, &options.directory.join("edge.log"))?);
        let is_ready = || Ok(control.http.send("GET", port_of(edge) + 1, "/readyz", String::new())?.status() == 200);
        wait_for("an edge", Duration::from_millis(20), is_ready)?;
    }
    let visitor = |visitor: usize| {
        let (http, mut rng) = (Http::default(), fastrand::Rng::with_seed(seed * VISITORS as u64 + visitor as u64));
        (0..VISITS / VISITORS).try_for_each(|_| {
            // Zipf's law: the link of rank N, counted from the newest, gets one N-th of the first one's visits.
            let number = LINKS - (LINKS as f64).powf(rng.f64()) as usize;
            let reply = http.send("GET", port_of(rng.u16(..EDGES)), &format!("/{}", codes[number]), String::new())?;
            ensure!(
                reply.headers().get("location").is_some_and(|location| *location == target(number)),
                "a wrong reply"
            );
            Ok(())
        })
    };
    std::thread::scope(|scope| {
        let visitors: Vec<_> = (0..VISITORS).map(|number| scope.spawn(move || visitor(number))).collect();
        visitors.into_iter().try_for_each(|visitor| visitor.join().expect("a visitor does not panic"))
    })?;
    let sum = |name: &str| controls.iter().map(|control| control.http.metric(control.port, name)).sum::<Result<u64>>();
    wait_for("the clicks", Duration::from_millis(100), || Ok(sum("carom_clicks_counted_total")? == VISITS as u64))?;
    let counts = [sum("carom_look_ups_total{source=\"store\"}")?, sum("carom_look_ups_total{source=\"cache\"}")?];
    drop(edges);
    (0..EDGES)
        .try_for_each(|edge| controls[0].call("DELETE", &format!("/v1/fleet/edge-{edge}"), &Value::Null).map(drop))?;
    Ok(counts)
}
