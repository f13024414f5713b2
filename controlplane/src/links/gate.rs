//! Decides what edges cannot: whether a password is right, and whether a link has a visit left.

use std::collections::BTreeMap;
use std::sync::Arc;

use argon2::Argon2;
use argon2::password_hash::phc::PasswordHash;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use carom_wire::{Ruling, Verdict, VisitCheck};
use futures_util::future::join_all;
use jiff::Timestamp;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::{Link, Status};
use crate::abuse::{self, Rate};
use crate::control::App;
use crate::http::Problem;
use crate::limits::{HASHERS, QUEUE_TIMEOUT, WRONG_PASSWORDS, WRONG_PASSWORDS_PER_LINK};
use crate::store::{Grants, Result, VisitRequest};

pub struct Gatekeeper {
    hashers: Arc<Semaphore>,
    /// By link and client, and by link.
    attempts: Rate<(i64, u64)>,
    all_attempts: Rate<i64>,
    /// The ids of the petitions that have filed a report in the last minute.
    filed_reports: Rate<u64>,
}

impl Default for Gatekeeper {
    fn default() -> Self {
        Self {
            hashers: Arc::new(Semaphore::new(HASHERS)),
            attempts: Rate::per_minute(WRONG_PASSWORDS),
            all_attempts: Rate::per_minute(WRONG_PASSWORDS_PER_LINK),
            filed_reports: Rate::per_minute(1),
        }
    }
}

impl Gatekeeper {
    pub async fn hash(&self, password: String) -> std::result::Result<String, Problem> {
        let hashed = self.in_turn(move || Some(Argon2::default().hash_password(password.as_bytes()).ok()?.to_string()));
        hashed.await.flatten().ok_or_else(|| Problem::unavailable("password: too many are being hashed"))
    }

    /// An attempt is paid for first and refunded if it is right, so that many at once get no further than one by one.
    async fn check(&self, link: &Link, petition: &VisitCheck) -> Ruling {
        let Some(hash) = link.password_hash.clone() else { return Ruling::Granted };
        // The edge has yet to hear of the password.
        let Some(password) = petition.password.clone() else { return Ruling::Unavailable };
        let attempt = (link.id, petition.client);
        if self.attempts.take(attempt, 1.0).is_err() {
            return Ruling::TooManyAttempts;
        } else if self.all_attempts.take(link.id, 1.0).is_err() {
            self.attempts.charge(attempt, -1.0);
            return Ruling::TooManyAttempts;
        }
        let verify = move || {
            PasswordHash::new(&hash)
                .is_ok_and(|hash| Argon2::default().verify_password(password.as_bytes(), &hash).is_ok())
        };
        let is_right = self.in_turn(verify).await;
        if is_right != Some(false) {
            self.attempts.charge(attempt, -1.0);
            self.all_attempts.charge(link.id, -1.0);
        }
        is_right.map_or(Ruling::Unavailable, |is_right| if is_right { Ruling::Granted } else { Ruling::WrongPassword })
    }

    async fn in_turn<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
        let turn = timeout(QUEUE_TIMEOUT, self.hashers.clone().acquire_owned()).await.ok()?;
        tokio::task::spawn_blocking(move || (work(), turn).0).await.ok()
    }
}

/// Whether checking a password against a hash from elsewhere takes no more than a few times as much as against our own.
pub fn is_affordable_hash(hash: &str) -> bool {
    let costs = PasswordHash::new(hash)
        .ok()
        .filter(|hash| hash.algorithm.as_str().starts_with("argon2") && hash.hash.is_some())
        .and_then(|hash| argon2::Params::try_from(&hash).ok());
    costs.is_some_and(|costs| costs.m_cost() <= 64 << 10 && costs.t_cost() <= 4)
}

/// One verdict for each petition. The visits that are granted are durably spent.
pub async fn decide_petitions(app: &App, petitions: &[VisitCheck]) -> Result<Vec<Verdict>> {
    let links = app.store.links_by_key(petitions.iter().map(|petition| petition.key.to_vec()).collect()).await?;
    let now = Timestamp::now().as_second();
    let rulings =
        join_all(petitions.iter().zip(&links).map(|(petition, link)| judge(app, petition, link.as_ref(), now))).await;
    let mut verdicts: Vec<Verdict> = rulings.iter().map(|&ruling| ruling.into()).collect();

    let mut visitors: BTreeMap<i64, (&Link, Vec<usize>)> = BTreeMap::new();
    for (index, link) in links.iter().enumerate() {
        match link.as_ref().filter(|_| rulings[index] == Ruling::Granted && petitions[index].report.is_none()) {
            Some(link) if link.max_visits.is_some() => {
                visitors.entry(link.id).or_insert((link, Vec::new())).1.push(index)
            }
            Some(link) => verdicts[index].record = link.record().into(),
            None => {}
        }
    }
    if !visitors.is_empty() {
        let request = |(link, indices): &(&Link, Vec<usize>)| VisitRequest {
            link: (*link).clone(),
            ids: indices.iter().map(|&index| petitions[index].id).collect(),
        };
        let spent = app.store.spend_visits(visitors.values().map(request).collect(), now).await?;
        for ((_, indices), grants) in visitors.values().zip(spent) {
            for (place, &index) in indices.iter().enumerate() {
                verdicts[index] = match &grants {
                    Some(Grants { granted, record }) if granted[place] => {
                        Verdict { record: record.clone().into(), ..Ruling::Granted.into() }
                    }
                    Some(_) => Ruling::Gone.into(),
                    None => Ruling::Unavailable.into(),
                };
            }
        }
    }
    Ok(verdicts)
}

async fn judge(app: &App, petition: &VisitCheck, link: Option<&Link>, now: i64) -> Ruling {
    if let Some(reason) = &petition.report {
        return take_report_once(app, petition, link, reason).await;
    }
    match link.map(|link| (link, link.status(now))) {
        Some((link, Status::Active)) => app.gatekeeper.check(link, petition).await,
        // This may be a repeat of the petition that got the last visit.
        Some((link, Status::Exhausted)) if petition.id != 0 => match app.gatekeeper.check(link, petition).await {
            Ruling::Granted => Ruling::Granted,
            _ => Ruling::Gone,
        },
        _ => Ruling::Gone,
    }
}

async fn take_report_once(app: &App, petition: &VisitCheck, link: Option<&Link>, reason: &str) -> Ruling {
    let filed = &app.gatekeeper.filed_reports;
    if petition.id != 0 && filed.take(petition.id, 1.0).is_err() {
        return Ruling::Granted;
    }
    let ruling = abuse::take_report(app, link, reason, petition.client).await;
    if ruling != Ruling::Granted {
        filed.charge(petition.id, -1.0);
    }
    ruling
}
