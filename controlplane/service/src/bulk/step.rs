//! Applies a bulk change to one page of links, in one commit unless some of them change meanwhile.

use carom_model::access::Caller;
use carom_model::bulk::{BulkEdit, Tally};
use carom_model::chains::is_extended;
use carom_model::change::Change;
use carom_model::edit::needs_screening;
use carom_model::link::{Link, LinkId};
use carom_model::list::Filter;
use carom_model::refusal::Refusal;
use carom_store::Put;
use jiff::Timestamp;

use crate::Result;
use crate::links::{Editor, Pending};
use crate::lock::Held;

pub struct Step<'a> {
    pub editor: &'a Editor,
    pub edit: &'a BulkEdit,
    pub filter: &'a Filter,
    pub caller: &'a Caller,
    pub began_at: Timestamp,
    pub is_dry_run: bool,
}

/// A link that the change would change.
struct Revised {
    old: Link,
    new: Link,
    /// `old` has been filled in from the archive.
    is_archived: bool,
}

impl Step<'_> {
    pub async fn take(&self, mut links: Vec<Link>, tally: &mut Tally) -> Result<()> {
        tally.matched += links.len() as u64;
        loop {
            let revised = self.screen(self.revise(links, tally).await?, tally).await?;
            let (revised, _lock) = self.follow_chains(revised, tally).await?;
            if self.is_dry_run {
                let domains = self.editor.reader.site.domains();
                revised.iter().for_each(|Revised { old, new, .. }| tally.preview(old, new, &domains));
                return Ok(());
            }
            let again = self.store(revised, tally).await?;
            if again.is_empty() {
                return Ok(());
            }
            links = self.editor.store.by_ids(again.clone()).await?;
            links.retain(|link| self.filter.takes(link));
            tally.skipped += (again.len() - links.len()) as u64;
        }
    }

    async fn revise(&self, mut links: Vec<Link>, tally: &mut Tally) -> Result<Vec<Revised>> {
        let needs_targets = !self.edit.edit.only_stops();
        let archived: Vec<_> = links.iter().map(|link| needs_targets && link.is_archived()).collect();
        if archived.contains(&true) {
            self.editor.reader.archive.fill_in(&mut links.iter_mut().collect::<Vec<_>>()).await?;
        }
        let (domains, mut revised) = (self.editor.reader.site.domains(), Vec::with_capacity(links.len()));
        for (old, is_archived) in links.into_iter().zip(archived) {
            match self.edit.apply(&old, self.caller, &domains, self.began_at) {
                _ if is_archived && old.is_archived() => {
                    tally.refuse(&old, &Refusal::unavailable("it is damaged in the archive"), &domains)
                }
                Ok(new) if new == old => tally.skip(),
                Ok(new) => revised.push(Revised { old, new, is_archived }),
                Err(cause) => tally.refuse(&old, &cause, &domains),
            }
            tokio::task::consume_budget().await;
        }
        Ok(revised)
    }

    /// Returns those that pass.
    async fn screen(&self, revised: Vec<Revised>, tally: &mut Tally) -> Result<Vec<Revised>> {
        let needs_it = |Revised { old, new, .. }: &Revised| new.urls().any(|url| needs_screening(url, old, new));
        let (doubtful, mut passed): (Vec<_>, Vec<_>) = revised.into_iter().partition(needs_it);
        let refusals = self.editor.screen.check_links(&doubtful.iter().map(|one| &one.new).collect::<Vec<_>>()).await?;
        for (one, refusal) in doubtful.into_iter().zip(refusals) {
            match refusal {
                Some(cause) => tally.refuse(&one.old, &cause, &self.editor.reader.site.domains()),
                None => passed.push(one),
            }
        }
        Ok(passed)
    }

    /// Returns those whose chains end elsewhere, and the lock if any has one.
    async fn follow_chains(&self, revised: Vec<Revised>, tally: &mut Tally) -> Result<(Vec<Revised>, Option<Held>)> {
        let (chains, domains) = (&self.editor.chains, self.editor.reader.site.domains());
        let (chained, mut passed): (Vec<_>, Vec<_>) =
            revised.into_iter().partition(|one| is_extended(&one.old, &one.new, &domains));
        let lock = if chained.is_empty() || self.is_dry_run { None } else { Some(chains.lock.take().await?) };
        let mut pending = Pending::default();
        for one in chained {
            match chains.admit(&one.new, &mut pending).await? {
                Ok(()) => passed.push(one),
                Err(cause) => tally.refuse(&one.old, &cause, &domains),
            }
        }
        Ok((passed, lock))
    }

    /// Returns the links that must be read again: those that had changed, and those that it has recalled from the archive.
    async fn store(&self, revised: Vec<Revised>, tally: &mut Tally) -> Result<Vec<LinkId>> {
        let Editor { store, reader, passed_links, clock, .. } = self.editor;
        let (mut again, mut changes, now) = (Vec::new(), Vec::with_capacity(revised.len()), clock.now());
        for Revised { old, new, is_archived } in revised {
            if is_archived {
                again.push(old.id);
                continue;
            } else if new.owner != old.owner {
                passed_links.note(&old).await?;
            }
            changes.push(Change::revise(old, new, self.caller.author(), now));
            tokio::task::consume_budget().await;
        }
        if !again.is_empty() {
            reader.archive.recall(store.by_ids(again.clone()).await?.iter_mut().collect()).await?;
        }
        let ids: Vec<_> = changes.iter().map(|change| change.old.id).collect();
        let outcomes = if changes.is_empty() { Vec::new() } else { store.update(changes).await?.outcomes };
        for (id, outcome) in ids.into_iter().zip(outcomes) {
            if outcome == Put::Stored { tally.changed += 1 } else { again.push(id) }
        }
        Ok(again)
    }
}
