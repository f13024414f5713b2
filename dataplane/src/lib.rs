//! The edge: pinned threads that answer redirects from memory, and the threads that keep that memory current.
//!
//! A *core* is one serving thread. A *hit* is a request for a link that the edge holds, and a *miss* is any other. The
//! *feed* is the control plane's ordered log of changes, and the *overlay* holds those that follow the snapshot.
//!
//! Each module uses only modules that stand below it in this table.
//!
//! | Module | Its job |
//! |---|---|
//! | `edge` | starts the threads, and stops them |
//! | `cores` | sockets, runtimes and timeouts |
//! | `http1`, `http2`, `http3` | bytes to requests, and replies to bytes |
//! | `exchange` | what HTTP/2 and HTTP/3 share |
//! | `responder` | one core's work on a request: decide, record the click, or wait for the control plane |
//! | `feed` | keeps the links current: follows the feed, writes the journal, and resolves misses |
//! | `visit_checks` | asks the control plane about passwords, visit limits and reports |
//! | `clicks` | carries clicks from the cores to the control plane |
//! | `uplink` | the HTTP client for the control plane |
//! | `check` | tries the settings, for `carom check` |
//! | `access_log` | a line for each request, written off the serving cores |
//! | `decide` | a request to a reply |
//! | `metrics` | counters, latencies and their Prometheus text |
//! | `links` | what the cores read: snapshot, overlay, miss cache and domains |
//! | `request` | a request in any version of HTTP, and the meaning of its headers |
//! | `policy` | the settings that affect replies |
//! | `client` | an address's country, and the limit on its 404s |
//! | `tls` | certificates, ticket keys, and each connection's session |
//! | `settings` | what an edge is told |
//! | `handover`, `worker`, `notifier` | the old process in an upgrade; background threads; waking a core |
//! | `clock`, `error`, `frames`, `hasher`, `limits`, `reload` | small parts that use no other module |

mod access_log;
mod check;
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

pub use check::check;
pub use cores::{Listeners, Mailbox, QuicSockets, bind, bind_quic};
pub use decide::try_request;
pub use edge::Edge;
pub use error::Error;
pub use handover::{Position, Predecessor};
pub use settings::{
    AccessLogSettings, AdminHost, ClickLogSettings, ControlSettings, Drain, Io, Settings, Source, TlsSettings,
};
pub use tls::Certificates;
