//! Compares what the clients were told with what the database and the edges hold in the end.

use std::collections::{BTreeMap, HashSet};
use std::hash::Hash;

use carom_model::claims::Claim;
use carom_model::link::{Link, LinkId};

use super::World;
use super::database::FIRST_EPOCH;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Violation {
    LinkLost,
    /// An edge did not know a link whose creation had been answered.
    NewLinkMissing,
    TwoWinnersOfAnAlias,
    TargetNotReused,
    TwoLinksForAKey,
    /// Two edits of one version have both succeeded.
    EditLost,
    TooManyVisits,
    VisitSpentTwice,
    /// An edge had confirmed a change's head, and lacked the change.
    FalseReceipt,
    /// An edge was fresh, and lacked an edit from before it asked.
    StrictLinkOutdated,
    /// The log has a gap, or an older version after a newer one.
    LogOutOfOrder,
    EdgeDiffers,
    /// A new epoch has begun, although the database has lost nothing.
    FleetReset,
    /// A look-up has given a version older than one that was acknowledged before it began.
    CachedAnswerOutlivesReceipt,
}

#[derive(Default)]
pub struct Acknowledged {
    pub links: Vec<Link>,
    /// The version that each edit has made.
    pub versions: Vec<(LinkId, u64)>,
    /// Each visit's link and check.
    pub visits: Vec<(LinkId, u64)>,
}

pub fn audit(world: &World) {
    let (database, acknowledged) = (world.database.lock(), world.acknowledged.lock());
    let links = || database.links.values();
    world
        .require(acknowledged.links.iter().all(|made| links().any(|link| link.code == made.code)), Violation::LinkLost);

    let aliases = || links().filter(|link| link.ignore_case);
    let clash = |one: &Link, other: &Link| [Claim::Code, Claim::Shape].iter().any(|claim| claim.is_held_by(one, other));
    let has_rival = |one: &Link| aliases().any(|other| one.id != other.id && clash(one, other));
    world.require(!aliases().any(has_rival), Violation::TwoWinnersOfAnAlias);
    let targets = |part: &'static str| links().map(|link| &link.url).filter(move |url| url.contains(part));
    world.require(are_distinct(targets("/reused/")), Violation::TargetNotReused);
    world.require(are_distinct(targets("/keyed/")), Violation::TwoLinksForAKey);

    let is_kept = |&(id, version): &(LinkId, u64)| database.links[&id].version >= version;
    world.require(
        are_distinct(&acknowledged.versions) && acknowledged.versions.iter().all(is_kept),
        Violation::EditLost,
    );
    world.require(links().all(|link| link.max_visits.is_none_or(|most| link.visits <= most)), Violation::TooManyVisits);
    let spent: u64 = links().map(|link| link.visits).sum();
    world.require(
        are_distinct(&acknowledged.visits) && spent == database.grants.len() as u64,
        Violation::VisitSpentTwice,
    );

    let stored: BTreeMap<_, _> = links().map(|link| (link.key().into_bytes(), link.record())).collect();
    world.require(world.edges.iter().all(|edge| edge.lock().links == stored), Violation::EdgeDiffers);
    world.require(database.log().head.epoch == FIRST_EPOCH, Violation::FleetReset);
}

fn are_distinct<T: Eq + Hash>(items: impl IntoIterator<Item = T>) -> bool {
    let mut seen = HashSet::new();
    items.into_iter().all(|item| seen.insert(item))
}
