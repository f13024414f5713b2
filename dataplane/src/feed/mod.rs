//! Keeps the edge's links current: from the control plane's feed, or from a watched file.

mod download;
mod follower;
mod identity;
mod journal;
mod mapping;
mod misses;
mod replica;
#[cfg(test)]
mod simulation;
mod site_items;
mod ticket_keys;
mod watch;

pub use follower::{Follower, discard, restore};
pub use identity::Identity;
#[cfg(feature = "fuzz")]
pub use journal::Journal;
pub use misses::{Misses, PendingCatchUp, Resolver};
pub use replica::Replica;
pub use ticket_keys::FleetTicketKeys;
pub use watch::FileWatch;
