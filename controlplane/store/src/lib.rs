//! The store of record: small traits of reads and conditional writes, and one folder for each engine.
//!
//! A store holds no rule. A caller reads what it needs, lets `carom_model` decide, and asks for a write that happens only
//! if nothing in its way has changed meanwhile. Each method is atomic, and a write is durable when it returns.

#![forbid(unsafe_code)]

#[cfg(test)]
mod conformance;
#[cfg(feature = "dynamodb")]
mod dynamodb;
mod etcd;
mod groups;
mod intents;
mod moving;
mod postgres;
mod shared;
mod sql;
mod sqlite;
mod traits;

#[cfg(feature = "dynamodb")]
pub use self::dynamodb::{DynamoStore, move_to_table, reach_table};
pub use self::etcd::EtcdLedgers;
pub use self::intents::{Home, SqlStore};
pub use self::moving::{compare_stores, copy_store};
pub use self::postgres::PostgresStore;
pub use self::sqlite::{SQLITE_SCHEMA, SqliteStore, home_in, prepare_restored};
pub use self::traits::*;
