//! What all routes share: the server, errors, request parsing, and the document that describes them.

mod extract;
mod ops;
mod owner_queue;
mod problem;
mod replies;
mod reply_buffer;
mod router;
mod server;

pub use extract::{JsonBody, PathText, Query, check_text, count_values, parse_json, read_body};
pub use ops::Monitored;
pub use problem::Problem;
pub use replies::{JsonList, Replies};
pub use reply_buffer::WhenFull;
pub use router::{api_router, operations};
pub use server::{HandedOver, HttpServer, PEER_HEADER, SECURE_HEADER, Tls};
