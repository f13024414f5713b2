//! Runs the binary: as a command, or as a server on ports of the kernel's choosing.

use std::fs::{self, File};
use std::net::{SocketAddr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};

use jiff::Timestamp;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tempfile::TempDir;

use super::{Reply, Value, eventually, json, request};

pub const BINARY: &str = env!("CARGO_BIN_EXE_carom");
pub const KEY: &str = "test-admin-key";
pub const TOKEN: &str = "test-edge-token";

/// The one that Cargo has built, unless `CAROM_BINARY` names another, such as a release that is to be seen failing.
fn binary() -> String {
    std::env::var("CAROM_BINARY").unwrap_or_else(|_| BINARY.into())
}

/// A program that sees none of the developer's own settings or data.
pub fn command(program: &str) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", std::env::var("PATH").unwrap()).env("HOME", "/nonexistent").stdin(Stdio::null());
    // Nor may it ask for the role of the instance that the tests run on. Nothing can listen on port 0.
    command.env("AWS_METADATA_ENDPOINT", "http://127.0.0.1:0").env("AWS_EC2_METADATA_DISABLED", "true");
    command
}

pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    #[track_caller]
    pub fn expect(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.stderr.contains(words), "{:?} lacks {words:?}", self.stderr);
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

pub fn carom(arguments: &[&str]) -> Output {
    Output::of(command(&binary()).args(arguments))
}

/// A port below those that the kernel hands out, so that it is still free when a server comes back to it.
pub fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let candidate = || 20_000 + (std::process::id() % 100) as u16 * 120 + NEXT.fetch_add(1, Ordering::SeqCst);
    std::iter::repeat_with(candidate).find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()).unwrap()
}

/// A server, with a folder of its own. It and its successors are killed when this is dropped.
pub struct Carom {
    pub directory: TempDir,
    /// The whole command line, which may be changed before a restart.
    pub words: Vec<String>,
    child: Option<Child>,
}

impl Carom {
    pub fn serve(options: &str) -> Self {
        Self::new_serve(options).started()
    }

    pub fn new_serve(options: &str) -> Self {
        Self::new(&format!("serve {} --listen 127.0.0.1:0 --threads 2 {options}", Self::control_options()))
    }

    /// Gives a flag of its command line another value, from its next start on.
    pub fn with(mut self, flag: &str, value: &str) -> Self {
        match self.words.iter().position(|word| word == flag) {
            Some(at) => self.words[at + 1] = value.into(),
            None => self.words.extend([flag.into(), value.into()]),
        }
        self
    }

    pub fn control(options: &str) -> Self {
        Self::new_control(options).started()
    }

    pub fn new_control(options: &str) -> Self {
        Self::new(&format!("control {} {options}", Self::control_options()))
    }

    /// `CAROM_TEST_ENGINES` has flags for every control plane, in which `{new}` becomes a name of its own.
    fn control_options() -> String {
        format!(
            "--api-listen 127.0.0.1:{} --admin-key {KEY} --edge-token {TOKEN} --base-url https://s.example {}",
            free_port(),
            std::env::var("CAROM_TEST_ENGINES")
                .unwrap_or_default()
                .replace("{new}", &format!("t{}", Timestamp::now().as_nanosecond()))
        )
    }

    /// An edge of this control plane, once it is ready.
    pub fn edge(&self, name: &str, options: &str) -> Self {
        let edge = Self::edge_at(&format!("http://{}", self.api_address()), name, options);
        edge.await_ready();
        edge
    }

    /// An edge of several control planes, once it is ready.
    pub fn edge_of(controls: &[Self], name: &str, options: &str) -> Self {
        let urls: Vec<_> = controls.iter().map(|control| format!("http://{}", control.api_address())).collect();
        let edge = Self::edge_at(&urls.join(","), name, options);
        edge.await_ready();
        edge
    }

    pub fn edge_at(control: &str, name: &str, options: &str) -> Self {
        Self::new_edge(&format!("--control {control} --edge-token {TOKEN} --name {name} {options}")).started()
    }

