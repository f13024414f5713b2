//! Short ways to make what the tests of the rules need.

use carom_link::Code;
use jiff::Timestamp;

use crate::access::{Caller, Role};
use crate::domains::Domains;
use crate::link::Link;
use crate::reserved_words::ReservedWords;

pub const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

pub fn alias(code: &str, owner: &str) -> Link {
    Link::new(Code::parse(code).unwrap(), true, owner, format!("https://example.org/{owner}"), 1)
}

/// A link whose code matches in its own letter case only, as a generated one does.
pub fn exact(code: &str, owner: &str) -> Link {
    Link { ignore_case: false, ..alias(code, owner) }
}

pub fn caller(owner: &str, role: Role) -> Caller {
    Caller::new(owner, role, [0; 32], [127, 0, 0, 1].into())
}

pub fn domains() -> Domains {
    Domains::new("https://s.example".parse().unwrap(), Vec::new(), ReservedWords::new(&["shop".into()], &[]))
}
