//! Starts the real engines for tests and measurements, through `scripts/engine`. Whatever goes wrong here panics.

#![forbid(unsafe_code)]

mod clickhouse;
pub mod faults;
mod proxy;
mod relay;

use std::fs::File;
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};
use std::sync::atomic::{AtomicU16, Ordering::SeqCst};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

pub use self::clickhouse::ClickHouseCluster;
pub use self::proxy::{Fault, FaultyProxy};
pub use self::relay::{Relay, RequestFault};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/engine");
const SECURE_SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/secure-engine");
const SHOWN_LINES: usize = 15;
const PATIENCE: Duration = Duration::from_secs(90);

/// A server in a temporary folder, which is killed when this is dropped.
pub struct Engine {
    name: &'static str,
    script: &'static str,
    /// Its own, and then its peers'.
    ports: Vec<u16>,
    directory: tempfile::TempDir,
    child: Option<Child>,
}

impl Engine {
    pub fn start(name: &'static str) -> Self {
        let [engine] = Self::cluster(name);
        engine
    }

    /// With TLS and passwords. Its `url` is that of a user who has only the rights that docs/rights.md lists.
    pub fn start_secure(name: &'static str) -> Self {
        let mut engine = Self::new(name, SECURE_SCRIPT, vec![two_free_ports()]);
        engine.restart();
        engine
    }

    /// A standby of this PostgreSQL, which it then waits for at every commit.
    pub fn synchronous_standby(&self) -> Self {
        self.attach("standby")
    }

    /// PgBouncer in transaction mode, before this PostgreSQL.
    pub fn pooler(&self) -> Self {
        let mut pooler = self.attach("pgbouncer");
        // Its `url` must not lead past it.
        pooler.ports.truncate(1);
        pooler
    }

    /// The Worker on workerd, before this edge. It reports its clicks to this API. Its `url` is that of its KV.
    pub fn worker(edge_port: u16, api_port: u16) -> Self {
        let mut worker = Self::new("workerd", SCRIPT, vec![two_free_ports(), edge_port, api_port]);
        worker.restart();
        worker
    }

    fn attach(&self, name: &'static str) -> Self {
        let mut engine = Self::new(name, SCRIPT, vec![two_free_ports(), self.port()]);
        engine.restart();
        engine
    }

    fn new(name: &'static str, script: &'static str, ports: Vec<u16>) -> Self {
        Self { name, script, ports, directory: tempfile::tempdir().unwrap(), child: None }
    }

    pub fn cluster<const NODES: usize>(name: &'static str) -> [Self; NODES] {
        let ports = [(); NODES].map(|()| two_free_ports());
        let mut nodes: [Self; NODES] = std::array::from_fn(|node| {
            let ports = ports.iter().cycle().skip(node).take(NODES).copied().collect();
            Self::new(name, SCRIPT, ports)
        });
        nodes.iter_mut().for_each(Self::spawn);
        nodes[0].await_ready();
        nodes
    }

    /// Three nodes of CockroachDB, any of which may be lost. New ranges are split off those that it has waited for.
    pub fn cockroach_cluster() -> [Self; 3] {
        let (nodes, began) = (Self::cluster("cockroach"), Instant::now());
        let url = format!("postgres://root@127.0.0.1:{}/defaultdb", nodes[0].port());
        let lacking = "SELECT count(*) FROM crdb_internal.ranges_no_leases WHERE array_length(replicas, 1) < 3";
        let ask = || Command::new("timeout").args(["10", "psql", &url, "-XAtc", lacking]).output().unwrap().stdout;
        while ask().trim_ascii() != b"0" {
            assert!(began.elapsed() < Duration::from_secs(180), "CockroachDB has not replicated its ranges");
            std::thread::sleep(Duration::from_millis(500));
        }
        nodes
    }

    pub fn port(&self) -> u16 {
        self.ports[0]
    }

