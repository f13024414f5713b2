//! Takes clicks in, passes them on to webhooks and live streams, and answers questions about them.

mod account;
mod link_cache;
mod live;
mod logs;
mod reports;
mod sink;
mod topic;

pub use self::account::{BootAccount, BootState, DeliveryAccounts};
pub use self::live::{LiveClick, LiveStream, LiveStreams};
pub use self::logs::{LoadedLog, LogLoader};
pub use self::reports::{Group, GroupReport, LinkReport, Period, Reports};
pub use self::sink::{Sink, SinkParts};
pub use self::topic::{NotedPartitions, TopicConsumer};
