//! When each host's certificate is ordered: within the window that its authority suggests (RFC 9773), or else when a third
//! of its life is left, and after a pause if an order has failed.
//!
//! The store keeps this, so that neither a restart nor a change of the control plane that does the renewing uses up the
//! authority's limits. Times are Unix seconds.

use std::collections::BTreeMap;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use carom_engines::Result;
use carom_engines::random::random_u64;
use carom_model::limits::{ACME_BACKOFF, ACME_OUTAGE_BACKOFF};
use carom_store::Notes;
use carom_wire::Certificate;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use x509_parser::extensions::ParsedExtension;

use super::AcmeSettings;
use super::authority::{CertificateId, Client};

const NOTE: &str = "acme schedule";

/// How long to wait before asking for a window again, unless the authority says; and the bounds on what it may say.
const ASK_AGAIN_SECONDS: i64 = 6 * 3600;
const ASK_AGAIN_BOUNDS_SECONDS: (i64, i64) = (60, 86_400);
const ASK_AFTER_A_FAILURE_SECONDS: i64 = 3600;

#[derive(Default, Serialize, Deserialize)]
pub struct Schedule {
    directory: String,
    /// A hash of the other settings that an order can fail on.
    settings: u64,
    /// The authority has asked for no requests at all until then.
    pub unavailable_until: i64,
    pub hosts: BTreeMap<String, HostSchedule>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct HostSchedule {
    pub backoff: Backoff,
    /// The authority's `Retry-After`, or the pause after a new certificate. Unlike the back-off, no setting shortens it.
    pub not_before: i64,
    pub advice: Advice,
}

/// The failures since a host's last certificate, and the pause that they have earned.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Backoff {
    refusals: u32,
    outages: u32,
    until: i64,
}

impl Backoff {
    pub fn has_failures(self) -> bool {
        self.refusals + self.outages > 0
    }

    pub fn after_a_refusal(self, now: i64) -> Self {
        Self { refusals: self.refusals + 1, until: now + pause_seconds(ACME_BACKOFF, self.refusals), ..self }
    }

    pub fn after_an_outage(self, now: i64) -> Self {
        Self { outages: self.outages + 1, until: now + pause_seconds(ACME_OUTAGE_BACKOFF, self.outages), ..self }
    }
}

fn pause_seconds((first, longest): (Duration, Duration), failures: u32) -> i64 {
    let pauses = ExponentialBuilder::new().with_min_delay(first).with_max_delay(longest).without_max_times();
    pauses.build().nth(failures as usize).unwrap_or(longest).as_secs() as i64
}

impl HostSchedule {
    pub fn next_attempt(&self) -> i64 {
        self.backoff.until.max(self.not_before)
    }
}