    pub fn pid(&self) -> u32 {
        self.child.as_ref().unwrap().id()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// The setting for a new database, topic or bucket, with the addresses of all nodes.
    pub fn url(&self) -> String {
        static NEXT: AtomicU16 = AtomicU16::new(0);
        let output = self.ask("url", &format!("carom{}", NEXT.fetch_add(1, SeqCst)));
        assert!(output.status.success(), "{}: {}", self.name, String::from_utf8_lossy(&output.stderr));
        let hosts: Vec<_> = self.ports.iter().map(|port| format!("127.0.0.1:{port}")).collect();
        String::from_utf8_lossy(&output.stdout).trim().replace(&hosts[0], &hosts.join(","))
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.end(Signal::KILL);
    }

    /// `kill -9` of its children too, which would otherwise finish what they are doing.
    pub fn crash(&mut self) {
        self.freeze();
        self.signal_children(Signal::KILL);
        self.kill();
    }

    /// SIGINT, which PostgreSQL takes as `pg_ctl stop -m fast`.
    pub fn stop(&mut self) {
        self.end(Signal::INT);
    }

    /// SIGSTOP, so that connections are accepted and never answered.
    pub fn freeze(&self) {
        self.signal_all(Signal::STOP);
    }

    pub fn thaw(&self) {
        self.signal_all(Signal::CONT);
    }

    /// Each of PostgreSQL's children has a process group of its own.
    fn signal_all(&self, signal: Signal) {
        let Some(child) = &self.child else { return };
        let _ = kill_process_group(Pid::from_child(child), signal);
        self.signal_children(signal);
    }

    fn signal_children(&self, signal: Signal) {
        let Some(child) = &self.child else { return };
        let children = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", child.id())).unwrap_or_default();
        for pid in children.split_whitespace().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)) {
            let _ = kill_process(pid, signal);
        }
    }

    /// With the data that it had.
    pub fn restart(&mut self) {
        self.spawn();
        self.await_ready();
    }

    fn spawn(&mut self) {
        let log = File::create(self.path("log")).unwrap();
        let mut command = Command::new(self.script);
        command.arg(self.name).arg(self.directory.path()).args(self.ports.iter().map(u16::to_string));
        self.child = Some(
            command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log).process_group(0).spawn().unwrap(),
        );
    }

    fn await_ready(&mut self) {
        let began = Instant::now();
        while !self.ask("ready", "").status.success() {
            let is_running = self.child.as_mut().is_some_and(|child| child.try_wait().unwrap().is_none());
            let log = || std::fs::read_to_string(self.path("log")).unwrap_or_default();
            assert!(
                is_running && began.elapsed() < PATIENCE,
                "{} does not start; `make test-cluster` installs it\n{}",
                self.name,
                log()
            );
            std::thread::sleep(Duration::from_millis(200));
        }
    }

    fn ask(&self, question: &str, argument: &str) -> Output {
        let arguments = [question, self.name, &self.port().to_string(), argument];
        Command::new(self.script).args(arguments).current_dir(&self.directory).output().unwrap()
    }

    /// The log goes with the folder, and may be all that explains a failed test.
    fn print_last_words(&mut self) {
        let status = self.child.as_mut().and_then(|child| child.try_wait().ok().flatten());
        let state = status.map(|status| format!(", which has ended with {status},")).unwrap_or_default();
        eprintln!("The log of {} on port {}{state} ends with:", self.name, self.port());
        let log = String::from_utf8_lossy(&std::fs::read(self.path("log")).unwrap_or_default()).into_owned();
        log.lines().skip(log.lines().count().saturating_sub(SHOWN_LINES)).for_each(|line| eprintln!("  {line:.300}"));
    }

    fn end(&mut self, signal: Signal) {
        if let Some(mut child) = self.child.take() {
            let _ = kill_process_group(Pid::from_child(&child), signal);
            child.wait().unwrap();
        }
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.print_last_words();
        }
        self.thaw();
        // PostgreSQL would leave its shared memory behind.
        self.end(if matches!(self.name, "postgres" | "standby") { Signal::QUIT } else { Signal::KILL });
    }
}

/// Below those that the kernel hands out, so that they are still free when a server comes back to them.
fn two_free_ports() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let candidate = || 10_000 + (std::process::id() % 80) as u16 * 100 + NEXT.fetch_add(2, SeqCst);
    let is_free = |port| TcpListener::bind(("127.0.0.1", port)).is_ok();
    std::iter::repeat_with(candidate).find(|&port| is_free(port) && is_free(port + 1)).unwrap()
}
