//! Hands out generated codes, from blocks of ids that this process has leased. No code is ever generated twice.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use carom_engines::{Clock, Progress};
use carom_link::Code;
use carom_model::codes::{BLOCK_IDS, Permutation, REGION_IDS, is_unwanted};
use carom_model::limits::QUEUE_TIMEOUT;
use carom_model::refusal::Refusal;
use carom_model::reserved_words::ReservedWords;
use carom_store::{Ledgers, Put};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::Result;
use crate::jobs::Jobs;
use crate::metrics::Metrics;

/// The next block is leased in the background once this few ids are left, so that no create waits for it.
const RENEW_AT_IDS: u64 = BLOCK_IDS / 5;

/// When ids are scarce, requests for more than this many are served one after the other, and smaller ones pass them.
const FEW_IDS: usize = 100;

/// How long a request may wait for scarce ids. At the rate of leasing, the largest batches that can be under way at once
/// need 16 s, and longer where control planes share a region.
const IDS_TIMEOUT: Duration = Duration::from_secs(50);

/// The pause after a lease that fell short of a block, in which the ledger gains 50 ids. Each lease costs a commit.
const LEASE_PAUSE: Duration = Duration::from_millis(20);

pub(crate) const THROTTLED: &str = "codes are being generated faster than ids may be leased; try again shortly";
const SILENT: &str = "no ids for new codes can be leased, as the database that keeps them does not answer";
const EXHAUSTED: &str = "this region has used up its codes; aliases still work";

pub struct Allocator {
    ledgers: Arc<dyn Ledgers>,
    permutation: Permutation,
    region: u8,
    reserved_words: ReservedWords,
    /// Ids that die with the process if they are not used, which is what makes a crash safe.
    blocks: Mutex<VecDeque<Range<u64>>>,
    /// How often `blocks` has been discarded.
    discards: AtomicU64,
    /// Held while ids are leased. It says when the next lease is due.
    leasing: Arc<tokio::sync::Mutex<Instant>>,
    /// Held by the request for many ids that is being served. If several shared the ids, all would finish late.
    large_request: tokio::sync::Mutex<()>,
    metrics: Arc<Metrics>,
    clock: Clock,
}

impl Allocator {
    pub fn new(
        ledgers: Arc<dyn Ledgers>,
        key: &[u8; 16],
        region: u8,
        reserved_words: ReservedWords,
        metrics: Arc<Metrics>,
        clock: Clock,
    ) -> Self {
        Self {
            ledgers,
            permutation: Permutation::new(key),
            region,
            reserved_words,
            blocks: Mutex::default(),
            discards: AtomicU64::new(0),
            leasing: Arc::new(Instant::now().into()),
            large_request: Default::default(),
            metrics,
            clock,
        }
    }

    /// Returns that many codes. None is offensive or holds a reserved word, but an alias may have taken one.
    pub async fn codes(self: &Arc<Self>, count: usize) -> Result<Vec<Code>> {
        let codes = timeout(IDS_TIMEOUT, self.gather(count)).await.map_err(|_| Refusal::unavailable(THROTTLED))??;
        if count > 0
            && self.in_hand() <= RENEW_AT_IDS
            && let Ok(mut leasing) = self.leasing.clone().try_lock_owned()
        {
            let allocator = self.clone();
            // If this fails, the create that later finds no id left tries again, and reports the error.
            tokio::spawn(async move { allocator.lease_if_at_most(RENEW_AT_IDS, &mut leasing).await });
        }
        Ok(codes)
    }

    /// Starts a job that keeps a block in hand, so that there is one when etcd goes down, even if no link has been made yet.
    pub fn keep_a_block(self: &Arc<Self>, jobs: &Jobs) {
        jobs.repeat("leasing ids", Duration::from_secs(1), self.clone(), |allocator| async move {
            let mut leasing = allocator.leasing.lock().await;
            allocator.lease_if_at_most(RENEW_AT_IDS, &mut leasing).await.map(|()| Progress::Done)
        });
    }

    /// Forgets the ids in hand, so that the next code comes from a new lease.
    pub(crate) async fn discard_blocks(&self) {
        let _leasing = self.leasing.lock().await;
        let mut blocks = self.blocks.lock();
        blocks.clear();
        self.discards.fetch_add(1, SeqCst);
    }

    /// How often the ids in hand have been discarded.
    pub(crate) fn discards(&self) -> u64 {
        self.discards.load(SeqCst)
    }

    pub(crate) fn allows(&self, code: &Code) -> bool {
        !is_unwanted(code.as_str()) && self.reserved_words.allow_generated(code.as_str())
    }

    pub(crate) async fn update_metrics(&self) {
        self.metrics.ids_in_hand.set(self.in_hand() as i64);
        if let Ok(Ok(ledger)) = timeout(Duration::from_secs(1), self.ledgers.ledger(self.region)).await {
            self.metrics.ids_unleased.set(REGION_IDS.saturating_sub(ledger.next) as i64);
        }
    }

