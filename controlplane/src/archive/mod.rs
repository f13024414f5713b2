//! Cold links. An archived link keeps its row, and with that its code, owner and status. Its target, title and routing
//! move to the object store, and snapshots leave it out. A visit or an edit brings it back.

mod stub;
mod sweep;

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use tokio::time::timeout_at;

pub use self::stub::MARK;
use self::stub::{Contents, OBJECT_HEAD, Stub, object_name};
pub use self::sweep::start;
use crate::engines::{Health, OBJECT_STORE, Objects};
use crate::limits::{ARCHIVE_READ_BYTES, ARCHIVE_READS, RECALL_TIMEOUT};
use crate::links::Link;
use crate::metrics::Metrics;
use crate::secrets::random_u64;
use crate::store::{Result, Store, StoreError};

/// After a recall has failed, visitors are not kept waiting for another for this long.
const REST: Duration = Duration::from_secs(2);

pub struct Archive {
    bucket: Option<Bucket>,
    store: Arc<dyn Store>,
    failed_at: Mutex<Option<Instant>>,
    metrics: Arc<Metrics>,
}

struct Bucket {
    objects: Arc<Objects>,
    health: Arc<Health>,
}

impl Archive {
    pub fn new(objects: Option<Objects>, store: Arc<dyn Store>, metrics: Arc<Metrics>) -> Self {
        let probe = async |objects: Arc<Objects>| {
            // No object has this name. To be told so is answer enough.
            spawn_blocking(move || objects.get_if_visible("archive/probe").map(drop)).await.map_err(|_| damaged())?
        };
        let bucket = objects
            .map(Arc::new)
            .map(|objects| Bucket { health: Arc::new(Health::new(OBJECT_STORE, objects.clone(), probe)), objects });
        Self { bucket, store, failed_at: Mutex::default(), metrics }
    }

    /// Of the object store, if there is one.
    pub fn health(&self) -> Option<Arc<Health>> {
        Some(self.bucket.as_ref()?.health.clone())
    }

    /// Fills in those that are archived, and leaves them there.
    pub async fn read(&self, mut links: Vec<&mut Link>) -> Result<()> {
        self.fill_in(&mut links).await?;
        if links.iter().any(|link| link.is_archived()) { Err(damaged()) } else { Ok(()) }
    }

    /// Fills in those that are archived, and stores them so.
    pub async fn recall(&self, mut links: Vec<&mut Link>) -> Result<()> {
        let changes = self.fill_in(&mut links).await?;
        self.take_back(changes).await?;
        if links.iter().any(|link| link.is_archived()) { Err(damaged()) } else { Ok(()) }
    }

    /// Returns in time for the edge to answer, whether or not they are back by then.
    pub async fn recall_for_visitors(self: &Arc<Self>, keys: Vec<Vec<u8>>) {
        if self.failed_at.lock().is_some_and(|at| at.elapsed() < REST) {
            return;
        }
        let (this, deadline) = (self.clone(), tokio::time::Instant::now() + RECALL_TIMEOUT);
        let recall = tokio::spawn(async move {
            let mut links = this.store.links_by_key(keys).await?;
            let read = timeout_at(deadline, this.fill_in(&mut links.iter_mut().flatten().collect::<Vec<_>>())).await;
            let read = read.unwrap_or_else(|_| Err(StoreError::Engine("the object store is too slow".into())));
            this.take_back(read.inspect_err(|error| {
                tracing::error!("an archived link cannot be recalled: {error}");
                *this.failed_at.lock() = Some(Instant::now());
            })?)
            .await
        });
        let _ = timeout_at(deadline, recall).await;
    }

    /// Takes ids with addresses, and puts all of an archived link's addresses in the place of its stub.
    pub async fn spell_out(&self, page: &mut Vec<(i64, String)>) -> Result<()> {
        let stubs: Vec<_> = page.extract_if(.., |(_, url)| url.starts_with(MARK)).collect();
        for (place, (url, _, routing)) in self.contents(stubs.iter().map(|stub| stub.1.as_str()).collect()).await? {
            page.extend(routing.urls().map(String::from).chain([url]).map(|url| (stubs[place].0, url)));
        }
        Ok(())
    }

