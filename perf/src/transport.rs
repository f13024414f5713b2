//! The load generator's connections, with or without TLS.

use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use monoio::buf::IoBufMut;
use monoio::io::{AsyncReadRent, AsyncWriteRentExt};
use monoio::net::TcpStream;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, CustomExtension, DnType, IsCa, KeyPair, RsaKeySize};
use rustls::client::Resumption;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, ClientConnection, RootCertStore};
use socket2::{Domain, Socket, Type};

pub const HOST: &str = "s.example";

/// Writes `site.pem` and `site.key`, and returns the root. The chain has the keys and about the size of one from Let's
/// Encrypt: a P-256 leaf under a P-384 intermediate, or RSA-2048 for both, under an RSA-4096 root.
pub fn write_certificate(directory: &Path, is_rsa: bool) -> Result<CertificateDer<'static>> {
    let rsa = |size| KeyPair::generate_rsa_for(&rcgen::PKCS_RSA_SHA256, size);
    let key = |curve| if is_rsa { rsa(RsaKeySize::_2048) } else { KeyPair::generate_for(curve) };
    let parameters = |name: &str, random_bytes: usize| {
        let mut parameters = CertificateParams::new((name == HOST).then(|| name.to_owned()).as_slice())?;
        parameters.distinguished_name.push(DnType::CommonName, name);
        parameters.is_ca = if name == HOST { IsCa::ExplicitNoCa } else { IsCa::Ca(BasicConstraints::Unconstrained) };
        // This padding stands in for the addresses, policies and signed timestamps that a real certificate has.
        let text = "http://e7.issuers.authority.example/ http://e7.revocations.authority.example/42.crl 2.23.140.1.2.1";
        let filler = text.bytes().chain(std::iter::repeat_with(|| fastrand::u8(..)).take(random_bytes)).collect();
        parameters.custom_extensions.push(CustomExtension::from_oid_content(&[2, 999, 1], filler));
        anyhow::Ok(parameters)
    };
    let root = CertifiedIssuer::self_signed(parameters("Root", 0)?, rsa(RsaKeySize::_4096)?)?;
    let issuer = CertifiedIssuer::signed_by(parameters("Issuer", 80)?, key(&rcgen::PKCS_ECDSA_P384_SHA384)?, &root)?;
    let site_key = key(&rcgen::PKCS_ECDSA_P256_SHA256)?;
    let site = parameters(HOST, 360)?.signed_by(&site_key, &issuer)?;
    eprintln!("The chain has {} bytes.", site.der().len() + issuer.der().len());
    std::fs::write(directory.join("site.pem"), site.pem() + &issuer.pem())?;
    std::fs::write(directory.join("site.key"), site_key.serialize_pem())?;
    Ok(root.der().clone())
}

/// Leaves a server no choice, so that all do the same work: TLS 1.3, X25519, AES-128-GCM, and no resumption.
pub fn tls_config(certificate: &CertificateDer<'static>, protocol: &str) -> Result<Arc<ClientConfig>> {
    let (cipher_suites, kx_groups) =
        (vec![aws_lc_rs::cipher_suite::TLS13_AES_128_GCM_SHA256], vec![aws_lc_rs::kx_group::X25519]);
    let provider = CryptoProvider { cipher_suites, kx_groups, ..aws_lc_rs::default_provider() };
    let mut roots = RootCertStore::empty();
    roots.add(certificate.clone())?;
    let builder =
        ClientConfig::builder_with_provider(provider.into()).with_protocol_versions(&[&rustls::version::TLS13])?;
    let mut config = builder.with_root_certificates(roots).with_no_client_auth();
    (config.alpn_protocols, config.resumption) = (vec![protocol.into()], Resumption::disabled());
    Ok(config.into())
}

/// Connects from one of 250 loopback addresses. A single address would run out of ports, as each stays taken for a
/// while after its close. On loopback, connecting does not wait.
#[allow(unsafe_code)]
pub fn connect(port: u16) -> Result<std::net::TcpStream> {
    let (socket, on) = (Socket::new(Domain::IPV4, Type::STREAM, None)?, 1_i32);
    // SAFETY: the socket is open, and the value is the integer that this option takes.
    unsafe {
        libc::setsockopt(socket.as_raw_fd(), libc::IPPROTO_IP, libc::IP_BIND_ADDRESS_NO_PORT, (&raw const on).cast(), 4)
    };
    socket.bind(&SocketAddr::from(([127, 0, 0, fastrand::u8(1..=250)], 0)).into())?;
    socket.set_tcp_nodelay(true)?;
    socket.connect(&SocketAddr::from((Ipv4Addr::LOCALHOST, port)).into())?;
    Ok(socket.into())
}

pub struct Transport {
    stream: TcpStream,
    tls: Option<(ClientConnection, Vec<u8>)>,
}

impl Transport {
    pub async fn connect(port: u16, tls: Option<&Arc<ClientConfig>>) -> Result<Self> {
        let stream = TcpStream::from_std(connect(port)?)?;
        let session =
            tls.map(|config| anyhow::Ok(ClientConnection::new(config.clone(), HOST.try_into()?)?)).transpose()?;
        let mut transport = Self { stream, tls: session.map(|session| (session, Vec::with_capacity(16 * 1024))) };
        while transport.tls.as_ref().is_some_and(|(session, _)| session.is_handshaking()) {
            transport.send(Vec::new()).await?;
            transport.receive(Vec::new()).await?;
        }
        Ok(transport)
    }

    pub fn is_resumed(&self) -> bool {
        self.tls.as_ref().is_some_and(|(session, _)| session.handshake_kind() == Some(rustls::HandshakeKind::Resumed))
    }

    /// Sends `bytes`, and returns the buffer for reuse.
    pub async fn send(&mut self, mut bytes: Vec<u8>) -> Result<Vec<u8>> {
        if let Some((session, _)) = &mut self.tls {
            session.writer().write_all(&bytes)?;
            bytes.clear();
            while session.wants_write() {
                session.write_tls(&mut bytes)?;
            }
        }
        let (written, mut bytes) = self.stream.write_all(bytes).await;
        bytes.clear();
        Ok(written.map(|_| bytes)?)
    }

    /// Appends to `input`: with TLS, perhaps nothing.
    pub async fn receive(&mut self, mut input: Vec<u8>) -> Result<Vec<u8>> {
        let buffer = self.tls.as_mut().map_or(&mut input, |(_, received)| received);
        let held_bytes = buffer.len();
        let (read, filled) = self.stream.read(std::mem::take(buffer).slice_mut(held_bytes..)).await;
        *buffer = filled.into_inner();
        ensure!(read? > 0, "the connection was closed before its reply");
        if let Some((session, received)) = &mut self.tls {
            let mut rest = &received[..];
            while !rest.is_empty() && session.read_tls(&mut rest)? > 0 {
                session.process_new_packets()?;
                let read = session.reader().read_to_end(&mut input);
                read.or_else(|error| if error.kind() == ErrorKind::WouldBlock { Ok(0) } else { Err(error) })?;
            }
            received.clear();
        }
        Ok(input)
    }
}
