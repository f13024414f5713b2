//! The commands that call the API: tables for people, and JSON for scripts.

mod abuse;
mod api;
mod click_export;
mod clicks;
mod dashboard;
mod domains;
mod export;
mod fields;
mod filters;
mod fleet;
pub mod import;
mod keys;
mod links;
mod output;
mod people;
mod probe;
mod qr;
mod shares;
mod stats;
mod webhooks;

pub use abuse::Abuse;
pub use api::Connection;
pub use clicks::Clicks;
pub use dashboard::Dashboard;
pub use domains::Domains;
pub use export::Export;
pub use fleet::Fleet;
pub use keys::Keys;
pub use links::{Links, Shorten};
pub use output::{OutputError, print_json, print_line, print_record};
pub use people::People;
pub use probe::Probe;
pub use shares::Shares;
pub use stats::Stats;
pub use webhooks::Webhooks;
