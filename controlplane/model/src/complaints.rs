//! The queue in which visitors' reports and Carom's own flags wait for an admin.

use serde::Serialize;
use utoipa::ToSchema;

use crate::limits::{REPORT_CHARS, REPORT_REASONS};
use crate::link::LinkId;
use crate::time::DAY_SECONDS;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum ComplaintKind {
    Report,
    Flag,
}

/// An entry of the queue. A link has at most one of each kind, which counts all its complaints of that kind.
#[derive(Clone, Debug, PartialEq)]
pub struct Complaint {
    /// Zero until it is stored.
    pub id: i64,
    pub link: LinkId,
    pub kind: ComplaintKind,
    pub count: u64,
    pub reasons: Vec<String>,
    pub updated_at: i64,
}

impl Complaint {
    /// An entry that nobody has complained in yet.
    pub fn empty(link: LinkId, kind: ComplaintKind) -> Self {
        Self { id: 0, link, kind, count: 0, reasons: Vec::new(), updated_at: 0 }
    }

    /// The entry with one more complaint. `None` if it stays as it is, since a link is flagged at most once a day.
    pub fn with_one_more(mut self, reason: &str, now: i64) -> Option<Self> {
        if self.kind == ComplaintKind::Flag && self.updated_at >= flags_count_since(now) {
            return None;
        }
        let words = reason.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
        let reason = words.collect::<Vec<_>>().join(" ").chars().take(REPORT_CHARS).collect();
        self.reasons.extend((self.reasons.len() < REPORT_REASONS).then_some(reason));
        Some(Self { count: self.count + 1, updated_at: now, ..self })
    }
}

/// A flag from this second on keeps its link from being flagged again, even if it has been dismissed.
pub fn flags_count_since(now: i64) -> i64 {
    now - DAY_SECONDS
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: i64 = 10 * DAY_SECONDS;

    #[test]
    fn every_report_counts_and_the_first_ten_keep_their_reasons_on_one_line() {
        let add = |entry: Complaint, _| entry.with_one_more(" a\r\n\0b ", NOW).unwrap();
        let entry = (0..12).fold(Complaint::empty(LinkId(1), ComplaintKind::Report), add);
        assert_eq!((entry.count, entry.reasons), (12, vec!["a b".to_owned(); 10]));
    }

    #[test]
    fn a_link_is_flagged_once_a_day() {
        let entry = Complaint::empty(LinkId(1), ComplaintKind::Flag).with_one_more("a", NOW).unwrap();
        assert_eq!(entry.clone().with_one_more("b", NOW + DAY_SECONDS), None);
        assert_eq!(entry.with_one_more("b", NOW + DAY_SECONDS + 1).unwrap().count, 2);
    }
}
