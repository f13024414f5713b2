//! When each host may next be ordered for. The store keeps this, so that neither a restart nor a change of the control plane
//! that does the renewing uses up the authority's limits. Times are Unix seconds.

use std::collections::BTreeMap;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use carom_engines::Result;
use carom_model::limits::{ACME_BACKOFF, ACME_OUTAGE_BACKOFF};
use carom_store::Notes;
use serde::{Deserialize, Serialize};

use super::AcmeSettings;
use super::renewal::Advice;

const NOTE: &str = "acme schedule";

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
