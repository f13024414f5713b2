//! What is stored about a link, and what follows from that.

use carom_link::{Behaviour, Code, DomainId, Extras, Gate, KeyBuf, Record, Routing, State};
use carom_wire::Fill;
use serde::{Deserialize, Serialize};

use crate::metadata::{Metadata, metadata_hash};

/// An archived link has this in place of its target, followed by where the target is. No real target begins with it.
pub const ARCHIVE_MARK: &str = "#";

/// How the `block_reason` of a link that is blocked on the word of Safe Browsing begins. Reasons are stored, so this
/// never changes.
const SAFE_BROWSING_REASON: &str = "a destination is listed by Google Safe Browsing";

/// The store's number for a link. A link that is made after another gets a higher one, so lists are in this order.
///
/// In a shared store the numbers have gaps, and links that are made at the same time may appear in any order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LinkId(pub i64);

impl LinkId {
    /// Below every stored link's id. A link has it until it is stored.
    pub const NONE: Self = Self(0);
    /// Above every stored link's id.
    pub const END: Self = Self(i64::MAX);
}

#[derive(Clone, Debug, PartialEq)]
pub struct Link {
    pub id: LinkId,
    pub domain: DomainId,
    pub code: Code,
    /// True for an alias, and for a generated code whose alphabet has only one letter case.
    pub ignore_case: bool,
    pub owner: String,
    /// In Unix seconds, as all times of a link are.
    pub created_at: i64,
    pub version: u64,
    pub url: String,
    pub title: Option<String>,
    pub tags: Vec<String>,
    pub behaviour: Behaviour,
    pub routing: Routing,
    pub extras: Extras,
    pub metadata: Metadata,
    /// Argon2, as a PHC string.
    pub password_hash: Option<String>,
    pub max_visits: Option<u64>,
    /// Counted only while there is a limit. A visit makes no new version, unless it is the last.
    pub visits: u64,
    pub pinned: bool,
    pub revoked: bool,
    pub block_reason: Option<String>,
    pub source: Source,
    /// The clicks that it had before it was imported.
    pub imported_clicks: u64,
    pub provenance: Provenance,
}

/// Who has had a hand in a link, beside its owner. The stores keep this as JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Provenance {
    /// The person, or the label of the key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub made_by: Option<String>,
    /// Oldest first, each once. The stats keep a click under the owner that its link had at the time.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub former_owners: Vec<String>,
}

impl Provenance {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// How a link came to be. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Api = 0,
    /// Imported, with the code that its file had.
    Import = 1,
    /// Imported from a row without a code, so its code was generated.
    List = 2,
    /// Made through the API, with a generated code that ignores case.
    Caseless = 3,
}

impl Source {
    /// By their numbers.
    pub const ALL: [Self; 4] = [Self::Api, Self::Import, Self::List, Self::Caseless];

    pub fn is_import(self) -> bool {
        matches!(self, Self::Import | Self::List)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Active,
    Scheduled,
    Expired,
    Exhausted,
    Revoked,
    Blocked,
}

impl Status {
    /// The status at `now`, in Unix seconds.
    pub fn of(state: State, behaviour: &Behaviour, now: i64) -> Self {
        match state {
            State::Blocked => Self::Blocked,
            State::Revoked => Self::Revoked,
            State::Exhausted => Self::Exhausted,
            State::Active if behaviour.expires_at.is_some_and(|at| at <= now) => Self::Expired,
            State::Active if behaviour.starts_at.is_some_and(|at| at > now) => Self::Scheduled,
            State::Active => Self::Active,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Active => "active",
            Self::Scheduled => "scheduled",
            Self::Expired => "expired",
            Self::Exhausted => "exhausted",
            Self::Revoked => "revoked",
            Self::Blocked => "blocked",
        }
    }
}

impl Link {
    /// A first version, with nothing set.
    pub fn new(code: Code, ignore_case: bool, owner: &str, url: String, now: i64) -> Self {
        Self {
            id: LinkId::NONE,
            domain: DomainId::DEFAULT,
            code,
            ignore_case,
            owner: owner.to_owned(),
            created_at: now,
            version: 1,
            url,
            title: None,
            tags: Vec::new(),
            behaviour: Behaviour::default(),
            routing: Routing::default(),
            extras: Extras::default(),
            metadata: Metadata::new(),
            password_hash: None,
            max_visits: None,
            visits: 0,
            pinned: false,
            revoked: false,
            block_reason: None,
            source: Source::Api,
            imported_clicks: 0,
            provenance: Provenance::default(),
        }
    }

    pub fn key(&self) -> KeyBuf {
        KeyBuf::new(self.domain, &self.code, self.ignore_case)
    }

    pub fn has_generated_code(&self) -> bool {
        match self.source {
            Source::Api => !self.ignore_case,
            Source::Import => false,
            Source::List | Source::Caseless => true,
        }
    }

    pub fn metadata_hashes(&self) -> impl Iterator<Item = i64> {
        self.metadata.iter().map(|(name, value)| metadata_hash(name, value))
    }

