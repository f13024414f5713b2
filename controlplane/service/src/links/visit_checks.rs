//! Answers what edges cannot decide: whether a visitor's password is right, and whether a link has a visit left.

use std::collections::BTreeMap;
use std::sync::Arc;

use carom_engines::Clock;
use carom_model::input::LinkInput;
use carom_model::limits::{QUEUE_TIMEOUT, WRONG_PASSWORDS, WRONG_PASSWORDS_PER_LINK};
use carom_model::link::{Link, LinkId, Status};
use carom_model::refusal::Refusal;
use carom_model::visits::{Spending, remembered_since, spend};
use carom_store::{LinkWrites, Put};
use carom_wire::{Ruling, Verdict, VisitCheck};
use futures_util::future::{join_all, try_join_all};
use tokio::time::Instant;

use crate::Result;
use crate::complaints::Reports;
use crate::hashers::Hashers;
use crate::rate::{Rate, Rates};

pub struct VisitChecker {
    pub store: Arc<dyn LinkWrites>,
    pub passwords: Arc<Passwords>,
    pub reports: Arc<Reports>,
    pub clock: Clock,
}

/// The visitors of one request who want to follow one link that has a visit limit.
struct Visitors {
    link: Link,
    /// Their places among the request's checks.
    places: Vec<usize>,
}

impl VisitChecker {
    /// Returns one verdict for each check. The visits that it grants are durably spent.
    pub async fn decide(&self, checks: &[VisitCheck]) -> Result<Vec<Verdict>> {
        let links = self.store.by_keys(checks.iter().map(|check| check.key.to_vec()).collect()).await?;
        let rulings = join_all(checks.iter().zip(&links).map(|(check, link)| self.judge(check, link.as_ref()))).await;
        let mut verdicts: Vec<Verdict> = rulings.iter().map(|&ruling| ruling.into()).collect();
        let mut limited: BTreeMap<LinkId, Visitors> = BTreeMap::new();
        for (place, link) in links.into_iter().enumerate() {
            match link.filter(|_| rulings[place] == Ruling::Granted && checks[place].report.is_none()) {
                Some(link) if link.max_visits.is_some() => {
                    // It stays so unless a visit is spent, or none is left.
                    verdicts[place] = Ruling::Unavailable.into();
                    limited.entry(link.id).or_insert(Visitors { link, places: Vec::new() }).places.push(place);
                }
                Some(link) => verdicts[place].record = link.record().into(),
                None => {}
            }
        }
        let (mut waiting, started) = (limited.into_values().collect::<Vec<_>>(), Instant::now());
        while !waiting.is_empty() && started.elapsed() < QUEUE_TIMEOUT {
            waiting = self.spend_visits(waiting, checks, &mut verdicts).await?;
        }
        Ok(verdicts)
    }

    async fn judge(&self, check: &VisitCheck, link: Option<&Link>) -> Ruling {
        if let Some(reason) = &check.report {
            return self.reports.take(check, link, reason).await;
        }
        match link.map(|link| (link, link.status(self.clock.second()))) {
            Some((link, Status::Active)) => self.passwords.check(link, check).await,
            // This may be a repeat of the check that got the last visit.
            Some((link, Status::Exhausted)) if check.id != 0 => match self.passwords.check(link, check).await {
                Ruling::Granted => Ruling::Granted,
                _ => Ruling::Gone,
            },
            _ => Ruling::Gone,
        }
    }

    /// Sets the visitors' verdicts. Returns those whose link has changed meanwhile, each with the link as it is now.
    async fn spend_visits(
        &self,
        waiting: Vec<Visitors>,
        checks: &[VisitCheck],
        verdicts: &mut [Verdict],
    ) -> Result<Vec<Visitors>> {
        let now = self.clock.now();
        let decide = async |Visitors { link, places }: &Visitors| {
            let ids: Vec<_> = places.iter().map(|&place| checks[place].id).collect();
            let granted_before = self.store.granted_visits(link.id, ids.clone(), remembered_since(now)).await;
            granted_before.map(|granted_before| spend(link.clone(), &ids, granted_before, now))
        };
        let spendings = try_join_all(waiting.iter().map(decide)).await?;
        let grants_any = |spending: &&Spending| spending.granted.contains(&true);
        let changes: Vec<_> = spendings.iter().filter(grants_any).map(|spending| spending.change.clone()).collect();
        let outcomes = if changes.is_empty() { Vec::new() } else { self.store.update(changes).await?.outcomes };

        let (mut outcomes, mut outdated) = (outcomes.into_iter(), Vec::new());
        for (visitors, spending) in waiting.into_iter().zip(&spendings) {
            if grants_any(&spending) && outcomes.next() != Some(Put::Stored) {
                outdated.push(visitors);
                continue;
            }
            for (&place, &is_granted) in visitors.places.iter().zip(&spending.granted) {
                let granted = || Verdict { record: spending.record.clone().into(), ..Ruling::Granted.into() };
                verdicts[place] = if is_granted { granted() } else { Ruling::Gone.into() };
            }
        }
        if outdated.is_empty() {
            return Ok(outdated);
        }
        let current = self.store.by_ids(outdated.iter().map(|visitors| visitors.link.id).collect()).await?;
        // Passwords were checked against the link as it was, so the visitors of one whose password has changed must ask again.
        let again = |(visitors, link): (Visitors, Link)| {
            (visitors.link.password_hash == link.password_hash).then_some(Visitors { link, ..visitors })
        };
        Ok(outdated.into_iter().zip(current).filter_map(again).collect())
    }
}

/// Hashes links' passwords, and checks those that visitors type.
pub struct Passwords {
    hashers: Arc<Hashers>,
    /// By link and client.
    attempts: Rate<(LinkId, u64)>,
    attempts_by_link: Rate<LinkId>,
}

impl Passwords {
    pub fn new(hashers: Arc<Hashers>, rates: &Rates) -> Self {
        Self {
            hashers,
            attempts: rates.per_minute("passwords", WRONG_PASSWORDS),
            attempts_by_link: rates.per_minute("passwords-of-link", WRONG_PASSWORDS_PER_LINK),
        }
    }

    /// Gives the input the hash of the password that it sets, if it sets one.
    pub(crate) async fn hash_into(&self, input: &mut LinkInput) -> Result<(), Refusal> {
        let Some(password) = input.password_to_hash()?.map(String::from) else { return Ok(()) };
        self.hashers.hash(password).await.map(|hash| input.set_password_hash(hash))
    }

    /// An attempt is charged first and refunded if it is right, so that many at once get no further than one by one.
    async fn check(&self, link: &Link, check: &VisitCheck) -> Ruling {
        let Some(hash) = link.password_hash.clone() else { return Ruling::Granted };
        // The edge has yet to hear that the link has a password.
        let Some(password) = check.password.clone() else { return Ruling::Unavailable };
        let attempt = (link.id, check.client);
        if self.attempts.take(attempt, 1.0).await.is_err() {
            return Ruling::TooManyAttempts;
        } else if self.attempts_by_link.take(link.id, 1.0).await.is_err() {
            self.attempts.charge(attempt, -1.0);
            return Ruling::TooManyAttempts;
        }
        let is_right = self.hashers.verify(password, hash).await.ok();
        if is_right != Some(false) {
            self.attempts.charge(attempt, -1.0);
            self.attempts_by_link.charge(link.id, -1.0);
        }
        is_right.map_or(Ruling::Unavailable, |is_right| if is_right { Ruling::Granted } else { Ruling::WrongPassword })
    }
}