    async fn gather(&self, count: usize) -> Result<Vec<Code>> {
        let mut taken = Taken { allocator: self, discards: self.discards.load(SeqCst), ids: Vec::new() };
        let mut codes = Vec::with_capacity(count);
        let _serving = if count > FEW_IDS { Some(self.large_request.lock().await) } else { None };
        while codes.len() < count {
            let Some(id) = self.next_id() else {
                let lease = async { self.lease_if_at_most(0, &mut *self.leasing.lock().await).await };
                timeout(QUEUE_TIMEOUT, lease).await.map_err(|_| Refusal::unavailable(SILENT))??;
                continue;
            };
            match taken.ids.last_mut() {
                Some(last) if last.end == id => last.end += 1,
                _ => taken.ids.push(id..id + 1),
            }
            let code = self.permutation.code(id);
            if self.allows(&code) {
                codes.push(code);
            }
        }
        taken.ids.clear();
        Ok(codes)
    }

    fn next_id(&self) -> Option<u64> {
        let mut blocks = self.blocks.lock();
        let id = blocks.front_mut()?.next();
        blocks.pop_front_if(|block| block.is_empty());
        id
    }

    fn in_hand(&self) -> u64 {
        self.blocks.lock().iter().map(|block| block.end - block.start).sum()
    }

    async fn lease_if_at_most(&self, ids: u64, due: &mut Instant) -> Result<()> {
        if self.in_hand() <= ids {
            sleep_until(*due).await;
            let began = Instant::now();
            let block = self.lease().await.inspect_err(|_| self.metrics.lease_errors.inc())?;
            if block.end - block.start < BLOCK_IDS {
                *due = began + LEASE_PAUSE;
            }
            let start = u64::from(self.region) * REGION_IDS;
            self.blocks.lock().push_back(start + block.start..start + block.end);
            self.metrics.leases.inc();
        }
        Ok(())
    }

    async fn lease(&self) -> Result<Range<u64>> {
        let began = Instant::now();
        loop {
            let old = self.ledgers.ledger(self.region).await?;
            match old.lease(self.clock.millisecond()) {
                None if old.next >= REGION_IDS => return Err(Refusal::unavailable(EXHAUSTED).into()),
                // Only a clock that has gone back keeps a ledger without allowance for this long.
                None if began.elapsed() > QUEUE_TIMEOUT / 2 => return Err(Refusal::unavailable(THROTTLED).into()),
                None => sleep(LEASE_PAUSE).await,
                Some(new) if self.ledgers.swap_ledger(self.region, old, new).await? == Put::Stored => {
                    return Ok(old.next..new.next);
                }
                Some(_) => {}
            }
        }
    }
}

/// The ids that a request has gathered so far. If it fails or is given up, nobody has seen their codes, so they go back.
struct Taken<'a> {
    allocator: &'a Allocator,
    /// Ids from before a discard must not go back.
    discards: u64,
    ids: Vec<Range<u64>>,
}

impl Drop for Taken<'_> {
    fn drop(&mut self) {
        let mut blocks = self.allocator.blocks.lock();
        if self.allocator.discards.load(SeqCst) == self.discards {
            self.ids.drain(..).rev().for_each(|ids| blocks.push_front(ids));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use carom_store::SqliteStore;

    use super::*;

    fn allocator(store: &Arc<SqliteStore>, region: u8) -> Arc<Allocator> {
        Arc::new(Allocator::new(
            store.clone(),
            &[7; 16],
            region,
            ReservedWords::new(&[], &[]),
            Arc::default(),
            Clock::system(),
        ))
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn allocators_that_share_ledgers_never_repeat_a_code_nor_waste_a_block() {
        let directory = tempfile::tempdir().unwrap();
        let store = Arc::new(SqliteStore::open(directory.path(), Clock::system().now()).await.unwrap());
        let tasks = [(0, 104), (0, 2), (0, 2), (1, 2)].map(|(region, rounds)| {
            let allocator = allocator(&store, region);
            tokio::spawn(async move {
                let mut codes = Vec::new();
                for _ in 0..rounds {
                    codes.extend(allocator.codes(1000).await.unwrap());
                }
                codes
            })
        });
        let all: HashSet<_> = futures_util::future::try_join_all(tasks).await.unwrap().into_iter().flatten().collect();
        assert_eq!((all.len(), store.ledger(0).await.unwrap().next), (110_000, 4 * BLOCK_IDS));
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn scarce_ids_reach_a_small_request_first_and_those_of_one_that_is_given_up_are_used_once() {
        let (directory, now) = (tempfile::tempdir().unwrap(), Clock::system().now());
        let store = Arc::new(SqliteStore::open(directory.path(), now).await.unwrap());
        let old = store.ledger(0).await.unwrap();
        let restored = old.after_restore(now.as_millisecond());
        assert_eq!(store.swap_ledger(0, old, restored).await.unwrap(), Put::Stored);
        let allocator = allocator(&store, 0);

        let mut codes = tokio::select! {
            biased;
            _ = allocator.codes(100_000) => panic!("the large request was served first"),
            small = async {
                while store.ledger(0).await.unwrap().next < restored.next + 1000 {
                    sleep(LEASE_PAUSE).await;
                }
                allocator.codes(1).await.unwrap()
            } => small,
        };
        codes.extend(allocator.codes(2000).await.unwrap());
        let distinct: HashSet<_> = codes.iter().map(Code::as_str).collect();
        assert_eq!(distinct.len(), 2001);
        let first_leased = (restored.next..restored.next + 500).map(|id| allocator.permutation.code(id));
        assert!(first_leased.filter(|code| !is_unwanted(code.as_str())).all(|code| distinct.contains(code.as_str())));
    }
}
