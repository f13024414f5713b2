//! Carom beside nginx, h2o and Caddy over TLS, HTTP/2 and HTTP/3.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use rustls::pki_types::CertificateDer;

use crate::carom::Control;
use crate::contest::{Contender, Contest, OTHER, Trial};
use crate::links::Links;
use crate::load::{self, Shape, Visits};
use crate::process::{Server, words};
use crate::transport::{tls_config, write_certificate};
use crate::{Options, floor, http2, peers};

/// Each server's port for TLS is this far above its plain one.
pub const TLS_ABOVE: u16 = 10;

/// The running servers, each with the same certificate.
pub struct Servers<'a> {
    pub options: &'a Options,
    pub links: Arc<Links>,
    root: CertificateDer<'static>,
    all: Vec<(&'a Contender<'a>, &'a Server)>,
}

impl<'a> Servers<'a> {
    /// Returns a contest among those of `names` that are running.
    pub fn among(&self, names: &[&str]) -> Contest<'a> {
        let named = |name: &&str| self.all.iter().find(|(contender, _)| contender.name == *name).copied();
        Contest { options: self.options, entrants: names.iter().filter_map(named).collect() }
    }

    pub fn visits(&self, contender: &Contender<'_>, trial: Trial) -> Visits {
        Visits::new(self.links.clone(), trial.seed, contender.constant)
    }
}

pub fn run(options: &Options) -> Result<()> {
    with_servers(options, compare)
}

fn compare(servers: &Servers<'_>) -> Result<()> {
    let shape = |contender: &Contender<'_>, trial: Trial, connections, depth| Shape {
        ports: vec![contender.port + TLS_ABOVE],
        connections,
        depth,
        duration: trial.duration,
        ..Shape::default()
    };

    let (for_http1, for_http2) = (tls_config(&servers.root, "http/1.1")?, tls_config(&servers.root, "h2")?);
    servers.among(&["Carom", "nginx", OTHER, "h2o"]).compare(
        "HTTP/2, 64 connections of 16 streams",
        |contender, trial| {
            let shape = Shape { tls: Some(for_http2.clone()), ..shape(contender, trial, 64, 16) };
            load::run(&shape, http2::Streams::new(servers.visits(contender, trial)), &load::NEVER)
        },
    )?;
    servers.among(&["Carom", "nginx", OTHER]).compare("HTTP/1.1 over TLS, keep-alive", |contender, trial| {
        let shape = Shape { tls: Some(for_http1.clone()), ..shape(contender, trial, 256, 1) };
        load::run(&shape, servers.visits(contender, trial), &load::NEVER)
    })?;
    #[cfg(feature = "http3")]
    servers
        .among(&["Carom", "nginx 1.26", OTHER, "Caddy"])
        .compare("HTTP/3, 64 connections of 16 streams", |contender, trial| {
            crate::http3::run(&shape(contender, trial, 64, 16), servers.visits(contender, trial))
        })?;
    Ok(())
}

pub fn with_servers(options: &Options, work: impl FnOnce(&Servers<'_>) -> Result<()>) -> Result<()> {
    let links = Arc::new(Links::prepare(options, options.links)?);
    let (scratch, root, cores) = (links.scratch()?, write_certificate(&links.directory, options.rsa)?, options.cores);
    let control = Control::start_beside_load(options.port, options, &scratch.join("control"), "")?;
    let [edge, _, other, _, nginx, h2o, caddy, new_nginx] =
        std::array::from_fn(|index| options.port + 1 + index as u16);
    let (chain, key) = (links.directory.join("site.pem"), links.directory.join("site.key"));
    let mut contenders = vec![Contender::edge(options, "Carom", edge, &control, &scratch)];
    contenders.extend(Contender::other_build(options, other, &control, &scratch));
    for edge in &mut contenders {
        let flags = format!("--tls-listen 127.0.0.1:{} --tls-cert {{}} --tls-key {{}}", edge.port + TLS_ABOVE);
        edge.command.extend(words(&flags, &[&chain, &key]));
    }
    let nginx_with = |port: u16, program, kind: &str| {
        let tls = "ssl_certificate site.pem; ssl_certificate_key site.key; ssl_protocols TLSv1.3;";
        peers::nginx(&links, cores, port, program, &format!("listen 127.0.0.1:{} {kind}; {tls}", port + TLS_ABOVE))
    };
    let nginx_command = nginx_with(nginx, words("nginx", &[]), "ssl http2 backlog=4096 reuseport")?;
    let h2o_command = peers::h2o(&links, cores, h2o, h2o + TLS_ABOVE, floor::LOCATION)?;
    let caddy_command = peers::caddy(&links, caddy, caddy + TLS_ABOVE, floor::LOCATION)?;
    contenders.extend([
        Contender::new(options, "nginx", nginx, nginx_command),
        Contender::new(options, "h2o", h2o, h2o_command).sending(floor::LOCATION),
        Contender::new(options, "Caddy", caddy, caddy_command).sending(floor::LOCATION),
    ]);
    match &options.debian13 {
        Some(system) => {
            // The curves are named, because an OpenSSL that prefers P-384 would ask the client for another key share.
            let kind = "quic reuseport rcvbuf=4m; quic_gso on; ssl_ecdh_curve X25519MLKEM768:X25519";
            let command = nginx_with(new_nginx, nginx_in(system), kind)?;
            contenders.push(Contender::new(options, "nginx 1.26", new_nginx, command));
        }
        None => eprintln!("Without --debian13 there is no nginx with HTTP/3 to compare with."),
    }
    let servers = contenders
        .iter()
        .map(|contender| Ok(contender.start(&links, &options.directory)?.0))
        .collect::<Result<Vec<_>>>()?;
    work(&Servers { options, links: links.clone(), root, all: contenders.iter().zip(&servers).collect() })
}

/// Runs a Debian 13's nginx with that system's own libraries, which needs no privilege.
fn nginx_in(root: &Path) -> Vec<String> {
    let libraries = root.join(format!("usr/lib/{}-linux-gnu", std::env::consts::ARCH));
    let loader =
        libraries.join(if cfg!(target_arch = "aarch64") { "ld-linux-aarch64.so.1" } else { "ld-linux-x86-64.so.2" });
    words("{} --library-path {} {}", &[&loader, &libraries, &root.join("usr/sbin/nginx")])
}
