//! The settings that keep bad links out, and those of the calls that Carom makes to others.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use carom_controlplane::{AbuseSettings, PurgeZone, WebhookSettings};
use clap::{Args, ValueEnum};
use ipnet::IpNet;
use url::Url;

use super::{UsageError, values};

#[derive(Args)]
#[command(next_help_heading = "Abuse")]
pub struct AbuseOptions {
    /// Lists of hosts or addresses that no link may lead to. They are read again when they change
    #[arg(long, env = "CAROM_BLOCKLIST", value_name = "FILE,...", value_delimiter = ',')]
    blocklist: Vec<PathBuf>,

    /// Check every destination with Google Safe Browsing, which then sees them, using this API key
    #[arg(long, env = "CAROM_SAFE_BROWSING_KEY", value_name = "KEY", hide_env_values = true)]
    safe_browsing_key: Option<String>,

    /// Where that service is
    #[arg(long, env = "CAROM_SAFE_BROWSING_URL", default_value = "https://safebrowsing.googleapis.com", value_name = "URL", value_parser = values::server_url)]
    safe_browsing_url: Url,

    /// What becomes of a new destination while that service is down
    #[arg(long, env = "CAROM_SAFE_BROWSING_DOWN", default_value = "allow")]
    safe_browsing_down: Outage,

    /// Requests to that service that checking links again may take in a day. Those for new links are not counted
    #[arg(long, env = "CAROM_SAFE_BROWSING_BUDGET", default_value_t = 5000, value_name = "N", value_parser = clap::value_parser!(u32).range(2..))]
    safe_browsing_budget: u32,

    /// How old that service's word may be while a link stays blocked on it. Its terms allow 30m at most
    #[arg(long, env = "CAROM_SAFE_BROWSING_MAX_AGE", default_value = "30m", value_name = "DURATION", value_parser = values::listing_age)]
    safe_browsing_max_age: Duration,

    /// How often all destinations are checked again
    #[arg(long, env = "CAROM_RESCREEN_INTERVAL", default_value = "24h", value_name = "DURATION", value_parser = values::duration)]
    rescreen_interval: Duration,

    /// Flag a link that gets this many clicks within two minutes, out of nowhere and from few sites. 0 is off
    #[arg(long, env = "CAROM_FLAG_CLICKS", default_value_t = 1000, value_name = "N")]
    flag_clicks: u64,

    /// Links that one key may make in a minute. Admin keys are exempt, and 0 is off
    #[arg(long, env = "CAROM_CREATES_PER_KEY", default_value_t = 600, value_name = "N")]
    creates_per_key: u32,

    /// Links that one address may make in a minute. Admin keys are exempt, and 0 is off
    #[arg(long, env = "CAROM_CREATES_PER_ADDRESS", default_value_t = 1200, value_name = "N")]
    creates_per_address: u32,

    /// Wrong keys that one address may try in a minute. 0 is off
    #[arg(long, env = "CAROM_FAILED_SIGN_INS", default_value_t = 20, value_name = "N")]
    failed_sign_ins: u32,

    /// Peers of the API whose X-Forwarded-For is believed
    #[arg(long, env = "CAROM_API_TRUSTED_PROXIES", value_name = "CIDR,...", value_delimiter = ',', value_parser = values::network)]
    api_trusted_proxies: Vec<IpNet>,

    /// Who may import. Imported codes skip the rules on words and look-alikes
    #[arg(long, env = "CAROM_IMPORTS", default_value = "members", value_parser = ["members", "admins"])]
    imports: String,

    /// More words that no alias may be, or begin with as a segment
    #[arg(long, env = "CAROM_RESERVED_WORDS", value_name = "WORD,...", value_delimiter = ',', value_parser = values::word)]
    reserved_words: Vec<String>,

    /// Words that no new code may hold anywhere
    #[arg(long, env = "CAROM_FORBIDDEN_WORDS", value_name = "WORD,...", value_delimiter = ',', value_parser = values::word)]
    forbidden_words: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Outage {
    Allow,
    Refuse,
}

#[derive(Args)]
#[command(next_help_heading = "Webhooks and CDN")]
pub struct WebhookOptions {
    /// Private and link-local addresses that webhooks may be at
    #[arg(long, env = "CAROM_WEBHOOK_ALLOW", value_name = "CIDR,...", value_delimiter = ',', value_parser = values::network)]
    webhook_allow: Vec<IpNet>,