    /// Gives each that it has filled in, before and after.
    async fn fill_in(&self, links: &mut [&mut Link]) -> Result<Vec<(Link, Link)>> {
        let contents = self.contents(links.iter().map(|link| link.url.as_str()).collect()).await?;
        let fill = |(place, contents): (usize, Contents)| {
            let (stub, link) = (links[place].clone(), &mut links[place]);
            (link.url, link.title, link.routing) = contents;
            (stub, link.clone())
        };
        Ok(contents.into_iter().map(fill).collect())
    }

    async fn take_back(&self, changes: Vec<(Link, Link)>) -> Result<()> {
        if !changes.is_empty() {
            self.metrics.links_recalled.inc_by(self.store.swap_contents(changes).await?);
        }
        Ok(())
    }

    /// The object is durable before any row points to it.
    async fn put(&self, links: Vec<Link>) -> Result<()> {
        let (object, mut bytes) = (random_u64(), OBJECT_HEAD.to_vec());
        let changes: Vec<_> = links
            .into_iter()
            .filter_map(|link| Stub::seal(&link, object, &mut bytes).map(|stub| (link, stub)))
            .collect();
        if !changes.is_empty() {
            self.with_objects(move |objects| objects.put(&object_name(object), &bytes)).await?;
            self.metrics.links_archived.inc_by(self.store.swap_contents(changes).await?);
        }
        Ok(())
    }

    /// Those of the stubs among `urls`, each with its place there, but for damaged ones. Neighbours in an object share a read.
    async fn contents(&self, urls: Vec<&str>) -> Result<Vec<(usize, Contents)>> {
        let mut stubs: Vec<_> =
            urls.into_iter().zip(0..).filter_map(|(url, place)| Some((Stub::parse(url)?, place))).collect();
        stubs.sort_by_key(|(stub, _)| (stub.object, stub.range.start));
        let place_of = |stub: &Stub| (stub.object, stub.range.start / ARCHIVE_READ_BYTES);
        let groups: Vec<Vec<(Stub, usize)>> =
            stubs.chunk_by(|a, b| place_of(&a.0) == place_of(&b.0)).map(<[_]>::to_vec).collect();
        let reads = stream::iter(groups).map(|group| self.with_objects(move |objects| read_group(objects, group)));
        reads.buffer_unordered(ARCHIVE_READS).try_concat().await
    }

    async fn with_objects<T: Send + 'static>(
        &self,
        call: impl FnOnce(&Objects) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let missing = || StoreError::Engine("a link is in the archive, which needs --object-store".into());
        let Bucket { objects, health } = self.bucket.as_ref().ok_or_else(missing)?;
        let objects = objects.clone();
        health.guard(async { spawn_blocking(move || call(&objects)).await.map_err(|_| damaged())? }).await
    }
}

fn read_group(objects: &Objects, group: Vec<(Stub, usize)>) -> Result<Vec<(usize, Contents)>> {
    let (first, last) = (&group[0].0, &group[group.len() - 1].0);
    let bytes = objects.get(&object_name(first.object), Some(first.range.start..last.range.end))?.unwrap_or_default();
    let open = |(stub, place): &(Stub, usize)| {
        let [start, end] = [stub.range.start, stub.range.end].map(|offset| (offset - first.range.start) as usize);
        Some((*place, stub.open(bytes.get(start..end)?)?))
    };
    let found: Vec<_> = group.iter().filter_map(open).collect();
    if found.len() < group.len() {
        tracing::error!("{} is missing or damaged in the object store", object_name(first.object));
    }
    Ok(found)
}

fn damaged() -> StoreError {
    StoreError::Engine("a link in the archive is missing, damaged, or from a newer Carom".into())
}
