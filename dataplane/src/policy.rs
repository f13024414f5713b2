//! The settings that affect how a request is answered, in the form in which the serving cores read them.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;

use crate::client::MissLimit;
use crate::settings::{AdminHost, Settings, Source};

/// All cores share this. Only the table of `miss_limit` is ever written.
#[derive(Default)]
pub struct Policy {
    pub trusted_proxies: Vec<IpNet>,
    /// The name of the header in which a trusted proxy gives the visitor's country, in lower case.
    pub country_header: Option<String>,
    pub max_stale: Option<Duration>,
    /// How long a CDN may keep a redirect. Zero means that it may not.
    pub shared_seconds: u32,
    pub miss_limit: Option<MissLimit>,
    /// The fields that every reply over TLS has, with their names in lower case.
    pub secure_fields: Vec<(&'static str, String)>,
    /// The host that the control plane in this process serves.
    pub admin: Option<Arc<AdminHost>>,
}

impl Policy {
    pub fn new(settings: &Settings) -> Self {
        Self {
            trusted_proxies: settings.trusted_proxies.clone(),
            country_header: settings.country_header.as_deref().map(str::to_ascii_lowercase),
            max_stale: if let Source::Control(control) = &settings.source { control.max_stale } else { None },
            shared_seconds: settings.shared_cache.map_or(0, |kept| kept.as_secs() as u32),
            miss_limit: MissLimit::new(settings.miss_rate_limit),
            secure_fields: [
                settings.tls.hsts.clone().map(|value| ("strict-transport-security", value)),
                settings.tls.http3_port.map(|port| ("alt-svc", format!("h3=\":{port}\"; ma=86400"))),
            ]
            .into_iter()
            .flatten()
            .collect(),
            admin: settings.tls.admin.clone(),
        }
    }

    pub fn trusts(&self, address: IpAddr) -> bool {
        self.trusted_proxies.iter().any(|range| range.contains(&address))
    }
}
