//! What several engines do alike.

pub mod details;
pub mod labels;
pub mod rows;

use std::collections::{HashMap, HashSet};

use carom_engines::EngineError;
use carom_engines::random::{random_id, random_u64};
use carom_link::{Key, KeyBuf};
use carom_model::change::Change;
use carom_model::claims::{Draft, Holders};
use carom_model::link::{Link, LinkId};
use carom_model::outbox::Notice;
use carom_model::visits::remembered_since;

use crate::traits::{Installation, Put};

/// Saved replies that one commit drops, so that creates never wait long behind it.
pub const FORGOTTEN_REPLIES: i64 = 1000;

pub fn damaged() -> EngineError {
    EngineError::failed("a row of the store is missing or damaged")
}

/// The direction of an `ORDER BY` on ids.
pub fn order(oldest_first: bool) -> &'static str {
    if oldest_first { "ASC" } else { "DESC" }
}

pub fn new_installation() -> Installation {
    let code_key = (u128::from(random_u64()) << 64 | u128::from(random_u64())).to_le_bytes();
    Installation { origin: random_id(), code_key }
}

/// Returns a new `webhook-id`.
pub fn new_message_name() -> String {
    format!("msg_{:016x}{:016x}", random_u64(), random_u64())
}

/// Returns the key that the link would have if it ignored case.
pub fn folded_key(link: &Link) -> Vec<u8> {
    KeyBuf::new(link.domain, &link.code, true).into_bytes()
}

pub fn folded_keys(keys: &[impl AsRef<[u8]>]) -> Vec<Vec<u8>> {
    keys.iter().map(|key| Key::from_bytes(key.as_ref()).folded().into_bytes()).collect()
}

/// Picks the link of each key from `links`, which are all that have the [`folded_keys`].
pub fn match_keys(keys: &[impl AsRef<[u8]>], folded: &[Vec<u8>], links: Vec<Link>) -> Vec<Option<Link>> {
    let mut found: HashMap<_, Vec<_>> = HashMap::new();
    for link in links {
        found.entry(folded_key(&link)).or_default().push(link);
    }
    let find = |(key, folded): (&[u8], &Vec<u8>)| {
        let (_, code, _) = Key::from_bytes(key).parts()?;
        found.get(folded)?.iter().find(|link| link.ignore_case || link.code.as_str() == code).cloned()
    };
    keys.iter().map(AsRef::as_ref).zip(folded).map(find).collect()
}

/// Returns each link once, oldest first.
pub fn distinct(mut links: Vec<Link>) -> Vec<Link> {
    links.sort_unstable_by_key(|link| link.id);
    links.dedup_by_key(|link| link.id);
    links
}

/// Returns one link for each claim of the drafts that is held, as `copy` makes it.
pub fn holders_among(candidates: &Holders<'_>, drafts: &[Draft], copy: impl Fn(&Link) -> Link) -> Vec<Link> {
    distinct(drafts.iter().flat_map(|draft| candidates.of(draft)).map(copy).collect())
}

/// What to add to one row of the table `imported_clicks`.
#[derive(Clone, prost::Message)]
pub struct ClickSum {
    /// The empty tag stands for all links.
    #[prost(string, tag = "1")]
    pub tag: String,
    #[prost(string, tag = "2")]
    pub owner: String,
    #[prost(uint32, tag = "3")]
    pub domain: u32,
    #[prost(sint64, tag = "4")]
    pub clicks: i64,
}

/// Returns how the sums of imported clicks change when the `added` links take the place of the `removed` ones.
pub fn click_sums<'a>(
    removed: impl IntoIterator<Item = &'a Link>,
    added: impl IntoIterator<Item = &'a Link>,
) -> Vec<ClickSum> {
    let mut sums: HashMap<_, i64> = HashMap::new();
    let signed = removed.into_iter().map(|link| (link, -1)).chain(added.into_iter().map(|link| (link, 1)));
    for (link, sign) in signed.filter(|(link, _)| link.imported_clicks > 0 && !link.is_erased()) {
        for tag in link.tags.iter().map(String::as_str).chain([""]) {
            *sums.entry((tag, link.owner.as_str(), link.domain)).or_default() +=
                sign * link.imported_clicks.cast_signed();
        }
    }
    let changed = sums.into_iter().filter(|&(_, clicks)| clicks != 0);
    changed
        .map(|((tag, owner, domain), clicks)| ClickSum {
            tag: tag.into(),
            owner: owner.into(),
            domain: domain.0,
            clicks,
        })
        .collect()
}

/// A visit check that gets a visit.
#[derive(Clone, Copy)]
pub struct Grant {
    pub check: u64,
    pub link: LinkId,
    /// In Unix seconds.
    pub at: i64,
}

impl Grant {
    pub fn all_in(updates: &[Update<'_>]) -> Vec<Self> {
        let mut grants = Vec::new();
        for Update { change, after, .. } in updates {
            let (link, at) = (after.id, change.at.as_second());
            grants.extend(change.granted_checks.iter().map(|&check| Self { check, link, at }));
        }
        grants
    }
}

/// Returns the second before which granted visits are dropped. `None` if no change grants one.
pub fn forgets_grants_before(changes: &[Change]) -> Option<i64> {
    changes.iter().filter(|change| !change.granted_checks.is_empty()).map(|change| remembered_since(change.at)).max()
}

/// Works out which of the changes of one commit are made, and what is written for them.
pub struct Batch<'a> {
    /// One for each change that was asked for.
    pub outcomes: Vec<Put>,
    pub updates: Vec<Update<'a>>,
}

/// A change that is made, with its link as that is stored before and after it.
pub struct Update<'a> {
    pub change: &'a Change,
    pub before: Link,
    pub after: Link,
}

impl<'a> Batch<'a> {
    /// `stored` are the changes' links. `granted` has, for each change, those of its checks that have had a visit already.
    pub fn new(changes: &'a [Change], stored: Vec<Link>, granted: &[HashSet<u64>]) -> Self {
        let mut stored: HashMap<_, _> = stored.into_iter().map(|link| (link.id, link)).collect();
        let (mut outcomes, mut updates) = (Vec::new(), Vec::new());
        for (change, granted) in changes.iter().zip(granted) {
            // The link is taken out of the map, so that a later change to it is rejected.
            let before = stored.remove(&change.old.id).filter(|link| change.fits(link) && granted.is_empty());
            outcomes.push(Put::stored_if(before.is_some()));
            updates.extend(before.map(|before| Update { change, after: change.applied_to(&before), before }));
        }
        Self { outcomes, updates }
    }

    /// Returns the links that go into the change log.
    pub fn new_versions(&self) -> Vec<&Link> {
        self.updates.iter().filter(|update| update.change.is_new_version()).map(|update| &update.after).collect()
    }

    pub fn notices(&self) -> Vec<Notice<'_>> {
        let mut notices = Vec::new();
        for Update { change, after, .. } in &self.updates {
            notices.extend(change.event.map(|event| Notice { event, link: after, at: change.at }));
        }
        notices
    }

    pub fn click_sums(&self) -> Vec<ClickSum> {
        click_sums(self.updates.iter().map(|update| &update.before), self.updates.iter().map(|update| &update.after))
    }
}

impl Update<'_> {
    /// Whether the count of visits is all that has to be written to the link's row.
    pub fn only_spends_visits(&self) -> bool {
        !self.change.is_new_version() && self.after == Link { visits: self.after.visits, ..self.before.clone() }
    }
}
