//! What all cores' endpoints share, and the settings of each.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use super::{Limits, PACKET_BYTES};
use crate::error::Error;
use crate::limits::{BLOCK_BYTES, HELD_BYTES, STREAMS};
use crate::settings::{Settings, Source};
use crate::tls::{Certificates, TicketKeys, derive_key, quic_context};

pub struct Shared {
    certificates: Arc<Certificates>,
    tickets: Arc<TicketKeys>,
    /// A random key that signs Retry tokens and generates connection ids.
    pub(super) token_key: [u8; 16],
    /// The key of stateless resets. It is the same after a restart, so that the new process can tell the clients of the
    /// old one that their connections are gone.
    pub(super) reset_key: [u8; 16],
    /// Connection ids hold the id of their process, XORed with this so that clients cannot read it.
    pub(super) process_mask: u32,
    pub(super) process: u32,
}

impl Shared {
    /// `lasting_secret` comes from the function of that name.
    pub fn new(
        certificates: Arc<Certificates>,
        tickets: Arc<TicketKeys>,
        lasting_secret: &[u8],
        process: u32,
    ) -> Result<Self, Error> {
        let mut token_key = [0; 16];
        getrandom::fill(&mut token_key).map_err(|error| Error::Quic(error.to_string()))?;
        let (reset_key, process_mask) =
            (derive_key(lasting_secret, b"reset"), u32::from_be_bytes(derive_key(lasting_secret, b"mask")));
        Ok(Self { certificates, tickets, token_key, reset_key, process_mask, process })
    }

    pub(super) fn config(&self, limits: Limits) -> Result<quiche::Config, Box<dyn std::error::Error + Send + Sync>> {
        let tls = quic_context(self.certificates.clone(), self.tickets.clone())?;
        let mut config = quiche::Config::with_boring_ssl_ctx_builder(quiche::PROTOCOL_VERSION, tls)?;
        config.set_application_protos(quiche::h3::APPLICATION_PROTOCOL)?;
        // A client sends early data within the limits that it remembers, so no release may lower those below.
        config.enable_early_data();
        config.set_max_idle_timeout(limits.idle.as_millis() as u64);
        config.set_max_send_udp_payload_size(PACKET_BYTES);
        config.set_initial_max_streams_bidi(STREAMS as u64);
        // A control stream, two for QPACK, and room for those that clients open only to test that unknown types are
        // ignored.
        config.set_initial_max_streams_uni(8);
        config.set_initial_max_data(HELD_BYTES as u64 / 2);
        config.set_max_connection_window(HELD_BYTES as u64 / 2);
        config.set_initial_max_stream_data_bidi_remote(BLOCK_BYTES as u64);
        config.set_initial_max_stream_data_uni(BLOCK_BYTES as u64);
        config.set_max_stream_window(BLOCK_BYTES as u64);
        config.set_active_connection_id_limit(3);
        // The longest `Location` is several congestion windows long.
        config.set_send_capacity_factor(10.0);
        config.enable_pacing(false);
        config.grease(false);
        Ok(config)
    }
}

/// Returns a secret that is the same after a restart, and differs on every other edge. Stateless resets are derived from
/// it. An edge that could compute another's could be made to end that edge's connections (RFC 9000, section 21.11).
pub fn lasting_secret(settings: &Settings, edge_name: Option<&str>, address: Option<SocketAddr>) -> Vec<u8> {
    let read = |path: &Path| std::fs::read(path).unwrap_or_default();
    let secret = match &settings.source {
        Source::Control(control) => control.token.clone().into_bytes(),
        Source::File { .. } => settings.tls.files.iter().flat_map(|(_, key)| read(key)).collect(),
    };
    let place = format!("{edge_name:?} {address:?} {:?}", rustix::system::uname().nodename());
    [secret, read("/proc/sys/kernel/random/boot_id".as_ref()), place.into_bytes()].concat()
}
