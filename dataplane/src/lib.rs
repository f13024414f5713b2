//! The edge: pinned threads that answer redirects from memory, and the threads that keep that memory current.
//!
//! | Module | Its job |
//! |---|---|
//! | `cores` | sockets, runtimes and timeouts |
//! | `tls` | certificates, and each connection's session |
//! | `http1`, `http2`, `http3` | bytes to requests, and replies to bytes |
//! | `exchange` | what the last two of those share |
//! | `client` | who is asking, from where, and whether they miss too often |
//! | `decide` | a request to a reply |
//! | `links` | what the cores read: snapshot, overlay and miss cache |
//! | `feed` | what writes them: the follower, the journal and the miss path |
//! | `clicks` | from the rings to the control plane |

mod clicks;
mod client;
mod clock;
mod cores;
mod decide;
mod edge;
mod error;
mod exchange;
mod feed;
mod frames;
mod handover;
mod hasher;
mod http1;
mod http2;
#[cfg(feature = "http3")]
mod http3;
mod limits;
mod links;
mod metrics;
mod notifier;
mod policy;
mod reload;
mod request;
mod responder;
mod settings;
#[cfg(any(test, feature = "fuzz"))]
mod testing;
mod tls;
mod uplink;
mod visit_checks;
mod worker;

#[doc(hidden)]
pub mod bench;
#[cfg(feature = "fuzz")]
#[doc(hidden)]
pub mod fuzz;

pub use cores::{Listeners, Mailbox, QuicSockets, bind, bind_quic};
pub use edge::Edge;
pub use error::Error;
pub use handover::{Position, Predecessor};
pub use settings::{AdminHost, ClickLogSettings, ControlSettings, Drain, Io, Settings, Source, TlsSettings};
pub use tls::Certificates;
