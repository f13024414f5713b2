//! Chooses a certificate by the name that a client asks for. A change affects only later handshakes.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::{Ticketer, default_provider};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use super::credential::Credential;
use crate::error::Error;
use crate::limits::TICK;
use crate::reload::WatchedFiles;

/// The certificates in service: the operator's files, and those that the control plane has had issued.
#[derive(Default)]
pub struct Certificates {
    sources: Mutex<Sources>,
    catalogue: ArcSwap<Catalogue>,
}

#[derive(Default)]
struct Sources {
    files: Vec<Arc<Credential>>,
    issued: Vec<Arc<Credential>>,
}

#[derive(Default)]
struct Catalogue {
    by_name: HashMap<String, Arc<Credential>>,
    /// The certificate for a client that names no host, or an unknown one.
    first: Option<Arc<Credential>>,
}

impl Certificates {
    /// Loads each chain and key from PEM files, and loads them again whenever they change.
    pub fn follow_files(self: &Arc<Self>, pairs: &[(PathBuf, PathBuf)]) -> Result<(), Error> {
        let watched =
            pairs.iter().map(|pair| (WatchedFiles::new(vec![pair.0.clone(), pair.1.clone()]), pair.clone())).collect();
        let files = pairs.iter().map(load).collect::<Result<_, _>>()?;
        self.change(|sources| sources.files = files);
        if !pairs.is_empty() {
            let (thread, certificates) =
                (std::thread::Builder::new().name("carom-tls-files".into()), Arc::downgrade(self));
            thread.spawn(move || Self::watch(&certificates, watched)).map_err(Error::Thread)?;
        }
        Ok(())
    }

    /// Returns a configuration for TLS 1.3 and 1.2 with these certificates. All connections that share it can resume
    /// each other's sessions.
    pub fn server_config(self: &Arc<Self>, protocols: &[&str]) -> Result<Arc<ServerConfig>, Error> {
        Ok(Arc::new(super::configs::server_config(default_provider(), self.clone(), Ticketer::new()?, protocols)?))
    }

    /// Replaces the certificates that come from the control plane. A bad one is logged, and its host keeps the one that
    /// it had.
    pub(crate) fn set_issued(&self, certificates: &[carom_wire::Certificate]) {
        let parse = |issued: &carom_wire::Certificate| match Credential::parse(
            issued.chain.as_bytes(),
            issued.key.as_bytes(),
        ) {
            Ok(credential) => Some(Arc::new(credential)),
            Err(cause) => {
                tracing::error!("the control plane's certificate for {}: {cause}", issued.host);
                self.sources.lock().issued.iter().find(|old| old.names.contains(&issued.host)).cloned()
            }
        };
        let issued = certificates.iter().filter_map(parse).collect();
        self.change(|sources| sources.issued = issued);
    }

    pub(crate) fn choose(&self, host: Option<&str>) -> Option<Arc<Credential>> {
        let catalogue = self.catalogue.load();
        host.and_then(|host| catalogue.find(host)).or(catalogue.first.as_ref()).cloned()
    }

    /// Returns when the first of the certificates in service expires, in Unix seconds.
    pub(crate) fn earliest_expiry(&self) -> Option<i64> {
        let catalogue = self.catalogue.load();
        catalogue.by_name.values().chain(&catalogue.first).map(|credential| credential.expires_at).min()
    }

    fn change(&self, change: impl FnOnce(&mut Sources)) {
        let mut sources = self.sources.lock();
        change(&mut sources);
        let all = || sources.files.iter().chain(&sources.issued);
        let named =
            all().rev().flat_map(|credential| credential.names.iter().map(|name| (name.clone(), credential.clone())));
        self.catalogue.store(Arc::new(Catalogue { by_name: named.collect(), first: all().next().cloned() }));
    }

    fn watch(certificates: &Weak<Self>, mut files: Vec<(WatchedFiles, (PathBuf, PathBuf))>) {
        while let Some(certificates) = certificates.upgrade() {
            for (index, (watched, pair)) in files.iter_mut().enumerate() {
                match watched.has_changed().then(|| load(pair)) {
                    Some(Ok(credential)) => {
                        certificates.change(|sources| sources.files[index] = credential);
                        tracing::info!("now serving the new certificate in {}", pair.0.display());
                    }
                    Some(Err(error)) => tracing::error!("{error}; the old certificate stays in service"),
                    None => {}
                }
            }
            std::thread::sleep(TICK);
        }
    }
}

fn load(pair: &(PathBuf, PathBuf)) -> Result<Arc<Credential>, Error> {
    let credential = Credential::read(pair)?;
    if credential.expires_at < jiff::Timestamp::now().as_second() {
        tracing::warn!("{}: the certificate has expired, so browsers will refuse it", pair.0.display());
    }
    Ok(Arc::new(credential))
}

impl Catalogue {
    fn find(&self, host: &str) -> Option<&Arc<Credential>> {
        let host = host.trim_end_matches('.').to_ascii_lowercase();
        self.by_name.get(&host).or_else(|| self.by_name.get(&format!("*.{}", host.split_once('.')?.1)))
    }
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.choose(hello.server_name())?.certified.clone())
    }
}

impl std::fmt::Debug for Certificates {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_set().entries(self.catalogue.load().by_name.keys()).finish()
    }
}
