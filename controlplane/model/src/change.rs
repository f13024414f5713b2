//! A change to a stored link: what the link becomes, when that still holds, and what else is written with it.

use carom_link::{Extras, Routing};
use jiff::Timestamp;

use crate::history::{Event, Revision};
use crate::limits::HISTORY_VERSIONS;
use crate::link::Link;

/// A store makes all of it in one commit if it still [`fits`](Self::fits), and otherwise none of it.
#[derive(Clone, Debug)]
pub struct Change {
    /// The link as it was read.
    pub old: Link,
    pub new: Link,
    pub history: History,
    /// What webhooks are told.
    pub event: Option<Event>,
    /// The ids of the visit checks that get a visit. The change fails if one of them has had one meanwhile.
    pub granted_checks: Vec<u64>,
    pub at: Timestamp,
    /// Visits are spent without a new version. The change stays right for as long as no more than these have been.
    pub holds_up_to_visits: u64,
}

/// What becomes of the link's history.
#[derive(Clone, Debug)]
pub enum History {
    Keep,
    /// The revisions up to the version `drops_through` make room for this one.
    Add {
        revision: Revision,
        drops_through: u64,
    },
    /// The history holds old targets, so it goes when the target does.
    Clear,
}

impl Change {
    /// Makes `new` the next version of `old`.
    pub fn revise(old: Link, new: Link, by: &str, now: Timestamp) -> Self {
        let new = Link { version: old.version + 1, ..new };
        let revision = Revision::between(&old, &new, by, now.as_second());
        let (event, drops_through) = (Some(revision.event), new.version.saturating_sub(HISTORY_VERSIONS));
        Self { event, history: History::Add { revision, drops_through }, ..Self::in_place(old, new, now) }
    }

    /// Changes the row and nothing else. That suits a move into the archive or out of it, after which the link leads
    /// where it did.
    pub fn in_place(old: Link, new: Link, now: Timestamp) -> Self {
        // What edges are told depends on whether the visits have run out.
        let holds_up_to_visits = new.max_visits.filter(|&most| new.visits < most).map_or(u64::MAX, |most| most - 1);
        Self { old, new, history: History::Keep, event: None, granted_checks: Vec::new(), at: now, holds_up_to_visits }
    }

    /// Blocks the link, unless it is blocked or erased already.
    pub fn block(old: Link, reason: &str, by: &str, now: Timestamp) -> Option<Self> {
        let blocked = old.is_blockable().then(|| Link { block_reason: Some(reason.into()), ..old.clone() })?;
        Some(Self::revise(old, blocked, by, now))
    }

    /// Takes the target, the title and the card from a link that expired long ago.
    pub fn forget_target(old: Link, now: Timestamp) -> Self {
        let (version, url) = (old.version + 1, String::new());
        let extras = Extras { card: None, ..old.extras.clone() };
        let new = Link { version, url, title: None, routing: Routing::default(), extras, ..old.clone() };
        Self { history: History::Clear, ..Self::in_place(old, new, now) }
    }

    /// Leaves only a tombstone of a link that expired long ago: its code, its owners, its times and its status.
    pub fn forget_settings(old: Link, now: Timestamp) -> Self {
        let mut new = Link::new(old.code.clone(), old.ignore_case, &old.owner, String::new(), old.created_at);
        (new.id, new.domain, new.source, new.version) = (old.id, old.domain, old.source, old.version + 1);
        (new.revoked, new.block_reason, new.imported_clicks) =
            (old.revoked, old.block_reason.clone(), old.imported_clicks);
        (new.behaviour.expires_at, new.behaviour.forward_path) = (old.behaviour.expires_at, old.behaviour.forward_path);
        new.provenance.former_owners.clone_from(&old.provenance.former_owners);
        Self { history: History::Clear, ..Self::in_place(old, new, now) }
    }

    /// Drops a former owner who is erased. The clicks that the link had with them count as imported from then on.
    pub fn forget_owner(old: Link, owner: &str, clicks: u64, now: Timestamp) -> Self {
        let mut new = Link { version: old.version + 1, imported_clicks: old.imported_clicks + clicks, ..old.clone() };
        new.provenance.former_owners.retain(|former| former != owner);
        Self::in_place(old, new, now)
    }

