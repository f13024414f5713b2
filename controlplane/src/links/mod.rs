//! Links: what is stored about one, the rules for making and changing it, and its routes.

mod change;
mod create;
mod gate;
mod history;
mod input;
mod qr;
mod read;
mod routing;
mod view;

use carom_link::{Behaviour, Code, DomainId, Gate, KeyBuf, Record, Routing, State};
use carom_wire::Fill;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa_axum::router::OpenApiRouter;

pub use self::create::generate_codes;
pub use self::gate::{Gatekeeper, decide_petitions, is_affordable_hash};
pub use self::history::{Event, Revision};
pub use self::input::present;
pub use self::read::{DomainQuery, visible_link};
pub use self::routing::{ArmView, RuleView, check_routing_size, check_rules, check_split, check_url};
pub use self::view::LinkView;
use crate::analytics::OwnerId;
use crate::control::App;

pub fn router() -> OpenApiRouter<App> {
    create::router().merge(read::router()).merge(change::router()).merge(history::router()).merge(qr::router())
}

#[derive(Clone, Debug, PartialEq)]
pub struct Link {
    /// Rises with each new link. Zero until it is stored.
    pub id: i64,
    pub domain: DomainId,
    pub code: Code,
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
    /// Argon2, as a PHC string.
    pub password_hash: Option<String>,
    pub max_visits: Option<u64>,
    /// Counted only while there is a limit. A new version never changes it.
    pub visits: u64,
    pub pinned: bool,
    pub revoked: bool,
    pub block_reason: Option<String>,
    pub source: Source,
    /// From before its import.
    pub imported_clicks: u64,
}

/// How a link came to be. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Api = 0,
    /// With the code that its file had.
    Import = 1,
    /// From a row without a code.
    List = 2,
}

impl Source {
    /// By their numbers.
    pub const ALL: [Self; 3] = [Self::Api, Self::Import, Self::List];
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
            id: 0,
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
            password_hash: None,
            max_visits: None,
            visits: 0,
            pinned: false,
            revoked: false,
            block_reason: None,
            source: Source::Api,
            imported_clicks: 0,
        }
    }

    pub fn key(&self) -> KeyBuf {
        KeyBuf::new(self.domain, &self.code, self.ignore_case)
    }

    /// What the stats know the link by.
    pub fn stats_key(&self) -> (OwnerId, KeyBuf) {
        (OwnerId::of(&self.owner), self.key())
    }

    /// The next version of a link that expired long ago.
    pub fn without_target(self) -> Self {
        Self { version: self.version + 1, url: String::new(), title: None, routing: Routing::default(), ..self }
    }

    /// The next version of a link whose owner is erased. Only its code is left.
    pub fn erased(self) -> Self {
        let mut blank = Self::new(self.code, self.ignore_case, "", String::new(), 0);
        // The paths beneath it stay taken, too.
        blank.behaviour.forward_path = self.behaviour.forward_path;
        Self {
            source: self.source,
            id: self.id,
            domain: self.domain,
            version: self.version + 1,
            revoked: true,
            ..blank
        }
    }

    pub fn is_erased(&self) -> bool {
        self.owner.is_empty()
    }

    /// Its target, title and routing are in the archive, and `url` says where.
    pub fn is_archived(&self) -> bool {
        self.url.starts_with(crate::archive::MARK)
    }

    /// Whether it may replace `stored`. One that was read on the other side of a move to or from the archive may not.
    pub fn follows(&self, stored: &Self) -> bool {
        self.version == stored.version + 1 && (self.is_archived() == stored.is_archived() || self.url.is_empty())
    }

    /// The answer to an edge that asks for it.
    pub fn fill(&self) -> Fill {
        let is_withheld = self.is_archived() && self.state() == State::Active;
        Fill { record: (!is_withheld).then(|| self.record().into()), folded: self.ignore_case, is_withheld }
    }

    /// What the edges get.
    pub fn record(&self) -> Vec<u8> {
        if self.block_reason.as_deref().is_some_and(crate::abuse::is_safe_browsing_reason) {
            return Record::encode_safe_browsing_block(self.version, &self.behaviour);
        }
        let url = if self.is_archived() { "" } else { &self.url };
        Record::encode_with(self.version, self.state(), &self.behaviour, url, &self.routing, self.gate())
    }

    /// Every address that it can lead to.
    pub fn urls(&self) -> impl Iterator<Item = &str> {
        [self.url.as_str()].into_iter().chain(self.routing.urls())
    }

    fn gate(&self) -> Gate {
        Gate { has_password: self.password_hash.is_some(), has_visit_limit: self.max_visits.is_some() }
    }

    pub fn status(&self, now: i64) -> Status {
        Status::of(self.state(), &self.behaviour, now)
    }

    /// What the same owner's link to the same target is found by. Only a live link with nothing else set has one, or
    /// else one from a list, which a second import of that list must find whatever has become of it.
    pub fn reuse_hash(&self) -> Option<i64> {
        let is_plain = !self.ignore_case
            && !self.pinned
            && self.title.is_none()
            && self.tags.is_empty()
            && self.routing.is_empty()
            && self.gate() == Gate::default()
            && self.behaviour == Behaviour::default();
        let hash = |text: &str, seed| xxhash_rust::xxh3::xxh3_64_with_seed(text.as_bytes(), seed);
        let is_found = match self.source {
            Source::Api => is_plain && self.state() == State::Active && !self.is_archived(),
            Source::Import => false,
            Source::List => !self.url.is_empty(),
        };
        is_found.then(|| hash(&self.url, hash(&self.owner, self.source as u64)).cast_signed())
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

/// Stored times came from timestamps, so they are in range.
pub fn timestamp(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap_or(Timestamp::MAX)
}
