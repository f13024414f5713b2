//! Which links a list asks for.

use carom_link::DomainId;

use crate::links::Status;

#[derive(Clone, Default)]
pub struct Filter {
    pub domain: Option<DomainId>,
    pub owner: Option<String>,
    pub text: Option<String>,
    pub tag: Option<String>,
    pub status: Option<Status>,
    pub before_id: Option<i64>,
    /// With this, the oldest come first.
    pub after_id: Option<i64>,
    pub limit: u32,
    pub now: i64,
}
