//! Starts Carom's processes, and calls their API.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use carom_wire::{CLICKS_PATH, FEED_PATH, FeedReply, FeedRequest, Message, PROTOCOL_HEADER, PROTOCOL_VERSION};
use serde_json::{Value, json};
use ureq::Agent;
use ureq::http::{Request, Response};

use crate::Options;
use crate::process::{Server, wait_for, words};
use crate::processors::Processors;

/// The key and the token protect only throw-away data on loopback.
pub const KEY: &str = "perf-admin-key";
const TOKEN: &str = "perf-edge-token";

/// Every control plane screens against this many hosts.
pub const BLOCKLIST_ENTRIES: usize = 1_000_000;

pub struct Control {
    pub port: u16,
    pub http: Http,
    binary: PathBuf,
    geoip: PathBuf,
    edge_threads: u16,
    /// The metric in which the control plane counts its edges' clicks.
    pub click_metric: &'static str,
    pub blocklist: PathBuf,
    pub server: Server,
}

impl Control {
    /// Starts a control plane. `prefix` comes before its command, for instance to pin it to a core.
    pub fn start(options: &Options, data: &Path, prefix: &str) -> Result<Self> {
        Self::start_at(options.port, options, data, prefix, "")
    }

    /// Starts a control plane for a comparison of servers. It shares the load generator's cores at a low priority, and
    /// counts the remaining clicks between rounds.
    pub fn start_beside_load(port: u16, options: &Options, data: &Path, flags: &str) -> Result<Self> {
        let prefix = format!("{} chrt --idle 0", Processors::of_load(options.cores).prefix());
        Ok(Self { edge_threads: options.cores, ..Self::start_at(port, options, data, &prefix, flags)? })
    }

    pub fn start_at(port: u16, options: &Options, data: &Path, prefix: &str, flags: &str) -> Result<Self> {
        let text = format!(
            "{prefix} {{}} control --data-dir {{}} --api-listen 127.0.0.1:{port} --admin-key {KEY} --edge-token {TOKEN} \
             --base-url https://s.example --creates-per-key 100000000 --creates-per-address 100000000 --blocklist {{}} {flags}"
        );
        let blocklist = options.directory.join("blocklist.txt");
        std::fs::write(&blocklist, listed_hosts(BLOCKLIST_ENTRIES))?;
        let server = Server::start(
            &words(&text, &[&options.carom, data, &blocklist]),
            &options.directory.join(format!("control-{port}.log")),
        )?;
        let geoip = options.directory.join("countries.mmdb");
        write_geoip(&geoip)?;
        let (binary, edge_threads, click_metric) = (options.carom.clone(), 1, "carom_clicks_counted_total");
        let control =
            Self { port, http: Http::default(), binary, geoip, edge_threads, click_metric, blocklist, server };
        wait_for("a first snapshot", Duration::from_millis(20), || Ok(!control.fleet()?["snapshot"].is_null()))?;
        Ok(control)
    }

    pub fn edge_command(&self, data: &Path, name: &str, port: u16, ops_port: u16) -> Vec<String> {
        let text = format!(
            "{{}} edge --control http://127.0.0.1:{} --edge-token {TOKEN} --data-dir {{}} --name {name} --threads {} \
             --listen 127.0.0.1:{port} --ops-listen 127.0.0.1:{ops_port} --geoip {{}} --bot-ranges 192.0.2.0/24",
            self.port, self.edge_threads
        );
        words(&text, &[&self.binary, data, &self.geoip])
    }

    pub fn call(&self, method: &str, path: &str, body: &Value) -> Result<Response<Value>> {
        let response =
            self.http.send(method, self.port, path, if body.is_null() { String::new() } else { body.to_string() })?;
        ensure!(response.status().is_success(), "{method} {path}: {}", response.body());
        Ok(response.map(|text| serde_json::from_str(&text).unwrap_or_default()))
    }

    /// Sends encoded clicks as an edge does.
    pub fn deliver(&self, delivery: &[u8]) -> Result<()> {
        let reply = self.http.post_as_edge(self.port, CLICKS_PATH, delivery)?;
        ensure!(reply.status() == 204, "the clicks were refused: {}", reply.into_body().read_to_string()?);
        Ok(())
    }

    pub fn fleet(&self) -> Result<Value> {
        Ok(self.call("GET", "/v1/fleet", &Value::Null)?.into_body())
    }

    /// Returns the sequence of the last committed change.
    pub fn head(&self) -> Result<u64> {
        self.fleet()?["sequence"].as_u64().context("the fleet has no sequence")
    }

