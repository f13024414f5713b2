//! Takes clicks in, passes them on to webhooks and live streams, and answers questions about them.

mod attribution;
mod consumer;
mod export;
mod live;
mod log;
mod presenter;
mod relay;
mod reports;
mod sink;
mod sources;

pub use self::consumer::TopicConsumer;
pub use self::export::{ClickExport, ExportTarget};
pub use self::live::{LiveClick, LiveStream, LiveStreams};
pub use self::log::{ClickLog, Narrowing};
pub use self::presenter::Presenter;
pub use self::reports::{BootAccount, BootState, DeliveryAccounts, GroupReport, LinkReport, Period, Reports};
pub(crate) use self::sink::LogAge;
pub use self::sink::{Sink, SinkParts};
pub use self::sources::{LoadedLog, LogLoader};
