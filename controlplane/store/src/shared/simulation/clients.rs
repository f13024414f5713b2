//! What owners and visitors ask for. They contend for few aliases, targets and links, so that they race.

use std::sync::Arc;

use carom_link::Code;
use carom_model::change::Change;
use carom_model::claims::Draft;
use carom_model::idempotency::SavedReply;
use carom_model::link::Link;
use carom_model::visits::spend;
use jiff::Timestamp;

use super::audit::Violation;
use super::{EDGES, World, edges};
use crate::traits::{Inserted, Insertion, KeyedReply, Put};

pub const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);
const STEPS: usize = 20;
/// Any two of these differ only in case, or look alike.
const SPELLINGS: [&str; 4] = ["sale", "SALE", "sa1e", "saIe"];
const VISIT_LIMIT: u64 = 3;

/// Each request is sent through two control planes at once, as by a rival or by an impatient retry.
pub async fn work(world: &World) {
    for _ in 0..STEPS {
        let number = world.below(1 << 40);
        match world.below(7) {
            0 => _ = tokio::join!(claim_alias(world, number, "ann"), claim_alias(world, number, "bob")),
            1 => _ = tokio::join!(shorten(world, number), shorten(world, number)),
            2 => _ = tokio::join!(create_once(world, number), create_once(world, number)),
            3 | 4 => _ = tokio::join!(edit(world), edit(world)),
            _ => _ = tokio::join!(visit(world, number + 1), visit(world, number + 1), visit(world, number + 2)),
        }
    }
}

fn generated(world: &World, url: String) -> Link {
    Link::new(Code::parse(&format!("c{}", world.below(u64::MAX))).unwrap(), false, "ann", url, 1)
}

async fn claim_alias(world: &World, number: u64, owner: &str) {
    let code = Code::parse(&format!("{}-{number}", SPELLINGS[world.below(4) as usize])).unwrap();
    let link = Link::new(code, true, owner, "https://example.com/".into(), 1);
    create(world, Draft::requested(link, false), None).await;
}

async fn shorten(world: &World, number: u64) {
    create(world, Draft::requested(generated(world, format!("https://example.com/reused/{number}")), true), None).await;
}

async fn create_once(world: &World, key: u64) {
    let link = Link { max_visits: Some(VISIT_LIMIT), ..generated(world, format!("https://example.com/keyed/{key}")) };
    let to_save = Some(SavedReply { fingerprint: [0; 32], results: link.code.to_string() });
    let reply = KeyedReply { owner: link.owner.clone(), key: key.to_string(), to_save };
    create(world, Draft::requested(link, false), Some(reply)).await;
}

/// A link that has been acknowledged is visited at once.
async fn create(world: &World, draft: Draft, reply: Option<KeyedReply>) {
    let (link, edge) = (draft.link.clone(), world.below(EDGES as u64) as usize);
    let insertion = Insertion { drafts: Arc::new(vec![draft]), notifies: false, reply, at: NOW };
    if let Ok(Inserted::Stored) = world.any_plane().writer.insert(insertion).await {
        edges::barrier(world, edge).await;
        world.require(world.edges[edge].lock().version_of(&link) > 0, Violation::NewLinkMissing);
        world.acknowledged.lock().links.push(link);
    }
}

/// Only links with a visit limit are changed, since an edit frees a plain link's target.
fn newest_limited(links: impl DoubleEndedIterator<Item = Link>) -> Option<Link> {
    links.rev().find(|link| link.max_visits.is_some())
}

async fn edit(world: &World) {
    let plane = world.any_plane();
    let Ok(Some(old)) = plane.connection.run(|database| newest_limited(database.links.values().cloned())).await else {
        return;
    };
    // `old` has been committed, although perhaps not numbered. A strict link is served only after a barrier.
    if world.below(3) == 0 {
        edges::barrier(world, 0).await;
        let is_current = old.version == 1 || world.edges[0].lock().version_of(&old) >= old.version;
        world.require(is_current, Violation::StrictLinkOutdated);
    }
    let change = Change::revise(old.clone(), Link { revoked: !old.revoked, ..old }, "ann", NOW);
    let Ok(updated) = plane.writer.update(std::slice::from_ref(&change)).await else { return };
    let Some(head) = updated.head else { return };
    world.acknowledged.lock().versions.push((change.new.id, change.new.version));
    // The receipt names the edges that have confirmed that head.
    for edge in &world.edges {
        for _ in 0..20 {
            if edge.lock().applied.sequence < head.sequence.0 {
                world.pause(40).await;
            }
        }
        let edge = edge.lock();
        let is_true = edge.applied.sequence < head.sequence.0 || edge.version_of(&change.new) >= change.new.version;
        world.require(is_true, Violation::FalseReceipt);
    }
}

async fn visit(world: &World, check: u64) {
    let plane = world.any_plane();
    let read =
        plane.connection.run(|database| (newest_limited(database.links.values().cloned()), database.grants.clone()));
    let Ok((Some(link), granted_before)) = read.await else { return };
    let (id, spending) = (link.id, spend(link, &[check], granted_before, NOW));
    if spending.change.spent_visits() > 0
        && plane.writer.update(&[spending.change]).await.is_ok_and(|updated| updated.outcomes == [Put::Stored])
    {
        world.acknowledged.lock().visits.push((id, check));
    }
}