    /// Returns the snapshot file that the control plane offers. `data` is its data directory.
    pub fn snapshot_file(&self, data: &Path) -> Result<PathBuf> {
        let id = self.fleet()?["snapshot"]["id"].take();
        Ok(data.join(format!("control/snapshots/{}.snapshot", id.as_str().context("it has no snapshot")?)))
    }

    /// Builds a snapshot, and waits until every edge serves it.
    pub fn swap(&self) -> Result<()> {
        let id = self.call("POST", "/v1/snapshots", &Value::Null)?.into_body()["id"].take();
        wait_for("a swap", Duration::from_millis(20), || {
            Ok(self.fleet()?["edges"]
                .as_array()
                .is_some_and(|edges| edges.iter().all(|edge| edge["snapshot"]["id"] == id)))
        })
    }

    /// Waits until the only edge has confirmed `head`.
    pub fn await_edge(&self, head: u64) -> Result<()> {
        wait_for("the edge", Duration::from_millis(50), || Ok(self.fleet()?["edges"][0]["sequence"] == head))
    }

    pub fn clicks_counted(&self) -> Result<u64> {
        self.http.metric(self.port, self.click_metric)
    }

    /// Waits for the clicks to be counted, and fails unless their number settles at exactly `total`.
    pub fn await_clicks(&self, total: u64) -> Result<()> {
        wait_for(&format!("{total} clicks"), Duration::from_millis(100), || Ok(self.clicks_counted()? >= total))?;
        ensure!(self.clicks_counted()? == total, "more clicks were counted than served");
        Ok(())
    }
}

/// Returns a blocklist in the form of a hosts file.
fn listed_hosts(count: usize) -> String {
    (0..count).map(|n| format!("0.0.0.0 host-{n}.listed-{}.example\n", n % 9973)).collect()
}

/// Writes a country database in which the loopback address is as costly to look up as a real one: as deep in the tree,
/// and with the same fields.
fn write_geoip(path: &Path) -> Result<()> {
    let names: Value =
        ["de", "en", "es", "fr", "ja", "pt-BR", "ru", "zh-CN"].map(|language| (language, "Name")).into_iter().collect();
    let place = |field: &str, code: &str| json!({ "geoname_id": 1, field: code, "names": names });
    let record = json!({ "continent": place("code", "EU"), "country": place("iso_code", "SE"), "registered_country": place("iso_code", "SE") });
    let mut writer = mmdb_writer::Writer::new("Perf-Country");
    writer.insert("127.0.0.0/24".parse::<ipnet::IpNet>()?, &record)?;
    Ok(std::fs::write(path, writer.to_bytes()?)?)
}

pub struct Http(Agent);

impl Default for Http {
    fn default() -> Self {
        let config = Agent::config_builder().http_status_as_error(false).max_redirects(0).proxy(None);
        Self(config.timeout_global(Some(Duration::from_secs(120))).build().into())
    }
}

impl Http {
    pub fn send(&self, method: &str, port: u16, path: &str, body: String) -> Result<Response<String>> {
        self.send_as(KEY, method, port, path, body)
    }

    pub fn send_as(&self, key: &str, method: &str, port: u16, path: &str, body: String) -> Result<Response<String>> {
        let request = Request::builder().method(method).uri(format!("http://127.0.0.1:{port}{path}"));
        let (parts, mut body) =
            self.0.run(request.header("authorization", format!("Bearer {key}")).body(body)?)?.into_parts();
        Ok(Response::from_parts(parts, body.with_config().limit(64 << 20).read_to_string()?))
    }

    /// Asks for changes as an edge does.
    pub fn ask_feed(&self, port: u16, request: &FeedRequest) -> Result<FeedReply> {
        let reply = self.post_as_edge(port, FEED_PATH, &request.encode_to_vec())?;
        ensure!(reply.status() == 200, "the feed was refused: {}", reply.into_body().read_to_string()?);
        Ok(FeedReply::decode(&reply.into_body().read_to_vec()?[..])?)
    }

    fn post_as_edge(&self, port: u16, path: &str, body: &[u8]) -> Result<Response<ureq::Body>> {
        let request = self.0.post(format!("http://127.0.0.1:{port}{path}"));
        Ok(request
            .header("authorization", format!("Bearer {TOKEN}"))
            .header(PROTOCOL_HEADER, PROTOCOL_VERSION)
            .send(body)?)
    }

    pub fn metric(&self, port: u16, name: &str) -> Result<u64> {
        let text = self.send("GET", port, "/metrics", String::new())?.into_body();
        text.lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
            .with_context(|| format!("no {name}"))
    }
}
