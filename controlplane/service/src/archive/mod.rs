//! Cold links. An archived link keeps its row, and with that its code, owner and status. Its target, title and routing
//! move to the object store, and snapshots leave it out. A visit or an edit *recalls* it.

mod stub;
mod sweep;

use std::sync::Arc;
use std::time::Duration;

use carom_engines::objects::{OBJECT_STORE, Objects};
use carom_engines::random::random_u64;
use carom_engines::{Clock, EngineError, Health, Result};
use carom_model::change::Change;
use carom_model::limits::{ARCHIVE_READ_BYTES, ARCHIVE_READS, RECALL_TIMEOUT};
use carom_model::link::Link;
use carom_store::{LinkWrites, Put};
use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use self::stub::{Contents, OBJECT_HEAD, Stub, object_name};
pub use self::sweep::Sweeper;
use crate::metrics::Metrics;

/// After a recall has failed, visitors are not kept waiting for another for this long.
const REST: Duration = Duration::from_secs(2);

pub struct Archive {
    bucket: Option<Bucket>,
    store: Arc<dyn LinkWrites>,
    failed_at: Mutex<Option<Instant>>,
    metrics: Arc<Metrics>,
    clock: Clock,
}

struct Bucket {
    objects: Arc<Objects>,
    health: Arc<Health>,
}

impl Archive {
    pub fn new(objects: Option<Arc<Objects>>, store: Arc<dyn LinkWrites>, metrics: Arc<Metrics>, clock: Clock) -> Self {
        // No object has this name. To be told so is answer enough.
        let probe = async |objects: Arc<Objects>| objects.get_if_visible("archive/probe").await.map(drop);
        let bucket = objects
            .map(|objects| Bucket { health: Arc::new(Health::new(OBJECT_STORE, objects.clone(), probe)), objects });
        Self { bucket, store, failed_at: Mutex::default(), metrics, clock }
    }

    /// The health of the object store, if there is one.
    pub fn health(&self) -> Option<Arc<Health>> {
        Some(self.bucket.as_ref()?.health.clone())
    }

    /// Fills in those of the links that are archived, and leaves them in the archive.
    pub(crate) async fn read(&self, mut links: Vec<&mut Link>) -> Result<()> {
        self.fill_in(&mut links).await?;
        check_all_filled_in(&links)
    }

    /// Fills in those of the links that are archived, and brings them back from the archive.
    pub(crate) async fn recall(&self, mut links: Vec<&mut Link>) -> Result<()> {
        let changes = self.fill_in(&mut links).await?;
        self.metrics.links_recalled.inc_by(self.store_all(changes).await?);
        check_all_filled_in(&links)
    }

    /// Recalls the links with these keys. It returns in time for the edge to answer, whether or not they are back by then.
    pub(crate) async fn recall_for_visitors(self: &Arc<Self>, keys: Vec<Vec<u8>>) {
        if self.failed_at.lock().is_some_and(|at| at.elapsed() < REST) {
            return;
        }
        let (this, deadline) = (self.clone(), Instant::now() + RECALL_TIMEOUT);
        let recall = tokio::spawn(async move {
            let mut links = this.store.by_keys(keys).await?;
            let read = timeout_at(deadline, this.fill_in(&mut links.iter_mut().flatten().collect::<Vec<_>>())).await;
            let read = read.unwrap_or_else(|_| Err(EngineError::other("the object store is too slow")));
            let changes = read.inspect_err(|error| {
                tracing::error!("an archived link cannot be recalled: {error}");
                *this.failed_at.lock() = Some(Instant::now());
            })?;
            this.store_all(changes).await.map(|recalled| this.metrics.links_recalled.inc_by(recalled))
        });
        let _ = timeout_at(deadline, recall).await;
    }

    /// Fills in the archived links, but for damaged ones. Returns the changes that would store them so.
    pub(crate) async fn fill_in(&self, links: &mut [&mut Link]) -> Result<Vec<Change>> {
        let mut stubs: Vec<_> =
            links.iter().zip(0..).filter_map(|(link, place)| Some((Stub::parse(&link.url)?, place))).collect();
        // Neighbours in an object share a read.
        stubs.sort_by_key(|(stub, _)| (stub.object, stub.range.start));
        let part_of = |stub: &Stub| (stub.object, stub.range.start / ARCHIVE_READ_BYTES);
        let groups: Vec<Vec<_>> = stubs.chunk_by(|a, b| part_of(&a.0) == part_of(&b.0)).map(<[_]>::to_vec).collect();
        let reads = stream::iter(groups).map(|group| self.read_group(group));
        let contents = reads.buffer_unordered(ARCHIVE_READS).try_concat().await?;
        let fill = |(place, contents): (usize, Contents)| {
            let (archived, link) = (links[place].clone(), &mut links[place]);
            (link.url, link.title, link.routing) = contents;
            Change::in_place(archived, link.clone(), self.clock.now())
        };
        Ok(contents.into_iter().map(fill).collect())
    }

    /// Moves the links into one new object, which is durable before any row points to it.
    async fn put(&self, links: Vec<Link>) -> Result<()> {
        let (object, mut bytes, now) = (random_u64(), OBJECT_HEAD.to_vec(), self.clock.now());
        let seal =
            |link: Link| Stub::seal(&link, object, &mut bytes).map(|archived| Change::in_place(link, archived, now));
        let changes: Vec<_> = links.into_iter().filter_map(seal).collect();
        if !changes.is_empty() {
            let Bucket { objects, health } = self.bucket()?;
            health.guard(objects.put(&object_name(object), bytes)).await?;
            self.metrics.links_archived.inc_by(self.store_all(changes).await?);
        }
        Ok(())
    }

    /// Returns how many of the changes were made. The others' links have changed meanwhile.
    async fn store_all(&self, changes: Vec<Change>) -> Result<u64> {
        let outcomes = if changes.is_empty() { Vec::new() } else { self.store.update(changes).await?.outcomes };
        Ok(outcomes.into_iter().filter(|&outcome| outcome == Put::Stored).count() as u64)
    }

    /// Takes stubs of one object, in order, each with its link's place. Returns the contents for those places.
    async fn read_group(&self, group: Vec<(Stub, usize)>) -> Result<Vec<(usize, Contents)>> {
        let (Bucket { objects, health }, first, last) = (self.bucket()?, &group[0].0, &group[group.len() - 1].0);
        let name = object_name(first.object);
        let bytes =
            health.guard(objects.get(&name, Some(first.range.start..last.range.end))).await?.unwrap_or_default();
        let open = |(stub, place): &(Stub, usize)| {
            let [start, end] = [stub.range.start, stub.range.end].map(|offset| (offset - first.range.start) as usize);
            Some((*place, stub.open(bytes.get(start..end)?)?))
        };
        let found: Vec<_> = group.iter().filter_map(open).collect();
        if found.len() < group.len() {
            tracing::error!("{name} is missing or damaged in the object store");
        }
        Ok(found)
    }

    fn bucket(&self) -> Result<&Bucket> {
        self.bucket.as_ref().ok_or_else(|| EngineError::other("a link is in the archive, which needs --object-store"))
    }
}

fn check_all_filled_in(links: &[&mut Link]) -> Result<()> {
    match links.iter().any(|link| link.is_archived()) {
        true => Err(EngineError::other("a link in the archive is missing, damaged, or from a newer Carom")),
        false => Ok(()),
    }
}
