//! Lets a control plane wait until all those that share its store have caught up with it.
//!
//! Each keeps a copy of the domains, trusts keys for a second, and remembers whose links it counts clicks for. When one
//! asks, the others drop or refresh all that, and acknowledge. One that is silent for [`PEER_LEASE`] is not waited for.

use std::sync::Arc;

use carom_engines::{Clock, Result};
use carom_model::limits::{PEER_LEASE, PEER_POLL};
use carom_store::{CatchUpNumber, Peers};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::auth::Auth;
use crate::clicks::Sink;
use crate::site::Site;

pub struct CatchUp {
    pub peers: Arc<dyn Peers>,
    /// A random number for this process.
    pub id: u64,
    pub site: Arc<Site>,
    pub auth: Arc<Auth>,
    pub sink: Arc<Sink>,
    pub clock: Clock,
}

impl CatchUp {
    /// Returns once nothing in any control plane rests on what the store held before this call.
    pub(crate) async fn everywhere(&self) -> Result<()> {
        // `here` is never cut short, since it would forget the writes that it was waiting for.
        let (here, elsewhere) = tokio::join!(self.here(), self.elsewhere());
        here.and(elsewhere)
    }

    /// The same for the other control planes only.
    pub(crate) async fn elsewhere(&self) -> Result<()> {
        let request = self.peers.request_catch_up().await?;
        while self.peers.peers_behind(request, self.clock.millisecond()).await?.iter().any(|&peer| peer != self.id) {
            sleep(PEER_POLL / 4).await;
        }
        Ok(())
    }

    async fn here(&self) -> Result<()> {
        self.site.refresh().await?;
        self.auth.forget_keys();
        tokio::join!(self.auth.finish_writes(), self.sink.settle());
        Ok(())
    }

    /// Answers the others' requests until `stop`, and then tells them not to wait for this process.
    pub async fn follow(self: Arc<Self>, stop: CancellationToken) {
        let mut acknowledged = None;
        let follow = async {
            loop {
                // A failure makes this process silent. The other jobs log that the store is away.
                let _ = self.answer(&mut acknowledged).await;
                sleep(PEER_POLL).await;
            }
        };
        stop.run_until_cancelled(follow).await;
        let _ = self.peers.acknowledge(self.id, CatchUpNumber::default(), 0).await;
    }

    /// `acknowledged` is the last request that this process has acknowledged, and when it last said so.
    async fn answer(&self, acknowledged: &mut Option<(CatchUpNumber, Instant)>) -> Result<()> {
        let request = self.peers.last_catch_up().await?;
        match *acknowledged {
            Some((done, at)) if done == request && at.elapsed() < PEER_LEASE / 3 => return Ok(()),
            Some((done, _)) if done == request => {}
            _ => self.here().await?,
        }
        self.peers.acknowledge(self.id, request, self.clock.millisecond() + PEER_LEASE.as_millis() as i64).await?;
        *acknowledged = Some((request, Instant::now()));
        Ok(())
    }
}
