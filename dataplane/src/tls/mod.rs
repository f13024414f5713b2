//! TLS: the certificates and ticket keys that an edge holds, the choices of a handshake, and the sessions of its connections.

mod certificates;
mod compression;
mod configs;
mod credential;
mod hello;
#[cfg(feature = "http3")]
mod quic;
mod session;
mod tickets;

pub use certificates::Certificates;
pub use configs::Configs;
pub use hello::Hello;
#[cfg(feature = "http3")]
pub use quic::quic_context;
pub use session::Session;
pub use tickets::TicketKeys;
#[cfg(feature = "http3")]
pub use tickets::derive_key;
