//! Cold links. An archived link keeps its row, and with that its code, owner and status. Its target, title and routing
//! move to the object store, and snapshots leave it out. A visit or an edit *recalls* it.

mod stub;

use std::sync::Arc;
use std::time::Duration;

use carom_engines::objects::{OBJECT_STORE, Objects};
use carom_engines::random::random_u64;
use carom_engines::{Clock, EngineError, Health, Progress, Result};
use carom_model::change::Change;
use carom_model::limits::{ARCHIVE_READ_BYTES, ARCHIVE_READS, RECALL_TIMEOUT, SCAN_LINKS};
use carom_model::link::{Link, LinkId};
use carom_model::list::{Index, Scan};
use carom_stats::{DAY_MS, Stats, StatsKey};
use carom_store::{LinkWrites, Notes, Put};
use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use self::stub::{Contents, OBJECT_HEAD, Stub, object_name};
use crate::jobs::Jobs;
use crate::metrics::Metrics;

/// After a recall has failed, visitors are not kept waiting for another for this long.
const REST: Duration = Duration::from_secs(2);

/// It holds the id that the present round has reached, and when the next step is due.
const NOTE: &str = "archive";
const LONGEST_REST: Duration = Duration::from_secs(86_400);
const CHECK_EVERY: Duration = Duration::from_secs(60);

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

/// Goes through all links again and again, and archives those that nobody has clicked for long.
pub struct Sweeper {
    pub archive: Arc<Archive>,
    pub stats: Arc<dyn Stats>,
    pub notes: Arc<dyn Notes>,
    /// How long a link must have gone without a click.
    pub idle: Duration,
}

impl Sweeper {
    pub fn start(self, jobs: &Jobs) {
        jobs.repeat_alone("archiving links", self.rest().min(CHECK_EVERY), Arc::new(self), Self::step);
    }

    /// The pause between two rounds.
    fn rest(&self) -> Duration {
        (self.idle / 8).min(LONGEST_REST)
    }

    async fn step(self: Arc<Self>) -> crate::Result<Progress> {
        let (after, due_ms): (LinkId, i64) = self.notes.json_note(NOTE).await?;
        let (now_ms, rest_ms) = (self.archive.clock.millisecond(), self.rest().as_millis() as i64);
        if (1..=rest_ms).contains(&(due_ms - now_ms)) {
            return Ok(Progress::Done);
        }
        let mut links = self.archive.store.scan(Scan::oldest(Index::All, after, SCAN_LINKS)).await?;
        let (reached, idle_since_ms) = (links.last().map(|last| last.id), now_ms - self.idle.as_millis() as i64);
        links.retain(|link| link.may_be_archived() && link.created_at * 1000 < idle_since_ms);
        let days = self.stats.last_days(links.iter().flat_map(StatsKey::all_of).collect()).await?;
        let days = StatsKey::combine(&links, days, Ord::max);
        let idle =
            links.into_iter().zip(days).filter(|(_, day)| day.is_none_or(|day| (day + 1) * DAY_MS <= idle_since_ms));
        self.archive.put(idle.map(|(link, _)| link).collect()).await?;
        self.notes.save_json_note(NOTE, &reached.map_or((LinkId::NONE, now_ms + rest_ms), |id| (id, 0))).await?;
        Ok(Progress::more_if(reached.is_some()))
    }
}
