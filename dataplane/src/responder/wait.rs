//! What a request waits for, and what it has heard since. Every version of HTTP suspends and resumes through this.

use std::sync::Arc;

use carom_wire::Ruling;

use super::Responder;
use crate::decide::{Heard, Learned, Need};
use crate::feed::Origin;
use crate::limits::MISS_ROUNDS;
use crate::visit_checks::Ticket;

#[derive(Default)]
pub struct Wait {
    origin: Option<Origin>,
    ticket: Option<Arc<Ticket>>,
    rounds: u8,
}

impl Wait {
    #[inline]
    pub fn heard(&self, responder: &Responder) -> Heard<'_> {
        let learned = match &self.origin {
            Some(origin) => origin.learned(),
            None if responder.control.is_some() => Learned::Nothing,
            None => Learned::Standalone,
        };
        Heard { learned, verdict: self.ticket.as_ref().and_then(|ticket| ticket.verdict()) }
    }

    /// Asks for what the responder's last decision needed. That is the core's, so this must come before any other.
    pub fn ask(&mut self, need: Need, responder: &mut Responder) {
        self.rounds += 1;
        let control = responder.control.as_ref().filter(|_| self.rounds <= MISS_ROUNDS);
        if need == Need::Origin {
            self.origin =
                Some(control.map_or(Origin::REFUSED, |queues| queues.misses.join(responder.decider.missing_keys())));
        } else if let Some(ticket) = responder.petition.take().map(Arc::new) {
            match control {
                Some(queues) => queues.visit_checks.join(&ticket),
                None => ticket.settle(Ruling::Unavailable),
            }
            self.ticket = Some(ticket);
        }
    }

    #[inline]
    pub fn is_pending(&self) -> bool {
        self.origin.as_ref().is_some_and(Origin::is_pending)
            || self.ticket.as_ref().is_some_and(|ticket| ticket.verdict().is_none())
    }

    /// For the next request of a pipeline. It arrived before the barrier too, but needs a verdict of its own.
    #[inline]
    pub fn pass_on(&mut self) {
        (self.ticket, self.rounds) = (None, 0);
    }
}
