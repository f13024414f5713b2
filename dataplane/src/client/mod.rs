//! Who is asking: the address behind trusted proxies, its country, and the limit on its misses.

mod geography;
mod miss_limit;
mod proxy_header;
mod ranges;

pub use geography::{Countries, Country, GeoWatch, Geography, UNKNOWN_COUNTRY, parse_country};
pub use miss_limit::MissLimit;
pub use proxy_header::{ProxyHeader, parse_proxy_header};
pub use ranges::Ranges;
