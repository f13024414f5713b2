//! Sends visit checks to the control plane, which alone can spend a link's limited visits, check a password or store a
//! report. A request waits until its check has a verdict.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use carom_link::Agent;
use carom_wire::{MAX_VISIT_CHECKS, Ruling, Verdict, VisitCheck, VisitChecks, VisitorKey};
use fastrand::Rng;
use parking_lot::{Condvar, Mutex};

use crate::clock::Uptime;
use crate::decide::LinkVerdict;
use crate::limits::{FORMS_PER_REQUEST, VISIT_CHECK_TIMEOUT, WAITING_FORMS, WAITING_VISITS};
use crate::links::{Links, VisitorOfLink};
use crate::notifier::Notifier;
use crate::uplink::Uplink;
use crate::worker::Signal;

/// A visit check that a request is waiting for.
pub struct PendingCheck {
    check: VisitCheck,
    address: IpAddr,
    /// Kept so that no visit is spent on a chat app's preview.
    user_agent: Vec<u8>,
    opened: Uptime,
    verdict: OnceLock<Verdict>,
}

impl PendingCheck {
    /// `check.id` is the token of the form that was posted, or zero.
    pub fn new(check: VisitCheck, address: IpAddr, user_agent: &[u8]) -> Self {
        Self { check, address, user_agent: user_agent.to_vec(), opened: Uptime::read(), verdict: OnceLock::new() }
    }

    /// Returns `None` while the check waits for its answer.
    pub fn verdict(&self) -> Option<LinkVerdict<'_>> {
        Some(LinkVerdict { key: &self.check.key, verdict: self.verdict.get()? })
    }

    pub fn set_verdict(&self, verdict: impl Into<Verdict>) {
        let _ = self.verdict.set(verdict.into());
    }

    fn visitor(&self) -> VisitorOfLink {
        VisitorOfLink::new(&self.check.key, self.address, &self.user_agent)
    }

    fn kind(&self) -> CheckKind {
        if self.check.password.is_some() || self.check.report.is_some() { CheckKind::Form } else { CheckKind::Visit }
    }
}

/// Each kind has a queue and a thread of its own, so that slow password checks delay no other visit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CheckKind {
    /// A visit to a link that has a visit limit and no password.
    Visit,
    /// A form with a password or an abuse report.
    Form,
}

impl CheckKind {
    fn most_waiting(self) -> usize {
        match self {
            Self::Visit => WAITING_VISITS,
            Self::Form => WAITING_FORMS,
        }
    }

    fn most_per_request(self) -> usize {
        match self {
            Self::Visit => MAX_VISIT_CHECKS,
            Self::Form => FORMS_PER_REQUEST,
        }
    }
}

/// The checks that have not been sent, by [`CheckKind`].
#[derive(Default)]
pub struct VisitCheckQueues([Queue; 2]);

#[derive(Default)]
struct Queue {
    waiting: Mutex<VecDeque<Arc<PendingCheck>>>,
    joined: Condvar,
}

impl VisitCheckQueues {
    /// Queues a check, or fails it at once if its queue is full. A serving core calls this, so the lock is never held
    /// across I/O.
    pub fn join(&self, pending: &Arc<PendingCheck>) {
        let queue = &self.0[pending.kind() as usize];
        let mut waiting = queue.waiting.lock();
        if waiting.len() < pending.kind().most_waiting() {
            waiting.push_back(pending.clone());
            queue.joined.notify_one();
        } else {
            pending.set_verdict(Ruling::Unavailable);
        }
    }

    /// Takes the checks for one request. The result is empty if none has come within `timeout`.
    fn take(&self, kind: CheckKind, timeout: Duration) -> Vec<Arc<PendingCheck>> {
        let queue = &self.0[kind as usize];
        let mut waiting = queue.waiting.lock();
        queue.joined.wait_while_for(&mut waiting, |waiting| waiting.is_empty(), timeout);
        let count = waiting.len().min(kind.most_per_request());
        waiting.drain(..count).collect()
    }
}

/// The thread that sends the checks of one kind.
pub struct VisitCheckSender {
    pub queues: Arc<VisitCheckQueues>,
    pub kind: CheckKind,
    pub uplink: Arc<Uplink>,
    pub key: VisitorKey,
    pub links: Arc<Links>,
    pub notifiers: Vec<Arc<Notifier>>,
}

impl VisitCheckSender {
    /// Sends checks until `stop`. `seed` must be random, so that no two edges give their checks the same ids.
    pub fn run(self, seed: u64, stop: &Signal) {
        let mut ids = Rng::with_seed(seed);
        while !stop.is_raised() {
            let batch = self.queues.take(self.kind, Duration::from_secs(1));
            if batch.is_empty() {
                self.links.unanswered.forget_old(Uptime::read());
            } else {
                self.send(batch, &mut ids);
                self.notifiers.iter().for_each(|notifier| notifier.notify());
            }
        }
    }

    fn send(&self, mut batch: Vec<Arc<PendingCheck>>, ids: &mut Rng) {
        for pending in &batch {
            if self.kind == CheckKind::Visit && Agent::classify(&pending.user_agent).is_preview {
                pending.set_verdict(Ruling::Withheld);
            } else if Uptime::read().since(pending.opened) > VISIT_CHECK_TIMEOUT || Arc::strong_count(pending) == 1 {
                pending.set_verdict(Ruling::Unavailable);
            }
        }
        batch.retain(|pending| pending.verdict().is_none());
        if batch.is_empty() {
            return;
        }
        let checks = VisitChecks { petitions: batch.iter().map(|pending| self.identify(pending, ids)).collect() };
        let answered = self.uplink.check_visits(&checks).inspect_err(|error| {
            tracing::debug!("{} visitors get 503, as their visit checks failed: {error}", batch.len());
        });
        let mut verdicts = answered.unwrap_or_default().verdicts.into_iter();
        for (pending, check) in batch.iter().zip(&checks.petitions) {
            let (verdict, has_left) = (verdicts.next().unwrap_or_default(), Arc::strong_count(pending) == 1);
            if self.kind == CheckKind::Visit
                && (verdict.ruling() == Ruling::Unavailable || verdict.ruling() == Ruling::Granted && has_left)
            {
                self.links.unanswered.keep(pending.visitor(), check.id, Uptime::read());
            }
            pending.set_verdict(verdict);
        }
    }

    fn identify(&self, pending: &PendingCheck, ids: &mut Rng) -> VisitCheck {
        let client = self.key.client(pending.address);
        let id = match pending.check.id {
            0 if self.kind == CheckKind::Form => ids.u64(1..),
            0 => self.links.unanswered.take(pending.visitor()).unwrap_or_else(|| ids.u64(1..)),
            // The same form, posted from another address, counts as another visit.
            token => (token ^ client).max(1),
        };
        VisitCheck { client, id, ..pending.check.clone() }
    }
}
