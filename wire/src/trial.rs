//! A made-up request, which the control plane has the edge's own code answer. It is never sent or stored.

use std::net::IpAddr;

use crate::Domain;

#[derive(Clone)]
pub struct Trial {
    pub domain: Domain,
    /// The key and the record of the link that the address finds.
    pub link: Option<(Vec<u8>, Vec<u8>)>,
    pub method: String,
    /// Still encoded, and without its leading slash and the domain's base path.
    pub path: String,
    pub query: String,
    pub user_agent: String,
    pub accept_language: String,
    pub country: Option<[u8; 2]>,
    pub client: IpAddr,
    pub unix_ms: i64,
}

pub struct TrialOutcome {
    pub status: u16,
    pub location: Option<String>,
    /// As the access log has it.
    pub reason: String,
    /// A rule or the split has chosen the destination.
    pub is_routed: bool,
    /// A real request would use up one of the link's visits.
    pub spends_a_visit: bool,
}
