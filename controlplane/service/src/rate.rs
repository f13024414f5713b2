//! How often a key, an address or a visitor may do something.

use std::collections::HashMap;
use std::fmt::Display;
use std::hash::Hash;
use std::net::IpAddr;
use std::sync::Arc;

use carom_engines::Cache;
use carom_model::access::{Caller, TokenHash};
use carom_model::limits::RATE_SUBJECTS;
use carom_model::refusal::Refusal;
use parking_lot::Mutex;
use tokio::time::Instant;

/// Makes rates. With a cache, what is charged at one control plane counts at all.
#[derive(Clone)]
pub struct Rates(pub Option<Arc<Cache>>);

impl Rates {
    /// Zero is no limit.
    pub fn per_minute<S>(&self, name: &'static str, allowance: u32) -> Rate<S> {
        Rate { name, limit: Limit::per_minute(allowance), used: Mutex::default(), cache: self.0.clone() }
    }
}

/// Each subject has a minute's allowance, which comes back evenly. One large charge may take it below zero.
pub struct Rate<S> {
    /// It is part of the keys in the cache.
    name: &'static str,
    limit: Limit,
    /// What this process has charged. It goes on holding subjects to the limit while the cache is away.
    used: Mutex<HashMap<S, Used>>,
    cache: Option<Arc<Cache>>,
}

#[derive(Clone, Copy)]
struct Limit {
    /// Zero is no limit.
    per_minute: f64,
    allowance: f64,
}

impl Limit {
    fn per_minute(allowance: u32) -> Self {
        Self { per_minute: allowance.into(), allowance: allowance.into() }
    }

    /// The microseconds in which that much comes back.
    fn micros_for(self, amount: f64) -> f64 {
        amount * 60e6 / self.per_minute
    }
}

struct Used {
    amount: f64,
    as_of: Instant,
    limit: Limit,
}

impl Used {
    fn still(&self) -> f64 {
        (self.amount - self.as_of.elapsed().as_secs_f64() * self.limit.per_minute / 60.0).max(0.0)
    }

    fn room(&self) -> Result<(), RetryAfter> {
        let over = self.still() + 1.0 - self.limit.allowance;
        if over > 0.0 { Err(RetryAfter((over * 60.0 / self.limit.per_minute).ceil() as u64)) } else { Ok(()) }
    }
}

/// The allowance is used up, and has room for one more after this many seconds.
pub struct RetryAfter(u64);

impl RetryAfter {
    pub fn because(self, cause: impl Display) -> Refusal {
        Refusal::TooOften { cause: cause.to_string(), seconds: self.0 }
    }
}

impl<S: Eq + Hash + Clone> Rate<S> {
    /// An allowance of one, which comes back after a day. It is not shared, since a control plane may die after taking it.
    pub fn once_a_day() -> Self {
        Self { limit: Limit { per_minute: 1.0 / 1440.0, allowance: 1.0 }, ..Rates(None).per_minute("", 0) }
    }

    /// Succeeds if there is room for one more, and charges nothing.
    pub async fn check(&self, subject: &S) -> Result<(), RetryAfter> {
        self.used.lock().get(subject).map_or(Ok(()), Used::room)?;
        self.take_shared(self.limit, subject, 0.0).await
    }

    /// Charges `amount` if there is room for one more.
    pub async fn take(&self, subject: S, amount: f64) -> Result<(), RetryAfter> {
        self.take_within(self.limit, subject, amount).await
    }

    /// Charges `amount` whatever is left. A negative one is a refund.
    pub fn charge(&self, subject: S, amount: f64) {
        self.charge_within(self.limit, subject, amount);
    }

    async fn take_within(&self, limit: Limit, subject: S, amount: f64) -> Result<(), RetryAfter> {
        {
            let mut all = self.used.lock();
            all.get(&subject).map_or(Ok(()), Used::room)?;
            Self::add(&mut all, limit, subject.clone(), amount);
        }
        let shared = self.take_shared(limit, &subject, amount).await;
        shared.inspect_err(|_| Self::add(&mut self.used.lock(), limit, subject, -amount))
    }

    async fn take_shared(&self, limit: Limit, subject: &S, amount: f64) -> Result<(), RetryAfter> {
        let Some(cache) = self.cache_for(limit) else { return Ok(()) };
        let wait = cache.charge(
            cache.key(self.name, subject),
            limit.micros_for(amount),
            limit.micros_for(limit.allowance - 1.0),
        );
        wait.await
            .filter(|wait| !wait.is_zero())
            .map_or(Ok(()), |wait| Err(RetryAfter(wait.as_secs_f64().ceil() as u64)))
    }

    fn charge_within(&self, limit: Limit, subject: S, amount: f64) {
        if let Some(cache) = self.cache_for(limit) {
            cache.charge_anyway(cache.key(self.name, &subject), limit.micros_for(amount));
        }
        Self::add(&mut self.used.lock(), limit, subject, amount);
    }

    fn cache_for(&self, limit: Limit) -> Option<&Arc<Cache>> {
        self.cache.as_ref().filter(|_| limit.per_minute > 0.0)
    }

    fn add(all: &mut HashMap<S, Used>, limit: Limit, subject: S, amount: f64) {
        if limit.per_minute > 0.0 {
            let mut least_kept = 0.5;
            while all.len() >= RATE_SUBJECTS {
                all.retain(|_, used| used.still() > least_kept);
                least_kept *= 2.0;
            }
            let before = all.get(&subject).map_or(0.0, Used::still);
            all.insert(subject, Used { amount: (before + amount).max(0.0), as_of: Instant::now(), limit });
        }
    }
}

/// How many links a key, and an address, may make in a minute. An admin may make any number. A key that has a limit of its
/// own is held to that alone.
pub struct CreateLimits {
    pub by_key: Rate<TokenHash>,
    pub by_address: Rate<IpAddr>,
}

impl CreateLimits {
    pub async fn take(&self, caller: &Caller, links: usize) -> Result<(), Refusal> {
        let by_key = async |limit| {
            let taken = self.by_key.take_within(limit, caller.key, links as f64).await;
            taken.map_err(|wait| wait.because("this key has made too many links of late"))
        };
        if let Some(own) = caller.creates_per_minute {
            by_key(Limit::per_minute(own)).await?;
        } else if !caller.is_admin() {
            by_key(self.by_key.limit).await?;
            self.by_address.take(caller.address, links as f64).await.map_err(|wait| {
                self.by_key.charge(caller.key, -(links as f64));
                wait.because("this address has made too many links of late")
            })?;
        }
        Ok(())
    }

    /// Gives back what [`take`](Self::take) has charged for links that were not made after all.
    pub fn refund(&self, caller: &Caller, links: usize) {
        if let Some(own) = caller.creates_per_minute {
            self.by_key.charge_within(Limit::per_minute(own), caller.key, -(links as f64));
        } else if !caller.is_admin() {
            self.by_key.charge(caller.key, -(links as f64));
            self.by_address.charge(caller.address, -(links as f64));
        }
    }
}
