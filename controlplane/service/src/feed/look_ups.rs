//! Finds the links that edges with a hot set ask for, and spares the store as many reads as it can.

use std::sync::Arc;

use bytes::Bytes;
use carom_engines::{Cache, Result};
use carom_model::cached_fill::CachedFill;
use carom_model::feed::Position;
use carom_model::limits::CACHED_FILL_AGE;
use carom_store::LinkReads;
use carom_wire::{Fill, Message};

use crate::metrics::Metrics;
use crate::primed_links::PrimedLinks;

pub struct LookUps {
    pub links: Arc<dyn LinkReads>,
    pub cache: Option<Arc<Cache>>,
    /// A look-up is followed by a click, whose link then need not be read again.
    pub primed: Arc<PrimedLinks>,
    pub metrics: Arc<Metrics>,
}

impl LookUps {
    /// No fill is older than `head`. `vouch` says whether a cached one is still true at that head or a later one.
    pub(super) async fn fills(
        &self,
        keys: &[Bytes],
        head: Position,
        vouch: impl Fn(&[u8], &CachedFill) -> bool,
    ) -> Result<Vec<Fill>> {
        let mut fills: Vec<Option<Fill>> = vec![None; keys.len()];
        if let Some(cache) = &self.cache {
            let names: Vec<_> = keys.iter().map(|key| name(cache, key)).collect();
            for ((fill, key), found) in fills.iter_mut().zip(keys).zip(cache.get(&names).await) {
                let cached = found.and_then(|bytes| CachedFill::decode(&bytes[..]).ok());
                *fill = cached.filter(|cached| vouch(key, cached)).map(CachedFill::into_fill);
            }
        }
        let missing: Vec<_> = fills.iter_mut().zip(keys).filter(|(fill, _)| fill.is_none()).collect();
        self.metrics.look_ups.with_label_values(&["cache"]).inc_by((keys.len() - missing.len()) as u64);
        if !missing.is_empty() {
            self.metrics.look_ups.with_label_values(&["store"]).inc_by(missing.len() as u64);
            let links = match self.links.by_keys(missing.iter().map(|(_, key)| key.to_vec()).collect()).await {
                // The visitors whose links are cached need not fail with the others.
                Err(_) if missing.len() < keys.len() => {
                    let withheld = || Fill { is_withheld: true, ..Fill::default() };
                    return Ok(fills.into_iter().map(|fill| fill.unwrap_or_else(withheld)).collect());
                }
                links => links?,
            };
            let mut to_cache = Vec::new();
            for ((fill, key), link) in missing.into_iter().zip(links) {
                let cached =
                    CachedFill::new(fill.insert(link.as_ref().map(|link| link.fill()).unwrap_or_default()), head);
                to_cache.extend(
                    self.cache.as_ref().zip(cached).map(|(cache, one)| (name(cache, key), one.encode_to_vec())),
                );
                link.into_iter().for_each(|link| self.primed.add(link, head));
            }
            self.cache.iter().for_each(|cache| cache.set(std::mem::take(&mut to_cache), CACHED_FILL_AGE));
        }
        Ok(fills.into_iter().flatten().collect())
    }
}

fn name(cache: &Cache, key: &[u8]) -> String {
    cache.key("link", &key)
}