impl Schedule {
    /// The schedule starts afresh with another authority. A change of other settings ends the back-offs, since it may have
    /// mended what failed.
    pub async fn load(notes: &(dyn Notes + 'static), settings: &AcmeSettings, ends_backoffs: bool) -> Result<Self> {
        let mut schedule: Self = notes.json_note(NOTE).await?;
        if schedule.directory != settings.directory {
            schedule = Self { directory: settings.directory.clone(), ..Self::default() };
        }
        let hash = hash_of(settings);
        if ends_backoffs || schedule.settings != hash {
            schedule.settings = hash;
            schedule.hosts.values_mut().for_each(|host| host.backoff = Backoff::default());
        }
        Ok(schedule)
    }

    /// If this fails, the schedule still holds for as long as the process runs.
    pub async fn save(&self, notes: &(dyn Notes + 'static)) {
        if let Err(error) = notes.save_json_note(NOTE, self).await {
            tracing::warn!("the schedule of the certificates cannot be stored: {error}");
        }
    }

    pub fn of(&mut self, host: &str) -> &mut HostSchedule {
        self.hosts.entry(host.into()).or_default()
    }
}

fn hash_of(settings: &AcmeSettings) -> u64 {
    let roots = settings.roots.iter().flatten().map(|root| root.der());
    let binding =
        settings.external_account.iter().flat_map(|account| [account.key_id.as_bytes(), &account.hmac_key[..]]);
    let parts = roots.chain(binding).chain([settings.email.as_bytes()]);
    parts.fold(0, |seed, part| xxhash_rust::xxh3::xxh3_64_with_seed(part, seed))
}

/// What renewing needs to know of a certificate.
pub struct Issued {
    not_before: i64,
    pub not_after: i64,
    /// `None` if it does not name the key of its issuer.
    pub id: Option<CertificateId>,
}

impl Issued {
    pub fn read(certificate: &Certificate) -> Option<Self> {
        let (_, pem) = x509_parser::pem::parse_x509_pem(certificate.chain.as_bytes()).ok()?;
        let parsed = pem.parse_x509().ok()?;
        let issuers_key = parsed.iter_extensions().find_map(|extension| match extension.parsed_extension() {
            ParsedExtension::AuthorityKeyIdentifier(issuer) => issuer.key_identifier.as_ref(),
            _ => None,
        });
        let id = issuers_key.map(|key| CertificateId {
            authority_key_identifier: URL_SAFE_NO_PAD.encode(key.0).into(),
            serial: URL_SAFE_NO_PAD.encode(parsed.raw_serial()).into(),
        });
        let validity = parsed.validity();
        Some(Self { not_before: validity.not_before.timestamp(), not_after: validity.not_after.timestamp(), id })
    }

    pub fn life_seconds(&self) -> i64 {
        self.not_after - self.not_before
    }

    /// A suggestion is followed only so far that a tenth of the life is left for failed attempts.
    pub fn renewal_time(&self, advice: &Advice) -> i64 {
        match &advice.suggestion {
            Some(suggestion) => suggestion.renew_at.min(self.not_after - self.life_seconds() / 10),
            None => self.not_after - self.life_seconds() / 3,
        }
    }
}

/// What the authority has said about renewing one certificate.
#[derive(Default, Serialize, Deserialize)]
pub struct Advice {
    pub ask_at: i64,
    suggestion: Option<Suggestion>,
}

#[derive(Serialize, Deserialize)]
struct Suggestion {
    window: Window,
    /// Chosen at random within the window, once, so that an authority's clients do not all come together.
    renew_at: i64,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Window {
    start: Timestamp,
    end: Timestamp,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Directory {
    renewal_info: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RenewalInfo {
    suggested_window: Window,
    #[serde(rename = "explanationURL")]
    explanation_url: Option<String>,
}

impl Advice {
    /// Asks the authority. If that fails, what it said before stands.
    pub async fn update(&mut self, client: &Client, directory: &str, host: &str, id: &CertificateId) {
        let pause = match ask(client, directory, id).await {
            Ok(None) => ASK_AGAIN_BOUNDS_SECONDS.1,
            Ok(Some(info)) => {
                self.follow(host, info);
                ASK_AGAIN_SECONDS
            }
            Err(error) => {
                tracing::warn!("the authority has not said when to renew the certificate for {host}: {error}");
                ASK_AFTER_A_FAILURE_SECONDS
            }
        };
        let (now, (least, most)) = (client.clock.second(), ASK_AGAIN_BOUNDS_SECONDS);
        self.ask_at = client.last_reply().retry_at.unwrap_or(now + pause).clamp(now + least, now + most);
    }

    fn follow(&mut self, host: &str, RenewalInfo { suggested_window: window, explanation_url }: RenewalInfo) {
        if self.suggestion.as_ref().is_some_and(|known| known.window == window) {
            return;
        }
        let Window { start, end } = window;
        let renew_at = start.as_second() + (random_u64() % end.as_second().abs_diff(start.as_second()).max(1)) as i64;
        tracing::info!(
            explanation_url,
            "the authority suggests renewing the certificate for {host} between {start} and {end}"
        );
        self.suggestion = Some(Suggestion { window, renew_at });
    }
}

/// `None` if the authority offers no renewal information.
async fn ask(client: &Client, directory: &str, id: &CertificateId) -> Result<Option<RenewalInfo>, instant_acme::Error> {
    let Some(url) = client.get::<Directory>(directory).await?.renewal_info else { return Ok(None) };
    let info: RenewalInfo = client.get(&format!("{}/{id}", url.trim_end_matches('/'))).await?;
    if info.suggested_window.end <= info.suggested_window.start {
        return Err("its window ends before it starts".into());
    }
    Ok(Some(info))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_moves_the_renewal_either_way_but_never_close_to_the_end() {
        let (issued, mut advice) = (Issued { not_before: 0, not_after: 9000, id: None }, Advice::default());
        assert_eq!(issued.renewal_time(&advice), 6000);
        let mut follow = |start, end| {
            let [start, end] = [start, end].map(|second| Timestamp::from_second(second).unwrap());
            advice.follow("s.example", RenewalInfo { suggested_window: Window { start, end }, explanation_url: None });
            issued.renewal_time(&advice)
        };
        let early = follow(1000, 3000);
        assert!((1000..3000).contains(&early) && follow(1000, 3000) == early);
        assert!((7000..7100).contains(&follow(7000, 7100)));
        assert_eq!(follow(20_000, 30_000), 8100);
    }
}
