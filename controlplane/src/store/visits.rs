//! The rule for spending a link's limited visits, which each store applies in one transaction.

use std::collections::HashSet;

use carom_wire::REPEAT_WINDOW;

use crate::links::{Link, Status};

/// Visitors who want to follow one link.
#[derive(Clone)]
pub struct VisitRequest {
    /// As it was when their passwords were checked.
    pub link: Link,
    /// The [`carom_wire::VisitCheck::id`] of each.
    pub ids: Vec<u64>,
}

#[derive(Debug, PartialEq)]
pub struct Grants {
    /// For each visitor of the request, whether they may follow the link.
    pub granted: Vec<bool>,
    /// The link as it was before its visits ran out.
    pub record: Vec<u8>,
}

/// What a store is to write, and then to answer.
pub(super) struct Spending {
    pub visits: u64,
    /// Those to remember.
    pub new_ids: Vec<i64>,
    /// With these visits the link has none left, which makes a new version.
    pub exhausts: bool,
    pub grants: Grants,
}

/// Grants from before this second are forgotten.
pub(super) fn forgotten_before(now: i64) -> i64 {
    now - REPEAT_WINDOW.as_secs().cast_signed()
}

impl VisitRequest {
    /// `stored` is the link as it is now, and `granted_ids` are those of the request's ids that have had a visit lately.
    pub(super) fn decide(&self, stored: &Link, mut granted_ids: HashSet<u64>, now: i64) -> Option<Spending> {
        if stored.password_hash != self.link.password_hash {
            return None;
        }
        let unspent = Link { visits: 0, ..stored.clone() };
        let is_live = unspent.status(now) == Status::Active;
        let left = stored.max_visits.map(|most| most.saturating_sub(stored.visits));
        let (mut visits, mut new_ids) = (0, Vec::new());
        let mut grant = |id: u64| {
            if left.is_none() || granted_ids.contains(&id) {
                return true;
            } else if left == Some(visits) {
                return false;
            }
            visits += 1;
            if id != 0 {
                granted_ids.insert(id);
                new_ids.push(id.cast_signed());
            }
            true
        };
        let granted = self.ids.iter().map(|&id| is_live && grant(id)).collect();
        let exhausts = visits > 0 && left == Some(visits);
        Some(Spending { visits, new_ids, exhausts, grants: Grants { granted, record: unspent.record() } })
    }
}
