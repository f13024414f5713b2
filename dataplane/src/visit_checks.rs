//! Carries what only the control plane can decide: visits in one lane, and passwords and reports, which are slow, in another.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use carom_link::Agent;
use carom_wire::{MAX_VISIT_CHECKS, Ruling, Verdict, VisitCheck, VisitChecks, VisitorKey};
use fastrand::Rng;
use parking_lot::{Condvar, Mutex};

use crate::clock::Uptime;
use crate::doorbell::Doorbell;
use crate::limits::{PETITION_PATIENCE, SLOW_PETITIONS, WAITING_SLOW_PETITIONS, WAITING_VISITS};
use crate::links::{Links, VisitorOfLink};
use crate::uplink::Uplink;
use crate::worker::Signal;

/// A petition on its way.
pub struct Ticket {
    petition: VisitCheck,
    address: IpAddr,
    /// Of a visit, which is not spent on a chat's preview.
    user_agent: Vec<u8>,
    opened: Uptime,
    verdict: OnceLock<Verdict>,
}

impl Ticket {
    /// `petition.id` is the token of the password form that was sent, or zero.
    pub fn new(petition: VisitCheck, address: IpAddr, user_agent: &[u8]) -> Self {
        Self { petition, address, user_agent: user_agent.to_vec(), opened: Uptime::read(), verdict: OnceLock::new() }
    }

    /// With the key that it is about. `None` while it waits.
    pub fn verdict(&self) -> Option<(&[u8], &Verdict)> {
        Some((&self.petition.key, self.verdict.get()?))
    }

    pub fn settle(&self, verdict: impl Into<Verdict>) {
        let _ = self.verdict.set(verdict.into());
    }

    fn visitor(&self) -> VisitorOfLink {
        VisitorOfLink::new(&self.petition.key, self.address, &self.user_agent)
    }

    fn is_slow(&self) -> bool {
        self.petition.password.is_some() || self.petition.report.is_some()
    }
}

#[derive(Default)]
pub struct Lanes([(Mutex<VecDeque<Arc<Ticket>>>, Condvar); 2]);

impl Lanes {
    /// Called on a serving core. The lock is never held across I/O.
    pub fn join(&self, ticket: &Arc<Ticket>) {
        let ((queue, joined), limit) =
            if ticket.is_slow() { (&self.0[1], WAITING_SLOW_PETITIONS) } else { (&self.0[0], WAITING_VISITS) };
        let mut queue = queue.lock();
        if queue.len() < limit {
            queue.push_back(ticket.clone());
            joined.notify_one();
        } else {
            ticket.settle(Ruling::Unavailable);
        }
    }
}

/// The thread that empties one lane.
pub struct Courier {
    pub lanes: Arc<Lanes>,
    pub is_slow: bool,
    pub uplink: Arc<Uplink>,
    pub key: VisitorKey,
    pub links: Arc<Links>,
    pub doorbells: Vec<Arc<Doorbell>>,
}

impl Courier {
    /// `seed` is random, so that no two edges give their petitions the same ids.
    pub fn run(self, seed: u64, stop: &Signal) {
        let mut ids = Rng::with_seed(seed);
        let ((queue, joined), most) =
            (&self.lanes.0[usize::from(self.is_slow)], if self.is_slow { SLOW_PETITIONS } else { MAX_VISIT_CHECKS });
        while !stop.is_raised() {
            let tickets: Vec<_> = {
                let mut queue = queue.lock();
                joined.wait_while_for(&mut queue, |queue| queue.is_empty(), Duration::from_secs(1));
                let count = queue.len().min(most);
                queue.drain(..count).collect()
            };
            if tickets.is_empty() {
                self.links.unanswered.forget_old(Uptime::read());
            } else {
                self.carry(tickets, &mut ids);
                self.doorbells.iter().for_each(|doorbell| doorbell.ring());
            }
        }
    }

    fn carry(&self, mut tickets: Vec<Arc<Ticket>>, ids: &mut Rng) {
        for ticket in &tickets {
            if !self.is_slow && Agent::classify(&ticket.user_agent).is_preview {
                ticket.settle(Ruling::Withheld);
            } else if Uptime::read().since(ticket.opened) > PETITION_PATIENCE || Arc::strong_count(ticket) == 1 {
                ticket.settle(Ruling::Unavailable);
            }
        }
        tickets.retain(|ticket| ticket.verdict().is_none());
        if tickets.is_empty() {
            return;
        }
        let petitions =
            VisitChecks { petitions: tickets.iter().map(|ticket| self.petition_for(ticket, ids)).collect() };
        let answered = self.uplink.petition(&petitions).inspect_err(|error| {
            tracing::debug!("{} visitors get 503, as their petitions failed: {error}", tickets.len());
        });
        let mut verdicts = answered.unwrap_or_default().verdicts.into_iter();
        for (ticket, petition) in tickets.iter().zip(&petitions.petitions) {
            let (verdict, has_left) = (verdicts.next().unwrap_or_default(), Arc::strong_count(ticket) == 1);
            if !self.is_slow
                && (verdict.ruling() == Ruling::Unavailable || verdict.ruling() == Ruling::Granted && has_left)
            {
                self.links.unanswered.keep(ticket.visitor(), petition.id, Uptime::read());
            }
            ticket.settle(verdict);
        }
    }

    fn petition_for(&self, ticket: &Ticket, ids: &mut Rng) -> VisitCheck {
        let client = self.key.client(ticket.address);
        let id = match ticket.petition.id {
            0 if self.is_slow => ids.u64(1..),
            0 => self.links.unanswered.take(ticket.visitor()).unwrap_or_else(|| ids.u64(1..)),
            // A form that is passed on to someone at another address is another visit.
            token => (token ^ client).max(1),
        };
        VisitCheck { client, id, ..ticket.petition.clone() }
    }
}
