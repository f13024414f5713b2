//! The other end of a connection.

use std::net::IpAddr;

use carom_wire::forwarded_client;

use crate::client::{Country, UNKNOWN_COUNTRY, parse_country};
use crate::policy::Policy;

#[derive(Clone, Copy)]
pub struct Peer {
    pub address: IpAddr,
    /// The peer is a trusted proxy, so the visitor's address and country are taken from what it sends.
    pub is_proxy: bool,
    /// The connection has TLS.
    pub is_secure: bool,
}

impl Peer {
    pub fn new(address: IpAddr, is_secure: bool, policy: &Policy) -> Self {
        let address = address.to_canonical();
        Self { address, is_proxy: policy.trusts(address), is_secure }
    }

    /// Returns the visitor's address, and the country if a proxy names it. `fields` is called only for a trusted proxy,
    /// and returns the request's `X-Forwarded-For` values and its country header.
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
