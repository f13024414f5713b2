//! Making links, one or many: check them, give them codes, and store those that nothing is in the way of.

use std::sync::Arc;

use carom_engines::Clock;
use carom_link::DomainId;
use carom_model::access::Caller;
use carom_model::chains::onward;
use carom_model::claims::{Draft, Resolution, conflicts};
use carom_model::idempotency::IdempotentRequest;
use carom_model::input::LinkInput;
use carom_model::link::Link;
use carom_model::refusal::Refusal;
use carom_store::{Inserted, Insertion, KeyedReply, LinkWrites};

use super::chains::{Chains, Pending};
use super::visit_checks::Passwords;
use crate::Result;
use crate::auth::{Auth, Credentials};
use crate::code_source::CodeSource;
use crate::metrics::Metrics;
use crate::rate::CreateLimits;
use crate::screening::Screen;
use crate::site::Site;

pub struct Creator {
    pub store: Arc<dyn LinkWrites>,
    pub site: Arc<Site>,
    pub codes: Arc<CodeSource>,
    pub screen: Arc<Screen>,
    pub chains: Arc<Chains>,
    pub passwords: Arc<Passwords>,
    pub auth: Arc<Auth>,
    pub limits: Arc<CreateLimits>,
    pub metrics: Arc<Metrics>,
    pub clock: Clock,
}

/// `E` is the caller's kind of error, in which it reports the links that it could not even read.
pub struct CreateRequest<'a, E> {
    pub caller: &'a Caller,
    pub credentials: &'a Credentials,
    /// For the links that name none.
    pub domain: DomainId,
    pub inputs: Vec<Result<LinkInput, E>>,
    pub idempotency: Option<IdempotentRequest>,
}

