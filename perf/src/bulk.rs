//! Writes of many links at once: batches of generated codes and of aliases, and blocking and erasing all of one owner's.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::Options;
use crate::carom::Control;
use crate::links::Links;
use crate::process::{Server, wait_for};
use crate::report::{print_table, spread};
use crate::targets::target;

const BATCH_LINKS: usize = 5000;

/// The owner of every prepared link.
const OWNER: &str = "admin";

const SHORT: &str = "short.example";
const SEVEN: &str = "seven.example";

/// Returns the fields beside the target.
type MakeLink = fn(&mut fastrand::Rng) -> Value;

pub fn run(options: &Options) -> Result<()> {
    let links = Links::prepare(options, options.links)?;
    if options.wants("Batches") {
        with_a_full_store(options, &links, |control| measure_batches(options, control))?;
    }
    let mut table = Vec::new();
    for (name, work) in [("Blocking", block as fn(&Control) -> Result<()>), ("Erasing", erase)] {
        let once = |_| {
            with_a_full_store(options, &links, |control| {
                // Each link has been made with one change, and gets one more.
                let (stored, began) = (control.head()?, Instant::now());
                work(control)?;
                ensure!(control.head()? == 2 * stored, "not every link has changed");
                control.await_edge(2 * stored)?;
                Ok(began.elapsed().as_secs_f64())
            })
        };
        if options.wants(name) {
            let seconds = (0..options.rounds.min(3)).map(once).collect::<Result<Vec<_>>>()?;
            table.push(vec![name.into(), spread(seconds, 1)]);
        }
    }
    if !table.is_empty() {
        print_table(
            &format!("All {} links of one owner, until an edge has confirmed it", options.links),
            &["", "s"],
            &table,
        );
    }
    Ok(())
}

/// Gives `work` a control plane on a fresh copy of the prepared links, with an edge that follows it.
fn with_a_full_store<T>(options: &Options, links: &Links, work: impl FnOnce(&Control) -> Result<T>) -> Result<T> {
    let scratch = links.scratch()?;
    let control = Control::start(options, &scratch.join("control"), "")?;
    let command = control.edge_command(&scratch.join("edge"), "perf", options.port + 1, options.port + 2);
    let _edge = Server::start(&command, &options.directory.join("edge.log"))?;
    control.await_edge(control.head()?)?;
    rustix::fs::sync();
    work(&control)
}

fn measure_batches(options: &Options, control: &Control) -> Result<()> {
    for (host, length) in [(SHORT, 5), (SEVEN, 7)] {
        control.call(
            "POST",
            "/v1/domains",
            &json!({ "host": host, "code_alphabet": "unambiguous", "code_length": length }),
        )?;
    }
    let kinds: [(&str, MakeLink); 6] = [
        ("Generated codes", |_| json!({})),
        ("The same, each with a reference", |rng| json!({ "metadata": { "order": rng.u64(..).to_string() } })),
        ("Generated codes of 5 unambiguous characters", |_| json!({ "domain": SHORT })),
        ("Generated codes of 7 unambiguous characters", |_| json!({ "domain": SEVEN })),
        // These could be generated codes in another letter case, which costs the most to rule out.
        (
            "Aliases of 7 letters and digits",
            |rng| json!({ "alias": (0..7).map(|_| rng.digit(36)).collect::<String>() }),
        ),
        ("Other aliases", |rng| json!({ "alias": format!("spring-sale-{}", rng.u64(..1 << 40)) })),
    ];
    let (mut rng, mut rates) = (fastrand::Rng::with_seed(5), kinds.map(|_| Vec::new()));
    // Round 0 warms up, and is not counted.
    for round in 0..=options.rounds {
        for ((_, fields), rates) in kinds.iter().zip(&mut rates) {
            let link = |_| {
                let mut link = fields(&mut rng);
                (link["url"], link["reuse"]) = (target(&mut rng).into(), false.into());
                link
            };
            let (body, began) = (json!({ "links": (0..BATCH_LINKS).map(link).collect::<Vec<_>>() }), Instant::now());
            let reply = control.call("POST", "/v1/batch", &body)?.into_body();
            let seconds = began.elapsed().as_secs_f64();
            // A random alias is a reserved or forbidden word now and then.
            let made = reply["results"].as_array().into_iter().flatten().filter(|one| one["status"] == 201).count();
            ensure!(made > BATCH_LINKS * 99 / 100, "only {made} links of a batch were made");
            rates.extend((round > 0).then_some(made as f64 / seconds));
        }
    }
    let row = |((name, _), own): (&(&str, MakeLink), &Vec<f64>)| {
        let ratios = own.iter().zip(&rates[0]).map(|(own, generated)| own / generated);
        vec![(*name).into(), spread(own.iter().copied(), 0), spread(ratios, 2)]
    };
    let table: Vec<_> = kinds.iter().zip(&rates).map(row).collect();
    print_table(&format!("Batches of {BATCH_LINKS} links"), &["", "Links/s", "Generated codes = 1"], &table);
    Ok(())
}

fn block(control: &Control) -> Result<()> {
    control.call("POST", "/v1/blocks", &json!({ "owner": OWNER, "reason": "spam" })).map(drop)
}

fn erase(control: &Control) -> Result<()> {
    // The reply is 202 while the erasure goes on, and 404 once nothing of the owner is left.
    let ask = || control.http.send("DELETE", control.port, &format!("/v1/owners/{OWNER}"), String::new());
    wait_for("the erasure", Duration::from_millis(100), || Ok(ask()?.status() == 404))?;
    let listed = control.call("GET", &format!("/v1/links?owner={OWNER}"), &Value::Null)?.into_body();
    ensure!(listed["links"] == json!([]), "the owner still has links");
    Ok(())
}
