//! How the control plane reaches the outside: SQLite files, PostgreSQL, S3, Redis, HTTP, the clock and random numbers.
//!
//! An *engine* is whatever keeps data for Carom, embedded or as a server. The store and the stats share the code here.
//! It knows nothing of links or clicks.

#![forbid(unsafe_code)]

mod address;
mod cache;
mod clock;
mod error;
mod files;
mod health;
pub mod http;
pub mod objects;
mod pool;
pub mod postgres;
pub mod random;
mod records;
pub mod sqlite;

pub use self::address::{Address, Form};
pub use self::cache::Cache;
pub use self::clock::Clock;
pub use self::error::{Cause, EngineError, Result};
pub use self::files::SharedFiles;
pub use self::health::{HEALTH_TIMEOUT, Health};
pub use self::records::{RecordKey, Records, Swap};

/// What one step of a long piece of work returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// Nothing is left to do for now.
    Done,
    /// The next step should follow at once.
    More,
}

impl Progress {
    pub fn more_if(has_more: bool) -> Self {
        if has_more { Self::More } else { Self::Done }
    }
}
