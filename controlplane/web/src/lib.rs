//! The API, the routes that edges call, and the dashboard. Each is a thin layer: it reads a request, calls a capability of
//! `carom-service`, and writes the reply.

#![forbid(unsafe_code)]

mod api;
mod authenticator;
mod compatible;
mod dashboard;
mod edges;
mod extract;
mod mount;
mod ops;
mod own_api;
mod problem;
mod replies;
mod router;
mod server;
mod state;

pub use self::api::click_log::ClickList;
pub use self::authenticator::Authenticator;
pub use self::edges::edge_router;
pub use self::mount::is_route;
pub use self::ops::Monitored;
pub use self::replies::Replies;
pub use self::router::api_router;
pub use self::server::{HandedOver, HttpServer, Tls, serve_handed_over, serve_listener};
pub use self::state::{Capabilities, EdgeAccess, Services};
