//! Follows a link through the other short links that it leads to, and refuses a chain that does not end elsewhere.

use std::collections::HashMap;
use std::sync::Arc;

use carom_link::{DomainId, KeyBuf};
use carom_model::chains::{Candidate, onward, passed_on};
use carom_model::domains::Domains;
use carom_model::limits::{CHAIN_LINKS, CHAINED_LINKS, LINKS_CHECKED_FOR_LOOPS, SCAN_LINKS};
use carom_model::link::{Link, LinkId};
use carom_model::list::{Index, Scan};
use carom_model::refusal::Refusal;
use carom_wire::Domain;
use url::Url;

use super::LinkReader;
use crate::Result;
use crate::lock::StoreLock;

pub struct Chains {
    pub reader: Arc<LinkReader>,
    /// Held from checking a change until it is stored. Two changes that are each harmless could close a loop together.
    pub lock: StoreLock,
}

/// Links that are about to be stored, by their keys. Any of them may yet be refused, so a chain must hold up both with
/// them and without.
#[derive(Default)]
pub struct Pending(HashMap<KeyBuf, Link>);

impl Pending {
    pub fn add(&mut self, link: &Link) {
        self.0.insert(link.key(), link.clone());
    }

    fn get(&self, key: &KeyBuf) -> Option<&Link> {
        self.0.get(key).or_else(|| self.0.get(&key.as_key().folded()))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    Loop,
    TooLong,
    /// It ends at a short address that is no link.
    DeadEnd,
}

impl Fault {
    pub fn refusal(self, field: &str) -> Refusal {
        let cause = match self {
            Self::Loop => "leads back here through this shortener's own links, which would loop".into(),
            Self::TooLong => {
                format!("leads through over {CHAIN_LINKS} more short links, or reaches over {CHAINED_LINKS}")
            }
            Self::DeadEnd => "points at this shortener itself, where no link has that address, so it could loop".into(),
        };
        Refusal::invalid(field, cause)
    }
}

impl Chains {
    /// Returns the link's first fault and its field. A dead end counts only if there is no other, and only at the link's
    /// own addresses.
    pub(crate) async fn fault(&self, link: &Link, pending: &Pending) -> Result<Option<(Fault, String)>> {
        self.fault_among(&self.reader.site.domains(), link, pending).await
    }

    /// Returns one of the domain's newest links that would loop, if the domains were to become these.
    pub(crate) async fn looping_link(&self, domains: &Domains, domain: DomainId) -> Result<Option<Link>> {
        let index = if domain == DomainId::DEFAULT { Index::All } else { Index::Domain(domain) };
        let mut scan = Scan::newest(index, LinkId::END, SCAN_LINKS);
        for _ in 0..LINKS_CHECKED_FOR_LOOPS / SCAN_LINKS {
            let page = self.reader.store.scan(scan.clone()).await?;
            let Some(last) = page.last() else { break };
            scan.before = last.id;
            for link in page.into_iter().filter(|link| link.domain == domain && !link.revoked) {
                if let Some((Fault::Loop, _)) = self.fault_among(domains, &link, &Pending::default()).await? {
                    return Ok(Some(link));
                }
            }
        }
        Ok(None)
    }

    async fn fault_among(&self, domains: &Domains, link: &Link, pending: &Pending) -> Result<Option<(Fault, String)>> {
        let mut itself = Pending::default();
        let mut ahead: Vec<_> = onward(link, domains).map(|(field, url)| (field, url.to_owned(), Vec::new())).collect();
        if !ahead.is_empty() {
            itself.add(link);
        }
        let (mut dead_end, mut followed) = (None, 0);
        while let Some((field, target, passed)) = ahead.pop() {
            let Some((domain, url)) = domains.locate(&target) else { continue };
            followed += 1;
            if passed.len() >= CHAIN_LINKS || followed > CHAINED_LINKS {
                return Ok(Some((Fault::TooLong, field)));
            }
            let found = self.links_at(domain, &url, &[&itself, pending]).await?;
            dead_end = dead_end.or((found.is_empty() && passed.is_empty()).then_some((Fault::DeadEnd, field.clone())));
            for (next, rest) in found {
                if next.key() == link.key() || passed.contains(&next.key()) {
                    return Ok(Some((Fault::Loop, field)));
                }
                let passed = [&passed[..], &[next.key()]].concat();
                // With the rest of a path, a target beside the base path may come to lie beneath it.
                let targets = next.destinations().chain(next.extras.expired_url.as_deref());
                let targets = targets.map(|target| passed_on(&next, target, rest.as_deref(), url.query()));
                ahead.extend(targets.map(|target| (field.clone(), target, passed.clone())));
            }
        }
        Ok(dead_end)
    }

    /// Refuses a link with any fault, and otherwise adds it to `pending` if it is part of a chain.
    pub(crate) async fn admit(&self, link: &Link, pending: &mut Pending) -> Result<Result<(), Refusal>> {
        if onward(link, &self.reader.site.domains()).next().is_none() {
            return Ok(Ok(()));
        }
        Ok(match self.fault(link, pending).await? {
            Some((fault, field)) => Err(fault.refusal(&field)),
            None => {
                pending.add(link);
                Ok(())
            }
        })
    }

    /// The stored link that an address finds, last, after the pending ones that would come before it. Each has the rest of
    /// the path that it passes on.
    pub(super) async fn links_at(
        &self,
        domain: &Domain,
        url: &Url,
        pending: &[&Pending],
    ) -> Result<Vec<(Link, Option<String>)>> {
        let candidates = Candidate::all_of(domain, url);
        let keys = candidates.iter().map(|candidate| candidate.key.clone().into_bytes()).collect();
        let mut found = Vec::new();
        for (candidate, stored) in candidates.iter().zip(self.reader.store.by_keys(keys).await?) {
            let new = pending.iter().filter_map(|pending| pending.get(&candidate.key));
            found.extend(
                new.filter(|link| candidate.applies_to(link)).map(|link| (link.clone(), candidate.rest.clone())),
            );
            if let Some(mut link) = stored.filter(|link| candidate.applies_to(link)) {
                self.reader.archive.read(vec![&mut link]).await?;
                found.push((link, candidate.rest.clone()));
                break;
            }
        }
        Ok(found)
    }
}
