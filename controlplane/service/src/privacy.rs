//! Erases an owner.

use std::sync::Arc;
use std::time::Duration;

use carom_engines::{Clock, Progress};
use carom_model::change::Change;
use carom_model::limits::{ERASURE_TIMEOUT, TOMBSTONE_STEP};
use carom_model::link::LinkId;
use carom_model::list::{Index, Scan};
use carom_model::refusal::Refusal;
use carom_stats::{OwnerId, Stats};
use carom_store::{Erasures, Keys, LinkWrites};
use tokio::sync::Mutex;
use tokio::time::timeout;

use crate::Result;
use crate::bulk::BulkChanges;
use crate::catch_up::CatchUp;
use crate::feed::Publisher;
use crate::jobs::Jobs;
use crate::passed_links::PassedLinks;
use crate::teams::{Members, Shares};
use crate::utm_templates::UtmTemplates;

const CHECK_EVERY: Duration = Duration::from_secs(1);

pub struct Eraser {
    pub erasures: Arc<dyn Erasures>,
    pub keys: Arc<dyn Keys>,
    pub links: Arc<dyn LinkWrites>,
    pub stats: Arc<dyn Stats>,
    pub members: Arc<Members>,
    pub shares: Arc<Shares>,
    pub bulk: Arc<BulkChanges>,
    pub templates: Arc<UtmTemplates>,
    pub passed_links: Arc<PassedLinks>,
    pub catch_up: Arc<CatchUp>,
    pub publisher: Arc<Publisher>,
    pub clock: Clock,
    /// Held while an owner is erased.
    pub erasing: Mutex<()>,
}

impl Eraser {
    /// Starts the job that finishes any erasure which a crash has cut short.
    pub fn start(self: &Arc<Self>, jobs: &Jobs) {
        jobs.repeat_alone("erasing an owner", CHECK_EVERY, self.clone(), |eraser| async move {
            for owner in eraser.erasures.erasures().await? {
                eraser.finish(&owner).await?;
            }
            Ok(Progress::Done)
        });
    }

    /// Records the erasure. From then on it is carried out, whatever fails meanwhile.
    pub async fn begin(&self, owner: &str) -> Result<()> {
        let unknown = || Err(Refusal::NotFound("owner: has no links and no keys").into());
        if owner.is_empty() || owner.contains('\0') {
            return unknown();
        }
        let is_known = self.is_under_way(owner).await?
            || !self.members.memberships(owner).await?.is_empty()
            || self.passed_links.has_any(owner).await?
            || !self.keys.keys(Some(owner.into())).await?.is_empty()
            || !self.links.scan(Scan::oldest(Index::Owner(owner.into()), LinkId::NONE, 1)).await?.is_empty();
        if is_known {
            return Ok(self.erasures.begin_erasure(owner.into()).await?);
        }
        // Someone without links or keys may still have a session or a webhook.
        self.remove_access(owner).await?;
        self.catch_up.auth.forget_keys();
        unknown()
    }

    /// Returns [`Progress::More`] if the erasure takes longer than [`ERASURE_TIMEOUT`]. It then goes on by itself.
    pub async fn carry_out(self: &Arc<Self>, owner: String) -> Result<Progress> {
        self.remove_access(&owner).await?;
        self.catch_up.auth.forget_keys();
        let eraser = self.clone();
        match timeout(ERASURE_TIMEOUT, tokio::spawn(async move { eraser.finish(&owner).await })).await {
            Ok(outcome) => outcome?.map(|()| Progress::Done),
            Err(_) => Ok(Progress::More),
        }
    }

    /// Every step can be repeated. Each first asks whether the erasure is still under way, since another control plane
    /// may have finished it, and the name may be in use again.
    async fn finish(&self, owner: &str) -> Result<()> {
        let _erasing = self.erasing.lock().await;
        if !self.is_under_way(owner).await? {
            return Ok(());
        }
        self.remove_access(owner).await?;
        // A control plane may make links until it has heard that the keys are gone, and may count clicks until it has
        // heard that the links are.
        self.erase_links(owner).await?;
        self.catch_up.everywhere().await?;
        self.erase_links(owner).await?;
        self.catch_up.everywhere().await?;
        if self.is_under_way(owner).await? {
            self.passed_links.keep_totals(owner).await?;
            self.stats.erase(OwnerId::of(owner)).await?;
            self.erasures.end_erasure(owner.into()).await?;
        }
        Ok(())
    }

    /// If the owner is a person's email address, that person goes too.
    async fn remove_access(&self, owner: &str) -> Result<()> {
        self.erasures.remove_access(owner.into()).await?;
        self.members.dissolve(owner).await?;
        self.catch_up.auth.audit.forget(owner).await?;
        self.bulk.remove_all_of(owner).await?;
        self.bulk.tag_names.remove_all_of(owner).await?;
        self.templates.remove_all_of(owner).await?;
        self.shares.remove_all_of(owner).await
    }

    async fn erase_links(&self, owner: &str) -> Result<()> {
        let _hold = self.publisher.hold_back();
        let step_after = async |after: LinkId| -> Result<Vec<Change>> {
            let links = self.links.scan(Scan::oldest(Index::Owner(owner.into()), after, TOMBSTONE_STEP)).await?;
            let (is_under_way, now) = (self.is_under_way(owner).await?, self.clock.now());
            let changes = links.into_iter().filter(|_| is_under_way).map(|link| Change::erase(link, now));
            Ok(changes.collect())
        };
        let mut step = step_after(LinkId::NONE).await?;
        while let Some(last) = step.last().map(|change| change.old.id) {
            // One step is prepared while the store writes another.
            let (updated, next) = tokio::join!(self.links.update(step), step_after(last));
            updated?;
            step = next?;
            if step.is_empty() {
                // A link that has changed since it was read has been left behind.
                step = step_after(LinkId::NONE).await?;
            }
        }
        Ok(())
    }

    async fn is_under_way(&self, owner: &str) -> Result<bool> {
        Ok(self.erasures.erasures().await?.iter().any(|erased| erased == owner))
    }
}
