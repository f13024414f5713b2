//! Everything that faces the edges: their requests for changes, the record of what each has confirmed, and their snapshots.

mod bucket;
mod exchange;
mod fleet;
mod look_ups;
mod publisher;
mod selection;
mod tail;
mod ticket_keys;

pub use self::bucket::SnapshotBucket;
pub use self::exchange::Feed;
pub use self::fleet::{Fleet, FleetSettings, Receipt, Standing};
pub use self::look_ups::LookUps;
pub use self::publisher::{Publisher, PublisherSettings};
pub use self::selection::{BuildError, Sources};
pub use self::tail::Tail;
pub use self::ticket_keys::TicketKeys;
