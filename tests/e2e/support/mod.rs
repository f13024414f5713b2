//! Starts Carom, and talks to it as its users do.

mod clicks;
mod http;
pub mod http2;
#[cfg(feature = "http3")]
pub mod http3;
pub mod kafka;
mod person;
mod process;
mod proxy;
mod receiver;
mod tls;
mod visitor;

use std::path::Path;
use std::time::{Duration, Instant};

pub use carom_testing::{Engine, Relay};
pub use clicks::{PHONE, logged_click};
pub use http::{BROWSER, Client, Reply, get, request};
pub use person::{PASSWORD, Person};
pub use process::{BINARY, Carom, KEY, Output, TOKEN, carom, command, free_port};
pub use proxy::Proxy;
pub use receiver::{Call, Receiver};
pub use serde_json::{Value, json};
#[cfg(feature = "http3")]
pub use tls::chromium_trust;
pub use tls::{AUTHORITY, Tls, secure_options};
pub use visitor::{PROTOCOLS, Visitor};

/// Long enough for a slow machine. Only a failing test waits it out.
pub const PATIENCE: Duration = Duration::from_secs(40);

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Runs `work` on `count` threads that start together.
pub fn race<T: Send>(count: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let (start, work) = (&std::sync::Barrier::new(count), &work);
    std::thread::scope(|scope| {
        let racers: Vec<_> = (0..count).map(|index| scope.spawn(move || (start.wait(), work(index)).1)).collect();
        racers.into_iter().map(|racer| racer.join().unwrap()).collect()
    })
}

/// Repeats `background` on four threads for as long as `work` runs, and gives how often that was.
pub fn during(background: impl Fn() + Sync, work: impl FnOnce()) -> usize {
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let repeat = || std::iter::repeat_with(|| (!done.load(SeqCst)).then(&background)).map_while(|ran| ran).count();
        let threads = [(); 4].map(|()| scope.spawn(repeat));
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        done.store(true, SeqCst);
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        threads.into_iter().map(|thread| thread.join().unwrap()).sum()
    })
}

/// Passes `possible` on. What a machine cannot do fails under CI, and is skipped aloud elsewhere.
pub fn is_possible(possible: bool, otherwise: &str) -> bool {
    if !possible {
        assert!(std::env::var_os("CI").is_none(), "{otherwise}");
        // Not `eprintln!`, which the test runner would swallow.
        std::io::Write::write_all(&mut std::io::stderr(), format!("SKIPPED: {otherwise}\n").as_bytes()).unwrap();
    }
    possible
}

/// Builds a snapshot from CSV text.
pub fn build_snapshot(path: &Path, csv: &str) {
    let source = path.with_extension("csv");
    std::fs::write(&source, csv).unwrap();
    carom(&["snapshot", "build", "--from", source.to_str().unwrap(), "--output", path.to_str().unwrap()]).expect(0);
}

/// Runs another program that the tests need. `make test` installs them.
pub fn tool(program: &str, arguments: &[&str]) -> std::process::Command {
    let mut command = std::process::Command::new(program);
    command.args(arguments).env("PATH", format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap()));
    command
}

/// Where `make test` has installed something.
pub fn installed(name: &str) -> String {
    let cache = std::env::var("XDG_CACHE_HOME").unwrap_or(format!("{}/.cache", std::env::var("HOME").unwrap()));
    format!("{cache}/carom/{name}")
}

/// Runs a script with the packages that `make test` has installed.
pub fn python(script: &str) -> std::process::Command {
    let mut command = tool("python3", &["-c", script]);
    command.env("PYTHONPATH", installed("python"));
    command
}

#[track_caller]
pub fn run_tool(command: &mut std::process::Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}; `make test` installs it"));
    let text = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(output.status.success(), "{command:?}: {text}{}", String::from_utf8_lossy(&output.stderr));
    text
}

/// A list of names and counts, as `a=2 b=1`.
pub fn listed(list: &Value) -> String {
    let pair = |item: &Value| {
        let name = ["code", "name", "start"].iter().find_map(|field| item[field].as_str()).unwrap();
        format!("{name}={}", item.get("clicks").unwrap_or(&item["requests"]))
    };
    list.as_array().unwrap().iter().map(pair).collect::<Vec<_>>().join(" ")
}

pub fn geoip(layout: impl Fn(&str) -> Value, ranges: &[(&str, &str)]) -> Vec<u8> {
    let mut writer = mmdb_writer::Writer::new("Test-Country");
    for (range, country) in ranges {
        writer.insert(range.parse::<ipnet::IpNet>().unwrap(), &layout(country)).unwrap();
    }
    writer.to_bytes().unwrap()
}
