//! The other end of a connection.

use std::net::IpAddr;

use carom_wire::forwarded_client;

use crate::client::{Country, UNKNOWN_COUNTRY, parse_country};
use crate::policy::Policy;

#[derive(Clone, Copy)]
pub struct Peer {
    pub address: IpAddr,
    /// It is believed when it names another visitor.
    pub is_proxy: bool,
    /// The connection has TLS.
    pub is_secure: bool,
}

impl Peer {
    pub fn new(address: IpAddr, is_secure: bool, policy: &Policy) -> Self {
        let address = address.to_canonical();
        Self { address, is_proxy: policy.trusts(address), is_secure }
    }

    /// Who is asking, and from where if a proxy says so. `fields` gives a request's `X-Forwarded-For` and country.
    #[inline]
    pub fn visitor<'a, I>(self, policy: &Policy, fields: impl FnOnce() -> (I, Option<&'a [u8]>)) -> (IpAddr, Country)
    where
        I: DoubleEndedIterator<Item = &'a [u8]>,
    {
        if !self.is_proxy {
            return (self.address, UNKNOWN_COUNTRY);
        }
        let (forwarded, country) = fields();
        (
            forwarded_client(self.address, forwarded, |hop| policy.trusts(hop)),
            country.map_or(UNKNOWN_COUNTRY, parse_country),
        )
    }
}
