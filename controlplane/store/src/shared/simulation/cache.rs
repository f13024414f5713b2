//! Look-ups through a cache that all control planes share. It stores answers late, loses them, and comes back with old ones.

use std::collections::BTreeMap;
use std::sync::Arc;

use carom_engines::Result;
use carom_link::Record;
use carom_model::cached_fill::CachedFill;
use carom_model::feed::Position;
use carom_model::link::LinkId;
use carom_model::log_window::LogWindow;

use super::World;
use super::audit::Violation;
use super::database::Guard;
use super::planes::Plane;

#[derive(Default)]
pub struct Cache {
    answers: BTreeMap<LinkId, CachedFill>,
    /// What a restart brings back.
    on_disk: BTreeMap<LinkId, CachedFill>,
    pub answers_used: usize,
}

pub async fn look_up_cold_links(world: Arc<World>) {
    loop {
        world.pause(60).await;
        let _ = look_up(&world).await;
        let cache = &mut *world.cache.lock();
        match world.below(40) {
            0 => cache.answers.clear(),
            1..4 => cache.on_disk = cache.answers.clone(),
            4..7 => cache.answers = cache.on_disk.clone(),
            _ => {}
        }
    }
}

/// Asks for the link that has last been edited.
async fn look_up(world: &Arc<World>) -> Result<()> {
    let Some((id, acknowledged)) = world.acknowledged.lock().versions.last().copied() else { return Ok(()) };
    let (plane, key) = (world.any_plane(), world.database.lock().links[&id].key().into_bytes());
    let (mut head, has) = (follow(&plane).await?, |guard| world.database.lock().has(guard));
    world.pause(20).await;
    let cached = world.cache.lock().answers.get(&id).cloned();
    let window = plane.window.lock().await;
    let vouches = |cached: &CachedFill| window.as_ref().is_some_and(|window| window.vouches_for(&key, cached, head));
    let cached = cached.filter(|cached| vouches(cached) || !has(Guard::Vouching));
    drop(window);
    let fill = if let Some(cached) = cached {
        world.cache.lock().answers_used += 1;
        cached.into_fill()
    } else {
        let fill = plane.connection.run(|database| database.links[&id].fill()).await?;
        if !has(Guard::HeadBeforeLink) {
            head = follow(&plane).await?;
        }
        let (world, to_cache) = (world.clone(), CachedFill::new(&fill, head));
        tokio::spawn(async move {
            world.pause(100).await;
            world.cache.lock().answers.extend(to_cache.map(|answer| (id, answer)));
        });
        fill
    };
    let version = Record::parse(&fill.record.unwrap()).unwrap().version();
    world.require(version >= acknowledged, Violation::CachedAnswerOutlivesReceipt);
    Ok(())
}

/// Reads on to a head that covers every commit from before this call.
async fn follow(plane: &Plane) -> Result<Position> {
    let mut window = plane.window.lock().await;
    let changes =
        plane.writer.numberer.changes(&window.as_ref().map(LogWindow::next_query).unwrap_or_default()).await?;
    let extended = LogWindow::extended(window.take(), changes).noting_edits();
    Ok(window.insert(extended).head())
}
