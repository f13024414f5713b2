//! The queue of reports and flags.

use carom_model::complaints::ComplaintKind::{Flag, Report};
use carom_model::complaints::{Complaint, ComplaintKind};
use carom_model::time::DAY_SECONDS;

use super::*;
use crate::traits::{Filed, Removal};

fn first(link: LinkId, kind: ComplaintKind) -> Complaint {
    Complaint::empty(link, kind).with_one_more("why", NOW.as_second()).unwrap()
}

/// Returns the complaint as it is stored.
pub async fn file(store: &dyn Store, link: LinkId, kind: ComplaintKind) -> Complaint {
    assert_eq!(store.save_complaint(first(link, kind), 9).await.unwrap(), Filed::Stored);
    store.complaint(link, kind).await.unwrap().unwrap()
}

pub async fn a_complaint_is_stored_only_on_top_of_the_one_that_was_read_and_while_there_is_room(store: Arc<dyn Store>) {
    let (report, flag) = (file(&*store, LinkId(1), Report).await, file(&*store, LinkId(1), Flag).await);
    let second = report.with_one_more("again", NOW.as_second() + 1).unwrap();
    for (complaint, expected) in [
        (first(LinkId(1), Report), Filed::Outdated),
        (Complaint { link: LinkId(2), ..second.clone() }, Filed::Outdated),
        (first(LinkId(2), Report), Filed::QueueFull),
        (second.clone(), Filed::Stored),
        (second.clone(), Filed::Outdated),
    ] {
        assert_eq!(store.save_complaint(complaint, 2).await.unwrap(), expected);
    }
    assert_eq!(store.complaints(flag.id, 9).await.unwrap(), [second]);
    assert_eq!(store.complaints(i64::MAX, 1).await.unwrap(), [flag]);
}

pub async fn a_dismissed_report_is_deleted_and_a_dismissed_flag_is_hidden_until_it_is_forgotten(store: Arc<dyn Store>) {
    let mut filed = Vec::new();
    for (link, kind) in [(1, Report), (1, Flag), (2, Flag)] {
        let complaint = file(&*store, LinkId(link), kind).await;
        for expected in [Removal::Removed, Removal::NotFound] {
            assert_eq!(store.dismiss(complaint.id).await.unwrap(), expected);
        }
        filed.push(complaint);
    }
    store.forget_dismissed(NOW.as_second()).await.unwrap();
    assert_eq!(store.complaints(i64::MAX, 9).await.unwrap(), []);
    assert_eq!(store.complaint(LinkId(1), Report).await.unwrap(), None);
    assert_eq!(store.complaint(LinkId(1), Flag).await.unwrap().as_ref(), Some(&filed[1]));
    let raised_again = filed.remove(2).with_one_more("again", NOW.as_second() + 2 * DAY_SECONDS).unwrap();
    store.save_complaint(raised_again.clone(), 9).await.unwrap();
    store.forget_dismissed(i64::MAX).await.unwrap();
    assert_eq!(store.complaint(LinkId(1), Flag).await.unwrap(), None);
    assert_eq!(store.complaints(i64::MAX, 9).await.unwrap(), [raised_again]);
}

pub async fn blocking_a_link_settles_its_complaints(store: Arc<dyn Store>) {
    let (blocked, revoked) = (make(&*store, link("a", "ann")).await, make(&*store, link("b", "ann")).await);
    file(&*store, blocked.id, Report).await;
    let left = file(&*store, revoked.id, Report).await;
    apply(&*store, Change::block(blocked, "spam", "admin", NOW).unwrap()).await;
    apply(&*store, revision(&revoked, |link| link.revoked = true)).await;
    assert_eq!(store.complaints(i64::MAX, 9).await.unwrap(), [left]);
}
