//! Times the stages of answering a request, and the engine on two runtimes. The contenders run alternately, and medians
//! are reported.

mod http2;
mod rules;
mod runtimes;
mod stages;

use std::sync::Arc;

use carom_link::{Behaviour, Code, DomainId, KeyBuf, Record, State};
use carom_snapshot::{Builder, ImmutableFile, Lineage, Snapshot};

const LINKS: usize = 1_000_000;

struct Fixture {
    snapshot: Arc<Snapshot>,
    codes: Vec<String>,
    _directory: tempfile::TempDir,
}

fn main() {
    let fixture = Fixture::new();
    stages::run(&fixture);
    rules::run(&fixture);
    http2::run(&fixture);
    runtimes::run(&fixture);
}

impl Fixture {
    fn new() -> Self {
        let directory = tempfile::tempdir().expect("a temporary folder");
        let path = directory.path().join("snapshot");
        let mut builder = Builder::new(&path).expect("a builder");
        let mut rng = fastrand::Rng::with_seed(1);
        let codes: Vec<String> = (0..LINKS).map(|_| (0..7).map(|_| rng.alphanumeric()).collect()).collect();
        for code in &codes {
            let record = Record::encode(1, State::Active, &Behaviour::default(), &target_of(code));
            builder.add(key_of(code).as_key(), &record, 0).expect("room on the disk");
        }
        let snapshot = finish_and_map(builder, &path);
        snapshot.verify().expect("a good file");
        Self { snapshot: Arc::new(snapshot), codes, _directory: directory }
    }
}

/// Finishes the snapshot at `path` and maps it, so that look-ups read the same kind of memory as on an edge.
#[allow(unsafe_code)]
fn finish_and_map(builder: Builder, path: &std::path::Path) -> Snapshot {
    builder.finish(Lineage::default(), true, |_| {}).expect("room on the disk");
    let file = std::fs::File::open(path).expect("the file");
    // SAFETY: the file is in the benchmark's own temporary folder, and a builder replaces it only by renaming.
    Snapshot::map(&unsafe { ImmutableFile::new(file) }).expect("a good file")
}

fn key_of(code: &str) -> KeyBuf {
    KeyBuf::new(DomainId::DEFAULT, &Code::parse(code).expect("a code"), false)
}

fn target_of(code: &str) -> String {
    format!("https://www.springgarden.example/travel/kitchen-review-budget-weekend-guide-energy-{code}")
}

/// Returns the request that a browser sends for a code.
fn request_for(code: &str) -> Vec<u8> {
    let fields = include_str!("../../perf/src/browser-fields.txt");
    format!("GET /{code} HTTP/1.1\n{fields}\n").replace('\n', "\r\n").into_bytes()
}

/// A name, and a function that runs one round and returns the nanoseconds per operation.
type Contender<'a> = (&'static str, Box<dyn FnMut() -> f64 + 'a>);

fn compare(title: &str, rounds: usize, mut contenders: Vec<Contender<'_>>) {
    let mut samples = vec![Vec::new(); contenders.len()];
    for _ in 0..rounds {
        contenders.iter_mut().zip(&mut samples).for_each(|((_, round), samples)| samples.push(round()));
    }
    samples.iter_mut().for_each(|samples| samples.sort_by(f64::total_cmp));
    println!("\n| {title} | ns | Ratio to the first |\n|---|---|---|");
    for ((name, _), times) in contenders.iter().zip(&samples) {
        println!("| {name} | {:.0} | {:.2} |", times[rounds / 2], times[rounds / 2] / samples[0][rounds / 2]);
    }
}
