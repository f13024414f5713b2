//! What the control plane does, by capability.
//!
//! A capability is a struct that holds only the few things that it needs. `carom-controlplane` puts them together, and
//! `carom-web` calls them. A change to a link always reads the same way: load what is in its way, let `carom_model`
//! decide, have the store write if nothing has changed, and otherwise start again.

#![forbid(unsafe_code)]

pub mod abuse;
pub mod archive;
pub mod audit;
pub mod auth;
pub mod bulk;
mod busiest;
pub mod catch_up;
pub mod certificates;
pub mod clicks;
pub mod code_source;
pub mod codes;
mod complaints;
pub mod domains;
pub mod expiry;
pub mod feed;
pub mod hashers;
pub mod imports;
pub mod jobs;
pub mod keys;
pub mod links;
pub mod lock;
pub mod metrics;
pub mod monitor;
pub mod passed_links;
pub mod primed_links;
pub mod privacy;
pub mod rate;
pub mod screening;
pub mod site;
mod stored_list;
pub mod tag_names;
pub mod tags;
pub mod teams;
pub mod utm_templates;
pub mod webhooks;
pub mod worker;

use carom_engines::EngineError;
use carom_model::refusal::Refusal;
use tokio::task::JoinError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a capability has not done what it was asked to.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The request is at fault, or must wait.
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Engine(#[from] EngineError),
}

impl From<JoinError> for Error {
    /// A task has panicked, or the process is ending.
    fn from(error: JoinError) -> Self {
        EngineError::other(error).into()
    }
}
