//! Measures the time from adding a host to a large blocklist until its links have stopped on three edges.

use std::collections::BTreeMap;
use std::io::Write;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::Options;
use crate::carom::{BLOCKLIST_ENTRIES, Control};
use crate::links::Links;
use crate::process::{Server, wait_for};
use crate::report::{print_table, spread};

const EDGES: u16 = 3;

/// How many links lead to each host that is listed.
const LINKS_TO_HOST: Range<usize> = 200..1000;

pub fn run(options: &Options) -> Result<()> {
    let links = Links::prepare(options, options.links)?;
    let hosts = hosts_to_list(&links);
    ensure!(!hosts.is_empty(), "no host has {} links or more: raise --links", LINKS_TO_HOST.start);
    let scratch = links.scratch()?;
    let control = Control::start(options, &scratch.join("control"), "")?;
    let (ports, mut edges): (Vec<u16>, _) = ((1..=EDGES).map(|index| options.port + index).collect(), Vec::new());
    for &port in &ports {
        let command =
            control.edge_command(&scratch.join(port.to_string()), &format!("edge-{port}"), port, port + EDGES);
        edges.push(Server::start(&command, &options.directory.join(format!("{port}.log")))?);
        let is_ready = || Ok(control.http.send("GET", port + EDGES, "/readyz", String::new())?.status() == 200);
        wait_for("an edge", Duration::from_millis(20), is_ready)?;
    }
    let all_answer = |code: &str, status: u16| -> Result<bool> {
        let answers =
            |port: &u16| Ok(control.http.send("HEAD", *port, &format!("/{code}"), String::new())?.status() == status);
        Ok(ports.iter().map(answers).collect::<Result<Vec<bool>>>()?.iter().all(|&it_does| it_does))
    };

    let (mut seconds, mut counts) = (Vec::new(), Vec::new());
    for (host, codes) in hosts.into_iter().take(options.rounds as usize) {
        ensure!(all_answer(codes[0], 302)?, "a link had stopped before its host was listed");
        let before = control.fleet()?["sequence"].as_u64().unwrap_or_default();
        std::thread::sleep(Duration::from_secs(3));

        let began = Instant::now();
        writeln!(std::fs::File::options().append(true).open(&control.blocklist)?, "0.0.0.0 {host}")?;
        let has_all = |edge: &Value| edge["sequence"].as_u64() >= Some(before + codes.len() as u64);
        wait_for("the blocks", Duration::from_millis(20), || {
            Ok(control.fleet()?["edges"].as_array().is_some_and(|edges| edges.iter().all(has_all)))
        })?;
        seconds.push(began.elapsed().as_secs_f64());
        counts.push(codes.len() as f64);
        for code in codes {
            ensure!(all_answer(code, 403)?, "{code} still redirects");
        }
        let refused = control.http.send("POST", control.port, "/v1/links", json!({ "url": host }).to_string())?;
        ensure!(refused.status() == 422, "a new link to {host} was not refused");
    }
    print_table(
        &format!("A host joins a blocklist of {BLOCKLIST_ENTRIES}, with {} links stored", options.links),
        &["Links to that host", "Until all have stopped on three edges, s"],
        &[vec![spread(counts, 0), spread(seconds, 2)]],
    );
    Ok(())
}

/// Returns hosts with the codes of their links. An entry also covers subdomains, and these hosts have none.
fn hosts_to_list(links: &Links) -> BTreeMap<&str, Vec<&str>> {
    let mut hosts = BTreeMap::<_, Vec<_>>::new();
    for (code, url) in &links.all {
        hosts.entry(url.split('/').nth(2).unwrap_or_default()).or_default().push(code.as_str());
    }
    hosts.retain(|host, codes| host.starts_with("www.") && LINKS_TO_HOST.contains(&codes.len()));
    hosts
}
