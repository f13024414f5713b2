//! A certificate authority for the tests, and a TLS client that trusts it.

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, HandshakeKind, RootCertStore, StreamOwned, SupportedProtocolVersion};

use super::Client;

pub static AUTHORITY: LazyLock<Authority> = LazyLock::new(|| {
    let mut parameters = CertificateParams::default();
    parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    parameters.distinguished_name.push(DnType::CommonName, "Test authority");
    Authority(CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap())
});

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// Writes `PATH.pem` and `PATH.key`, and gives the certificate.
    pub fn issue(&self, path: &Path, names: &[&str]) -> Vec<u8> {
        let (key, names) =
            (KeyPair::generate().unwrap(), names.iter().map(|name| name.to_string()).collect::<Vec<_>>());
        let certificate = CertificateParams::new(names).unwrap().signed_by(&key, &self.0).unwrap();
        std::fs::write(path.with_extension("key"), key.serialize_pem()).unwrap();
        std::fs::write(path.with_extension("pem"), certificate.pem() + &self.pem()).unwrap();
        certificate.der().to_vec()
    }
}

/// The flags for a server that is `s.example` and `localhost`. Its files stay for as long as the folder that this gives.
pub fn secure_options() -> (String, tempfile::TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("site");
    AUTHORITY.issue(&path, &["s.example", "localhost"]);
    std::fs::write(folder.path().join("authority.pem"), AUTHORITY.pem()).unwrap();
    (format!("--tls-listen 127.0.0.1:0 --tls-cert {0}.pem --tls-key {0}.key", path.display()), folder)
}

/// The flag with which Chromium accepts the certificate of [`secure_options`].
#[cfg(feature = "http3")]
pub fn chromium_trust(folder: &Path) -> String {
    let pin = "openssl pkey -in site.key -pubout -outform der | openssl dgst -sha256 -binary | base64";
    let pin = super::run_tool(super::tool("sh", &["-c", pin]).current_dir(folder));
    format!("--ignore-certificate-errors-spki-list={}", pin.trim())
}

/// A client's settings. Connections that share them resume each other's sessions.
#[derive(Clone)]
pub struct Tls(Arc<ClientConfig>);

#[derive(Debug)]
pub struct Handshake {
    pub certificate: Vec<u8>,
    pub protocol: String,
    pub is_resumed: bool,
    pub group: Option<rustls::NamedGroup>,
}

impl Tls {
    pub fn new(protocols: &[&str]) -> Self {
        Self::with(&AUTHORITY.pem(), protocols, rustls::ALL_VERSIONS)
    }

    pub fn with(root: &str, protocols: &[&str], versions: &[&'static SupportedProtocolVersion]) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(root.as_bytes()).unwrap()).unwrap();
        let builder = ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let mut config =
            builder.with_protocol_versions(versions).unwrap().with_root_certificates(roots).with_no_client_auth();
        config.alpn_protocols = protocols.iter().map(|name| name.as_bytes().to_vec()).collect();
        Self(config.into())
    }

    pub fn connect(&self, address: SocketAddr, host: &str) -> io::Result<(Client, Handshake)> {
        self.upgrade(Client::try_connect(address)?, host)
    }

    pub fn upgrade(&self, client: Client, host: &str) -> io::Result<(Client, Handshake)> {
        let mut connection = ClientConnection::new(self.0.clone(), host.to_owned().try_into().unwrap()).unwrap();
        connection.complete_io(&mut client.stream())?;
        let handshake = Handshake {
            certificate: connection.peer_certificates().ok_or(io::ErrorKind::UnexpectedEof)?[0].to_vec(),
            protocol: String::from_utf8_lossy(connection.alpn_protocol().unwrap_or_default()).into(),
            group: connection.negotiated_key_exchange_group().map(|group| group.name()),
            is_resumed: connection.handshake_kind() == Some(HandshakeKind::Resumed),
        };
        Ok((client.wrapped(|socket| Ok(StreamOwned::new(connection, socket)))?, handshake))
    }
}
