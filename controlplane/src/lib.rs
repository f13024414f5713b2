//! The control plane: it creates and changes links, feeds them to the edges, and counts their clicks.

#![forbid(unsafe_code)]

mod abuse;
mod acme;
mod analytics;
mod archive;
mod background;
mod backup;
mod codes;
mod control;
mod dashboard;
mod database;
mod domains;
mod engines;
mod error;
mod feed;
mod http;
mod import;
mod keys;
mod limits;
mod links;
mod metrics;
mod migrate;
mod privacy;
mod secrets;
mod sessions;
mod spreadsheet;
mod store;
mod webhooks;

pub use abuse::{AbuseSettings, Blocklist};
pub use acme::{AcmeSettings, ExternalAccount};
pub use analytics::Retention;
pub use backup::{BackupError, Restored, backup, backup_to, restore, restore_from};
pub use control::{Control, Settings, StartError};
pub use engines::{Address, Engines, Form};
pub use feed::{Shelf, is_edge_name};
pub use http::{HandedOver, HttpServer, Monitored, Tls};
pub use import::{
    DateOrder, Event as ImportEvent, ImportError, ImportOptions, Tally as ImportTally, build_snapshot, try_import,
};
pub use links::Status;
pub use migrate::{Migrated, MigrationError, migrate, prepare_restored};
pub use secrets::Secret;
pub use sessions::OidcSettings;
pub use webhooks::{PurgeZone, WebhookSettings};
