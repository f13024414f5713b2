//! Everything that faces the edges: their requests, the record of who has confirmed what, and their snapshots.

mod admin_routes;
mod edge_routes;
mod exchange;
mod fleet;
mod publisher;
mod selection;
mod sharing;
mod shelf;
mod ticket_keys;

pub use admin_routes::admin_router;
pub use edge_routes::edge_router;
pub use fleet::{Fleet, Receipt, is_edge_name};
pub use publisher::{Publisher, PublisherSettings};
pub use shelf::Shelf;
pub use ticket_keys::TicketKeys;
