//! Tracks what one request waits for from the control plane, and what has come back. Every version of HTTP suspends and
//! resumes its requests through this.

use std::sync::Arc;

use carom_wire::Ruling;

use super::Responder;
use crate::decide::{CatchUp, Fetched, Need};
use crate::feed::PendingCatchUp;
use crate::limits::CONTROL_ROUND_TRIPS;
use crate::visit_checks::PendingCheck;

#[derive(Default)]
pub struct Wait {
    catch_up: Option<PendingCatchUp>,
    check: Option<Arc<PendingCheck>>,
    round_trips: u8,
}

impl Wait {
    #[inline]
    pub fn fetched(&self, responder: &Responder) -> Fetched<'_> {
        let catch_up = match &self.catch_up {
            Some(catch_up) => catch_up.outcome(),
            None if responder.control.is_some() => CatchUp::NotAsked,
            None => CatchUp::Standalone,
        };
        Fetched { catch_up, verdict: self.check.as_ref().and_then(|check| check.verdict()) }
    }

    /// Asks for what the responder's last decision needed. A core has only one responder, so this must be called before
    /// it decides another request.
    pub fn ask(&mut self, need: Need, responder: &mut Responder) {
        self.round_trips += 1;
        let control = responder.control.as_ref().filter(|_| self.round_trips <= CONTROL_ROUND_TRIPS);
        if need == Need::CatchUp {
            let keys = || responder.decider.missing_keys();
            let is_archived = self.catch_up.as_ref().is_some_and(|last| keys().any(|key| last.is_archived(key)));
            let queue = control.map(|queues| if is_archived { &queues.archived } else { &queues.misses });
            self.catch_up = Some(queue.map_or(PendingCatchUp::REFUSED, |queue| queue.join(keys())));
        } else if let Some(check) = responder.pending_check.take().map(Arc::new) {
            match control {
                Some(queues) => queues.visit_checks.join(&check),
                None => check.set_verdict(Ruling::Unavailable),
            }
            self.check = Some(check);
        }
    }

    #[inline]
    pub fn is_pending(&self) -> bool {
        self.catch_up.as_ref().is_some_and(PendingCatchUp::is_pending)
            || self.check.as_ref().is_some_and(|check| check.verdict().is_none())
    }

    /// Moves on to the next request of a pipeline. That one also arrived before the catch-up began, and so may use its
    /// result, but it needs a verdict of its own.
    #[inline]
    pub fn start_next_request(&mut self) {
        (self.check, self.round_trips) = (None, 0);
    }
}
