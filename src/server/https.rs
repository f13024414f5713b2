//! Checks the settings for TLS, HTTP/3 and certificates against each other, and fills in their defaults.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::sync::Arc;

use anyhow::Result;
use carom_controlplane::{AcmeSettings, ExternalAccount, HandedOver, Tls};
use carom_dataplane::{AdminHost, Certificates, TlsSettings};
use tokio::sync::mpsc;

use super::Wanted;
use crate::roots;
use crate::settings::{ControlOptions, EdgeOptions, Http3, UsageError, values};

/// Connections to the admin host that may wait for the control plane. Further ones are closed.
const ADMIN_QUEUE: usize = 256;

/// Refuses settings that cannot work together. With `--acme-email`, it also makes 80 and 443 the default ports.
pub fn settle(wanted: &mut Wanted) -> Result<(), UsageError> {
    let refuse = |message: &str| Err(UsageError(message.into()));
    let base = wanted.control.as_ref().and_then(|control| control.base_url.as_ref());
    let has_acme = wanted.control.as_ref().is_some_and(|control| control.acme.acme_email.is_some());
    if has_acme
        && !base
            .is_some_and(|url| url.scheme() == "https" && values::host_name(url.host_str().unwrap_or_default()).is_ok())
    {
        return refuse("--acme-email needs a --base-url with https:// and a public name, like https://s.example");
    } else if wanted.admin_host.is_some() && wanted.admin_host.as_deref() == base.and_then(|url| url.host_str()) {
        return refuse("--admin-host needs a host of its own: every path of --base-url's host is a code");
    }
    let Some(edge) = &mut wanted.edge else { return Ok(()) };
    if has_acme {
        edge.listen.get_or_insert_with(|| everywhere(80));
        edge.tls.tls_listen.get_or_insert_with(|| everywhere(443));
    }
    let tls = &edge.tls;
    let may_be_issued = has_acme || wanted.source.as_ref().is_some_and(|source| !source.control.is_empty());
    let needs_tls = [
        ("--tls-cert", !tls.tls_cert.is_empty()),
        ("--hsts", tls.hsts.is_some()),
        ("--http3 on", tls.http3 == Http3::On),
        ("--admin-host", wanted.admin_host.is_some()),
    ];
    speaks_http3(tls.http3, cfg!(feature = "http3"))?;
    if tls.tls_cert.len() != tls.tls_key.len() {
        refuse("each --tls-cert needs its --tls-key, in the same order")
    } else if tls.tls_listen.is_some() && tls.tls_cert.is_empty() && !may_be_issued {
        refuse("--tls-listen needs --tls-cert and --tls-key, or a control plane with --acme-email")
    } else if let Some((flag, _)) = needs_tls.into_iter().find(|(_, is_given)| *is_given && tls.tls_listen.is_none()) {
        refuse(&format!("{flag} needs --tls-listen, like --tls-listen '[::]:443'"))
    } else {
        Ok(())
    }
}

pub fn speaks_http3(wish: Http3, is_built_in: bool) -> Result<bool, UsageError> {
    match wish {
        Http3::On if !is_built_in => {
            Err(UsageError("--http3 on: this Carom was built without HTTP/3; build it with `--features http3`".into()))
        }
        _ => Ok(is_built_in && wish != Http3::Off),
    }
}

/// Returns the address that listens on both IPv4 and IPv6, or on IPv4 alone if the machine has no IPv6.
fn everywhere(port: u16) -> SocketAddr {
    match TcpListener::bind((Ipv6Addr::UNSPECIFIED, 0)) {
        Ok(_) => (Ipv6Addr::UNSPECIFIED, port).into(),
        Err(_) => (Ipv4Addr::UNSPECIFIED, port).into(),
    }
}

pub fn edge_settings(edge: &EdgeOptions, http3_port: Option<u16>, admin: Option<AdminHost>) -> TlsSettings {
    let files = edge.tls.tls_cert.iter().cloned().zip(edge.tls.tls_key.iter().cloned()).collect();
    TlsSettings { files, hsts: edge.tls.hsts.clone(), http3_port, admin: admin.map(Arc::new) }
}

/// Returns the two ends of the queue through which the edge passes connections for `host` to the control plane.
pub fn admin_host(host: String, port: u16) -> (AdminHost, mpsc::Receiver<HandedOver>) {
    let (sender, receiver) = mpsc::channel(ADMIN_QUEUE);
    let url = if port == 443 { format!("https://{host}/") } else { format!("https://{host}:{port}/") };
    (AdminHost { host, url, take_over: Box::new(move |stream, read| _ = sender.try_send((stream, read))) }, receiver)
}

pub fn acme_settings(control: &ControlOptions, admin_host: Option<String>) -> Result<Option<AcmeSettings>> {
    let external_account = external_account(control)?;
    let Some(email) = control.acme.acme_email.clone() else { return Ok(None) };
    let roots = roots::read("--acme-ca", control.acme.acme_ca.as_deref())?;
    Ok(Some(AcmeSettings {
        email,
        directory: control.acme.acme_directory.to_string(),
        roots,
        more_hosts: admin_host.into_iter().collect(),
        external_account,
        retries_at_start: control.acme.acme_retry,
    }))
}

fn external_account(control: &ControlOptions) -> Result<Option<ExternalAccount>, UsageError> {
    match (&control.acme.acme_eab_key_id, &control.acme.acme_eab_key) {
        (None, None) => Ok(None),
        (Some(id), Some(key)) if control.acme.acme_email.is_some() => {
            let (id, key) = (values::secret("--acme-eab-key-id", id)?, values::secret("--acme-eab-key", key)?);
            let account = ExternalAccount::new(id, &key);
            account
                .map(Some)
                .ok_or_else(|| UsageError("--acme-eab-key must be Base64, as the authority gives it".into()))
        }
        _ => Err(UsageError("--acme-eab-key-id and --acme-eab-key need each other, and --acme-email".into())),
    }
}

pub fn of_the_api(control: &ControlOptions) -> Result<Option<Tls>> {
    match (control.api_tls_cert.clone(), control.api_tls_key.clone()) {
        (None, None) => Ok(None),
        (Some(chain), Some(key)) => {
            let certificates = Arc::<Certificates>::default();
            certificates.follow_files(&[(chain, key)])?;
            Ok(Some(certificates.server_config(&["http/1.1"])?))
        }
        _ => Err(UsageError("--api-tls-cert and --api-tls-key go together".into()).into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_build_without_http3_says_so_when_it_is_asked_for() {
        assert!(speaks_http3(Http3::On, false).unwrap_err().0.contains("built without HTTP/3"));
        let cases = [(Http3::Auto, false), (Http3::Auto, true), (Http3::Off, true)];
        assert_eq!(cases.map(|(wish, is_built_in)| speaks_http3(wish, is_built_in).unwrap()), [false, true, false]);
    }
}
