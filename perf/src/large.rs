//! A large store: importing into it, listing and searching it, and making links in it.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::Options;
use crate::carom::{Control, KEY};
use crate::links::remove;
use crate::process::Server;
use crate::report::{print_table, spread};

const ROUNDS: usize = 21;

/// The row that a search for rare words must find. No other row has its words, and it is among the oldest.
const NEEDLE: usize = 1234;

/// Writes a file of links with random codes of 7 characters, dates in no order, a title on every row, and a tag on
/// every third.
fn write_file(path: &Path, rows: usize) -> Result<()> {
    let (mut file, mut rng) = (BufWriter::new(File::create(path)?), fastrand::Rng::with_seed(3));
    writeln!(file, "code,url,title,tags,created_at,clicks")?;
    for row in 0..rows {
        // An odd multiplier keeps the codes distinct.
        let (number, url) = ((row as u64).wrapping_mul(0x9e37_79b9_7f4b) % (1 << 35), article(&mut rng));
        let code: String = (0..7)
            .map(|place| char::from(b"0123456789abcdefghijkKLMNOPQRSTU"[(number >> (5 * place) & 31) as usize]))
            .collect();
        let (title, tag) = (
            url.split(['/', '?']).nth(4).unwrap_or_default().replace('-', " "),
            ["", "", &format!("campaign-{}", row % 200)][row % 3].to_owned(),
        );
        match row {
            NEEDLE => {
                writeln!(file, "00needle,https://haystack.example/thimble,Grandmother's quilt,rare,2015-01-01,1")?
            }
            _ => writeln!(
                file,
                "{code},{url},{title},{tag},20{}-0{}-1{}T09:30:00Z,{}",
                rng.u8(16..26),
                rng.u8(1..10),
                rng.u8(..10),
                rng.u16(..500)
            )?,
        }
    }
    Ok(file.flush()?)
}

/// Imports a file. Returns the seconds that it took, and the control plane's peak memory in MB.
fn import(options: &Options, control: &Control, file: &Path, expected: &str) -> Result<(f64, f64)> {
    let began = Instant::now();
    let output = Command::new(&options.carom)
        .arg("import")
        .arg(file)
        .args(["--api-key", KEY, "--server", &format!("http://127.0.0.1:{}", control.port)])
        .output()?;
    let (seconds, said) = (began.elapsed().as_secs_f64(), String::from_utf8_lossy(&output.stderr));
    ensure!(output.status.success() && said.contains(expected), "{said}");
    Ok((seconds, control.server.peak_bytes()? / 1e6))
}

pub fn run_imports(options: &Options) -> Result<()> {
    let (data, file, mut table) = (options.directory.join("import"), options.directory.join("import.csv"), Vec::new());
    for rows in [options.links / 4, options.links] {
        write_file(&file, rows)?;
        let mut rounds = Vec::new();
        for _ in 0..options.rounds.min(5) {
            remove(&data)?;
            let control = Control::start(options, &data.join("control"), "")?;
            let _edge = Server::start(
                &control.edge_command(&data.join("edge"), "perf", options.port + 1, options.port + 2),
                &options.directory.join("edge.log"),
            )?;
            rustix::fs::sync();
            let first = import(options, &control, &file, &format!("{rows} links were created"))?;
            ensure!(
                control.http.send("HEAD", options.port + 1, "/00needle", String::new())?.status() != 404,
                "an imported link is unknown"
            );
            rounds.push((first, import(options, &control, &file, &format!("{rows} left as they are"))?.0));
        }
        let column = |of: fn(&((f64, f64), f64)) -> f64, decimals| spread(rounds.iter().map(of), decimals);
        table.push(vec![
            rows.to_string(),
            column(|round| round.0.0, 1),
            column(|round| round.0.1, 0),
            column(|round| round.1, 1),
        ]);
    }
    print_table(
        "Importing a CSV file",
        &["Rows", "Import, s", "Peak memory of the control plane, MB", "A second run, s"],
        &table,
    );
    remove(&data)
}

pub fn run_store(options: &Options) -> Result<()> {
    let (rows, data, file) = (10 * options.links, options.directory.join("large"), options.directory.join("large.csv"));
    remove(&data)?;
    write_file(&file, rows)?;
    let control = Control::start(options, &data.join("control"), "")?;
    let (seconds, peak) = import(options, &control, &file, &format!("{rows} links were created"))?;
    println!("\nImporting {rows} rows took {seconds:.0} s, and at most {peak:.0} MB.");
    std::fs::remove_file(file)?;
    let mut busy = 0.0;
    // Wait until the words are indexed and the snapshot is built.
    while control.server.cpu_seconds() - std::mem::replace(&mut busy, control.server.cpu_seconds()) > 0.3 {
        std::thread::sleep(Duration::from_secs(3));
    }

    let cursor = |id: usize| format!("cursor={id:x}");
    let questions = [
        ("The first page", String::new(), 50),
        ("A page in the middle", cursor(rows / 2), 50),
        ("The last page", cursor(30), 29),
        ("A common tag, in the middle", format!("tag=campaign-7&{}", cursor(rows / 2)), 50),
        ("A tag that one link has", "tag=rare".into(), 1),
        ("A status that no link has", "status=blocked".into(), 0),
        ("A common word", "q=garden".into(), 50),
        ("Three common words, and a tag", "q=garden+camera+housing&tag=campaign-7".into(), 50),
        ("One old link's code", "q=00needle".into(), 1),
        ("A word of its title", "q=quilt".into(), 1),
        ("A word of its target", "q=thimble".into(), 1),
        ("A word that no link has", "q=12unheard".into(), 0),
    ];
    let mut times = vec![Vec::new(); questions.len()];
    for ((name, query, expected), at) in (0..ROUNDS).flat_map(|_| questions.iter().zip(0..)) {
        let began = Instant::now();
        let page = control.call("GET", &format!("/v1/links?{query}"), &Value::Null)?.into_body();
        times[at].push(began.elapsed().as_secs_f64() * 1e3);
        ensure!(
            page["links"].as_array().map(Vec::len) == Some(*expected),
            "{name}: the page has another number of links"
        );
    }
    let table: Vec<_> =
        questions.iter().zip(times).map(|(question, times)| vec![question.0.into(), spread(times, 1)]).collect();
    print_table(&format!("Listing and searching {rows} links"), &["", "ms"], &table);
    crate::creates::measure(options, &control, &data, None, rows)?;
    drop(control);
    remove(&data)
}

/// Returns an address of about 90 bytes. It is made from few words, so that searches have common ones to find.
fn article(rng: &mut fastrand::Rng) -> String {
    const WORDS: &str = "spring sale guide review kitchen travel budget report garden launch winter update music health \
        market design school energy camera recipe league housing science weekend";
    let words: Vec<&str> = WORDS.split(' ').collect();
    let word = |rng: &mut fastrand::Rng| words[rng.usize(..words.len())];
    let subdomain = ["www.", "", "shop.", "news."][rng.usize(..4)];
    let mut url = format!("https://{subdomain}{}{}.example/{}/", word(rng), word(rng), word(rng));
    for _ in 0..rng.usize(1..6) {
        url = url + word(rng) + "-";
    }
    url += &rng.u32(..).to_string();
    if rng.u8(..3) == 0 {
        url += &format!("?utm_source={}&utm_medium=social&utm_campaign={}", word(rng), word(rng));
    }
    url
}
