//! Chooses the links of a snapshot, and writes it. This blocks, so it runs on a thread of its own.
//!
//! Links are read a page at a time while writes go on. Each is at least as new as the sequence noted at the start,
//! and an edge replays the changes from there, keeping whichever version is newer.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use carom_engines::EngineError;
use carom_model::feed::{ChangesQuery, Membership, Position};
use carom_model::limits::SCAN_LINKS;
use carom_model::link::{Link, LinkId};
use carom_model::list::{Index, Scan};
use carom_snapshot::{Builder, Lineage, ReadThrough, Summary};
use carom_stats::Stats;
use carom_store::{ChangeLog, Edges, LinkWrites, SiteItems};
use carom_wire::{Message, Site};
use tokio::runtime::Handle;

use crate::archive::Archive;
use crate::jobs::Jobs;

#[derive(Debug, thiserror::Error)]
pub enum BuildError {
    #[error(transparent)]
    Engine(#[from] EngineError),
    #[error("the snapshot cannot be written: {0}")]
    Snapshot(#[from] carom_snapshot::Error),
    #[error("the snapshot cannot be written: {0}")]
    Io(#[from] std::io::Error),
    #[error("the store went back in time while its links were being read")]
    Rewound,
    #[error("the control plane is stopping")]
    Stopped,
}

/// What snapshots are built from, and what is trimmed once they are.
pub struct Sources {
    pub links: Arc<dyn LinkWrites>,
    pub log: Arc<dyn ChangeLog>,
    pub site: Arc<dyn SiteItems>,
    pub edges: Arc<dyn Edges>,
    pub stats: Arc<dyn Stats>,
    pub archive: Arc<Archive>,
    pub origin: u64,
    pub jobs: Jobs,
}

impl Sources {
    /// Every link that is not archived, or `None` if they do not fit.
    pub(super) fn build_complete(&self, path: &Path, budget_bytes: u64) -> Result<Option<Summary>, BuildError> {
        let mut build = Build::new(self, path, budget_bytes)?;
        build.add_newest(&Index::All)?;
        if build.is_full { Ok(None) } else { build.finish().map(Some) }
    }

    /// Every link, whatever their size.
    pub(super) fn build_with_archive(&self, path: &Path) -> Result<Summary, BuildError> {
        let mut build = Build { reads_archive: true, ..Build::new(self, path, u64::MAX)? };
        build.add_newest(&Index::All)?;
        build.finish()
    }

    /// The pinned links, then the most clicked, then the newest, for as long as they fit.
    pub(super) fn build_hot_set(&self, path: &Path, budget_bytes: u64) -> Result<Summary, BuildError> {
        let mut build = Build::new(self, path, budget_bytes)?;
        build.add_newest(&Index::Pinned)?;
        if build.is_full {
            tracing::warn!("not even the pinned links fit --snapshot-budget");
        } else {
            build.add_most_clicked()?;
            build.add_newest(&Index::All)?;
        }
        build.finish()
    }
}

/// A snapshot that is being built.
struct Build<'a> {
    sources: &'a Sources,
    builder: Builder,
    /// The head before the first link was read.
    start: Position,
    budget_bytes: u64,
    /// The ids of the links that were chosen before the newest, which would come a second time with those.
    chosen: HashSet<LinkId>,
    reads_archive: bool,
    lacks_archived: bool,
    /// A link has not fitted the budget, so no more are added.
    is_full: bool,
}

impl<'a> Build<'a> {
    fn new(sources: &'a Sources, path: &Path, budget_bytes: u64) -> Result<Self, BuildError> {
        let start = wait(sources.log.log())?.head;
        let (mut builder, domains) = (Builder::new(path)?, wait(sources.site.site())?.domains);
        builder.domains = Site { domains, ..Site::default() }.encode_to_vec();
        Ok(Self {
            sources,
            builder,
            start,
            budget_bytes,
            chosen: HashSet::new(),
            reads_archive: false,
            lacks_archived: false,
            is_full: false,
        })
    }

    fn add_newest(&mut self, index: &Index) -> Result<(), BuildError> {
        let mut before = LinkId::END;
        while !self.is_full {
            let page = wait(self.sources.links.scan(Scan::newest(index.clone(), before, SCAN_LINKS)))?;
            let Some(last) = page.last() else { break };
            before = last.id;
            self.add(page, *index == Index::All)?;
        }
        Ok(())
    }

    fn add_most_clicked(&mut self) -> Result<(), BuildError> {
        let (pages, mut ranked) = tokio::sync::mpsc::channel(2);
        let (stats, now_ms) = (self.sources.stats.clone(), self.sources.jobs.clock.millisecond());
        let ranking = tokio::spawn(async move { stats.rank(now_ms, pages).await });
        while let Some(keys) = ranked.blocking_recv() {
            self.add(wait(self.sources.links.by_keys(keys))?.into_iter().flatten().collect(), false)?;
            if self.is_full {
                return Ok(());
            }
        }
        if let Ok(Err(error)) = wait(ranking) {
            tracing::warn!("the hot set is chosen without clicks, as the stats cannot be read: {error}");
        }
        Ok(())
    }

    fn add(&mut self, mut page: Vec<Link>, is_last_pass: bool) -> Result<(), BuildError> {
        if self.sources.jobs.stop.is_cancelled() {
            return Err(BuildError::Stopped);
        } else if self.reads_archive {
            wait(self.sources.archive.read(page.iter_mut().collect()))?;
        }
        for link in page {
            self.lacks_archived |= link.is_archived();
            let is_repeat = if is_last_pass { self.chosen.contains(&link.id) } else { !self.chosen.insert(link.id) };
            if link.is_archived() || is_repeat {
                continue;
            }
            let (key, record) = (link.key(), link.record());
            self.is_full = self.builder.size_with(key.as_key(), &record) > self.budget_bytes;
            if self.is_full {
                break;
            }
            self.builder.add(key.as_key(), &record, 0)?;
        }
        Ok(())
    }

    fn finish(mut self) -> Result<Summary, BuildError> {
        let query = ChangesQuery { commits: vec![self.start.commit()], ..ChangesQuery::default() };
        let end = wait(self.sources.log.changes(query))?;
        if end.membership(self.start.commit()) == Membership::Lost {
            return Err(BuildError::Rewound);
        }
        self.builder.read_through = Some(ReadThrough { sequence: end.log.head.sequence.0, stamp: end.log.head.stamp });
        let lineage = Lineage { origin: self.sources.origin, epoch: self.start.epoch, sequence: self.start.sequence.0 };
        let is_complete = !self.is_full && !self.lacks_archived;
        Ok(self.builder.finish(lineage, is_complete, |twice| tracing::error!("two links have the {:?}", twice.key))?)
    }
}

fn wait<T>(work: impl Future<Output = T>) -> T {
    Handle::current().block_on(work)
}
