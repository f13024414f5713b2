//! Makes and rotates the keys with which all edges seal session tickets. They are kept in the store, for all control planes,
//! beside the key of visitors' hashes, which never changes.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use carom_engines::Progress;
use carom_engines::random::{random_id, random_u64};
use carom_store::{Notes, Put};
use carom_wire::{Message, TicketKey, TicketKeyList, VisitorKey};

use crate::Result;
use crate::jobs::Jobs;

const NOTE: &str = "ticket keys";
const JOB: &str = "rotating ticket keys";
const JOB_MS: i64 = 10_000;

/// The first key seals from this long ago, so that an edge whose clock is behind uses it too.
const CLOCK_SKEW_SECONDS: i64 = 600;
const REFRESH_EVERY: Duration = Duration::from_secs(2);

pub struct TicketKeys {
    notes: Arc<dyn Notes>,
    jobs: Jobs,
    current: ArcSwap<TicketKeyList>,
    /// The key of the edge token, which becomes the installation's own unless it has one.
    first_visitor_key: VisitorKey,
}

impl TicketKeys {
    pub fn start(notes: Arc<dyn Notes>, first_visitor_key: VisitorKey, jobs: &Jobs) -> Arc<Self> {
        let keys = Arc::new(Self { notes, jobs: jobs.clone(), current: ArcSwap::default(), first_visitor_key });
        jobs.repeat(JOB, REFRESH_EVERY, keys.clone(), Self::refresh);
        keys
    }

    pub(crate) fn visitor_key(&self) -> VisitorKey {
        VisitorKey::from_bytes(&self.current().visitor_key).unwrap_or(self.first_visitor_key)
    }

    /// Deletes all the keys of a store, so that new ones are made.
    pub async fn discard(notes: &dyn Notes) -> carom_engines::Result<()> {
        notes.save_note(NOTE, "").await
    }

    pub(super) fn current(&self) -> Arc<TicketKeyList> {
        self.current.load_full()
    }

    /// Reads the keys, and rotates them if that is due and no other control plane is at it.
    async fn refresh(self: Arc<Self>) -> Result<Progress> {
        let (now, now_ms) = (self.jobs.clock.second(), self.jobs.clock.millisecond());
        if rotated(&*self.read().await?, self.first_visitor_key, now).is_some()
            && self.jobs.leases.take_job(JOB, random_id(), now_ms, now_ms + JOB_MS).await? == Put::Stored
            && let Some(next) = rotated(&*self.read().await?, self.first_visitor_key, now)
        {
            self.notes.save_note(NOTE, &BASE64_STANDARD.encode(next.encode_to_vec())).await?;
            self.current.store(next.into());
        }
        Ok(Progress::Done)
    }

    /// Makes the stored keys the current ones. Keys that cannot be decoded count as none, so that new ones are made.
    async fn read(&self) -> Result<Arc<TicketKeyList>> {
        let bytes = self.notes.note(NOTE).await?.and_then(|note| BASE64_STANDARD.decode(note).ok());
        let list = bytes.and_then(|bytes| TicketKeyList::decode(&bytes[..]).ok());
        self.current.store(Arc::new(list.unwrap_or_default()));
        Ok(self.current())
    }
}

/// The list without its expired keys, and with one for the present and one to follow it. `None` if it is so already.
fn rotated(list: &TicketKeyList, first_visitor_key: VisitorKey, now: i64) -> Option<TicketKeyList> {
    let mut keys: Vec<_> = list.keys.iter().filter(|key| !key.has_expired(now)).cloned().collect();
    let mut key_for = |second: i64, starts_at: i64| {
        keys.iter().find(|key| key.seals_at(second)).cloned().unwrap_or_else(|| {
            let secret: Vec<_> = [(); 4].iter().flat_map(|()| random_u64().to_le_bytes()).collect();
            keys.push_mut(TicketKey { secret: secret.into(), starts_at }).clone()
        })
    };
    let next_at = key_for(now, now - CLOCK_SKEW_SECONDS).seals_until();
    key_for(next_at, next_at);
    let visitor_key = VisitorKey::from_bytes(&list.visitor_key).unwrap_or(first_visitor_key).to_bytes();
    (keys != list.keys || list.visitor_key.is_empty()).then(|| TicketKeyList {
        id: random_id(),
        keys,
        visitor_key: visitor_key.to_vec().into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_key_is_known_a_period_before_it_seals_and_is_dropped_when_its_tickets_have_expired() {
        let (mut list, mut changes) = (rotated(&TicketKeyList::default(), VisitorKey::new("first"), 0).unwrap(), 0);
        for now in (0..10 * 86_400).step_by(600) {
            let sealing: Vec<_> = list.keys.iter().filter(|key| key.seals_at(now + 5 * 3600)).collect();
            assert_eq!(sealing.len(), 1, "edges that are cut off now have a key five hours on");
            if let Some(next) = rotated(&list, VisitorKey::new("later"), now) {
                (list, changes) = (next, changes + 1);
            }
            assert!(list.keys.iter().all(|key| now - key.starts_at < 30 * 3600) && list.keys.len() <= 6);
        }
        assert_eq!((changes, &list.visitor_key[..]), (40, &VisitorKey::new("first").to_bytes()[..]));
    }
}
