//! What every engine offers. A caller takes only the traits that it needs.

mod access;
mod complaints;
mod coordination;
mod feed;
mod links;
mod outbox;

pub use self::access::{Erasures, Keys, Sessions};
pub use self::complaints::{Complaints, Filed};
pub use self::coordination::{CatchUpNumber, JobLeases, Ledgers, Notes, Peers};
pub use self::feed::{ChangeLog, Edges, Installation, SiteItems};
pub use self::links::{Inserted, Insertion, KeyedReply, LinkReads, LinkWrites, Updated, WordIndex};
pub use self::outbox::Outbox;

/// All the traits together. Only the wiring holds this.
pub trait Store:
    LinkWrites
    + WordIndex
    + ChangeLog
    + SiteItems
    + Edges
    + Keys
    + Sessions
    + Erasures
    + Complaints
    + Outbox
    + Ledgers
    + JobLeases
    + Peers
    + Notes
{
}

/// The outcome of a conditional write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Put {
    Stored,
    /// Its condition did not hold, and nothing was written.
    Rejected,
}

impl Put {
    pub fn stored_if(is_stored: bool) -> Self {
        if is_stored { Self::Stored } else { Self::Rejected }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Removal {
    Removed,
    NotFound,
}

impl Removal {
    pub fn removed_if(was_there: bool) -> Self {
        if was_there { Self::Removed } else { Self::NotFound }
    }
}
