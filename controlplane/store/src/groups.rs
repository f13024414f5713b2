//! Gathers the insertions that wait at the same time, so that they share their statements and their commit.

use std::sync::Arc;

use carom_engines::{EngineError, Result};
use carom_model::limits::{BATCH_LINKS, GATHERING_TIME, QUEUE_TIMEOUT, WRITE_QUEUE, WRITES_PER_COMMIT};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::time::timeout;

use crate::traits::{Inserted, Insertion};

type Waiting = (Insertion, oneshot::Sender<Result<Inserted>>);

pub struct InsertionQueue(mpsc::Sender<Waiting>);

/// The other end of an [`InsertionQueue`].
pub struct Groups(mpsc::Receiver<Waiting>);

pub struct Group(Vec<Waiting>);

impl InsertionQueue {
    pub fn new() -> (Self, Groups) {
        let (sender, receiver) = mpsc::channel(WRITE_QUEUE);
        (Self(sender), Groups(receiver))
    }

    pub async fn insert(&self, insertion: Insertion) -> Result<Inserted> {
        let (reply, outcome) = oneshot::channel();
        self.0.send_timeout((insertion, reply), QUEUE_TIMEOUT).await.map_err(|_| EngineError::Busy)?;
        outcome.await.map_err(|_| EngineError::failed("its writer has stopped"))?
    }
}

impl Groups {
    /// Leaves out an insertion whose caller has given up, since nobody would learn of its links.
    pub async fn next(&mut self) -> Option<Group> {
        let first = self.0.recv().await?;
        let (mut links, mut group) = (first.0.drafts.len(), vec![first]);
        while links < BATCH_LINKS
            && group.len() < WRITES_PER_COMMIT
            && let Ok(next) = self.0.try_recv()
        {
            links += next.0.drafts.len();
            group.push(next);
        }
        group.retain(|(_, reply)| !reply.is_closed());
        Some(Group(group))
    }

    /// Answers what comes through the queue until its sender is dropped, up to `most` groups at a time. The next group
    /// begins early only if the last is slow.
    pub async fn answer_side_by_side<F>(
        mut self,
        most: usize,
        insert_all: impl Fn(Arc<[Insertion]>) -> F + Send + Sync + 'static,
    ) where
        F: Future<Output = Result<Vec<Inserted>>> + Send,
    {
        let (places, insert_all) = (Arc::new(Semaphore::new(most)), Arc::new(insert_all));
        while let Ok(place) = places.clone().acquire_owned().await
            && let Some(group) = self.next().await
        {
            let insert_all = insert_all.clone();
            let commit = tokio::spawn(async move {
                group.answer(&*insert_all).await;
                drop(place);
            });
            let _ = timeout(GATHERING_TIME, commit).await;
        }
    }
}

impl Group {
    /// `insert_all` makes one commit, and returns an outcome for each insertion.
    pub async fn answer<F: Future<Output = Result<Vec<Inserted>>>>(self, insert_all: impl Fn(Arc<[Insertion]>) -> F) {
        let (insertions, replies): (Vec<_>, Vec<_>) = self.0.into_iter().unzip();
        let insertions: Arc<[Insertion]> = insertions.into();
        let outcomes = match insert_all(insertions.clone()).await {
            Ok(all) => all.into_iter().map(Ok).collect(),
            // One of them may be at fault, so each is tried by itself.
            Err(EngineError::Failed(_)) if insertions.len() > 1 => {
                let mut outcomes = Vec::new();
                for one in insertions.chunks(1) {
                    outcomes.push(insert_all(one.into()).await.map(|mut only| only.remove(0)));
                }
                outcomes
            }
            Err(error) => insertions.iter().map(|_| Err(error.clone())).collect::<Vec<_>>(),
        };
        replies.into_iter().zip(outcomes).for_each(|(reply, outcome)| _ = reply.send(outcome));
    }
}
