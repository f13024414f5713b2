//! Makes and rotates the keys with which all edges seal session tickets. They are kept in the store, for all control planes.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use carom_wire::{Message, TicketKey, TicketKeyList};
use jiff::Timestamp;

use crate::secrets::{random_id, random_u64};
use crate::store::{Result, Store};

const NOTE: &str = "ticket keys";
const JOB: &str = "rotating ticket keys";
const JOB_MS: i64 = 10_000;

/// The first key seals from this long ago, so that an edge whose clock is behind uses it too.
const CLOCK_SKEW_SECONDS: i64 = 600;

#[derive(Default)]
pub struct TicketKeys(ArcSwap<TicketKeyList>);

impl TicketKeys {
    /// How often [`refresh`](Self::refresh) is due.
    pub const PERIOD: Duration = Duration::from_secs(2);

    pub fn current(&self) -> Arc<TicketKeyList> {
        self.0.load_full()
    }

    /// Reads the keys, after rotating them if that is due and no other control plane is at it.
    pub async fn refresh(&self, store: &dyn Store, now: Timestamp) -> Result<()> {
        let (mut list, now_ms) = (read(store).await?, now.as_millisecond());
        self.0.store(Arc::new(list.clone()));
        if rotated(&list, now.as_second()).is_some()
            && store.take_job(JOB, random_id(), now_ms, now_ms + JOB_MS).await?
        {
            list = read(store).await?;
            if let Some(next) = rotated(&list, now.as_second()) {
                store.save_note(NOTE, &BASE64_STANDARD.encode(next.encode_to_vec())).await?;
                list = next;
            }
            self.0.store(Arc::new(list));
        }
        Ok(())
    }
}

/// Keys that cannot be read are as good as none: new ones are made.
async fn read(store: &dyn Store) -> Result<TicketKeyList> {
    let bytes = store.note(NOTE).await?.and_then(|note| BASE64_STANDARD.decode(note).ok());
    Ok(bytes.and_then(|bytes| TicketKeyList::decode(&bytes[..]).ok()).unwrap_or_default())
}

/// The list without its expired keys, and with one for the present and one to follow it. `None` if it is so already.
fn rotated(list: &TicketKeyList, now: i64) -> Option<TicketKeyList> {
    let mut keys: Vec<_> = list.keys.iter().filter(|key| !key.has_expired(now)).cloned().collect();
    let mut key_for = |second: i64, starts_at: i64| {
        keys.iter().find(|key| key.seals_at(second)).cloned().unwrap_or_else(|| {
            let secret: Vec<_> = [(); 4].iter().flat_map(|()| random_u64().to_le_bytes()).collect();
            keys.push_mut(TicketKey { secret: secret.into(), starts_at }).clone()
        })
    };
    let next_at = key_for(now, now - CLOCK_SKEW_SECONDS).seals_until();
    key_for(next_at, next_at);
    (keys != list.keys).then(|| TicketKeyList { id: random_id(), keys })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_key_is_known_a_period_before_it_seals_and_is_dropped_when_its_tickets_have_expired() {
        let (mut list, mut changes) = (rotated(&TicketKeyList::default(), 0).unwrap(), 0);
        for now in (0..10 * 86_400).step_by(600) {
            let sealing: Vec<_> = list.keys.iter().filter(|key| key.seals_at(now + 5 * 3600)).collect();
            assert_eq!(sealing.len(), 1, "edges that are cut off now have a key five hours on");
            if let Some(next) = rotated(&list, now) {
                (list, changes) = (next, changes + 1);
            }
            assert!(list.keys.iter().all(|key| now - key.starts_at < 30 * 3600) && list.keys.len() <= 6);
        }
        assert_eq!(changes, 40);
    }
}