    /// Post each changed link's address here, as Cloudflare's purge_cache takes it, unless its domain has a --purge-zone
    #[arg(long, env = "CAROM_PURGE_URL", value_name = "URL", value_parser = values::server_url)]
    purge_url: Option<Url>,

    /// The purge address of each domain that is in a zone of its own
    #[arg(long, env = "CAROM_PURGE_ZONE", value_name = "HOST=URL,...", value_delimiter = ',', value_parser = values::purge_zone)]
    purge_zone: Vec<(String, Url)>,

    /// The bearer token of each --purge-zone for which --purge-token will not do
    #[arg(
        long,
        env = "CAROM_PURGE_ZONE_TOKEN",
        value_name = "HOST=TOKEN,...",
        value_delimiter = ',',
        hide_env_values = true
    )]
    purge_zone_token: Vec<String>,

    /// The bearer token for --purge-url and --purge-zone
    #[arg(long, env = "CAROM_PURGE_TOKEN", value_name = "TOKEN", hide_env_values = true)]
    purge_token: Option<String>,
}

impl AbuseOptions {
    pub fn settings(self) -> Result<AbuseSettings, UsageError> {
        Ok(AbuseSettings {
            blocklists: self.blocklist,
            safe_browsing_key: self
                .safe_browsing_key
                .map(|key| values::secret("--safe-browsing-key", &key))
                .transpose()?,
            safe_browsing_url: values::without_final_slash(&self.safe_browsing_url),
            needs_safe_browsing: self.safe_browsing_down == Outage::Refuse,
            safe_browsing_budget: self.safe_browsing_budget,
            safe_browsing_max_age: self.safe_browsing_max_age,
            rescreen_interval: self.rescreen_interval,
            flag_clicks: self.flag_clicks,
            creates_per_key: self.creates_per_key,
            creates_per_address: self.creates_per_address,
            failed_sign_ins: self.failed_sign_ins,
            trusted_proxies: self.api_trusted_proxies,
            members_may_import: self.imports == "members",
            reserved_words: self.reserved_words,
            forbidden_words: self.forbidden_words,
        })
    }
}

impl WebhookOptions {
    pub fn settings(self) -> Result<WebhookSettings, UsageError> {
        Ok(WebhookSettings { purge: self.purge_zones()?, allowed_ranges: self.webhook_allow })
    }

    fn purge_zones(&self) -> Result<Vec<PurgeZone>, UsageError> {
        let common_token = self.purge_token.as_ref().map(|token| values::secret("--purge-token", token)).transpose()?;
        let (mut own_tokens, mut zones) = (self.zone_tokens()?, Vec::<PurgeZone>::new());
        for (host, url) in &self.purge_zone {
            if zones.iter().any(|zone| zone.host.as_ref() == Some(host)) {
                return Err(UsageError(format!("--purge-zone names {host} twice")));
            }
            let token = own_tokens.remove(host).or_else(|| common_token.clone());
            let token = token
                .ok_or_else(|| UsageError(format!("--purge-zone {host} needs --purge-token or --purge-zone-token")))?;
            zones.push(PurgeZone { host: Some(host.clone()), url: url.to_string(), token });
        }
        if let Some(host) = own_tokens.keys().next() {
            return Err(UsageError(format!("--purge-zone-token names {host}, which has no --purge-zone")));
        }
        match (&self.purge_url, common_token) {
            (Some(url), Some(token)) => zones.push(PurgeZone { host: None, url: url.to_string(), token }),
            (None, None) => {}
            (None, Some(_)) if !zones.is_empty() => {}
            _ => return Err(UsageError("--purge-url and --purge-token need each other".into())),
        }
        Ok(zones)
    }

    /// The tokens are parsed here and not by clap, whose error message would repeat a token.
    fn zone_tokens(&self) -> Result<HashMap<String, String>, UsageError> {
        let parse = |pair: &String| {
            let parts = pair.split_once('=').and_then(|(host, token)| Some((values::domain_host(host).ok()?, token)));
            let (host, token) =
                parts.ok_or_else(|| UsageError("--purge-zone-token: write each as HOST=TOKEN".into()))?;
            Ok((host, values::secret("--purge-zone-token", token)?))
        };
        self.purge_zone_token.iter().map(parse).collect()
    }
}
