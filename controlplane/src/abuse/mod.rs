//! Keeps bad links out: screens destinations, blocks links in bulk, queues reports and flags, and limits rates and words.

mod advisories;
mod blocklist;
mod blocks;
mod budget;
mod bursts;
mod rate;
mod reports;
mod rescreen;
mod rounds;
mod safe_browsing;
mod screen;
mod words;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use utoipa_axum::router::OpenApiRouter;

pub use self::blocklist::Blocklist;
use self::budget::Budget;
pub use self::rate::{Limits, Rate};
pub use self::reports::{Complaint, ComplaintKind, Complaints, take_report};
pub use self::safe_browsing::is_safe_browsing_reason;
pub use self::screen::Screen;
pub use self::words::Words;
use crate::control::App;

/// The `block_reason` of a link that has a destination of which `objection` is said.
fn block_reason(objection: &str) -> String {
    format!("a destination {objection}")
}

/// Zero turns a number off.
#[derive(Clone)]
pub struct AbuseSettings {
    pub blocklists: Vec<PathBuf>,
    pub safe_browsing_key: Option<String>,
    /// Without a final slash.
    pub safe_browsing_url: String,
    /// Refuse a destination that Safe Browsing cannot be asked about.
    pub needs_safe_browsing: bool,
    /// The requests that checking links again may take in a day.
    pub safe_browsing_budget: u32,
    /// How old a listing may be while it keeps a link blocked.
    pub safe_browsing_max_age: Duration,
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
    if let Some(service) = &app.screen.safe_browsing {
        let budget = Arc::new(Budget::new(app.store.clone(), settings.safe_browsing_budget));
        rounds::start(app, service.clone(), budget.clone(), settings.rescreen_interval);
        advisories::start(app, service.clone(), budget, settings);
    }
    if settings.flag_clicks > 0 {
        bursts::start(app, settings.flag_clicks);
    }
}
