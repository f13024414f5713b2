//! Reads the blocklists again when their files change, and checks all destinations against them then and at intervals.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use carom_formats::blocklist::Blocklist;
use carom_model::history::Revision;
use carom_model::limits::{QUEUE_TIMEOUT, SCREEN_TIMEOUT};
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep};

use super::blocker::{Blocker, Targets};
use crate::Result;
use crate::domains::DomainAdmin;
use crate::jobs::{Jobs, Lease};
use crate::screening::{LISTED, block_reason};

const CHECK_EVERY: Duration = Duration::from_millis(200);
const RETRY_AFTER: Duration = Duration::from_secs(60);

/// The blocklists' files at one moment. Two of these differ if a file has been written, replaced or removed in between.
#[derive(Clone, PartialEq)]
pub struct BlocklistFiles {
    paths: Vec<PathBuf>,
    versions: Vec<Option<FileVersion>>,
}

#[derive(Clone, PartialEq)]
struct FileVersion {
    inode: u64,
    size_bytes: u64,
    changed_at_ns: i64,
}

impl BlocklistFiles {
    pub fn look_at(paths: &[PathBuf]) -> Self {
        let version = |path| {
            let file = std::fs::metadata(path).ok()?;
            let changed_at_ns = file.ctime() * 1_000_000_000 + file.ctime_nsec();
            Some(FileVersion { inode: file.ino(), size_bytes: file.len(), changed_at_ns })
        };
        Self { paths: paths.to_vec(), versions: paths.iter().map(version).collect() }
    }
}

pub struct BlocklistWatcher {
    /// As they were before the screen's lists were read from them.
    pub files: BlocklistFiles,
    pub blocker: Arc<Blocker>,
    pub domains: Arc<DomainAdmin>,
    pub interval: Duration,
}

impl BlocklistWatcher {
    pub fn start(self, jobs: &Jobs) {
        jobs.spawn(self.watch(jobs.lease("screening links again")));
    }

    async fn watch(mut self, lease: Lease) {
        // A check is due at once, since the lists may have changed while the server was down.
        let (mut due, mut seen) = (Instant::now(), self.files.clone());
        loop {
            let seen_before = std::mem::replace(&mut seen, BlocklistFiles::look_at(&self.files.paths));
            // A file that is being written is left until it has stopped changing.
            let has_new_lists = seen == seen_before && seen != self.files && self.reload(seen.clone());
            // New lists are applied without the lease, since the files of the control plane that has it may be older.
            if has_new_lists || Instant::now() >= due && lease.is_held() {
                // A link that the old lists had let pass may be stored just after this check, so another follows soon.
                let mut pause =
                    if has_new_lists { self.interval.min(SCREEN_TIMEOUT + QUEUE_TIMEOUT) } else { self.interval };
                match self.block_listed_links().await {
                    Ok(0) => {}
                    Ok(blocked) => tracing::warn!("links blocked because their destinations are listed: {blocked}"),
                    Err(error) => {
                        tracing::error!("the links cannot all be screened: {error}");
                        pause = pause.min(RETRY_AFTER);
                    }
                }
                due = Instant::now() + pause;
            }
            sleep(CHECK_EVERY).await;
        }
    }

    /// Returns whether the files could be read.
    fn reload(&mut self, files: BlocklistFiles) -> bool {
        self.files = files;
        let list = block_in_place(|| Blocklist::read(&self.files.paths));
        let list = list.inspect_err(|cause| tracing::error!("{cause}; the lists stay as they were"));
        let list = list.inspect(|list| tracing::info!("the blocklists now have {} entries", list.len()));
        list.map(|list| self.domains.screen.blocklist.store(Arc::new(list))).is_ok()
    }

    async fn block_listed_links(&self) -> Result<u64> {
        let pages = self.domains.site.domains().pages();
        let listed = self.domains.screen.on_the_blocklist(pages.iter().map(String::as_str));
        let reasons = listed.into_iter().map(|(url, objection)| (url, block_reason(&objection))).collect();
        self.domains.drop_pages(&reasons).await?;
        let reason = |link: &_| self.domains.screen.is_on_the_blocklist(link).then(|| block_reason(LISTED));
        self.blocker.block_where(None, Targets::Needed, Revision::SERVER, reason).await
    }
}
