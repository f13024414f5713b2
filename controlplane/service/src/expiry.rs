//! What follows when a link expires: webhooks hear of it, and in time it loses its target.

use std::sync::Arc;
use std::time::Duration;

use carom_engines::{Clock, Progress};
use carom_model::change::Change;
use carom_model::history::Event;
use carom_model::limits::TOMBSTONE_STEP;
use carom_model::link::{LinkId, Status};
use carom_stats::Retention;
use carom_store::{Expiry, LinkWrites, Notes, Outbox};

use crate::Result;
use crate::archive::Archive;
use crate::bulk::BulkChanges;
use crate::jobs::Jobs;

const CHECK_EVERY: Duration = Duration::from_secs(1);

/// The note with the last [`Expiry`] that has been announced.
const ANNOUNCED: &str = "expiries announced through";

/// While no link expires, that note moves on only this often.
const IDLE_SECONDS: i64 = 60;

pub struct Expirer {
    pub links: Arc<dyn LinkWrites>,
    pub outbox: Arc<dyn Outbox>,
    pub notes: Arc<dyn Notes>,
    pub archive: Arc<Archive>,
    pub bulk: Arc<BulkChanges>,
    pub retention: Retention,
    pub clock: Clock,
}

impl Expirer {
    pub fn start(self, jobs: &Jobs) {
        jobs.repeat_alone("following expiries", CHECK_EVERY, Arc::new(self), |this| async move {
            // A bulk change gives many links the same expiry, which may come before it has reached them all.
            let now = this.clock.second();
            let now = this.bulk.setting_expiries_since().await?.map_or(now, |since| since.min(now));
            // A link that has lost its target is no longer among the expiries, so that comes second.
            if this.announce(now).await? == Progress::More { Ok(Progress::More) } else { this.forget(now).await }
        });
    }

    /// It is a second late, so that a link which expires as it is made has been stored by then.
    async fn announce(&self, now: i64) -> Result<Progress> {
        let noted: Option<Expiry> = self.notes.json_note(ANNOUNCED).await?;
        let present = (now - 1, LinkId::END);
        let due = self.links.expiries(noted.unwrap_or(present), now, TOMBSTONE_STEP).await?;
        if !due.is_empty() && self.outbox.webhooks().await?.iter().any(|hook| hook.listens_to(Event::Expired)) {
            let mut links = self.links.by_ids(due.iter().map(|&(_, id)| id).collect()).await?;
            links.retain(|link| link.status(now) == Status::Expired);
            // While the archive is away, a message has no `url`.
            let _ = self.archive.read(links.iter_mut().collect()).await;
            self.outbox.announce(Event::Expired, links, self.clock.now()).await?;
        }
        let is_stale = noted.is_none_or(|(second, _)| second < now - IDLE_SECONDS);
        if let Some(reached) = due.last().or(is_stale.then_some(&present)) {
            self.notes.save_json_note(ANNOUNCED, reached).await?;
        }
        Ok(Progress::more_if(due.len() == TOMBSTONE_STEP))
    }

    async fn forget(&self, now: i64) -> Result<Progress> {
        let Some(kept) = self.retention.expired_targets else { return Ok(Progress::Done) };
        let expired = self.links.expired(now - kept.as_secs() as i64, TOMBSTONE_STEP).await?;
        if expired.is_empty() {
            return Ok(Progress::Done);
        }
        let forget = if self.retention.forgets_expired_tags { Change::forget_settings } else { Change::forget_target };
        self.links.update(expired.into_iter().map(|link| forget(link, self.clock.now())).collect()).await?;
        Ok(Progress::More)
    }
}
