//! Edges, as far as the store can tell: they follow one sequence, through any control plane.

use std::collections::BTreeMap;
use std::sync::Arc;

use carom_engines::Result;
use carom_link::Record;
use carom_model::feed::{Changes, ChangesQuery};
use carom_model::link::Link;
use carom_wire::{Commit, Sequence};

use super::World;
use super::audit::Violation;

#[derive(Default)]
pub struct Edge {
    /// The last commit that it has applied.
    pub applied: Commit,
    /// Each key's record.
    pub links: BTreeMap<Vec<u8>, Vec<u8>>,
}

impl Edge {
    /// Zero if it does not have the link.
    pub fn version_of(&self, link: &Link) -> u64 {
        self.links.get(&link.key().into_bytes()).map_or(0, |record| version(record))
    }

    fn apply(&mut self, world: &World, Changes { log, entries, .. }: Changes) {
        for entry in entries {
            if entry.sequence > self.applied.sequence {
                let replaced = self.links.insert(entry.key.to_vec(), entry.value.to_vec());
                let is_newer = replaced.is_none_or(|old| version(&old) < version(&entry.value));
                world.require(is_newer && entry.sequence == self.applied.sequence + 1, Violation::LogOutOfOrder);
                self.applied = Commit { sequence: entry.sequence, stamp: log.head.stamp };
            }
        }
    }
}

fn version(record: &[u8]) -> u64 {
    Record::parse(record).unwrap().version()
}

pub async fn follow(world: Arc<World>, edge: usize) {
    loop {
        world.pause(200).await;
        let lag = if world.below(4) == 0 { world.below(20) as usize } else { 0 };
        let _ = poll(&world, edge, lag).await;
    }
}

/// Returns once the edge has applied a head that was read after this call.
pub async fn barrier(world: &World, edge: usize) {
    while poll(world, edge, 0).await.is_err() {}
}

/// With a `lag`, the head comes from a copy of the database that is behind.
async fn poll(world: &World, edge: usize, lag: usize) -> Result<()> {
    let (plane, seen) = (world.any_plane(), world.edges[edge].lock().applied);
    let query = ChangesQuery { after: Sequence(seen.sequence), commits: vec![seen], ..ChangesQuery::default() };
    let changes = match lag {
        0 => plane.writer.numberer.changes(&query).await?,
        _ => plane.connection.run(|database| database.read_log(&query, lag).changes).await?,
    };
    if let Some(divergence) = changes.divergence(query.after, &[seen], None) {
        let epoch = changes.log.head.epoch;
        return plane.connection.run(|database| database.leave_epoch(epoch, divergence.holds_below())).await;
    }
    world.edges[edge].lock().apply(world, changes);
    Ok(())
}
