//! The lines of a click log, which an edge without a control plane writes and `carom clicks ingest` reads.

use std::borrow::Cow;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// The version that is written, and the newest that is read.
pub const CLICK_LOG_VERSION: u32 = 1;

/// One click, as one line of JSON. It holds no address. A reader skips fields that it does not know.
#[derive(Debug, Serialize, Deserialize)]
pub struct LoggedClick<'a> {
    pub version: u32,
    /// 16 hexadecimal digits, random for each start of the edge. Together with `number`, this identifies the click.
    pub boot: Cow<'a, str>,
    /// Counts from 1 within one start of the edge.
    pub number: u64,
    pub time: Timestamp,
    /// The domain's number. Zero is the default domain.
    pub domain: u32,
    /// Case-folded, if the link ignores case.
    pub code: Cow<'a, str>,
    pub ignore_case: bool,
    /// 16 hexadecimal digits of a keyed hash of address and user agent.
    pub visitor: Cow<'a, str>,
    pub user_agent: Cow<'a, str>,
    /// Only the host.
    pub referrer: Cow<'a, str>,
    pub prefetch: bool,
    /// ISO 3166-1 alpha-2, or empty.
    #[serde(default)]
    pub country: Cow<'a, str>,
    /// The address is in `--bot-ranges`.
    #[serde(default)]
    pub bot_address: bool,
    /// As in a [`Click`](crate::Click).
    #[serde(default)]
    pub destination: u16,
    /// The visit's [`campaign_parameters`](crate::campaign_parameters), joined with `&`.
    #[serde(default, skip_serializing_if = "str::is_empty")]
    pub query: Cow<'a, str>,
}
