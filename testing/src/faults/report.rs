//! What a fault run did, and what it found.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use super::FaultKind;

const VIOLATIONS_SHOWN: usize = 20;

#[derive(Debug, Default)]
pub struct Report {
    /// From the first fault to the last reply. The start and the final audit are not included.
    pub duration: Duration,
    pub faults: BTreeMap<FaultKind, usize>,
    pub acknowledged_writes: usize,
    /// Writes that got 503, 429 or no reply, and so may or may not have been stored.
    pub uncertain_writes: usize,
    /// How often each promise was put to the test. A request that got no definite answer does not count.
    pub checks: BTreeMap<Check, usize>,
    pub violations: Vec<Violation>,
    /// The folder with the processes' logs, which is kept if the run has failed.
    pub logs: Option<PathBuf>,
}

#[derive(Debug)]
pub struct Violation {
    pub check: Check,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Check {
    Status,
    NewLinkOnEdge,
    NewLinkInList,
    Receipt,
    Strict,
    Idempotency,
    Reuse,
    Alias,
    IfMatch,
    VisitLimit,
    Stored,
    NotDoubled,
    NotStoredIfRefused,
    EdgeAgrees,
    Epoch,
    NoCrash,
}

impl Check {
    /// A run proves too little unless it has made each of these.
    const REQUIRED: [Self; 10] = [
        Self::NewLinkOnEdge,
        Self::NewLinkInList,
        Self::Receipt,
        Self::Idempotency,
        Self::Reuse,
        Self::Alias,
        Self::IfMatch,
        Self::VisitLimit,
        Self::Stored,
        Self::EdgeAgrees,
    ];

    pub fn promise(self) -> &'static str {
        match self {
            Self::Status => "A write gets one of its documented statuses",
            Self::NewLinkOnEdge => "A new link works on every edge at once",
            Self::NewLinkInList => "A new link is in its owner's list at once",
            Self::Receipt => "An edge that a receipt counts serves the change",
            Self::Strict => "No edge redirects a strict link 5 s after its revocation",
            Self::Idempotency => "An idempotency key gives the same link again",
            Self::Reuse => "A raced target gives one link",
            Self::Alias => "A raced alias has one winner, in any spelling",
            Self::IfMatch => "A raced If-Match has one winner",
            Self::VisitLimit => "Redirects never exceed max_visits",
            Self::Stored => "In the end, every control plane has every acknowledged write",
            Self::NotDoubled => "In the end, no request or race has made two links",
            Self::NotStoredIfRefused => "In the end, no refused write is stored",
            Self::EdgeAgrees => "In the end, every edge agrees with the API",
            Self::Epoch => "No control plane starts a new epoch",
            Self::NoCrash => "No process ends or panics by itself",
        }
    }
}

impl Report {
    pub fn total_faults(&self) -> usize {
        self.faults.values().sum()
    }

    /// Says why the run has failed: a promise was broken, or too little got through to prove anything.
    pub fn failure(&self) -> Option<String> {
        let (writes, faults) = (self.acknowledged_writes, self.total_faults());
        let reason = if self.violations.is_empty() {
            match Check::REQUIRED.into_iter().find(|check| !self.checks.contains_key(check)) {
                _ if writes < 2 * faults => format!("only {writes} writes were acknowledged during {faults} faults"),
                Some(check) => format!("this was never put to the test: {}", check.promise()),
                None => return None,
            }
        } else {
            let line = |violation: &Violation| format!("{}: {}", violation.check.promise(), violation.detail);
            let lines: Vec<_> = self.violations.iter().take(VIOLATIONS_SHOWN).map(line).collect();
            format!("{} violations, beginning with:\n{}", self.violations.len(), lines.join("\n"))
        };
        Some(match &self.logs {
            Some(logs) => format!("{reason}\nThe logs are in {}", logs.display()),
            None => reason,
        })
    }
}
