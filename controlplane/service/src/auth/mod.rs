//! Finds out who is calling, from a key or from a session of the dashboard.

mod oidc;

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::sync::Arc;

use carom_engines::Clock;
use carom_engines::random::new_token;
use carom_model::access::{ADMIN_OWNER, ApiKey, Caller, Identity, Role, Session, TokenHash, hash_token};
use carom_model::limits::{
    KEY_CACHE_KEYS, KEY_CACHE_TTL, RATE_SUBJECTS, SESSION_TTL, SESSIONS_PER_IDENTITY, SIGN_IN_LINK_TTL,
};
use carom_model::refusal::Refusal;
use carom_store::{Keys, Notes, Sessions};
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

pub use self::oidc::{Oidc, OidcAttempt, OidcSettings};
use crate::Result;
use crate::rate::Rate;

const SPENT_LINK: &str = "That link has been used, or has expired. `carom dashboard` prints a new one.";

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
    /// One of these is held while a key is read from the store, so that the requests which wait for it share that read.
    key_reads: [tokio::sync::Mutex<()>; 32],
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
            key_reads: Default::default(),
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
        if let Some(key) = self.cache.lock().trusted(&hash) {
            return Ok(Some(key));
        }
        let reading = self.key_reads[usize::from(hash[0]) % self.key_reads.len()].lock();
        let (_reading, asked_at) = (tokio::time::timeout(KEY_CACHE_TTL / 2, reading).await, Instant::now());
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

/// Issues and checks the tokens of sessions and of sign-in links.
pub struct SessionTokens {
    pub store: Arc<dyn Sessions>,
    pub admin_key: TokenHash,
    /// A secret that the store lacks. The admin key may be a weak one of the operator's own, so the store gets it only
    /// mixed with this.
    pub pepper: TokenHash,
    pub clock: Clock,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Session,
    SignInLink,
}

impl SessionTokens {
    async fn issue(&self, identity: Identity, kind: Kind) -> Result<String> {
        let (token, now, is_link) = (new_token().replace("carom_", ""), self.clock.second(), kind == Kind::SignInLink);
        let identity = if identity == Identity::Key(self.admin_key) { self.stored_admin() } else { identity };
        let expires_at = now + if is_link { SIGN_IN_LINK_TTL } else { SESSION_TTL }.as_secs() as i64;
        let session = Session { identity, is_link, expires_at };
        self.store.add_session(hash_token(token.as_bytes()), session, now, SESSIONS_PER_IDENTITY).await?;
        Ok(token)
    }

    /// Who a stored session stands for, if it is of that kind and has not expired.
    fn identity_of(&self, session: Option<Session>, kind: Kind) -> Option<Identity> {
        let Session { identity, is_link, expires_at } = session?;
        let identity = if identity == self.stored_admin() { Identity::Key(self.admin_key) } else { identity };
        (is_link == (kind == Kind::SignInLink) && expires_at > self.clock.second()).then_some(identity)
    }

    fn stored_admin(&self) -> Identity {
        Identity::Key(hash_token(&[self.pepper, self.admin_key].concat()))
    }
}

/// Signing in to the dashboard and out of it. Each way to sign in returns the token of a new session.
impl Auth {
    /// `None` without a session that still holds.
    pub async fn caller_in_session(&self, credentials: &Credentials) -> Result<Option<Caller>> {
        let &Credentials { session: Some(ref token), address, .. } = credentials else { return Ok(None) };
        let session = self.sessions.store.session(hash_token(token.as_bytes())).await?;
        match self.sessions.identity_of(session, Kind::Session) {
            None => Ok(None),
            Some(Identity::Key(key)) => self.holder_of(key, address).await,
            Some(Identity::Email(email)) => {
                // No key can hold a line break, so this is no key's hash.
                let key = hash_token(format!("\n{email}").as_bytes());
                let role = self.oidc.as_ref().and_then(|oidc| oidc.role_of(&email));
                Ok(role.map(|role| Caller { owner: email, role, key, address }))
            }
        }
    }

    /// The path of a link that signs in once, with the key that has this hash.
    pub async fn sign_in_path(&self, key: TokenHash) -> Result<String> {
        Ok(format!("/sign-in/{}", self.sessions.issue(Identity::Key(key), Kind::SignInLink).await?))
    }

    pub async fn admin_sign_in_path(&self) -> Result<String> {
        self.sign_in_path(self.sessions.admin_key).await
    }

    pub async fn sign_in_with_key(&self, key: &str, address: IpAddr) -> Result<String> {
        let caller = self.caller_with_key(hash_token(key.trim().as_bytes()), address, "key").await?;
        self.sessions.issue(Identity::Key(caller.key), Kind::Session).await
    }

    pub async fn sign_in_with_link(&self, token: &str) -> Result<String> {
        let (sessions, hash) = (&self.sessions, hash_token(token.as_bytes()));
        let spent = || Refusal::Unauthenticated(SPENT_LINK.into());
        // It is read first, so that guessing writes nothing.
        sessions.identity_of(sessions.store.session(hash).await?, Kind::SignInLink).ok_or_else(spent)?;
        let identity =
            sessions.identity_of(sessions.store.take_session(hash).await?, Kind::SignInLink).ok_or_else(spent)?;
        sessions.issue(identity, Kind::Session).await
    }

    /// Takes what [`Oidc::finish`] takes.
    pub async fn sign_in_with_provider(
        &self,
        callback: &str,
        cookie: &str,
        query: &str,
        from: IpAddr,
    ) -> Result<String> {
        self.allow_signing_in(from, None)?;
        let email = self.provider()?.finish(callback, cookie, query).await;
        let email = email.inspect_err(|_| self.failed_sign_ins.charge(from, 1.0))?;
        self.sessions.issue(Identity::Email(email), Kind::Session).await
    }

    pub fn provider(&self) -> Result<&Oidc, Refusal> {
        self.oidc.as_ref().ok_or(Refusal::NotFound("this server has no --oidc-issuer"))
    }

    pub async fn sign_out(&self, token: &str) -> Result<()> {
        let (store, hash) = (&self.sessions.store, hash_token(token.as_bytes()));
        if store.session(hash).await?.is_some() {
            store.take_session(hash).await?;
        }
        Ok(())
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
