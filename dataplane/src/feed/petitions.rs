//! Carries what only the control plane can decide: visits in one lane, and passwords and reports, which are slow, in another.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use carom_link::Agent;
use carom_wire::{MAX_PETITIONS, Petition, Petitions, Ruling, Verdict, VisitorKey};
use parking_lot::{Condvar, Mutex};

use super::{Signal, Uplink};
use crate::clock::Uptime;
use crate::cores::Doorbell;
use crate::limits::{PETITION_PATIENCE, SLOW_PETITIONS, WAITING_SLOW_PETITIONS, WAITING_VISITS};

/// A petition on its way.
pub struct Ticket {
    petition: Petition,
    address: IpAddr,
    /// Of a visit, which is not spent on a chat's preview.
    user_agent: Vec<u8>,
    opened: Uptime,
    verdict: OnceLock<Verdict>,
}

impl Ticket {
    pub fn new(
        key: &[u8],
        address: IpAddr,
        user_agent: &[u8],
        password: Option<String>,
        report: Option<String>,
    ) -> Self {
        let petition = Petition { key: Bytes::copy_from_slice(key), client: 0, password, report };
        Self { petition, address, user_agent: user_agent.to_vec(), opened: Uptime::read(), verdict: OnceLock::new() }
    }

    /// With the key that it is about. `None` while it waits.
    pub fn verdict(&self) -> Option<(&[u8], &Verdict)> {
        Some((&self.petition.key, self.verdict.get()?))
    }

    pub fn settle(&self, verdict: impl Into<Verdict>) {
        let _ = self.verdict.set(verdict.into());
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
    pub doorbells: Vec<Arc<Doorbell>>,
}

impl Courier {
    pub fn run(self, stop: &Signal) {
        let ((queue, joined), most) =
            (&self.lanes.0[usize::from(self.is_slow)], if self.is_slow { SLOW_PETITIONS } else { MAX_PETITIONS });
        while !stop.is_raised() {
            let tickets: Vec<_> = {
                let mut queue = queue.lock();
                joined.wait_while_for(&mut queue, |queue| queue.is_empty(), Duration::from_secs(1));
                let count = queue.len().min(most);
                queue.drain(..count).collect()
            };
            if !tickets.is_empty() {
                self.carry(tickets);
                self.doorbells.iter().for_each(|doorbell| doorbell.ring());
            }
        }
    }

    fn carry(&self, mut tickets: Vec<Arc<Ticket>>) {
        for ticket in &tickets {
            if !self.is_slow && Agent::classify(&ticket.user_agent).is_preview {
                ticket.settle(Ruling::Withheld);
            } else if Uptime::read().since(ticket.opened) > PETITION_PATIENCE || Arc::strong_count(ticket) == 1 {
                ticket.settle(Ruling::Unavailable);
            }
        }
        tickets.retain(|ticket| ticket.verdict().is_none());
        let petitions = tickets
            .iter()
            .map(|ticket| Petition { client: self.key.client(ticket.address), ..ticket.petition.clone() });
        let answered =
            (!tickets.is_empty()).then(|| self.uplink.petition(&Petitions { petitions: petitions.collect() }));
        if let Some(Err(error)) = &answered {
            tracing::debug!("{} visitors get 503, as their petitions failed: {error}", tickets.len());
        }
        let mut verdicts = answered.and_then(Result::ok).unwrap_or_default().verdicts.into_iter();
        tickets.iter().for_each(|ticket| ticket.settle(verdicts.next().unwrap_or_default()));
    }
}
