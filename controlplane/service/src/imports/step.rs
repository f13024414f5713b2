//! Stores one step of an import: up to [`carom_model::limits::IMPORT_STEP`] links, in one commit.

use std::sync::Arc;

use carom_link::KeyBuf;
use carom_model::claims::{Claim, Conflict, Draft, conflicts};
use carom_model::link::{Link, LinkId, Source};
use carom_model::refusal::Refusal;
use carom_store::{Inserted, Insertion};

use super::Importer;
use crate::Result;

/// What has become of one link of a step.
pub(super) enum Outcome {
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
    /// Returns one outcome for each link, in their order. A dry run writes nothing.
    pub(super) async fn write_step(self: Arc<Self>, links: Vec<Link>, is_dry_run: bool) -> Result<Vec<Outcome>> {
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
            let codes = self.allocator.codes(need_codes.len()).await?;
            for (&at, code) in need_codes.iter().zip(codes) {
                Arc::make_mut(drafts)[at].link.code = code;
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
