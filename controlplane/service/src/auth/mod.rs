//! Finds out who is calling, from a key or from a session of the dashboard.

mod oidc;
mod roster;
mod sessions;

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::sync::Arc;

use carom_model::access::{ADMIN_OWNER, ApiKey, Caller, KeyTerms, Role, TokenHash};
use carom_model::limits::{KEY_CACHE_KEYS, KEY_CACHE_TTL, KEY_USE_PRECISION, RATE_SUBJECTS, WRONG_ACCOUNT_PASSWORDS};
use carom_model::people::role_over;
use carom_model::refusal::Refusal;
use carom_model::webhooks::{Scope, Webhook};
use carom_store::{Keys, Notes};
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

pub use self::oidc::{Oidc, OidcAttempt, OidcSettings};
pub use self::roster::{Member, Roster};
pub use self::sessions::SessionTokens;
use crate::Result;
use crate::audit::AuditLog;
use crate::hashers::Hashers;
use crate::rate::{Rate, Rates};

/// What a request brings to show who sent it. A key goes before a session.
#[derive(Clone)]
pub struct Credentials {
    pub key: Option<TokenHash>,
    pub session: Option<String>,
    pub team: TeamChoice,
    /// The client's address. For IPv6, its /64.
    pub address: IpAddr,
}

/// The team in which a person who is in several wants to act.
#[derive(Clone)]
pub enum TeamChoice {
    /// Any other will do if they are not in it.
    Preferred(String),
    /// A change from a page of one team must not be made in another.
    Required(String),
}

