//! Changes all the links that a filter takes, as a job that outlasts its request and its process.
//!
//! The job's record says how far it has come. Whoever runs it renews that record every second, and any control plane takes
//! over one that has gone unrenewed. A step may therefore be done twice, which changes nothing more.

mod step;

use std::sync::Arc;
use std::time::Duration;

use carom_engines::random::random_u64;
use carom_engines::{Clock, Progress, Records};
use carom_model::access::{Caller, Role};
use carom_model::bulk::{BulkRequest, Tally};
use carom_model::edit::needs_screening;
use carom_model::limits::{
    BULK_CHANGES_PER_TEAM, BULK_OUTCOME_AGE, BULK_PATIENCE, BULK_WAIT, PAGE_BYTES, TOMBSTONE_STEP,
};
use carom_model::link::LinkId;
use carom_model::list::{Filter, Index, Scan};
use carom_model::refusal::Refusal;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use self::step::Step;
use crate::Result;
use crate::feed::Publisher;
use crate::jobs::Jobs;
use crate::links::Editor;
use crate::stored_list::StoredList;
use crate::tag_names::TagNames;
use crate::teams::Shares;

const RENEW_EVERY: Duration = Duration::from_secs(1);
const HELD_MS: i64 = 4000;
const CHECK_EVERY: Duration = Duration::from_secs(2);

pub struct BulkChanges {
    /// By their ids.
    jobs: StoredList<Job>,
    editor: Arc<Editor>,
    publisher: Arc<Publisher>,
    shares: Arc<Shares>,
    pub(crate) tag_names: Arc<TagNames>,
    clock: Clock,
}

#[derive(Clone, Serialize, Deserialize)]
struct Job {
    id: u64,
    caller: Caller,
    /// Its `password` has been replaced, once that was hashed.
    request: BulkRequest,
    password_hash: Option<String>,
    renaming: Option<Renaming>,
    /// Statuses and `ttl_seconds` are reckoned from this.
    began_at: Timestamp,
    /// It goes on with the links below this.
    reached: LinkId,
    /// When it began, or last finished a page.
    advanced_at_ms: i64,
    tally: Tally,
    is_done: bool,
    /// Why it was given up, if it was.
    failure: Option<String>,
    /// A random number for each run.
    holder: u64,
    held_until_ms: i64,
}

/// What a change of tags does beside changing the links, if it renames a tag.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Renaming {
    pub old: String,
    pub new: String,
    pub owners: Vec<String>,
}

pub struct BulkProgress {
    pub id: String,
    pub tally: Tally,
    pub is_done: bool,
    pub is_dry_run: bool,
}

impl Job {
    fn name(&self) -> String {
        format!("{:016x}", self.id)
    }

    fn progress(self) -> Result<BulkProgress> {
        if let Some(cause) = &self.failure {
            return Err(Refusal::unavailable(format!(
                "it was given up after changing {} links: {cause}",
                self.tally.changed
            ))
            .into());
        }
        Ok(BulkProgress { id: self.name(), tally: self.tally, is_done: self.is_done, is_dry_run: self.request.dry_run })
    }
}

impl BulkChanges {
    pub fn new(
        records: Arc<dyn Records>,
        editor: Arc<Editor>,
        publisher: Arc<Publisher>,
        shares: Arc<Shares>,
        tag_names: Arc<TagNames>,
    ) -> Self {
        let (jobs, clock) = (StoredList::new(records, "bulk changes"), editor.clock.clone());
        Self { jobs, editor, publisher, shares, tag_names, clock }
    }

    /// Starts the job that takes over the changes which nobody runs, and drops old outcomes.
    pub fn start(self: &Arc<Self>, jobs: &Jobs) {
        jobs.repeat_alone("resuming bulk changes", CHECK_EVERY, self.clone(), |this| async move {
            let now_ms = this.clock.millisecond();
            for (name, job) in this.jobs.all().await? {
                if job.is_done && job.held_until_ms + (BULK_OUTCOME_AGE.as_millis() as i64) < now_ms {
                    this.jobs.remove([name]).await?;
                } else if !job.is_done && job.held_until_ms < now_ms {
                    let taken = Job { holder: random_u64(), ..job.clone() };
                    this.save(job.holder, taken.clone()).await?;
                    tokio::spawn(this.clone().run(taken));
                }
            }
            Ok(Progress::Done)
        });
    }

