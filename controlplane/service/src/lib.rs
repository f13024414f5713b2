//! What the control plane does, by capability.
//!
//! A capability is a struct that holds only the few things that it needs. `carom-controlplane` puts them together, and
//! `carom-web` calls them. A change to a link always reads the same way: load what is in its way, let `carom_model`
//! decide, have the store write if nothing has changed, and otherwise start again.

#![forbid(unsafe_code)]

pub mod abuse;
pub mod archive;
pub mod auth;
pub mod catch_up;
pub mod certificates;
pub mod clicks;
pub mod codes;
pub mod domains;
mod error;
pub mod feed;
pub mod imports;
pub mod jobs;
pub mod keys;
pub mod links;
pub mod metrics;
pub mod monitor;
pub mod privacy;
pub mod rate;
pub mod screening;
pub mod site;
pub mod webhooks;

pub use self::error::{Error, Result};
