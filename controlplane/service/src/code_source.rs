//! Gives new links their codes, in the style that each one's domain has asked for.
//!
//! The standard codes come from the [`Allocator`]. Any other length and alphabet of a domain is a *series*, with a key and a
//! ledger of its own in the store. Its blocks start small, so that a restart wastes few of a short length's codes.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use carom_engines::random::random_u64;
use carom_engines::{Clock, Records};
use carom_link::{Code, DomainId};
use carom_model::code_style::CodeStyle;
use carom_model::codes::{BLOCK_IDS, Ledger};
use carom_model::limits::QUEUE_TIMEOUT;
use carom_model::link::Link;
use carom_model::refusal::Refusal;
use carom_store::ChangeLog;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use crate::Result;
use crate::codes::{Allocator, THROTTLED};
use crate::site::Site;
use crate::stored_list::StoredList;

const FIRST_BLOCK_CODES: u64 = 16;

/// A block is at most this small a part of its series.
const LEAST_BLOCKS: u128 = 1000;

const LEASE_PAUSE: Duration = Duration::from_millis(20);

pub struct CodeSource {
    allocator: Arc<Allocator>,
    site: Arc<Site>,
    log: Arc<dyn ChangeLog>,
    series: StoredList<Series>,
    /// By the style that the domain has asked for.
    blocks: Mutex<HashMap<(DomainId, CodeStyle), Block>>,
    clock: Clock,
}

#[derive(Clone, Serialize, Deserialize)]
struct Series {
    key: [u8; 16],
    /// The store's, when the ledger was last changed. A restore begins another.
    epoch: u64,
    ledger: Ledger,
}

struct Block {
    /// It is longer than the one that was asked for, once that is full.
    style: CodeStyle,
    key: [u8; 16],
    numbers: Range<u64>,
    next_size: u64,
    discards: u64,
}

/// The codes that a domain generates at present.
pub struct CodeUsage {
    pub style: CodeStyle,
    /// About how many of them have been issued. Nothing counts the standard codes by their domain.
    pub issued: Option<u64>,
}

impl CodeSource {
    pub fn new(
        allocator: Arc<Allocator>,
        site: Arc<Site>,
        log: Arc<dyn ChangeLog>,
        records: Arc<dyn Records>,
        clock: Clock,
    ) -> Self {
        Self { allocator, site, log, series: StoredList::new(records, "code series"), blocks: Mutex::default(), clock }
    }

    /// No code is offensive or holds a reserved word, but an alias may have taken one.
    pub(crate) async fn assign(&self, mut links: Vec<&mut Link>) -> Result<()> {
        links.sort_by_key(|link| link.domain.0);
        for alike in links.chunk_by_mut(|a, b| a.domain == b.domain) {
            let (domain, mut codes) = (alike[0].domain, Vec::new());
            let style = self.site.domains().code_style(domain);
            if style != CodeStyle::STANDARD {
                let gathering = timeout(QUEUE_TIMEOUT, self.gather(domain, style, alike.len()));
                codes = gathering.await.map_err(|_| Refusal::unavailable(THROTTLED))??;
            }
            codes.extend(self.allocator.codes(alike.len() - codes.len()).await?);
            alike.iter_mut().zip(codes).for_each(|(link, code)| link.code = code);
        }
        Ok(())
    }

    pub async fn usage(&self, domain: DomainId, mut style: CodeStyle) -> Result<CodeUsage> {
        while style != CodeStyle::STANDARD {
            let issued = self.series.get(&name_of(domain, style)).await?.map_or(0, |series| series.ledger.next);
            if u128::from(issued) < style.capacity() {
                return Ok(CodeUsage { style, issued: Some(issued) });
            }
            style = style.longer();
        }
        Ok(CodeUsage { style, issued: None })
    }

    /// Returns fewer than `count` if the length has grown to that of the standard codes.
    async fn gather(&self, domain: DomainId, style: CodeStyle, count: usize) -> Result<Vec<Code>> {
        let (mut blocks, mut codes) = (self.blocks.lock().await, Vec::with_capacity(count));
        let discards = self.allocator.discards();
        blocks.retain(|_, block| block.discards == discards);
        let empty = Block { style, key: [0; 16], numbers: 0..0, next_size: FIRST_BLOCK_CODES, discards };
        let block = blocks.entry((domain, style)).or_insert(empty);
        while codes.len() < count && block.style != CodeStyle::STANDARD {
            match block.numbers.next() {
                Some(number) => {
                    codes.extend(Some(block.style.code(&block.key, number)).filter(|code| self.allocator.allows(code)))
                }
                None => self.refill(domain, block, (count - codes.len()) as u64).await?,
            }
        }
        Ok(codes)
    }

    async fn refill(&self, domain: DomainId, block: &mut Block, needed: u64) -> Result<()> {
        let (epoch, now_ms, capacity) =
            (self.log.log().await?.head.epoch, self.clock.millisecond(), block.style.capacity());
        let size = block.next_size.min((capacity / LEAST_BLOCKS).min(BLOCK_IDS.into()) as u64).max(needed);
        let key = (u128::from(random_u64()) << 64 | u128::from(random_u64())).to_le_bytes();
        let current = |stored: Option<Series>| match stored {
            None => Series { key, epoch, ledger: Ledger::new(now_ms) },
            Some(series) if series.epoch == epoch => series,
            Some(series) => Series { epoch, ledger: series.ledger.after_restore(now_ms), ..series },
        };
        let leased = |ledger: Ledger| {
            let left = capacity.saturating_sub(ledger.next.into());
            ledger.lease_up_to(left.min(size.into()) as u64, now_ms).unwrap_or(ledger)
        };
        let lease = |stored| {
            let series = current(stored);
            Ok(Some(Series { ledger: leased(series.ledger), ..series }))
        };
        let before = current(self.series.change(&name_of(domain, block.style), lease).await?);
        (block.key, block.numbers, block.next_size) =
            (before.key, before.ledger.next..leased(before.ledger).next, 2 * size);
        if u128::from(before.ledger.next) >= capacity {
            block.style = block.style.longer();
        } else if block.numbers.end - block.numbers.start < size {
            sleep(LEASE_PAUSE).await;
        }
        Ok(())
    }
}

fn name_of(domain: DomainId, CodeStyle { alphabet, length }: CodeStyle) -> String {
    format!("{} {} {length}", domain.0, alphabet.name())
}
