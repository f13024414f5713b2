//! Loads a file's links into the store, in steps. One step is converted while the step before it is being stored.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::fs::File;
use std::sync::Arc;

use carom_formats::convert::{Converter, Update};
use carom_formats::import::{Hosts, Rejects, RowOrder, Staging, Survey, check_unpacked_size};
use carom_formats::row::Row;
use carom_formats::{Emit, ImportError, ImportEvent, ImportOptions, ImportTally, export};
use carom_link::{DomainId, KeyBuf};
use carom_model::access::Caller;
use carom_model::chains::onward;
use carom_model::change::Change;
use carom_model::claims::{Claim, Conflict, Draft, conflicts};
use carom_model::domains::{DomainInput, Domains};
use carom_model::limits::{BATCH_LINKS, DOMAINS, IMPORT_STEP, MEMBER_WORKBOOK_BYTES, PAGE_BYTES};
use carom_model::link::{Link, LinkId, Source};
use carom_model::refusal::Refusal;
use carom_model::time::timestamp;
use carom_store::{Inserted, Insertion, Put};
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use super::chained::ChainedRows;
use super::old_sites::OldSites;
use super::{ImportRequest, Importer};
use crate::rate::CreateLimits;
use crate::{Error, Result};

/// In a dry run, the domains that would be added get ids from here on. No real domain has one so high.
const FIRST_DRY_RUN_DOMAIN: u32 = 1 << 30;

impl Importer {
    /// Imports the whole file. This blocks, so it must run on one of tokio's blocking threads.
    pub(super) fn load(
        self: &Arc<Self>,
        request: &ImportRequest,
        file: &File,
        emit: &mut Emit<'_>,
    ) -> Result<ImportTally> {
        let (ImportRequest { caller, options }, runtime) = (request, Handle::current());
        if !caller.is_admin() {
            check_unpacked_size(file, MEMBER_WORKBOOK_BYTES)?;
        }
        let mut staging = Staging::new(&self.directory, if options.dry_run { RowOrder::File } else { RowOrder::Store });
        let (targets, now) = (self.site.domains().target_rules.clone(), self.clock.now());
        let (survey, converter) =
            Survey::take(file, options, targets, now, emit, |row, created| staging.add(&row, created))?;
        if !caller.is_admin() && survey.rows > BATCH_LINKS as u64 {
            let cause = format!("has more than {BATCH_LINKS} rows, which needs an admin's key and --owner");
            return Err(Refusal::invalid("file", cause).into());
        }
        let hosts = survey.settle_hosts(&self.site.domains().hosts(), options, emit)?;
        let taken = if options.dry_run { 0 } else { survey.rows as usize };
        runtime.block_on(self.limits.take(caller, taken))?;
        let charge = Charge { limits: &self.limits, caller, taken, used: 0 };
        let domain_ids = runtime.block_on(self.add_domains(&hosts, options.dry_run))?;
        for host in &hosts.new {
            if !options.dry_run {
                runtime.block_on(self.audit.note(caller, &caller.owner, "domain_added", host));
            }
            let verb = if options.dry_run { "would become" } else { "is now" };
            let text = format!("{host} {verb} a domain. Point it at the edges.");
            emit(ImportEvent::Note { text }).map_err(ImportError::from)?;
        }

        let (domains, _snapshots_held_back) = (self.site.domains(), self.publisher.hold_back());
        let converter = converter.for_server(caller, domains.target_rules.clone());
        let mut loader = Loader {
            importer: self,
            caller,
            options,
            converter: &converter,
            domains: &domains,
            emit: &mut |event| emit(event),
            rejects: Rejects::new(&self.directory),
            charge,
            next: Step::default(),
            chained: ChainedRows::default(),
            old_sites: OldSites { importer: self, request, domains: &domains, turned_on: Vec::new() },
            storing: None,
            tally: ImportTally::new(survey.format, options.dry_run),
            total_rows: survey.rows,
            outdated: 0,
            listed: 0,
            new_hosts: &hosts.new,
        };
        // The default domain can be named by its host or by none, and the search for duplicates must see one name.
        let default_host = domains.host_of(DomainId::DEFAULT);
        staging.each_row(
            &converter,
            |row| Some(hosts.domain_of(row)).filter(|host| !host.is_empty()).unwrap_or(&default_host),
            |row| loader.add(domain_ids[hosts.domain_of(&row)], row),
        )?;
        let mut tally = loader.finish()?;
        // An edge does not ask about a page with a query if it has a link for the path alone.
        if (tally.updated > 0 || self.site.domains().all.iter().any(|domain| domain.old_addresses)) && !options.dry_run
        {
            let receipt = runtime.block_on(self.fleet.receipt_for_head())?;
            tally.pending_edges = receipt.pending;
            if let Some(until) = receipt.worker_until.filter(|_| tally.updated > 0).map(timestamp) {
                emit(ImportEvent::Note { text: format!("The Worker may answer as before until {until}.") })
                    .map_err(ImportError::from)?;
            }
        }
        Ok(tally)
    }

