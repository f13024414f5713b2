//! Chooses the links of a snapshot, and writes it. This blocks, so it runs on a thread of its own.
//!
//! Links are read a page at a time while writes go on. Each is at least as new as the sequence noted at the start,
//! and an edge replays the changes from there, keeping whichever version is newer.

use std::path::Path;
use std::sync::Arc;

use carom_snapshot::{Builder, Lineage, ReadThrough, Summary};
use carom_wire::{Message, Site};
use jiff::Timestamp;
use roaring::RoaringTreemap;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use crate::analytics::Stats;
use crate::archive::Archive;
use crate::store::{ChangesQuery, Membership, Position, Selection, Store, StoreError, Stored};

#[derive(Debug, thiserror::Error)]
pub enum BuildError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("the snapshot cannot be written: {0}")]
    Snapshot(#[from] carom_snapshot::Error),
    #[error("the snapshot cannot be written: {0}")]
    Io(#[from] std::io::Error),
    #[error("the store went back in time while its links were being read")]
    Rewound,
    #[error("the control plane is stopping")]
    Stopped,
}

#[derive(Clone)]
pub struct Sources {
    pub store: Arc<dyn Store>,
    pub stats: Arc<dyn Stats>,
    pub archive: Arc<Archive>,
    pub origin: u64,
    pub stop: CancellationToken,
}

impl Sources {
    /// Every link, or `None` if they do not fit. Archived ones are left out unless it is `with_archive`.
    pub fn build_complete(
        &self,
        path: &Path,
        budget_bytes: u64,
        with_archive: bool,
    ) -> Result<Option<Summary>, BuildError> {
        let mut draft = Draft { with_archive, ..Draft::new(self, path, budget_bytes)? };
        if draft.add_newest(false)? { draft.finish(true).map(Some) } else { Ok(None) }
    }

    /// The pinned links, then the most clicked, then the newest, for as long as they fit.
    pub fn build_hot_set(&self, path: &Path, budget_bytes: u64) -> Result<Summary, BuildError> {
        let mut draft = Draft::new(self, path, budget_bytes)?;
        let has_room = draft.add_newest(true)?;
        if !has_room {
            tracing::warn!("not even the pinned links fit --snapshot-budget");
        }
        let is_complete = has_room && draft.add_most_clicked()? && draft.add_newest(false)?;
        draft.finish(is_complete)
    }
}

struct Draft<'a> {
    sources: &'a Sources,
    builder: Builder,
    /// The head before the first link was read.
    start: Position,
    budget_bytes: u64,
    added: RoaringTreemap,
    with_archive: bool,
    lacks_any: bool,
}

/// Each `add` gives false once the budget is spent.
impl<'a> Draft<'a> {
    fn new(sources: &'a Sources, path: &Path, budget_bytes: u64) -> Result<Self, BuildError> {
        let start = Handle::current().block_on(sources.store.log())?.head;
        let (mut builder, domains) = (Builder::new(path)?, Handle::current().block_on(sources.store.site())?.domains);
        builder.domains = Site { domains, ..Site::default() }.encode_to_vec();
        Ok(Self {
            sources,
            builder,
            start,
            budget_bytes,
            added: RoaringTreemap::new(),
            with_archive: false,
            lacks_any: false,
        })
    }

    fn add_newest(&mut self, pinned_only: bool) -> Result<bool, BuildError> {
        let mut id = i64::MAX;
        loop {
            let page = self.read(Selection::Before { id, pinned_only })?;
            let Some(last) = page.last() else { return Ok(true) };
            id = last.id;
            if !self.add(&page)? {
                return Ok(false);
            }
        }
    }

    fn add_most_clicked(&mut self) -> Result<bool, BuildError> {
        let (pages, mut ranked) = tokio::sync::mpsc::channel(2);
        let stats = self.sources.stats.clone();
        let ranking = tokio::spawn(async move { stats.rank(Timestamp::now().as_millisecond(), pages).await });
        while let Some(keys) = ranked.blocking_recv() {
            if !self.add(&self.read(Selection::Keys(keys))?)? {
                return Ok(false);
            }
        }
        if let Ok(Err(error)) = Handle::current().block_on(ranking) {
            tracing::warn!("the hot set is chosen without clicks, as the stats cannot be read: {error}");
        }
        Ok(true)
    }

    fn read(&self, selection: Selection) -> Result<Vec<Stored>, BuildError> {
        if self.sources.stop.is_cancelled() {
            return Err(BuildError::Stopped);
        }
        let mut page = Handle::current().block_on(self.sources.store.records(selection))?;
        if self.with_archive {
            let links = page.iter_mut().filter_map(|stored| stored.archived.as_deref_mut()).collect();
            Handle::current().block_on(self.sources.archive.read(links))?;
            page = page
                .into_iter()
                .map(|mut stored| stored.archived.take().map_or(stored, |link| (*link).into()))
                .collect();
        }
        Ok(page)
    }

    fn add(&mut self, page: &[Stored]) -> Result<bool, BuildError> {
        for Stored { id, key, record, archived } in page {
            self.lacks_any |= archived.is_some();
            if archived.is_some() || !self.added.insert(id.cast_unsigned()) {
                continue;
            } else if self.builder.size_with(key.as_key(), record) > self.budget_bytes {
                return Ok(false);
            }
            self.builder.add(key.as_key(), record, 0)?;
        }
        Ok(true)
    }

    fn finish(mut self, complete: bool) -> Result<Summary, BuildError> {
        let query = ChangesQuery { commits: vec![self.start.commit()], ..ChangesQuery::default() };
        let end = Handle::current().block_on(self.sources.store.read_feed(query))?;
        if end.membership(self.start.commit()) == Membership::Lost {
            return Err(BuildError::Rewound);
        }
        self.builder.read_through = Some(ReadThrough { sequence: end.log.head.sequence, stamp: end.log.head.stamp });
        let lineage = Lineage { origin: self.sources.origin, epoch: self.start.epoch, sequence: self.start.sequence };
        Ok(self.builder.finish(lineage, complete && !self.lacks_any, |twice| {
            tracing::error!("two links have the {:?}", twice.key)
        })?)
    }
}
