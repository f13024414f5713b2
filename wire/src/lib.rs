//! The messages between an edge and the control plane.
//!
//! They are Protocol Buffers in plain HTTP requests that the edge sends, so they pass through any reverse proxy, and
//! a field added later is skipped by a peer one release behind. A tag is never reused. `docs/formats.md` has more.

#![forbid(unsafe_code)]

mod campaign;
mod click_log;
mod clicks;
mod feed;
mod forwarded;
mod pages;
mod sequence;
mod site;
mod tickets;
mod trial;
mod visit_check;
mod visitor;

pub use campaign::{QR_PARAMETER, UTM_PARAMETERS, campaign_parameters};
pub use click_log::{CLICK_LOG_VERSION, LoggedClick};
pub use clicks::{BatchId, Click, ClickBatch, ClickDelivery, MalformedBatch, UnknownCode};
pub use feed::{
    Commit, EdgeReport, Entry, EntryKind, FeedReply, FeedRequest, Fill, MAX_COMMITS, MAX_LOOKUP_KEYS, MAX_WAIT_MS,
    SnapshotOffer,
};
pub use forwarded::forwarded_client;
pub use pages::{PAGE_TEXTS, Pages, Translation};
pub use prost::Message;
pub use sequence::Sequence;
pub use site::{Certificate, Challenge, Domain, ItemizedSite, PATH_PLACEHOLDER, Site, SiteIndex, item_digest};
pub use tickets::{TICKET_KEY_PERIOD, TICKET_LIFETIME, TicketKey, TicketKeyList};
pub use trial::{Trial, TrialOutcome};
pub use visit_check::{MAX_VISIT_CHECKS, REPEAT_WINDOW, Ruling, Verdict, Verdicts, VisitCheck, VisitChecks};
pub use visitor::{VisitorKey, as_ipv6, referrer_host};

/// Raised only for a change that a peer of the previous version would misread.
pub const PROTOCOL_VERSION: u32 = 1;

/// Carries [`PROTOCOL_VERSION`] on every request and reply.
pub const PROTOCOL_HEADER: &str = "carom-protocol";

/// A header on every reply, with the number of the control plane's region.
pub const REGION_HEADER: &str = "carom-region";

/// The `User-Agent` of every request that Carom sends.
pub const USER_AGENT: &str = concat!("carom/", env!("CARGO_PKG_VERSION"));

pub const CONTENT_TYPE: &str = "application/x-protobuf";

/// The largest request that a control plane reads.
pub const MAX_REQUEST_BYTES: usize = 48 << 20;

/// The largest reply that an edge reads: the longest record for each look-up or visit check, the changes, and the domains
/// with their certificates.
pub const MAX_REPLY_BYTES: usize = 128 << 20;

/// `POST` a [`FeedRequest`], get a [`FeedReply`].
pub const FEED_PATH: &str = "/feed/changes";

/// `POST` an [`EdgeReport`], once the edge has stopped serving for good. Receipts no longer wait for it.
pub const LEAVE_PATH: &str = "/feed/leave";

/// `POST` a [`ClickDelivery`]; 204 says that it is counted and durable.
pub const CLICKS_PATH: &str = "/feed/clicks";

/// `POST` [`VisitChecks`], get [`Verdicts`].
pub const VISIT_CHECKS_PATH: &str = "/feed/petitions";

/// `GET` this, a slash and a snapshot's id in 16 hexadecimal digits. `Range: bytes=N-` resumes.
pub const SNAPSHOTS_PATH: &str = "/feed/snapshots";

#[doc(hidden)]
#[deprecated = "use `VisitCheck`"]
pub type Petition = VisitCheck;

#[doc(hidden)]
#[deprecated = "use `VisitChecks`"]
pub type Petitions = VisitChecks;

#[doc(hidden)]
#[deprecated = "use `MAX_VISIT_CHECKS`"]
pub const MAX_PETITIONS: usize = MAX_VISIT_CHECKS;

#[doc(hidden)]
#[deprecated = "use `VISIT_CHECKS_PATH`"]
pub const PETITIONS_PATH: &str = VISIT_CHECKS_PATH;
