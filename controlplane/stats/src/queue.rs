//! Where the edges' deliveries wait to be counted, and how they are grouped into commits.
//!
//! An edge sends its next delivery only when the last has been acknowledged, so any fixed pause between commits would
//! limit its clicks per second. The queue therefore lingers only while nobody is behind: a delivery that shows a backlog,
//! or a group that is full, is handed on as soon as the commit before it has returned.

use std::time::Duration;

use carom_engines::{EngineError, Result};
use carom_model::limits::{DELIVERIES_PER_COMMIT, DELIVERY_QUEUE, QUEUE_TIMEOUT};
use carom_wire::{ClickBatch, Message};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout_at};

/// An edge with a backlog fills each delivery with this much of its spool.
const FULL_DELIVERY_BYTES: usize = 256 << 10;

/// The sender of a delivery of this size counts as behind. It is less than a full one, as the spool's framing is not sent.
const BACKLOG_BYTES: usize = FULL_DELIVERY_BYTES / 2;

/// A commit takes no further delivery from this size on, which bounds its memory and its time.
const COMMIT_BYTES: usize = DELIVERIES_PER_COMMIT * FULL_DELIVERY_BYTES;

pub struct Delivery {
    pub batches: Vec<ClickBatch>,
    /// Takes the outcome of the commit.
    pub reply: oneshot::Sender<Result<()>>,
    size_bytes: usize,
}

#[derive(Clone)]
pub struct DeliverySender(mpsc::Sender<Delivery>);

impl DeliverySender {
    /// Returns once the batches are counted and durable.
    pub async fn deliver(&self, batches: Vec<ClickBatch>) -> Result<()> {
        let (reply, outcome) = oneshot::channel();
        let size_bytes = batches.iter().map(Message::encoded_len).sum();
        let delivery = Delivery { batches, reply, size_bytes };
        self.0.send_timeout(delivery, QUEUE_TIMEOUT).await.map_err(|_| EngineError::Busy)?;
        outcome.await.map_err(|_| EngineError::failed("the clicks were not counted"))?
    }
}

pub struct DeliveryQueue {
    deliveries: mpsc::Receiver<Delivery>,
    linger: Duration,
    last_group_at: Option<Instant>,
}

impl DeliveryQueue {
    /// `linger` is the least time from one group to the next, if that one is small and shows no backlog.
    pub fn open(linger: Duration) -> (DeliverySender, Self) {
        let (sender, deliveries) = mpsc::channel(DELIVERY_QUEUE);
        (DeliverySender(sender), Self { deliveries, linger, last_group_at: None })
    }

    /// Returns the deliveries of the next commit, or `None` once every sender is gone.
    pub async fn next_group(&mut self) -> Option<Vec<Delivery>> {
        let (mut group, mut size_bytes) = (Vec::new(), 0);
        let mut linger_until = self.last_group_at.map(|at| at + self.linger).filter(|&until| until > Instant::now());
        let mut next = Some(self.deliveries.recv().await?);
        while let Some(delivery) = next {
            linger_until = linger_until.filter(|_| delivery.size_bytes < BACKLOG_BYTES);
            size_bytes += delivery.size_bytes;
            group.push(delivery);
            next = match linger_until {
                _ if group.len() == DELIVERY_QUEUE || size_bytes >= COMMIT_BYTES => None,
                Some(until) => timeout_at(until, self.deliveries.recv()).await.ok().flatten(),
                None => self.deliveries.try_recv().ok(),
            };
        }
        self.last_group_at = Some(Instant::now());
        Some(group)
    }
}