    /// Adds the new domains, unless this is a dry run. Returns the id for each value of [`Hosts::domain_of`].
    async fn add_domains<'a>(&self, hosts: &'a Hosts, is_dry_run: bool) -> Result<HashMap<&'a str, DomainId>> {
        for host in &hosts.new {
            self.domains.check_new_host(host).map_err(|refusal| Refusal::invalid(host, refusal))?;
        }
        if self.site.domains().all.len() + hosts.new.len() > DOMAINS {
            let cause = format!("its {} new hosts would make more than {DOMAINS} domains", hosts.new.len());
            return Err(Refusal::conflict(cause).into());
        }
        let mut ids = HashMap::new();
        for (dry_run_id, host) in (FIRST_DRY_RUN_DOMAIN..).zip(&hosts.new) {
            let id =
                if is_dry_run { dry_run_id } else { self.domains.add(DomainInput::for_host(host)).await?.domain.id };
            ids.insert(host.as_str(), DomainId(id));
        }
        let domains = self.site.domains();
        for host in hosts.domains.values().filter(|host| !hosts.new.contains(host)) {
            ids.insert(host.as_str(), domains.id_of(Some(host.as_str()).filter(|host| !host.is_empty()))?);
        }
        Ok(ids)
    }
}

/// What an import has taken of its caller's rate of creating. The unused part is refunded however the import ends.
struct Charge<'a> {
    limits: &'a CreateLimits,
    caller: &'a Caller,
    taken: usize,
    /// The links that have been created, and those of a step that may yet be.
    used: usize,
}

impl Drop for Charge<'_> {
    fn drop(&mut self) {
        self.limits.refund(self.caller, self.taken.saturating_sub(self.used));
    }
}

/// Rows that are to share a commit, and the links that they have become.
#[derive(Default)]
struct Step {
    rows: Vec<Row>,
    links: Vec<Link>,
    url_bytes: usize,
}

/// A step that has been handed to the store.
struct Storing {
    rows: Vec<Row>,
    task: JoinHandle<Result<Vec<Outcome>>>,
}

struct Loader<'a> {
    importer: &'a Arc<Importer>,
    caller: &'a Caller,
    options: &'a ImportOptions,
    converter: &'a Converter,
    domains: &'a Domains,
    /// The hosts of the domains that the import adds. In a dry run, `domains` lacks them.
    new_hosts: &'a [String],
    emit: &'a mut Emit<'a>,
    rejects: Rejects,
    charge: Charge<'a>,
    next: Step,
    chained: ChainedRows,
    old_sites: OldSites<'a>,
    storing: Option<Storing>,
    tally: ImportTally,
    total_rows: u64,
    /// The unchanged links that `--update` would have changed.
    outdated: u64,
    /// The links that have been emitted.
    listed: u64,
}