    /// Every owner that it has had, each once.
    pub fn owners(&self) -> impl Iterator<Item = &str> {
        let others = self.provenance.former_owners.iter().filter(|former| **former != self.owner);
        others.chain([&self.owner]).map(String::as_str)
    }

    /// An erased link has only its code left, which stays taken.
    pub fn is_erased(&self) -> bool {
        self.owner.is_empty()
    }

    /// Its target, title and routing are in the archive, and `url` says where.
    pub fn is_archived(&self) -> bool {
        self.url.starts_with(ARCHIVE_MARK)
    }

    pub fn is_blocked_by_safe_browsing(&self) -> bool {
        self.block_reason.as_deref().is_some_and(|reason| reason.starts_with(SAFE_BROWSING_REASON))
    }

    /// Whether it can still be blocked: it is neither blocked already nor erased.
    pub fn is_blockable(&self) -> bool {
        self.block_reason.is_none() && !self.is_erased()
    }

    /// A link with a password or a visit limit is judged from its row. One from a list must be found by its target when
    /// that list is imported again. The archive has no place for a card or an `expired_url`.
    pub fn may_be_archived(&self) -> bool {
        let stays = self.pinned
            || self.gate() != Gate::default()
            || self.source == Source::List
            || self.extras.card.is_some()
            || self.extras.expired_url.is_some();
        !stays && !self.is_archived() && !self.url.is_empty()
    }

    /// The answer to an edge that looks the link up. An archived link that would redirect must be recalled first.
    pub fn fill(&self) -> Fill {
        let is_withheld = self.is_archived() && self.state() == State::Active;
        Fill { record: (!is_withheld).then(|| self.record().into()), folded: self.ignore_case, is_withheld }
    }

    /// The link as edges hold it, in snapshots and in the change log.
    pub fn record(&self) -> Vec<u8> {
        if self.is_blocked_by_safe_browsing() {
            return Record::encode_safe_browsing_block(self.version, &self.behaviour);
        }
        let url = if self.is_archived() { "" } else { &self.url };
        let record = Record::encode_with(self.version, self.state(), &self.behaviour, url, &self.routing, self.gate());
        if self.state() == State::Active { Record::with_options(record, &self.extras.encode()) } else { record }
    }

    /// Every address that a click can lead to.
    pub fn destinations(&self) -> impl Iterator<Item = &str> {
        [self.url.as_str()].into_iter().chain(self.routing.urls())
    }

    /// Every address that must be screened: its destinations, where it leads once it has expired, and its card's image.
    pub fn urls(&self) -> impl Iterator<Item = &str> {
        self.destinations().chain(self.extras.expired_url.as_deref()).chain(self.extras.image_url())
    }

    /// The field that has this place in [`urls`](Self::urls), as an error names it.
    pub fn field_of_url(&self, place: usize) -> String {
        let (rules, arms) = (self.routing.rules.len(), self.routing.split.len());
        match place.checked_sub(1) {
            None => "url".into(),
            Some(at) if at < rules => format!("rules[{at}].url"),
            Some(at) if at < rules + arms => format!("split[{}].url", at - rules),
            Some(at) if at == rules + arms && self.extras.expired_url.is_some() => "expired_url".into(),
            Some(_) => "card.image_url".into(),
        }
    }

    fn gate(&self) -> Gate {
        Gate { has_password: self.password_hash.is_some(), has_visit_limit: self.max_visits.is_some() }
    }

    pub fn status(&self, now: i64) -> Status {
        Status::of(self.state(), &self.behaviour, now)
    }

    /// A hash of the owner and the target, by which the link is found when its owner shortens that target again.
    ///
    /// Only a live link with nothing else set can be reused. A link from a list is the exception: a second import of
    /// that list must find it, even if it is dead or has other settings by then. Its metadata is part of the hash, since a
    /// list may give one target to many recipients.
    pub fn reuse_hash(&self) -> Option<i64> {
        let is_plain = self.has_generated_code()
            && self.extras.is_empty()
            && self.metadata.is_empty()
            && !self.pinned
            && self.title.is_none()
            && self.tags.is_empty()
            && self.routing.is_empty()
            && self.gate() == Gate::default()
            && self.behaviour == Behaviour::default();
        let hash = |text: &str, seed| xxhash_rust::xxh3::xxh3_64_with_seed(text.as_bytes(), seed);
        let is_found = match self.source {
            Source::Api | Source::Caseless => is_plain && self.state() == State::Active && !self.is_archived(),
            Source::Import => false,
            Source::List => !self.url.is_empty(),
        };
        is_found.then(|| {
            let texts = self.metadata.iter().flat_map(|(name, value)| [name, value]);
            texts
                .fold(hash(&self.url, hash(&self.owner, self.source as u64)), |seed, text| hash(text, seed))
                .cast_signed()
        })
    }

    fn state(&self) -> State {
        match (&self.block_reason, self.revoked) {
            (Some(_), _) => State::Blocked,
            (None, true) => State::Revoked,
            (None, false) if self.max_visits.is_some_and(|most| self.visits >= most) => State::Exhausted,
            (None, false) => State::Active,
        }
    }
}
