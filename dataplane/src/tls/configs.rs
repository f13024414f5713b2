//! The settings of TLS over TCP.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::crypto::aws_lc_rs::{default_provider, kx_group};
use rustls::server::{NoServerSessionStorage, ProducesTickets};
use rustls::{CipherSuite, ServerConfig};

use super::compression::Algorithm;
use super::hello::{Group, Hello};
use super::{Certificates, TicketKeys};

/// A configuration for each combination of key exchange group and cipher order that a ClientHello can call for. They
/// resume each other's sessions.
pub struct Configs(Vec<[Arc<ServerConfig>; 2]>);

impl Configs {
    pub fn new(
        certificates: &Arc<Certificates>,
        tickets: &Arc<TicketKeys>,
        protocols: &[&str],
    ) -> Result<Self, rustls::Error> {
        let of_group = |group: Group| {
            let classical = match group {
                Group::X25519 => kx_group::X25519,
                Group::P256 => kx_group::SECP256R1,
                Group::P384 => kx_group::SECP384R1,
            };
            let mut provider =
                CryptoProvider { kx_groups: vec![kx_group::X25519MLKEM768, classical], ..default_provider() };
            // Prefer AES-128-GCM, whose handshake hashes with SHA-256, for which processors have instructions.
            provider.cipher_suites.sort_by_key(|suite| suite.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
            let in_client_order = server_config(provider, certificates.clone(), tickets.clone(), protocols)?;
            let mut in_our_order = in_client_order.clone();
            in_our_order.ignore_client_order = true;
            Ok([in_our_order, in_client_order].map(Arc::new))
        };
        Group::ALL.into_iter().map(of_group).collect::<Result<_, _>>().map(Self)
    }

    pub fn for_hello(&self, hello: &Hello) -> Arc<ServerConfig> {
        self.0[hello.group as usize][usize::from(hello.prefers_chacha)].clone()
    }
}

/// Returns a configuration for TLS 1.3 and 1.2.
pub(super) fn server_config(
    provider: CryptoProvider,
    certificates: Arc<Certificates>,
    tickets: Arc<dyn ProducesTickets>,
    protocols: &[&str],
) -> Result<ServerConfig, rustls::Error> {
    let builder = ServerConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions()?;
    let mut config = builder.with_no_client_auth().with_cert_resolver(certificates);
    config.alpn_protocols = protocols.iter().map(|name| name.as_bytes().to_vec()).collect();
    // Tickets need no table that the cores would share.
    (config.ticketer, config.session_storage) = (tickets, Arc::new(NoServerSessionStorage {}));
    config.send_tls13_tickets = 1;
    config.cert_compressors = vec![&Algorithm::Brotli, &Algorithm::Zlib];
    // Our compressors have a cache for each thread. The cache of rustls would put one lock in front of all cores.
    config.cert_compression_cache = Arc::new(rustls::compress::CompressionCache::Disabled);
    Ok(config)
}
