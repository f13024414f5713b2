//! What several of this crate's tests need.

use carom_model::access::{Caller, Role};
use jiff::Timestamp;

pub const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

/// Returns a caller whose key belongs to the owner `ann`.
pub fn ann(role: Role) -> Caller {
    Caller::new("ann", role, [0; 32], [127, 0, 0, 1].into())
}
