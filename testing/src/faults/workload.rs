//! A client that keeps writing through random control planes, one scenario after the other.
//!
//! Each scenario has a folder of targets to itself, like `https://example.com/alias/3-17/`, and may make one link at
//! most. So the audit can tell from the targets alone whether anything was stored twice.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};

use super::checks::Checks;
use super::client::{ADMIN_KEY, CONTROL_PLANES, Client, EDGES, Reply};
use super::ledger::{AcknowledgedLink, Ledger};
use super::{Check, race};

pub const MAX_VISITS: u64 = 3;

/// Each is asked for by another owner. They differ in letter case, or look alike.
const SPELLINGS: [&str; 3] = ["paypal", "PayPal", "paypa1"];

/// How often a write that is safe to repeat is sent, each time to the next control plane.
const ATTEMPTS: usize = 4;

/// After each scenario and each failed attempt, so that the servers are left some of a small machine's time.
const PAUSE: Duration = Duration::from_millis(20);

pub struct Writer<'a> {
    index: usize,
    checks: Checks<'a>,
    owners: [Owner; SPELLINGS.len()],
    rng: Rng,
}

struct Owner {
    name: String,
    key: String,
}

/// One turn of a writer. It returns the link that it has been promised, if any.
struct Scenario<'a> {
    checks: Checks<'a>,
    owners: &'a [Owner],
    /// No other scenario of the run has it.
    id: String,
    kind: &'static str,
    /// The control plane that is asked first, and the one that is asked for the owner's list.
    plane: usize,
    listing_plane: usize,
}

