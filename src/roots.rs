//! Reads the certificates that a client is told to trust.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use ureq::tls::{Certificate, PemItem};

/// Reads the certificates in `path`, if one is given. An error names `flag`.
pub fn read(flag: &str, path: Option<&Path>) -> Result<Option<Vec<Certificate<'static>>>> {
    let Some(path) = path else { return Ok(None) };
    let named = || format!("{flag} {}", path.display());
    let items = ureq::tls::parse_pem(&std::fs::read(path).with_context(named)?)
        .collect::<Result<Vec<_>, _>>()
        .with_context(named)?;
    let certificate = |item| if let PemItem::Certificate(certificate) = item { Some(certificate) } else { None };
    let roots: Vec<_> = items.into_iter().filter_map(certificate).collect();
    ensure!(!roots.is_empty(), "{}: it holds no PEM certificate", named());
    Ok(Some(roots))
}
