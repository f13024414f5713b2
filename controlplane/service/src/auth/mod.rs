//! Finds out who is calling, from a key or from a session of the dashboard.

mod oidc;
mod provider;
mod sessions;

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::sync::Arc;

use carom_model::access::{ADMIN_OWNER, ApiKey, Caller, Role, TokenHash};
use carom_model::limits::{KEY_CACHE_KEYS, KEY_CACHE_TTL, RATE_SUBJECTS};
use carom_model::refusal::Refusal;
use carom_store::Keys;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

pub use self::oidc::{Oidc, OidcAttempt, OidcSettings};
pub use self::sessions::SessionTokens;
use crate::Result;
use crate::rate::Rate;

/// What a request brings to show who sent it. A key goes before a session.
#[derive(Clone)]
pub struct Credentials {
    pub key: Option<TokenHash>,
    pub session: Option<String>,
    /// The client's address. For IPv6, its /64.
    pub address: IpAddr,
}

pub struct Auth {
    keys: Arc<dyn Keys>,
    pub(crate) sessions: SessionTokens,
    pub oidc: Option<Oidc>,
    cache: Mutex<KeyCache>,
    failed_sign_ins: Rate<IpAddr>,
    /// These go on working while another client at their address is locked out.
    signed_in: Mutex<HashSet<(IpAddr, TokenHash)>>,
    /// The writes whose callers have been identified, and that have not ended.
    writes: Mutex<TaskTracker>,
    finishing_writes: tokio::sync::Mutex<()>,
}

struct KeyCache {
    /// Each with the time at which the store was asked for it.
    keys: HashMap<TokenHash, (ApiKey, Instant)>,
    /// A key that was asked for before this may have been deleted.
    valid_from: Instant,
}

impl KeyCache {
    fn trusted(&self, hash: &TokenHash) -> Option<ApiKey> {
        let (key, asked_at) = self.keys.get(hash)?;
        (asked_at.elapsed() < KEY_CACHE_TTL && *asked_at > self.valid_from).then(|| key.clone())
    }
}

impl Auth {
    pub fn new(keys: Arc<dyn Keys>, sessions: SessionTokens, oidc: Option<Oidc>, failures_per_minute: u32) -> Self {
        Self {
            keys,
            sessions,
            oidc,
            cache: Mutex::new(KeyCache { keys: HashMap::new(), valid_from: Instant::now() }),
            failed_sign_ins: Rate::per_minute(failures_per_minute),
            signed_in: Mutex::default(),
            writes: Mutex::default(),
            finishing_writes: Default::default(),
        }
    }

    pub async fn identify(&self, credentials: &Credentials) -> Result<Caller> {
        let nobody = || Refusal::Unauthenticated("Authorization: send a key, as `Authorization: Bearer KEY`".into());
        match credentials.key {
            Some(key) => self.caller_with_key(key, credentials.address, "Authorization").await,
            None => Ok(self.caller_in_session(credentials).await?.ok_or_else(nobody)?),
        }
    }

    /// Checks the credentials again just before a write, since their owner may have been erased while the request
    /// arrived. An erasure waits until the returned token is dropped, and so finds all that is written until then.
    pub(crate) async fn begin_write(&self, credentials: &Credentials) -> Result<TaskTrackerToken> {
        let token = self.writes.lock().token();
        self.identify(credentials).await.map(|_| token)
    }

    /// Waits for the writes that have begun before this call.
    pub(crate) async fn finish_writes(&self) {
        let _finishing = self.finishing_writes.lock().await;
        let earlier = std::mem::take(&mut *self.writes.lock());
        earlier.close();
        earlier.wait().await;
    }

    /// Stops trusting the keys that have been read so far.
    pub(crate) fn forget_keys(&self) {
        self.cache.lock().valid_from = Instant::now();
    }

    /// Every role in which the owner can still sign in: with a stored key, the admin key or an OpenID account.
    pub(crate) async fn roles_of(&self, owner: &str) -> Result<Vec<Role>> {
        let of_keys = self.keys.keys(Some(owner.into())).await?.into_iter().map(|key| key.role);
        let of_account = self.oidc.as_ref().and_then(|oidc| oidc.role_of(owner));
        Ok(of_keys.chain((owner == ADMIN_OWNER).then_some(Role::Admin)).chain(of_account).collect())
    }

    /// `None` for the admin key, which is not stored, and for a key that is unknown.
    pub(crate) async fn stored_key(&self, hash: TokenHash) -> Result<Option<ApiKey>> {
        let asked_at = Instant::now();
        if let Some(key) = self.cache.lock().trusted(&hash) {
            return Ok(Some(key));
        }
        let key = self.keys.key(hash).await?;
        let mut cache = self.cache.lock();
        if cache.keys.len() >= KEY_CACHE_KEYS {
            cache.keys.clear();
        }
        cache.keys.extend(key.clone().map(|key| (hash, (key, asked_at))));
        Ok(key)
    }

    /// `field` names where the key was given.
    async fn caller_with_key(&self, key: TokenHash, address: IpAddr, field: &str) -> Result<Caller> {
        self.allow_signing_in(address, Some(key))?;
        let Some(caller) = self.holder_of(key, address).await? else {
            self.failed_sign_ins.charge(address, 1.0);
            return Err(Refusal::Unauthenticated(format!("{field}: this key is not known, or has been deleted")).into());
        };
        let mut signed_in = self.signed_in.lock();
        if signed_in.len() >= RATE_SUBJECTS {
            signed_in.clear();
        }
        signed_in.insert((address, key));
        Ok(caller)
    }

    async fn holder_of(&self, key: TokenHash, address: IpAddr) -> Result<Option<Caller>> {
        if key == self.sessions.admin_key {
            return Ok(Some(Caller { owner: ADMIN_OWNER.into(), role: Role::Admin, key, address }));
        }
        Ok(self.stored_key(key).await?.map(|ApiKey { owner, role, .. }| Caller { owner, role, key, address }))
    }

    /// Once an address is locked out, even a right key is refused, or guessing could go on.
    fn allow_signing_in(&self, address: IpAddr, key: Option<TokenHash>) -> Result<(), Refusal> {
        match self.failed_sign_ins.check(&address) {
            Err(wait) if key.is_none_or(|key| !self.signed_in.lock().contains(&(address, key))) => {
                Err(wait.because("too many wrong keys have come from this address"))
            }
            _ => Ok(()),
        }
    }
}