pub struct Auth {
    keys: Arc<dyn Keys>,
    pub(crate) sessions: SessionTokens,
    pub roster: Roster,
    pub audit: Arc<AuditLog>,
    pub(crate) hashers: Arc<Hashers>,
    cache: Mutex<KeyCache>,
    /// One of these is held while a key is read from the store, so that the requests which wait for it share that read.
    key_reads: [tokio::sync::Mutex<()>; 32],
    failed_sign_ins: Rate<IpAddr>,
    /// By email address.
    wrong_passwords: Rate<String>,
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
    pub fn new(
        keys: Arc<dyn Keys>,
        sessions: SessionTokens,
        roster: Roster,
        audit: Arc<AuditLog>,
        hashers: Arc<Hashers>,
        rates: &Rates,
        failures_per_minute: u32,
    ) -> Self {
        Self {
            keys,
            sessions,
            roster,
            audit,
            hashers,
            wrong_passwords: rates.per_minute("passwords-of-account", WRONG_ACCOUNT_PASSWORDS),
            cache: Mutex::new(KeyCache { keys: HashMap::new(), valid_from: Instant::now() }),
            key_reads: Default::default(),
            failed_sign_ins: rates.per_minute("sign-ins", failures_per_minute),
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

    /// That follows from the role which its maker has now. Without a maker, it follows from the roles in which its owner
    /// can still sign in: with a key, or as a person.
    pub(crate) async fn scope_of(&self, webhook: &Webhook) -> Result<Scope> {
        if let Some(maker) = webhook.maker().filter(|&maker| maker != webhook.owner) {
            return Ok(webhook.scope(role_over(&self.roster.teams_of(maker).await?, &webhook.owner).as_slice()));
        }
        let (owner, keys) = (&webhook.owner, self.keys.keys(Some(webhook.owner.clone())).await?);
        let whole_keys = keys.into_iter().filter(|key| key.terms.tag.is_none() && !self.has_expired(key));
        let mut roles: Vec<_> =
            whole_keys.map(|key| key.role).chain((owner == ADMIN_OWNER).then_some(Role::Admin)).collect();
        roles.extend(self.roster.own_role(owner));
        // People are read only if they could widen it.
        if webhook.scope(&roles) != webhook.scope(&[Role::Admin]) {
            roles.extend(self.roster.members(owner).await?.into_iter().map(|member| member.role));
        }
        Ok(webhook.scope(&roles))
    }

    fn has_expired(&self, key: &ApiKey) -> bool {
        key.terms.expires_at.is_some_and(|at| at <= self.sessions.clock.now())
    }

    /// `None` for the admin key, which is not stored, and for a key that is unknown.
    pub(crate) async fn stored_key(&self, hash: TokenHash) -> Result<Option<ApiKey>> {
        if let Some(key) = self.cache.lock().trusted(&hash) {
            return Ok(Some(key));
        }
        let reading = self.key_reads[usize::from(hash[0]) % self.key_reads.len()].lock();
        let (_reading, asked_at) = (tokio::time::timeout(KEY_CACHE_TTL / 2, reading).await, Instant::now());
        if let Some(key) = self.cache.lock().trusted(&hash) {
            return Ok(Some(key));
        }
        let key = self.read_key(hash).await?;
        let mut cache = self.cache.lock();
        if cache.keys.len() >= KEY_CACHE_KEYS {
            cache.keys.clear();
        }
        cache.keys.extend(key.clone().map(|key| (hash, (key, asked_at))));
        Ok(key)
    }

    /// Returns the key with no higher role than its maker has now, and notes that it is in use.
    async fn read_key(&self, hash: TokenHash) -> Result<Option<ApiKey>> {
        let Some(mut key) = self.keys.key(hash).await? else { return Ok(None) };
        if let Some(maker) = &key.terms.made_by {
            match self.roster.teams_of(&maker.email).await?.get(&maker.owner) {
                Some(&role) if role == Role::Admin || maker.owner == key.owner => key.role = key.role.lower(role),
                _ => return Ok(None),
            }
        }
        let now = self.sessions.clock.second();
        let is_noted = key.last_used_at.is_some_and(|at| now - at.as_second() < KEY_USE_PRECISION.as_secs() as i64);
        if !is_noted && !self.has_expired(&key) {
            let (keys, id) = (self.keys.clone(), key.id.clone());
            // No request waits for this, or fails with it.
            tokio::spawn(async move { keys.note_key_use(id, now).await });
        }
        Ok(Some(key))
    }

    /// `field` names where the key was given.
    async fn caller_with_key(&self, key: TokenHash, address: IpAddr, field: &str) -> Result<Caller> {
        self.allow_signing_in(address, Some(key)).await?;
        let Some(caller) = self.holder_of(key, address).await? else {
            self.failed_sign_ins.charge(address, 1.0);
            return Err(Refusal::Unauthenticated(format!(
                "{field}: this key is not known, or has been deleted or has expired"
            ))
            .into());
        };
        let mut signed_in = self.signed_in.lock();
        if signed_in.len() >= RATE_SUBJECTS {
            signed_in.clear();
        }
        signed_in.insert((address, key));
        Ok(caller)
    }

    async fn holder_of(&self, key: TokenHash, address: IpAddr) -> Result<Option<Caller>> {
        if self.sessions.is_admin_key(key) {
            return Ok(Some(Caller::new(ADMIN_OWNER, Role::Admin, key, address)));
        }
        let stored = self.stored_key(key).await?.filter(|stored| !self.has_expired(stored));
        Ok(stored.map(
            |ApiKey {
                 owner, role, terms: KeyTerms { label, tag, made_by, expires_at, creates_per_minute }, ..
             }| Caller {
                expires_at,
                creates_per_minute,
                // A key must not pass for a person.
                name: label.map(|label| if label.contains('@') { format!("key {label}") } else { label }),
                tag,
                member: made_by,
                ..Caller::new(&owner, role, key, address)
            },
        ))
    }

    /// Once an address is locked out, even a right key is refused, or guessing could go on.
    async fn allow_signing_in(&self, address: IpAddr, key: Option<TokenHash>) -> Result<(), Refusal> {
        if key.is_some_and(|key| self.signed_in.lock().contains(&(address, key))) {
            return Ok(());
        }
        let allowed = self.failed_sign_ins.check(&address).await;
        allowed.map_err(|wait| wait.because("too many wrong keys or passwords have come from this address"))
    }
}

/// Keeps a fingerprint of a secret in the store's notes. Calls `warn` if the last start had another secret.
pub async fn note_secret(notes: &dyn Notes, name: &str, hash: TokenHash, warn: impl FnOnce()) -> Result<()> {
    // Two bytes of the hash are too few to test a guess against.
    let ours = format!("{:02x?}", &hash[..2]);
    match notes.note(name).await? {
        // Nothing is written, so a control plane can start while the store takes no writes.
        Some(earlier) if earlier == ours => return Ok(()),
        Some(_) => warn(),
        None => {}
    }
    Ok(notes.save_note(name, &ours).await?)
}
