//! The number of a change in the change log.

use std::fmt;

/// Changes are numbered from 1, without gaps. Zero is the empty log.
///
/// The messages hold it as a plain `u64`, since that is all that Protocol Buffers have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Sequence(pub u64);

impl Sequence {
    /// Later than every change.
    pub const MAX: Self = Self(u64::MAX);

    /// Returns how many changes have followed `earlier`, or zero if it is not earlier.
    pub fn changes_since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }
}

impl fmt::Display for Sequence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
