//! Puts a file's links into the store. One part is converted while the part before it is being stored.

use std::collections::HashMap;
use std::fs::File;
use std::sync::Arc;

use carom_link::DomainId;
use jiff::Timestamp;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use super::convert::Converter;
use super::export::portable;
use super::record::{Field, Record};
use super::staging::{Rejects, Staging};
use super::survey::{Hosts, Survey};
use super::{Emit, Event, ImportError, ImportOptions, Tally};
use crate::control::App;
use crate::domains;
use crate::http::Problem;
use crate::keys::{Caller, Role};
use crate::limits::{BATCH_LINKS, DOMAINS, IMPORT_STEP, MEMBER_WORKBOOK_BYTES, PAGE_BYTES};
use crate::links::{Link, Source, generate_codes};

/// A dry run's domains that do not exist yet have numbers from here on.
const IMAGINED: u32 = 1 << 30;

type Stored = Result<(Arc<Vec<Link>>, Vec<Fate>), Problem>;

enum Fate {
    New,
    Refused(String),
    /// This link has its code, or stands above it.
    Met(Box<Link>),
}

struct Load<'a> {
    app: &'a App,
    caller: &'a Caller,
    options: &'a ImportOptions,
    converter: &'a Converter,
    rejects: Rejects,
    hosts: HashMap<DomainId, &'a str>,
    emit: &'a mut Emit<'a>,
    gathered: (Vec<Record>, Vec<Link>),
    gathered_bytes: usize,
    storing: Option<(Vec<Record>, JoinHandle<Stored>)>,
    tally: Tally,
    total: u64,
    outdated: u64,
    listed: u64,
}

/// This blocks.
pub fn load(
    app: &App,
    caller: &Caller,
    file: &File,
    options: &ImportOptions,
    emit: &mut Emit<'_>,
) -> Result<Tally, Problem> {
    let (mut staging, runtime, targets) =
        (Staging::new(&app.directory, options.dry_run), Handle::current(), app.site.current().target_rules.clone());
    if caller.role != Role::Admin {
        super::formats::check_unpacked_size(file, MEMBER_WORKBOOK_BYTES)?;
    }
    let (survey, mut converter) =
        Survey::take(file, options, targets, emit, |record, created| staging.add(&record, created))?;
    converter.owner = options.owner.clone().unwrap_or(caller.owner.clone());
    converter.takes_owners &= caller.role == Role::Admin;
    if caller.role != Role::Admin && survey.rows > BATCH_LINKS as u64 {
        return Err(Problem::invalid(
            "file",
            format_args!("has more than {BATCH_LINKS} rows, which needs an admin's key and --owner"),
        ));
    }
    let registered: Vec<_> = app.site.domains().into_iter().map(|domain| app.site.host_of(domain)).collect();
    let hosts = survey.settle_hosts(&registered, options, emit)?;
    let allowance = if options.dry_run { 0 } else { survey.rows };
    app.limits.allow_creating(caller, allowance as usize)?;
    let mut charge = Charge { app, caller, unused: allowance };
    let domains = runtime.block_on(find_domains(app, &hosts, options.dry_run))?;
    converter.targets = app.site.current().target_rules.clone();
    for text in hosts.new.iter().map(|host| {
        format!("{host} {} a domain. Point it at the edges.", if options.dry_run { "would become" } else { "is now" })
    }) {
        emit(Event::Note { text }).map_err(ImportError::from)?;
    }

    let _busy = app.publisher.hold_back();
    let domain_of = |record: &Record| &domains[record.get(Field::Domain).unwrap_or_default()];
    let mut load = Load {
        app,
        caller,
        options,
        converter: &converter,
        rejects: Rejects::new(&app.directory),
        hosts: domains.values().map(|(id, host)| (*id, host.as_str())).collect(),
        emit: &mut |event| emit(event),
        gathered: Default::default(),
        gathered_bytes: 0,
        storing: None,
        tally: Tally { format: survey.format.into(), dry_run: options.dry_run, ..Tally::default() },
        total: survey.rows,
        outdated: 0,
        listed: 0,
    };
    let gathered =
        staging.each_row(&converter, |record| &domain_of(record).1, |record| load.gather(domain_of(&record).0, record));
    // The step that is being stored may go in, whatever has failed.
    charge.unused =
        allowance.saturating_sub(load.tally.created + load.storing.as_ref().map_or(0, |step| step.0.len() as u64));
    let mut tally = gathered.and_then(|()| load.finish())?;
    charge.unused = allowance.saturating_sub(tally.created);
    if tally.updated > 0 && !options.dry_run {
        tally.pending_edges = runtime.block_on(async { app.fleet.receipt(app.store.log().await?.head).await })?.pending;
    }
    Ok(tally)
}