    /// An edge that serves the file `links.snapshot` of its folder, built from `csv`.
    pub fn standalone(csv: &str, options: &str) -> Self {
        let edge = Self::new_edge(&format!("--snapshot links.snapshot {options}"));
        super::build_snapshot(&edge.path("links.snapshot"), csv);
        edge.started()
    }

    pub fn new_edge(options: &str) -> Self {
        Self::new(&format!("edge --listen 127.0.0.1:0 --ops-listen 127.0.0.1:0 --threads 1 {options}"))
    }

    /// Not yet started. It will run in its folder, with its data in `data`.
    pub fn new(arguments: &str) -> Self {
        let binary = binary();
        let words = [binary.as_str()].into_iter().chain(arguments.split_whitespace()).chain(["--data-dir", "data"]);
        Self { directory: tempfile::tempdir().unwrap(), words: words.map(String::from).collect(), child: None }
    }

    /// Has the shell run `script` first, in the same process.
    pub fn after_script(mut self, script: &str) -> Self {
        self.words.splice(..0, ["sh", "-c", &format!("{script} && exec \"$@\""), "sh"].map(String::from));
        self
    }

    pub fn started(mut self) -> Self {
        self.start();
        self
    }

    pub fn start(&mut self) {
        self.start_unseen();
        if self.words.iter().any(|word| word == "serve") {
            self.await_ready();
        }
    }

    /// Makes no connection to it.
    pub fn start_unseen(&mut self) {
        let log = File::create(self.path("log")).unwrap();
        let mut child = self.command().stderr(log).process_group(0).spawn().unwrap();
        eventually("the server has started", || {
            assert!(child.try_wait().unwrap().is_none(), "it ended: {}", self.log());
            self.log().contains("is running")
        });
        self.child = Some(child);
    }

