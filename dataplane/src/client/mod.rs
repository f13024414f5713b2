//! What the edge works out from a client's address: its country, whether it is a bot's, and how many 404s it
//! has had. Also the PROXY protocol, with which a proxy passes that address on.

mod bots;
mod geography;
mod miss_limit;
mod proxy_header;
mod ranges;

pub use bots::{BotAddresses, Networks};
pub use geography::{Countries, Country, Geography, UNKNOWN_COUNTRY, parse_country};
pub use miss_limit::MissLimit;
pub use proxy_header::{ProxyHeader, parse_proxy_header};
pub use ranges::Ranges;