/// What has become of one link of a request.
pub enum Outcome<'a, E> {
    New(&'a Link),
    /// The owner's existing link to that target.
    Reused(&'a Link),
    Refused(E),
}

pub enum Created<R> {
    /// One result for each link.
    Done(Vec<R>),
    /// The results, as JSON, that the first request with this `Idempotency-Key` got.
    Replayed(String),
}

/// What is to become of one link, given the holders of claims that are known so far.
enum Plan {
    Insert,
    Reuse(Box<Link>),
    Refuse(Refusal),
}

impl Creator {
    /// `present` turns an outcome into its result. Results are stored with the links, for a retry to get.
    pub async fn create<R: serde::Serialize, E: Clone + From<Refusal>>(
        &self,
        request: CreateRequest<'_, E>,
        present: impl Fn(Outcome<'_, E>) -> R,
    ) -> Result<Created<R>> {
        let CreateRequest { caller, credentials, domain, inputs, idempotency } = request;
        // Even a refused request goes to the store if it has a key. A retry must get its first reply although its link's
        // expiry has passed since, or its caller has reached the limit.
        let (count, allowed) = (inputs.len(), self.limits.take(caller, inputs.len()).await);
        let checked = if allowed.is_ok() { self.check(caller, domain, inputs).await? } else { Vec::new() };
        let _writing = self.auth.begin_write(credentials).await?;
        let refusals: Vec<_> = checked.iter().map(|draft| draft.as_ref().err().cloned()).collect();
        let (mut drafts, mut holders) = (checked.into_iter().flatten().collect::<Vec<_>>(), Vec::new());
        self.codes
            .assign(drafts.iter_mut().map(|draft| &mut draft.link).filter(|link| link.has_generated_code()).collect())
            .await?;
        loop {
            let plans = self.plan(&mut drafts, &holders).await?;
            let mut planned = drafts.iter().zip(&plans).map(|(draft, plan)| match plan {
                Plan::Insert => Outcome::New(&draft.link),
                Plan::Reuse(link) => Outcome::Reused(link),
                Plan::Refuse(refusal) => Outcome::Refused(refusal.clone().into()),
            });
            let outcomes =
                refusals.iter().filter_map(|refusal| refusal.clone().map(Outcome::Refused).or_else(|| planned.next()));
            let results: Vec<R> = outcomes.map(&present).collect();

            let to_insert = drafts.iter().zip(&plans).filter(|(_, plan)| matches!(plan, Plan::Insert));
            let new: Vec<_> = to_insert.map(|(draft, _)| draft.clone()).collect();
            // A request that has done nothing may be corrected, and sent again under its key.
            let uses_key = plans.iter().any(|plan| !matches!(plan, Plan::Refuse(_)));
            let reply = idempotency.as_ref().map(|request| KeyedReply {
                owner: caller.owner.clone(),
                key: request.key.clone(),
                to_save: uses_key.then(|| request.to_save(serde_json::to_string(&results).unwrap_or_default())),
            });
            let made = new.len() as u64;
            let has_nothing_to_store = made == 0 && reply.is_none();
            let insertion = Insertion { drafts: Arc::new(new), notifies: true, reply, at: self.clock.now() };
            let inserted = if has_nothing_to_store { Inserted::Stored } else { self.store.insert(insertion).await? };
            match (inserted, &idempotency) {
                (Inserted::Held(more), _) => holders.extend(more),
                (Inserted::KeyUsed(saved), Some(request)) => {
                    let first_results = request.replay(saved, &self.site.domains())?;
                    self.limits.refund(caller, if allowed.is_ok() { count } else { 0 });
                    return Ok(Created::Replayed(first_results));
                }
                _ => {
                    allowed?;
                    self.metrics.links_created.inc_by(made);
                    return Ok(Created::Done(results));
                }
            }
        }
    }

    async fn check<E: From<Refusal>>(
        &self,
        caller: &Caller,
        domain: DomainId,
        inputs: Vec<Result<LinkInput, E>>,
    ) -> Result<Vec<Result<Draft, E>>> {
        let (domains, mut checked) = (self.site.domains(), Vec::with_capacity(inputs.len()));
        for input in inputs {
            let draft = async {
                let mut input = input?;
                self.passwords.hash_into(&mut input).await?;
                Ok(input.draft(caller, domain, &domains, self.clock.now())?)
            };
            checked.push(draft.await);
            tokio::task::consume_budget().await;
        }
        let links: Vec<_> = checked.iter().flatten().map(|draft| &draft.link).collect();
        let refusals = self.screen.check_links(&links).await.unwrap_or_else(|refusal| vec![Some(refusal); links.len()]);
        for (draft, refusal) in checked.iter_mut().filter(|draft| draft.is_ok()).zip(refusals) {
            refusal.into_iter().for_each(|refusal| *draft = Err(refusal.into()));
        }
        // A new link needs no lock, since none leads to an address before it has a link.
        let is_chained = checked.iter().flatten().any(|draft| onward(&draft.link, &domains).next().is_some());
        let mut pending = Pending::default();
        for result in checked.iter_mut().filter(|_| is_chained) {
            let Ok(draft) = result else { continue };
            match self.chains.admit(&draft.link, &mut pending).await? {
                Err(refusal) => *result = Err(refusal.into()),
                // A later link of the batch may lead to this one.
                Ok(()) if !draft.link.has_generated_code() => pending.add(&draft.link),
                Ok(()) => {}
            }
        }
        Ok(checked)
    }

    /// Decides on each draft. One whose generated code is taken gets another.
    async fn plan(&self, drafts: &mut [Draft], holders: &[Link]) -> Result<Vec<Plan>> {
        loop {
            let (found, mut plans, mut need_codes) = (conflicts(drafts, holders), Vec::new(), Vec::new());
            for (draft, conflict) in drafts.iter_mut().zip(found) {
                match conflict.map(|conflict| conflict.resolve(draft)) {
                    None => plans.push(Plan::Insert),
                    Some(Resolution::Reuse(link)) => plans.push(Plan::Reuse(link)),
                    Some(Resolution::Refuse(refusal)) => plans.push(Plan::Refuse(refusal)),
                    Some(Resolution::NewCode) => need_codes.push(&mut draft.link),
                }
            }
            if need_codes.is_empty() {
                return Ok(plans);
            }
            self.codes.assign(need_codes).await?;
        }
    }
}