/// Gives back what an import has not used of its caller's rate, however it ends.
struct Charge<'a> {
    app: &'a App,
    caller: &'a Caller,
    unused: u64,
}

impl Drop for Charge<'_> {
    fn drop(&mut self) {
        self.app.limits.settle_creating(self.caller, -(self.unused as f64));
    }
}

/// For each of the file's hosts, its domain's number and host.
async fn find_domains(app: &App, hosts: &Hosts, dry_run: bool) -> Result<HashMap<String, (DomainId, String)>, Problem> {
    hosts.new.iter().try_for_each(|host| {
        domains::check_host(app, host).map(drop).map_err(|problem| Problem::invalid(host, problem.detail))
    })?;
    if app.site.domains().len() + hosts.new.len() > DOMAINS {
        return Err(Problem::conflict(format!(
            "its {} new hosts would make more than {DOMAINS} domains",
            hosts.new.len()
        )));
    }
    for host in hosts.new.iter().filter(|_| !dry_run) {
        domains::add_plain(app, host).await?;
    }
    let find = |(host, domain): (&String, &String)| {
        let found = match (IMAGINED..).zip(&hosts.new).find(|(_, new)| *new == domain && dry_run) {
            Some((id, _)) => (DomainId(id), domain.clone()),
            None => app
                .site
                .domain(Some(domain.as_str()).filter(|host| !host.is_empty()))
                .map(|id| (id, app.site.host_of(id)))?,
        };
        Ok((host.clone(), found))
    };
    hosts.domains.iter().map(find).collect()
}