    /// Returns once the change is done, or after [`BULK_WAIT`]. It goes on if the caller goes away.
    pub async fn change(self: &Arc<Self>, caller: &Caller, request: BulkRequest) -> Result<BulkProgress> {
        self.begin(caller, request, None).await
    }

    pub async fn progress(&self, caller: &Caller, id: &str) -> Result<BulkProgress> {
        caller.require_writer()?;
        let is_theirs = |job: &Job| {
            caller.is_admin()
                || !job.caller.is_admin()
                    && job.caller.owner == caller.owner
                    && (caller.tag.is_none() || caller.tag == job.caller.tag)
        };
        let job = self.jobs.get(id).await?.filter(is_theirs);
        job.ok_or(Refusal::NotFound("id: there is no such change, or it ended over a day ago"))?.progress()
    }

    pub(crate) async fn begin(
        self: &Arc<Self>,
        caller: &Caller,
        mut request: BulkRequest,
        renaming: Option<Renaming>,
    ) -> Result<BulkProgress> {
        caller.require_writer()?;
        let (Editor { reader, screen, passwords, .. }, now) = (&*self.editor, self.clock.now());
        let (domains, mut input) = (reader.site.domains(), request.input()?);
        passwords.hash_into(&mut input).await?;
        let password_hash = input.password_hash().map(String::from);
        request.filter.check(caller, &domains, now.as_second())?;
        let [blank, changed] = request.check(input)?.try_out(caller, &domains, now)?;
        screen.check_link(&changed, |url| needs_screening(url, &blank, &changed)).await?;
        if let Some(fields) = request.set.as_mut().filter(|_| password_hash.is_some()) {
            fields.insert("password".into(), "hashed".into());
        }

        let under_way =
            self.jobs.all().await?.into_values().filter(|job| !job.is_done && job.caller.owner == caller.owner);
        if under_way.count() >= BULK_CHANGES_PER_TEAM {
            let cause = format!("this team has {BULK_CHANGES_PER_TEAM} bulk changes under way");
            return Err(Refusal::TooOften { cause, seconds: 5 }.into());
        }
        if let Some(Renaming { old, new, owners }) = &renaming {
            let mut all = self.tag_names.all().await?;
            owners.iter().try_for_each(|owner| all.remove(owner).unwrap_or_default().share(old, new))?;
        }
        let newest = reader.store.scan(Scan::newest(Index::All, LinkId::END, 1)).await?;
        let job = Job {
            id: random_u64(),
            caller: caller.clone(),
            request,
            password_hash,
            renaming,
            began_at: now,
            reached: LinkId(newest.first().map_or(0, |link| link.id.0) + 1),
            advanced_at_ms: now.as_millisecond(),
            tally: Tally::default(),
            is_done: false,
            failure: None,
            holder: random_u64(),
            held_until_ms: self.clock.millisecond() + HELD_MS,
        };
        let name = job.name();
        self.jobs.put(&name, &job).await?;
        match timeout(BULK_WAIT, tokio::spawn(self.clone().run(job.clone()))).await {
            Ok(Ok(Some(done))) => {
                // Nobody will ask for it. If this fails, it goes with the old outcomes.
                let _ = self.jobs.remove([name]).await;
                done.progress()
            }
            _ => self.jobs.get(&name).await.ok().flatten().unwrap_or(job).progress(),
        }
    }

    /// The second at which the oldest change began that is still giving links an expiry.
    pub(crate) async fn setting_expiries_since(&self) -> Result<Option<i64>> {
        let sets_one =
            |job: &Job| job.request.set.iter().flatten().any(|(name, _)| name == "expires_at" || name == "ttl_seconds");
        let under_way = self.jobs.all().await?.into_values().filter(|job| !job.is_done && !job.request.dry_run);
        Ok(under_way.filter(sets_one).map(|job| job.began_at.as_second()).min())
    }

