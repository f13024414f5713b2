//! The checks that follow a reply at once, while the faults go on. An edge may always answer 503, or not at all.

use std::time::Duration;

use super::client::{Client, EDGES, Reply, edge_name};
use super::ledger::{AcknowledgedLink, Ledger};
use super::{Check, race};

/// How long an edge that is cut off may go on redirecting a strict link, and a margin for its coarse clock.
const STRICT_LIMIT: Duration = Duration::from_millis(5000 + 250);

#[derive(Clone, Copy)]
pub struct Checks<'a> {
    pub client: &'a Client,
    pub ledger: &'a Ledger,
}

impl Checks<'_> {
    /// Asks every edge for a link that has just been made, and `plane` for the list of the owner who has `key`.
    pub fn new_link(self, link: &AcknowledgedLink, plane: usize, key: &str) {
        let code = link.code.as_str();
        race::<{ EDGES + 1 }, _>(|edge| {
            if edge == EDGES {
                let Some(links) = self.client.list(plane, key, 10, Some(code)) else { return };
                let is_listed = links.iter().any(|listed| listed["code"] == code);
                self.ledger.check(Check::NewLinkInList, is_listed, || format!("{} lacks {code}", link.owner));
            } else {
                // `HEAD` is not told the target of a link with a visit limit.
                self.on_edge(Check::NewLinkOnEdge, edge, code, |answer| match link.redirects {
                    Some(_) => answer.status == 200,
                    None => answer.redirects_to(&link.first_target),
                });
            }
        });
    }

    /// Asks each edge that the receipt in `reply` counts as confirmed. Returns the other edges.
    pub fn receipt(self, reply: &Reply, code: &str, is_changed: impl Fn(&Reply) -> bool + Sync) -> Vec<usize> {
        let (confirmed, names) = (reply.header("carom-edges-confirmed"), reply.header("carom-edges-pending"));
        let is_pending = |edge: &usize| names.split(',').any(|name| name.trim() == edge_name(*edge));
        let pending: Vec<_> = (0..EDGES).filter(is_pending).collect();
        if confirmed == format!("{}/{EDGES}", EDGES - pending.len()) {
            race::<EDGES, _>(|edge| {
                if !pending.contains(&edge) {
                    self.on_edge(Check::Receipt, edge, code, &is_changed);
                }
            });
        } else {
            self.ledger.check(Check::Receipt, false, || format!("{code} has {confirmed:?} with {names:?} pending"));
        }
        pending
    }

    /// Waits until even the `pending` edges must have stopped redirecting a strict link that has just been revoked.
    pub fn strict_revocation(self, code: &str, pending: &[usize]) {
        if !pending.is_empty() {
            std::thread::sleep(STRICT_LIMIT);
        }
        for &edge in pending {
            self.on_edge(Check::Strict, edge, code, |answer| answer.status == 410);
        }
    }

    /// Of writes that exclude each other, at most one succeeds, and not all are refused.
    pub fn one_winner(self, check: Check, what: &str, replies: &[Option<Reply>]) {
        let statuses: Vec<_> = replies.iter().flatten().map(|reply| reply.status).collect();
        let winners = statuses.iter().filter(|status| **status < 300).count();
        if statuses.len() > 1 {
            let holds = winners == 1 || (winners == 0 && statuses.len() < replies.len());
            self.ledger.check(check, holds, || format!("{what} got {statuses:?}"));
        }
    }

    pub fn same_link(self, check: Check, first: &Reply, second: &Reply) {
        let [one, other] = [first, second].map(|reply| &reply.body["code"]);
        self.ledger.check(check, one == other, || format!("{} got {one} and {other}", first.body["url"]));
    }

    fn on_edge(self, check: Check, edge: usize, code: &str, is_right: impl Fn(&Reply) -> bool) {
        let Some(answer) = self.client.probe(edge, code) else { return };
        let detail = || format!("{} answered {} for {code}", edge_name(edge), answer.summary());
        self.ledger.check(check, is_right(&answer), detail);
    }
}