type Play = fn(&Scenario<'_>) -> Option<AcknowledgedLink>;

const SCENARIOS: [(&str, Play); 8] = [
    ("once", |scenario| scenario.create_once()),
    ("idempotent", |scenario| scenario.replay_a_create()),
    ("reuse", |scenario| scenario.race_for_a_target()),
    ("alias", |scenario| scenario.race_for_an_alias()),
    ("edit", |scenario| scenario.race_to_edit()),
    ("revoke", |scenario| scenario.revoke(false)),
    ("strict", |scenario| scenario.revoke(true)),
    ("limit", |scenario| scenario.race_to_visit()),
];

impl<'a> Writer<'a> {
    /// Makes its owners' keys, so the cluster must be healthy.
    pub fn new(index: usize, client: &'a Client, ledger: &'a Ledger, rng: Rng) -> Self {
        let owners = std::array::from_fn(|owner| {
            let name = format!("owner-{index}-{owner}");
            let ask = |plane| client.call(plane, ADMIN_KEY, "POST /v1/keys", &[], &json!({ "owner": name }));
            let reply = (0..ATTEMPTS).find_map(ask).expect("no control plane makes a key");
            Owner { key: reply.body["key"].as_str().expect("the reply has no key").into(), name }
        });
        Self { index, checks: Checks { client, ledger }, owners, rng }
    }

    pub fn run(mut self, stop: &AtomicBool) {
        for turn in (0..).take_while(|_| !stop.load(SeqCst)) {
            // Each writer starts with another kind, so that a short run has them all.
            let (kind, play) = SCENARIOS[if turn == 0 { self.index } else { self.rng.usize(..) } % SCENARIOS.len()];
            let (plane, listing_plane) = (self.rng.usize(..CONTROL_PLANES), self.rng.usize(..CONTROL_PLANES));
            let id = format!("{}-{turn}", self.index);
            let link = play(&Scenario { checks: self.checks, owners: &self.owners, id, kind, plane, listing_plane });
            self.checks.ledger.links.lock().unwrap().extend(link);
            sleep(PAUSE);
        }
    }
}

impl Scenario<'_> {
    /// Without an idempotency key, it is not safe to send again.
    fn create_once(&self) -> Option<AcknowledgedLink> {
        let body = json!({ "url": self.target(0), "reuse": false });
        let reply = self.write(0, &self.owners[0], "POST /v1/links", &[], &body, &[201])?;
        Some(self.acknowledge(&reply, &self.owners[0], &body))
    }

    /// Sends one create to two control planes at once, and once more afterwards.
    fn replay_a_create(&self) -> Option<AcknowledgedLink> {
        let body = json!({ "url": self.target(0), "reuse": false });
        let mut replies: Vec<_> =
            race::<2, _>(|racer| self.create_with_retries(racer, &body)).into_iter().flatten().collect();
        let link = self.acknowledge(replies.first()?, &self.owners[0], &body);
        replies.extend(self.create_with_retries(2, &body));
        replies[1..].iter().for_each(|reply| self.checks.same_link(Check::Idempotency, &replies[0], reply));
        Some(link)
    }

    fn race_for_a_target(&self) -> Option<AcknowledgedLink> {
        let (owner, body) = (&self.owners[0], json!({ "url": self.target(0) }));
        let replies = race::<2, _>(|racer| {
            retry(|attempt| self.write(racer + attempt, owner, "POST /v1/links", &[], &body, &[200, 201]))
        });
        if let [Some(first), Some(second)] = &replies {
            self.checks.same_link(Check::Reuse, first, second);
        }
        Some(self.acknowledge(replies.iter().flatten().next()?, owner, &body))
    }

    fn race_for_an_alias(&self) -> Option<AcknowledgedLink> {
        let body = |racer| json!({ "url": self.target(racer), "alias": format!("{}-{}", SPELLINGS[racer], self.id) });
        let replies = race::<{ SPELLINGS.len() }, _>(|racer| {
            self.write(racer, &self.owners[racer], "POST /v1/links", &[], &body(racer), &[201, 409])
        });
        self.checks.one_winner(Check::Alias, &format!("{}-{}", SPELLINGS[0], self.id), &replies);
        let (racer, reply) = winner(&replies)?;
        Some(self.acknowledge(reply, &self.owners[racer], &body(racer)))
    }

    fn race_to_edit(&self) -> Option<AcknowledgedLink> {
        let mut link = self.create(&json!({ "url": self.target(0), "reuse": false }))?;
        let (line, targets) = (format!("PATCH /v1/links/{}", link.code), [self.target(1), self.target(2)]);
        let replies = race::<2, _>(|racer| {
            let body = json!({ "url": targets[racer] });
            self.write(racer + 1, &self.owners[0], &line, &[("if-match", "\"1\"")], &body, &[200, 412])
        });
        self.checks.one_winner(Check::IfMatch, &line, &replies);
        if let Some((racer, reply)) = winner(&replies) {
            self.checks.receipt(reply, &link.code, |answer| answer.redirects_to(&targets[racer]));
            link.targets = vec![targets[racer].clone()];
        } else {
            link.targets.extend(targets);
        }
        Some(link)
    }

    fn revoke(&self, is_strict: bool) -> Option<AcknowledgedLink> {
        let mut link = self.create(&json!({ "url": self.target(0), "reuse": false, "strict": is_strict }))?;
        let line = format!("DELETE /v1/links/{}", link.code);
        let ask = |attempt| self.write(attempt + 1, &self.owners[0], &line, &[], &Value::Null, &[204]);
        if let Some(reply) = retry(ask) {
            let pending = self.checks.receipt(&reply, &link.code, |answer| answer.status == 410);
            if is_strict {
                self.checks.strict_revocation(&link.code, &pending);
            }
            link.statuses.clear();
        }
        link.statuses.push("revoked");
        Some(link)
    }

    fn race_to_visit(&self) -> Option<AcknowledgedLink> {
        let mut link = self.create(&json!({ "url": self.target(0), "max_visits": MAX_VISITS }))?;
        let answers = race::<{ 2 * EDGES }, _>(|visitor| self.checks.client.visit(visitor % EDGES, &link.code));
        let statuses: Vec<_> = answers.iter().flatten().map(|answer| answer.status).collect();
        let redirects = statuses.iter().filter(|status| **status == 302).count() as u64;
        if !statuses.is_empty() {
            let holds = redirects <= MAX_VISITS && statuses.iter().all(|status| matches!(status, 302 | 410));
            self.checks.ledger.check(Check::VisitLimit, holds, || format!("{} got {statuses:?}", link.code));
        }
        link.statuses.push("exhausted");
        Some(AcknowledgedLink { redirects: Some(redirects), ..link })
    }

    fn target(&self, variant: usize) -> String {
        format!("https://example.com/{}/{}/{variant}", self.kind, self.id)
    }

    fn create(&self, body: &Value) -> Option<AcknowledgedLink> {
        Some(self.acknowledge(&self.create_with_retries(0, body)?, &self.owners[0], body))
    }

    fn create_with_retries(&self, offset: usize, body: &Value) -> Option<Reply> {
        let headers = [("idempotency-key", self.id.as_str())];
        retry(|attempt| self.write(offset + attempt, &self.owners[0], "POST /v1/links", &headers, body, &[201]))
    }

    /// Takes the reply to the create `request` as a promise, and checks it at once.
    fn acknowledge(&self, reply: &Reply, owner: &Owner, request: &Value) -> AcknowledgedLink {
        let target = request["url"].as_str().unwrap();
        let link = AcknowledgedLink {
            code: reply.body["code"].as_str().unwrap_or_default().into(),
            owner: owner.name.clone(),
            first_target: target.into(),
            targets: vec![target.into()],
            statuses: vec!["active"],
            redirects: request.get("max_visits").map(|_| 0),
        };
        self.checks.new_link(&link, self.listing_plane, &owner.key);
        link
    }

    /// Sends a write to the control plane that is `offset` after the scenario's first. Returns the reply if it has one
    /// of the `expected` statuses.
    fn write(
        &self,
        offset: usize,
        owner: &Owner,
        line: &str,
        headers: &[(&str, &str)],
        body: &Value,
        expected: &[u16],
    ) -> Option<Reply> {
        let Checks { client, ledger } = self.checks;
        let Some(reply) = client.call(self.plane + offset, &owner.key, line, headers, body) else {
            ledger.report().uncertain_writes += 1;
            return None;
        };
        let is_expected = expected.contains(&reply.status);
        ledger.check(Check::Status, is_expected, || format!("{line} {body} got {} {}", reply.status, reply.body));
        if reply.status < 300 {
            ledger.report().acknowledged_writes += 1;
        } else if is_expected {
            ledger.refused_targets.lock().unwrap().extend(body["url"].as_str().map(String::from));
        }
        is_expected.then_some(reply)
    }
}

fn retry(send: impl Fn(usize) -> Option<Reply>) -> Option<Reply> {
    (0..ATTEMPTS).find_map(|attempt| {
        sleep(PAUSE * attempt as u32);
        send(attempt)
    })
}

/// The first racer who succeeded, and the reply.
fn winner(replies: &[Option<Reply>]) -> Option<(usize, &Reply)> {
    replies.iter().enumerate().find_map(|(racer, reply)| Some((racer, reply.as_ref().filter(|own| own.status < 300)?)))
}
