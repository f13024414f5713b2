//! The checks after the last fault has healed: the store and the edges against all that the clients were told.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::{Duration, Instant};

use serde_json::Value;

use super::client::{ADMIN_KEY, CONTROL_PLANES, Client, EDGES, Reply, edge_name};
use super::cluster::Cluster;
use super::inject::with_running;
use super::ledger::{AcknowledgedLink, Ledger};
use super::workload::MAX_VISITS;
use super::{Check, race};

/// How long a control plane may take to answer again, and an edge to catch up.
const RECOVERY: Duration = Duration::from_secs(60);

pub fn run(cluster: &Cluster, ledger: &Ledger) {
    let (client, mut stored) = (&cluster.client, Vec::new());
    for plane in 0..CONTROL_PLANES {
        let mut listed = None;
        Patience::default().wait_until(|| {
            listed = client.list(plane, ADMIN_KEY, 500, None);
            listed.is_some()
        });
        if let Some(links) = listed {
            check_acknowledged(ledger, plane, &links);
            stored = links;
        } else {
            ledger.check(Check::Stored, false, || format!("control-{plane} does not list the links"));
        }
    }
    check_nothing_extra(ledger, &stored);
    race::<EDGES, _>(|edge| check_edge(client, ledger, edge, &stored));
    check_logs(cluster, ledger);
}

fn check_acknowledged(ledger: &Ledger, plane: usize, stored: &[Value]) {
    let by_code: HashMap<_, _> = stored.iter().map(|link| (text(link, "code"), link)).collect();
    for promised in ledger.links.lock().unwrap().iter() {
        let found = by_code.get(promised.code.as_str()).copied().unwrap_or(&Value::Null);
        let detail = || format!("control-{plane} has {found} for {promised:?}");
        ledger.check(Check::Stored, is_as_promised(found, promised), detail);
    }
}

fn is_as_promised(link: &Value, promised: &AcknowledgedLink) -> bool {
    // A visit whose redirect was lost is used up all the same, so the store may have counted more.
    let has_counted =
        |redirects| link["visits"].as_u64().is_some_and(|visits| (redirects..=MAX_VISITS).contains(&visits));
    // No scenario lets more than one edit or revocation through.
    let is_changed = link["status"] == "revoked" || link["url"] != promised.first_target.as_str();
    link["owner"] == promised.owner.as_str()
        && promised.targets.iter().any(|target| link["url"] == target.as_str())
        && promised.statuses.contains(&text(link, "status"))
        && promised.redirects.map_or(link["version"] == 1 + u64::from(is_changed), has_counted)
}

/// This covers the writes that were never answered, too.
fn check_nothing_extra(ledger: &Ledger, stored: &[Value]) {
    let mut by_scenario = BTreeMap::<_, Vec<_>>::new();
    for link in stored {
        let folder = text(link, "url").rsplit_once('/').unwrap_or_default().0;
        by_scenario.entry(folder).or_default().push(text(link, "code"));
    }
    for (folder, codes) in by_scenario {
        ledger.check(Check::NotDoubled, codes.len() == 1, || format!("{folder} has {codes:?}"));
    }
    let targets: HashSet<_> = stored.iter().map(|link| text(link, "url")).collect();
    for target in ledger.refused_targets.lock().unwrap().iter() {
        ledger.check(Check::NotStoredIfRefused, !targets.contains(target.as_str()), || format!("{target} is stored"));
    }
}

fn check_edge(client: &Client, ledger: &Ledger, edge: usize, stored: &[Value]) {
    let mut patience = Patience::default();
    for listed in stored {
        let (code, mut link, mut answer) = (text(listed, "code"), listed.clone(), None);
        let agrees = patience.wait_until(|| {
            answer = client.probe(edge, code);
            let agrees = answer.as_ref().is_some_and(|answer| serves(answer, &link));
            // A write that was never answered may have been stored since the list was read.
            if !agrees && let Some(reply) = client.read(edge, ADMIN_KEY, &format!("/v1/links/{code}")) {
                link = reply.body;
            }
            agrees
        });
        let summary = answer.as_ref().map(Reply::summary);
        ledger.check(Check::EdgeAgrees, agrees, || format!("{} answered {summary:?} for {link}", edge_name(edge)));
        if summary.is_none() {
            // Each further link might take a whole timeout.
            return;
        }
    }
}

fn serves(answer: &Reply, link: &Value) -> bool {
    match text(link, "status") {
        "active" if link["max_visits"].is_null() => answer.redirects_to(text(link, "url")),
        "active" => answer.status == 200,
        _ => answer.status == 410,
    }
}

fn check_logs(cluster: &Cluster, ledger: &Ledger) {
    let planes = cluster.control_planes.iter().map(|plane| (plane, Check::Epoch, "a new epoch starts"));
    let all = cluster.control_planes.iter().chain(&cluster.edges).map(|any| (any, Check::NoCrash, "panicked"));
    for (process, check, words) in planes.chain(all) {
        with_running(process, ledger, |process| {
            let log = process.log();
            let line = log.lines().find(|line| line.contains(words));
            ledger.check(check, line.is_none(), || format!("{}: {}", process.name, line.unwrap_or_default()));
        });
    }
}

fn text<'a>(link: &'a Value, field: &str) -> &'a str {
    link[field].as_str().unwrap_or_default()
}

/// One allowance of [`RECOVERY`] for many waits. Only failed attempts use it up.
#[derive(Default)]
struct Patience {
    spent: Duration,
}

impl Patience {
    /// Returns whether `holds` came true. It is asked at least once.
    fn wait_until(&mut self, mut holds: impl FnMut() -> bool) -> bool {
        loop {
            let began = Instant::now();
            if holds() {
                return true;
            } else if self.spent >= RECOVERY {
                return false;
            }
            std::thread::sleep(Duration::from_millis(100));
            self.spent += began.elapsed();
        }
    }
}
