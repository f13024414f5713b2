//! Takes the Worker's clicks. Each of its instances reports every second, so reports that wait together share a commit.

use std::sync::Arc;

use carom_engines::EngineError;
use carom_model::limits::{QUEUE_TIMEOUT, WORKER_REPORTS};
use carom_model::refusal::Refusal;
use carom_stats::logs::{Line, segments};
use tokio::sync::{mpsc, oneshot};

use super::WorkerTokens;
use crate::Result;
use crate::clicks::{LogAge, LogLoader};

type Waiting = (Vec<Line>, oneshot::Sender<Result<u64, EngineError>>);

pub struct WorkerReports {
    pub tokens: Arc<WorkerTokens>,
    loader: Arc<LogLoader>,
    queue: mpsc::Sender<Waiting>,
}

impl WorkerReports {
    /// Its task ends when it is dropped. That task also counts a report whose sender has given up.
    pub fn start(tokens: Arc<WorkerTokens>, loader: Arc<LogLoader>) -> Self {
        let ((queue, mut waiting), sink) = (mpsc::channel::<Waiting>(WORKER_REPORTS), loader.sink.clone());
        tokio::spawn(async move {
            let mut group = Vec::new();
            while waiting.recv_many(&mut group, WORKER_REPORTS).await > 0 {
                let (lines, replies): (Vec<_>, Vec<_>) = group.drain(..).unzip();
                let counted = sink.count_log(segments(lines.into_iter().flatten().collect()), LogAge::Live).await;
                replies.into_iter().for_each(|reply| _ = reply.send(counted.clone()));
            }
        });
        Self { tokens, loader, queue }
    }

    /// Returns once the clicks are counted. Their keys come from KV as the store has them, and so need no look-up.
    pub async fn take(&self, text: &[u8]) -> Result<()> {
        let (log, (reply, outcome)) = (self.loader.parse(text), oneshot::channel());
        self.queue.send_timeout((log.lines, reply), QUEUE_TIMEOUT).await.map_err(|_| EngineError::Busy)?;
        outcome.await.map_err(EngineError::other)??;
        let refused =
            log.refusals.first().map(|line| Refusal::invalid(&format!("line {}", line.position), &line.cause));
        refused.map_or(Ok(()), |refusal| Err(refusal.into()))
    }
}
