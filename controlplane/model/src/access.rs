//! Who is calling, and what they may do.

use std::collections::BTreeMap;
use std::net::IpAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use utoipa::ToSchema;

use crate::limits::TAGS;
use crate::link::Link;
use crate::refusal::{Refusal, require};

/// The owner of the links that are made with the data directory's admin key.
pub const ADMIN_OWNER: &str = "admin";

/// What is stored and compared in place of a key or a session's token.
pub type TokenHash = [u8; 32];

/// Tokens are random and long, so a fast hash is enough. Comparing hashes also keeps timing from revealing a token.
pub fn hash_token(token: &[u8]) -> TokenHash {
    Sha256::digest(token).into()
}

/// An admin sees and changes everything. A viewer sees one owner's links, a member also changes them, and a manager also
/// looks after that owner's people and keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Admin,
    Manager,
    Member,
    Viewer,
}

impl Role {
    /// The highest first.
    pub const ALL: [Self; 4] = [Self::Admin, Self::Manager, Self::Member, Self::Viewer];

    pub fn is_at_least(self, other: Self) -> bool {
        self as u8 <= other as u8
    }

    pub fn higher(self, other: Self) -> Self {
        if self.is_at_least(other) { self } else { other }
    }

    pub fn lower(self, other: Self) -> Self {
        if self.is_at_least(other) { other } else { self }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|role| role.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Admin => "admin",
            Self::Manager => "manager",
            Self::Member => "member",
            Self::Viewer => "viewer",
        }
    }
}

/// Each team's owner, with a role in it.
pub type Teams = BTreeMap<String, Role>;

/// A key, without its secret.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct ApiKey {
    pub id: String,
    pub owner: String,
    pub role: Role,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    #[serde(flatten)]
    pub terms: KeyTerms,
    /// To the minute.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub last_used_at: Option<Timestamp>,
}

/// The store keeps this as JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct KeyTerms {
    /// Histories and the audit log call the key by this name, after the word `key` if it has an `@`.
    pub label: Option<String>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub expires_at: Option<Timestamp>,
    /// The key sees only its owner's links with this tag, and every link that it makes gets the tag.
    pub tag: Option<String>,
    /// The links that it may make in a minute, in place of the server's limits. Zero is no limit.
    pub creates_per_minute: Option<u32>,
    /// The key ends when they leave that team, and can do no more than they can.
    pub made_by: Option<Membership>,
}

/// A person in one of their teams.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Membership {
    pub email: String,
    pub owner: String,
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
    /// A person's own password, with the stamp that their account had for it.
    Password {
        email: String,
        stamp: u64,
    },
}

impl Identity {
    /// As a session stores it: a key, or else a name. No email address begins with a line break.
    pub fn stored(&self) -> (Option<TokenHash>, Option<String>) {
        match self {
            Self::Key(key) => (Some(*key), None),
            Self::Email(email) => (None, Some(email.clone())),
            Self::Password { email, stamp } => (None, Some(format!("\n{stamp} {email}"))),
        }
    }

    pub fn named(name: &str) -> Self {
        let with_password = || {
            let (stamp, email) = name.strip_prefix('\n')?.split_once(' ')?;
            Some(Self::Password { email: email.into(), stamp: stamp.parse().ok()? })
        };
        with_password().unwrap_or_else(|| Self::Email(name.into()))
    }
}

/// The sender of a request, once their key or session has been checked. A bulk change stores this, without key or address.
#[derive(Clone, Serialize, Deserialize)]
pub struct Caller {
    pub owner: String,
    pub role: Role,
    #[serde(skip)]
    pub key: TokenHash,
    /// For IPv6, its /64.
    #[serde(skip, default = "nowhere")]
    pub address: IpAddr,
    /// A person's email address, or a key's label.
    pub name: Option<String>,
    /// The tag that their key is confined to.
    pub tag: Option<String>,
    /// Their key's own limit.
    pub creates_per_minute: Option<u32>,
    /// When their key expires. No key or invitation that it makes lasts longer.
    pub expires_at: Option<Timestamp>,
    /// The person who is calling, or who has made the key.
    pub member: Option<Membership>,
    /// All the teams of a person who has signed in. A key has none.
    pub teams: Teams,
}