impl Load<'_> {
    fn gather(&mut self, domain: DomainId, record: Record) -> Result<(), ImportError> {
        match self.converter.link(&record, domain) {
            Ok(link) => {
                self.gathered_bytes += link.urls().map(str::len).sum::<usize>();
                self.gathered.0.push(record);
                self.gathered.1.push(link);
            }
            Err(cause) => self.reject(&record, &cause)?,
        }
        if self.gathered.0.len() >= IMPORT_STEP || self.gathered_bytes >= PAGE_BYTES {
            self.hand_over()
        } else {
            Ok(())
        }
    }

    fn hand_over(&mut self) -> Result<(), ImportError> {
        let ((records, links), runtime) = (
            std::mem::replace(&mut self.gathered, (Vec::with_capacity(IMPORT_STEP), Vec::with_capacity(IMPORT_STEP))),
            Handle::current(),
        );
        self.gathered_bytes = 0;
        let stopped = |cause: String| {
            ImportError::Failed(format!("{cause}; what has been imported stays, and it is safe to run this again"))
        };
        let before = self.storing.take().map(|(records, storing)| (records, runtime.block_on(storing)));
        if !records.is_empty() {
            self.storing = Some((records, runtime.spawn(store(self.app.clone(), links, self.options.dry_run))));
        }
        let Some((records, stored)) = before else { return Ok(()) };
        let (links, fates) =
            stored.map_err(|error| stopped(error.to_string()))?.map_err(|problem| stopped(problem.detail))?;
        let mut changes = Vec::new();
        for ((record, link), fate) in records.iter().zip(links.iter()).zip(fates) {
            match fate {
                Fate::New => {
                    self.tally.created += 1;
                    self.list(link)?;
                }
                Fate::Refused(cause) => self.reject(record, &cause)?,
                Fate::Met(old) => changes.extend(self.meet(record, link, *old)?.map(|changed| (record, changed))),
            }
        }
        let changed: Vec<Link> = changes.iter().map(|(_, link)| link.clone()).collect();
        let replaced = match self.options.dry_run || changed.is_empty() {
            true => vec![true; changed.len()],
            false => runtime
                .block_on(self.app.store.replace_all(changed, self.caller.owner.clone()))
                .map_err(|error| stopped(error.to_string()))?,
        };
        for ((record, _), is_replaced) in changes.into_iter().zip(replaced) {
            if is_replaced {
                self.tally.updated += 1
            } else {
                self.reject(record, "code: the link was being edited; import the row again")?
            }
        }
        let Tally { created, updated, unchanged, rejected, .. } = self.tally;
        Ok((self.emit)(Event::Progress { done: created + updated + unchanged + rejected, total: Some(self.total) })?)
    }

    /// Gives the next version of `old`, if there is to be one.
    fn meet(&mut self, record: &Record, link: &Link, old: Link) -> Result<Option<Link>, ImportError> {
        let mut new = Link { version: old.version + 1, ..old.clone() };
        let is_same = link.source == Source::List && old.url == link.url
            || old.code == link.code
            || old.ignore_case && link.ignore_case && old.key() == link.key();
        let may_update = self.options.update
            && (old.source != Source::Api
                || record.has(Field::ImportedClicks) && old.created_at == link.created_at
                || old.url == link.url);
        let conflict = match self.converter.apply(record, &mut new) {
            _ if !is_same && self.caller.sees(&old.owner) => format!("code: conflicts with the link '{}'", old.code),
            _ if !is_same || old.owner != link.owner => "code: conflicts with a link of another owner".into(),
            Err(cause) => cause,
            Ok(()) if new == (Link { version: new.version, ..old.clone() }) || !may_update && old.url == link.url => {
                self.outdated += u64::from(new != Link { version: new.version, ..old.clone() });
                self.tally.unchanged += 1;
                return self.list(&old).map(|()| None);
            }
            Ok(()) if old.block_reason.is_some() && self.caller.role != Role::Admin => {
                "code: the link is blocked, and only an admin can change it".into()
            }
            Ok(()) if may_update => return self.list(&new).map(|()| Some(new)),
            Ok(()) if old.source == Source::Api => {
                format!("code: conflicts with a link that was made here, to {:.200}", old.url)
            }
            Ok(()) => format!(
                "code: conflicts with an earlier import, which leads to {:.200}; --update changes that",
                old.url
            ),
        };
        self.reject(record, &conflict).map(|()| None)
    }

    fn list(&mut self, link: &Link) -> Result<(), ImportError> {
        if self.options.list.map_or(link.source == Source::List && !self.options.dry_run, |most| self.listed < most) {
            self.listed += 1;
            let mut shown = portable(link, self.hosts.get(&link.domain).copied(), link.imported_clicks);
            if !self.options.dry_run {
                shown.insert("short_url".into(), self.app.site.short_url(link.domain, link.code.as_str()).into());
            }
            (self.emit)(Event::Link { link: shown })?;
        }
        Ok(())
    }

    fn reject(&mut self, record: &Record, cause: &str) -> Result<(), ImportError> {
        self.tally.rejected += 1;
        self.rejects.add(record, cause)
    }

    fn finish(mut self) -> Result<Tally, ImportError> {
        self.hand_over()?;
        self.hand_over()?;
        if self.outdated > 0 {
            (self.emit)(Event::Note {
                text: format!(
                    "Of the unchanged links, {} have other clicks, titles or settings in the file. --update brings those across.",
                    self.outdated
                ),
            })?;
        }
        self.rejects.tell(self.emit)?;
        Ok(self.tally)
    }
}

async fn store(app: App, mut links: Vec<Link>, dry_run: bool) -> Stored {
    if app.stop.is_cancelled() {
        return Err(Problem::unavailable("the server is stopping"));
    }
    let refusals = app.screen.check_links(&links.iter().collect::<Vec<_>>()).await?;
    if !dry_run {
        let mut codes = generate_codes(&app, links.iter().filter(|link| link.source == Source::List).count()).await?;
        let now = Timestamp::now().as_second();
        for link in &mut links {
            link.created_at = if link.created_at == 0 { now } else { link.created_at };
            codes.pop_if(|_| link.source == Source::List).into_iter().for_each(|code| link.code = code);
        }
    }
    let links = Arc::new(links);
    let passed = refusals.iter().any(Option::is_some).then(|| {
        Arc::new(links.iter().zip(&refusals).filter(|pair| pair.1.is_none()).map(|pair| pair.0.clone()).collect())
    });
    let mut met = app.store.import(passed.unwrap_or(links.clone()), dry_run).await?;
    let rivals = met.iter_mut().flatten().map(|rival| &mut **rival).collect();
    if dry_run {
        app.archive.read(rivals).await?
    } else {
        app.archive.recall(rivals).await?
    }
    let mut met = met.into_iter();
    let fate = |refusal: Option<Problem>| match refusal {
        Some(problem) => Fate::Refused(problem.detail),
        None => met.next().flatten().map_or(Fate::New, Fate::Met),
    };
    let fates: Vec<_> = refusals.into_iter().map(fate).collect();
    app.metrics.links_created.inc_by(fates.iter().filter(|fate| matches!(fate, Fate::New) && !dry_run).count() as u64);
    Ok((links, fates))
}