    /// Those that are under way stop within a second.
    pub(crate) async fn remove_all_of(&self, owner: &str) -> Result<()> {
        self.jobs.remove_if(|job| job.caller.owner == owner || job.request.filter.owner.as_deref() == Some(owner)).await
    }

    /// `None` if it has failed, and is left to be taken over.
    async fn run(self: Arc<Self>, job: Job) -> Option<Job> {
        let (holder, job) = (job.holder, Mutex::new(job));
        let current = || job.lock().clone();
        let renew = async {
            loop {
                sleep(RENEW_EVERY).await;
                self.save(holder, current()).await?;
            }
        };
        let finish = async {
            let outcome = tokio::select! { outcome = self.work(&job) => outcome, failure = renew => failure };
            let is_stuck = self.clock.millisecond() - current().advanced_at_ms > BULK_PATIENCE.as_millis() as i64;
            let failure = match outcome {
                Err(error) if is_stuck => Some(error.to_string()),
                outcome => outcome.map(|()| None)?,
            };
            let done = Job { is_done: true, failure, ..current() };
            self.save(holder, done.clone()).await.map(|()| done)
        };
        finish
            .await
            .inspect_err(|error| tracing::warn!("a bulk change has stopped, and will be taken up again: {error}"))
            .ok()
    }

    /// Fails unless `holder` has the job.
    async fn save(&self, holder: u64, job: Job) -> Result<()> {
        let job = Job { held_until_ms: self.clock.millisecond() + HELD_MS, ..job };
        let if_held = |stored: Option<Job>| match stored {
            Some(stored) if stored.holder == holder && !stored.is_done => Ok(Some(job.clone())),
            _ => Err(Refusal::conflict("another control plane has taken it over").into()),
        };
        self.jobs.change(&job.name(), if_held).await.map(drop)
    }

    async fn work(&self, job: &Mutex<Job>) -> Result<()> {
        let Job { id, caller, request, password_hash, renaming, began_at, reached, mut tally, .. } = job.lock().clone();
        let mut input = request.input()?;
        password_hash.into_iter().for_each(|hash| input.set_password_hash(hash));
        // A filter is refused now only if its domain has been deleted, and so has no links.
        let filter = request.filter.check(&caller, &self.editor.reader.site.domains(), began_at.as_second());
        let Ok(Some(filter)) = filter else { return Ok(()) };
        let filter = Filter { limit: TOMBSTONE_STEP as u32, limit_bytes: Some(PAGE_BYTES), ..filter };
        let (edit, is_dry_run) = (request.check(input)?, request.dry_run);
        // A tag is renamed on blocked links too, which otherwise only an admin can edit.
        let caller = if renaming.is_some() { Caller { role: Role::Admin, ..caller } } else { caller };
        if let Some(Renaming { old, new, owners }) = renaming.as_ref().filter(|_| tally.matched == 0) {
            for owner in owners {
                self.tag_names.change(owner, |names| names.share(old, new)).await?;
            }
        }
        let step = Step { editor: &self.editor, edit: &edit, filter: &filter, caller: &caller, began_at, is_dry_run };

        let _hold = (!is_dry_run).then(|| self.publisher.hold_back());
        let page_below = |id| self.editor.reader.list(Filter { before_id: Some(id), ..filter.clone() });
        let mut links = page_below(reached).await?;
        while let Some(last) = links.last().map(|last| last.id) {
            // One page is read while the store writes another.
            let has_more = filter.is_filled_by(&links);
            let next = async { if has_more { page_below(last).await } else { Ok(Vec::new()) } };
            (links, ()) = tokio::try_join!(next, step.take(links, &mut tally))?;
            let mut job = job.lock();
            (job.reached, job.tally, job.advanced_at_ms) = (last, tally.clone(), self.clock.millisecond());
        }
        if let Some(Renaming { old, new, owners }) = renaming {
            self.shares.rename_tag(&owners, &old, &new).await?;
            for owner in owners {
                let release = |names: &mut carom_model::tags::StatsNames| {
                    names.release(&old, id);
                    Ok(())
                };
                self.tag_names.change(&owner, release).await?;
            }
        }
        Ok(())
    }
}