    pub fn command(&self) -> Command {
        let mut command = command(&self.words[0]);
        command.args(&self.words[1..]).current_dir(&self.directory);
        command
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
            child.wait().unwrap();
        }
    }

    /// SIGTERM, which must end it in good order.
    pub fn stop(&mut self) {
        self.signal(Signal::TERM);
        self.await_exit();
    }

    pub fn await_exit(&mut self) {
        assert!(self.child.take().unwrap().wait().unwrap().success());
    }

    pub fn pid(&self) -> u32 {
        self.child.as_ref().unwrap().id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(self.child.as_ref().unwrap()), signal).unwrap();
    }

    /// SIGSTOP, which takes a moment to reach every thread.
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
        let is_stopped = |thread: fs::DirEntry| {
            fs::read_to_string(thread.path().join("stat")).is_ok_and(|stat| stat.contains(") T "))
        };
        eventually("it is frozen", || {
            fs::read_dir(format!("/proc/{}/task", self.pid())).unwrap().flatten().all(is_stopped)
        });
    }

    pub fn thaw(&self) {
        self.signal(Signal::CONT);
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap_or_default()
    }

    pub fn await_log(&self, words: &str) {
        eventually(&format!("the log says {words:?}"), || self.log().contains(words));
    }

    /// A line of /proc/PID/status, in KiB.
    pub fn memory_kib(&self, name: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        status.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().nth(1)?.parse().ok()).unwrap()
    }

    fn announced(&self, label: &str) -> Option<SocketAddr> {
        self.log().lines().find_map(|line| line.strip_prefix(&format!("  {label} "))?.split('/').nth(2)?.parse().ok())
    }

    pub fn address(&self) -> SocketAddr {
        self.announced("Redirects").unwrap()
    }

    pub fn tls_address(&self) -> SocketAddr {
        self.announced("With TLS").unwrap()
    }

    pub fn api_address(&self) -> SocketAddr {
        self.announced("API").unwrap()
    }

    pub fn visit(&self, path: &str) -> Reply {
        request(self.address(), &format!("GET {path}"), &[super::BROWSER], "").unwrap()
    }

    /// `line` is the method and the target.
    pub fn ask(&self, line: &str, fields: &[&str], body: &str) -> Reply {
        request(self.address(), line, fields, body).unwrap()
    }

    pub fn status_of(&self, code: &str) -> u16 {
        self.visit(&format!("/{code}")).status
    }

    pub fn operations(&self, path: &str) -> Reply {
        request(self.announced("Operations").unwrap_or_else(|| self.api_address()), &format!("GET {path}"), &[], "")
            .unwrap()
    }

    pub fn await_ready(&self) {
        eventually("the edge is ready", || self.operations("/readyz").status == 200);
    }

    pub fn metric(&self, series: &str) -> f64 {
        let text = self.operations("/metrics").body;
        text.lines().find_map(|line| line.strip_prefix(&format!("carom_{series} "))?.parse().ok()).expect(series)
    }

    /// Calls the API as the admin. `line` is the method and the target, and a null body is none.
    pub fn api(&self, line: &str, body: Value) -> Reply {
        self.api_as(KEY, line, &[], body)
    }

    pub fn api_as(&self, key: &str, line: &str, fields: &[&str], body: Value) -> Reply {
        let (authorization, body) =
            (format!("Authorization: Bearer {key}"), if body.is_null() { String::new() } else { body.to_string() });
        request(self.api_address(), line, &[&[&authorization[..]], fields].concat(), &body).unwrap()
    }

    pub fn read(&self, path: &str) -> Value {
        self.api(&format!("GET {path}"), Value::Null).json(200)
    }

    /// Makes a link, and gives its code.
    #[track_caller]
    pub fn create(&self, body: Value) -> String {
        self.api("POST /v1/links", body).json(201)["code"].as_str().unwrap().into()
    }

    /// Makes a link to `https://example.com/ALIAS`.
    pub fn alias(&self, alias: &str) {
        self.create(json!({ "url": format!("https://example.com/{alias}"), "alias": alias }));
    }

    /// Makes links to `https://example.com/N`, and gives their codes.
    pub fn create_many(&self, count: usize) -> Vec<String> {
        let links: Vec<_> =
            (0..count).map(|n| json!({ "url": format!("https://example.com/{n}"), "reuse": false })).collect();
        let replies = links.chunks(5000).map(|links| self.api("POST /v1/batch", json!({ "links": links })).json(200));
        let results = replies.flat_map(|mut reply| std::mem::take(reply["results"].as_array_mut().unwrap()));
        results.map(|result| result["link"]["code"].as_str().unwrap().into()).collect()
    }

    pub fn revoke(&self, code: &str) -> Reply {
        self.api(&format!("DELETE /v1/links/{code}"), Value::Null)
    }

    pub fn key(&self, owner: &str, role: &str) -> String {
        self.api("POST /v1/keys", json!({ "owner": owner, "role": role })).json(201)["key"].as_str().unwrap().into()
    }

    /// Publishes a snapshot, and waits until every connected edge serves it.
    pub fn publish(&self) -> Value {
        let snapshot = self.api("POST /v1/snapshots", Value::Null).json(201);
        eventually("the edges have the snapshot", || {
            let fleet = self.read("/v1/fleet");
            fleet["edges"]
                .as_array()
                .unwrap()
                .iter()
                .all(|edge| edge["connected"] == false || edge["snapshot"] == fleet["snapshot"])
        });
        snapshot
    }

    /// Waits until a link's total has reached `clicks`, which it must not pass.
    #[track_caller]
    pub fn await_clicks(&self, code: &str, clicks: usize) {
        let counted = || self.read(&format!("/v1/links/{code}/stats"))["clicks"].as_u64().unwrap();
        // Counting gives way to all other work, so on a busy machine only a count that stands still is a failure.
        while let so_far = counted()
            && so_far < clicks as u64
        {
            eventually(&format!("more than {so_far} of {clicks} clicks are counted"), || counted() > so_far);
        }
        assert_eq!(counted(), clicks as u64);
    }

    /// Runs a command on this server's data directory.
    pub fn cli(&self, arguments: &[&str]) -> Output {
        Output::of(
            command(&binary())
                .args(arguments)
                .env("CAROM_DATA_DIR", "data")
                .env("CAROM_API_KEY", KEY)
                .current_dir(&self.directory),
        )
    }
}

impl Drop for Carom {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("--- the log of {}\n{}", self.words[1..].join(" "), self.log());
        }
    }
}