impl Loader<'_> {
    fn add(&mut self, domain: DomainId, row: Row) -> Result<(), ImportError> {
        let link = match self.converter.link(&row, domain) {
            Ok(link) => link,
            Err(cause) => return self.reject(&row, cause),
        };
        if let Err(cause) = self.old_sites.allow(&link).map_err(stopped)? {
            self.reject(&row, cause)
        } else if onward(&link, self.domains).next().is_some() {
            self.chained.hold(&row, link).or_else(|cause| self.reject(&row, cause))
        } else {
            self.push(row, link)
        }
    }

    fn push(&mut self, row: Row, link: Link) -> Result<(), ImportError> {
        self.next.url_bytes += link.urls().map(str::len).sum::<usize>();
        self.next.rows.push(row);
        self.next.links.push(link);
        if self.next.rows.len() >= IMPORT_STEP || self.next.url_bytes >= PAGE_BYTES { self.advance() } else { Ok(()) }
    }

    /// Waits for the step that is being stored, starts storing the next, and meanwhile deals with the first one's outcomes.
    fn advance(&mut self) -> Result<(), ImportError> {
        let (runtime, stored) = (Handle::current(), self.storing.take());
        let stored = stored.map(|Storing { rows, task }| Ok::<_, Error>((rows, runtime.block_on(task)??)));
        let stored = stored.transpose().map_err(stopped)?;
        let empty =
            Step { rows: Vec::with_capacity(IMPORT_STEP), links: Vec::with_capacity(IMPORT_STEP), url_bytes: 0 };
        let Step { rows, links, .. } = std::mem::replace(&mut self.next, empty);
        if !rows.is_empty() {
            self.charge.used += rows.len();
            let task = runtime.spawn(self.importer.clone().write_step(links, self.options.dry_run));
            self.storing = Some(Storing { rows, task });
        }
        stored.map_or(Ok(()), |(rows, outcomes)| self.settle(&rows, outcomes))
    }

    /// Counts what has become of a step's rows, and updates the stored links that they may change.
    fn settle(&mut self, rows: &[Row], outcomes: Vec<Outcome>) -> Result<(), ImportError> {
        self.charge.used -= outcomes.iter().filter(|outcome| !matches!(outcome, Outcome::Created(_))).count();
        let (mut changed_rows, mut changes, now) = (Vec::new(), Vec::new(), self.importer.clock.now());
        let mut seen_targets = HashSet::new();
        for (row, outcome) in rows.iter().zip(outcomes) {
            let is_repeated = match &outcome {
                Outcome::Created(link) | Outcome::Held { imported: link, .. } => {
                    link.reuse_hash().is_some_and(|hash| !seen_targets.insert(hash))
                }
                Outcome::Refused(_) => false,
            };
            match outcome {
                Outcome::Created(link) => {
                    self.tally.created += 1;
                    self.list(&link)?;
                }
                Outcome::Refused(refusal) => self.reject(row, refusal)?,
                Outcome::Held { imported, holder } => {
                    match self.converter.update(row, &imported, &holder, self.caller) {
                        Ok(Update::Changed(_)) if is_repeated => self
                            .reject(row, "url: an earlier row has it too; give each row a code, or its own metadata")?,
                        Ok(Update::Changed(new)) => {
                            self.list(&new)?;
                            changed_rows.push(row);
                            changes.push(Change::revise(*holder, *new, self.caller.author(), now));
                        }
                        Ok(update) => {
                            self.tally.unchanged += 1;
                            self.outdated += u64::from(update == Update::Outdated);
                            self.list(&holder)?;
                        }
                        Err(cause) => self.reject(row, cause)?,
                    }
                }
            }
        }
        let updates = if self.options.dry_run || changes.is_empty() {
            vec![Put::Stored; changes.len()]
        } else {
            let updated = Handle::current().block_on(self.importer.store.update(changes));
            updated.map_err(|error| stopped(error.into()))?.outcomes
        };
        for (row, update) in changed_rows.into_iter().zip(updates) {
            match update {
                Put::Stored => self.tally.updated += 1,
                Put::Rejected => self.reject(row, "code: the link was being edited; import the row again")?,
            }
        }
        Ok((self.emit)(ImportEvent::Progress { done: self.tally.rows(), total: Some(self.total_rows) })?)
    }

    /// Emits the link if the options ask for it. By default they ask for the links whose codes were generated.
    fn list(&mut self, link: &Link) -> Result<(), ImportError> {
        let is_dry_run = self.options.dry_run;
        if !self.options.list.map_or(link.source == Source::List && !is_dry_run, |most| self.listed < most) {
            return Ok(());
        }
        self.listed += 1;
        let now = self.importer.clock.now();
        let link = match link.domain.0.checked_sub(FIRST_DRY_RUN_DOMAIN) {
            _ if !is_dry_run => export::stored(link, self.domains, now),
            Some(at) => export::listed(link, self.new_hosts.get(at as usize).map(String::as_str), now),
            None => export::listed(link, Some(&self.domains.host_of(link.domain)), now),
        };
        Ok((self.emit)(ImportEvent::Link { link })?)
    }

    fn reject(&mut self, row: &Row, cause: impl Display) -> Result<(), ImportError> {
        self.tally.rejected += 1;
        self.rejects.add(row, cause)
    }

    fn store_all(&mut self) -> Result<(), ImportError> {
        while !self.next.rows.is_empty() || self.storing.is_some() {
            self.advance()?;
        }
        Ok(())
    }

    fn finish(mut self) -> Result<ImportTally, ImportError> {
        self.store_all()?;
        if !self.chained.is_empty() {
            let (runtime, chains) = (Handle::current(), self.importer.chains.clone());
            let _lock = runtime.block_on(chains.lock.take()).map_err(stopped)?;
            // A dry run has stored none of the links that they lead to, and a site may share its host with Carom.
            let allows_dead_ends = self.options.dry_run || self.options.site.is_some();
            let settled = runtime.block_on(std::mem::take(&mut self.chained).settle(&chains, allows_dead_ends));
            for (row, link) in settled.map_err(stopped)? {
                match link {
                    Ok(link) => self.push(row, link)?,
                    Err(cause) => self.reject(&row, cause)?,
                }
            }
            self.store_all()?;
        }
        if self.outdated > 0 {
            let text = format!(
                "Of the unchanged links, {} have other clicks, titles or settings in the file. --update brings those across.",
                self.outdated
            );
            (self.emit)(ImportEvent::Note { text })?;
        }
        self.rejects.emit(self.emit)?;
        Ok(self.tally)
    }
}

