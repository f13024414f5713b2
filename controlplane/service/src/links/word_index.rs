//! The job that keeps the index of words up to date, one block of links at a time.

use std::sync::Arc;
use std::time::Duration;

use carom_engines::Progress;
use carom_model::limits::SCAN_LINKS;
use carom_model::link::LinkId;
use carom_model::list::words::{Block, first_in_block};
use carom_model::list::{Index, Scan};
use carom_store::{LinkReads, WordIndex};

use crate::Result;
use crate::feed::Publisher;
use crate::jobs::Jobs;

const CHECK_EVERY: Duration = Duration::from_secs(1);

pub struct WordIndexer {
    pub index: Arc<dyn WordIndex>,
    pub links: Arc<dyn LinkReads>,
    /// Indexing waits while an import holds the publisher back.
    pub publisher: Arc<Publisher>,
}

impl WordIndexer {
    pub fn start(self, jobs: &Jobs) {
        jobs.repeat_alone("indexing words", CHECK_EVERY, Arc::new(self), Self::index_one_block);
    }

    async fn index_one_block(self: Arc<Self>) -> Result<Progress> {
        let stale = if self.publisher.is_held_back() { None } else { self.index.stale_block().await? };
        let Some(stale) = stale else { return Ok(Progress::Done) };
        let (mut block, mut after) = (Block::default(), LinkId(first_in_block(stale.number).0 - 1));
        loop {
            let scan = Scan { before: first_in_block(stale.number + 1), ..Scan::oldest(Index::All, after, SCAN_LINKS) };
            let links = self.links.scan(scan).await?;
            let Some(last) = links.last() else { break };
            after = last.id;
            tokio::task::block_in_place(|| links.iter().for_each(|link| block.add(link)));
        }
        let progress = Progress::more_if(stale.is_urgent());
        self.index.save_block(stale, tokio::task::block_in_place(|| block.finish())).await?;
        Ok(progress)
    }
}
