//! The database, the control planes with their relays to it, and the edges.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::Database;
use super::client::{ADMIN_KEY, CONTROL_PLANES, Client, EDGES, edge_name};
use super::process::Process;
use crate::{Engine, PATIENCE, Relay, two_free_ports};

const EDGE_TOKEN: &str = "faults-edge-token";

/// Few, so that snapshots are built and swapped, and the log is trimmed, during the faults.
const CHANGES_PER_SNAPSHOT: usize = 500;

/// A fault holds the lock of its victim for as long as it lasts.
pub struct Cluster {
    pub client: Client,
    pub edges: [Mutex<Process>; EDGES],
    pub control_planes: [Mutex<Process>; CONTROL_PLANES],
    /// For each control plane, a relay to each node of the database.
    pub relays: [Mutex<Vec<Relay>>; CONTROL_PLANES],
    /// They share one lock, so that CockroachDB keeps its quorum.
    pub nodes: Mutex<Vec<Engine>>,
    pub database: Database,
    directory: tempfile::TempDir,
}

impl Cluster {
    pub fn start(binary: &Path, database: Database) -> Self {
        let nodes = match database {
            Database::Postgres => vec![Engine::start("postgres")],
            Database::Cockroach => Engine::cockroach_cluster().into(),
            Database::DynamoDb => ["postgres", "dynalite", "redis"].map(Engine::start).into(),
        };
        let (url, directory) = (nodes[0].url(), tempfile::tempdir().unwrap());
        let start = |name, arguments: String| Mutex::new(Process::start(binary, directory.path(), name, &arguments));
        let client = Client::new(std::array::from_fn(|_| two_free_ports()), std::array::from_fn(|_| two_free_ports()));
        let relay_to = |node: &Engine| Relay::to((Ipv4Addr::LOCALHOST, node.port()).into());
        let relays: [Vec<_>; CONTROL_PLANES] = std::array::from_fn(|_| nodes.iter().map(relay_to).collect());

        let control_planes = std::array::from_fn(|plane| {
            let ports: Vec<_> = relays[plane].iter().map(Relay::port).collect();
            let (hosts, others) = match ports[..] {
                [store, table, cache] if database == Database::DynamoDb => (
                    format!("127.0.0.1:{store}"),
                    format!(
                        "--links dynamodb://key:secret@links?region=local&endpoint=http://127.0.0.1:{table} \
                         --cache redis://127.0.0.1:{cache} --snapshot-budget 4KiB"
                    ),
                ),
                _ => (addresses("", ports, plane), String::new()),
            };
            let arguments = format!(
                "control --store postgres://root@{hosts}/{} --api-listen 127.0.0.1:{} --base-url https://s.example \
                 --admin-key {ADMIN_KEY} --edge-token {EDGE_TOKEN} --creates-per-key 0 --creates-per-address 0 \
                 --snapshot-after {CHANGES_PER_SNAPSHOT} {others}",
                url.rsplit('/').next().unwrap(),
                client.api_ports[plane]
            );
            start(format!("control-{plane}"), arguments)
        });
        let edges = std::array::from_fn(|edge| {
            let arguments = format!(
                "edge --control {} --edge-token {EDGE_TOKEN} --name {} --listen 127.0.0.1:{} --threads 1",
                addresses("http://", client.api_ports.into(), edge),
                edge_name(edge),
                client.edge_ports[edge]
            );
            start(edge_name(edge), arguments)
        });
        wait_until("every edge serves", || (0..EDGES).all(|edge| client.probe(edge, "unknown").is_some()));
        let (relays, nodes) = (relays.map(Mutex::new), Mutex::new(nodes));
        Self { client, edges, control_planes, relays, nodes, database, directory }
    }

    /// Ends every process, and returns the folder with the logs and the data of Carom's.
    pub fn keep_logs(self) -> PathBuf {
        self.directory.keep()
    }
}

/// Lists them from the `first` on, so that each process prefers another server.
fn addresses(scheme: &str, mut ports: Vec<u16>, first: usize) -> String {
    let first = first % ports.len();
    ports.rotate_left(first);
    ports.iter().map(|port| format!("{scheme}127.0.0.1:{port}")).collect::<Vec<_>>().join(",")
}

fn wait_until(what: &str, holds: impl Fn() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < 2 * PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(500));
    }
}