/// Returns the error for an import that a step has failed in. The steps before it have been committed.
fn stopped(cause: Error) -> ImportError {
    if let Error::Engine(error) = &cause {
        tracing::error!("{error}");
    }
    ImportError::Failed(format!("{cause}; what has been imported stays, and it is safe to run this again"))
}

/// What has become of one link of a step.
enum Outcome {
    Created(Link),
    /// It has not passed screening.
    Refused(Refusal),
    /// `holder` has its code or its target, or forwards a path above it.
    Held {
        imported: Link,
        holder: Box<Link>,
    },
}

impl Importer {
    /// Stores one step in one commit, and returns an outcome for each link, in their order. A dry run writes nothing.
    async fn write_step(self: Arc<Self>, links: Vec<Link>, is_dry_run: bool) -> Result<Vec<Outcome>> {
        if self.stop.is_cancelled() {
            return Err(Refusal::unavailable("the server is stopping").into());
        }
        let refusals = self.screen.check_links(&links.iter().collect::<Vec<_>>()).await?;
        let passed = links.into_iter().zip(&refusals).filter(|(_, refusal)| refusal.is_none());
        let mut drafts: Arc<Vec<_>> = Arc::new(passed.map(|(link, _)| Draft::imported(link, is_dry_run)).collect());
        let found = if is_dry_run {
            let mut found = conflicts(&drafts, &self.store.holders(drafts.clone()).await?);
            self.archive.read(holders_in(&mut found)).await?;
            found
        } else {
            let mut found = self.insert(&mut drafts).await?;
            self.read_back_new_holders(holders_in(&mut found)).await?;
            self.archive.recall(holders_in(&mut found)).await?;
            found
        };
        let mut outcomes =
            Arc::unwrap_or_clone(drafts).into_iter().zip(found).map(|(draft, conflict)| match conflict {
                None => Outcome::Created(draft.link),
                Some(Conflict { holder, .. }) => Outcome::Held { imported: draft.link, holder },
            });
        let outcome = |refusal: Option<Refusal>| refusal.map(Outcome::Refused).or_else(|| outcomes.next());
        Ok(refusals.into_iter().filter_map(outcome).collect())
    }

