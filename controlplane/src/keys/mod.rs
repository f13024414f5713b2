//! Who is calling, and what they may do.

mod routes;

use std::collections::HashMap;
use std::time::Instant;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::routes::router;
use crate::control::App;
use crate::http::Problem;
use crate::limits::{KEY_CACHE_KEYS, KEY_CACHE_TTL};
use crate::secrets::{TokenHash, hash_token};
use crate::sessions;
use crate::store::{self, Store};

/// The owner of the links that are made with the data directory's admin key.
pub const ADMIN_OWNER: &str = "admin";

/// An admin sees and changes everything, a member their owner's links, and a viewer only sees those.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Admin,
    Member,
    Viewer,
}

impl Role {
    /// The highest first.
    pub const ALL: [Self; 3] = [Self::Admin, Self::Member, Self::Viewer];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|role| role.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Admin => "admin",
            Self::Member => "member",
            Self::Viewer => "viewer",
        }
    }
}

/// A key, without its secret.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct ApiKey {
    pub id: String,
    pub owner: String,
    pub role: Role,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
}

#[derive(Clone)]
pub struct Caller {
    pub owner: String,
    pub role: Role,
    pub key: TokenHash,
    /// For IPv6, its /64.
    pub address: std::net::IpAddr,
}

/// Whose a key is, and what it may do.
type Holder = (String, Role);

impl Caller {
    pub fn require_admin(&self) -> Result<(), Problem> {
        let refusal = || Problem::new(StatusCode::FORBIDDEN, "this needs an admin key");
        (self.role == Role::Admin).then_some(()).ok_or_else(refusal)
    }

    /// Whose links a list is of: the owner that it names, or else all that the caller sees. `None` is everyone's.
    pub fn owner_filter<'a>(&'a self, named: Option<&'a str>) -> Option<&'a str> {
        named.filter(|name| !name.is_empty()).or((self.role != Role::Admin).then_some(&self.owner))
    }

    pub fn require_writer(&self) -> Result<(), Problem> {
        let refusal = || Problem::new(StatusCode::FORBIDDEN, "a viewer key cannot change anything");
        (self.role != Role::Viewer).then_some(()).ok_or_else(refusal)
    }

    pub fn sees(&self, owner: &str) -> bool {
        self.role == Role::Admin || self.owner == owner
    }
}

pub struct Keyring {
    pub admin_key: TokenHash,
    /// Each caller, with the time at which the store was asked for it.
    recent: Mutex<HashMap<TokenHash, (Holder, Instant)>>,
    last_deletion: Mutex<Instant>,
}

impl Keyring {
    pub fn new(admin_key: &str) -> Self {
        Self {
            admin_key: hash_token(admin_key.as_bytes()),
            recent: Mutex::default(),
            last_deletion: Mutex::new(Instant::now()),
        }
    }

    pub async fn holder(&self, store: &dyn Store, hash: TokenHash) -> store::Result<Option<Holder>> {
        let asked = Instant::now();
        match self.recall(&hash) {
            Some(holder) => Ok(Some(holder)),
            None => Ok(store
                .key(hash)
                .await?
                .map(|key| (key.owner, key.role))
                .inspect(|holder| self.remember(hash, holder.clone(), asked))),
        }
    }

    fn recall(&self, hash: &TokenHash) -> Option<Holder> {
        if *hash == self.admin_key {
            return Some((ADMIN_OWNER.into(), Role::Admin));
        }
        let (caller, asked) = self.recent.lock().get(hash).cloned()?;
        (asked.elapsed() < KEY_CACHE_TTL && asked > *self.last_deletion.lock()).then_some(caller)
    }

    fn remember(&self, hash: TokenHash, caller: Holder, asked: Instant) {
        let mut recent = self.recent.lock();
        if recent.len() >= KEY_CACHE_KEYS {
            recent.clear();
        }
        recent.insert(hash, (caller, asked));
    }

    pub fn note_deletion(&self) {
        *self.last_deletion.lock() = Instant::now();
    }
}

/// The hash of the request's bearer token.
pub fn bearer(headers: &HeaderMap) -> Option<TokenHash> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.as_bytes().split_at_checked(7)?;
    scheme.eq_ignore_ascii_case(b"bearer ").then(|| hash_token(token.trim_ascii()))
}

impl FromRequestParts<App> for Caller {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, Problem> {
        let caller = Self::identify(app, &parts.headers).await?;
        if bearer(&parts.headers).is_none() && !parts.method.is_safe() {
            sessions::check_csrf(app, &parts.headers)?;
        }
        Ok(caller)
    }
}

impl Caller {
    /// By a key, or else by a session.
    pub async fn identify(app: &App, headers: &HeaderMap) -> Result<Self, Problem> {
        let nobody =
            || Problem::new(StatusCode::UNAUTHORIZED, "Authorization: send a key, as `Authorization: Bearer KEY`");
        match bearer(headers) {
            Some(hash) => Self::with_key(app, headers, hash, "Authorization").await,
            None => sessions::caller(app, headers).await?.ok_or_else(nobody),
        }
    }

    pub async fn with_key(app: &App, headers: &HeaderMap, hash: TokenHash, field: &str) -> Result<Self, Problem> {
        let address = app.limits.address(headers);
        app.limits.allow_signing_in(address, hash)?;
        let holder = app.keyring.holder(&*app.store, hash).await?;
        app.limits.note_sign_in(address, hash, holder.is_some());
        let (owner, role) = holder.ok_or_else(|| {
            Problem::new(StatusCode::UNAUTHORIZED, format!("{field}: this key is not known, or has been deleted"))
        })?;
        Ok(Self { owner, role, key: hash, address })
    }
}
