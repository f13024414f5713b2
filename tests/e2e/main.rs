//! End-to-end tests of the real binary over real sockets. They are one program, so that it is linked once.

mod abuse;
mod acme;
mod api;
mod blocklists;
mod cdn;
mod chaos;
mod cli;
mod clicks;
mod connections;
mod costs;
mod dashboard;
mod domains;
mod durability;
#[cfg(feature = "http3")]
mod early_data;
mod faults;
mod first_visits;
mod fleet;
mod gates;
mod hot_set;
mod http2;
#[cfg(feature = "http3")]
mod http3;
mod https;
mod memory;
mod moving;
mod network;
mod objects;
mod operations;
mod outages;
mod privacy;
mod protocols;
mod redirects;
mod rewinds;
mod rights;
mod routing;
mod running_shorteners;
mod samples;
mod screening;
mod shared_store;
mod sharing;
mod slow_links;
mod standalone;
mod stats;
mod support;
mod webhooks;
