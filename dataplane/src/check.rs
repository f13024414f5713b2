//! Tries an edge's settings, without serving or storing anything.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;

use carom_snapshot::Snapshot;
use carom_wire::FeedRequest;
use rustix::fs::{Access, access};

use crate::client::{Countries, Networks, Ranges};
use crate::settings::{ControlSettings, Settings, Source};
use crate::tls::Certificates;
use crate::uplink::Uplink;

/// Reads each file that the settings name, and asks each control plane. Returns each setting with what is wrong with it.
pub fn check(settings: &Settings) -> Vec<(String, Result<(), String>)> {
    let mut findings = Vec::new();
    let mut file = |flag: &str, path: &Path, fault: Option<String>| {
        findings.push((format!("{flag} {}", path.display()), fault.map_or(Ok(()), Err)));
    };
    for pair in &settings.tls.files {
        let outcome = Arc::<Certificates>::default().follow_files(std::slice::from_ref(pair));
        file("--tls-cert", &pair.0, fault(outcome));
    }
    settings.geoip.iter().for_each(|path| file("--geoip", path, fault(Countries::load(path))));
    settings.bot_ranges_file.iter().for_each(|path| file("--bot-ranges-file", path, fault(Ranges::load(path))));
    settings.bot_networks.iter().for_each(|path| file("--bot-networks", path, fault(Networks::load(path))));
    if let Some(path) = settings.access_log.as_ref().and_then(|log| log.path.as_deref()) {
        file("--access-log", path, fault(check_writable(path)));
    }
    match &settings.source {
        Source::File { path, .. } => file("--snapshot", path, fault(Snapshot::verify_file(path))),
        Source::Control(control) => findings.extend(control.urls.iter().map(|url| {
            let uplink = Uplink::new(&ControlSettings { urls: vec![url.clone()], ..control.clone() });
            (format!("--control {url}"), fault(uplink.barrier(&mut FeedRequest::default())).map_or(Ok(()), Err))
        })),
    }
    findings
}

/// A file that does not exist yet must have a folder in which it can be made.
fn check_writable(path: &Path) -> io::Result<()> {
    match File::options().append(true).open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            Ok(access(std::path::absolute(path)?.with_file_name(""), Access::WRITE_OK)?)
        }
        outcome => outcome.map(drop),
    }
}

fn fault<T>(outcome: Result<T, impl std::fmt::Display>) -> Option<String> {
    outcome.err().map(|error| error.to_string())
}
