//! How often a key or an address may do something.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::net::{IpAddr, Ipv6Addr};
use std::time::Instant;

use axum::http::HeaderMap;
use carom_wire::forwarded_client;
use ipnet::IpNet;
use parking_lot::Mutex;

use super::AbuseSettings;
use crate::http::{PEER_HEADER, Problem};
use crate::keys::{Caller, Role};
use crate::limits::RATE_SUBJECTS;
use crate::secrets::TokenHash;

/// Each subject has a minute's allowance, which comes back evenly. One large charge may take it below zero.
pub struct Rate<S> {
    per_minute: f64,
    /// What each has used, and as of when.
    used: Mutex<HashMap<S, (f64, Instant)>>,
}

impl<S: Eq + Hash> Rate<S> {
    /// Zero is no limit.
    pub fn per_minute(allowance: u32) -> Self {
        Self { per_minute: allowance.into(), used: Mutex::default() }
    }

    /// The error is the seconds until there is room for one more.
    pub fn check(&self, subject: &S) -> Result<(), u64> {
        self.room(self.used.lock().get(subject))
    }

    /// Charges `amount` if there is room for one more.
    pub fn take(&self, subject: S, amount: f64) -> Result<(), u64> {
        let mut all = self.used.lock();
        self.room(all.get(&subject)).map(|()| self.add(&mut all, subject, amount))
    }

    fn room(&self, used: Option<&(f64, Instant)>) -> Result<(), u64> {
        let over = used.map_or(0.0, |used| self.still_used(used) + 1.0 - self.per_minute);
        if over > 0.0 { Err((over * 60.0 / self.per_minute).ceil() as u64) } else { Ok(()) }
    }

    pub fn charge(&self, subject: S, amount: f64) {
        self.add(&mut self.used.lock(), subject, amount);
    }

    fn add(&self, all: &mut HashMap<S, (f64, Instant)>, subject: S, amount: f64) {
        if self.per_minute > 0.0 {
            let mut least_kept = 0.5;
            while all.len() >= RATE_SUBJECTS {
                all.retain(|_, used| self.still_used(used) > least_kept);
                least_kept *= 2.0;
            }
            let used = all.entry(subject).or_insert((0.0, Instant::now()));
            *used = ((self.still_used(used) + amount).max(0.0), Instant::now());
        }
    }

    fn still_used(&self, &(used, since): &(f64, Instant)) -> f64 {
        (used - since.elapsed().as_secs_f64() * self.per_minute / 60.0).max(0.0)
    }
}

/// The limits of the API.
pub struct Limits {
    creates_by_key: Rate<TokenHash>,
    creates_by_address: Rate<IpAddr>,
    failed_sign_ins: Rate<IpAddr>,
    /// These go on working while another client at their address is locked out.
    signed_in: Mutex<HashSet<(IpAddr, TokenHash)>>,
    trusted_proxies: Vec<IpNet>,
}

impl Limits {
    pub fn new(settings: &AbuseSettings) -> Self {
        Self {
            creates_by_key: Rate::per_minute(settings.creates_per_key),
            creates_by_address: Rate::per_minute(settings.creates_per_address),
            failed_sign_ins: Rate::per_minute(settings.failed_sign_ins),
            signed_in: Mutex::default(),
            trusted_proxies: settings.trusted_proxies.clone(),
        }
    }

    /// The nearest address that is no trusted proxy. IPv6 counts by /64.
    pub fn address(&self, headers: &HeaderMap) -> IpAddr {
        let hops = ["x-forwarded-for", PEER_HEADER].into_iter().flat_map(|name| headers.get_all(name));
        let trusts = |hop| self.trusted_proxies.iter().any(|range| range.contains(&hop));
        let nearest = forwarded_client(Ipv6Addr::UNSPECIFIED.into(), hops.map(|value| value.as_bytes()), trusts);
        if let IpAddr::V6(address) = nearest {
            Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into()
        } else {
            nearest
        }
    }

    /// Even the right key is refused, or guessing could go on.
    pub fn allow_signing_in(&self, address: IpAddr, key: TokenHash) -> Result<(), Problem> {
        match self.failed_sign_ins.check(&address) {
            Err(seconds) if !self.signed_in.lock().contains(&(address, key)) => {
                Err(Problem::too_many("too many wrong keys have come from this address", seconds))
            }
            _ => Ok(()),
        }
    }

    pub fn note_sign_in(&self, address: IpAddr, key: TokenHash, is_known: bool) {
        let mut signed_in = self.signed_in.lock();
        if signed_in.len() >= RATE_SUBJECTS {
            signed_in.clear();
        }
        if is_known {
            signed_in.insert((address, key));
        } else {
            self.failed_sign_ins.charge(address, 1.0);
        }
    }

    pub fn allow_creating(&self, caller: &Caller, links: usize) -> Result<(), Problem> {
        let refuse =
            |who, seconds| Problem::too_many(format_args!("this {who} has made too many links of late"), seconds);
        if caller.role != Role::Admin {
            self.creates_by_key.take(caller.key, links as f64).map_err(|seconds| refuse("key", seconds))?;
            self.creates_by_address.take(caller.address, links as f64).map_err(|seconds| {
                self.creates_by_key.charge(caller.key, -(links as f64));
                refuse("address", seconds)
            })?;
        }
        Ok(())
    }

    /// Charges for links that were made without being allowed first, or with a negative number gives back.
    pub fn settle_creating(&self, caller: &Caller, links: f64) {
        if caller.role != Role::Admin {
            self.creates_by_key.charge(caller.key, links);
            self.creates_by_address.charge(caller.address, links);
        }
    }
}
