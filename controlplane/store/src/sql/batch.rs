//! Works out which of several changes to links are made, and what is written for them.

use std::collections::{HashMap, HashSet};

use carom_model::change::Change;
use carom_model::link::{Link, LinkId};
use carom_model::outbox::Notice;
use carom_model::visits::remembered_since;

use super::{ClickSum, click_sums};
use crate::traits::Put;

pub fn link_ids(changes: &[Change]) -> Vec<LinkId> {
    changes.iter().map(|change| change.old.id).collect()
}

/// Returns the second before which granted visits are dropped. `None` if no change grants one.
pub fn forgets_grants_before(changes: &[Change]) -> Option<i64> {
    changes.iter().filter(|change| !change.granted_checks.is_empty()).map(|change| remembered_since(change.at)).max()
}

/// The changes of one commit.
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
        let updates = self.updates.iter();
        updates
            .filter_map(|Update { change, after, .. }| {
                Some(Notice { event: change.event?, link: after, at: change.at })
            })
            .collect()
    }

    pub fn click_sums(&self) -> Vec<ClickSum<'_>> {
        click_sums(self.updates.iter().map(|update| &update.before), self.updates.iter().map(|update| &update.after))
    }
}

impl Update<'_> {
    /// Whether the count of visits is all that has to be written to the link's row.
    pub fn only_spends_visits(&self) -> bool {
        self.after == Link { visits: self.after.visits, ..self.before.clone() }
    }
}
