//! Keeps bad links out: screens destinations, blocks links in bulk, queues reports and flags, and limits rates and words.

mod blocklist;
mod blocks;
mod bursts;
mod rate;
mod reports;
mod rescreen;
mod safe_browsing;
mod screen;
mod words;

use std::path::PathBuf;
use std::time::Duration;

use utoipa_axum::router::OpenApiRouter;

pub use self::blocklist::Blocklist;
pub use self::rate::{Limits, Rate};
pub use self::reports::{Complaint, ComplaintKind, Complaints, take_report};
pub use self::safe_browsing::is_safe_browsing_reason;
pub use self::screen::Screen;
pub use self::words::Words;
use crate::control::App;

/// Zero turns a number off.
#[derive(Clone)]
pub struct AbuseSettings {
    pub blocklists: Vec<PathBuf>,
    pub safe_browsing_key: Option<String>,
    /// Without a final slash.
    pub safe_browsing_url: String,
    /// Refuse a destination that Safe Browsing cannot be asked about.
    pub needs_safe_browsing: bool,
    pub rescreen_interval: Duration,
    /// The clicks in two minutes from which a link can be flagged.
    pub flag_clicks: u64,
    /// Each in a minute.
    pub creates_per_key: u32,
    pub creates_per_address: u32,
    pub failed_sign_ins: u32,
    /// Peers of the API whose `X-Forwarded-For` is believed.
    pub trusted_proxies: Vec<ipnet::IpNet>,
    /// Imported codes skip the rules on words and look-alikes.
    pub members_may_import: bool,
    pub reserved_words: Vec<String>,
    pub forbidden_words: Vec<String>,
}

pub fn router() -> OpenApiRouter<App> {
    blocks::router().merge(reports::router())
}

pub fn start(app: &App, settings: &AbuseSettings) {
    rescreen::start(app, settings);
    if settings.flag_clicks > 0 {
        bursts::start(app, settings.flag_clicks);
    }
}
