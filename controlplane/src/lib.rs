//! The control plane: it creates and changes links, feeds them to the edges, and counts their clicks.
//!
//! This crate opens the engines that the settings name, and puts the crates beneath it together. It is the only one of
//! them that the binary uses. `docs/architecture.md` shows what each of the others is for.

#![forbid(unsafe_code)]

mod background;
mod backup;
mod check;
mod control;
mod engines;
mod layout;
mod links_table;
mod migrate;
mod settings;
mod staging;
mod standalone;
mod wiring;

pub use carom_engines::{Address, Form};
pub use carom_formats::blocklist::Blocklist;
pub use carom_formats::clicks::{ClickFormat, ClickWriter};
pub use carom_formats::{DateOrder, ImportError, ImportEvent, ImportOptions, ImportTally};
pub use carom_model::feed::is_edge_name;
pub use carom_model::link::Status;
pub use carom_service::auth::OidcSettings;
pub use carom_service::certificates::{AcmeSettings, ExternalAccount};
pub use carom_service::webhooks::PurgeZone;
pub use carom_service::worker::WorkerSettings;
pub use carom_stats::{Retention, RowRetention};
pub use carom_web::{ClickList, HandedOver, HttpServer, Monitored, Tls, is_route};

pub use self::backup::{
    BackupError, Restored, backup, backup_to, restore, restore_for_staging, restore_from, table_of_links,
};
pub use self::check::check;
pub use self::control::{Control, StartError};
pub use self::layout::Secret;
pub use self::migrate::{
    Migrated, MigrationError, is_embedded, migrate, move_links, prepare_restored, prepare_staging,
};
pub use self::settings::{AbuseSettings, ClickExportTarget, Engines, Settings, WebhookSettings};
#[allow(deprecated)]
pub use self::standalone::{Shelf, SnapshotMirror, build_snapshot, try_import};
pub use carom_model::access::Role;
pub use carom_model::people::GroupTeam;
