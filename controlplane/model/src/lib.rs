//! Links, owners, domains and keys, and every rule about them.
//!
//! Nothing here does I/O or reads a clock. A rule takes what has been read and the time, and returns what to write.

#![forbid(unsafe_code)]

pub mod access;
pub mod brand;
pub mod bulk;
pub mod cached_fill;
pub mod card;
pub mod chains;
pub mod change;
pub mod claims;
pub mod click;
pub mod code_style;
pub mod codes;
pub mod complaints;
pub mod domains;
pub mod edit;
pub mod feed;
pub mod history;
pub mod idempotency;
pub mod input;
pub mod limits;
pub mod link;
pub mod list;
pub mod log_window;
pub mod metadata;
pub mod outbox;
pub mod people;
pub mod referrers;
pub mod refusal;
pub mod reserved_words;
pub mod routing;
pub mod tags;
#[cfg(test)]
mod testing;
pub mod time;
pub mod utm;
pub mod visits;
pub mod webhooks;
pub mod worker;
