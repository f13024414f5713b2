//! Keeps the edge's links current: from the control plane's feed, or from a watched file.

mod download;
mod follower;
mod handover;
mod identity;
mod journal;
mod mapping;
mod misses;
mod pacing;
mod petitions;
mod replica;
#[cfg(test)]
mod simulation;
mod site_items;
mod throughput;
mod ticket_keys;
mod uplink;
mod watch;

pub use follower::{Follower, restore};
pub use handover::{Position, Predecessor};
pub use identity::Identity;
#[cfg(feature = "fuzz")]
pub use journal::Journal;
pub use misses::{Misses, Origin, Resolver};
pub use pacing::{Backoff, Signal};
pub use petitions::{Courier, Lanes, Ticket};
pub use replica::Replica;
pub use ticket_keys::FleetTicketKeys;
pub use uplink::Uplink;
pub use watch::FileWatch;