    /// Leaves nothing of an erased owner's link but its code, which stays taken.
    pub fn erase(old: Link, now: Timestamp) -> Self {
        let mut new = Link::new(old.code.clone(), old.ignore_case, "", String::new(), 0);
        (new.id, new.domain, new.source, new.version, new.revoked) =
            (old.id, old.domain, old.source, old.version + 1, true);
        // The paths beneath the code stay taken, too.
        new.behaviour.forward_path = old.behaviour.forward_path;
        Self { history: History::Clear, event: Some(Event::Revoked), ..Self::in_place(old, new, now) }
    }

    /// Whether the link, as it is stored now, is still the one that this change was decided on. The target is compared
    /// because a move into the archive or out of it keeps the version.
    pub fn fits(&self, stored: &Link) -> bool {
        stored.version == self.old.version && stored.url == self.old.url && stored.visits <= self.holds_up_to_visits
    }

    /// What to add to the stored count of visits.
    pub fn spent_visits(&self) -> u64 {
        self.new.visits.saturating_sub(self.old.visits)
    }

    /// Returns the link to store in place of `stored`. Visits that others have spent since it was read still count,
    /// unless it is erased.
    pub fn applied_to(&self, stored: &Link) -> Link {
        let visits = if self.new.is_erased() { 0 } else { stored.visits + self.spent_visits() };
        Link { visits, ..self.new.clone() }
    }

    /// Only a new version goes into the change log, and so to the edges.
    pub fn is_new_version(&self) -> bool {
        self.new.version != self.old.version
    }

    /// Reports about a link are settled once it is blocked or has lost its target.
    pub fn clears_complaints(&self) -> bool {
        self.event == Some(Event::Blocked) || matches!(self.history, History::Clear)
    }

    /// Whether the index of words no longer describes the link.
    pub fn outdates_words(&self) -> bool {
        let Self { old, new, .. } = self;
        (&old.url, &old.title, &old.tags, &old.owner) != (&new.url, &new.title, &new.tags, &new.owner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{NOW, alias};

    #[test]
    fn an_edit_survives_visits_but_not_another_edit_a_move_to_the_archive_or_the_last_visit() {
        let old = Link { max_visits: Some(10), ..alias("a", "ann") };
        let change = Change::revise(old.clone(), Link { title: Some("new".into()), ..old.clone() }, "ann", NOW);
        assert!(change.fits(&Link { visits: 9, ..old.clone() }));
        assert!(!change.fits(&Link { visits: 10, ..old.clone() }));
        assert!(!change.fits(&Link { version: 2, ..old.clone() }));
        assert!(!change.fits(&Link { url: "#1".into(), ..old }));
        assert_eq!((change.new.version, change.spent_visits()), (2, 0));
    }

    #[test]
    fn visits_that_were_spent_meanwhile_are_added_to_and_only_erasure_resets_them() {
        let (old, stored) = (Link { visits: 1, ..alias("a", "ann") }, Link { visits: 5, ..alias("a", "ann") });
        let spending = Change::in_place(old.clone(), Link { visits: 3, ..old.clone() }, NOW);
        assert_eq!([spending, Change::erase(old, NOW)].map(|change| change.applied_to(&stored).visits), [7, 0]);
    }

    #[test]
    fn a_revision_names_its_event_and_fields_and_never_a_password() {
        let old = Link { version: 1500, password_hash: Some("one".into()), ..alias("a", "ann") };
        let change = Change::revise(old.clone(), Link { password_hash: Some("two".into()), ..old.clone() }, "bob", NOW);
        let History::Add { revision, drops_through: 501 } = change.history else { panic!("{change:?}") };
        let changes = serde_json::json!({ "has_password": { "from": true, "to": true } });
        assert_eq!((&serde_json::json!(revision)["changes"], revision.event), (&changes, Event::Updated));

        let block = Change::block(old, "spam", "bob", NOW).unwrap();
        assert!(block.event == Some(Event::Blocked) && block.clears_complaints());
        assert!(Change::block(block.new, "again", "bob", NOW).is_none());
    }

    #[test]
    fn erasure_leaves_the_code_and_the_paths_beneath_it_taken_and_nothing_else() {
        let mut old = Link { title: Some("secret".into()), tags: vec!["secret".into()], ..alias("a", "secret") };
        old.behaviour.forward_path = true;
        let change = Change::erase(old, NOW);
        assert!(!format!("{:?}", change.new).contains("secret"));
        assert!(change.new.revoked && change.new.behaviour.forward_path && change.new.code.as_str() == "a");
        assert!(change.is_new_version() && change.outdates_words() && matches!(change.history, History::Clear));
    }
}
