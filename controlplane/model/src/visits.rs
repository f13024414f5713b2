//! Spends the visits of a link that has a limit.

use std::collections::HashSet;

use carom_wire::REPEAT_WINDOW;
use jiff::Timestamp;

use crate::change::Change;
use crate::history::Revision;
use crate::link::{Link, Status};

/// What to store for some visitors to one link, and what to answer them once it is stored.
pub struct Spending {
    pub change: Change,
    /// For each visitor, whether they may follow the link.
    pub granted: Vec<bool>,
    /// The link as it was before its visits ran out.
    pub record: Vec<u8>,
}

/// Visits that were granted before this second are forgotten.
pub fn remembered_since(now: Timestamp) -> i64 {
    now.as_second() - REPEAT_WINDOW.as_secs().cast_signed()
}

/// `checks` has the [`carom_wire::VisitCheck::id`] of each visitor. An edge may send a check twice, so those that are
/// among `granted_before` get through again without spending another visit.
pub fn spend(link: Link, checks: &[u64], mut granted_before: HashSet<u64>, now: Timestamp) -> Spending {
    let unspent = Link { visits: 0, ..link.clone() };
    let is_live = unspent.status(now.as_second()) == Status::Active;
    let left = link.max_visits.map(|most| most.saturating_sub(link.visits));
    let (mut spent, mut granted_checks) = (0, Vec::new());
    let mut grant = |id: u64| {
        if left.is_none() || granted_before.contains(&id) {
            return true;
        } else if left == Some(spent) {
            return false;
        }
        spent += 1;
        // An edge of version 0.1 gives every check the id zero.
        if id != 0 {
            granted_before.insert(id);
            granted_checks.push(id);
        }
        true
    };
    let granted = checks.iter().map(|&id| is_live && grant(id)).collect();

    let (read_visits, new) = (link.visits, Link { visits: link.visits + spent, ..link.clone() });
    let change = if spent > 0 && left == Some(spent) {
        Change { holds_up_to_visits: read_visits, ..Change::revise(link, new, Revision::SERVER, now) }
    } else {
        // Other visitors may come in between, as long as a visit is left over after all of them.
        let change = Change::in_place(link, new, now);
        Change { holds_up_to_visits: change.holds_up_to_visits - spent, ..change }
    };
    Spending { change: Change { granted_checks, ..change }, granted, record: unspent.record() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::Event;
    use crate::testing::{NOW, alias};

    fn limited(visits: u64) -> Link {
        Link { max_visits: Some(5), visits, ..alias("a", "ann") }
    }

    #[test]
    fn a_repeated_check_spends_no_second_visit_even_after_the_last() {
        let Spending { change, granted, .. } = spend(limited(2), &[7, 7, 9, 0, 0, 8, 9], HashSet::from([9]), NOW);
        assert_eq!(granted, [true, true, true, true, true, false, true]);
        assert_eq!(
            (change.spent_visits(), &change.granted_checks[..], change.event),
            (3, &[7][..], Some(Event::Exhausted))
        );
        assert_eq!(spend(Link { revoked: true, ..limited(0) }, &[9], HashSet::from([9]), NOW).granted, [false]);
    }

    #[test]
    fn visitors_who_read_the_same_count_never_overspend_and_the_last_visit_makes_one_new_version() {
        let mut rng = fastrand::Rng::with_seed(16);
        for _ in 0..500 {
            let (mut versions, mut granted) = (vec![limited(0)], 0);
            while versions[versions.len() - 1].visits < 5 {
                let (read, stored) = (rng.choice(&versions).unwrap().clone(), &versions[versions.len() - 1]);
                let spending = spend(read, &vec![0; rng.usize(1..4)], HashSet::new(), NOW);
                if spending.change.fits(stored) {
                    granted += spending.granted.iter().filter(|&&is_granted| is_granted).count();
                    versions
                        .push(Link { visits: stored.visits + spending.change.spent_visits(), ..spending.change.new });
                }
            }
            assert_eq!((granted, versions.pop().unwrap().version, versions.pop().unwrap().version), (5, 2, 1));
        }
    }
}
