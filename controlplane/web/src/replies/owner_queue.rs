//! A queue for costly requests, in which no owner can crowd out the others.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use carom_model::limits::QUEUE_TIMEOUT;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};
use tokio::time::timeout;

use crate::problem::{Problem, Result};

/// Requests that are worked on at once. Each holds a few pages of links in memory at most.
const PLACES: usize = 8;

/// Every store has more connections for scans than this, so one owner always leaves one for the others.
const PLACES_PER_OWNER: usize = 2;

/// How long a request waits behind those of its own owner. That wait holds nobody else up, so it may be long.
const OWN_WAIT: Duration = Duration::from_secs(120);

pub struct OwnerQueue {
    places: Semaphore,
    /// The places of each owner who has a request under way.
    owners: Mutex<HashMap<String, Weak<Semaphore>>>,
}

/// The right to work, until it is dropped.
pub struct Place<'a> {
    _own: OwnedSemaphorePermit,
    _shared: SemaphorePermit<'a>,
}

impl Default for OwnerQueue {
    fn default() -> Self {
        Self { places: Semaphore::new(PLACES), owners: Mutex::default() }
    }
}

impl OwnerQueue {
    /// Waits first behind the owner's other requests, and only then in the queue that all share.
    pub async fn enter(&self, owner: &str) -> Result<Place<'_>> {
        let Ok(Ok(own)) = timeout(OWN_WAIT, self.places_of(owner).acquire_owned()).await else {
            return Err(Problem::too_many("too many of this owner's lists, exports and reports are under way", 1));
        };
        let Ok(Ok(shared)) = timeout(QUEUE_TIMEOUT, self.places.acquire()).await else {
            return Err(Problem::unavailable("too many lists, exports and reports are under way"));
        };
        Ok(Place { _own: own, _shared: shared })
    }

    fn places_of(&self, owner: &str) -> Arc<Semaphore> {
        let mut owners = self.owners.lock();
        if let Some(places) = owners.get(owner).and_then(Weak::upgrade) {
            return places;
        }
        owners.retain(|_, places| places.strong_count() > 0);
        let places = Arc::new(Semaphore::new(PLACES_PER_OWNER));
        owners.insert(owner.to_owned(), Arc::downgrade(&places));
        places
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn an_owner_passes_any_number_of_another_owners_waiting_requests() {
        let queue = OwnerQueue::default();
        let mut crowd: Vec<_> = (0..50).map(|_| Box::pin(queue.enter("busy"))).collect();
        let mut working: Vec<_> = crowd.iter_mut().filter_map(|request| request.now_or_never()).collect();
        assert_eq!(working.len(), PLACES_PER_OWNER);
        assert!(matches!(queue.enter("other").now_or_never(), Some(Ok(_))));
        working.pop();
        assert!(matches!((&mut crowd[PLACES_PER_OWNER]).now_or_never(), Some(Ok(_))));
    }
}
