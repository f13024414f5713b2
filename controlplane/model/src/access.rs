//! Who is calling, and what they may do.

use std::net::IpAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use utoipa::ToSchema;

use crate::refusal::Refusal;

/// The owner of the links that are made with the data directory's admin key.
pub const ADMIN_OWNER: &str = "admin";

/// What is stored and compared in place of a key or a session's token.
pub type TokenHash = [u8; 32];

/// Tokens are random and long, so a fast hash is enough. Comparing hashes also keeps timing from revealing a token.
pub fn hash_token(token: &[u8]) -> TokenHash {
    Sha256::digest(token).into()
}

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

/// A sign-in to the dashboard. What it may do is looked up on every request, so it ends when its key is deleted.
#[derive(Clone, Debug, PartialEq)]
pub struct Session {
    pub identity: Identity,
    /// True for a sign-in link, which is exchanged for a session once.
    pub is_link: bool,
    pub expires_at: i64,
}

/// What someone has signed in with.
#[derive(Clone, Debug, PartialEq)]
pub enum Identity {
    Key(TokenHash),
    /// An account at the OpenID provider.
    Email(String),
}

/// The sender of a request, once their key or session has been checked.
#[derive(Clone)]
pub struct Caller {
    pub owner: String,
    pub role: Role,
    pub key: TokenHash,
    /// For IPv6, its /64.
    pub address: IpAddr,
}

impl Caller {
    pub fn is_admin(&self) -> bool {
        self.role == Role::Admin
    }

    pub fn require_admin(&self) -> Result<(), Refusal> {
        self.is_admin().then_some(()).ok_or_else(|| Refusal::forbidden("this needs an admin key"))
    }

    pub fn require_writer(&self) -> Result<(), Refusal> {
        let may_write = self.role != Role::Viewer;
        may_write.then_some(()).ok_or_else(|| Refusal::forbidden("a viewer key cannot change anything"))
    }

    pub fn sees(&self, owner: &str) -> bool {
        self.is_admin() || self.owner == owner
    }

    /// Whose links a list shows: those of the owner that it names, or else all that the caller sees. `None` is everyone's.
    pub fn owner_filter<'a>(&'a self, named: Option<&'a str>) -> Option<&'a str> {
        named.filter(|name| !name.is_empty()).or((!self.is_admin()).then_some(&self.owner))
    }
}
