//! Generated codes: leased ids, through a keyed permutation, in Base62. No code is ever generated twice.

mod etcd;
mod ledger;
mod permutation;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use carom_link::Code;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until, timeout};

pub use self::etcd::EtcdLeases;
use self::ledger::{BLOCK_IDS, REGION_IDS};
pub use self::ledger::{Leases, Ledger, REGIONS};
pub use self::permutation::Permutation;
use crate::limits::QUEUE_TIMEOUT;
use crate::metrics::Metrics;
use crate::store::StoreError;

/// The next block is leased in the background once this few ids are left, so that no create waits for it.
const RENEW_AT_IDS: u64 = BLOCK_IDS / 5;

/// When ids are scarce, requests for more than this many are served one after the other, and smaller ones pass them.
const FEW_IDS: usize = 100;

/// How long a request may wait for scarce ids. At the rate of leasing, the largest batches that can be under way at once
/// need 16 s, and longer where control planes share a region.
const IDS_TIMEOUT: Duration = Duration::from_secs(50);

/// The pause after a lease that fell short of a block, in which the ledger gains 50 ids. Each lease costs a commit.
const LEASE_PAUSE: Duration = Duration::from_millis(20);

/// Nobody should have to print these. Digits that read as letters are turned into them before the search.
const UNWANTED: &str = "anal anus arse bitch boob chink clit cock coon cum cunt dick dildo dyke fag fck fuck fuk gook \
    hitler jizz kike kkk nazi nigg paki penis piss porn puss rape retard sex shit slut spic tits twat vagina wank whore \
    healthz metrics signout";

#[derive(Debug, thiserror::Error)]
pub enum AllocationError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("codes are being generated faster than ids may be leased; try again shortly")]
    Throttled,
    #[error("no ids for new codes can be leased, as the database that keeps them does not answer")]
    Silent,
    #[error("this region has used up its codes; aliases still work")]
    Exhausted,
}

pub struct Allocator {
    leases: Arc<dyn Leases>,
    permutation: Permutation,
    region: u8,
    /// Ids that die with the process if they are not used, which is what makes a crash safe.
    blocks: Mutex<VecDeque<Range<u64>>>,
    /// How often `blocks` has been discarded.
    discards: AtomicU64,
    /// Held while ids are leased. It says when the next lease is due.
    leasing: Arc<tokio::sync::Mutex<Instant>>,
    /// Held by the request for many ids that is being served. If several shared the ids, all would finish late.
    large_request: tokio::sync::Mutex<()>,
    metrics: Arc<Metrics>,
}

impl Allocator {
    pub fn new(leases: Arc<dyn Leases>, key: &[u8; 16], region: u8, metrics: Arc<Metrics>) -> Self {
        let permutation = Permutation::new(key);
        let (leasing, large_request) = (Arc::new(Instant::now().into()), Default::default());
        Self {
            leases,
            permutation,
            region,
            blocks: Mutex::default(),
            discards: AtomicU64::new(0),
            leasing,
            large_request,
            metrics,
        }
    }

    pub async fn codes(self: &Arc<Self>, count: usize) -> Result<Vec<Code>, AllocationError> {
        let codes = timeout(IDS_TIMEOUT, self.gather(count)).await.map_err(|_| AllocationError::Throttled)??;
        if count > 0
            && self.in_hand() <= RENEW_AT_IDS
            && let Ok(mut leasing) = self.leasing.clone().try_lock_owned()
        {
            let allocator = self.clone();
            // A failure is counted, and is met again by the create that finds no id left.
            tokio::spawn(async move { allocator.lease_if_at_most(RENEW_AT_IDS, &mut leasing).await });
        }
        Ok(codes)
    }

    /// So that a control plane has a block before etcd goes down, even if nobody has made a link yet.
    pub async fn keep_a_block(&self) -> Result<(), AllocationError> {
        self.lease_if_at_most(RENEW_AT_IDS, &mut *self.leasing.lock().await).await
    }

    /// Forgets the ids in hand, so that the next code comes from a new lease.
    pub async fn discard_blocks(&self) {
        let _leasing = self.leasing.lock().await;
        let mut blocks = self.blocks.lock();
        blocks.clear();
        self.discards.fetch_add(1, SeqCst);
    }

    pub async fn update_metrics(&self) {
        self.metrics.ids_in_hand.set(self.in_hand() as i64);
        if let Ok(Ok(ledger)) = timeout(Duration::from_secs(1), self.leases.ledger(self.region)).await {
            self.metrics.ids_unleased.set(REGION_IDS.saturating_sub(ledger.next) as i64);
        }
    }

    async fn gather(&self, count: usize) -> Result<Vec<Code>, AllocationError> {
        let mut taken = Taken { allocator: self, discards: self.discards.load(SeqCst), ids: Vec::new() };
        let mut codes = Vec::with_capacity(count);
        let _serving = if count > FEW_IDS { Some(self.large_request.lock().await) } else { None };
        while codes.len() < count {
            let Some(id) = self.next_id() else {
                let lease = async { self.lease_if_at_most(0, &mut *self.leasing.lock().await).await };
                timeout(QUEUE_TIMEOUT, lease).await.map_err(|_| AllocationError::Silent)??;
                continue;
            };
            match taken.ids.last_mut() {
                Some(last) if last.end == id => last.end += 1,
                _ => taken.ids.push(id..id + 1),
            }
            codes.extend(Some(self.permutation.code(id)).filter(|code| !is_unwanted(code.as_str())));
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

    async fn lease_if_at_most(&self, ids: u64, due: &mut Instant) -> Result<(), AllocationError> {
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

    async fn lease(&self) -> Result<Range<u64>, AllocationError> {
        let began = Instant::now();
        loop {
            let old = self.leases.ledger(self.region).await?;
            match old.lease(Timestamp::now().as_millisecond()) {
                None if old.next >= REGION_IDS => return Err(AllocationError::Exhausted),
                // Only a clock that has gone back keeps a ledger without allowance for this long.
                None if began.elapsed() > QUEUE_TIMEOUT / 2 => return Err(AllocationError::Throttled),
                None => sleep(LEASE_PAUSE).await,
                Some(new) if self.leases.swap_ledger(self.region, old, new).await? => return Ok(old.next..new.next),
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

fn is_unwanted(code: &str) -> bool {
    let as_letter = |c: char| "01345789".find(c).map_or(c.to_ascii_lowercase(), |at| char::from(b"oieastbg"[at]));
    let read: String = code.chars().map(as_letter).collect();
    UNWANTED.split(' ').any(|word| read.contains(word))
}

#[cfg(test)]
pub mod tests;
