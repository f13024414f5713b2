//! Turns on `old_addresses` for the domains that an import moves a site to.

use carom_link::{DomainId, ROOT_CODE, is_old_address};
use carom_model::domains::{DomainInput, Domains};
use carom_model::link::Link;
use carom_model::refusal::Refusal;
use tokio::runtime::Handle;

use super::{ImportRequest, Importer};
use crate::Result;

pub struct OldSites<'a> {
    pub importer: &'a Importer,
    pub request: &'a ImportRequest,
    /// As they were before the import.
    pub domains: &'a Domains,
    pub turned_on: Vec<DomainId>,
}

impl OldSites<'_> {
    /// Sees to it that the link's address will find it, or says why the caller may not have it. This blocks.
    pub fn allow(&mut self, link: &Link) -> Result<Result<(), Refusal>> {
        let (ImportRequest { caller, options }, code) = (self.request, link.code.as_str());
        let is_wanted = is_old_address(code) || caller.is_admin() && (options.site.is_some() || code.ends_with('/'));
        let lacking =
            is_wanted.then(|| self.domains.with_id(link.domain)).flatten().filter(|domain| !domain.old_addresses);
        if !caller.is_admin() && (code == ROOT_CODE || lacking.is_some()) {
            return Ok(Err(Refusal::invalid(
                "code",
                "is the domain's root or has a query, which needs an admin's key",
            )));
        } else if let Some(domain) = lacking.filter(|_| !options.dry_run && !self.turned_on.contains(&link.domain)) {
            let (Importer { domains, audit, fleet, .. }, mut input) = (self.importer, DomainInput::default());
            input.old_addresses = Some(true);
            Handle::current().block_on(async {
                let stored = domains.edit(&domain.host, input).await?;
                audit.note(caller, &caller.owner, "domain_changed", &domain.host).await;
                fleet.receipt(stored.position).await
            })?;
            self.turned_on.push(link.domain);
        }
        Ok(Ok(()))
    }
}
