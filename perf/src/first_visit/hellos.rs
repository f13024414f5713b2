//! The clients whose first visits are measured. They differ in what their TLS ClientHello offers.

use std::collections::VecDeque;
use std::io::Cursor;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{ClientSessionStore, Resumption, Tls12ClientSessionValue, Tls13ClientSessionValue};
use rustls::compress::{CertDecompressor, DecompressionFailed};
use rustls::crypto::aws_lc_rs::{cipher_suite, default_provider, kx_group};
use rustls::crypto::{CryptoProvider, SupportedKxGroup};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateCompressionAlgorithm, ClientConfig, DigitallySignedStruct, NamedGroup, SignatureScheme};

/// Each has the groups, key shares, cipher suites and certificate compression of the client that it is named after.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Hello {
    Chrome,
    Phone,
    Openssl,
}

impl Hello {
    pub fn name(self) -> &'static str {
        match self {
            Self::Chrome => "Chrome",
            Self::Phone => "a phone",
            Self::Openssl => "OpenSSL 3.0",
        }
    }

    /// Returns the key exchange that the client prefers, and sends a key share for.
    pub fn key_exchange(self) -> &'static dyn SupportedKxGroup {
        if self == Self::Chrome { kx_group::X25519MLKEM768 } else { kx_group::X25519 }
    }

    /// Returns the client's configuration for HTTP/2. One that `resumes` must be used with one server only.
    pub fn tcp_config(self, resumes: bool) -> Result<ClientConfig> {
        let (aes128, aes256, chacha) = (
            cipher_suite::TLS13_AES_128_GCM_SHA256,
            cipher_suite::TLS13_AES_256_GCM_SHA384,
            cipher_suite::TLS13_CHACHA20_POLY1305_SHA256,
        );
        let cipher_suites =
            if self == Self::Openssl { vec![aes256, chacha, aes128] } else { vec![aes128, aes256, chacha] };
        let post_quantum = (self == Self::Chrome).then_some(kx_group::X25519MLKEM768);
        let kx_groups =
            post_quantum.into_iter().chain([kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1]).collect();
        let builder = ClientConfig::builder_with_provider(
            CryptoProvider { cipher_suites, kx_groups, ..default_provider() }.into(),
        );
        let builder = builder.with_protocol_versions(&[&rustls::version::TLS13])?.dangerous();
        let mut config = builder.with_custom_certificate_verifier(Arc::new(AnyCertificate)).with_no_client_auth();
        config.alpn_protocols = vec![b"h2".into()];
        config.cert_decompressors = if self == Self::Openssl { Vec::new() } else { vec![&Brotli] };
        config.resumption = if resumes { Resumption::store(Arc::<Tickets>::default()) } else { Resumption::disabled() };
        Ok(config)
    }

    #[cfg(feature = "http3")]
    pub fn quic_config(self) -> Result<quiche::Config> {
        let mut tls = boring::ssl::SslContextBuilder::new(boring::ssl::SslMethod::tls())?;
        tls.add_certificate_compression_algorithm(Brotli)?;
        tls.set_curves_list(if self == Self::Chrome {
            "X25519MLKEM768:X25519:P-256:P-384"
        } else {
            "X25519:P-256:P-384"
        })?;
        let mut config = quiche::Config::with_boring_ssl_ctx_builder(quiche::PROTOCOL_VERSION, tls)?;
        crate::http3::configure(&mut config)?;
        config.enable_early_data();
        Ok(config)
    }
}

#[derive(Debug)]
struct Brotli;

impl CertDecompressor for Brotli {
    fn decompress(&self, mut input: &[u8], output: &mut [u8]) -> Result<(), DecompressionFailed> {
        brotli::BrotliDecompress(&mut input, &mut Cursor::new(output)).map_err(|_| DecompressionFailed)
    }

    fn algorithm(&self) -> CertificateCompressionAlgorithm {
        CertificateCompressionAlgorithm::Brotli
    }
}

#[cfg(feature = "http3")]
impl boring::ssl::CertificateCompressor for Brotli {
    const ALGORITHM: boring::ssl::CertificateCompressionAlgorithm =
        boring::ssl::CertificateCompressionAlgorithm::BROTLI;
    const CAN_COMPRESS: bool = false;
    const CAN_DECOMPRESS: bool = true;

    fn decompress<W: std::io::Write>(&self, mut input: &[u8], output: &mut W) -> std::io::Result<()> {
        brotli::BrotliDecompress(&mut input, output)
    }
}

/// Accepts any certificate. The load generator's one core would otherwise spend more on checking signatures than the
/// server does on the whole visit.
#[derive(Debug)]
struct AnyCertificate;

type Verified<T> = Result<T, rustls::Error>;

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Verified<ServerCertVerified> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ECDSA_NISTP256_SHA256, SignatureScheme::RSA_PSS_SHA256]
    }
}

/// Keeps a ticket for each of many connections to one server, where rustls's own store keeps eight.
#[derive(Debug, Default)]
struct Tickets(Mutex<VecDeque<Tls13ClientSessionValue>>);

impl ClientSessionStore for Tickets {
    fn insert_tls13_ticket(&self, _: ServerName<'static>, ticket: Tls13ClientSessionValue) {
        self.0.lock().expect("no holder panics").push_back(ticket);
    }

    fn take_tls13_ticket(&self, _: &ServerName<'static>) -> Option<Tls13ClientSessionValue> {
        self.0.lock().ok()?.pop_front()
    }

    fn kx_hint(&self, _: &ServerName<'_>) -> Option<NamedGroup> {
        None
    }

    fn tls12_session(&self, _: &ServerName<'_>) -> Option<Tls12ClientSessionValue> {
        None
    }

    fn set_kx_hint(&self, _: ServerName<'static>, _: NamedGroup) {}
    fn set_tls12_session(&self, _: ServerName<'static>, _: Tls12ClientSessionValue) {}
    fn remove_tls12_session(&self, _: &ServerName<'static>) {}
}
