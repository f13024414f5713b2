//! A hundred million links beside one million: the build, the size, the restart, and the rate with uniform keys.
//!
//! The store would take half an hour to import that many. So each file is built from a CSV, and a control plane with an
//! empty store offers it as its own. The edges work as ever, and must deliver every click. The control plane then
//! discards them, as it does not know their links.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use carom_snapshot::{Summary, give_lineage};

use crate::Options;
use crate::carom::Control;
use crate::contest::{Contender, Contest};
use crate::links::{DRAWS, Links, remove};
use crate::load::{self, Shape, Visits};
use crate::process::{Server, words};
use crate::redirects::CONNECTIONS;
use crate::report::{print_table, spread};
use crate::targets::target;

const FLAGS: &str = "--snapshot-budget 1024GiB --snapshot-interval 24h";

/// One size of file, and what serves it.
struct Side {
    name: &'static str,
    port: u16,
    links: Arc<Links>,
    control: Control,
    file: PathBuf,
    row: Vec<String>,
}

pub fn run(options: &Options) -> Result<()> {
    let sides = [
        Side::new(options, "many links", options.huge_links, options.port)?,
        Side::new(options, "few links", options.links as u64, options.port + 10)?,
    ];
    let contenders = sides.each_ref().map(|side| {
        Contender::edge(options, side.name, side.port + 1, &side.control, &side.links.directory.join("scratch"))
    });
    let (mut servers, mut rows) = (Vec::new(), Vec::new());
    for (side, contender) in sides.iter().zip(&contenders) {
        let start = |contender: &Contender<'_>| contender.start(&side.links, &options.directory);
        let text =
            format!("{{}} edge --snapshot {{}} --threads {} --listen 127.0.0.1:{}", options.cores, side.port + 3);
        let standalone = Contender::new(options, side.name, side.port + 3, words(&text, &[&options.carom, &side.file]));
        let copying_ms = (0..3).map(|_| Ok(start(&standalone)?.1)).collect::<Result<Vec<_>>>()?;
        let first_ms = start(contender)?.1;
        let restarts_ms = (0..3).map(|_| Ok(start(contender)?.1)).collect::<Result<Vec<_>>>()?;
        servers.push(start(contender)?.0);
        rows.push(
            [side.row.clone(), vec![format!("{first_ms:.0}"), spread(restarts_ms, 0), spread(copying_ms, 0)]].concat(),
        );
    }
    let headings = [
        "Links",
        "Build, s",
        "Its peak memory, MB",
        "File, MB",
        "Codes and targets = 1",
        "First start, ms",
        "Restart, ms",
        "With `--snapshot FILE`, ms",
    ];
    print_table("Many links", &headings, &rows);

    Contest { options, entrants: contenders.iter().zip(&servers).collect() }.compare(
        "Uniform keys, keep-alive",
        |contender, trial| {
            let side = sides.iter().find(|side| side.name == contender.name).context("no such side")?;
            let shape = Shape {
                ports: vec![contender.port],
                connections: CONNECTIONS,
                depth: 1,
                duration: trial.duration,
                ..Shape::default()
            };
            load::run(&shape, Visits::new(side.links.clone(), trial.seed, None), &load::NEVER)
        },
    )
}

impl Side {
    fn new(options: &Options, name: &'static str, count: u64, port: u16) -> Result<Self> {
        let directory = options.directory.join(format!("{count}-rows"));
        let (table, scratch) = (directory.join("links.csv"), directory.join("scratch"));
        remove(&scratch)?;
        fs::create_dir_all(&scratch)?;
        if !table.exists() {
            eprintln!("Writing {count} rows.");
            write_table(&scratch.join("links.csv"), count)?;
            fs::rename(scratch.join("links.csv"), &table)?;
        }
        eprintln!("Building a snapshot of {count} links.");
        let built = scratch.join("built.snapshot");
        let command = words("{} snapshot build --from {} --output {}", &[&options.carom, &table, &built]);
        let (seconds, peak_bytes) = Server::start(&command, &options.directory.join("build.log"))?.finish()?;
        let summary = Summary::read(&built)?;
        ensure!(summary.links == count, "the snapshot has {} links", summary.links);
        let row = vec![
            count.to_string(),
            format!("{seconds:.1}"),
            format!("{:.0}", peak_bytes / 1e6),
            format!("{:.0}", summary.size_bytes as f64 / 1e6),
            format!("{:.3}", summary.size_bytes as f64 / summary.content_bytes as f64),
        ];

        let data = scratch.join("control");
        let start = || Control::start_beside_load(port, options, &data, FLAGS);
        let own = start()?.snapshot_file(&data)?;
        let file = own.with_file_name(format!("{:016x}.snapshot", give_lineage(&built, Summary::read(&own)?.lineage)?));
        fs::remove_file(own)?;
        fs::rename(built, &file)?;
        let mut rng = fastrand::Rng::with_seed(5);
        let links = Links::in_turn((0..DRAWS).map(|_| link(rng.u64(..count))).collect(), directory);
        let mut control = start()?;
        control.click_metric = "carom_clicks_discarded_total";
        Ok(Self { name, port, links: Arc::new(links), control, file, row })
    }
}

/// Returns the code and the target of link `number`. They are computed from the number, so that the load generator
/// needs no table.
fn link(number: u64) -> (String, String) {
    const DIGITS: &[u8; 62] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    // An odd multiplier keeps the codes distinct, and 2^41 is below 62^7.
    let mixed = number.wrapping_mul(0x9e37_79b9_7f4a_7c15) % (1 << 41);
    let code = (0..7).map(|place| char::from(DIGITS[(mixed / 62_u64.pow(place) % 62) as usize])).collect();
    (code, target(&mut fastrand::Rng::with_seed(mixed)))
}

fn write_table(path: &Path, count: u64) -> Result<()> {
    let mut file = BufWriter::with_capacity(1 << 20, File::create(path)?);
    writeln!(file, "code,url")?;
    (0..count).map(link).try_for_each(|(code, url)| writeln!(file, "{code},{url}"))?;
    Ok(file.into_inner()?.sync_all()?)
}
