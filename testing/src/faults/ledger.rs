//! What the clients were told during a run, and the counts for its report.

use std::sync::{Mutex, MutexGuard};

use super::{Check, Report, Violation};

#[derive(Default)]
pub struct Ledger {
    report: Mutex<Report>,
    pub links: Mutex<Vec<AcknowledgedLink>>,
    /// The targets of creates that got 409, and of edits that got 412.
    pub refused_targets: Mutex<Vec<String>>,
}

/// A link whose create was acknowledged, and the states that it may be in now.
#[derive(Clone, Debug)]
pub struct AcknowledgedLink {
    pub code: String,
    pub owner: String,
    pub first_target: String,
    /// More than one after an edit whose outcome is not known. The same goes for `statuses`.
    pub targets: Vec<String>,
    pub statuses: Vec<&'static str>,
    /// For a link with `max_visits`, the redirects that visitors have got.
    pub redirects: Option<u64>,
}

impl Ledger {
    /// Counts one check, and keeps `detail` if the promise was broken.
    pub fn check(&self, check: Check, holds: bool, detail: impl FnOnce() -> String) {
        let violation = (!holds).then(|| Violation { check, detail: detail() });
        let mut report = self.report();
        *report.checks.entry(check).or_default() += 1;
        report.violations.extend(violation);
    }

    pub fn report(&self) -> MutexGuard<'_, Report> {
        self.report.lock().unwrap()
    }

    pub fn into_report(self) -> Report {
        self.report.into_inner().unwrap()
    }
}
