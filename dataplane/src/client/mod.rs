//! Who is asking: the address behind trusted proxies, and the limit on its misses.

mod forwarded;
mod miss_limit;
mod proxy_header;

pub use forwarded::forwarded_client;
pub use miss_limit::MissLimit;
pub use proxy_header::{ProxyHeader, parse_proxy_header};
