//! Takes clicks in, passes them on to webhooks and live streams, and answers questions about them.

mod live;
mod reports;
mod sink;
mod sources;

pub use self::live::{LiveClick, LiveStream, LiveStreams};
pub use self::reports::{BootAccount, BootState, DeliveryAccounts, Group, GroupReport, LinkReport, Period, Reports};
pub use self::sink::{Sink, SinkParts};
pub use self::sources::{LoadedLog, LogLoader, NotedPartitions, TopicConsumer};