fn nowhere() -> IpAddr {
    std::net::Ipv4Addr::UNSPECIFIED.into()
}

impl Caller {
    /// The holder of a key that has no terms.
    pub fn new(owner: &str, role: Role, key: TokenHash, address: IpAddr) -> Self {
        Self {
            owner: owner.into(),
            role,
            key,
            address,
            name: None,
            tag: None,
            creates_per_minute: None,
            expires_at: None,
            member: None,
            teams: Teams::new(),
        }
    }

    /// What histories and the audit log call them.
    pub fn author(&self) -> &str {
        self.name.as_deref().unwrap_or(&self.owner)
    }

    pub fn is_admin(&self) -> bool {
        self.role == Role::Admin
    }

    pub fn require_admin(&self) -> Result<(), Refusal> {
        self.is_admin().then_some(()).ok_or_else(|| Refusal::forbidden("this needs an admin key"))
    }

    pub fn require_writer(&self) -> Result<(), Refusal> {
        let may_write = self.role != Role::Viewer;
        may_write
            .then_some(())
            .ok_or_else(|| Refusal::forbidden("a viewer key cannot change anything, and sees only links and stats"))
    }

    /// For what concerns all of an owner's links.
    pub fn require_whole_team(&self) -> Result<(), Refusal> {
        self.tag
            .as_ref()
            .map_or(Ok(()), |tag| Err(Refusal::forbidden(format!("this key is confined to the tag {tag}"))))
    }

    pub fn require_manager(&self) -> Result<(), Refusal> {
        let is_manager = self.role.is_at_least(Role::Manager);
        is_manager.then_some(()).ok_or_else(|| Refusal::forbidden("this needs an admin key, or a manager of the team"))
    }

    /// Whether they may give someone this role in that team, or take it away.
    pub fn may_grant(&self, owner: &str, role: Role) -> Result<(), Refusal> {
        self.require_manager()?;
        if role == Role::Admin || self.owner != owner { self.require_admin() } else { Ok(()) }
    }

    pub fn may_pass_links_to(&self, owner: &str) -> Result<(), Refusal> {
        let is_member = self.teams.get(owner).is_some_and(|role| role.is_at_least(Role::Member));
        let cause = "owner: only an admin, or a member of both teams, can pass a link on";
        (self.is_admin() || is_member).then_some(()).ok_or_else(|| Refusal::forbidden(cause))
    }

    pub fn sees(&self, owner: &str) -> bool {
        self.is_admin() || self.owner == owner
    }

    pub fn sees_link(&self, link: &Link) -> bool {
        !link.is_erased() && self.sees(&link.owner) && self.tag.as_ref().is_none_or(|tag| link.tags.contains(tag))
    }

    /// The tag that stats or an export are about: the one that they name, or else the one that the key is confined to.
    pub fn tag_filter(&self, named: Option<&str>) -> Result<Option<String>, Refusal> {
        match named.filter(|&name| !name.is_empty() && Some(name) != self.tag.as_deref()) {
            Some(other) => self.require_whole_team().map(|()| Some(other.into())),
            None => Ok(self.tag.clone()),
        }
    }

    /// Keeps a link that a confined key makes or edits within its reach.
    pub fn confine(&self, link: &mut Link) -> Result<(), Refusal> {
        link.tags.extend(self.tag.clone().filter(|tag| !link.tags.contains(tag)));
        require(link.tags.len() <= TAGS, "tags", "leave no room for the tag that this key is confined to")
    }

    /// Whose links a list shows: those of the owner that it names, or else all that the caller sees. `None` is everyone's.
    pub fn owner_filter<'a>(&'a self, named: Option<&'a str>) -> Option<&'a str> {
        named.filter(|name| !name.is_empty()).or((!self.is_admin()).then_some(&self.owner))
    }
}