    /// Stores the drafts that nothing is in the way of, and returns the conflict of each other one. If none has a conflict
    /// with a stored link, that takes one call to the store.
    async fn insert(&self, drafts: &mut Arc<Vec<Draft>>) -> Result<Vec<Option<Conflict>>> {
        let (now, is_from_list) = (self.clock.now(), |draft: &Draft| draft.link.source == Source::List);
        for draft in Arc::make_mut(drafts).iter_mut().filter(|draft| draft.link.created_at == 0) {
            draft.link.created_at = now.as_second();
        }
        let mut need_codes: Vec<usize> = (0..drafts.len()).filter(|&at| is_from_list(&drafts[at])).collect();
        let mut holders = Vec::new();
        loop {
            if !need_codes.is_empty() {
                let links = Arc::make_mut(drafts).iter_mut().map(|draft| &mut draft.link).enumerate();
                let mut links: Vec<_> =
                    links.filter(|(at, _)| need_codes.binary_search(at).is_ok()).map(|(_, link)| link).collect();
                let domains = self.site.domains();
                links
                    .iter_mut()
                    .for_each(|link| link.ignore_case = domains.code_style(link.domain).alphabet.ignores_case());
                self.codes.assign(links).await?;
            }
            let found = conflicts(drafts, &holders);
            // An alias or an imported link may have a code that was generated just now.
            let is_code_taken = |at: usize| found[at].as_ref().is_some_and(|conflict| conflict.claim == Claim::Code);
            need_codes = (0..drafts.len()).filter(|&at| is_from_list(&drafts[at]) && is_code_taken(at)).collect();
            if !need_codes.is_empty() {
                continue;
            }

            let free = if found.iter().all(Option::is_none) {
                drafts.clone()
            } else {
                let free = drafts.iter().zip(&found).filter(|(_, conflict)| conflict.is_none());
                Arc::new(free.map(|(draft, _)| draft.clone()).collect())
            };
            let created = free.len() as u64;
            let insertion = Insertion { drafts: free, notifies: false, reply: None, at: now };
            if created > 0
                && let Inserted::Held(more) = self.store.insert(insertion).await?
            {
                holders.extend(more);
            } else {
                self.metrics.links_created.inc_by(created);
                return Ok(found);
            }
        }
    }

    /// A holder that is an earlier link of the same step lacks the id that the store has given it, and an update needs that.
    async fn read_back_new_holders(&self, mut holders: Vec<&mut Link>) -> Result<()> {
        holders.retain(|holder| holder.id == LinkId::NONE);
        if !holders.is_empty() {
            let keys =
                holders.iter().map(|holder| KeyBuf::new(holder.domain, &holder.code, false).into_bytes()).collect();
            for (holder, stored) in holders.into_iter().zip(self.store.by_keys(keys).await?) {
                stored.into_iter().for_each(|stored| *holder = stored);
            }
        }
        Ok(())
    }
}

fn holders_in(found: &mut [Option<Conflict>]) -> Vec<&mut Link> {
    found.iter_mut().flatten().map(|conflict| &mut *conflict.holder).collect()
}
